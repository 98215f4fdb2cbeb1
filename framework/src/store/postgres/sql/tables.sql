-- The tables of a new schema. Any number of stores can share them.
-- Each has a primary key, because a publication refuses changes to a table without one.

CREATE TABLE meta (format integer PRIMARY KEY);
INSERT INTO meta VALUES (2);

CREATE TABLE events (
    position bigint,
    -- A random number for each commit, to find one whose reply was lost.
    commit bigint NOT NULL,
    checksum bigint NOT NULL,
    store integer,
    record bytea NOT NULL,
    PRIMARY KEY (store, position)
);

CREATE TABLE postings (
    term bigint,
    position bigint,
    kind integer NOT NULL,
    store integer,
    PRIMARY KEY (store, term, position) INCLUDE (kind)
);

CREATE TABLE state (store integer, key bytea, value bytea NOT NULL, PRIMARY KEY (store, key));
-- Values are rewritten often, so compressing them would only cost time.
ALTER TABLE state ALTER value SET STORAGE EXTERNAL;
