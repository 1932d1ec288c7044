//! Writing and scanning index entries and state times.

use super::session::Session;
use crate::store::sql::to_i64;
use crate::store::{IndexId, RunWrite, StoreResult};

/// Prepends the table `matching`: the classes that the parameters `$1` to `$6` select.
macro_rules! with_matching_classes {
    ($query:literal) => {
        concat!(
            "WITH matching AS MATERIALIZED (
                 SELECT classes.id FROM classes JOIN versions ON versions.id = version
                 WHERE workflow = coalesce($1, workflow) AND graph = coalesce($2, graph)
                   AND schema = coalesce($3, schema) AND status = coalesce($4, status)
                   AND instr(char(10) || states || char(10), $5)
                   AND ($6 IS NULL OR NOT instr(states || char(10), $6)))",
            $query
        )
    };
}

pub const SCAN_NUMBERS: &str = with_matching_classes!(
    "SELECT NULL, number FROM (
         SELECT page.number FROM matching CROSS JOIN runs page ON page.number IN (
             SELECT number FROM runs INDEXED BY runs_resting
             WHERE class = matching.id AND owner IS NULL AND number {after} $7
             ORDER BY number {order} LIMIT $8)
         UNION ALL
         SELECT number FROM runs INDEXED BY runs_owned
         WHERE owner IS NOT NULL AND number {after} $7 AND class IN matching)
     ORDER BY number {order} LIMIT $8"
);

pub const SCAN_STATE_TIMES: &str = with_matching_classes!(
    "SELECT page.entered_at, page.run FROM matching CROSS JOIN state_times page ON page.run IN (
         SELECT run FROM state_times
         WHERE class = matching.id AND (entered_at, run) >= ($7, $8)
         ORDER BY entered_at, run LIMIT $9)
     ORDER BY 1, 2 LIMIT $9"
);

/// Call it after the run's own row is written.
pub fn write_search_rows(session: &Session, write: &RunWrite) -> StoreResult<()> {
    let run = to_i64(write.number.0);
    for (IndexId(index_id), value) in &write.search.index_entries {
        match value {
            Some(value) => {
                let sql = "REPLACE INTO index_entries VALUES (?, ?, ?)";
                session.execute(sql, (run, index_id, value))?
            }
            None => {
                let sql = "DELETE FROM index_entries WHERE run = ? AND index_id = ?";
                session.execute(sql, (run, index_id))?
            }
        };
    }
    if write.has_state_time_changes() {
        let sql = match write.metadata.index_keys.is_empty() {
            true => "DELETE FROM state_times WHERE run = ?",
            false => {
                "REPLACE INTO state_times
                 SELECT number, class, coalesce(entered_at, updated) FROM runs WHERE number = ?"
            }
        };
        session.execute(sql, [run])?;
    }
    Ok(())
}

pub fn delete_search_rows(session: &Session, run: i64) -> StoreResult<()> {
    session.execute("DELETE FROM index_entries WHERE run = ?", [run])?;
    session.execute("DELETE FROM state_times WHERE run = ?", [run])?;
    Ok(())
}
