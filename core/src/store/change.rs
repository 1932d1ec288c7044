//! What one transaction writes.

use std::collections::BTreeSet;

use super::search::SearchUpdate;
use super::{
    Attachment, AttachmentId, Attachments, FrameBatch, HistoryRow, Millis, QueueGuard, RunId,
    RunMetadata, RunNumber, RunRow, WorkerId,
};

/// The largest [`Change::byte_count`] that a store accepts. PostgreSQL refuses a protocol message
/// of 1 GiB.
pub const MAX_CHANGE_BYTES: usize = 512 << 20;

/// What a row's keys and framing add to its payload, approximately.
const ROW_OVERHEAD_BYTES: usize = 64;

fn sum_row_bytes(payload_sizes: impl Iterator<Item = usize>) -> usize {
    payload_sizes.map(|size| size + ROW_OVERHEAD_BYTES).sum()
}

/// Writes that commit atomically.
#[derive(Debug, Clone, Default)]
pub struct Change {
    /// If set, the change applies only while this worker's lease has not been ended.
    pub fence: Option<WorkerId>,
    /// The runs written, each at most once: usually one, then any children that it starts. It may
    /// be empty.
    pub runs: Vec<RunWrite>,
    /// Messages to other runs, delivered after `runs` are written.
    pub messages: Vec<OutgoingMessage>,
    /// Batches to append to streams, in order.
    pub frames: Vec<FrameBatch>,
    /// The change conflicts if one of these fails, as of the start of its batch.
    pub queue_guards: Vec<QueueGuard>,
}

impl Change {
    /// Whether it writes nothing but frames. Its commit then need not wait for the disk.
    pub fn has_only_frames(&self) -> bool {
        self.runs.is_empty() && self.messages.is_empty() && !self.frames.is_empty()
    }

    /// The attachments that its runs add.
    pub fn new_attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.runs.iter().flat_map(|write| &write.attachments.new)
    }

    /// The references from outside in its runs, except those to attachments that it adds.
    pub fn list_unverified_ids(&self) -> Vec<AttachmentId> {
        let mut ids = BTreeSet::new();
        for id in self
            .runs
            .iter()
            .flat_map(|write| &write.attachments.unverified)
        {
            ids.insert(*id);
        }
        if ids.is_empty() {
            return Vec::new();
        }
        for attachment in self.new_attachments() {
            ids.remove(&attachment.id);
        }
        ids.into_iter().collect()
    }

    /// The approximate size of its writes and messages.
    pub fn byte_count(&self) -> usize {
        let messages = self.messages.iter();
        sum_row_bytes(messages.map(|message| message.receiver_id.len() + message.bytes.len()))
            + self.runs.iter().map(RunWrite::byte_count).sum::<usize>()
            + sum_row_bytes(self.frames.iter().map(|batch| batch.bytes.len()))
    }
}

/// The next revision of one run.
#[derive(Debug, Clone)]
pub struct RunWrite {
    /// The run's ID.
    pub id: RunId,
    /// The run's number.
    pub number: RunNumber,
    /// The run that started it. Read only on creation.
    pub parent_id: Option<RunId>,
    /// The revision that the run with this number must have. Zero creates the run, and conflicts
    /// if its ID or its number is in use.
    pub expected_revision: u64,
    /// The metadata at `expected_revision` (`None` on creation). It must equal the stored metadata,
    /// because a store computes from it which indexes and counts change.
    ///
    /// Messages and claims change `due_at` within a revision, so that field may be out of date. A
    /// store may leave `due_at` unwritten if it is `None` before and after and no message is consumed.
    pub previous_metadata: Option<RunMetadata>,
    /// The new metadata. While any message is unconsumed, the run is due now regardless of
    /// `due_at`. If the run has ended, its messages are deleted instead.
    pub metadata: RunMetadata,
    /// The time of the write.
    pub timestamp: Millis,
    /// The new checkpoint.
    pub checkpoint: Vec<u8>,
    /// Entries to append to the history.
    pub history: Vec<HistoryRow>,
    /// Records to store by deduplication key, each key at most once, replacing any earlier record.
    /// A key is at most 1,024 bytes and contains no control character.
    pub dedup_records: Vec<(String, Vec<u8>)>,
    /// Chunks to add. None may exist already, or be in a group of `deleted_chunk_groups`.
    pub chunks: Vec<Chunk>,
    /// The IDs of the chunk groups to delete.
    pub deleted_chunk_groups: Vec<u64>,
    /// The messages to delete, by [`InboxMessage::id`]: any subset of the run's inbox.
    pub consumed_message_ids: Vec<u64>,
    /// The attachments that the checkpoint, entries, deduplication records and chunks refer to.
    pub attachments: Attachments,
    /// Its index entries, and when it entered its state.
    pub search: SearchUpdate,
}

impl RunWrite {
    /// A write that replaces the metadata of `row`, and keeps its checkpoint and history.
    pub(crate) fn for_metadata(row: RunRow, metadata: RunMetadata, timestamp: Millis) -> Self {
        Self {
            id: row.id,
            number: row.number,
            parent_id: row.parent_id,
            expected_revision: row.revision,
            previous_metadata: Some(row.metadata),
            metadata,
            timestamp,
            checkpoint: row.checkpoint,
            history: Vec::new(),
            dedup_records: Vec::new(),
            chunks: Vec::new(),
            deleted_chunk_groups: Vec::new(),
            consumed_message_ids: Vec::new(),
            attachments: Attachments::default(),
            search: SearchUpdate::default(),
        }
    }

    /// The approximate size of what it writes, attachments included.
    pub fn byte_count(&self) -> usize {
        let Attachments { new, refs, .. } = &self.attachments;
        let records = self.dedup_records.iter();
        let new_attachments = new
            .iter()
            .map(|new| new.bytes.len() + new.referenced_ids.len() * ROW_OVERHEAD_BYTES);
        sum_row_bytes(
            [self.checkpoint.len()]
                .into_iter()
                .chain(self.history.iter().map(|entry| entry.bytes.len()))
                .chain(self.chunks.iter().map(|chunk| chunk.bytes.len()))
                .chain(records.map(|(key, bytes)| key.len() + bytes.len()))
                .chain(new_attachments)
                .chain(refs.iter().map(|_| 0)),
        )
    }

    /// Whether the run's row of `state_times` has to be rewritten. Only a run that has an index key
    /// has one.
    pub fn has_state_time_changes(&self) -> bool {
        let new = &self.metadata;
        match &self.previous_metadata {
            None => !new.index_keys.is_empty(),
            Some(old) if old.index_keys.is_empty() => !new.index_keys.is_empty(),
            Some(old) => {
                self.search.entered_at.is_some()
                    || (&old.version, old.status, &old.states, &old.index_keys)
                        != (&new.version, new.status, &new.states, &new.index_keys)
            }
        }
    }

    /// Whether the run's queue entries have to be rewritten.
    pub fn has_queue_changes(&self) -> bool {
        let RunMetadata {
            queue_waits,
            version,
            ..
        } = &self.metadata;
        match &self.previous_metadata {
            Some(previous) if previous.queue_waits != *queue_waits => true,
            Some(previous) if previous.version == *version => false,
            _ => !queue_waits.is_empty(),
        }
    }
}

/// Bytes stored outside a checkpoint so that they are not rewritten with it, such as the outcome
/// of one item of a fan-out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Chunk {
    /// Chunks are read and deleted by group. At most `i64::MAX`.
    pub group_id: u64,
    /// Its index in the group.
    pub index: u32,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// A message to deliver to a run's inbox.
///
/// Delivery makes the receiver due now but does not change its revision, so a thousand children
/// can report without conflicting with their parent or each other. A message to a run that does
/// not exist is dropped. A delivered message stays until it is consumed, even if its run ends.
#[derive(Debug, Clone)]
pub struct OutgoingMessage {
    /// The run that receives it.
    pub receiver_id: RunId,
    /// Its content.
    pub bytes: Vec<u8>,
    /// Whether it is also delivered to a run that has ended. Otherwise it is dropped then.
    pub reaches_ended_run: bool,
}

/// A delivered message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InboxMessage {
    /// Chosen by the store, and unique among the run's unconsumed messages.
    pub id: u64,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// The result of committing a [`Change`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitOutcome {
    /// The change is durable.
    Committed,
    /// A run was not at its expected revision, or a queue guard failed. Nothing was written.
    Conflict,
    /// The worker's lease has been ended. Nothing was written. This is checked first.
    Fenced,
}
