-- The attachments that a run holds, directly or through others. `OFFSET 0` keeps each lookup an
-- index scan. As a join, it would read every hold in the store for each entry of a log.
CREATE FUNCTION list_held_attachments(_run bigint) RETURNS SETOF bytea LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY
    WITH RECURSIVE held (target) AS (
        SELECT attachment FROM run_holds WHERE run = _run
        UNION
        SELECT attachment FROM held, LATERAL (
            SELECT attachment FROM attachment_holds WHERE holder = target OFFSET 0) holds)
    SELECT target FROM held;
END $$;

CREATE FUNCTION find_held_attachments(_run bigint, _ids bytea[]) RETURNS SETOF bytea IN_PLPGSQL $$
BEGIN
    -- Usually the run holds each one directly, and its other attachments need not be read.
    IF (SELECT count(*) FROM run_holds WHERE run = _run AND attachment = ANY (_ids)) = cardinality(_ids) THEN
        RETURN QUERY SELECT unnest(_ids);
    ELSE
        RETURN QUERY SELECT unnest(_ids) INTERSECT SELECT list_held_attachments(_run);
    END IF;
END $$;

CREATE FUNCTION list_run_secrets(_run bigint) RETURNS SETOF bytea IN_PLPGSQL $$
BEGIN
    RETURN QUERY SELECT target FROM list_held_attachments(_run) target
    WHERE (SELECT kind = 2 AND length(bytes) > 0 FROM attachments WHERE id = target)
    ORDER BY target;
END $$;

CREATE FUNCTION rewrite_secrets(_ids bytea[], _contents bytea[]) RETURNS void IN_PLPGSQL $$
DECLARE
    _secret record;
BEGIN
    FOR _secret IN SELECT * FROM unnest(_ids, _contents) s (id, bytes) ORDER BY id LOOP
        UPDATE attachments SET bytes = _secret.bytes
        WHERE id = _secret.id AND kind = 2 AND length(bytes) > 0;
    END LOOP;
    PERFORM force_sync_commit();
END $$;
