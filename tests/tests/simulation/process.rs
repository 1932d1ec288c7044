//! A process with an engine in it, which can pause, shut down or crash.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use staterail::Engine;
use staterail::engine::Queue;
use staterail::store::internal::WorkerId;
use staterail::store::{RunId, Store};
use staterail_tests::store::Proxy;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use super::config::{Build, LEASE_TTL_MS, POLL_INTERVAL_MS};
use super::connection::FaultyConnection;
use super::database::Database;
use super::services::MockServices;
use super::state::Simulation;
use super::workflows::{PARTITIONED_QUEUE, PLAIN_QUEUE, register_workflows};

pub struct Process {
    pub sim: Arc<Simulation>,
    pub database: Arc<Database>,
    pub machine_index: usize,
    pub build: Build,
    state: Mutex<ProcessState>,
    exit_notifier: Notify,
}

#[derive(Default)]
pub struct ProcessState {
    engine: Option<Engine>,
    pub opened_at: Option<Instant>,
    caller_tasks: Vec<AbortHandle>,
    paused_until: Option<Instant>,
    has_exited: bool,
    /// The lease under which it last wrote each run as the owner.
    pub run_leases: BTreeMap<RunId, WorkerId>,
}

impl Process {
    pub fn lock_state(&self) -> MutexGuard<'_, ProcessState> {
        self.state.lock().unwrap()
    }

    pub fn is_worker(&self) -> bool {
        self.machine_index < self.sim.config.worker_count
    }

    pub fn log(&self, line: std::fmt::Arguments<'_>) {
        self.sim.log(format_args!("m{} {line}", self.machine_index));
    }

    pub fn pause(&self) {
        let duration_ms = self
            .sim
            .sample_range(LEASE_TTL_MS * 2 / 3..=LEASE_TTL_MS * 5 / 2);
        self.log(format_args!("pauses for {duration_ms} ms"));
        self.sim.record_disruption(duration_ms);
        self.lock_state().paused_until = Some(Instant::now() + Duration::from_millis(duration_ms));
    }

    pub fn crash(&self) {
        self.log(format_args!("crashes"));
        self.sim.record_disruption(0);
        self.exit();
    }

    fn exit(&self) {
        self.lock_state().has_exited = true;
        self.exit_notifier.notify_one();
    }

    /// Shuts the engine down gracefully, as a deploy does.
    pub async fn shut_down(self: &Arc<Self>) {
        self.log(format_args!("shuts down"));
        let has_open_calls = {
            let mut state = self.lock_state();
            state.opened_at = None;
            state.caller_tasks.iter().any(|task| !task.is_finished())
        };
        let result = self
            .call_engine(|engine| async move { engine.shutdown().await })
            .await;
        if has_open_calls || !matches!(result, Some(Ok(()))) {
            self.sim.record_disruption(0);
        }
        self.exit();
    }

    /// Never returns if the process has exited.
    pub async fn wait_until_running(&self) {
        loop {
            let (has_exited, paused_until) = {
                let state = self.lock_state();
                (state.has_exited, state.paused_until)
            };
            match paused_until.filter(|until| *until > Instant::now()) {
                _ if has_exited => std::future::pending().await,
                Some(until) => sleep_until(until).await,
                None => return,
            }
        }
    }

    /// Runs `call` inside the process. Returns `None` if the process exits first.
    pub async fn call_engine<F>(
        self: &Arc<Self>,
        call: impl FnOnce(Engine) -> F,
    ) -> Option<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (call, process) = (call(self.lock_state().engine.clone()?), self.clone());
        let task = tokio::spawn(async move {
            process.wait_until_running().await;
            let output = call.await;
            process.wait_until_running().await;
            output
        });
        self.lock_state().caller_tasks.push(task.abort_handle());
        match task.await {
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            output => output.ok(),
        }
    }

    /// Returns only if the engine fails to open.
    async fn run_engine(self: &Arc<Self>, connection: Arc<dyn Store>) {
        let config = &self.sim.config;
        let mut queue = Queue::new(PLAIN_QUEUE).concurrency(config.queue_concurrency);
        let mut partitioned_queue = Queue::new(PARTITIONED_QUEUE)
            .concurrency(config.queue_concurrency + 1)
            .partition_concurrency(config.queue_concurrency)
            .priority_aging(Duration::from_millis(300));
        if config.has_rate_limit {
            queue = queue.rate(5, Duration::from_secs(1));
            partitioned_queue = partitioned_queue
                .rate(8, Duration::from_secs(1))
                .partition_rate(5, Duration::from_secs(1));
        }
        let builder = Engine::builder(FaultyConnection::new(self, connection).store())
            .name("shared name")
            .seed(self.sim.sample_range(1..=u64::MAX))
            .lease(Duration::from_millis(LEASE_TTL_MS))
            .poll_interval(Duration::from_millis(POLL_INTERVAL_MS))
            .shutdown_grace(Duration::from_millis(500))
            .concurrency(config.concurrency)
            .fan_out(config.fan_out_concurrency)
            .queue(queue)
            .queue(partitioned_queue);
        let services = self.is_worker().then(|| MockServices(self.clone()));
        let builder = register_workflows(builder, &config.workflows, self.build, services.as_ref());
        #[cfg(feature = "schedules")]
        let builder = match config.has_scenario(super::config::Scenario::Schedule) {
            true => super::schedules::declare_schedule(builder),
            false => builder,
        };
        match builder.open().await {
            Ok(engine) => {
                self.log(format_args!("opens with the build {:?}", self.build));
                let mut state = self.lock_state();
                (state.engine, state.opened_at) = (Some(engine), Some(Instant::now()));
            }
            Err(error) => return self.log(format_args!("fails to open: {error}")),
        }
        std::future::pending().await
    }
}

/// Releases a process's engine and tasks, also when the runtime is dropped.
struct ProcessGuard(Arc<Process>);

impl Drop for ProcessGuard {
    fn drop(&mut self) {
        self.0.sim.lock_state().machines[self.0.machine_index].process = None;
        let mut state = self.0.lock_state();
        state.has_exited = true;
        state.caller_tasks.drain(..).for_each(|task| task.abort());
        let engine = state.engine.take();
        drop(state);
        drop(engine);
    }
}

/// Starts a process on a machine, and restarts it whenever it exits.
pub async fn run_supervisor_loop(sim: Arc<Simulation>, machine_index: usize) {
    // The store cannot detect the loss of a whole machine, and has to wait for its lease to expire.
    let mut leaked_connections = Vec::new();
    loop {
        let build = sim.lock_state().machines[machine_index].build;
        let process = Arc::new(Process {
            sim: sim.clone(),
            database: sim.get_database(),
            machine_index,
            build,
            state: Mutex::default(),
            exit_notifier: Notify::new(),
        });
        sim.lock_state().machines[machine_index].process = Some(process.clone());
        let connection = process.database.memory.connect();
        leaked_connections.extend(sim.sample_bool(30).then(|| connection.clone()));
        let guard = ProcessGuard(process);
        tokio::select! {
            biased;
            () = guard.0.exit_notifier.notified() => {}
            () = guard.0.run_engine(connection) => {}
        }
        drop(guard);
        sim.sleep_ms(1..=800).await;
    }
}

/// Waits for an open process that passes `filter`, and picks one as a load balancer would.
pub async fn select_process(sim: &Simulation, filter: impl Fn(&Process) -> bool) -> Arc<Process> {
    loop {
        let mut processes = sim.list_processes();
        processes.retain(|process| process.lock_state().engine.is_some() && filter(process));
        match sim.sample_item(&processes) {
            Some(process) => return process,
            None => sim.sleep_ms(20..=200).await,
        }
    }
}
