//! Passing notifications between tasks, in bounded memory and without waiting for the receiver.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use super::Notification;
use crate::lock::lock;

/// More than this many pending notifications are replaced by [`Notification::Unspecified`].
const MAX_PENDING_COUNT: usize = 4096;

/// The notifications that one task has yet to receive. Equal ones are merged.
#[derive(Debug, Default)]
pub struct NotificationQueue {
    pending: Mutex<BTreeSet<Notification>>,
    pushed: Notify,
}

impl NotificationQueue {
    /// Adds `notifications`, and wakes the receiver.
    pub fn push(&self, notifications: &[Notification]) {
        let mut pending = lock(&self.pending);
        pending.extend(notifications);
        if pending.len() > MAX_PENDING_COUNT {
            *pending = [Notification::Unspecified].into();
        }
        drop(pending);
        self.pushed.notify_one();
    }

    /// Waits for a notification, and returns all that are pending. Dropping the future loses none.
    pub async fn receive(&self) -> Vec<Notification> {
        loop {
            let pending = std::mem::take(&mut *lock(&self.pending));
            if !pending.is_empty() {
                return Vec::from_iter(pending);
            }
            self.pushed.notified().await;
        }
    }
}

/// The queues of one store handle's subscribers.
#[derive(Debug, Default)]
pub struct Subscribers(Mutex<Vec<Weak<NotificationQueue>>>);

impl Subscribers {
    /// Adds a queue, which starts with [`Notification::Unspecified`] for all earlier writes.
    pub fn subscribe(&self) -> Arc<NotificationQueue> {
        let queue = Arc::<NotificationQueue>::default();
        let mut queues = lock(&self.0);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&queue));
        queue.push(&[Notification::Unspecified]);
        queue
    }

    /// Adds `notifications` to every queue.
    pub fn deliver(&self, notifications: &[Notification]) {
        for queue in lock(&self.0).iter().filter_map(Weak::upgrade) {
            queue.push(notifications);
        }
    }
}
