//! Every run's history, in one table in the order of writing.
//!
//! In a table ordered by run, a commit of 200 steps would rewrite a page for each. Here they fill
//! a few pages at the end. Each entry points to its run's previous one, the run points to its last,
//! and a bookmark at regular intervals keeps the traversal to any entry short.

use rusqlite::CachedStatement;

use super::session::Session;
use crate::store::sql::to_i64;
use crate::store::{Direction, HistoryRange, HistoryRow, RunNumber, StoreError, StoreResult};

const BOOKMARK_INTERVAL: u64 = 64;

/// Appends to the histories of a batch.
pub struct Appender<'a> {
    session: &'a Session,
    insert: CachedStatement<'a>,
}

impl<'a> Appender<'a> {
    pub fn new(session: &'a Session) -> StoreResult<Self> {
        let sql = "INSERT INTO history (previous, run, seq, bytes) VALUES (?, ?, ?, ?)";
        let insert = session.connection.prepare_cached(sql)?;
        Ok(Self { session, insert })
    }

    /// Appends entries after `last_entry`, and returns the new last entry.
    pub fn append(
        &mut self,
        run_number: RunNumber,
        mut last_entry: Option<i64>,
        entries: &[HistoryRow],
    ) -> StoreResult<Option<i64>> {
        let run = to_i64(run_number.0);
        for HistoryRow { seq, bytes } in entries {
            self.insert
                .execute((last_entry, run, to_i64(*seq), bytes))?;
            last_entry = Some(self.session.connection.last_insert_rowid());
            if seq % BOOKMARK_INTERVAL == BOOKMARK_INTERVAL - 1 {
                let sql = "INSERT INTO bookmarks VALUES (?, ?, ?)";
                self.session.execute(sql, (run, to_i64(*seq), last_entry))?;
            }
        }
        Ok(last_entry)
    }
}

/// The bounds of a run's history that is not empty.
pub struct Extent {
    run: i64,
    pub first_seq: u64,
    pub last_seq: u64,
    last_entry: i64,
}

impl Extent {
    pub fn load(session: &Session, run_number: RunNumber) -> StoreResult<Option<Self>> {
        let run = to_i64(run_number.0);
        let sql = "SELECT first_seq, seq, entry FROM runs JOIN history ON entry = last_entry
                   WHERE number = ?";
        let Some(mut row) = session.query_rows(sql, [run])?.pop() else {
            return Ok(None);
        };
        Ok(Some(Self {
            run,
            first_seq: row.read()?,
            last_seq: row.read()?,
            last_entry: row.read()?,
        }))
    }

    /// Finds the entry with `target_seq`, which is within the extent.
    fn find_entry(&self, session: &Session, target_seq: u64) -> StoreResult<i64> {
        let sql =
            "SELECT seq, entry FROM bookmarks WHERE run = ? AND seq >= ? ORDER BY seq LIMIT 1";
        let bookmark = session.query_rows(sql, [self.run, to_i64(target_seq)])?;
        let (start_seq, mut entry) = match bookmark.into_iter().next() {
            Some(mut bookmark) => (bookmark.read()?, bookmark.read()?),
            None => (self.last_seq, self.last_entry),
        };
        let sql = "SELECT coalesce(previous, 0) FROM history WHERE entry = ? AND seq = ?";
        for seq in (target_seq + 1..=start_seq).rev() {
            let previous = session.query_value(sql, [entry, to_i64(seq)])?;
            entry = previous.ok_or_else(|| self.create_missing_entry_error(seq))?;
        }
        Ok(entry)
    }

    fn create_missing_entry_error(&self, seq: u64) -> StoreError {
        let run = self.run;
        StoreError::Corrupt(format!("the history of run number {run} lacks entry {seq}"))
    }
}

pub fn load_history(
    session: &Session,
    run_number: RunNumber,
    range: HistoryRange,
) -> StoreResult<Vec<HistoryRow>> {
    let extent = Extent::load(session, run_number)?;
    let (Some(extent), Some(span)) = (extent, u64::from(range.limit).checked_sub(1)) else {
        return Ok(Vec::new());
    };
    let (low, high) = match range.direction {
        Direction::Forward => {
            let low = range.start_seq.max(extent.first_seq);
            (low, low.saturating_add(span).min(extent.last_seq))
        }
        Direction::Backward => {
            let high = range.start_seq.min(extent.last_seq);
            (high.saturating_sub(span).max(extent.first_seq), high)
        }
    };
    if low > high {
        return Ok(Vec::new());
    }
    let (mut entries, mut entry) = (Vec::new(), extent.find_entry(session, high)?);
    let sql = "SELECT coalesce(previous, 0), bytes FROM history WHERE entry = ? AND seq = ?";
    let mut select = session.connection.prepare_cached(sql)?;
    for seq in (low..=high).rev() {
        let mut rows = select.query([entry, to_i64(seq)])?;
        let row = rows.next()?;
        let row = row.ok_or_else(|| extent.create_missing_entry_error(seq))?;
        entry = row.get(0)?;
        let bytes = row.get(1)?;
        entries.push(HistoryRow { seq, bytes });
    }
    if range.direction == Direction::Forward {
        entries.reverse();
    }
    Ok(entries)
}

/// Deletes the bookmarks up to `through_seq`, and returns the entry with that sequence number.
pub fn detach_entries(session: &Session, extent: &Extent, through_seq: u64) -> StoreResult<i64> {
    let entry = extent.find_entry(session, through_seq)?;
    let sql = "DELETE FROM bookmarks WHERE run = ? AND seq <= ?";
    session.execute(sql, [extent.run, to_i64(through_seq)])?;
    Ok(entry)
}

/// Deletes an entry if it exists, and returns the previous entry and the size deleted.
pub fn delete_entry(session: &Session, entry: i64) -> StoreResult<(Option<i64>, u64)> {
    let sql = "DELETE FROM history WHERE entry = ? RETURNING previous, length(bytes)";
    match session.query_rows(sql, [entry])?.pop() {
        Some(mut row) => Ok((row.read()?, row.read()?)),
        None => Ok((None, 0)),
    }
}

/// Inserts a placeholder if the deleted `entry` was the table's highest. SQLite would otherwise
/// reuse numbers that a feed cursor has already passed.
pub fn retire_entry_number(session: &Session, entry: i64) -> StoreResult<()> {
    let sql =
        "INSERT INTO history (entry, seq, bytes) SELECT ?1, 0, x'' FROM feed_end WHERE stamp <= ?1";
    session.execute(sql, [entry]).map(drop)
}
