//! A step that kills its worker's process parks its own run, and no other.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{assert_matches, env};

use staterail::engine::{Happened, Park};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::backend::Backend;
use crate::guarantees::helpers::*;
use crate::guarantees::workflows::*;

on_both_stores!(step_that_kills_workers_parks_only_its_run);

/// The test that a subprocess runs, which [`WORKER_STORE_VARIABLE`] turns into a worker.
const WORKER_TEST: &str =
    "guarantees::crash_loop::sqlite::step_that_kills_workers_parks_only_its_run";
const HEALTHY_RUN_IDS: [&str; 3] = ["a", "b", "c"];

/// Runs until no run has a step left to take.
async fn run_worker(url: &str) {
    let builder = configure_worker(url, &Backend::default()).lease(Duration::from_secs(1));
    let worker = builder
        .poll_interval(Duration::from_millis(50))
        .open()
        .await
        .unwrap();
    wait_until_parked(&worker, "poison").await;
    for run_id in HEALTHY_RUN_IDS {
        wait_until_done(&worker, run_id).await;
    }
    worker.shutdown().await.unwrap();
}

/// Starts one worker process after another until one exits normally, and counts the others.
fn count_crashes(store: &TestStore) -> usize {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", WORKER_TEST])
        .env(WORKER_STORE_VARIABLE, store.url())
        .env("TMPDIR", store.directory())
        .current_dir(store.directory())
        .stdin(Stdio::null());
    let has_crashed = |_: &usize| {
        let output = command.output().unwrap();
        let has_failed_assertion = output.status.code() == Some(101);
        assert!(
            !has_failed_assertion,
            "{}",
            String::from_utf8_lossy(&output.stdout)
        );
        !output.status.success()
    };
    (0..10).take_while(has_crashed).count()
}

async fn step_that_kills_workers_parks_only_its_run(store: TestStore) {
    if let Ok(url) = env::var(WORKER_STORE_VARIABLE) {
        return run_worker(&url).await;
    }
    let client = open_client(store.url()).await;
    for run_id in ["terminated", "poison"] {
        start_alarm(&client, run_id, AlarmAction::KillProcess).await;
    }
    for run_id in HEALTHY_RUN_IDS {
        start_alarm(&client, run_id, AlarmAction::Finish(0)).await;
    }

    // The timer is overdue, and `terminate` does not run its action.
    tokio::time::sleep(Duration::from_millis(200)).await;
    client
        .terminate("terminated", "kills workers", "operator")
        .await
        .unwrap();
    assert_matches!(
        load_history(&client, "terminated").await[..],
        [Happened::Step { .. }, Happened::Terminated { .. }]
    );

    assert_eq!(count_crashes(&store), 4);
    assert_eq!(wait_until_parked(&client, "poison").await, Park::CrashLoop);

    // A retry leaves the step to a worker, and costs one more.
    client.retry("poison", "operator").await.unwrap();
    assert_eq!(count_crashes(&store), 1);
    assert_eq!(wait_until_parked(&client, "poison").await, Park::CrashLoop);
    client
        .terminate("poison", "kills workers", "operator")
        .await
        .unwrap();
}
