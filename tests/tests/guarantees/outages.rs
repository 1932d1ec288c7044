//! An outage of the store causes no takeover, no burst and no unbounded mailbox.

use std::assert_matches;
use std::time::Duration;

use staterail::engine::{Park, Queue};
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Paused, Proxy};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::guarantees::backend::{Backend, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::{Faults, Link};
use crate::guarantees::workflows::*;

on_both_stores!(
    paused: worker_that_opens_after_an_outage_takes_over_no_live_worker,
    worker_that_reconnects_first_takes_over_no_live_worker,
    worker_that_never_reconnects_is_taken_over,
    rate_limit_allows_no_burst_after_a_stall,
    mailbox_is_bounded_during_an_outage,
);

const LEASE: Duration = Duration::from_secs(3);

async fn open_leased_worker(store: &Paused, backend: &Backend) -> (Engine, std::sync::Arc<Link>) {
    let link = Link::new(store.connect());
    let builder = configure_worker(link.store(), backend).lease(LEASE);
    (builder.open().await.unwrap(), link)
}

fn create_blocked_backend() -> Backend {
    Backend::new(|_| Response::Blocked(Ok(())))
}

async fn worker_that_opens_after_an_outage_takes_over_no_live_worker(store: Paused) {
    let backend = create_blocked_backend();
    let (owner, link) = open_leased_worker(&store, &backend).await;
    start_broadcast(&owner, "b", 1).await;
    backend.wait_for_calls("notify", 1).await;
    link.set_faults(|faults| faults.is_offline = true);
    sleep(2 * LEASE).await;

    let (new_worker, _) = open_leased_worker(&store, &backend).await;
    sleep(LEASE / 2).await;
    link.set_faults(|faults| faults.is_offline = false);
    sleep(LEASE).await;
    backend.unblock();
    wait_until_done(&new_worker, "b").await;
    assert_eq!(count_parks(&new_worker, "b").await, 0);
}

async fn worker_that_reconnects_first_takes_over_no_live_worker(store: Paused) {
    type StartOutage = fn(&mut Faults);
    let outages: [(&str, StartOutage); 2] = [
        ("calls fail", |faults| faults.is_offline = true),
        ("calls hang", |faults| faults.is_frozen = true),
    ];
    for (run_id, start_outage) in outages {
        let backend = create_blocked_backend();
        let (owner, owner_link) = open_leased_worker(&store, &backend).await;
        start_broadcast(&owner, run_id, 1).await;
        let (other, other_link) = open_leased_worker(&store, &backend).await;
        sleep(LEASE).await;
        for link in [&owner_link, &other_link] {
            link.set_faults(start_outage);
        }
        sleep(2 * LEASE).await;

        for link in [&other_link, &owner_link] {
            link.set_faults(|faults| *faults = Faults::default());
            sleep(LEASE / 2).await;
        }
        backend.unblock();
        wait_until_done(&other, run_id).await;
        assert_eq!(count_parks(&other, run_id).await, 0, "{run_id}");
    }
}

async fn worker_that_never_reconnects_is_taken_over(store: Paused) {
    let backend = create_blocked_backend();
    let (owner, link) = open_leased_worker(&store, &backend).await;
    start_broadcast(&owner, "b", 1).await;
    backend.wait_for_calls("notify", 1).await;
    link.set_faults(|faults| faults.is_offline = true);

    let (new_worker, _) = open_leased_worker(&store, &backend).await;
    assert_matches!(
        wait_until_parked(&new_worker, "b").await,
        Park::InDoubt { .. }
    );
}

async fn rate_limit_allows_no_burst_after_a_stall(store: Paused) {
    const RUN_COUNT: usize = 16;
    let (link, backend) = (Link::new(store.connect()), Backend::default());
    let client = open_client(store.connect()).await;
    for index in 0..RUN_COUNT {
        start_shipment(&client, &index.to_string(), 1).await;
    }
    let queue = Queue::new(CARRIER_QUEUE).rate(4, Duration::from_secs(1));
    let _worker = configure_worker_with_queue(link.store(), &backend, queue)
        .open()
        .await
        .unwrap();
    backend.wait_for_calls("book", 2).await;

    link.set_faults(|faults| faults.are_commits_frozen = true);
    sleep(Duration::from_secs(3)).await;
    link.set_faults(|faults| faults.are_commits_frozen = false);

    let calls = backend.wait_for_calls("book", RUN_COUNT).await;
    let start_times: Vec<_> = calls
        .iter()
        .map(|call| call.started_at - calls[0].started_at)
        .collect();
    // A start may be late by a twentieth of the period.
    for window in start_times.windows(5) {
        assert!(
            window[4] - window[0] >= Duration::from_millis(950),
            "{start_times:?}"
        );
    }
}

async fn mailbox_is_bounded_during_an_outage(store: Paused) {
    const SENDER_COUNT: u64 = 1100;
    let link = Link::new(store.connect());
    let builder = configure_worker(link.store(), &Backend::default()).client();
    let engine = builder
        .poll_interval(Duration::from_secs(10))
        .open()
        .await
        .unwrap();
    let token = start_payout(&engine, "p", 0).await;
    link.set_faults(|faults| faults.is_frozen = true);

    let mut senders = JoinSet::new();
    for cents in 0..SENDER_COUNT {
        senders.spawn(
            engine
                .send(&token, PayoutEvent::SetAmount { cents })
                .into_future(),
        );
    }
    let (mut accepted_count, mut overloaded_count) = (0, 0);
    for result in senders.join_all().await {
        match result {
            Err(Error::Unconfirmed) => accepted_count += 1,
            Err(Error::Overloaded { .. }) => overloaded_count += 1,
            result => panic!("unexpected result {result:?}"),
        }
    }
    assert_matches!((accepted_count, overloaded_count), (1024..=1025, 1..));

    // A termination is exempt from the bound. No event that was refused as overloaded is applied.
    let (terminated, ()) = tokio::join!(biased; engine.terminate("p", "overloaded", "operator"), async {
        sleep(Duration::from_secs(1)).await;
        link.set_faults(|faults| faults.is_frozen = false);
    });
    terminated.unwrap();
    assert!(engine.show("p").await.unwrap().entries <= accepted_count + 2);
}
