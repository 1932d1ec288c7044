//! Stored progress, and the timeout between heartbeats.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::json;
use staterail::data::Blob;
use staterail::engine::{AttemptEnd, Queue, Stage};
use staterail::testing::Kit;
use staterail::{EffectResult, Io, ResultExt, any_visit};
use tokio::time::Instant;

use crate::effects::job::*;

/// Takes 10 s for each of `row_count` rows, and returns the row that it resumed from.
pub async fn import_rows(io: Io<Script>, row_count: u64) -> EffectResult<u64> {
    let first_row = io.last_heartbeat()?.unwrap_or(0);
    for row in first_row..row_count {
        io.check_cancelled()?;
        sleep_ms(10_000).await;
        io.heartbeat(row + 1).await?;
    }
    Ok(first_row)
}

#[tokio::test(start_paused = true)]
async fn progress_survives_a_kill_and_heartbeats_lift_the_default_timeout() {
    let fixture =
        JobFixture::start(JobEvent::StartImport, Script::new(|io| import_rows(io, 40))).await;
    sleep_ms(35_000).await;
    let heartbeat = fixture.describe_attempt().await.heartbeat.unwrap();
    assert_eq!((heartbeat.attempt, heartbeat.progress), (1, json!(3)));
    assert_eq!(fixture.engine.now().since(heartbeat.timestamp).as_secs(), 5);

    // The other 37 rows take over five minutes.
    let fixture = fixture.restart().await;
    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 3 });
    assert_eq!(fixture.list_attempt_ends().await, [AttemptEnd::Crashed]);
}

#[tokio::test(start_paused = true)]
async fn tight_loop_writes_once_a_second_and_a_retry_sees_its_last_heartbeat() {
    let script = Script::new(|io| async move {
        if let Some(progress) = io.last_heartbeat()? {
            return Ok(progress);
        }
        for progress in 1..=25_000 {
            io.heartbeat(progress).await?;
            if progress % 1000 == 0 {
                sleep_ms(100).await;
            }
        }
        Err("disk full").retryable()
    });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    assert_eq!(
        fixture.wait_until_finished().await,
        Job::Done { count: 25_000 }
    );
    let revisions = fixture
        .store
        .connect()
        .load_revisions(&[RUN_ID.into()])
        .await
        .unwrap();
    // Three heartbeats in 2.5 s; the start, the event, the failure, two for the claim, and the end.
    assert_eq!(revisions[0].map(|(_, revision)| revision), Some(9));
}

#[tokio::test(start_paused = true)]
async fn silent_attempt_times_out_after_its_last_heartbeat() {
    let script = Script::new(|io| async move {
        if let Some(progress) = io.last_heartbeat()? {
            return Ok(progress);
        }
        sleep_ms(20_000).await;
        io.heartbeat(7).await?;
        std::future::pending().await
    });
    let started_at = Instant::now();
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 7 });
    assert_eq!(fixture.list_attempt_ends().await, [AttemptEnd::TimedOut]);
    assert_eq!(started_at.elapsed().as_secs(), 20 + 30 + 1);
}

#[tokio::test(start_paused = true)]
async fn heartbeat_of_a_lost_lease_is_not_stored_and_stops_the_attempt() {
    let errors = Arc::new(Mutex::new(Vec::new()));
    let recorded_errors = errors.clone();
    let script = Script::new(move |io| {
        let errors = recorded_errors.clone();
        async move {
            if io.attempt() > 1 {
                return Ok(io.last_heartbeat()?.unwrap_or(0));
            }
            let result = import_rows(io, 100).await;
            result.inspect_err(|error| errors.lock().unwrap().push(error.to_string()))
        }
    });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    sleep_ms(25_000).await;
    let (store, version) = (
        fixture.store.connect(),
        &fixture.engine.worker_versions()[0],
    );
    store
        .deregister_worker(store.list_workers(version).await.unwrap()[0])
        .await
        .unwrap();

    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 2 });
    sleep_ms(20_000).await;
    assert_eq!(
        *errors.lock().unwrap(),
        ["the attempt was cancelled: its worker lost the lease"]
    );
}

#[tokio::test(start_paused = true)]
async fn progress_that_cannot_be_stored_is_an_error_with_an_unknown_outcome() {
    let script = Script::new(|io| async move {
        let error = io.heartbeat(Blob::new(&1_u8)).await.unwrap_err();
        assert!(error.message().contains("holds a `Blob`"), "{error}");
        io.heartbeat("x".repeat(5000)).await?;
        Ok(0)
    });
    let fixture = JobFixture::start(JobEvent::StartCharge, script).await;
    sleep_ms(1).await;
    assert!(matches!(
        fixture.describe_attempt().await.stage,
        Stage::InDoubt(_)
    ));
    let history = format!("{:?}", fixture.list_attempt_ends().await);
    assert!(
        history.contains("takes 5003 bytes, over the limit of 4096"),
        "{history}"
    );
}

#[tokio::test]
async fn kit_stubs_heartbeats_and_cancellation() {
    let kit = Box::pin(Kit::open(|builder| {
        builder.register_remote::<Job>().queue(Queue::new("fetch"))
    }))
    .await
    .unwrap();
    kit.stub(JobOutcome::Import)
        .heartbeat(5)
        .hang()
        .until_cancelled();
    kit.start::<Job>(RUN_ID, (), Idle).await.unwrap();
    kit.send(any_visit(RUN_ID), JobEvent::StartImport)
        .await
        .unwrap();
    kit.settle().await;
    let view = serde_json::to_value(kit.show(RUN_ID).await.unwrap()).unwrap();
    assert_eq!(
        view["effects"][0]["attempts"][0]["heartbeat"]["progress"],
        5
    );

    assert!(kit.finished::<Job>(RUN_ID).await.unwrap().is::<Aborted>());
    let calls = kit.calls(JobOutcome::Import);
    assert_eq!(
        calls
            .iter()
            .map(|call| call.last_heartbeat.clone())
            .collect::<Vec<_>>(),
        [None, Some(json!(5))]
    );
    assert_eq!(calls[1].at.since(calls[0].at).as_secs(), 30 + 1);
    assert_eq!(kit.elapsed(), Duration::from_hours(2));
}
