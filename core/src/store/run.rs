//! A run as a store holds it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Milliseconds: a duration, or a time counted from the Unix epoch. At most `i64::MAX`.
pub type Millis = u64;

/// The name of a workflow, state or queue.
pub type Name = Cow<'static, str>;

/// The name that a run was started under, unique in its store.
///
/// The engine stores only IDs that are not empty, hold no control character and take at most
/// 1,024 bytes. It looks up no others.
pub type RunId = Arc<str>;

/// Distinguishes a run from every other, even from a pruned one that had the same ID.
///
/// The engine chooses it. It is at most `i64::MAX`, and grows with the time of creation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunNumber(pub u64);

/// Identifies one lease of one worker, and is its fencing token. A worker that loses its lease
/// registers again under a new ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

/// The definition that a run is pinned to.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version {
    /// The workflow's name.
    pub workflow: Name,
    /// The version of its states and edges.
    pub graph: u32,
    /// The version of its data.
    pub schema: u32,
}

impl Version {
    /// Its graph and schema.
    pub(crate) fn numbers(&self) -> (u32, u32) {
        (self.graph, self.schema)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            workflow,
            graph,
            schema,
        } = self;
        write!(f, "{workflow} (graph {graph}, schema {schema})")
    }
}

/// A run's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// An effect or a child run is under way, queued or waiting for its next attempt.
    Running,
    /// Only an event or a timer can move it.
    Waiting,
    /// It needs an operator.
    Parked,
    /// It reached a `done` state.
    Done,
    /// It reached a `failed` state.
    Failed,
    /// An operator or its parent stopped it.
    Terminated,
}

impl Status {
    /// Every status, live ones first.
    pub const ALL: [Self; 6] = [
        Self::Running,
        Self::Waiting,
        Self::Parked,
        Self::Done,
        Self::Failed,
        Self::Terminated,
    ];

    /// Whether the run has yet to end.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Waiting | Self::Parked)
    }

    /// The status in lower case, as it is serialized.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Parked => "parked",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Terminated => "terminated",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A run's entry in a queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueWait {
    /// The name of the queue, or of one of its [subqueues](super::Subqueue).
    pub queue: Name,
    /// When it began to wait. Earlier goes first, and then the lower run number.
    pub enqueued_at: Millis,
    /// How many permits it could use, at least one.
    pub permits_requested: u32,
}

/// Everything about a run that a store can search by.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunMetadata {
    /// The definition that it is pinned to. A migration changes it.
    pub version: Version,
    /// Its status.
    pub status: Status,
    /// Its active states, outermost first. No name holds a control character.
    pub states: Arc<[Name]>,
    /// The indexes whose entries agree with its checkpoint. Runs are counted and scanned by these,
    /// so a query finds those that an index does not cover. No key holds a control character.
    pub index_keys: Arc<[Name]>,
    /// The worker that has it in memory. Only that worker runs its effects, and it keeps the
    /// run's timers itself, so a busy run has no `due_at`.
    pub owner: Option<WorkerId>,
    /// When a worker should next claim it: its owner if it has one, or else any.
    pub due_at: Option<Millis>,
    /// The queues that it waits in, each at most once. They are read back in order of name.
    pub queue_waits: Vec<QueueWait>,
}

/// A stored run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunRow {
    /// Its ID.
    pub id: RunId,
    /// Its number.
    pub number: RunNumber,
    /// The run that started it. A run is not pruned while its parent is live.
    pub parent_id: Option<RunId>,
    /// 1 when it is created, and one more with each write or change of owner.
    pub revision: u64,
    /// Its searchable fields.
    pub metadata: RunMetadata,
    /// The time of its first write.
    pub created_at: Millis,
    /// The time of its last write.
    pub updated_at: Millis,
    /// How many times since its last write it was released because its owner's lease expired or
    /// its owner's process exited.
    pub crash_count: u32,
    /// Whether it has unconsumed messages.
    pub has_messages: bool,
    /// All that the engine needs to resume it.
    pub checkpoint: Vec<u8>,
}
