//! Migrating runs that effects, senders and other migrations are at work on.

use std::assert_matches;

use serde_json::{Value::Null, json};
use staterail::engine::{AttemptEnd, Cause, Happened, Migrate, Park, Problem, Status};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::FaultyStore;

use super::orders::*;

#[tokio::test(start_paused = true)]
async fn it_waits_for_an_effect_in_flight_and_the_next_starts_under_the_new_version() {
    let (store, services, new_world) = (
        store::paused(),
        MockServices::default(),
        MockServices::default(),
    );
    let old = first_release(store.connect(), &services).await;
    let new = second_release(store.connect(), &new_world)
        .open()
        .await
        .unwrap();
    services.script("charge", [MockBehavior::Take(secs(30))]);
    place(&old, "a", Plan::Follow).await;
    send(&old, "a", "approve", Null).await;
    services.wait_for_calls("charge", 1).await;

    let hasty = Migrate {
        in_flight_timeout: secs(1),
        ..Migrate::default()
    };
    let report = new.migrate(&hasty, |_, _| {}).await.unwrap();
    assert_eq!(report.findings.listed[0].problem, Problem::InFlight);
    assert!(
        report.to_string().contains("until `charge` has an outcome"),
        "{report}"
    );

    assert_eq!(migrate(&new).await.runs(), 1);
    took(&new, "a", "printed").await;
    assert_eq!(
        (services.order(), new_world.order()),
        (vec!["charge"], vec!["label"])
    );
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_when_the_migration_that_waited_for_it_is_gone() {
    let (store, services) = (store::paused(), MockServices::default());
    let old = first_release(store.connect(), &services).await;
    let new = second_release(store.connect(), &services)
        .open()
        .await
        .unwrap();
    services.script("charge", [MockBehavior::Take(secs(3))]);
    place(&old, "a", Plan::Follow).await;
    send(&old, "a", "approve", Null).await;
    assert!(tokio::time::timeout(secs(2), migrate(&new)).await.is_err());
    took(&old, "a", "labelled").await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_key_its_count_and_its_time_when_its_worker_has_died() {
    let (store, services) = (store::paused(), MockServices::default());
    let old = first_release(store.connect(), &services).await;
    services.script("charge", [MockBehavior::Hang]);
    place(&old, "a", Plan::Follow).await;
    send(&old, "a", "approve", Null).await;
    services.wait_for_calls("charge", 1).await;
    drop(old);

    let client = second_release(store.connect(), &services)
        .client()
        .open()
        .await
        .unwrap();
    assert_eq!(migrate(&client).await.runs(), 1);
    let new = second_release(store.connect(), &services)
        .open()
        .await
        .unwrap();
    took(&new, "a", "printed").await;
    let [first, second] = &services.calls("charge")[..] else {
        panic!("{:?}", services.order())
    };
    assert_eq!(first.key, second.key);
    assert!(second.at - first.at >= secs(60));
    let is_second = |what: &Happened| {
        matches!(
            what,
            Happened::Step {
                cause: Cause::Outcome { attempts: 2, .. },
                ..
            }
        )
    };
    assert!(load_history(&new, "a").await.iter().any(is_second));
}

#[tokio::test]
async fn a_new_edge_takes_the_doubt_that_had_parked_a_run() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = second_release(store.url(), &services).register::<v1::Order>(services.clone());
    let engine = engine.open().await.unwrap();
    services.script("label", [MockBehavior::Fail(MockError::Unsure)]);
    place(&engine, "a", Plan::Follow).await;
    send(&engine, "a", "approve", Null).await;
    assert_matches!(wait_until_parked(&engine, "a").await, Park::InDoubt { .. });

    assert_eq!(migrate(&engine).await.runs(), 1);
    assert_eq!(
        load_taken_edges(&engine, "a").await,
        ["approve", "charged", "jammed"]
    );
    assert_eq!(services.order(), ["charge", "label"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_migrations_and_senders_move_each_run_once_and_lose_no_event() {
    const RUNS: u64 = 300;
    let (store, services) = (store::fresh(), MockServices::default());
    let open = async || second_release(store.url(), &services).open().await.unwrap();
    let (one, other, sender) = (open().await, open().await, open().await);
    let mut tasks = tokio::task::JoinSet::new();
    for run in 0..RUNS {
        let sender = sender.clone();
        tasks.spawn(async move { place(&sender, &run.to_string(), Plan::Follow).await });
    }
    let tokens = std::mem::take(&mut tasks).join_all().await;
    for token in tokens {
        let sender = sender.clone();
        tasks.spawn(async move {
            for _ in 0..3 {
                expect_applied(sender.send(&token, v2::OrderEvent::Note).await.unwrap());
            }
            token
        });
    }
    let (a, b, _) = tokio::join!(migrate(&one), migrate(&other), tasks.join_all());
    assert_eq!(
        (a.runs() + b.runs(), a.is_complete(), b.is_complete()),
        (RUNS, true, true)
    );
    for run in 0..RUNS {
        let view = one.show(&run.to_string()).await.unwrap();
        assert_eq!((view.summary.version.graph, view.entries), (2, 5));
        assert_eq!(
            (view.summary.status, &view.context["notes"]),
            (Status::Waiting, &json!(3))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_comes_after_the_run_was_migrated_is_recorded() {
    let (store, services) = (store::paused(), MockServices::default());
    let faulty = FaultyStore::new(store.connect());
    let old = first_release(faulty.store(), &services).await;
    services.script("label", [succeed_on_release()]);
    place(&old, "a", Plan::Follow).await;
    send(&old, "a", "approve", Null).await;
    services.wait_for_calls("label", 1).await;
    faulty.frozen.send_replace(true);
    tokio::time::sleep(secs(60)).await;

    let new = second_release(store.connect(), &services)
        .client()
        .open()
        .await
        .unwrap();
    assert_eq!(migrate(&new).await.runs(), 1);
    faulty.frozen.send_replace(false);
    services.release("label");
    tokio::time::sleep(secs(1)).await;

    let last = load_history(&new, "a").await.pop();
    assert_matches!(
        last,
        Some(Happened::Attempt {
            end: AttemptEnd::Unused { .. },
            ..
        })
    );
}
