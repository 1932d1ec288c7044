CREATE TABLE versions (
    id INTEGER PRIMARY KEY,
    workflow TEXT NOT NULL,
    graph INTEGER NOT NULL,
    schema INTEGER NOT NULL,
    definition BLOB,
    UNIQUE (workflow, graph, schema)
);

CREATE TABLE classes (
    id INTEGER PRIMARY KEY,
    version INTEGER NOT NULL,
    status TEXT NOT NULL,
    states TEXT NOT NULL,
    -- How many of its runs have no owner.
    resting INTEGER NOT NULL DEFAULT 0,
    UNIQUE (version, status, states)
);

CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    parent TEXT,
    revision INTEGER NOT NULL,
    version INTEGER NOT NULL,
    class INTEGER NOT NULL,
    owner INTEGER,
    due INTEGER,
    created INTEGER NOT NULL,
    -- The last write by format 2, or else the creation. `updated_at` supersedes it.
    updated INTEGER NOT NULL,
    first_seq INTEGER,
    last_entry INTEGER,
    checkpoint BLOB NOT NULL,
    -- The last write. Null until format 3 writes the run or sends it a message.
    updated_at INTEGER,
    crash_count INTEGER NOT NULL DEFAULT 0,
    -- When it last entered a state. While this is null, `updated` stands for it.
    entered_at INTEGER
);

-- A run that a worker is stepping is in no index and no count that a step changes. Such runs are
-- few, as each is in a worker's memory, so lists and counts read them one by one.
CREATE INDEX runs_owned ON runs (owner, due) WHERE owner IS NOT NULL;
-- Like every index, it ends with the run's number.
CREATE INDEX runs_resting ON runs (class) WHERE owner IS NULL;
CREATE INDEX runs_due ON runs (version, due) WHERE owner IS NULL AND due IS NOT NULL;

CREATE TRIGGER count_insert AFTER INSERT ON runs WHEN new.owner IS NULL BEGIN
    UPDATE classes SET resting = resting + 1 WHERE id = new.class;
END;
-- Whatever changes the class of an ownerless run also sets `owner`.
CREATE TRIGGER count_update AFTER UPDATE OF owner ON runs BEGIN
    UPDATE classes SET resting = resting - 1 WHERE id = old.class AND old.owner IS NULL;
    UPDATE classes SET resting = resting + 1 WHERE id = new.class AND new.owner IS NULL;
END;
CREATE TRIGGER count_delete AFTER DELETE ON runs WHEN old.owner IS NULL BEGIN
    UPDATE classes SET resting = resting - 1 WHERE id = old.class;
END;

-- See `history.rs`.
CREATE TABLE history (
    entry INTEGER PRIMARY KEY,
    previous INTEGER,
    run INTEGER,
    seq INTEGER NOT NULL,
    bytes BLOB NOT NULL
);
CREATE TABLE bookmarks (
    run INTEGER,
    seq INTEGER,
    entry INTEGER NOT NULL,
    PRIMARY KEY (run, seq)
) WITHOUT ROWID;

-- The value of each `#[index]` of each run, encoded so that bytes sort as the values do.
CREATE TABLE index_entries (
    run INTEGER,
    index_id INTEGER,
    value BLOB NOT NULL,
    PRIMARY KEY (run, index_id)
) WITHOUT ROWID;
CREATE INDEX index_entries_in_order ON index_entries (index_id, value, run);

-- `runs.entered_at` of the runs that have an index key. An index of `runs` would slow every step.
CREATE TABLE state_times (
    run INTEGER PRIMARY KEY,
    class INTEGER NOT NULL,
    entered_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX state_times_in_order ON state_times (class, entered_at, run);

-- Deduplication records.
CREATE TABLE answers (
    run INTEGER,
    key TEXT,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, key)
) WITHOUT ROWID;

-- Chunks. `place` is the index.
CREATE TABLE parts (
    run INTEGER NOT NULL,
    part_group INTEGER NOT NULL,
    place INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (run, part_group, place)
);

-- Inbox messages.
CREATE TABLE letters (id INTEGER PRIMARY KEY, run INTEGER NOT NULL, bytes BLOB NOT NULL);
CREATE INDEX letters_by_run ON letters (run, id);

-- Batches of stream frames. `stream` is the number of the root ancestor of `run`.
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

CREATE TABLE workers (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    expires INTEGER NOT NULL,
    -- Its versions, in JSON.
    serves BLOB,
    -- The TTL, in milliseconds.
    lease INTEGER NOT NULL DEFAULT 0,
    -- The store format that it writes.
    format INTEGER NOT NULL DEFAULT 2
);

-- Queue entries: when each was enqueued, and how many permits it requests.
CREATE TABLE waits (
    run INTEGER,
    queue TEXT,
    version INTEGER NOT NULL,
    since INTEGER NOT NULL,
    wants INTEGER NOT NULL,
    PRIMARY KEY (run, queue)
) WITHOUT ROWID;
CREATE INDEX waits_in_order ON waits (queue, version, since, run);

-- The subqueues that have entries in `waits`. `position` is in microseconds. `blocked_until` is 0 if
-- it may have a turn, 1 if it is new, and otherwise the time of its partition's next rate slot.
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

CREATE TABLE permits (
    queue TEXT,
    worker INTEGER,
    held INTEGER NOT NULL,
    PRIMARY KEY (queue, worker)
) WITHOUT ROWID;

-- Since when other workers have left a queue's permits for a worker that has not requested them.
CREATE TABLE reservations (
    queue TEXT,
    worker INTEGER,
    reserved_at INTEGER NOT NULL,
    PRIMARY KEY (queue, worker)
) WITHOUT ROWID;

CREATE TABLE rates (queue TEXT PRIMARY KEY, next_free INTEGER NOT NULL, updated_at INTEGER) WITHOUT ROWID;

-- An ID may be a hash, so each one lands on another page of an index. Holds go by `number`, which
-- keeps those of one commit together.
CREATE TABLE attachments (
    number INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    kind INTEGER NOT NULL,
    parent BLOB,
    -- See `get_secret_padding`.
    padding BLOB,
    bytes BLOB NOT NULL
);
CREATE INDEX secrets ON attachments (id) WHERE kind = 2;

CREATE TABLE run_holds (
    run INTEGER,
    attachment INTEGER,
    PRIMARY KEY (run, attachment)
) WITHOUT ROWID;
CREATE INDEX run_holders ON run_holds (attachment);

-- An entry of a log holds its parent too.
CREATE TABLE attachment_holds (
    holder INTEGER,
    attachment INTEGER,
    PRIMARY KEY (holder, attachment)
) WITHOUT ROWID;
CREATE INDEX attachment_holders ON attachment_holds (attachment);

-- See `retention.rs`.
CREATE TABLE garbage (kind TEXT, key INTEGER, PRIMARY KEY (kind, key)) WITHOUT ROWID;
