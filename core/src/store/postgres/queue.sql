-- The start of a queue's or a partition's next free rate slot. The caller holds the queue's advisory lock.
CREATE FUNCTION load_next_slot(_queue text, _now bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- If the clock was stepped back since the last update, the slot moves back with it.
    UPDATE rates SET next_free = next_free - (updated_at - _now), updated_at = _now
    WHERE queue = _queue AND updated_at > _now;
    RETURN greatest((SELECT next_free FROM rates WHERE queue = _queue), _now);
END $$;

-- Takes `_count` slots from `_slot` on, and returns the start of the next free one.
CREATE FUNCTION consume_slots(
    _queue text, _now bigint, _slot bigint, _count bigint, _permits bigint, _period_ms bigint,
    OUT _next_slot bigint
) LANGUAGE plpgsql AS $$
BEGIN
    _next_slot := saturating_add(_slot, ceil(_count::numeric * _period_ms / _permits));
    INSERT INTO rates (queue, next_free, updated_at) VALUES (_queue, _next_slot, _now)
    ON CONFLICT (queue) DO UPDATE SET next_free = _next_slot, updated_at = _now;
END $$;

CREATE FUNCTION reserve_rate(_queue text, _permits bigint, _period_ms bigint) RETURNS bigint
IN_PLPGSQL $$
DECLARE
    _now bigint;
    _slot bigint;
BEGIN
    PERFORM acquire_advisory_lock('queue ' || split_part(_queue, E'\n', 1));
    _now := millis(clock_timestamp());
    _slot := load_next_slot(_queue, _now);
    PERFORM consume_slots(_queue, _now, _slot, 1, _permits, _period_ms);
    RETURN _slot - _now;
END $$;

-- The first row has no run: `_count` is the number of runs that still wait, and `_keys` has a line for
-- each direct request that is granted. In each of the others, `_count` is a run's permits, and `_keys` has
-- a line for each that is of a partition. With no rate limit, `_rate_permits` is null.
CREATE FUNCTION admit_runs(
    _worker bigint, _workflow text[], _graph bigint[], _schema bigint[], _limit bigint,
    _claim_ttl_ms bigint, _queue text, _permits_held bigint, _concurrency bigint,
    _rate_permits bigint, _period_ms bigint, _burst bigint,
    _partition_concurrency bigint, _partition_rate_permits bigint, _partition_period_ms bigint,
    _partition_burst bigint, _priority_aging_ms bigint,
    _reservation_ttl_ms bigint, _max_waiting_count bigint, _max_turn_count bigint,
    _held_partitions text[], _held_counts bigint[], _direct_keys text[]
) RETURNS TABLE (_retry_at bigint, _count bigint, _keys text, _is_saturated boolean, run run_rows) IN_PLPGSQL $$
DECLARE
    _now bigint;
    _versions bigint[];
    _next_slot bigint;
    _capacity bigint;
    _surplus bigint;
    _direct_permits text[];
    _recorded_permits bigint;
    -- The first waiters that this worker may claim, and the queue position of the last of them.
    _candidates bigint[];
    _last_position bigint[];
    _waiter record;
    _other_owners bigint[] := '{}';
    _share bigint;
    _granted_count bigint := 0;
    _admitted bigint[] := '{}';
    _shares bigint[] := '{}';
    _share_keys text[];
    _has_subqueues boolean := EXISTS (SELECT FROM subqueues WHERE queue = _queue);
    _takes_turns boolean;
    _grants record;
BEGIN
    IF _permits_held = 0 AND cardinality(_direct_keys) = 0 AND NOT _has_subqueues
       AND NOT EXISTS (SELECT FROM waits WHERE queue = _queue)
       AND NOT EXISTS (SELECT FROM permits WHERE queue = _queue AND worker = _worker AND held > 0) THEN
        RETURN;
    END IF;
    PERFORM acquire_advisory_lock('queue ' || _queue);
    PERFORM FROM workers WHERE id = _worker;
    IF NOT FOUND THEN RETURN; END IF;

    _now := millis(clock_timestamp());
    SELECT greatest(_concurrency - _permits_held - coalesce(sum(held) FILTER (WHERE worker <> _worker), 0), 0),
           coalesce(sum(held) FILTER (WHERE worker = _worker), 0)
    INTO _capacity, _recorded_permits FROM permits WHERE queue = _queue;
    IF _rate_permits IS NOT NULL THEN
        _next_slot := load_next_slot(_queue, _now);
        _capacity := least(_capacity, CASE WHEN _next_slot = _now THEN _burst ELSE 0 END);
    END IF;
    _surplus := _capacity;
    IF _permits_held > 0 OR _recorded_permits > 0 THEN
        PERFORM record_partition_permits(_worker, _queue, _held_partitions, _held_counts);
    END IF;
    _takes_turns := _has_subqueues AND least(_limit, _capacity) > 0;
    IF least(_limit, _capacity) > 0 AND NOT _takes_turns THEN
        _versions := find_version_ids(_workflow, _graph, _schema);
        SELECT array_agg(number), max(ARRAY[since, number]) INTO _candidates, _last_position FROM (
            SELECT since, number FROM unnest(_versions) _version, LATERAL (
                SELECT since, waits.run AS number FROM waits
                WHERE queue = _queue AND version = _version
                  AND (SELECT coalesce(owner, _worker) = _worker FROM runs WHERE runs.number = waits.run)
                ORDER BY 1, 2 LIMIT least(_limit, _capacity)) queued
            ORDER BY since, number LIMIT least(_limit, _capacity)) earliest;
    END IF;

    IF _candidates IS NOT NULL OR _takes_turns OR _recorded_permits <> _permits_held
       OR cardinality(_direct_keys) > 0 THEN
        PERFORM FROM workers WHERE id = _worker FOR KEY SHARE;
        IF NOT FOUND THEN RETURN; END IF;
    END IF;
    IF _limit > 0 THEN
        DELETE FROM reservations WHERE queue = _queue AND worker = _worker;
    END IF;
    IF _candidates IS NOT NULL THEN
        PERFORM FROM runs WHERE number = ANY (_candidates) ORDER BY number FOR UPDATE;
        -- This reads the candidates again, since one may have changed before it was locked, along
        -- with the other workers' waiters ahead of them.
        FOR _waiter IN
            SELECT number, wants, (SELECT owner FROM runs WHERE runs.number = queued.number)
            FROM unnest(_versions) _version, LATERAL (
                SELECT since, waits.run AS number, wants FROM waits
                WHERE queue = _queue AND version = _version
                  AND (since, waits.run) <= (_last_position[1], _last_position[2]) OFFSET 0) queued
            ORDER BY since, number
        LOOP
            _share := least(_waiter.wants, _capacity);
            IF _waiter.owner <> _worker THEN
                CONTINUE WHEN EXISTS (
                    SELECT FROM reservations WHERE queue = _queue AND worker = _waiter.owner
                    AND _now NOT BETWEEN reserved_at AND reserved_at + _reservation_ttl_ms - 1);
                _other_owners := _other_owners || _waiter.owner;
            ELSE
                CONTINUE WHEN _share = 0 OR _waiter.number <> ALL (_candidates);
                _admitted := _admitted || _waiter.number;
                _shares := _shares || _share;
                _granted_count := _granted_count + _share;
            END IF;
            _capacity := _capacity - _share;
        END LOOP;
        IF _capacity > 0 THEN _other_owners := '{}'; END IF;
        DELETE FROM waits WHERE waits.run = ANY (_admitted) AND queue = _queue;
    ELSIF _takes_turns THEN
        _grants := grant_in_turns(
            _worker, find_version_ids(_workflow, _graph, _schema), _limit, _queue, _now, _capacity,
            _partition_concurrency, _partition_rate_permits, _partition_period_ms, _partition_burst,
            _priority_aging_ms, _reservation_ttl_ms, _max_turn_count);
        _other_owners := _grants._other_owners;
        _retry_at := _grants._retry_at;
        _granted_count := cardinality(_grants._runs);
        SELECT coalesce(array_agg(number ORDER BY first_turn), '{}'), array_agg(share ORDER BY first_turn),
               array_agg(keys ORDER BY first_turn)
        INTO _admitted, _shares, _share_keys FROM (
            SELECT number, min(turn) AS first_turn, count(*) AS share,
                   string_agg(split_part(name, E'\n', 2), E'\n' ORDER BY turn) AS keys
            FROM unnest(_grants._runs, _grants._partitions) WITH ORDINALITY granted (number, name, turn)
            GROUP BY number) shares;
    END IF;
    IF cardinality(_other_owners) > 0 THEN
        INSERT INTO reservations SELECT DISTINCT _queue, unnest(_other_owners), _now ON CONFLICT DO NOTHING;
        _retry_at := least(_retry_at, (SELECT min(reserved_at) + _reservation_ttl_ms FROM reservations
                                       WHERE queue = _queue AND worker = ANY (_other_owners)));
    END IF;

    IF _granted_count > 0 THEN
        PERFORM adjust_unowned_counts(_admitted, -1);
        UPDATE runs SET revision = revision + 1, owner = _worker, due = saturating_add(_now, _claim_ttl_ms)
        WHERE number = ANY (_admitted);
    END IF;

    -- The range covers the subqueues' names.
    _count := (SELECT count(*) FROM (SELECT FROM waits WHERE queue >= _queue AND queue < _queue || chr(11)
                                     ORDER BY queue LIMIT _max_waiting_count) queued);
    _surplus := _surplus - _granted_count;
    IF _count > 0 THEN
        _surplus := CASE WHEN cardinality(_admitted) < _limit THEN count_surplus(_queue, _surplus) ELSE 0 END;
        _is_saturated := _surplus <= 0;
    END IF;
    IF cardinality(_direct_keys) > 0 AND _surplus > 0 THEN
        _direct_permits := grant_direct_requests(
            _worker, find_version_ids(_workflow, _graph, _schema), _queue, _now, _surplus, _direct_keys,
            _partition_concurrency, _partition_rate_permits, _partition_period_ms, _partition_burst);
        _granted_count := _granted_count + cardinality(_direct_permits);
        _keys := (SELECT string_agg(key || E'\n', '') FROM unnest(_direct_permits) key);
    END IF;

    IF _granted_count > 0 AND _rate_permits IS NOT NULL THEN
        _next_slot := consume_slots(_queue, _now, _now, _granted_count, _rate_permits, _period_ms);
    END IF;
    IF _granted_count > 0 OR _recorded_permits <> _permits_held THEN
        INSERT INTO permits VALUES (_queue, _worker, _permits_held + _granted_count)
        ON CONFLICT (queue, worker) DO UPDATE SET held = excluded.held;
        PERFORM signal_change();
    END IF;

    _retry_at := CASE WHEN _count = 0 THEN NULL WHEN _next_slot > _now THEN _next_slot ELSE _retry_at END;
    RETURN NEXT;
    IF cardinality(_admitted) > 0 THEN
        RETURN QUERY SELECT NULL::bigint, share, keys, false, admitted_run
        FROM unnest(_admitted, _shares, _share_keys) admitted (run_number, share, keys), LATERAL (
            SELECT run_rows AS admitted_run FROM run_rows WHERE number = run_number OFFSET 0) loaded;
    END IF;
END $$;
