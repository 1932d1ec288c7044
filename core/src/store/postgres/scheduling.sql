CREATE FUNCTION register_worker(_name text, _lease_ttl_ms bigint, _versions bytea, OUT _worker bigint)
IN_PLPGSQL $$
BEGIN
    INSERT INTO workers (name, expires, lease, serves, format)
    VALUES (_name, saturating_add(millis(clock_timestamp()), _lease_ttl_ms), _lease_ttl_ms, _versions, 3)
    RETURNING id INTO _worker;
    PERFORM force_sync_commit();
END $$;

CREATE FUNCTION renew_lease(_worker bigint, _lease_ttl_ms bigint, OUT _is_renewed boolean) IN_PLPGSQL $$
BEGIN
    UPDATE workers
    SET expires = saturating_add(millis(clock_timestamp()), _lease_ttl_ms), lease = _lease_ttl_ms
    WHERE id = _worker;
    _is_renewed := FOUND;
    PERFORM force_sync_commit();
END $$;

-- The caller has locked `_runs`, each of which has an owner.
CREATE FUNCTION release_runs(_runs bigint[], _crash_increment bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runs SET owner = NULL, due = millis(clock_timestamp()), revision = revision + 1,
                    crash_count = crash_count + _crash_increment
    WHERE number = ANY (_runs);
    PERFORM adjust_unowned_counts(_runs, 1);
    PERFORM signal_change();
    IF cardinality(_runs) > 0 THEN PERFORM notify_workers(); END IF;
END $$;

CREATE FUNCTION deregister_worker(_worker bigint, _crash_increment bigint) RETURNS void IN_PLPGSQL $$
BEGIN
    -- This waits for the worker's commits in flight, and the next statements see them.
    DELETE FROM workers WHERE id = _worker;
    DELETE FROM permits WHERE worker = _worker;
    DELETE FROM reservations WHERE worker = _worker;
    PERFORM release_runs(
        ARRAY(SELECT number FROM runs WHERE owner = _worker ORDER BY number FOR UPDATE),
        _crash_increment);
END $$;

-- Releases the runs that workers other than `_worker` can no longer process.
CREATE FUNCTION release_abandoned_runs(_worker bigint, _overdue_before bigint, _connected_ms bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _now bigint := millis(clock_timestamp());
    _started_at bigint := millis(pg_postmaster_start_time());
    _other record;
    _runs bigint[];
BEGIN
    FOR _other IN SELECT id, format, expires, lease FROM workers WHERE id <> _worker ORDER BY id LOOP
        IF _other.expires > saturating_add(millis(clock_timestamp()), _other.lease) THEN
            -- The clock was stepped back after the last renewal.
            UPDATE workers SET expires = saturating_add(millis(clock_timestamp()), lease)
            WHERE id = (SELECT id FROM workers WHERE id = _other.id FOR NO KEY UPDATE SKIP LOCKED);
        -- No worker could renew while the server was down, so a restart extends each lease by its TTL.
        ELSIF _other.expires < least(_now, _overdue_before) AND _other.lease <= _connected_ms
              AND _now NOT BETWEEN _started_at AND saturating_add(_started_at, _other.lease) THEN
            PERFORM FROM workers WHERE id = _other.id AND expires = _other.expires FOR UPDATE SKIP LOCKED;
            IF FOUND THEN PERFORM deregister_worker(_other.id, 1); END IF;
        ELSIF _other.format = 2 THEN
            -- A worker of format 2 cannot write a run that a later format has written.
            _runs := ARRAY(SELECT number FROM runs WHERE owner = _other.id AND updated_at IS NOT NULL
                           FOR UPDATE SKIP LOCKED);
            IF cardinality(_runs) > 0 THEN PERFORM release_runs(_runs, 0); END IF;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION find_version_ids(_workflow text[], _graph bigint[], _schema bigint[])
RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM versions
                 WHERE (workflow, graph, schema) IN (SELECT * FROM unnest(_workflow, _graph, _schema)));
END $$;

CREATE FUNCTION find_next_due_at(_versions bigint[], _min_due_at bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT min(due) FROM unnest(_versions) _version, LATERAL (
        SELECT due FROM runs WHERE version = _version AND owner IS NULL AND due >= _min_due_at
        ORDER BY due LIMIT 1) earliest);
END $$;

-- A running total of the dead entries that this session has read in the indexes of due times.
-- It refers to them by name, since `REINDEX CONCURRENTLY` changes their OIDs.
CREATE FUNCTION count_dead_due_entries() RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_stat_get_xact_tuples_returned('runs_due'::regclass)
         - pg_stat_get_xact_tuples_fetched('runs_due'::regclass)
         + pg_stat_get_xact_tuples_returned('runs_owned'::regclass)
         - pg_stat_get_xact_tuples_fetched('runs_owned'::regclass)
$$;

-- The first row has no run, and each of the others only a run. For `_min_due_at` and
-- `_dead_entry_count`, see `claim_window.rs`.
CREATE FUNCTION claim_runs(
    _worker bigint, _workflow text[], _graph bigint[], _schema bigint[], _limit bigint,
    _claim_ttl_ms bigint, _overdue_before bigint, _connected_ms bigint, _min_due_at bigint DEFAULT 0
) RETURNS TABLE (_next_due_at bigint, _dead_entry_count bigint, run run_rows) IN_PLPGSQL $$
DECLARE
    _now bigint;
    _versions bigint[] := find_version_ids(_workflow, _graph, _schema);
    _claimed bigint[] := '{}';
    _number bigint;
    _previous_dead_count bigint := count_dead_due_entries();
BEGIN
    PERFORM release_abandoned_runs(_worker, _overdue_before, _connected_ms);
    PERFORM FROM workers WHERE id = _worker;
    IF NOT FOUND THEN RETURN; END IF;
    _now := millis(clock_timestamp());
    _next_due_at := find_next_due_at(_versions, _min_due_at);

    -- A row lock is a write, so take none unless a run is due.
    IF _limit > 0 AND _next_due_at <= _now
       OR EXISTS (SELECT FROM runs WHERE owner = _worker AND due BETWEEN _min_due_at AND _now) THEN
        IF NOT lock_lease(_worker) THEN RETURN; END IF;
        _claimed := ARRAY(SELECT number FROM runs WHERE owner = _worker AND due BETWEEN _min_due_at AND _now
                          ORDER BY number FOR UPDATE);
        _claimed := _claimed || ARRAY(
            SELECT number FROM unnest(_versions) _version, LATERAL (
                SELECT due, number FROM runs
                WHERE version = _version AND owner IS NULL AND due BETWEEN _min_due_at AND _now
                ORDER BY due, number LIMIT _limit FOR UPDATE SKIP LOCKED) ready
            ORDER BY due, number LIMIT _limit);
        PERFORM adjust_unowned_counts(_claimed, -1);
        UPDATE runs SET revision = revision + (owner IS NULL)::int, owner = _worker,
                        due = saturating_add(_now, _claim_ttl_ms)
        WHERE number = ANY (_claimed);
        _next_due_at := find_next_due_at(_versions, _min_due_at);
        PERFORM force_sync_commit();
    END IF;

    _dead_entry_count := count_dead_due_entries() - _previous_dead_count;
    RETURN NEXT;
    FOREACH _number IN ARRAY _claimed LOOP
        RETURN QUERY SELECT NULL::bigint, NULL::bigint, run_rows FROM run_rows WHERE number = _number;
    END LOOP;
END $$;
