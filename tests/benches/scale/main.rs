//! Whether anything grows faster than its job.
//!
//! Each feature is timed at a usual size and at ten times that, and prints one JSON line with the
//! cost of a unit of work at both. A `growth` near 1 is linear. Words after `--` select the
//! measurements whose names contain them all.

mod charts;
#[cfg(any(feature = "cli", feature = "web"))]
mod clients;
mod data;
mod idle_runs;
mod in_memory;
mod interfaces;
#[cfg(all(feature = "cli", feature = "web"))]
mod operations;
mod queues;
mod runs;
#[cfg(feature = "schedules")]
mod schedules;
mod search;
mod streams;
mod transactions;
mod workflows;

use std::pin::Pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use serde_json::json;
use staterail_tests::bench::{self, read_peak_rss_mb, round_figure};

/// Takes the URL of a new store and a size, and returns the duration of the work.
type Measure = fn(String, u64) -> Pin<Box<dyn Future<Output = Duration>>>;

struct Feature {
    name: &'static str,
    usual_size: u64,
    /// What the size counts.
    unit: &'static str,
    measure: Measure,
}

macro_rules! features {
    ($($(#[$condition:meta])* $name:literal, $usual_size:literal $unit:literal => $measure:path;)*) => {
        &[$($(#[$condition])* Feature {
            name: $name,
            usual_size: $usual_size,
            unit: $unit,
            measure: |url, size| Box::pin(async move { $measure(&url, size).await }),
        },)*]
    };
}

const FEATURES: &[Feature] = features! {
    "deep-chart-snapshot", 3 "levels" => charts::step_deep_snapshot;
    "deep-chart", 3 "levels" => charts::step_deep_run;
    "parallel-chart-snapshot", 4 "regions" => charts::step_parallel_snapshot;
    "parallel-chart", 4 "regions" => charts::step_parallel_run;
    "subchart-output-handle", 100_000 "events" => in_memory::send_to_handle;
    "subchart-output-snapshot", 100_000 "events" => in_memory::send_to_snapshot;
    "subchart-output-run", 500 "events" => in_memory::send_to_run;
    "run-effect-handle", 100_000 "effects" => in_memory::run_handle_effects;
    "run-effect-snapshot", 100_000 "effects" => in_memory::run_snapshot_effects;
    "large-state", 64 "KB" => data::step_large_state;
    "log-append", 5_000 "entries" => data::append_log;
    "log-read", 5_000 "entries" => data::read_log;
    "secrets-send", 2_000 "secrets" => data::send_secrets;
    "secrets-rotate", 2_000 "secrets" => data::rotate_secrets;
    "secrets-erase", 2_000 "secrets" => data::erase_secrets;
    "export", 10_000 "entries" => data::export_history;
    "replay", 2_000 "steps" => data::replay_history;
    "prune-history", 10_000 "entries" => data::prune_history;
    "fan-out", 10_000 "items" => runs::run_fan_out;
    "child-runs", 3_000 "children" => runs::run_children;
    "queue-partitions", 2_000 "partitions" => queues::drain_partitions;
    "queue-beside-backlog", 10_000 "runs" => queues::overtake_backlog;
    "queue-beside-blocked", 1_000 "partitions" => queues::overtake_blocked_partitions;
    "queue-fan-out", 10_000 "items" => queues::admit_fan_out;
    "heartbeats", 100_000 "heartbeats" => queues::record_heartbeats;
    "timers-due", 10_000 "runs" => runs::fire_timers;
    "migrate", 5_000 "runs" => runs::migrate_runs;
    "prune-runs", 5_000 "runs" => runs::prune_runs;
    "index-start", 10_000 "runs" => search::start_indexed;
    "index-backfill", 5_000 "runs" => search::backfill_indexes;
    "find-equal", 10_000 "runs" => search::find_equal;
    "find-range", 10_000 "runs" => search::find_range;
    "find-prefix", 10_000 "runs" => search::find_prefix;
    "find-longest-in-state", 10_000 "runs" => search::find_longest_in_state;
    "find-combined", 10_000 "runs" => search::find_combined;
    "id-reuse", 500 "runs" => search::reuse_ids;
    "delete-run", 500 "runs" => search::delete_runs;
    #[cfg(feature = "schedules")]
    "schedule-backfill", 1_000 "occurrences" => schedules::measure_backfill;
    #[cfg(feature = "schedules")]
    "schedule-count", 20 "schedules" => schedules::measure_many_schedules;
    #[cfg(feature = "schedules")]
    "delayed-start", 5_000 "runs" => schedules::measure_delayed_starts;
    #[cfg(feature = "schedules")]
    "effect-send", 500 "events" => schedules::measure_effect_sends;
    #[cfg(feature = "schedules")]
    "wait-for-past-state", 5_000 "entries" => schedules::measure_wait_for;
    "prepared-start", 200 "runs" => transactions::measure_starts;
    "event-snapshot", 1_000_000 "events" => interfaces::step_snapshot;
    "event-typed", 500 "events" => interfaces::send_typed;
    "event-enum", 500 "events" => interfaces::send_enum;
    "event-json", 500 "events" => interfaces::send_json;
    #[cfg(feature = "cli")]
    "event-cli", 30 "events" => interfaces::send_by_cli;
    #[cfg(feature = "web")]
    "event-http", 500 "events" => interfaces::send_by_http;
};

#[tokio::main]
async fn main() -> ExitCode {
    let task = bench::get_task();
    match task.as_deref().and_then(|task| task.split_once(' ')) {
        None => bench::run_selected(list_measurements()),
        Some((idle_runs::NAME, store_kind)) => idle_runs::compare_stores(store_kind).await,
        Some((idle_runs::WORKER_TASK, url)) => idle_runs::measure_worker(url).await,
        Some((streams::NAME, store_kind)) => streams::measure_latency(store_kind).await,
        Some((streams::WORKER_TASK, url)) => streams::run_worker(url).await,
        #[cfg(all(feature = "cli", feature = "web"))]
        Some((operations::NAME, store_kind)) => operations::measure_all(store_kind).await,
        #[cfg(feature = "cli")]
        Some((clients::CLI_TASK, _)) => return clients::run_cli_main().await,
        Some((name, store_kind)) => measure_feature(name, store_kind).await,
    }
    ExitCode::SUCCESS
}

fn is_in_memory(name: &str) -> bool {
    name.ends_with("-snapshot") || name.ends_with("-handle")
}

fn list_measurements() -> impl Iterator<Item = String> {
    const OTHER_NAMES: &[&str] = &[
        #[cfg(all(feature = "cli", feature = "web"))]
        operations::NAME,
        idle_runs::NAME,
        streams::NAME,
    ];
    ["sqlite", "postgres"].into_iter().flat_map(|store_kind| {
        let names = FEATURES.iter().map(|feature| feature.name);
        (names.chain(OTHER_NAMES.iter().copied()))
            .filter(move |name| store_kind == "sqlite" || !is_in_memory(name))
            .filter(move |&name| store_kind == "postgres" || name != transactions::NAME)
            .map(move |name| format!("{name} {store_kind}"))
    })
}

async fn measure_feature(name: &str, store_kind: &str) {
    let feature = FEATURES.iter().find(|feature| feature.name == name);
    let feature = feature.unwrap_or_else(|| panic!("unknown feature `{name}`"));
    let sizes = [feature.usual_size, feature.usual_size * 10];
    let mut costs_us = Vec::new();
    for size in sizes {
        let store = bench::create_store(store_kind);
        let duration = (feature.measure)(store.url().into(), size).await;
        costs_us.push(duration.as_secs_f64() * 1e6 / size as f64);
    }
    let line = json!({
        "feature": name,
        "store": (!is_in_memory(name)).then_some(store_kind),
        "sizes": sizes,
        "of": feature.unit,
        "us_each": costs_us.iter().map(|cost| (cost * 1e3).round() / 1e3).collect::<Vec<_>>(),
        "growth": round_figure(costs_us[1] / costs_us[0]),
        "rss_mb": read_peak_rss_mb(),
    });
    println!("{line}");
}

/// Returns the duration of `call`, and its result.
async fn time_call<T>(
    call: impl IntoFuture<Output = Result<T, staterail::Error>>,
) -> (Duration, T) {
    let started_at = Instant::now();
    let result = call.await.expect("the call succeeds");
    (started_at.elapsed(), result)
}

/// Makes `call` with each index below `count`, from many tasks at once.
async fn run_concurrently<F>(
    count: u64,
    call: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Result<(), staterail::Error>
where
    F: Future<Output = Result<(), staterail::Error>> + Send,
{
    const CONCURRENCY: usize = 512;
    let tasks = (0..CONCURRENCY as u64).map(|first_index| {
        let call = call.clone();
        async move {
            for index in (first_index..count).step_by(CONCURRENCY) {
                call(index).await?;
            }
            Ok(())
        }
    });
    let tasks: tokio::task::JoinSet<_> = tasks.collect();
    tasks.join_all().await.into_iter().collect()
}
