//! Finding a store's tables, and creating or upgrading them.
//!
//! Tables are keyed by store, so many stores can share a schema. A store has a schema to itself if
//! that exists: release 0.1 made one for each store, and an administrator may, to keep roles apart.
//!
//! Each change is one transaction, so a kill leaves all as it was. Of nodes that start together, one
//! makes the change under a lock, and the others then find it made.

use bytes::Bytes;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Connection;
use super::fault::TryResult;
use super::rows::entries;
use crate::error::{Error, Result};
use crate::store::traits::nodes_are_running;
use crate::store::{FORMAT, Opening, Range, Space, StateKey, UpgradeCheck, readable_format};

/// The schema of the store that has no name.
const DEFAULT_SCHEMA: &str = "bailiwick";
/// The schema of all named stores that have none of their own.
const SHARED_SCHEMA: &str = "bailiwick_shared";

/// See `sql/functions.sql`.
const PLANNER_SETTINGS: &str = "SET plan_cache_mode = force_generic_plan SET enable_seqscan = off \
    SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off";

/// Where a store is.
pub(super) struct Tables {
    /// It needs no quoting.
    pub schema: String,
    pub store: i32,
    /// The key of the advisory lock that its turns take.
    pub lock: i64,
}

fn lock_key(name: &str) -> i64 {
    (xxh3_64(name.as_bytes()) >> 1) as i64
}

/// Finds a store, and makes it ready for use. After an error the connection must be closed.
pub(super) async fn prepare(
    connection: &Connection,
    name: Option<&str>,
    opening: Opening,
    check: UpgradeCheck<'_>,
) -> TryResult<Tables> {
    let schema = choose_schema(connection, name).await?;
    let place = StorePlace { connection, schema: &schema, name: name.unwrap_or_default() };
    let store = match place.find().await? {
        Some(store) => store,
        None => place.set_up(opening, check).await?,
    };
    let lock = lock_key(&format!("{schema}.{store}"));
    Ok(Tables { schema, store, lock })
}

async fn choose_schema(connection: &Connection, name: Option<&str>) -> TryResult<String> {
    let Some(name) = name else { return Ok(DEFAULT_SCHEMA.to_owned()) };
    let own_schema = format!("{DEFAULT_SCHEMA}_{name}");
    let own = StorePlace { connection, schema: &own_schema, name };
    let shared = StorePlace { connection, schema: SHARED_SCHEMA, name };
    if own_schema == SHARED_SCHEMA || !own.has_schema().await? {
        return Ok(SHARED_SCHEMA.to_owned());
    }
    if !shared.is_readable().await? || shared.find().await?.is_none() {
        return Ok(own_schema);
    }
    if own.format().await?.is_some() {
        let message = format!(
            "the store `{name}` is in the schema `{SHARED_SCHEMA}`, and release 0.1 has made another \
             in `{own_schema}`; rename or drop that schema"
        );
        return Err(Error::Damaged(message).into());
    }
    Ok(SHARED_SCHEMA.to_owned())
}

/// A schema in which a store may be.
struct StorePlace<'a> {
    connection: &'a Connection,
    schema: &'a str,
    /// Empty for the store that has no name.
    name: &'a str,
}

impl StorePlace<'_> {
    /// Whether a query about the schema gives a row.
    async fn catalog_has(&self, sql: &str) -> TryResult<bool> {
        Ok(!self.connection.query(sql, &[(&self.schema, Type::TEXT)]).await?.is_empty())
    }

    async fn has_schema(&self) -> TryResult<bool> {
        self.catalog_has("SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1").await
    }

    async fn is_readable(&self) -> TryResult<bool> {
        const SQL: &str = "SELECT FROM pg_catalog.pg_namespace
            WHERE nspname = $1 AND has_schema_privilege(oid, 'USAGE')";
        self.catalog_has(SQL).await
    }

    /// `None` if there are no tables yet.
    async fn format(&self) -> TryResult<Option<u32>> {
        const HAS_META: &str =
            "SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'meta'";
        if !self.catalog_has(HAS_META).await? {
            return Ok(None);
        }
        let sql = format!("SELECT format::text FROM {}.meta", self.schema);
        let rows = self.connection.query(&sql, &[]).await?;
        let row = rows.first().ok_or_else(|| Error::Damaged("the table `meta` is empty".into()))?;
        Ok(Some(readable_format(row.try_get::<_, &str>(0)?.as_bytes())?))
    }

    /// The store's id, if it is there and of today's format.
    async fn find(&self) -> TryResult<Option<i32>> {
        if self.format().await? != Some(FORMAT) {
            return Ok(None);
        }
        let sql = format!("SELECT id FROM {}.stores WHERE name = $1", self.schema);
        let rows = self.connection.query(&sql, &[(&self.name, Type::TEXT)]).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// Creates or upgrades whatever the store lacks, and returns its id.
    async fn set_up(&self, opening: Opening, check: UpgradeCheck<'_>) -> TryResult<i32> {
        let Self { connection, schema, name } = self;
        let lock = lock_key(&format!("{schema}.setup"));
        connection
            .execute(&format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED;
                SET LOCAL statement_timeout = 0;
                SET LOCAL idle_in_transaction_session_timeout = '30s';
                SET LOCAL search_path = {schema};
                SELECT pg_advisory_xact_lock({lock})"
            ))
            .await?;
        let format = self.format().await?;
        if format.is_some_and(|format| format < FORMAT) {
            self.upgrade(check).await?;
        } else if self.find().await?.is_none() {
            if opening != Opening::Any {
                let which = if name.is_empty() { String::new() } else { format!(" `{name}`") };
                return Err(Error::Invalid(format!("the database has no store{which}")).into());
            }
            if format.is_none() {
                self.create_tables().await?;
            }
            self.add_store().await?;
        }
        let store = self.find().await?;
        connection.execute("COMMIT").await?;
        Ok(store.ok_or_else(|| Error::Damaged("the table `stores` has lost a row".into()))?)
    }

    async fn create_tables(&self) -> TryResult<()> {
        // Even with IF NOT EXISTS, creating a schema takes a right that its owner may lack.
        if !self.has_schema().await? {
            self.connection.execute(&format!("CREATE SCHEMA {}", self.schema)).await?;
        }
        self.connection.execute(include_str!("sql/tables.sql")).await?;
        self.connection.execute(include_str!("sql/stores.sql")).await?;
        self.create_functions().await
    }

    async fn add_store(&self) -> TryResult<()> {
        let insert = "INSERT INTO stores (name) VALUES ($1)";
        self.connection.query(insert, &[(&self.name, Type::TEXT)]).await?;
        Ok(())
    }

    async fn create_functions(&self) -> TryResult<()> {
        let mut sql = include_str!("sql/functions.sql").to_owned();
        for order in ["asc", "desc"] {
            sql += &include_str!("sql/search.sql").replace("{order}", order);
            sql += &include_str!("sql/range.sql").replace("{order}", order);
        }
        let sql = sql.replace("{schema}", self.schema).replace("{planner}", PLANNER_SETTINGS);
        self.connection.execute(&sql).await
    }

    /// Upgrades the one store of a schema that release 0.1 has made.
    async fn upgrade(&self, check: UpgradeCheck<'_>) -> TryResult<()> {
        if self.schema == SHARED_SCHEMA && self.name != "shared" {
            let message = "release 0.1 has left a store named `shared`; open that one first";
            return Err(Error::Invalid(message.into()).into());
        }
        let refusal = || {
            let message = "nodes of release 0.1 are running on this store; stop them all, and this \
                           release will upgrade it";
            Err(Error::store(message).into())
        };
        // The tables are not locked yet, since a heartbeat that waits for a lock would look dead.
        let heartbeats = self.old_entries(Space::Node).await?;
        if nodes_are_running(|| self.old_entries(Space::Node)).await? {
            return refusal();
        }
        // This is the lock that the old release's turns take.
        let old_lock = lock_key(self.schema);
        let lock_all = format!(
            "SELECT pg_advisory_xact_lock({old_lock}); LOCK TABLE meta, events, postings, state"
        );
        self.connection.execute(&lock_all).await?;
        if self.old_entries(Space::Node).await? != heartbeats {
            return refusal();
        }
        check(&self.old_entries(Space::Catalogue).await?)?;

        tracing::info!(schema = self.schema, "upgrading the store to format {FORMAT}");
        self.connection.execute(include_str!("sql/stores.sql")).await?;
        self.add_store().await?;
        self.connection.execute(include_str!("sql/upgrade.sql")).await?;
        self.create_functions().await
    }

    /// One space of the keyed state, from the table of format 1.
    async fn old_entries(&self, space: Space) -> Result<Vec<(StateKey, Bytes)>> {
        const SQL: &str = "SELECT key, value FROM state WHERE key >= $1 AND key < $2 ORDER BY key";
        let Range { from, to, .. } = Range::prefix(space.key());
        let rows =
            self.connection.query(SQL, &[(&from.0, Type::BYTEA), (&to.0, Type::BYTEA)]).await?;
        Ok(entries(&rows))
    }
}
