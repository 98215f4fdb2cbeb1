//! Holds the event types against the committed file, so that no change misreads a store.

use bailiwick::testing::SchemaFile;
use bailiwick::{Position, Timestamp};
use timetrack::calendar::Month;
use timetrack::entries::*;
use timetrack::money::Rate;
use timetrack::organisation::{UnitChange, UnitId};
use timetrack::payroll::{CorrectionNoted, MonthClosed};
use timetrack::people::{PersonChange, PersonId};
use timetrack::projects::*;

use crate::support::START;

#[test]
fn the_event_types_can_read_all_that_was_ever_stored() {
    let (unit, person, project, id) = (UnitId(1), PersonId(2), ProjectId(3), EntryId(4));
    let (on, month, start, rate) = (START, Month::of(START), Timestamp::UNIX_EPOCH, Rate(5));
    let text = || String::from("text");
    let entries = [Flag::Overlaps, Flag::Duplicate, Flag::NoLength, Flag::Forgotten].map(|flag| {
        let time = match flag {
            Flag::NoLength => Time::Length { seconds: 0 },
            _ => Time::Clock { start, end: start, zone: text() },
        };
        Entry { id, person, project, workday: on, time, note: text(), flag: Some(flag) }
    });
    let booked = |source| entries.clone().map(|entry| EntryBooked { entry, source });

    SchemaFile::for_app("events.schema", timetrack::builder())
        .samples([
            UnitChange::Added { unit, on, name: text(), parent: Some(unit) },
            UnitChange::Moved { unit, on, parent: Some(unit) },
            UnitChange::Dissolved { unit, on },
            UnitChange::NameCorrected { unit, name: text() },
        ])
        .samples([
            PersonChange::Hired { person, on, name: text(), email: text(), team: unit, rate },
            PersonChange::Transferred { person, on, team: unit },
            PersonChange::RateSet { person, on, rate },
            PersonChange::Left { person, on },
            PersonChange::NameCorrected { person, name: text() },
        ])
        .samples([ProjectOpened { project, name: text(), client: text(), from: Some(on) }])
        .samples([ProjectClosed { project, on: Some(on) }])
        .samples([BudgetSet { project, seconds: Some(1) }])
        .samples([BudgetWarned { project }])
        .samples([Source::Hand, Source::Import].into_iter().flat_map(booked))
        .samples(entries.clone().map(|entry| EntryRemoved { entry }))
        .samples([TimerStarted {
            entry: id,
            person,
            project,
            workday: on,
            start,
            zone: text(),
            note: text(),
        }])
        .samples([TimerStopped { person, project, workday: on }])
        .samples([TimerFlagged { person }])
        .samples([MonthClosed { month, seen: Position(1) }])
        .samples([CorrectionNoted { person, month, reason: text() }])
        .check();
}
