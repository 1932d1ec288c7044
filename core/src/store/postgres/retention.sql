-- A deletion makes its rows unreachable in one transaction, and lists them in `garbage`.
-- `collect_garbage` then deletes them, at most about `_max_bytes` in each transaction.

-- Returns whether garbage may remain.
CREATE FUNCTION collect_garbage(_max_bytes bigint) RETURNS boolean IN_PLPGSQL $$
DECLARE
    _row_overhead_bytes CONSTANT bigint := 256;
    _run record;
    _row record;
    _attachment bytea;
    _size bigint;
BEGIN
    -- Two concurrent collections would each leave a shared attachment to the other.
    PERFORM acquire_advisory_lock('remove');
    PERFORM force_sync_commit();
    -- `first_seq` is null if the run is deleted, and otherwise its history was trimmed.
    FOR _run IN SELECT run AS number, (SELECT first_seq FROM runs WHERE runs.number = run)
                FROM garbage WHERE run IS NOT NULL
    LOOP
        FOR _row IN SELECT ctid, length(bytes) AS size FROM history
                    WHERE run = _run.number AND seq < coalesce(_run.first_seq, 9223372036854775807)
        LOOP
            IF _max_bytes <= 0 THEN RETURN true; END IF;
            DELETE FROM history WHERE ctid = _row.ctid;
            _max_bytes := _max_bytes - _row.size - _row_overhead_bytes;
        END LOOP;
        IF _run.first_seq IS NULL THEN
            FOR _row IN SELECT ctid, length(bytes) AS size FROM answers WHERE run = _run.number LOOP
                IF _max_bytes <= 0 THEN RETURN true; END IF;
                DELETE FROM answers WHERE ctid = _row.ctid;
                _max_bytes := _max_bytes - _row.size - _row_overhead_bytes;
            END LOOP;
            FOR _row IN SELECT ctid, length(bytes) AS size FROM parts WHERE run = _run.number LOOP
                IF _max_bytes <= 0 THEN RETURN true; END IF;
                DELETE FROM parts WHERE ctid = _row.ctid;
                _max_bytes := _max_bytes - _row.size - _row_overhead_bytes;
            END LOOP;
            FOR _row IN SELECT ctid, length(bytes) AS size FROM frames WHERE run = _run.number LOOP
                IF _max_bytes <= 0 THEN RETURN true; END IF;
                DELETE FROM frames WHERE ctid = _row.ctid;
                _max_bytes := _max_bytes - _row.size - _row_overhead_bytes;
            END LOOP;
            FOR _row IN SELECT ctid, attachment FROM run_holds WHERE run = _run.number LOOP
                IF _max_bytes <= 0 THEN RETURN true; END IF;
                DELETE FROM run_holds WHERE ctid = _row.ctid;
                INSERT INTO garbage (attachment) VALUES (_row.attachment) ON CONFLICT DO NOTHING;
                _max_bytes := _max_bytes - _row_overhead_bytes;
            END LOOP;
        END IF;
        DELETE FROM garbage WHERE run = _run.number;
    END LOOP;

    -- Deleting an attachment releases those that it holds, for the next pass.
    LOOP
        FOR _attachment IN SELECT attachment FROM garbage WHERE attachment IS NOT NULL LOOP
            IF _max_bytes <= 0 THEN RETURN true; END IF;
            DELETE FROM garbage WHERE attachment = _attachment;
            DELETE FROM attachments WHERE id = _attachment
            AND (SELECT true FROM run_holds WHERE attachment = id LIMIT 1) IS NULL
            AND (SELECT true FROM attachment_holds WHERE attachment = id LIMIT 1) IS NULL
            RETURNING length(bytes) INTO _size;
            IF FOUND THEN
                WITH released AS (DELETE FROM attachment_holds WHERE holder = _attachment RETURNING attachment)
                INSERT INTO garbage (attachment) SELECT attachment FROM released ON CONFLICT DO NOTHING;
            END IF;
            -- Each pass also scans the dead rows of the passes before it, so a transaction makes few.
            _max_bytes := _max_bytes - coalesce(_size, 0) - 16 * _row_overhead_bytes;
        END LOOP;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN false;
END $$;

-- Processes the first `_processed_count` of `_runs`.
CREATE FUNCTION delete_runs(
    _runs bigint[], _max_bytes bigint,
    OUT _processed_count bigint, OUT _deleted_count bigint, OUT _has_garbage boolean
) IN_PLPGSQL $$
DECLARE
    _number bigint;
    _parent record;
BEGIN
    PERFORM acquire_advisory_lock('remove');
    _processed_count := 0;
    FOREACH _number IN ARRAY _runs LOOP
        _processed_count := _processed_count + 1;
        _max_bytes := _max_bytes - 1024 - coalesce((SELECT length(checkpoint) FROM runs WHERE number = _number), 0);
        EXIT WHEN _max_bytes <= 0;
    END LOOP;
    _runs := ARRAY(
        SELECT number FROM runs this
        WHERE number = ANY (_runs[:_processed_count]) AND owner IS NULL AND due IS NULL
          AND NOT (SELECT bool_or((SELECT is_live(status) FROM classes WHERE id = related.class))
                   FROM runs related WHERE related.id = ANY (ARRAY[this.id, this.parent]))
        ORDER BY number FOR UPDATE);
    DELETE FROM waits WHERE run = ANY (_runs);
    DELETE FROM index_entries WHERE run = ANY (_runs);
    DELETE FROM state_times WHERE run = ANY (_runs);
    PERFORM adjust_unowned_counts(_runs, -1);
    -- The ranges are those of `CHILD_ID_BOUNDS`.
    FOR _parent IN DELETE FROM runs WHERE number = ANY (_runs) RETURNING id, id || '~~' || number AS archived_id
    LOOP
        UPDATE runs SET parent = _parent.archived_id
        WHERE id >= _parent.id || '~' AND id < _parent.id || '~~' AND parent = _parent.id;
        UPDATE runs SET parent = _parent.archived_id
        WHERE id >= _parent.id || '~' || chr(127) AND id < _parent.id || chr(127) AND parent = _parent.id;
    END LOOP;
    INSERT INTO garbage (run) SELECT unnest(_runs) ON CONFLICT DO NOTHING;
    _deleted_count := cardinality(_runs);
    _has_garbage := collect_garbage(_max_bytes);
END $$;

CREATE FUNCTION trim_run_history(
    _run bigint, _before_seq bigint, _max_bytes bigint,
    OUT _deleted_count bigint, OUT _has_garbage boolean
) IN_PLPGSQL $$
DECLARE
    _first_seq bigint;
BEGIN
    PERFORM acquire_advisory_lock('remove');
    SELECT greatest(first_seq, (SELECT min(seq) FROM history WHERE run = _run)),
           least(_before_seq, coalesce((SELECT max(seq) FROM history WHERE run = _run), 0))
    INTO _first_seq, _before_seq FROM runs WHERE number = _run;
    _deleted_count := greatest(_before_seq - _first_seq, 0);
    IF _deleted_count > 0 THEN
        UPDATE runs SET first_seq = _before_seq WHERE number = _run;
        INSERT INTO garbage (run) VALUES (_run) ON CONFLICT DO NOTHING;
    END IF;
    _has_garbage := collect_garbage(_max_bytes);
END $$;
