//! An operator can always stop a run.

use std::assert_matches;
use std::time::Duration;

use staterail::engine::{AttemptEnd, Filter, Happened, Park, Status};
use staterail::{Engine, Error, any_visit};
use staterail_tests::store::{Paused, Proxy, TestStore};
use staterail_tests::{on_both_stores, wait_until};
use tokio::time::Instant;

use crate::guarantees::backend::{Backend, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;
use crate::guarantees::workflows::*;

on_both_stores!(
    client_with_latency_stops_a_busy_run,
    corrupt_run_is_parked_and_can_be_terminated,
    timer_cycle_in_the_past_parks,
);

on_both_stores!(
    paused: timer_cycle_in_the_past_can_be_terminated,
    terminate_aborts_an_attempt_and_frees_its_queue_permit,
    outcome_within_the_termination_grace_is_recorded,
);

async fn client_with_latency_stops_a_busy_run(store: TestStore) {
    let backend = Backend::default();
    let worker = open_worker(store.url(), &backend).await;
    let link = Link::open(&store).await;
    let client = open_client(link.store()).await;
    link.set_faults(|faults| faults.latency = Duration::from_millis(100));

    start_crawl(&worker, "terminated", u32::MAX).await;
    backend.wait_for_calls("fetch", 3).await;
    client
        .terminate("terminated", "too many pages", "operator")
        .await
        .unwrap();
    assert_eq!(
        worker.show("terminated").await.unwrap().summary.status,
        Status::Terminated
    );

    start_crawl(&worker, "aborted", u32::MAX).await;
    let receipt = expect_applied(client.send(any_visit("aborted"), CrawlEvent::Abort).await);
    assert_eq!(receipt.states, ["Aborted"]);
}

async fn list_run_ids(engine: &Engine, status: Status) -> Vec<String> {
    let filter = Filter {
        status: Some(status),
        ..Filter::default()
    };
    engine
        .list(&filter)
        .await
        .unwrap()
        .iter()
        .map(|run| run.id.to_string())
        .collect()
}

async fn corrupt_run_is_parked_and_can_be_terminated(store: TestStore) {
    let link = Link::open(&store).await;
    link.set_faults(|faults| faults.corrupts_checkpoints = true);
    start_crawl(&open_client(link.store()).await, "corrupt", 1).await;

    let worker = open_worker(store.url(), &Backend::default()).await;
    start_crawl(&worker, "healthy", 1).await;
    wait_until_done(&worker, "healthy").await;
    wait_until("the corrupt run to be parked", async || {
        list_run_ids(&worker, Status::Parked).await == ["corrupt"]
    })
    .await;

    assert_matches!(
        worker.retry("corrupt", "operator").await,
        Err(Error::Unreadable { .. })
    );
    worker
        .terminate("corrupt", "corrupt checkpoint", "operator")
        .await
        .unwrap();
    assert_eq!(list_run_ids(&worker, Status::Terminated).await, ["corrupt"]);
}

async fn timer_cycle_in_the_past_parks(store: TestStore) {
    let engine = open_worker(store.url(), &Backend::default()).await;
    start_alarm(&engine, "a", AlarmAction::Repeat).await;
    assert_matches!(
        wait_until_parked(&engine, "a").await,
        Park::StepFailed { why, .. } if why.contains("still in the past")
    );
    assert_matches!(engine.show("a").await.unwrap().entries, 10_000..11_000);
}

/// Starts the run `a`, and waits until its timers fire back to back. The worker's latency makes
/// the paused clock advance meanwhile.
async fn start_timer_cycle(store: &Paused) -> Engine {
    let link = Link::new(store.connect());
    link.set_faults(|faults| faults.latency = Duration::from_millis(100));
    let worker = open_worker(link.store(), &Backend::default()).await;
    start_alarm(&worker, "a", AlarmAction::Repeat).await;
    wait_for_view(&worker, "a", |view| view.entries > 256).await;
    worker
}

async fn timer_cycle_in_the_past_can_be_terminated(store: Paused) {
    let worker = start_timer_cycle(&store).await;
    worker
        .terminate("a", "bad deadline", "operator")
        .await
        .unwrap();
    let view = worker.show("a").await.unwrap();
    assert_eq!(view.summary.status, Status::Terminated);
    assert!(view.entries < 5000, "{} entries", view.entries);
}

#[tokio::test(start_paused = true)]
async fn timer_cycle_in_the_past_does_not_starve_an_event() {
    let worker = start_timer_cycle(&Paused::memory()).await;
    let held = expect_held(worker.send(any_visit("a"), AlarmEvent::Dismiss).await);
    assert_eq!(
        with_timeout(held.answer()).await.unwrap().states,
        ["Finished"]
    );
}

async fn list_attempt_ends(engine: &Engine, run_id: &str) -> Vec<AttemptEnd> {
    let history = load_history(engine, run_id).await.into_iter();
    let ends = history.filter_map(|entry| match entry {
        Happened::Attempt { end, .. } => Some(end),
        _ => None,
    });
    ends.collect()
}

async fn terminate_aborts_an_attempt_and_frees_its_queue_permit(store: Paused) {
    let backend = Backend::new(|call| match &*call.run_id {
        "next" => Response::Success,
        _ => Response::Never,
    });
    let worker = open_worker(store.connect(), &backend).await;
    let client = open_client(store.connect()).await;

    for (run_id, engine, call_count) in [("local", &worker, 1), ("remote", &client, 2)] {
        start_shipment(engine, run_id, 1).await;
        backend.wait_for_calls("book", call_count).await;
        let terminated_at = Instant::now();
        engine.terminate(run_id, "stuck", "operator").await.unwrap();
        backend.wait_for_running_count(0).await;
        assert_matches!(terminated_at.elapsed().as_millis(), 500..=1100, "{run_id}");
        assert_eq!(
            list_attempt_ends(engine, run_id).await,
            [AttemptEnd::Abandoned]
        );
    }
    start_shipment(&client, "next", 1).await;
    wait_until_done(&client, "next").await;
}

async fn outcome_within_the_termination_grace_is_recorded(store: Paused) {
    let backend = Backend::new(|_| Response::Delayed(Duration::from_millis(400)));
    let worker = open_worker(store.connect(), &backend).await;
    start_broadcast(&worker, "b", 1).await;
    backend.wait_for_calls("notify", 1).await;
    worker.terminate("b", "obsolete", "operator").await.unwrap();
    with_timeout(worker.shutdown()).await.unwrap();

    let ends = list_attempt_ends(&open_client(store.connect()).await, "b").await;
    assert_matches!(ends[..], [AttemptEnd::Abandoned, AttemptEnd::Unused(_)]);
}
