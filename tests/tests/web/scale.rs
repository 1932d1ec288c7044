//! The work and the time of each page, on a small store and on a large one.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use axum::Router;
use serde_json::{Value, json};
use staterail::Engine;
use staterail::engine::{Query, Status};
use staterail::store::{Access, Store, StoreResult};
use staterail_tests::store::{Proxy, TestStore};
use staterail_tests::wait_until;

use super::fixture::{InspectorFixture, ask, inspector, signed};
use super::fleet::fixture::{FleetFixture, register_workflows};
use super::fleet::workflows::*;

const PAGES: [&str; 21] = [
    "/runs",
    "/runs?workflow=payout&state=Review&status=live&graph=1",
    "/runs?status=parked",
    "/runs?status=live&sort=longest-in-state",
    "/runs?workflow=batch&sort=longest-in-state",
    "/runs?sort=desc:customer_id",
    "/runs?q=copy-",
    "/runs?q=unique",
    "/runs?q=4711",
    "/runs?q=customer_id%3D4711&status=waiting",
    "/runs?q=customer_id%3D9",
    "/runs?parent=unique-parent",
    "/inbox",
    "/workflows?workflow=payout&graph=1",
    "/fleet",
    "/queue?name=bank",
    "/bulk?action=terminate&where=customer_id%3D4711",
    "/bulk?action=retry&id_prefix=unique",
    "/run?id=unique-parent",
    "/run?id=unique-parked",
    "/run?id=unique-parent&at=1",
];

pub fn execute_sql(store: &TestStore, sql: &str) {
    if store.url().starts_with("sqlite") {
        let connection = rusqlite::Connection::open(store.directory().join("runs.db")).unwrap();
        connection.execute_batch(sql).unwrap();
    } else {
        store.psql(sql);
    }
}

/// Adds copies of the runs `template-*`, one for each earlier second, with their index entries.
/// Through the engine, a million would take many minutes.
fn insert_copies(store: &TestStore, copy_count: u32) {
    // Only the first and the last copies are ever loaded, so the others need no checkpoint.
    let mut sql = format!(
        "CREATE TEMP TABLE templates AS
         SELECT row_number() OVER (ORDER BY id) - 1 AS position, number, version, class, checkpoint,
                (SELECT min(created) FROM runs) AS first_created
         FROM runs WHERE id LIKE 'template-%';
         CREATE TEMP TABLE copies AS
         WITH RECURSIVE series (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {copy_count})
         SELECT n, number AS template, first_created - ({copy_count} - n + 100) * CAST(1000 AS bigint) AS created
         FROM series JOIN templates ON position = n % (SELECT count(*) FROM templates);
         INSERT INTO runs (number, id, revision, version, class, created, updated, checkpoint)
         SELECT created << 21, 'copy-' || (10000000 + n), 1, version, class, created, created,
                CASE WHEN n < 1000 OR n > {copy_count} - 1000 THEN checkpoint ELSE substr(checkpoint, 1, 0) END
         FROM copies JOIN templates ON number = template;
         INSERT INTO index_entries
         SELECT created << 21, index_id, value FROM copies JOIN index_entries ON run = template;
         INSERT INTO state_times
         SELECT created << 21, class, created FROM copies JOIN state_times ON run = template;"
    );
    if !store.url().starts_with("sqlite") {
        sql += "INSERT INTO resting (class, runs)
                SELECT class, count(*) FROM runs WHERE id LIKE 'copy-%' GROUP BY class;
                ANALYZE runs, index_entries, state_times";
    }
    execute_sql(store, &sql);
}

async fn create_store(copy_count: u32) -> InspectorFixture {
    let fixture = FleetFixture::new().await;
    fixture
        .start_payout("template-waiting", 9, MockBehavior::Succeed)
        .await;
    fixture
        .start_payout("unique-waiting", 4711, MockBehavior::Succeed)
        .await;
    for id in ["template-parked", "unique-parked"] {
        fixture.park_payout(id, MockBehavior::PanicOnce).await;
    }
    for id in ["template-batch", "template-ended", "unique-parent"] {
        let start = fixture
            .worker
            .start::<Batch>(id, Default::default(), batch::Planned);
        drop(start.await.unwrap());
    }
    fixture
        .send("template-ended", "delegate", json!({ "child_count": 0 }))
        .await;
    fixture
        .wait_for_status("template-ended", Status::Done)
        .await;
    fixture
        .send("unique-parent", "delegate", json!({ "child_count": 12 }))
        .await;
    wait_until("the children", async || {
        let page = fixture
            .engine
            .find(&Query::new().parent("unique-parent"))
            .await;
        (page.unwrap().runs.len() == 12).then_some(())
    })
    .await;
    fixture.worker.shutdown().await.unwrap();
    let fixture = fixture.kill_worker();
    insert_copies(&fixture.store, copy_count);
    let counts: Value = fixture.ok("/api/counts").await.json();
    let run_counts = counts
        .as_array()
        .unwrap()
        .iter()
        .map(|count| count["runs"].as_u64().unwrap());
    assert_eq!(run_counts.sum::<u64>(), u64::from(copy_count) + 19);
    fixture
}

/// Every call that it counts has a cost that does not grow with the number of runs.
struct CountingStore {
    inner: Arc<dyn Store>,
    call_count: AtomicUsize,
    /// Set by the one call whose cost does. That call never returns.
    is_counting_queues: AtomicBool,
}

impl Proxy for CountingStore {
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
        if method == "list_queue_usage" {
            assert!(!self.is_counting_queues.swap(true, Ordering::Relaxed));
            return pending().await;
        }
        self.call_count.fetch_add(1, Ordering::Relaxed);
        call.await
    }
}

async fn fetch_page(router: &Router, uri: &str) {
    let reply = ask(router, signed("GET", uri), ()).await;
    assert_eq!(reply.status, 200, "{uri}: {}", reply.text);
}

async fn count_calls_by_page(copy_count: u32) -> Vec<(&'static str, usize)> {
    let fixture = create_store(copy_count).await;
    let proxy = Arc::new(CountingStore {
        inner: staterail::store::open(fixture.store.url(), Access::Existing)
            .await
            .unwrap(),
        call_count: AtomicUsize::new(0),
        is_counting_queues: AtomicBool::new(false),
    });
    let engine = register_workflows(Engine::builder(proxy.store())).client();
    let router = inspector(&engine.open().await.unwrap()).router();
    let mut call_counts = Vec::new();
    for uri in PAGES {
        proxy.call_count.store(0, Ordering::Relaxed);
        fetch_page(&router, uri).await;
        call_counts.push((uri, proxy.call_count.load(Ordering::Relaxed)));
    }
    assert!(proxy.is_counting_queues.load(Ordering::Relaxed));
    call_counts
}

/// A query that reads further as the store grows makes more calls, since each reads 1,024 rows at most.
#[tokio::test]
async fn page_makes_the_same_store_calls_however_many_runs_there_are() {
    // The small store has enough runs to fill every page.
    assert_eq!(
        count_calls_by_page(8000).await,
        count_calls_by_page(800).await
    );
}

#[tokio::test]
#[ignore = "a measurement: run it with `--ignored --nocapture`"]
async fn measure_pages_beside_a_million_runs() {
    const ROUND_COUNT: usize = 9;
    let fixtures = [create_store(400).await, create_store(1_000_000).await];
    println!("The minimum and the median, beside 400 runs and beside 1,000,000");
    for uri in PAGES {
        let mut durations = [Vec::new(), Vec::new()];
        for round in 0..ROUND_COUNT {
            // The order alternates, because a busy machine favours whichever goes first.
            for index in [round % 2, 1 - round % 2] {
                let started_at = Instant::now();
                fetch_page(&fixtures[index].router, uri).await;
                durations[index].push(started_at.elapsed());
            }
        }
        let [small, large] = durations.map(|mut durations| {
            durations.sort();
            format!(
                "{:>9.1?} {:>9.1?}",
                durations[0],
                durations[ROUND_COUNT / 2]
            )
        });
        println!("{uri:58} {small}  | {large}");
    }
}
