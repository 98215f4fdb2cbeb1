//! The database that a mirror writes to.
//!
//! Only quoted names go into a statement. All values travel as parameters, or through a binary `COPY`.
//! The table `mirrored` has a row for each table that the mirror has created, and it touches no other.

use std::pin::pin;
use std::time::Duration;

use itertools::Itertools;
use postgres_protocol::escape::escape_identifier;
use tokio::sync::Mutex;
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::Type;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::table::{Deletion, MirroredTable, Progress, TableChange};
use crate::error::{Error, Result};
use crate::raw::Position;
use crate::real_time::timeout;
use crate::store::postgres::{Argument, Connection, Fault, Hosts, TryResult};

const PROGRESS_TABLE: &str = "mirrored";
/// PostgreSQL cuts a longer name short in silence.
const MAX_NAME_BYTES: usize = 63;

/// The time-outs free the locks of a node that has frozen, and report a wait for somebody else's.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '15s';
    SET LOCAL lock_timeout = '20s'";
/// After this a connection is given up for dead. Deleting a whole generation's rows must fit.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(600);

pub(super) struct Target {
    hosts: Hosts,
    /// Quoted.
    schema: String,
    /// The id of the store that is mirrored.
    store: String,
    /// All tables share it. It is taken out for a transaction, and put back only if that commits.
    connection: Mutex<Option<Connection>>,
}

impl Target {
    pub fn new(url: &str, schema: &str, tables: &[MirroredTable], store: Uuid) -> Result<Self> {
        let names = tables.iter().map(|table| table.name).chain([PROGRESS_TABLE]);
        if let Some(name) = names.clone().duplicates().next() {
            return Err(Error::Program(format!(
                "the mirror `{schema}` would have two tables `{name}`"
            )));
        }
        let is_unfit =
            |name: &&str| !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains('\0');
        if let Some(name) = names.map(|name| -> &str { name }).chain([schema]).find(is_unfit) {
            return Err(Error::Program(format!(
                "the mirror cannot use the name {name:?}; PostgreSQL takes 1 to {MAX_NAME_BYTES} \
                 bytes, and no NUL"
            )));
        }
        Ok(Self {
            hosts: Hosts::of_url(url)?,
            schema: escape_identifier(schema),
            store: store.to_string(),
            connection: Mutex::default(),
        })
    }

    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", self.schema, escape_identifier(table))
    }

    /// Runs `work` in a transaction. It gets the connection, and gives it back with its result.
    async fn transaction<T, F>(&self, work: impl FnOnce(Connection) -> F) -> Result<T>
    where
        F: Future<Output = TryResult<(Connection, T)>>,
    {
        let mut idle = self.connection.lock().await;
        let run = async {
            let connection = match idle.take().filter(|it| !it.client.is_closed()) {
                Some(connection) => connection,
                None => self.hosts.connect(None).await?,
            };
            connection.execute(BEGIN).await?;
            let (connection, output) = work(connection).await?;
            connection.execute("COMMIT").await?;
            *idle = Some(connection);
            TryResult::Ok(output)
        };
        let too_slow =
            |_| Error::store(format!("PostgreSQL has not answered for {TRANSACTION_TIMEOUT:?}"));
        Ok(timeout(TRANSACTION_TIMEOUT, run).await.map_err(too_slow)??)
    }

    /// Creates the schema and the table of progress, unless they are there. It asks first, since
    /// `IF NOT EXISTS` needs the right to create too.
    async fn prepare_schema(&self, connection: &Connection) -> TryResult<()> {
        let schema = &self.schema;
        let progress = self.qualified(PROGRESS_TABLE);
        let lock = xxh3_64(progress.as_bytes()) as i64;
        connection.query("SELECT pg_advisory_xact_lock($1)", &[(&lock, Type::INT8)]).await?;
        if !exists(connection, "to_regnamespace", schema).await? {
            connection.execute(&format!("CREATE SCHEMA {schema}")).await?;
        }
        if !exists(connection, "to_regclass", &progress).await? {
            let create = format!(
                "CREATE TABLE {progress} (
                    name text PRIMARY KEY, position bigint NOT NULL DEFAULT 0,
                    recorded text NOT NULL DEFAULT '', store text NOT NULL,
                    source text NOT NULL DEFAULT '', place bytea NOT NULL DEFAULT ''
                )"
            );
            connection.execute(&create).await?;
        }
        Ok(())
    }

    /// Creates a table unless the mirror has done so before, and returns how far it has come.
    pub async fn prepare(&self, table: &MirroredTable) -> Result<Progress> {
        let progress = self.qualified(PROGRESS_TABLE);
        let name = self.qualified(table.name);
        self.transaction(|connection| async {
            self.prepare_schema(&connection).await?;
            let others = format!("SELECT FROM {progress} WHERE store <> $1");
            if !connection.query(&others, &[(&self.store, Type::TEXT)]).await?.is_empty() {
                return Err(Fault::Final(Error::Invalid(format!(
                    "the schema {} mirrors another store; give this mirror another schema, or \
                     reset it to overwrite that",
                    self.schema
                ))));
            }
            let select =
                format!("SELECT source, position, recorded, place FROM {progress} WHERE name = $1");
            let own = connection.query(&select, &[(&table.name, Type::TEXT)]).await?.pop();
            if let Some(row) = own
                && exists(&connection, "to_regclass", &name).await?
            {
                let position = Position(row.get::<_, i64>(1) as u64);
                let progress = Progress {
                    source: row.get(0),
                    position,
                    recorded: row.get(2),
                    place: row.get(3),
                };
                return Ok((connection, progress));
            }
            // This fails if somebody else has a table of that name.
            let columns = table.columns.iter().map(|(name, ty)| format!("{name} {ty}")).join(", ");
            let key = table.primary_key;
            connection
                .execute(&format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({key}))"))
                .await?;
            self.start_afresh(&connection, table.name).await?;
            Ok((connection, Progress::default()))
        })
        .await
    }

    async fn start_afresh(&self, connection: &Connection, table: &str) -> TryResult<()> {
        let upsert = format!(
            "INSERT INTO {} (name, store) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE
            SET store = $2, position = DEFAULT, recorded = DEFAULT, source = DEFAULT, place = DEFAULT",
            self.qualified(PROGRESS_TABLE)
        );
        connection.query(&upsert, &[(&table, Type::TEXT), (&self.store, Type::TEXT)]).await?;
        Ok(())
    }

    /// Empties every table that a mirror has created in this schema.
    pub async fn reset(&self) -> Result<()> {
        self.transaction(|connection| async {
            self.prepare_schema(&connection).await?;
            let select = format!("SELECT name FROM {} FOR UPDATE", self.qualified(PROGRESS_TABLE));
            for row in connection.query(&select, &[]).await? {
                let name = self.qualified(row.get(0));
                if exists(&connection, "to_regclass", &name).await? {
                    connection.execute(&format!("TRUNCATE {name}")).await?;
                }
                self.start_afresh(&connection, row.get(0)).await?;
            }
            Ok((connection, ()))
        })
        .await
    }

    /// Makes a change, provided that the table has come exactly as far as `from`.
    pub async fn apply(
        &self,
        table: &MirroredTable,
        from: &Progress,
        change: &TableChange,
    ) -> Result<()> {
        self.transaction(|connection| async {
            self.move_on(&connection, table.name, from, &change.progress).await?;
            let name = self.qualified(table.name);
            for deletion in &change.deletions {
                delete(&connection, &name, deletion).await?;
            }
            if !change.rows.is_empty() {
                let columns = table.columns.iter().map(|(name, _)| name).join(", ");
                let types = table.columns.iter().map(|(_, ty)| ty.clone()).collect_vec();
                let copy = format!("COPY {name} ({columns}) FROM STDIN (FORMAT binary)");
                let mut writer =
                    pin!(BinaryCopyInWriter::new(connection.client.copy_in(&copy).await?, &types));
                for row in &change.rows {
                    writer.as_mut().write(&row.values()).await?;
                }
                writer.finish().await?;
            }
            Ok((connection, ()))
        })
        .await
    }

    async fn move_on(
        &self,
        connection: &Connection,
        table: &str,
        from: &Progress,
        to: &Progress,
    ) -> TryResult<()> {
        let update = format!(
            "UPDATE {} SET (source, position, place, recorded) = ($6, $7, $8, $9)
            WHERE (name, store, source, position, place) = ($1, $2, $3, $4, $5) RETURNING true",
            self.qualified(PROGRESS_TABLE)
        );
        let [old_position, new_position] = [from, to].map(|progress| as_bigint(progress.position));
        let arguments: [Argument<'_>; _] = [
            (&table, Type::TEXT),
            (&self.store, Type::TEXT),
            (&from.source, Type::TEXT),
            (&old_position, Type::INT8),
            (&from.place, Type::BYTEA),
            (&to.source, Type::TEXT),
            (&new_position, Type::INT8),
            (&to.place, Type::BYTEA),
            (&to.recorded, Type::TEXT),
        ];
        if connection.query(&update, &arguments).await?.is_empty() {
            let message = format!("another node has written to the mirror's table `{table}`");
            return Err(Fault::Lost(Error::store(message)));
        }
        Ok(())
    }
}

/// Whether one of PostgreSQL's `to_reg…` functions finds a quoted name.
async fn exists(connection: &Connection, function: &str, name: &str) -> TryResult<bool> {
    let select = format!("SELECT WHERE {function}($1) IS NOT NULL");
    Ok(!connection.query(&select, &[(&name, Type::TEXT)]).await?.is_empty())
}

async fn delete(connection: &Connection, table: &str, deletion: &Deletion) -> TryResult<()> {
    let bounds;
    let (condition, arguments): (_, Vec<Argument<'_>>) = match deletion {
        Deletion::Events(after, until) => {
            bounds = [as_bigint(*after), as_bigint(*until)];
            (
                "position > $1 AND position <= $2",
                vec![(&bounds[0], Type::INT8), (&bounds[1], Type::INT8)],
            )
        }
        Deletion::Rows(ids) => ("id = ANY ($1)", vec![(ids, Type::BYTEA_ARRAY)]),
        Deletion::OtherGenerations(own) => ("generation <> $1", vec![(own, Type::INT8)]),
    };
    connection.query(&format!("DELETE FROM {table} WHERE {condition}"), &arguments).await?;
    Ok(())
}

fn as_bigint(position: Position) -> i64 {
    position.0.try_into().unwrap_or(i64::MAX)
}
