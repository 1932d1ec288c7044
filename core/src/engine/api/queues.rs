//! The depth of queues and their partitions, for display.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::engine::Engine;
use crate::engine::config::queue::Queue;
use crate::engine::error::Error;
use crate::engine::format::ids::INTERNAL_QUEUE_PREFIX;
use crate::engine::time::millis_to_timestamp;
use crate::machine::Timestamp;
use crate::store::{QueueUsage, Subqueue};

const MAX_PARTITIONS_SHOWN: usize = 100;

/// A queue that this engine has limits for, or that is in use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueView {
    /// Its name.
    pub name: String,
    /// The limits that this engine was given for it.
    pub limits: Option<Queue>,
    /// What is in it.
    #[serde(flatten)]
    pub depth: QueueDepth,
    /// How many partitions have a waiting run or a running attempt.
    pub partition_count: usize,
    /// The hundred of those with the most waiting runs, in that order.
    pub partitions: Vec<PartitionView>,
}

/// One partition of a queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionView {
    /// Its key.
    pub key: String,
    /// What is in it.
    #[serde(flatten)]
    pub depth: QueueDepth,
}

/// What is in a queue or a partition, over all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueDepth {
    /// How many runs wait. A fan-out counts once.
    pub waiting_count: u64,
    /// How many attempts are running. One that has ended may still count for 100 ms.
    pub running_count: u64,
    /// When the run that has waited longest began to wait.
    pub oldest_enqueued_at: Option<Timestamp>,
}

impl QueueDepth {
    fn add_waiting_runs(&mut self, usage: &QueueUsage) {
        self.waiting_count += usage.waiting_count;
        let enqueued_at = usage.oldest_enqueued_at.map(millis_to_timestamp);
        self.oldest_enqueued_at = self.oldest_enqueued_at.into_iter().chain(enqueued_at).min();
    }
}

impl Engine {
    /// Describes each queue, in order of name. The cost grows with the number of waiting runs.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn list_queues(&self) -> Result<Vec<QueueView>, Error> {
        let (configured, usages) = (
            &self.context.queues,
            self.context.store.list_queue_usage().await?,
        );
        let mut queues: BTreeMap<_, (QueueDepth, BTreeMap<_, QueueDepth>)> = configured
            .iter()
            .map(|queue| (&queue.name[..], Default::default()))
            .collect();
        for usage in usages
            .iter()
            .filter(|usage| !usage.name.starts_with(INTERNAL_QUEUE_PREFIX))
        {
            let Subqueue {
                queue, partition, ..
            } = Subqueue::parse(&usage.name);
            let (depth, partitions) = queues.entry(queue).or_default();
            depth.add_waiting_runs(usage);
            if let Some(key) = partition {
                let depth = partitions.entry(key).or_default();
                depth.add_waiting_runs(usage);
                depth.running_count += usage.permit_count;
            } else {
                depth.running_count += usage.permit_count;
            }
        }
        let views = queues
            .into_iter()
            .map(|(name, (depth, partitions))| QueueView {
                name: name.to_owned(),
                limits: configured.iter().find(|queue| queue.name == name).cloned(),
                depth,
                partition_count: partitions.len(),
                partitions: list_deepest_partitions(partitions),
            });
        Ok(views.collect())
    }

    /// Describes one queue, at the cost of [`list_queues`](Self::list_queues).
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn count_waiting_runs(engine: &Engine) -> Result<u64, Error> {
    ///     Ok(engine.describe_queue("render").await?.depth.waiting_count)
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::UnknownName`] if this engine has no limits for it and it is not in use.
    pub async fn describe_queue(&self, name: &str) -> Result<QueueView, Error> {
        let mut queues = self.list_queues().await?;
        match queues.iter().position(|queue| queue.name == name) {
            Some(index) => Ok(queues.swap_remove(index)),
            None => Err(Error::UnknownName {
                what: "queue",
                name: name.to_owned(),
                known: queues.into_iter().map(|queue| queue.name.into()).collect(),
            }),
        }
    }
}

fn list_deepest_partitions(partitions: BTreeMap<&str, QueueDepth>) -> Vec<PartitionView> {
    let mut partitions = Vec::from_iter(partitions);
    partitions.sort_by_key(|(_, depth)| Reverse((depth.waiting_count, depth.running_count)));
    let deepest = partitions.into_iter().take(MAX_PARTITIONS_SHOWN);
    deepest
        .map(|(key, depth)| PartitionView {
            key: key.to_owned(),
            depth,
        })
        .collect()
}
