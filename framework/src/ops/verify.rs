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

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use jiff::Timestamp;

    use super::*;

    fn append(after: u64, events: usize, second: i64) -> Vec<Stored> {
        let events = vec![raw::Event::new("Sold", []); events];
        let time = Timestamp::from_second(second).unwrap();
        let origin = raw::Origin::default();
        Stored::append(&events, Position(after), time, &origin, &mut BytesMut::new()).collect()
    }

    fn check(parts: &[&[Stored]]) -> Result<Position> {
        let mut continuity = Continuity::new();
        for stored in parts.concat() {
            continuity.next(&stored)?;
        }
        continuity.finish()
    }

    #[track_caller]
    fn assert_breaks_at(position: u64, parts: &[&[Stored]]) {
        let Err(Error::Damaged(damage)) = check(parts) else { panic!("no damage was found") };
        assert_eq!(
            damage,
            format!("the event at position {position} does not follow the one before")
        );
    }

    #[test]
    fn whole_appends_at_rising_times_make_a_log() {
        assert_eq!(check(&[]).unwrap(), Position::ZERO);
        assert_eq!(check(&[&append(0, 2, 10), &append(2, 1, 11)]).unwrap(), Position(3));
    }

    #[test]
    fn positions_start_at_one_without_gaps_or_repeats() {
        assert_breaks_at(2, &[&append(1, 1, 10)]);
        assert_breaks_at(3, &[&append(0, 1, 10), &append(2, 1, 11)]);
        assert_breaks_at(1, &[&append(0, 1, 10), &append(0, 1, 11)]);
    }

    #[test]
    fn time_rises_between_appends_and_stands_still_within_one() {
        assert_breaks_at(2, &[&append(0, 1, 10), &append(1, 1, 10)]);
        assert_breaks_at(2, &[&append(0, 2, 10)[..1], &append(0, 2, 11)[1..]]);
    }

    #[test]
    fn an_append_must_be_whole() {
        assert_breaks_at(2, &[&append(0, 2, 10)[..1], &append(1, 1, 10)]);
        assert_breaks_at(2, &[&append(0, 1, 10), &append(0, 2, 11)[1..]]);
        let cut = check(&[&append(0, 3, 10)[..2]]).unwrap_err();
        assert!(cut.to_string().ends_with("the log ends inside an append, at position 2"));
    }
}
