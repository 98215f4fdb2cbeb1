//! A child does all kinds of work, and is killed at random: also while it creates or recovers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bailiwick::*;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{filler, rounds};
use crate::reaction::{Fee, Loan};
use crate::support::bank::{Account, Booked, bank};
use crate::support::child::{self, Child};
use crate::support::sums::{Sum, Trail, assert_views_equal_the_log, book};
use crate::support::{Place, until};

const ACCOUNTS: u32 = 20;

/// An old version with no tag, so that there is always something to backfill.
#[derive(Event, Serialize, Deserialize)]
struct Gift(u32, i64);

fn builder() -> Builder {
    let schema =
        Schema::new().upcast(|Gift(account, amount)| Booked { account: Account(account), amount });
    bank()
        .schema(schema)
        .projection::<Sum>()
        .projection::<Trail>()
        .group(Group::<Booked>::new("jobs"))
        .timer::<Fee>()
}

/// The append that an id stands for: three events, which must be stored together.
fn gifts(app: &App, id: u64) -> call::Execute<call::Append<Gift>> {
    let gifts = (0..3).map(|part| Gift((id + part) as u32 % ACCOUNTS, 10 + (id % 90) as i64));
    app.append(gifts, None).idempotency_key(id.to_string()).correlation_id(format!("gift {id}"))
}

async fn work(app: &App, job: u8) {
    let consumer = app.consumer::<Booked>("jobs").unwrap();
    loop {
        match job {
            0 => _ = app.append(filler(), None).await.unwrap(),
            1 => app.projector("sales").unwrap().rebuild().await.unwrap(),
            2 => {
                // Each loan has an account of its own, with cover for more than one fee.
                let account = fastrand::u32(1000..);
                book(app, [(account, 5)]).await;
                app.append(
                    [Loan::Due {
                        accounts: vec![Account(account)],
                        at: Timestamp::now() + Duration::from_millis(30),
                    }],
                    None,
                )
                .await
                .unwrap();
            }
            3 => {
                let delivery = consumer.next().await.unwrap().unwrap();
                child::say(format_args!("handled {}", delivery.recorded().position()));
                delivery.ack();
                continue;
            }
            _ => {
                let id = fastrand::u32(..).into();
                let receipt = gifts(app, id).await.unwrap();
                child::say(format_args!("stored {id} {} {}", receipt.position, receipt.time));
            }
        }
        sleep(Duration::from_millis(if job == 1 { 150 } else { 3 })).await;
    }
}

#[derive(Default)]
struct Heard {
    stored: BTreeMap<u64, (Position, Timestamp)>,
    handled: BTreeSet<Position>,
}

impl Heard {
    fn hear(&mut self, line: &str) {
        let position = |text: &str| Position(text.parse().unwrap());
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["stored", id, at, time] => {
                _ = self.stored.insert(id.parse().unwrap(), (position(at), time.parse().unwrap()));
            }
            ["handled", at] => _ = self.handled.insert(position(at)),
            _ => panic!("the child said {line}"),
        }
    }

    async fn check(&mut self, app: &App) {
        // Gaps, half appends, time and the index.
        app.inspector().verify(|_, _| {}).await.unwrap();
        let consumer = app.consumer::<Booked>("jobs").unwrap();
        let is_settled = async || {
            let status = app.status().await.unwrap();
            // A timer can take effect while the status is gathered, and then the head has moved.
            status.groups.iter().all(|group| {
                group.pending + group.timers + group.parked == 0 && group.position >= status.head
            }) && app.head().await.unwrap() == status.head
        };
        book(app, [(0, 1)]).await;
        tokio::select! {
            () = until(is_settled) => {}
            () = async { loop {
                let delivery = consumer.next().await.unwrap().unwrap();
                self.handled.insert(delivery.recorded().position());
                delivery.ack();
            } } => {}
        }

        let log = app.read(raw::Query::all()).of::<Booked>().await.unwrap();
        let missed = log.iter().find(|(_, recorded)| !self.handled.contains(&recorded.position()));
        assert!(missed.is_none(), "{missed:?} was never delivered; the last is {:?}", log.last());
        let mut appends = BTreeMap::<&str, Vec<_>>::new();
        log.iter().for_each(|entry| {
            appends.entry(entry.1.correlation_id().unwrap_or_default()).or_default().push(entry);
        });
        for (id, (position, time)) in &self.stored {
            let stored = appends
                .get(&*format!("gift {id}"))
                .unwrap_or_else(|| panic!("the acknowledged append at {position} is lost"));
            let found = stored.iter().map(|(event, recorded)| {
                (event.account.0, event.amount, recorded.position().0, recorded.time())
            });
            assert!(found.eq((0..3).map(|part| (
                (id + part) as u32 % ACCOUNTS,
                10 + (id % 90) as i64,
                position.0 - 2 + part,
                *time
            ))));
        }
        let repeats = join_all(self.stored.keys().map(|id| gifts(app, *id).into_future())).await;
        assert!(
            repeats
                .into_iter()
                .map(|receipt| receipt.unwrap().position)
                .eq(self.stored.values().map(|stored| stored.0))
        );
        for account in (0..ACCOUNTS).map(Account) {
            let by_index = app.read(raw::Query::tag(&account)).of::<Booked>().await.unwrap();
            assert!(by_index.iter().eq(log.iter().filter(|(event, _)| event.account == account)));
        }
        let loans = app.read(raw::Query::types(["Due"])).await.unwrap().len();
        assert_eq!(
            log.iter().filter(|(event, _)| event.amount == -1).count(),
            loans,
            "each timer takes effect once"
        );
        assert_views_equal_the_log(app).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_acknowledged_is_lost_to_a_kill() {
    if let Some(role) = child::role() {
        let app = builder().open(&role[0]).await.unwrap();
        join_all((u8::from(role[1] == "light")..7).map(|job| work(&app, job))).await;
    }
    crate::support::traces::start();
    let (mut rng, mut kills, mut silent, mut acknowledged) = (fastrand::Rng::with_seed(9), 0, 0, 0);
    for store in 0..rounds(1, 84) {
        // Only a store that gets fillers, and the time for them, comes to write tables.
        let (weight, longest) =
            if store % 6 == 0 { ("heavy", 700_000) } else { ("light", 200_000) };
        let (place, mut heard) = (Place::directory(), Heard::default());
        for round in 0..12 {
            let mut child = Child::spawn(&[&place.location, weight]);
            // Some are killed before they have opened, and the others at work.
            let is_early = round % 3 == 0 || round == 1;
            if !is_early {
                heard.hear(&child.next().await.expect("the child could not open the store"));
            }
            sleep(Duration::from_micros(rng.u64(..if is_early { 30_000 } else { longest }))).await;
            let lines = child.kill().await;
            (kills, silent) = (kills + 1, silent + u32::from(is_early && lines.is_empty()));
            lines.iter().for_each(|line| heard.hear(line));
            // Otherwise the next child has the recovery to do.
            if round % 3 != 2 || round == 11 {
                let app = place.open(builder()).await;
                heard.check(&app).await;
                app.shutdown().await.unwrap();
            }
        }
        assert!(!heard.stored.is_empty());
        acknowledged += heard.stored.len();
    }
    println!(
        "{kills} kills, {silent} of them before the store was at work; {acknowledged} acknowledged appends, none lost"
    );
}
