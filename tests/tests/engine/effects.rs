//! The three kinds of effect: retries, timeouts, crashes and doubt.

use std::assert_matches;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::{Park, Resolution, Stage, Status};
use staterail::{Doubt, Engine, Error, Failure, Io, Meta, States, Usage, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Fail, Hang, Panic};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

use crate::engine::workflows::order::{self, Order};
use crate::engine::workflows::support::*;

async fn get_escalation_reason(engine: &Engine) -> String {
    with_timeout(engine.finished::<Support>("t"))
        .await
        .unwrap()
        .get::<Escalated>()
        .expect("it was sent")
        .why
}

async fn start(engine: &Engine) {
    engine
        .start::<Support>("t", Ticket::default(), Drafting)
        .await
        .unwrap();
}

fn gaps(calls: &[Call]) -> Vec<u64> {
    calls
        .windows(2)
        .map(|pair| (pair[1].at - pair[0].at).as_secs())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn attempts_back_off_under_one_key_and_are_on_screen() {
    let services = MockServices::default();
    services.script(
        "write",
        [Fail(MockError::Busy), Fail(MockError::Busy), Hang],
    );
    let engine = open(store::paused().connect(), &services).await;
    let begun = engine.now();
    start(&engine).await;
    sleep(secs(2)).await;
    let attempt = engine
        .show("t")
        .await
        .unwrap()
        .effects
        .remove(0)
        .attempts
        .remove(0);
    assert_eq!((attempt.attempt, attempt.limit), (2, Some(3)));
    assert_matches!(attempt.stage, Stage::Pending(at) if (3..=4).contains(&at.since(begun).as_secs()));

    assert_eq!(get_escalation_reason(&engine).await, "timed out");
    let calls = services.calls("write");
    assert_matches!(gaps(&calls)[..], [1, 2..=3]);
    assert!(calls.iter().all(|call| call.key == attempt.key));
}

#[tokio::test(start_paused = true)]
async fn an_error_says_whether_and_when_to_try_again() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script(
        "write",
        [Fail(MockError::Wait(20)), Fail(MockError::Denied)],
    );
    let engine = open(shared.connect(), &services).await;
    start(&engine).await;
    sleep(secs(5)).await;
    drop(engine);

    let engine = open(shared.connect(), &services).await;
    assert_eq!(get_escalation_reason(&engine).await, "Denied");
    assert_matches!(gaps(&services.calls("write"))[..], [20..=30]);
}

#[tokio::test(start_paused = true)]
async fn a_huge_wait_is_capped() {
    let services = MockServices::default();
    services.script("write", [Fail(MockError::Wait(u64::MAX))]);
    let engine = open(store::paused().connect(), &services).await;
    start(&engine).await;
    sleep(secs(1)).await;
    let stage = engine
        .show("t")
        .await
        .unwrap()
        .effects
        .remove(0)
        .attempts
        .remove(0)
        .stage;
    assert_matches!(stage, Stage::Pending(at) if at.since(engine.now()).as_secs() == 3599);
}

#[tokio::test]
async fn an_effect_that_a_crash_cuts_short_is_in_doubt_and_never_repeated() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("send", [Hang]);
    let engine = Engine::builder(store.url())
        .register::<Support>(services.clone())
        .lease(secs(1))
        .open()
        .await
        .unwrap();
    in_review(&engine, "t")
        .await
        .approve("ada".into())
        .await
        .unwrap();
    services.wait_for_calls("send", 1).await;
    drop(engine);

    let engine = open(store.url(), &services).await;
    assert_eq!(
        wait_until_parked(&engine, "t").await,
        Park::InDoubt {
            effect: "send".into(),
            doubt: Doubt::Crashed
        }
    );
    assert_matches!(
        engine.finished::<Support>("t").await,
        Err(Error::Parked { .. })
    );

    let resolve = |value| engine.resolve("t", "send", Resolution::Succeeded(value), "ops");
    assert_matches!(resolve(json!("seven")).await, Err(Error::Invalid { .. }));
    resolve(json!(7)).await.unwrap();
    assert_eq!(
        engine.finished::<Support>("t").await.unwrap().state(),
        &Support::Sent { receipt: 7 }
    );
    assert_matches!(resolve(json!(7)).await, Err(Error::Ended { .. }));
    assert_eq!(services.calls("send").len(), 1);
    assert_eq!(
        load_taken_edges(&engine, "t").await,
        ["ask", "approve", "sent"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_panic_and_an_unsure_error_are_doubt_and_not_failure() {
    for (behavior, doubt) in [
        (Hang, Doubt::TimedOut),
        (Panic, Doubt::Crashed),
        (Fail(MockError::Unsure), Doubt::Reported),
    ] {
        let services = MockServices::default();
        services.script("send", [behavior]);
        let engine = open(store::paused().connect(), &services).await;
        in_review(&engine, "t")
            .await
            .approve("ada".into())
            .await
            .unwrap();
        assert_eq!(
            wait_until_parked(&engine, "t").await,
            Park::InDoubt {
                effect: "send".into(),
                doubt
            }
        );

        engine
            .resolve(
                "t",
                &services.calls("send")[0].key,
                Resolution::Failed("no mail left".into()),
                "ops",
            )
            .await
            .unwrap();
        assert_eq!(
            get_escalation_reason(&engine).await,
            "failed by an operator: no mail left"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn doubt_outlasts_later_attempts_that_fail_cleanly() {
    let services = MockServices::default();
    services.script(
        "reserve",
        [Hang, Fail(MockError::Busy), Fail(MockError::Busy)],
    );
    let engine = order::open(store::paused().connect(), &services).await;
    order::start(&engine, "o").await;
    assert_eq!(
        wait_until_parked(&engine, "o").await,
        Park::InDoubt {
            effect: "reserve".into(),
            doubt: Doubt::TimedOut
        }
    );
    assert_eq!(services.calls("reserve").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_operators_retry_repeats_only_the_failed_step_under_its_key() {
    let services = MockServices::default();
    services.script("ship", [Hang, Hang, Fail(MockError::Busy)]);
    let engine = order::open(store::paused().connect(), &services).await;
    order::start(&engine, "o").await;
    assert_matches!(
        engine.retry("o", "ops").await,
        Err(Error::NothingToDo { .. })
    );
    with_timeout(engine.wait_for::<Order, order::Confirming>("o"))
        .await
        .unwrap()
        .paid(1)
        .await
        .unwrap();
    wait_until_parked(&engine, "o").await;

    engine.retry("o", "ops").await.unwrap();
    assert_eq!(order::end(&engine, "o").await, Order::Shipped);
    assert_eq!(
        services.order(),
        ["reserve", "charge", "ship", "ship", "ship", "ship"]
    );
    let ships = services.calls("ship");
    assert!(ships.iter().all(|call| call.key == ships[0].key));
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Agent {
    #[state(initial)]
    Calling,
    FailedTransient,
    #[state(done)]
    Answered {
        attempts: u32,
        tokens: u64,
    },
    #[state(failed)]
    Fallback,
}
use self::agent::*;

#[workflow(name = "agent", services = MockServices)]
impl Agent {
    #[effect(harmless)]
    async fn tool(_: &Calling, io: Io<MockServices>) -> Result<Option<Option<u32>>, MockError> {
        io.record_usage(Usage {
            input_tokens: 10,
            output_tokens: 1,
        });
        let attempt = MockServices::call(&io, "tool").await?;
        Ok(Some((io.run_id() != "unstorable").then_some(attempt)))
    }
    #[on(tool.ok)]
    fn answer(_: Calling, meta: &Meta, _value: Option<Option<u32>>) -> Answered {
        Answered {
            attempts: meta.attempts,
            tokens: meta.usage.total(),
        }
    }
    #[on(tool.err)]
    fn stumble(_: Calling, error: Failure<MockError>) -> FailedTransient {
        assert!(
            error != Failure::Error(MockError::Denied),
            "nobody expected a denial"
        );
        FailedTransient
    }
    #[after("5s", max = 2)]
    fn again(_: FailedTransient) -> Calling {
        Calling
    }
    #[after("5s")]
    fn fall_back(_: FailedTransient) -> Fallback {
        Fallback
    }
    #[on]
    fn stop(_: Calling) -> Fallback {
        Fallback
    }
}

async fn agent(
    store: impl Into<staterail::engine::Location>,
    services: &MockServices,
    id: &str,
) -> Engine {
    let engine = Engine::builder(store)
        .register::<Agent>(services.clone())
        .open()
        .await
        .unwrap();
    engine.start::<Agent>(id, (), Calling).await.unwrap();
    engine
}

#[tokio::test(start_paused = true)]
async fn repeated_tool_errors_pass_through_the_transient_state_and_end_in_the_fallback() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("tool", vec![Fail(MockError::Busy); 9]);
    let engine = agent(shared.connect(), &services, "a").await;
    sleep(secs(7)).await;
    drop(engine);

    let engine = agent(shared.connect(), &services, "a").await;
    assert_eq!(
        with_timeout(engine.finished::<Agent>("a"))
            .await
            .unwrap()
            .state(),
        &Agent::Fallback
    );
    assert_eq!(
        load_taken_edges(&engine, "a").await,
        [
            "stumble",
            "again",
            "stumble",
            "again",
            "stumble",
            "fall_back"
        ]
    );
    assert_eq!(
        engine.show("a").await.unwrap().summary.status,
        Status::Failed
    );
    assert_eq!(services.calls("tool").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_harmless_effect_gets_one_more_attempt_after_a_crash() {
    let services = MockServices::default();
    services.script("tool", [Panic]);
    let engine = agent(store::paused().connect(), &services, "a").await;
    assert_eq!(
        with_timeout(engine.finished::<Agent>("a"))
            .await
            .unwrap()
            .state(),
        &Agent::Answered {
            attempts: 2,
            tokens: 22
        }
    );
    assert_eq!(load_taken_edges(&engine, "a").await, ["answer"]);
}

#[tokio::test]
async fn a_harmless_effect_stops_when_another_process_leaves_its_state() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("tool", [Hang]);
    let _worker = agent(store.url(), &services, "a").await;
    services.wait_for_calls("tool", 1).await;

    let client = Engine::builder(store.url())
        .register_remote::<Agent>()
        .open()
        .await
        .unwrap();
    expect_applied(client.send(any_visit("a"), AgentEvent::Stop).await.unwrap());
    services.wait_until_idle().await;
    assert_eq!(load_taken_edges(&client, "a").await, ["stop"]);
}

#[tokio::test]
async fn a_panic_in_an_automatic_step_parks_that_run_alone_and_keeps_the_outcome() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("tool", [Fail(MockError::Denied)]);
    let engine = agent(store.url(), &services, "a").await;
    let why = wait_until_parked(&engine, "a").await;
    assert_matches!(&why, Park::StepFailed { why, .. } if why.contains("nobody expected"),
        "{why}");
    assert_matches!(
        engine.send(any_visit("a"), AgentEvent::Stop).await,
        Err(Error::Parked { .. })
    );

    engine.retry("a", "ops").await.unwrap();
    assert_eq!(engine.show("a").await.unwrap().parked, Some(why));
    assert_eq!(services.calls("tool").len(), 1);
    with_timeout(
        engine
            .start::<Agent>("b", (), Calling)
            .await
            .unwrap()
            .finished(),
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn an_outcome_that_cannot_be_stored_parks() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = agent(store.url(), &services, "unstorable").await;
    assert_matches!(
        wait_until_parked(&engine, "unstorable").await,
        Park::Unstorable { .. }
    );
    engine
        .resolve("unstorable", "tool", Resolution::Succeeded(json!(1)), "ops")
        .await
        .unwrap();
    assert!(
        engine
            .finished::<Agent>("unstorable")
            .await
            .unwrap()
            .is::<Answered>()
    );
}

#[tokio::test(start_paused = true)]
async fn runs_that_fail_together_retry_apart_and_alike_under_one_seed() {
    let retries = async |seed, error: MockError| {
        let services = MockServices::default();
        services.script("write", vec![Fail(error); 100]);
        let builder = Engine::builder("memory:").register::<Support>(services.clone());
        let engine = builder.seed(seed).open().await.unwrap();
        for n in 0..100 {
            engine
                .start::<Support>(n.to_string(), Ticket::default(), Drafting)
                .await
                .unwrap();
        }
        services.wait_for_calls("write", 200).await;
        let calls = services.calls("write");
        let waits = calls[100..]
            .iter()
            .map(|call| (call.at - calls[0].at).as_millis());
        waits.collect::<BTreeSet<_>>()
    };
    for (error, range) in [
        (MockError::Busy, 1000..=1502),
        (MockError::Wait(20), 20_000..=30_002),
    ] {
        let waits = retries(1, error.clone()).await;
        assert!(
            waits.len() > 50 && waits.iter().all(|wait| range.contains(wait)),
            "{waits:?}"
        );
        assert_eq!(waits, retries(1, error.clone()).await);
        assert_ne!(waits, retries(2, error).await);
    }
}
