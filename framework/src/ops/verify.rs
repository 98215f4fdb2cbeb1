//! Checking a whole store.

use futures_util::TryStreamExt;

use super::{Inspector, Status};
use crate::error::{Error, Result};
use crate::evolution::Catalogue;
use crate::raw::{self, Head, Position, Query, Span, Stored};
use crate::store::{Range, Space, Term, TypeHash};

/// Checks that records, given in order from the first, make up a log.
pub(super) struct Continuity {
    pub head: Head,
    /// The first and the last position of the current append.
    append: (Position, Position),
}

impl Continuity {
    pub fn new() -> Self {
        Self { head: Head::EMPTY, append: (Position::ZERO, Position::ZERO) }
    }

    pub fn next(&mut self, stored: &Stored) -> Result<()> {
        let head = stored.head()?;
        let append = (stored.append_start()?, stored.append_end()?);
        let is_in_order = match self.head.position == self.append.1 {
            true => append.0 == head.position && head.time > self.head.time,
            false => append == self.append && head.time == self.head.time,
        };
        if !is_in_order || head.position != self.head.position.next() {
            return Err(Error::Damaged(format!(
                "the event at position {} does not follow the one before",
                head.position
            )));
        }
        self.head = head;
        self.append = append;
        Ok(())
    }

    pub fn finish(&self) -> Result<Position> {
        let cut = || {
            Error::Damaged(format!(
                "the log ends inside an append, at position {}",
                self.head.position
            ))
        };
        (self.head.position == self.append.1).then_some(self.head.position).ok_or_else(cut)
    }
}

impl Inspector {
    /// Reads everything, and returns the head that it checked up to. `progress` gets the position
    /// reached, and that head.
    ///
    /// It checks checksums, that positions, appends and times follow on, that each payload has its
    /// catalogued shape, that the index lists exactly the log, and that no cursor is past the head.
    ///
    /// # Errors
    ///
    /// The first damage that it finds.
    pub async fn verify(
        &self,
        mut progress: impl FnMut(Position, Position) + Send,
    ) -> Result<Position> {
        let store = &self.log.store;
        self.log.refuse_if_importing().await?;
        // Cursors are read before the head, so appends meanwhile cannot put them past it.
        let Status { projections, handlers, groups, .. } = self.status().await?;
        let head = self.log.head().await?;
        let cursors = projections
            .iter()
            .map(|it| (&it.name, it.position.max(it.rebuilding.unwrap_or_default())));
        let mut cursors = cursors
            .chain(handlers.iter().map(|it| (&it.name, it.position)))
            .chain(groups.iter().map(|it| (&it.name, it.position)));
        if let Some((name, position)) = cursors.find(|(_, position)| *position > head) {
            return Err(Error::Damaged(format!(
                "`{name}` is at position {position}, past the head, {head}"
            )));
        }

        let catalogue = Catalogue::load(&**store).await?;
        let mut continuity = Continuity::new();
        let mut postings = 0;
        let mut reader = self.log.reader(&Query::all(), Span::up_to(head));
        while let Some(page) = reader.next().await? {
            for stored in &page {
                continuity.next(stored)?;
                let record = stored.record()?;
                let unreadable =
                    |problem: String| Error::Unreadable { position: stored.position, problem };
                let entry = catalogue
                    .get(&record.name(), record.version)
                    .ok_or_else(|| unreadable("its type is not in the catalogue".into()))?;
                if record.version != raw::Event::UNTYPED {
                    entry
                        .shape
                        .check(record.payload)
                        .map_err(|cause| unreadable(cause.to_string()))?;
                }
                let kind = TypeHash::of(record.name, record.version);
                postings += Term::all_of(&record)
                    .map(|term| term.digest(stored.position, kind))
                    .sum::<i128>();
            }
            progress(continuity.head.position, head);
        }
        continuity.finish()?;
        if store.index_digest(head).await? != postings {
            return Err(Error::Damaged(
                "the index does not agree with the log; `bailiwick reindex` rebuilds it".into(),
            ));
        }
        // Reading is what checks the state's checksums.
        store
            .dump(Range::spaces(Space::Catalogue, Space::Importing))
            .await?
            .try_for_each(async |_| Ok(()))
            .await?;
        Ok(head)
    }
}
