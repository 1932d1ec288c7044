//! Where a step keeps each active leaf. `machine/slots.rs` describes the layout.

use std::ops::Range;

use super::{Chart, Kind, ROOT, StateId};

pub struct SlotLayout {
    /// The most leaves that can be active at once.
    pub slot_count: usize,
    /// For each state, the slot of its first active leaf.
    pub first_slots: Vec<usize>,
    /// For each state, the most leaves that can be active in it.
    widths: Vec<usize>,
}

impl SlotLayout {
    pub fn new(chart: &Chart) -> Self {
        let mut widths = vec![1; chart.states.len()];
        for (id, state) in chart.states.iter().enumerate().rev() {
            let children = state.children.iter().map(|&child| widths[child]);
            widths[id] = match state.kind {
                Kind::Parallel => children.sum(),
                _ => children.max().unwrap_or(1),
            };
        }
        let mut first_slots = vec![0; chart.states.len()];
        for (id, state) in chart.states.iter().enumerate() {
            let mut slot = first_slots[id];
            for &child in &state.children {
                first_slots[child] = slot;
                if state.kind == Kind::Parallel {
                    slot += widths[child];
                }
            }
        }
        Self {
            slot_count: widths[ROOT],
            first_slots,
            widths,
        }
    }

    pub fn get_slots(&self, state: StateId) -> Range<usize> {
        self.first_slots[state]..self.first_slots[state] + self.widths[state]
    }

    /// At `state * slot_count + slot`, the leaf that a transition from the root to that state puts in
    /// that slot, or `ROOT`.
    pub fn compute_default_leaves(&self, chart: &Chart) -> Vec<StateId> {
        let mut leaves = Vec::new();
        for (id, state) in chart.states.iter().enumerate() {
            match id {
                ROOT => leaves.resize(self.slot_count, ROOT),
                _ => leaves.extend_from_within(
                    state.parent * self.slot_count..(state.parent + 1) * self.slot_count,
                ),
            }
            let row = &mut leaves[id * self.slot_count..];
            if chart.states[state.parent].kind != Kind::Parallel {
                row[self.get_slots(state.parent)].fill(ROOT);
                self.write_initial_leaves(chart, id, row);
            }
        }
        leaves
    }

    fn write_initial_leaves(&self, chart: &Chart, id: StateId, row: &mut [StateId]) {
        match chart.states[id].kind {
            Kind::Compound(initial) => self.write_initial_leaves(chart, initial, row),
            Kind::Parallel => (chart.states[id].children.iter())
                .for_each(|&region| self.write_initial_leaves(chart, region, row)),
            Kind::Leaf | Kind::Done | Kind::Failed => row[self.first_slots[id]] = id,
        }
    }
}
