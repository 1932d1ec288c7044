//! Partitions and priorities. Each combination of the two in a queue is a subqueue.
//!
//! A store keeps a subqueue's entries, and a partition's permits and rate, as it keeps a queue's,
//! under a longer name. No queue's name and no partition's key holds a control character.

use std::collections::BTreeMap;

use super::{Millis, Name};

const SEPARATOR: char = '\n';

/// The parts of the name in a [`QueueWait`](super::QueueWait).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Subqueue<'a> {
    /// The queue's name.
    pub queue: &'a str,
    /// The partition's key, which is not empty.
    pub partition: Option<&'a str>,
    /// Lower goes first.
    pub priority: u8,
}

impl<'a> Subqueue<'a> {
    /// Parses the name of a queue, a partition or a subqueue.
    pub fn parse(name: &'a str) -> Self {
        let mut parts = name.split(SEPARATOR);
        Self {
            queue: parts.next().unwrap_or(name),
            partition: parts.next().filter(|key| !key.is_empty()),
            priority: parts.next().and_then(|text| text.parse().ok()).unwrap_or(0),
        }
    }

    /// With no partition and priority 0, this is the queue's own name.
    pub fn format_name(self) -> Name {
        let Self {
            queue,
            partition,
            priority,
        } = self;
        match (partition.unwrap_or_default(), priority) {
            ("", 0) => queue.to_owned().into(),
            (key, _) => format!("{queue}{SEPARATOR}{key}{SEPARATOR}{priority}").into(),
        }
    }
}

/// The name that a partition's permits and rate are stored under.
pub fn format_partition_name(queue: &str, key: &str) -> String {
    format!("{queue}{SEPARATOR}{key}")
}

/// How many permits there are for each partition, by key.
pub type PartitionPermits = BTreeMap<Name, u32>;

/// The entries or the permits that are stored under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueUsage {
    /// A queue's, a partition's or a subqueue's name. A queue's permits include its partitions'.
    pub name: Name,
    /// How many runs wait.
    pub waiting_count: u64,
    /// When the first of them began to wait.
    pub oldest_enqueued_at: Option<Millis>,
    /// How many permits are held.
    pub permit_count: u64,
}
