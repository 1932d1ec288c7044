//! Early events, exits that wait for an outcome, and compensation.

use std::assert_matches;

use staterail::engine::{Happened, Status};
use staterail::{Error, any_visit};
use staterail_tests::services::MockBehavior::{Fail, Hang};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

use crate::engine::workflows::order::*;

const PAID: OrderEvent = OrderEvent::Paid { reference: 7 };

#[tokio::test]
async fn a_callback_that_comes_early_is_kept_only_where_it_is_deferred() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("reserve", [succeed_on_release()]);
    services.script("charge", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    start(&engine, "o").await;
    let callback = || engine.send(any_visit("o"), PAID).key("hook");
    assert_matches!(callback().await, Err(Error::Refused(_)));

    services.release("reserve");
    services.wait_for_calls("charge", 1).await;
    let first = expect_held(callback().await.unwrap());
    assert_eq!(expect_held(callback().await.unwrap()), first);
    assert_eq!(
        engine.show("o").await.unwrap().held[0].fields["reference"],
        7
    );

    services.release("charge");
    let receipt = with_timeout(first.answer()).await.unwrap();
    assert_eq!(receipt.states, ["Shipping"]);
    assert_eq!(expect_applied(callback().await.unwrap()), receipt);
    assert_eq!(end(&engine, "o").await, Order::Shipped);
    assert_eq!(
        load_taken_edges(&engine, "o").await,
        ["reserved", "charged", "paid", "shipped"]
    );
}

#[tokio::test]
async fn a_deferred_event_that_no_state_accepts_is_recorded_as_refused() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script(
        "charge",
        [MockBehavior::Wait(Fail(MockError::Denied).into())],
    );
    let engine = open(store.url(), &services).await;
    start(&engine, "o").await;
    services.wait_for_calls("charge", 1).await;
    expect_held(engine.send(any_visit("o"), PAID).key("hook").await.unwrap());

    services.release("charge");
    assert_matches!(
        with_timeout(engine.answer("o", "hook")).await,
        Err(Error::RefusedLater { .. })
    );
    assert_matches!(
        engine.answer("o", "other").await,
        Err(Error::UnknownKey { .. })
    );
    assert_matches!(load_history(&engine, "o").await.last(), Some(Happened::Refused { event, .. }) if event == "paid");
    assert_eq!(services.order(), ["reserve", "charge", "release"]);
}

#[tokio::test]
async fn cancelling_in_mid_charge_waits_for_the_charge_and_undoes_in_reverse() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("charge", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    start(&engine, "o").await;
    let token = with_timeout(engine.wait_for::<Order, Charging>("o"))
        .await
        .unwrap()
        .token();
    let other_process = staterail::Engine::builder(store.url())
        .register_remote::<Order>()
        .open()
        .await
        .unwrap();
    let cancel = expect_held(other_process.send(token, OrderEvent::Cancel).await.unwrap());

    services.release("charge");
    assert_eq!(
        with_timeout(cancel.answer()).await.unwrap().states,
        ["Refunding"]
    );
    assert_eq!(end(&engine, "o").await, Order::Cancelled);
    assert_eq!(services.order(), ["reserve", "charge", "refund", "release"]);
    assert_eq!(
        services.calls("refund")[0].undoes,
        [&*services.calls("charge")[0].key]
    );
    assert_eq!(
        services.calls("release")[0].undoes,
        [&*services.calls("reserve")[0].key]
    );
    assert_eq!(services.calls("charge")[0].undoes, [""; 0]);
}

#[tokio::test]
async fn a_waiting_exit_goes_before_the_next_effect_starts() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("reserve", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    let run = engine.start::<Order>("o", (), Reserving).await.unwrap();
    let token = run.token();
    let staterail::Answer::Held(cancel) = run.cancel().await.unwrap() else {
        panic!("it did not wait")
    };
    let double_click = expect_held(engine.send(token, OrderEvent::Cancel).await.unwrap());

    services.release("reserve");
    assert_eq!(end(&engine, "o").await, Order::Cancelled);
    assert_eq!(services.order(), ["reserve", "release"]);
    assert_eq!(cancel.answer().await.unwrap().states, ["Releasing"]);
    assert!(
        double_click
            .answer()
            .await
            .unwrap_err()
            .to_string()
            .contains("stale token or step")
    );
}

#[tokio::test(start_paused = true)]
async fn an_effect_that_has_only_failed_cleanly_is_left_at_once() {
    let services = MockServices::default();
    services.script("reserve", [Fail(MockError::Wait(20))]);
    let engine = open(store::paused().connect(), &services).await;
    start(&engine, "o").await;
    sleep(secs(1)).await;
    expect_applied(
        engine
            .send(any_visit("o"), OrderEvent::Cancel)
            .await
            .unwrap(),
    );
    sleep(secs(60)).await;
    assert_eq!(services.order(), ["reserve"]);
}

#[tokio::test(start_paused = true)]
async fn a_charge_in_doubt_is_undone_through_a_crash_and_a_second_cancel() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("charge", [Hang]);
    services.script("refund", [Fail(MockError::Wait(20))]);
    services.script("release", [Hang]);
    let engine = open(shared.connect(), &services).await;
    start(&engine, "o").await;
    services.wait_for_calls("refund", 1).await;
    sleep(secs(1)).await;
    expect_held(
        engine
            .send(any_visit("o"), OrderEvent::Cancel)
            .await
            .unwrap(),
    );
    services.wait_for_calls("release", 1).await;
    drop(engine);

    let engine = open(shared.connect(), &services).await;
    assert_eq!(end(&engine, "o").await, Order::Cancelled);
    assert_eq!(
        services.order(),
        [
            "reserve", "charge", "refund", "refund", "release", "release"
        ]
    );
    assert_eq!(
        services.calls("refund")[1].undoes,
        [&*services.calls("charge")[0].key]
    );
    assert_eq!(
        load_taken_edges(&engine, "o").await,
        ["reserved", "unsure", "refunded", "released"]
    );
}

#[tokio::test]
async fn an_undo_that_fails_for_good_shows_in_the_status() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("refund", [Fail(MockError::Denied)]);
    let engine = open(store.url(), &services).await;
    start(&engine, "o").await;
    with_timeout(engine.wait_for::<Order, Confirming>("o"))
        .await
        .unwrap()
        .cancel()
        .await
        .unwrap();
    assert_eq!(end(&engine, "o").await, Order::Owing);
    assert_eq!(
        engine.show("o").await.unwrap().summary.status,
        Status::Failed
    );
}
