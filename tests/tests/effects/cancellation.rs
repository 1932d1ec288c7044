//! What an effect sees when it should stop, and what is stored when it does.

use std::sync::{Arc, Mutex};

use anyhow::Context;
use staterail::engine::{AttemptEnd, Stage};
use staterail::{CancelReason, any_visit};
use tokio::time::Instant;

use crate::effects::heartbeats::import_rows;
use crate::effects::job::*;

type ReasonLog = Arc<Mutex<Vec<CancelReason>>>;

/// An effect that takes 10 s unless it is cancelled, which it reports through `anyhow`.
fn create_cancellable_script() -> (Script, ReasonLog) {
    let reasons = ReasonLog::default();
    let log = reasons.clone();
    let script = Script::new(move |io| {
        let log = log.clone();
        async move {
            tokio::select! {
                () = sleep_ms(10_000) => Ok(1),
                cancelled = io.cancelled() => {
                    log.lock().unwrap().push(cancelled.reason);
                    Err(anyhow::Error::new(cancelled)).context("upload")?
                }
            }
        }
    });
    (script, reasons)
}

async fn send_abort(fixture: &JobFixture) {
    fixture
        .engine
        .send(any_visit(RUN_ID), JobEvent::Abort)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn waiting_exit_is_taken_once_the_attempt_stops() {
    for event in [JobEvent::StartImport, JobEvent::StartCharge] {
        let (script, reasons) = create_cancellable_script();
        let (started_at, fixture) = (Instant::now(), JobFixture::start(event, script).await);
        // From another process, so that the owner learns of the event through the store.
        let client = create_builder(&fixture.store, &create_cancellable_script().0).client();
        let client = Box::pin(client.open()).await.unwrap();
        client
            .send(any_visit(RUN_ID), JobEvent::Abort)
            .await
            .unwrap();

        assert_eq!(fixture.wait_until_finished().await, Job::Aborted);
        assert_eq!(started_at.elapsed().as_secs(), 0);
        assert_eq!(*reasons.lock().unwrap(), [CancelReason::Exit]);
        assert_eq!(
            fixture.list_attempt_ends().await,
            [AttemptEnd::Cancelled, AttemptEnd::Abandoned]
        );
        assert!(fixture.engine.replay(RUN_ID).await.unwrap().agrees());
    }
}

#[tokio::test(start_paused = true)]
async fn exit_waits_for_an_effect_that_has_an_undo() {
    let (script, reasons) = create_cancellable_script();
    let fixture = JobFixture::start(JobEvent::StartReservation, script).await;
    send_abort(&fixture).await;
    fixture
        .engine
        .wait_for::<Job, Releasing>(RUN_ID)
        .await
        .unwrap();
    assert_eq!(*reasons.lock().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn effect_that_only_heartbeats_is_not_stopped_by_an_exit() {
    let script = Script::new(|io| async move {
        sleep_ms(1000).await;
        io.heartbeat(1).await?;
        Ok(2)
    });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    send_abort(&fixture).await;
    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 2 });
}

#[tokio::test(start_paused = true)]
async fn terminate_is_seen_and_recorded() {
    let (script, reasons) = create_cancellable_script();
    let fixture = JobFixture::start(JobEvent::StartCharge, script).await;
    fixture
        .engine
        .terminate(RUN_ID, "ada", "duplicate")
        .await
        .unwrap();
    sleep_ms(1).await;
    assert_eq!(*reasons.lock().unwrap(), [CancelReason::Terminated]);
    assert_eq!(
        fixture.list_attempt_ends().await,
        [AttemptEnd::Abandoned, AttemptEnd::Cancelled]
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_passes_the_progress_on_and_uses_up_no_attempt() {
    let mut fixture =
        JobFixture::start(JobEvent::StartImport, Script::new(|io| import_rows(io, 5))).await;
    // The effect has two attempts. Each shutdown waits for the row in progress.
    for _ in 0..3 {
        sleep_ms(5000).await;
        fixture.engine.shutdown().await.unwrap();
        fixture = fixture.restart().await;
    }
    assert_eq!(fixture.wait_until_finished().await, Job::Done { count: 3 });
    assert_eq!(
        fixture.list_attempt_ends().await,
        vec![AttemptEnd::Cancelled; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn failure_after_a_cancelled_attempt_is_in_doubt() {
    let script = Script::new(|io| async move {
        match io.attempt() {
            1 => Err(io.cancelled().await.into()),
            _ => Err(staterail::AttemptError::non_retryable("the file is gone")),
        }
    });
    let fixture = JobFixture::start(JobEvent::StartImport, script).await;
    fixture.engine.shutdown().await.unwrap();
    let fixture = fixture.restart().await;
    sleep_ms(1).await;
    assert!(matches!(
        fixture.describe_attempt().await.stage,
        Stage::InDoubt(_)
    ));
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_an_unrepeatable_effect_finish() {
    let (script, reasons) = create_cancellable_script();
    let fixture = JobFixture::start(JobEvent::StartCharge, script).await;
    fixture.engine.shutdown().await.unwrap();
    assert_eq!(
        fixture.restart().await.wait_until_finished().await,
        Job::Done { count: 1 }
    );
    assert_eq!(*reasons.lock().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn task_that_outlives_a_harmless_attempt_sees_its_end() {
    for (is_aborted, expected) in [(true, CancelReason::Exit), (false, CancelReason::Ended)] {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        let script = Script::new(move |io| {
            let sender = sender.clone();
            tokio::spawn(async move { sender.send(io.cancelled().await.reason) });
            std::future::pending()
        });
        let fixture = JobFixture::start(JobEvent::StartFetch, script).await;
        if is_aborted {
            sleep_ms(1).await;
            send_abort(&fixture).await;
        }
        assert_eq!(receiver.recv().await, Some(expected));
    }
}
