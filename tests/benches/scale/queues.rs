//! Queues with long backlogs and many partitions.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Queue};
use staterail::{EffectResult, Engine, Io, States, workflow};
use staterail_tests::bench::open_engine;
use tokio::sync::mpsc;

use self::render::*;
use crate::{run_concurrently, time_call};

/// How many items are timed beside a backlog.
const SAMPLE_COUNT: u32 = 200;

#[derive(States, Clone, Serialize, Deserialize)]
enum Render {
    #[state(initial)]
    Rendering { tenant: u64, page_count: u32 },
    #[state(done)]
    Rendered,
    #[state(failed)]
    Failed,
}

/// Receives the tenant of each attempt.
type Attempts = mpsc::UnboundedSender<u64>;

#[workflow(name = "render", context = u64, services = Attempts)]
#[rustfmt::skip]
impl Render {
    fn list_pages(state: &Rendering) -> Vec<u32> { (0..state.page_count).collect() }
    fn get_tenant(state: &Rendering) -> u64 { state.tenant }

    /// The context is the number of heartbeats.
    #[effect(each = list_pages, queue = "render", partition = get_tenant)]
    async fn render_page(state: &Rendering, ctx: &u64, _page: u32, io: Io<Attempts>) -> EffectResult<()> {
        for progress in 0..*ctx {
            io.heartbeat(progress).await?;
        }
        _ = Attempts::send(&io, state.tenant);
        Ok(())
    }
    #[on(render_page.ok)] fn finish(_: Rendering) -> Rendered { Rendered }
    #[on(render_page.err)] fn fail(_: Rendering) -> Failed { Failed }
}

fn create_builder(url: &str, queue: Queue) -> (Builder, mpsc::UnboundedReceiver<u64>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (
        Engine::builder(url).register::<Render>(sender).queue(queue),
        receiver,
    )
}

pub async fn enqueue_runs(url: &str, run_count: u64, get_tenant: fn(u64) -> u64) {
    let client = open_engine(Engine::builder(url).register_remote::<Render>()).await;
    let start_run = move |index| {
        let (client, state) = (
            client.clone(),
            Rendering {
                tenant: get_tenant(index),
                page_count: 1,
            },
        );
        async move {
            client
                .start::<Render>(format!("run-{index}"), 0, state)
                .await
                .map(drop)
        }
    };
    run_concurrently(run_count, start_run)
        .await
        .expect("they start");
}

async fn wait_for_attempts(attempts: &mut mpsc::UnboundedReceiver<u64>, attempt_count: u64) {
    for _ in 0..attempt_count {
        attempts.recv().await;
    }
}

/// The caller divides by `size`, so this scales the time of a sample to report that of one item.
fn scale_sample(elapsed: Duration, size: u64) -> Duration {
    elapsed / SAMPLE_COUNT * size as u32
}

/// Admits every run, each behind a mutex of its own.
pub async fn drain_partitions(url: &str, partition_count: u64) -> Duration {
    enqueue_runs(url, partition_count, |index| index).await;
    let (builder, mut attempts) = create_builder(
        url,
        Queue::new("render")
            .concurrency(64)
            .partition_concurrency(1),
    );
    let (started_at, _worker) = (Instant::now(), open_engine(builder).await);
    wait_for_attempts(&mut attempts, partition_count).await;
    started_at.elapsed()
}

/// The latency of one tenant's runs, while all of another's wait for their rate.
pub async fn overtake_backlog(url: &str, run_count: u64) -> Duration {
    enqueue_runs(url, run_count, |_| 0).await;
    time_other_tenants(url, run_count, 1).await
}

/// The same while each of many partitions has a run that waits for its rate.
pub async fn overtake_blocked_partitions(url: &str, partition_count: u64) -> Duration {
    enqueue_runs(url, 2 * partition_count, |index| index / 2).await;
    time_other_tenants(url, partition_count, partition_count).await
}

async fn time_other_tenants(url: &str, size: u64, partition_count: u64) -> Duration {
    let queue = Queue::new("render").partition_rate(1, Duration::from_hours(1));
    let (builder, mut attempts) = create_builder(url, queue);
    let worker = open_engine(builder).await;
    wait_for_attempts(&mut attempts, partition_count).await;
    let (elapsed, ()) = time_call(async {
        for tenant in size..size + u64::from(SAMPLE_COUNT) {
            let state = Rendering {
                tenant,
                page_count: 1,
            };
            worker
                .start::<Render>(format!("other-{tenant}"), 0, state)
                .await?
                .finished()
                .await?;
        }
        Ok(())
    })
    .await;
    scale_sample(elapsed, size)
}

/// The time of one item of a fan-out that is released to its queue after each.
pub async fn admit_fan_out(url: &str, item_count: u64) -> Duration {
    let (builder, mut attempts) =
        create_builder(url, Queue::new("render").partition_concurrency(1));
    let worker = open_engine(builder).await;
    let state = Rendering {
        tenant: 0,
        page_count: item_count as u32,
    };
    worker
        .start::<Render>("fan-out", 0, state)
        .await
        .expect("it starts");
    wait_for_attempts(&mut attempts, 1).await;
    let started_at = Instant::now();
    wait_for_attempts(&mut attempts, SAMPLE_COUNT.into()).await;
    scale_sample(started_at.elapsed(), item_count)
}

pub async fn record_heartbeats(url: &str, heartbeat_count: u64) -> Duration {
    let (builder, _attempts) = create_builder(url, Queue::new("render"));
    let (worker, state) = (
        open_engine(builder).await,
        Rendering {
            tenant: 0,
            page_count: 1,
        },
    );
    time_call(async {
        worker
            .start::<Render>("import", heartbeat_count, state)
            .await?
            .finished()
            .await
    })
    .await
    .0
}
