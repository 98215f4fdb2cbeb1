//! Checking a whole store, while appends may go on.
//!
//! The log is read once, up to the head at the start. The index is not looked up record by record:
//! the checksums of the postings that the log calls for are summed, and compared with the index's
//! own sum.

use futures_util::TryStreamExt;

use super::{Inspector, Status};
use crate::error::{Error, Result};
use crate::evolution::Catalogue;
use crate::raw::{self, Head, Position, Query, Record, Span, Stored};
use crate::store::{Range, Space, Term, TypeHash};

/// Checks that records, given in order from the first, make up a log: positions have no gaps,
/// appends are whole, and the recorded time is the same within an append and rises between them.
pub(super) struct Continuity {
    /// The last record that has been accepted.
    pub head: Head,
    /// The first position of that record's append.
    append_start: Position,
    /// The last position of that record's append.
    append_end: Position,
}

impl Continuity {
    pub fn new() -> Self {
        Self { head: Head::EMPTY, append_start: Position::ZERO, append_end: Position::ZERO }
    }

    pub fn next(&mut self, stored: &Stored) -> Result<()> {
        let head = stored.head()?;
        let append_start = stored.append_start()?;
        let append_end = stored.append_end()?;
        let is_in_order = if self.is_between_appends() {
            append_start == head.position && head.time > self.head.time
        } else {
            let is_same_append = append_start == self.append_start && append_end == self.append_end;
            is_same_append && head.time == self.head.time
        };
        if !is_in_order || head.position != self.head.position.next() {
            return Err(Error::Damaged(format!(
                "the event at position {} does not follow the one before",
                head.position
            )));
        }
        *self = Self { head, append_start, append_end };
        Ok(())
    }

    /// Requires the records so far to end with a whole append, and returns the last position.
    pub fn finish(&self) -> Result<Position> {
        let position = self.head.position;
        if !self.is_between_appends() {
            return Err(Error::Damaged(format!(
                "the log ends inside an append, at position {position}"
            )));
        }
        Ok(position)
    }

    fn is_between_appends(&self) -> bool {
        self.head.position == self.append_end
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
        let status = self.status().await?;
        let head = self.log.head().await?;
        check_cursors(&status, head)?;

        // The catalogue is read after the head, so that it has the shape of every event up to
        // there.
        let catalogue = Catalogue::load(&**store).await?;
        let mut continuity = Continuity::new();
        let mut expected_digest = 0;
        let mut reader = self.log.reader(&Query::all(), Span::up_to(head));
        while let Some(page) = reader.next().await? {
            for stored in &page {
                continuity.next(stored)?;
                let record = stored.record()?;
                check_record(&catalogue, &record, stored.position)?;
                expected_digest += postings_digest(&record, stored.position);
            }
            progress(continuity.head.position, head);
        }
        continuity.finish()?;
        if store.index_digest(head).await? != expected_digest {
            return Err(Error::Damaged(
                "the index does not agree with the log; `bailiwick reindex` rebuilds it".into(),
            ));
        }

        // The store verifies checksums as it reads, so reading the keyed state through checks it.
        let mut state = store.dump(Range::spaces(Space::Catalogue, Space::Removal)).await?;
        while state.try_next().await?.is_some() {}
        Ok(head)
    }
}

/// Requires that no projection, handler or group is past the head.
fn check_cursors(status: &Status, head: Position) -> Result<()> {
    let check = |name: &str, position: Position| check_cursor(name, position, head);
    for projection in &status.projections {
        let rebuilt = projection.rebuilding.unwrap_or_default();
        check(&projection.name, projection.position.max(rebuilt))?;
    }
    for handler in &status.handlers {
        check(&handler.name, handler.position)?;
    }
    for group in &status.groups {
        check(&group.name, group.position)?;
    }
    Ok(())
}

pub(super) fn check_cursor(name: &str, position: Position, head: Position) -> Result<()> {
    if position > head {
        return Err(Error::Damaged(format!(
            "`{name}` is at position {position}, past the head, {head}"
        )));
    }
    Ok(())
}

/// Requires that a reader can decode all of a record: its origin, its tags and its payload.
pub(super) fn check_record(
    catalogue: &Catalogue,
    record: &Record<'_>,
    position: Position,
) -> Result<()> {
    record.recorded(position.into())?;
    for tag in record.tags() {
        raw::Tag::from_stored(tag)?;
    }
    check_payload(catalogue, record, position)
}

/// Requires that a record's type is catalogued and, unless it is raw, that its payload fits the
/// shape.
fn check_payload(catalogue: &Catalogue, record: &Record<'_>, position: Position) -> Result<()> {
    if record.is_placeholder {
        return Ok(());
    }
    let unreadable = |problem: String| Error::Unreadable { position, problem };
    let Some(entry) = catalogue.get(&record.name(), record.version) else {
        return Err(unreadable("its type is not in the catalogue".into()));
    };
    if record.version == raw::Event::UNTYPED {
        return Ok(());
    }
    entry.shape.check(record.payload).map_err(|cause| unreadable(cause.to_string()))
}

/// What a record's postings must add to the index's digest.
fn postings_digest(record: &Record<'_>, position: Position) -> i128 {
    let type_hash = TypeHash::of(record.name, record.version);
    Term::all_of(record).map(|term| term.digest(position, type_hash)).sum()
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
