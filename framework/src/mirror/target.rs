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

use super::table::{Deletion, EVENTS_TABLE, MirroredTable, Progress, TableChange};
use crate::error::{Error, Result};
use crate::raw::Position;
use crate::real_time::timeout;
use crate::store::postgres::{Argument, Connection, Fault, Hosts, TryResult};

const PROGRESS_TABLE: &str = "mirrored";
/// PostgreSQL cuts a longer name short in silence.
const MAX_NAME_BYTES: usize = 63;

/// The time-outs free the locks of a node that has frozen, and keep a table that somebody has locked
/// from holding up the others.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '15s';
    SET LOCAL lock_timeout = '2s'";
/// After this a connection is given up for dead.
const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
/// The same for a transaction that goes through a whole table.
const WHOLE_TABLE_TIMEOUT: Duration = Duration::from_secs(1800);

pub(super) struct Target {
    hosts: Hosts,
    /// These two are quoted.
    schema: String,
    progress_table: String,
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
                "the mirror `{schema}` would have two tables `{name}`; choose each projection once, and none that is named `{EVENTS_TABLE}` or `{PROGRESS_TABLE}`"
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
            hosts: Hosts::of_url(url)
                .map_err(|cause| Error::Program(format!("in the mirror `{schema}`, {cause}")))?,
            schema: escape_identifier(schema),
            progress_table: format!("{}.{PROGRESS_TABLE}", escape_identifier(schema)),
            store: store.to_string(),
            connection: Mutex::default(),
        })
    }

    fn qualified(&self, table: &str) -> String {
        format!("{}.{}", self.schema, escape_identifier(table))
    }

    /// Runs `work` in a transaction. It gets the connection, and gives it back with its result.
    async fn transaction<T, F>(
        &self,
        limit: Duration,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T>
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
        let too_slow = |_| Error::store(format!("PostgreSQL has not answered for {limit:?}"));
        let ended = timeout(limit, run).await.map_err(too_slow).and_then(|ran| Ok(ran?));
        ended.map_err(|error| match error {
            // Its usual text would blame the app's own store.
            Error::Store(cause) => Error::Invalid(format!("the mirror's database failed: {cause}")),
            error => error,
        })
    }

    /// Creates the schema and the table of progress, unless they are there. It asks first, since
    /// `IF NOT EXISTS` needs the right to create too.
    async fn prepare_schema(&self, connection: &Connection) -> TryResult<()> {
        let Self { schema, progress_table, .. } = self;
        let lock = xxh3_64(progress_table.as_bytes()) as i64;
        let look = "SELECT current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
            to_regnamespace($1) IS NOT NULL, to_regclass($2) IS NOT NULL";
        connection.query("SELECT pg_advisory_xact_lock($1)", &[(&lock, Type::INT8)]).await?;
        let found =
            connection.query(look, &[(schema, Type::TEXT), (progress_table, Type::TEXT)]).await?;
        let [takes_any_text, has_schema, has_table] =
            [0, 1, 2].map(|column| found.iter().any(|row| row.get(column)));
        if !takes_any_text {
            let message = "the mirror's database must have the encoding UTF8, to hold any text";
            return Err(Error::Invalid(message.into()).into());
        }
        if !has_schema {
            connection.execute(&format!("CREATE SCHEMA {schema}")).await?;
        }
        if !has_table {
            let create = format!(
                "CREATE TABLE {progress_table} (
                    name text PRIMARY KEY, position bigint NOT NULL, relation regclass NOT NULL,
                    store text NOT NULL, source text NOT NULL, place bytea NOT NULL,
                    highest bigint NOT NULL, recorded text NOT NULL
                )"
            );
            connection.execute(&create).await?;
        }
        Ok(())
    }

    /// How far a table has come, provided that the one of this name is the one that a mirror created.
    async fn progress(&self, connection: &Connection, table: &str) -> TryResult<Option<Progress>> {
        let select = format!(
            "SELECT source, position, place, highest, recorded FROM {}
            WHERE name = $1 AND relation = to_regclass($2) FOR UPDATE",
            self.progress_table
        );
        let arguments: [Argument<'_>; _] =
            [(&table, Type::TEXT), (&self.qualified(table), Type::TEXT)];
        Ok(connection.query(&select, &arguments).await?.first().map(|row| Progress {
            source: row.get(0),
            position: Position(row.get::<_, i64>(1) as u64),
            place: row.get(2),
            highest: Position(row.get::<_, i64>(3) as u64),
            recorded: row.get(4),
        }))
    }

    /// Creates a table unless the mirror has done so before, and returns how far it has come.
    pub async fn prepare(&self, table: &MirroredTable) -> Result<Progress> {
        self.transaction(USUAL_TIMEOUT, |connection| async {
            self.prepare_schema(&connection).await?;
            self.refuse_other_store(&connection, table.name).await?;
            if let Some(progress) = self.progress(&connection, table.name).await? {
                return Ok((connection, progress));
            }
            let name = self.qualified(table.name);
            let columns = table.columns.iter().map(|(name, ty)| format!("{name} {ty}")).join(", ");
            let key = table.primary_key;
            let select = "SELECT WHERE to_regclass($1) IS NOT NULL";
            if !connection.query(select, &[(&name, Type::TEXT)]).await?.is_empty() {
                return Err(Fault::Final(Error::Invalid(format!(
                    "{name} already exists, and is not the mirror's; give the mirror another schema"
                ))));
            }
            connection
                .execute(&format!("CREATE TABLE {name} ({columns}, PRIMARY KEY ({key}))"))
                .await?;
            self.start_afresh(&connection, table.name).await?;
            Ok((connection, Progress::default()))
        })
        .await
    }

    async fn refuse_other_store(&self, connection: &Connection, table: &str) -> TryResult<()> {
        let select =
            format!("SELECT FROM {} WHERE name IN ($1, $2) AND store <> $3", self.progress_table);
        let arguments: [Argument<'_>; _] =
            [(&table, Type::TEXT), (&EVENTS_TABLE, Type::TEXT), (&self.store, Type::TEXT)];
        if connection.query(&select, &arguments).await?.is_empty() {
            return Ok(());
        }
        Err(Fault::Final(Error::Invalid(format!(
            "the schema {} mirrors another store; give this mirror another schema, or reset it to \
             overwrite that",
            self.schema
        ))))
    }

    async fn forget(&self, connection: &Connection, table: &str) -> TryResult<()> {
        let delete = format!("DELETE FROM {} WHERE name = $1", self.progress_table);
        connection.query(&delete, &[(&table, Type::TEXT)]).await.map(drop)
    }

    async fn start_afresh(&self, connection: &Connection, table: &str) -> TryResult<()> {
        self.forget(connection, table).await?;
        let insert = format!(
            "INSERT INTO {} VALUES ($1, 0, to_regclass($2), $3, '', '', 0, '')",
            self.progress_table
        );
        let name = self.qualified(table);
        let arguments: [Argument<'_>; _] =
            [(&table, Type::TEXT), (&name, Type::TEXT), (&self.store, Type::TEXT)];
        connection.query(&insert, &arguments).await.map(drop)
    }

    /// Empties those of these tables that a mirror has created.
    pub async fn reset(&self, tables: &[MirroredTable]) -> Result<()> {
        self.transaction(USUAL_TIMEOUT, |connection| async {
            self.prepare_schema(&connection).await?;
            for MirroredTable { name, .. } in tables {
                if self.progress(&connection, name).await?.is_some() {
                    connection.execute(&format!("TRUNCATE {}", self.qualified(name))).await?;
                    self.start_afresh(&connection, name).await?;
                } else {
                    self.forget(&connection, name).await?;
                }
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
        let is_sweep = |it: &Deletion| matches!(it, Deletion::OtherGenerations(_));
        let limit =
            if change.deletions.iter().any(is_sweep) { WHOLE_TABLE_TIMEOUT } else { USUAL_TIMEOUT };
        self.transaction(limit, |connection| async {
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
            "UPDATE {} SET (source, position, place, recorded, highest) = ($6, $7, $8, $9, $10)
            WHERE (name, store, source, position, place) = ($1, $2, $3, $4, $5)
            AND relation = to_regclass($11) RETURNING true",
            self.progress_table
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
            (&as_bigint(to.highest), Type::INT8),
            (&self.qualified(table), Type::TEXT),
        ];
        if connection.query(&update, &arguments).await?.is_empty() {
            let message = format!(
                "the mirror's table `{table}` has been dropped, or another node has written to it"
            );
            return Err(Fault::Lost(Error::store(message)));
        }
        Ok(())
    }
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
    position.0 as i64
}
