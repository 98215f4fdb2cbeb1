//! Indexing old events under the tags that today's code gives them.
//!
//! Postings are added up to a **mark**. Above it, readers scan by type, so answers are right from
//! the start and only get faster. The mark must never pass an event whose postings are not stored,
//! so each step writes both in one compare-and-swap. That also lets several nodes backfill at once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use foldhash::HashMap;

use super::audit::Auditor;
use super::outdated::OutdatedType;
use crate::actor::Offloader;
use crate::error::Result;
use crate::event::Types;
use crate::raw::{Position, Span, Stored};
use crate::store::{Document, Space, StateBatch, Store, Term};

/// A step reads about this many records before it writes. Larger steps make longer, and so fewer,
/// lists of postings, but hold more in memory and lose more work when they are interrupted.
const RECORDS_PER_STEP: usize = 65_536;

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
        types: &Arc<Types>,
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
        types: &Arc<Types>,
        until: Position,
    ) -> Result<()> {
        let mut progress = self.progress(&**store).await?;
        let mut reader = self.reader(store, Span { after: progress.value, until });
        let mut postings = HashMap::<Term, Vec<Position>>::default();
        let mut offloader = Offloader::on_probation();
        let mut count = 0;
        while count < RECORDS_PER_STEP
            && let Some(page) = reader.next().await?
        {
            count += page.len();
            let types = types.clone();
            let series = self.series;
            let add =
                move |postings: &mut _, stored| add_postings(series, &stored, &types, postings);
            postings = offloader.try_fold(self.own_records(page)?, postings, add).await?;
        }
        let mark = reader.scanned().max(progress.value);
        progress.value = mark;
        let batch =
            StateBatch { postings: postings.into_iter().collect(), ..StateBatch::default() };
        if progress.save(&**store, batch).await? {
            // Readers trust the index up to the mark, so it moves only after the postings are
            // stored.
            self.mark.fetch_max(mark.0, Ordering::Release);
            if count > 0 {
                tracing::info!(event = self.name, version = self.version, done = %mark, of = %until, "backfilling tags");
            }
        }
        Ok(())
    }
}

/// Lists a stored event under each tag of each part that it is converted into.
fn add_postings(
    series: u64,
    stored: &Stored,
    types: &Types,
    postings: &mut HashMap<Term, Vec<Position>>,
) -> Result<()> {
    types.visit(stored, |part| {
        part.for_each_tag(|tag| {
            let list = postings.entry(Term::backfilled(series, tag)).or_default();
            // The parts of a split event can share a tag, and the position is listed once.
            if list.last() != Some(&stored.position) {
                list.push(stored.position);
            }
        });
        Ok(())
    })
}
