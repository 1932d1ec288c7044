//! Starts a child run, and narrows its last state to the final states that an `ok` or an `err` edge can get.
//!
//! An outcome holds, and is stored as, the child's whole enum. It is converted for each function
//! that takes it.

use alloc::string::String;
use alloc::vec::Vec;

use super::effect::{Failure, Outcome, Partial};
use super::start::StartState;
use super::state::States;
use super::table::Kind;
use super::workflow::{Workflow, miscompiled};

/// A run of `C` for a `#[child]` function to start.
///
/// The child's last state is the payload of the parent's `ok` edge if it is `done`, and the error
/// of its `err` edge if it is `failed`.
#[doc(alias = "ChildWorkflow")]
pub struct Child<C: Workflow> {
    /// The child's context.
    pub context: C::Context,
    /// The child's first state.
    pub start: C::Start,
    /// See [`name`](Self::name).
    pub name: Option<String>,
}

impl<C: Workflow> Child<C> {
    /// A child that starts with these.
    pub fn new(context: C::Context, start: impl StartState<C>) -> Self {
        let name = None;
        Self {
            context,
            start: start.into_start(),
            name,
        }
    }

    /// Gives the child the ID `parent~name`, in place of a generated one.
    ///
    /// The name must differ between the items of a fan-out, and contain no `~`. If an earlier child
    /// has that ID, the new one starts once that has ended and is archived.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }
}

/// Selects the `done` states.
pub struct DoneStates;

/// Selects the `failed` states.
pub struct FailedStates;

/// A type that can hold `Payload`, given that each child run in it ended in one of `Selection`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold every state that this edge can get from a child run",
    label = "the outcome is a `{Payload}`",
    note = "for a child `Order`, `ok` takes `order::OrderDone`, and `err` takes `Failure<order::OrderFailed>`",
    note = "with `each`, they take `Vec<OrderDone>` and `Failure<Partial<OrderDone, OrderFailed>>`",
    note = "a state's struct can replace `OrderDone` or `OrderFailed` if it is the only one of its kind"
)]
pub trait FromChildPayload<Payload, Selection>: Sized {
    /// `None` if a child run is in another state.
    fn from_payload(payload: Payload) -> Option<Self>;
}

#[diagnostic::do_not_recommend]
impl<C: States, Selection> FromChildPayload<C, Selection> for C {
    fn from_payload(payload: C) -> Option<C> {
        Some(payload)
    }
}

#[diagnostic::do_not_recommend]
impl<C, T: FromChildPayload<C, DoneStates>> FromChildPayload<Vec<C>, DoneStates> for Vec<T> {
    fn from_payload(payload: Vec<C>) -> Option<Self> {
        payload.into_iter().map(T::from_payload).collect()
    }
}

#[diagnostic::do_not_recommend]
impl<C, E> FromChildPayload<Failure<C>, FailedStates> for Failure<E>
where
    E: FromChildPayload<C, FailedStates>,
{
    fn from_payload(payload: Failure<C>) -> Option<Self> {
        match payload {
            Failure::Error(state) => E::from_payload(state).map(Failure::Error),
            without_state => Some(without_state.map(|_| miscompiled())),
        }
    }
}

#[diagnostic::do_not_recommend]
impl<C, T, E> FromChildPayload<Partial<C, C>, FailedStates> for Partial<T, E>
where
    T: FromChildPayload<C, DoneStates>,
    E: FromChildPayload<C, FailedStates>,
{
    fn from_payload(payload: Partial<C, C>) -> Option<Self> {
        let convert = |result| match result {
            Ok(state) => T::from_payload(state).map(Ok),
            Err(failure) => {
                FromChildPayload::<Failure<C>, FailedStates>::from_payload(failure).map(Err)
            }
        };
        let results = payload
            .results
            .into_iter()
            .map(convert)
            .collect::<Option<_>>()?;
        Some(Self { results })
    }
}

/// Converts the payload of an outcome that has been [validated](is_child_outcome_valid).
pub fn narrow_payload<Selection, Payload, T: FromChildPayload<Payload, Selection>>(
    payload: Payload,
) -> T {
    T::from_payload(payload).unwrap_or_else(|| miscompiled())
}

/// Whether a success holds a `done` state, and a failure a `failed` one. A stub, a call of `settle`
/// or another program's version of the child can break that.
pub fn is_child_outcome_valid<C: Workflow>(outcome: &Outcome<C, C>) -> bool {
    match outcome {
        Outcome::Ok(state) => is_result_valid(Ok(state)),
        Outcome::Err(failure) => is_result_valid(Err(failure)),
        Outcome::Unknown(_) => true,
    }
}

/// [`is_child_outcome_valid`] for a `#[child]` with `each`.
pub fn is_fan_out_outcome_valid<C: Workflow>(outcome: &Outcome<Vec<C>, Partial<C, C>>) -> bool {
    match outcome {
        Outcome::Ok(states) => states.iter().map(Ok).all(is_result_valid),
        Outcome::Err(Failure::Error(partial)) => partial
            .results
            .iter()
            .map(Result::as_ref)
            .all(is_result_valid),
        _ => true,
    }
}

fn is_result_valid<C: Workflow>(result: Result<&C, &Failure<C>>) -> bool {
    let get_kind = |state: &C| C::TABLE.states[state.top()].kind;
    match result {
        Ok(state) => get_kind(state) == Kind::Done,
        Err(failure) => failure
            .error()
            .is_none_or(|state| get_kind(state) == Kind::Failed),
    }
}
