//! The run-time check of a cycle that only a computed timer bounds.

use std::time::Duration;

use staterail::Error;

use crate::schedules::fixture::{Fixture, compute_time, settle};
use crate::schedules::workflows::{Ticker, ticker};

#[tokio::test(start_paused = true)]
async fn deadline_that_never_advances_parks_the_run() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let state = ticker::Sleeping {
        until: compute_time(0),
    };
    let run = engine
        .start::<Ticker>("a", Duration::ZERO, state)
        .await
        .unwrap();
    let error = run.finished().await.map(drop).unwrap_err();
    assert!(matches!(error, Error::Parked { .. }), "{error}");
    assert!(
        error.to_string().contains("less than 1000 ms apart"),
        "{error}"
    );
    assert_eq!(fixture.script.list_attempts().len(), 100);
}

#[tokio::test(start_paused = true)]
async fn overdue_deadlines_that_advance_catch_up() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let until = compute_time(0) - Duration::from_secs(110);
    let state = ticker::Sleeping { until };
    engine
        .start::<Ticker>("a", Duration::from_secs(1), state)
        .await
        .unwrap();
    settle().await;
    assert_eq!(fixture.script.list_attempts().len(), 111);
    assert_eq!(engine.show("a").await.unwrap().parked, None);
}
