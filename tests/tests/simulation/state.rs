//! What the tasks of one seed share: the configuration, the random generator and the observations.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use staterail::store::Millis;
use tokio::time::Instant;

use super::clock::WallClock;
use super::config::{Build, Config, LEASE_TTL_MS};
use super::coverage::Coverage;
use super::database::{Database, LogPosition};
use super::process::Process;
use super::requests::Request;
use super::services::Call;

/// The first eight are numbered as the guarantees in the manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Invariant {
    ResponseMatchesHistory = 1,
    HistoryReplays,
    OneStepPerKey,
    ClaimPrecedesAttempt,
    NoOutcomeIsLost,
    OneKeyPerVisit,
    StaleInputIsRejected,
    NoRunIsStranded,
    EventReachesOnlyItsTarget,
    NoItemIsSkipped,
    TimestampsFollowClock,
    OperatorCallIsBounded,
    DeployIsCompatible,
    MigrationIsComplete,
    LeaseSurvivesOutage,
    IndexAgreesWithCheckpoint,
    #[cfg(feature = "schedules")]
    OccurrenceStartsOnce,
    PartitionLimitHolds,
}

/// Records a violation and continues, because the engine would treat a panic in an effect as a crash.
macro_rules! require {
    ($reporter:expr, $invariant:ident, $condition:expr, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            let invariant = $crate::simulation::state::Invariant::$invariant;
            $reporter.report_violation(invariant, format_args!($($message)+));
        }
    };
}
pub(crate) use require;

#[derive(Default)]
pub struct State {
    pub violations: Vec<(Invariant, String)>,
    pub coverage: Coverage,
    /// `None` unless the seed is traced.
    pub trace: Option<Vec<String>>,
    pub store_call_count: u32,
    pub calls: Vec<Call>,
    pub requests: Vec<Request>,
    pub machines: Vec<Machine>,
    pub have_faults_stopped: bool,
    pub is_store_down: bool,
    pub disruption_count: u32,
    disrupted_until: Option<Instant>,
    /// How many commits the restore kept, once there has been one.
    backup_commit_count: Option<usize>,
}

#[derive(Clone)]
pub struct Machine {
    /// The build that its next process runs.
    pub build: Build,
    /// `None` between a crash and the restart.
    pub process: Option<Arc<Process>>,
}

pub struct Simulation {
    pub config: Config,
    pub clock: Arc<WallClock>,
    database: Mutex<Arc<Database>>,
    rng: Mutex<fastrand::Rng>,
    state: Mutex<State>,
}

impl Simulation {
    pub async fn new(config: Config, is_traced: bool) -> Arc<Self> {
        let clock = Arc::new(WallClock::new());
        let machine = Machine {
            build: config.initial_build(),
            process: None,
        };
        let state = State {
            trace: is_traced.then(Vec::new),
            machines: vec![machine; config.machine_count()],
            ..State::default()
        };
        Arc::new(Self {
            database: Mutex::new(Database::create(&config, &clock).await.into()),
            rng: Mutex::new(fastrand::Rng::with_seed(!config.seed)),
            state: Mutex::new(state),
            config,
            clock,
        })
    }

    pub fn lock_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn get_database(&self) -> Arc<Database> {
        self.database.lock().unwrap().clone()
    }

    pub fn replace_database(&self, restored: Database) {
        self.lock_state().backup_commit_count = Some(restored.get_position().commit_count);
        *self.database.lock().unwrap() = restored.into();
    }

    /// Whether a restore has discarded commits that existed at `position`.
    pub fn is_rolled_back(&self, position: LogPosition) -> bool {
        let backup_commit_count = self.lock_state().backup_commit_count;
        !position.is_restored
            && backup_commit_count.is_some_and(|count| position.commit_count > count)
    }

    pub fn list_processes(&self) -> Vec<Arc<Process>> {
        let state = self.lock_state();
        state
            .machines
            .iter()
            .filter_map(|machine| machine.process.clone())
            .collect()
    }

    pub fn sample_range(&self, range: RangeInclusive<u64>) -> u64 {
        self.rng.lock().unwrap().u64(range)
    }

    /// Returns true in `percent` of calls.
    pub fn sample_bool(&self, percent: u64) -> bool {
        self.sample_range(0..=99) < percent
    }

    pub fn sample_item<T: Clone>(&self, items: &[T]) -> Option<T> {
        let last_index = items.len().checked_sub(1)?;
        Some(items[self.sample_range(0..=last_index as u64) as usize].clone())
    }

    pub async fn sleep_ms(&self, range: RangeInclusive<Millis>) {
        tokio::time::sleep(Duration::from_millis(self.sample_range(range))).await;
    }

    pub fn have_faults_stopped(&self) -> bool {
        self.lock_state().have_faults_stopped
    }

    /// Suspends the time bounds for `duration_ms`, and for one lease TTL of recovery after that.
    pub fn record_disruption(&self, duration_ms: Millis) {
        let end = Instant::now() + Duration::from_millis(duration_ms + LEASE_TTL_MS);
        let mut state = self.lock_state();
        state.disruption_count += 1;
        state.disrupted_until = state.disrupted_until.max(Some(end));
    }

    pub fn is_undisrupted_since(&self, start: Instant) -> bool {
        self.lock_state().disrupted_until < Some(start)
    }

    pub fn log(&self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.lock_state().trace {
            trace.push(format!("{:>6} {line}", self.clock.elapsed_ms()));
        }
    }

    pub fn count_situation(&self, situation: &'static str) {
        self.lock_state().coverage.increment(situation, "");
    }

    pub fn report_violation(&self, invariant: Invariant, message: fmt::Arguments<'_>) {
        self.log(format_args!("VIOLATION of {invariant:?}: {message}"));
        self.lock_state()
            .violations
            .push((invariant, message.to_string()));
    }
}
