-- Starting a query costs about as much as writing a row, and a condition a twentieth of that. So
-- every query that a batch may not need is behind a condition.

-- Writes index entries, where a null value deletes one, and the state times of runs already written.
CREATE FUNCTION write_search_rows(
    _i_run bigint[], _i_index bigint[], _i_value bytea[], _s_run bigint[], _s_is_indexed bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _entry record;
BEGIN
    FOR _entry IN SELECT * FROM unnest(_i_run, _i_index, _i_value) i (run, index_id, value) WHERE value IS NULL
    LOOP
        DELETE FROM index_entries WHERE run = _entry.run AND index_id = _entry.index_id;
    END LOOP;
    INSERT INTO index_entries
    SELECT * FROM unnest(_i_run, _i_index, _i_value) i (run, index_id, value) WHERE value IS NOT NULL
    ON CONFLICT (run, index_id) DO UPDATE SET value = excluded.value;

    DELETE FROM state_times WHERE run = ANY (_s_run);
    INSERT INTO state_times SELECT number, class, coalesce(entered_at, updated) FROM runs
    WHERE number = ANY (ARRAY(SELECT run FROM unnest(_s_run, _s_is_indexed) s (run, is_indexed) WHERE is_indexed = 1));
END $$;

-- Applies a batch, or else writes no run and returns the changes whose guards fail, or one row of
-- nulls if the first four arguments, which are from `intern_classes`, are stale. Each further line
-- of parameters is a table, passed as one array for each column; `batch.rs` builds them. The arrays
-- of an empty table may be null.
CREATE FUNCTION commit_changes(
    _incarnation bigint, _feed_offset bigint, _classes bigint[], _versions bigint[],
    _unowned_deltas bigint[],
    _fence bigint[],
    _r_change bigint[], _r_number bigint[], _r_revision bigint[], _r_id text[], _r_parent text[],
        _r_class bigint[], _r_owner bigint[], _r_due bigint[], _r_timestamp bigint[], _r_checkpoint bytea[],
    _h_run bigint[], _h_seq bigint[], _h_bytes bytea[],
    _a_run bigint[], _a_key text[], _a_bytes bytea[],
    _p_run bigint[], _p_group bigint[], _p_index bigint[], _p_bytes bytea[],
    _g_run bigint[], _g_group bigint[],
    _consumed_message_ids bigint[],
    _requeued_runs bigint[],
    _w_run bigint[], _w_queue text[], _w_class bigint[], _w_since bigint[], _w_permits bigint[],
    _t_id bytea[], _t_kind bigint[], _t_parent bytea[], _t_bytes bytea[],
    _th_holder bytea[], _th_attachment bytea[],
    _rh_run bigint[], _rh_attachment bytea[],
    _m_receiver text[], _m_bytes bytea[], _m_reaches_ended bigint[],
    _r_entered bigint[],
    _i_run bigint[], _i_index bigint[], _i_value bytea[],
    _s_run bigint[], _s_is_indexed bigint[],
    _f_run bigint[], _f_key text[], _f_expires bigint[], _f_key_label bytea[], _f_bytes bytea[],
    _q_change bigint[], _q_name text[], _q_concurrency bigint[]
) RETURNS TABLE (change_index bigint, is_fenced boolean) IN_PLPGSQL $$
DECLARE
    _leases bigint[] := array_remove(_fence, NULL);
    _update_count bigint := cardinality(array_remove(_r_revision, 0));
    _row_count bigint;
    _receivers bigint[];
    _now bigint;
BEGIN
    WHILE cardinality(_leases) > 0 LOOP
        IF NOT lock_lease(_leases[1]) THEN
            RETURN QUERY SELECT unnest(array_positions(_fence, _leases[1]))::bigint, true;
            RETURN;
        END IF;
        _leases := array_remove(_leases, _leases[1]);
    END LOOP;
    IF _incarnation <> get_store_incarnation() THEN
        RETURN NEXT;
        RETURN;
    END IF;

    IF cardinality(_q_change) > 0 THEN
        RETURN QUERY SELECT find_overtaking_changes(_q_change, _q_name, _q_concurrency), false;
        IF FOUND THEN RETURN; END IF;
    END IF;

    -- The runs come in order of number, so only those that receive messages need locking beforehand.
    IF cardinality(_m_receiver) > 0 THEN
        PERFORM FROM runs
        WHERE number = ANY (_r_number || ARRAY(SELECT number FROM runs WHERE id = ANY (_m_receiver)))
        ORDER BY number FOR UPDATE;
    END IF;

    -- If another transaction moves a row meanwhile, the first pass only locks it.
    FOR _pass IN 1..2 LOOP
        EXIT WHEN coalesce(_update_count, 0) = 0;
        UPDATE runs
        SET revision = revision + 1, version = _versions[_r_class[i]], class = _classes[_r_class[i]],
            owner = _r_owner[i], due = _r_due[i], updated_at = _r_timestamp[i], crash_count = 0,
            checkpoint = _r_checkpoint[i], entered_at = coalesce(_r_entered[i], entered_at)
        FROM (SELECT generate_series(1, cardinality(_r_number))) indexes (i)
        WHERE ctid = (SELECT locate_run FROM locate_run(_r_number[i])) AND revision = _r_revision[i];
        GET DIAGNOSTICS _row_count = ROW_COUNT;
        _update_count := _update_count - _row_count;
    END LOOP;
    IF _update_count > 0 THEN
        RAISE serialization_failure USING MESSAGE = 'a run is at another revision';
    END IF;
    IF 0 = ANY (_r_revision) THEN
        INSERT INTO runs (number, revision, id, parent, version, class, owner, due, created, updated,
                          updated_at, checkpoint)
        SELECT _r_number[i], 1, _r_id[i], _r_parent[i], _versions[_r_class[i]], _classes[_r_class[i]],
               _r_owner[i], _r_due[i], _r_timestamp[i], _r_timestamp[i], _r_timestamp[i], _r_checkpoint[i]
        FROM (SELECT unnest(array_positions(_r_revision, 0))) indexes (i);
    END IF;

    IF 0 <> ANY (_unowned_deltas) THEN
        FOR i IN 1..cardinality(_unowned_deltas) LOOP
            CONTINUE WHEN _unowned_deltas[i] = 0;
            PERFORM adjust_unowned_count(_classes[i], _unowned_deltas[i]);
        END LOOP;
    END IF;

    -- The runs are locked by now, so these statements see every message. A new run has none.
    IF 0 < ANY (_r_revision) THEN
        PERFORM FROM letters WHERE run BETWEEN _r_number[1] AND _r_number[cardinality(_r_number)] LIMIT 1;
        IF FOUND THEN
            DELETE FROM letters WHERE id = ANY (_consumed_message_ids);
            _receivers := ARRAY(SELECT number FROM unnest(_r_number) number
                                WHERE (SELECT true FROM letters WHERE run = number LIMIT 1));
        END IF;
    END IF;

    IF cardinality(_h_run) > 0 THEN
        INSERT INTO history
        SELECT unnest(_h_run), unnest(_h_seq), unnest(_h_bytes), allocate_stamp(_feed_offset);
    END IF;
    IF cardinality(_a_run) > 0 THEN
        INSERT INTO answers SELECT * FROM unnest(_a_run, _a_key, _a_bytes)
        ON CONFLICT (run, key) DO UPDATE SET bytes = excluded.bytes;
    END IF;
    FOR i IN 1..coalesce(cardinality(_g_run), 0) LOOP
        DELETE FROM parts WHERE run = _g_run[i] AND part_group = _g_group[i];
    END LOOP;
    IF cardinality(_p_run) > 0 THEN
        INSERT INTO parts SELECT * FROM unnest(_p_run, _p_group, _p_index, _p_bytes);
    END IF;
    IF cardinality(_requeued_runs) > 0 THEN
        DELETE FROM waits WHERE run = ANY (_requeued_runs);
        INSERT INTO waits SELECT run, queue, _versions[class], since, wants
        FROM unnest(_w_run, _w_queue, _w_class, _w_since, _w_permits) w (run, queue, class, since, wants);
        PERFORM add_subqueue(queue, _versions[class], since)
        FROM unnest(_w_queue, _w_class, _w_since) w (queue, class, since) WHERE strpos(queue, E'\n') > 0;
    END IF;
    IF cardinality(_i_run) > 0 OR cardinality(_s_run) > 0 THEN
        PERFORM write_search_rows(_i_run, _i_index, _i_value, _s_run, _s_is_indexed);
    END IF;
    IF cardinality(_rh_run) > 0 THEN
        INSERT INTO attachments SELECT * FROM unnest(_t_id, _t_kind, _t_parent, _t_bytes) ORDER BY 1
        ON CONFLICT DO NOTHING;
        INSERT INTO attachment_holds SELECT * FROM unnest(_th_holder, _th_attachment)
        ON CONFLICT DO NOTHING;
        INSERT INTO run_holds SELECT * FROM unnest(_rh_run, _rh_attachment) ON CONFLICT DO NOTHING;
    END IF;
    IF cardinality(_m_receiver) > 0 THEN
        WITH delivered AS (
            INSERT INTO letters (run, bytes)
            SELECT number, bytes FROM unnest(_m_receiver, _m_bytes, _m_reaches_ended)
                                      m (receiver, bytes, reaches_ended), LATERAL (
                SELECT number FROM runs
                WHERE id = receiver
                  AND (reaches_ended = 1 OR (SELECT is_live(status) FROM classes WHERE id = class))
                FOR UPDATE) locked
            RETURNING run)
        SELECT _receivers || array_agg(DISTINCT run) INTO _receivers FROM delivered;
    END IF;
    IF cardinality(_receivers) > 0 THEN
        _now := millis(clock_timestamp());
        UPDATE runs SET due = least(due, _now), updated_at = coalesce(updated_at, updated)
        WHERE number = ANY (_receivers) AND (due IS NULL OR due > _now OR updated_at IS NULL);
    END IF;
    PERFORM signal_change();
    IF cardinality(_f_run) > 0 THEN
        PERFORM append_frames(_f_run, _f_key, _f_expires, _f_key_label, _f_bytes, millis(clock_timestamp()));
        -- Frames are no part of a run's state, so they alone do not wait for the disk.
        IF coalesce(cardinality(_r_number), 0) + coalesce(cardinality(_m_receiver), 0) = 0 THEN
            SET LOCAL synchronous_commit = off;
        END IF;
    END IF;

-- Guards seldom fail, so rolling back costs less than locking and checking each run first.
EXCEPTION WHEN serialization_failure OR unique_violation THEN
    RETURN QUERY SELECT change, false
    FROM unnest(_r_change, _r_number, _r_revision, _r_id) w (change, number, revision, id)
    WHERE revision <> coalesce((SELECT revision FROM runs WHERE number = w.number), 0)
       OR revision = 0 AND (SELECT true FROM runs WHERE id = w.id);
    IF NOT FOUND THEN RAISE; END IF;
END $$;

-- `commit_changes` for a batch that only updates one owned run and appends one entry, at half the
-- cost. It returns false, having written nothing, if that function has to decide the outcome.
CREATE FUNCTION commit_step(
    _incarnation bigint, _feed_offset bigint, _class bigint, _version bigint, _fence bigint,
    _number bigint, _revision bigint, _owner bigint, _due bigint, _timestamp bigint, _entered bigint,
    _checkpoint bytea, _seq bigint, _bytes bytea, _guarded_queue text
) RETURNS boolean IN_PLPGSQL $$
BEGIN
    IF NOT lock_lease(_fence) OR _incarnation <> get_store_incarnation()
       OR _guarded_queue IS NOT NULL AND has_waiting_runs(_guarded_queue) THEN
        RETURN false;
    END IF;
    -- A run that has a message has a due time.
    UPDATE runs
    SET revision = revision + 1, version = _version, class = _class,
        owner = _owner, due = _due, updated_at = _timestamp, crash_count = 0,
        checkpoint = _checkpoint, entered_at = coalesce(_entered, entered_at)
    WHERE ctid = (SELECT locate_run FROM locate_run(_number)) AND revision = _revision AND due IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF _owner IS NULL THEN
        PERFORM adjust_unowned_count(_class, 1);
    END IF;
    INSERT INTO history VALUES (_number, _seq, _bytes, allocate_stamp(_feed_offset));
    RETURN signal_change();
END $$;
