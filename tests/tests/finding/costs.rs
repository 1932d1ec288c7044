//! What a query reads beside unrelated runs, and what a step writes.

use std::sync::{Arc, Mutex};

use serde_json::json;
use staterail::Engine;
use staterail::engine::{Query, Sort, Status};
use staterail::store::internal::{Change, CommitOutcome};
use staterail::store::{Access, Store, StoreResult, open};
use staterail_tests::store::{self as fresh, Paused, Proxy, TestStore};
use staterail_tests::{on_both_stores, wait_until};
use tokio::task::JoinSet;

use crate::finding::helpers::*;
use crate::finding::workflows::indexed::{Open, Order};
use crate::finding::workflows::{Batch, Placing, plain};

on_both_stores![
    paused: step_writes_only_the_entries_that_change];

struct RecordingStore {
    inner: Arc<dyn Store>,
    changes: Mutex<Vec<Arc<Change>>>,
    call_count: Mutex<u64>,
}

impl RecordingStore {
    fn new(inner: Arc<dyn Store>) -> Arc<Self> {
        Arc::new(Self {
            inner,
            changes: Mutex::default(),
            call_count: Mutex::default(),
        })
    }
}

impl Proxy for RecordingStore {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        *self.call_count.lock().unwrap() += u64::from(["scan_runs", "load_run"].contains(&method));
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        self.changes.lock().unwrap().extend(batch.clone());
        self.inner.commit(batch).await
    }
}

async fn step_writes_only_the_entries_that_change(store: Paused) -> TestResult {
    let proxy = RecordingStore::new(store.connect());
    let engines = [
        open_client::<plain::Order>(proxy.store()).await,
        open_client::<Order>(proxy.store()).await,
    ];
    let expected = [
        [(0, false); 4],
        [(3, true), (0, false), (1, false), (2, true)],
    ];
    for ((engine, id), expected) in engines.iter().zip(["plain", "indexed"]).zip(expected) {
        start_order(engine, id, build_purchase(7, 1)).await?;
        send_event(engine, id, "add", json!({"cents": 0})).await?;
        send_event(engine, id, "add", json!({"cents": 1})).await?;
        send_event(engine, id, "submit", json!({"reviewer": "ada"})).await?;
        let changes = std::mem::take(&mut *proxy.changes.lock().unwrap());
        let writes = changes.iter().map(|change| &change.runs[0]);
        let counts = writes.map(|it| (it.search.index_entries.len(), it.has_state_time_changes()));
        assert_eq!(Vec::from_iter(counts), expected, "{id}");
    }
    Ok(())
}

/// Each has at least 20 matches. Most combine a filter that nearly every run passes with one that
/// few do.
fn list_queries(engine: &Engine) -> Vec<Query> {
    let all = Query::new().limit(20);
    let (small, large) = (
        all.clone().equal(Order::CUSTOMER_ID, 7),
        all.clone().equal(Order::CUSTOMER_ID, 1),
    );
    let in_review = all.clone().state("Review");
    vec![
        small.clone(),
        large.clone(),
        large.clone().sort(Sort::Oldest),
        large.clone().sort(Sort::LongestInState),
        large.clone().sort(Sort::Id),
        small
            .clone()
            .status(Status::Waiting)
            .range(Order::CENTS, 0..),
        small.clone().sort(Sort::descending(Order::CENTS)),
        small.equal(Order::IS_OPEN, false).created(..=engine.now()),
        all.clone().range(Order::CENTS, 100..),
        all.clone().range(Order::CENTS, 0..30).sort(Sort::Newest),
        all.clone().id_prefix("bulk-").graph(1),
        all.clone().id_prefix("rare-").sort(Sort::Newest),
        all.clone().parent("batch").sort(Sort::Newest),
        all.state("Open").entered(..=engine.now()),
        in_review.clone().range(Order::CENTS, 0..),
        in_review.sort(Sort::LongestInState),
    ]
}

/// Creates 25 runs in review, a parent of 25, and `bulk_count` open runs of one customer.
async fn populate(url: &str, bulk_count: i64) -> TestResult {
    let builder = configure::<Order>(url).register::<Batch>(()).client();
    let engine = builder.open().await?;
    for index in 0..25 {
        let id = &format!("rare-{index}");
        start_order(&engine, id, build_purchase(7, index)).await?;
        send_event(&engine, id, "submit", json!({"reviewer": "ada"})).await?;
    }
    engine
        .start::<Batch>("batch", vec![String::new(); 25], Placing)
        .await?;
    for first_index in (0..bulk_count).step_by(500) {
        let starts = (first_index..first_index + 500).map(|index| {
            let (engine, purchase) = (engine.clone(), build_purchase(1, 100 + index));
            async move {
                engine
                    .start::<Order>(format!("bulk-{index}"), purchase, Open)
                    .await
                    .map(drop)
            }
        });
        JoinSet::from_iter(starts)
            .join_all()
            .await
            .into_iter()
            .collect::<TestResult>()?;
    }
    Ok(())
}

/// The number of reads that each query makes. The size of a read follows from that number.
async fn count_reads(url: &str) -> Vec<u64> {
    let proxy = RecordingStore::new(open(url, Access::ReadOnly).await.unwrap());
    let builder = configure::<Order>(proxy.store()).access(Access::ReadOnly);
    let (engine, mut counts) = (builder.open().await.unwrap(), Vec::new());
    for query in list_queries(&engine) {
        assert_eq!(
            engine.find(&query).await.unwrap().runs.len(),
            20,
            "{query:?}"
        );
        counts.push(std::mem::take(&mut *proxy.call_count.lock().unwrap()));
    }
    counts
}

const BULK_COUNTS: [i64; 2] = [500, 5000];

#[tokio::test]
async fn query_makes_the_same_reads_beside_ten_times_the_runs() -> TestResult {
    let mut counts = Vec::new();
    for bulk_count in BULK_COUNTS {
        let store = fresh::sqlite();
        populate(store.url(), bulk_count).await?;
        counts.push(count_reads(store.url()).await);
    }
    assert_eq!(counts[0], counts[1]);
    assert!(counts[1].iter().all(|&count| count <= 9), "{counts:?}");
    Ok(())
}

const APPLICATION_NAME: &str = "query_cost_test";

/// The rows and index entries that PostgreSQL has read, once the store's connections have closed.
async fn count_tuples_read(store: &TestStore) -> u64 {
    let sql = "SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relid = ANY (ids))
                    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = ANY (ids))
               FROM (SELECT '{runs,index_entries,state_times}'::regclass[]::oid[]) tables (ids)";
    // A connection reports its statistics as it closes.
    let is_connected = format!(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = '{APPLICATION_NAME}'"
    );
    wait_until("the connections to close", async || {
        store.psql(&is_connected) == "f"
    })
    .await;
    store.psql(sql).parse().unwrap()
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn postgres_reads_no_more_tuples_beside_ten_times_the_runs() -> TestResult {
    let mut counts = Vec::new();
    for bulk_count in BULK_COUNTS {
        let store = fresh::postgres();
        let url = &format!("{}&application_name={APPLICATION_NAME}", store.url());
        populate(url, bulk_count).await?;
        // The plans must hold both without statistics and with them.
        for statement in ["SELECT", "ANALYZE runs, index_entries, state_times"] {
            store.psql(statement);
            let before = count_tuples_read(&store).await;
            count_reads(url).await;
            counts.push(count_tuples_read(&store).await - before);
        }
    }
    // Without statistics, PostgreSQL may choose to read all of a small table.
    let limit = counts[0].min(counts[1]) * 5 / 4;
    assert!(
        counts[2..].iter().all(|count| (1..limit).contains(count)),
        "{counts:?}"
    );
    Ok(())
}
