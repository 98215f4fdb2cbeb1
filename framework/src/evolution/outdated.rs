//! The types whose stored events need converting before they can be matched.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::BytesMut;
use parking_lot::Mutex;
use smallvec::smallvec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::audit::{Auditor, Results};
use super::catalogue::{Catalogue, CatalogueEntry};
use crate::error::Result;
use crate::event::{Declared, Label, Types, canonical};
use crate::raw::{self, Head, Item, Origin, Position, Span, Stored};
use crate::store::{Clause, Reader, Scan, Store, Term, TypeFilter};

/// A version of an event type that has an upcaster, or has gained tags.
pub(crate) struct OutdatedType {
    pub name: &'static str,
    pub version: u32,
    /// The current names that its events can turn into.
    becomes: Vec<&'static str>,
    /// Its events above this position, if any, are stored with the right tags.
    pub until: Position,
    /// Names what the running code makes of its events. Code with other results has another.
    pub generation: u64,
    /// What its backfilled postings are stored under. It changes with the generation and when the
    /// index is rebuilt, so that no posting of other code is ever used.
    pub series: u64,
    /// See [`OutdatedType::mark`].
    pub(super) mark: AtomicU64,
    /// What this process has made of its events so far.
    pub(super) results: Mutex<Results>,
}

impl OutdatedType {
    /// Finds the outdated types, audits each, and loads how far its backfill has come.
    pub async fn all(
        store: &Arc<dyn Store>,
        types: &Arc<Types>,
        catalogue: &Catalogue,
    ) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for declared in types.iter().filter(|declared| declared.outdated_until() > Position::ZERO) {
            all.push(Self::new(declared, types, catalogue)?);
        }
        all.sort_by_key(|outdated| (outdated.name, outdated.version));
        for outdated in &mut all {
            let head = store.head().await?.position.min(outdated.until);
            let (generation, results) =
                Auditor { store, types, outdated }.generation(outdated.generation, head).await?;
            outdated.generation = generation;
            outdated.results = Mutex::new(results);
            outdated.series = xxh3_64_with_seed(&generation.to_le_bytes(), store.index_epoch());
            outdated.progress(&**store).await?;
        }
        Ok(all)
    }

    /// Its generation is only a first guess, from the declarations and the witnesses.
    fn new(declared: &Declared, types: &Types, catalogue: &Catalogue) -> Result<Self> {
        let Label { name, version, .. } = declared.ty.label;
        let until = declared.outdated_until();
        let mut chain = types.successors(declared);
        chain.push(declared);
        chain.sort_by_key(|link| (link.ty.label.name, link.ty.label.version));
        let current = chain.iter().filter(|link| link.upcaster.is_none());
        let declarations: Vec<_> = chain
            .iter()
            .map(|link| (link.ty.label.name, link.ty.label.version, link.ty.tag_sources()))
            .collect();
        let sample = match catalogue.get(name, version) {
            // A witness has no `Recorded`. The audit runs such upcasters on the real events.
            Some(_) if types.depends_on_recorded(declared) => None,
            Some(entry) => Some(converted_witnesses(entry, until, types)?),
            None => None,
        };
        Ok(Self {
            name,
            version,
            becomes: current.map(|link| link.ty.label.name).collect(),
            until,
            generation: canonical::digest(&(name, version, declarations, sample))? as u64,
            series: 0,
            mark: AtomicU64::new(0),
            results: Mutex::default(),
        })
    }

    /// Whether its events can turn into a type of this item.
    pub fn may_match(&self, item: &Item) -> bool {
        self.becomes.iter().any(|name| item.admits(name))
    }

    /// How far its backfill has come: its events up to here are listed under their new tags.
    pub fn mark(&self) -> Position {
        Position(self.mark.load(Ordering::Acquire))
    }

    /// Reads the candidates for its events in a span. See [`OutdatedType::own_records`].
    pub(super) fn reader(&self, store: &Arc<dyn Store>, span: Span) -> Reader {
        let clauses = Some([self.by_type(span.after)].into());
        Reader::scan(store.clone(), Scan { clauses, ..Scan::everything(span) })
    }

    /// The records of a page that are of this type and version.
    pub(super) fn own_records(&self, page: Vec<Stored>) -> Result<Vec<Stored>> {
        let mut own = Vec::with_capacity(page.len());
        for stored in page {
            let record = stored.record()?;
            if (record.name, record.version) == (self.name.as_bytes(), self.version) {
                own.push(stored);
            }
        }
        Ok(own)
    }

    /// A clause for all its events above a position, whatever their tags.
    pub fn by_type(&self, after: Position) -> Clause {
        let terms = smallvec![Term::name(self.name)];
        let type_filter = TypeFilter::exactly(self.name, self.version);
        Clause { terms, type_filter, span: Span { after, until: self.until } }
    }
}

/// What the read path makes of a type's witnesses: a sample of what the code does.
fn converted_witnesses(
    entry: &CatalogueEntry,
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
