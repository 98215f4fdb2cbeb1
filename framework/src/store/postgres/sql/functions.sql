-- Every statement that a running node sends. They are functions so that the server keeps their plans
-- although a pooler keeps no prepared statements.
--
-- Each begins with the same three parameters: the store, and the position and recorded time of the
-- head that the node knows. {schema} stands for the schema, and {planner} for settings that hold
-- during the call. Plans are often made while the tables are still empty, so those settings forbid
-- the plans that suit only small tables.

-- Fails if the server does not have the node's head. It has then lost events.
CREATE FUNCTION require_head(_store integer, _known bigint, _time bytea) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF _known > 0 AND NOT EXISTS (
        SELECT FROM {schema}.events
        WHERE store = _store AND position = _known AND substring(record FOR 12) = _time
    ) THEN
        RAISE 'the head that this node knows is gone' USING ERRCODE = 'BW001';
    END IF;
END $$;

-- Makes this transaction's commit wait for the disk, and report a wait for a standby that is cut short.
CREATE FUNCTION commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    IF current_setting('client_min_messages') = 'error' THEN
        PERFORM set_config('client_min_messages', 'warning', true);
    END IF;
END $$;

-- The head and, unless they are many, the records after the known one, each behind its checksum.
CREATE FUNCTION advance(
    _store integer, _known bigint, _time bytea,
    OUT _catalogue bigint, OUT _epoch bigint, OUT _head bigint, OUT _head_time bytea,
    OUT _records bytea[], OUT _clock bigint
) LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    SELECT catalogue, epoch, last.position, substring(last.record FOR 12)
    INTO STRICT _catalogue, _epoch, _head, _head_time
    FROM {schema}.stores LEFT JOIN (
        SELECT position, record FROM {schema}.events WHERE store = _store ORDER BY position DESC LIMIT 1
    ) last ON true
    WHERE id = _store;
    IF (_head, _head_time) IS DISTINCT FROM (_known, _time) THEN
        PERFORM {schema}.require_head(_store, _known, _time);
    END IF;
    IF _head - _known BETWEEN 1 AND 2048 THEN
        _records := ARRAY(
            SELECT int8send(checksum) || record FROM (
                SELECT position, checksum, record,
                    sum(octet_length(record)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS bytes
                FROM {schema}.events WHERE store = _store AND position > _known
            ) newer
            WHERE bytes <= 4 * 1024 * 1024 ORDER BY position
        );
    END IF;
    _clock := date_part('epoch', clock_timestamp()) * 1000;
END $$;

-- Takes the store's lock for this transaction, and then does as `advance`. That is a statement of its
-- own, so it sees the last holder's commit. The time-outs take the lock from a node that has frozen
-- or vanished, and end the wait for it before the node gives up its connection, which a backend that
-- waits would not notice.
CREATE FUNCTION take_turn(
    _store integer, _known bigint, _time bytea, _lock bigint,
    OUT _catalogue bigint, OUT _epoch bigint, OUT _head bigint, OUT _head_time bytea,
    OUT _records bytea[], OUT _clock bigint
) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', '5s', true),
        set_config('tcp_user_timeout', '5s', true), set_config('tcp_keepalives_idle', '2', true),
        set_config('tcp_keepalives_interval', '1', true), set_config('lock_timeout', '20s', true),
        pg_advisory_xact_lock(_lock),
        -- Only this one ends a statement that has half arrived. PostgreSQL has it from version 17.
        CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL
            THEN set_config('transaction_timeout', '60s', true) END;
    SELECT * INTO _catalogue, _epoch, _head, _head_time, _records, _clock
    FROM {schema}.advance(_store, _known, _time);
END $$;

-- Runs in a turn, which has checked the head. The records follow the known one.
CREATE FUNCTION append(
    _store integer, _known bigint, _time bytea, _commit bigint, _records bytea[], _checksums bigint[],
    _terms bigint[], _positions bigint[], _kinds integer[], _keys bytea[], _values bytea[],
    _extends_catalogue boolean
) RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM {schema}.commit_durably();
    INSERT INTO {schema}.events (store, position, commit, checksum, record)
    SELECT _store, _known + n, _commit, checksum, record
    FROM unnest(_records, _checksums) WITH ORDINALITY AS given(record, checksum, n);
    INSERT INTO {schema}.postings (store, term, position, kind)
    SELECT _store, * FROM unnest(_terms, _positions, _kinds);
    IF cardinality(_keys) > 0 THEN
        INSERT INTO {schema}.state (store, key, value) SELECT _store, * FROM unnest(_keys, _values)
        ON CONFLICT (store, key) DO UPDATE SET value = excluded.value;
    END IF;
    IF _extends_catalogue THEN
        UPDATE {schema}.stores SET catalogue = catalogue + 1 WHERE id = _store;
    END IF;
END $$;

-- Returns the commit that stored a position, and makes this transaction wait until a synchronous
-- standby has all earlier ones. Only a transaction that writes does that. It is needed because a commit
-- whose own wait was cancelled, or cut off by a restart, is visible without being replicated.
CREATE FUNCTION await_standby(_store integer, _known bigint, _time bytea, _position bigint)
RETURNS bigint LANGUAGE plpgsql {planner} AS $$
BEGIN
    IF current_setting('synchronous_standby_names') <> '' THEN
        PERFORM {schema}.commit_durably();
        UPDATE {schema}.stores SET epoch = epoch WHERE id = _store;
    END IF;
    RETURN (SELECT commit FROM {schema}.events WHERE store = _store AND position = _position);
END $$;

CREATE FUNCTION get_state(_store integer, _known bigint, _time bytea, _keys bytea[])
RETURNS SETOF bytea LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN QUERY SELECT (SELECT value FROM {schema}.state WHERE store = _store AND key = wanted)
    FROM unnest(_keys) WITH ORDINALITY AS given(wanted, n) ORDER BY n;
END $$;

-- The first entries of a range, up to the one that takes their values to `_bytes`.
CREATE FUNCTION dump_state(
    _store integer, _known bigint, _time bytea, _from bytea, _to bytea, _limit bigint, _bytes bigint
) RETURNS TABLE (_key bytea, _value bytea) LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN QUERY SELECT key, value FROM (
        SELECT key, value, sum(octet_length(value)) OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS bytes
        FROM {schema}.state WHERE store = _store AND key >= _from AND key < _to ORDER BY key LIMIT _limit
    ) first
    WHERE bytes - octet_length(value) < _bytes ORDER BY key;
END $$;

CREATE FUNCTION count_state(
    _store integer, _known bigint, _time bytea, _from bytea, _to bytea, _values_below bytea
) RETURNS bigint LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN (
        SELECT count(*) FROM {schema}.state WHERE store = _store AND key >= _from AND key < _to
        AND (_values_below IS NULL OR value < _values_below)
    );
END $$;

-- If `_key` is given, it is swapped from `_old` to `_new`, and all else depends on that.
CREATE FUNCTION write_state(
    _store integer, _known bigint, _time bytea, _key bytea, _old bytea, _new bytea,
    _keys bytea[], _values bytea[], _removals bytea[], _terms bigint[], _positions bigint[], _kinds integer[]
) RETURNS boolean LANGUAGE plpgsql {planner} SET lock_timeout = '20s' AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time), {schema}.commit_durably();
    IF _key IS NOT NULL THEN
        IF _old IS NULL THEN
            INSERT INTO {schema}.state (store, key, value) SELECT _store, _key, _new
            WHERE _new IS NOT NULL ON CONFLICT DO NOTHING;
        ELSIF _new IS NULL THEN
            DELETE FROM {schema}.state WHERE store = _store AND key = _key AND value = _old;
        ELSE
            UPDATE {schema}.state SET value = _new WHERE store = _store AND key = _key AND value = _old;
        END IF;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    INSERT INTO {schema}.state (store, key, value) SELECT _store, * FROM unnest(_keys, _values)
    ON CONFLICT (store, key) DO UPDATE SET value = excluded.value;
    DELETE FROM {schema}.state WHERE store = _store AND key = ANY (_removals);
    INSERT INTO {schema}.postings (store, term, position, kind)
    SELECT _store, * FROM unnest(_terms, _positions, _kinds) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

-- It skips rows that are locked, and so can never deadlock with a commit that writes the same keys.
CREATE FUNCTION remove_unchanged(_store integer, _known bigint, _time bytea, _keys bytea[], _values bytea[])
RETURNS void LANGUAGE plpgsql {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    DELETE FROM {schema}.state WHERE store = _store AND key = ANY (ARRAY(
        SELECT unchanged.key FROM unnest(_keys, _values) AS given(key, value), LATERAL (
            SELECT key FROM {schema}.state
            WHERE store = _store AND key = given.key AND value = given.value FOR UPDATE SKIP LOCKED
        ) unchanged
    ));
END $$;

-- The sum that `Term::digest` computes, over a slice of the terms.
CREATE FUNCTION index_digest(
    _store integer, _known bigint, _time bytea, _first bigint, _last bigint, _until bigint
) RETURNS text LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN (
        SELECT coalesce(sum(term # (position << 24 | kind)), 0) FROM {schema}.postings
        WHERE store = _store AND term BETWEEN _first AND _last AND position <= _until
    );
END $$;
