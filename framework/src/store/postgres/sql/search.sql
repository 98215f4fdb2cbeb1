-- Answers many scans in one direction. It is created twice, with {order} as ASC and as DESC.
--
-- The arrays have an element for each clause, and `_scans` says which scan that belongs to. A clause
-- without terms lists every position. Any other walks the postings of its rarest term, judged by
-- counting up to 256 of each, and probes its other terms.
--
-- For each scan that has any, one row lists its positions. A row for each record follows, up to the
-- first that takes the page past `_page_bytes`.
CREATE FUNCTION search_{order}(
    _store integer, _known bigint, _time bytea, _scans integer[], _terms text[], _kinds text[],
    _masks integer[], _afters bigint[], _untils bigint[], _limits integer[], _page_bytes integer
) RETURNS TABLE (_scan integer, _listed bigint[], _position bigint, _checksum bigint, _record bytea)
LANGUAGE plpgsql STABLE {planner} AS $$
BEGIN
    PERFORM {schema}.require_head(_store, _known, _time);
    RETURN QUERY
    WITH listed AS MATERIALIZED (
        SELECT scan, (array_agg(DISTINCT position ORDER BY position {order}))[:max(most)] AS positions
        FROM unnest(_scans, _terms, _kinds, _masks, _afters, _untils, _limits)
            AS given(scan, term_list, kind_list, mask, after, until, most),
        LATERAL (SELECT term_list::bigint[] AS terms, kind_list::integer[] AS kinds OFFSET 0) lists,
        LATERAL (
            SELECT CASE WHEN cardinality(terms) = 1 THEN terms[1] ELSE (
                SELECT one FROM unnest(terms) one ORDER BY (SELECT count(*) FROM (
                    SELECT FROM {schema}.postings
                    WHERE store = _store AND term = one AND position > after AND position <= until LIMIT 256
                ) sample) LIMIT 1
            ) END AS rarest OFFSET 0
        ) choice,
        LATERAL (
            SELECT generate_series(after + 1, until) AS position WHERE rarest IS NULL
            UNION ALL (
                SELECT position FROM {schema}.postings p
                WHERE store = _store AND term = rarest AND position > after AND position <= until
                    AND (cardinality(kinds) = 0 OR kind & mask = ANY (kinds))
                    AND (cardinality(terms) = 1 OR NOT EXISTS (
                        SELECT FROM unnest(terms) other WHERE NOT EXISTS (
                            SELECT FROM {schema}.postings
                            WHERE store = _store AND term = other AND position = p.position
                        )
                    ))
                ORDER BY position {order} LIMIT most
            )
        ) candidates
        GROUP BY scan
    )
    SELECT scan, positions, NULL::bigint, NULL::bigint, NULL::bytea FROM listed
    UNION ALL
    SELECT scan, NULL, position, checksum, record FROM listed, LATERAL (
        SELECT position, checksum, record,
            sum(octet_length(record)) OVER (ORDER BY position {order} ROWS UNBOUNDED PRECEDING) AS bytes
        FROM {schema}.events WHERE store = _store AND position = ANY (positions)
    ) fetched
    WHERE bytes - octet_length(record) < _page_bytes;
END $$;
