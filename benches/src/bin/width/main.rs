//! Times each operation on narrow and wide events, in a small and a large store, to find the slow
//! corners: `width [POSTGRES_URL]`. It prints microseconds for each call, a column for each store.

mod domain;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bailiwick::raw::{Condition, Query};
use bailiwick::timeline::Timeline;
use bailiwick::{App, Position};
use bailiwick_benches::followers::{PATIENCE, RateSet, rates};
use bailiwick_benches::school::{fill, settle};
use fastrand::Rng;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};

use self::domain::*;

const SHAPES: [(&str, Shape); 4] = [
    ("small", Shape { events: 20_000, note_bytes: 50, products: 1 }),
    ("large", Shape { events: 1_000_000, note_bytes: 50, products: 1 }),
    ("10 KiB", Shape { events: 50_000, note_bytes: 10 << 10, products: 1 }),
    ("20 tags", Shape { events: 300_000, note_bytes: 50, products: 18 }),
];

struct Column {
    shape: Shape,
    rng: Rng,
    rows: Vec<(&'static str, Duration)>,
}

impl Column {
    /// Times one run of `work`, which does `count` things.
    async fn once<T>(
        &mut self,
        what: &'static str,
        count: u32,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let start = Instant::now();
        let result = work.await.context(what)?;
        self.rows.push((what, start.elapsed() / count));
        Ok(result)
    }

    /// Times calls one after another, each with a new order: 100 of them, or for a second.
    async fn each<T, E: Into<anyhow::Error>>(
        &mut self,
        what: &'static str,
        call: impl AsyncFn(Ordered) -> Result<T, E>,
    ) -> Result<()> {
        let (start, mut count) = (Instant::now(), 0);
        while count < 100 && start.elapsed().as_secs() < 1 {
            call(self.shape.order(&mut self.rng)).await.map_err(Into::into).context(what)?;
            count += 1;
        }
        self.rows.push((what, start.elapsed() / count));
        Ok(())
    }

    /// Times 64 clients, which each make 100 calls.
    async fn together<F, T, E>(
        &mut self,
        what: &'static str,
        app: &App,
        call: fn(&App, Ordered) -> F,
    ) -> Result<()>
    where
        F: IntoFuture<Output = Result<T, E>, IntoFuture: Send> + 'static,
        E: Into<anyhow::Error>,
    {
        let client = |_| {
            let (app, shape, mut rng) = (app.clone(), self.shape, self.rng.fork());
            tokio::spawn(async move {
                for _ in 0..100 {
                    call(&app, shape.order(&mut rng)).await.map_err(Into::into)?;
                }
                anyhow::Ok(())
            })
        };
        let clients: Vec<_> = (0..64).map(client).collect();
        self.once(what, 6400, async {
            try_join_all(clients).await?.into_iter().collect::<Result<()>>()
        })
        .await
    }

    async fn reads(&mut self, app: &App) -> Result<()> {
        let (shape, head) = (self.shape, app.head().await?);
        let somewhere = |order: &Ordered| Position(1 + order.number % head.0);
        let middle = app.read(Query::all()).from(Position(head.0 / 2)).limit(1).await?[0].1.time();
        self.each("model: first load, 50 events", async |it| {
            app.model::<Orders>(&it.customer).await
        })
        .await?;
        self.each("model: by two tags", async |it| {
            app.model::<CustomerOrders>(&(it.region, it.customer)).await
        })
        .await?;
        self.each("model: as known at a time", async |it| {
            app.model::<Orders>(&it.customer).as_known(middle).await
        })
        .await?;
        self.once("model: large, for each event", shape.events / 4, async {
            Ok(app.model::<RegionOrders>(&Region(0)).await?)
        })
        .await?;
        let read = |query| app.read(query).of::<Shop>();
        self.each("read: a tag", async |it| read(Query::tag(&it.customer)).await).await?;
        self.each("read: a common tag, newest 100", async |it| {
            read(Query::tag(&it.products[0])).backwards().limit(100).await
        })
        .await?;
        self.each("read: two common tags at once", async |it| {
            read(Query::tag(&it.products[0]).tagged(&Product(7))).limit(100).await
        })
        .await?;
        self.each("read: any of 50 tags", async |it| {
            let tags = (0..50).map(|step| Query::tag(&Customer(it.customer.0 / 2 + step)));
            read(tags.reduce(Query::or).context("no tag")?).await.map_err(anyhow::Error::from)
        })
        .await?;
        self.each("read: a rare type", async |_| read(Query::types(["Audited"])).await).await?;
        self.each("read: a rare type of a common tag", async |it| {
            read(Query::types(["Audited"]).tagged(&it.region)).await
        })
        .await?;
        self.each("read: 100 from anywhere", async |it| {
            read(Query::all()).from(somewhere(&it)).limit(100).await
        })
        .await?;
        let count = |events: bailiwick::call::Read<Shop>| async {
            ensure!(events.try_fold(0, async |count, _| Ok(count + 1)).await? == head.0);
            Ok(())
        };
        self.once("read: all, for each event", shape.events, count(read(Query::all()))).await?;
        self.once(
            "read: all backwards, for each event",
            shape.events,
            count(read(Query::all()).backwards()),
        )
        .await?;
        self.each("subscribe: a tag's history", async |it| {
            app.subscribe(Query::tag(&it.customer)).of::<Shop>().next().await.transpose()
        })
        .await?;
        self.each("json", async |it| app.json(somewhere(&it)).await).await?;
        self.each("position at a time", async |_| app.position(middle).await).await
    }

    async fn writes(&mut self, app: &App) -> Result<()> {
        self.each("execute: alone", async |it| app.execute(it).await).await?;
        self.together("execute: 64 clients", app, App::execute).await?;
        self.together("execute: 64, with keys", app, |app, it| {
            app.execute(it.clone()).idempotency_key(it.number.to_string())
        })
        .await?;
        try_join_all((0..4).map(|region| app.model::<RegionOrders>(&Region(region)).into_future()))
            .await?;
        self.together("execute: 64, on large models", app, |app, it| {
            app.execute(OrderInRegion(it))
        })
        .await?;
        self.together("append: 64, with a condition", app, |app, it| {
            let unique = Query::types(["Audited"]).tagged(&it.customer);
            app.append([it], Some(Condition::none_match(unique)))
        })
        .await?;
        self.each("health", async |_| app.health().await).await
    }

    async fn projections(&mut self, location: &str) -> Result<()> {
        let current = async |app: &App| {
            while app
                .status()
                .await?
                .projections
                .iter()
                .any(|it| it.lag > 0 || it.rebuilding.is_some())
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            anyhow::Ok(())
        };
        let app = with_50_projections().open(location).await?;
        self.once("50 projections: build, for each event", self.shape.events, current(&app))
            .await?;
        app.shutdown().await?;
        let app = self
            .once("50 projections: open", 1, async {
                Ok(with_50_projections().open(location).await?)
            })
            .await?;
        self.together("50 projections: execute, 64", &app, App::execute).await?;
        self.once("50 projections: lag after that", 1, current(&app)).await?;
        self.each("50 projections: execute and view", async |it| {
            let receipt = app.execute(it.clone()).await?;
            anyhow::Ok(app.view::<Count<0>>(&it.customer).after(&receipt).await?)
        })
        .await?;
        self.each("view", async |it| app.view::<Count<1>>(&it.customer).await).await?;
        self.each("views: a page of 100", async |it| {
            app.views::<Count<2>>().from(&it.customer).limit(100).await
        })
        .await?;
        self.each("status", async |_| app.status().await).await?;
        Ok(app.shutdown().await?)
    }

    /// A timeline with a tenth as many changes as the store has events.
    async fn timeline(&mut self, location: &str) -> Result<()> {
        let (app, days) = (
            builder().projection::<Timeline<RateSet>>().open(location).await?,
            self.shape.events / 10,
        );
        fill(&app, rates(0..days)).await?;
        app.view::<Timeline<RateSet>>(&()).current().timeout(PATIENCE).map(|_| ()).await?;
        self.each("timeline: back-date and view", async |it| {
            let (from, cents) = (it.number as u32 % days, 1000);
            let receipt = app.append([RateSet { from, cents }], None).await?;
            let view = app.view::<Timeline<RateSet>>(&()).after(&receipt);
            ensure!(view.map(|rates| rates.value_at(from)).await? == Some(cents));
            Ok(())
        })
        .await?;
        Ok(app.shutdown().await?)
    }

    async fn measure(&mut self, location: &str) -> Result<()> {
        let (shape, app) = (self.shape, builder().open(location).await?);
        self.once("append: bulk, for each event", shape.events, fill(&app, shape.history()))
            .await?;
        settle(&app).await?;
        app.shutdown().await?;
        let app = self.once("open", 1, async { Ok(builder().open(location).await?) }).await?;
        self.reads(&app).await?;
        self.once("verify, for each event", shape.events, async {
            Ok(app.inspector().verify(|_, _| {}).await?)
        })
        .await?;
        self.writes(&app).await?;
        app.shutdown().await?;
        self.projections(location).await?;
        self.timeline(location).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (url, mut columns) = (std::env::args().nth(1), Vec::new());
    for (_, shape) in SHAPES {
        let directory = tempfile::TempDir::with_prefix_in(
            "width-",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../target"),
        )?;
        let (shape, location) = match &url {
            Some(url) => (
                Shape { events: shape.events / 5, ..shape },
                format!("{url}?store=width_{}", fastrand::u32(..)),
            ),
            None => (shape, directory.path().display().to_string()),
        };
        let mut column = Column { shape, rng: Rng::with_seed(1), rows: Vec::new() };
        column.measure(&location).await?;
        columns.push(column.rows);
    }
    println!("{:<40}{}", "µs", SHAPES.map(|(name, _)| format!("{name:>12}")).concat());
    for (row, (what, _)) in columns[0].iter().enumerate() {
        let cells = columns.iter().map(|rows| format!("{:>12.1}", rows[row].1.as_secs_f64() * 1e6));
        println!("{what:<40}{}", cells.collect::<String>());
    }
    Ok(())
}
