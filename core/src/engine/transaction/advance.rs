//! The steps that need no sender: timers, outcomes, and events that were held.

use smallvec::SmallVec;

use super::input::TARGET_TRANSACTION_BYTES;
use super::state::{BlockedInputs, RunTransaction};
use super::step::blocks_exit;
use crate::engine::definition::workflow::{StepInput, WorkflowDefinition};
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::CatchUp;
use crate::engine::format::history::{EffectResults, StoredInput};
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::ItemStatus;
use crate::engine::time::timestamp_to_millis;
use crate::machine::Progress;
use crate::machine::table::TimerId;
use crate::store::{Millis, Name};

/// A transaction commits after this many steps, so that a long series of them shares the worker.
const MAX_STEPS_PER_COMMIT: usize = 256;
/// A run is parked after this many overdue timers in a row that bring it no closer to the present.
const MAX_STALLED_TIMER_STEPS: u32 = 10_000;
/// The same for overdue timers that do, as after a long outage.
const MAX_CATCH_UP_STEPS: u32 = 1_000_000;

/// An input that may move the run. Of two with the same time, the earlier variant goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReadyInput {
    Timer(TimerId),
    /// An index in the checkpoint's held events.
    HeldEvent(usize),
    /// An index in the checkpoint's invocations.
    Outcome(usize),
}

impl RunTransaction<'_> {
    /// Takes steps, in the order of their inputs' times, until none is possible.
    pub fn apply_ready_steps(&mut self) {
        while let Some(definition) = self.get_runnable_definition() {
            self.blocked = BlockedInputs::default();
            if definition.has_placements && !self.place_invocations(&definition) {
                return;
            }
            self.open_items(&definition);
            let inputs = self.list_ready_inputs();
            if !inputs.is_empty() && self.is_full() {
                return self.postpone_steps(&definition, &inputs);
            }
            if !self.apply_next_step(&definition, &inputs) {
                self.run.checkpoint.catch_up = None;
                return;
            }
        }
    }

    /// A transaction takes at least one step, however large.
    fn is_full(&self) -> bool {
        self.steps.len() >= MAX_STEPS_PER_COMMIT
            || !self.steps.is_empty() && self.writes.count_bytes() >= TARGET_TRANSACTION_BYTES
    }

    fn list_ready_inputs(&self) -> SmallVec<(Millis, ReadyInput), 2> {
        let (checkpoint, mut inputs) = (&self.run.checkpoint, SmallVec::new());
        if let Ok(snapshot) = &self.run.snapshot.decoded {
            for (timer, due) in snapshot.deadlines() {
                let due_at = timestamp_to_millis(due);
                if due_at <= self.context.now {
                    inputs.push((due_at, ReadyInput::Timer(timer)));
                }
            }
        }
        for (index, held) in checkpoint.held_events.iter().enumerate() {
            inputs.push((held.received_at, ReadyInput::HeldEvent(index)));
        }
        for (index, invocation) in checkpoint.invocations.iter().enumerate() {
            if invocation.has_outcome() {
                let ready_at = match invocation.is_cancelled {
                    // It follows the exit that it stopped for, whatever the sender's clock showed.
                    true => Millis::MAX,
                    false => invocation.updated_at,
                };
                inputs.push((ready_at, ReadyInput::Outcome(index)));
            }
        }
        inputs.sort_unstable();
        if checkpoint.catch_up.is_some_and(is_runaway) {
            // The timers would otherwise starve the event that may end them.
            inputs.sort_by_key(|(_, input)| matches!(input, ReadyInput::Timer(_)));
        }
        inputs
    }

    /// Returns false if the run is idle.
    fn apply_next_step(
        &mut self,
        definition: &WorkflowDefinition,
        inputs: &[(Millis, ReadyInput)],
    ) -> bool {
        if self.run.checkpoint.is_abandoned && self.stop_for_parent(definition) {
            return true;
        }
        let has_moved = inputs.iter().any(|&(due_at, input)| match input {
            ReadyInput::Timer(timer) => self.try_timer(definition, timer, due_at),
            ReadyInput::HeldEvent(index) => self.try_held_event(definition, index),
            ReadyInput::Outcome(index) => self.try_outcome(definition, index, false),
        });
        if has_moved {
            return true;
        }
        // Outcomes that each exit the other's state would deadlock, so the first one is forced.
        let mut invocations = self.run.checkpoint.invocations.iter();
        let is_deadlocked = !self.flags.needs_another_commit
            && invocations
                .all(|invocation| invocation.has_outcome() || !blocks_exit(definition, invocation));
        let has_forced = is_deadlocked
            && inputs.iter().any(|&(_, input)| {
                matches!(input, ReadyInput::Outcome(index) if self.try_outcome(definition, index, true))
            });
        let snapshot = self.run.snapshot.decoded.as_ref();
        if !has_forced && snapshot.is_ok_and(|snapshot| snapshot.progress() == Progress::Stuck) {
            self.park(Park::Stuck);
        }
        has_forced
    }

    /// Leaves `inputs` to the next transaction, or parks the run if its timers never catch up.
    fn postpone_steps(&mut self, definition: &WorkflowDefinition, inputs: &[(Millis, ReadyInput)]) {
        (
            self.flags.needs_another_commit,
            self.flags.has_overdue_steps,
        ) = (true, true);
        let previous = self.run.checkpoint.catch_up.take();
        let Some((due_at, timer)) = inputs.iter().find_map(|&(due_at, input)| match input {
            ReadyInput::Timer(timer) => Some((due_at, timer)),
            _ => None,
        }) else {
            return;
        };
        if let Some(CatchUp { step_count, .. }) = previous.filter(|&previous| is_runaway(previous))
        {
            return self.park(Park::StepFailed {
                input: definition.table.timers[timer].name.into(),
                why: format!("its deadline is still in the past after {step_count} steps in a row"),
            });
        }
        let (lag_ms, new_step_count) = (self.context.now - due_at, self.steps.len() as u32);
        let stalled = previous.filter(|previous| previous.min_lag_ms <= lag_ms);
        self.run.checkpoint.catch_up = Some(CatchUp {
            step_count: previous.map_or(0, |previous| previous.step_count) + new_step_count,
            min_lag_ms: stalled.map_or(lag_ms, |stalled| stalled.min_lag_ms),
            stalled_step_count: stalled
                .map_or(0, |stalled| stalled.stalled_step_count + new_step_count),
        });
    }

    /// Returns false if the timer is blocked.
    fn try_timer(
        &mut self,
        definition: &WorkflowDefinition,
        timer: TimerId,
        due_at: Millis,
    ) -> bool {
        let row = &definition.table.timers[timer];
        let name = Name::from(row.name);
        let result = match self.compute_step(StepInput::Timer(timer), 0) {
            Ok(step) if self.is_step_blocked(definition, &step, None) => {
                self.blocked.timers.push(timer);
                self.blocked.timed_out_states.extend(step.trace.exited);
                return false;
            }
            step => step.and_then(|step| {
                if row.is_rate_checked {
                    self.record_recurring_timer(row.name, due_at)?;
                }
                self.apply_step(step, StoredInput::Timer(name.clone()))
            }),
        };
        self.park_on_error(name, result);
        true
    }

    /// Returns false if the outcome has to wait. With `is_forced`, no other effect blocks it.
    fn try_outcome(
        &mut self,
        definition: &WorkflowDefinition,
        index: usize,
        is_forced: bool,
    ) -> bool {
        let invocation = &self.run.checkpoint.invocations[index];
        let (id, attempt_count, doubt) = (
            invocation.id,
            invocation.attempt_count,
            invocation.find_doubt(),
        );
        let Some((effect, row)) = definition.find_effect(&invocation.effect_name) else {
            return false;
        };
        if invocation.is_cancelled && self.is_exit_waiting(effect) {
            return false;
        }
        let name = Name::from(row.name);
        if let Some(why) = invocation.items.iter().find_map(|item| match &item.status {
            ItemStatus::Unstorable(reason) => Some(reason.clone()),
            _ => None,
        }) {
            self.park(Park::Unstorable { effect: name, why });
            return true;
        }
        let results = match self.collect_results(invocation) {
            Ok(Some(results)) => results,
            Ok(None) => {
                self.flags.needs_another_commit = true;
                return false;
            }
            Err(error) => {
                self.park_on_error(name, Err(error));
                return true;
            }
        };
        // A success that this transaction received was encoded by this build.
        if !self
            .unrecorded_successes
            .iter()
            .any(|(other_id, _)| *other_id == id)
            && let Err(error) = definition.verify_results(effect, &results)
            && match definition.effects[effect].child_definition() {
                // A child may belong to another program, so its parent may ignore its new fields.
                Some(_) => self.try_hand_over(),
                None => self.decline_input(&name, &error),
            }
        {
            return true;
        }
        match (
            self.compute_step(StepInput::Outcome(effect, &results), attempt_count),
            doubt,
        ) {
            (Ok(step), _) if !is_forced && self.is_step_blocked(definition, &step, Some(id)) => {
                return false;
            }
            (Err(Error::Refused(_)), Some(doubt)) => self.park(Park::InDoubt {
                effect: name,
                doubt,
            }),
            (step, _) => {
                let input = self.build_outcome_input(name.clone(), id, attempt_count, results);
                let result = step.and_then(|step| self.apply_step(step, input));
                self.park_on_error(name, result);
            }
        }
        true
    }

    fn build_outcome_input(
        &self,
        effect_name: Name,
        invocation_id: LocalId,
        attempt_count: u32,
        results: EffectResults,
    ) -> StoredInput {
        let success = self
            .unrecorded_successes
            .iter()
            .find(|(id, _)| *id == invocation_id);
        StoredInput::Outcome {
            effect_name,
            invocation_id,
            attempt_count,
            results,
            stats: success.map(|(_, stats)| stats.clone()),
        }
    }
}

fn is_runaway(catch_up: CatchUp) -> bool {
    catch_up.stalled_step_count >= MAX_STALLED_TIMER_STEPS
        || catch_up.step_count >= MAX_CATCH_UP_STEPS
}
