//! Projections share one scan, and none holds up the others.

use std::sync::atomic::{AtomicU64, Ordering};

use bailiwick::*;
use serde::{Deserialize, Deserializer, Serialize};

use crate::support::bank::{A, Account, Booked, bank};
use crate::support::sums::{Sum, book, current, sums};
use crate::support::{Gate, PATIENCE, Place};

static DECODED: AtomicU64 = AtomicU64::new(0);

#[derive(Event, Serialize, Deserialize)]
struct Counted(#[serde(deserialize_with = "count")] u8);

fn count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    DECODED.fetch_add(1, Ordering::Relaxed);
    u8::deserialize(deserializer)
}

#[derive(Default, Clone, Serialize, Deserialize)]
struct Total<const N: usize>(u64);

impl<const N: usize> Projection for Total<N> {
    const NAME: &str = ["a", "b", "c", "d", "e", "f"][N];
    type Event = Counted;
    type Key = ();

    fn keys(_: &Counted, _: &Recorded) -> impl IntoIterator<Item = ()> {
        [()]
    }

    fn step(&mut self, (): &(), event: &Counted, _: &Recorded) -> Result<(), BoxError> {
        self.0 += u64::from(event.0);
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn six_projections_decode_an_event_about_once_when_building_and_when_live() {
    const HISTORY: u64 = 80_000;
    let place = Place::new();
    let app = place.open(App::builder().events::<Counted>()).await;
    for _ in 0..HISTORY / 1000 {
        app.append((0..1000).map(|_| Counted(1)), None).await.unwrap();
    }
    app.shutdown().await.unwrap();

    macro_rules! with {
        ($($n:literal)*) => {{
            let app = place.open(App::builder()$(.projection::<Total<$n>>())*).await;
            (app, async |app: &App| [$(current::<Total<$n>>(app, &()).await.0),*])
        }};
    }
    let (app, totals) = with!(0 1 2 3 4 5);
    assert_eq!(totals(&app).await, [HISTORY; 6]);
    // The first few can be under way before the last has started, and all can lose their turn.
    let decoded = DECODED.swap(0, Ordering::Relaxed);
    assert!(decoded < 4 * HISTORY, "{decoded}");

    for _ in 0..50 {
        app.append((0..10).map(|_| Counted(1)), None).await.unwrap();
    }
    assert_eq!(totals(&app).await, [HISTORY + 500; 6]);
    // An append reads each event back once, and the first after an open checks a witness too.
    assert_eq!(DECODED.load(Ordering::Relaxed), 500 + 501);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_that_is_stuck_or_stopped_falls_out_and_misses_nothing() {
    static GATE: Gate = Gate::new();
    sums!(Stuck, "stuck", 1, |event| {
        if event.amount < 0 {
            GATE.pass();
        }
        Ok(event.amount)
    });
    sums!(Strict, "strict", 1, |event| Ok(u8::try_from(event.amount)?.into()));
    let place = Place::new();
    let builder = bank().projection::<Stuck>().projection::<Strict>();
    let app = place.open(builder.projection::<Sum>()).await;
    book(&app, [(0, -1)]).await;
    GATE.reached().await;
    // These fill its queue several times over.
    for _ in 0..12 {
        let events = (0..1000).map(|_| Booked { account: A, amount: 1 });
        app.append(events, None)
            .user("u".repeat(500))
            .correlation_id("c".repeat(500))
            .await
            .unwrap();
        current::<Sum>(&app, &A).await;
    }
    assert_eq!(current::<Sum>(&app, &A).await.0, 11_999);

    GATE.open();
    assert_eq!(current::<Stuck>(&app, &A).await.0, 11_999);
    let stopped = app.view::<Strict>(&A).current().timeout(PATIENCE).await;
    assert!(matches!(stopped, Err(Error::Stopped { .. })), "{stopped:?}");
    app.projector("strict").unwrap().skip(Position(1)).await.unwrap();
    assert_eq!(current::<Strict>(&app, &A).await.0, 12_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upcaster_that_fails_stops_only_those_that_need_it() {
    #[derive(Event, Serialize, Deserialize)]
    struct Old(u8);

    #[derive(Event, Serialize, Deserialize)]
    struct Shared(u8);

    #[derive(Debug, Default, Clone, Serialize, Deserialize)]
    struct Shares;

    impl Projection for Shares {
        const NAME: &str = "shares";
        type Event = Shared;
        type Key = ();

        fn keys(_: &Shared, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), _: &Shared, _: &Recorded) -> Result<(), BoxError> {
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(bank().events::<Old>()).await;
    app.append([Old(1)], None).await.unwrap();
    book(&app, [(0, 1)]).await;
    app.append([Old(0)], None).await.unwrap();
    book(&app, [(0, 2)]).await;
    app.shutdown().await.unwrap();

    let schema = Schema::new().upcast(|Old(number)| Shared(100 / number));
    let app = place.open(bank().schema(schema).projection::<Shares>().projection::<Sum>()).await;
    assert_eq!(current::<Sum>(&app, &A).await.0, 3);
    let stopped = app.view::<Shares>(&()).current().timeout(PATIENCE).await;
    assert!(matches!(stopped, Err(Error::Stopped { position: Position(3), .. })), "{stopped:?}");
}
