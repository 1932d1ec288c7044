//! Code shared by the engine's benchmarks.

pub mod workload;

use std::env;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use staterail::Engine;
use staterail::engine::Builder;

use crate::store::{self, TestStore};

/// Names the task of a process: a measurement, or a role in one.
const TASK_VARIABLE: &str = "STATERAIL_MEASUREMENT";

/// Returns this process's task, or `None` if it is to run the selected measurements.
pub fn get_task() -> Option<String> {
    env::var(TASK_VARIABLE).ok()
}

/// Builds a command that runs this program for `task`.
pub fn build_command(task: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env::current_exe().expect("this program has a path"));
    command.env(TASK_VARIABLE, task).args(arguments);
    command.stderr(Stdio::inherit());
    command
}

/// Runs `task` in a new process, which isolates its memory use, and returns its standard output.
pub fn run_subprocess(task: &str, arguments: &[&str]) -> String {
    let output = build_command(task, arguments).output();
    let output = output.expect("the process starts");
    assert!(output.status.success(), "task `{task}` failed");
    String::from_utf8(output.stdout).expect("the output is UTF-8")
}

/// Runs each measurement whose name contains every word on the command line, and whose store is
/// available.
pub fn run_selected(names: impl IntoIterator<Item = String>) {
    let words: Vec<_> = env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let has_postgres = env::var_os("STATERAIL_TEST_POSTGRES").is_some();
    for name in names {
        let is_selected = words.iter().all(|word| name.contains(word));
        if is_selected && (has_postgres || !name.contains("postgres")) {
            print!("{}", run_subprocess(&name, &[]));
        }
    }
}

/// Creates a store of the kind `sqlite` or `postgres`.
pub fn create_store(store_kind: &str) -> TestStore {
    match store_kind {
        "postgres" => store::postgres(),
        _ => store::sqlite(),
    }
}

/// Opens an engine, or panics.
pub async fn open_engine(builder: Builder) -> Engine {
    builder.open().await.expect("the engine opens")
}

/// Returns this process's peak resident memory, or `None` on systems other than Linux.
pub fn read_peak_rss_mb() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.split("VmHWM:").nth(1)?.split_whitespace().next()?;
    Some(kilobytes.parse::<u64>().ok()? / 1024)
}

/// Rounds to two decimal places.
pub fn round_figure(value: f64) -> Value {
    ((value * 100.0).round() / 100.0).into()
}

/// Converts to milliseconds, with two decimal places.
pub fn round_to_ms(duration: Duration) -> Value {
    round_figure(duration.as_secs_f64() * 1e3)
}

/// Returns the nearest-rank percentile of `samples`, which must not be empty.
pub fn compute_percentile(samples: &mut [Duration], percent: usize) -> Duration {
    let index = (samples.len() * percent).div_ceil(100) - 1;
    *samples.select_nth_unstable(index).1
}

/// Returns the size of the tables and their indexes.
pub fn measure_store_bytes(store: &TestStore, store_kind: &str) -> u64 {
    if store_kind == "sqlite" {
        let connection = rusqlite::Connection::open(store.directory().join("runs.db"));
        let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let byte_count =
            connection.and_then(|it| it.query_row(sql, [], |row| row.get::<_, i64>(0)));
        return byte_count.expect("the store is readable") as u64;
    }
    let sql = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class \
               WHERE relkind = 'r' AND relnamespace = ':schema'::regnamespace";
    store.psql(sql).parse().expect("the size is a number")
}
