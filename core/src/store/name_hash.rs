//! The hashes by which a notification refers to runs, queues and versions.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Version;

/// Replaces a name in a notification, which any role of a PostgreSQL database can read. A collision
/// only wakes a task needlessly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NameHash(u64);

impl NameHash {
    /// The hash of a run's ID or a queue's name.
    pub fn new(name: &str) -> Self {
        Self(xxh3_64_with_seed(name.as_bytes(), 0))
    }

    /// The hash of a workflow's name and its two version numbers.
    pub fn from_version(version: &Version) -> Self {
        let seed = u64::from(version.graph) << 32 | u64::from(version.schema);
        Self(xxh3_64_with_seed(version.workflow.as_bytes(), seed))
    }
}
