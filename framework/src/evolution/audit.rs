//! Noticing that an upcaster's body has changed, where no witness shows it.
//!
//! Each generation of a stale type has a stored digest of what the code made of its events. Code
//! with other results takes the next generation, before anything is built on them.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::outdated::OutdatedType;
use crate::error::{Error, Result};
use crate::event::Types;
use crate::raw::{Position, Span, Stored};
use crate::store::{Document, Space, StateBatch, StateKey, Store};

/// Up to this many events are converted at every open. More are converted by each new executable.
const FEW: u64 = 10_000;
/// Readers stop at each event that fails, so none gets past this many.
const FAILURES: u64 = 100;

/// Stands for the running code. `None` if it cannot be read.
static EXECUTABLE: LazyLock<Option<u64>> =
    LazyLock::new(|| Some(xxh3_64(&std::fs::read(std::env::current_exe().ok()?).ok()?)));

/// What the code has made of a type's events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Results {
    /// They are those of all its events up to here.
    mark: Position,
    events: u64,
    failures: u64,
    digest: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Audit {
    results: Results,
    /// The executable that need not check them again.
    vouched_by: Option<u64>,
}

impl Results {
    fn add(&mut self, stored: &Stored, types: &Types) -> Result<()> {
        let mut digest = |bytes: &[u8]| self.digest = xxh3_64_with_seed(bytes, self.digest);
        digest(&stored.position.0.to_le_bytes());
        self.events += 1;
        match types.visit(stored, |part| {
            part.for_each_tag(&mut digest);
            part.digest().map(|content| digest(&content.to_le_bytes()))
        }) {
            Err(Error::Panicked(_) | Error::Unreadable { .. }) => self.failures += 1,
            other => other?,
        }
        Ok(())
    }

    /// The executable that may vouch for them.
    async fn voucher(self) -> Option<u64> {
        let executable = (self.events > FEW).then(|| tokio::task::spawn_blocking(|| *EXECUTABLE));
        executable?.await.ok()?
    }
}

fn key(generation: u64) -> StateKey {
    Space::Backfill.key().bytes("audit").number(generation)
}

/// The audit of one type.
pub(super) struct Auditor<'a> {
    pub store: &'a Arc<dyn Store>,
    pub types: &'a Types,
    pub outdated: &'a OutdatedType,
}

impl Auditor<'_> {
    /// Finds or claims the generation of the running code, counting from `first`. Gives it, and the
    /// code's results up to `head`.
    pub async fn generation(&self, first: u64, head: Position) -> Result<(u64, Results)> {
        loop {
            let mut earlier = Vec::new();
            let mut next = first;
            let mut unclaimed = loop {
                let document = Document::<Audit>::load(&**self.store, key(next)).await?;
                if !document.exists() {
                    break document;
                }
                earlier.push((next, document.value));
                next = next.wrapping_add(1);
            };
            let (found, mut own) = self.find(earlier).await?;
            self.extend(&mut own, head).await?;
            if let Some(generation) = found {
                return self.record(generation, own).await.map(|()| (generation, own));
            }
            unclaimed.value = Audit { results: own, vouched_by: own.voucher().await };
            if unclaimed.save(&**self.store, StateBatch::default()).await? {
                return Ok((next, own));
            }
        }
    }

    /// The generation that has the running code's results, and those as far as they were needed.
    async fn find(&self, mut earlier: Vec<(u64, Audit)>) -> Result<(Option<u64>, Results)> {
        for (generation, Audit { results, vouched_by }) in &earlier {
            if vouched_by.is_some() && *vouched_by == results.voucher().await {
                return Ok((Some(*generation), *results));
            }
        }
        let mut own = Results::default();
        earlier.sort_by_key(|(_, audit)| audit.results.mark);
        for (generation, Audit { results, .. }) in earlier {
            self.extend(&mut own, results.mark).await?;
            if own == results {
                return Ok((Some(generation), own));
            }
        }
        Ok((None, own))
    }

    /// Takes in the events that an older node has written since.
    pub async fn follow(&self, head: Position) -> Result<()> {
        let before = *self.outdated.results.lock();
        let mut own = before;
        self.extend(&mut own, head).await?;
        if own.events > before.events {
            self.record(self.outdated.generation, own).await?;
        }
        *self.outdated.results.lock() = own;
        Ok(())
    }

    async fn extend(&self, own: &mut Results, until: Position) -> Result<()> {
        let mut reader = self.outdated.reader(self.store, Span { after: own.mark, until });
        while own.failures < FAILURES
            && let Some(page) = reader.next().await?
        {
            for stored in &page {
                if own.failures < FAILURES && self.outdated.owns(stored)? {
                    own.add(stored, self.types)?;
                }
            }
        }
        own.mark = own.mark.max(until);
        Ok(())
    }

    async fn record(&self, generation: u64, results: Results) -> Result<()> {
        let vouched_by = results.voucher().await;
        Document::update(&**self.store, key(generation), |audit: &mut Audit| {
            let stored = audit.results;
            if results.events > stored.events {
                *audit = Audit { results, vouched_by };
            } else if (Results { mark: stored.mark, ..results }) == stored {
                audit.vouched_by = vouched_by;
            }
            Ok(())
        })
        .await
    }
}
