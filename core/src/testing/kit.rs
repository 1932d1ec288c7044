//! An engine under a test's control.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::clock::{MAX_ELAPSED, START_TIME_MS};
use super::coverage::Coverage;
use super::describe::describe_run;
use super::environment::{OutcomeSource, TestEnvironment};
use super::stub::{Call, Stub, find_effect_id};
use super::thread::EngineThread;
use crate::engine::definition::snapshot::get_version;
use crate::engine::time::duration_to_millis;
use crate::engine::{Builder, Engine, Error, Run};
use crate::machine::table::EffectRow;
use crate::machine::visitor::FanOutOutcome;
use crate::machine::{Outcome, OutcomeOf, StateOf, Stored};
use crate::store::Memory;

/// A test engine: the real [`Engine`], which it derefs to, with an in-memory store and a simulated
/// clock.
///
/// The clock starts at 2030-01-01T00:00:00Z and stands still. [`advance`](Self::advance) moves it,
/// and so does waiting for a run, as with `wait_for` and `finished`. It never moves while an
/// effect's own code is running.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use staterail::testing::{Kit, block_on};
/// use staterail::{States, workflow};
///
/// #[derive(States, Clone, Serialize, Deserialize)]
/// enum Offer {
///     #[state(initial)] Open,
///     #[state(done)] Taken,
///     #[state(failed)] Lapsed,
/// }
/// use offer::*;
///
/// #[workflow(name = "offer")]
/// impl Offer {
///     #[on] fn take(_: Open) -> Taken { Taken }
///     #[after("24h")] fn lapse(_: Open) -> Lapsed { Lapsed }
/// }
///
/// block_on(async {
///     let kit = Kit::open(|engine| engine.register::<Offer>(())).await?;
///     let run = kit.start::<Offer>("offer-1", (), Open).await?;
///     assert!(run.finished().await?.is::<Lapsed>());
///     assert_eq!(kit.elapsed().as_secs(), 24 * 3600);
///     Ok::<(), staterail::Error>(())
/// })?;
/// # Ok::<(), staterail::Error>(())
/// ```
#[doc(alias = "TestEngine")]
pub struct Kit {
    engine: Engine,
    memory: Memory,
    pub(super) environment: Arc<TestEnvironment>,
    /// How many engines came before this one.
    deploy_count: u64,
    _thread: EngineThread,
}

impl Kit {
    /// Opens an engine that `setup` has given its workflows, queues and keys.
    ///
    /// A workflow added by `register_remote` needs no services, and runs on stubs alone.
    ///
    /// # Errors
    /// As [`Builder::open`].
    pub async fn open(setup: impl FnOnce(Builder) -> Builder) -> Result<Self, Error> {
        Self::open_with(OutcomeSource::StubsOrCode, setup).await
    }

    pub(super) async fn open_with(
        outcome_source: OutcomeSource,
        setup: impl FnOnce(Builder) -> Builder,
    ) -> Result<Self, Error> {
        let (environment, thread) = TestEnvironment::start(outcome_source);
        let clock = environment.clock.clone();
        let memory = Memory::with_clock(Arc::new(move || clock.now()))?;
        Ok(Self {
            engine: open_engine(&memory, &environment, 0, setup).await?,
            memory,
            environment,
            deploy_count: 0,
            _thread: thread,
        })
    }

    /// Stubs the effect or child run that this variant of the outcome enum stands for, in place of
    /// any earlier stub: `kit.stub(SupportOutcome::Write).err(busy).ok(draft)`.
    ///
    /// # Panics
    /// If it is a fan-out, which takes [`stub_each`](Self::stub_each).
    #[track_caller]
    pub fn stub<W, O, T, E>(&self, effect: fn(Outcome<T, E>) -> O) -> Stub<T, E>
    where
        W: Stored<Outcome = O>,
        O: OutcomeOf<W>,
    {
        let row = find_effect_row::<W, _, _>(effect);
        assert!(!row.each, "`{}` is a fan-out: use `stub_each`", row.name);
        self.environment.stubs.replace::<W, T, E>(row)
    }

    /// Stubs the items of a fan-out: `kit.stub_each(JobOutcome::Score).ok(1).item(2).crash()`.
    pub fn stub_each<W, O, T, E>(&self, effect: fn(FanOutOutcome<T, E>) -> O) -> Stub<T, E>
    where
        W: Stored<Outcome = O>,
        O: OutcomeOf<W>,
    {
        self.environment
            .stubs
            .replace::<W, T, E>(find_effect_row::<W, _, _>(effect))
    }

    /// The attempts that an effect has started, stubbed or not, in order.
    pub fn calls<W, O, T, E>(&self, effect: fn(Outcome<T, E>) -> O) -> Vec<Call>
    where
        W: Stored<Outcome = O>,
        O: OutcomeOf<W>,
    {
        let row = find_effect_row::<W, _, _>(effect);
        self.environment
            .stubs
            .list_calls(get_version(W::TABLE), row.name)
    }

    /// Waits until nothing more can happen without the clock moving.
    #[doc(alias = "wait_until_idle")]
    pub async fn settle(&self) {
        self.advance(Duration::ZERO).await;
    }

    /// Advances the clock by `duration`, and fires each timer and retry at its own deadline. The cost
    /// depends on the number of deadlines, and not on `duration`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use staterail::testing::{Kit, block_on};
    ///
    /// block_on(async {
    ///     let kit = Kit::open(|builder| builder).await.unwrap();
    ///     kit.advance(Duration::from_hours(72)).await;
    ///     assert_eq!(kit.elapsed(), Duration::from_hours(72));
    /// });
    /// ```
    pub async fn advance(&self, duration: Duration) {
        let environment = &*self.environment;
        let target_time = (environment.clock.now() + duration_to_millis(duration))
            .min(START_TIME_MS + duration_to_millis(MAX_ELAPSED) - 1);
        loop {
            let next_deadline = environment.idle.wait_until_stalled().await;
            if environment.clock.now() >= target_time {
                return;
            }
            environment.advance_to(
                next_deadline.map_or(target_time, |next_deadline| next_deadline.min(target_time)),
            );
        }
    }

    /// How far the clock has moved.
    #[must_use]
    pub fn elapsed(&self) -> Duration {
        Duration::from_millis(self.environment.clock.now() - START_TIME_MS)
    }

    /// [Settles](Self::settle), and returns the run's handle in the state `S`.
    ///
    /// # Errors
    /// If the run is not in `S`. The message has its states, and what it accepts and awaits.
    pub async fn expect<W: Stored, S: StateOf<W>>(
        &self,
        run_id: &str,
    ) -> Result<W::Handle<S, Run<W>>, Error> {
        self.settle().await;
        if self.snapshot::<W>(run_id).await?.is::<S>() {
            return self.wait_for::<W, S>(run_id).await;
        }
        let description = describe_run(&self.context.reader.find_run(run_id).await?);
        let state = W::TABLE.states[S::id()].name;
        Err(Error::invalid(
            "the test",
            format!("expected `{state}`, but {description}"),
        ))
    }

    /// Simulates a crash and a restart: attempts in flight are lost, with all else that is not in
    /// the store. Handles, stubs and services stay usable.
    #[doc(alias = "crash")]
    pub async fn restart(&self) {
        self.environment.crashes.crash_engine();
        self.environment.idle.wait_until_idle().await;
    }

    /// Schedules a [restart](Self::restart) at a later crash point, counted from 1. There is one after
    /// each commit, and one between each attempt's end and the commit of its outcome.
    pub fn restart_at(&self, point: u64) {
        self.environment.crashes.schedule_crash(point);
    }

    /// Runs `test` once for each [point](Self::restart_at) that it passes, in a new kit that
    /// restarts there, and once with no restart. Returns the number of points.
    ///
    /// ```
    /// # use staterail::testing::Kit;
    /// # use staterail::{Error, StartState, Stored};
    /// async fn check_crash_safety<W, S>(state: S) -> Result<u64, Error>
    /// where
    ///     W: Stored<Context = (), Services = ()>,
    ///     S: StartState<W> + Clone,
    /// {
    ///     Kit::restart_everywhere(|builder| builder.register::<W>(()), async |kit| {
    ///         kit.start::<W>("run-1", (), state.clone()).await?;
    ///         kit.finished::<W>("run-1").await.map(drop)
    ///     })
    ///     .await
    /// }
    /// ```
    ///
    /// # Errors
    /// The first error of `test`. The point is printed, as it is for a panic.
    #[doc(alias = "for_each_crash_point")]
    pub async fn restart_everywhere(
        setup: impl Fn(Builder) -> Builder,
        mut test: impl AsyncFnMut(&Self) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let mut point = FailedPointReporter(0);
        loop {
            point.0 += 1;
            let kit = Self::open(&setup).await?;
            kit.restart_at(point.0);
            test(&kit).await?;
            if kit.environment.crashes.is_crash_scheduled() {
                return Ok(std::mem::take(&mut point.0) - 1);
            }
        }
    }

    /// Replaces the engine by another on the same store, as a new release would. Attempts in
    /// flight are lost, and the old engine's handles are closed.
    ///
    /// # Errors
    /// As [`Builder::open`]. The old engine then stays.
    pub async fn redeploy(&mut self, setup: impl FnOnce(Builder) -> Builder) -> Result<(), Error> {
        self.deploy_count += 1;
        let new = open_engine(&self.memory, &self.environment, self.deploy_count, setup).await?;
        let old = std::mem::replace(&mut self.engine, new);
        run_on_engine_thread(&self.environment, async move { old.shutdown().await }).await
    }

    /// The transitions of `W` that runs in this kit have taken.
    #[must_use]
    pub fn coverage<W: Stored>(&self) -> Coverage<W> {
        Coverage::new(self.environment.list_taken_transitions(W::TABLE))
    }
}

impl Deref for Kit {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

/// A clone of the engine may outlive the thread that it runs on.
impl Drop for Kit {
    fn drop(&mut self) {
        self.context.close();
    }
}

impl fmt::Debug for Kit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kit")
            .field("engine", &self.engine)
            .field("elapsed", &self.elapsed())
            .finish_non_exhaustive()
    }
}

/// Prints the crash point if the test panics or returns an error.
struct FailedPointReporter(u64);

impl Drop for FailedPointReporter {
    fn drop(&mut self) {
        if self.0 > 0 {
            eprintln!("the test failed under `kit.restart_at({})`", self.0);
        }
    }
}

fn find_effect_row<W: Stored, T, E>(effect: fn(Outcome<T, E>) -> W::Outcome) -> &'static EffectRow {
    &W::TABLE.effects[find_effect_id::<W, T, E>(effect)]
}

async fn open_engine(
    memory: &Memory,
    environment: &Arc<TestEnvironment>,
    seed: u64,
    setup: impl FnOnce(Builder) -> Builder,
) -> Result<Engine, Error> {
    let mut builder = setup(Engine::builder(memory.connect()).seed(seed))
        .lease(MAX_ELAPSED)
        .poll_interval(MAX_ELAPSED)
        .shutdown_grace(Duration::ZERO);
    builder.environment = environment.clone();
    let crashes = environment.crashes.clone();
    let open = async move {
        builder
            .open()
            .await
            .inspect(|engine| crashes.set_engine(&engine.context))
    };
    run_on_engine_thread(environment, open).await
}

/// Runs `future` on the engine's thread, and waits until the engine is idle.
async fn run_on_engine_thread<T: Send + 'static>(
    environment: &TestEnvironment,
    future: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let result = environment.runtime.spawn(future).await;
    environment.idle.wait_until_idle().await;
    result.map_err(|_| Error::Closed)?
}
