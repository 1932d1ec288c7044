//! Configures and opens an engine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::api::engine::Engine;
use super::config::policy::EffectPolicy;
use super::config::queue::Queue;
use super::definition::panic::catch_user_panic;
use super::definition::policies::Policies;
use super::definition::projection::Projections;
use super::definition::registry::{WorkflowRegistry, Workflows};
use super::definition::snapshot::get_version;
use super::definition::workflow::WorkflowDefinition;
use super::error::Error;
use super::format::ids::{SUBAGENT_WORKFLOW_NAME, validate_name};
use super::location::{Location, StoreSource};
use super::maintenance::backfill::run_backfill_loop;
use super::maintenance::check::{Check, Checked, check_store};
use super::maintenance::graph_registration::register_graphs;
use super::maintenance::prune::{Retention, run_prune_loop};
use super::random::SeededRng;
use super::reader::RunReader;
use super::runtime::committer::Committer;
use super::runtime::context::EngineContext;
use super::runtime::dispatch::COMMAND_BUDGET_KIB;
use super::runtime::environment::{BoxFuture, Environment, SystemEnvironment};
use super::runtime::lease::Lease;
use super::runtime::loops::spawn_loops;
use super::runtime::queue::QueueLimiter;
use super::runtime::run_loader::RunLoader;
use super::runtime::supervisor::supervise;
use super::runtime::telemetry::describe_metrics;
use super::runtime::worker::Worker;
#[cfg(feature = "schedules")]
use super::schedules::declaration::{Schedule, start_sync_loop};
use super::time::duration_to_millis;
use crate::data::{DataError, Keyring, SecretKey};
use crate::machine::{Doubt, MigrateFrom, Outcome, OutcomeOf, Snapshot, Stored};
use crate::store::{self, Access};

const MIN_LEASE: Duration = Duration::from_millis(10);

/// The settings of an [`Engine`] that is not open yet.
///
/// ```
/// use std::time::Duration;
/// use staterail::engine::Queue;
/// use staterail::{Engine, Error, Stored};
///
/// async fn open_worker<W: Stored>(services: W::Services) -> Result<Engine, Error> {
///     Engine::builder("sqlite://runs.db")
///         .register::<W>(services)
///         .queue(Queue::new("email").concurrency(10))
///         .lease(Duration::from_secs(10))
///         .open()
///         .await
/// }
/// ```
#[must_use = "call `open` to get the engine"]
pub struct Builder {
    location: Location,
    /// Those that were registered, with their services.
    definitions: Vec<WorkflowDefinition>,
    /// The same without services, and the migrations.
    workflows: Workflows,
    projections: Projections,
    retention_policies: Vec<Retention>,
    queues: Vec<Queue>,
    policies: Policies,
    #[cfg(feature = "schedules")]
    schedules: Vec<Schedule>,
    keys: Keyring,
    access: Access,
    is_client: bool,
    worker_name: String,
    concurrency: usize,
    fan_out_concurrency: usize,
    lease: Duration,
    poll_interval: Duration,
    shutdown_grace: Duration,
    stream_retention: Duration,
    seed: Option<u64>,
    pub(crate) environment: Arc<dyn Environment>,
}

impl Engine {
    /// Begins to configure an engine on a store, such as `sqlite://runs.db`.
    pub fn builder(location: impl Into<Location>) -> Builder {
        Builder {
            location: location.into(),
            definitions: Vec::new(),
            workflows: Workflows::new(),
            projections: Projections::default(),
            retention_policies: Vec::new(),
            queues: Vec::new(),
            policies: Policies::default(),
            #[cfg(feature = "schedules")]
            schedules: Vec::new(),
            keys: Keyring::default(),
            access: Access::Create,
            is_client: false,
            worker_name: format!("process {}", std::process::id()),
            concurrency: 1024,
            fan_out_concurrency: 64,
            lease: Duration::from_secs(30),
            poll_interval: Duration::from_millis(500),
            shutdown_grace: Duration::from_secs(25),
            stream_retention: Duration::from_hours(1),
            seed: None,
            environment: Arc::new(SystemEnvironment),
        }
    }
}

impl Builder {
    /// Adds a workflow, whose effects get `services`.
    ///
    /// Several versions of one name can be registered together. Each run keeps the version that it
    /// started with.
    pub fn register<W: Stored>(mut self, services: W::Services) -> Self {
        self.definitions
            .push_mut(WorkflowDefinition::new::<W>())
            .services = Some(Arc::new(services));
        self.workflows = self.workflows.register::<W>();
        self
    }

    /// Adds a workflow that this engine starts, sends to and reads, but whose effects run elsewhere.
    ///
    /// ```
    /// # use staterail::{Engine, Error, Stored};
    /// async fn open_client<W: Stored>() -> Result<Engine, Error> {
    ///     Engine::builder("sqlite://runs.db").register_remote::<W>().open().await
    /// }
    /// ```
    pub fn register_remote<W: Stored>(mut self) -> Self {
        self.definitions.push(WorkflowDefinition::new::<W>());
        self.workflows = self.workflows.register::<W>();
        self
    }

    /// Adds a migration, which [`Engine::migrate`] applies. Runs do not move until then. Migrations
    /// chain: add one for each pair of consecutive versions.
    ///
    /// A version that is not also [registered](Self::register) is added as by
    /// [`register_remote`](Self::register_remote), so its effects do not run here.
    pub fn migration<Old: Stored, New: Stored + MigrateFrom<Old>>(mut self) -> Self {
        self.workflows = self.workflows.migration::<Old, New>();
        self
    }

    /// Adds a projection: a pure function of a run's state and context, whose result
    /// [`Engine::show`] returns under `name`.
    ///
    /// It is no part of the graph or of what is stored, so it can change without a new version.
    pub fn project<W: Stored, P: Serialize>(
        mut self,
        name: &'static str,
        project: impl Fn(&Snapshot<W>) -> P + Send + Sync + 'static,
    ) -> Self {
        self.projections.add(name, project);
        self
    }

    /// Sets the limits of a queue. Give every worker the same.
    pub fn queue(mut self, queue: Queue) -> Self {
        self.queues.push(queue);
        self
    }

    /// Declares a schedule. A worker creates or updates it in the store when it opens, and only the
    /// workers that declare it run it. A client changes nothing.
    #[cfg(feature = "schedules")]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.definitions.push(schedule.create_definition());
        self.schedules.push(schedule);
        self
    }

    /// Replaces numbers in the attribute of the effect that this variant of the outcome enum stands
    /// for: `.effect_policy(JobOutcome::Import, EffectPolicy::new().attempts(8))`.
    ///
    /// It applies to live runs too, and needs no new version. Give every engine the same.
    pub fn effect_policy<W, O, T, E>(
        mut self,
        effect: fn(Outcome<T, E>) -> O,
        policy: EffectPolicy,
    ) -> Self
    where
        W: Stored<Outcome = O>,
        O: OutcomeOf<W>,
    {
        let (effect_id, _) = W::outcome_id(&effect(Outcome::Unknown(Doubt::Crashed)));
        let version = get_version(W::TABLE);
        let name = format!("{}.{}", version.workflow, W::TABLE.effects[effect_id].name);
        self.policies.add(name, Some(version), policy);
        self
    }

    /// Like [`effect_policy`](Self::effect_policy), for a map from a configuration file. A key is
    /// `workflow.effect`, and covers every registered version that has that effect.
    pub fn effect_policies(
        mut self,
        policies: impl IntoIterator<Item = (String, EffectPolicy)>,
    ) -> Self {
        for (name, policy) in policies {
            self.policies.add(name, None, policy);
        }
        self
    }

    /// Whether the text of an [`AttemptError`](crate::AttemptError) is stored, as it is by default.
    /// It may quote users' data. If not, histories and `err` edges get only the name of its type.
    pub fn store_error_text(mut self, is_stored: bool) -> Self {
        self.policies.omits_error_text = !is_stored;
        self
    }

    /// Makes this engine [prune](Engine::prune) when it opens and every hour, if it is a worker.
    /// Without it, nothing is ever deleted. Give each workflow its own, or one for all.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention_policies.push(retention);
        self
    }

    /// Sets the key that new secrets are encrypted with. Without one, storing a secret is refused.
    ///
    /// ```
    /// let key = "5e".repeat(32); // From your secret manager.
    /// let builder = staterail::Engine::builder("sqlite://runs.db").secret_key(key.parse()?);
    /// # Ok::<(), staterail::Error>(())
    /// ```
    pub fn secret_key(mut self, key: SecretKey) -> Self {
        self.keys.set_current(key);
        self
    }

    /// Adds a key that decrypts secrets but encrypts none, for the duration of a rotation.
    pub fn old_secret_key(mut self, key: SecretKey) -> Self {
        self.keys.add_old(key);
        self
    }

    /// Makes the engine a client, which starts, sends and reads but runs no effect.
    pub fn client(mut self) -> Self {
        self.is_client = true;
        self
    }

    /// Whether a missing store is created (the default), and whether it may be written. An engine
    /// that only reads is a client.
    pub fn access(mut self, access: Access) -> Self {
        self.access = access;
        self
    }

    /// Sets the worker's name, which is for people. Two workers may share a name.
    #[doc(alias = "worker_name")]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.worker_name = name.into();
        self
    }

    /// The most runs that have attempts in flight in this worker at once. The default is 1,024.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.concurrency = runs;
        self
    }

    /// The fan-out concurrency: the most items of one `each` effect that are in flight at once. The
    /// default is 64.
    #[doc(alias = "fan_out_concurrency")]
    pub fn fan_out(mut self, items: usize) -> Self {
        self.fan_out_concurrency = items;
        self
    }

    /// The lease duration: how long a worker may be silent before another takes over its runs. The
    /// default is 30 s.
    #[doc(alias = "lease_duration")]
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// How often to poll for other processes' writes, in case the store's notification is lost. The
    /// default is 500 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = interval;
        self
    }

    /// How long [`Engine::shutdown`] waits for attempts to end. The default is 25 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// How long the [frames](Engine::read_stream) of this worker's attempts are kept, counted from
    /// the attempt's timeout. The default is one hour. With zero, no frame is stored.
    pub fn stream_retention(mut self, retention: Duration) -> Self {
        self.stream_retention = retention;
        self
    }

    /// Fixes the engine's randomness, for simulation. No two engines on a store may share a seed.
    #[doc(hidden)]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The workflows and migrations that were added, without opening the store.
    pub fn into_workflows(self) -> Workflows {
        self.workflows
    }

    /// The graph of each version that was added, oldest first within a workflow.
    #[cfg(feature = "cli")]
    pub(crate) fn graphs(&self) -> Result<Vec<crate::machine::Graph>, Error> {
        let registry = self.workflows.build_registry(Vec::new())?;
        Ok(registry
            .iter()
            .map(|definition| definition.graph.clone())
            .collect())
    }

    /// Reports the runs that this build could not load, would lose a field of, or would replay
    /// differently. Where it has a run's version only to migrate from, it also tries the migration.
    ///
    /// It opens the store for reading only, so it is safe beside live workers. `progress` receives
    /// the number of runs checked, and the total.
    ///
    /// ```
    /// # use staterail::Error;
    /// use staterail::engine::{Builder, Check};
    ///
    /// async fn is_safe_to_deploy(builder: Builder) -> Result<bool, Error> {
    ///     let report = builder.check(&Check::default(), |_done, _total| {}).await?;
    ///     println!("{report}");
    ///     Ok(report.passes())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store cannot be read, a setting is wrong, or there is no such workflow.
    pub async fn check(
        self,
        options: &Check,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Checked, Error> {
        let engine = self.access(Access::ReadOnly).open().await?;
        Box::pin(check_store(&engine.context, options, progress)).await
    }

    /// Opens the store and, in a worker, claims the runs that are due.
    ///
    /// # Errors
    /// If the store cannot be opened, a setting is wrong, the tokio runtime has no timers, or a graph
    /// was changed under live runs without incrementing its number.
    pub async fn open(self) -> Result<Engine, Error> {
        self.open_boxed().await
    }

    /// rustc compiles a future in the crate that polls it. Behind `dyn` that is this crate, and not
    /// each user's program after each edit.
    fn open_boxed(self) -> BoxFuture<Result<Engine, Error>> {
        Box::pin(self.open_unboxed())
    }

    async fn open_unboxed(mut self) -> Result<Engine, Error> {
        let runtime = get_runtime()?;
        self.policies.apply(&mut self.definitions)?;
        let workflows = Arc::new(
            self.workflows
                .build_registry(std::mem::take(&mut self.definitions))?,
        );
        let is_worker = !self.is_client && self.access != Access::ReadOnly;
        let served: Vec<_> = workflows
            .iter()
            .filter(|definition| is_worker && self.environment.can_run(definition))
            .collect();
        self.validate_settings()?;
        self.projections.validate(&workflows)?;
        #[cfg(feature = "schedules")]
        (self.schedules.iter()).try_for_each(|schedule| schedule.validate(&workflows))?;
        served
            .iter()
            .try_for_each(|definition| self.validate_effects(definition, &workflows))?;

        let store = match self.location.0 {
            StoreSource::Url(url) => store::open(&url, self.access).await?,
            StoreSource::Open(store) => store,
        };
        if self.access != Access::ReadOnly {
            register_graphs(&*store, &workflows).await?;
        }
        let worker = (!served.is_empty()).then(|| {
            let versions = served
                .iter()
                .map(|definition| definition.version.clone())
                .collect();
            let lease = Lease::new(
                store.clone(),
                self.worker_name,
                versions,
                duration_to_millis(self.lease),
            );
            let expiry_interval = self.environment.spare_permit_expiry_interval();
            let queues =
                (self.queues.iter()).map(|queue| QueueLimiter::new(queue, expiry_interval));
            Worker::new(lease, self.concurrency, queues)
        });
        if let Some(worker) = &worker {
            worker.lease.renew().await?;
        }

        let (mut tasks, local_writes) = (JoinSet::new(), Arc::default());
        let context = Arc::new(EngineContext {
            reader: RunReader::new(
                store.clone(),
                workflows.clone(),
                self.access,
                runtime.clone(),
            ),
            workflows,
            projections: self.projections,
            queues: self.queues,
            keys: self.keys,
            rng: SeededRng::new(self.seed.map_or_else(generate_seed, Ok)?),
            committer: Committer::spawn(store.clone(), Arc::clone(&local_writes), &mut tasks),
            slow_committer: Committer::spawn(store.clone(), Arc::clone(&local_writes), &mut tasks),
            actors: Default::default(),
            command_budget: Arc::new(Semaphore::new(COMMAND_BUDGET_KIB)),
            local_writes,
            remote_writes: Default::default(),
            run_watchers: Default::default(),
            run_loader: RunLoader::spawn(store.clone(), &mut tasks),
            stream_watchers: Default::default(),
            worker,
            environment: self.environment,
            runtime,
            poll_interval_ms: duration_to_millis(self.poll_interval),
            stream_retention_ms: duration_to_millis(self.stream_retention),
            fan_out_concurrency: self.fan_out_concurrency,
            store,
        });
        describe_metrics();
        spawn_loops(&context, &mut tasks);
        let has_indexes = (context.workflows.iter()).any(|it| !it.indexes.keys.is_empty());
        if context.worker.is_some() && has_indexes {
            let context = context.clone();
            tasks.spawn(async move { supervise("backfill", || run_backfill_loop(&context)).await });
        }
        for retention in self
            .retention_policies
            .into_iter()
            .filter(|_| context.worker.is_some())
        {
            let context = context.clone();
            tasks.spawn(async move {
                supervise("retention", || run_prune_loop(&context, &retention)).await
            });
        }
        #[cfg(feature = "schedules")]
        if context.worker.is_some() && !self.schedules.is_empty() {
            Box::pin(start_sync_loop(&context, self.schedules, &mut tasks)).await;
        }
        Ok(Engine::new(context, tasks, self.shutdown_grace))
    }

    fn validate_settings(&self) -> Result<(), Error> {
        let settings = [
            ("`concurrency`", self.concurrency == 0),
            ("`fan_out`", self.fan_out_concurrency == 0),
            ("`poll_interval`", self.poll_interval.is_zero()),
        ];
        if let Some((setting, _)) = settings.into_iter().find(|&(_, is_zero)| is_zero) {
            return Err(Error::invalid(setting, "must be above zero, got 0"));
        }
        if self.lease < MIN_LEASE {
            return Err(Error::invalid(
                "`lease`",
                format!("must be at least {MIN_LEASE:?}, got {:?}", self.lease),
            ));
        }
        validate_name("the worker's name", &self.worker_name)?;
        let mut queues = self.queues.iter().enumerate();
        queues.try_for_each(|(index, queue)| queue.validate(&self.queues[..index]))
    }

    fn validate_effects(
        &self,
        definition: &WorkflowDefinition,
        workflows: &WorkflowRegistry,
    ) -> Result<(), Error> {
        for (row, effect) in definition.table.effects.iter().zip(&definition.effects) {
            if let Some(name) = row
                .queue
                .filter(|&name| self.queues.iter().all(|queue| queue.name != name))
            {
                let reason = format!(
                    "`{name}` of `{}` has no limits: add `.queue(Queue::new({name:?}))`",
                    row.name
                );
                return Err(Error::invalid("the queue", reason));
            }
            if let Some(queue) =
                (self.queues.iter()).find(|queue| Some(&queue.name[..]) == row.queue)
                && queue.has_partition_limits()
                && effect.get_partition.is_none()
            {
                let reason = format!(
                    "`{}` limits each partition, but `{}` has none: add `partition = ..` to it",
                    queue.name, row.name
                );
                return Err(Error::invalid("the queue", reason));
            }
            if let Some(child) = effect
                .child_definition()
                .filter(|child| workflows.get(&child.version).is_none())
                // Every agent loop has this child, and checks its registration if it needs it.
                .filter(|child| child.table.name != SUBAGENT_WORKFLOW_NAME)
            {
                tracing::warn!(child = %child.version, "a child workflow is not registered here, so its runs need another worker");
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("workflows", &self.workflows)
            .finish_non_exhaustive()
    }
}

/// Tokio offers no way to ask whether timers are enabled, other than the panic of creating one.
fn get_runtime() -> Result<Handle, Error> {
    let runtime = Handle::try_current().ok();
    let has_timers = || catch_user_panic(|| Ok(tokio::time::sleep(Duration::ZERO))).is_ok();
    let reason =
        "must be opened on a tokio runtime that has timers: call `enable_all` on its builder";
    runtime
        .filter(|_| has_timers())
        .ok_or_else(|| Error::invalid("the engine", reason))
}

fn generate_seed() -> Result<u64, DataError> {
    getrandom::u64().map_err(|error| DataError::Unavailable {
        why: error.to_string(),
    })
}
