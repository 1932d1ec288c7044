//! Looking at a past step, and starting a new run from it.

use std::assert_matches;

use serde_json::{Value::Null, json};
use staterail::engine::{Cause, Fork, Happened};
use staterail::{Engine, Error, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use super::orders::*;

fn yes() -> Fork {
    Fork {
        repeat_effects: true,
        by: Some("ops".into()),
    }
}

#[tokio::test]
async fn a_fork_repeats_an_effect_only_after_a_yes_and_under_a_new_key() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = first_release(store.url(), &services).await;
    pack(&engine, "a", Plan::Follow).await;
    send(&engine, "a", "ship", json!({"carrier": "post"})).await;
    let before = engine.show("a").await.unwrap();

    let refused = engine
        .fork("a", 1, "b", &Fork::default())
        .await
        .unwrap_err();
    assert_matches!(&refused, Error::WouldRepeat { effects, .. } if *effects == ["charge", "label"],
        "{refused}");
    assert_matches!(engine.show("b").await, Err(Error::UnknownRun { .. }));

    assert_eq!(
        engine.fork("a", 1, "b", &yes()).await.unwrap().states,
        ["Open.Charging"]
    );
    took(&engine, "b", "labelled").await;
    let [original, copy] = &services.calls("charge")[..] else {
        panic!("{:?}", services.order())
    };
    assert_ne!(original.key, copy.key);
    assert_eq!(
        load_taken_edges(&engine, "b").await,
        ["charged", "labelled"]
    );
    let Happened::Step { cause, .. } = load_history(&engine, "b").await.remove(0) else {
        panic!()
    };
    assert_eq!(
        cause,
        Cause::Fork {
            run: "a".into(),
            step: 1,
            by: Some("ops".into())
        }
    );
    assert_eq!(engine.show("a").await.unwrap(), before);

    // What had acted by then stays done.
    engine.fork("a", 3, "c", &Fork::default()).await.unwrap();
    assert_eq!(engine.show("c").await.unwrap().effects, []);
}

#[tokio::test(start_paused = true)]
async fn a_fork_has_the_time_that_was_left_and_its_own_tokens() {
    let (store, services) = (store::paused(), MockServices::default());
    let engine = sleepy(Engine::builder(store.connect())).register::<v1::Order>(services);
    let engine = engine.open().await.unwrap();
    let token = place(&engine, "a", Plan::Follow).await;
    tokio::time::sleep(secs(3600)).await;
    send(&engine, "a", "note", Null).await;
    let live = engine.fork("a", 1, "b", &Fork::default()).await;
    assert_matches!(
        live,
        Err(Error::WouldRepeat { .. }),
        "the original may still charge"
    );

    tokio::time::sleep(secs(24 * 3600)).await;
    assert_eq!(load_taken_edges(&engine, "a").await, ["note", "expire"]);
    let fork = engine.fork("a", 1, "b", &Fork::default()).await.unwrap();
    let view = engine.show("b").await.unwrap();
    assert_eq!(view.timers[0].due, engine.now() + secs(23 * 3600));
    assert_eq!((&view.context["notes"], fork.repeats.len()), (&json!(1), 0));
    assert_ne!(view.active[1].token, token);
    expect_applied(
        engine
            .send(fork.token, v1::OrderEvent::Approve)
            .await
            .unwrap(),
    );
}

#[tokio::test]
async fn any_step_can_be_shown_and_forked_once() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = first_release(store.url(), &services).await;
    place(&engine, "a", Plan::Follow).await;
    for _ in 0..140 {
        engine
            .send(any_visit("a"), v1::OrderEvent::Note)
            .await
            .unwrap();
    }
    for step in [0, 1, 127, 128, 129, 140] {
        assert_eq!(
            engine.show_at("a", step).await.unwrap().context["notes"],
            step
        );
        let id = format!("fork-{step}");
        let fork = engine.fork("a", step, &id, &yes()).await.unwrap();
        assert_eq!(engine.fork("a", step, &id, &yes()).await.unwrap(), fork);
        assert_eq!(engine.show(&id).await.unwrap().context["notes"], step);
    }
    for taken in ["a", "fork-0"] {
        assert_matches!(
            engine.fork("a", 1, taken, &yes()).await,
            Err(Error::RunExists { .. })
        );
    }
    assert_matches!(
        engine.fork("a", 141, "b", &yes()).await,
        Err(Error::NoSuchStep { .. })
    );
}
