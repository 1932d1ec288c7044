//! Tells a running attempt that it should stop.

use std::sync::OnceLock;

use tokio::sync::Notify;

use crate::machine::{AttemptCancelled, CancelReason};

#[derive(Default)]
pub(crate) struct CancellationSignal {
    /// The first reason stays.
    reason: OnceLock<CancelReason>,
    cancelled: Notify,
}

impl CancellationSignal {
    pub(super) fn cancel(&self, reason: CancelReason) {
        if self.reason.set(reason).is_ok() {
            self.cancelled.notify_waiters();
        }
    }

    pub fn get(&self) -> Option<AttemptCancelled> {
        self.reason.get().map(|&reason| AttemptCancelled { reason })
    }

    pub async fn wait_until_cancelled(&self) -> AttemptCancelled {
        loop {
            let notified = self.cancelled.notified();
            if let Some(cancelled) = self.get() {
                return cancelled;
            }
            notified.await;
        }
    }
}
