//! Attempts of effects: claimed, completed or orphaned.

use bytes::Bytes;

use super::command::HeartbeatRequest;
use super::input::{AttemptCompletion, EffectRoute, Isolation, PermitAllocator};
use super::isolation::drop_large_outcome;
use super::output::AttemptIds;
use super::retry::record_failure;
use super::state::{ItemPosition, RunTransaction};
use super::step::blocks_exit;
use super::usage::build_orphan_completion;
use crate::data::read_variant_name;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Park;
use crate::engine::format::history::{AttemptStats, StoredAttemptResult, StoredCrash, StoredEntry};
use crate::engine::format::invocation::{AttemptId, EffectInvocation, ItemStatus, ResultSource};
use crate::machine::CancelReason;
use crate::machine::table::{EffectRow, Retry};
use crate::store::{Chunk, Millis};

impl RunTransaction<'_> {
    pub fn handle_completions(
        &mut self,
        completions: &[AttemptCompletion],
        isolation: Isolation<'_>,
    ) {
        for completion in completions {
            let payload = completion.result.payload();
            match payload.map(|payload| self.rows.check_references(&payload.attachments)) {
                Some(Err(error)) => self.handle_completion(&AttemptCompletion {
                    result: AttemptResult::Unstorable(error.to_string()),
                    ..completion.clone()
                }),
                _ => self.handle_completion(&drop_large_outcome(completion, isolation)),
            }
        }
    }

    /// Records the end of an attempt, under whichever lease it was claimed.
    fn handle_completion(&mut self, completion: &AttemptCompletion) {
        let AttemptCompletion { id, result, .. } = completion;
        // The row is missing if the run was migrated meanwhile. Then only an outcome is recorded.
        let definition = self.run.definition.as_ref();
        let policy = definition.and_then(|definition| {
            let (effect, row) = definition.find_effect(&completion.effect_name)?;
            Some((row, definition.effects[effect].settings.retry))
        });
        let row = policy.map(|(row, _)| row);
        let stats = self.charge_attempt(completion);
        match result.payload() {
            Some(payload) => self.writes.attachments.merge(payload.attachments.clone()),
            None if row.is_none() => return,
            None => {}
        }
        self.writes.attachments.merge(stats.attachments.clone());

        let position = row.and_then(|_| self.find_open_item(id.invocation_id, id.item_index));
        self.record_completion(
            completion,
            stats,
            row.is_some_and(|row| row.each),
            position.is_some(),
        );
        if let Some(((row, retry), position)) = policy.zip(position) {
            self.update_item(row, retry, position, completion);
        }
    }

    /// A former owner's heartbeat changes nothing, since its attempt was counted as crashed before.
    pub fn handle_heartbeat(&mut self, HeartbeatRequest { id, heartbeat }: &HeartbeatRequest) {
        let checkpoint = &mut self.run.checkpoint;
        if let Some(index) = checkpoint.find_invocation_index(id.invocation_id)
            && let items = &mut checkpoint.invocations[index].items
            && let Some(item) = items.iter_mut().find(|item| item.index == id.item_index)
            && item.attempt_count == id.attempt_number
            && self.worker_id.map(ItemStatus::Claimed).as_ref() == Some(&item.status)
        {
            item.heartbeat = Some(heartbeat.clone());
        }
    }

    fn record_completion(
        &mut self,
        completion: &AttemptCompletion,
        stats: AttemptStats,
        is_fan_out: bool,
        is_open: bool,
    ) {
        let id = completion.id;
        let result = match &completion.result {
            AttemptResult::Succeeded(payload) if !is_open => {
                StoredAttemptResult::Unused(payload.bytes.clone())
            }
            AttemptResult::Succeeded(_) if is_fan_out => StoredAttemptResult::Succeeded,
            AttemptResult::Succeeded(_) => {
                return self.unrecorded_successes.push((id.invocation_id, stats));
            }
            AttemptResult::Failed(payload, _) | AttemptResult::Uncertain(payload, _) => {
                StoredAttemptResult::Failed(payload.bytes.clone())
            }
            AttemptResult::TimedOut => StoredAttemptResult::TimedOut,
            AttemptResult::Crashed => StoredAttemptResult::Crashed,
            AttemptResult::Cancelled | AttemptResult::Stopped(_) => StoredAttemptResult::Cancelled,
            AttemptResult::Unstorable(reason) => StoredAttemptResult::Unstorable(reason.clone()),
            // The termination has recorded it as abandoned, so only its usage and notes are new.
            AttemptResult::Terminated if stats.usage.total() == 0 && stats.notes.is_empty() => {
                return;
            }
            AttemptResult::Terminated => StoredAttemptResult::Abandoned,
        };
        self.append_entry(StoredEntry::Attempt {
            effect_name: completion.effect_name.clone(),
            invocation_id: id.invocation_id,
            item_index: is_fan_out.then_some(id.item_index),
            result,
            stats,
        });
    }

    fn update_item(
        &mut self,
        row: &EffectRow,
        retry: Option<Retry>,
        position: ItemPosition,
        completion: &AttemptCompletion,
    ) {
        let (now, attempt_number) = (self.context.now, completion.id.attempt_number);
        let invocation = &mut self.run.checkpoint.invocations[position.invocation];
        let item = &mut invocation.items[position.item];
        let is_last_attempt = item.attempt_count == attempt_number;
        let outcome = match &completion.result {
            AttemptResult::Succeeded(payload) => Some(payload.bytes.clone()),
            result if is_last_attempt && item.is_claimed() => {
                (invocation.updated_at, item.claimed_at) = (now, None);
                invocation.is_cancelled |=
                    matches!(result, AttemptResult::Stopped(CancelReason::Exit));
                item.heartbeat = completion.heartbeat.clone().or(item.heartbeat.take());
                let outcome = record_failure(item, row, retry, result, now, self.context.rng);
                if item.is_stalled() {
                    // An operator who has not seen this item must not resolve or retry it.
                    self.run.checkpoint.passive_entry_count = 0;
                }
                outcome
            }
            // An attempt that was counted as crashed turns out not to have acted.
            AttemptResult::Failed(payload, _) => {
                item.in_doubt_attempts
                    .retain(|&(number, _)| number != attempt_number);
                let is_cleared = item.in_doubt_attempts.is_empty()
                    && matches!(item.status, ItemStatus::InDoubt(_));
                is_cleared.then(|| payload.bytes.clone())
            }
            _ => None,
        };
        let source = if is_last_attempt {
            ResultSource::LastAttempt
        } else {
            ResultSource::Attempt(attempt_number)
        };
        if let Some(outcome) = outcome {
            self.complete_item(position, outcome, source);
        }
    }

    /// Gives an item its outcome, and unparks the run if it was parked for that effect.
    pub fn complete_item(&mut self, position: ItemPosition, outcome: Bytes, source: ResultSource) {
        let invocation = &mut self.run.checkpoint.invocations[position.invocation];
        let item = invocation.items.remove(position.item);
        if !invocation.is_fan_out() {
            invocation.result_source = source;
        }
        self.store_result(position.invocation, item.index, outcome, self.context.now);
        let checkpoint = &self.run.checkpoint;
        if let Some(Park::InDoubt { effect, .. } | Park::Unstorable { effect, .. }) =
            checkpoint.park_reason()
            && *effect == checkpoint.invocations[position.invocation].effect_name
        {
            self.unpark();
        }
    }

    pub fn store_result(
        &mut self,
        invocation_index: usize,
        item_index: u32,
        result: Bytes,
        ended_at: Millis,
    ) {
        let invocation = &mut self.run.checkpoint.invocations[invocation_index];
        invocation.completed_count += 1;
        invocation.updated_at = invocation.updated_at.max(ended_at);
        invocation.result_byte_count += result.len() as u64;
        invocation.unknown_edge_taken &= !invocation.is_complete();
        if invocation.is_fan_out() {
            let has_failed = read_variant_name(&result) == Some("err");
            invocation.failed_count = invocation.failed_count.saturating_add(has_failed.into());
            self.writes.chunks.push(Chunk {
                group_id: invocation.id,
                index: item_index,
                bytes: result.into(),
            });
        } else {
            invocation.result = Some(result);
        }
    }

    /// Counts as crashed each attempt that no worker is running, and charges what it had reserved.
    pub fn fail_orphaned_attempts(&mut self, is_running_locally: &dyn Fn(AttemptId) -> bool) {
        let (checkpoint, owner) = (&self.run.checkpoint, self.run.metadata.owner);
        let is_orphan =
            |id, claimant| Some(claimant) != owner || self.is_owner() && !is_running_locally(id);
        let mut orphans: Vec<_> = (checkpoint.usage_reservations.iter())
            .filter(|reservation| is_orphan(reservation.id, reservation.worker_id))
            .map(build_orphan_completion)
            .collect();
        let reserved_count = orphans.len();
        for (invocation, item) in checkpoint.items() {
            let id = AttemptId::new(invocation, item);
            if matches!(item.status, ItemStatus::Claimed(claimant) if is_orphan(id, claimant))
                && !orphans[..reserved_count].iter().any(|other| other.id == id)
            {
                orphans.push(AttemptCompletion {
                    id,
                    effect_name: invocation.effect_name.clone(),
                    result: AttemptResult::Crashed,
                    stats: AttemptStats::new(id.attempt_number),
                    reserved_token_count: 0,
                    heartbeat: None,
                });
            }
        }
        for orphan in &mut orphans {
            let mut items = checkpoint.items();
            let item =
                items.find(|(invocation, item)| AttemptId::new(invocation, item) == orphan.id);
            let claimed_at = item.and_then(|(_, item)| item.claimed_at);
            orphan.stats.crash = Some(StoredCrash::WorkerLost(claimed_at));
        }
        self.handle_completions(&orphans, Isolation::None);
    }

    /// The row of `invocation`, if it takes `route` and may start an attempt or a child run now.
    pub fn get_startable_row(
        &self,
        definition: &WorkflowDefinition,
        invocation: &EffectInvocation,
        route: EffectRoute,
    ) -> Option<&'static EffectRow> {
        let (effect, row) = definition.find_effect(&invocation.effect_name)?;
        let is_startable = self.context.router.route_effect(&definition.version, row) == route
            && self.run.get_input_snapshot(invocation).decoded.is_ok()
            && !self.flags.has_overdue_steps
            && !self.run.has_unread_keys(invocation)
            && !self.is_start_delayed(definition.table.states[row.state].name)
            && (!self.is_exit_waiting(effect)
                || !invocation.is_cancelled && blocks_exit(definition, invocation));
        is_startable.then_some(row)
    }

    /// Claims each attempt that is due and for which `acquire_permit` succeeds.
    pub fn claim_attempts(&mut self, acquire_permit: &mut PermitAllocator<'_>) -> AttemptIds {
        let mut claimed = AttemptIds::new();
        let may_own = self.run.metadata.owner.is_none() || self.is_owner();
        let worker_id = self
            .worker_id
            .filter(|_| may_own && !self.context.is_draining);
        let (Some(definition), Some(worker_id)) = (self.get_runnable_definition(), worker_id)
        else {
            return claimed;
        };
        self.flags.claim_attempted = true;
        for index in 0..self.run.checkpoint.invocations.len() {
            let invocation = &self.run.checkpoint.invocations[index];
            let Some(row) = self.get_startable_row(&definition, invocation, EffectRoute::Attempts)
            else {
                continue;
            };
            let mut capacity = self.count_free_item_capacity(invocation);
            let invocation = &mut self.run.checkpoint.invocations[index];
            let partition = invocation
                .placement
                .as_ref()
                .and_then(|placement| placement.partition.as_deref());
            for item in &mut invocation.items {
                let is_due = matches!(item.status, ItemStatus::Pending(due_at) if due_at <= self.context.now);
                if is_due && capacity > 0 && acquire_permit(row.queue, partition) {
                    invocation.is_cancelled = false;
                    capacity -= 1;
                    item.attempt_count += 1;
                    item.status = ItemStatus::Claimed(worker_id);
                    item.claimed_at = Some(self.context.now);
                    invocation.attempt_count = invocation.attempt_count.max(item.attempt_count);
                    claimed.push(AttemptId {
                        invocation_id: invocation.id,
                        item_index: item.index,
                        attempt_number: item.attempt_count,
                    });
                }
            }
        }
        claimed
    }

    /// How many more attempts of `invocation` may run at once.
    pub fn count_free_item_capacity(&self, invocation: &EffectInvocation) -> usize {
        let running_count = invocation.count_running_attempts();
        self.context
            .fan_out_concurrency
            .saturating_sub(running_count)
    }
}
