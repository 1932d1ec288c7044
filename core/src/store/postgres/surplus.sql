-- Permits for attempts that skip their queue, out of the capacity that no waiting run needs.

-- What remains of `_capacity` if each run that waits in the queue or partition `_name` gets its permits.
-- Negative if it does not cover them, or if over 1,024 wait, which bounds the cost.
CREATE FUNCTION count_surplus(_name text, _capacity bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- Having no limit is expressed as a concurrency of 2^32 - 1.
    IF _capacity > 2147483647 THEN RETURN _capacity; END IF;
    RETURN (SELECT CASE WHEN count(*) > 1024 THEN -1 ELSE _capacity - coalesce(sum(wants), 0) END
            FROM (SELECT wants FROM waits WHERE queue >= _name AND queue < _name || chr(11)
                  ORDER BY queue LIMIT greatest(least(_capacity, 1024), 0) + 1) queued);
END $$;

CREATE FUNCTION has_waiting_runs(_name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM waits WHERE queue >= _name AND queue < _name || chr(11) ORDER BY queue LIMIT 1;
    RETURN FOUND;
END $$;

CREATE FUNCTION count_unheld_permits(_name text, _concurrency bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT greatest(_concurrency - coalesce(sum(held), 0), 0) FROM permits WHERE queue = _name);
END $$;

-- The changes that have a `QueueGuard` that fails. Each distinct guard is evaluated once. It takes no
-- lock: the permits are counted already, and a run that is not in the queue yet cannot be overtaken.
CREATE FUNCTION find_overtaking_changes(_changes bigint[], _names text[], _concurrencies bigint[])
RETURNS SETOF bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT unnest(changes) FROM (
        SELECT name, concurrency, array_agg(change) AS changes
        FROM (SELECT unnest(_changes), unnest(_names), unnest(_concurrencies)) guards (change, name, concurrency)
        GROUP BY name, concurrency OFFSET 0) distinct_guards
    WHERE CASE WHEN has_waiting_runs(name) THEN count_surplus(name, count_unheld_permits(name, concurrency)) < 0 END;
END $$;

-- Grants up to `_queue_surplus` of the direct requests, charges their partitions, and returns their keys.
-- An empty key stands for no partition. The limits are those of one partition. The caller holds the
-- queue's advisory lock, and charges the queue.
CREATE FUNCTION grant_direct_requests(
    _worker bigint, _versions bigint[], _queue text, _now bigint, _queue_surplus bigint, _keys text[],
    _concurrency bigint, _rate_permits bigint, _period_ms bigint, _burst bigint, OUT _granted text[]
) LANGUAGE plpgsql AS $$
DECLARE
    _names text[];
    _counts bigint[];
BEGIN
    _granted := ARRAY(
        SELECT key FROM (
            SELECT key, unnest(indexes[:greatest(least(surplus, _queue_surplus, cardinality(indexes)), 0)]) AS index
            FROM (
                SELECT key, array_agg(index ORDER BY index) AS indexes,
                       CASE WHEN key <> '' THEN count_surplus(_queue || E'\n' || key, least(
                           count_unheld_permits(_queue || E'\n' || key, _concurrency),
                           CASE WHEN _rate_permits IS NOT NULL
                                THEN (load_next_slot(_queue || E'\n' || key, _now) = _now)::int * _burst END))
                       END AS surplus
                FROM unnest(_keys) WITH ORDINALITY requests (key, index) GROUP BY key OFFSET 0) partitions) allowed
        ORDER BY index LIMIT _queue_surplus);

    SELECT array_agg(_queue || E'\n' || key), array_agg(granted_count) INTO _names, _counts
    FROM (SELECT key, count(*) AS granted_count FROM unnest(_granted) key WHERE key <> '' GROUP BY key) partitions;
    IF _names IS NULL THEN RETURN; END IF;
    INSERT INTO permits SELECT unnest(_names), _worker, unnest(_counts)
    ON CONFLICT (queue, worker) DO UPDATE SET held = permits.held + excluded.held;
    IF _rate_permits IS NOT NULL THEN
        PERFORM consume_slots(name, _now, _now, granted_count, _rate_permits, _period_ms)
        FROM unnest(_names, _counts) partitions (name, granted_count);
        -- A partition's row of `rates` is deleted with an empty subqueue, so it needs one.
        PERFORM add_subqueue(name || E'\n0', (SELECT min(id) FROM unnest(_versions) id), _now)
        FROM (SELECT unnest(_names) COLLATE "C" ORDER BY 1) partitions (name) WHERE cardinality(_versions) > 0;
    END IF;
END $$;
