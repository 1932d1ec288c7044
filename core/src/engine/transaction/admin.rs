//! An operator's commands: resolve, retry and terminate.

use super::command::{AdminCommand, AdminRequest, Resolution};
use super::state::{ItemPosition, RunTransaction};
use crate::data::DataError;
use crate::engine::definition::input::Payload;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::StopReason;
use crate::engine::format::history::{RequestMetadata, StoredEntry};
use crate::engine::format::ids::{compute_idempotency_key, parse_item_index};
use crate::engine::format::invocation::{EffectInvocation, EffectItem, ResultSource};
use crate::machine::{Failure, Outcome};
use crate::store::Status;

impl RunTransaction<'_> {
    pub fn handle_admin_request(&mut self, request: &AdminRequest) -> Result<(), Error> {
        let AdminRequest {
            command,
            seen_seq,
            sender,
        } = request;
        if let AdminCommand::Retry { reason } = command
            && seen_seq.is_none()
            && !self.has_stalled_item()
            && std::mem::take(&mut self.run.checkpoint.is_resumed)
        {
            // A compatible build has already done what the operator asks for.
            self.append_entry(build_retry_entry(sender, reason.as_deref()));
            return Ok(());
        }
        if !self.run.is_live() {
            return Err(self.run.build_ended_error());
        }
        self.validate_seen_seq(*seen_seq)?;
        match command {
            AdminCommand::Resolve { effect, resolution } => {
                self.resolve(effect, resolution, sender)?
            }
            AdminCommand::Retry { reason } => self.retry(sender, reason.as_deref())?,
            AdminCommand::Terminate { reason } => self.terminate(sender.clone(), reason.clone()),
            #[cfg(feature = "testing")]
            AdminCommand::InjectOutcome {
                effect_name,
                outcome,
            } => self.inject_outcome(effect_name, outcome),
        }
        Ok(())
    }

    /// Completes each stalled item of the effect `target`, or the one whose idempotency key it is.
    fn resolve(
        &mut self,
        target: &str,
        resolution: &Resolution,
        sender: &RequestMetadata,
    ) -> Result<(), Error> {
        let (run, item_index) = (&self.run, parse_item_index(target));
        let is_target = |invocation: &EffectInvocation| {
            invocation.effect_name == target
                || invocation.is_fan_out() == item_index.is_some()
                    && compute_idempotency_key(&run.id, run.number, invocation.id, item_index)
                        == target
        };
        let is_selected = |item: &EffectItem| {
            item.is_stalled() && item_index.is_none_or(|index| index == item.index)
        };
        let find_batch = |transaction: &Self, index: usize| {
            let run = &transaction.run;
            let mut batches = run.checkpoint.invocations[index].spilled_batches.iter();
            batches.position(|batch| {
                !batch.is_retried
                    && run
                        .get_spilled_items(batch.group_id)
                        .iter()
                        .any(is_selected)
            })
        };
        let index = run
            .checkpoint
            .invocations
            .iter()
            .position(is_target)
            .filter(|&index| {
                run.checkpoint.invocations[index]
                    .items
                    .iter()
                    .any(is_selected)
                    || find_batch(self, index).is_some()
            });
        let Some(index) = index else {
            return Err(self.build_not_applicable_error(format!("no effect {target:?} in doubt")));
        };

        let outcome = self.encode_resolution(index, resolution)?;
        self.rows.check_references(&outcome.attachments)?;
        self.writes.attachments.merge(outcome.attachments);
        loop {
            let invocation = &self.run.checkpoint.invocations[index];
            let Some(item) = invocation.items.iter().position(is_selected) else {
                match find_batch(self, index) {
                    Some(batch) => self.restore_batch(index, batch),
                    None => return Ok(()),
                }
                continue;
            };
            self.append_entry(StoredEntry::Resolved {
                effect_name: invocation.effect_name.clone(),
                invocation_id: invocation.id,
                item_index: invocation.to_public_index(invocation.items[item].index),
                result: outcome.bytes.clone(),
                sender: sender.clone(),
            });
            let position = ItemPosition {
                invocation: index,
                item,
            };
            self.complete_item(position, outcome.bytes.clone(), ResultSource::Operator);
        }
    }

    fn encode_resolution(
        &self,
        invocation_index: usize,
        resolution: &Resolution,
    ) -> Result<Payload, Error> {
        let value = match resolution {
            Resolution::Succeeded(value) => value,
            Resolution::Failed(reason) => return Ok(encode_operator_failure(reason)),
        };
        let definition = self.run.require_definition()?;
        let name = &self.run.checkpoint.invocations[invocation_index].effect_name;
        let (effect, _) = definition.find_effect(name).ok_or(DataError::Damaged)?;
        catch_user_panic(|| {
            let encoded = definition.effects[effect]
                .code
                .encode_json_success(value, self.context.keys);
            encoded.map_err(|error| {
                Error::invalid(
                    "the result",
                    format!("does not fit the effect `{name}`: {error}"),
                )
            })
        })
    }

    fn retry(&mut self, sender: &RequestMetadata, reason: Option<&str>) -> Result<(), Error> {
        if self.run.checkpoint.park_reason().is_none() && !self.has_stalled_item() {
            let reason = "nothing to retry: it is not parked, and no effect is in doubt";
            return Err(self.build_not_applicable_error(reason.to_owned()));
        }
        let checkpoint = &mut self.run.checkpoint;
        let repeats_effects = checkpoint
            .park_reason()
            .is_none_or(Park::is_caused_by_effect);
        for invocation in checkpoint
            .invocations
            .iter_mut()
            .filter(|_| repeats_effects)
        {
            invocation.unknown_edge_taken = false;
            for item in invocation.items.iter_mut().filter(|item| item.is_stalled()) {
                item.retry(self.context.now);
            }
            for batch in &mut invocation.spilled_batches {
                batch.is_retried = true;
            }
        }
        self.unpark();
        self.append_entry(build_retry_entry(sender, reason));
        self.check_compatibility(false);
        Ok(())
    }

    fn has_stalled_item(&self) -> bool {
        self.run.checkpoint.invocations.iter().any(|invocation| {
            invocation.items.iter().any(EffectItem::is_stalled)
                || invocation
                    .spilled_batches
                    .iter()
                    .any(|batch| !batch.is_retried)
        })
    }

    pub fn terminate(&mut self, sender: RequestMetadata, reason: String) {
        self.run.metadata.status = Status::Terminated;
        self.run.checkpoint.stop_reason = Some(StopReason::Terminated);
        self.end_run(Some(encode_operator_failure(&reason)));
        self.append_entry(StoredEntry::Terminated { sender, reason });
    }

    /// Ends an effect that has made no attempt, as a whole.
    #[cfg(feature = "testing")]
    fn inject_outcome(
        &mut self,
        effect_name: &str,
        outcome: &Result<Payload, crate::machine::Doubt>,
    ) {
        use crate::engine::format::invocation::ItemStatus;

        let mut invocations = self.run.checkpoint.invocations.iter_mut();
        let Some(invocation) = invocations.find(|other| other.effect_name == effect_name) else {
            return;
        };
        (invocation.opened_count, invocation.attempt_count) = (invocation.item_count, 1);
        (invocation.updated_at, invocation.unknown_edge_taken) = (self.context.now, false);
        invocation.items.clear();
        match outcome {
            Ok(payload) => {
                invocation.completed_count = invocation.item_count;
                invocation.result = Some(payload.bytes.clone());
                self.writes.attachments.merge(payload.attachments.clone());
            }
            &Err(doubt) => invocation.items.push(EffectItem {
                attempt_count: 1,
                in_doubt_attempts: vec![(1, doubt)],
                status: ItemStatus::InDoubt(doubt),
                ..EffectItem::new(0, 0)
            }),
        }
    }

    pub fn build_not_applicable_error(&self, lacks: String) -> Error {
        let run = self.run.id.clone();
        Error::NothingToDo { run, lacks }
    }
}

fn build_retry_entry(sender: &RequestMetadata, reason: Option<&str>) -> StoredEntry {
    let sender = sender.clone();
    match reason.map(str::to_owned) {
        Some(reason) => StoredEntry::RetriedWithReason { sender, reason },
        None => StoredEntry::Retried(sender),
    }
}

fn encode_operator_failure(reason: &str) -> Payload {
    Payload::from_untyped_outcome(&Outcome::Err(Failure::Operator(reason.to_owned())))
}
