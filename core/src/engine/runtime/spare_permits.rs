//! The permits of a queue that a worker keeps after their attempts, for its next ones.

use std::collections::BTreeMap;

use crate::store::{Name, WorkerId};

/// The store still counts them as held, so reusing one writes nothing.
#[derive(Default)]
pub(super) struct SparePermits {
    /// The lease whose permits are kept. `None` while none are, as when runs wait for them.
    worker_id: Option<WorkerId>,
    /// By partition key, which is empty for no partition. Only expiry removes an entry.
    partitions: BTreeMap<Name, SpareCount>,
}

#[derive(Default)]
struct SpareCount {
    count: u32,
    /// The lowest `count` since the last expiry.
    unused_count: u32,
}

impl SparePermits {
    /// Returns whether that released any permit.
    pub fn set_lease(&mut self, worker_id: Option<WorkerId>) -> bool {
        std::mem::replace(&mut self.worker_id, worker_id) != worker_id && self.release_all()
    }

    /// Returns whether there was any.
    pub fn release_all(&mut self) -> bool {
        let partitions = std::mem::take(&mut self.partitions);
        partitions.values().any(|spare| spare.count > 0)
    }

    /// Releases those that were not needed since the last call, and returns whether there was any.
    pub fn release_unused(&mut self) -> bool {
        let mut has_released = false;
        self.partitions.retain(|_, spare| {
            has_released |= spare.unused_count > 0;
            spare.count -= spare.unused_count;
            spare.unused_count = spare.count;
            spare.count > 0
        });
        has_released
    }

    /// Whether [`release_unused`](Self::release_unused) has anything left to do.
    pub fn needs_expiry(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// Returns false if permits of the lease `worker_id` are not kept.
    pub fn try_add(&mut self, worker_id: WorkerId, partition: Option<Name>) -> bool {
        let is_kept = self.worker_id == Some(worker_id);
        if is_kept {
            let key = partition.unwrap_or_default();
            self.partitions.entry(key).or_default().count += 1;
        }
        is_kept
    }

    pub fn try_take(&mut self, worker_id: WorkerId, partition: Option<&str>) -> bool {
        let spare = self.partitions.get_mut(partition.unwrap_or_default());
        let Some(spare) =
            spare.filter(|spare| spare.count > 0 && self.worker_id == Some(worker_id))
        else {
            return false;
        };
        spare.count -= 1;
        spare.unused_count = spare.unused_count.min(spare.count);
        true
    }

    /// Each partition key that has spare permits, and how many.
    pub fn list_counts(&self) -> impl Iterator<Item = (&Name, u32)> {
        let counts = self
            .partitions
            .iter()
            .map(|(key, spare)| (key, spare.count));
        counts.filter(|&(_, count)| count > 0)
    }
}
