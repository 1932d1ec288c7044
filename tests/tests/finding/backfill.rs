//! Adding and changing indexes under existing runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;
use staterail::engine::Query;
use staterail::store::internal::{Change, CommitOutcome};
use staterail::store::{Store, StoreError, StoreResult};
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Paused, Proxy};

use crate::finding::helpers::*;
use crate::finding::workflows::indexed::Order;
use crate::finding::workflows::{Purchase, plain, revised};

on_both_stores![
    paused:
    worker_backfills_and_repairs_writes_of_an_older_build,
    backfill_does_not_overwrite_a_concurrent_step,
    new_index_version_is_recomputed,
    older_worker_leaves_a_later_index_version,
    panic_in_an_index_fails_the_query_and_not_the_step,
];

/// Reads only what is stored, since it cannot compute an entry.
async fn open_untyped(store: &Paused) -> Engine {
    Engine::builder(store.connect()).open().await.unwrap()
}

async fn worker_backfills_and_repairs_writes_of_an_older_build(store: Paused) -> TestResult {
    let (old, untyped) = (
        open_client::<plain::Order>(store.connect()).await,
        open_untyped(&store).await,
    );
    start_order(&old, "ended", build_purchase(7, 1)).await?;
    finish_order(&old, "ended", "ship").await?;
    start_order(&old, "live", build_purchase(7, 1)).await?;
    let before = old.show("ended").await?;

    let worker = configure::<Order>(store.connect()).open().await?;
    wait_for_worker().await;
    let by_cents = |cents| Query::new().condition(&format!("cents={cents}")).unwrap();
    assert_eq!(find_ids(&untyped, by_cents(1)).await, ["live", "ended"]);
    let after = old.show("ended").await?;
    assert_eq!(
        (after.summary.updated, after.entries),
        (before.summary.updated, before.entries)
    );

    send_event(&old, "live", "add", json!({"cents": 1})).await?;
    assert_eq!(find_ids(&worker, by_cents(1)).await, ["ended"]);
    assert_eq!(find_ids(&worker, by_cents(2)).await, ["live"]);
    let error = expect_query_error(&untyped, by_cents(2)).await;
    assert!(error.contains("does not cover run `live`"), "{error}");
    assert_eq!(old.counts().await?.len(), 2);

    tokio::time::sleep(Duration::from_secs(11)).await;
    assert_eq!(find_ids(&untyped, by_cents(2)).await, ["live"]);
    Ok(())
}

/// Before each commit, lets an older build take a step of the run `a`, or fails.
struct InterferingStore {
    inner: Arc<dyn Store>,
    old_engine: Option<Engine>,
    remaining_commit_count: AtomicU32,
}

impl Proxy for InterferingStore {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        if let Some(engine) = &self.old_engine {
            send_event(engine, "a", "add", json!({"cents": 1}))
                .await
                .unwrap();
        }
        match self.remaining_commit_count.fetch_sub(1, Relaxed) {
            0 => vec![Err(StoreError::Full); batch.len()],
            _ => self.inner.commit(batch).await,
        }
    }
}

async fn backfill_does_not_overwrite_a_concurrent_step(store: Paused) -> TestResult {
    let old = open_client::<plain::Order>(store.connect()).await;
    for id in ["a", "b"] {
        start_order(&old, id, build_purchase(7, 1)).await?;
    }
    let proxy = Arc::new(InterferingStore {
        inner: store.connect(),
        old_engine: Some(old),
        remaining_commit_count: u32::MAX.into(),
    });
    let engine = open_client::<Order>(proxy.store()).await;
    let report = engine.backfill_indexes(|_, _| {}).await?;
    assert_eq!((report.indexed_count, report.remaining_count), (1, 1));
    assert_eq!(
        find_ids(&engine, Query::new().equal(Order::CENTS, 2)).await,
        ["a"]
    );
    Ok(())
}

async fn new_index_version_is_recomputed(store: Paused) -> TestResult {
    let old = open_client::<Order>(store.connect()).await;
    start_order(&old, "a", build_purchase(7, 5)).await?;
    let new = open_client::<revised::Order>(store.connect()).await;
    for indexed_count in [1, 0] {
        let query = Query::new().equal(revised::Order::CENTS, -5);
        assert_eq!(find_ids(&new, query).await, ["a"]);
        assert_eq!(
            find_ids(&old, Query::new().equal(Order::CENTS, 5)).await,
            ["a"]
        );
        assert_eq!(
            new.backfill_indexes(|_, _| {}).await?.indexed_count,
            indexed_count
        );
    }
    // The backfill keeps the indexes that only the other build has.
    let query = Query::new()
        .condition("customer_id=7")?
        .condition("cents=-5")?;
    assert_eq!(find_ids(&open_untyped(&store).await, query).await, ["a"]);
    Ok(())
}

async fn panic_in_an_index_fails_the_query_and_not_the_step(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    let region = "atlantis".into();
    start_order(
        &engine,
        "a",
        Purchase {
            region,
            ..build_purchase(7, 1)
        },
    )
    .await?;
    send_event(&engine, "a", "add", json!({"cents": 1})).await?;

    assert_eq!(
        find_ids(&engine, Query::new().equal(Order::CENTS, 2)).await,
        ["a"]
    );
    let error = expect_query_error(&engine, Query::new().equal(Order::REGION, "eu")).await;
    assert!(
        error.contains("run `a`") && error.contains("panics"),
        "{error}"
    );
    assert_eq!(engine.backfill_indexes(|_, _| {}).await?.remaining_count, 1);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn large_backfill_refuses_queries_and_resumes() -> TestResult {
    const RUN_COUNT: u64 = 4200;
    let store = Paused::memory();
    let old = open_client::<plain::Order>(store.connect()).await;
    for index in 0..RUN_COUNT {
        old.start::<plain::Order>(index.to_string(), build_purchase(index, 0), plain::Open)
            .await?;
    }
    let proxy = Arc::new(InterferingStore {
        inner: store.connect(),
        old_engine: None,
        remaining_commit_count: 2.into(),
    });
    let engine = open_client::<Order>(proxy.store()).await;
    let query = Query::new().equal(Order::CUSTOMER_ID, 7);
    let error = expect_query_error(&engine, query.clone()).await;
    assert!(
        error.ends_with("4200 runs, because its backfill has not finished"),
        "{error}"
    );
    let page = engine.find(&query.clone().allow_partial()).await?;
    assert_eq!((page.runs.len(), page.skipped_count), (0, RUN_COUNT));

    let interrupted = engine.backfill_indexes(|_, _| {}).await;
    assert!(matches!(interrupted, Err(Error::Store(StoreError::Full))));
    let report = engine.backfill_indexes(|_, _| {}).await?;
    assert_eq!(
        (report.indexed_count, report.remaining_count),
        (RUN_COUNT - 512, 0)
    );
    assert_eq!(find_ids(&engine, query).await, ["7"]);
    Ok(())
}

async fn older_worker_leaves_a_later_index_version(store: Paused) -> TestResult {
    let new = open_client::<revised::Order>(store.connect()).await;
    start_order(&new, "a", build_purchase(7, 5)).await?;
    let (old, untyped) = (
        configure::<Order>(store.connect()).open().await?,
        open_untyped(&store).await,
    );
    wait_for_worker().await;
    let query = Query::new()
        .condition("customer_id=7")?
        .condition("cents=-5")?;
    assert_eq!(find_ids(&untyped, query).await, ["a"]);

    assert_eq!(old.backfill_indexes(|_, _| {}).await?.indexed_count, 1);
    assert_eq!(
        find_ids(&untyped, Query::new().condition("cents=5")?).await,
        ["a"]
    );
    Ok(())
}
