//! A schedule as a program declares it, and how a worker brings the store in line with that.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use super::api::{decode_schedule_context, send_schedule_event};
use super::cron::Cron;
use super::plan::ScheduleProgress;
use super::spec::{CatchUpPolicy, OverlapPolicy, ScheduleSpec, format_schedule_run_id};
use super::workflow::phase::Starting;
use super::workflow::{
    ScheduleContext, ScheduleRun, ScheduleRunEvent, ScheduleServices, StartEncoder,
};
use crate::engine::api::start::{encode_start, start_run};
use crate::engine::definition::input::EncodedInput;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::registry::WorkflowRegistry;
use crate::engine::definition::snapshot::get_version;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::ids::parse_new_run_id;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::supervisor::supervise;
use crate::engine::time::millis_to_timestamp;
use crate::engine::transaction::command::StartRequest;
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::{Stored, Timestamp, Workflow};
use crate::store::Version;

/// Leaves room for the time in an occurrence's run ID.
const MAX_NAME_BYTES: usize = 256;
const MIN_CATCH_UP_WINDOW: Duration = Duration::from_secs(1);
/// How often a worker compares its schedules with the stored ones. During a deploy, a worker of the
/// old build may have opened last.
const SYNC_INTERVAL: Duration = Duration::from_mins(10);
const SYNC_RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Starts a run at each occurrence of a [`Cron`] expression, once across all workers.
///
/// Add it with [`Builder::schedule`](crate::engine::Builder::schedule). The schedule is itself a run,
/// with the ID `schedule:NAME`. An occurrence's run has an ID such as `NAME-2030-01-01T08:00:00Z`.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # #[derive(staterail::States, Clone, Serialize, Deserialize)]
/// # enum Invoice { #[state(initial)] Draft, #[state(done)] Sent }
/// # use invoice::*;
/// # #[staterail::workflow(name = "invoice", context = staterail::Timestamp)]
/// # impl Invoice { #[on] fn send(_: Draft) -> Sent { Sent } }
/// use staterail::engine::{Engine, Schedule};
///
/// let monthly = Schedule::cron("invoices", "0 9 1 * *", "Europe/Berlin")?
///     .start::<Invoice>(|scheduled_at| (scheduled_at, Draft));
/// let builder = Engine::builder("sqlite://runs.db").register::<Invoice>(()).schedule(monthly);
/// # Ok::<(), staterail::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "pass it to `Builder::schedule`"]
pub struct Schedule {
    name: String,
    spec: ScheduleSpec,
    target: Option<(Version, StartEncoder)>,
}

impl Schedule {
    /// A schedule with the default policies. Say what it starts with [`start`](Self::start).
    ///
    /// # Errors
    /// As [`Cron::new`], and if `name` cannot begin a run ID or is longer than 256 bytes.
    pub fn cron(name: &str, expression: &str, time_zone: &str) -> Result<Self, Error> {
        if name.len() > MAX_NAME_BYTES || parse_new_run_id(name).is_err() {
            let reason = format!(
                "{name:?} must have 1 to {MAX_NAME_BYTES} bytes, with no `~` or control character"
            );
            return Err(Error::invalid("the schedule's name", reason));
        }
        Ok(Self {
            name: name.to_owned(),
            spec: ScheduleSpec {
                cron: Cron::new(expression, time_zone)?,
                workflow: String::new(),
                overlap: OverlapPolicy::default(),
                catch_up: CatchUpPolicy::default(),
            },
            target: None,
        })
    }

    /// Starts a run of `W` at each occurrence. `build_input` gets the scheduled time, and returns
    /// the run's context and first state. It may be called more than once for an occurrence.
    pub fn start<W: Stored>(
        mut self,
        build_input: impl Fn(Timestamp) -> (W::Context, W::Start) + Send + Sync + 'static,
    ) -> Self {
        let encoder: StartEncoder = Arc::new(move |engine, scheduled_at| {
            let (context, state) = catch_user_panic(|| Ok(build_input(scheduled_at)))?;
            encode_start::<W>(engine, context, state, StartOptions::new())
        });
        let version = get_version(W::TABLE);
        self.spec.workflow = version.workflow.to_string();
        self.target = Some((version, encoder));
        self
    }

    /// What happens to an occurrence while the previous run is live. By default it starts.
    pub fn overlap(mut self, policy: OverlapPolicy) -> Self {
        self.spec.overlap = policy;
        self
    }

    /// Which overdue occurrences start. By default all do.
    pub fn catch_up(mut self, policy: CatchUpPolicy) -> Self {
        self.spec.catch_up = policy;
        self
    }

    /// The built-in workflow, under this schedule's name.
    pub(crate) fn create_definition(&self) -> WorkflowDefinition {
        let mut definition = WorkflowDefinition::new::<ScheduleRun>();
        definition.version = self.build_version();
        if let Some((_, encode_start)) = self.target.clone() {
            let name = self.name.clone();
            definition.services = Some(Arc::new(ScheduleServices { name, encode_start }));
        }
        definition
    }

    fn build_version(&self) -> Version {
        Version {
            workflow: format_schedule_run_id(&self.name).into(),
            ..get_version(ScheduleRun::TABLE)
        }
    }

    pub(crate) fn validate(&self, workflows: &WorkflowRegistry) -> Result<(), Error> {
        let reason = match (&self.target, self.spec.catch_up) {
            (None, _) => "starts no workflow: call `start` on it".to_owned(),
            (Some((version, _)), _) if workflows.get(version).is_none() => {
                format!("starts {version}, which is not registered with this engine")
            }
            (_, CatchUpPolicy::Within(window)) if window < MIN_CATCH_UP_WINDOW => {
                format!(
                    "needs a catch-up window of at least {MIN_CATCH_UP_WINDOW:?}, got {window:?}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(
            "the schedule",
            format!("`{}` {reason}", self.name),
        ))
    }

    /// Creates the schedule's run, or updates it if it has another specification.
    async fn sync(&self, engine: &Arc<EngineContext>) -> Result<(), Error> {
        let run_id = format_schedule_run_id(&self.name);
        let run = match engine.reader.find_run(&run_id).await {
            Err(Error::UnknownRun { .. }) => match self.create_run(engine, &run_id).await {
                Err(Error::RunExists { .. }) => engine.reader.find_run(&run_id).await?,
                result => return result,
            },
            run => run?,
        };
        if !run.is_live() {
            tracing::warn!(
                schedule = self.name,
                "the schedule is terminated; delete it to create it again"
            );
        } else if decode_schedule_context(&run)?.spec != self.spec {
            let spec = self.spec.clone();
            send_schedule_event(engine, &self.name, &ScheduleRunEvent::Update { spec }).await?;
        }
        Ok(())
    }

    async fn create_run(&self, engine: &Arc<EngineContext>, run_id: &str) -> Result<(), Error> {
        let now = millis_to_timestamp(engine.store.now());
        let context = ScheduleContext {
            spec: self.spec.clone(),
            progress: ScheduleProgress {
                next_at: now + Duration::from_millis(1),
                ..ScheduleProgress::default()
            },
            last_error: None,
        };
        let request = StartRequest {
            definition: engine.workflows.require(&self.build_version())?.clone(),
            input: EncodedInput::for_start::<ScheduleRun>(
                context,
                Starting { as_of: now },
                &engine.keys,
            )?,
            options: StartOptions::new(),
        };
        start_run(engine, run_id, request).await.map(drop)
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule")
            .field("name", &self.name)
            .field("spec", &self.spec)
            .finish_non_exhaustive()
    }
}

/// Syncs `schedules` now, and then periodically in one of `tasks`.
pub(crate) async fn start_sync_loop(
    engine: &Arc<EngineContext>,
    schedules: Vec<Schedule>,
    tasks: &mut JoinSet<()>,
) {
    let (engine, first_delay) = (engine.clone(), sync_schedules(engine, &schedules).await);
    tasks.spawn(async move {
        let run_loop = || async {
            let mut delay = first_delay;
            loop {
                tokio::time::sleep(delay).await;
                delay = sync_schedules(&engine, &schedules).await;
            }
        };
        supervise("schedules", run_loop).await;
    });
}

/// Returns the delay until the next sync. One schedule's failure affects no other, nor the engine.
async fn sync_schedules(engine: &Arc<EngineContext>, schedules: &[Schedule]) -> Duration {
    let mut delay = SYNC_INTERVAL;
    for schedule in schedules {
        if let Err(error) = schedule.sync(engine).await {
            tracing::error!(schedule = schedule.name, %error, "could not store the schedule");
            delay = SYNC_RETRY_INTERVAL;
        }
    }
    delay
}
