//! Overlap, downtime, and an operator's calls on a schedule.

use std::time::Duration;

use staterail::engine::{CatchUpPolicy, OverlapPolicy, Schedule};
use staterail::{Engine, Error, Timestamp, any_visit};

use crate::schedules::fixture::{Fixture, build_schedule, compute_time, list_job_minutes, settle};
use crate::schedules::workflows::{Job, JobEvent, job};

const EVERY_MINUTE: &str = "* * * * *";

async fn close_job(engine: &Engine, minute: u64) {
    let run_id = format!("sync-2030-01-01T00:{minute:02}:00Z");
    engine
        .send(any_visit(run_id), JobEvent::Close)
        .await
        .unwrap();
}

/// The jobs that exist after no worker was running from minute 1 to minute `last_minute`.
async fn list_jobs_after_downtime(schedule: Schedule, last_minute: u64) -> Vec<u64> {
    let fixture = Fixture::new();
    let first = fixture.open_with(schedule.clone()).await;
    fixture.sleep_past_minute(1).await;
    drop(first);
    fixture.sleep_past_minute(last_minute).await;
    let second = fixture.open_with(schedule).await;
    settle().await;
    list_job_minutes(&second).await
}

#[tokio::test(start_paused = true)]
async fn catch_up_policy_selects_the_occurrences_missed_in_downtime() {
    let build = |policy| build_schedule(EVERY_MINUTE).catch_up(policy);
    // More than one step starts.
    let all = list_jobs_after_downtime(build_schedule(EVERY_MINUTE), 105).await;
    assert_eq!(all, Vec::from_iter(1..=105));
    assert_eq!(
        list_jobs_after_downtime(build(CatchUpPolicy::Latest), 9).await,
        [1, 9]
    );
    let window = CatchUpPolicy::Within(Duration::from_mins(3));
    assert_eq!(
        list_jobs_after_downtime(build(window), 9).await,
        [1, 7, 8, 9]
    );
}

#[tokio::test(start_paused = true)]
async fn skip_policy_drops_occurrences_while_the_previous_run_is_live() {
    let fixture = Fixture::new();
    let engine = fixture
        .open_with(build_schedule(EVERY_MINUTE).overlap(OverlapPolicy::Skip))
        .await;
    fixture.sleep_past_minute(3).await;
    close_job(&engine, 1).await;
    fixture.sleep_past_minute(4).await;
    assert_eq!(list_job_minutes(&engine).await, [1, 4]);
    let view = engine.show_schedule("sync").await.unwrap();
    assert_eq!(
        (view.started_count, view.last_skipped_at),
        (2, Some(compute_time(3)))
    );
    let history = serde_json::json!(engine.history(&view.run.id, 0, 100).await.unwrap());
    assert!(
        history
            .to_string()
            .contains("from 2030-01-01T00:02:00Z to before")
    );
}

#[tokio::test(start_paused = true)]
async fn buffer_policy_starts_occurrences_one_at_a_time_in_order() {
    let fixture = Fixture::new();
    let engine = fixture
        .open_with(build_schedule(EVERY_MINUTE).overlap(OverlapPolicy::Buffer))
        .await;
    fixture.sleep_past_minute(3).await;
    for minute in 1..=2 {
        assert_eq!(list_job_minutes(&engine).await, Vec::from_iter(1..=minute));
        close_job(&engine, minute).await;
        tokio::time::sleep(Duration::from_secs(20)).await;
    }
    assert_eq!(list_job_minutes(&engine).await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn pause_skips_occurrences_and_backfill_starts_each_once() {
    let fixture = Fixture::new();
    let worker = fixture.open_with(build_schedule(EVERY_MINUTE)).await;
    // It does not declare the schedule, so the worker applies its events.
    let client = fixture.open_client().await;
    fixture.sleep_past_minute(1).await;
    client.pause_schedule("sync").by("ada").await.unwrap();
    fixture.sleep_past_minute(5).await;
    let view = client.show_schedule("sync").await.unwrap();
    assert_eq!((view.is_paused, view.next_at), (true, None));
    assert_eq!(view.run.states.last().unwrap(), "Scheduling.Paused");

    client
        .backfill_schedule("sync", compute_time(1), compute_time(3))
        .await
        .unwrap();
    fixture.sleep_past_minute(6).await;
    assert_eq!(list_job_minutes(&client).await, [1, 2, 3]);

    worker.resume_schedule("sync").await.unwrap();
    fixture.sleep_past_minute(7).await;
    assert_eq!(list_job_minutes(&client).await, [1, 2, 3, 7]);
    assert_eq!(fixture.script.list_attempts().len(), 4);

    worker.trigger_schedule("sync").await.unwrap();
    settle().await;
    let view = worker.show_schedule("sync").await.unwrap();
    assert_eq!(
        view.last_run_id.unwrap(),
        "sync-2030-01-01T00:07:30Z-manual"
    );
    assert_eq!(view.next_at, Some(compute_time(8)));
    assert!(worker.replay("schedule:sync").await.unwrap().agrees());
}

#[tokio::test(start_paused = true)]
async fn backfill_respects_the_overlap_policy_and_pause_discards_it() {
    let fixture = Fixture::new();
    fixture.sleep_past_minute(5).await;
    let engine = fixture
        .open_with(build_schedule(EVERY_MINUTE).overlap(OverlapPolicy::Skip))
        .await;
    settle().await;
    engine
        .backfill_schedule("sync", compute_time(1), compute_time(4))
        .await
        .unwrap();
    settle().await;
    close_job(&engine, 1).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(list_job_minutes(&engine).await, [1, 2]);

    engine.pause_schedule("sync").await.unwrap();
    close_job(&engine, 2).await;
    fixture.sleep_past_minute(7).await;
    assert_eq!(list_job_minutes(&engine).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn invalid_backfill_is_refused_with_its_range() {
    let fixture = Fixture::new();
    let engine = fixture.open_with(build_schedule(EVERY_MINUTE)).await;
    fixture.sleep_past_minute(1).await;
    let cases = [
        (compute_time(1), compute_time(0), "ends before it begins"),
        (
            compute_time(0),
            compute_time(2),
            "to 2030-01-01T00:02:00Z ends in the future",
        ),
        (
            Timestamp::EPOCH,
            compute_time(0),
            "more than 10000 occurrences",
        ),
    ];
    for (from, to, expected) in cases {
        let error = engine
            .backfill_schedule("sync", from, to)
            .await
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(matches!(
        engine.pause_schedule("other").await,
        Err(Error::UnknownRun { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn failing_occurrence_is_reported_and_starts_after_a_fix() {
    let fixture = Fixture::new();
    let broken = build_schedule(EVERY_MINUTE).start::<Job>(|time| {
        assert_ne!(time, compute_time(2), "no tariff");
        (time, job::Working)
    });
    let first = fixture.open_with(broken).await;
    fixture.sleep_past_minute(3).await;
    assert!(
        first
            .show_schedule("sync")
            .await
            .unwrap()
            .last_error
            .unwrap()
            .contains("no tariff")
    );
    first.shutdown().await.unwrap();

    let second = fixture.open_with(build_schedule(EVERY_MINUTE)).await;
    fixture.sleep_past_minute(4).await;
    assert_eq!(list_job_minutes(&second).await, [1, 2, 3, 4]);
    assert_eq!(second.show_schedule("sync").await.unwrap().last_error, None);
}

#[tokio::test(start_paused = true)]
async fn checkpoint_does_not_grow_with_the_occurrences() {
    let fixture = Fixture::new();
    let _engine = fixture.open_with(build_schedule(EVERY_MINUTE)).await;
    let mut sizes = Vec::new();
    for minute in [4, 40] {
        fixture.sleep_past_minute(minute).await;
        let row = fixture
            .store
            .connect()
            .load_run(&"schedule:sync".into())
            .await;
        sizes.push(row.unwrap().unwrap().checkpoint.len());
    }
    assert_eq!(sizes[0], sizes[1]);
}

#[tokio::test(start_paused = true)]
async fn catch_up_policy_applies_to_a_step_that_began_before_the_downtime() {
    let fixture = Fixture::new();
    let schedule = build_schedule(EVERY_MINUTE).catch_up(CatchUpPolicy::Latest);
    let first = fixture.open_with(schedule.clone()).await;
    first.shutdown().await.unwrap();
    fixture.sleep_past_minute(1).await;
    // The client's event enters `Starting`, where no worker runs the effect.
    let client = fixture
        .configure()
        .schedule(schedule.clone())
        .client()
        .open()
        .await
        .unwrap();
    client.resume_schedule("sync").await.unwrap();

    fixture.sleep_past_minute(9).await;
    let second = fixture.open_with(schedule).await;
    settle().await;
    assert_eq!(list_job_minutes(&second).await, [9]);
}

#[tokio::test(start_paused = true)]
async fn triggers_in_one_millisecond_each_start_a_run() {
    let fixture = Fixture::new();
    let engine = fixture.open_with(build_schedule("@yearly")).await;
    for _ in 0..2 {
        engine.trigger_schedule("sync").await.unwrap();
    }
    settle().await;
    assert_eq!(fixture.script.list_attempts().len(), 2);
}
