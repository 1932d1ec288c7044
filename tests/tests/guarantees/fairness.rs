//! No run, sender or draining worker keeps a shared resource from the others.

use std::assert_matches;
use std::time::Duration;

use staterail::engine::Queue;
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Paused, Proxy};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::guarantees::backend::{Backend, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;
use crate::guarantees::workflows::*;

on_both_stores!(
    paused: looping_run_yields_its_permit,
    long_queue_and_other_runs_take_turns,
    draining_worker_does_not_block_a_queue,
    shutdown_ends_while_senders_continue,
);

async fn looping_run_yields_its_permit(store: Paused) {
    let backend = Backend::new(|_| Response::Delayed(Duration::from_millis(100)));
    let worker = configure_worker(store.connect(), &backend)
        .concurrency(1)
        .open()
        .await
        .unwrap();
    start_crawl(&worker, "endless", u32::MAX).await;
    backend.wait_for_calls("fetch", 2).await;

    start_broadcast(&worker, "unqueued", 1).await;
    wait_until_done(&worker, "unqueued").await;
    start_shipment(&worker, "queued", 1).await;
    wait_until_done(&worker, "queued").await;

    let fetch_count = backend.list_calls("fetch").len();
    assert!(fetch_count < 60, "{fetch_count} pages were fetched first");
    backend.wait_for_calls("fetch", fetch_count + 2).await;
}

async fn long_queue_and_other_runs_take_turns(store: Paused) {
    let backend = Backend::new(|_| Response::Delayed(Duration::from_secs(1)));
    let worker = configure_worker(store.connect(), &backend)
        .concurrency(1)
        .open()
        .await
        .unwrap();
    for index in 0..10 {
        start_shipment(&worker, &format!("queued {index}"), 1).await;
        start_broadcast(&worker, &format!("unqueued {index}"), 1).await;
    }
    for (effect, other_effect) in [("book", "notify"), ("notify", "book")] {
        backend.wait_for_calls(effect, 3).await;
        let other_count = backend.list_calls(other_effect).len();
        assert!(
            other_count < 8,
            "{other_count} calls of `{other_effect}` came first"
        );
    }
}

async fn draining_worker_does_not_block_a_queue(store: Paused) {
    let backend = Backend::new(|call| match (&*call.run_id, call.item) {
        ("large", 0) => Response::Blocked(Ok(())),
        _ => Response::Delayed(Duration::from_secs(1)),
    });
    let open_worker = async || {
        let queue = Queue::new(CARRIER_QUEUE).concurrency(3);
        configure_worker_with_queue(store.connect(), &backend, queue)
            .open()
            .await
            .unwrap()
    };
    let draining_worker = open_worker().await;
    start_shipment(&draining_worker, "large", 8).await;
    backend.wait_for_running_count(3).await;
    let shutdown = tokio::spawn(async move { draining_worker.shutdown().await });

    let worker = open_worker().await;
    let started_at = Instant::now();
    start_shipment(&worker, "small", 2).await;
    wait_until_done(&worker, "small").await;
    assert!(
        started_at.elapsed() < Duration::from_secs(4),
        "{:?}",
        started_at.elapsed()
    );
    assert!(!shutdown.is_finished());

    backend.unblock();
    with_timeout(shutdown).await.unwrap().unwrap();
    wait_until_done(&worker, "large").await;
    assert_eq!(backend.list_calls("book").len(), 10);
}

async fn shutdown_ends_while_senders_continue(store: Paused) {
    let link = Link::new(store.connect());
    let worker = open_worker(link.store(), &Backend::default()).await;
    let token = start_payout(&worker, "p", 10).await;
    let token = expect_applied(worker.send(token, PayoutEvent::Suspend).await).token;
    link.set_faults(|faults| faults.latency = Duration::from_millis(100));

    let mut senders = JoinSet::new();
    for _ in 0..4 {
        let (worker, token) = (worker.clone(), token.clone());
        senders.spawn(async move {
            let mut applied_count = 0;
            loop {
                match worker
                    .send(
                        &token,
                        PayoutEvent::SetAmount {
                            cents: applied_count,
                        },
                    )
                    .await
                {
                    Ok(_) => applied_count += 1,
                    Err(Error::Closed) => return applied_count,
                    Err(error) => panic!("{error}"),
                }
            }
        });
        sleep(Duration::from_millis(130)).await;
    }
    let client = open_client(store.connect()).await;
    with_timeout(worker.shutdown()).await.unwrap();

    let applied_count: u64 = with_timeout(senders.join_all()).await.iter().sum();
    let history = load_history(&client, "p").await;
    let stored_count = history
        .iter()
        .filter(|entry| format!("{entry:?}").contains("set_amount"))
        .count();
    assert_ne!(applied_count, 0);
    assert_eq!(stored_count as u64, applied_count);
}

#[tokio::test]
async fn second_queue_of_one_name_must_have_the_same_limits() {
    let create_queue = |attempts| Queue::new("mail").concurrency(attempts);
    let open = |second| {
        Engine::builder("memory:")
            .queue(create_queue(2))
            .queue(second)
            .open()
    };
    assert_matches!(open(create_queue(2)).await, Ok(_));
    for second in [
        create_queue(3),
        create_queue(2).rate(1, Duration::from_secs(1)),
    ] {
        assert_matches!(open(second).await, Err(Error::Invalid { why, .. }) if why.contains("`mail` is given twice"));
    }
}
