//! Reading out a whole store, in the shape of PostgreSQL's tables.

use std::sync::Arc;

use rusqlite::OpenFlags;
use tokio::sync::mpsc::Sender;
use tokio::task::{JoinHandle, spawn_blocking};

use super::executor::{create_stopped_error, run_blocking};
use super::history::load_history;
use super::liveness::Liveness;
use super::session::{Session, TransactionMode, read_system_time};
use super::setup;
use super::threads::read_data_version;
use crate::store::sql::{Copied, CopyMessage, Format, Value, to_i64};
use crate::store::{Access, Direction, HistoryRange, RunNumber, StoreError, StoreResult};

const HISTORY_PAGE_SIZE: u32 = 256;

/// A table in PostgreSQL, its columns, and the query that produces their values.
type TableExport = (&'static str, &'static str, &'static str);

/// Each table follows those that it refers to.
const TABLES: [TableExport; 11] = [
    (
        "versions",
        "id, workflow, graph, schema, definition",
        "SELECT * FROM versions",
    ),
    (
        "classes",
        "id, version, status, states",
        "SELECT id, version, status, states FROM classes",
    ),
    ("answers", "run, key, bytes", "SELECT * FROM answers"),
    (
        "parts",
        "run, part_group, place, bytes",
        "SELECT * FROM parts",
    ),
    ("letters", "id, run, bytes", "SELECT * FROM letters"),
    (
        "waits",
        "run, queue, version, since, wants",
        "SELECT * FROM waits",
    ),
    (
        "rates",
        "queue, next_free",
        "SELECT queue, next_free FROM rates",
    ),
    (
        "attachments",
        "id, kind, parent, bytes",
        "SELECT id, kind, parent, bytes FROM attachments",
    ),
    (
        "run_holds",
        "run, attachment",
        "SELECT run, id FROM run_holds JOIN attachments ON number = attachment",
    ),
    (
        "attachment_holds",
        "holder, attachment",
        "SELECT (SELECT id FROM attachments WHERE number = holder), id
         FROM attachment_holds JOIN attachments ON number = attachment",
    ),
    // Every lease arrives overdue. The last ID assigned is included, so that none is reused.
    (
        "workers",
        "id, name, expires",
        "SELECT id, '', 0 FROM workers UNION SELECT seq, '', 0 FROM sqlite_sequence",
    ),
];

const FORMAT_2_TABLES: &[TableExport] = &[(
    "runs",
    "number, id, parent, revision, version, class, owner, due, created, updated, checkpoint",
    "SELECT number, id, parent, revision, version, class, owner, due, created, updated, checkpoint
     FROM runs",
)];

const FORMAT_3_TABLES: &[TableExport] = &[
    (
        "runs",
        "number, id, parent, revision, version, class, owner, due, created, updated, checkpoint,
         updated_at, crash_count, entered_at",
        "SELECT number, id, parent, revision, version, class, owner, due, created, updated,
                checkpoint, updated_at, crash_count, entered_at
         FROM runs",
    ),
    (
        "index_entries",
        "run, index_id, value",
        "SELECT * FROM index_entries",
    ),
    (
        "state_times",
        "run, class, entered_at",
        "SELECT * FROM state_times",
    ),
    (
        "subqueues",
        "name, version, queue, partition_name, priority, position, blocked_until",
        "SELECT name, version, queue, partition_name, priority, position, blocked_until
         FROM subqueues ORDER BY id",
    ),
    // Garbage history is unreachable, and so is not exported.
    (
        "garbage",
        "run, attachment",
        "SELECT key, NULL FROM garbage WHERE kind = 'run'
         UNION ALL
         SELECT NULL, id FROM garbage JOIN attachments ON number = key
         WHERE garbage.kind = 'attachment'",
    ),
];

/// Opens a store, and starts a task that sends its contents.
pub async fn export(path: &str, sender: Sender<CopyMessage>) -> StoreResult<JoinHandle<()>> {
    let path = path.to_owned();
    let (mut session, format) = run_blocking(move || open_source(&path)).await?;
    Ok(spawn_blocking(move || {
        let send = |message| {
            let result = sender.blocking_send(message);
            result.map_err(|_| create_stopped_error())
        };
        let initial_version = read_data_version(&session);
        let mut result = session.transact(TransactionMode::Read, |session| {
            export_tables(session, format, send)?;
            export_history(session, send)
        });
        if read_data_version(&session) != initial_version {
            let message = "the source was written to during the copy: stop its clients first";
            result = Err(StoreError::Failed(message.into()));
        }
        drop(send(CopyMessage::End(result)));
    }))
}

/// Makes a store refuse writers from now on, by negating its format.
pub async fn mark_copied(path: &str) -> StoreResult<()> {
    let path = path.to_owned();
    run_blocking(move || {
        let connection = setup::open_file(path.as_ref(), OpenFlags::empty())?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok(connection.pragma_update(None, "user_version", -format.abs())?)
    })
    .await
}

/// Refuses a store that has a live worker.
fn open_source(path: &str) -> StoreResult<(Session, Format)> {
    let path = setup::resolve_path(path, Access::ReadOnly)?;
    let (connection, format) = setup::connect(&path, Access::ReadOnly)?;
    let clock = Arc::new(read_system_time);
    let session = Session::new(connection, clock, Liveness::FileLocks(path));
    let sql = "SELECT id FROM workers WHERE expires >= ?";
    let worker_ids = session.query_values(sql, [to_i64(session.now())])?;
    let mut worker_ids = worker_ids.into_iter();
    if worker_ids.any(|worker_id| !session.liveness.has_exited(worker_id)) {
        let message = "the source has a worker: stop it first";
        return Err(StoreError::Failed(message.into()));
    }
    Ok((session, format))
}

fn export_tables(
    session: &Session,
    format: Format,
    send: impl Fn(CopyMessage) -> StoreResult<()>,
) -> StoreResult<()> {
    let format_tables = match format {
        Format::V2 => FORMAT_2_TABLES,
        Format::V3 => FORMAT_3_TABLES,
    };
    for &(name, columns, sql) in TABLES.iter().chain(format_tables) {
        send(CopyMessage::Table { name, columns })?;
        session.for_each_row(sql, [], |row| send(CopyMessage::Row(row.0.collect())))?;
    }
    Ok(())
}

fn export_history(
    session: &Session,
    send: impl Fn(CopyMessage) -> StoreResult<()>,
) -> StoreResult<Copied> {
    send(CopyMessage::Table {
        name: "history",
        columns: "run, seq, bytes",
    })?;
    let run_count = session.query_value("SELECT count(*) FROM runs", [])?;
    let mut progress = Copied {
        total_runs: run_count.unwrap_or(0),
        ..Copied::default()
    };
    session.for_each_row("SELECT number FROM runs ORDER BY number", [], |mut row| {
        let run_number: RunNumber = row.read()?;
        let mut next_seq = Some(0);
        while let Some(start_seq) = next_seq.take() {
            let range = HistoryRange {
                start_seq,
                direction: Direction::Forward,
                limit: HISTORY_PAGE_SIZE,
            };
            for entry in load_history(session, run_number, range)? {
                next_seq = Some(entry.seq + 1);
                progress.entries += 1;
                let bytes = Value::Bytes(entry.bytes);
                send(CopyMessage::Row(vec![
                    run_number.into(),
                    entry.seq.into(),
                    bytes,
                ]))?;
            }
        }
        progress.runs += 1;
        send(CopyMessage::Progress(progress))
    })?;
    Ok(progress)
}
