-- The number of the topmost ancestor of `_run`, or null if there is no such run.
CREATE FUNCTION find_root_run(_run bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _root bigint;
    _parent text;
BEGIN
    SELECT number, parent INTO _run, _parent FROM runs WHERE number = _run;
    WHILE _run IS NOT NULL LOOP
        _root := _run;
        EXIT WHEN _parent IS NULL;
        SELECT number, parent INTO _run, _parent FROM runs WHERE id = _parent;
    END LOOP;
    RETURN _root;
END $$;

-- Several workers may write one stream. Its lock makes `seq` increase in commit order, so a reader
-- skips no row. Call this last: a transaction must wait for no other lock while it holds these.
CREATE FUNCTION append_frames(
    _runs bigint[], _keys text[], _expiries bigint[], _key_labels bytea[], _contents bytea[], _now bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _streams bigint[];
    _bucket integer;
BEGIN
    FOR i IN 1..cardinality(_runs) LOOP
        _streams[i] := find_root_run(_runs[i]);
    END LOOP;
    -- Buckets bound a transaction's share of the server's lock table.
    FOR _bucket IN SELECT DISTINCT hashint8(stream) & 255 FROM unnest(_streams) stream
                   WHERE stream IS NOT NULL ORDER BY 1
    LOOP
        PERFORM acquire_advisory_lock('stream ' || _bucket);
    END LOOP;
    FOR i IN 1..cardinality(_runs) LOOP
        CONTINUE WHEN _streams[i] IS NULL;
        INSERT INTO frames VALUES (
            _streams[i], greatest(_now * 1000, (SELECT max(seq) + 1 FROM frames WHERE stream = _streams[i])),
            _runs[i], _keys[i], _expiries[i], _key_labels[i], _contents[i])
        ON CONFLICT (run, key) DO NOTHING;
    END LOOP;
END $$;
