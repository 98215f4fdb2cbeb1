//! Indexing old events under the tags that today's code gives them.
//!
//! Postings are added up to a mark. Above it, readers scan by type, so answers are right from the
//! start and only get faster.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::audit::Auditor;
use super::outdated::OutdatedType;
use crate::error::Result;
use crate::event::Types;
use crate::raw::{Position, Span};
use crate::store::{Document, Space, StateBatch, Store, Term};

/// Records per write. Larger steps make longer, and so fewer, lists of postings.
const STEP: usize = 65_536;

impl OutdatedType {
    /// Loads its mark, which another node may have moved.
    pub(super) async fn progress(&self, store: &dyn Store) -> Result<Document<Position>> {
        let key = Space::Backfill.key().bytes("mark").number(self.series);
        let progress = Document::<Position>::load(store, key).await?;
        self.mark.fetch_max(progress.value.0, Ordering::Release);
        Ok(progress)
    }

    /// Adds this type's postings up to `head`. Each step is stored together with its mark.
    pub async fn backfill(
        &self,
        store: &Arc<dyn Store>,
        types: &Types,
        head: Position,
    ) -> Result<()> {
        let until = self.until.min(head);
        Auditor { store, types, outdated: self }.follow(until).await?;
        while self.mark() < until {
            self.backfill_step(store, types, until).await?;
        }
        Ok(())
    }

    async fn backfill_step(
        &self,
        store: &Arc<dyn Store>,
        types: &Types,
        until: Position,
    ) -> Result<()> {
        let mut progress = self.progress(&**store).await?;
        let mut reader = self.reader(store, Span { after: progress.value, until });
        let mut postings = HashMap::<Term, Vec<Position>>::default();
        let mut count = 0;
        while count < STEP
            && let Some(page) = reader.next().await?
        {
            count += page.len();
            for stored in &page {
                let mut post = |tag: &[u8]| {
                    let list = postings.entry(Term::backfilled(self.series, tag)).or_default();
                    list.extend((list.last() != Some(&stored.position)).then_some(stored.position));
                };
                if self.owns(stored)? {
                    types.visit(stored, |part| {
                        part.for_each_tag(&mut post);
                        Ok(())
                    })?;
                }
            }
        }
        let mark = reader.scanned().max(progress.value);
        progress.value = mark;
        let batch =
            StateBatch { postings: postings.into_iter().collect(), ..StateBatch::default() };
        if progress.save(&**store, batch).await? {
            self.mark.fetch_max(mark.0, Ordering::Release);
            if count > 0 {
                tracing::info!(event = self.name, version = self.version, done = %mark, of = %until, "backfilling tags");
            }
        }
        Ok(())
    }
}
