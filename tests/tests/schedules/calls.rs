//! An effect's calls to other runs, and `start_or_send`.

use std::sync::Arc;

use serde_json::json;
use staterail::engine::{IdReuse, StartOptions};
use staterail::testing::Kit;
use staterail::{Answer, Engine, Error, Timestamp, any_visit};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::schedules::fixture::{Fixture, settle};
use crate::schedules::workflows::{
    Caller, CallerEvent, Counter, CounterEvent, Job, Script, caller, counter, job,
};

fn build_add(amount: u32) -> CounterEvent {
    CounterEvent::Add { amount }
}

async fn load_total(engine: &Engine) -> u32 {
    *engine.snapshot::<Counter>("total").await.unwrap().context()
}

async fn start_caller(engine: &Engine, id: &str) {
    engine
        .start::<Caller>(id, (), caller::Calling)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn calls_take_effect_once_when_a_worker_dies_after_making_them() {
    let fixture = Fixture::new();
    fixture.script.set_call(|io| async move {
        io.start_or_send::<Counter>("total", 0, counter::Counting, build_add(1))
            .await?;
        io.send_event(any_visit("total"), build_add(10)).await?;
        io.send_event(any_visit("total"), build_add(10)).await?;
        io.start_run::<Job>("job", Timestamp::EPOCH, job::Working)
            .await?;
        if io.attempt() == 1 {
            std::future::pending::<()>().await;
        }
        Ok(())
    });
    let first = fixture.open().await;
    start_caller(&first, "a").await;
    settle().await;
    assert_eq!(load_total(&first).await, 21);
    drop(first);
    settle().await;

    let second = fixture.open().await;
    second
        .wait_for::<Caller, caller::Returned>("a")
        .await
        .unwrap();
    assert_eq!(load_total(&second).await, 21);
    assert_eq!(fixture.script.list_attempts(), ["job"]);
    let history = json!(second.history("total", 1, 1).await.unwrap()).to_string();
    assert!(history.contains(r#""by":"a""#), "{history}");

    start_caller(&second, "b").await;
    settle().await;
    assert_eq!(
        load_total(&second).await,
        42,
        "another run's calls have other keys"
    );
}

#[tokio::test(start_paused = true)]
async fn explicit_key_deduplicates_attempts_that_send_in_another_order() {
    let fixture = Fixture::new();
    fixture.script.set_call(|io| async move {
        let amounts = if io.attempt() == 1 {
            [1, 10]
        } else {
            [100, 10]
        };
        for amount in amounts {
            io.send_event(any_visit("total"), build_add(amount))
                .key(amount.to_string())
                .await?;
        }
        if io.attempt() == 1 {
            Err(Error::Closed)
        } else {
            Ok(())
        }
    });
    let engine = fixture.open().await;
    engine
        .start::<Counter>("total", 0, counter::Counting)
        .await
        .unwrap();
    start_caller(&engine, "a").await;
    engine
        .wait_for::<Caller, caller::Returned>("a")
        .await
        .unwrap();
    assert_eq!(load_total(&engine).await, 111);
}

#[tokio::test(start_paused = true)]
async fn later_attempt_with_another_payload_gets_an_error_and_a_new_visit_sends_again() {
    let fixture = Fixture::new();
    fixture.script.set_call(|io| async move {
        io.send_event(any_visit("total"), build_add(io.attempt()))
            .await?;
        Err(Error::Closed)
    });
    let engine = fixture.open().await;
    engine
        .start::<Counter>("total", 0, counter::Counting)
        .await
        .unwrap();
    start_caller(&engine, "a").await;
    let failed = engine
        .wait_for::<Caller, caller::Failed>("a")
        .await
        .unwrap();
    assert!(
        failed
            .state()
            .message
            .contains("already used for a different event")
    );
    assert_eq!(load_total(&engine).await, 1);
    failed.repeat().await.unwrap();
    settle().await;
    assert_eq!(load_total(&engine).await, 2);
}

#[tokio::test(start_paused = true)]
async fn runs_that_send_to_each_other_or_to_themselves_do_not_deadlock() {
    let fixture = Fixture::new();
    let barrier = Arc::new(Barrier::new(3));
    fixture.script.set_call(move |io| {
        let barrier = barrier.clone();
        async move {
            let target = match io.run_id() {
                "a" => "b",
                "b" => "a",
                own_id => own_id,
            };
            // All three effects are in flight while each event arrives, so each event must wait.
            barrier.wait().await;
            let answer = io
                .send_event(any_visit(target), CallerEvent::Interrupt)
                .await?;
            assert_eq!(answer, Answer::Held(()));
            barrier.wait().await;
            Ok(())
        }
    });
    let engines = [fixture.open().await, fixture.open().await];
    for (id, engine) in ["a", "b", "self"].into_iter().zip(engines.iter().cycle()) {
        start_caller(engine, id).await;
    }
    settle().await;
    for id in ["a", "b", "self"] {
        assert!(
            engines[0]
                .snapshot::<Caller>(id)
                .await
                .unwrap()
                .is::<caller::Interrupted>()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn start_or_send_creates_the_run_and_applies_the_event_in_one_commit() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let send = |amount| {
        engine.start_or_send::<Counter>("total", 100, counter::Counting, build_add(amount))
    };

    assert!(matches!(send(0).await, Err(Error::Refused(_))));
    assert!(matches!(
        engine.show("total").await,
        Err(Error::UnknownRun { .. })
    ));

    let first = send(1).key("first").await.unwrap();
    let row = fixture
        .store
        .connect()
        .load_run(&"total".into())
        .await
        .unwrap();
    assert_eq!((row.unwrap().revision, load_total(&engine).await), (1, 101));
    assert_eq!(send(1).key("first").await.unwrap(), first);

    let (context, fields) = (json!(7), json!({"amount": 2}));
    let send_json = |id, event| {
        engine.start_or_send_json("counter", id, &context, &json!(null), event, &fields)
    };
    send_json("total", "add").await.unwrap();
    assert_eq!(load_total(&engine).await, 103);
    assert!(
        send_json("total", "ad")
            .await
            .unwrap_err()
            .to_string()
            .contains("\"ad\"")
    );
    assert!(matches!(
        send_json("a~b", "add").await,
        Err(Error::Invalid { .. })
    ));
    assert!(engine.replay("total").await.unwrap().agrees());
}

#[tokio::test(start_paused = true)]
async fn concurrent_start_or_send_from_several_processes_loses_no_event() {
    let fixture = Fixture::new();
    let engines = [
        fixture.open().await,
        fixture.open_client().await,
        fixture.open().await,
    ];
    let calls: JoinSet<_> = (engines.iter().cycle().take(12))
        .map(|engine| engine.start_or_send::<Counter>("total", 0, counter::Counting, build_add(1)))
        .map(IntoFuture::into_future)
        .collect();
    assert!(calls.join_all().await.iter().all(Result::is_ok));
    assert_eq!(load_total(&engines[0]).await, 12);
}

#[tokio::test]
async fn calls_take_effect_once_at_every_crash_point_of_the_kit() {
    let script = Script::default();
    script.set_call(|io| async move {
        io.start_or_send::<Counter>("total", 0, counter::Counting, build_add(1))
            .await?;
        io.send_event(any_visit("total"), build_add(1))
            .await
            .map(drop)
    });
    let point_count = Kit::restart_everywhere(
        |builder| {
            builder
                .register::<Caller>(script.clone())
                .register::<Counter>(())
        },
        async |kit| {
            let run = kit.start::<Caller>("a", (), caller::Calling).await?;
            run.wait_for::<caller::Returned>().await?;
            assert_eq!(load_total(kit).await, 2);
            Ok(())
        },
    );
    assert!(point_count.await.unwrap() >= 4);
}

#[tokio::test(start_paused = true)]
async fn start_or_send_replaces_an_ended_run_only_for_a_new_event_that_is_accepted() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let send =
        |amount| engine.start_or_send::<Counter>("total", 0, counter::Counting, build_add(amount));
    let options = StartOptions::new().id_reuse(IdReuse::AfterEnd);
    let send_with_reuse = |amount, key| send(amount).start_options(options.clone()).key(key);
    let first = send_with_reuse(1, "first").await.unwrap();
    engine
        .send(any_visit("total"), CounterEvent::Stop)
        .await
        .unwrap();

    assert!(send(2).await.is_err());
    assert_eq!(send_with_reuse(1, "first").await.unwrap(), first);
    assert!(send_with_reuse(0, "refused").await.is_err());
    assert_eq!(load_total(&engine).await, 1);

    let ended = engine.run::<Counter>("total").await.unwrap();
    send_with_reuse(10, "second").await.unwrap();
    assert_eq!(load_total(&engine).await, 10);
    assert_eq!(*ended.finished().await.unwrap().context(), 1);
    let misuse = engine
        .send(any_visit("total"), build_add(1))
        .start_options(options);
    assert!(matches!(misuse.await, Err(Error::Invalid { .. })));
}
