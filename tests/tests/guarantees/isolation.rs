//! A change that the store refuses, or a panic in one of the engine's tasks, stops no other run.

use std::assert_matches;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use staterail::Error;
use staterail::engine::{Park, Resolution, Status};
use staterail::store::StoreError;
use staterail_tests::on_both_stores;
use staterail_tests::store::{Paused, Proxy};
use tokio::time::sleep;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

use crate::guarantees::backend::{Backend, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;
use crate::guarantees::workflows::*;

on_both_stores!(
    paused: change_that_is_always_refused_parks_only_its_run,
    outcome_that_is_being_refused_does_not_block_terminate,
    panic_in_a_store_call_is_recovered,
    panic_in_a_tracing_subscriber_is_recovered,
);

const SIZE_LIMIT: usize = 100_000;

fn create_backend() -> Backend {
    Backend::new(|call| match call.effect {
        "notify" => Response::Body(2 * SIZE_LIMIT),
        _ => Response::Success,
    })
}

async fn change_that_is_always_refused_parks_only_its_run(store: Paused) {
    let (link, backend) = (Link::new(store.connect()), create_backend());
    let engine = open_worker(link.store(), &backend).await;
    let errors = [
        StoreError::TimedOut("statement timeout".into()),
        StoreError::TooLarge {
            byte_count: 2 * SIZE_LIMIT,
            limit: SIZE_LIMIT,
        },
    ];
    for (index, error) in errors.into_iter().enumerate() {
        let message = error.to_string();
        link.set_faults(|faults| faults.size_limit = Some((SIZE_LIMIT, error)));
        let [outcome_id, step_id, event_id, healthy_id] =
            ["outcome", "step", "event", "healthy"].map(|name| format!("{name} {index}"));
        start_broadcast(&engine, &outcome_id, 1).await;
        start_alarm(&engine, &step_id, AlarmAction::Finish(2 * SIZE_LIMIT)).await;
        start_crawl(&engine, &healthy_id, 3).await;

        // Of two events in one batch, only the large one fails.
        let token = start_payout(&engine, &event_id, 10).await;
        let (large, small) = tokio::join!(
            engine.send(
                &token,
                PayoutEvent::SetMemo {
                    text: "x".repeat(2 * SIZE_LIMIT)
                }
            ),
            engine.send(&token, PayoutEvent::SetAmount { cents: 20 }),
        );
        assert_matches!(large, Err(Error::Store(_)));
        expect_applied(small);

        wait_until_done(&engine, &healthy_id).await;
        assert_matches!(wait_until_parked(&engine, &outcome_id).await, Park::Unstorable { why, .. } if why == message);
        assert_matches!(wait_until_parked(&engine, &step_id).await, Park::StepFailed { why, .. } if why == message);

        engine
            .resolve(
                &outcome_id,
                "notify",
                Resolution::Succeeded("receipt".into()),
                "operator",
            )
            .await
            .unwrap();
        wait_until_done(&engine, &outcome_id).await;
        link.set_faults(|faults| faults.size_limit = None);
        engine.retry(&step_id, "operator").await.unwrap();
        wait_until_done(&engine, &step_id).await;
    }
    assert_eq!(backend.list_calls("notify").len(), 2);
}

async fn outcome_that_is_being_refused_does_not_block_terminate(store: Paused) {
    let (link, backend) = (Link::new(store.connect()), create_backend());
    let engine = open_worker(link.store(), &backend).await;
    let error = StoreError::TimedOut("statement timeout".into());
    link.set_faults(|faults| faults.size_limit = Some((SIZE_LIMIT, error)));
    start_broadcast(&engine, "outcome", 1).await;
    backend.wait_for_calls("notify", 1).await;

    engine
        .terminate("outcome", "too large", "operator")
        .await
        .unwrap();
    assert_eq!(
        engine.show("outcome").await.unwrap().summary.status,
        Status::Terminated
    );
    assert_eq!(count_parks(&engine, "outcome").await, 0);
}

async fn panic_in_a_store_call_is_recovered(store: Paused) {
    let (link, backend) = (Link::new(store.connect()), Backend::default());
    let builder = configure_worker(link.store(), &backend).lease(Duration::from_secs(3));
    let worker = builder.open().await.unwrap();
    let client = open_client(store.connect()).await;

    // They are called by the poller, the admission loop, the committer, an actor and the heartbeat.
    let methods = ["claim", "admit", "commit", "load_chunks", "renew_lease"];
    for method in methods {
        link.set_faults(|faults| faults.panicking_method = method);
        start_shipment(&client, method, 1).await;
        with_timeout(link.wait_for_panic()).await;
        wait_until_done(&client, method).await;
    }
    assert_eq!(backend.list_calls("book").len(), methods.len());
    sleep(Duration::from_secs(4)).await;
    start_payout(&client, "p", 10).await;
    assert!(
        client.show("p").await.unwrap().summary.served,
        "the lease is not renewed"
    );

    // The caller of a panicking actor gets an error, and the next caller is served.
    link.set_faults(|faults| faults.panicking_method = "load_run");
    start_alarm(&client, "a", AlarmAction::Finish(0)).await;
    assert_matches!(
        worker.terminate("a", "obsolete", "operator").await,
        Err(Error::Unconfirmed)
    );
    worker.terminate("a", "obsolete", "operator").await.unwrap();
}

/// Panics on each span and event, and counts them.
#[derive(Clone, Default)]
struct PanickingSubscriber(Arc<AtomicUsize>);

impl PanickingSubscriber {
    fn raise_panic(&self) -> ! {
        self.0.fetch_add(1, SeqCst);
        panic!("injected panic in the subscriber")
    }
}

impl Subscriber for PanickingSubscriber {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("staterail")
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        self.raise_panic()
    }

    fn event(&self, _: &Event<'_>) {
        self.raise_panic()
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

async fn panic_in_a_tracing_subscriber_is_recovered(store: Paused) {
    let subscriber = PanickingSubscriber::default();
    // With a single subscriber, a call site that another thread reaches first stays disabled.
    let _second_dispatch = Dispatch::new(subscriber.clone());
    let _guard = tracing::subscriber::set_default(subscriber.clone());
    let link = Link::new(store.connect());
    let builder = configure_worker(link.store(), &Backend::default()).lease(Duration::from_secs(3));
    let worker = builder.open().await.unwrap();

    // Each background loop logs its failure.
    link.set_faults(|faults| faults.is_offline = true);
    sleep(Duration::from_secs(2)).await;
    link.set_faults(|faults| faults.is_offline = false);
    assert_ne!(subscriber.0.swap(0, SeqCst), 0);

    let client = open_client(store.connect()).await;
    start_shipment(&client, "s", 2).await;
    start_alarm(&worker, "a", AlarmAction::Finish(0)).await;
    for run_id in ["s", "a"] {
        wait_until_done(&client, run_id).await;
    }
    assert_ne!(subscriber.0.load(SeqCst), 0);
}
