//! The worker's loops that take runs from the store: those that are due, and those in queues.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::EngineContext;
use super::dispatch::send_message;
use super::message::{ActorMessage, ClaimedRun};
use super::permits::RunPermit;
use super::queue::{QueueLimiter, QueuePermit};
use super::telemetry;
use super::watch_cell::WatchVersion;
use super::worker::Worker;
use crate::engine::format::ids::{BACKLOG_QUEUE, UNREADABLE_QUEUE, format_handover_queue};
use crate::store::{
    AdmitRequest, AdmitResponse, Fairness, Millis, Name, QueueLimits, RunNumber, RunRow,
    StoreResult, WorkerId,
};

/// Where an admission stops counting the runs that wait.
const MAX_WAITING_COUNT: u32 = 100;
/// The same once in each poll interval, for the gauge of a queue's depth.
const MAX_GAUGED_COUNT: u32 = 10_000;

#[derive(Clone, Copy)]
pub(super) struct Poller<'a> {
    pub context: &'a Arc<EngineContext>,
    pub worker: &'a Worker,
}

impl Poller<'_> {
    /// Claims runs from the backlog, and then those that are due.
    pub async fn run_claim_loop(self) {
        let Self { context, worker } = self;
        let mut throttle = OverflowThrottle::default();
        let (mut backlog, mut next_due_at) = (BacklogState::default(), None);
        loop {
            worker.begin_poll();
            let resumed_count = self
                .claim_backlog(&mut backlog)
                .await
                .unwrap_or_else(|error| {
                    tracing::warn!(%error, "could not poll the backlog");
                    0
                });
            let (capacity, now) = (worker.available_capacity(), context.store.now());
            let compute_overflow_at = |throttle: &OverflowThrottle, due_at: Option<Millis>| {
                due_at
                    .filter(|_| !worker.is_draining())
                    .map(|due_at| throttle.compute_claim_time(due_at))
            };
            let limit = match compute_overflow_at(&throttle, next_due_at) {
                Some(overflow_at) if overflow_at <= now => capacity.max(worker.overflow_capacity()),
                _ => capacity,
            };
            let claimed_count;
            (claimed_count, next_due_at) =
                self.claim_due_runs(limit).await.unwrap_or_else(|error| {
                    worker.lease.mark_disconnected();
                    tracing::warn!(%error, "could not poll for due runs");
                    (0, None)
                });
            throttle.record_claims(now, resumed_count + claimed_count.min(capacity));

            let due_at = if capacity > 0 {
                next_due_at
            } else {
                compute_overflow_at(&throttle, next_due_at)
            };
            let poll_at = context.compute_next_poll(due_at);
            worker.schedule_poll(poll_at);
            tokio::select! {
                biased;
                () = worker.wait_until_poller_is_woken() => {}
                () = worker.wait_for_capacity(capacity) => {}
                () = context.sleep_until(poll_at) => {}
            }
        }
    }

    /// Passes a due run to an actor without claiming it, which saves a flush: the actor's first
    /// commit takes ownership, or conflicts with another worker's. Returns false if it could not.
    pub async fn try_dispatch(self, run_number: RunNumber) -> bool {
        let Self { context, worker } = self;
        let Some(permit) = worker
            .try_acquire_permit()
            .filter(|_| !worker.is_draining())
        else {
            return false;
        };
        let Ok(row) = context.store.load_numbered_run(run_number).await else {
            return false;
        };
        let is_claimable = |RunRow { metadata, .. }: &RunRow| {
            metadata.owner.is_none()
                && (metadata.due_at).is_some_and(|due_at| due_at <= context.store.now())
                && worker.lease.versions.contains(&metadata.version)
        };
        if let Some(row) = row.filter(is_claimable) {
            self.dispatch_run(row, Some(permit), Vec::new());
        }
        true
    }

    /// Returns how many runs it claimed, and when the next is due.
    async fn claim_due_runs(self, limit: u32) -> StoreResult<(u32, Option<Millis>)> {
        let Some(request) = self.worker.lease.build_claim_request(limit) else {
            return Ok((0, None));
        };
        let response = self.context.store.claim(&request).await?;
        let claimed_count = response.runs.len() as u32;
        if limit > 0 && claimed_count >= limit {
            self.worker.wake_poller();
        }
        for row in response.runs {
            self.dispatch_run(row, None, Vec::new());
        }
        Ok((claimed_count, response.next_due_at))
    }

    /// Claims the runs that were handed over to this worker or wait for capacity, and counts them.
    async fn claim_backlog(self, state: &mut BacklogState) -> StoreResult<u32> {
        let Self { context, worker } = self;
        let now = context.store.now();
        let Some(worker_id) = worker.lease.worker_id().filter(|_| !worker.is_draining()) else {
            return Ok(0);
        };
        // Other processes add to these queues too, and the clock may have been set back.
        let is_poll_due = now.abs_diff(state.polled_at) >= context.poll_interval_ms;
        if is_poll_due {
            state.polled_at = now;
            self.claim_from_internal_queue(
                format_handover_queue(worker_id),
                worker.available_capacity().max(1),
            )
            .await?;
        }
        let (limit, has_changed) = (worker.available_capacity(), worker.take_backlog_change());
        if !(is_poll_due
            || state.has_waiting_runs && limit > 0
            || !state.has_waiting_runs && has_changed)
        {
            return Ok(0);
        }
        // It stays set if the call fails, so that the next poll repeats it.
        state.has_waiting_runs = true;
        let (claimed_count, waiting_count) = self
            .claim_from_internal_queue(BACKLOG_QUEUE.into(), limit)
            .await?;
        // Runs that remain although there was capacity are of other workers' versions.
        state.has_waiting_runs = waiting_count > 0 && claimed_count == limit;
        worker.update_backlog(state.has_waiting_runs, claimed_count > 0, now);
        if state.has_waiting_runs && limit > 0 {
            worker.wake_poller();
        }
        Ok(claimed_count)
    }

    /// Returns how many runs it claimed, and how many still wait.
    async fn claim_from_internal_queue(self, queue: Name, limit: u32) -> StoreResult<(u32, u64)> {
        let response = self.admit(queue, limit).await?;
        let claimed_count = response.runs.len() as u32;
        for admitted in response.runs {
            self.dispatch_run(admitted.run, None, Vec::new());
        }
        Ok((claimed_count, response.waiting_count))
    }

    /// Offers this build each run that no other could decode. One that it cannot decode either
    /// returns to the end of the queue.
    pub async fn sweep_unreadable_runs(self) {
        let mut seen_numbers = BTreeSet::new();
        loop {
            self.worker.wait_for_capacity(0).await;
            let limit = self.worker.available_capacity().max(1);
            let Ok(response) = self.admit(UNREADABLE_QUEUE.into(), limit).await else {
                self.context.sleep_until_next_poll().await;
                continue;
            };
            let seen_count = seen_numbers.len();
            for admitted in response.runs {
                seen_numbers.insert(admitted.run.number);
                self.dispatch_run(admitted.run, None, Vec::new());
            }
            if seen_numbers.len() == seen_count || response.waiting_count == 0 {
                return;
            }
        }
    }

    pub async fn run_admission_loop(self, queue: &Arc<QueueLimiter>) {
        let Self { context, worker } = self;
        let mut seen = WatchVersion::default();
        // At zero capacity the loop requests a permit, or busy runs would keep them all forever.
        let (mut permit_request, mut permit, mut served_at) = (None, None::<RunPermit>, 0);
        let mut gauged_at = 0;
        loop {
            let now = context.store.now();
            let mut max_waiting_count = MAX_WAITING_COUNT;
            if now.abs_diff(gauged_at) >= context.poll_interval_ms {
                (gauged_at, max_waiting_count) = (now, MAX_GAUGED_COUNT);
            }
            permit.take_if(|_| worker.is_draining());
            let capacity = worker.available_capacity().max(permit.is_some().into());
            let limit = if queue.is_backed_up() { 0 } else { capacity };
            let AdmitResponse {
                retry_at,
                waiting_count,
                ..
            } = self
                .admit_from_queue(queue, limit, max_waiting_count, permit.take())
                .await
                .unwrap_or_else(|error| {
                    tracing::warn!(queue = &*queue.name, %error, "could not admit from a queue");
                    AdmitResponse::default()
                });
            if capacity == 0 && waiting_count > 0 && permit_request.is_none() {
                permit_request = worker.request_permit(served_at, context.store.now());
            }
            tokio::select! {
                biased;
                Some(granted) = async { permit_request.as_mut()?.await.ok() } => {
                    (permit_request, permit, served_at) = (None, Some(granted), context.store.now());
                }
                () = queue.wait_until_woken() => {}
                // No notification says that another worker has released a permit.
                () = context.remote_writes.wait_for_change(&mut seen), if waiting_count > 0 => {}
                () = worker.wait_for_capacity(capacity) => {}
                () = context.sleep_until(context.compute_next_poll(retry_at.filter(|_| limit > 0))) => {}
            }
        }
    }

    /// Dispatches the runs that it admits, the first with `permit`, and returns the rest of the
    /// response.
    async fn admit_from_queue(
        self,
        queue: &Arc<QueueLimiter>,
        limit: u32,
        max_waiting_count: u32,
        mut permit: Option<RunPermit>,
    ) -> StoreResult<AdmitResponse> {
        let worker_id = self.worker.lease.worker_id();
        let direct_requests = queue.take_direct_requests(worker_id, self.context.store.now());
        let Some(worker_id) = worker_id else {
            return Ok(AdmitResponse::default());
        };
        let (permits_held, fairness) = queue.count_held_permits();
        let request = AdmitRequest {
            limits: queue.limits,
            permits_held,
            fairness,
            direct_requests: (direct_requests.iter())
                .map(|request| request.partition.clone())
                .collect(),
            max_waiting_count,
            ..self.build_admit_request(worker_id, queue.name.clone(), limit)
        };
        let mut response = self.context.store.admit(&request).await?;
        if limit > 0 && response.runs.len() == limit as usize || response.retry_at == Some(0) {
            queue.wake();
        }
        let now = self.context.store.now();
        queue.apply_admission(worker_id, direct_requests, &response, now);
        for admitted in response.runs.drain(..) {
            let mut partitions = admitted.partitions.into_iter();
            let permits = (0..admitted.permits)
                .map(|_| queue.create_permit(worker_id, partitions.next(), now));
            self.dispatch_run(admitted.run, permit.take(), permits.collect());
        }
        if response.waiting_count < max_waiting_count.into()
            || max_waiting_count == MAX_GAUGED_COUNT
        {
            telemetry::record_queue_depth(&queue.name, response.waiting_count);
        }
        Ok(response)
    }

    /// For the engine's own queues, which have no limits.
    async fn admit(self, queue: Name, limit: u32) -> StoreResult<AdmitResponse> {
        match self.worker.lease.worker_id() {
            Some(worker_id) => {
                self.context
                    .store
                    .admit(&self.build_admit_request(worker_id, queue, limit))
                    .await
            }
            None => Ok(AdmitResponse::default()),
        }
    }

    fn build_admit_request(self, worker_id: WorkerId, queue: Name, limit: u32) -> AdmitRequest {
        AdmitRequest {
            worker_id,
            versions: self.worker.lease.versions.clone(),
            queue,
            limits: QueueLimits::default(),
            permits_held: 0,
            fairness: Fairness::default(),
            direct_requests: Vec::new(),
            max_waiting_count: MAX_WAITING_COUNT,
            limit,
            claim_ttl_ms: self.worker.lease.ttl_ms,
        }
    }

    fn dispatch_run(self, row: RunRow, permit: Option<RunPermit>, queue_permits: Vec<QueuePermit>) {
        let (run_id, (permit, overflow_permit)) =
            (row.id.clone(), self.worker.acquire_for_claimed_run(permit));
        let claimed = ClaimedRun {
            row,
            permit,
            overflow_permit,
            queue_permits,
        };
        send_message(
            self.context,
            &run_id,
            ActorMessage::Claimed(Box::new(claimed)),
        );
    }
}

#[derive(Default)]
struct BacklogState {
    polled_at: Millis,
    has_waiting_runs: bool,
}

/// Throttles claims at zero capacity, which fire due timers and move other runs to the backlog.
///
/// Each costs two extra writes. So they start only once a run is overdue by one window, and are
/// postponed while capacity returns about as fast as runs could be moved.
#[derive(Default)]
struct OverflowThrottle {
    window_start: Millis,
    claim_count: u32,
    postponed_until: Millis,
}

impl OverflowThrottle {
    const WINDOW_MS: Millis = 100;
    /// This many claims within one window postpone the overflow.
    const FAST_CLAIM_COUNT: u32 = 512;

    fn record_claims(&mut self, now: Millis, claim_count: u32) {
        if now.abs_diff(self.window_start) >= Self::WINDOW_MS {
            (self.window_start, self.claim_count) = (now, 0);
        }
        self.claim_count += claim_count;
        let latest = self.window_start + 2 * Self::WINDOW_MS;
        self.postponed_until = match self.claim_count {
            Self::FAST_CLAIM_COUNT.. => latest,
            _ => self.postponed_until.min(latest),
        };
    }

    fn compute_claim_time(&self, due_at: Millis) -> Millis {
        due_at
            .saturating_add(Self::WINDOW_MS)
            .max(self.postponed_until)
    }
}
