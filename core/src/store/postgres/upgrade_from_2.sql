-- From format 2 to format 3. No statement rewrites or scans a table.

-- In the order in which format 2 locks them.
ALTER TABLE workers ADD format bigint NOT NULL DEFAULT 2;
ALTER TABLE runs
    ADD updated_at bigint,
    ADD crash_count bigint NOT NULL DEFAULT 0,
    ADD first_seq bigint NOT NULL DEFAULT 0,
    ADD entered_at bigint;
ALTER TABLE resting DROP CONSTRAINT resting_pkey, REPLICA IDENTITY FULL;
ALTER INDEX workers_pkey SET (deduplicate_items = off);
ALTER INDEX runs_pkey SET (deduplicate_items = off);
ALTER INDEX runs_id_key SET (deduplicate_items = off);
ALTER INDEX resting_by_class SET (deduplicate_items = off);
ALTER TABLE rates ADD updated_at bigint;
UPDATE rates SET updated_at = least(next_free, millis(now()));
ALTER TABLE staterail_format
    ADD routines_revision bigint NOT NULL DEFAULT 0,
    ADD routines_digest text NOT NULL DEFAULT '',
    ADD feed_offset bigint NOT NULL DEFAULT 0;

CREATE TABLE reservations (queue text, worker bigint, reserved_at bigint NOT NULL, PRIMARY KEY (queue, worker));
CREATE TABLE subqueues (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    partition_name text,
    priority bigint NOT NULL,
    position bigint NOT NULL,
    blocked_until bigint NOT NULL DEFAULT 1
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX subqueues_by_name ON subqueues (name, version);
CREATE INDEX subqueues_in_order ON subqueues (queue, blocked_until, version, position, id);
CREATE TABLE garbage (run bigint UNIQUE, attachment bytea UNIQUE);
CREATE UNLOGGED TABLE commands (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, payload bytea NOT NULL);

CREATE TABLE index_entries (run bigint, index_id bigint, value bytea NOT NULL, PRIMARY KEY (run, index_id));
CREATE INDEX index_entries_in_order ON index_entries (index_id, value, run);

CREATE TABLE state_times (run bigint PRIMARY KEY, class bigint NOT NULL, entered_at bigint NOT NULL)
WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX state_times_in_order ON state_times (class, entered_at, run);

CREATE TABLE frames (
    stream bigint NOT NULL,
    seq bigint NOT NULL,
    run bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    expires_at bigint NOT NULL,
    key_label bytea,
    bytes bytea NOT NULL,
    PRIMARY KEY (stream, seq),
    UNIQUE (run, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX frames_by_expiry ON frames (expires_at);

-- Every role keeps its access: the new tables get the privileges of one that workers already write.
DO $$
DECLARE
    _grant record;
BEGIN
    FOR _grant IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'permits'::regclass LOOP
        EXECUTE format('GRANT %s ON commands, frames, reservations, subqueues, garbage, index_entries, state_times TO %s', _grant.privilege_type,
                       coalesce(nullif(_grant.grantee, 0)::regrole::text, 'PUBLIC'));
    END LOOP;
    FOR _grant IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'runs'::regclass LOOP
        CONTINUE WHEN _grant.privilege_type <> 'UPDATE';
        EXECUTE format('GRANT UPDATE (feed_offset) ON staterail_format TO %s',
                       coalesce(nullif(_grant.grantee, 0)::regrole::text, 'PUBLIC'));
    END LOOP;
END $$;

-- A process of format 2 that is still running continues to call its own functions, so that it can
-- commit the outcomes of its attempts. They are patched to neither claim nor write a run that has
-- an `updated_at`, since that process may be unable to decode it.

CREATE FUNCTION reject_format_2_write(_id text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'run `%` was written in store format 3, so staterail 0.1 cannot write it: upgrade this process', _id;
END $$;

DO $$
DECLARE
    _patch record;
    _definition text;
BEGIN
    FOR _patch IN SELECT * FROM (VALUES
        ('commit_batch', 'updated = r.at',
         'updated = CASE WHEN runs.updated_at IS NULL THEN r.at ELSE reject_format_2_write(runs.id) END'),
        ('next_due', 'owner IS NULL AND due', 'owner IS NULL AND updated_at IS NULL AND due'),
        ('claim', 'owner IS NULL AND due', 'owner IS NULL AND updated_at IS NULL AND due'),
        ('claim', 'owner = _worker AND due', 'owner = _worker AND updated_at IS NULL AND due'),
        ('admit', 'CONTINUE WHEN _share = 0',
         'CONTINUE WHEN _share = 0 OR (SELECT updated_at IS NOT NULL FROM runs WHERE number = _waiter._number)')
    ) patches (function_name, old_text, new_text)
    LOOP
        _definition := pg_get_functiondef(_patch.function_name::regproc);
        IF strpos(_definition, _patch.old_text) = 0 THEN
            RAISE 'the function `%` is not the one that staterail 0.1 created', _patch.function_name;
        END IF;
        EXECUTE replace(_definition, _patch.old_text, _patch.new_text);
    END LOOP;
END $$;
