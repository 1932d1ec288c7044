-- From format 2 to format 3. No statement rewrites or scans a table of runs or history.

DROP VIEW listings;
DROP VIEW run_rows;
DROP VIEW run_counts;
DROP VIEW tallies;
DROP VIEW feed;
DROP VIEW feed_end;

ALTER TABLE runs ADD updated_at INTEGER;
ALTER TABLE runs ADD crash_count INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD entered_at INTEGER;
ALTER TABLE workers ADD lease INTEGER NOT NULL DEFAULT 0;
ALTER TABLE workers ADD format INTEGER NOT NULL DEFAULT 2;
ALTER TABLE rates ADD updated_at INTEGER;
UPDATE rates SET updated_at = min(next_free, unixepoch() * 1000);

CREATE TABLE reservations (
    queue TEXT,
    worker INTEGER,
    reserved_at INTEGER NOT NULL,
    PRIMARY KEY (queue, worker)
) WITHOUT ROWID;
CREATE TABLE subqueues (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    queue TEXT NOT NULL,
    partition_name TEXT,
    priority INTEGER NOT NULL,
    position INTEGER NOT NULL,
    blocked_until INTEGER NOT NULL DEFAULT 1,
    UNIQUE (name, version)
);
CREATE INDEX subqueues_in_order ON subqueues (queue, blocked_until, version, position, id);
CREATE TABLE garbage (kind TEXT, key INTEGER, PRIMARY KEY (kind, key)) WITHOUT ROWID;

CREATE TABLE index_entries (
    run INTEGER,
    index_id INTEGER,
    value BLOB NOT NULL,
    PRIMARY KEY (run, index_id)
) WITHOUT ROWID;
CREATE INDEX index_entries_in_order ON index_entries (index_id, value, run);

CREATE TABLE state_times (
    run INTEGER PRIMARY KEY,
    class INTEGER NOT NULL,
    entered_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX state_times_in_order ON state_times (class, entered_at, run);

CREATE TABLE frames (
    stream INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    run INTEGER NOT NULL,
    key TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    key_label BLOB,
    bytes BLOB NOT NULL,
    PRIMARY KEY (stream, seq),
    UNIQUE (run, key)
);
CREATE INDEX frames_by_expiry ON frames (expires_at);

-- A process of format 2 that is still running can commit the outcomes of its attempts. It must
-- neither write nor claim a run that has an `updated_at`, since it may be unable to decode it.

-- Only format 2 sets `updated`, so this trigger costs later formats nothing.
CREATE TRIGGER reject_format_2_write BEFORE UPDATE OF updated ON runs
WHEN old.updated_at IS NOT NULL BEGIN
    SELECT RAISE(ROLLBACK, 'the run was written in store format 3, so staterail 0.1 cannot write it: upgrade this process');
END;

CREATE TRIGGER reject_format_2_claim BEFORE UPDATE OF owner ON runs
WHEN old.owner IS NULL AND old.updated_at IS NOT NULL
     AND (SELECT format FROM workers WHERE id = new.owner) = 2 BEGIN
    SELECT RAISE(ROLLBACK, 'the run was written in store format 3, so staterail 0.1 cannot claim it: upgrade this process');
END;
