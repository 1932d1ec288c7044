//! Numbers the events that one attempt sends, so that each gets its own deduplication key.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::lock::lock;

/// The counts by run ID and event name.
#[derive(Default)]
pub(crate) struct SendCounter(Mutex<BTreeMap<(String, String), u32>>);

impl SendCounter {
    /// Counts one event, and returns how many of its name the attempt had sent to `run_id` before.
    pub fn count_send(&self, run_id: &str, event_name: &str) -> u32 {
        let mut counts = lock(&self.0);
        let count = counts
            .entry((run_id.into(), event_name.into()))
            .or_default();
        *count += 1;
        *count - 1
    }
}
