//! Rolling deploys: data that this build cannot decode in full is left to a build that can.
//!
//! A worker passes such a run to each other live worker in turn, and parks it only when all have
//! declined. Any build that can decode a run which was parked in this way resumes it.

use super::state::RunTransaction;
use crate::data::DataError;
use crate::engine::error::{Error, Park};
use crate::engine::format::history::{EffectResults, RequestMetadata, StoredEntry};
use crate::machine::table::EffectKind;
use crate::store::WorkerId;

impl RunTransaction<'_> {
    /// Without `may_resume`, a parked run is left to the `retry` that follows.
    pub fn check_compatibility(&mut self, may_resume: bool) {
        if self.run.definition.is_none() || !self.run.is_live() {
            return;
        }
        let park_reason = self.run.checkpoint.park_reason();
        let decode_error = match (self.run.find_decode_error(), park_reason) {
            (None, Some(Park::Unreadable(reason))) if self.has_input_with_unknown_field() => {
                Some(reason.clone())
            }
            (error, _) => error.map(Error::to_string),
        };
        match (decode_error, park_reason) {
            (None, Some(Park::Unreadable(_))) if may_resume => self.resume(),
            // A sender's build may be the only one that differs, so only the owner declines.
            (Some(reason), None) if self.is_owner() => self.hand_over_or_park(reason),
            // A compatible worker that has just opened cannot find the run while this one owns it.
            (Some(_), Some(Park::Unreadable(_))) if self.is_owner() => _ = self.try_hand_over(),
            _ => {}
        }
    }

    fn has_input_with_unknown_field(&self) -> bool {
        let (checkpoint, Some(definition)) = (&self.run.checkpoint, &self.run.definition) else {
            return false;
        };
        let events = checkpoint
            .held_events
            .iter()
            .filter(|held| held.version == definition.version.numbers());
        let events = events.map(|held| definition.verify_event(&held.event.value));
        let outcomes = checkpoint.invocations.iter().filter_map(|invocation| {
            let (effect, row) = definition.find_effect(&invocation.effect_name)?;
            let results = invocation
                .result
                .clone()
                .map(EffectResults::One)
                .or_else(|| {
                    self.rows
                        .fan_out_results
                        .get(&invocation.id)
                        .cloned()
                        .map(EffectResults::Each)
                })?;
            (row.kind != EffectKind::Child).then(|| definition.verify_results(effect, &results))
        });
        events
            .chain(outcomes)
            .any(|result| result.is_err_and(|error| is_lost_field(&error)))
    }

    /// For a stored input that this build decodes only with `error`. Returns false if its step is
    /// to be tried all the same, as one that no build can decode is.
    pub fn decline_input(&mut self, name: &str, error: &Error) -> bool {
        if !is_lost_field(error) {
            return self.try_hand_over();
        }
        self.hand_over_or_park(format!("the input of `{name}` is unreadable: {error}"));
        true
    }

    fn hand_over_or_park(&mut self, reason: String) {
        if !self.try_hand_over() {
            self.park(Park::Unreadable(reason));
        }
    }

    fn resume(&mut self) {
        self.unpark();
        self.run.checkpoint.is_resumed = true;
        self.append_entry(StoredEntry::Retried(RequestMetadata {
            nonce: self.context.rng.generate_nonce(),
            ..RequestMetadata::default()
        }));
    }

    /// Leaves the run's next step to another process. Returns false if this one is a worker and
    /// every other live worker has declined too.
    pub fn try_hand_over(&mut self) -> bool {
        if let Some(worker_id) = self.worker_id {
            let next_worker_id = self.find_untried_worker();
            if next_worker_id.is_none() && !self.flags.needs_worker_ids {
                return false;
            }
            let live_worker_ids = self.rows.worker_ids.as_deref().unwrap_or_default();
            let declined_by = &mut self.run.checkpoint.declined_by;
            declined_by.retain(|id| live_worker_ids.contains(id));
            if !declined_by.contains(&worker_id) {
                declined_by.push(worker_id);
            }
            self.flags.handover_to = next_worker_id;
        }
        self.flags.has_overdue_steps = true;
        true
    }

    /// Fails with `error`, which a step of this build gave, unless another worker may not.
    pub fn require_other_worker(&mut self, error: Error) -> Result<(), Error> {
        let is_parked = self.run.checkpoint.stop_reason.is_some();
        match error {
            Error::Unreadable { .. } if !is_parked && self.find_untried_worker().is_some() => {
                Ok(())
            }
            error => Err(error),
        }
    }

    /// Prefers the newest worker, which in a rolling deploy is the likeliest to have the new types.
    fn find_untried_worker(&mut self) -> Option<WorkerId> {
        self.flags.needs_worker_ids |= self.rows.worker_ids.is_none();
        let declined_by = &self.run.checkpoint.declined_by;
        let live_worker_ids = self.rows.worker_ids.iter().flatten().copied();
        live_worker_ids
            .filter(|id| Some(*id) != self.worker_id && !declined_by.contains(id))
            .max()
    }
}

fn is_lost_field(error: &Error) -> bool {
    matches!(error, Error::Data(DataError::LostField { .. }))
}
