//! A PostgreSQL server and its surroundings for tests and benchmarks, and the code in the manual as doctests.

mod manual;
mod proxy;
mod server;

pub use manual::{duckdb, sql_in_manual};
pub use proxy::{Meddling, Proxy};
pub use server::{Pooler, Server};

macro_rules! pages {
    ($($name:ident $path:literal)*) => {
        $(#[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $path))]
        struct $name;)*
    };
}

// The README's program makes a directory, so `scripts/check-packages` runs it.
pages! {
    Tutorial "docs/tutorial.md"
    Deciders "docs/deciders.md"
    Evolution "docs/evolution.md"
    Projections "docs/projections.md"
    Lists "docs/lists.md"
    Timelines "docs/timelines.md"
    Subscriptions "docs/subscriptions.md"
    Deploying "docs/deploying.md"
    Operations "docs/operations.md"
}

// Its code starts a server, and runs DuckDB.
#[cfg(feature = "postgres")]
pages! { Sql "docs/sql.md" }
