//! Index entries, and the ordered scans from which the engine composes a query.

use std::ops::Range;
use std::sync::Arc;

use super::{Count, Direction, Millis, Name, RunId, RunNumber, RunSummaryRow, Status};

/// Identifies one index of one workflow. The engine chooses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexId(pub i64);

/// What a write changes for queries, besides the run's metadata.
#[derive(Debug, Clone, Default)]
pub struct SearchUpdate {
    /// Set if the write enters a state. A run that is created enters one at its creation.
    pub entered_at: Option<Millis>,
    /// The values that change, each index at most once. `None` deletes the entry. A value takes at
    /// most 1,024 bytes.
    pub index_entries: Vec<(IndexId, Option<Vec<u8>>)>,
}

/// Selects runs by their version, status, states and index keys. `None` matches every run.
#[derive(Debug, Clone, Default)]
pub struct CategoryFilter {
    /// The workflow's name.
    pub workflow: Option<String>,
    /// The version of its graph.
    pub graph: Option<u32>,
    /// The version of its data.
    pub schema: Option<u32>,
    /// The path of an active state.
    pub state: Option<String>,
    /// The status.
    pub status: Option<Status>,
    /// A condition on [`RunMetadata::index_keys`](super::RunMetadata::index_keys).
    pub index_keys: Option<IndexKeyFilter>,
}

/// A condition on a run's index keys.
#[derive(Debug, Clone)]
pub enum IndexKeyFilter {
    /// None of them starts with this. An empty prefix selects the runs that have no key.
    LacksPrefix(String),
    /// It lacks this one.
    Lacks(Name),
}

/// A position in a scan. Positions are ordered by value, and then by run number.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScanKey {
    /// What the [`ScanSource`] is sorted by.
    pub value: Vec<u8>,
    /// The run's number.
    pub number: u64,
}

/// A sorted list of runs.
#[derive(Debug, Clone)]
pub enum ScanSource {
    /// The runs that match. Each value is empty.
    Numbers(CategoryFilter),
    /// The runs that match and have an index key. The value is [`SearchRow::entered_at`] as eight
    /// big-endian bytes. It is read only forward.
    StateTimes(CategoryFilter),
    /// The entries of an index, including those of runs that no longer have its key.
    Index(IndexId),
    /// All runs. The value is the ID in UTF-8. It is read only forward.
    Ids,
}

/// A request for the first keys of a range. Its cost does not grow with the number of runs.
#[derive(Debug, Clone)]
pub struct RunScan {
    /// What to read.
    pub source: ScanSource,
    /// The keys to read. The values of both ends have the form that `source` describes.
    pub range: Range<ScanKey>,
    /// `Backward` starts from the end of `range`.
    pub direction: Direction,
    /// The most keys to return.
    pub limit: u32,
}

/// All that a query can filter or sort a run by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SearchRow {
    /// Its ID and metadata.
    pub summary: RunSummaryRow,
    /// When it last entered a state. For a step that format 2 wrote, the time of its last write.
    pub entered_at: Millis,
    /// Its entries, in order of index. Only those of its index keys are current.
    pub index_entries: Vec<(IndexId, Vec<u8>)>,
}

/// How many runs share a version, a status, active states and index keys.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CategoryCount {
    /// All but the index keys.
    pub count: Count,
    /// See [`RunMetadata::index_keys`](super::RunMetadata::index_keys).
    pub index_keys: Arc<[Name]>,
}

/// A request to give an ended run another ID.
#[derive(Debug, Clone)]
pub struct RunRename {
    /// The run.
    pub number: RunNumber,
    /// The ID that it must have.
    pub old_id: RunId,
    /// An ID that no run has.
    pub new_id: RunId,
}
