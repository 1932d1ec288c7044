//! What generated code receives when it calls one of the user's functions.

use alloc::borrow::Cow;

use super::meta::Meta;
use super::refusal::GuardRejection;
use super::slots::{SlotLayout, SlotValue};
use super::state::StateOf;
use super::table::{ROOT, StateId, TimerId};
use super::target::{ActionResult, Target};
use super::workflow::{Slots, Workflow, miscompiled};

/// One slot of a configuration during a step.
pub struct Leaf<W: Workflow> {
    /// The active leaf, or `ROOT` if the slot is empty.
    pub id: StateId,
    /// Its data, which is absent while a function has it.
    pub leaf_value: Option<W::LeafValue>,
}

impl<W: Workflow> SlotValue for Leaf<W> {
    const EMPTY: Self = Self {
        id: ROOT,
        leaf_value: None,
    };
}

/// Splits `root` into its active leaves.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn split_leaves<W: Workflow>(root: Option<W>) -> Slots<W, Leaf<W>> {
    let mut leaves = W::SlotCount::empty();
    if let Some(root) = root {
        root.split(leaves.as_mut());
    }
    leaves
}

#[inline(always)]
pub(super) fn is_state_active<W: Workflow>(leaves: &[Leaf<W>], state: StateId) -> bool {
    W::TABLE.contains(state, leaves[W::TABLE.states[state].slot].id)
}

/// Moves the state `S` out of `root`, and drops the states of other regions. A state that is no leaf
/// has no data, and is returned even if it is not active.
pub(crate) fn extract_state<W: Workflow, S: StateOf<W>>(root: Option<W>) -> Option<S> {
    let leaf_value = extract_leaf_value(root, S::id());
    if leaf_value.is_none() && W::TABLE.states[S::id()].end == S::id() + 1 {
        return None;
    }
    S::from_leaf_value(leaf_value)
}

/// The data of `state`, if that is an active leaf of `root`.
#[inline]
pub(super) fn extract_leaf_value<W: Workflow>(
    root: Option<W>,
    state: StateId,
) -> Option<W::LeafValue> {
    take_leaf_value(split_leaves(root).as_mut(), state)
}

/// The enum in which only `state` is active, if that is a leaf in no parallel state.
#[cfg(feature = "engine")]
pub(crate) fn wrap_state<W: Workflow, S: StateOf<W>>(state: S) -> Option<W> {
    let mut leaves = split_leaves::<W>(None);
    leaves.as_mut()[W::TABLE.states[S::id()].slot] = Leaf {
        id: S::id(),
        leaf_value: state.into_leaf_value(),
    };
    W::join(leaves.as_mut())
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn take_leaf_value<W: Workflow>(leaves: &mut [Leaf<W>], state: StateId) -> Option<W::LeafValue> {
    let leaf = &mut leaves[W::TABLE.states[state].slot];
    if leaf.id == state {
        leaf.leaf_value.take()
    } else {
        None
    }
}

/// Moves the active state `S` out of `leaves`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn take_state<W: Workflow, S: StateOf<W>>(leaves: &mut [Leaf<W>]) -> S {
    let Some(state) = S::from_leaf_value(take_leaf_value(leaves, S::id())) else {
        miscompiled()
    };
    state
}

/// The reverse of [`take_state`].
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn put_state<W: Workflow, S: StateOf<W>>(leaves: &mut [Leaf<W>], state: S) {
    if let Some(leaf_value) = state.into_leaf_value() {
        leaves[W::TABLE.states[S::id()].slot].leaf_value = Some(leaf_value);
    }
}

/// What starts a step.
#[cfg_attr(not(feature = "engine"), expect(dead_code))]
pub(crate) enum Input<W: Workflow> {
    /// An outside event.
    Event(W::Event),
    /// The outcome of an awaited effect.
    Outcome(W::Outcome),
    /// A timer that is set. The caller decides that it is due.
    Timer(TimerId),
}

/// The arguments that an action or a guard can ask for.
pub struct Call<'a, W: Workflow> {
    pub(super) leaves: &'a mut Slots<W, Leaf<W>>,
    /// The context.
    pub context: &'a mut W::Context,
    /// The outcome that started the step, until an action takes its value.
    pub outcome: &'a mut Option<W::Outcome>,
    /// The time, attempts and usage.
    pub meta: &'a Meta,
    /// What the function returned to the sender.
    pub reply: &'a mut Reply<W>,
}

/// What guards and actions return besides a target.
pub struct Reply<W: Workflow> {
    /// The first `Output` of the step.
    pub output: Option<W::Output>,
    /// The error of the function that has just refused.
    pub error: Option<W::Error>,
}

impl<W: Workflow> Reply<W> {
    pub(super) const EMPTY: Self = Self {
        output: None,
        error: None,
    };
}

impl<W: Workflow> Call<'_, W> {
    /// Moves an active state out.
    #[inline]
    pub fn take<S: StateOf<W>>(&mut self) -> S {
        take_state(self.leaves.as_mut())
    }

    /// Returns a state that was only borrowed.
    #[inline]
    pub fn put<S: StateOf<W>>(&mut self, state: S) {
        put_state(self.leaves.as_mut(), state);
    }
}

/// Runs an action that takes only its state. A large graph has many, and rustc checks a function
/// pointer and a free function faster than a closure bound and a method.
#[inline]
pub fn run_action<W: Workflow, S: StateOf<W>, T: Target<W>>(
    call: &mut Call<'_, W>,
    action: fn(S) -> T,
) -> ActionResult<W> {
    action(take_state(call.leaves.as_mut())).into_next()
}

/// A guard's answer.
pub type GuardResult = Result<(), GuardRejection>;

/// What a guard may return.
#[diagnostic::on_unimplemented(
    message = "a guard returns `bool` or `Result<(), Reason>`, not `{Self}`",
    note = "if this is an alias of a `Result` whose reason is not a string, write the `Result` out"
)]
pub trait IntoGuardResult: Sized {
    /// The answer of the guard `name`.
    fn into_guard_result(self, name: &'static str) -> GuardResult;

    /// The answer of its negation, `name`.
    #[inline]
    fn opposite(self, name: &'static str) -> GuardResult {
        self.into_guard_result(name)
            .is_err()
            .into_guard_result(name)
    }
}

impl IntoGuardResult for bool {
    #[inline]
    fn into_guard_result(self, name: &'static str) -> GuardResult {
        if self {
            Ok(())
        } else {
            Err(GuardRejection(name, None))
        }
    }
}

#[diagnostic::do_not_recommend]
impl<R: Into<Cow<'static, str>>> IntoGuardResult for Result<(), R> {
    fn into_guard_result(self, name: &'static str) -> GuardResult {
        self.map_err(|reason| GuardRejection(name, Some(reason.into())))
    }
}
