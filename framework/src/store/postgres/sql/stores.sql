-- The tables that format 2 has added, for a new schema and an upgraded one alike.

CREATE TABLE stores (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    name text NOT NULL UNIQUE,
    -- Rises with each commit that extends the store's catalogue.
    catalogue bigint NOT NULL DEFAULT 0,
    -- Rises each time that the store's postings are rebuilt.
    epoch bigint NOT NULL DEFAULT 0
);

-- A health check writes a page here, and rolls that back. It fails if the disk is full.
CREATE UNLOGGED TABLE probe (filler bytea);
ALTER TABLE probe ALTER filler SET STORAGE PLAIN;
