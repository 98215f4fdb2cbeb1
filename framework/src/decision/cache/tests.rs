use std::any::TypeId;

use bytes::BytesMut;

use super::*;
use crate::error::Error;
use crate::raw::{Event, Head, Origin, Tag, Tags};

/// Counts its records, and fails on the one at this position.
struct Counting {
    records: usize,
    fails_at: Position,
}

impl Fold for Counting {
    fn query(&self, _: &Types, _: &mut KnownSets, tags: &Tags) -> Result<Query> {
        Ok(Query::tag(tags[0].clone()))
    }

    fn feed(&mut self, _: &Types, _: &Query, stored: &Stored) -> Result<bool> {
        self.records += 1;
        if stored.position == self.fails_at { Err(Error::Closed) } else { Ok(true) }
    }

    fn reset(&mut self) {
        self.records = 0;
    }

    fn is_last(&self) -> bool {
        false
    }

    fn weight(&self) -> Option<usize> {
        Some(0)
    }
}

fn key(name: &str) -> ModelKey {
    let tags = smallvec![Tag::join("name", name)];
    ModelKey { kind: FoldKind::Model(TypeId::of::<Counting>()), tags }
}

/// Adds a model and pins it, as the loader does.
fn add_pinned(cache: &mut Cache, name: &str, fails_at: u64) -> SlotId {
    let fold = Counting { records: 0, fails_at: Position(fails_at) };
    let query = cache.query_of(&Types::default(), &key(name), &fold).unwrap();
    let id = cache.insert(&key(name), query, CachedModel::Ready(Box::new(fold)));
    cache.pin(id);
    id
}

fn add(cache: &mut Cache, name: &str) {
    let id = add_pinned(cache, name, 0);
    cache.unpin(id);
}

/// Applies one append, with an event for each name.
fn apply(cache: &mut Cache, names: &[&str]) -> Result<()> {
    let events: Vec<_> =
        names.iter().map(|name| Event::new("E", []).tagged(Tag::join("name", name))).collect();
    let mut buffer = BytesMut::new();
    let origin = Origin::default();
    let records = Stored::append(&events, Position::ZERO, Head::EMPTY.time, &origin, &mut buffer);
    cache.apply(&Types::default(), &records.collect::<Vec<_>>())
}

fn count(cache: &Cache, name: &str) -> Option<usize> {
    let (_, fold) = cache.ready(&key(name))?;
    Some((fold as &dyn std::any::Any).downcast_ref::<Counting>()?.records)
}

#[test]
fn a_record_reaches_only_the_models_that_it_matches() {
    let mut cache = Cache::new(u64::MAX);
    add(&mut cache, "a");
    add(&mut cache, "b");
    apply(&mut cache, &["a", "c", "a"]).unwrap();
    assert_eq!(["a", "b", "c"].map(|name| count(&cache, name)), [Some(2), Some(0), None]);
}

#[test]
fn a_failed_append_takes_the_models_that_it_reached_with_it() {
    let mut cache = Cache::new(u64::MAX);
    add(&mut cache, "a");
    add_pinned(&mut cache, "b", 2);
    add(&mut cache, "c");
    assert!(apply(&mut cache, &["a", "b", "c"]).is_err());
    assert_eq!(["a", "b", "c"].map(|name| count(&cache, name)), [None, None, Some(0)]);
    assert!(cache.uncommitted(&Query::all()).is_empty());
}

#[test]
fn eviction_spares_what_is_pinned_or_often_used() {
    let mut cache = Cache::new(3 * SLOT_BYTES);
    add_pinned(&mut cache, "pinned", 0);
    add(&mut cache, "hot");
    for number in 0..20 {
        assert!(count(&cache, "hot").is_some());
        assert!(count(&cache, "hot").is_some());
        add(&mut cache, &number.to_string());
    }
    assert!(count(&cache, "pinned").is_some());
    assert_eq!(cache.weight, 3 * SLOT_BYTES);
}

#[test]
fn all_loading_models_share_one_budget_for_what_they_miss() {
    let mut cache = Cache::new(u64::MAX);
    let [a, b] = ["a", "b"].map(|name| {
        cache.insert(&key(name), Query::tag(Tag::join("name", name)), CachedModel::loading())
    });
    let half = [Stored { position: Position(1), bytes: vec![0; MAX_MISSED_BYTES / 2].into() }];
    for _ in 0..3 {
        cache.add_missed(a, &half);
        assert!(matches!(cache.take_missed(a), Some(MissedRecords::Kept(kept)) if kept.len() == 1));
    }
    cache.add_missed(a, &half);
    cache.add_missed(b, &half);
    assert!(matches!(cache.take_missed(a), Some(MissedRecords::TooMany)));
    cache.add_missed(a, &half);
    cache.remove(a);
    assert_eq!(cache.missed_bytes, 0);
}

#[test]
fn the_id_of_a_slot_that_is_gone_names_nothing() {
    let mut cache = Cache::new(u64::MAX);
    let old = add_pinned(&mut cache, "a", 0);
    cache.skip_records();
    add(&mut cache, "b");
    cache.unpin(old);
    cache.remove(old);
    assert_eq!(count(&cache, "b"), Some(0));
}
