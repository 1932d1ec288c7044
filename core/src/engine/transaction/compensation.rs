//! Tracks what a compensation would have to undo.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;

use super::state::RunTransaction;
use crate::data;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::format::checkpoint::CompensationEntry;
use crate::engine::format::encoding::pack;
use crate::engine::format::invocation::{
    CompensatedKeys, EffectInvocation, IdempotencyKeyRange, SpilledKeyRange, SpilledKeys,
};
use crate::machine::table::EffectId;
use crate::machine::{Outcome, Trace};
use crate::store::Chunk;

/// Entries are spilled once the checkpoint has this many, so that no step rewrites more.
const SPILL_THRESHOLD: usize = 32;

impl RunTransaction<'_> {
    /// Lists `invocation` for its effect's `undo` state, unless it definitely failed.
    pub fn add_compensation(
        &mut self,
        definition: &WorkflowDefinition,
        invocation: &EffectInvocation,
    ) {
        let effect = definition.find_effect(&invocation.effect_name);
        let Some(undo_state) = effect.and_then(|(_, row)| row.undo) else {
            return;
        };
        let entries = &mut self.run.checkpoint.compensations;
        entries.retain(|entry| entry.keys.id() != invocation.id);
        if let Some(result) = &invocation.result
            && let Ok(Outcome::<IgnoredAny, IgnoredAny>::Err(_)) = data::decode(result)
        {
            return;
        }
        let undo_state = definition.table.states[undo_state].name;
        // Undone entries were kept until now, for a compensation that is entered twice.
        entries.retain(|entry| !(entry.is_undone && entry.undo_state == undo_state));
        entries.push(CompensationEntry {
            effect_name: invocation.effect_name.clone(),
            undo_state: undo_state.into(),
            keys: CompensatedKeys::Inline(IdempotencyKeyRange {
                invocation_id: invocation.id,
                item_count: invocation.to_public_index(invocation.item_count),
            }),
            is_undone: false,
        });
    }

    /// Records how `invocation` ended, on each entry that it compensates for.
    pub fn mark_compensated(&mut self, invocation: &EffectInvocation, has_succeeded: bool) {
        for entry in &mut self.run.checkpoint.compensations {
            if invocation.compensated_keys.contains(&entry.keys) {
                entry.is_undone = has_succeeded;
            }
        }
    }

    /// Removes the entries of each effect that an edge in `trace` `settles`.
    pub fn clear_settled_compensations(&mut self, definition: &WorkflowDefinition, trace: &Trace) {
        self.run.checkpoint.compensations.retain(|entry| {
            let effect = definition.find_effect(&entry.effect_name);
            effect.is_none_or(|(_, row)| {
                !row.settled_by.iter().any(|edge| trace.edges.contains(edge))
            })
        });
    }

    /// What `effect` compensates for if it starts now.
    pub fn list_compensated_keys(
        &self,
        definition: &WorkflowDefinition,
        effect: EffectId,
    ) -> Vec<CompensatedKeys> {
        let undo_state = definition.effects[effect].enclosing_undo_state;
        let undo_state = undo_state.map(|state| definition.table.states[state].name);
        let entries = self.run.checkpoint.compensations.iter();
        entries
            .filter(|entry| Some(&*entry.undo_state) == undo_state)
            .map(|entry| entry.keys)
            .collect()
    }

    /// Moves the oldest entries' keys to chunks, which are read only when a compensation starts.
    pub fn spill_compensations(&mut self) {
        let checkpoint = &self.run.checkpoint;
        let entries = &checkpoint.compensations;
        if entries.len() < SPILL_THRESHOLD {
            return;
        }
        // A running compensation finds its entries by their keys, so those of its state stay.
        let listed_ids: BTreeSet<_> = (checkpoint.invocations.iter())
            .flat_map(|invocation| &invocation.compensated_keys)
            .map(CompensatedKeys::id)
            .collect();
        let mut blocked_states: BTreeSet<_> = (entries.iter())
            .filter(|entry| listed_ids.contains(&entry.keys.id()))
            .map(|entry| &entry.undo_state)
            .collect();
        let (mut batches, mut spilled_ids) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
        for entry in entries {
            // An open invocation may yet turn out to have failed, and later keys must follow its own.
            if checkpoint.find_invocation_index(entry.keys.id()).is_some() {
                blocked_states.insert(&entry.undo_state);
            }
            if let Some(range) = entry.keys.as_inline()
                && !blocked_states.contains(&entry.undo_state)
            {
                let class = (
                    entry.effect_name.clone(),
                    entry.undo_state.clone(),
                    entry.is_undone,
                );
                let position = (checkpoint.entry_count, spilled_ids.len() as u64);
                batches
                    .entry(class)
                    .or_default()
                    .push(SpilledKeyRange { position, range });
                spilled_ids.insert(range.invocation_id);
            }
        }
        if spilled_ids.len() < SPILL_THRESHOLD {
            return;
        }
        (self.run.checkpoint.compensations).retain(|entry| !spilled_ids.contains(&entry.keys.id()));
        for ((effect_name, undo_state, is_undone), ranges) in batches {
            let existing = self
                .run
                .checkpoint
                .compensations
                .extract_if(.., |entry| {
                    entry.keys.as_spilled().is_some()
                        && (&entry.effect_name, &entry.undo_state, entry.is_undone)
                            == (&effect_name, &undo_state, is_undone)
                })
                .next();
            let keys =
                self.append_key_chunk(existing.and_then(|entry| entry.keys.as_spilled()), &ranges);
            let entry = CompensationEntry {
                effect_name,
                undo_state,
                keys: CompensatedKeys::Spilled(keys),
                is_undone,
            };
            self.run.checkpoint.compensations.insert(0, entry);
        }
    }

    /// Appends `ranges` to `group`, or to a new group.
    fn append_key_chunk(
        &mut self,
        group: Option<SpilledKeys>,
        ranges: &[SpilledKeyRange],
    ) -> SpilledKeys {
        let mut keys = group.unwrap_or_else(|| SpilledKeys {
            group_id: self.allocate_id(),
            chunk_count: 0,
            range_count: 0,
        });
        self.writes.chunks.push(Chunk {
            group_id: keys.group_id,
            index: keys.chunk_count,
            bytes: pack(&ranges),
        });
        keys.chunk_count += 1;
        keys.range_count += ranges.len() as u64;
        keys
    }
}
