//! The time from a worker's `io.emit` until a reader in another process has the frame.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::Delta;
use staterail::{Engine, Io, States, workflow};
use staterail_tests::bench::{self, round_figure};

use self::ticker::*;

pub const NAME: &str = "stream-latency";
/// The task of the process that streams.
pub const WORKER_TASK: &str = "stream-worker";

const RUN_ID: &str = "ticker";
const FRAME_COUNT: usize = 200;

#[derive(States, Clone, Serialize, Deserialize)]
enum Ticker {
    #[state(initial)]
    Streaming,
    #[state(done)]
    Finished,
}

#[workflow(name = "ticker")]
#[rustfmt::skip]
impl Ticker {
    /// About 40 frames a second, at intervals that match no poll's.
    #[effect(harmless)]
    async fn emit_timestamps(_: &Streaming, io: Io) {
        for _ in 0..FRAME_COUNT {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(1..50))).await;
            io.emit(read_clock_ms().to_string());
        }
    }
    #[on(emit_timestamps.ok)] fn finish(_: Streaming) -> Finished { Finished }
    #[on(emit_timestamps.err)] fn fail(_: Streaming) -> Finished { Finished }
}

fn read_clock_ms() -> f64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.expect("the clock is set").as_secs_f64() * 1e3
}

pub async fn measure_latency(store_kind: &str) {
    let store = bench::create_store(store_kind);
    let client = Engine::builder(store.url()).register_remote::<Ticker>();
    let client = client.open().await.expect("the engine opens");
    let start = client.start::<Ticker>(RUN_ID, (), Streaming);
    drop(start.await.expect("it starts"));
    let task = format!("{WORKER_TASK} {}", store.url());
    let worker = tokio::task::spawn_blocking(move || bench::run_subprocess(&task, &[]));

    let (mut frames, mut latencies) = (client.read_stream(RUN_ID, None), Vec::new());
    while let Some(frame) = frames.next().await.expect("the stream is readable") {
        if let Delta::Progress(timestamp) = frame.delta {
            latencies.push(read_clock_ms() - timestamp.parse::<f64>().expect("a timestamp"));
        }
    }
    worker.await.expect("the worker succeeds");
    assert_eq!(latencies.len(), FRAME_COUNT);
    latencies.sort_by(f64::total_cmp);
    let get_percentile = |percent: usize| round_figure(latencies[FRAME_COUNT * percent / 100 - 1]);
    let line = json!({
        "feature": NAME,
        "store": store_kind,
        "p50_ms": get_percentile(50),
        "p99_ms": get_percentile(99),
        "max_ms": get_percentile(100),
    });
    println!("{line}");
}

pub async fn run_worker(url: &str) {
    let engine = Engine::builder(url).register::<Ticker>(()).open().await;
    let engine = engine.expect("the engine opens");
    drop(engine.finished::<Ticker>(RUN_ID).await.expect("it ends"));
}
