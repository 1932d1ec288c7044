//! Durable steps a second and the latency of a run, through the public API with default settings.
//!
//! Each measurement runs in its own process, on a new store, and prints one JSON line. Words after
//! `--` select the measurements whose names contain them all. A name is
//! `PEER STORE [DEPLOYMENT] MODE`:
//!
//! - The peer `limit` is bare SQL, with no engine.
//! - [`Deployment::parse`] lists the deployments. The default is one process with no queue.
//! - The mode is the number of runs in flight: `serial` is 1 and `conc` is 200. `resume` follows
//!   a shutdown, and `recover` the death of a process.
//!
//! `STATERAIL_MEASUREMENT` runs one name, which need not be in the list, such as
//! `staterail postgres scale-out-8 1600`.

mod baseline;
mod cpu_time;
mod delay_proxy;
mod deployment;
mod subprocess;

use serde_json::{Value, json};
use staterail_tests::bench::workload::{self, Throughput};
use staterail_tests::bench::{self, compute_percentile, round_figure, round_to_ms};
use staterail_tests::store::TestStore;

use self::deployment::Deployment;
use self::unqueued::Steps;

staterail_tests::define_steps_workflow!(unqueued);
staterail_tests::define_steps_workflow!(queued, queue = "api");

const MEASUREMENTS: &[&str] = &[
    "limit STORE serial",
    "limit STORE conc",
    "staterail STORE serial",
    "staterail STORE conc",
    "staterail STORE queued serial",
    "staterail STORE queued conc",
    "staterail STORE saturated conc",
    "staterail STORE split serial",
    "staterail STORE split conc",
    "staterail STORE split-queued serial",
    "staterail STORE split-queued conc",
    "staterail STORE split-saturated conc",
    "staterail STORE resume",
    "staterail sqlite resume-100k",
    "staterail sqlite recover",
    "staterail sqlite recover-100k",
    "staterail postgres scale-out-1 serial",
    "staterail postgres scale-out-1 800",
    "staterail postgres scale-out-2 800",
    "staterail postgres scale-out-4 800",
];

/// The task of a process that exits in the middle of a run.
const CRASH_TASK: &str = "crash";

fn main() {
    match bench::get_task() {
        Some(task) => run_task(&task),
        None => bench::run_selected(MEASUREMENTS.iter().flat_map(|name| {
            let mut names = Vec::from(["sqlite", "postgres"].map(|it| name.replace("STORE", it)));
            names.dedup();
            names
        })),
    }
}

#[tokio::main]
async fn run_task(task: &str) {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match task {
        CRASH_TASK => {
            let step_count = arguments[1].parse().expect("the step count is a number");
            let _engine = workload::run_until_blocked::<Steps>(&arguments[0], step_count).await;
            std::process::exit(0);
        }
        deployment::WORKER_TASK => deployment::run_worker(&arguments[0], &arguments[1]).await,
        delay_proxy::TASK => delay_proxy::run_proxy(&arguments[0]).await,
        name => println!("{}", run_measurement(name).await),
    }
}

async fn run_measurement(name: &str) -> Value {
    let (peer, store_kind, deployment_name, mode) = match name.split(' ').collect::<Vec<_>>()[..] {
        [peer, store_kind, mode] => (peer, store_kind, "embedded", mode),
        [peer, store_kind, deployment_name, mode] => (peer, store_kind, deployment_name, mode),
        _ => panic!("measurement `{name}` is not PEER STORE [DEPLOYMENT] MODE"),
    };
    let store = bench::create_store(store_kind);
    let mut line = json!({
        "peer": peer,
        "version": env!("CARGO_PKG_VERSION"),
        "store": store_kind,
        "deployment": deployment_name,
        "mode": mode,
    });
    if mode.starts_with("resume") || mode.starts_with("recover") {
        measure_resume(&store, mode, &mut line).await;
    } else {
        let concurrency = match mode {
            "serial" => 1,
            "conc" => 200,
            _ => mode.parse().expect("the mode is a name or a run count"),
        };
        let (throughput, byte_count) = match (peer, store_kind) {
            ("limit", "sqlite") => baseline::measure_sqlite(&store, concurrency).await,
            ("limit", _) => baseline::measure_postgres(&store, concurrency).await,
            _ => {
                let deployment = Deployment::parse(deployment_name);
                (deployment.measure(&store, store_kind, concurrency, &mut line)).await
            }
        };
        report_throughput(throughput, byte_count, &mut line);
    }
    line["rss_mb"] = bench::read_peak_rss_mb().into();
    line["durability"] = match store_kind {
        "sqlite" => "wal/FULL".into(),
        _ => format!(
            "synchronous_commit={}",
            store.psql("SHOW synchronous_commit")
        )
        .into(),
    };
    line
}

fn report_throughput(mut throughput: Throughput, byte_count: u64, line: &mut Value) {
    line["steps_per_s"] = round_figure(throughput.compute_steps_per_s());
    line["bytes_per_step"] = (byte_count / throughput.count_steps()).into();
    line["steps"] = throughput.count_steps().into();
    line["run_p50_ms"] = round_to_ms(compute_percentile(&mut throughput.run_latencies, 50));
    line["run_p99_ms"] = round_to_ms(compute_percentile(&mut throughput.run_latencies, 99));
}

async fn measure_resume(store: &TestStore, mode: &str, line: &mut Value) {
    let step_count = if mode.ends_with("100k") {
        100_000
    } else {
        1_000
    };
    let times = if mode.starts_with("resume") {
        workload::measure_restart::<Steps>(store.url(), step_count).await
    } else {
        bench::run_subprocess(CRASH_TASK, &[store.url(), &step_count.to_string()]);
        workload::measure_resume::<Steps>(store.url(), step_count).await
    };
    line["connect_ms"] = round_to_ms(times.connect);
    line["resume_ms"] = round_to_ms(times.resume);
    line["replay_steps_per_s"] = round_figure(step_count as f64 / times.replay.as_secs_f64());
}
