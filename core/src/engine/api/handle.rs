//! The typed handles of durable runs.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};

use super::engine::Engine;
use super::receipt::Held;
use super::send::{SendOptions, encode_event, send_event};
use super::start::{encode_start, start_run};
use super::wait::{HistoryCursor, wait_for_entry, wait_for_state};
use crate::data;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::{SharedSnapshot, downcast_snapshot, get_version};
use crate::engine::error::Error;
use crate::engine::format::ids::parse_run_id;
use crate::engine::format::token::Token;
use crate::engine::format::visit::{Visit, list_leaves};
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::environment::BoxFuture;
use crate::engine::transaction::command::{SendOutcome, StepResult};
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::driver::{
    Durable, Fallibility, FromDriver, Handle, Success, TransitionType, Visits,
};
use crate::machine::handle::expect_handle;
use crate::machine::reply::OutputSelector;
use crate::machine::table::StateId;
use crate::machine::workflow::event_name;
use crate::machine::{Answer, At, Driver, Snapshot, StartState, StateOf, Stored, Workflow};
use crate::store::{RunId, RunNumber};

/// Drives the typed handle of a durable run: each transition is a future that commits.
///
/// A handle shows the run as of one step, and acts like the [`Token`] of its state: a transition
/// moves only its region, and fails with [`Error::Stale`] once that state was exited. An enum of
/// handles derefs to it.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # use staterail::{Engine, Error, States, workflow};
/// #[derive(States, Clone, Serialize, Deserialize)]
/// enum Leave { #[state(initial)] Requested, #[state(done)] Granted }
///
/// #[workflow(name = "leave")]
/// impl Leave {
///     #[on] fn grant(_: leave::Requested) -> leave::Granted { leave::Granted }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # let engine = Engine::builder("memory:").register::<Leave>(()).open().await?;
/// let first = engine.start::<Leave>("leave-7", (), leave::Requested).await?;
///
/// // Any process can load a handle, and match on its state.
/// let LeaveAny::Requested(second) = engine.run::<Leave>("leave-7").await? else { panic!() };
/// second.grant().key("request-1").by("ada").await?;
///
/// // The first handle is stale now. The error returns it, and it can catch up.
/// let declined = first.grant().await.unwrap_err();
/// assert!(matches!(declined.error, Error::Stale { .. }));
/// declined.handle.wait_for::<leave::Granted>().await?;
/// # Ok(()) }
/// ```
#[doc(alias("WorkflowExecution", "WorkflowHandle"))]
pub struct Run<W: Workflow> {
    context: Weak<EngineContext>,
    id: RunId,
    number: RunNumber,
    /// The last entry of the history that the handle shows.
    seq: u64,
    visits: Vec<Visit>,
    snapshot: Arc<Snapshot<W>>,
}

impl<W: Stored> Durable for W {
    type Run = Run<W>;
}

impl<W: Stored> Driver for Run<W> {
    type Workflow = W;
    type Reply<H: Handle<Driver = Self>, R: TransitionType<Self>> = Transition<W, H, R>;

    fn snapshot(&self) -> &Snapshot<W> {
        &self.snapshot
    }

    fn send<H: Handle<Driver = Self>, R: TransitionType<Self>>(
        handle: H,
        event: W::Event,
    ) -> Transition<W, H, R> {
        Transition {
            run: handle.into_driver(),
            event,
            options: SendOptions::default(),
            route: PhantomData,
        }
    }
}

impl<W: Stored> Visits for Run<W> {
    type Token = Token;

    fn token_of(&self, state: StateId) -> Token {
        Token::new(
            &self.id,
            self.number,
            &self.visits,
            W::TABLE.states[state].name,
        )
    }
}

impl<W: Stored> Run<W> {
    /// The run's ID.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.id
    }

    /// See [`At::wait_for`].
    ///
    /// # Errors
    /// If the run has not entered `T`, and is parked or can no longer reach it.
    pub async fn wait_for<T: StateOf<W>>(&self) -> Result<W::Handle<T, Self>, Error> {
        let (context, id) = (self.get_context()?, self.id.clone());
        let cursor = HistoryCursor::new(W::TABLE, T::id(), self.number, self.seq, &self.visits);
        let result = wait_for_entry(context.clone(), id.clone(), cursor).await?;
        Self::from_step(&context, id, result).await
    }

    /// See [`Engine::finished`].
    ///
    /// # Errors
    /// If the run is parked or terminated.
    pub async fn finished(&self) -> Result<Snapshot<W>, Error> {
        wait_until_finished(self.get_context()?, self.id.clone(), Some(self.number)).await
    }

    /// The handle of the run as it was loaded.
    fn from_loaded<H: FromDriver<Self>>(
        context: &Arc<EngineContext>,
        run: &LoadedRun,
    ) -> Result<H, Error> {
        let driver = Self {
            context: Arc::downgrade(context),
            id: run.id.clone(),
            number: run.number,
            seq: run.checkpoint.entry_count.saturating_sub(1),
            visits: run.checkpoint.visits.clone(),
            snapshot: read_typed_snapshot(run)?,
        };
        H::try_from_driver(driver).map_err(|_| run.build_stale_error())
    }

    /// The handle of the run as a step left it.
    async fn from_step<H: FromDriver<Self>>(
        context: &Arc<EngineContext>,
        id: RunId,
        result: StepResult,
    ) -> Result<H, Error> {
        let snapshot = get_snapshot_after(context, &id, &result).await;
        let build_error = |run, visits: &[Visit]| Error::Applied {
            run,
            step: result.seq,
            states: list_leaves(visits),
        };
        let Some(snapshot) = snapshot.as_ref().and_then(downcast_snapshot) else {
            return Err(build_error(id, &result.visits));
        };
        let driver = Self {
            context: Arc::downgrade(context),
            id,
            number: result.run_number,
            seq: result.seq,
            visits: result.visits,
            snapshot,
        };
        H::try_from_driver(driver).map_err(|driver| build_error(driver.id, &driver.visits))
    }

    /// [`from_step`](Self::from_step), with the output that `R` promises.
    async fn from_event_step<R: TransitionType<Self>>(
        context: &Arc<EngineContext>,
        id: &RunId,
        mut result: StepResult,
    ) -> Result<Success<R, Self>, Error> {
        let (step, encoded_output) = (result.seq, result.output.take());
        let next: R::Next = Self::from_step(context, id.clone(), result).await?;
        let output =
            encoded_output.and_then(|bytes| catch_user_panic(|| Ok(data::decode(&bytes)?)).ok());
        R::Output::attach(next, output).map_err(|next| Error::Applied {
            run: id.clone(),
            step,
            states: list_leaves(&next.into_driver().visits),
        })
    }

    fn get_context(&self) -> Result<Arc<EngineContext>, Error> {
        self.context.upgrade().ok_or(Error::Closed)
    }

    async fn send_from<R: TransitionType<Self>>(
        &self,
        state: StateId,
        event: W::Event,
        options: SendOptions,
    ) -> Result<Next<W, R>, Error> {
        let context = self.get_context()?;
        let mut request = encode_event::<W>(&context, &event)?;
        request.requires_version = true;
        // A handle shows every region, so its holder has seen what a join takes from the others.
        let max_seen_id = self.visits.iter().map(Visit::latest_id).max();
        let token = self
            .token_of(state)
            .map_max_seen_id(|own| max_seen_id.unwrap_or(own));
        let mut outcome = send_event(&context, token.into(), request, options).await?;
        loop {
            let answer = match outcome {
                SendOutcome::Applied(result) => {
                    Answer::Applied(Self::from_event_step::<R>(&context, &self.id, result).await?)
                }
                SendOutcome::Held {
                    run_number,
                    dedup_key,
                } => Answer::Held(Held::new(
                    &context,
                    self.id.clone(),
                    Some(run_number),
                    dedup_key,
                )),
            };
            // Where the call's type promises the next handle, an event that is held is awaited.
            let held = match R::Immediacy::answer(answer) {
                Ok(next) => return Ok(next),
                Err(held) => held,
            };
            outcome = SendOutcome::Applied(
                held.wait_until_applied()
                    .await
                    .map_err(convert_wait_error)?,
            );
        }
    }
}

/// For a repeated request, the snapshot is rebuilt from the history.
async fn get_snapshot_after(
    context: &EngineContext,
    run_id: &RunId,
    result: &StepResult,
) -> Option<SharedSnapshot> {
    if result.snapshot.is_some() {
        return result.snapshot.clone();
    }
    let loaded = context.reader.load_numbered_run(run_id, result.run_number);
    let run = (loaded.await.ok()).filter(|run| run.number == result.run_number)?;
    context
        .reader
        .rebuild_snapshot_at(&run, result.seq)
        .await
        .ok()
}

/// The event is already stored, so a failed read must not suggest that the call changed nothing.
fn convert_wait_error(error: Error) -> Error {
    match error {
        Error::Store(_) => Error::Unconfirmed,
        error => error,
    }
}

fn read_typed_snapshot<W: Stored>(run: &LoadedRun) -> Result<Arc<Snapshot<W>>, Error> {
    let expected = get_version(W::TABLE);
    let snapshot = (run.metadata.version == expected)
        .then(|| run.read_snapshot())
        .transpose()?;
    let snapshot = snapshot.as_ref().and_then(downcast_snapshot);
    snapshot.ok_or_else(|| run.build_wrong_workflow_error(&expected))
}

type Next<W, R> =
    <<R as TransitionType<Run<W>>>::Immediacy as Fallibility>::Answer<Success<R, Run<W>>, Held>;

/// A transition of a typed handle. Await it to take it.
///
/// It returns the next handle, or an [`Answer`] where the graph allows that the event is held.
#[must_use = "a transition is taken only when this is awaited"]
pub struct Transition<W: Workflow, H, R> {
    run: Run<W>,
    event: W::Event,
    options: SendOptions,
    route: PhantomData<fn() -> (H, R)>,
}

impl<W: Workflow, H, R> Transition<W, H, R> {
    /// Sets the deduplication key: a repeat with it gets the first answer, and takes no step.
    #[doc(alias = "dedup_key")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.options.dedup_key = Some(key.into());
        self
    }

    /// Records who sent it in the run's history.
    pub fn by(mut self, sender: impl Into<String>) -> Self {
        self.options.sender_name = Some(sender.into());
        self
    }

    /// See [`Dispatch::at_step`](crate::engine::Dispatch::at_step).
    pub fn at_step(mut self, step: u64) -> Self {
        self.options.seen_seq = Some(step);
        self
    }
}

impl<W, H, R> IntoFuture for Transition<W, H, R>
where
    W: Stored,
    H: Handle<Driver = Run<W>> + 'static,
    R: TransitionType<Run<W>> + 'static,
    R::Next: Send,
    Success<R, Run<W>>: Send,
    Next<W, R>: Send,
{
    type Output = Result<Next<W, R>, Declined<H>>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            run,
            event,
            options,
            ..
        } = self;
        let state = <H::State as StateOf<W>>::id();
        Box::pin(async move {
            let result = run.send_from::<R>(state, event, options).await;
            result.map_err(|error| Declined {
                handle: expect_handle(run),
                error,
            })
        })
    }
}

impl<W: Workflow, H, R> fmt::Debug for Transition<W, H, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transition({})", event_name::<W>(&self.event))
    }
}

/// The error of a typed call, which returns the handle as it was.
#[derive(Debug)]
#[doc(alias = "SendError")]
pub struct Declined<H> {
    /// The handle, for another try or another event.
    pub handle: H,
    /// Why the call failed.
    pub error: Error,
}

impl<H> fmt::Display for Declined<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<H: fmt::Debug> std::error::Error for Declined<H> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.error)
    }
}

impl<H> From<Declined<H>> for Error {
    fn from(declined: Declined<H>) -> Self {
        declined.error
    }
}

impl<W: Stored, S: StateOf<W>> At<S, Run<W>> {
    /// The run's ID.
    #[must_use]
    pub fn id(&self) -> &str {
        &self.driver.id
    }

    /// The token of this visit to this state, for a link or a form.
    #[must_use]
    pub fn token(&self) -> Token {
        self.driver.token_of(S::id())
    }

    /// Waits until the run is in `T`, or has entered it since the step that this handle shows,
    /// whichever process takes it there.
    ///
    /// If the run has already exited `T`, the result shows it as of the first step that entered `T`,
    /// and its transitions fail with [`Error::Stale`]. That step is read from the history, so
    /// [pruning](Engine::prune) can remove it. A state that one step enters and exits, as by an
    /// `#[auto]` edge, has no handle and does not count.
    ///
    /// # Errors
    /// If the run has not entered `T`, and is parked or can no longer reach it.
    pub async fn wait_for<T: StateOf<W>>(&self) -> Result<W::Handle<T, Run<W>>, Error> {
        self.driver.wait_for::<T>().await
    }

    /// See [`Engine::finished`].
    ///
    /// # Errors
    /// If the run is parked or terminated.
    pub async fn finished(&self) -> Result<Snapshot<W>, Error> {
        self.driver.finished().await
    }
}

impl Engine {
    /// Starts a run, and returns once its first step is on disk.
    ///
    /// Starting again with the same ID and input changes nothing, and returns the same handle. The
    /// run may have taken further steps since: [`wait_for`](At::wait_for) catches up with it.
    ///
    /// ```
    /// # use staterail::{Engine, Error, StartState, Stored};
    /// async fn start_order<W: Stored<Context = ()>>(
    ///     engine: &Engine,
    ///     order_id: u64,
    ///     state: impl StartState<W>,
    /// ) -> Result<(), Error> {
    ///     // The ID comes from the request, so a retried request starts no second run.
    ///     engine.start::<W>(format!("order-{order_id}"), (), state).await?;
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If `W` is not registered, the input cannot be stored, or the ID is taken by a run that was
    /// started differently.
    pub async fn start<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
    ) -> Result<W::Started<Run<W>>, Error> {
        self.start_with::<W>(id, context, state, StartOptions::new())
            .await
    }

    /// Like [`start`](Self::start), with options such as a [delay](StartOptions::delay).
    ///
    /// # Errors
    /// As for `start`.
    pub async fn start_with<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
        options: StartOptions,
    ) -> Result<W::Started<Run<W>>, Error> {
        let request = encode_start::<W>(&self.context, context, state.into_start(), options)?;
        let (id, result) = start_run(&self.context, id.as_ref(), request).await?;
        Run::from_step(&self.context, id, result).await
    }

    /// Loads the handle of a run's current state, to `match` on. It runs nothing.
    ///
    /// # Errors
    /// If there is no such run of `W`, or it is unreadable.
    #[doc(alias = "get_run")]
    pub async fn run<W: Stored>(&self, id: &str) -> Result<W::Any<Run<W>>, Error> {
        Run::from_loaded(&self.context, &self.context.reader.find_run(id).await?)
    }

    /// A run's current state and context.
    ///
    /// ```
    /// # use staterail::{Engine, Error, Stored};
    /// async fn load_balance<W: Stored<Context = u64>>(engine: &Engine) -> Result<u64, Error> {
    ///     Ok(*engine.snapshot::<W>("account-7").await?.context())
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such run of `W`, or it is unreadable.
    pub async fn snapshot<W: Stored>(&self, id: &str) -> Result<Snapshot<W>, Error> {
        let snapshot = read_typed_snapshot(&self.context.reader.find_run(id).await?)?;
        Ok(Arc::unwrap_or_clone(snapshot))
    }

    /// Waits until a run is in the state `S`, whichever process takes it there.
    ///
    /// It is meant for states in which a run waits. One that the run only passes through may be
    /// missed. A handle's [`wait_for`](At::wait_for) misses none.
    ///
    /// ```
    /// # use staterail::{Engine, Error, StateOf, Stored};
    /// use std::time::Duration;
    ///
    /// async fn wait_with_timeout<W: Stored, S: StateOf<W>>(engine: &Engine) -> Result<bool, Error> {
    ///     let wait = engine.wait_for::<W, S>("order-7");
    ///     let result = tokio::time::timeout(Duration::from_secs(5), wait).await;
    ///     Ok(result.ok().transpose()?.is_some())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the run is parked, or can no longer reach `S`.
    pub async fn wait_for<W: Stored, S: StateOf<W>>(
        &self,
        id: &str,
    ) -> Result<W::Handle<S, Run<W>>, Error> {
        let (context, id) = (self.context.clone(), parse_run_id(id)?);
        let run = wait_for_state(context, id, None, W::TABLE, Some(S::id())).await?;
        Run::from_loaded(&self.context, &run)
    }

    /// Waits until a run is in a `done` or a `failed` state.
    ///
    /// ```
    /// # use staterail::{Engine, Error, Progress, Stored};
    /// async fn has_succeeded<W: Stored>(engine: &Engine) -> Result<bool, Error> {
    ///     Ok(engine.finished::<W>("order-7").await?.progress() == Progress::Done)
    /// }
    /// ```
    ///
    /// # Errors
    /// If the run is parked or terminated.
    #[doc(alias = "wait_until_finished")]
    pub async fn finished<W: Stored>(&self, id: &str) -> Result<Snapshot<W>, Error> {
        wait_until_finished(self.context.clone(), parse_run_id(id)?, None).await
    }
}

async fn wait_until_finished<W: Stored>(
    context: Arc<EngineContext>,
    id: RunId,
    number: Option<RunNumber>,
) -> Result<Snapshot<W>, Error> {
    let run = wait_for_state(context, id, number, W::TABLE, None).await?;
    let snapshot = read_typed_snapshot(&run)?;
    Ok(Arc::unwrap_or_clone(snapshot))
}
