-- From format 1, where a schema held one store, to format 2. No row is rewritten: a column with a
-- constant default is only noted in the catalog. The time goes into building the three keys.

-- The one store is the first in its table, and so has the id 1.
UPDATE stores SET (catalogue, epoch) = (SELECT catalogue, epoch FROM meta);

-- Without these columns no turn of release 0.1 can begin. That release reads `format` when it opens
-- a store, and refuses.
ALTER TABLE meta DROP catalogue, DROP epoch, ADD PRIMARY KEY (format);
UPDATE meta SET format = 2;

ALTER TABLE events ADD store integer NOT NULL DEFAULT 1,
    DROP CONSTRAINT events_pkey, ADD PRIMARY KEY (store, position);
ALTER TABLE postings ADD store integer NOT NULL DEFAULT 1,
    DROP CONSTRAINT postings_pkey, ADD PRIMARY KEY (store, term, position) INCLUDE (kind);
ALTER TABLE state ADD store integer NOT NULL DEFAULT 1,
    DROP CONSTRAINT state_pkey, ADD PRIMARY KEY (store, key);

ALTER TABLE events ALTER store DROP DEFAULT;
ALTER TABLE postings ALTER store DROP DEFAULT;
ALTER TABLE state ALTER store DROP DEFAULT;
