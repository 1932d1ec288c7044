//! The progress of an effect or a child run, as the checkpoint stores it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::encoding::serialize_trimmed;
use super::ids::LocalId;
use crate::machine::Doubt;
use crate::store::{Millis, Name, WorkerId};

/// The most items of one fan-out.
pub(crate) const MAX_ITEM_COUNT: usize = 1_000_000;

/// One effect or child run of one visit, from its start until a step takes its outcome.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct EffectInvocation {
    /// Also the group that holds the results of a fan-out.
    pub id: LocalId,
    pub effect_name: Name,
    /// The group that holds the snapshot as of the start, once a later step has replaced it.
    pub input_group_id: Option<LocalId>,
    /// The group that holds the inputs of a fan-out's items. They are stored because a list that
    /// is computed from a hash map would have another order after a restart.
    pub item_group_id: Option<LocalId>,
    pub item_count: u32,
    /// How many items have been added to `items` or started as a child run.
    pub opened_count: u32,
    /// How many items have a result.
    pub completed_count: u32,
    /// The opened items that have no result and are not spilled. Child runs have none.
    pub items: Vec<EffectItem>,
    /// The encoded `Outcome`, unless this is a fan-out.
    pub result: Option<Bytes>,
    pub result_byte_count: u64,
    /// The most attempts that any item has made.
    pub attempt_count: u32,
    /// When an item last got its result or failed.
    pub updated_at: Millis,
    /// Whether an internal `unknown` edge was taken. A late outcome can still arrive.
    pub unknown_edge_taken: bool,
    /// The invocations that this one compensates for.
    pub compensated_keys: Vec<CompensatedKeys>,
    #[serde(default)]
    pub result_source: ResultSource,
    /// Items in doubt that are stored outside the checkpoint, so that it stays small.
    #[serde(default)]
    pub spilled_batches: Vec<SpilledBatch>,
    /// Set once a child has a name, and so an ID that cannot be derived from its index.
    #[serde(default)]
    pub has_named_children: bool,
    /// Set before the first attempt, if the effect has a `partition` or a `priority`.
    #[serde(default)]
    pub placement: Option<QueuePlacement>,
    /// Set when an attempt has stopped for a waiting exit, until another is claimed.
    #[serde(default)]
    pub is_cancelled: bool,
    /// How many completed items of a fan-out have failed. Format 2 did not count them.
    #[serde(default)]
    pub failed_count: u32,
}

serialize_trimmed!(EffectInvocation {
    id, effect_name, input_group_id, item_group_id, item_count, opened_count, completed_count,
    items, result, result_byte_count, attempt_count, updated_at, unknown_edge_taken,
    compensated_keys;
    optional result_source, spilled_batches, has_named_children, placement, is_cancelled,
    failed_count
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueuePlacement {
    /// Not empty, and with no control character.
    pub partition: Option<String>,
    pub priority: u8,
}

/// Who produced [`EffectInvocation::result`].
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ResultSource {
    #[default]
    LastAttempt,
    /// An earlier attempt, whose result arrived late.
    Attempt(u32),
    Operator,
}

/// A group that holds a list of [`EffectItem`]s in doubt.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SpilledBatch {
    pub group_id: LocalId,
    /// Whether an operator has retried these items since they were spilled.
    pub is_retried: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct EffectItem {
    pub index: u32,
    /// How many attempts have been claimed.
    pub attempt_count: u32,
    /// The attempts that do not count towards the limit: those before an operator's last retry,
    /// and those that were cancelled.
    pub attempts_before_retry: u32,
    /// The number of each ended attempt whose side effect may have happened.
    pub in_doubt_attempts: Vec<(u32, Doubt)>,
    pub status: ItemStatus,
    /// The last heartbeat of any attempt.
    #[serde(default)]
    pub heartbeat: Option<StoredHeartbeat>,
    /// When the running attempt was claimed. Format 2 did not store it.
    #[serde(default)]
    pub claimed_at: Option<Millis>,
}

serialize_trimmed!(EffectItem {
    index, attempt_count, attempts_before_retry, in_doubt_attempts, status;
    optional heartbeat, claimed_at
});

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredHeartbeat {
    pub timestamp: Millis,
    pub attempt_number: u32,
    pub progress: Bytes,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum ItemStatus {
    /// The next attempt may start at this time.
    Pending(Millis),
    Claimed(WorkerId),
    InDoubt(Doubt),
    /// An attempt returned a value that cannot be stored, for this reason.
    #[serde(rename = "Lost")]
    Unstorable(String),
}

/// Identifies an attempt within its run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptId {
    pub invocation_id: LocalId,
    pub item_index: u32,
    pub attempt_number: u32,
}

impl AttemptId {
    /// Identifies the latest attempt of `item`.
    pub fn new(invocation: &EffectInvocation, item: &EffectItem) -> Self {
        Self {
            invocation_id: invocation.id,
            item_index: item.index,
            attempt_number: item.attempt_count,
        }
    }
}

/// Stands for the idempotency keys of one invocation.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct IdempotencyKeyRange {
    pub invocation_id: LocalId,
    /// `None` unless it is a fan-out.
    pub item_count: Option<u32>,
}

impl IdempotencyKeyRange {
    pub fn is_valid(&self) -> bool {
        self.len() <= MAX_ITEM_COUNT
    }

    pub fn len(&self) -> usize {
        self.item_count.unwrap_or(1) as usize
    }
}

/// Idempotency keys that a compensation has to undo. The variants differ in their number of fields.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(untagged, from = "CompensatedKeyFields")]
pub(crate) enum CompensatedKeys {
    Inline(IdempotencyKeyRange),
    Spilled(SpilledKeys),
}

/// The fields of either variant. Deserializing an untagged enum would buffer a corrupt value of any
/// depth, and overflow the stack.
#[derive(Deserialize)]
struct CompensatedKeyFields(LocalId, Option<u32>, #[serde(default)] Option<u64>);

impl From<CompensatedKeyFields> for CompensatedKeys {
    fn from(CompensatedKeyFields(id, count, range_count): CompensatedKeyFields) -> Self {
        match range_count {
            None => Self::Inline(IdempotencyKeyRange {
                invocation_id: id,
                item_count: count,
            }),
            Some(range_count) => Self::Spilled(SpilledKeys {
                group_id: id,
                chunk_count: count.unwrap_or(0),
                range_count,
            }),
        }
    }
}

/// A group whose chunks each hold a list of [`SpilledKeyRange`]s. Chunks are only appended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct SpilledKeys {
    pub group_id: LocalId,
    pub chunk_count: u32,
    pub range_count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SpilledKeyRange {
    /// Orders the ranges of all groups: the history's length at the spill, and an index within that.
    pub position: (u64, u64),
    pub range: IdempotencyKeyRange,
}

impl CompensatedKeys {
    pub fn is_valid(&self) -> bool {
        match self {
            Self::Inline(range) => range.is_valid(),
            Self::Spilled(keys) => keys.chunk_count < u32::MAX && keys.range_count < u64::MAX / 2,
        }
    }

    /// The invocation's or the group's ID, which no other has.
    pub fn id(&self) -> LocalId {
        match self {
            Self::Inline(range) => range.invocation_id,
            Self::Spilled(keys) => keys.group_id,
        }
    }

    pub fn as_inline(&self) -> Option<IdempotencyKeyRange> {
        match *self {
            Self::Inline(range) => Some(range),
            Self::Spilled(_) => None,
        }
    }

    pub fn as_spilled(&self) -> Option<SpilledKeys> {
        match *self {
            Self::Inline(_) => None,
            Self::Spilled(keys) => Some(keys),
        }
    }
}

impl EffectInvocation {
    /// Whether the counts are ones that a run can have written.
    pub fn is_valid(&self) -> bool {
        let max_item_count = if self.is_fan_out() { MAX_ITEM_COUNT } else { 1 };
        self.item_count as usize <= max_item_count
            && self.opened_count.max(self.completed_count) <= self.item_count
            && self.result_byte_count < u64::MAX / 2
            && self.items.iter().all(EffectItem::is_valid)
            && self
                .partition()
                .is_none_or(|key| !key.is_empty() && !key.contains(char::is_control))
            && self.compensated_keys.iter().all(CompensatedKeys::is_valid)
    }

    pub fn is_fan_out(&self) -> bool {
        self.item_group_id.is_some()
    }

    pub fn partition(&self) -> Option<&str> {
        self.placement.as_ref()?.partition.as_deref()
    }

    pub fn priority(&self) -> u8 {
        self.placement
            .as_ref()
            .map_or(0, |placement| placement.priority)
    }

    /// The groups that hold keys which it compensates for.
    pub fn list_spilled_keys(&self) -> impl Iterator<Item = SpilledKeys> {
        (self.compensated_keys.iter()).filter_map(CompensatedKeys::as_spilled)
    }

    pub fn is_complete(&self) -> bool {
        self.completed_count == self.item_count
    }

    /// `index` as idempotency keys and views show it: only a fan-out's items have one.
    pub fn to_public_index(&self, index: u32) -> Option<u32> {
        self.is_fan_out().then_some(index)
    }

    /// Whether nothing is left to attempt, and no step has taken the outcome.
    pub fn has_outcome(&self) -> bool {
        self.is_complete()
            || !self.unknown_edge_taken
                && !self.items.is_empty()
                && self.items.iter().all(EffectItem::is_stalled)
    }

    pub fn find_doubt(&self) -> Option<Doubt> {
        self.items.iter().find_map(|item| match item.status {
            ItemStatus::InDoubt(doubt) => Some(doubt),
            _ => None,
        })
    }

    pub fn may_have_acted(&self) -> bool {
        self.completed_count > 0
            || !self.spilled_batches.is_empty()
            || self.items.iter().any(EffectItem::may_have_acted)
    }

    /// Each opened item of an effect is in `items`, spilled or completed, so any others are children.
    pub fn has_live_children(&self) -> bool {
        self.spilled_batches.is_empty()
            && self.opened_count as usize > self.completed_count as usize + self.items.len()
    }

    pub fn count_running_attempts(&self) -> usize {
        self.items.iter().filter(|item| item.is_claimed()).count()
    }
}

impl EffectItem {
    pub fn new(index: u32, due_at: Millis) -> Self {
        Self {
            index,
            attempt_count: 0,
            attempts_before_retry: 0,
            in_doubt_attempts: Vec::new(),
            status: ItemStatus::Pending(due_at),
            heartbeat: None,
            claimed_at: None,
        }
    }

    pub fn is_valid(&self) -> bool {
        (self.attempts_before_retry..u32::MAX).contains(&self.attempt_count)
    }

    pub fn is_claimed(&self) -> bool {
        matches!(self.status, ItemStatus::Claimed(_))
    }

    /// Whether an attempt is running, or ended without a definite failure.
    pub fn may_have_acted(&self) -> bool {
        !matches!(self.status, ItemStatus::Pending(_)) || !self.in_doubt_attempts.is_empty()
    }

    /// Whether only a late outcome or an operator can complete it.
    pub fn is_stalled(&self) -> bool {
        matches!(
            self.status,
            ItemStatus::InDoubt(_) | ItemStatus::Unstorable(_)
        )
    }

    /// Schedules a stalled item again, with a new allowance of attempts.
    pub fn retry(&mut self, now: Millis) {
        self.attempts_before_retry = self.attempt_count;
        self.status = ItemStatus::Pending(now);
    }
}
