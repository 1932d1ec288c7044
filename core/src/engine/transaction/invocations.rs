//! The start and the end of effect invocations.

use super::state::RunTransaction;
use super::step::blocks_exit;
use crate::engine::definition::input::Payload;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::format::encoding::pack;
use crate::engine::format::history::{AttemptStats, StoredAttemptResult, StoredEntry};
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::{EffectInvocation, EffectItem, ResultSource};
use crate::engine::run::FanOutInputs;
use crate::machine::Trace;
use crate::machine::table::{EffectId, EffectKind, Trigger};

impl RunTransaction<'_> {
    /// `items` is `None` unless the effect is a fan-out.
    pub fn start_invocation(
        &mut self,
        definition: &WorkflowDefinition,
        effect: EffectId,
        items: Option<Vec<Payload>>,
    ) {
        let invocation = EffectInvocation {
            item_count: items.as_ref().map_or(1, |items| items.len() as u32),
            item_group_id: items.map(|items| self.store_item_inputs(items)),
            id: self.allocate_id(),
            effect_name: definition.table.effects[effect].name.into(),
            updated_at: self.context.now,
            compensated_keys: self.list_compensated_keys(definition, effect),
            ..EffectInvocation::default()
        };
        // Its attempts wait until the run is read again.
        self.flags.needs_another_commit |= self.run.has_unread_keys(&invocation);
        self.run.checkpoint.invocations.push(invocation);
    }

    fn store_item_inputs(&mut self, items: Vec<Payload>) -> LocalId {
        let group_id = self.allocate_id();
        let inputs = items.into_iter().map(|item| {
            self.writes.attachments.new.extend(item.attachments.new);
            item.bytes
        });
        let inputs: Vec<_> = inputs.collect();
        self.writes.add_group(group_id, pack(&inputs));
        self.run
            .groups
            .item_inputs
            .insert(group_id, FanOutInputs::new(inputs));
        group_id
    }

    /// Removes the invocation whose outcome the step in `trace` takes.
    pub fn close_invocation(
        &mut self,
        definition: &WorkflowDefinition,
        id: LocalId,
        trace: &Trace,
    ) {
        self.unrecorded_successes
            .retain(|(other_id, _)| *other_id != id);
        let Some(index) = self.run.checkpoint.find_invocation_index(id) else {
            return;
        };
        let mut invocation = self.run.checkpoint.invocations.remove(index);
        let edge = trace
            .edges
            .first()
            .map(|&edge| &definition.table.edges[edge]);
        self.add_compensation(definition, &invocation);
        self.mark_compensated(
            &invocation,
            edge.is_some_and(|edge| matches!(edge.trigger, Trigger::Ok(_))),
        );
        // After an internal `unknown` edge, a late outcome or an operator can still complete it.
        if edge.is_some_and(|edge| {
            matches!(edge.trigger, Trigger::Unknown(_)) && edge.branches.is_empty()
        }) {
            invocation.unknown_edge_taken = true;
            self.run.checkpoint.invocations.insert(index, invocation);
        }
    }

    /// Removes the invocation of an effect whose state is exited.
    pub fn cancel_invocation(&mut self, definition: &WorkflowDefinition, effect_name: &str) {
        let invocations = &mut self.run.checkpoint.invocations;
        let Some(invocation) = invocations
            .extract_if(.., |other| other.effect_name == effect_name)
            .next()
        else {
            return;
        };
        if invocation.result.is_some() || blocks_exit(definition, &invocation) {
            self.add_compensation(definition, &invocation);
        }
        self.abandon_invocation(invocation);
    }

    /// Records all that is left of an invocation whose outcome no step will take.
    pub fn abandon_invocation(&mut self, invocation: EffectInvocation) {
        self.abandon_children(&invocation);
        self.record_abandoned_attempts(&invocation);
        let attempt_number = match invocation.result_source {
            ResultSource::LastAttempt => invocation.attempt_count,
            ResultSource::Attempt(number) => number,
            // The `Resolved` entry has the result, and no attempt produced it.
            ResultSource::Operator => return,
        };
        if let Some(result) = &invocation.result {
            let success = self
                .unrecorded_successes
                .extract_if(.., |(id, _)| *id == invocation.id)
                .next();
            let stats =
                success.map_or_else(|| AttemptStats::new(attempt_number), |(_, stats)| stats);
            self.append_attempt(
                &invocation,
                0,
                StoredAttemptResult::Unused(result.clone()),
                stats,
            );
        }
    }

    /// Appends an `Abandoned` entry for each attempt whose side effect may have happened.
    fn record_abandoned_attempts(&mut self, invocation: &EffectInvocation) {
        let definition = self.run.definition.as_ref();
        let effect =
            definition.and_then(|definition| definition.find_effect(&invocation.effect_name));
        if invocation.unknown_edge_taken
            || effect.is_some_and(|(_, row)| row.kind == EffectKind::Harmless)
        {
            return;
        }
        let batches = invocation.spilled_batches.iter();
        let spilled = batches.flat_map(|batch| self.run.get_spilled_items(batch.group_id));
        let attempts: Vec<_> = spilled
            .chain(&invocation.items)
            .flat_map(list_unsettled_attempts)
            .collect();
        for (index, number) in attempts {
            self.append_attempt(
                invocation,
                index,
                StoredAttemptResult::Abandoned,
                AttemptStats::new(number),
            );
        }
    }

    /// Appends the entries of the successes that no step has taken.
    pub fn record_remaining_successes(&mut self) {
        for (id, stats) in std::mem::take(&mut self.unrecorded_successes) {
            if let Some(index) = self.run.checkpoint.find_invocation_index(id) {
                let invocation = self.run.checkpoint.invocations[index].clone();
                self.append_attempt(&invocation, 0, StoredAttemptResult::Succeeded, stats);
            }
        }
    }

    fn append_attempt(
        &mut self,
        invocation: &EffectInvocation,
        item_index: u32,
        result: StoredAttemptResult,
        stats: AttemptStats,
    ) {
        self.append_entry(StoredEntry::Attempt {
            effect_name: invocation.effect_name.clone(),
            invocation_id: invocation.id,
            item_index: invocation.to_public_index(item_index),
            result,
            stats,
        });
    }

    /// Releases all that an ended run has open, and sends `outcome` to its parent.
    pub fn end_run(&mut self, outcome: Option<Payload>) {
        for invocation in std::mem::take(&mut self.run.checkpoint.invocations) {
            self.abandon_invocation(invocation);
        }
        for held in std::mem::take(&mut self.run.checkpoint.held_events) {
            self.refuse_held_event(held, &self.run.build_ended_error());
        }
        self.run.checkpoint.compensations.clear();
        if let Some(outcome) = outcome {
            self.notify_parent(&outcome);
        }
    }
}

/// The item's index with the number of each attempt that is in doubt or still running.
fn list_unsettled_attempts(item: &EffectItem) -> impl Iterator<Item = (u32, u32)> {
    let in_doubt = item.in_doubt_attempts.iter().map(|&(number, _)| number);
    let running = item.is_claimed().then_some(item.attempt_count);
    in_doubt.chain(running).map(|number| (item.index, number))
}
