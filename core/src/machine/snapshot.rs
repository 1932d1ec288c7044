//! A machine as a value, and the functions that read it.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use super::call::extract_state;
use super::meta::Meta;
use super::runtime_state::{ControlState, RuntimeState};
use super::state::{BorrowState, StateOf};
use super::table::{EffectId, Ids, Kind, StateId, Table, TimerId};
use super::time::Timestamp;
use super::workflow::{Workflow, is_active_in, iter_leaves};

/// A machine whose state is known only at run time: its enum, context, history states, counts and
/// timers. It is `Clone`, `Serialize` and `Deserialize` if the enum and the context are.
///
/// ```
/// use staterail::{Snapshot, States, workflow};
///
/// #[derive(States, Clone, Debug, PartialEq)]
/// enum Door {
///     #[state(initial)] Closed,
///     Open,
/// }
/// use door::*;
///
/// #[workflow]
/// impl Door {
///     #[on] fn open(_: Closed) -> Open { Open }
///     #[on] fn close(_: Open) -> Closed { Closed }
/// }
///
/// let mut door = Snapshot::<Door>::start((), Closed)?;
/// door.step(DoorEvent::Open)?;
/// assert_eq!(door.state(), &Door::Open);
///
/// let refused = door.step(DoorEvent::Open).unwrap_err();
/// assert_eq!(refused.accepted(), ["close"]);
/// # Ok::<(), staterail::Refused>(())
/// ```
///
/// An action owns its state while it runs. If it panics, the snapshot is left without one, and
/// every later use panics too, as with a poisoned lock. The engine steps a copy, so a stored run
/// never is.
pub struct Snapshot<W: Workflow> {
    pub(super) state: Option<W>,
    pub(super) context: W::Context,
    /// Boxed on first use, so that a plain machine is as small as a hand-written one.
    pub(super) runtime_state: Option<Box<RuntimeState<W>>>,
}

/// Whether a machine can continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "MachineStatus")]
pub enum Progress {
    /// It waits for an event, a timer or an effect.
    Live,
    /// It is not in a final state, yet nothing can move it.
    Stuck,
    /// It is in a top-level `done` state.
    Done,
    /// It is in a top-level `failed` state.
    Failed,
}

impl<W: Workflow> Snapshot<W> {
    pub(super) const POISONED: &'static str = "an action of this snapshot panicked";

    /// The active state.
    ///
    /// # Panics
    /// If an action of this snapshot has panicked.
    #[inline]
    pub fn state(&self) -> &W {
        self.state.as_ref().expect(Self::POISONED)
    }

    /// The context.
    #[inline]
    pub fn context(&self) -> &W::Context {
        &self.context
    }

    /// The active state and the context.
    ///
    /// # Panics
    /// If an action of this snapshot has panicked.
    pub fn into_parts(self) -> (W, W::Context) {
        (self.state.expect(Self::POISONED), self.context)
    }

    /// Whether `S` is active.
    #[inline]
    #[must_use]
    pub fn is<S: StateOf<W>>(&self) -> bool {
        self.is_active(S::id())
    }

    /// A copy of the state `S`, if it is active.
    #[must_use]
    pub fn get<S: StateOf<W>>(&self) -> Option<S>
    where
        W: Clone,
    {
        if !self.is_active(S::id()) {
            return None;
        }
        extract_state(Some(self.state().clone()))
    }

    /// A reference to each field of the state `S`, if it is active.
    #[inline]
    #[must_use]
    pub fn get_ref<S: BorrowState<W>>(&self) -> Option<S::Ref<'_>> {
        if !self.is_active(S::id()) {
            return None;
        }
        S::borrow_from(self.state())
    }

    /// The paths of the active leaves, such as `Running.Searching`.
    #[must_use]
    pub fn states(&self) -> Vec<&'static str> {
        list_state_names(W::TABLE, &self.leaves())
    }

    /// The events that have an edge from the active states. A guard may still refuse them.
    #[must_use]
    pub fn accepted(&self) -> Vec<&'static str> {
        list_accepted_events(W::TABLE, &self.leaves())
    }

    /// The effects that have started and have no outcome yet.
    #[must_use]
    #[doc(alias = "pending_effects")]
    pub fn effects(&self) -> Vec<&'static str> {
        self.awaited()
            .iter()
            .map(|&effect| W::TABLE.effects[effect].name)
            .collect()
    }

    /// The timers that are set, each under the name of its action, with its deadline.
    pub fn timers(&self) -> impl Iterator<Item = (&'static str, Timestamp)> {
        self.deadlines()
            .map(|(timer, due)| (W::TABLE.timers[timer].name, due))
    }

    /// The time that [`advance`](Self::advance) last moved to.
    #[inline]
    pub fn now(&self) -> Timestamp {
        match &self.runtime_state {
            Some(runtime_state) => runtime_state.control.clock,
            None => Timestamp::EPOCH,
        }
    }

    /// Whether the machine can continue.
    pub fn progress(&self) -> Progress {
        match W::TABLE.states[self.state().top()].kind {
            Kind::Done => Progress::Done,
            Kind::Failed => Progress::Failed,
            _ if self.awaited().is_empty()
                && self.next_timer().is_none()
                && self.accepted().is_empty() =>
            {
                Progress::Stuck
            }
            _ => Progress::Live,
        }
    }

    #[inline]
    pub(super) fn meta(&self) -> Meta {
        Meta {
            now: self.now(),
            ..Meta::default()
        }
    }

    /// The active leaves in document order.
    pub(crate) fn leaves(&self) -> Ids {
        iter_leaves(self.state()).collect()
    }

    #[inline]
    pub(crate) fn is_active(&self, state: StateId) -> bool {
        is_active_in(self.state(), state)
    }

    pub(super) fn control(&self) -> &ControlState {
        match &self.runtime_state {
            Some(runtime_state) => &runtime_state.control,
            None => const { &ControlState::EMPTY },
        }
    }

    /// The effects that have started and have no outcome.
    pub(crate) fn awaited(&self) -> &[EffectId] {
        &self.control().awaited
    }

    pub(crate) fn deadlines(&self) -> impl Iterator<Item = (TimerId, Timestamp)> {
        self.control().deadlines()
    }

    /// Moves every deadline later by `delay`.
    #[cfg(feature = "engine")]
    pub(crate) fn postpone(&mut self, delay: core::time::Duration) {
        if let Some(runtime_state) = &mut self.runtime_state {
            runtime_state.control.postpone_timers(delay);
        }
    }

    /// The timer that is due first.
    pub(crate) fn next_timer(&self) -> Option<(TimerId, Timestamp)> {
        self.control().find_next_timer()
    }
}

fn list_state_names(table: &Table, states: &[StateId]) -> Vec<&'static str> {
    let names = states.iter().map(|&state| table.states[state].name);
    names.collect()
}

fn list_accepted_events(table: &Table, leaves: &[StateId]) -> Vec<&'static str> {
    let events = table.accepted(leaves);
    events.map(|event| table.events[event].name).collect()
}

/// [`Clone::clone`] for a `W` that only `clone_state` can clone.
pub(super) fn clone_runtime_state<W: Workflow>(
    source: &RuntimeState<W>,
    clone_state: fn(&W) -> W,
) -> RuntimeState<W> {
    let mut copy = RuntimeState::from(source.control.clone());
    if const { W::TABLE.has_history } {
        copy.copy_history(source, clone_state);
    }
    copy
}

impl<W: Workflow<Context: Clone> + Clone> Clone for Snapshot<W> {
    fn clone(&self) -> Self {
        let mut copy = Self {
            state: self.state.clone(),
            context: self.context.clone(),
            runtime_state: None,
        };
        if let Some(source) = &self.runtime_state {
            copy.runtime_state = Some(Box::new(clone_runtime_state(source, W::clone)));
        }
        copy
    }
}

impl<W: Workflow<Context: PartialEq> + PartialEq> PartialEq for Snapshot<W> {
    fn eq(&self, other: &Self) -> bool {
        let empty = RuntimeState::default();
        (
            &self.state,
            &self.context,
            self.runtime_state.as_deref().unwrap_or(&empty),
        ) == (
            &other.state,
            &other.context,
            other.runtime_state.as_deref().unwrap_or(&empty),
        )
    }
}

/// Shows the states' names and no data.
impl<W: Workflow> fmt::Debug for Snapshot<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let states = if self.state.is_some() {
            self.states()
        } else {
            Vec::new()
        };
        write!(f, "{}({})", W::TABLE.name, states.join(" + "))
    }
}
