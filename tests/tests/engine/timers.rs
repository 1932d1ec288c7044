//! Durable timers.

use std::assert_matches;

use staterail::{Engine, Error};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::{Instant, sleep};

use crate::engine::workflows::support::*;

#[tokio::test(start_paused = true)]
async fn a_timer_keeps_its_deadline_across_a_restart() {
    for (restored_at, fires_at) in [(30, 60), (90, 90)] {
        let (shared, services, start) = (store::paused(), MockServices::default(), Instant::now());
        let engine = open(shared.connect(), &services).await;
        in_review(&engine, "t").await;
        sleep(secs(20)).await;
        drop(engine);
        sleep(secs(restored_at - 20)).await;

        let engine = open(shared.connect(), &services).await;
        with_timeout(engine.finished::<Support>("t")).await.unwrap();
        assert_eq!(start.elapsed().as_secs(), fires_at);
        assert_eq!(load_taken_edges(&engine, "t").await, ["ask", "expire"]);
    }
}

#[tokio::test(start_paused = true)]
async fn entering_a_state_again_sets_its_timer_anew() {
    let (engine, start) = (
        open(store::paused().connect(), &MockServices::default()).await,
        Instant::now(),
    );
    let run = in_review(&engine, "t").await;
    sleep(secs(50)).await;
    with_timeout(run.revise().await.unwrap().finished())
        .await
        .unwrap();
    assert_eq!(start.elapsed().as_secs(), 110);
}

#[tokio::test(start_paused = true)]
async fn an_overdue_approval_loses_to_the_timer_even_with_no_worker() {
    let (shared, services) = (store::paused(), MockServices::default());
    let token = in_review(&open(shared.connect(), &services).await, "t")
        .await
        .token();
    sleep(secs(61)).await;

    let client = Engine::builder(shared.connect())
        .register_remote::<Support>()
        .open()
        .await
        .unwrap();
    assert_matches!(
        client.send(token, approve("ada")).await,
        Err(Error::Stale { .. })
    );
    assert_eq!(load_taken_edges(&client, "t").await, ["ask", "expire"]);
}

#[tokio::test(start_paused = true)]
async fn waiting_runs_cost_no_task_and_a_dropped_engine_leaves_none() {
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let services = MockServices::default();
    let engine = open(store::paused().connect(), &services).await;
    let idle = tasks();
    for n in 0..20 {
        in_review(&engine, &n.to_string()).await;
    }
    sleep(secs(1)).await;
    assert_eq!(tasks(), idle);

    services.script("write", [MockBehavior::Hang]);
    let busy = engine
        .start::<Support>("busy", Ticket::default(), Drafting)
        .await
        .unwrap();
    services.wait_for_calls("write", 21).await;
    drop(engine);
    sleep(secs(1)).await;
    assert_eq!(tasks(), 0);
    assert_matches!(busy.finished().await, Err(Error::Closed));
}
