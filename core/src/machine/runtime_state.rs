//! What a snapshot holds besides its state and context.

use super::id_map::IdMap;
use super::table::{Ids, TimerId};
use super::time::Timestamp;

#[derive(PartialEq)]
pub(super) struct RuntimeState<W> {
    pub control: ControlState,
    pub history: HistoryMap<W>,
}

/// The value of each state with history that has been exited.
pub(super) type HistoryMap<W> = IdMap<HistoryValue<W>, 1>;

/// Timers, counters and effects. Each list is sorted, so equal values compare equal.
#[derive(Clone, PartialEq)]
pub(super) struct ControlState {
    /// The time of a machine in memory. The engine passes its own with each step.
    pub clock: Timestamp,
    /// The deadline of each timer that is set.
    pub timers: IdMap<Timestamp, 4>,
    /// How often each edge with a `max` has been taken.
    pub counts: IdMap<u32, 4>,
    /// The effects that have started and have no outcome.
    pub awaited: Ids,
    /// The effects of active states whose side effects have, or may have, happened.
    pub acted: Ids,
}

/// The configuration just before a state with history was exited.
#[derive(PartialEq)]
pub(super) struct HistoryValue<W> {
    pub state: W,
    pub acted: Ids,
}

impl ControlState {
    pub const EMPTY: Self = Self {
        clock: Timestamp::EPOCH,
        timers: IdMap::new(),
        counts: IdMap::new(),
        awaited: Ids::new(),
        acted: Ids::new(),
    };

    pub fn deadlines(&self) -> impl Iterator<Item = (TimerId, Timestamp)> {
        self.timers.iter().map(|(timer, &due)| (timer, due))
    }

    /// The timer that is due first.
    pub fn find_next_timer(&self) -> Option<(TimerId, Timestamp)> {
        self.deadlines().min_by_key(|&(_, due)| due)
    }

    /// Moves every deadline later by `delay`.
    #[cfg(feature = "engine")]
    pub fn postpone_timers(&mut self, delay: core::time::Duration) {
        self.timers = self.timers.map_values(|&due| due + delay);
    }
}

impl<W> From<ControlState> for RuntimeState<W> {
    fn from(control: ControlState) -> Self {
        let history = IdMap::new();
        Self { control, history }
    }
}

impl<W> Default for RuntimeState<W> {
    fn default() -> Self {
        ControlState::EMPTY.into()
    }
}

impl<W> RuntimeState<W> {
    /// Copies the history of `source`, whose states only `clone_state` can clone.
    pub fn copy_history(&mut self, source: &Self, clone_state: fn(&W) -> W) {
        self.history = (source.history).map_values(|value| value.clone_with(clone_state));
    }
}

impl<W> HistoryValue<W> {
    /// [`Clone::clone`] for a `W` that only `clone_state` can clone.
    pub fn clone_with(&self, clone_state: fn(&W) -> W) -> Self {
        Self {
            state: clone_state(&self.state),
            acted: self.acted.clone(),
        }
    }
}

/// Adds `id` to a sorted list.
pub(super) fn insert_id(list: &mut Ids, id: usize) {
    if let Err(index) = list.binary_search(&id) {
        list.insert(index, id);
    }
}

/// Removes `id` from a sorted list. Returns true if it was there.
pub(super) fn remove_id(list: &mut Ids, id: usize) -> bool {
    (list.binary_search(&id).map(|index| list.remove(index))).is_ok()
}
