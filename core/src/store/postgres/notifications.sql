-- Wakes the workers from within a transaction that no process of ours can follow with a NOTIFY of
-- its own. NOTIFY holds a server-wide lock until the commit is flushed, so concurrent transactions
-- skip it: a listener that receives the empty payload polls `writes` for a while. See `notifier.rs`.
CREATE FUNCTION notify_workers() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _store bigint := hashtextextended(current_schema()::text, 0);
BEGIN
    -- A transaction that has notified cannot be prepared for a two-phase commit.
    IF current_setting('max_prepared_transactions') <> '0' AND current_query() !~* '^\s*(commit|end)\M' THEN
        RETURN;
    END IF;
    IF pg_try_advisory_xact_lock(hashtextextended('notifier', _store)) THEN
        PERFORM pg_notify('staterail_' || to_hex(_store), '');
    END IF;
END $$;

-- A notification names a due run by its number.
CREATE FUNCTION load_numbered_run(_number bigint) RETURNS SETOF run_rows IN_PLPGSQL $$
BEGIN
    RETURN QUERY SELECT * FROM run_rows WHERE number = _number;
END $$;

-- The current snapshot, and then the run of each history entry that the snapshot `_cursor` did not
-- see. Unlike the feed, it waits for no open transaction. STABLE gives all its queries one snapshot.
CREATE FUNCTION list_changed_runs(_cursor text, _limit bigint) RETURNS SETOF text STABLE IN_PLPGSQL $$
DECLARE
    _snapshot pg_snapshot := nullif(_cursor, '')::pg_snapshot;
    _offset bigint := (SELECT feed_offset FROM staterail_format);
    _first_stamp bigint := pg_snapshot_xmax(_snapshot)::text::bigint + _offset;
    _open_stamps bigint[] := ARRAY(SELECT pg_snapshot_xip(_snapshot)::text::bigint + _offset);
BEGIN
    RETURN NEXT pg_current_snapshot()::text;
    RETURN QUERY SELECT (SELECT id::text COLLATE "default" FROM runs WHERE number = run) FROM (
        SELECT run FROM history WHERE stamp >= _first_stamp
        UNION ALL
        SELECT run FROM history WHERE stamp = ANY (_open_stamps)
        LIMIT _limit) entries;
END $$;
