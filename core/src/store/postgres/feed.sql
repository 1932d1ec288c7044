-- `history.stamp` orders the feed. It is the writing transaction's ID plus `feed_offset`.
--
-- A dump that is restored on another server keeps its stamps, but that server's transaction IDs
-- may be lower. That shows as a stamp that no finished transaction can have written.

CREATE FUNCTION allocate_stamp(_feed_offset bigint) RETURNS bigint
RETURN pg_current_xact_id()::text::bigint + _feed_offset;

-- Returns `feed_offset`, which then holds for the store's incarnation. After a restore, it first raises it.
CREATE FUNCTION reconcile_feed_offset() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _offset bigint;
    _last_stamp bigint;
    _xmax bigint;
BEGIN
    SELECT feed_offset, (SELECT max(stamp) FROM history),
           pg_snapshot_xmax(pg_current_snapshot())::text::bigint
    INTO _offset, _last_stamp, _xmax FROM staterail_format;
    -- An application's transaction also sees the entries of its earlier commands.
    IF _last_stamp >= _xmax + _offset AND _last_stamp <> allocate_stamp(_offset) THEN
        -- The gap also passes the cursors that readers got from the previous server.
        UPDATE staterail_format SET feed_offset = _last_stamp + (1::bigint << 40)
        WHERE feed_offset = _offset;
        _offset := (SELECT feed_offset FROM staterail_format);
    END IF;
    RETURN _offset;
END $$;

-- The lowest stamp that a commit may yet have. Of the open transactions, only those that write to
-- this store count: another application's may be hours old.
CREATE FUNCTION get_feed_end() RETURNS bigint IN_PLPGSQL $$
DECLARE
    _snapshot pg_snapshot;
    _offset bigint;
    _last_stamp bigint;
    _xmax bigint;
BEGIN
    SELECT pg_current_snapshot(), feed_offset, (SELECT max(stamp) FROM history)
    INTO _snapshot, _offset, _last_stamp FROM staterail_format;
    _xmax := pg_snapshot_xmax(_snapshot)::text::bigint;
    IF _last_stamp >= _xmax + _offset THEN
        RETURN _last_stamp + 1;
    END IF;
    RETURN _offset + least(_xmax, (
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
        SELECT min(open_id::text::bigint) FROM pg_snapshot_xip(_snapshot) open_id
        JOIN locks owner ON owner.transactionid = open_id::xid AND owner.mode = 'ExclusiveLock'
        JOIN locks held ON held.virtualtransaction = owner.virtualtransaction
        WHERE held.mode IN ('RowShareLock', 'RowExclusiveLock') AND held.relation IN (
            'versions'::regclass, 'classes'::regclass, 'workers'::regclass, 'runs'::regclass)));
END $$;
