//! An interval tree, which finds the ranges that cover a time.
//!
//! It is a treap ordered by `(from, seq)`. Each node knows the furthest end and the newest range
//! below it, so that a search can stop early however many ranges cover the time.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter;

use super::action::{Reach, is_before};
use super::log::Seq;

#[derive(Clone)]
pub(super) struct Intervals<T>(Option<Box<IntervalNode<T>>>);

#[derive(Clone)]
struct IntervalNode<T> {
    seq: Seq,
    reach: Reach<T>,
    priority: u64,
    furthest: Option<T>,
    newest: Seq,
    left: Intervals<T>,
    right: Intervals<T>,
}

impl<T: Ord + Clone> IntervalNode<T> {
    fn key(&self) -> (&T, Seq) {
        (&self.reach.from, self.seq)
    }

    fn summarise(&mut self) {
        let mut furthest = self.reach.to.as_ref();
        let mut newest = self.seq;
        for child in [&self.left.0, &self.right.0].into_iter().flatten() {
            furthest = furthest.zip(child.furthest.as_ref()).map(|(a, b)| a.max(b));
            newest = newest.max(child.newest);
        }
        self.furthest = furthest.cloned();
        self.newest = newest;
    }
}

impl<T: Ord + Clone> Intervals<T> {
    pub const EMPTY: Self = Self(None);

    pub fn insert(&mut self, seq: Seq, reach: &Reach<T>) {
        let mut hasher = DefaultHasher::new();
        seq.hash(&mut hasher);
        let priority = hasher.finish();
        let key = (&reach.from, seq);
        self.place(key, priority, |left, right| {
            let reach = reach.clone();
            IntervalNode { seq, reach, priority, furthest: None, newest: seq, left, right }
        });
    }

    fn place(
        &mut self,
        key: (&T, Seq),
        priority: u64,
        new: impl FnOnce(Self, Self) -> IntervalNode<T>,
    ) {
        match &mut self.0 {
            Some(node) if node.priority > priority => {
                let side = if key < node.key() { &mut node.left } else { &mut node.right };
                side.place(key, priority, new);
                node.summarise();
            }
            root => {
                let (left, right) = Self(root.take()).split(key);
                *self = Self::of(Box::new(new(left, right)));
            }
        }
    }

    pub fn remove(&mut self, seq: Seq, from: &T) {
        let Some(mut node) = self.0.take() else { return };
        match (from, seq).cmp(&node.key()) {
            Ordering::Less => node.left.remove(seq, from),
            Ordering::Greater => node.right.remove(seq, from),
            Ordering::Equal => {
                *self = node.left.merge(node.right);
                return;
            }
        }
        *self = Self::of(node);
    }

    fn of(mut node: Box<IntervalNode<T>>) -> Self {
        node.summarise();
        Self(Some(node))
    }

    fn split(self, key: (&T, Seq)) -> (Self, Self) {
        let Some(mut node) = self.0 else { return (Self::EMPTY, Self::EMPTY) };
        let rest;
        if node.key() < key {
            (node.right, rest) = node.right.split(key);
            (Self::of(node), rest)
        } else {
            (rest, node.left) = node.left.split(key);
            (rest, Self::of(node))
        }
    }

    fn merge(self, later: Self) -> Self {
        match (self.0, later.0) {
            (Some(mut left), Some(right)) if left.priority > right.priority => {
                left.right = left.right.merge(Self(Some(right)));
                Self::of(left)
            }
            (left, Some(mut right)) => {
                right.left = Self(left).merge(right.left);
                Self::of(right)
            }
            (left, None) => Self(left),
        }
    }

    pub fn latest_from(&self) -> Option<&T> {
        let spine = iter::successors(self.0.as_deref(), |node| node.right.0.as_deref());
        spine.last().map(|node| &node.reach.from)
    }

    /// The root, unless every range has ended by `time`.
    fn reaching(&self, time: &T) -> Option<&IntervalNode<T>> {
        self.0.as_deref().filter(|node| is_before(time, node.furthest.as_ref()))
    }

    /// The ranges that cover `time`, the last recorded first.
    pub fn newest_first(&self, time: &T) -> impl Iterator<Item = Seq> {
        // The heap holds found ranges, and subtrees under the newest range that they might give.
        let mut heap = BinaryHeap::new();
        let mut subtrees = Vec::new();
        let mut unranked = [self.reaching(time), None];
        iter::from_fn(move || {
            loop {
                for node in unranked.iter_mut().filter_map(Option::take) {
                    heap.push((node.newest, Some(subtrees.len())));
                    subtrees.push(node);
                }
                let (seq, subtree) = heap.pop()?;
                let Some(subtree) = subtree else { return Some(seq) };
                let node = subtrees[subtree];
                if node.reach.covers(time) {
                    heap.push((node.seq, None));
                }
                let right = node.right.reaching(time).filter(|_| node.reach.from <= *time);
                unranked = [node.left.reaching(time), right];
            }
        })
    }

    /// The ranges that cover `time`, the latest `from` first.
    pub fn latest_first(&self, time: &T) -> impl Iterator<Item = (&T, Seq)> {
        let mut stack = Vec::new();
        let mut next = self.reaching(time);
        iter::from_fn(move || {
            loop {
                while let Some(node) = next {
                    stack.push(node);
                    next = node.right.reaching(time).filter(|_| node.reach.from <= *time);
                }
                let node = stack.pop()?;
                next = node.left.reaching(time);
                if node.reach.covers(time) {
                    return Some(node.key());
                }
            }
        })
    }
}
