//! An actor that fails is replaced, and its work goes on.
//!
//! Each actor traces the messages that it handles, on its own task. A subscriber that panics there
//! is thus a fault inside the actor. The tests have one thread, so that subscriber is theirs alone.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use bailiwick::*;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tracing::field::Field;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::reaction::Charge;
use crate::support::bank::{A, B, Book, Booked, balance, bank};
use crate::support::sums::{Sum, current};
use crate::support::{Place, assert_mentions, soon, until};

#[derive(Clone, Default)]
struct Faults(Arc<Mutex<FaultLog>>);

#[derive(Default)]
struct FaultLog {
    /// Each actor that is to fail once, with the message that it is to fail on.
    armed: BTreeMap<String, &'static str>,
    restarted: Vec<String>,
}

impl Faults {
    fn install() -> (Self, DefaultGuard) {
        let faults = Self::default();
        let subscriber = tracing_subscriber::registry().with(faults.clone());
        (faults, tracing::subscriber::set_default(subscriber))
    }

    fn arm(&self, actor: &str, message: &'static str) {
        self.0.lock().unwrap().armed.insert(actor.to_owned(), message);
    }

    fn restarts_of(&self, actor: &str) -> usize {
        self.0.lock().unwrap().restarted.iter().filter(|name| *name == actor).count()
    }
}

impl<S: tracing::Subscriber> Layer<S> for Faults {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}").replace('"', ""));
        });
        let Some(actor) = fields.get("actor") else { return };
        let mut log = self.0.lock().unwrap();
        match fields.get("received") {
            None => log.restarted.push(actor.clone()),
            Some(message) if log.armed.get(actor) == Some(&&**message) => {
                log.armed.remove(actor);
                drop(log);
                panic!("a planted fault");
            }
            Some(_) => {}
        }
    }
}

const CONSISTENCY: &str = "the consistency actor";

#[tokio::test]
async fn queued_commands_outlive_the_consistency_actor() {
    let (faults, _installed) = Faults::install();
    let place = Place::new();
    let app = place.open(bank()).await;
    app.execute(Book(A, 10)).await.unwrap();

    faults.arm(CONSISTENCY, "JobsReady");
    let withdrawals = (0..12).map(|_| app.execute(Book(A, -1)).into_future());
    let answers = soon(join_all(withdrawals)).await;
    assert_eq!(faults.restarts_of(CONSISTENCY), 1);
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 10);
    assert!(answers[10..].iter().all(|answer| matches!(answer, Err(ExecuteError::Refused(_)))));
    assert_eq!(balance(&app, A).await, 0);
    app.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_command_that_a_failed_actor_held_is_answered_and_can_be_sent_again() {
    let (faults, _installed) = Faults::install();
    let place = Place::new();
    let app = place.open(bank()).await;
    app.append([Booked { account: A, amount: 10 }], None).await.unwrap();

    faults.arm(CONSISTENCY, "ModelLoaded");
    let withdraw = || app.execute(Book(A, -4)).idempotency_key("k");
    let Err(ExecuteError::Unknown(error)) = soon(withdraw()).await else { panic!("it is known") };
    assert_mentions(&error, &["the consistency actor stopped"]);
    assert_eq!(error.kind(), ErrorKind::Transient);
    soon(withdraw()).await.unwrap();
    assert_eq!((faults.restarts_of(CONSISTENCY), balance(&app, A).await), (1, 6));
}

struct Tally(Arc<Mutex<i64>>);

#[async_trait]
impl Handler for Tally {
    type Event = Booked;

    async fn handle(&mut self, batch: &Batch<Booked>) -> Result<(), BoxError> {
        *self.0.lock().unwrap() += batch.events.iter().map(|(event, _)| event.amount).sum::<i64>();
        Ok(())
    }
}

#[derive(Event, serde::Serialize, serde::Deserialize)]
struct Ordered(i64);

#[derive(Event, serde::Serialize, serde::Deserialize)]
struct Bought(i64);

#[tokio::test]
async fn every_other_actor_is_replaced_and_goes_on() {
    let (faults, _installed) = Faults::install();
    let place = Place::new();
    let mut actors = vec![
        "projection `sales`",
        "handler `tally`",
        "group `jobs`",
        "group `billing`",
        "reaction `billing`",
        "the subscription hub",
        "the backfill",
        "the monitor",
    ];
    if place.location.starts_with("postgres:") {
        actors.push("the heartbeat");
    }
    actors.iter().for_each(|actor| faults.arm(actor, "NextStep"));
    let total = Arc::new(Mutex::new(0));
    let builder = bank()
        .schema(Schema::new().upcast(|old: Bought| Ordered(old.0)))
        .projection::<Sum>()
        .handler("tally", Tally(total.clone()))
        .group(Group::<Booked>::new("jobs"))
        .reaction(Group::new("billing"), |order: &Ordered, _| Some(Charge(B, order.0)));
    let app = place.open(builder).await;
    until(async || actors.iter().all(|actor| faults.restarts_of(actor) == 1)).await;

    let mut live = app.subscribe(raw::Query::tag(&B));
    assert!(live.try_next().await.unwrap().unwrap().events.is_empty());
    app.execute(Book(B, 10)).await.unwrap();
    assert_eq!(soon(live.try_next()).await.unwrap().unwrap().events.len(), 1);
    app.append([Bought(3)], None).await.unwrap();
    until(async || current::<Sum>(&app, &B).await == Sum(7) && *total.lock().unwrap() == 7).await;
    until(async || app.status().await.unwrap().backfills.is_empty()).await;

    // Once more, for a projector and a group that are in the middle of their work.
    let jobs = app.consumer::<Booked>("jobs").unwrap();
    let held = soon(jobs.next()).await.unwrap().unwrap();
    let busy = ["projection `sales`", "group `jobs`"];
    busy.iter().for_each(|actor| faults.arm(actor, "NextStep"));
    app.execute(Book(B, 1)).await.unwrap();
    until(async || busy.iter().all(|actor| faults.restarts_of(actor) == 2)).await;
    let mut amounts = vec![held.event().amount];
    held.ack();
    for _ in 0..2 {
        let delivery = soon(jobs.next()).await.unwrap().unwrap();
        amounts.push(delivery.event().amount);
        delivery.ack();
    }
    amounts.sort_unstable();
    assert_eq!((amounts, current::<Sum>(&app, &B).await), (vec![-3, 1, 10], Sum(8)));
    app.shutdown().await.unwrap();
}
