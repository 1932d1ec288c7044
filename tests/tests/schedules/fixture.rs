//! Engines on one store, whose clock starts at 2030-01-01T00:00:00Z.

use std::time::Duration;

use staterail::engine::{Builder, Filter, Schedule};
use staterail::{Engine, Timestamp};
use staterail_tests::store::{Paused, paused};
use tokio::time::Instant;

use crate::schedules::workflows::{Caller, Counter, Job, Script, Ticker, job};

/// Longer than any test, so that no time is spent on polls and lease renewals.
const IDLE_INTERVAL: Duration = Duration::from_hours(10_000);

pub struct Fixture {
    pub store: Paused,
    pub script: Script,
    started_at: Instant,
}

impl Fixture {
    pub fn new() -> Self {
        Self {
            store: paused(),
            script: Script::default(),
            started_at: Instant::now(),
        }
    }

    pub fn configure(&self) -> Builder {
        Engine::builder(self.store.connect())
            .register::<Job>(self.script.clone())
            .register::<Caller>(self.script.clone())
            .register::<Counter>(())
            .register::<Ticker>(self.script.clone())
            .lease(IDLE_INTERVAL)
            .poll_interval(IDLE_INTERVAL)
    }

    pub async fn open(&self) -> Engine {
        self.configure().open().await.unwrap()
    }

    pub async fn open_client(&self) -> Engine {
        self.configure().client().open().await.unwrap()
    }

    pub async fn open_with(&self, schedule: Schedule) -> Engine {
        self.configure().schedule(schedule).open().await.unwrap()
    }

    /// Sleeps until half a minute after `minute`, so that all that was due by then has happened.
    pub async fn sleep_past_minute(&self, minute: u64) {
        tokio::time::sleep_until(self.started_at + Duration::from_secs(minute * 60 + 30)).await;
    }
}

pub async fn settle() {
    tokio::time::sleep(Duration::from_millis(20)).await;
}

pub fn parse_time(text: &str) -> Timestamp {
    text.parse::<jiff::Timestamp>().unwrap().into()
}

/// The time `minute` minutes after the clock's start.
pub fn compute_time(minute: u64) -> Timestamp {
    parse_time("2030-01-01T00:00:00Z") + Duration::from_mins(minute)
}

/// The schedule `sync`, whose jobs have their scheduled time as their context.
pub fn build_schedule(expression: &str) -> Schedule {
    let schedule = Schedule::cron("sync", expression, "UTC").unwrap();
    schedule.start::<Job>(|scheduled_at| (scheduled_at, job::Working))
}

/// The scheduled minute of each job, in ascending order.
pub async fn list_job_minutes(engine: &Engine) -> Vec<u64> {
    let filter = Filter {
        workflow: Some("job".into()),
        limit: 1000,
        ..Filter::default()
    };
    let mut minutes = Vec::new();
    for run in engine.list(&filter).await.unwrap() {
        let snapshot = engine.snapshot::<Job>(&run.id).await.unwrap();
        minutes.push(snapshot.context().since(compute_time(0)).as_secs() / 60);
    }
    minutes.sort_unstable();
    minutes
}
