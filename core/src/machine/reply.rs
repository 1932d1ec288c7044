//! What a typed call returns besides its handle: an action's output, or a typed error.

use super::refusal::{Refused, TypedRefused};
use super::workflow::Workflow;

/// A value that an action returns to the sender of its event.
///
/// An action returns it alone to stay in its state, or after its target in a pair. Either may be in a
/// `Result`.
///
/// ```
/// use staterail::{Output, States, workflow};
///
/// #[derive(States)]
/// enum Desk {
///     #[state(initial)] Serving { issued_count: u32 },
///     #[state(done)] Closed,
/// }
/// use desk::*;
///
/// #[workflow]
/// impl Desk {
///     #[on]
///     fn take_ticket(state: &mut Serving) -> Output<u32> {
///         state.issued_count += 1;
///         Output(state.issued_count)
///     }
///     #[on]
///     fn close(state: Serving) -> (Closed, Output<String>) {
///         (Closed, Output(format!("{} served", state.issued_count)))
///     }
/// }
///
/// let (serving, ticket) = DeskMachine::new(Serving { issued_count: 0 }).take_ticket();
/// assert_eq!(ticket, 1);
///
/// let output = serving.into_snapshot().step_with_output(DeskEvent::Close)?;
/// assert!(matches!(output, Some(DeskOutput::Close(report)) if report == "1 served"));
/// # Ok::<(), staterail::Refused>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Output<T>(pub T);

/// Names variant `N` of a workflow's enum of errors.
pub trait ErrorVariant<const N: usize>: Workflow {
    /// The user's error type.
    type Value;

    /// The error, if it is of that variant.
    fn project(error: Self::Error) -> Result<Self::Value, Self::Error>;
}

/// Names variant `N` of a workflow's enum of outputs.
pub trait OutputVariant<const N: usize>: Workflow {
    /// The `T` of `Output<T>`.
    type Value;

    /// The output, if it is of that variant.
    fn project(output: Self::Output) -> Option<Self::Value>;
}

/// Chooses the type of a typed call's refusal.
pub trait ErrorSelector<W: Workflow> {
    /// [`Refused`], or a [`TypedRefused`].
    type Refusal;

    /// Converts a refusal that holds any error of `W`.
    fn select(refusal: TypedRefused<W::Error>) -> Self::Refusal;
}

impl<W: Workflow> ErrorSelector<W> for () {
    type Refusal = Refused;

    #[inline]
    fn select(TypedRefused { refused, error }: TypedRefused<W::Error>) -> Refused {
        match error {
            Some(error) => refused.with_error(W::erase_error(error)),
            None => refused,
        }
    }
}

/// Selects [`ErrorVariant`] `N`. Any other error is erased.
pub struct TypedError<const N: usize>;

impl<W: ErrorVariant<N>, const N: usize> ErrorSelector<W> for TypedError<N> {
    type Refusal = TypedRefused<W::Value>;

    #[inline]
    fn select(TypedRefused { refused, error }: TypedRefused<W::Error>) -> Self::Refusal {
        let (refused, error) = match error.map(W::project).transpose() {
            Ok(error) => (refused, error),
            Err(other) => (refused.with_error(W::erase_error(other)), None),
        };
        TypedRefused { refused, error }
    }
}

/// Chooses what a typed call returns with the next handle.
pub trait OutputSelector<W: Workflow> {
    /// `Next`, or a pair of it and the output.
    type With<Next>;

    /// Adds `output` to `next`.
    ///
    /// # Errors
    /// Returns `next` if the type promises an output and there is none.
    fn attach<Next>(next: Next, output: Option<W::Output>) -> Result<Self::With<Next>, Next>;
}

impl<W: Workflow> OutputSelector<W> for () {
    type With<Next> = Next;

    #[inline]
    fn attach<Next>(next: Next, _: Option<W::Output>) -> Result<Next, Next> {
        Ok(next)
    }
}

/// Every edge that the call can take returns [`OutputVariant`] `N`.
pub struct RequiredOutput<const N: usize>;

impl<W: OutputVariant<N>, const N: usize> OutputSelector<W> for RequiredOutput<N> {
    type With<Next> = (Next, W::Value);

    #[inline]
    fn attach<Next>(next: Next, output: Option<W::Output>) -> Result<Self::With<Next>, Next> {
        match output.and_then(W::project) {
            Some(value) => Ok((next, value)),
            None => Err(next),
        }
    }
}

/// Only some of them do.
pub struct OptionalOutput<const N: usize>;

impl<W: OutputVariant<N>, const N: usize> OutputSelector<W> for OptionalOutput<N> {
    type With<Next> = (Next, Option<W::Value>);

    #[inline]
    fn attach<Next>(next: Next, output: Option<W::Output>) -> Result<Self::With<Next>, Next> {
        Ok((next, output.and_then(W::project)))
    }
}
