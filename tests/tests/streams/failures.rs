//! Retries, lost workers and lost leases.

use std::time::Duration;

use staterail::engine::{CallOutcome, Delta, Retraction};
use staterail_tests::on_both_stores;
use staterail_tests::store::Paused;

use crate::streams::fixture::*;

const RETRACTION: Delta = Delta::Retract(Retraction::EarlierAttempts);

on_both_stores![
    paused:
    retry_retracts_the_failed_attempt,
    next_worker_retracts_the_text_of_a_killed_one,
    call_of_a_killed_worker_ends_if_it_is_not_retried,
    worker_that_lost_its_lease_writes_no_frame,
];

async fn retry_retracts_the_failed_attempt(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    say(&engine, RUN_ID, "one fail").await;
    let mut reader = engine.read_stream(RUN_ID, None);
    let failure = Delta::End(CallOutcome::Failed);
    let first = expect_deltas(&mut reader, &[Delta::Begin, build_text("one "), failure]).await;
    let second = expect_deltas(&mut reader, &[RETRACTION, Delta::Begin, build_text("one ")]).await;
    assert!(first.iter().all(|frame| second[0].retracts(frame)));
    assert!(!second.iter().any(|frame| second[0].retracts(frame)));
    Ok(())
}

async fn next_worker_retracts_the_text_of_a_killed_one(store: Paused) -> TestResult {
    let model = create_model();
    let worker = open_worker(store.connect(), &model).await;
    let client = open_client(store.connect()).await;
    say(&worker, RUN_ID, "one hang").await;
    let mut reader = client.read_stream(RUN_ID, None);
    expect_deltas(&mut reader, &[Delta::Begin, build_text("one ")]).await;
    drop(worker);
    let _successor = open_worker(store.connect(), &model).await;
    wait_until_idle(&client, RUN_ID).await;
    let expected = [
        RETRACTION,
        Delta::Begin,
        build_text("one "),
        build_text("hang"),
        COMPLETED,
    ];
    let frames = expect_deltas(&mut reader, &expected).await;
    assert!(frames.iter().all(|frame| frame.attempt == 2));
    Ok(())
}

async fn call_of_a_killed_worker_ends_if_it_is_not_retried(store: Paused) -> TestResult {
    let worker = open_worker(store.connect(), &create_model()).await;
    let client = open_client(store.connect()).await;
    say(&worker, RUN_ID, "one hang").await;
    let mut reader = client.read_stream(RUN_ID, None);
    let frames = expect_deltas(&mut reader, &[Delta::Begin, build_text("one ")]).await;
    // A call that is merely silent stays open.
    assert!(
        tokio::time::timeout(Duration::from_secs(3), reader.next())
            .await
            .is_err()
    );
    drop(worker);
    send_event(&client, RUN_ID, SpeakerEvent::Stop).await;
    for mut reader in [reader, client.read_stream(RUN_ID, Some(frames[1].cursor))] {
        let end = expect_deltas(&mut reader, &[INTERRUPTED]).await.remove(0);
        assert!(end.is_same_call(&frames[0]) && end.cursor > frames[1].cursor);
        assert_eq!(reader.next().await?, None);
        let mut resumed = client.read_stream(RUN_ID, Some(end.cursor));
        assert_eq!(resumed.next().await?, None);
    }
    Ok(())
}

async fn worker_that_lost_its_lease_writes_no_frame(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    say(&engine, RUN_ID, "one two three four").await;
    let mut reader = engine.read_stream(RUN_ID, None);
    let frames = expect_deltas(&mut reader, &[Delta::Begin, build_text("one ")]).await;
    let handle = store.connect();
    let worker_ids = handle.list_workers(&engine.worker_versions()[0]).await?;
    handle.deregister_worker(worker_ids[0]).await?;
    wait_until_idle(&engine, RUN_ID).await;
    let later = load_frames(engine.read_stream(RUN_ID, Some(frames[1].cursor))).await;
    assert!(later.iter().all(|frame| frame.attempt > 1), "{later:?}");
    Ok(())
}
