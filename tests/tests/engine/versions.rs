//! Several definitions of one workflow, and code that changes under a run.

use std::assert_matches;

use staterail::engine::{Park, Verdict};
use staterail::{Engine, Error, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

/// A tally, whose number, step size, extra fields and extra edges vary.
macro_rules! tally {
    ($module:ident, graph = $graph:literal, step = $step:literal, fields { $($field:ident)? } $($edges:tt)*) => {
        mod $module {
            #[derive(staterail::States, Clone, Debug, serde::Serialize, serde::Deserialize)]
            pub enum Tally {
                #[state(initial)]
                Open,
                #[state(done)]
                Closed,
            }
            pub use self::tally::*;

            #[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
            pub struct Total {
                pub sum: u32,
                $(pub $field: u32,)?
            }

            #[staterail::workflow(name = "tally", graph = $graph, context = Total)]
            impl Tally {
                #[on]
                fn add(_: &mut Open, total: &mut Total, times: u32) {
                    total.sum += times * $step;
                }
                #[after("60s")]
                fn close(_: Open) -> Closed {
                    Closed
                }
                $($edges)*
            }
        }
    };
}

tally!(v1, graph = 1, step = 1, fields { spare });
tally!(v2, graph = 2, step = 10, fields { spare } #[on] fn finish(_: Open) -> Closed { Closed });
tally!(new_edge, graph = 1, step = 1, fields { spare } #[on] fn finish(_: Open) -> Closed { Closed });
tally!(new_code, graph = 1, step = 2, fields { spare });
tally!(lost_field, graph = 1, step = 1, fields {});

async fn with_v1_run(store: impl Into<staterail::engine::Location>) -> Engine {
    let engine = Engine::builder(store)
        .register::<v1::Tally>(())
        .open()
        .await
        .unwrap();
    engine
        .start::<v1::Tally>("old", v1::Total::default(), v1::Open)
        .await
        .unwrap();
    engine
}

#[tokio::test]
async fn each_run_stays_with_its_version_and_senders_need_not_know_it() {
    let store = store::fresh();
    with_v1_run(store.url()).await;
    let engine = Engine::builder(store.url())
        .register::<v1::Tally>(())
        .register::<v2::Tally>(())
        .open()
        .await
        .unwrap();
    let context = serde_json::json!({"sum": 0, "spare": 0});
    engine
        .start_json("tally", "new", &context, &serde_json::Value::Null)
        .await
        .unwrap();
    for run in ["old", "new"] {
        expect_applied(
            engine
                .send(any_visit(run), v2::TallyEvent::Add { times: 2 })
                .await
                .unwrap(),
        );
    }
    assert_eq!(
        engine
            .snapshot::<v1::Tally>("old")
            .await
            .unwrap()
            .context()
            .sum,
        2
    );
    assert_eq!(
        engine
            .snapshot::<v2::Tally>("new")
            .await
            .unwrap()
            .context()
            .sum,
        20
    );
    let error = engine
        .send(any_visit("old"), v2::TallyEvent::Finish)
        .await
        .unwrap_err();
    assert!(error.to_string().contains("finish"), "{error}");
}

#[tokio::test]
async fn an_event_for_a_version_that_is_not_here_waits_for_a_worker_that_has_it() {
    let store = store::fresh();
    with_v1_run(store.url()).await;
    let newer = Engine::builder(store.url())
        .register::<v2::Tally>(())
        .open()
        .await
        .unwrap();
    assert!(!newer.show("old").await.unwrap().summary.registered);
    assert_matches!(
        newer.replay("old").await.unwrap().verdict,
        Verdict::CannotVerify { .. }
    );
    let finish = expect_held(
        newer
            .send(any_visit("old"), v2::TallyEvent::Finish)
            .await
            .unwrap(),
    );
    let add = expect_held(
        newer
            .send_json(any_visit("old"), "add", serde_json::json!({"times": 3}))
            .await
            .unwrap(),
    );

    let older = with_v1_run(store.url()).await;
    with_timeout(add.answer()).await.unwrap();
    assert_matches!(finish.answer().await, Err(Error::RefusedLater { .. }));
    assert_eq!(
        older
            .snapshot::<v1::Tally>("old")
            .await
            .unwrap()
            .context()
            .sum,
        3
    );
}

#[tokio::test]
async fn a_changed_graph_needs_a_new_number_only_while_runs_are_live() {
    let store = store::fresh();
    let engine = with_v1_run(store.url()).await;
    let changed = || {
        Engine::builder(store.url())
            .register::<new_edge::Tally>(())
            .open()
    };
    let Err(Error::GraphChanged {
        live: 1,
        differences,
        ..
    }) = changed().await
    else {
        panic!("it opened")
    };
    assert_eq!(differences, ["+ Open --finish--> Closed (`finish`)"]);

    engine
        .terminate("old", "done with it", "ops")
        .await
        .unwrap();
    changed()
        .await
        .unwrap()
        .start::<new_edge::Tally>("new", Default::default(), new_edge::Open)
        .await
        .unwrap();
    changed().await.unwrap();
}

#[tokio::test]
async fn replay_names_the_first_step_that_new_code_takes_differently() {
    let store = store::fresh();
    let engine = with_v1_run(store.url()).await;
    for times in [0, 0, 1, 1] {
        engine
            .send(any_visit("old"), v1::TallyEvent::Add { times })
            .await
            .unwrap();
    }
    let engine = Engine::builder(store.url())
        .register::<new_code::Tally>(())
        .open()
        .await
        .unwrap();
    let replay = engine.replay("old").await.unwrap();
    assert_matches!(replay.verdict, Verdict::Differs { step: 3, .. }, "{replay}");
    // Resuming reads only the checkpoint, so the run goes on all the same.
    let run = engine
        .wait_for::<new_code::Tally, new_code::Open>("old")
        .await
        .unwrap();
    assert_eq!(run.add(1).await.unwrap().context().sum, 4);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_would_lose_a_field_is_never_overwritten() {
    let shared = store::paused();
    with_v1_run(shared.connect()).await;
    let engine = Engine::builder(shared.connect())
        .register::<lost_field::Tally>(())
        .open()
        .await
        .unwrap();
    let error = engine
        .send(any_visit("old"), lost_field::TallyEvent::Add { times: 1 })
        .await
        .unwrap_err();
    let text = error.to_string();
    assert!(
        ["`old`", "graph 1", "context.spare"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    assert_matches!(wait_until_parked(&engine, "old").await, Park::Unreadable(_));
    drop(engine);

    let engine = with_v1_run(shared.connect()).await;
    engine.retry("old", "ops").await.unwrap();
    assert_eq!(load_taken_edges(&engine, "old").await, ["close"]);
}

#[tokio::test]
async fn a_build_that_is_still_up_does_not_step_a_run_of_the_graph_that_replaced_its_own() {
    let store = store::fresh();
    let old = Engine::builder(store.url())
        .register::<v1::Tally>(())
        .open()
        .await
        .unwrap();
    let new = Engine::builder(store.url())
        .register::<new_edge::Tally>(())
        .open()
        .await
        .unwrap();
    new.start::<new_edge::Tally>("t", Default::default(), new_edge::Open)
        .await
        .unwrap();

    let refusal = old
        .send(any_visit("t"), v1::TallyEvent::Add { times: 1 })
        .await;
    assert_matches!(refusal, Err(Error::OtherGraph { .. }));
    expect_applied(
        new.send(any_visit("t"), new_edge::TallyEvent::Finish)
            .await
            .unwrap(),
    );
    assert!(
        old.snapshot::<v1::Tally>("t")
            .await
            .unwrap()
            .is::<v1::Closed>()
    );
}
