//! A follower as one node sees it: finding its document, joining it, and keeping its roster true.

use std::marker::PhantomData;
use std::sync::Arc;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::retirement::finish_removal;
use super::{FollowerId, FollowerKind, Release, Roster, Start, Starts};
use crate::actor::{ChangeSignal, Offloader};
use crate::cluster::NodeId;
use crate::error::{Error, Result};
use crate::limit::Limit;
use crate::log::Log;
use crate::raw::record::{from_bytes, to_bytes};
use crate::raw::{Position, Query, Span};
use crate::store::{Document, Range, Space, StateBatch, Store, Swap};

/// What one kind of follower keeps in its document.
pub(crate) trait Work: Default + Serialize + DeserializeOwned + Send + Sync {
    const KIND: FollowerKind;

    /// That of a new follower, which starts after a position.
    fn at(_start: Position) -> Self {
        Self::default()
    }
}

/// A follower's document. The roster comes first, so that it can be read without knowing the kind.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FollowerState<W> {
    pub roster: Roster,
    pub work: W,
}

impl<W: Work> FollowerState<W> {
    pub fn new(name: &str, start: Position) -> Self {
        Self { roster: Roster::new(name, start), work: W::at(start) }
    }

    /// Every follower of this kind that the store has, by name.
    pub async fn all(store: &dyn Store) -> Result<Vec<(FollowerId, Self)>> {
        let mut all = Vec::new();
        for (key, value) in store.range(Range::prefix(W::KIND.prefix(Space::Follower))).await? {
            all.push((FollowerId::of_key(&key)?, from_bytes::<Self>(&value)?));
        }
        all.sort_by(|(_, a), (_, b)| a.roster.name.cmp(&b.roster.name));
        Ok(all)
    }
}

pub(crate) struct Follower<W> {
    pub log: Arc<Log>,
    pub id: FollowerId,
    pub name: String,
    pub release: Release,
    /// Set when something on this node, besides its actor, has changed the document.
    pub changed: ChangeSignal,
    /// Its names under which nothing is stored. They are made to stand for its id, so that a
    /// rollback to a former name finds it too.
    unused_names: Vec<String>,
    /// Where it starts, if the store did not have it.
    start: Option<Position>,
    head_at_open: Position,
    work: PhantomData<W>,
}

impl<W: Work> Follower<W> {
    /// Finds what the store has under this name or a former one. It creates nothing.
    pub async fn find(
        log: &Arc<Log>,
        name: &str,
        release: Release,
        starts: &Starts,
    ) -> Result<Self> {
        let kind = W::KIND;
        if name.is_empty() {
            return Err(Error::Program(format!("a {kind} needs a name")));
        }
        let starts_at_beginning = starts.has(Start::Beginning) || kind == FollowerKind::Projection;
        if starts.has(Start::Now) && starts_at_beginning {
            return Err(Error::Program(format!(
                "the {kind} `{name}` starts at the beginning, so it cannot also start now"
            )));
        }
        // The head is read first. A node that creates it meanwhile appends only afterwards.
        let head = log.head().await?;
        let (found, unused_names) = find_id(&*log.store, kind, name, starts).await?;
        let start = if starts.has(Start::Now) { head } else { Position::ZERO };
        let start = found.is_none().then_some(start);
        let id = match found {
            Some(id) => id,
            None => FollowerId::of_name(&*log.store, kind, name).await?,
        };
        Ok(Self {
            log: log.clone(),
            id,
            unused_names,
            name: name.to_owned(),
            release,
            changed: ChangeSignal::default(),
            start,
            head_at_open: head,
            work: PhantomData,
        })
    }

    /// Whether it would act on stored events although the program has not said that it should.
    pub async fn lacks_start(&self, starts: &Starts, query: &Query) -> Result<bool> {
        let has_start = starts.has(Start::Beginning) || starts.has(Start::Now);
        let needs_start = self.start.is_some() && !has_start;
        Ok(needs_start && has_match(&self.log, query, Span::up_to(self.head_at_open)).await?)
    }

    pub fn node(&self) -> NodeId {
        self.log.node.id
    }

    /// Lists this node. `prepare` also hears whether no other live node runs this release.
    pub async fn join(&self, prepare: impl Fn(&mut FollowerState<W>, bool)) -> Result<()> {
        loop {
            let mut document = self.load().await?;
            let state = &mut document.value;
            self.update_roster(&mut state.roster).await?;
            let peers = state.roster.nodes().filter(|(_, release)| *release == self.release);
            let is_first = peers.count() == 1;
            prepare(state, is_first);
            if document.save(&*self.log.store, StateBatch::default()).await? {
                return Ok(());
            }
        }
    }

    /// Stores its names and, if it is new, its cursor.
    pub async fn create(&self) -> Result<()> {
        let store = &*self.log.store;
        let aliases = self.unused_names.iter().filter_map(|name| self.id.alias(name)).collect_vec();
        if !aliases.is_empty() {
            store.write(StateBatch::of(aliases)).await?;
        }
        // One that has been removed since it was found must not start afresh unasked.
        if let Some(start) = self.start {
            let new = Some(to_bytes(&FollowerState::<W>::new(&self.name, start)));
            // If the swap fails, another node has created it.
            let swap = Some(Swap { key: self.id.key(), old: None, new });
            store.write(StateBatch { swap, ..StateBatch::default() }).await?;
        }
        Ok(())
    }

    /// Drops dead nodes from a roster, and lists this one again if others took it for dead.
    pub async fn update_roster(&self, roster: &mut Roster) -> Result<()> {
        let dead = self.log.node.dead_among(roster.nodes().map(|(node, _)| node)).await?;
        roster.update(self.node(), self.release, &self.name, &dead);
        Ok(())
    }

    /// See [`Document::update`].
    pub async fn update<R>(
        &self,
        change: impl Fn(&mut FollowerState<W>) -> Result<R>,
    ) -> Result<R> {
        let change = |state: &mut FollowerState<W>| {
            self.refuse_if_removed(state)?;
            change(state)
        };
        Document::update(&*self.log.store, self.id.key(), change).await
    }

    pub async fn load(&self) -> Result<Document<FollowerState<W>>> {
        let document = Document::load(&*self.log.store, self.id.key()).await?;
        self.refuse_if_removed(&document.value)?;
        Ok(document)
    }

    /// A missing document reads as one without a name. Saving that would start the follower afresh.
    fn refuse_if_removed(&self, state: &FollowerState<W>) -> Result<()> {
        if state.roster.name.is_empty() {
            return Err(Error::Invalid(format!(
                "the {} `{}` has been removed",
                W::KIND,
                self.name
            )));
        }
        Ok(())
    }
}

/// The id of the first of its names that has a document, and the names that have none.
async fn find_id(
    store: &dyn Store,
    kind: FollowerKind,
    name: &str,
    starts: &Starts,
) -> Result<(Option<FollowerId>, Vec<String>)> {
    let mut found = None;
    let mut unused_names = Vec::new();
    let mut names = vec![name];
    names.extend(starts.former_names().filter(|former| *former != name).unique().collect_vec());
    for name in names {
        Limit::NameBytes.check(name.len())?;
        let id = FollowerId::of_name(store, kind, name).await?;
        finish_removal(store, &id).await?;
        if store.get_one(id.key()).await?.is_none() {
            unused_names.push(name.to_owned());
            continue;
        }
        // A projection's states can be derived again, so it loses nothing by keeping its own.
        let first = found.get_or_insert(id.clone());
        if *first != id && kind != FollowerKind::Projection {
            return Err(Error::Program(format!(
                "the {kind}s `{}` and `{name}` have each run with a cursor of their own, so one cannot \
                 go on from the other; remove one from the store, or leave out `Start::Formerly`",
                first.first_name
            )));
        }
    }
    Ok((found, unused_names))
}

/// Whether any event in a durable span matches a query.
pub(crate) async fn has_match(log: &Log, query: &Query, span: Span) -> Result<bool> {
    let mut reader = log.reader(query, span).expecting(1);
    let mut offloader = Offloader::on_probation();
    while let Some(page) = reader.next().await? {
        let types = log.types.clone();
        let query = query.clone();
        let look = move |is_found: &mut bool, stored| {
            types.visit(&stored, |part| {
                *is_found |= part.matches(&query);
                Ok(())
            })
        };
        if offloader.try_fold(page, false, look).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
