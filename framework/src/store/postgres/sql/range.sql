-- Entries of the keyed state, in the order {order}. See `functions.sql` for the first parameters.
CREATE FUNCTION range_state_{order}(
    _store integer, _known bigint, _time bytea, _from bytea, _to bytea, _values_below bytea, _limit bigint
) RETURNS TABLE (_key bytea, _value bytea) LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN QUERY SELECT key, value FROM {schema}.state
    WHERE store = _store AND key >= _from AND key < _to
    AND (_values_below IS NULL OR value < _values_below)
    ORDER BY key {order} LIMIT _limit;
END $$;
