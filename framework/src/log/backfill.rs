//! Indexing old events under the tags that today's code gives them.
//!
//! Postings are added up to a mark. Above it, readers scan by type, so answers are right from the
//! start and only get faster.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::stale::Stale;
use super::{Log, Reader};
use crate::error::{Error, Result};
use crate::event::Types;
use crate::raw::record::from_bytes;
use crate::raw::{Position, Span};
use crate::store::{Batch, Document, Key, Scan, Space, Store, Term};

/// Records per write. Larger steps make longer, and so fewer, lists of postings.
const STEP: usize = 65_536;

/// Up to this many events are audited at every open. More are audited by each new executable.
const FEW: usize = 10_000;

/// Stands for the running code. `None` if it cannot be read.
static EXECUTABLE: LazyLock<Option<u64>> =
    LazyLock::new(|| Some(xxh3_64(&std::fs::read(std::env::current_exe().ok()?).ok()?)));

async fn executable() -> Option<u64> {
    tokio::task::spawn_blocking(|| *EXECUTABLE).await.ok().flatten()
}

/// What the code has made of a type's events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Results {
    /// They are those of all its events up to here.
    mark: Position,
    events: usize,
    digest: u64,
}

/// How far a backfill has come.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    results: Results,
    /// The executable that last had these results.
    vouched_by: Option<u64>,
    /// That of the index which has the postings.
    epoch: u64,
}

impl Results {
    /// Converts the next events, up to `until` at most, and tells `each` of their tags.
    async fn extend(
        &mut self,
        store: &Arc<dyn Store>,
        types: &Types,
        stale: &Stale,
        until: Position,
        mut each: impl FnMut(Position, &[u8]),
    ) -> Result<()> {
        let (span, enough) = (Span { after: self.mark, until }, self.events + STEP);
        let scan =
            Scan { clauses: Some([stale.by_type(span.after)].into()), ..Scan::everything(span) };
        let mut reader = Reader::scan(store.clone(), scan);
        while self.events < enough
            && let Some(page) = reader.next().await?
        {
            for stored in &page {
                let record = stored.record()?;
                if (record.name, record.version) != (stale.name.as_bytes(), stale.version) {
                    continue;
                }
                let mut digest = |bytes: &[u8]| self.digest = xxh3_64_with_seed(bytes, self.digest);
                digest(&stored.position.0.to_le_bytes());
                types.visit(stored, |part| {
                    part.for_each_tag(|tag| {
                        digest(tag);
                        each(stored.position, tag);
                    });
                    part.digest().map(|content| digest(&content.to_le_bytes()))
                })?;
                self.events += 1;
            }
        }
        self.mark = reader.scanned().max(span.after);
        Ok(())
    }
}

impl Stale {
    fn key(&self) -> Key {
        Space::Backfill.key().bytes("progress").number(self.generation)
    }

    /// Takes up an earlier backfill, provided that the code still has its results. An upcaster's
    /// body can change where no witness shows it, and each such change takes the next generation.
    pub(super) async fn resume(&mut self, store: &Arc<dyn Store>, types: &Types) -> Result<()> {
        let first = self.generation;
        let mut earlier = Vec::new();
        while let Some(stored) = store.get_one(self.key()).await? {
            earlier.push(from_bytes::<Progress>(&stored)?);
            self.generation = self.generation.wrapping_add(1);
        }
        for (index, progress) in earlier.iter().enumerate().rev() {
            let is_vouched_for = progress.results.events > FEW
                && executable().await.is_some_and(|own| progress.vouched_by == Some(own));
            if is_vouched_for || self.has(progress.results, store, types).await? {
                self.generation = first.wrapping_add(index as u64);
                self.mark = AtomicU64::new(progress.indexed(&**store).mark.0);
                break;
            }
        }
        self.series = xxh3_64_with_seed(&self.key().0, store.index_epoch());
        Ok(())
    }

    async fn has(&self, earlier: Results, store: &Arc<dyn Store>, types: &Types) -> Result<bool> {
        let mut own = Results::default();
        while own.mark < earlier.mark {
            match own.extend(store, types, self, earlier.mark, |_, _| {}).await {
                Err(Error::Panicked(_) | Error::Unreadable { .. }) => return Ok(false),
                other => other?,
            }
        }
        Ok(own == earlier)
    }
}

impl Progress {
    /// What the store's index still has the postings of.
    fn indexed(&self, store: &dyn Store) -> Results {
        if self.epoch == store.index_epoch() { self.results } else { Results::default() }
    }
}

impl Log {
    /// Adds the postings of one type up to `head`. Each step is stored with its mark.
    pub async fn backfill(&self, stale: &Stale, head: Position) -> Result<()> {
        let until = stale.until.min(head);
        // The first step is always taken, to vouch for what `resume` has audited.
        while !stale.has_stepped.swap(true, Ordering::Relaxed) || stale.mark() < until {
            self.backfill_step(stale, until).await?;
        }
        Ok(())
    }

    async fn backfill_step(&self, stale: &Stale, until: Position) -> Result<()> {
        // Another node may have done some of the work.
        let mut document = Document::<Progress>::load(&*self.store, stale.key()).await?;
        let before = document.value.indexed(&*self.store);
        let (mut results, mut postings) = (before, HashMap::<Term, Vec<Position>>::default());
        let post = |position, tag: &[u8]| {
            let list = postings.entry(Term::backfilled(stale.series, tag)).or_default();
            list.extend((list.last() != Some(&position)).then_some(position));
        };
        results.extend(&self.store, &self.types, stale, until, post).await?;
        let vouched_by = if results.events > FEW { executable().await } else { None };
        document.value = Progress { results, vouched_by, epoch: self.store.index_epoch() };
        let batch = Batch { postings: postings.into_iter().collect(), ..Batch::default() };
        if document.save(&*self.store, batch).await? {
            stale.mark.fetch_max(results.mark.0, Ordering::Release);
            if results.events > before.events {
                tracing::info!(event = stale.name, version = stale.version, done = %results.mark, of = %until, "backfilling tags");
            }
        }
        Ok(())
    }
}
