//! The statements of scans.
//!
//! Each has a row comparison for the end that it starts from, and bounds only the value at the
//! other, because PostgreSQL does not stop at the second column of a row. The caller drops the keys
//! beyond the range. A `LIMIT` in a subquery keeps PostgreSQL from planning to sort a whole range.

use super::database::{Database, Query};
use super::row::{INDEX_KEY_PREFIX, Row, Value};
use crate::store::{
    CategoryFilter, Direction, IndexId, IndexKeyFilter, RunNumber, RunScan, ScanKey, ScanSource,
    SearchRow, StoreError, StoreResult,
};

pub async fn scan_runs(database: &impl Database, scan: &RunScan) -> StoreResult<Vec<ScanKey>> {
    let RunScan { range, limit, .. } = scan;
    if range.is_empty() {
        return Ok(Vec::new());
    }
    let is_forward = scan.direction == Direction::Forward;
    let (near, far) = match is_forward {
        true => (&range.start, &range.end),
        false => (&range.end, &range.start),
    };
    let (sql, mut params) = match &scan.source {
        ScanSource::Numbers(filter) => {
            let sql = database.get_sql(Query::ScanNumbers);
            (sql, encode_category_filter(filter))
        }
        ScanSource::StateTimes(filter) => {
            let mut params = encode_category_filter(filter);
            params.push(decode_time(&near.value)?.into());
            (database.get_sql(Query::ScanStateTimes), params)
        }
        ScanSource::Index(IndexId(index_id)) => (
            "SELECT value, run FROM @index_entries
             WHERE index_id = $1 AND (value, run) {after} ($2, $4) AND value {until} $3
             ORDER BY value {order}, run {order} LIMIT (SELECT $5)",
            vec![
                (*index_id).into(),
                near.value[..].into(),
                far.value[..].into(),
            ],
        ),
        ScanSource::Ids => (
            "SELECT id, number FROM @runs
             WHERE id >= $1 AND id <= $2 AND (id <> $1 OR number >= $3)
             ORDER BY id LIMIT (SELECT $4)",
            vec![decode_id(&near.value)?, decode_id(&far.value)?],
        ),
    };
    params.extend([near.number.into(), (*limit).into()]);
    let [after, until, order] = match is_forward {
        true => [">=", "<=", "ASC"],
        false => ["<", ">=", "DESC"],
    };
    let sql = sql
        .replace("{after}", after)
        .replace("{until}", until)
        .replace("{order}", order);
    let rows = database.read(&sql, params).await?.into_iter();
    let mut keys = rows.map(decode_key).collect::<StoreResult<Vec<_>>>()?;
    keys.retain(|key| range.contains(key));
    Ok(keys)
}

/// The parameters `$1` to `$6` of [`Query::ScanNumbers`] and [`Query::ScanStateTimes`].
fn encode_category_filter(filter: &CategoryFilter) -> Vec<Value> {
    let excluded_text = filter.index_keys.as_ref().map(|keys| match keys {
        IndexKeyFilter::LacksPrefix(prefix) => format!("{INDEX_KEY_PREFIX}{prefix}"),
        IndexKeyFilter::Lacks(key) => format!("{INDEX_KEY_PREFIX}{key}\n"),
    });
    let state_line = filter.state.as_ref().map(|state| format!("\n{state}\n"));
    vec![
        filter.workflow.as_deref().into(),
        filter.graph.into(),
        filter.schema.into(),
        filter.status.map(|status| status.name()).into(),
        state_line.as_deref().unwrap_or("\n").into(),
        excluded_text.as_deref().into(),
    ]
}

fn decode_time(value: &[u8]) -> StoreResult<u64> {
    let bytes = value.try_into();
    bytes
        .map(u64::from_be_bytes)
        .map_err(|_| StoreError::Failed(format!("a scan's time has {} bytes, not 8", value.len())))
}

fn decode_id(value: &[u8]) -> StoreResult<Value> {
    str::from_utf8(value)
        .map(Value::from)
        .map_err(|error| StoreError::Failed(format!("a scan's ID is not UTF-8: {error}")))
}

fn decode_key(mut row: Row) -> StoreResult<ScanKey> {
    let value = match row.0.next() {
        Some(Value::Int(time)) => time.to_be_bytes().into(),
        Some(Value::Text(id)) => id.into_bytes(),
        Some(Value::Bytes(bytes)) => bytes,
        Some(Value::Null) | None => Vec::new(),
    };
    let number = row.read()?;
    Ok(ScanKey { value, number })
}

pub async fn load_search_rows(
    database: &impl Database,
    run_numbers: &[RunNumber],
) -> StoreResult<Vec<SearchRow>> {
    let is_listed = database.get_sql(Query::IsInList);
    let list = Value::Text(serde_json::json!(run_numbers).to_string());
    let sql = format!("SELECT * FROM @listings WHERE number {is_listed} ORDER BY number");
    let mut runs = Vec::with_capacity(run_numbers.len());
    for mut row in database.read(&sql, vec![list.clone()]).await? {
        let summary = row.read_summary()?;
        runs.push(SearchRow {
            // The view of format 2 lacks the last column.
            entered_at: match row.0.len() {
                0 => summary.updated_at,
                _ => row.read()?,
            },
            summary,
            index_entries: Vec::new(),
        });
    }
    // No run of format 2 has an index key, so the table is read only where it exists.
    if (runs.iter()).any(|run| !run.summary.metadata.index_keys.is_empty()) {
        let sql = format!(
            "SELECT run, index_id, value FROM @index_entries WHERE run {is_listed} ORDER BY 1, 2"
        );
        for mut row in database.read(&sql, vec![list]).await? {
            let (number, entry) = (row.read()?, (IndexId(row.read()?), row.read()?));
            if let Ok(index) = runs.binary_search_by_key(&number, |run| run.summary.number) {
                runs[index].index_entries.push(entry);
            }
        }
    }
    Ok(runs)
}
