//! Runs that are created now and begin later.

use std::time::Duration;

use staterail::engine::StartOptions;
use staterail::{Engine, Timestamp, any_visit};

use crate::schedules::fixture::{Fixture, compute_time, settle};
use crate::schedules::workflows::{Job, JobEvent, Parent, job, parent};

async fn start_job(engine: &Engine, id: &str, options: StartOptions) -> staterail::Token {
    let start = engine.start_with::<Job>(id, Timestamp::EPOCH, job::Working, options);
    start.await.unwrap().token()
}

#[tokio::test(start_paused = true)]
async fn effect_and_timer_count_from_the_start_time_across_a_restart() {
    let fixture = Fixture::new();
    let first = fixture.open().await;
    let delay = StartOptions::new().delay(Duration::from_mins(60));
    let token = start_job(&first, "a", delay.clone()).await;
    let view = first.show("a").await.unwrap();
    assert_eq!(
        (view.starts_at, view.timers[0].due),
        (Some(compute_time(60)), compute_time(70))
    );
    drop(first);

    fixture.sleep_past_minute(59).await;
    let second = fixture.open().await;
    assert_eq!(
        start_job(&second, "a", delay).await,
        token,
        "a repeat changes nothing"
    );
    settle().await;
    assert!(fixture.script.list_attempts().is_empty());

    second.wait_for::<Job, job::Open>("a").await.unwrap();
    assert_eq!(second.now().since(compute_time(60)).as_secs(), 0);
    assert_eq!(fixture.script.list_attempts(), ["a"]);
    assert_eq!(second.show("a").await.unwrap().starts_at, None);
    assert!(second.replay("a").await.unwrap().agrees());
}

#[tokio::test(start_paused = true)]
async fn events_and_the_states_that_they_enter_are_not_delayed() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    for (id, event) in [
        ("cancelled", JobEvent::Cancel),
        ("restarted", JobEvent::Restart),
    ] {
        start_job(
            &engine,
            id,
            StartOptions::new().delay_until(compute_time(60)),
        )
        .await;
        engine.send(any_visit(id), event).await.unwrap();
    }
    settle().await;
    assert_eq!(fixture.script.list_attempts(), ["restarted"]);
    fixture.sleep_past_minute(60).await;
    assert_eq!(fixture.script.list_attempts(), ["restarted"]);
}

#[tokio::test(start_paused = true)]
async fn past_start_time_is_no_delay_and_extreme_ones_are_stored() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let options = StartOptions::new;
    start_job(
        &engine,
        "past",
        options().delay_until(Timestamp::from_millis(i64::MIN)),
    )
    .await;
    start_job(
        &engine,
        "latest",
        options().delay_until(Timestamp::from_millis(i64::MAX)),
    )
    .await;
    start_job(&engine, "longest", options().delay(Duration::MAX)).await;
    settle().await;
    assert_eq!(fixture.script.list_attempts(), ["past"]);
}

#[tokio::test(start_paused = true)]
async fn child_run_starts_at_the_start_time() {
    let fixture = Fixture::new();
    let engine = fixture
        .configure()
        .register::<Parent>(())
        .open()
        .await
        .unwrap();
    let options = StartOptions::new().delay_until(compute_time(5));
    engine
        .start_with::<Parent>("a", (), parent::Delegating, options)
        .await
        .unwrap();
    for (minute, expected_count) in [(4, 0), (5, 1)] {
        fixture.sleep_past_minute(minute).await;
        assert_eq!(fixture.script.list_attempts().len(), expected_count);
    }
}
