//! The engine's environment in a test: a manual clock, stubs and simulated crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use super::clock::Clock;
use super::coverage::{Transition, list_step_transitions};
use super::crash::CrashSchedule;
use super::describe::describe_run;
use super::idle::IdleDetector;
use super::stub::StubRegistry;
use super::thread::EngineThread;
use crate::engine::Error;
use crate::engine::definition::effect::{AttemptFuture, AttemptResult};
use crate::engine::definition::snapshot::get_version;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::attempt::Attempt;
use crate::engine::runtime::environment::{BoxFuture, Environment, PreparedRequest};
use crate::engine::transaction::input::{EffectRoute, EffectRouter};
use crate::engine::transaction::output::StepSummary;
use crate::lock::lock;
use crate::machine::table::{EffectKind, EffectRow, Ids, Table};
use crate::store::{Millis, RunCommand, Statement, Store, StoreResult, Version};

/// The most deadlines that one wait skips to.
const MAX_SKIP_COUNT: u32 = 1000;

/// Where the outcomes of effects and child runs come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutcomeSource {
    StubsOrCode,
    /// Nothing starts, as if no worker had capacity, and the test injects each outcome.
    Injected,
}

pub(super) struct TestEnvironment {
    pub clock: Arc<Clock>,
    pub stubs: StubRegistry,
    pub runtime: Handle,
    pub crashes: Arc<CrashSchedule>,
    pub idle: IdleDetector,
    /// By the payload of their statements, which no database executes.
    pub prepared_requests: Mutex<BTreeMap<Vec<u8>, PreparedRequest>>,
    outcome_source: OutcomeSource,
    /// The edges and the branches of each distinct step.
    steps: Mutex<BTreeMap<Version, BTreeSet<(Ids, Ids)>>>,
}

impl TestEnvironment {
    pub fn start(outcome_source: OutcomeSource) -> (Arc<Self>, EngineThread) {
        let clock = Arc::<Clock>::default();
        let (idle, thread) = IdleDetector::start(clock.clone());
        let environment = Self {
            clock,
            stubs: StubRegistry::default(),
            runtime: thread.handle.clone(),
            crashes: Arc::default(),
            idle,
            prepared_requests: Mutex::default(),
            outcome_source,
            steps: Mutex::default(),
        };
        (Arc::new(environment), thread)
    }

    /// Moves the clock, unless it is past `time`.
    pub fn advance_to(&self, time: Millis) {
        // On the engine's thread, so that all sleepers wake before any of them runs.
        let clock = self.clock.clone();
        self.runtime.spawn(async move { clock.advance_to(time) });
    }

    pub fn list_taken_transitions(&self, table: &'static Table) -> BTreeSet<Transition> {
        let steps = lock(&self.steps);
        let steps = steps.get(&get_version(table)).into_iter().flatten();
        steps
            .flat_map(|(edges, branches)| list_step_transitions(table, edges, branches))
            .collect()
    }
}

impl EffectRouter for TestEnvironment {
    fn route_effect(&self, version: &Version, row: &EffectRow) -> EffectRoute {
        if self.outcome_source == OutcomeSource::Injected {
            EffectRoute::External
        } else if row.kind == EffectKind::Child && !self.stubs.contains(version, row.name) {
            EffectRoute::ChildRuns
        } else {
            EffectRoute::Attempts
        }
    }
}

impl Environment for TestEnvironment {
    /// A workflow without services runs on stubs.
    fn can_run(&self, _: &WorkflowDefinition) -> bool {
        true
    }

    fn encode_command(
        &self,
        _: &dyn Store,
        _: &RunCommand,
        request: PreparedRequest,
    ) -> StoreResult<Option<Statement>> {
        // Unique in the process, so that one kit does not take another's command for its own.
        static COMMAND_COUNT: AtomicU64 = AtomicU64::new(0);
        let payload = COMMAND_COUNT.fetch_add(1, Relaxed).to_be_bytes().to_vec();
        lock(&self.prepared_requests).insert(payload.clone(), request);
        let sql = "DO $$ BEGIN RAISE 'pass a command of the test kit to Kit::commit'; END $$";
        Ok(Some(Statement { sql, payload }))
    }

    fn run_attempt(&self, attempt: Arc<Attempt>) -> AttemptFuture {
        let stubbed = self.stubs.start_attempt(&attempt, &self.clock);
        let busy_guard = stubbed.is_none().then(|| self.idle.mark_effect_running());
        let has_code =
            attempt.definition.services.is_some() && attempt.row.kind != EffectKind::Child;
        let crashes = self.crashes.clone();
        Box::pin(async move {
            let result = match stubbed {
                Some(stubbed) => stubbed.await,
                None if has_code => attempt.perform().await,
                None => AttemptResult::Unstorable(
                    "no stub answers it, and it has no code to run here".into(),
                ),
            };
            drop(busy_guard);
            if crashes.pass_crash_point() {
                pending::<()>().await;
            }
            result
        })
    }

    /// The clock stands still while an effect runs, so a heartbeat is stored whenever that yields.
    fn heartbeat_interval(&self) -> Duration {
        Duration::ZERO
    }

    fn frame_flush_interval(&self) -> Duration {
        Duration::ZERO
    }

    fn sleep_until(&self, deadline: Millis, _now: Millis) -> BoxFuture<()> {
        Box::pin(self.clock.sleep_until(deadline))
    }

    fn on_commit(&self, steps: &[StepSummary]) {
        for StepSummary {
            table,
            edges,
            branches,
            ..
        } in steps
        {
            let step = (edges.clone(), branches.clone());
            lock(&self.steps)
                .entry(get_version(table))
                .or_default()
                .insert(step);
        }
        self.crashes.pass_crash_point();
    }

    /// A spare permit would count as running in a queue's view after the engine is idle.
    fn spare_permit_expiry_interval(&self) -> Option<Duration> {
        None
    }

    fn wait_until_idle(&self) -> BoxFuture<()> {
        Box::pin(self.idle.wait_until_idle())
    }

    fn wait_until_stalled(&self) -> BoxFuture<Option<Millis>> {
        Box::pin(self.idle.wait_until_stalled())
    }

    fn skip_time(
        &self,
        run: &LoadedRun,
        deadline: Option<Millis>,
        skip_count: u32,
    ) -> Result<(), Error> {
        let reason = match deadline {
            Some(deadline) if skip_count < MAX_SKIP_COUNT => {
                self.advance_to(deadline);
                return Ok(());
            }
            Some(_) => {
                format!("has no result after {MAX_SKIP_COUNT} deadlines (`advance` has no limit)")
            }
            None => "would never end, since nothing is due".to_owned(),
        };
        Err(Error::invalid(
            "the wait",
            format!("{reason}: {}", describe_run(run)),
        ))
    }
}
