//! Read requests and their results.

use super::{Millis, Name, RunId, RunMetadata, RunNumber, Status, Version};

/// One entry of a run's history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HistoryRow {
    /// Its sequence number, counted from zero with no gaps.
    pub seq: u64,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// A position among the entries of all runs, in an order that preserves each run's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FeedCursor {
    /// Grows from commit to commit.
    pub commit_seq: u64,
    /// The run.
    pub run_number: RunNumber,
    /// The entry's sequence number in that run's history.
    pub seq: u64,
}

/// An entry of some run's history.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeedEntry {
    /// Its position in the feed.
    pub cursor: FeedCursor,
    /// The run's ID.
    pub run_id: RunId,
    /// The run's workflow.
    pub workflow: Name,
    /// Its content, if that workflow was requested.
    pub bytes: Option<Vec<u8>>,
}

/// Which way to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// Towards later entries.
    Forward,
    /// Towards earlier entries.
    Backward,
}

/// A range of a run's history.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HistoryRange {
    /// The first entry to return, if it exists. At most `i64::MAX`.
    pub start_seq: u64,
    /// The direction to read in from `start_seq`.
    pub direction: Direction,
    /// The most entries to return.
    pub limit: u32,
}

/// Which runs to list. A field left `None` matches every run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filter {
    /// Only runs of this workflow.
    pub workflow: Option<String>,
    /// Only runs with this among their active states.
    pub state: Option<String>,
    /// Only runs with this status.
    pub status: Option<Status>,
    /// Only runs with a lower number: the last of the previous page.
    pub before: Option<RunNumber>,
    /// The most runs to return.
    pub limit: u32,
}

impl Default for Filter {
    fn default() -> Self {
        Self {
            workflow: None,
            state: None,
            status: None,
            before: None,
            limit: 100,
        }
    }
}

/// A run without its checkpoint. The fields are those of [`RunRow`](super::RunRow).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunSummaryRow {
    /// Its ID.
    pub id: RunId,
    /// Its number.
    pub number: RunNumber,
    /// The run that started it.
    pub parent_id: Option<RunId>,
    /// Its searchable fields. `queue_waits` may be left empty.
    pub metadata: RunMetadata,
    /// When it was first written.
    pub created_at: Millis,
    /// When it was last written.
    pub updated_at: Millis,
}

/// How many runs share a version, a status and a set of active states.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Count {
    /// Their version.
    pub version: Version,
    /// Their status.
    pub status: Status,
    /// Their active states.
    pub states: Vec<Name>,
    /// How many there are.
    pub runs: u64,
}

/// The description of one version's graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    /// The version.
    pub version: Version,
    /// The graph, encoded.
    pub encoded_graph: Vec<u8>,
}
