//! Nested and parallel states in a durable run.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::engine::{AttemptEnd, Happened, Location, Park};
use staterail::{DeepHistory, Doubt, Engine, Error, Failure, Io, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Fail, Hang};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Case {
    #[state(initial, nested)]
    Open(Stage),
    Paused,
    #[state(done)]
    Closed,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Stage {
    #[state(initial)]
    Intake,
    #[state(nested)]
    Legal(Opinion),
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Opinion {
    #[state(initial)]
    First,
    Second {
        mails: u32,
    },
}
use self::{case::*, opinion::*, stage::*};

#[workflow(name = "case", services = MockServices)]
impl Case {
    #[on(next)]
    fn take_in(_: Intake) -> Legal {
        Legal
    }
    #[on(next)]
    fn escalate(_: First) -> Second {
        Second { mails: 0 }
    }
    #[effect]
    async fn mail(_: &Second, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "mail").await
    }
    #[on(mail.ok)]
    fn mailed(second: &mut Second, _attempt: u32) {
        second.mails += 1;
    }
    #[on(mail.err)]
    fn not_mailed(_: &mut Second, _failure: Failure<MockError>) {}
    #[on(mail.unknown)]
    fn perhaps_mailed(_: &mut Second, _doubt: Doubt) {}
    #[on(next)]
    fn close(_: Second) -> Closed {
        Closed
    }
    #[on]
    fn pause(_: Open) -> Paused {
        Paused
    }
    #[on]
    fn resume(_: Paused) -> DeepHistory<Open> {
        DeepHistory::new()
    }
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Launch {
    #[state(initial, parallel)]
    Preparing(Hosting, Press),
    #[state(done)]
    Live,
    #[state(failed)]
    Scrapped,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Hosting {
    #[state(initial)]
    Renting,
    Rented,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Press {
    #[state(initial)]
    Pitching,
    Proofing,
    Cleared,
}
use self::{hosting::*, launch::*, press::*};

#[workflow(name = "launch", context = u32, services = MockServices)]
impl Launch {
    #[effect(retry(attempts = 2, backoff = "5s"), timeout = "100s")]
    async fn rent(_: &Renting, pitches: &u32, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "rent").await.map(|_| *pitches)
    }
    #[on(rent.ok)]
    fn rented(_: Renting, pitches_seen: u32) -> Rented {
        assert_eq!(
            pitches_seen, 0,
            "an effect sees the context as of its start"
        );
        Rented
    }
    #[on(rent.err)]
    fn no_host(_: Renting, _failure: Failure<MockError>) -> Scrapped {
        Scrapped
    }

    #[effect(timeout = "100s")]
    async fn pitch(_: &Pitching, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "pitch").await
    }
    #[on(pitch.ok)]
    fn pitched(_: Pitching, pitches: &mut u32, _attempt: u32) -> Proofing {
        *pitches += 1;
        Proofing
    }
    #[on(pitch.err)]
    fn no_press(_: Pitching, _failure: Failure<MockError>) -> Scrapped {
        Scrapped
    }
    #[on]
    fn redo(_: Proofing) -> Pitching {
        Pitching
    }
    #[on]
    fn clear(_: Proofing) -> Cleared {
        Cleared
    }

    #[auto]
    fn go_live(_: Rented, _: Cleared) -> Live {
        Live
    }
    #[on]
    fn scrap(_: Preparing) -> Scrapped {
        Scrapped
    }
    #[after("60s")]
    fn too_late(_: Preparing) -> Scrapped {
        Scrapped
    }
}

async fn open(store: impl Into<Location>, services: &MockServices) -> Engine {
    Engine::builder(store)
        .register::<Case>(services.clone())
        .register::<Launch>(services.clone())
        .open()
        .await
        .unwrap()
}

async fn launch(engine: &Engine) {
    engine.start::<Launch>("l", 0, Preparing).await.unwrap();
}

async fn to_second_opinion(engine: &Engine) {
    engine
        .start_json("case", "c", &().into(), &().into())
        .await
        .unwrap();
    // The typed start is the same request.
    engine.start::<Case>("c", (), Intake).await.unwrap();
    for _ in 0..2 {
        expect_applied(engine.send(any_visit("c"), CaseEvent::Next).await.unwrap());
    }
    wait_for_entry(engine, "c", |what| {
        matches!(
            what,
            Happened::Step {
                cause: staterail::engine::Cause::Outcome { .. },
                ..
            }
        )
        .then_some(())
    })
    .await;
}

#[tokio::test]
async fn deep_history_survives_a_restart_and_sends_no_second_mail() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    to_second_opinion(&engine).await;
    expect_applied(engine.send(any_visit("c"), CaseEvent::Pause).await.unwrap());
    drop(engine);

    let engine = open(store.url(), &services).await;
    assert_eq!(
        expect_applied(
            engine
                .send(any_visit("c"), CaseEvent::Resume)
                .await
                .unwrap()
        )
        .states,
        ["Open.Legal.Second"]
    );
    assert_eq!(
        engine.show("c").await.unwrap().summary.states,
        ["Open", "Open.Legal", "Open.Legal.Second"]
    );
    let run = engine.wait_for::<Case, Second>("c").await.unwrap();
    assert_eq!(run.state().mails, 1);
    run.next().await.unwrap();
    assert_eq!(
        load_taken_edges(&engine, "c").await,
        ["take_in", "escalate", "mailed", "pause", "resume", "close"]
    );
    assert_eq!(services.order(), ["mail"]);
}

#[tokio::test]
async fn a_doubt_that_stays_put_parks_nothing_and_can_still_be_resolved() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("mail", [Fail(MockError::Unsure)]);
    let engine = open(store.url(), &services).await;
    to_second_opinion(&engine).await;
    assert_eq!(
        engine.show("c").await.unwrap().summary.status,
        staterail::engine::Status::Waiting
    );
    engine
        .resolve(
            "c",
            "mail",
            staterail::engine::Resolution::Succeeded(1.into()),
            "ops",
        )
        .await
        .unwrap();
    assert_eq!(
        load_taken_edges(&engine, "c").await,
        ["take_in", "escalate", "perhaps_mailed", "mailed"]
    );
}

#[tokio::test]
async fn a_slow_effect_in_one_region_holds_up_no_other() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("rent", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    launch(&engine).await;
    let proofing = with_timeout(engine.wait_for::<Launch, Proofing>("l"))
        .await
        .unwrap()
        .token();
    let whole = engine.show("l").await.unwrap().active.remove(0).token;
    expect_applied(engine.send(&proofing, LaunchEvent::Redo).await.unwrap());
    let again = with_timeout(engine.wait_for::<Launch, Proofing>("l"))
        .await
        .unwrap()
        .token();
    for old in [proofing, whole] {
        assert_matches!(
            engine.send(old, LaunchEvent::Clear).await,
            Err(Error::Stale { .. })
        );
    }
    expect_applied(engine.send(again, LaunchEvent::Clear).await.unwrap());

    services.release("rent");
    assert!(
        with_timeout(engine.finished::<Launch>("l"))
            .await
            .unwrap()
            .is::<Live>()
    );
    assert_eq!(
        load_taken_edges(&engine, "l").await,
        ["pitched", "redo", "pitched", "clear", "rented", "go_live"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_after_a_restart_sees_the_snapshot_that_the_effect_started_with() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("rent", [Hang]);
    let engine = open(shared.connect(), &services).await;
    launch(&engine).await;
    with_timeout(engine.wait_for::<Launch, Proofing>("l"))
        .await
        .unwrap();
    drop(engine);
    with_timeout(
        open(shared.connect(), &services)
            .await
            .wait_for::<Launch, Rented>("l"),
    )
    .await
    .unwrap();
}

#[tokio::test(start_paused = true)]
async fn leaving_a_parallel_state_waits_for_each_region_and_starts_nothing_new() {
    let services = MockServices::default();
    services.script("rent", [succeed_on_release()]);
    let engine = open(store::paused().connect(), &services).await;
    launch(&engine).await;
    with_timeout(engine.wait_for::<Launch, Proofing>("l"))
        .await
        .unwrap();
    let scrap = expect_held(
        engine
            .send(any_visit("l"), LaunchEvent::Scrap)
            .await
            .unwrap(),
    );
    expect_applied(
        engine
            .send(any_visit("l"), LaunchEvent::Redo)
            .await
            .unwrap(),
    );
    sleep(secs(10)).await;

    services.release("rent");
    with_timeout(scrap.answer()).await.unwrap();
    assert_eq!(
        load_taken_edges(&engine, "l").await,
        ["pitched", "redo", "rented", "scrap"]
    );
    assert_eq!(services.order(), ["rent", "pitch"]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_waits_for_an_outcome_and_a_later_event_waits_behind_it() {
    let services = MockServices::default();
    services.script("rent", [succeed_on_release()]);
    let engine = open(store::paused().connect(), &services).await;
    launch(&engine).await;
    sleep(secs(70)).await;
    let overdue = expect_held(
        engine
            .send(any_visit("l"), LaunchEvent::Clear)
            .await
            .unwrap(),
    );

    services.release("rent");
    assert_matches!(
        with_timeout(overdue.answer()).await,
        Err(Error::RefusedLater { .. })
    );
    assert_eq!(
        load_taken_edges(&engine, "l").await,
        ["pitched", "rented", "too_late"]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_leaves_another_region_waits_for_that_regions_outcome() {
    for (rent, expected) in [
        (MockBehavior::Succeed, vec!["rented", "no_press"]),
        (Fail(MockError::Denied), vec!["no_press"]),
    ] {
        let services = MockServices::default();
        services.script("rent", [MockBehavior::Wait(rent.into())]);
        services.script("pitch", [Fail(MockError::Denied)]);
        let engine = open(store::paused().connect(), &services).await;
        launch(&engine).await;
        sleep(secs(1)).await;
        assert!(load_taken_edges(&engine, "l").await.is_empty());

        services.release("rent");
        with_timeout(engine.finished::<Launch>("l")).await.unwrap();
        assert_eq!(load_taken_edges(&engine, "l").await, expected);
        let is_unused = |what: &Happened| {
            matches!(
                what,
                Happened::Attempt {
                    end: AttemptEnd::Unused(_),
                    ..
                }
            )
        };
        assert_eq!(
            load_history(&engine, "l").await.iter().any(is_unused),
            expected.len() == 1
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_run_keeps_the_outcomes_that_reach_it() {
    let services = MockServices::default();
    services.script("rent", [succeed_on_release()]);
    services.script("pitch", [Fail(MockError::Unsure)]);
    let engine = open(store::paused().connect(), &services).await;
    launch(&engine).await;
    assert_matches!(wait_until_parked(&engine, "l").await, Park::InDoubt { .. });
    services.release("rent");
    sleep(secs(1)).await;
    assert!(load_taken_edges(&engine, "l").await.is_empty());

    engine.retry("l", "ops").await.unwrap();
    with_timeout(engine.wait_for::<Launch, Proofing>("l"))
        .await
        .unwrap();
    assert_eq!(load_taken_edges(&engine, "l").await, ["rented", "pitched"]);
    assert_eq!(services.order(), ["rent", "pitch", "pitch"]);
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Memo {
    #[state(initial, parallel)]
    Circulating(Author, Reader),
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Author {
    #[state(initial)]
    Typing,
    Typed,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Reader {
    #[state(initial)]
    Reading,
    Objecting,
}

#[workflow(name = "memo")]
impl Memo {
    #[on]
    fn finish(_: author::Typing) -> author::Typed {
        author::Typed
    }
    #[on]
    fn object(_: reader::Reading) -> reader::Objecting {
        reader::Objecting
    }
    #[auto]
    fn rewrite(_: author::Typed, _: reader::Objecting) -> author::Typing {
        author::Typing
    }
}

#[tokio::test(start_paused = true)]
async fn a_state_that_only_a_join_enters_anew_can_be_waited_for() {
    let engine = Engine::builder(store::paused().connect()).register::<Memo>(());
    let engine = engine.open().await.unwrap();
    let run = engine
        .start::<Memo>("m", (), memo::Circulating)
        .await
        .unwrap();
    expect_applied(
        engine
            .send(any_visit("m"), MemoEvent::Object)
            .await
            .unwrap(),
    );
    let (reading, ()) = tokio::join!(with_timeout(run.wait_for::<reader::Reading>()), async {
        sleep(secs(1)).await;
        expect_applied(
            engine
                .send(any_visit("m"), MemoEvent::Finish)
                .await
                .unwrap(),
        );
    });
    reading.unwrap();
}
