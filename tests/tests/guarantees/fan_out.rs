//! A fan-out runs every item, however many are in doubt or however large their results are.

use std::assert_matches;

use staterail::engine::{AttemptEnd, Happened, Park, Resolution, Stage, Status, Workflows};
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::backend::{Backend, CallError, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::workflows::*;

on_both_stores!(
    items_in_doubt_block_no_others_and_can_be_resolved_or_retried,
    all_items_in_doubt_can_be_resolved_or_abandoned_at_once,
    large_results_export_and_replay,
);

/// The first attempt of each odd item is in doubt.
fn create_backend() -> Backend {
    Backend::new(|call| match (call.item % 2, call.attempt) {
        (1, 1) => Response::Error(CallError::Disconnected),
        _ => Response::Success,
    })
}

/// The index and the idempotency key of each item in doubt.
async fn list_items_in_doubt(engine: &Engine, run_id: &str) -> Vec<(u32, String)> {
    assert_matches!(
        wait_until_parked(engine, run_id).await,
        Park::InDoubt { .. }
    );
    let items = engine
        .show(run_id)
        .await
        .unwrap()
        .effects
        .remove(0)
        .attempts;
    assert!(
        items
            .iter()
            .all(|item| matches!(item.stage, Stage::InDoubt(_)))
    );
    items
        .into_iter()
        .map(|item| (item.item.unwrap(), item.key))
        .collect()
}

fn list_odd_items(item_count: u32) -> Vec<u32> {
    (1..item_count).step_by(2).collect()
}

async fn items_in_doubt_block_no_others_and_can_be_resolved_or_retried(store: TestStore) {
    const ITEM_COUNT: u32 = 2000;
    let backend = create_backend();
    let engine = open_worker(store.url(), &backend).await;
    start_broadcast(&engine, "b", ITEM_COUNT).await;
    wait_until_parked(&engine, "b").await;
    assert_eq!(backend.list_calls("notify").len(), ITEM_COUNT as usize);
    engine.shutdown().await.unwrap();

    let engine = open_worker(store.url(), &backend).await;
    let in_doubt = list_items_in_doubt(&engine, "b").await;
    assert!(
        in_doubt
            .iter()
            .map(|(item, _)| *item)
            .eq(list_odd_items(ITEM_COUNT))
    );

    // The first two are in different spilled batches, and the last is in the checkpoint.
    let resolved = [&in_doubt[0], &in_doubt[500], &in_doubt[999]];
    let resolve = |key| engine.resolve("b", key, Resolution::Failed("not sent".into()), "operator");
    for (_, key) in resolved {
        resolve(key).await.unwrap();
        assert_matches!(resolve(key).await, Err(Error::NothingToDo { .. }));
    }
    engine.retry("b", "operator").await.unwrap();
    let snapshot = with_timeout(engine.finished::<Broadcast>("b"))
        .await
        .unwrap();
    let failed_items = resolved.iter().map(|(item, _)| *item as usize).collect();
    assert_eq!(*snapshot.state(), Broadcast::Unsent { failed_items });

    let retries = backend
        .list_calls("notify")
        .into_iter()
        .skip(ITEM_COUNT as usize);
    let mut retries: Vec<_> = retries
        .map(|call| (call.item, call.idempotency_key))
        .collect();
    retries.sort();
    assert!(
        retries
            .iter()
            .eq(in_doubt.iter().filter(|item| !resolved.contains(item)))
    );
    assert_replays(&engine, "b").await;
}

async fn all_items_in_doubt_can_be_resolved_or_abandoned_at_once(store: TestStore) {
    const ITEM_COUNT: u32 = 600;
    let engine = open_worker(store.url(), &create_backend()).await;
    for run_id in ["resolved", "terminated"] {
        start_broadcast(&engine, run_id, ITEM_COUNT).await;
        assert_eq!(list_items_in_doubt(&engine, run_id).await.len(), 300);
    }

    engine
        .resolve(
            "resolved",
            "notify",
            Resolution::Succeeded("".into()),
            "operator",
        )
        .await
        .unwrap();
    let snapshot = with_timeout(engine.finished::<Broadcast>("resolved"))
        .await
        .unwrap();
    let get_length = |item: u32| {
        if item % 2 == 1 {
            0
        } else {
            format!("receipt {item}").len()
        }
    };
    let receipt_lengths = (0..ITEM_COUNT).map(get_length).collect();
    assert_eq!(*snapshot.state(), Broadcast::Sent { receipt_lengths });

    engine
        .terminate("terminated", "obsolete", "operator")
        .await
        .unwrap();
    let history = load_history(&engine, "terminated").await.into_iter();
    let abandoned = history.filter_map(|entry| match entry {
        Happened::Attempt {
            end: AttemptEnd::Abandoned,
            item,
            ..
        } => item,
        _ => None,
    });
    let mut abandoned: Vec<_> = abandoned.collect();
    abandoned.sort_unstable();
    assert_eq!(abandoned, list_odd_items(ITEM_COUNT));
}

async fn large_results_export_and_replay(store: TestStore) {
    let engine = open_worker(store.url(), &Backend::new(|_| Response::Body(1 << 20))).await;
    start_broadcast(&engine, "b", 9).await;
    with_timeout(engine.finished::<Broadcast>("b"))
        .await
        .unwrap();
    assert_eq!(engine.show("b").await.unwrap().summary.status, Status::Done);

    let mut file = Vec::new();
    engine.export("b", &mut file, |_, _| {}).await.unwrap();
    // No line holds all the results, so their total is not bound by the limit on a line.
    let longest_line = str::from_utf8(&file).unwrap().lines().map(str::len).max();
    assert!(longest_line < Some(12 << 20), "{longest_line:?}");
    let replay = Workflows::new()
        .register::<Broadcast>()
        .replay(&file[..], |_, _| {})
        .unwrap();
    assert!(replay.agrees(), "{replay}");
    assert_eq!(replay.steps, 2);
}
