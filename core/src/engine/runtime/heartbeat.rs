//! The heartbeats of one attempt. Recording one only replaces the last, and a loop stores that.

use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::message::send_attempt_request;
use super::registry::MailboxSender;
use crate::data;
use crate::engine::error::Error;
use crate::engine::format::invocation::{AttemptId, StoredHeartbeat};
use crate::engine::transaction::command::HeartbeatRequest;
use crate::lock::lock;
use crate::store::Millis;

/// Progress is part of the checkpoint, once for each item in flight.
const MAX_PROGRESS_BYTES: usize = 4096;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct HeartbeatRecorder {
    id: AttemptId,
    actor: MailboxSender,
    /// The last heartbeat of an earlier attempt.
    inherited: Option<StoredHeartbeat>,
    /// The last heartbeat of this attempt, and when it was recorded.
    recorded: Mutex<Option<(StoredHeartbeat, Instant)>>,
    changed: Notify,
}

impl HeartbeatRecorder {
    pub(super) fn new(
        id: AttemptId,
        actor: MailboxSender,
        inherited: Option<StoredHeartbeat>,
    ) -> Self {
        Self {
            id,
            actor,
            inherited,
            recorded: Mutex::default(),
            changed: Notify::new(),
        }
    }

    pub fn record<T: Serialize + DeserializeOwned>(
        &self,
        progress: &T,
        now: Millis,
    ) -> Result<(), Error> {
        let data::Encoded {
            bytes, attachments, ..
        } = data::encode(progress)?;
        let reason = if bytes.len() > MAX_PROGRESS_BYTES {
            format!(
                "takes {} bytes, over the limit of {MAX_PROGRESS_BYTES}",
                bytes.len()
            )
        } else if !attachments.is_empty() {
            "holds a `Blob`, a `Log` or a `Secret`, which a heartbeat cannot store".to_owned()
        } else {
            let heartbeat = StoredHeartbeat {
                timestamp: now,
                attempt_number: self.id.attempt_number,
                progress: bytes.into(),
            };
            *lock(&self.recorded) = Some((heartbeat, Instant::now()));
            self.changed.notify_one();
            return Ok(());
        };
        Err(Error::invalid("the heartbeat's progress", reason))
    }

    /// The last heartbeat of this attempt.
    pub(super) fn get_recorded(&self) -> Option<StoredHeartbeat> {
        lock(&self.recorded)
            .as_ref()
            .map(|(heartbeat, _)| heartbeat.clone())
    }

    /// The last heartbeat of this attempt or an earlier one.
    pub fn get_last(&self) -> Option<StoredHeartbeat> {
        self.get_recorded().or_else(|| self.inherited.clone())
    }

    /// Stores the first heartbeat at once, and then the latest at most once in each `interval`.
    pub(super) async fn run_write_loop(&self, interval: Duration) -> ! {
        loop {
            self.changed.notified().await;
            if let Some(heartbeat) = self.get_recorded() {
                // Boxed, since most attempts have no heartbeat.
                Box::pin(self.write_and_sleep(heartbeat, interval)).await;
            }
        }
    }

    async fn write_and_sleep(&self, heartbeat: StoredHeartbeat, interval: Duration) {
        let request = HeartbeatRequest {
            id: self.id,
            heartbeat,
        };
        if let Some(Err(_)) = send_attempt_request(&self.actor, request).await {
            self.changed.notify_one();
            sleep(interval.max(RETRY_INTERVAL)).await;
        } else if !interval.is_zero() {
            sleep(interval).await;
        }
    }

    /// Resolves once there has been no heartbeat for `timeout`.
    pub(super) async fn wait_until_timed_out(&self, timeout: Option<Duration>) {
        let Some(timeout) = timeout else {
            return pending().await;
        };
        let mut last_seen = Instant::now();
        loop {
            Box::pin(sleep(timeout.saturating_sub(last_seen.elapsed()))).await;
            match *lock(&self.recorded) {
                Some((_, recorded_at)) if recorded_at > last_seen => last_seen = recorded_at,
                _ => return,
            }
        }
    }
}
