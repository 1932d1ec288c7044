//! Clients and workers, leases, shutdown, and a store that fails.

use std::assert_matches;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Happened, Location, Park, Queue, Status};
use staterail::store::StoreError;
use staterail::store::internal::WorkerId;
use staterail::{Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Hang, Take};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::{Fault, FaultyStore, create_outage_error};
use tokio::time::sleep;

use crate::engine::workflows::order::{self, Confirming, Order};
use crate::engine::workflows::support::*;

fn worker(store: impl Into<Location>, services: &MockServices) -> Builder {
    Engine::builder(store)
        .register::<Support>(services.clone())
        .register::<Order>(services.clone())
        .name("same")
        .lease(secs(1))
}

#[tokio::test]
async fn a_client_runs_no_effect_and_a_worker_takes_up_its_runs() {
    let (store, services) = (store::fresh(), MockServices::default());
    let client = worker(store.url(), &services)
        .client()
        .open()
        .await
        .unwrap();
    let run = client
        .start::<Support>("t", Ticket::default(), Drafting)
        .await
        .unwrap();
    assert_eq!(
        client.show("t").await.unwrap().effects[0].attempts[0].attempt,
        0
    );

    let elsewhere = MockServices::default();
    let _worker = open(store.url(), &elsewhere).await;
    let run = with_timeout(run.wait_for::<Review>())
        .await
        .unwrap()
        .approve("ada".into())
        .await
        .unwrap();
    with_timeout(run.finished()).await.unwrap();
    assert_eq!(
        (services.order(), elsewhere.order()),
        (vec![], vec!["write", "send"])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn several_workers_run_each_effect_once() {
    let (store, services) = (store::fresh(), MockServices::default());
    let client = worker(store.url(), &services)
        .client()
        .open()
        .await
        .unwrap();
    let mut workers = Vec::new();
    for _ in 0..3 {
        workers.push(
            worker(store.url(), &services)
                .lease(secs(60))
                .concurrency(4)
                .open()
                .await
                .unwrap(),
        );
    }
    let mut runs = tokio::task::JoinSet::new();
    for n in 0..60 {
        let client = client.clone();
        runs.spawn(async move {
            in_review(&client, &n.to_string())
                .await
                .approve("ada".into())
                .await?
                .finished()
                .await
        });
    }
    assert!(
        with_timeout(runs.join_all())
            .await
            .into_iter()
            .all(|end| end.unwrap().is::<Sent>())
    );
    assert_eq!(
        (services.calls("write").len(), services.calls("send").len()),
        (60, 60)
    );
}

#[tokio::test(start_paused = true)]
async fn a_worker_keeps_to_its_concurrency() {
    let services = MockServices::default();
    services.script("write", vec![Take(secs(1)); 10]);
    let engine = worker(store::paused().connect(), &services)
        .concurrency(3)
        .open()
        .await
        .unwrap();
    for n in 0..10 {
        engine
            .start::<Support>(n.to_string(), Ticket::default(), Drafting)
            .await
            .unwrap();
    }
    services.wait_for_calls("write", 10).await;
    let calls = services.calls("write");
    assert_eq!(
        (
            services.peak_concurrency(),
            (calls[9].at - calls[0].at).as_secs()
        ),
        (3, 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_during_a_long_effect() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("reserve", [Take(secs(5))]);
    let first = worker(shared.connect(), &services).open().await.unwrap();
    let _second = worker(shared.connect(), &services).open().await.unwrap();
    order::start(&first, "o").await;
    with_timeout(first.wait_for::<Order, Confirming>("o"))
        .await
        .unwrap();
    assert_eq!(services.order(), ["reserve", "charge"]);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_worker_starts_nothing_once_another_has_taken_over() {
    for name in ["same", "another"] {
        let (shared, frozen_world, services) = (
            store::paused(),
            MockServices::default(),
            MockServices::default(),
        );
        frozen_world.script("reserve", [Take(secs(1))]);
        let store = FaultyStore::new(shared.connect());
        let frozen = worker(store.store(), &frozen_world).open().await.unwrap();
        order::start(&frozen, "o").await;
        store.frozen.send_replace(true);
        let other = worker(shared.connect(), &services)
            .name(name)
            .open()
            .await
            .unwrap();
        with_timeout(other.wait_for::<Order, Confirming>("o"))
            .await
            .unwrap();

        store.frozen.send_replace(false);
        sleep(secs(5)).await;
        assert_eq!(
            (frozen_world.order(), services.order()),
            (vec!["reserve"], vec!["reserve", "charge"])
        );
        assert_eq!(load_taken_edges(&other, "o").await, ["reserved", "charged"]);

        drop(other);
        in_review(&frozen, "it works again").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_outcome_settles_a_doubt() {
    for (late, end) in [
        (MockBehavior::Succeed, "sent"),
        (MockBehavior::Fail(MockError::Denied), "bounced"),
    ] {
        let (shared, services) = (store::paused(), MockServices::default());
        services.script("send", [MockBehavior::Wait(late.into())]);
        let store = FaultyStore::new(shared.connect());
        let frozen = worker(store.store(), &services).open().await.unwrap();
        in_review(&frozen, "t")
            .await
            .approve("ada".into())
            .await
            .unwrap();
        store.frozen.send_replace(true);
        let other = worker(shared.connect(), &services).open().await.unwrap();
        assert_matches!(wait_until_parked(&other, "t").await, Park::InDoubt { .. });

        services.release("send");
        store.frozen.send_replace(false);
        sleep(secs(1)).await;
        assert_eq!(load_taken_edges(&other, "t").await, ["ask", "approve", end]);
        assert_eq!(services.calls("send").len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_fails_or_gets_no_answer_repeats_no_step_and_no_effect() {
    let faults = [Fault::LoseResponse, Fault::Fail(create_outage_error())];
    for (fault, commit) in faults
        .iter()
        .flat_map(|fault| (0..4).map(move |commit| (fault, commit)))
    {
        let (store, services) = (
            FaultyStore::new(store::paused().connect()),
            MockServices::default(),
        );
        store.script(
            vec![Fault::None; commit]
                .into_iter()
                .chain([fault.clone(), fault.clone()]),
        );
        let engine = open(store.store(), &services).await;
        let run = in_review(&engine, "t")
            .await
            .approve("ada".into())
            .await
            .unwrap();
        with_timeout(run.finished()).await.unwrap();
        assert_eq!(
            load_history(&engine, "t").await.len(),
            4,
            "at commit {commit}"
        );
        assert_eq!(services.order(), ["write", "send"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_a_sender_and_delays_an_outcome_but_loses_nothing() {
    let (store, services) = (
        FaultyStore::new(store::paused().connect()),
        MockServices::default(),
    );
    let engine = open(store.store(), &services).await;
    let run = in_review(&engine, "t").await;
    let full = Fault::Fail(StoreError::Full);
    store.script([full.clone(), Fault::None].into_iter().chain(vec![full; 5]));

    let declined = run.approve("ada".into()).await.unwrap_err();
    assert_matches!(declined.error, Error::Store(StoreError::Full));
    assert_eq!(services.order(), ["write"]);
    with_timeout(
        declined
            .handle
            .approve("ada".into())
            .await
            .unwrap()
            .finished(),
    )
    .await
    .unwrap();
    assert_eq!(services.order(), ["write", "send"]);
}

#[tokio::test(start_paused = true)]
async fn a_sender_is_not_refused_while_an_earlier_try_may_still_arrive() {
    let store = FaultyStore::new(store::paused().connect());
    let engine = open(store.store(), &MockServices::default()).await;
    let token = in_review(&engine, "t").await.token();
    let read_only = Fault::Fail(StoreError::ReadOnly("a failover".into()));
    store.script([Fault::CommitLate(secs(1)), read_only]);

    expect_applied(engine.send(token, approve("ada")).await.unwrap());
    sleep(secs(2)).await;
    assert_eq!(
        load_taken_edges(&engine, "t").await,
        ["ask", "approve", "sent"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_sender_is_told_when_the_store_stays_silent() {
    let store = FaultyStore::new(store::paused().connect());
    let engine = open(store.store(), &MockServices::default()).await;
    in_review(&engine, "t").await;
    store.frozen.send_replace(true);
    let send = || engine.send(any_visit("t"), approve("ada")).key("k");
    assert_matches!(send().await, Err(Error::Unconfirmed));
    store.frozen.send_replace(false);
    assert!(expect_applied(send().await.unwrap()).repeated);
}

#[tokio::test(start_paused = true)]
async fn orphaned_runs_all_recover_through_store_failures_and_a_hang() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("reserve", vec![Hang; 51]);
    let engine = order::open(shared.connect(), &services).await;
    for n in 0..50 {
        order::start(&engine, &n.to_string()).await;
    }
    services.wait_for_calls("reserve", 50).await;
    drop(engine);

    let store = FaultyStore::new(shared.connect());
    store.script([
        Fault::Fail(create_outage_error()),
        Fault::LoseResponse,
        Fault::Fail(StoreError::Full),
    ]);
    let engine = order::open(store.store(), &services).await;
    for n in 0..50 {
        with_timeout(engine.wait_for::<Order, Confirming>(&n.to_string()))
            .await
            .unwrap();
    }
    assert_eq!(
        (
            services.calls("reserve").len(),
            services.calls("charge").len()
        ),
        (101, 50)
    );
}

#[tokio::test]
async fn shutdown_records_what_is_under_way_and_starts_nothing_more() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("reserve", [succeed_on_release()]);
    let engine = order::open(store.url(), &services).await;
    order::start(&engine, "o").await;
    services.wait_for_calls("reserve", 1).await;
    let (stopped, ()) =
        tokio::join!(biased; engine.shutdown(), async { services.release("reserve") });
    stopped.unwrap();
    assert_eq!(services.order(), ["reserve"]);
    assert_matches!(
        engine.send(any_visit("o"), order::OrderEvent::Cancel).await,
        Err(Error::Closed)
    );

    let engine = order::open(store.url(), &services).await;
    with_timeout(engine.wait_for::<Order, Confirming>("o"))
        .await
        .unwrap();
    assert_eq!(services.order(), ["reserve", "charge"]);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_outlasts_the_grace_counts_as_crashed() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("send", [Hang]);
    let engine = worker(shared.connect(), &services)
        .lease(secs(3600))
        .shutdown_grace(secs(2))
        .open()
        .await
        .unwrap();
    in_review(&engine, "t")
        .await
        .approve("ada".into())
        .await
        .unwrap();
    engine.shutdown().await.unwrap();
    services.wait_until_idle().await;

    let next = open(shared.connect(), &services).await;
    wait_until_parked(&next, "t").await;
    assert_eq!(next.show("t").await.unwrap().summary.status, Status::Parked);
}

#[tokio::test(start_paused = true)]
async fn a_full_worker_that_gets_room_between_leases_does_not_spin() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("write", [succeed_on_release()]);
    let store = FaultyStore::new(shared.connect());
    let full = worker(store.store(), &services).concurrency(1);
    let engine = full.queue(Queue::new("idle")).open().await.unwrap();
    engine
        .start::<Support>("t", Ticket::default(), Drafting)
        .await
        .unwrap();
    *store.broken.lock().unwrap() = "join";
    shared
        .connect()
        .deregister_worker(WorkerId(1))
        .await
        .unwrap();
    sleep(secs(2)).await;

    // A task that spins would keep the clock from moving, so this counts turns instead.
    let before = store.clock_read_count.load(SeqCst);
    services.release("write");
    for _ in 0..1000 {
        tokio::task::yield_now().await;
    }
    assert!(store.clock_read_count.load(SeqCst) - before < 100);
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Errand {
    #[state(initial)]
    Doing,
    #[state(done)]
    Over,
}

#[workflow(name = "errand", context = u64, services = MockServices)]
impl Errand {
    #[effect(harmless, timeout = "1h")]
    async fn work(_: &errand::Doing, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "work").await
    }
    #[on(work.ok)]
    fn worked(_: errand::Doing) -> errand::Over {
        errand::Over
    }
    #[on(work.err)]
    fn failed(_: errand::Doing) -> errand::Over {
        errand::Over
    }
    fn patience(ctx: &u64) -> Duration {
        secs(*ctx)
    }
    #[after(patience)]
    fn give_up(_: errand::Doing) -> errand::Over {
        errand::Over
    }
}

/// One run fills the worker for 10 s, and the others come after it.
async fn overload(store: impl Into<Location>, services: &MockServices, others: u32) -> Engine {
    services.script("work", [Take(secs(10))]);
    let builder = Engine::builder(store).register::<Errand>(services.clone());
    let engine = builder.concurrency(1).open().await.unwrap();
    for n in 0..=others {
        engine
            .start::<Errand>(n.to_string(), 9999, errand::Doing)
            .await
            .unwrap();
        sleep(Duration::from_millis(1)).await;
    }
    engine
}

#[tokio::test(start_paused = true)]
async fn a_full_worker_fires_timers_and_keeps_its_backlog_in_order() {
    let (store, services) = (
        FaultyStore::new(store::paused().connect()),
        MockServices::default(),
    );
    let engine = overload(store.store(), &services, 300).await;
    let begun = engine.now();
    let late = engine
        .start::<Errand>("late", 5, errand::Doing)
        .await
        .unwrap();
    with_timeout(late.finished()).await.unwrap();
    assert_eq!(engine.now().since(begun).as_secs(), 5);

    let writes = store.changes.load(SeqCst);
    sleep(secs(2)).await;
    assert_eq!(
        store.changes.load(SeqCst),
        writes,
        "the backlog does not rest"
    );
    services.wait_for_calls("work", 301).await;
    let order = services.calls("work").into_iter().map(|call| call.run);
    assert!(order.eq((0..=300).map(|n| n.to_string())));
    assert_eq!(services.peak_concurrency(), 1);
}

#[tokio::test(start_paused = true)]
async fn another_worker_takes_up_the_backlog_of_a_full_one() {
    let (shared, services) = (store::paused(), MockServices::default());
    let full = overload(shared.connect(), &services, 5).await;
    let begun = full.now();
    sleep(secs(1)).await;
    let helper = Engine::builder(shared.connect()).register::<Errand>(services.clone());
    let _helper = helper.open().await.unwrap();
    services.wait_for_calls("work", 6).await;
    assert!(full.now().since(begun) < secs(3));
}

#[tokio::test(start_paused = true)]
async fn the_first_worker_back_from_an_outage_gives_the_others_time_to_renew() {
    let (shared, services) = (store::paused(), MockServices::default());
    let stores = [(); 2].map(|()| FaultyStore::new(shared.connect()));
    services.script("reserve", [succeed_on_release()]);
    let busy = worker(stores[0].store(), &services).open().await.unwrap();
    order::start(&busy, "o").await;
    services.wait_for_calls("reserve", 1).await;
    let _idle = worker(stores[1].store(), &services).open().await.unwrap();

    for store in &stores {
        store.frozen.send_replace(true);
    }
    sleep(secs(5)).await;
    stores[1].frozen.send_replace(false);
    sleep(secs(3) / 4).await;
    stores[0].frozen.send_replace(false);
    services.release("reserve");

    with_timeout(busy.wait_for::<Order, Confirming>("o"))
        .await
        .unwrap();
    let history = load_history(&busy, "o").await;
    assert!(
        history
            .iter()
            .all(|what| matches!(what, Happened::Step { .. })),
        "{history:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiter_hears_of_the_end_of_a_run_that_its_worker_cannot_claim() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("write", [Hang]);
    let store = FaultyStore::new(shared.connect());
    let engine = open(store.store(), &services).await;
    let start = engine.start::<Support>("t", Ticket::default(), Drafting);
    let run = start.await.unwrap();
    services.wait_for_calls("write", 1).await;
    *store.broken.lock().unwrap() = "claim";

    let client = worker(shared.connect(), &services).client();
    let client = client.open().await.unwrap();
    let (ended, terminated) = tokio::join!(
        biased;
        tokio::time::timeout(secs(2), run.finished()),
        client.terminate("t", "a duplicate", "ada")
    );
    terminated.unwrap();
    assert_matches!(ended, Ok(Err(Error::Ended { .. })));
}
