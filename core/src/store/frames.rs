//! What attempts stream while they run.

use super::{AttachmentId, Millis, NameHash, RunNumber};

/// Frames of one attempt, appended to the stream of its run's root ancestor.
///
/// A batch whose run does not exist, or has its `key` already, is ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FrameBatch {
    /// The run whose attempt wrote it.
    pub run_number: RunNumber,
    /// The hash of the ID of that run's root ancestor. It is not stored, and only wakes readers.
    pub root_id_hash: NameHash,
    /// Deduplicates it within the run, so that a write can be repeated.
    pub key: String,
    /// From this time on, readers ignore it and workers delete it.
    pub expires_at: Millis,
    /// Identifies the encryption key, if it is encrypted.
    pub key_label: Option<Vec<u8>>,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// A stored [`FrameBatch`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FrameRow {
    /// Increases in commit order within a stream. It is at least the time of the write in
    /// microseconds, so it also increases after the stream has been emptied.
    pub seq: u64,
    /// The run whose attempt wrote it.
    pub run_number: RunNumber,
    /// As it was written.
    pub expires_at: Millis,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// Selects the batches to delete.
#[derive(Debug, Clone)]
pub enum FrameFilter {
    /// Those that have expired by this time.
    ExpiredBy(Millis),
    /// The encrypted ones of a run, and of its descendants if it has no parent.
    EncryptedInRun(RunNumber),
    /// Likewise, for each run that holds this attachment.
    EncryptedInHolders(AttachmentId),
    /// The encrypted ones whose key has another label.
    EncryptedWithOtherKey(Vec<u8>),
}
