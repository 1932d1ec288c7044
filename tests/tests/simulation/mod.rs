//! Deterministic simulation: the real engine and the real SQLite store on a simulated clock, with
//! injected faults in processes, store calls, effects and the deployment.
//!
//! A seed determines everything, so a seed that fails always fails. `STATERAIL_SIM_FIRST` and
//! `STATERAIL_SIM_SEEDS` select the seeds, and `--nocapture` shows the coverage counters.

mod clients;
mod clock;
mod config;
mod connection;
mod coverage;
mod database;
mod invariants;
mod process;
mod requests;
mod scenarios;
#[cfg(feature = "schedules")]
mod schedules;
mod services;
mod state;
mod workflows;

use std::collections::BTreeMap;
use std::time::Duration;

use self::config::{Config, Fault};
use self::coverage::Coverage;
use self::state::{Simulation, State, require};
use tokio::task::JoinSet;

const DEFAULT_SEED_COUNT: u64 = 300;
/// How many more seeds may run to reach the situations that are still missing.
const MAX_EXTRA_SEED_COUNT: usize = 2_000;
/// How long after the faults stop every run must be idle.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

fn run_simulation(config: &Config, is_traced: bool) -> State {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let sim = runtime.block_on(async {
        let sim = Simulation::new(config.clone(), is_traced).await;
        for machine_index in 0..config.machine_count() {
            tokio::spawn(process::run_supervisor_loop(sim.clone(), machine_index));
        }
        let mut tasks = JoinSet::new();
        tasks.spawn(clients::run_clients(sim.clone()));
        for &scenario in &config.scenarios {
            tasks.spawn(scenarios::run_scenario(sim.clone(), scenario));
        }
        sim.sleep_ms(3_000..=7_000).await;
        sim.lock_state().have_faults_stopped = true;
        sim.log(format_args!("the faults stop"));

        let settle = tokio::time::timeout(SETTLE_TIMEOUT, async {
            tasks.join_all().await;
            // It sleeps first, since the commit that follows the last reply would race with the checks' reads.
            loop {
                sim.sleep_ms(400..=400).await;
                if invariants::is_idle(&sim).await {
                    break;
                }
            }
        });
        let is_idle = settle.await.is_ok();
        require!(
            sim,
            NoRunIsStranded,
            is_idle,
            "the runs are not idle after {SETTLE_TIMEOUT:?}"
        );
        invariants::check_runs(&sim).await;
        sim
    });
    // Dropping the runtime ends the remaining calls, which still refer to the state.
    drop(runtime);
    std::mem::take(&mut sim.lock_state())
}

/// Runs every configuration. If any violates an invariant, panics with the trace of the first.
fn check_configs(configs: impl Iterator<Item = Config>) -> Coverage {
    let (mut coverage, mut first_failure) = (Coverage::default(), None);
    let mut failed_seeds = BTreeMap::<_, Vec<_>>::new();
    for config in configs {
        let state = run_simulation(&config, false);
        coverage.merge(state.coverage);
        if let Some((invariant, message)) = state.violations.into_iter().next() {
            println!("seed {} violates {invariant:?}: {message}", config.seed);
            failed_seeds.entry(invariant).or_default().push(config.seed);
            first_failure.get_or_insert(config);
        }
    }
    if let Some(config) = first_failure {
        let trace = run_simulation(&config, true).trace.unwrap().join("\n");
        panic!("{config:?}\n{trace}\n\nseeds by their first violation: {failed_seeds:?}");
    }
    coverage
}

fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        (text.parse()).unwrap_or_else(|_| panic!("{name} must be a number, got `{text}`"))
    })
}

#[test]
fn invariants_hold_under_random_faults() {
    let first_seed = read_env_number("STATERAIL_SIM_FIRST", 0);
    let seed_count = read_env_number("STATERAIL_SIM_SEEDS", DEFAULT_SEED_COUNT);
    let mut configs = (first_seed..).map(Config::from_seed);
    let mut coverage = check_configs(configs.by_ref().take(seed_count as usize));
    if seed_count >= DEFAULT_SEED_COUNT {
        // Any change to the engine changes which seeds reach a rare situation.
        for config in configs.take(MAX_EXTRA_SEED_COUNT) {
            if coverage.list_missing().is_empty() {
                break;
            }
            coverage.merge(check_configs(std::iter::once(config)));
        }
        let missing = coverage.list_missing();
        assert!(missing.is_empty(), "no seed reached {missing:?}");
    }
    println!("{coverage}");
}

#[test]
fn invariants_hold_with_a_fault_at_each_store_call() {
    let mut config = Config {
        scenarios: Vec::new(),
        workflows: vec!["order"],
        worker_count: 1,
        client_count: 0,
        max_event_count: 3,
        ..Config::from_seed(1)
    };
    config.disable_faults();
    let call_numbers = 1..=run_simulation(&config, false).store_call_count;
    let faults = [Fault::ResponseLost, Fault::CrashBefore, Fault::CrashAfter];
    let coverage = check_configs(call_numbers.flat_map(|call_number| {
        faults.map(|fault| Config {
            single_fault: Some((call_number, fault)),
            ..config.clone()
        })
    }));
    assert!(
        faults
            .iter()
            .all(|fault| coverage.contains(fault.name(), "commit"))
    );
}

#[test]
fn same_seed_gives_same_trace() {
    let record_trace = |seed| {
        run_simulation(&Config::from_seed(seed), true)
            .trace
            .unwrap()
    };
    for seed in 0..read_env_number("STATERAIL_SIM_SEEDS", DEFAULT_SEED_COUNT) / 10 {
        assert_eq!(record_trace(seed), record_trace(seed), "seed {seed}");
    }
    assert_ne!(record_trace(0), record_trace(1));
}
