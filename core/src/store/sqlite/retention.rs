//! Deleting runs and history in transactions of bounded size.
//!
//! A deletion makes its rows unreachable in one transaction, and lists them in the table `garbage`.
//! Garbage collection then deletes them, over as many transactions as that takes.

use super::history::{self, Extent};
use super::search::delete_search_rows;
use super::session::Session;
use crate::store::sql::{Deletion, MAX_DELETION_BYTES, to_i64};
use crate::store::{RunNumber, StoreResult};

/// Deleting a row rewrites at least the page that it is on.
const PAGE_BYTES: u64 = 4096;

/// The key of this kind of garbage is a history entry. It and all the entries before it are garbage.
const HISTORY: &str = "history";
/// The key is the number of a deleted run, whose other rows are garbage.
const RUN: &str = "run";
/// The key is the number of an attachment, which is garbage unless something still holds it.
const ATTACHMENT: &str = "attachment";

/// Deletes a prefix of `run_numbers`, and returns its length.
pub fn delete_runs(session: &Session, run_numbers: &[RunNumber]) -> StoreResult<(usize, Deletion)> {
    let mut deleter = Deleter::new(session);
    let (mut processed_count, mut deleted_count) = (0, 0);
    while processed_count < run_numbers.len() && deleter.has_budget() {
        deleted_count += u64::from(deleter.delete_run(run_numbers[processed_count])?);
        processed_count += 1;
    }
    Ok((processed_count, deleter.finish(deleted_count)?))
}

pub fn trim_history(
    session: &Session,
    run_number: RunNumber,
    before_seq: u64,
) -> StoreResult<Deletion> {
    let (deleter, mut deleted_count) = (Deleter::new(session), 0);
    if let Some(extent) = Extent::load(session, run_number)? {
        let first_seq = before_seq.min(extent.last_seq);
        if first_seq > extent.first_seq {
            deleter.discard_history(&extent, first_seq - 1)?;
            let sql = "UPDATE runs SET first_seq = ? WHERE number = ?";
            session.execute(sql, [to_i64(first_seq), to_i64(run_number.0)])?;
            deleted_count = first_seq - extent.first_seq;
        }
    }
    deleter.finish(deleted_count)
}

/// Returns whether garbage remains.
pub fn collect_garbage(session: &Session) -> StoreResult<bool> {
    Ok(Deleter::new(session).finish(0)?.has_garbage)
}

/// The deletions of one transaction.
struct Deleter<'a> {
    session: &'a Session,
    deleted_bytes: u64,
}

impl<'a> Deleter<'a> {
    fn new(session: &'a Session) -> Self {
        Self {
            session,
            deleted_bytes: 0,
        }
    }

    fn has_budget(&self) -> bool {
        self.deleted_bytes < MAX_DELETION_BYTES
    }

    fn count_row(&mut self, payload_bytes: u64) {
        self.deleted_bytes += payload_bytes + PAGE_BYTES;
    }

    fn add_garbage(&self, kind: &str, key: i64) -> StoreResult<()> {
        let sql = "INSERT INTO garbage VALUES (?, ?) ON CONFLICT DO NOTHING";
        self.session.execute(sql, (kind, key)).map(drop)
    }

    /// Returns false if the run does not exist or must be kept.
    fn delete_run(&mut self, run_number: RunNumber) -> StoreResult<bool> {
        let (session, run) = (self.session, to_i64(run_number.0));
        let sql = "SELECT length(checkpoint) FROM runs this
                   WHERE number = ? AND owner IS NULL AND due IS NULL AND NOT EXISTS (
                       SELECT 1 FROM listings related WHERE related.id IN (this.id, this.parent)
                       AND status IN ('running', 'waiting', 'parked'))";
        let Some(checkpoint_bytes) = session.query_value(sql, [run])? else {
            return Ok(false);
        };
        if let Some(extent) = Extent::load(session, run_number)? {
            self.discard_history(&extent, extent.last_seq)?;
        }
        session.execute("DELETE FROM waits WHERE run = ?", [run])?;
        delete_search_rows(session, run)?;
        let sql = "DELETE FROM runs WHERE number = ? RETURNING id";
        let run_id: Option<String> = session.query_value(sql, [run])?;
        // The ranges are those of `CHILD_ID_BOUNDS`.
        let sql = "UPDATE runs SET parent = ?1 || '~~' || ?2
                   WHERE id >= ?1 || '~' AND id < ?1 || '~~' AND parent = ?1
                      OR id >= ?1 || '~' || char(127) AND id < ?1 || char(127) AND parent = ?1";
        session.execute(sql, (run_id, run))?;
        self.add_garbage(RUN, run)?;
        self.count_row(checkpoint_bytes);
        Ok(true)
    }

    fn discard_history(&self, extent: &Extent, through_seq: u64) -> StoreResult<()> {
        let entry = history::detach_entries(self.session, extent, through_seq)?;
        self.add_garbage(HISTORY, entry)
    }

    /// Collects garbage with the rest of the budget.
    fn finish(mut self, deleted_count: u64) -> StoreResult<Deletion> {
        let has_garbage = loop {
            let sql = "SELECT kind, key FROM garbage LIMIT 1";
            let Some(mut row) = self.session.query_rows(sql, [])?.pop() else {
                break false;
            };
            if !self.has_budget() {
                break true;
            }
            let (kind, key): (String, i64) = (row.read()?, row.read()?);
            let sql = "DELETE FROM garbage WHERE kind = ? AND key = ?";
            self.session.execute(sql, (&kind, key))?;
            match kind.as_str() {
                HISTORY => self.collect_history(key)?,
                RUN => self.collect_run(key)?,
                _ => self.collect_attachment(key)?,
            }
        };
        Ok(Deletion {
            deleted_count,
            has_garbage,
        })
    }

    fn collect_history(&mut self, newest_entry: i64) -> StoreResult<()> {
        let mut next_entry = Some(newest_entry);
        while let Some(entry) = next_entry {
            if !self.has_budget() {
                self.add_garbage(HISTORY, entry)?;
                break;
            }
            let (previous_entry, payload_bytes) = history::delete_entry(self.session, entry)?;
            self.count_row(payload_bytes);
            next_entry = previous_entry;
        }
        history::retire_entry_number(self.session, newest_entry)
    }

    fn collect_run(&mut self, run: i64) -> StoreResult<()> {
        // Each deletes one row, and returns its size and the attachment that it held.
        for sql in [
            "DELETE FROM answers WHERE run = ?1 AND key = (SELECT min(key) FROM answers WHERE run = ?1)
             RETURNING length(bytes), NULL",
            "DELETE FROM parts WHERE rowid = (SELECT rowid FROM parts WHERE run = ?1 LIMIT 1)
             RETURNING length(bytes), NULL",
            "DELETE FROM frames WHERE rowid = (SELECT rowid FROM frames WHERE run = ?1 LIMIT 1)
             RETURNING length(bytes), NULL",
            "DELETE FROM run_holds
             WHERE run = ?1 AND attachment = (SELECT min(attachment) FROM run_holds WHERE run = ?1)
             RETURNING 0, attachment",
        ] {
            while let Some(mut row) = self.session.query_rows(sql, [run])?.pop() {
                self.count_row(row.read()?);
                if let Some(attachment) = row.read()? {
                    self.add_garbage(ATTACHMENT, attachment)?;
                }
                if !self.has_budget() {
                    return self.add_garbage(RUN, run);
                }
            }
        }
        Ok(())
    }

    fn collect_attachment(&mut self, number: i64) -> StoreResult<()> {
        let sql = "DELETE FROM attachments WHERE number = ?1
                   AND NOT EXISTS (SELECT 1 FROM run_holds WHERE attachment = ?1)
                   AND NOT EXISTS (SELECT 1 FROM attachment_holds WHERE attachment = ?1)
                   RETURNING length(bytes) + coalesce(length(padding), 0)";
        let Some(payload_bytes) = self.session.query_value(sql, [number])? else {
            return Ok(());
        };
        self.count_row(payload_bytes);
        let sql = "DELETE FROM attachment_holds WHERE holder = ? RETURNING attachment";
        for released in self.session.query_values(sql, [number])? {
            self.add_garbage(ATTACHMENT, released)?;
        }
        Ok(())
    }
}
