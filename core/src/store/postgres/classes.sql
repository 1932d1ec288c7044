-- A client caches what `intern_classes` returns, which saves each commit several queries. See
-- `class_cache.rs`.

-- Changes whenever a cached value may have become wrong: after a failover or a restart, which can
-- lose the latest classes, and after a restore or an import, which replaces them.
CREATE FUNCTION get_store_incarnation() RETURNS bigint
RETURN (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint # pg_relation_filenode('classes')::bigint;

-- The IDs of each class and of its version, which are stored if they are new. The results are the
-- first arguments of a commit.
CREATE FUNCTION intern_classes(
    _workflow text[], _graph bigint[], _schema bigint[], _status text[], _states text[],
    OUT _incarnation bigint, OUT _feed_offset bigint, OUT _classes bigint[], OUT _versions bigint[]
) IN_PLPGSQL $$
DECLARE
    _class bigint;
    _version bigint;
BEGIN
    FOR i IN 1..cardinality(_status) LOOP
        LOOP
            SELECT id INTO _version FROM versions
            WHERE (workflow, graph, schema) = (_workflow[i], _graph[i], _schema[i]);
            EXIT WHEN FOUND;
            INSERT INTO versions (workflow, graph, schema) VALUES (_workflow[i], _graph[i], _schema[i])
            ON CONFLICT DO NOTHING;
        END LOOP;
        LOOP
            SELECT id INTO _class FROM classes WHERE version = _version AND status = _status[i]
            AND hashtextextended(states, 0) = hashtextextended(_states[i] COLLATE "C", 0);
            EXIT WHEN FOUND;
            INSERT INTO classes (version, status, states) VALUES (_version, _status[i], _states[i])
            ON CONFLICT DO NOTHING;
        END LOOP;
        _classes[i] := _class;
        _versions[i] := _version;
    END LOOP;
    _feed_offset := reconcile_feed_offset();
    _incarnation := get_store_incarnation();
    PERFORM force_sync_commit();
END $$;
