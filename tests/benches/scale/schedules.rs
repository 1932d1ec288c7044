//! Schedules, delayed starts, calls between runs, and `wait_for` over a long history.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Schedule, StartOptions};
use staterail::{EffectResult, Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::bench::open_engine;

use crate::{run_concurrently, time_call};

#[derive(States, Clone, Serialize, Deserialize)]
enum Inbox {
    #[state(initial)]
    Open,
    Locked,
}

#[workflow(name = "inbox", context = u64)]
impl Inbox {
    #[on]
    fn add(_: &mut inbox::Open, event_count: &mut u64) {
        *event_count += 1;
    }
    #[on]
    fn lock(_: inbox::Open) -> inbox::Locked {
        inbox::Locked
    }
    #[on]
    fn unlock(_: inbox::Locked) -> inbox::Open {
        inbox::Open
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Sender {
    #[state(initial)]
    Sending { event_count: u64 },
    #[state(done)]
    Sent,
    #[state(failed)]
    Failed,
}

#[workflow(name = "sender")]
impl Sender {
    #[effect(retry(attempts = 2))]
    async fn send(state: &sender::Sending, io: Io) -> EffectResult<()> {
        for _ in 0..state.event_count {
            io.start_or_send::<Inbox>("inbox", 0, inbox::Open, InboxEvent::Add)
                .await?;
        }
        Ok(())
    }
    #[on(send.ok)]
    fn succeed(_: sender::Sending) -> sender::Sent {
        sender::Sent
    }
    #[on(send.err)]
    fn fail(_: sender::Sending) -> sender::Failed {
        sender::Failed
    }
}

fn configure(url: &str) -> Builder {
    Engine::builder(url)
        .register::<Inbox>(())
        .register::<Sender>(())
}

fn build_schedule(name: &str) -> Schedule {
    let schedule = Schedule::cron(name, "@daily", "UTC").expect("the expression is valid");
    schedule.start::<Inbox>(|_| (0, inbox::Open))
}

async fn wait_until_started(engine: &Engine, name: &str, run_count: u64) -> Result<(), Error> {
    while engine.show_schedule(name).await?.started_count < run_count {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

pub async fn measure_backfill(url: &str, occurrence_count: u64) -> Duration {
    let engine = open_engine(configure(url).schedule(build_schedule("daily"))).await;
    let now = engine.now();
    let from = now - Duration::from_hours(24 * occurrence_count);
    let backfill = async {
        engine.backfill_schedule("daily", from, now).await?;
        wait_until_started(&engine, "daily", occurrence_count).await
    };
    time_call(backfill).await.0
}

/// From opening a worker that creates the schedules until each has started one run.
pub async fn measure_many_schedules(url: &str, schedule_count: u64) -> Duration {
    let names: Vec<_> = (0..schedule_count)
        .map(|index| format!("daily-{index}"))
        .collect();
    let builder = (names.iter()).fold(configure(url), |builder, name| {
        builder.schedule(build_schedule(name))
    });
    let trigger_all = async {
        let engine = builder.open().await?;
        for name in &names {
            engine.trigger_schedule(name).await?;
        }
        for name in &names {
            wait_until_started(&engine, name, 1).await?;
        }
        Ok(())
    };
    time_call(trigger_all).await.0
}

pub async fn measure_delayed_starts(url: &str, run_count: u64) -> Duration {
    let engine = open_engine(configure(url)).await;
    let start = move |index| {
        let (engine, state) = (engine.clone(), sender::Sending { event_count: 0 });
        let options = StartOptions::new().delay(Duration::from_hours(1));
        async move {
            engine
                .start_with::<Sender>(format!("sender-{index}"), (), state, options)
                .await
                .map(drop)
        }
    };
    time_call(run_concurrently(run_count, start)).await.0
}

pub async fn measure_effect_sends(url: &str, event_count: u64) -> Duration {
    let engine = open_engine(configure(url)).await;
    let (duration, inbox) = time_call(async {
        let run = engine
            .start::<Sender>("sender", (), sender::Sending { event_count })
            .await?;
        run.finished().await?;
        engine.snapshot::<Inbox>("inbox").await
    })
    .await;
    assert_eq!(*inbox.context(), event_count);
    duration
}

/// The awaited state was entered and exited `entry_count` entries after the handle was made.
pub async fn measure_wait_for(url: &str, entry_count: u64) -> Duration {
    let engine = open_engine(configure(url)).await;
    let run = engine
        .start::<Inbox>("inbox", 0, inbox::Open)
        .await
        .expect("it starts");
    let sender = engine.clone();
    let send = move |event| sender.send(any_visit("inbox"), event).into_future();
    let send_add = send.clone();
    let add = move |_| {
        let answer = send_add(InboxEvent::Add);
        async { answer.await.map(drop) }
    };
    run_concurrently(entry_count, add)
        .await
        .expect("the events are applied");
    for event in [InboxEvent::Lock, InboxEvent::Unlock] {
        send(event).await.expect("the event is applied");
    }
    let (duration, locked) = time_call(run.wait_for::<inbox::Locked>()).await;
    assert_eq!(*locked.context(), entry_count);
    duration
}
