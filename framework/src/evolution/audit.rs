//! Noticing that an upcaster's body has changed, where no witness shows it.
//!
//! Backfilled postings and projections depend on what the code makes of old events. A
//! **generation** is a number that stands for one such behaviour, and each generation of an
//! [`OutdatedType`] has a stored digest of the converted events. On opening, the running code
//! converts them again. It joins the generation whose digest it reproduces, or claims the next free
//! one.
//!
//! - The generation is settled before anything is built on the converted events.
//! - A generation is claimed by compare-and-swap, so two nodes cannot give it different meanings.
//! - A stored digest is only ever replaced by one that covers more events.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::outdated::OutdatedType;
use crate::actor::Offloader;
use crate::error::{Error, Result};
use crate::event::Types;
use crate::executable::executable_hash;
use crate::raw::{Position, Span, Stored};
use crate::real_time;
use crate::store::{Document, Range, Space, StateBatch, StateKey, Store};

/// A type with up to this many events is converted again at every open. With more, each executable
/// does it once and is then trusted, which saves time but takes a hash of the executable's file.
const ALWAYS_AUDITED_EVENTS: u64 = 10_000;

/// An audit stops after this many events have failed to convert. Readers stop at each such event,
/// so they are not expected to get further, and a broken upcaster does not slow the opening.
const MAX_FAILURES: u64 = 100;

/// A running node audits new events within about a quarter of a second, and this leaves it a margin.
const OTHER_NODES_LAG: Duration = Duration::from_millis(750);

/// What the code has made of a type's events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Results {
    /// The other fields cover all of the type's events up to this position.
    mark: Position,
    events: u64,
    failures: u64,
    digest: u64,
}

/// The stored document of one generation.
#[derive(Default, Serialize, Deserialize)]
struct Audit {
    results: Results,
    /// The hash of an executable that has reproduced the results, and need not do so again.
    verified_by: Option<u64>,
}

impl Results {
    /// Converts one event, and adds its position and the tags and content of its parts to the
    /// digest.
    fn add(&mut self, stored: &Stored, types: &Types) -> Result<()> {
        self.events += 1;
        self.hash(&stored.position.0.to_le_bytes());
        let converted = types.visit(stored, |part| {
            part.for_each_tag(|tag| self.hash(tag));
            self.hash(&part.digest()?.to_le_bytes());
            Ok(())
        });
        match converted {
            Err(Error::Panicked(_) | Error::Unreadable { .. }) => self.failures += 1,
            other => other?,
        }
        Ok(())
    }

    fn hash(&mut self, bytes: &[u8]) {
        self.digest = xxh3_64_with_seed(bytes, self.digest);
    }

    /// The hash of the running executable, if there are enough events for it to be worth recording.
    async fn executable_hash(self) -> Option<u64> {
        if self.events <= ALWAYS_AUDITED_EVENTS {
            return None;
        }
        Some(executable_hash().await)
    }
}

/// Where the audits are stored. A backup keeps them, since followers' definitions name generations.
pub(crate) fn audits_prefix() -> StateKey {
    Space::Backfill.key().bytes("audit")
}

fn key(generation: u64) -> StateKey {
    audits_prefix().number(generation)
}

/// The audit of one type.
pub(super) struct Auditor<'a> {
    pub store: &'a Arc<dyn Store>,
    pub types: &'a Arc<Types>,
    pub outdated: &'a OutdatedType,
}

impl Auditor<'_> {
    /// Finds or claims the generation of the running code, counting from `first`. Returns it with
    /// the code's results up to `head`.
    pub async fn generation(&self, first: u64, head: Position) -> Result<(u64, Results)> {
        loop {
            let mut claimed = Vec::new();
            let mut next = first;
            let mut unclaimed = loop {
                let document = Document::<Audit>::load(&**self.store, key(next)).await?;
                if !document.exists() {
                    break document;
                }
                claimed.push((next, document.value));
                next = next.wrapping_add(1);
            };

            let (found, matched) = self.find(claimed).await?;
            let mut results = matched;
            self.extend(&mut results, head).await?;
            if let Some(generation) = found {
                if results.events > matched.events
                    && !self.still_agrees(generation, matched).await?
                {
                    continue;
                }
                self.record(generation, results).await?;
                return Ok((generation, results));
            }

            unclaimed.value = Audit { results, verified_by: results.executable_hash().await };
            if unclaimed.save(&**self.store, StateBatch::default()).await? {
                return Ok((next, results));
            }
            // Another node has claimed the number first. It may run the same code, so look again.
        }
    }

    /// Gives the other nodes time to audit the newest events, and compares what they add.
    async fn still_agrees(&self, generation: u64, mut results: Results) -> Result<bool> {
        let heartbeats = Range { limit: 1, ..Range::prefix(Space::Node.key()) };
        if self.store.range(heartbeats).await?.is_empty() {
            return Ok(true);
        }
        real_time::sleep(OTHER_NODES_LAG).await;
        let audited = Document::<Audit>::load(&**self.store, key(generation)).await?.value.results;
        self.extend(&mut results, audited.mark).await?;
        Ok(results == audited)
    }

    /// Looks for the generation whose results the running code reproduces. Also returns the code's
    /// results as far as the search has computed them.
    async fn find(&self, mut claimed: Vec<(u64, Audit)>) -> Result<(Option<u64>, Results)> {
        for (generation, Audit { results, verified_by }) in &claimed {
            if verified_by.is_some() && *verified_by == results.executable_hash().await {
                return Ok((Some(*generation), *results));
            }
        }
        // A digest can only be extended, so going by rising marks lets one pass serve them all.
        claimed.sort_by_key(|(_, audit)| audit.results.mark);
        let mut computed = Results::default();
        for (generation, audit) in claimed {
            self.extend(&mut computed, audit.results.mark).await?;
            if computed == audit.results {
                return Ok((Some(generation), computed));
            }
        }
        Ok((None, computed))
    }

    /// Extends the audit to `head`, because a node with older code may still write this version.
    pub async fn follow(&self, head: Position) -> Result<()> {
        let mut results = *self.outdated.results.lock();
        let events_before = results.events;
        self.extend(&mut results, head).await?;
        if results.events > events_before {
            self.record(self.outdated.generation, results).await?;
        }
        *self.outdated.results.lock() = results;
        Ok(())
    }

    /// Adds the type's events from the mark of `results` up to `until`.
    async fn extend(&self, results: &mut Results, until: Position) -> Result<()> {
        let mut reader = self.outdated.reader(self.store, Span { after: results.mark, until });
        let mut offloader = Offloader::on_probation();
        while results.failures < MAX_FAILURES
            && let Some(page) = reader.next().await?
        {
            let types = self.types.clone();
            let add = move |results: &mut Results, stored| {
                // The limit is checked for each event, so that page sizes cannot affect the digest.
                if results.failures < MAX_FAILURES { results.add(&stored, &types) } else { Ok(()) }
            };
            *results = offloader.try_fold(self.outdated.own_records(page)?, *results, add).await?;
        }
        results.mark = results.mark.max(until);
        Ok(())
    }

    /// Stores `results` if they cover more events than the stored ones. If they are the same, it
    /// only notes that this executable has reproduced them.
    async fn record(&self, generation: u64, results: Results) -> Result<()> {
        let verified_by = results.executable_hash().await;
        Document::update(&**self.store, key(generation), |audit: &mut Audit| {
            let stored = audit.results;
            let is_same_but_for_mark = Results { mark: stored.mark, ..results } == stored;
            if results.events > stored.events {
                *audit = Audit { results, verified_by };
            } else if is_same_but_for_mark {
                audit.verified_by = verified_by;
            }
            Ok(())
        })
        .await
    }
}
