//! Many items, children and runs.

use std::time::Duration;

use staterail::engine::{Migrate, Retention, Status};
use staterail::{Engine, Error, Stored};
use staterail_tests::bench::open_engine;

use crate::workflows::{
    Batch, BatchEvent, Offer, Timer, batch, create_builder, next::Revised, offer, timer,
};
use crate::{run_concurrently, time_call};

pub async fn run_fan_out(url: &str, item_count: u64) -> Duration {
    complete_batch(url, item_count, BatchEvent::FanOut).await
}

pub async fn run_children(url: &str, child_count: u64) -> Duration {
    complete_batch(url, child_count, BatchEvent::Delegate).await
}

async fn complete_batch(url: &str, count: u64, event: BatchEvent) -> Duration {
    let engine = open_engine(create_builder(url)).await;
    let lines = vec!["x".repeat(32); count as usize];
    let (time, end) = time_call(async {
        let run = engine.start::<Batch>("batch", lines, batch::Ready).await?;
        engine.send(run.token(), event).await?;
        run.finished().await
    })
    .await;
    assert!(matches!(end.state(), Batch::Complete { result_count } if *result_count == count));
    time
}

/// Starts runs through a client, so that no timer fires.
pub async fn start_runs<W: Stored<Context = ()>>(
    url: &str,
    prefix: &str,
    run_count: u64,
    create_start: fn() -> W::Start,
) {
    let (client, prefix) = (
        open_engine(create_builder(url).client()).await,
        prefix.to_owned(),
    );
    let start = move |number| {
        let (client, id) = (client.clone(), format!("{prefix}-{number}"));
        async move { client.start::<W>(id, (), create_start()).await.map(drop) }
    };
    run_concurrently(run_count, start)
        .await
        .expect("they start");
}

/// From opening a worker until it has fired the timers of `run_count` runs.
pub async fn fire_timers(url: &str, run_count: u64) -> Duration {
    let prefix = format!("timer-{}", std::process::id());
    start_runs::<Timer>(url, &prefix, run_count, || timer::Set).await;
    let (time, engine) = time_call(async {
        let engine = create_builder(url).open().await?;
        while has_pending_timers(&engine).await? {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok(engine)
    })
    .await;
    engine.shutdown().await.expect("the engine stops");
    time
}

async fn has_pending_timers(engine: &Engine) -> Result<bool, Error> {
    let mut counts = engine.counts().await?.into_iter();
    Ok(counts.any(|count| count.version.workflow == "timer" && count.status != Status::Done))
}

pub async fn migrate_runs(url: &str, run_count: u64) -> Duration {
    start_runs::<Offer>(url, "offer", run_count, || offer::Pending).await;
    let builder = Engine::builder(url).register::<Revised>(());
    let engine = open_engine(builder.migration::<Offer, Revised>()).await;
    let (time, migrated) = time_call(engine.migrate(&Migrate::default(), |_, _| {})).await;
    assert_eq!(migrated.runs(), run_count);
    time
}

pub async fn prune_runs(url: &str, run_count: u64) -> Duration {
    fire_timers(url, run_count).await;
    let engine = open_engine(create_builder(url)).await;
    let retention = Retention {
        finished: Some(Duration::ZERO),
        ..Retention::default()
    };
    let (time, pruned) = time_call(engine.prune(&retention, |_, _| {})).await;
    assert_eq!(pruned.runs, run_count);
    time
}
