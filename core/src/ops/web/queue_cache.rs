//! The depths of the queues. Counting them reads every waiting run, so a page does not wait for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::engine::QueueView;
use crate::{Engine, Timestamp};

/// The longest that a request waits for a new count.
const COUNT_TIMEOUT: Duration = Duration::from_millis(100);
/// A count that takes longer is followed by a pause of this many times its duration.
const PAUSE_FACTOR: u32 = 10;

pub(super) struct QueueSample {
    /// The queues, or the error message.
    pub queues: Result<Vec<QueueView>, String>,
    pub counted_at: Timestamp,
    pub is_slow: bool,
}

#[derive(Default)]
pub(super) struct QueueCache {
    latest: watch::Sender<Option<Arc<QueueSample>>>,
    /// Held during a count and the pause after it.
    count_lock: Arc<Mutex<()>>,
}

impl QueueCache {
    /// Starts a count if one is allowed, and returns the latest that has finished.
    pub async fn load_sample(&self, engine: &Engine) -> Option<Arc<QueueSample>> {
        let mut receiver = self.latest.subscribe();
        if let Ok(guard) = self.count_lock.clone().try_lock_owned() {
            let was_slow = receiver.borrow().as_ref().is_some_and(|it| it.is_slow);
            let (engine, latest) = (engine.clone(), self.latest.clone());
            tokio::spawn(async move {
                let (started_at, counted_at) = (Instant::now(), engine.now());
                let queues = engine.list_queues().await;
                let duration = started_at.elapsed();
                let is_slow = duration > COUNT_TIMEOUT;
                let guard = is_slow.then_some(guard);
                latest.send_replace(Some(Arc::new(QueueSample {
                    queues: queues.map_err(|error| error.to_string()),
                    counted_at,
                    is_slow,
                })));
                if guard.is_some() {
                    sleep(duration * PAUSE_FACTOR).await;
                }
            });
            if !was_slow {
                _ = timeout(COUNT_TIMEOUT, receiver.changed()).await;
            }
        }
        receiver.borrow().clone()
    }
}
