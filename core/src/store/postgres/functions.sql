-- Every write is one function call, so a client that freezes holds no lock, and a pooler may route
-- each call to another connection. Locks are acquired in one order: workers, then runs by number.
-- `routines.rs` expands IN_PLPGSQL to settings that last for the call. A function that only other
-- functions call inherits them, and starts faster without its own.
--
-- While an old snapshot is open, an index keeps an entry for each page that a row has been on, and a
-- scan for `key = value` visits them all. The entries of one key are in order of page, so a row that
-- is updated often is found with `BETWEEN value AND value ORDER BY key DESC LIMIT 1`, which starts at
-- the newest. With `=`, the planner would ignore the order.

CREATE FUNCTION millis(moment timestamptz) RETURNS bigint
RETURN floor(extract(epoch FROM moment) * 1000);

CREATE FUNCTION saturating_add(base bigint, addend numeric) RETURNS bigint
RETURN least(base + addend, 9223372036854775807);

CREATE FUNCTION is_live(status text) RETURNS boolean
RETURN status IN ('running', 'waiting', 'parked');

-- Makes this transaction durable before it is acknowledged, whatever the server's default. Returns true.
CREATE FUNCTION force_sync_commit() RETURNS boolean
RETURN CASE current_setting('synchronous_commit')
       WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END;

-- Makes this transaction durable, and notifies the processes that poll the sequence `writes`. Returns true.
CREATE FUNCTION signal_change() RETURNS boolean
RETURN force_sync_commit() AND nextval('writes') > 0;

-- Locks `_name` within this store until the transaction ends. Earlier releases use the same names.
CREATE FUNCTION acquire_advisory_lock(_name text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(_name, 'runs'::regclass::bigint));
END $$;

-- Returns whether the lease exists. If so, it cannot end before this transaction does.
CREATE FUNCTION lock_lease(_worker bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM workers WHERE id BETWEEN _worker AND _worker ORDER BY id DESC LIMIT 1 FOR KEY SHARE;
    RETURN FOUND;
END $$;

-- The `ctid` of a run's row. The planner inlines this, if it is called in a `FROM` clause.
CREATE FUNCTION locate_run(_number bigint) RETURNS SETOF tid STABLE BEGIN ATOMIC
    SELECT ctid FROM runs WHERE number BETWEEN _number AND _number ORDER BY number DESC LIMIT 1;
END;

-- Adds `_change` to the count of unowned runs in `_class`. Call it whenever `runs.owner` changes to
-- or from NULL. A trigger would slow every step.
CREATE FUNCTION adjust_unowned_count(_class bigint, _change bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _location tid;
BEGIN
    SELECT ctid INTO _location FROM resting WHERE class BETWEEN _class AND _class
    ORDER BY class DESC LIMIT 1 FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        UPDATE resting SET runs = runs + _change WHERE ctid = _location;
    ELSE
        INSERT INTO resting (class, runs) VALUES (_class, _change);
    END IF;
END $$;

-- Adds the unowned runs among `_runs` to their counts, or subtracts them if `_sign` is -1.
CREATE FUNCTION adjust_unowned_counts(_runs bigint[], _sign bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM adjust_unowned_count(class, _sign * count(*) FILTER (WHERE owner IS NULL))
    FROM runs WHERE number = ANY (_runs) GROUP BY class HAVING bool_or(owner IS NULL);
END $$;

-- Planning the view takes longer than reading from it, and a function keeps its plan.
CREATE FUNCTION load_run(_id text) RETURNS SETOF run_rows IN_PLPGSQL $$
DECLARE
    _number bigint := (SELECT number FROM runs WHERE id = _id);
BEGIN
    RETURN QUERY SELECT * FROM run_rows WHERE number = _number;
END $$;

CREATE FUNCTION list_newest_runs(_workflow text, _state text, _status text, _before bigint, _limit bigint)
RETURNS SETOF bigint ROWS 10 IN_PLPGSQL $$
DECLARE
    _classes bigint[] := ARRAY(
        SELECT classes.id FROM classes JOIN versions ON versions.id = version
        WHERE workflow = coalesce(_workflow, workflow) AND status = coalesce(_status, status)
          AND (_state IS NULL OR _state = ANY (string_to_array(states, E'\n'))));
BEGIN
    RETURN QUERY
    SELECT number FROM unnest(_classes) _class, LATERAL (
        SELECT number FROM runs WHERE (resting_class, number) < (_class, _before)
        AND resting_class >= _class ORDER BY resting_class DESC, number DESC LIMIT _limit) page
    UNION ALL
    SELECT _number FROM owned_runs() WHERE _number < _before AND _class = ANY (_classes)
    ORDER BY 1 DESC LIMIT _limit;
END $$;
