//! Appending frames to streams.

use rusqlite::params;

use super::session::Session;
use crate::store::sql::to_i64;
use crate::store::{FrameBatch, StoreResult};

/// The stream of a run that does not exist is null, which selects no row.
const APPEND_BATCH: &str = "
    WITH RECURSIVE lineage (depth, number, parent) AS (
        SELECT 0, number, parent FROM runs WHERE number = ?1
        UNION ALL
        SELECT depth + 1, runs.number, runs.parent FROM lineage JOIN runs ON runs.id = lineage.parent)
    INSERT INTO frames
    SELECT root, max(?2, coalesce((SELECT max(seq) + 1 FROM frames WHERE stream = root), 0)),
           ?1, ?3, ?4, ?5, ?6
    FROM (SELECT (SELECT number FROM lineage ORDER BY depth DESC LIMIT 1) AS root)
    WHERE root IS NOT NULL
    ON CONFLICT DO NOTHING";

pub fn append_frames(session: &Session, batches: &[FrameBatch]) -> StoreResult<()> {
    for batch in batches {
        let params = params![
            to_i64(batch.run_number.0),
            to_i64(session.now().saturating_mul(1000)),
            batch.key,
            to_i64(batch.expires_at),
            batch.key_label,
            batch.bytes,
        ];
        session.execute(APPEND_BATCH, params)?;
    }
    Ok(())
}
