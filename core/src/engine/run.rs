//! A run in memory, as of one revision.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::definition::snapshot::SharedSnapshot;
use super::definition::workflow::WorkflowDefinition;
use super::error::Error;
use super::format::checkpoint::Checkpoint;
use super::format::ids::LocalId;
use super::format::invocation::{
    CompensatedKeys, EffectInvocation, EffectItem, IdempotencyKeyRange,
};
use super::format::token::Token;
use super::format::visit::list_leaves;
use crate::data::DataError;
use crate::machine::io::SharedState;
use crate::store::{Millis, RunId, RunMetadata, RunNumber, RunSummaryRow, Version};

/// A snapshot's bytes, and the result of decoding them.
#[derive(Clone)]
pub(crate) struct StoredSnapshot {
    pub bytes: Bytes,
    /// An error if this build lacks the run's version, or cannot decode every field.
    pub decoded: Result<SharedSnapshot, Arc<Error>>,
}

impl StoredSnapshot {
    pub fn new(bytes: Bytes, snapshot: SharedSnapshot) -> Self {
        let decoded = Ok(snapshot);
        Self { bytes, decoded }
    }

    pub fn get(&self) -> Result<&SharedSnapshot, Error> {
        self.decoded.as_ref().map_err(|error| Error::clone(error))
    }
}

/// What the attempts of one fan-out read.
pub(crate) struct FanOutInputs {
    pub items: Vec<Bytes>,
    /// The states that they borrow, once one has copied them out of the snapshot.
    pub shared_states: Mutex<Vec<SharedState>>,
}

impl FanOutInputs {
    pub fn new(items: Vec<Bytes>) -> Arc<Self> {
        let shared_states = Mutex::default();
        Arc::new(Self {
            items,
            shared_states,
        })
    }
}

/// The keys that one invocation compensates for, oldest first. An item finds its own in logarithmic time.
pub(crate) struct KeyIndex {
    /// Each range, after the number of keys that precede it.
    ranges: Vec<(usize, IdempotencyKeyRange)>,
    pub key_count: usize,
}

impl KeyIndex {
    /// `spilled` has the content of the invocation's spilled keys, in order.
    pub fn new(
        invocation: &EffectInvocation,
        spilled: impl Iterator<Item = IdempotencyKeyRange>,
    ) -> Arc<Self> {
        let inline = (invocation.compensated_keys.iter()).filter_map(CompensatedKeys::as_inline);
        let (mut ranges, mut key_count) = (Vec::new(), 0);
        for range in spilled.chain(inline) {
            ranges.push((key_count, range));
            key_count += range.len();
        }
        Arc::new(Self { ranges, key_count })
    }

    /// The invocation's ID and the item's index of each key at `indexes`, which are below `key_count`.
    pub fn list_keys(&self, indexes: Range<usize>) -> impl Iterator<Item = (LocalId, Option<u32>)> {
        indexes.map(|index| {
            let end = self.ranges.partition_point(|&(offset, _)| offset <= index);
            let (offset, range) = self.ranges[end - 1];
            (
                range.invocation_id,
                range.item_count.map(|_| (index - offset) as u32),
            )
        })
    }
}

/// The decoded contents of a run's groups of chunks. A group never changes, so a reload keeps them.
#[derive(Clone, Default)]
pub(crate) struct GroupCache {
    pub snapshots: BTreeMap<LocalId, StoredSnapshot>,
    pub item_inputs: BTreeMap<LocalId, Arc<FanOutInputs>>,
    pub spilled_items: BTreeMap<LocalId, Arc<[EffectItem]>>,
    /// By the ID of each invocation that compensates for spilled keys.
    pub key_indexes: BTreeMap<LocalId, Arc<KeyIndex>>,
}

#[derive(Clone)]
pub(crate) struct LoadedRun {
    pub id: RunId,
    pub number: RunNumber,
    pub parent_id: Option<RunId>,
    pub revision: u64,
    pub metadata: RunMetadata,
    pub created_at: Millis,
    pub updated_at: Millis,
    /// How many owners in a row died before they wrote the run.
    pub crash_count: u32,
    /// Set from when the run is read from the store until it next allocates an ID. The store may be
    /// a restored backup, whose `last_id` is lower than IDs that were already given out.
    pub may_be_restored: bool,
    pub checkpoint: Checkpoint,
    /// `None` if this build lacks the run's version.
    pub definition: Option<Arc<WorkflowDefinition>>,
    pub snapshot: StoredSnapshot,
    pub groups: GroupCache,
}

impl LoadedRun {
    pub fn require_definition(&self) -> Result<&Arc<WorkflowDefinition>, Error> {
        let definition = self.definition.as_ref();
        definition.ok_or_else(|| Error::unregistered(&self.metadata.version))
    }

    pub fn is_live(&self) -> bool {
        self.metadata.status.is_live()
    }

    /// The current snapshot for reading only, so fields that a newer build added are no error.
    pub fn read_snapshot(&self) -> Result<SharedSnapshot, Error> {
        match self.snapshot.get() {
            Err(Error::Unreadable {
                cause: DataError::LostField { .. },
                ..
            }) => self
                .require_definition()?
                .decode_lossy(&self.snapshot.bytes),
            snapshot => snapshot.cloned(),
        }
    }

    /// Why this build cannot decode the current snapshot, or one that an effect started with.
    pub fn find_decode_error(&self) -> Option<&Error> {
        let mut snapshots = [&self.snapshot]
            .into_iter()
            .chain(self.groups.snapshots.values());
        snapshots.find_map(|snapshot| snapshot.decoded.as_ref().err().map(AsRef::as_ref))
    }

    /// The snapshot that each attempt of `invocation` sees.
    pub fn get_input_snapshot(&self, invocation: &EffectInvocation) -> &StoredSnapshot {
        let group_id = invocation.input_group_id;
        let saved = group_id.and_then(|group_id| self.groups.snapshots.get(&group_id));
        saved.unwrap_or(&self.snapshot)
    }

    /// The encoded item of a fan-out.
    pub fn get_item_input(&self, invocation: &EffectInvocation, index: u32) -> Option<&Bytes> {
        self.get_fan_out_inputs(invocation)?
            .items
            .get(index as usize)
    }

    pub fn get_fan_out_inputs(&self, invocation: &EffectInvocation) -> Option<&Arc<FanOutInputs>> {
        self.groups.item_inputs.get(&invocation.item_group_id?)
    }

    pub fn get_spilled_items(&self, group_id: LocalId) -> &[EffectItem] {
        self.groups
            .spilled_items
            .get(&group_id)
            .map_or(&[], AsRef::as_ref)
    }

    /// Whether `invocation` compensates for spilled keys that are not in memory yet.
    pub fn has_unread_keys(&self, invocation: &EffectInvocation) -> bool {
        invocation.list_spilled_keys().next().is_some()
            && !self.groups.key_indexes.contains_key(&invocation.id)
    }

    /// `None` if `invocation` compensates for nothing.
    pub fn get_key_index(&self, invocation: &EffectInvocation) -> Option<Arc<KeyIndex>> {
        (!invocation.compensated_keys.is_empty()).then(|| {
            let loaded = self.groups.key_indexes.get(&invocation.id).cloned();
            loaded.unwrap_or_else(|| KeyIndex::new(invocation, std::iter::empty()))
        })
    }

    pub fn create_token(&self, state: &str) -> Token {
        Token::new(&self.id, self.number, &self.checkpoint.visits, state)
    }

    pub fn to_summary_row(&self) -> RunSummaryRow {
        RunSummaryRow {
            id: self.id.clone(),
            number: self.number,
            parent_id: self.parent_id.clone(),
            metadata: self.metadata.clone(),
            created_at: self.created_at,
            updated_at: self.updated_at,
        }
    }

    pub fn build_stale_error(&self) -> Error {
        Error::Stale {
            run: self.id.clone(),
            states: list_leaves(&self.checkpoint.visits),
        }
    }

    pub fn build_ended_error(&self) -> Error {
        Error::Ended {
            run: self.id.clone(),
            status: self.metadata.status,
        }
    }

    /// `None` unless the run is parked.
    pub fn build_parked_error(&self) -> Option<Error> {
        Some(Error::Parked {
            why: self.checkpoint.park_reason()?.clone(),
            run: self.id.clone(),
        })
    }

    pub fn build_wrong_workflow_error(&self, expected: &Version) -> Error {
        Error::WrongWorkflow {
            run: self.id.clone(),
            found: self.metadata.version.clone().into(),
            expected: expected.clone().into(),
        }
    }
}
