//! A worker beside a million runs that wait for a timer, against the same worker without them.

use std::time::Instant;

use serde_json::{Value, json};
use staterail_tests::bench::workload::{StepsWorkflow, generate_load};
use staterail_tests::bench::{self, open_engine, round_figure};

use crate::runs;
use crate::workflows::{Offer, Steps, create_builder, offer};

pub const NAME: &str = "million-waiting";
/// The task of a process that measures one store.
pub const WORKER_TASK: &str = "worker";

/// The smaller store has one run, so that neither worker creates tables or stores graphs.
const IDLE_RUN_COUNTS: [u64; 2] = [1, 1_000_000];
const ROUND_COUNT: usize = 3;
const TIMER_COUNT: u64 = 5_000;

pub async fn compare_stores(store_kind: &str) {
    let stores = IDLE_RUN_COUNTS.map(|_| bench::create_store(store_kind));
    for (store, run_count) in stores.iter().zip(IDLE_RUN_COUNTS) {
        runs::start_runs::<Offer>(store.url(), "offer", run_count, || offer::Pending).await;
    }
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..ROUND_COUNT {
        for (store, rounds) in stores.iter().zip(&mut rounds) {
            let line = bench::run_subprocess(&format!("{WORKER_TASK} {}", store.url()), &[]);
            rounds.push(serde_json::from_str::<Value>(&line).expect("a line of JSON"));
        }
    }
    let mut line =
        json!({ "feature": NAME, "store": store_kind, "sizes": IDLE_RUN_COUNTS, "of": "runs" });
    for figure in ["start_ms", "steps_per_s", "timers_per_s", "rss_mb"] {
        let compute_median = |rounds: &Vec<Value>| {
            let mut values: Vec<_> = rounds
                .iter()
                .filter_map(|round| round[figure].as_f64())
                .collect();
            values.sort_by(f64::total_cmp);
            values.get(ROUND_COUNT / 2).copied().map(round_figure)
        };
        line[figure] = json!(rounds.each_ref().map(compute_median));
    }
    println!("{line}");
}

/// Start-up lasts until a first run is on disk. Each timer is fired through a claim.
pub async fn measure_worker(url: &str) {
    let (id_prefix, started_at) = (std::process::id().to_string(), Instant::now());
    let engine = open_engine(create_builder(url)).await;
    let first_run = engine.start::<Offer>(&id_prefix, (), offer::Pending).await;
    let start_time = started_at.elapsed();
    first_run.expect("the run starts");
    engine.shutdown().await.expect("the engine stops");
    drop(engine);

    let engine = open_engine(create_builder(url).register::<Steps>(Default::default())).await;
    Steps::complete_run(&engine, "warm").await;
    let throughput = generate_load::<Steps>(&engine, &id_prefix, 200).await;
    engine.shutdown().await.expect("the engine stops");
    drop(engine);

    let timer_time = runs::fire_timers(url, TIMER_COUNT).await;
    let line = json!({
        "start_ms": start_time.as_secs_f64() * 1e3,
        "steps_per_s": throughput.compute_steps_per_s(),
        "timers_per_s": TIMER_COUNT as f64 / timer_time.as_secs_f64(),
        "rss_mb": bench::read_peak_rss_mb(),
    });
    println!("{line}");
}
