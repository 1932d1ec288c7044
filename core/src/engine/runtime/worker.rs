//! The state that makes an engine a worker: its lease, its capacity and its queues.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};

use super::lease::Lease;
use super::permits::{PermitPool, RunPermit};
use super::queue::QueueLimiter;
use crate::engine::format::ids::BACKLOG_QUEUE;
use crate::lock::lock;
use crate::store::{Millis, Name, RunMetadata, Subqueue};

/// The most runs that are claimed from the store at once.
const MAX_CLAIM_BATCH: usize = 256;
/// While the backlog does not move, a run yields its permit after holding it for this long.
const TIME_SLICE_MS: Millis = 100;
/// The same while the backlog moves. Yielding costs two writes, so short runs are left to finish.
const MAX_TIME_SLICE_MS: Millis = 2000;

pub(crate) struct Worker {
    pub lease: Lease,
    pub queues: BTreeMap<Name, Arc<QueueLimiter>>,
    /// Held while a run that is suspected of killing workers is probed, so that a crash points to it.
    pub probe_lock: Arc<tokio::sync::Mutex<()>>,
    permits: Arc<PermitPool>,
    /// Lets a worker at its concurrency limit run one transaction for a due run, which fires its
    /// timers and moves it to the backlog.
    overflow_permits: Arc<PermitPool>,
    /// Set while runs wait in the backlog: when it last moved.
    backlog_moved_at: Mutex<Option<Millis>>,
    /// Set when this process has added to the backlog since the claim loop last polled it.
    has_new_backlog: AtomicBool,
    /// When the claim loop will poll next.
    next_poll_at: AtomicU64,
    poller_wake_up: Notify,
    is_draining: AtomicBool,
}

impl Worker {
    pub fn new(
        lease: Lease,
        concurrency: usize,
        queues: impl Iterator<Item = QueueLimiter>,
    ) -> Self {
        Self {
            lease,
            queues: queues
                .map(|queue| (queue.name.clone(), Arc::new(queue)))
                .collect(),
            probe_lock: Arc::default(),
            permits: PermitPool::new(concurrency),
            overflow_permits: PermitPool::new(MAX_CLAIM_BATCH),
            backlog_moved_at: Mutex::default(),
            has_new_backlog: AtomicBool::new(false),
            next_poll_at: AtomicU64::new(0),
            poller_wake_up: Notify::new(),
            is_draining: AtomicBool::new(false),
        }
    }

    pub fn is_draining(&self) -> bool {
        self.is_draining.load(SeqCst)
    }

    /// Stops claiming runs and starting attempts.
    pub fn start_draining(&self) {
        self.is_draining.store(true, SeqCst);
    }

    /// Waits until every attempt has ended and its outcome is committed.
    pub async fn wait_until_drained(&self) {
        self.permits.wait_until_unused().await;
    }

    /// How many more runs this worker should claim.
    pub(super) fn available_capacity(&self) -> u32 {
        match self.is_draining() {
            true => 0,
            false => self.permits.available_count().min(MAX_CLAIM_BATCH) as u32,
        }
    }

    pub(super) fn overflow_capacity(&self) -> u32 {
        self.overflow_permits.available_count() as u32
    }

    /// Resolves when a worker whose `capacity` was zero has some, and otherwise never.
    pub(super) async fn wait_for_capacity(&self, capacity: u32) {
        if capacity > 0 || self.is_draining() {
            std::future::pending::<()>().await;
        }
        self.permits.wait_until_available().await;
    }

    /// For a run that was claimed from the store: its permit, or else its overflow permit.
    pub(super) fn acquire_for_claimed_run(
        &self,
        reserved: Option<RunPermit>,
    ) -> (Option<RunPermit>, Option<RunPermit>) {
        match reserved.or_else(|| self.permits.try_acquire()) {
            None => (None, self.overflow_permits.try_acquire()),
            permit => (permit, None),
        }
    }

    /// For any other run, which must not overtake the backlog.
    pub(super) fn try_acquire_permit(&self) -> Option<RunPermit> {
        let has_backlog = lock(&self.backlog_moved_at).is_some();
        (!has_backlog).then(|| self.permits.try_acquire())?
    }

    /// Whether a run that has held its permit since `acquired_at` should yield it to the backlog
    /// or to a queue.
    pub(super) fn should_yield(&self, acquired_at: Millis, now: Millis) -> bool {
        let held_ms = now.abs_diff(acquired_at);
        let is_overdue = |since: Millis| now.abs_diff(since) >= TIME_SLICE_MS;
        let is_backlog_overdue = |moved_at| is_overdue(moved_at) || held_ms >= MAX_TIME_SLICE_MS;
        held_ms >= TIME_SLICE_MS
            && self.permits.available_count() == 0
            && (self
                .permits
                .get_oldest_request_time()
                .is_some_and(is_overdue)
                || lock(&self.backlog_moved_at).is_some_and(is_backlog_overdue))
    }

    /// Requests the next permit for a queue that has waiting runs while this worker has no
    /// capacity. `None` if the backlog has not moved since the queue's last turn, at `served_at`.
    pub(super) fn request_permit(
        &self,
        served_at: Millis,
        now: Millis,
    ) -> Option<oneshot::Receiver<RunPermit>> {
        let has_turn = lock(&self.backlog_moved_at).is_none_or(|moved_at| moved_at > served_at);
        (has_turn && !self.is_draining()).then(|| self.permits.request_next(now))
    }

    pub(super) fn update_backlog(&self, has_waiting_runs: bool, has_moved: bool, now: Millis) {
        let moved_at = &mut *lock(&self.backlog_moved_at);
        *moved_at = has_waiting_runs.then(|| moved_at.filter(|_| !has_moved).unwrap_or(now));
    }

    pub(super) fn take_backlog_change(&self) -> bool {
        self.has_new_backlog.swap(false, SeqCst)
    }

    /// Tells the loops about a run that this process wrote, so that they need not poll for it.
    pub(super) fn on_run_written(&self, metadata: &RunMetadata) {
        if let Some(due_at) = metadata.due_at {
            self.schedule_claim(due_at);
        }
        for wait in &metadata.queue_waits {
            if let Some(queue) = self.queues.get(Subqueue::parse(&wait.queue).queue) {
                queue.release_spares();
            } else if wait.queue == BACKLOG_QUEUE && !self.has_new_backlog.swap(true, SeqCst) {
                self.wake_poller();
            }
        }
    }

    /// Makes the claim loop poll no later than `due_at`.
    pub(super) fn schedule_claim(&self, due_at: Millis) {
        if due_at < self.next_poll_at.fetch_min(due_at, SeqCst) {
            self.wake_poller();
        }
    }

    /// Until [`schedule_poll`](Self::schedule_poll), the poll may miss any run that is written.
    pub(super) fn begin_poll(&self) {
        self.next_poll_at.store(Millis::MAX, SeqCst);
    }

    pub(super) fn schedule_poll(&self, poll_at: Millis) {
        self.next_poll_at.fetch_min(poll_at, SeqCst);
    }

    pub(super) fn wake_poller(&self) {
        self.poller_wake_up.notify_one();
    }

    pub(super) async fn wait_until_poller_is_woken(&self) {
        self.poller_wake_up.notified().await;
    }
}
