//! The fields of the framework's tracing spans and events.
//!
//! The subscriber is global, because the actors run on other threads. A test picks out its own
//! records by a type name that no other test uses.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::LazyLock;

use tokio::sync::watch;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

pub type Fields = BTreeMap<&'static str, String>;

static RECORDS: LazyLock<watch::Sender<Vec<Fields>>> = LazyLock::new(|| {
    tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(Recorder).with(LevelFilter::DEBUG),
    )
    .unwrap();
    watch::Sender::default()
});

/// Begins to record: each event, and each span when it closes.
pub fn start() {
    LazyLock::force(&RECORDS);
}

/// Waits for a record in which each of these fields ends with its value.
pub async fn wait_for(wanted: &[(&str, &str)]) -> Fields {
    let is_it = |fields: &&Fields| has_all(fields, wanted);
    let mut records = RECORDS.subscribe();
    let found = records.wait_for(|records| records.iter().any(|fields| is_it(&fields)));
    let found = tokio::time::timeout(std::time::Duration::from_secs(60), found).await;
    let records = found.unwrap_or_else(|_| panic!("nothing was traced with {wanted:?}")).unwrap();
    records.iter().find(is_it).unwrap().clone()
}

/// Requires that no open has found this projection's stored states wrong. It would have rebuilt
/// them, and so hidden the fault from every read.
#[track_caller]
pub fn assert_never_mended(projection: &str) {
    let wanted = [("projection", projection), ("message", "and it is rebuilt")];
    let mended = RECORDS.borrow().iter().find(|fields| has_all(fields, &wanted)).cloned();
    assert_eq!(mended, None);
}

fn has_all(fields: &Fields, wanted: &[(&str, &str)]) -> bool {
    wanted.iter().all(|(name, end)| fields.get(name).is_some_and(|value| value.ends_with(end)))
}

fn into(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| _ = fields.insert(field.name(), format!("{value:?}").replace('"', ""))
}

struct Recorder;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut fields = Fields::from([("span", attributes.metadata().name().to_owned())]);
        attributes.record(&mut into(&mut fields));
        if let Some(parent) = context.span(id).unwrap().parent() {
            fields.insert("parent", parent.name().to_owned());
        }
        context.span(id).unwrap().extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        values.record(&mut into(context.span(id).unwrap().extensions_mut().get_mut().unwrap()));
    }

    /// Notes the decider of the span that is followed.
    fn on_follows_from(&self, id: &Id, follows: &Id, context: Context<'_, S>) {
        let cause = context.span(follows).unwrap();
        let decider = cause.extensions().get::<Fields>().unwrap()["decider"].clone();
        let span = context.span(id).unwrap();
        span.extensions_mut().get_mut::<Fields>().unwrap().insert("follows", decider);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let fields = context.span(&id).unwrap().extensions_mut().remove::<Fields>();
        RECORDS.send_modify(|records| records.extend(fields));
    }

    /// An event also gets the fields of the span that it is in.
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let span = context.event_span(event);
        let inherited = span.and_then(|span| span.extensions().get::<Fields>().cloned());
        let mut fields = inherited.unwrap_or_default();
        event.record(&mut into(&mut fields));
        RECORDS.send_modify(|records| records.push(fields));
    }
}
