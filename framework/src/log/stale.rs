//! The types whose stored events need converting before they can be matched.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BytesMut;
use parking_lot::Mutex;
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Reader;
use super::audit::{Auditor, Results};
use super::catalogue::{Catalogue, Entry};
use crate::error::Result;
use crate::event::{Declared, Types, canonical};
use crate::raw::{self, Head, Item, Origin, Position, Span, Stored};
use crate::store::{Clause, Kinds, Scan, Store, Term};

/// A type whose stored events need converting before they can be matched.
pub(crate) struct Stale {
    pub name: &'static str,
    pub version: u32,
    /// The current names that its events can turn into.
    becomes: Vec<&'static str>,
    pub until: Position,
    /// Changes with what the code makes of the type, so that no outdated posting is used.
    pub generation: u64,
    /// What its postings are stored under. That changes with the index, too.
    pub series: u64,
    pub(super) mark: AtomicU64,
    /// What this process has made of its events.
    pub(super) results: Mutex<Results>,
}

impl Stale {
    pub(super) async fn all(
        store: &Arc<dyn Store>,
        types: &Types,
        catalogue: &Catalogue,
    ) -> Result<Vec<Self>> {
        let stale = types.iter().filter(|declared| declared.stale_until() > Position::ZERO);
        let mut stale: Vec<_> =
            stale.map(|declared| Self::new(declared, types, catalogue)).collect::<Result<_>>()?;
        stale.sort_by_key(|stale| (stale.name, stale.version));
        for stale in &mut stale {
            let head = store.head().await?.position.min(stale.until);
            let (generation, results) =
                Auditor { store, types, stale }.generation(stale.generation, head).await?;
            (stale.generation, stale.results) = (generation, Mutex::new(results));
            stale.series = xxh3_64_with_seed(&generation.to_le_bytes(), store.index_epoch());
            stale.progress(&**store).await?;
        }
        Ok(stale)
    }

    fn new(declared: &Declared, types: &Types, catalogue: &Catalogue) -> Result<Self> {
        let (name, version) = (declared.ty.label.name, declared.ty.label.version);
        let mut chain = types.successors(declared);
        chain.push(declared);
        chain.sort_by_key(|link| (link.ty.label.name, link.ty.label.version));
        let current = chain.iter().filter(|link| link.upcaster.is_none());
        let becomes = current.map(|link| link.ty.label.name).collect();
        let code = chain
            .iter()
            .map(|link| (link.ty.label.name, link.ty.label.version, link.ty.tag_sources()));
        let results = catalogue
            .get(name, version)
            .map(|entry| converted_witnesses(entry, declared.stale_until(), types));
        let generation =
            canonical::digest(&(name, version, code.collect::<Vec<_>>(), results.transpose()?))?
                as u64;
        Ok(Self {
            name,
            version,
            becomes,
            until: declared.stale_until(),
            generation,
            series: 0,
            mark: AtomicU64::new(0),
            results: Mutex::default(),
        })
    }

    /// Whether its events can turn into a type of this item.
    pub(super) fn may_match(&self, item: &Item) -> bool {
        self.becomes.iter().any(|name| item.admits(name))
    }

    /// Its events up to here have their postings.
    pub fn mark(&self) -> Position {
        Position(self.mark.load(Ordering::Acquire))
    }

    /// Reads the candidates for its events in a span. See [`Stale::owns`].
    pub(super) fn reader(&self, store: &Arc<dyn Store>, span: Span) -> Reader {
        let clauses = Some([self.by_type(span.after)].into());
        Reader::scan(store.clone(), Scan { clauses, ..Scan::everything(span) })
    }

    pub(super) fn owns(&self, stored: &Stored) -> Result<bool> {
        let record = stored.record()?;
        Ok((record.name, record.version) == (self.name.as_bytes(), self.version))
    }

    /// Its events that have no postings yet.
    pub(super) fn by_type(&self, after: Position) -> Clause {
        let (terms, kinds) =
            (smallvec![Term::name(self.name)], Kinds::exactly(self.name, self.version));
        Clause { terms, kinds, span: Span { after, until: self.until } }
    }
}

/// What the read path makes of a type's witnesses: a sample of what the code does.
fn converted_witnesses(
    entry: &Entry,
    until: Position,
    types: &Types,
) -> Result<Vec<(String, Vec<raw::Tag>, u128)>> {
    let mut results = Vec::new();
    for witness in entry.witnesses.iter().filter(|witness| witness.position <= until) {
        let event = raw::Event {
            version: entry.version,
            tags: witness.tags.clone(),
            ..raw::Event::new(&entry.name, &*witness.payload)
        };
        for stored in Stored::append(
            &[event],
            Position::ZERO,
            Head::EMPTY.time,
            &Origin::default(),
            &mut BytesMut::new(),
        ) {
            types.visit(&stored, |part| {
                let event = part.to_raw()?;
                results.push((event.name.to_string(), event.tags.to_vec(), part.digest()?));
                Ok(())
            })?;
        }
    }
    Ok(results)
}
