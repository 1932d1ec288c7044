-- Admission from a queue that has subqueues. `AdmitRequest` describes the order.
--
-- Commits add rows to `subqueues` without the queue's lock, and never wait for one: a commit either
-- share-locks a row, which keeps it from being deleted, or inserts a duplicate. So a subqueue is
-- updated by its name, and not by its ID.

CREATE FUNCTION add_subqueue(_name text, _version bigint, _enqueued_at bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    _parts text[] := string_to_array(_name, E'\n');
BEGIN
    PERFORM FROM subqueues WHERE name = _name AND version = _version LIMIT 1 FOR KEY SHARE SKIP LOCKED;
    IF FOUND THEN RETURN; END IF;
    INSERT INTO subqueues (name, version, queue, partition_name, priority, position)
    VALUES (_name, _version, _parts[1], _parts[1] || E'\n' || nullif(_parts[2], ''),
            coalesce(_parts[3]::bigint, 0), least(_enqueued_at, millis(clock_timestamp())) * 1000);
END $$;

-- Makes the stored permits of the worker's partitions equal `_counts`, unless its lease has ended.
-- `_names` is sorted.
CREATE FUNCTION record_partition_permits(_worker bigint, _queue text, _names text[], _counts bigint[])
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _stored_names text[];
    _stored_counts bigint[];
BEGIN
    SELECT coalesce(array_agg(queue ORDER BY queue COLLATE "C"), '{}'),
           coalesce(array_agg(held ORDER BY queue COLLATE "C"), '{}')
    INTO _stored_names, _stored_counts
    FROM permits WHERE worker = _worker AND starts_with(queue, _queue || E'\n');
    IF _stored_names = _names AND _stored_counts = _counts THEN RETURN; END IF;

    PERFORM FROM workers WHERE id = _worker FOR KEY SHARE;
    IF NOT FOUND THEN RETURN; END IF;
    DELETE FROM permits
    WHERE worker = _worker AND queue = ANY (ARRAY(SELECT unnest(_stored_names) EXCEPT SELECT unnest(_names)));
    INSERT INTO permits SELECT name, _worker, held FROM (
        SELECT * FROM unnest(_names, _counts) EXCEPT SELECT * FROM unnest(_stored_names, _stored_counts)
    ) changed (name, held)
    ON CONFLICT (queue, worker) DO UPDATE SET held = excluded.held;
    PERFORM signal_change();
END $$;

-- Makes new subqueues ready, and those whose rate allows a start. Returns whether more remain.
CREATE FUNCTION wake_subqueues(
    _queue text, _versions bigint[], _now bigint, _period_ms bigint, _aging_ms bigint, _max_count bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _woken_count bigint;
BEGIN
    -- Commits add no row for the entries under the queue's own name.
    PERFORM add_subqueue(_queue, _version, since) FROM unnest(_versions) _version, LATERAL (
        SELECT since FROM waits WHERE queue = _queue AND version = _version ORDER BY since LIMIT 1) earliest;
    -- A slot more than one period away is from before the clock or the rate was changed.
    UPDATE subqueues
    SET blocked_until = 0, position = position + (blocked_until = 1)::int * priority * _aging_ms * 1000
    WHERE id = ANY (ARRAY(
        (SELECT id FROM subqueues WHERE queue = _queue AND blocked_until BETWEEN 1 AND _now
         ORDER BY blocked_until, version, position LIMIT _max_count)
        UNION ALL
        SELECT id FROM subqueues
        WHERE queue = _queue AND blocked_until > saturating_add(_now, coalesce(_period_ms, 0))
        LIMIT _max_count));
    GET DIAGNOSTICS _woken_count = ROW_COUNT;
    RETURN _woken_count = _max_count;
END $$;

-- An empty subqueue stays until its partition's rate slot has passed, and is deleted with it.
CREATE FUNCTION block_or_delete_subqueue(
    _name text, _version bigint, _partition text, _has_rate boolean, _now bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _next_slot bigint := CASE WHEN _has_rate THEN load_next_slot(_partition, _now) END;
    _ids bigint[];
BEGIN
    IF _next_slot > _now THEN
        UPDATE subqueues SET blocked_until = _next_slot
        WHERE name = _name AND version = _version AND blocked_until + 0 = 0;
    ELSIF NOT EXISTS (SELECT FROM waits WHERE queue = _name AND version = _version) THEN
        _ids := ARRAY(SELECT id FROM subqueues WHERE name = _name AND version = _version FOR UPDATE SKIP LOCKED);
        -- This statement sees each commit that relied on the rows before they were locked.
        DELETE FROM subqueues WHERE id = ANY (_ids)
        AND NOT EXISTS (SELECT FROM waits WHERE queue = _name AND waits.version = _version);
        DELETE FROM rates WHERE queue = _partition;
    END IF;
END $$;

-- Grants up to `_capacity` permits, one in each turn, and removes their runs from the subqueues.
-- `_runs` and `_partitions` have an element for each permit. The limits are those of one partition.
CREATE FUNCTION grant_in_turns(
    _worker bigint, _versions bigint[], _limit bigint, _queue text, _now bigint, _capacity bigint,
    _concurrency bigint, _rate_permits bigint, _period_ms bigint, _burst bigint, _aging_ms bigint,
    _reservation_ttl_ms bigint, _max_turn_count bigint,
    OUT _runs bigint[], OUT _partitions text[], OUT _other_owners bigint[], OUT _retry_at bigint
) LANGUAGE plpgsql AS $$
DECLARE
    _cursor_position bigint := 0;
    _cursor_id bigint := 0;
    _subqueue record;
    _free_count bigint;
    _run bigint;
    _other_owner bigint;
    _is_reserved boolean;
    _admitted_count bigint := 0;
    _reserved_runs bigint[] := '{}';
    -- The subqueue of each permit, and the partition of each that was granted or reserved.
    _granted_names text[] := '{}';
    _taken text[] := '{}';
    _visited_ids bigint[] := '{}';
    _row record;
BEGIN
    _runs := '{}';
    _partitions := '{}';
    _other_owners := '{}';
    IF wake_subqueues(_queue, _versions, _now, _period_ms, _aging_ms, _max_turn_count) THEN
        _retry_at := 0;
    END IF;

    FOR _turn IN 0.._max_turn_count LOOP
        EXIT WHEN _capacity = 0;
        IF _turn = _max_turn_count THEN
            _retry_at := 0;
            EXIT;
        END IF;
        SELECT ready.* INTO _subqueue FROM unnest(_versions) _version, LATERAL (
            SELECT position, id, version, name, partition_name, held_count FROM subqueues, LATERAL (
                SELECT coalesce(sum(held), 0)::bigint AS held_count FROM permits
                WHERE permits.queue = partition_name) counted
            WHERE queue = _queue AND blocked_until = 0 AND version = _version
              AND (position, id) >= (_cursor_position, _cursor_id) AND held_count < _concurrency
            ORDER BY position, id LIMIT 1) ready
        ORDER BY position, id LIMIT 1;
        EXIT WHEN NOT FOUND;
        _visited_ids := _visited_ids || _subqueue.id;

        _free_count := 1;
        IF _subqueue.partition_name IS NOT NULL THEN
            _free_count := _concurrency - _subqueue.held_count;
            IF _rate_permits IS NOT NULL THEN
                _free_count := least(_free_count, (load_next_slot(_subqueue.partition_name, _now) = _now)::int * _burst);
            END IF;
            _free_count := _free_count - cardinality(array_positions(_taken, _subqueue.partition_name));
        END IF;
        SELECT run, nullif(owner, _worker) INTO _run, _other_owner
        FROM waits, LATERAL (SELECT owner FROM runs WHERE number = run OFFSET 0) owned
        WHERE _free_count > 0 AND queue = _subqueue.name AND version = _subqueue.version
          AND wants > 0 AND run <> ALL (_reserved_runs) AND (owner IS NULL OR NOT EXISTS (
              SELECT FROM reservations WHERE reservations.queue = _queue AND worker = owner
              AND _now NOT BETWEEN reserved_at AND reserved_at + _reservation_ttl_ms - 1))
        ORDER BY since, run LIMIT 1;
        _cursor_position := _subqueue.position;
        _cursor_id := _subqueue.id + (_run IS NULL)::int;
        CONTINUE WHEN _run IS NULL;

        _is_reserved := _other_owner IS NOT NULL;
        IF _is_reserved THEN
            _other_owners := _other_owners || _other_owner;
        ELSIF _run <> ALL (_runs) THEN
            EXIT WHEN _admitted_count = _limit;
            -- Waiting for runs out of order could deadlock, so a locked one keeps its turn for later.
            PERFORM FROM runs WHERE number = _run FOR UPDATE SKIP LOCKED;
            _is_reserved := NOT FOUND;
            IF _is_reserved THEN _retry_at := least(_retry_at, _now + 10); END IF;
        END IF;
        IF _is_reserved THEN
            _reserved_runs := _reserved_runs || _run;
        ELSE
            -- The run may have changed before it was locked.
            UPDATE waits SET wants = wants - 1
            WHERE run = _run AND queue = _subqueue.name AND version + 0 = _subqueue.version
              AND (SELECT coalesce(owner, _worker) = _worker FROM runs WHERE number = _run);
            CONTINUE WHEN NOT FOUND;
            UPDATE subqueues SET position = greatest(_subqueue.position, (_now + priority * _aging_ms) * 1000) + 1
            WHERE name = _subqueue.name AND version = _subqueue.version AND blocked_until + 0 = 0;
            _admitted_count := _admitted_count + (_run <> ALL (_runs))::int;
            _runs := _runs || _run;
            _partitions := array_append(_partitions, _subqueue.partition_name);
            _granted_names := array_append(_granted_names, _subqueue.name);
        END IF;
        _taken := array_append(_taken, _subqueue.partition_name);
        _capacity := _capacity - 1;
    END LOOP;

    FOR _row IN SELECT DISTINCT * FROM unnest(_runs, _granted_names) entries (number, name) LOOP
        DELETE FROM waits WHERE run = _row.number AND queue = _row.name;
    END LOOP;
    FOR _row IN SELECT name, count(*) AS granted_count FROM unnest(_partitions) name WHERE name IS NOT NULL GROUP BY name LOOP
        INSERT INTO permits VALUES (_row.name, _worker, _row.granted_count)
        ON CONFLICT (queue, worker) DO UPDATE SET held = permits.held + excluded.held;
        IF _rate_permits IS NOT NULL THEN
            PERFORM consume_slots(_row.name, _now, _now, _row.granted_count, _rate_permits, _period_ms);
        END IF;
    END LOOP;
    FOR _row IN SELECT name, version, partition_name FROM subqueues WHERE id = ANY (_visited_ids) LOOP
        PERFORM block_or_delete_subqueue(_row.name, _row.version, _row.partition_name, _rate_permits IS NOT NULL, _now);
    END LOOP;
    _retry_at := least(_retry_at, (SELECT min(blocked_until) FROM subqueues WHERE queue = _queue AND blocked_until > 1));
END $$;
