//! Pruning, and what it spares.

use std::assert_matches;
use std::time::Duration;

use serde_json::{Value::Null, json};
use staterail::engine::{Filter, Fork, Retention, Workflows};
use staterail::{Engine, Error, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use super::batch;
use super::orders::*;

const DAY: Duration = secs(24 * 3600);

/// Prunes, after a dry run that must foresee it. Gives the runs and the entries deleted.
async fn prune(
    engine: &Engine,
    finished: Option<Duration>,
    history: Option<Duration>,
) -> (u64, u64) {
    let mut counts = Vec::new();
    for dry_run in [true, false] {
        let retention = Retention {
            finished,
            history,
            dry_run,
            ..Retention::default()
        };
        let pruned = engine.prune(&retention, |_, _| {}).await.unwrap();
        counts.push((pruned.runs, pruned.entries));
    }
    assert_eq!(counts[0], counts[1]);
    counts[0]
}

async fn ids(engine: &Engine) -> Vec<String> {
    let runs = engine.list(&Filter::default()).await.unwrap();
    runs.iter().rev().map(|run| run.id.to_string()).collect()
}

#[tokio::test]
async fn a_waiting_run_keeps_its_timers_tokens_and_keys_when_its_history_goes() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = first_release(store.url(), &services).await;
    let token = place(&engine, "a", Plan::Follow).await;
    let note = |key: u32| {
        engine
            .send(any_visit("a"), v1::OrderEvent::Note)
            .key(key.to_string())
    };
    for key in 0..300 {
        note(key).await.unwrap();
    }
    let before = engine.show("a").await.unwrap();
    assert_eq!(prune(&engine, None, None).await, (0, 0));
    assert_eq!(prune(&engine, Some(DAY), Some(DAY)).await, (0, 0));
    assert_eq!(
        prune(&engine, Some(Duration::MAX), Some(Duration::MAX)).await,
        (0, 0)
    );
    assert_eq!(
        prune(&engine, Some(Duration::ZERO), Some(Duration::ZERO)).await,
        (0, 256)
    );
    assert_eq!(prune(&engine, None, Some(Duration::ZERO)).await, (0, 0));

    assert_eq!(engine.show("a").await.unwrap(), before);
    assert!(expect_applied(note(0).await.unwrap()).repeated);
    assert_eq!(place(&engine, "a", Plan::Follow).await, token);
    let gone = engine.show_at("a", 255).await.unwrap_err();
    assert!(gone.to_string().contains("pruned"), "{gone}");
    let mut file = Vec::new();
    assert_eq!(engine.export("a", &mut file, |_, _| {}).await.unwrap(), 45);
    let replay = Workflows::new()
        .register::<v1::Order>()
        .replay(&file[..], |_, _| {})
        .unwrap();
    assert_eq!(replay.to_string(), "all 45 steps from step 256 on agree");
    assert_eq!(engine.replay("a").await.unwrap(), replay);

    expect_applied(engine.send(token, v1::OrderEvent::Approve).await.unwrap());
    took(&engine, "a", "labelled").await;
}

#[tokio::test]
async fn a_fork_keeps_its_blobs_logs_and_secrets_when_the_original_goes() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = batch::build(store.url(), &services).open().await.unwrap();
    batch::file(&engine, "original").await;
    for _ in 0..2 {
        send(&engine, "original", "write", json!({"line": "more"})).await;
    }
    let yes = Fork {
        repeat_effects: true,
        ..Fork::default()
    };
    engine.fork("original", 1, "fork", &yes).await.unwrap();
    let log = engine
        .snapshot::<batch::v1::Batch>("original")
        .await
        .unwrap()
        .context()
        .log
        .clone();
    engine
        .terminate("original", "replaced", "ops")
        .await
        .unwrap();

    assert_eq!(prune(&engine, Some(Duration::ZERO), None).await, (1, 0));
    assert_matches!(
        engine.tail(&log, 1).await,
        Err(Error::Data(_)),
        "only the original had that"
    );
    send(&engine, "fork", "begin", Null).await;
    assert_eq!(
        batch::finish(&engine, "fork").await,
        "the brief, 1 lines, card 4242"
    );
}

#[tokio::test(start_paused = true)]
async fn only_what_is_old_enough_goes_and_never_the_child_of_a_live_run() {
    let (store, services) = (store::paused(), MockServices::default());
    let engine = sleepy(batch::build(store.connect(), &services));
    let engine = engine.open().await.unwrap();
    services.script("pay", [MockBehavior::Fail(MockError::Unsure)]);
    for run in ["parked", "early", "late"] {
        batch::file(&engine, run).await;
    }
    send(&engine, "parked", "begin", Null).await;
    let child = batch::child_of(&engine, "parked").await;
    send(&engine, &child, "answer", Null).await;
    wait_until_parked(&engine, "parked").await;
    engine
        .terminate("early", "not wanted", "ops")
        .await
        .unwrap();
    for _ in 0..2 {
        for _ in 0..130 {
            send(&engine, "late", "write", json!({"line": "more"})).await;
        }
        tokio::time::sleep(DAY).await;
    }
    engine.terminate("late", "not wanted", "ops").await.unwrap();

    assert_eq!(
        prune(&engine, Some(DAY), Some(DAY + secs(60))).await,
        (1, 128)
    );
    assert_eq!(ids(&engine).await, ["parked", "late", &child]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_prunes_only_if_it_was_asked_to() {
    let (store, services) = (store::paused(), MockServices::default());
    let build = || sleepy(batch::build(store.connect(), &services));
    let engine = build().open().await.unwrap();
    batch::file(&engine, "batch").await;
    engine
        .terminate("batch", "not wanted", "ops")
        .await
        .unwrap();
    let errand = engine
        .start::<batch::Errand>("errand", (), batch::errand::Asked)
        .await
        .unwrap();
    errand.answer().await.unwrap();
    tokio::time::sleep(DAY).await;
    assert_eq!(ids(&engine).await, ["batch", "errand"]);

    let errands = Retention {
        workflow: Some("errand".into()),
        finished: Some(2 * DAY),
        ..Retention::default()
    };
    let _pruner = build().retention(errands).open().await.unwrap();
    tokio::time::sleep(DAY / 2).await;
    assert_eq!(ids(&engine).await, ["batch", "errand"]);
    tokio::time::sleep(DAY).await;
    assert_eq!(ids(&engine).await, ["batch"]);
}
