//! A schedule under the same faults: each occurrence starts once, and its effect's event arrives once.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Filter, Park, Schedule, Status};
use staterail::{EffectResult, Engine, Io, States, Timestamp, workflow};

use super::config::{Config, Scenario};
use super::process::run_supervisor_loop;
use super::state::{Simulation, require};

const SEED_COUNT: u64 = 24;
/// Longer than a schedule's delay after a failed step.
const SETTLE_TIME: Duration = Duration::from_secs(65);
const INTERVAL_MS: i64 = 2_000;

#[derive(States, Clone, Serialize, Deserialize)]
enum Occurrence {
    #[state(initial)]
    Reporting,
    #[state(done)]
    Reported,
    #[state(failed)]
    Unreported,
}

#[workflow(name = "occurrence", context = Timestamp)]
impl Occurrence {
    #[effect(retry(attempts = 100, backoff = "100ms", max_backoff = "1s"))]
    async fn report(_: &occurrence::Reporting, time: &Timestamp, io: Io) -> EffectResult<()> {
        let event = JournalEvent::Append { time: *time };
        io.start_or_send::<Journal>("journal", Vec::new(), journal::Open, event)
            .await?;
        Ok(())
    }

    #[on(report.ok)]
    fn succeed(_: occurrence::Reporting) -> occurrence::Reported {
        occurrence::Reported
    }

    #[on(report.err)]
    fn fail(_: occurrence::Reporting) -> occurrence::Unreported {
        occurrence::Unreported
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Journal {
    #[state(initial)]
    Open,
}

type Times = Vec<Timestamp>;

#[workflow(name = "journal", context = Times)]
impl Journal {
    #[on]
    fn append(_: &mut journal::Open, times: &mut Times, time: Timestamp) {
        times.push(time);
    }
}

pub fn declare_schedule(builder: Builder) -> Builder {
    let schedule = Schedule::cron("tick", "*/2 * * * * *", "UTC").unwrap();
    let schedule = schedule.start::<Occurrence>(|time| (time, occurrence::Reporting));
    builder
        .register::<Occurrence>(())
        .register::<Journal>(())
        .schedule(schedule)
}

async fn open_client(sim: &Simulation, seed: u64) -> Engine {
    let builder = Engine::builder(sim.get_database().store.clone());
    declare_schedule(builder)
        .client()
        .seed(seed)
        .open()
        .await
        .unwrap()
}

/// Workers that die or pause often enough make a run a suspect, which an operator must retry.
async fn retry_parked_runs(sim: &Simulation) {
    let operator = open_client(sim, 0).await;
    let filter = Filter {
        status: Some(Status::Parked),
        ..Filter::default()
    };
    for run in operator.list(&filter).await.unwrap() {
        let reason = operator.show(&run.id).await.unwrap().parked;
        require!(
            sim,
            NoRunIsStranded,
            reason == Some(Park::CrashLoop),
            "{} is parked: {reason:?}",
            run.id
        );
        operator.retry(&run.id, "operator").await.unwrap();
    }
}

async fn check_occurrences(sim: &Simulation) {
    let observer = open_client(sim, 1).await;
    let view = observer.show_schedule("tick").await.unwrap();
    // The latest occurrences may be in flight.
    let end = observer.now() - Duration::from_secs(5);
    let first_ms = (view.run.created.as_millis() / INTERVAL_MS + 1) * INTERVAL_MS;
    let expected = (first_ms..end.as_millis()).step_by(INTERVAL_MS as usize);
    let expected: Times = expected.map(Timestamp::from_millis).collect();

    let mut reported = observer
        .snapshot::<Journal>("journal")
        .await
        .unwrap()
        .context()
        .clone();
    // The schedule begins when a worker asks for it, which a delayed commit may put before `created`.
    reported.retain(|&time| (expected[0]..end).contains(&time));
    reported.sort_unstable();
    require!(
        sim,
        OccurrenceStartsOnce,
        reported == expected,
        "{view:?} reported {reported:?}"
    );

    let log = sim.get_database().lock_log().changes.clone();
    let writes = log.iter().flat_map(|change| &change.runs);
    let mut created_ids: Vec<_> = writes
        .filter(|write| write.expected_revision == 0)
        .map(|write| &write.id)
        .collect();
    created_ids.sort_unstable();
    let duplicate = created_ids
        .array_windows()
        .find(|[first, second]| first == second);
    require!(
        sim,
        OccurrenceStartsOnce,
        duplicate.is_none(),
        "{duplicate:?} was created twice"
    );
    let replay = observer.replay(&view.run.id).await.unwrap();
    require!(sim, HistoryReplays, replay.agrees(), "{replay}");
}

/// Returns how many attempts of the schedule's effect crashed.
async fn simulate_schedule(sim: Arc<Simulation>) -> usize {
    for machine_index in 0..sim.config.machine_count() {
        tokio::spawn(run_supervisor_loop(sim.clone(), machine_index));
    }
    sim.sleep_ms(20_000..=30_000).await;
    sim.lock_state().have_faults_stopped = true;
    sim.sleep_ms(15_000..=15_000).await;
    retry_parked_runs(&sim).await;
    tokio::time::sleep(SETTLE_TIME).await;
    check_occurrences(&sim).await;
    let violations = sim.lock_state().violations.clone();
    assert_eq!(violations, [], "{:?}", sim.config);

    let history = sim
        .get_database()
        .observer
        .history("schedule:tick", 0, u32::MAX)
        .await;
    serde_json::json!(history.unwrap())
        .to_string()
        .matches("crashed")
        .count()
}

#[test]
fn each_occurrence_starts_once_under_random_faults() {
    let mut crashed_attempt_count = 0;
    for seed in 0..SEED_COUNT {
        let config = Config {
            scenarios: vec![Scenario::Schedule],
            workflows: Vec::new(),
            client_count: 0,
            ..Config::from_seed(seed)
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        crashed_attempt_count += runtime
            .block_on(async { simulate_schedule(Simulation::new(config, false).await).await });
    }
    assert!(
        crashed_attempt_count > 0,
        "no worker died while it started an occurrence"
    );
}
