//! All that is needed to resume a run: its snapshot, and the engine's own state.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::encoding::{pack, serialize_trimmed, unpack};
use super::history::{StoredEvent, VersionNumbers};
use super::ids::LocalId;
use super::invocation::{CompensatedKeys, EffectInvocation, EffectItem};
use super::messages::ParentRef;
use super::token::TokenTarget;
use super::usage::UsageReservation;
use super::visit::Visit;
use crate::data::DataError;
use crate::engine::error::Park;
use crate::machine::{ModelUsage, Usage};
use crate::store::{Millis, Name, WorkerId};

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Checkpoint {
    /// The length of the history.
    pub entry_count: u64,
    /// The last entry that holds a snapshot.
    pub last_snapshot_seq: u64,
    /// The last [`LocalId`] that was allocated.
    pub last_id: LocalId,
    /// The digest of the request that created the run.
    pub request_digest: u64,
    pub graph_fingerprint: u32,
    /// Empty while `spilled_group_id` is set.
    #[serde(skip)]
    pub snapshot: Bytes,
    /// The active states in document order.
    pub visits: Vec<Visit>,
    #[serde(default)]
    pub invocations: Vec<EffectInvocation>,
    /// The group that holds the snapshot during a fan-out, so that an item does not rewrite it.
    #[serde(default)]
    pub spilled_group_id: Option<LocalId>,
    /// In order of arrival.
    #[serde(default)]
    pub held_events: Vec<HeldRequest>,
    /// The spilled entries, and then the others in the order in which their invocations ended.
    #[serde(default)]
    pub compensations: Vec<CompensationEntry>,
    /// Includes that of descendants.
    #[serde(default)]
    pub usage: Usage,
    #[serde(default)]
    pub parent: Option<ParentRef>,
    /// Set from when the parent exits the state that started this run until this run has reacted.
    #[serde(default)]
    pub is_abandoned: bool,
    #[serde(default)]
    pub stop_reason: Option<StopReason>,
    /// No new effect starts before this time, because a migration waits for those in flight.
    #[serde(default)]
    pub paused_until: Millis,
    /// How many entries at the end of the history changed nothing that a sender or an operator
    /// decides on, such as failed attempts that will be retried.
    #[serde(default)]
    pub passive_entry_count: u64,
    /// How many ancestors the parent has.
    #[serde(default)]
    pub parent_depth: u32,
    #[serde(default)]
    pub catch_up: Option<CatchUp>,
    /// Set while the run is suspected of killing its workers: how many have tried it in isolation.
    #[serde(default)]
    pub probe_count: Option<u32>,
    /// The workers that could not decode the run since it last made progress.
    #[serde(default)]
    pub declined_by: Vec<WorkerId>,
    /// Set when a compatible build resumes the run, so that an operator's `retry` for the same
    /// park succeeds if it comes later.
    #[serde(default)]
    pub is_resumed: bool,
    /// The part of `usage` for which the model is known.
    #[serde(default)]
    pub usage_by_model: Vec<ModelUsage>,
    /// The part of `usage` that has been sent to the parent.
    #[serde(default)]
    pub reported_usage: Usage,
    #[serde(default)]
    pub usage_reservations: Vec<UsageReservation>,
    #[serde(default)]
    pub start_delay: Option<StartDelay>,
    #[serde(default)]
    pub timer_bursts: Vec<TimerBurst>,
}

serialize_trimmed!(Checkpoint {
    entry_count, last_snapshot_seq, last_id, request_digest, graph_fingerprint, visits;
    optional invocations, spilled_group_id, held_events, compensations, usage, parent, is_abandoned,
        stop_reason, paused_until, passive_entry_count, parent_depth, catch_up, probe_count,
        declined_by, is_resumed, usage_by_model, reported_usage, usage_reservations,
        start_delay, timer_bursts;
    skip snapshot
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum StopReason {
    Parked(Park),
    Terminated,
}

/// Invocations whose side effect may have happened, of one effect that has an `undo`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CompensationEntry {
    pub effect_name: Name,
    pub undo_state: Name,
    pub keys: CompensatedKeys,
    /// Whether the last compensation that was given `keys` succeeded.
    pub is_undone: bool,
}

/// An acknowledged event that has not been applied.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct HeldRequest {
    pub event: StoredEvent,
    /// The version whose types the event is encoded with.
    pub version: VersionNumbers,
    pub dedup_key: String,
    pub request_digest: u64,
    pub received_at: Millis,
    pub target: Option<TokenTarget>,
    /// Whether a state has deferred it, so that it waits for a state that accepts it.
    pub is_deferred: bool,
    /// Whether its sender named the step that it saw.
    #[serde(default)]
    pub is_pinned: bool,
}

serialize_trimmed!(HeldRequest {
    event, version, dedup_key, request_digest, received_at, target, is_deferred; optional is_pinned
});

/// Tracks overdue timers that fire back to back over several transactions.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct CatchUp {
    pub step_count: u32,
    /// The smallest time by which the next timer has been overdue.
    pub min_lag_ms: Millis,
    /// The steps since `min_lag_ms` last decreased.
    pub stalled_step_count: u32,
}

/// The delay that a run was started with.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartDelay {
    pub starts_at: Millis,
    /// The last ID of the first step. Later visits are not delayed.
    pub last_id: LocalId,
}

/// Tracks one recurring timer whose computed deadlines may follow each other too closely.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TimerBurst {
    pub timer_name: Name,
    /// The latest deadline at which it has fired.
    pub last_due_at: Millis,
    pub firing_count: u32,
}

impl Checkpoint {
    /// The snapshot goes last: its end often stays unchanged, and PostgreSQL then does not log it.
    pub fn pack(&self) -> Vec<u8> {
        pack(&(self, &self.snapshot))
    }

    /// Decodes a checkpoint, and refuses counts that no run can have written.
    pub fn unpack(bytes: &[u8]) -> Result<Self, DataError> {
        let (fields, snapshot): (Self, Bytes) = unpack(bytes)?;
        let checkpoint = Self { snapshot, ..fields };
        let is_valid = checkpoint
            .last_snapshot_seq
            .max(checkpoint.passive_entry_count)
            <= checkpoint.entry_count
            && checkpoint.entry_count.max(checkpoint.last_id) < u64::MAX / 2
            && checkpoint
                .compensations
                .iter()
                .all(|entry| entry.keys.is_valid())
            && checkpoint
                .invocations
                .iter()
                .all(EffectInvocation::is_valid);
        is_valid.then_some(checkpoint).ok_or(DataError::Damaged)
    }

    pub fn park_reason(&self) -> Option<&Park> {
        match &self.stop_reason {
            Some(StopReason::Parked(reason)) => Some(reason),
            _ => None,
        }
    }

    /// The last entry that changed what a sender or an operator decides on.
    pub fn last_change_seq(&self) -> u64 {
        (self.entry_count - self.passive_entry_count).saturating_sub(1)
    }

    /// The groups that hold a snapshot.
    pub fn snapshot_group_ids(&self) -> impl Iterator<Item = LocalId> {
        let inputs = self.invocations.iter();
        inputs
            .filter_map(|invocation| invocation.input_group_id)
            .chain(self.spilled_group_id)
    }

    /// The groups that hold spilled items.
    pub fn batch_group_ids(&self) -> impl Iterator<Item = LocalId> {
        let invocations = self.invocations.iter();
        invocations.flat_map(|invocation| {
            invocation
                .spilled_batches
                .iter()
                .map(|batch| batch.group_id)
        })
    }

    /// Every group of chunks that is in use, possibly with duplicates.
    pub fn group_ids(&self) -> impl Iterator<Item = LocalId> {
        let fan_outs = self
            .invocations
            .iter()
            .filter_map(|invocation| Some([invocation.id, invocation.item_group_id?]));
        let keys = (self.compensations.iter())
            .filter_map(|entry| entry.keys.as_spilled())
            .chain(
                self.invocations
                    .iter()
                    .flat_map(EffectInvocation::list_spilled_keys),
            );
        self.snapshot_group_ids()
            .chain(fan_outs.flatten())
            .chain(keys.map(|keys| keys.group_id))
            .chain(self.batch_group_ids())
    }

    /// The open items of all invocations, except the spilled ones.
    pub fn items(&self) -> impl Iterator<Item = (&EffectInvocation, &EffectItem)> {
        self.invocations
            .iter()
            .flat_map(|invocation| invocation.items.iter().map(move |item| (invocation, item)))
    }

    pub fn find_invocation_index(&self, id: LocalId) -> Option<usize> {
        self.invocations
            .iter()
            .position(|invocation| invocation.id == id)
    }
}
