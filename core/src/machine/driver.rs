//! What typed handles are generic over: the driver, and the static type of each transition.

use core::fmt;
use core::marker::PhantomData;

use super::reply::{ErrorSelector, OutputSelector};
use super::snapshot::Snapshot;
use super::state::StateOf;
use super::table::StateId;
use super::workflow::{EventDispatch, Workflow, miscompiled};

/// What a typed handle is a handle of: a [`Snapshot`] in memory, or a run of the engine.
pub trait Driver: Sized {
    /// The workflow that it runs.
    type Workflow: Workflow;
    /// What a transition of the handle `H` along the route `R` returns.
    #[doc(hidden)]
    type Reply<H: Handle<Driver = Self>, R: TransitionType<Self>>;

    /// The machine as this driver last saw it.
    fn snapshot(&self) -> &Snapshot<Self::Workflow>;

    /// Sends an event that the state of `handle` accepts.
    #[doc(hidden)]
    fn send<H: Handle<Driver = Self>, R: TransitionType<Self>>(
        handle: H,
        event: <Self::Workflow as Workflow>::Event,
    ) -> Self::Reply<H, R>;
}

/// A driver that steps during the call, so that an event may borrow from the caller.
#[diagnostic::on_unimplemented(message = "only a machine in memory takes an event that borrows")]
pub trait LocalDriver: Driver {
    /// [`Driver::send`] for any event type of the workflow.
    fn send_local<H: Handle<Driver = Self>, R: TransitionType<Self>, E>(
        handle: H,
        event: E,
    ) -> Self::Reply<H, R>
    where
        Self::Workflow: EventDispatch<E>;
}

/// [`Driver::send`] for a handle of `W` and the transition `R`. Generated code has this one bound for
/// each event, which rustc checks much faster than the bounds that it stands for.
pub trait SendEvent<W: Workflow, R> {
    /// The driver's reply.
    type Reply;

    /// Sends `event`.
    fn send(self, event: W::Event) -> Self::Reply;
}

impl<W: Workflow, H, R> SendEvent<W, R> for H
where
    H: Handle<Driver: Driver<Workflow = W>>,
    R: TransitionType<H::Driver>,
{
    type Reply = <H::Driver as Driver>::Reply<H, R>;

    #[inline]
    fn send(self, event: W::Event) -> Self::Reply {
        H::Driver::send::<H, R>(self, event)
    }
}

/// [`SendEvent`] for [`LocalDriver::send_local`].
pub trait SendLocalEvent<W, R> {
    /// The driver's reply.
    type Reply;

    /// Sends `event`.
    fn send<E>(self, event: E) -> Self::Reply
    where
        W: EventDispatch<E>;
}

impl<W: Workflow, H, R> SendLocalEvent<W, R> for H
where
    H: Handle<Driver: LocalDriver<Workflow = W>>,
    R: TransitionType<H::Driver>,
{
    type Reply = <H::Driver as Driver>::Reply<H, R>;

    #[inline]
    fn send<E>(self, event: E) -> Self::Reply
    where
        W: EventDispatch<E>,
    {
        H::Driver::send_local::<H, R, E>(self, event)
    }
}

/// Names the engine's driver for generated code, which must compile without the engine.
pub trait Durable {
    /// The driver.
    type Run;
}

/// A driver that has tokens, for generated code likewise.
pub trait Visits {
    /// The engine's token.
    type Token;

    /// Names the present visit to `state`.
    fn token_of(&self, state: StateId) -> Self::Token;
}

/// A handle, or an enum of handles.
pub trait FromDriver<D>: Sized + fmt::Debug {
    /// The handle of the state that `driver` is in.
    ///
    /// # Errors
    /// Returns `driver` if this type has no handle for that state.
    fn try_from_driver(driver: D) -> Result<Self, D>;

    /// The driver.
    fn into_driver(self) -> D;
}

/// A generated handle.
pub trait Handle: FromDriver<Self::Driver> {
    /// Its driver.
    type Driver: Driver;
    /// The state that it is in.
    type State: StateOf<<Self::Driver as Driver>::Workflow>;
}

/// What the compiler knows of one event in one state.
pub trait TransitionType<D: Driver> {
    /// The handle or handles that it leads to.
    type Next: FromDriver<D>;
    /// Whether it is always taken.
    type Acceptance: Fallibility;
    /// Whether the engine always takes it without holding it first.
    type Immediacy: Fallibility;
    /// The error that its refusal holds.
    type Error: ErrorSelector<D::Workflow>;
    /// The output that it returns with the handle.
    type Output: OutputSelector<D::Workflow>;
}

/// The next handle of the transition `R`, with its output if it has one.
pub(crate) type Success<R, D> = <<R as TransitionType<D>>::Output as OutputSelector<
    <D as Driver>::Workflow,
>>::With<<R as TransitionType<D>>::Next>;

/// The only [`TransitionType`].
pub struct TransitionTo<
    Next,
    Acceptance = Infallible,
    Immediacy = Infallible,
    Error = (),
    Output = (),
>(PhantomData<(Next, Acceptance, Immediacy, Error, Output)>);

impl<D, Next, Acceptance, Immediacy, Error, Output> TransitionType<D>
    for TransitionTo<Next, Acceptance, Immediacy, Error, Output>
where
    D: Driver,
    Next: FromDriver<D>,
    Acceptance: Fallibility,
    Immediacy: Fallibility,
    Error: ErrorSelector<D::Workflow>,
    Output: OutputSelector<D::Workflow>,
{
    type Next = Next;
    type Acceptance = Acceptance;
    type Immediacy = Immediacy;
    type Error = Error;
    type Output = Output;
}

/// Picks between a plain type and a wrapped one, so that a caller unwraps only what can go wrong.
pub trait Fallibility {
    /// `T`, or `Result<T, E>`.
    type Result<T, E>;
    /// `T`, or `Answer<T, H>`.
    type Answer<T, H>;

    /// `result` as a [`Self::Result`].
    fn result<T, E>(result: Result<T, E>) -> Self::Result<T, E>;

    /// `answer` as a [`Self::Answer`].
    ///
    /// # Errors
    /// If the event is held although the graph rules that out.
    fn answer<T, H>(answer: Answer<T, H>) -> Result<Self::Answer<T, H>, H>;
}

/// The graph guarantees it.
pub struct Infallible;

/// Only the run can tell.
pub struct Fallible;

impl Fallibility for Infallible {
    type Result<T, E> = T;
    type Answer<T, H> = T;

    #[inline]
    fn result<T, E>(result: Result<T, E>) -> T {
        let Ok(value) = result else { miscompiled() };
        value
    }

    fn answer<T, H>(answer: Answer<T, H>) -> Result<T, H> {
        match answer {
            Answer::Applied(next) => Ok(next),
            Answer::Held(held) => Err(held),
        }
    }
}

impl Fallibility for Fallible {
    type Result<T, E> = Result<T, E>;
    type Answer<T, H> = Answer<T, H>;

    #[inline]
    fn result<T, E>(result: Result<T, E>) -> Result<T, E> {
        result
    }

    fn answer<T, H>(answer: Answer<T, H>) -> Result<Answer<T, H>, H> {
        Ok(answer)
    }
}

/// What became of an event that the engine acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "SendResult")]
pub enum Answer<T, H> {
    /// Its step is on disk.
    Applied(T),
    /// It is on disk, and will be applied or recorded as refused once the run can take it.
    Held(H),
}
