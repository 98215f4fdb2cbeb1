//! Indexing old events under the tags that today's code gives them.
//!
//! Postings are added up to a mark. Above it, readers scan by type, so answers are right from the
//! start and only get faster.

use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::Log;
use super::audit::Auditor;
use super::stale::Stale;
use crate::error::Result;
use crate::raw::{Position, Span};
use crate::store::{Batch, Document, Space, Store, Term};

/// Records per write. Larger steps make longer, and so fewer, lists of postings.
const STEP: usize = 65_536;

impl Stale {
    /// Loads its mark, which another node may have moved.
    pub(super) async fn progress(&self, store: &dyn Store) -> Result<Document<Position>> {
        let key = Space::Backfill.key().bytes("mark").number(self.series);
        let progress = Document::<Position>::load(store, key).await?;
        self.mark.fetch_max(progress.value.0, Ordering::Release);
        Ok(progress)
    }
}

impl Log {
    /// Adds the postings of one type up to `head`. Each step is stored with its mark.
    pub async fn backfill(&self, stale: &Stale, head: Position) -> Result<()> {
        let until = stale.until.min(head);
        Auditor { store: &self.store, types: &self.types, stale }.follow(until).await?;
        while stale.mark() < until {
            self.backfill_step(stale, until).await?;
        }
        Ok(())
    }

    async fn backfill_step(&self, stale: &Stale, until: Position) -> Result<()> {
        let mut progress = stale.progress(&*self.store).await?;
        let mut reader = stale.reader(&self.store, Span { after: progress.value, until });
        let (mut postings, mut count) = (HashMap::<Term, Vec<Position>>::default(), 0);
        while count < STEP
            && let Some(page) = reader.next().await?
        {
            count += page.len();
            for stored in &page {
                let mut post = |tag: &[u8]| {
                    let list = postings.entry(Term::backfilled(stale.series, tag)).or_default();
                    list.extend((list.last() != Some(&stored.position)).then_some(stored.position));
                };
                if stale.owns(stored)? {
                    self.types.visit(stored, |part| {
                        part.for_each_tag(&mut post);
                        Ok(())
                    })?;
                }
            }
        }
        let mark = reader.scanned().max(progress.value);
        progress.value = mark;
        let batch = Batch { postings: postings.into_iter().collect(), ..Batch::default() };
        if progress.save(&*self.store, batch).await? {
            stale.mark.fetch_max(mark.0, Ordering::Release);
            if count > 0 {
                tracing::info!(event = stale.name, version = stale.version, done = %mark, of = %until, "backfilling tags");
            }
        }
        Ok(())
    }
}
