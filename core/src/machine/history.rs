//! Recording and restoring history states, for the interpreter and the fast path.

use super::call::{Leaf, split_leaves};
use super::runtime_state::{HistoryMap, HistoryValue, RuntimeState};
use super::table::{Kind, StateId, TargetRef};
use super::target::{TargetSlots, TargetValue};
use super::workflow::{Workflow, miscompiled};

/// Clones the configuration in `leaves`, which must have an active state with history.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn clone_configuration<W: Workflow>(leaves: &mut [Leaf<W>]) -> W {
    let root = W::join(leaves).unwrap_or_else(|| miscompiled());
    let clone = root.clone_recorded();
    root.split(leaves);
    clone
}

/// Makes `configuration` the history of `state`. An earlier value is updated in place, which is much
/// faster than replacing it.
#[inline]
pub(super) fn record_history<W>(
    runtime_state: &mut RuntimeState<W>,
    state: StateId,
    configuration: W,
) {
    let (history, acted) = (&mut runtime_state.history, &runtime_state.control.acted);
    match history.get_mut(state) {
        Some(value) if value.acted.is_empty() && acted.is_empty() => value.state = configuration,
        _ => {
            let value = HistoryValue {
                state: configuration,
                acted: acted.clone(),
            };
            history.insert(state, value);
        }
    }
}

/// Adds to `targets` the states that the history `target_ref` stands for.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn resolve_history<W: Workflow>(
    history: &HistoryMap<W>,
    target_ref: TargetRef,
    targets: &mut TargetSlots<W>,
) {
    let (table, state) = (W::TABLE, target_ref.state());
    let mut add_target = |state, leaf_value| {
        let target_ref = TargetRef::State(state);
        TargetValue::<W> {
            target_ref,
            leaf_value,
        }
        .move_into(targets);
    };
    let Some(recorded) = history.get(state) else {
        return match table.states[state].kind {
            Kind::Compound(initial) => add_target(initial, None),
            _ => add_target(state, None),
        };
    };
    for leaf in split_leaves(Some(recorded.state.clone_recorded())) {
        if table.contains(state, leaf.id) {
            let child = table.find_child_toward(state, leaf.id);
            if child != leaf.id && target_ref == TargetRef::History(state) {
                add_target(child, None);
            } else {
                add_target(leaf.id, leaf.leaf_value);
            }
        }
    }
}
