//! What `#[workflow]` implements.

use super::call::{Call, GuardResult, Leaf};
use super::driver::{Driver, FromDriver, Handle};
use super::effect::Failure;
use super::graph::Graph;
use super::refusal::ErasedError;
use super::slots::SlotLayout;
use super::state::{StateOf, States};
use super::table::{EdgeId, EffectId, EventId, ROOT, StateId, Table, TimerId, Trigger};
use super::target::ActionResult;
use super::time::Timestamp;

/// An array with one `T` for each slot of `W`.
pub type Slots<W, T> = <<W as Workflow>::SlotCount as SlotLayout>::Array<T>;

/// An enum of states with a `#[workflow]` impl block.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a workflow",
    note = "add `#[workflow]` to an impl block of `{Self}`"
)]
pub trait Workflow: States + EventDispatch<<Self as Workflow>::Event> {
    /// The data that all states share.
    type Context;
    /// What effects reach through their [`Io`](crate::Io).
    type Services;
    /// The outside events, one variant each. If a payload borrows, this names the enum with the
    /// lifetime `'static`, and [`Snapshot::step`](crate::Snapshot::step) takes it with any.
    type Event;
    /// The outcomes of effects, one variant for each effect.
    type Outcome;
    /// The values that actions return in an [`Output`](crate::Output), one variant for each event.
    type Output;
    /// The state that a run starts in.
    type Start: StateOf<Self>;
    /// The typed handle of a run in state `S`.
    type Handle<S: StateOf<Self>, D: Driver<Workflow = Self>>: Handle<State = S, Driver = D>;
    /// The handle of a run that has just started.
    type Started<D: Driver<Workflow = Self>>: FromDriver<D>;
    /// An enum of the handles of all states.
    type Any<D: Driver<Workflow = Self>>: FromDriver<D>;

    /// The graph as data.
    #[must_use]
    fn graph() -> Graph {
        Graph::from_table(Self::TABLE)
    }

    /// A value of any enum in the chart.
    #[doc(hidden)]
    type LeafValue;
    /// The errors of guards and actions, one variant for each type.
    #[doc(hidden)]
    type Error;
    /// How many leaves can be active at once.
    #[doc(hidden)]
    type SlotCount: SlotLayout;
    /// The compiled graph.
    #[doc(hidden)]
    const TABLE: &'static Table;

    /// Whose outcome this is, and the trigger that it matches.
    #[doc(hidden)]
    fn outcome_id(outcome: &Self::Outcome) -> (EffectId, Trigger);
    /// Whether the functions that take only a child run's final states can take this outcome.
    #[doc(hidden)]
    fn is_outcome_valid(_: &Self::Outcome) -> bool {
        true
    }
    /// The event that a model chose, if this outcome is a choice.
    #[doc(hidden)]
    fn choice(_: &Self::Outcome) -> Option<Self::Event> {
        None
    }
    /// Turns the outcome that held a choice into this failure.
    #[doc(hidden)]
    fn fail_choice(_: &mut Self::Outcome, _: Failure<!>) {}

    /// Evaluates the guards of an edge, unless they read an event's payload.
    #[doc(hidden)]
    fn guard(_: EdgeId, _: &mut Call<'_, Self>) -> GuardResult {
        Ok(())
    }
    /// Runs the action of an edge, unless it takes an event's payload.
    #[doc(hidden)]
    fn act(edge: EdgeId, call: &mut Call<'_, Self>) -> ActionResult<Self>;
    /// The user's error, if `Refused` can hold it.
    #[doc(hidden)]
    fn erase_error(_: Self::Error) -> Option<ErasedError> {
        None
    }
    /// Runs a state's `#[enter]` actions.
    #[doc(hidden)]
    fn enter(_: StateId, _: &mut Call<'_, Self>) {}
    /// Runs a state's `#[exit]` actions.
    #[doc(hidden)]
    fn exit(_: StateId, _: &mut Call<'_, Self>) {}
    /// When a timer that is set now is due.
    #[doc(hidden)]
    fn deadline(_: TimerId, _: &mut Call<'_, Self>) -> Timestamp {
        miscompiled()
    }
    /// A leaf with each field's default.
    #[doc(hidden)]
    fn implicit(_: StateId) -> Self::LeafValue {
        miscompiled()
    }

    /// Clones a configuration that has an active state with history.
    #[doc(hidden)]
    fn clone_recorded(&self) -> Self {
        miscompiled()
    }
    /// Clones the enum and the context before a step that may have to be rolled back.
    #[doc(hidden)]
    fn back_up(&self, _: &Self::Context) -> (Self, Self::Context) {
        miscompiled()
    }

    /// The top-level variant as a state of the graph, which for a leaf is all there is to know.
    #[doc(hidden)]
    fn top(&self) -> StateId;
    /// Writes the ID of each active leaf into its slot.
    #[doc(hidden)]
    fn list_leaves(&self, ids: &mut [StateId]);
    /// Moves each active leaf into its slot.
    #[doc(hidden)]
    fn split(self, leaves: &mut [Leaf<Self>]);
    /// The reverse of `split`.
    #[doc(hidden)]
    fn join(leaves: &mut [Leaf<Self>]) -> Option<Self>;
}

/// The ID of the active leaf in each slot of `root`, or `ROOT` for an empty slot.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn list_slots<W: Workflow>(root: &W) -> Slots<W, StateId> {
    let mut ids = W::SlotCount::empty();
    root.list_leaves(ids.as_mut());
    ids
}

/// The active leaves of `root`, in document order.
#[inline]
pub(super) fn iter_leaves<W: Workflow>(root: &W) -> impl Iterator<Item = StateId> + use<W> {
    // Unlike a closure, this is one type for all workflows.
    #[inline]
    fn is_occupied(leaf: &StateId) -> bool {
        *leaf != ROOT
    }
    list_slots(root).into_iter().filter(is_occupied)
}

/// Whether `state` is active in `root`.
#[inline]
pub(super) fn is_active_in<W: Workflow>(root: &W, state: StateId) -> bool {
    let leaf = list_slots(root).as_ref()[W::TABLE.states[state].slot];
    W::TABLE.contains(state, leaf)
}

/// The event enum of the workflow `W`, which lets a call that is given an event infer `W`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not the event enum of a workflow")]
pub trait EventOf<W> {}

/// The outcome enum of the workflow `W`, whose variants thus name its effects.
#[diagnostic::on_unimplemented(message = "`{Self}` is not the outcome enum of a workflow")]
pub trait OutcomeOf<W> {}

/// Runs the guards and actions that read the payload of the event `E`.
///
/// It is separate from [`Workflow`] so that `E` can have the lifetime or the type of one call's
/// arguments.
#[diagnostic::on_unimplemented(message = "`{E}` is not an event of `{Self}`")]
pub trait EventDispatch<E>: Sized {
    /// The ID of `event`.
    fn event_id(event: &E) -> EventId;

    /// Evaluates the guards of any edge.
    #[inline]
    fn guard_event(edge: EdgeId, call: &mut Call<'_, Self>, _event: &Option<E>) -> GuardResult
    where
        Self: Workflow,
    {
        Self::guard(edge, call)
    }

    /// Runs the action of any edge. It may move the payload out of `event` if no later action of
    /// the step takes it, which is certain if `is_last`.
    #[inline]
    fn act_on_event(
        edge: EdgeId,
        call: &mut Call<'_, Self>,
        _event: &mut Option<E>,
        _is_last: bool,
    ) -> ActionResult<Self>
    where
        Self: Workflow,
    {
        Self::act(edge, call)
    }
}

/// Maps one occurrence of an enum of states into a workflow's chart.
///
/// The provided functions serve an enum whose variants are all leaves.
pub trait ContainsEnum<Key>: Workflow {
    /// The enum, with its generic arguments.
    type Enum: States;

    /// The ID of the state at `variant_index`.
    fn id(variant_index: usize) -> StateId;
    /// The enum's value, if one of its states is active.
    fn find_enum(&self) -> Option<&Self::Enum>;
    /// Wraps a value of the enum.
    fn leaf_value(value: Self::Enum) -> Self::LeafValue;
    /// Unwraps a value of the enum.
    fn value(leaf_value: Self::LeafValue) -> Option<Self::Enum>;

    /// The slot of the enum's leaves, which is also the first slot of its other states.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn slot() -> usize {
        Self::TABLE.states[Self::id(0)].slot
    }
    /// Writes the ID of `value`, which is a leaf.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn list_leaf(value: &Self::Enum, ids: &mut [StateId]) {
        ids[Self::slot()] = Self::id(value.variant());
    }
    /// Moves `value`, which is a leaf, into its slot.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn split_leaf(value: Self::Enum, leaves: &mut [Leaf<Self>]) {
        leaves[Self::slot()] = Leaf {
            id: Self::id(value.variant()),
            leaf_value: Some(Self::leaf_value(value)),
        };
    }
    /// The reverse of `split_leaf`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn join_leaf(leaves: &mut [Leaf<Self>]) -> Option<Self::Enum> {
        Self::value(leaves[Self::slot()].leaf_value.take()?)
    }

    /// [`Workflow::list_leaves`] for this enum.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn list_enum(value: &Self::Enum, ids: &mut [StateId]) {
        Self::list_leaf(value, ids);
    }
    /// [`Workflow::split`] for this enum.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn split_enum(value: Self::Enum, leaves: &mut [Leaf<Self>]) {
        Self::split_leaf(value, leaves);
    }
    /// [`Workflow::join`] for this enum.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn join_enum(leaves: &mut [Leaf<Self>]) -> Option<Self::Enum> {
        Self::join_leaf(leaves)
    }
    /// [`Workflow::clone_recorded`] for this enum.
    fn clone_enum(_: &Self::Enum) -> Self::Enum {
        miscompiled()
    }
}

/// The name of `event`.
pub(crate) fn event_name<W: Workflow>(event: &W::Event) -> &'static str {
    W::TABLE.events[W::event_id(event)].name
}

/// Ends a branch that only disagreement between the compiler and the interpreter could reach.
#[cold]
#[track_caller]
pub fn miscompiled() -> ! {
    unreachable!("staterail bug: a workflow's code and its table disagree")
}
