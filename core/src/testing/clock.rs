//! A simulated clock, which only the test advances.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::engine::time::duration_to_millis;
use crate::lock::lock;
use crate::store::Millis;

/// 2030-01-01T00:00:00Z.
pub(super) const START_TIME_MS: Millis = 1_893_456_000_000;
/// Ten thousand years. With leases and polls this long, the only deadlines are those of runs.
pub(super) const MAX_ELAPSED: Duration = Duration::from_secs(10_000 * 365 * 86_400);

#[derive(Default)]
pub(super) struct Clock(Mutex<ClockState>);

#[derive(Default)]
struct ClockState {
    elapsed_ms: Millis,
    sleepers: BTreeMap<Millis, Vec<oneshot::Sender<()>>>,
}

impl Clock {
    pub fn now(&self) -> Millis {
        START_TIME_MS + lock(&self.0).elapsed_ms
    }

    pub fn sleep_until(&self, deadline: Millis) -> impl Future<Output = ()> + use<> {
        // Dropping the sender wakes the sleeper.
        let (sender, receiver) = oneshot::channel();
        let mut state = lock(&self.0);
        if deadline > START_TIME_MS + state.elapsed_ms {
            let senders = state.sleepers.entry(deadline).or_default();
            senders.retain(|sender| !sender.is_closed());
            senders.push(sender);
        }
        async move { drop(receiver.await) }
    }

    /// The first deadline that something still waits for.
    pub fn find_next_deadline(&self) -> Option<Millis> {
        let mut state = lock(&self.0);
        while let Some(first) = state.sleepers.first_entry() {
            if !first.get().iter().all(oneshot::Sender::is_closed) {
                return Some(*first.key()).filter(|&deadline| {
                    deadline < START_TIME_MS + duration_to_millis(MAX_ELAPSED)
                });
            }
            first.remove();
        }
        None
    }

    pub fn advance_to(&self, deadline: Millis) {
        let mut state = lock(&self.0);
        state.elapsed_ms = state.elapsed_ms.max(deadline.saturating_sub(START_TIME_MS));
        let later = state.sleepers.split_off(&(deadline + 1));
        state.sleepers = later;
    }
}
