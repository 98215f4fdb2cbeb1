//! Keys list in their own order.

use std::collections::{BTreeSet, HashSet};

use bailiwick::*;
use chrono::{DateTime, FixedOffset, Utc};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::support::{PATIENCE, Place};

type Spot = (String, i32, Timestamp);

#[derive(Event, Serialize, Deserialize)]
struct Marked {
    spot: Spot,
}

macro_rules! count_by {
    ($type:ident, $key:ty, $of:expr) => {
        #[derive(Default, Clone, Serialize, Deserialize)]
        struct $type(u32);

        impl Projection for $type {
            const NAME: &str = stringify!($type);
            type Event = Marked;
            type Key = $key;

            fn keys(event: &Marked, _: &Recorded) -> impl IntoIterator<Item = $key> {
                [&event.spot].map($of)
            }

            fn step(&mut self, _: &$key, _: &Marked, _: &Recorded) -> Result<(), BoxError> {
                self.0 += 1;
                Ok(())
            }
        }
    };
}

count_by!(BySpot, Spot, Spot::clone);
count_by!(ByText, String, |spot: &Spot| spot.0.clone());

async fn keys<P: Projection>(views: call::Views<P>) -> Vec<P::Key> {
    views.current().timeout(PATIENCE).await.unwrap().into_iter().map(|(key, _)| key).collect()
}

#[tokio::test]
async fn keys_list_in_order_by_prefix_and_in_pages() {
    let (place, mut rng, mut all) =
        (Place::new(), fastrand::Rng::with_seed(1), BTreeSet::<Spot>::new());
    // The second round lists stored states together with newer ones in memory.
    for _ in 0..2 {
        let app = place.open(App::builder().projection::<BySpot>().projection::<ByText>()).await;
        let mut spot = || {
            let text =
                (0..rng.u8(..3)).map(|_| rng.choice(['\0', '\u{1}', 'a', 'é']).unwrap()).collect();
            (
                text,
                rng.choice([-300, -1, 0, 2, 256]).unwrap(),
                Timestamp::from_millisecond(500 * rng.i64(-2..3)).unwrap(),
            )
        };
        let spots: Vec<Spot> = (0..150).map(|_| spot()).collect();
        all.extend(spots.clone());
        app.append(spots.into_iter().map(|spot| Marked { spot }), None).await.unwrap();

        let mut paged = keys(app.views::<BySpot>().limit(17)).await;
        while let page @ [_, ..] =
            &keys(app.views::<BySpot>().above(paged.last().unwrap()).limit(17)).await[..]
        {
            paged.extend_from_slice(page);
        }
        assert_eq!(paged, Vec::from_iter(all.clone()));

        let those = |keep: &dyn Fn(&Spot) -> bool| {
            all.iter().filter(|spot| keep(spot)).cloned().collect::<Vec<_>>()
        };
        let a = "a".to_owned();
        assert_eq!(keys(app.views::<BySpot>().prefix(&a)).await, those(&|spot| spot.0 == a));
        assert_eq!(
            keys(app.views::<BySpot>().prefix(&(a.clone(), -1))).await,
            those(&|spot| spot.0 == a && spot.1 == -1)
        );
        let texts: BTreeSet<_> =
            those(&|spot| spot.0.starts_with('\0')).into_iter().map(|spot| spot.0).collect();
        assert_eq!(keys(app.views::<ByText>().prefix("\0")).await, Vec::from_iter(texts));
        app.shutdown().await.unwrap();
    }
}

fn marked(number: i32, millisecond: i64) -> Marked {
    Marked { spot: (String::new(), number, Timestamp::from_millisecond(millisecond).unwrap()) }
}

#[tokio::test]
async fn equal_hash_sets_are_one_key() {
    count_by!(BySet, Option<HashSet<i32>>, |spot: &Spot| Some((0..spot.1).collect()));

    let place = Place::new();
    let app = place.open(App::builder().projection::<BySet>()).await;
    app.append((0..20).map(|_| marked(9, 0)), None).await.unwrap();
    let key = Some((0..9).collect());
    assert_eq!(app.view::<BySet>(&key).current().timeout(PATIENCE).await.unwrap().0, 20);
    assert_eq!(keys(app.views::<BySet>()).await, [key]);
}

#[tokio::test]
async fn times_and_durations_list_by_time() {
    fn in_zone((_, hours, time): &Spot) -> DateTime<FixedOffset> {
        let time = DateTime::from_timestamp_millis(time.as_millisecond()).unwrap();
        time.with_timezone(&FixedOffset::east_opt(hours * 3600).unwrap())
    }
    count_by!(ByUtc, DateTime<Utc>, |spot| in_zone(spot).to_utc());
    count_by!(ByZoned, DateTime<FixedOffset>, in_zone);
    count_by!(ByDuration, SignedDuration, |spot: &Spot| spot.2.as_duration());

    let place = Place::new();
    let builder = App::builder().projection::<ByUtc>().projection::<ByZoned>();
    let app = place.open(builder.projection::<ByDuration>()).await;
    let in_order = [-70_000_000_000_000, -500, 0, 500, 2000, 10_000, 1_800_000_000_000];
    let events = [5, -3].map(|hours| in_order.map(|millisecond| marked(hours, millisecond)));
    app.append(events.into_iter().flatten(), None).await.unwrap();

    let times = in_order.map(|millisecond| DateTime::from_timestamp_millis(millisecond).unwrap());
    assert_eq!(keys(app.views::<ByUtc>()).await, times);
    assert_eq!(keys(app.views::<ByZoned>()).await, times);
    assert_eq!(keys(app.views::<ByDuration>()).await, in_order.map(SignedDuration::from_millis));
    assert_eq!(keys(app.views::<ByUtc>().from(&DateTime::<Utc>::MIN_UTC)).await, times);
    assert!(keys(app.views::<ByUtc>().from(&DateTime::<Utc>::MAX_UTC)).await.is_empty());
}
