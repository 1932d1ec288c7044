//! Model tokens: reserved before a request, charged to the run, and reported to its parent.

use super::command::UsageReservationRequest;
use super::input::AttemptCompletion;
use super::state::RunTransaction;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::format::encoding::pack;
use crate::engine::format::history::AttemptStats;
use crate::engine::format::invocation::{AttemptId, ItemStatus};
use crate::engine::format::messages::RunMessage;
use crate::engine::format::usage::{UsageCounts, UsageReservation, merge_model_usage};
use crate::machine::{ModelUsage, Usage};
use crate::store::OutgoingMessage;

impl RunTransaction<'_> {
    /// Returns false if the attempt is no longer claimed, so that nothing is stored.
    pub fn handle_usage_reservation(&mut self, request: &UsageReservationRequest) -> bool {
        let UsageReservationRequest { id, usage } = request;
        let reservations = &mut self.run.checkpoint.usage_reservations;
        if let Some(existing) = reservations.iter_mut().find(|other| other.id == *id) {
            // The requests of concurrent calls may arrive in any order.
            if usage.total.total() > existing.usage.total.total() {
                existing.usage = usage.clone();
            }
            return true;
        }
        let reservation =
            self.run
                .checkpoint
                .items()
                .find_map(|(invocation, item)| match item.status {
                    ItemStatus::Claimed(worker_id) if AttemptId::new(invocation, item) == *id => {
                        Some(UsageReservation {
                            id: *id,
                            effect_name: invocation.effect_name.clone(),
                            worker_id,
                            usage: usage.clone(),
                        })
                    }
                    _ => None,
                });
        let is_claimed = reservation.is_some();
        self.run.checkpoint.usage_reservations.extend(reservation);
        is_claimed
    }

    /// Replaces the attempt's reservation by its usage. Returns its statistics as they are charged.
    pub fn charge_attempt(&mut self, completion: &AttemptCompletion) -> AttemptStats {
        let mut stats = completion.stats.clone();
        let reservations = &mut self.run.checkpoint.usage_reservations;
        let reservation = reservations
            .extract_if(.., |other| other.id == completion.id)
            .next();
        // A late completion, whose reservation was charged when the attempt was counted as crashed.
        if reservation.is_none() && stats.usage.total() <= completion.reserved_token_count {
            (stats.usage, stats.usage_by_model) = Default::default();
        }
        self.add_usage(stats.usage, &stats.usage_by_model);
        stats
    }

    pub fn add_usage(&mut self, total: Usage, by_model: &[ModelUsage]) {
        self.run.checkpoint.usage += total;
        merge_model_usage(&mut self.run.checkpoint.usage_by_model, by_model);
        merge_model_usage(&mut self.writes.usage_by_model, by_model);
    }

    /// Sends the parent the usage that it lacks, even if the parent has abandoned this run or ended.
    pub fn report_usage_to_parent(&mut self) {
        let checkpoint = &mut self.run.checkpoint;
        let (Some(parent_id), Some(parent)) = (&self.run.parent_id, checkpoint.parent) else {
            return;
        };
        let (current, reported) = (checkpoint.usage, checkpoint.reported_usage);
        if current == reported {
            return;
        }
        checkpoint.reported_usage = current;
        let usage = UsageCounts {
            total: Usage {
                input_tokens: current.input_tokens.saturating_sub(reported.input_tokens),
                output_tokens: current.output_tokens.saturating_sub(reported.output_tokens),
            },
            by_model: std::mem::take(&mut self.writes.usage_by_model),
        };
        let message = OutgoingMessage {
            receiver_id: parent_id.clone(),
            bytes: pack(&RunMessage::ChildUsage {
                parent_number: parent.run_number,
                usage,
            }),
            reaches_ended_run: true,
        };
        // It precedes the run's outcome, so that the guards on that outcome see it.
        self.writes.messages.insert(0, message);
    }
}

/// The completion of an orphaned attempt that has `reservation`.
pub(super) fn build_orphan_completion(reservation: &UsageReservation) -> AttemptCompletion {
    AttemptCompletion {
        id: reservation.id,
        effect_name: reservation.effect_name.clone(),
        result: AttemptResult::Crashed,
        stats: AttemptStats {
            usage: reservation.usage.total,
            usage_by_model: reservation.usage.by_model.clone(),
            ..AttemptStats::new(reservation.id.attempt_number)
        },
        reserved_token_count: 0,
        heartbeat: None,
    }
}
