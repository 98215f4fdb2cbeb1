//! The tables of one store, and their creation.

use tokio_postgres::Client;

use super::fault::TryResult;

use super::turn::lock;
use crate::error::Error;
use crate::store::{FORMAT, Opening};

/// Their values are rewritten often or read in bulk, so PostgreSQL's compression would only cost time.
const TABLES: &str = "
    CREATE TABLE meta (format integer NOT NULL, catalogue bigint NOT NULL, epoch bigint NOT NULL);
    CREATE TABLE events (
        position bigint PRIMARY KEY, commit bigint NOT NULL, checksum bigint NOT NULL,
        record bytea NOT NULL
    );
    CREATE TABLE postings (
        term bigint, position bigint, kind integer NOT NULL,
        PRIMARY KEY (term, position) INCLUDE (kind)
    );
    CREATE TABLE state (key bytea PRIMARY KEY, value bytea NOT NULL);
    ALTER TABLE state ALTER value SET STORAGE EXTERNAL";

pub(super) async fn prepare(client: &Client, schema: &str, opening: Opening) -> TryResult<()> {
    const EXISTS: &str =
        "SELECT FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'meta'";
    if client.query_opt(EXISTS, &[&schema]).await?.is_none() {
        if opening != Opening::Any {
            return Err(Error::Invalid(format!(
                "the database has no store in the schema `{schema}`"
            ))
            .into());
        }
        // Of nodes that start together one creates the tables, and the others then find them.
        client.batch_execute(&lock(schema)).await?;
        if client.query_opt(EXISTS, &[&schema]).await?.is_none() {
            // Even with IF NOT EXISTS, creating a schema takes a right that its owner may lack.
            if client
                .query_opt("SELECT FROM pg_catalog.pg_namespace WHERE nspname = $1", &[&schema])
                .await?
                .is_none()
            {
                client.batch_execute(&format!("CREATE SCHEMA {schema}")).await?;
            }
            client.batch_execute(TABLES).await?;
            client.execute("INSERT INTO meta VALUES ($1, 0, 0)", &[&(FORMAT as i32)]).await?;
        }
        client.batch_execute("COMMIT").await?;
    }
    match client.query_one("SELECT format FROM meta", &[]).await?.try_get::<_, i32>(0)? {
        found if found == FORMAT as i32 => Ok(()),
        found => Err(Error::Format { found: found.to_string(), supported: FORMAT }.into()),
    }
}
