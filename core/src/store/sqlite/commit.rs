//! Applying changes.

use std::sync::Arc;

use rusqlite::{CachedStatement, OptionalExtension};

use super::attachments::insert_attachments;
use super::frames::append_frames;
use super::history::Appender;
use super::scheduling::has_lease;
use super::search::write_search_rows;
use super::session::Session;
use super::subqueues::add_subqueue;
use super::surplus::find_failed_guards;
use crate::store::sql::{RunCategory, to_i64};
use crate::store::{
    Change, CommitOutcome, OutgoingMessage, RunMetadata, RunWrite, StoreResult, Subqueue,
};

/// The newest entry of a run's history, if it has any.
type LastEntry = Option<i64>;

pub fn commit_batch(session: &Session, batch: &[Arc<Change>]) -> StoreResult<Vec<CommitOutcome>> {
    let mut writer = BatchWriter::new(session)?;
    let mut outcomes = Vec::with_capacity(batch.len());
    let mut verified_fence = None;
    let failed_guards = find_failed_guards(session, batch)?;
    for change in batch {
        if let Some(worker_id) = change.fence.filter(|_| change.fence != verified_fence) {
            if !has_lease(session, worker_id)? {
                outcomes.push(CommitOutcome::Fenced);
                continue;
            }
            verified_fence = Some(worker_id);
        }
        if (change.queue_guards.iter()).any(|guard| failed_guards.contains(guard)) {
            outcomes.push(CommitOutcome::Conflict);
            continue;
        }
        outcomes.push(writer.apply_change(change)?);
    }
    Ok(outcomes)
}

/// Writes one batch. It holds the statements of the fast path, since finding one in the cache takes
/// a fifth as long as running it.
pub struct BatchWriter<'a> {
    session: &'a Session,
    select_guard: CachedStatement<'a>,
    history: Appender<'a>,
    update_fast_path: CachedStatement<'a>,
    /// For each run of the current change.
    last_entries: Vec<LastEntry>,
    /// The category of the previous write and its IDs, which most writes of a batch share.
    last_category: Option<(RunCategory, (i64, i64))>,
}

impl<'a> BatchWriter<'a> {
    pub fn new(session: &'a Session) -> StoreResult<Self> {
        let select_guard = "SELECT last_entry FROM runs WHERE number = ? AND revision = ?";
        let update_fast_path = "
            UPDATE runs SET revision = revision + 1, class = ?2, updated_at = ?3, last_entry = ?4,
                            checkpoint = ?5, crash_count = 0, entered_at = coalesce(?6, entered_at)
            WHERE number = ?1";
        Ok(Self {
            session,
            select_guard: session.connection.prepare_cached(select_guard)?,
            history: Appender::new(session)?,
            update_fast_path: session.connection.prepare_cached(update_fast_path)?,
            last_entries: Vec::new(),
            last_category: None,
        })
    }

    /// Checks every guard before the first write, so that a conflict has nothing to roll back.
    fn apply_change(&mut self, change: &Change) -> StoreResult<CommitOutcome> {
        self.last_entries.clear();
        for write in &change.runs {
            let Some(last_entry) = self.check_revision(write)? else {
                return Ok(CommitOutcome::Conflict);
            };
            self.last_entries.push(last_entry);
        }
        for (index, write) in change.runs.iter().enumerate() {
            write_related_rows(self.session, write)?;
            self.write_run(write, self.last_entries[index])?;
            write_search_rows(self.session, write)?;
        }
        insert_attachments(self.session, change)?;
        for message in &change.messages {
            deliver_message(self.session, message)?;
        }
        append_frames(self.session, &change.frames)?;
        Ok(CommitOutcome::Committed)
    }

    /// Returns `None` if the write conflicts.
    fn check_revision(&mut self, write: &RunWrite) -> StoreResult<Option<LastEntry>> {
        let number = to_i64(write.number.0);
        if write.expected_revision == 0 {
            let sql =
                "SELECT 1 FROM runs WHERE number = ? UNION ALL SELECT 1 FROM runs WHERE id = ?";
            let exists = self.session.has_row(sql, (number, &write.id[..]))?;
            return Ok((!exists).then_some(None));
        }
        let params = [number, to_i64(write.expected_revision)];
        let last_entry = self.select_guard.query_row(params, |row| row.get(0));
        Ok(last_entry.optional()?)
    }

    fn intern_category(&mut self, metadata: &RunMetadata) -> StoreResult<(i64, i64)> {
        if let Some((category, ids)) = &self.last_category
            && category.matches(metadata)
        {
            return Ok(*ids);
        }
        let category = RunCategory::from_metadata(metadata);
        let ids = self.session.intern_category(category.clone())?;
        self.last_category = Some((category, ids));
        Ok(ids)
    }

    fn write_run(&mut self, write: &RunWrite, last_entry: LastEntry) -> StoreResult<()> {
        let (session, metadata, checkpoint) = (self.session, &write.metadata, &write.checkpoint);
        let (number, timestamp) = (to_i64(write.number.0), to_i64(write.timestamp));
        let (class, version) = self.intern_category(metadata)?;
        let first_entry = write.history.first().filter(|_| last_entry.is_none());
        let first_seq = first_entry.map(|entry| to_i64(entry.seq));
        let last_entry = self
            .history
            .append(write.number, last_entry, &write.history)?;
        let owner = metadata.owner.map(|owner| to_i64(owner.0));
        let due_at = metadata.due_at.map(to_i64);
        let entered_at = write.search.entered_at.map(to_i64);

        // An error rolls back the whole transaction anyway. Declaring `OR ROLLBACK`, and calling no
        // real function such as `min`, lets SQLite skip the statement journal.
        if write.previous_metadata.is_none() {
            session.execute(
                "INSERT OR ROLLBACK INTO runs
                     (number, revision, class, updated_at, last_entry, checkpoint,
                      version, owner, due, first_seq, id, parent, created, updated)
                 VALUES (?1, 1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?3, ?3)",
                (
                    number,
                    class,
                    timestamp,
                    last_entry,
                    checkpoint,
                    version,
                    owner,
                    due_at,
                    first_seq,
                    &write.id[..],
                    write.parent_id.as_deref(),
                ),
            )?;
        } else if first_seq.is_none() && is_fast_path_write(write) {
            self.update_fast_path
                .execute((number, class, timestamp, last_entry, checkpoint, entered_at))?;
        } else {
            session.execute(
                "UPDATE OR ROLLBACK runs
                 SET revision = revision + 1, class = ?2, updated_at = ?3, last_entry = ?4,
                     checkpoint = ?5, version = ?6, owner = ?7, first_seq = coalesce(first_seq, ?9),
                     crash_count = 0, entered_at = coalesce(?11, entered_at),
                     due = iif(EXISTS (SELECT 1 FROM letters WHERE run = ?1),
                               iif(?8 < ?10, ?8, ?10), ?8)
                 WHERE number = ?1",
                (
                    number,
                    class,
                    timestamp,
                    last_entry,
                    checkpoint,
                    version,
                    owner,
                    due_at,
                    first_seq,
                    to_i64(session.now()),
                    entered_at,
                ),
            )?;
        }

        if write.has_queue_changes() {
            session.execute("DELETE FROM waits WHERE run = ?", [number])?;
            for wait in &metadata.queue_waits {
                let (queue, enqueued_at) = (&wait.queue[..], to_i64(wait.enqueued_at));
                session.execute(
                    "INSERT INTO waits (run, queue, version, since, wants) VALUES (?, ?, ?, ?, ?)",
                    (number, queue, version, enqueued_at, wait.permits_requested),
                )?;
                if Subqueue::parse(queue).queue != queue {
                    add_subqueue(session, queue, version, wait.enqueued_at)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether this is a step of a run that stays with its owner, which changes no index and no count.
fn is_fast_path_write(write: &RunWrite) -> bool {
    let metadata = &write.metadata;
    write.previous_metadata.as_ref().is_some_and(|previous| {
        (previous.owner, &previous.version) == (metadata.owner, &metadata.version)
            && metadata.owner.is_some()
            && previous.due_at.is_none()
            && metadata.due_at.is_none()
            && metadata.status.is_live()
            && write.consumed_message_ids.is_empty()
    })
}

/// Writes a run's deduplication records and chunks, and deletes its consumed messages.
fn write_related_rows(session: &Session, write: &RunWrite) -> StoreResult<()> {
    let run = to_i64(write.number.0);
    for (key, bytes) in &write.dedup_records {
        session.execute("REPLACE INTO answers VALUES (?, ?, ?)", (run, key, bytes))?;
    }
    for &group_id in &write.deleted_chunk_groups {
        let sql = "DELETE FROM parts WHERE run = ? AND part_group = ?";
        session.execute(sql, [run, to_i64(group_id)])?;
    }
    for chunk in &write.chunks {
        let row = (run, to_i64(chunk.group_id), chunk.index, &chunk.bytes);
        session.execute("INSERT INTO parts VALUES (?, ?, ?, ?)", row)?;
    }
    for &message_id in &write.consumed_message_ids {
        let sql = "DELETE FROM letters WHERE run = ? AND id = ?";
        session.execute(sql, [run, to_i64(message_id)])?;
    }
    Ok(())
}

fn deliver_message(session: &Session, message: &OutgoingMessage) -> StoreResult<()> {
    let receiver_id = &message.receiver_id[..];
    let sql = "INSERT INTO letters (run, bytes)
               SELECT number, ?2 FROM runs JOIN classes ON classes.id = class
               WHERE runs.id = ?1 AND (?3 OR status IN ('running', 'waiting', 'parked'))";
    let parameters = (receiver_id, &message.bytes, message.reaches_ended_run);
    if session.execute(sql, parameters)? > 0 {
        let sql = "UPDATE runs
                   SET due = iif(due < ?2, due, ?2), updated_at = coalesce(updated_at, updated)
                   WHERE id = ?1 AND (due IS NULL OR due > ?2 OR updated_at IS NULL)";
        session.execute(sql, (receiver_id, to_i64(session.now())))?;
    }
    Ok(())
}
