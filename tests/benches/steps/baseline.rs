//! The minimum cost of a durable step: one row appended, one row updated, no engine.

use std::iter::repeat_n;
use std::ops::Range;
use std::time::Instant;

use rusqlite::{Connection, params};
use staterail_tests::bench::measure_store_bytes;
use staterail_tests::bench::workload::{MIN_DURATION, STEPS_PER_RUN, Throughput};
use staterail_tests::store::TestStore;
use tokio_postgres::NoTls;

/// Commits one step of each of `concurrency` runs at a time. Returns the throughput and the store's
/// growth in bytes.
async fn measure_commits(
    store: &TestStore,
    store_kind: &str,
    concurrency: u64,
    mut commit: impl AsyncFnMut(Range<i64>, i64, &str),
) -> (Throughput, u64) {
    let initial_bytes = measure_store_bytes(store, store_kind);
    let (started_at, mut run_latencies) = (Instant::now(), Vec::new());
    while started_at.elapsed() < MIN_DURATION {
        let (first_id, runs_started_at) = (run_latencies.len() as i64, Instant::now());
        for step in 1..=STEPS_PER_RUN as i64 {
            let state = format!(r#"{{"n":{step},"pad":"{}"}}"#, "x".repeat(200));
            commit(first_id..first_id + concurrency as i64, step, &state).await;
        }
        run_latencies.extend(repeat_n(runs_started_at.elapsed(), concurrency as usize));
    }
    let throughput = Throughput {
        duration: started_at.elapsed(),
        run_latencies,
    };
    (
        throughput,
        measure_store_bytes(store, store_kind) - initial_bytes,
    )
}

pub async fn measure_sqlite(store: &TestStore, concurrency: u64) -> (Throughput, u64) {
    let mut connection = Connection::open(store.directory().join("runs.db")).expect("a database");
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         CREATE TABLE run (id INTEGER PRIMARY KEY, step INTEGER, state TEXT);
         CREATE TABLE history (run INTEGER, step INTEGER, event TEXT, PRIMARY KEY (run, step)) WITHOUT ROWID;",
    )
    .expect("the tables");
    let commit = async |run_ids, step, state: &str| {
        commit_to_sqlite(&mut connection, run_ids, step, state).expect("a commit");
    };
    measure_commits(store, "sqlite", concurrency, commit).await
}

fn commit_to_sqlite(
    connection: &mut Connection,
    run_ids: Range<i64>,
    step: i64,
    state: &str,
) -> rusqlite::Result<()> {
    let transaction =
        connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    {
        let mut create = transaction.prepare_cached("INSERT INTO run VALUES (?, 0, ?)")?;
        let mut append = transaction.prepare_cached("INSERT INTO history VALUES (?, ?, ?)")?;
        let mut update = transaction.prepare_cached(
            "UPDATE run SET step = ?2, state = ?3 WHERE id = ?1 AND step = ?2 - 1",
        )?;
        for run_id in run_ids {
            if step == 1 {
                create.execute(params![run_id, state])?;
            }
            append.execute(params![run_id, step, state])?;
            assert_eq!(update.execute(params![run_id, step, state])?, 1);
        }
    }
    transaction.commit()
}

/// Each commit is one prepared statement, which sends the state once for all of its runs.
pub async fn measure_postgres(store: &TestStore, concurrency: u64) -> (Throughput, u64) {
    store.psql(
        "CREATE SCHEMA :schema;
         CREATE TABLE run (id bigint PRIMARY KEY, step bigint, state text) WITH (fillfactor = 50);
         CREATE TABLE history (run bigint, step bigint, event text, PRIMARY KEY (run, step));",
    );
    let (server, schema) = store.server_and_schema();
    let (client, connection) = tokio_postgres::connect(server, NoTls)
        .await
        .expect("a server");
    tokio::spawn(connection);
    let settings = format!("SET search_path = \"{schema}\"; SET enable_seqscan = off");
    client.batch_execute(&settings).await.expect("the settings");
    let prepare = async |write: &str| {
        let sql = format!(
            "WITH written AS ({write} RETURNING *) INSERT INTO history SELECT * FROM written"
        );
        client.prepare(&sql).await.expect("a statement")
    };
    let create =
        prepare("INSERT INTO run SELECT generate_series($1::bigint, $2::bigint - 1), $3, $4").await;
    let update = prepare(
        "UPDATE run SET step = $3, state = $4 WHERE id >= $1 AND id < $2 AND step = $3::bigint - 1",
    )
    .await;
    let commit = async |run_ids: Range<i64>, step, state: &str| {
        let statement = if step == 1 { &create } else { &update };
        let written = client
            .execute(statement, &[&run_ids.start, &run_ids.end, &step, &state])
            .await;
        assert_eq!(written.expect("a commit"), concurrency);
    };
    measure_commits(store, "postgres", concurrency, commit).await
}
