//! A worker's lease, which fences its writes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::watch_cell::WatchCell;
use crate::lock::lock;
use crate::store::{ClaimRequest, Millis, Store, StoreResult, Version, WorkerId};

const MAX_RENEWAL_RETRY_MS: Millis = 1000;

#[derive(Clone, Copy)]
struct LeaseState {
    worker_id: WorkerId,
    expires_at: Millis,
    /// The store's clock may be set back, so the lease also expires by the monotonic one.
    renewed_at: Instant,
}

pub(crate) enum Renewal {
    Extended,
    /// There was no lease, or the store had ended it, so the worker has a new ID.
    Registered,
}

pub(crate) struct Lease {
    store: Arc<dyn Store>,
    worker_name: String,
    pub versions: Arc<[Version]>,
    pub ttl_ms: Millis,
    /// `None` between losing one lease and registering the next.
    state: WatchCell<Option<LeaseState>>,
    lost: Notify,
    /// The end of the last outage that this worker saw, or else its registration. Other workers
    /// get one TTL from then to renew before this one takes over their runs.
    connected_since: Mutex<Option<Instant>>,
}

impl Lease {
    pub fn new(
        store: Arc<dyn Store>,
        worker_name: String,
        versions: Arc<[Version]>,
        ttl_ms: Millis,
    ) -> Self {
        Self {
            store,
            worker_name,
            versions,
            ttl_ms,
            state: WatchCell::default(),
            lost: Notify::new(),
            connected_since: Mutex::default(),
        }
    }

    pub fn worker_id(&self) -> Option<WorkerId> {
        self.state.read().0.map(|state| state.worker_id)
    }

    /// Records that the store has ended the lease `worker_id`.
    pub fn mark_lost(&self, worker_id: WorkerId) {
        if self.state.set_if(None, |state| {
            state.is_some_and(|state| state.worker_id == worker_id)
        }) {
            self.lost.notify_one();
        }
    }

    /// Records that a call to the store failed, so that other workers' calls may be failing too.
    pub fn mark_disconnected(&self) {
        *lock(&self.connected_since) = None;
    }

    /// Whether `worker_id` is still this worker's lease. One that looks expired, as after the
    /// process was frozen, has to be renewed first.
    pub async fn is_valid(&self, worker_id: WorkerId) -> bool {
        let (mut state, mut version) = self.state.read();
        while let Some(current) = state.filter(|state| state.worker_id == worker_id) {
            if self.is_unexpired(&current) {
                return true;
            }
            state = self.state.wait_for_change(&mut version).await;
        }
        false
    }

    /// Whether [`is_valid`](Self::is_valid) would return true without waiting.
    pub fn is_valid_now(&self, worker_id: WorkerId) -> bool {
        let (state, _) = self.state.read();
        state.is_some_and(|state| state.worker_id == worker_id && self.is_unexpired(&state))
    }

    fn is_unexpired(&self, state: &LeaseState) -> bool {
        state.expires_at > self.store.now()
            && state.renewed_at.elapsed() < Duration::from_millis(self.ttl_ms)
    }

    /// Extends the lease, or registers a new one.
    pub async fn renew(&self) -> StoreResult<Renewal> {
        let renewal = self
            .extend_or_register()
            .await
            .inspect_err(|_| self.mark_disconnected())?;
        lock(&self.connected_since).get_or_insert_with(Instant::now);
        Ok(renewal)
    }

    async fn extend_or_register(&self) -> StoreResult<Renewal> {
        let (expires_at, renewed_at) = (self.store.now() + self.ttl_ms, Instant::now());
        if let Some(previous @ LeaseState { worker_id, .. }) = self.state.read().0 {
            if self.store.renew_lease(worker_id, self.ttl_ms).await? {
                if self.has_missed_renewal(previous) {
                    self.mark_disconnected();
                }
                // If a commit was fenced meanwhile, that is the newer information.
                self.state.set_if(
                    Some(LeaseState {
                        worker_id,
                        expires_at,
                        renewed_at,
                    }),
                    Option::is_some,
                );
                return Ok(Renewal::Extended);
            }
            self.state.set(None);
            tracing::warn!(
                worker = worker_id.0,
                "the lease was lost; registering again"
            );
        }
        self.mark_disconnected();
        let worker_id = self
            .store
            .register_worker(&self.worker_name, self.ttl_ms, &self.versions)
            .await?;
        self.state.set(Some(LeaseState {
            worker_id,
            expires_at,
            renewed_at,
        }));
        Ok(Renewal::Registered)
    }

    fn has_missed_renewal(&self, state: LeaseState) -> bool {
        state.expires_at <= self.store.now() + self.ttl_ms / 3
    }

    /// Waits for a third of the TTL, or less after a failed renewal, or until the lease is lost.
    pub async fn wait_until_renewal_is_due(&self, has_failed: bool) {
        let delay_ms = if has_failed {
            (self.ttl_ms / 10).min(MAX_RENEWAL_RETRY_MS)
        } else {
            self.ttl_ms / 3
        };
        _ = tokio::time::timeout(Duration::from_millis(delay_ms), self.lost.notified()).await;
    }

    /// `None` while there is no lease.
    pub fn build_claim_request(&self, limit: u32) -> Option<ClaimRequest> {
        let state = self.state.read().0?;
        let connected_since =
            lock(&self.connected_since).filter(|_| !self.has_missed_renewal(state));
        Some(ClaimRequest {
            worker_id: state.worker_id,
            versions: self.versions.clone(),
            limit,
            claim_ttl_ms: self.ttl_ms,
            overdue_before: self.store.now(),
            connected_ms: connected_since.map_or(0, |since| since.elapsed().as_millis() as Millis),
        })
    }

    /// Ends the lease, which releases the worker's runs.
    pub async fn deregister(&self) -> StoreResult<()> {
        match self.worker_id() {
            Some(worker_id) => self.store.deregister_worker(worker_id).await,
            None => Ok(()),
        }
    }
}
