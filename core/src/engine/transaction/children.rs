//! Child runs: started by their parent, and stopped when it no longer waits for them.

use std::sync::Arc;

use serde_json::Value;

use super::events::EventDisposition;
use super::input::{EffectRoute, TARGET_TRANSACTION_BYTES, TransactionContext};
use super::output::TransactionOutput;
use super::state::RunTransaction;
use super::step::blocks_exit;
use crate::data::DataError;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::HeldRequest;
use crate::engine::format::history::{RequestMetadata, StoredEvent, StoredInput};
use crate::engine::format::ids::{format_child_id, format_named_child_id, generate_dedup_key};
use crate::engine::format::invocation::EffectInvocation;
use crate::engine::format::messages::ParentRef;
use crate::lock::lock;
use crate::machine::table::ROOT;
use crate::store::{Millis, RunId};

const MAX_CHILDREN_PER_COMMIT: usize = 256;
/// The most ancestors of a run. It stops a workflow that is its own child without end.
const MAX_CHILD_DEPTH: u32 = 1000;
/// A child whose ID is in use is tried again after as long as it has waited, within these bounds.
/// The end of an earlier child of the same run also wakes the parent.
const MIN_CHILD_RETRY_MS: Millis = 1000;
const MAX_CHILD_RETRY_MS: Millis = 60_000;
/// A child that has this event, with no fields, is sent it when its parent no longer waits.
const CANCEL_EVENT: &str = "cancel";

impl RunTransaction<'_> {
    pub fn start_children(&mut self) {
        let Some(definition) = self.get_runnable_definition() else {
            return;
        };
        let mut byte_count = 0;
        for index in 0..self.run.checkpoint.invocations.len() {
            while let invocation = &self.run.checkpoint.invocations[index]
                && invocation.opened_count < invocation.item_count
                && let Some(row) =
                    self.get_startable_row(&definition, invocation, EffectRoute::ChildRuns)
            {
                if self.writes.children.len() >= MAX_CHILDREN_PER_COMMIT
                    || byte_count >= TARGET_TRANSACTION_BYTES
                {
                    self.flags.needs_another_commit = true;
                    return;
                }
                let (child, is_named) = match self.create_child(&definition, invocation) {
                    Ok(Some(created)) => created,
                    Ok(None) => {
                        let now = self.context.now;
                        let waited_ms = now.saturating_sub(invocation.updated_at);
                        let delay_ms = waited_ms.clamp(MIN_CHILD_RETRY_MS, MAX_CHILD_RETRY_MS);
                        self.flags.child_retry_at = Some(now + delay_ms);
                        break;
                    }
                    Err(error) => return self.park_on_error(row.name.into(), Err(error)),
                };
                let change = child.change.map_or_default(Arc::unwrap_or_clone);
                byte_count += change.byte_count();
                self.writes.children.extend(change.runs);
                self.writes.messages.extend(change.messages);
                self.steps.extend(child.steps);
                let invocation = &mut self.run.checkpoint.invocations[index];
                invocation.opened_count += 1;
                invocation.attempt_count = 1;
                invocation.has_named_children |= is_named;
            }
        }
    }

    /// Creates the child run for the next item of `invocation`, and tells whether it is named.
    /// Returns `None` while an earlier run has its ID.
    fn create_child(
        &self,
        definition: &WorkflowDefinition,
        invocation: &EffectInvocation,
    ) -> Result<Option<(TransactionOutput, bool)>, Error> {
        let (run, item_index) = (&self.run, invocation.opened_count);
        let depth = run
            .checkpoint
            .parent
            .map_or(0, |_| run.checkpoint.parent_depth.saturating_add(1));
        if depth >= MAX_CHILD_DEPTH {
            let reason = format!("would be nested more than {MAX_CHILD_DEPTH} levels deep");
            return Err(Error::invalid("the child run", reason));
        }
        let (effect, _) = definition
            .find_effect(&invocation.effect_name)
            .ok_or(DataError::Damaged)?;
        let effect = &definition.effects[effect];
        let child_definition = effect.child_definition().ok_or(DataError::Damaged)?;
        let snapshot = run.get_input_snapshot(invocation).get()?;
        let item = run
            .get_item_input(invocation, item_index)
            .map(AsRef::as_ref);
        let inputs = run.get_fan_out_inputs(invocation);
        let (input, name) = catch_user_panic(|| {
            let mut shared_states = inputs.map(|inputs| lock(&inputs.shared_states));
            let mut unshared_states = Vec::new();
            let states = shared_states.as_deref_mut().unwrap_or(&mut unshared_states);
            Ok(effect.code.encode_child_start(snapshot, item, states)?)
        })?;

        let child_id = RunId::from(match &name {
            Some(name) => format_named_child_id(&run.id, name)?,
            None => format_child_id(&run.id, run.number, invocation.id, item_index),
        });
        if name.is_some() && !self.is_child_id_free(&child_id, invocation)? {
            return Ok(None);
        }
        let context = TransactionContext {
            worker: None,
            ..self.context
        };
        let mut child = Self::start_with(
            context,
            self.rows,
            &child_id,
            child_definition,
            &input,
            None,
            |child| {
                child.parent_id = Some(run.id.clone());
                child.checkpoint.parent_depth = depth;
                child.checkpoint.parent = Some(ParentRef {
                    run_number: run.number,
                    invocation_id: invocation.id,
                    item_index,
                });
            },
        )?;
        // Its further steps and children are left to a worker, so that this commit stays small.
        child.flags.needs_another_commit = true;
        Ok(Some((child.finish(Default::default()), name.is_some())))
    }

    /// Fails if waiting cannot free the ID, because a sibling has it.
    fn is_child_id_free(&self, id: &RunId, invocation: &EffectInvocation) -> Result<bool, Error> {
        let holder = self.rows.taken_child_ids.get(id);
        let is_sibling = holder.copied().flatten().is_some_and(|parent| {
            (parent.run_number, parent.invocation_id) == (self.run.number, invocation.id)
                && parent.item_index != invocation.opened_count
        });
        if is_sibling || self.writes.children.iter().any(|child| child.id == *id) {
            let reason = format!("`{id}` is given to two children: each needs its own name");
            return Err(Error::invalid("the ID", reason));
        }
        Ok(holder.is_none())
    }

    /// Stops a run that its parent has abandoned: by its `cancel` event if it accepts one, and
    /// otherwise by termination once no effect blocks an exit. If that would skip a compensation,
    /// the run is parked instead. Returns false if it has to wait.
    pub fn stop_for_parent(&mut self, definition: &WorkflowDefinition) -> bool {
        let sender = RequestMetadata {
            name: self.run.parent_id.as_deref().map(str::to_owned),
            dedup_key: None,
            nonce: self.context.rng.generate_nonce(),
        };
        if let Some(is_delivered) = self.send_cancel_event(definition, &sender) {
            self.run.checkpoint.is_abandoned = !is_delivered;
            return is_delivered;
        }
        let checkpoint = &mut self.run.checkpoint;
        if checkpoint
            .invocations
            .iter()
            .any(|invocation| blocks_exit(definition, invocation))
        {
            return false;
        }
        if let Some(entry) = checkpoint
            .compensations
            .iter()
            .find(|entry| !entry.is_undone)
        {
            let effect = entry.effect_name.clone();
            checkpoint.is_abandoned = false;
            self.park(Park::Abandoned { effect });
        } else {
            self.terminate(sender, "its parent no longer waits for it".to_owned());
        }
        true
    }

    /// Returns whether the event was applied or deferred, or `None` if the run does not accept it.
    fn send_cancel_event(
        &mut self,
        definition: &WorkflowDefinition,
        sender: &RequestMetadata,
    ) -> Option<bool> {
        let row = definition
            .find_event(CANCEL_EVENT)
            .filter(|row| row.fields.is_empty())?;
        let input = definition
            .encode_json_event(row, &Value::Null, self.context.keys)
            .ok()?;
        let event = StoredEvent {
            name: CANCEL_EVENT.into(),
            value: input.payload.bytes,
            sender: sender.clone(),
        };
        let result = match self.classify_event(definition, &event, ROOT, None).ok()? {
            EventDisposition::Blocked => return Some(false),
            EventDisposition::Apply(step) => self.apply_step(step, StoredInput::Event(event)),
            EventDisposition::Deferred => self.hold_event(HeldRequest {
                event,
                version: definition.version.numbers(),
                dedup_key: generate_dedup_key(sender.nonce),
                request_digest: input.digest.stored(),
                received_at: self.context.now,
                target: None,
                is_deferred: true,
                is_pinned: false,
            }),
        };
        result.is_ok().then_some(true)
    }
}
