//! A lookup sees the other projection as of the same event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use bailiwick::testing::Scenario;
use bailiwick::*;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::support::customers::{Customer, CustomerEvent, CustomerMap, billed, fold, ids, named};
use crate::support::{PATIENCE, Place, assert_mentions, traces, until};

#[derive(Event, Debug, Clone, Serialize, Deserialize)]
struct Priced {
    plan: String,
    cents: i64,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
struct Price(i64);

impl Projection for Price {
    const NAME: &str = "prices";
    type Event = Priced;
    type Key = String;

    fn keys(priced: &Priced, _: &Recorded) -> impl IntoIterator<Item = String> {
        [priced.plan.clone()]
    }

    fn step(&mut self, _: &String, priced: &Priced, _: &Recorded) -> Result<(), BoxError> {
        self.0 = u32::try_from(priced.cents)?.into();
        Ok(())
    }
}

impl Lookup<Customer> for CustomerEvent {
    fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = u32> {
        [self.id()]
    }
}

/// The words of a customer's name are its plans.
impl Lookup<Price> for Joined<CustomerEvent, Customer> {
    fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = String> {
        self.row().into_iter().flat_map(Customer::words)
    }
}

/// For each event of a customer with this plan: the balance and the price that it saw.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
struct Seen(Vec<(i64, Option<i64>)>);

impl Projection for Seen {
    const NAME: &str = "seen";
    type Event = Joined<Joined<CustomerEvent, Customer>, Price>;
    type Key = String;

    fn keys(event: &Self::Event, _: &Recorded) -> impl IntoIterator<Item = String> {
        event.rows().map(|(plan, _)| plan.clone())
    }

    fn step(&mut self, plan: &String, event: &Self::Event, _: &Recorded) -> Result<(), BoxError> {
        let balance = event.event().row().ok_or("no customer")?.balance;
        let (_, price) = event.rows().find(|(key, _)| *key == plan).ok_or("no plan")?;
        if balance == i64::MAX {
            return Err("too rich".into());
        }
        self.0.push((balance, price.map(|price| price.0)));
        Ok(())
    }
}

/// An old event, whose parts lie on both sides of a lookup.
#[derive(Event, Serialize, Deserialize)]
struct BilledBetweenPrices {
    id: u32,
    prices: [Priced; 2],
}

#[derive(Event, Clone)]
enum Any {
    Customer(CustomerEvent),
    Priced(Priced),
}

fn parts(BilledBetweenPrices { id, prices: [before, after] }: BilledBetweenPrices) -> [Any; 3] {
    [Any::Priced(before), Any::Customer(billed(id, 1)), Any::Priced(after)]
}

fn builder() -> Builder {
    App::builder().schema(Schema::new().split(parts)).projection::<Seen>()
}

#[derive(Default)]
struct Oracle {
    customers: CustomerMap,
    prices: BTreeMap<String, i64>,
    seen: BTreeMap<String, Seen>,
}

impl Oracle {
    fn fold(&mut self, event: &Any) {
        match event {
            Any::Priced(Priced { plan, cents }) => drop(self.prices.insert(plan.clone(), *cents)),
            Any::Customer(event) => {
                fold(&mut self.customers, event);
                let Some(customer) = self.customers.get(&event.id()) else { return };
                for plan in BTreeSet::from_iter(customer.words()) {
                    let seen = (customer.balance, self.prices.get(&plan).copied());
                    self.seen.entry(plan).or_default().0.push(seen);
                }
            }
        }
    }
}

fn priced(plan: &str, cents: i64) -> Priced {
    Priced { plan: plan.into(), cents }
}

#[tokio::test(flavor = "multi_thread")]
async fn chained_lookups_see_what_a_simple_fold_sees() {
    traces::start();
    let place = Place::new();
    let mut rng = Rng::with_seed(4);
    let mut oracle = Oracle::default();
    let mut scenario = Scenario::new().schema(Schema::new().split(parts));
    let price = |rng: &mut Rng| priced(["a", "b", "ab"][rng.usize(..3)], rng.i64(0..1000));
    // After the first round, the rows of all three tables come from the store.
    for _ in 0..3 {
        let app = place.open(builder()).await;
        for _ in 0..20 {
            let draw = |_| match rng.u8(..4) {
                0 => Any::Priced(price(&mut rng)),
                _ => Any::Customer(CustomerEvent::draw(&mut rng)),
            };
            let events = Vec::from_iter((0..15).map(draw));
            let (id, prices) = (rng.u32(..40), [price(&mut rng), price(&mut rng)]);
            let old = || BilledBetweenPrices { id, prices: prices.clone() };
            events.iter().chain(&parts(old())).for_each(|event| oracle.fold(event));
            scenario = scenario.given(events.clone()).given([old()]);
            app.append(events, None).await.unwrap();
            app.append([old()], None).await.unwrap();
            let rows = app.views::<Seen>().current().timeout(PATIENCE).await.unwrap();
            assert_eq!(rows, Vec::from_iter(oracle.seen.clone()));
        }
        app.projector("seen").unwrap().verify().await.unwrap();
        app.shutdown().await.unwrap();
    }
    traces::assert_never_mended("seen");
    assert_eq!(scenario.verify::<Seen>().views::<Seen>(), Vec::from_iter(oracle.seen));
}

#[tokio::test]
async fn a_skip_leaves_an_event_out_of_only_the_fold_that_failed_on_it() {
    let place = Place::new();
    let app = place.open(builder()).await;
    let projector = app.projector("seen").unwrap();
    app.append([named(1, "a")], None).await.unwrap();
    app.append([priced("a", -5)], None).await.unwrap();
    app.append([billed(1, i64::MAX)], None).await.unwrap();
    app.append([billed(1, -1)], None).await.unwrap();
    for (position, cause) in [(2, "in its lookup of `prices`"), (3, "too rich")] {
        until(async || projector.status().await.unwrap().failed_at == Some(Position(position)))
            .await;
        assert_mentions(projector.status().await.unwrap().error.unwrap(), &[cause]);
        projector.skip(Position(position)).await.unwrap();
    }
    let seen = app.view::<Seen>(&"a".into()).current().timeout(PATIENCE).await.unwrap();
    assert_eq!(seen.0, [(0, None), (i64::MAX - 1, None)]);
    assert_eq!(ids(app.views::<Seen>()).await, ["a"]);
}

#[tokio::test]
async fn a_cycle_is_refused_at_open() {
    macro_rules! looks_up {
        ($type:ident, $other:ident) => {
            #[derive(Default, Clone, Serialize, Deserialize)]
            struct $type;

            impl Lookup<$other> for Priced {
                fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = ()> {
                    [()]
                }
            }

            impl Projection for $type {
                const NAME: &str = stringify!($type);
                type Event = Joined<Priced, $other>;
                type Key = ();

                fn keys(_: &Self::Event, _: &Recorded) -> impl IntoIterator<Item = ()> {
                    [()]
                }

                fn step(&mut self, (): &(), _: &Self::Event, _: &Recorded) -> Result<(), BoxError> {
                    Ok(())
                }
            }
        };
    }
    looks_up!(Hen, Egg);
    looks_up!(Egg, Hen);
    let error = App::builder().projection::<Hen>().temporary().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Program);
    assert_mentions(error, &["cycle", "`Hen` looks up `Egg` looks up `Hen`"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn few_clones_of_a_large_row_that_is_looked_up_are_alive_at_once() {
    /// Each clone of the row holds a reference to this.
    static ALIVE: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

    #[derive(Clone, Serialize, Deserialize)]
    struct Large(String, #[serde(skip, default = "alive")] Arc<()>);

    fn alive() -> Arc<()> {
        ALIVE.clone()
    }

    impl Default for Large {
        fn default() -> Self {
            Self("x".repeat(1 << 20), alive())
        }
    }

    impl Projection for Large {
        const NAME: &str = "large";
        type Event = Priced;
        type Key = ();

        fn keys(_: &Priced, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), _: &Priced, _: &Recorded) -> Result<(), BoxError> {
            Ok(())
        }
    }

    impl Lookup<Large> for CustomerEvent {
        fn keys(&self, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }
    }

    #[derive(Default, Clone, Serialize, Deserialize)]
    struct MostAlive(usize);

    impl Projection for MostAlive {
        const NAME: &str = "most alive";
        type Event = Joined<CustomerEvent, Large>;
        type Key = ();

        fn keys(_: &Self::Event, _: &Recorded) -> impl IntoIterator<Item = ()> {
            [()]
        }

        fn step(&mut self, (): &(), event: &Self::Event, _: &Recorded) -> Result<(), BoxError> {
            self.0 = self.0.max(Arc::strong_count(&event.row().ok_or("no row")?.1));
            Ok(())
        }
    }

    let place = Place::new();
    let app = place.open(App::builder().events::<Any>()).await;
    for _ in 0..150 {
        app.append([Any::Priced(priced("a", 1)), Any::Customer(billed(1, 1))], None).await.unwrap();
    }
    app.shutdown().await.unwrap();
    let app = place.open(App::builder().projection::<MostAlive>()).await;
    let most = app.view::<MostAlive>(&()).current().timeout(PATIENCE).await.unwrap().0;
    assert!((2..=20).contains(&most), "{most}");
}
