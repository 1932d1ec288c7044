//! Compares the calls that the services received with the history.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use staterail::engine::{AttemptEnd, Cause, Happened, Stage};

use super::RunChecker;
use crate::simulation::services::Call;
use crate::simulation::state::{Simulation, require};
use crate::simulation::workflows::{Safety, payroll};

/// The engine moves items in doubt out of the checkpoint when there are more than this many.
const MAX_INLINE_ITEM_COUNT: usize = 256;

/// Keys and visits correspond one to one, and no attempt is made twice. After a restore, a visit of
/// `lost_calls` may get a second key, but no key may get a second visit.
pub fn check_idempotency_keys(sim: &Simulation, calls: &[Call], lost_calls: &[Call]) {
    let mut visits_by_key = BTreeMap::new();
    for call in lost_calls.iter().chain(calls) {
        let first_visit = *visits_by_key
            .entry(&call.idempotency_key)
            .or_insert(call.identify_visit());
        require!(
            sim,
            OneKeyPerVisit,
            first_visit == call.identify_visit(),
            "{call:?} reuses the key of {first_visit:?}"
        );
    }
    let (mut keys_by_visit, mut attempts) = (BTreeMap::new(), BTreeSet::new());
    for call in calls {
        let first_key = *keys_by_visit
            .entry(call.identify_visit())
            .or_insert(&call.idempotency_key);
        require!(
            sim,
            OneKeyPerVisit,
            *first_key == call.idempotency_key,
            "{call:?} had the key {first_key} before"
        );
        let is_new = attempts.insert((&call.idempotency_key, call.attempt_number));
        require!(sim, ClaimPrecedesAttempt, is_new, "{call:?} was made twice");
        let is_replaced = |lost: &Call| {
            lost.effect == call.effect && lost.idempotency_key != call.idempotency_key
        };
        if call.position.is_restored && lost_calls.iter().any(is_replaced) {
            sim.count_situation("restore: effect started again with a new key");
        }
    }
}

impl Call {
    fn identify_visit(&self) -> (&str, &str, u32, Option<u32>) {
        (
            &self.run_id,
            self.effect.name,
            self.visit_id,
            self.item_index,
        )
    }

    /// Its part of the outcome, if `entry` is a step that applied its effect's outcome.
    fn find_outcome<'a>(&self, entry: &'a Happened) -> Option<&'a Value> {
        let Happened::Step {
            cause: Cause::Outcome { key, outcome, .. },
            ..
        } = entry
        else {
            return None;
        };
        let item_outcome = self
            .item_index
            .and_then(|index| outcome.get(index as usize));
        self.idempotency_key
            .starts_with(key)
            .then(|| item_outcome.unwrap_or(outcome))
    }
}

impl RunChecker<'_> {
    pub fn check_calls(&self) {
        // The entries about each key, and the steps, which may be about any.
        let (mut entries_by_key, mut steps) = (BTreeMap::<&str, Vec<_>>::new(), Vec::new());
        let mut retry_seqs = Vec::new();
        for entry in &self.history {
            match &entry.what {
                Happened::Attempt { key, .. } | Happened::Resolved { key, .. } => {
                    entries_by_key.entry(key).or_default().push(&entry.what);
                }
                Happened::Step { .. } => steps.push(&entry.what),
                Happened::Retried { by: Some(_) } => retry_seqs.push(entry.seq as usize),
                _ => {}
            }
        }
        let mut call_counts = BTreeMap::new();
        for call in &self.calls {
            let key = &*call.idempotency_key;
            let retry_count = retry_seqs.partition_point(|&seq| seq < call.entry_count) as u32;
            let call_count = call_counts
                .entry(key)
                .and_modify(|count| *count += 1)
                .or_insert(1);
            let limit = call.effect.safety.max_attempts() * (1 + retry_count);
            require!(
                self,
                ClaimPrecedesAttempt,
                *call_count <= limit,
                "{call:?} exceeds {limit} attempts"
            );
            if call.attempt_number > 1 {
                self.sim.count_situation(match call.effect.safety {
                    Safety::AtMostOnce => "effect: retried by an operator",
                    _ => "effect: retried",
                });
            }
            let entries = entries_by_key.get(key).map_or(&[][..], Vec::as_slice);
            if was_applied_late(call, entries, &steps) {
                self.sim.count_situation("effect: late outcome applied");
            }
            let is_resolved = entries
                .iter()
                .any(|entry| matches!(entry, Happened::Resolved { .. }));
            if call.has_acted && call.effect.safety != Safety::Harmless && !is_resolved {
                self.check_side_effect(call, entries, &steps);
            }
        }
        for (effect_name, undo_name) in [("reserve", "release"), ("charge", "refund")] {
            self.check_compensation(effect_name, undo_name);
        }
        self.check_fan_out();
    }

    /// A call that acted is recorded or in doubt, and never reported as failed.
    fn check_side_effect(&self, call: &Call, entries: &[&Happened], steps: &[&Happened]) {
        let applied_outcome = steps.iter().rev().find_map(|step| call.find_outcome(step));
        let is_failure = applied_outcome.is_some_and(|outcome| outcome.get("err").is_some());
        require!(
            self,
            NoOutcomeIsLost,
            !is_failure,
            "{call:?} is reported as failed"
        );

        let is_recorded = entries.iter().any(|entry| match entry {
            Happened::Attempt {
                end: AttemptEnd::Unused(outcome),
                ..
            } => outcome.get("ok").is_some(),
            Happened::Attempt { end, .. } => {
                matches!(end, AttemptEnd::Succeeded | AttemptEnd::Abandoned)
            }
            _ => false,
        });
        let is_in_doubt =
            (self.view.effects.iter().flat_map(|effect| &effect.attempts)).any(|attempt| {
                attempt.key == call.idempotency_key
                    && match attempt.stage {
                        Stage::InDoubt(_) | Stage::Unstorable(_) => true,
                        // A run that is parked for another reason makes no further attempt.
                        _ => self.view.parked.is_some() && !entries.is_empty(),
                    }
            });
        let is_visible = applied_outcome.is_some() || is_recorded || is_in_doubt;
        require!(
            self,
            NoOutcomeIsLost,
            is_visible,
            "{call:?} is neither recorded nor in doubt"
        );
    }

    /// A cancelled order has compensated each call that acted, and passed that call's key.
    fn check_compensation(&self, effect_name: &str, undo_name: &str) {
        let filter_calls = |name| {
            self.calls
                .iter()
                .filter(move |call| call.effect.name == name)
        };
        for call in filter_calls(effect_name) {
            for undo_call in filter_calls(undo_name) {
                let has_key = undo_call.compensated_keys == [&*call.idempotency_key];
                require!(
                    self,
                    OneKeyPerVisit,
                    has_key,
                    "{undo_call:?} lacks the key of {call:?}"
                );
                self.sim.count_situation("effect: compensation");
            }
            let is_exempt = self.iter_entries().any(|entry| match entry {
                Happened::Step {
                    cause: Cause::Outcome { effect, .. },
                    ..
                } => effect == undo_name,
                Happened::Resolved { key, .. } => *key == call.idempotency_key,
                _ => false,
            });
            let needs_undo = call.has_acted && self.view.summary.states == ["Cancelled"];
            require!(
                self,
                NoOutcomeIsLost,
                is_exempt || !needs_undo,
                "{call:?} was not compensated"
            );
        }
    }

    /// Every item has had an attempt before the fan-out's outcome is applied.
    fn check_fan_out(&self) {
        let (mut attempted_items, mut items_in_doubt) = (BTreeSet::new(), BTreeSet::new());
        for entry in self.iter_entries() {
            match entry {
                Happened::Attempt {
                    item: Some(index),
                    end,
                    ..
                } => {
                    attempted_items.insert(index);
                    if *end == AttemptEnd::Succeeded {
                        items_in_doubt.remove(index);
                    } else {
                        items_in_doubt.insert(index);
                    }
                }
                Happened::Step {
                    cause: Cause::Outcome { effect, .. },
                    ..
                } if effect == payroll::TRANSFER.name => {
                    let skipped_count = payroll::ITEM_COUNT as usize - attempted_items.len();
                    require!(
                        self,
                        NoItemIsSkipped,
                        skipped_count == 0,
                        "{skipped_count} items were never started"
                    );
                    if items_in_doubt.len() > MAX_INLINE_ITEM_COUNT {
                        self.sim.count_situation("fan-out: over 256 items in doubt");
                    }
                }
                _ => {}
            }
        }
    }
}

/// Whether a step applied the success of an attempt that had been recorded as crashed.
fn was_applied_late(call: &Call, entries: &[&Happened], steps: &[&Happened]) -> bool {
    let is_crash = |entry: &&Happened| matches!(entry, Happened::Attempt { end: AttemptEnd::Crashed, spent, .. } if spent.attempt == call.attempt_number);
    let is_applied = |step: &&Happened| {
        matches!(step, Happened::Step { cause: Cause::Outcome { key, spent: Some(spent), .. }, .. }
            if (key, spent.attempt) == (&call.idempotency_key, call.attempt_number))
    };
    entries.iter().any(is_crash) && steps.iter().any(is_applied)
}
