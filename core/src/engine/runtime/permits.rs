//! The worker's limit on the runs that have attempts in flight.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};

use crate::lock::lock;
use crate::store::Millis;

/// A counter, not a `Semaphore`: the worker's loops must wait for capacity without acquiring it.
pub(super) struct PermitPool {
    size: usize,
    available_count: AtomicUsize,
    /// Notified when the pool stops being empty, and when it becomes full.
    released: Notify,
    /// The receivers of the next permits that are released, each with the time of its request.
    requests: Mutex<VecDeque<(Millis, oneshot::Sender<RunPermit>)>>,
}

pub(crate) struct RunPermit(Arc<PermitPool>);

impl PermitPool {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            size,
            available_count: size.into(),
            released: Notify::new(),
            requests: Mutex::default(),
        })
    }

    pub fn available_count(&self) -> usize {
        self.available_count.load(SeqCst)
    }

    pub fn try_acquire(self: &Arc<Self>) -> Option<RunPermit> {
        let acquired = self
            .available_count
            .try_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        acquired.is_ok().then(|| RunPermit(self.clone()))
    }

    /// Requests a permit that is released from now on, before [`try_acquire`](Self::try_acquire)
    /// can take it.
    pub fn request_next(&self, now: Millis) -> oneshot::Receiver<RunPermit> {
        let (sender, receiver) = oneshot::channel();
        lock(&self.requests).push_back((now, sender));
        receiver
    }

    pub fn get_oldest_request_time(&self) -> Option<Millis> {
        lock(&self.requests)
            .front()
            .map(|&(requested_at, _)| requested_at)
    }

    pub async fn wait_until_available(&self) {
        self.wait_for_count(1).await;
    }

    pub async fn wait_until_unused(&self) {
        self.wait_for_count(self.size).await;
    }

    async fn wait_for_count(&self, min_count: usize) {
        loop {
            let released = self.released.notified();
            if self.available_count() >= min_count {
                return;
            }
            released.await;
        }
    }
}

impl Drop for RunPermit {
    fn drop(&mut self) {
        let request = lock(&self.0.requests).pop_front();
        if let Some((_, sender)) = request {
            // If the receiver is gone, this drops the permit again.
            return drop(sender.send(Self(self.0.clone())));
        }
        let available_count = self.0.available_count.fetch_add(1, SeqCst) + 1;
        if available_count == 1 || available_count == self.0.size {
            self.0.released.notify_waiters();
        }
    }
}
