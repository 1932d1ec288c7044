-- An application inserts a command into `commands` in its own transaction, and a deferred trigger
-- applies it during COMMIT. So the application holds no lock on a run while its transaction is open.
-- `command.rs` encodes the payload.

-- Whether `_command` has been applied to the run before. Its key must not have another request.
CREATE FUNCTION is_repeated_command(_run bigint, _command jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _record bytea := (SELECT bytes FROM answers WHERE run = _run AND key = _command ->> 'key');
BEGIN
    IF position((_command ->> 'record_prefix')::bytea IN _record) <> 1 THEN
        RAISE unique_violation USING MESSAGE = format(
            'the key `%s` of run `%s` was used for another event', _command ->> 'key', _command ->> 'run_id');
    END IF;
    RETURN _record IS NOT NULL;
END $$;

-- Formats each of the JSON arrays in `_arrays` as a quoted array literal.
CREATE FUNCTION format_arguments(_arrays jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT string_agg(quote_literal(ARRAY(SELECT jsonb_array_elements_text(argument))), ',' ORDER BY index)
            FROM jsonb_array_elements(_arrays) WITH ORDINALITY a (argument, index));
END $$;

-- Returns false if a guard of the change fails.
CREATE FUNCTION commit_command_change(_command jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _rejection_count bigint;
BEGIN
    EXECUTE format(
        'SELECT count(*) FROM intern_classes(%s), commit_changes(_incarnation, _feed_offset, _classes, _versions, %s)',
        format_arguments(_command -> 'categories'), format_arguments(_command -> 'arguments'))
    INTO _rejection_count;
    RETURN _rejection_count = 0;
END $$;

CREATE FUNCTION apply_command(_command jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _id text := _command ->> 'run_id';
    _is_start boolean := _command -> 'is_start';
    _run record;
BEGIN
    IF _is_start THEN
        IF commit_command_change(_command) THEN
            RETURN;
        END IF;
    END IF;
    SELECT number, (SELECT status FROM classes WHERE id = class),
           (SELECT workflow FROM versions WHERE id = version)
    INTO _run FROM runs WHERE id = _id FOR UPDATE;
    IF NOT FOUND AND _is_start THEN
        RAISE serialization_failure USING MESSAGE = format('the number of run `%s` is in use: prepare it again', _id);
    ELSIF NOT FOUND THEN
        RAISE foreign_key_violation USING MESSAGE = format('there is no run `%s`', _id);
    ELSIF _run.workflow <> _command ->> 'workflow' THEN
        RAISE check_violation USING MESSAGE = format(
            'run `%s` is of the workflow `%s`, not `%s`', _id, _run.workflow, _command ->> 'workflow');
    ELSIF is_repeated_command(_run.number, _command) THEN
        RETURN;
    ELSIF _is_start THEN
        RAISE unique_violation USING MESSAGE = format('run `%s` already exists', _id);
    ELSIF NOT is_live(_run.status) THEN
        RAISE check_violation USING MESSAGE = format('run `%s` has ended, with the status `%s`', _id, _run.status);
    END IF;
    -- The new revision fails any commit that was computed without this key, or this message.
    UPDATE runs SET revision = revision + 1 WHERE number = _run.number;
    INSERT INTO answers VALUES (_run.number, _command ->> 'key', (_command ->> 'record')::bytea);
    PERFORM commit_command_change(_command);
END $$;

-- The first firing applies all of the transaction's commands. No other's are visible, since each
-- transaction deletes its own.
CREATE FUNCTION apply_commands() RETURNS trigger IN_PLPGSQL $$
DECLARE
    _commands jsonb[];
    _command jsonb;
BEGIN
    IF NOT EXISTS (SELECT FROM commands WHERE id = NEW.id) THEN
        RETURN NULL;
    END IF;
    WITH deleted AS (DELETE FROM commands WHERE id >= NEW.id RETURNING *)
    SELECT array_agg(convert_from(payload, 'UTF8')::jsonb ORDER BY id) INTO _commands FROM deleted;
    -- In order of number, as a worker's batch locks them.
    PERFORM FROM runs WHERE id = ANY (ARRAY(SELECT unnest(_commands) ->> 'run_id')) ORDER BY number FOR UPDATE;
    FOREACH _command IN ARRAY _commands LOOP
        PERFORM apply_command(_command);
    END LOOP;
    PERFORM notify_workers();
    RETURN NULL;
END $$;

-- `ALWAYS`, or a session with `session_replication_role = replica` would lose its commands.
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = 'commands'::regclass) THEN
        CREATE CONSTRAINT TRIGGER apply_commands AFTER INSERT ON commands
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION apply_commands();
        ALTER TABLE commands ENABLE ALWAYS TRIGGER apply_commands;
    END IF;
END $$;
