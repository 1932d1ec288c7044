//! The tasks that change the deployment while the clients run.

use std::sync::Arc;
use std::time::Duration;

use staterail::Error;
use staterail::engine::{Migrate, Problem};
use staterail::store::Filter;
use tokio::task::JoinSet;

use super::clients::{generate_event, spawn_request};
use super::config::{Build, LEASE_TTL_MS, Scenario};
use super::database::Database;
use super::process::select_process;
use super::requests::{Command, Request, Response, Route, SeenRun, submit_request};
use super::state::{Simulation, require};

pub async fn run_scenario(sim: Arc<Simulation>, scenario: Scenario) {
    match scenario {
        Scenario::ClockSteps => step_clock(&sim).await,
        Scenario::RollingDeploy => deploy_build(&sim).await,
        Scenario::Migration => {
            // The first migration races with the deploy, and the second moves the remaining runs.
            tokio::join!(biased; deploy_build(&sim), migrate_runs(&sim));
            migrate_runs(&sim).await;
        }
        Scenario::Restore => restore_backup(&sim).await,
        Scenario::Outage => interrupt_store(&sim).await,
        Scenario::BusyRun => terminate_busy_run(&sim).await,
        // The mock services put the items in doubt.
        Scenario::LargeFanOut => {}
        #[cfg(feature = "schedules")]
        Scenario::Schedule => {}
    }
}

/// The clock becomes fast or slow, and is then corrected.
async fn step_clock(sim: &Simulation) {
    let max_error_ms = sim.sample_item(&[150, 1_000, 6_000]).unwrap();
    let sign = if sim.sample_bool(70) { 1 } else { -1 };
    let error_ms = sign * sim.sample_range(1..=max_error_ms).cast_signed();
    for step_ms in [error_ms, -error_ms] {
        sim.sleep_ms(0..=1_500).await;
        sim.log(format_args!("the clock steps by {step_ms} ms"));
        sim.count_situation(if step_ms > 0 {
            "clock: stepped forward"
        } else {
            "clock: stepped back"
        });
        sim.record_disruption(step_ms.unsigned_abs());
        sim.clock.step_by(step_ms);
    }
}

/// Replaces each machine's process by one of the final build.
async fn deploy_build(sim: &Simulation) {
    let (build, machine_count) = (sim.config.final_build(), sim.config.machine_count());
    // If the client is first, old workers receive data that only the new build can decode.
    let client_index = sim.config.worker_count;
    let first_index = if sim.sample_bool(70) { client_index } else { 0 };
    for offset in 0..machine_count {
        // Both builds have workers for most of the deploy.
        sim.sleep_ms(0..=if offset < 2 { 700 } else { 3_500 }).await;
        let machine = {
            let machine = &mut sim.lock_state().machines[(first_index + offset) % machine_count];
            machine.build = build;
            machine.clone()
        };
        if let Some(process) = machine.process {
            process.shut_down().await;
        }
    }
}

async fn migrate_runs(sim: &Arc<Simulation>) {
    sim.sleep_ms(0..=3_000).await;
    let process = select_process(sim, |process| process.build == Build::Next).await;
    let approvals = prepare_approvals(sim).await;
    let run_ids = process.database.list_run_ids();
    let options = Migrate {
        in_flight_timeout: Duration::from_secs(1),
        ..Migrate::default()
    };
    process.log(format_args!("migrates"));
    let result = process
        .call_engine(|engine| async move { engine.migrate(&options, |_, _| {}).await })
        .await;
    process.log(format_args!("the migration returns {result:?}"));
    let report = match result {
        Some(Ok(report)) => report,
        None | Some(Err(Error::Store(_) | Error::Unconfirmed | Error::Closed)) => return,
        Some(Err(error)) => {
            require!(
                sim,
                MigrationIsComplete,
                false,
                "the migration failed: {error}"
            );
            return;
        }
    };
    for run in process
        .database
        .observer
        .list(&Filter::default())
        .await
        .unwrap()
    {
        let is_unmigrated = run.version.workflow == "invoice" && run.version.graph == 1;
        if is_unmigrated && run.status.is_live() && run_ids.contains(&run.id) {
            let mut findings = report.findings.listed.iter();
            let is_in_flight = findings
                .any(|finding| finding.run == run.id && finding.problem == Problem::InFlight);
            require!(
                sim,
                MigrationIsComplete,
                is_in_flight,
                "{} was not migrated: {report}",
                run.id
            );
        }
    }
    submit_approvals(sim, &approvals).await;
}

/// Stops every process, and replaces the store by its state of some time before.
async fn restore_backup(sim: &Arc<Simulation>) {
    sim.sleep_ms(200..=1_500).await;
    let changes = sim.get_database().lock_log().changes.clone();
    sim.log(format_args!(
        "a backup is made after {} commits",
        changes.len()
    ));
    sim.sleep_ms(300..=2_000).await;
    let approvals = prepare_approvals(sim).await;
    let restored = Database::restore(&sim.config, &sim.clock, &changes).await;
    sim.log(format_args!("the backup is restored"));
    if sim.get_database().get_position().commit_count > changes.len() {
        sim.count_situation("restore: commits were lost");
    }
    sim.list_processes()
        .iter()
        .for_each(|process| process.crash());
    sim.replace_database(restored);
    submit_approvals(sim, &approvals).await;
}

async fn submit_approvals(sim: &Arc<Simulation>, approvals: &[Request]) {
    let mut tasks = JoinSet::new();
    for approval in approvals {
        sim.sleep_ms(0..=1_000).await;
        spawn_request(sim, &mut tasks, approval);
    }
    tasks.join_all().await;
}

/// An approval of each run as it is now, like a link that is sent by mail and opened later.
async fn prepare_approvals(sim: &Simulation) -> Vec<Request> {
    let (database, mut approvals) = (sim.get_database(), Vec::new());
    for run_id in database.list_run_ids() {
        let view = database.observer.show(&run_id).await.unwrap();
        if view
            .accepted
            .iter()
            .any(|accepted| accepted.event == "approve")
        {
            let seen = SeenRun::new(&view, database.get_position());
            approvals.push(generate_event(sim, &view, seen, "approve", u32::MAX));
        }
    }
    approvals
}

/// No worker can renew its lease during the outage. Only the one that crashes may lose it.
async fn interrupt_store(sim: &Simulation) {
    sim.sleep_ms(500..=1_500).await;
    let database = sim.get_database();
    let versions = database.store.list_served_versions().await.unwrap();
    let Some(version) = versions.first() else {
        return;
    };
    let worker_ids = database.store.list_workers(version).await.unwrap();
    let duration_ms = sim.sample_range(LEASE_TTL_MS..=LEASE_TTL_MS + 1_000);
    sim.log(format_args!("the store is down for {duration_ms} ms"));
    sim.record_disruption(duration_ms);
    sim.lock_state().is_store_down = true;
    select_process(sim, |process| process.is_worker())
        .await
        .crash();
    sim.sleep_ms(duration_ms..=duration_ms).await;
    sim.lock_state().is_store_down = false;

    sim.sleep_ms(1_500..=1_500).await;
    let mut ended_count = 0;
    for &worker_id in &worker_ids {
        ended_count += u32::from(!database.is_lease_valid(worker_id).await);
    }
    require!(
        sim,
        LeaseSurvivesOutage,
        ended_count <= 1,
        "{ended_count} of the leases {worker_ids:?} were ended"
    );
    sim.count_situation("outage: longer than a lease");
}

async fn terminate_busy_run(sim: &Simulation) {
    while sim.lock_state().calls.is_empty() {
        if sim.have_faults_stopped() {
            return;
        }
        sim.sleep_ms(100..=400).await;
    }
    let run_id = sim.lock_state().calls[0].run_id.as_str().into();
    let request = Request {
        route: Route::Client,
        ..Request::new(&run_id, Command::Terminate, None)
    };
    while let Response::Unconfirmed | Response::Rejected(Error::Store(_)) =
        submit_request(sim, request.clone()).await
    {
        sim.sleep_ms(1..=300).await;
    }
}
