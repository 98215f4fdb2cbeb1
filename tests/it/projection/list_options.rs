//! Every list is what a `BTreeMap` gives, whatever its options and wherever its rows are.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};

use bailiwick::call::Views;
use fastrand::Rng;
use serde::Serialize;

use crate::support::customers::*;
use crate::support::{PATIENCE, Place, child, traces};

type Rows = Vec<(u32, Customer)>;

#[derive(Debug)]
struct Options<K> {
    bounds: (Bound<K>, Bound<K>),
    backwards: bool,
    limit: usize,
}

impl<K: Ord + Debug + Serialize + 'static> Options<K> {
    fn draw(rng: &mut Rng, key: impl Fn(&mut Rng) -> K) -> Self {
        let mut bound = || match rng.u8(..4) {
            0 => Bound::Included(key(rng)),
            1 => Bound::Excluded(key(rng)),
            _ => Bound::Unbounded,
        };
        Self { bounds: (bound(), bound()), backwards: rng.bool(), limit: rng.usize(..12) }
    }

    fn apply(&self, list: Views<Customer, K>) -> Views<Customer, K> {
        let list = match &self.bounds.0 {
            Bound::Included(key) => list.from(key),
            Bound::Excluded(key) => list.above(key),
            Bound::Unbounded => list,
        };
        let list = match &self.bounds.1 {
            Bound::Included(key) => list.to(key),
            Bound::Excluded(key) => list.below(key),
            Bound::Unbounded => list,
        };
        let list = if self.backwards { list.backwards() } else { list };
        list.current().timeout(PATIENCE)
    }

    /// Each row once, at its lowest key within the bounds.
    fn expected(&self, model: &CustomerMap, keys: impl Fn(u32, &Customer) -> Vec<K>) -> Rows {
        let mut sorted = std::collections::BTreeMap::new();
        for (id, row) in model {
            if let Some(key) =
                keys(*id, row).into_iter().filter(|key| self.bounds.contains(key)).min()
            {
                sorted.insert((key, *id), (*id, row.clone()));
            }
        }
        let mut rows: Rows = sorted.into_values().collect();
        if self.backwards {
            rows.reverse();
        }
        rows
    }

    async fn check(&self, list: impl Fn() -> Views<Customer, K>, expected: &Rows) {
        let list = || self.apply(list());
        let first = &expected[..self.limit.min(expected.len())];
        assert_eq!(list().limit(self.limit).await.unwrap(), first, "{self:?}");
        assert_eq!(list().await.unwrap(), *expected, "{self:?}");

        let size = self.limit + 3;
        let mut page = list().page(size, None).await.unwrap();
        assert_eq!(page.previous, None);
        let mut pages = vec![page.rows.clone()];
        while let Some(next) = &page.next {
            page = list().page(size, Some(next)).await.unwrap();
            pages.push(page.rows.clone());
        }
        assert_eq!(pages.concat(), *expected, "{self:?}");
        assert_eq!(pages.len(), expected.len().div_ceil(size).max(1), "{self:?}");
        while let Some(previous) = &page.previous {
            let later = pages.pop().unwrap();
            page = list().page(size, Some(previous)).await.unwrap();
            assert_eq!(Some(&page.rows), pages.last(), "{self:?}");
            assert_eq!(list().page(size, page.next.as_deref()).await.unwrap().rows, later);
        }
        assert_eq!(pages.len(), 1);
        assert_eq!(list().limit(1).count().await.unwrap(), expected.len() as u64, "{self:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn all_options_of_all_lists_give_what_a_map_gives() {
    // The embedded store then has rows and deletions in its tables as well as in memory.
    if child::has_run_alone(&["BAILIWICK_TEST_FLUSH_BYTES=100000"]) {
        return;
    }
    traces::start();
    let place = Place::new();
    let mut rng = Rng::with_seed(17);
    let mut model = CustomerMap::new();
    for _ in 0..4 {
        let app = place.open(customers()).await;
        for _ in 0..20 {
            let events: Vec<_> =
                (0..rng.u8(1..30)).map(|_| CustomerEvent::draw(&mut rng)).collect();
            events.iter().for_each(|event| fold(&mut model, event));
            app.append(events, None).await.unwrap();

            // This comes first, while the changes are only in memory.
            let id = |rng: &mut Rng| CustomerEvent::draw(rng).id();
            let some = id(&mut rng);
            let row = app.view::<Customer>(&some).optional().current().timeout(PATIENCE).await;
            assert_eq!(row.unwrap().as_ref(), model.get(&some));
            let by_id = Options::draw(&mut rng, id);
            by_id.check(|| app.views(), &by_id.expected(&model, |id, _| vec![id])).await;

            let balance = |rng: &mut Rng| [i64::MIN, -2, -1, 0, 1, 3, i64::MAX][rng.usize(..7)];
            let by_balance = Options::draw(&mut rng, balance);
            let expected = by_balance.expected(&model, |_, row| vec![row.balance]);
            by_balance.check(|| app.index::<ByBalance>(), &expected).await;

            let by_word = Options::draw(&mut rng, draw_word);
            let start: String = draw_word(&mut rng).chars().skip(1).collect();
            let words =
                |_, row: &Customer| row.words().filter(|it| it.starts_with(&start)).collect();
            let expected = by_word.expected(&model, words);
            by_word.check(|| app.index::<ByWord>().prefix(start.as_str()), &expected).await;
        }
        app.projector("customers").unwrap().verify().await.unwrap();
        app.shutdown().await.unwrap();
    }
    traces::assert_never_mended("customers");
}
