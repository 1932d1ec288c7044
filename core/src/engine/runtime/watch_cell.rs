//! A value that tasks can wait on.

use std::sync::Mutex;

use tokio::sync::Notify;

use crate::lock::lock;

/// Like tokio's `watch`, which wakes its receivers in a random order that no seed reproduces.
#[derive(Default)]
pub(crate) struct WatchCell<T> {
    value: Mutex<(T, WatchVersion)>,
    changed: Notify,
}

/// Identifies the value of a [`WatchCell`] that a reader saw last.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct WatchVersion(u64);

impl<T: Clone> WatchCell<T> {
    pub fn read(&self) -> (T, WatchVersion) {
        lock(&self.value).clone()
    }

    pub fn version(&self) -> WatchVersion {
        lock(&self.value).1
    }

    /// Returns whether the value was replaced.
    pub fn set_if(&self, next: T, should_replace: impl FnOnce(&T) -> bool) -> bool {
        let mut value = lock(&self.value);
        if !should_replace(&value.0) {
            return false;
        }
        let version = WatchVersion(value.1.0 + 1);
        let previous = std::mem::replace(&mut *value, (next, version));
        // It may hold users' data, whose `Drop` must not run under the lock.
        drop((value, previous));
        self.changed.notify_waiters();
        true
    }

    pub fn set(&self, next: T) {
        self.set_if(next, |_| true);
    }

    /// Waits for a value that is newer than `seen`, and updates `seen`.
    pub async fn wait_for_change(&self, seen: &mut WatchVersion) -> T {
        loop {
            let changed = self.changed.notified();
            let (value, version) = self.read();
            if std::mem::replace(seen, version) != version {
                return value;
            }
            drop(value);
            changed.await;
        }
    }
}
