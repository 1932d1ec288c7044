//! The standard workload. A run is a sequence of effects. Each returns a counter and 200 bytes,
//! which become the state, and each is on disk before the next starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use staterail::store::{self, Access};
use staterail::{Engine, Stored};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::open_engine;

/// The length of a run in a measurement of throughput.
pub const STEPS_PER_RUN: u64 = 10;
/// How long a measurement of throughput starts new runs.
pub const MIN_DURATION: Duration = Duration::from_secs(2);

/// The state of a run. Its stored field names count toward the bytes of a step.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The steps taken so far.
    #[serde(rename = "n")]
    pub step_count: u64,
    #[serde(rename = "pad")]
    padding: String,
}

/// Counts the effects, and can block one so that it is interrupted.
#[derive(Default)]
pub struct Probe {
    /// The effects that have returned in this process.
    pub effect_count: AtomicU64,
    blocked_step: Option<u64>,
    blocked: Notify,
}

impl Probe {
    fn block_at(step_index: u64) -> Arc<Self> {
        Arc::new(Self {
            blocked_step: Some(step_index),
            ..Self::default()
        })
    }

    /// The body of the effect.
    pub async fn run_step(&self, progress: &Progress) -> Progress {
        if self.blocked_step == Some(progress.step_count) {
            self.blocked.notify_one();
            std::future::pending::<()>().await;
        }
        self.effect_count.fetch_add(1, Relaxed);
        Progress {
            step_count: progress.step_count + 1,
            padding: "x".repeat(200),
        }
    }
}

/// A workflow of [`define_steps_workflow!`](crate::define_steps_workflow). Its context is the
/// number of steps in a run.
pub trait StepsWorkflow: Stored<Context = u64, Services = Arc<Probe>> {
    /// Returns the state before the first step.
    fn create_start() -> Self::Start;

    /// Starts a run of [`STEPS_PER_RUN`] steps, and waits until it has finished.
    fn complete_run(engine: &Engine, run_id: &str) -> impl Future<Output = ()> + Send;
}

/// Defines the workflow `$module::Steps`, with further options for its effect.
///
/// It is a macro so that the test suites, which link this crate, do not compile the workflow.
#[macro_export]
macro_rules! define_steps_workflow {
    ($module:ident $(, $($effect_option:tt)*)?) => {
        mod $module {
            use std::sync::Arc;

            use serde::{Deserialize, Serialize};
            use staterail::{Engine, Io, States, workflow};
            use $crate::bench::workload::{Probe, Progress, STEPS_PER_RUN, StepsWorkflow};

            use self::steps::{Failed, Finished, Working};

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Steps {
                #[state(initial)] Working(Progress),
                #[state(done)] Finished(Progress),
                #[state(failed)] Failed,
            }

            #[workflow(name = "steps", context = u64, services = Arc<Probe>)]
            impl Steps {
                // A backoff would dominate the time to resume.
                #[effect(retry(backoff = "0s") $(, $($effect_option)*)?)]
                async fn step(state: &Working, probe: Io<Arc<Probe>>) -> Progress {
                    probe.run_step(&state.0).await
                }

                #[guard]
                fn has_more_steps(progress: &Progress, ctx: &u64) -> bool { progress.step_count < *ctx }

                #[on(step.ok, bounded_by = has_more_steps)]
                fn next(_: Working, progress: Progress) -> Working { Working(progress) }
                #[on(step.ok)]
                fn finish(_: Working, progress: Progress) -> Finished { Finished(progress) }
                #[on(step.err)]
                fn fail(_: Working) -> Failed { Failed }
            }

            impl StepsWorkflow for Steps {
                fn create_start() -> Working { Working(Progress::default()) }

                async fn complete_run(engine: &Engine, run_id: &str) {
                    let run = engine.start::<Self>(run_id, STEPS_PER_RUN, Self::create_start()).await;
                    let end = run.expect("the run starts").finished().await.expect("the run ends");
                    assert!(matches!(end.state(), Self::Finished(it) if it.step_count == STEPS_PER_RUN));
                }
            }
        }
    };
}

/// The result of one measurement of throughput.
pub struct Throughput {
    /// From the first start to the last result.
    pub duration: Duration,
    /// For each run, the time from the call that starts it until its caller has the result.
    pub run_latencies: Vec<Duration>,
}

impl Throughput {
    /// Counts the steps of all runs.
    pub fn count_steps(&self) -> u64 {
        self.run_latencies.len() as u64 * STEPS_PER_RUN
    }

    /// Computes the steps a second.
    pub fn compute_steps_per_s(&self) -> f64 {
        self.count_steps() as f64 / self.duration.as_secs_f64()
    }
}

/// Keeps `concurrency` runs in flight for [`MIN_DURATION`], and for at least twice that many runs.
pub async fn generate_load<W: StepsWorkflow>(
    engine: &Engine,
    id_prefix: &str,
    concurrency: u64,
) -> Throughput {
    let (started_at, next_index) = (Instant::now(), Arc::new(AtomicU64::new(0)));
    let mut tasks = JoinSet::new();
    for _ in 0..concurrency {
        let (engine, next_index) = (engine.clone(), next_index.clone());
        let id_prefix = id_prefix.to_owned();
        tasks.spawn(async move {
            let mut latencies = Vec::new();
            loop {
                let (index, run_started_at) = (next_index.fetch_add(1, Relaxed), Instant::now());
                if index >= 2 * concurrency && run_started_at - started_at > MIN_DURATION {
                    return latencies;
                }
                W::complete_run(&engine, &format!("{id_prefix}-{index}")).await;
                latencies.push(run_started_at.elapsed());
            }
        });
    }
    let latencies = tasks.join_all().await;
    Throughput {
        duration: started_at.elapsed(),
        run_latencies: latencies.concat(),
    }
}

/// The result of resuming an interrupted run.
pub struct ResumeTimes {
    /// The time to open the store.
    pub connect: Duration,
    /// From then until the run's next effect starts.
    pub resume: Duration,
    /// The time to replay the run's history.
    pub replay: Duration,
}

/// Returns an engine whose one run has taken `step_count` steps, and is blocked in the next.
pub async fn run_until_blocked<W: StepsWorkflow>(url: &str, step_count: u64) -> Engine {
    let probe = Probe::block_at(step_count);
    let builder = Engine::builder(url).shutdown_grace(Duration::ZERO);
    let engine = open_engine(builder.register::<W>(probe.clone())).await;
    let start = engine.start::<W>("long", step_count + 1, W::create_start());
    start.await.expect("the run starts");
    probe.blocked.notified().await;
    engine
}

/// Resumes the run of [`run_until_blocked`] on a new engine.
pub async fn measure_resume<W: StepsWorkflow>(url: &str, step_count: u64) -> ResumeTimes {
    let (probe, started_at) = (Probe::block_at(step_count), Instant::now());
    let store = store::open(url, Access::Create).await;
    let connect = started_at.elapsed();
    let builder = Engine::builder(store.expect("the store opens"));
    let engine = open_engine(builder.register::<W>(probe.clone())).await;
    probe.blocked.notified().await;
    let resume = started_at.elapsed() - connect;
    assert_eq!(probe.effect_count.load(Relaxed), 0);

    let started_at = Instant::now();
    assert!(
        engine
            .replay("long")
            .await
            .expect("the run replays")
            .agrees()
    );
    ResumeTimes {
        connect,
        resume,
        replay: started_at.elapsed(),
    }
}

/// Shuts an engine down after `step_count` steps, and resumes its run on a new one.
pub async fn measure_restart<W: StepsWorkflow>(url: &str, step_count: u64) -> ResumeTimes {
    let shutdown = run_until_blocked::<W>(url, step_count)
        .await
        .shutdown()
        .await;
    shutdown.expect("the engine stops");
    measure_resume::<W>(url, step_count).await
}
