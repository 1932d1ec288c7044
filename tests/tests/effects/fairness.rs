//! Partitions and priorities, through whole engines.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Park, Queue};
use staterail::store::{Store, StoreResult};
use staterail::{EffectResult, Engine, Io, States, any_visit, workflow};
use staterail_tests::store::{Paused, Proxy, paused};
use tokio::time::Instant;

use self::batch::*;
use crate::effects::job::sleep_ms;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Rendering { page_count: PageCount },
    #[state(done)]
    Rendered,
    #[state(failed)]
    Stopped,
}

/// Counts its copies on each thread.
#[derive(Serialize, Deserialize)]
pub struct PageCount(pub u32);

thread_local!(static CLONE_COUNT: Cell<u32> = const { Cell::new(0) });

impl Clone for PageCount {
    fn clone(&self) -> Self {
        CLONE_COUNT.set(CLONE_COUNT.get() + 1);
        Self(self.0)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Customer {
    pub tenant: String,
    pub priority: u8,
}

/// The tenant and the time of each start. An attempt takes one second.
type StartLog = Arc<Mutex<Vec<(String, Instant)>>>;

#[workflow(name = "batch", context = Customer, services = StartLog)]
#[rustfmt::skip]
impl Batch {
    fn list_pages(state: &Rendering) -> Vec<u32> { (0..state.page_count.0).collect() }
    fn get_tenant(ctx: &Customer) -> &str {
        assert_ne!(ctx.tenant, "panic");
        &ctx.tenant
    }
    fn get_priority(ctx: &Customer) -> u8 { ctx.priority }

    #[effect(each = list_pages, retry(attempts = 2), queue = "render", partition = get_tenant, priority = get_priority)]
    async fn render(_: &Rendering, ctx: &Customer, page: u32, io: Io<StartLog>) -> EffectResult<()> {
        io.lock().unwrap().push((ctx.tenant.clone(), Instant::now()));
        io.heartbeat(page).await?;
        sleep_ms(1000).await;
        Ok(io.check_cancelled()?)
    }
    #[on(render.ok)] fn finish(_: Rendering) -> Rendered { Rendered }
    #[on(render.err)] fn fail(_: Rendering) -> Stopped { Stopped }
    #[on] fn stop(_: Rendering) -> Stopped { Stopped }
}

struct QueueFixture {
    store: Paused,
    queue: Queue,
    starts: StartLog,
    created_at: Instant,
    run_count: AtomicU32,
}

impl QueueFixture {
    fn new(configure: impl FnOnce(Queue) -> Queue) -> Self {
        Self {
            store: paused(),
            queue: configure(Queue::new("render")),
            starts: StartLog::default(),
            created_at: Instant::now(),
            run_count: AtomicU32::new(0),
        }
    }

    fn create_builder(&self, store: Arc<dyn Store>) -> Builder {
        let builder = Engine::builder(store).register::<Batch>(self.starts.clone());
        builder
            .queue(self.queue.clone())
            .poll_interval(Duration::from_secs(600))
    }

    async fn open_worker(&self) -> Engine {
        Box::pin(self.create_builder(self.store.connect()).open())
            .await
            .unwrap()
    }

    /// Returns the run's ID.
    async fn start_batch(
        &self,
        engine: &Engine,
        tenant: &str,
        priority: u8,
        page_count: u32,
    ) -> String {
        let run_id = format!("batch-{}", self.run_count.fetch_add(1, Relaxed));
        let customer = Customer {
            tenant: tenant.into(),
            priority,
        };
        engine
            .start::<Batch>(
                &run_id,
                customer,
                Rendering {
                    page_count: PageCount(page_count),
                },
            )
            .await
            .unwrap();
        run_id
    }

    /// The whole seconds at which the attempts of `tenant` have started.
    fn list_start_times(&self, tenant: &str) -> Vec<u64> {
        let starts = self.starts.lock().unwrap();
        let starts = starts.iter().filter(|(other, _)| other == tenant);
        starts
            .map(|(_, started_at)| (*started_at - self.created_at).as_secs())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn partition_limit_of_one_is_a_mutex_across_workers() {
    let fixture = QueueFixture::new(|queue| queue.partition_concurrency(1));
    let workers = [fixture.open_worker().await, fixture.open_worker().await];
    let long_key = "k".repeat(3000);
    let tenants = ["acme", "", "a\n1", &long_key];
    for worker in &workers {
        for tenant in tenants {
            fixture.start_batch(worker, tenant, 0, 2).await;
        }
    }
    sleep_ms(5000).await;
    for tenant in tenants {
        assert_eq!(fixture.list_start_times(tenant), [0, 1, 2, 3], "{tenant:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn killed_worker_releases_its_partition() {
    let fixture = QueueFixture::new(|queue| queue.partition_concurrency(1));
    let killed = fixture.open_worker().await;
    let run_id = fixture.start_batch(&killed, "acme", 0, 1).await;
    sleep_ms(500).await;
    assert_eq!(fixture.list_start_times("acme"), [0]);
    drop(killed);
    sleep_ms(1).await;
    let snapshot = fixture
        .open_worker()
        .await
        .finished::<Batch>(&run_id)
        .await
        .unwrap();
    assert!(snapshot.is::<Rendered>());
}

#[tokio::test(start_paused = true)]
async fn partition_rate_spaces_each_tenant_across_workers() {
    let fixture = QueueFixture::new(|queue| queue.partition_rate(6, Duration::from_mins(1)));
    let workers = [fixture.open_worker().await, fixture.open_worker().await];
    for worker in &workers {
        fixture.start_batch(worker, "acme", 0, 2).await;
    }
    sleep_ms(3000).await;
    fixture.start_batch(&workers[0], "zeta", 0, 2).await;
    sleep_ms(40_000).await;
    assert_eq!(fixture.list_start_times("acme"), [0, 10, 20, 30]);
    assert_eq!(fixture.list_start_times("zeta"), [3, 13]);
}

#[tokio::test(start_paused = true)]
async fn backlog_of_one_tenant_does_not_delay_another() {
    for (run_count, page_count) in [(1, 2000), (40, 1)] {
        let fixture = QueueFixture::new(|queue| queue.concurrency(2));
        let workers = [fixture.open_worker().await, fixture.open_worker().await];
        for _ in 0..run_count {
            fixture
                .start_batch(&workers[0], "large", 0, page_count)
                .await;
        }
        sleep_ms(2500).await;
        fixture.start_batch(&workers[1], "small", 0, 1).await;
        sleep_ms(2000).await;
        assert_eq!(fixture.list_start_times("small"), [3]);
        assert_eq!(
            fixture.list_start_times("large"),
            [0, 0, 1, 1, 2, 2, 3, 4, 4]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn lower_priority_number_goes_first_and_starves_no_other() {
    let fixture = QueueFixture::new(|queue| {
        queue
            .concurrency(1)
            .priority_aging(Duration::from_millis(2250))
    });
    let worker = fixture.open_worker().await;
    fixture.start_batch(&worker, "urgent", 0, 100).await;
    sleep_ms(100).await;
    for _ in 0..10 {
        fixture.start_batch(&worker, "bulk", 2, 1).await;
    }
    sleep_ms(19_000).await;
    // Each turn comes 4.5 s after the last, and then after the one attempt that is already next.
    assert_eq!(fixture.list_start_times("bulk"), [6, 12, 18]);
    assert_eq!(fixture.list_start_times("urgent").len(), 17);
}

#[tokio::test(start_paused = true)]
async fn exit_stops_a_fan_out_without_starting_its_other_items() {
    let fixture = QueueFixture::new(|queue| queue.partition_concurrency(2));
    let worker = fixture.open_worker().await;
    let run_id = fixture.start_batch(&worker, "acme", 0, 100).await;
    sleep_ms(1500).await;
    worker
        .send(any_visit(&run_id), BatchEvent::Stop)
        .await
        .unwrap();
    assert!(
        worker
            .finished::<Batch>(&run_id)
            .await
            .unwrap()
            .is::<Stopped>()
    );
    assert_eq!(fixture.list_start_times("acme"), [0, 0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn queues_are_listed_with_their_depth_and_partitions() {
    let fixture = QueueFixture::new(|queue| queue.partition_concurrency(1));
    let worker = fixture.open_worker().await;
    let mut run_id = String::new();
    for (tenant, priority) in [("acme", 0), ("zeta", 0), ("zeta", 1), ("zeta", 7)] {
        run_id = fixture.start_batch(&worker, tenant, priority, 1).await;
        sleep_ms(1).await;
    }
    let view = serde_json::to_value(worker.describe_queue("render").await.unwrap()).unwrap();
    assert_eq!(
        [
            &view["waiting_count"],
            &view["running_count"],
            &view["partition_count"]
        ],
        [2, 2, 2]
    );
    assert_eq!(view["limits"]["partition_concurrency"], 1);
    let queues = worker.list_queues().await.unwrap();
    let partitions = queues[0].partitions.iter();
    let depths = partitions.map(|view| {
        (
            &view.key[..],
            view.depth.waiting_count,
            view.depth.running_count,
        )
    });
    assert_eq!(depths.collect::<Vec<_>>(), [("zeta", 2, 1), ("acme", 0, 1)]);

    let attempt = &worker.show(&run_id).await.unwrap().effects[0].attempts[0];
    assert_eq!(
        (attempt.partition.as_deref(), attempt.priority),
        (Some("zeta"), Some(7))
    );
    let message = worker
        .describe_queue("rendr")
        .await
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("rendr") && message.contains("render"),
        "{message}"
    );
}

#[tokio::test(start_paused = true)]
async fn panic_in_the_partition_function_parks_the_run() {
    let fixture = QueueFixture::new(|queue| queue);
    let worker = fixture.open_worker().await;
    let run_id = fixture.start_batch(&worker, "panic", 0, 1).await;
    let parked = worker.show(&run_id).await.unwrap().parked;
    assert!(matches!(parked, Some(Park::StepFailed { input, .. }) if input == "render"));
}

struct ChunkReadCounter(Arc<dyn Store>, AtomicU32);

impl Proxy for ChunkReadCounter {
    fn inner(&self) -> &dyn Store {
        &*self.0
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        self.1.fetch_add((method == "load_chunks").into(), Relaxed);
        call.await
    }
}

#[tokio::test(start_paused = true)]
async fn queued_fan_out_neither_reads_its_items_nor_copies_its_state_for_each() {
    let fixture = QueueFixture::new(|queue| queue.rate(1, Duration::from_secs(5)));
    let counter = Arc::new(ChunkReadCounter(fixture.store.connect(), AtomicU32::new(0)));
    let worker = Box::pin(fixture.create_builder(counter.store()).open())
        .await
        .unwrap();
    fixture.start_batch(&worker, "acme", 0, 1000).await;
    sleep_ms(500).await;
    let clone_count = CLONE_COUNT.get();
    sleep_ms(48_000).await;
    assert_eq!(CLONE_COUNT.get(), clone_count);
    assert_eq!(
        (
            fixture.list_start_times("acme").len(),
            counter.1.load(Relaxed)
        ),
        (10, 0)
    );
}
