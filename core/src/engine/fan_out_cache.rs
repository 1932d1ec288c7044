//! The runs with a large fan-out that this process has read, or has released while they wait.
//!
//! Without it, each admitted item, each child's result and each revision that a waiter sees would
//! read all items and the snapshot again.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::format::checkpoint::Checkpoint;
use super::run::LoadedRun;
use crate::lock::lock;
use crate::store::RunNumber;

/// A fan-out with no more items than this is cheap to read.
const MIN_ITEM_COUNT: u32 = 64;
/// The limit on the approximate memory of all entries, unless there is only one.
const MAX_TOTAL_BYTES: usize = 64 << 20;
/// What an item and a run take in memory besides their encoded data.
const ITEM_OVERHEAD_BYTES: usize = 32;
const RUN_OVERHEAD_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct FanOutCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    entries: BTreeMap<RunNumber, CacheEntry>,
    total_bytes: usize,
}

struct CacheEntry {
    run: Arc<LoadedRun>,
    byte_count: usize,
}

impl FanOutCache {
    /// Another revision of the run that has `checkpoint`. The groups that they share are the same.
    pub fn get(&self, run_number: RunNumber, checkpoint: &Checkpoint) -> Option<Arc<LoadedRun>> {
        let get_entry = || Some(lock(&self.0).entries.get(&run_number)?.run.clone());
        has_large_fan_out(checkpoint).then(get_entry)?
    }

    /// For a run that was read to be shown or waited for.
    pub fn record_read(&self, run: &LoadedRun) {
        if has_large_fan_out(&run.checkpoint) {
            self.insert(Arc::new(run.clone()));
        } else {
            self.remove(run.number);
        }
    }

    /// For the result of a transaction on `previous`. While a run has an owner, its actor has it.
    pub fn record_transaction(&self, previous: Option<&LoadedRun>, run: &Arc<LoadedRun>) {
        if has_large_fan_out(&run.checkpoint) {
            if run.metadata.owner.is_none() {
                self.insert(run.clone());
            }
        } else if previous.is_some_and(|previous| has_large_fan_out(&previous.checkpoint)) {
            self.remove(run.number);
        }
    }

    fn remove(&self, run_number: RunNumber) {
        lock(&self.0).remove(run_number);
    }

    fn insert(&self, run: Arc<LoadedRun>) {
        let state = &mut *lock(&self.0);
        let has_same_groups = |previous: &CacheEntry| {
            let (old, new) = (&previous.run.groups, &run.groups);
            old.item_inputs.keys().eq(new.item_inputs.keys())
                && old.snapshots.keys().eq(new.snapshots.keys())
        };
        let byte_count = (state.remove(run.number).filter(has_same_groups))
            .map_or_else(|| estimate_byte_count(&run), |previous| previous.byte_count);
        while state.total_bytes + byte_count > MAX_TOTAL_BYTES
            && let Some(oldest) = state
                .entries
                .values()
                .min_by_key(|entry| entry.run.updated_at)
        {
            state.remove(oldest.run.number);
        }
        state.total_bytes += byte_count;
        state
            .entries
            .insert(run.number, CacheEntry { run, byte_count });
    }
}

impl CacheState {
    fn remove(&mut self, run_number: RunNumber) -> Option<CacheEntry> {
        let entry = self.entries.remove(&run_number)?;
        self.total_bytes -= entry.byte_count;
        Some(entry)
    }
}

fn has_large_fan_out(checkpoint: &Checkpoint) -> bool {
    (checkpoint.invocations.iter()).any(|invocation| invocation.item_count > MIN_ITEM_COUNT)
}

fn estimate_byte_count(run: &LoadedRun) -> usize {
    let items = run
        .groups
        .item_inputs
        .values()
        .flat_map(|inputs| &inputs.items);
    // A snapshot is held encoded, decoded, and as the state that the items share.
    let snapshots = run
        .groups
        .snapshots
        .values()
        .map(|snapshot| 3 * snapshot.bytes.len());
    let sizes = items
        .map(|item| item.len() + ITEM_OVERHEAD_BYTES)
        .chain(snapshots);
    RUN_OVERHEAD_BYTES + sizes.sum::<usize>()
}
