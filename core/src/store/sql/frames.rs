//! Reading and deleting stream frames. A commit writes them.

use super::database::{Database, Query};
use super::row::{Row, Value};
use crate::store::{FrameFilter, FrameRow, RunNumber, StoreResult};

const PAGE_SIZE: u32 = 256;
/// A page ends with the batch that brings it to this size.
const MAX_PAGE_BYTES: u64 = 1 << 20;
const MAX_ROWS_PER_DELETION: u32 = 1000;

pub async fn load_frames(
    database: &impl Database,
    root_number: RunNumber,
    start_seq: u64,
) -> StoreResult<Vec<FrameRow>> {
    let sql = "SELECT seq, run, expires_at,
                      (SELECT bytes FROM @frames WHERE stream = $1 AND seq = sized.seq)
               FROM (SELECT page.*, sum(size) OVER (ORDER BY seq) - size AS preceding_bytes
                     FROM (SELECT seq, run, expires_at, length(bytes) AS size FROM @frames
                           WHERE stream = $1 AND seq >= $2 ORDER BY seq LIMIT $3) page) sized
               WHERE preceding_bytes < $4 ORDER BY seq";
    let params = vec![
        root_number.into(),
        start_seq.into(),
        PAGE_SIZE.into(),
        MAX_PAGE_BYTES.into(),
    ];
    let decode = |mut row: Row| {
        Ok(FrameRow {
            seq: row.read()?,
            run_number: row.read()?,
            expires_at: row.read()?,
            bytes: row.read()?,
        })
    };
    let rows = read_if_table_exists(database, sql, params).await?;
    rows.into_iter().map(decode).collect()
}

pub async fn load_stream_ends(
    database: &impl Database,
    root_numbers: &[RunNumber],
) -> StoreResult<Vec<(RunNumber, Option<u64>)>> {
    let sql = format!(
        "SELECT number, (SELECT max(seq) FROM @frames WHERE stream = number)
         FROM @runs WHERE number {} ORDER BY number",
        database.get_sql(Query::IsInList)
    );
    let list = Value::Text(serde_json::json!(root_numbers).to_string());
    let rows = read_if_table_exists(database, &sql, vec![list]).await?;
    let decode = |mut row: Row| Ok((row.read()?, row.read()?));
    rows.into_iter().map(decode).collect()
}

/// A store of format 2 that is open for reading has no such table, until another process upgrades it.
async fn read_if_table_exists(
    database: &impl Database,
    sql: &str,
    params: Vec<Value>,
) -> StoreResult<Vec<Row>> {
    let error = match database.read(sql, params).await {
        Ok(rows) => return Ok(rows),
        Err(error) => error,
    };
    let sql = database.get_sql(Query::FramesTable);
    match database.read(sql, Vec::new()).await {
        Ok(tables) if tables.is_empty() => Ok(tables),
        _ => Err(error),
    }
}

pub async fn delete_frames(database: &impl Database, filter: &FrameFilter) -> StoreResult<()> {
    let select_encrypted =
        |runs| format!("key_label IS NOT NULL AND (run IN ({runs}) OR stream IN ({runs}))");
    let (condition, param): (String, Value) = match filter {
        FrameFilter::ExpiredBy(now) => ("expires_at <= $1".into(), (*now).into()),
        FrameFilter::EncryptedInRun(number) => (select_encrypted("$1"), (*number).into()),
        FrameFilter::EncryptedInHolders(id) => (
            select_encrypted(database.get_sql(Query::AttachmentHolders)),
            (*id).into(),
        ),
        FrameFilter::EncryptedWithOtherKey(label) => ("key_label <> $1".into(), label[..].into()),
    };
    let page =
        format!("SELECT stream, seq FROM @frames WHERE {condition} LIMIT {MAX_ROWS_PER_DELETION}");
    let delete = format!("DELETE FROM @frames WHERE (stream, seq) IN ({page})");
    loop {
        let row_count = database.read(&page, vec![param.clone()]).await?.len();
        if row_count > 0 {
            database.write(&delete, vec![param.clone()]).await?;
        }
        if row_count < MAX_ROWS_PER_DELETION as usize {
            return Ok(());
        }
    }
}
