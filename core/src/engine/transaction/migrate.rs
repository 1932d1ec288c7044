//! The step that takes a run from one version to the next.

use std::sync::Arc;

use bytes::Bytes;

use super::command::{MigrateRequest, StepResult};
use super::state::RunTransaction;
use super::step::{PendingStep, blocks_exit};
use crate::engine::definition::migration::{MigratedSnapshot, Migration};
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::history::{EffectResults, RequestMetadata, StoredInput};
use crate::engine::format::invocation::{EffectInvocation, ItemStatus};
use crate::engine::format::visit::{Visit, find_latest_id, find_visit_by_id};
use crate::engine::run::StoredSnapshot;
use crate::machine::Trace;
use crate::machine::migrate::Carried;
use crate::machine::table::{EffectId, EffectKind};
use crate::store::Millis;

/// How long a run starts no new effect while a migration waits for those in flight. The caller
/// renews it, so a caller that has gone does not pause the run for long.
const MIGRATION_PAUSE_MS: Millis = 5000;

#[derive(Clone, Copy)]
struct MigrationStep<'a> {
    old: &'a WorkflowDefinition,
    new: &'a WorkflowDefinition,
    migration: &'a Migration,
}

impl RunTransaction<'_> {
    /// Migrates the run through the request's later versions: all of them, or none.
    pub fn handle_migration(&mut self, request: &MigrateRequest) -> Result<StepResult, Error> {
        if !self.run.is_live() {
            return Err(self.run.build_ended_error());
        }
        let (targets, version) = (&request.targets, &self.run.metadata.version);
        let targets = &targets[targets.partition_point(|target| target.version <= *version)..];
        if targets.is_empty() {
            return Err(self.build_not_applicable_error("no migration to take".to_owned()));
        }
        if self.run.parent_id.is_some() {
            let reason = "it is a child run, and its parent expects the result of this version";
            return Err(self.build_unmigratable_error(reason.to_owned()));
        }
        let mut copy = self.clone();
        let result = targets
            .iter()
            .try_for_each(|target| copy.apply_migration(target, &request.sender));
        let (now, paused_until) = (self.context.now, &mut self.run.checkpoint.paused_until);
        if matches!(result, Err(Error::InFlight { .. }))
            && request.will_retry
            && *paused_until < now + MIGRATION_PAUSE_MS / 2
        {
            *paused_until = now + MIGRATION_PAUSE_MS;
        }
        result?;
        let checked = self.rows.check_references(&copy.writes.attachments);
        checked.map_err(|error| self.build_unmigratable_error(error.to_string()))?;
        *self = copy;
        self.apply_ready_steps();
        Ok(self.build_step_result())
    }

    fn apply_migration(
        &mut self,
        new: &Arc<WorkflowDefinition>,
        sender: &RequestMetadata,
    ) -> Result<(), Error> {
        let old = self.run.require_definition()?.clone();
        let migration = old
            .outgoing_migration
            .as_ref()
            .filter(|migration| migration.to == new.version);
        let migration =
            migration.ok_or_else(|| self.run.build_wrong_workflow_error(&new.version))?;
        let step = MigrationStep {
            old: &old,
            new,
            migration,
        };
        if let Some((invocation, _)) = self
            .run
            .checkpoint
            .items()
            .find(|(_, item)| item.is_claimed())
        {
            return Err(self.build_in_flight_error(invocation));
        }

        let MigratedSnapshot {
            snapshot,
            carried,
            mut trace,
        } = migration
            .migrate_snapshot(self.run.snapshot.get()?, &self.build_meta(0))
            .map_err(|reason| self.build_unmigratable_error(reason))?;
        self.migrate_invocations(step, &carried, &mut trace)?;
        self.migrate_compensations(step)?;
        let old_visits = self.migrate_visits(step, &carried);
        self.migrate_held_events(step, &old_visits)?;

        // A worker of the new version claims the run from the store.
        (
            self.run.metadata.owner,
            self.worker_id,
            self.flags.handover_to,
        ) = (None, None, None);
        (self.run.definition, self.run.metadata.version) = (Some(new.clone()), new.version.clone());
        self.run.checkpoint.graph_fingerprint = new.graph_fingerprint;
        self.run.checkpoint.paused_until = 0;
        // The new version may have fixed what parked the run. If not, it parks again.
        self.unpark();
        let pending = PendingStep::new(snapshot, trace);
        if let Some(invocation) = self.find_blocking_effect(new, &pending, None) {
            return Err(self.build_in_flight_error(invocation));
        }
        let input = StoredInput::Migration {
            from: old.version.numbers(),
            sender: sender.clone(),
        };
        let result = self.apply_step(pending, input);
        result.map_err(|error| self.build_unmigratable_error(error.to_string()))
    }

    /// Keeps each invocation that can continue, and so its idempotency key. One that has made no
    /// attempt may start again instead.
    fn migrate_invocations(
        &mut self,
        step: MigrationStep<'_>,
        carried: &Carried,
        trace: &mut Trace,
    ) -> Result<(), Error> {
        let current = self.run.snapshot.clone();
        for mut invocation in std::mem::take(&mut self.run.checkpoint.invocations) {
            let old_effect = step
                .old
                .find_effect(&invocation.effect_name)
                .map(|(effect, _)| effect);
            match carried
                .effects
                .iter()
                .copied()
                .find(|&(effect, _)| Some(effect) == old_effect)
            {
                None if !blocks_exit(step.old, &invocation) => self.abandon_invocation(invocation),
                Some((old, new)) if step.is_invocation_compatible(&invocation, old, new) => {
                    let group_id = invocation.input_group_id.take();
                    if !invocation.is_complete() {
                        let input = group_id.and_then(|id| self.run.groups.snapshots.get(&id));
                        self.run.snapshot =
                            self.migrate_input(step, &input.unwrap_or(&current).clone(), new)?;
                        self.run.checkpoint.spilled_group_id = None;
                        invocation.input_group_id = Some(self.spill_snapshot());
                    }
                    invocation.effect_name = step.new.table.effects[new].name.into();
                    for item in invocation
                        .items
                        .iter_mut()
                        .filter(|item| item.attempt_count == 0)
                    {
                        item.status = ItemStatus::Pending(self.context.now);
                    }
                    self.run.checkpoint.invocations.push(invocation);
                }
                Some((_, new)) if invocation.attempt_count == 0 => {
                    if !trace.cancelled.contains(&new) {
                        trace.started.push(new);
                    }
                }
                _ => return Err(self.build_in_flight_error(&invocation)),
            }
        }
        Ok(())
    }

    /// Converts the snapshot that `effect` started with, since a later attempt must see the same.
    fn migrate_input(
        &mut self,
        step: MigrationStep<'_>,
        input: &StoredSnapshot,
        effect: EffectId,
    ) -> Result<StoredSnapshot, Error> {
        let snapshot = step.migration.convert_snapshot(input.get()?);
        let snapshot = snapshot.map_err(|reason| self.build_unmigratable_error(reason))?;
        let (table, row) = (step.new.table, &step.new.table.effects[effect]);
        if !table.active(&snapshot.leaves()).contains(&row.state) {
            let reason = format!(
                "the state that `{}` started in would no longer own it",
                row.name
            );
            return Err(self.build_unmigratable_error(reason));
        }
        let encoded = catch_user_panic(|| Ok(snapshot.encode()?))
            .map_err(|error| self.build_unmigratable_error(error.to_string()))?;
        self.writes.attachments.merge(encoded.payload.attachments);
        Ok(StoredSnapshot::new(encoded.payload.bytes, encoded.snapshot))
    }

    fn migrate_compensations(&mut self, step: MigrationStep<'_>) -> Result<(), Error> {
        let (table, names) = (step.new.table, &step.migration.names);
        let find_undo_state = |name: &str| {
            let undo_states = table.effects.iter().filter_map(|row| row.undo);
            undo_states
                .map(|state| table.states[state].name)
                .find(|other| *other == name)
        };
        for mut entry in std::mem::take(&mut self.run.checkpoint.compensations) {
            let undo_state = names.keep("the key for", &entry.undo_state, find_undo_state);
            if let Some(undo_state) =
                undo_state.map_err(|reason| self.build_unmigratable_error(reason))?
            {
                let effect = names.find(&entry.effect_name, |name| step.new.find_effect(name));
                entry.effect_name = effect.map_or(entry.effect_name, |(_, row)| row.name.into());
                entry.undo_state = undo_state.into();
                self.run.checkpoint.compensations.push(entry);
            }
        }
        Ok(())
    }

    /// Returns the visits as they were.
    fn migrate_visits(&mut self, step: MigrationStep<'_>, carried: &Carried) -> Vec<Visit> {
        let (old, new) = (step.old.table, step.new.table);
        let old_visits = std::mem::take(&mut self.run.checkpoint.visits);
        let kept = carried.states.iter().filter_map(|&(state, old_state)| {
            let old_state = old_state?;
            let visit = old_visits
                .iter()
                .find(|visit| visit.state == old.states[old_state].name)?;
            Some((state, visit, old.children(old_state).next().is_none()))
        });
        let kept: Vec<_> = kept.collect();
        for &(state, _) in &carried.states {
            // A token covers no visit later than its own. So a new state shares the ID of the
            // visit that it wraps, or of the leaf that it subdivides.
            let own = kept.iter().find(|&&(other, ..)| other == state);
            let related = kept.iter().filter(|&&(other, _, was_leaf)| {
                new.contains(state, other) || was_leaf && new.contains(other, state)
            });
            let name = new.states[state].name;
            let visit = match own.or(related.min_by_key(|(_, visit, _)| visit.id)) {
                Some(&(_, visit, _)) => Visit {
                    state: name.into(),
                    ..*visit
                },
                None => Visit::new(name, self.allocate_id()),
            };
            self.run.checkpoint.visits.push(visit);
        }
        // Tokens that saw a dropped state stay valid only if the latest ID does not decrease.
        let (visits, latest_id) = (&mut self.run.checkpoint.visits, find_latest_id(&old_visits));
        if find_latest_id(visits) < latest_id
            && let Some(outermost) = visits.first_mut()
        {
            outermost.amendment_id = latest_id;
        }
        old_visits
    }

    fn migrate_held_events(
        &mut self,
        step: MigrationStep<'_>,
        old_visits: &[Visit],
    ) -> Result<(), Error> {
        for mut held in std::mem::take(&mut self.run.checkpoint.held_events) {
            for definition in [step.old, step.new] {
                definition
                    .upgrade_event(
                        &mut held.event,
                        &mut held.version,
                        &mut self.writes.attachments,
                    )
                    .map_err(|reason| self.build_unmigratable_error(reason))?;
            }
            if let Some(target) = &mut held.target
                && old_visits.iter().any(|visit| visit.is_same(&target.visit))
            {
                match find_visit_by_id(&self.run.checkpoint.visits, target.visit.id) {
                    Some(visit) => target.visit = visit.clone(),
                    None if held.is_deferred => {}
                    None => {
                        self.refuse_held_event(held, &self.run.build_stale_error());
                        continue;
                    }
                }
            }
            self.run.checkpoint.held_events.push(held);
        }
        Ok(())
    }

    fn build_unmigratable_error(&self, why: String) -> Error {
        let run = self.run.id.clone();
        Error::Unmigratable { run, why }
    }

    fn build_in_flight_error(&self, invocation: &EffectInvocation) -> Error {
        Error::InFlight {
            run: self.run.id.clone(),
            effect: invocation.effect_name.clone(),
        }
    }
}

impl MigrationStep<'_> {
    /// Whether all that `invocation` has stored, or will be sent, also decodes for the new effect.
    fn is_invocation_compatible(
        &self,
        invocation: &EffectInvocation,
        old: EffectId,
        new: EffectId,
    ) -> bool {
        let get_child_version = |definition: &WorkflowDefinition, effect: EffectId| {
            let child = definition.effects[effect].child_definition();
            child.map(|child| child.version.clone())
        };
        let decodes = |result: &Bytes| {
            let results = EffectResults::One(result.clone());
            catch_user_panic(|| Ok(self.new.effects[new].code.decode_outcome(&results)?)).is_ok()
        };
        let row = &self.new.table.effects[new];
        let needs_item_inputs = match row.kind {
            EffectKind::Child => invocation.opened_count < invocation.item_count,
            _ => row.each,
        };
        get_child_version(self.old, old) == get_child_version(self.new, new)
            && row.each == invocation.is_fan_out()
            && !needs_item_inputs
            && invocation.result.as_ref().is_none_or(decodes)
    }
}
