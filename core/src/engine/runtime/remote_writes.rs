//! Wakes the tasks that any write of another process may concern.
//!
//! The store sends no notification for a step of a busy run, so it polls for these tasks, but only
//! while there are any.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::Notify;

use super::watch_cell::{WatchCell, WatchVersion};
use crate::store::Store;

#[derive(Default)]
pub(crate) struct RemoteWrites {
    /// Set when another process may have committed.
    pub(super) changed: WatchCell<()>,
    /// Each follower holds a clone.
    followers: Arc<()>,
    followed: Notify,
}

impl RemoteWrites {
    pub fn version(&self) -> WatchVersion {
        self.changed.version()
    }

    /// Has the store report every write, until the result is dropped.
    pub fn follow(&self) -> impl Send + use<> {
        let follower = self.followers.clone();
        self.followed.notify_one();
        follower
    }

    /// Follows until there is a write after `seen`.
    pub async fn wait_for_change(&self, seen: &mut WatchVersion) {
        let _follower = self.follow();
        self.changed.wait_for_change(seen).await;
    }

    fn has_followers(&self) -> bool {
        Arc::strong_count(&self.followers) > 1
    }

    /// Subscribes to `store` for the first follower. The subscription lasts until a `delay` ends
    /// with no follower, so that a task that waits repeatedly does not renew it each time.
    pub(super) async fn run_subscription_loop<F: Future<Output = ()>>(
        &self,
        store: &dyn Store,
        delay: impl Fn() -> F,
    ) {
        loop {
            while !self.has_followers() {
                self.followed.notified().await;
            }
            let (mut changes, mut expiry) = (store.changes(), pin!(delay()));
            // Another process may have written before the subscription.
            self.changed.set(());
            loop {
                tokio::select! {
                    biased;
                    () = &mut expiry => match self.has_followers() {
                        true => expiry.set(delay()),
                        false => break,
                    },
                    Ok(()) = changes.changed() => self.changed.set(()),
                }
            }
        }
    }
}
