//! One copy of a state for all items of a fan-out. The state may hold the list of them, so a copy
//! for each would take quadratic time.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::TypeId;

use super::io::SharedState;
use super::snapshot::Snapshot;
use super::state::StateOf;
use super::visitor::{AttemptInputs, Stored, active};
use super::workflow::miscompiled;

/// Like [`active`], but it may return the copy that an earlier item made.
#[must_use]
pub fn share_active<S, W>(inputs: &mut AttemptInputs<'_, W>) -> Arc<S>
where
    S: StateOf<W> + Send + Sync + 'static,
    W: Stored,
{
    let snapshot = inputs.snapshot;
    if let Some(states) = &mut inputs.shared_states {
        return get_or_copy_active(snapshot, states);
    }
    let copy_state = || Arc::new(active::<S, W>(snapshot)) as SharedState;
    let state = (inputs.expect_io().host).share_state(TypeId::of::<S>(), &copy_state);
    state.downcast().unwrap_or_else(|_| miscompiled())
}

/// Like [`active`], but it returns the copy in `states`, and adds one if there is none.
#[must_use]
pub fn get_or_copy_active<S, W>(snapshot: &Snapshot<W>, states: &mut Vec<SharedState>) -> Arc<S>
where
    S: StateOf<W> + Send + Sync + 'static,
    W: Stored,
{
    let earlier = states
        .iter()
        .find_map(|state| state.clone().downcast().ok());
    earlier.unwrap_or_else(|| {
        let state = Arc::new(active::<S, W>(snapshot));
        states.push(state.clone());
        state
    })
}
