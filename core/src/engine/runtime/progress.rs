//! Passes the progress events of one run to its subscribers. A subscriber's buffer grows only while
//! it is behind.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use serde::Serialize;
use tokio::sync::Notify;

use crate::lock::lock;

/// How many progress events a subscriber may fall behind by before it misses some.
const MAX_BUFFERED_COUNT: usize = 1024;

/// A progress event that an attempt [emitted](crate::Io::emit).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[doc(alias = "ProgressEvent")]
#[non_exhaustive]
pub struct Emitted {
    /// The effect's name.
    pub effect: &'static str,
    /// The item's index, in a fan-out.
    pub item: Option<u32>,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The text that it emitted.
    pub text: String,
}

#[derive(Default)]
pub(super) struct ProgressSender(Mutex<Vec<Weak<ProgressReceiver>>>);

#[derive(Default)]
pub(crate) struct ProgressReceiver {
    buffer: Mutex<ProgressBuffer>,
    pushed: Notify,
}

#[derive(Default)]
struct ProgressBuffer {
    events: VecDeque<Arc<Emitted>>,
    /// How many events were dropped before the first of `events`.
    missed_count: u64,
}

impl ProgressSender {
    /// Calls `build_event` only if there is a subscriber.
    pub fn send(&self, build_event: impl FnOnce() -> Emitted) {
        let mut receivers = lock(&self.0);
        if receivers.is_empty() {
            return;
        }
        let event = Arc::new(build_event());
        receivers.retain(|receiver| receiver.upgrade().inspect(|it| it.push(&event)).is_some());
    }

    pub fn subscribe(&self) -> Arc<ProgressReceiver> {
        let (receiver, mut receivers) = (Arc::default(), lock(&self.0));
        // Only before it grows, so that a subscription takes constant time on average.
        if receivers.len() == receivers.capacity() {
            receivers.retain(|receiver| receiver.strong_count() > 0);
            let live_count = receivers.len();
            receivers.reserve(live_count);
        }
        receivers.push(Arc::downgrade(&receiver));
        receiver
    }
}

impl ProgressReceiver {
    fn push(&self, event: &Arc<Emitted>) {
        let mut buffer = lock(&self.buffer);
        if buffer.events.len() == MAX_BUFFERED_COUNT {
            buffer.events.pop_front();
            buffer.missed_count += 1;
        }
        buffer.events.push_back(event.clone());
        self.pushed.notify_one();
    }

    /// The next event, or else how many were dropped before it.
    pub fn try_receive(&self) -> Option<Result<Emitted, u64>> {
        let mut buffer = lock(&self.buffer);
        match std::mem::take(&mut buffer.missed_count) {
            0 => Some(Ok(Arc::unwrap_or_clone(buffer.events.pop_front()?))),
            missed_count => Some(Err(missed_count)),
        }
    }

    /// Waits until `try_receive` may have something new.
    pub async fn wait_for_event(&self) {
        self.pushed.notified().await;
    }
}
