//! The reads by which a process follows many runs.

use super::database::{Database, Query};
use super::row::{Row, Value, decode_runs};
use crate::store::{ChangedRuns, RunId, RunRow, StoreResult};

pub async fn load_runs(database: &impl Database, run_ids: &[RunId]) -> StoreResult<Vec<RunRow>> {
    let (query, param) = match run_ids {
        [run_id] => (Query::LoadRun, run_id.into()),
        _ => {
            let list = serde_json::json!(run_ids).to_string();
            (Query::LoadRuns, Value::Text(list))
        }
    };
    decode_runs(database.read_run_rows(query, param).await?)
}

pub async fn list_changed_runs(
    database: &impl Database,
    cursor: &str,
    limit: u32,
) -> StoreResult<ChangedRuns> {
    let sql = database.get_sql(Query::ChangedRuns);
    let mut rows = database
        .read(sql, vec![cursor.into(), limit.into()])
        .await?;
    let Some((first_row, entries)) = rows.split_first_mut() else {
        return Ok(ChangedRuns::default());
    };
    let is_complete = !cursor.is_empty() && entries.len() < limit as usize;
    // The run of an entry may have been deleted.
    let run_ids = entries.iter_mut().map(Row::read::<Option<RunId>>);
    let run_ids = run_ids.filter_map(Result::transpose);
    Ok(ChangedRuns {
        cursor: first_row.read()?,
        run_ids: is_complete.then(|| run_ids.collect()).transpose()?,
    })
}
