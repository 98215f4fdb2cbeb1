//! The worked examples in `fixtures/timeline-cases.json`, or in the file `TIMELINE_CASES` names.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use bailiwick::timeline::{Action, Change, Period, Segment, Timeline, all_at};
use bailiwick::{Known, Position, Recorded};
use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    cases: Vec<Case>,
    #[serde(default)]
    own_rule_cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    id: String,
    mode: Mode,
    events: Vec<Event>,
    #[serde(default)]
    queries: Vec<Query>,
    #[serde(default)]
    published_rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Insert,
    Override,
}

#[derive(Deserialize)]
struct Event {
    pos: Position,
    recorded: Date,
    key: String,
    #[serde(flatten)]
    op: Op,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
enum Op {
    Create { from: Date, to: Option<Date>, value: Value },
    Set { from: Date, to: Option<Date>, value: Value },
    Update { from: Date, to: Option<Date>, patch: Option<Value>, add: Option<Value> },
    Delete { from: Date, to: Option<Date> },
    Perpetual { patch: Option<Value>, add: Option<Value> },
    Retract { target: Position },
}

#[derive(Debug, Deserialize)]
struct Query {
    known_at: Option<Date>,
    expected: Value,
    #[serde(flatten)]
    ask: Ask,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Ask {
    Point { key: String, effective: Date },
    Snapshot { effective: Date },
    Segments { key: String, from: Option<Date>, to: Option<Date> },
    History { key: String, effective: Date },
    Diff { key: String, known_before: Option<Date> },
    Join { key: String, other: String },
    Phases { key: String },
    Anomalies { key: String },
}

/// Effective from and to, known from and to, and the value.
type Row = (Date, Option<Date>, Date, Option<Date>, Value);

#[derive(Clone)]
struct Fact<const OVERRIDES: bool>(Op);

impl<const OVERRIDES: bool> Change for Fact<OVERRIDES> {
    type Time = Date;
    type Value = Value;
    const OVERRIDES: bool = OVERRIDES;

    fn action(&self) -> Action<'_, Date, Value> {
        match &self.0 {
            Op::Create { from, to, value } => Action::create(*from, value.clone()).until(*to),
            Op::Set { from, to, value } => Action::set(*from, value.clone()).until(*to),
            Op::Update { from, to, patch, add } => {
                Action::update(*from, |value| edit(value, patch, add)).until(*to)
            }
            Op::Delete { from, to } => Action::delete(*from).until(*to),
            Op::Perpetual { patch, add } => Action::perpetual(|value| edit(value, patch, add)),
            Op::Retract { target } => Action::retract((*target).into()),
        }
    }
}

fn edit(value: &mut Value, patch: &Option<Value>, add: &Option<Value>) {
    assert!(patch.is_some() || add.is_some(), "an edit needs `patch` or `add`");
    if let Some(patch) = patch {
        for (name, field) in patch.as_object().expect("a patch is an object") {
            value[name] = field.clone();
        }
    }
    if let Some(add) = add {
        *value = match value.as_i64().zip(add.as_i64()) {
            Some((value, add)) => json!(value + add),
            None => json!(value.as_f64().expect("a number") + add.as_f64().expect("a number")),
        };
    }
}

fn start_of(day: Date) -> Timestamp {
    Offset::UTC.to_timestamp(day.into()).unwrap()
}

/// All that was recorded up to and including a day, or all there is.
fn known(day: Option<Date>) -> Known {
    day.map_or(Timestamp::MAX, |day| start_of(day) + SignedDuration::from_hours(23)).into()
}

fn rows<V: serde::Serialize>(segments: Vec<Segment<Date, V>>) -> Value {
    segments.into_iter().map(|it| json!([it.from, it.to, it.value])).collect()
}

struct World<const OVERRIDES: bool>(BTreeMap<String, Timeline<Fact<OVERRIDES>>>);

impl<const OVERRIDES: bool> World<OVERRIDES> {
    fn check(case: &Case) {
        let mut events: Vec<_> = case.events.iter().collect();
        events.sort_by_key(|event| event.pos);
        let mut world = Self(BTreeMap::new());
        for event in events {
            let time = start_of(event.recorded) + SignedDuration::from_micros(event.pos.0 as i64);
            let timeline = world.0.entry(event.key.clone()).or_default();
            timeline.record(Fact(event.op.clone()), &Recorded::new(event.pos, time));
        }
        for query in &case.queries {
            let answer = world.answer(&query.ask, known(query.known_at));
            assert_eq!(answer, query.expected, "{}: {query:?}", case.id);
        }
        world.check_published_rows(case);
    }

    fn timeline(&self, key: &str, known: Known) -> Cow<'_, Timeline<Fact<OVERRIDES>>> {
        self.0.get(key).map(|timeline| timeline.as_known(known)).unwrap_or_default()
    }

    fn answer(&self, ask: &Ask, at: Known) -> Value {
        let timeline = |key: &str| self.timeline(key, at);
        match ask {
            Ask::Point { key, effective } => json!(timeline(key).value_at(*effective)),
            Ask::Snapshot { effective } => {
                all_at(self.0.keys().map(|key| (key, timeline(key))), *effective).collect()
            }
            Ask::Segments { key, from, to } => {
                rows(timeline(key).segments(Period { from: *from, to: *to }))
            }
            Ask::History { key, effective } => {
                // The file's grain is a day, and it writes both kinds of absence as null.
                let revisions = timeline(key).history(*effective).into_iter();
                let days: BTreeMap<_, _> = revisions
                    .map(|it| (Offset::UTC.to_datetime(it.time).date(), it.state.present()))
                    .collect();
                let mut last = &None;
                let changed =
                    days.iter().filter(|(_, now)| std::mem::replace(&mut last, now) != *now);
                changed.map(|day| json!(day)).collect()
            }
            Ask::Diff { key, known_before } => {
                rows(self.timeline(key, known(None)).diff(known(*known_before), at))
            }
            Ask::Join { key, other } => {
                let both = timeline(key).join(&timeline(other)).into_iter();
                let same = both.filter(|it| it.value.0 == it.value.1);
                same.map(|it| json!([it.from, it.to, it.value.0])).collect()
            }
            Ask::Phases { key } => {
                timeline(key).phases().iter().map(|it| json!([it.from, it.value])).collect()
            }
            Ask::Anomalies { key } => {
                timeline(key).anomalies().iter().map(|it| json!(it.id.position())).collect()
            }
        }
    }

    /// Compares each pair of days on and around the dates in the table, which is for the first key.
    fn check_published_rows(&self, case: &Case) {
        let table = &case.published_rows;
        let days: Vec<Date> = table
            .iter()
            .flat_map(|row| [Some(row.0), row.1, Some(row.2), row.3])
            .flatten()
            .flat_map(|day| [day.yesterday(), Ok(day), day.tomorrow()])
            .flatten()
            .collect();
        let holds = |from, to: Option<Date>, day| from <= day && to.is_none_or(|to| day < to);
        for &known_at in &days {
            let timeline = self.timeline(&case.events[0].key, known(Some(known_at)));
            for &day in &days {
                let row = table
                    .iter()
                    .find(|row| holds(row.0, row.1, day) && holds(row.2, row.3, known_at));
                let expected = row.map(|row| row.4.clone());
                assert_eq!(timeline.value_at(day), expected, "{}: {day} on {known_at}", case.id);
            }
        }
    }
}

#[test]
fn timeline_cases() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/timeline-cases.json");
    let path = env::var_os("TIMELINE_CASES").map_or(fixture, PathBuf::from);
    let text = fs::read_to_string(&path).unwrap_or_else(|it| panic!("{}: {it}", path.display()));
    let file: File = serde_json::from_str(&text).expect("cases with known actions and queries");
    let cases: Vec<_> = file.cases.iter().chain(&file.own_rule_cases).collect();
    assert!(!cases.is_empty(), "{} holds no cases", path.display());
    for case in cases {
        match case.mode {
            Mode::Insert => World::<false>::check(case),
            Mode::Override => World::<true>::check(case),
        }
    }
}
