//! Storing attachments, finding who holds them, and overwriting secrets.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::params;

use super::session::Session;
use super::setup::wait_for_lock;
use crate::store::sql::to_i64;
use crate::store::{AttachmentId, Change, RunNumber, StoreError, StoreResult};

/// How long a checkpoint waits for readers. Writers wait meanwhile.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_millis(50);

/// How many zeros precede a secret in its row.
///
/// Before 3.55, SQLite leaves copies that `secure_delete` misses when it moves rows between pages.
/// A page of zeros pushes a secret wholly into overflow pages, which never move.
fn get_secret_padding() -> i64 {
    if rusqlite::version_number() < 3_055_000 {
        4096
    } else {
        0
    }
}

/// Inserts all of a change's attachments, and then the holds on them.
pub fn insert_attachments(session: &Session, change: &Change) -> StoreResult<()> {
    for new in change.new_attachments() {
        session.execute(
            "INSERT INTO attachments VALUES (NULL, ?1, ?2, ?3, zeroblob(iif(?2 = 2, ?5, 0)), ?4)
             ON CONFLICT DO NOTHING",
            params![
                new.id.0,
                new.kind as i64,
                new.parent.map(|id| id.0),
                &new.bytes[..],
                get_secret_padding()
            ],
        )?;
    }
    let require_number = |id| find_number(session, id)?.ok_or(StoreError::MissingAttachment);
    for new in change.new_attachments() {
        for &held_id in new.referenced_ids.iter().chain(&new.parent) {
            let sql = "INSERT INTO attachment_holds VALUES (?, ?) ON CONFLICT DO NOTHING";
            session.execute(sql, [require_number(new.id)?, require_number(held_id)?])?;
        }
    }
    for write in &change.runs {
        for held_id in write.attachments.ids() {
            let sql = "INSERT INTO run_holds VALUES (?, ?) ON CONFLICT DO NOTHING";
            session.execute(sql, [to_i64(write.number.0), require_number(held_id)?])?;
        }
    }
    Ok(())
}

fn find_number(session: &Session, id: AttachmentId) -> StoreResult<Option<i64>> {
    session.query_value("SELECT number FROM attachments WHERE id = ?", [id.0])
}

pub fn find_held_attachments(
    session: &Session,
    run_number: RunNumber,
    ids: &[AttachmentId],
) -> StoreResult<Vec<AttachmentId>> {
    let run = to_i64(run_number.0);
    let (mut held_ids, mut undecided) = (Vec::new(), BTreeMap::new());
    // Usually the run holds each one directly, and its other attachments need not be read.
    for &id in ids {
        let sql = "SELECT 1 FROM run_holds WHERE run = ? AND attachment = ?";
        match find_number(session, id)? {
            Some(number) if session.has_row(sql, [run, number])? => held_ids.push(id),
            Some(number) => drop(undecided.insert(number, id)),
            None => {}
        }
    }
    if !undecided.is_empty() {
        let sql = "WITH RECURSIVE held (target) AS (
                       SELECT attachment FROM run_holds WHERE run = ?
                       UNION
                       SELECT attachment FROM held JOIN attachment_holds ON holder = target)
                   SELECT target FROM held";
        session.for_each_row(sql, [run], |mut row| {
            held_ids.extend(undecided.remove(&row.read()?));
            Ok(())
        })?;
    }
    Ok(held_ids)
}

pub fn rewrite_secrets(session: &Session, secrets: &[(AttachmentId, Vec<u8>)]) -> StoreResult<()> {
    let sql = "UPDATE attachments SET bytes = ?1, padding = zeroblob(iif(length(?1), ?3, 0))
               WHERE id = ?2 AND kind = 2 AND length(bytes) > 0";
    for (id, bytes) in secrets {
        session.execute(sql, (bytes, id.0, get_secret_padding()))?;
    }
    Ok(())
}

/// Checkpoints and truncates the write-ahead log, which holds old versions of pages. Returns false
/// if a reader prevented that.
pub fn truncate_wal(session: &mut Session) -> StoreResult<bool> {
    session.connection.busy_timeout(CHECKPOINT_TIMEOUT)?;
    let was_busy = session.query_value("PRAGMA wal_checkpoint(TRUNCATE)", []);
    session.connection.busy_handler(Some(wait_for_lock))?;
    Ok(was_busy? != Some(true))
}
