//! The permits that one run holds.

use std::sync::Arc;

use super::permits::RunPermit;
use super::queue::{QueueLimiter, QueuePermit, ReuseError};
use super::worker::Worker;
use crate::engine::run::LoadedRun;
use crate::store::{Change, Millis, Name, Subqueue};

#[derive(Default)]
pub(super) struct HeldPermits {
    /// With the time at which it was acquired.
    run_permit: Option<(RunPermit, Millis)>,
    /// Set from when the run's time slice ends until it has released `run_permit`.
    is_yielding: bool,
    overflow_permit: Option<RunPermit>,
    /// Valid for the next transaction only.
    queue_permits: Vec<QueuePermit>,
    /// The queue and the partition of each attempt that was claimed ahead of its direct request.
    missing_permits: Vec<(Arc<QueueLimiter>, Option<Name>)>,
    /// Set if the next transaction should make no direct request, since it would be denied.
    must_enqueue: bool,
}

impl HeldPermits {
    pub fn add(
        &mut self,
        run_permit: Option<RunPermit>,
        overflow_permit: Option<RunPermit>,
        queue_permits: Vec<QueuePermit>,
        now: Millis,
    ) {
        if self.run_permit.is_none() || self.is_yielding && run_permit.is_some() {
            (self.run_permit, self.is_yielding) = (run_permit.map(|permit| (permit, now)), false);
        }
        self.overflow_permit = overflow_permit;
        // An admission under a rate has just used its slots.
        self.must_enqueue |= (queue_permits.iter()).any(|permit| permit.limiter().has_rate());
        self.queue_permits.extend(queue_permits);
    }

    /// Returns the function with which one transaction acquires a permit for each attempt of `run`.
    /// Call [`confirm_allocations`](Self::confirm_allocations) before that transaction's commit.
    pub fn create_allocator(
        &mut self,
        worker: Option<&Worker>,
        run: Option<&Arc<LoadedRun>>,
        now: Millis,
    ) -> impl FnMut(Option<&str>, Option<&str>) -> bool {
        self.missing_permits.clear();
        self.queue_permits.retain(|permit| {
            worker.and_then(|worker| worker.lease.worker_id()) == Some(permit.worker_id)
        });
        if let (Some(worker), Some((_, acquired_at))) = (worker, &self.run_permit) {
            self.is_yielding = self.is_yielding || worker.should_yield(*acquired_at, now);
        }
        // Those that this transaction takes are added behind them.
        let mut unallocated_count = self.queue_permits.len();
        move |queue, partition| {
            let Some(worker) = worker else {
                return false;
            };
            let Some(queue) = queue else {
                return !self.is_yielding && self.acquire_run_permit(worker, now);
            };
            let mut unallocated = self.queue_permits[..unallocated_count].iter();
            let Some(index) = unallocated.position(|permit| permit.is_for(Some(queue), partition))
            else {
                let mut waits = run.iter().flat_map(|run| &run.metadata.queue_waits);
                return !waits.any(|wait| Subqueue::parse(&wait.queue).queue == queue)
                    && self.try_skip_queue(worker, queue, partition, now);
            };
            // The queue has given the run this turn, so it does not yield.
            let is_allocated = self.acquire_run_permit(worker, now);
            if is_allocated {
                unallocated_count -= 1;
                self.queue_permits.swap(index, unallocated_count);
            }
            is_allocated
        }
    }

    fn acquire_run_permit(&mut self, worker: &Worker, now: Millis) -> bool {
        if self.run_permit.is_none() {
            self.run_permit = worker.try_acquire_permit().map(|permit| (permit, now));
        }
        self.run_permit.is_some()
    }

    fn try_skip_queue(
        &mut self,
        worker: &Worker,
        queue: &str,
        partition: Option<&str>,
        now: Millis,
    ) -> bool {
        let (Some(limiter), Some(worker_id)) = (worker.queues.get(queue), worker.lease.worker_id())
        else {
            return false;
        };
        if self.must_enqueue || self.is_yielding || !self.acquire_run_permit(worker, now) {
            return false;
        }
        match limiter.try_reuse_permit(worker_id, partition, now) {
            Ok(permit) => self.queue_permits.push(permit),
            Err(ReuseError::NoSpare) => {
                let partition = partition.map(|key| key.to_owned().into());
                self.missing_permits.push((limiter.clone(), partition));
            }
            Err(ReuseError::QueueFull) => return false,
        }
        true
    }

    /// Obtains the permits that the transaction has assumed, and adds their guards to `change`.
    /// Returns false if a queue denies one, so that the transaction has to be computed again.
    pub async fn confirm_allocations(
        &mut self,
        worker: Option<&Worker>,
        change: Option<&mut Arc<Change>>,
    ) -> bool {
        if !self.missing_permits.is_empty() && !Box::pin(self.request_missing_permits(worker)).await
        {
            self.must_enqueue = true;
            return false;
        }
        let reused = self.queue_permits.iter().filter(|permit| permit.is_reused);
        let mut guards = Vec::from_iter(reused.flat_map(QueuePermit::list_guards));
        guards.sort_unstable();
        guards.dedup();
        if let Some(change) = change.filter(|_| !guards.is_empty()) {
            Arc::make_mut(change).queue_guards = guards;
        }
        true
    }

    async fn request_missing_permits(&mut self, worker: Option<&Worker>) -> bool {
        let missing = self.missing_permits.drain(..);
        let replies = missing.map(|(limiter, partition)| limiter.request_permit(partition));
        let mut has_all = true;
        for reply in Vec::from_iter(replies) {
            let permit = reply.await.ok().filter(|permit| {
                worker.and_then(|worker| worker.lease.worker_id()) == Some(permit.worker_id)
            });
            has_all &= permit.is_some();
            self.queue_permits.extend(permit);
        }
        has_all
    }

    /// For a commit that conflicted, perhaps because a waiting run needs a reused permit.
    pub fn release_reused(&mut self) {
        for permit in self.queue_permits.extract_if(.., |permit| permit.is_reused) {
            permit.limiter().release_spares();
        }
    }

    pub fn take_queue_permit(
        &mut self,
        queue: Option<&str>,
        partition: Option<&str>,
    ) -> Option<QueuePermit> {
        let index = self
            .queue_permits
            .iter()
            .position(|permit| permit.is_for(queue, partition))?;
        Some(self.queue_permits.swap_remove(index))
    }

    /// Releases what a transaction has left unused. The run keeps its permit while it `is_busy`.
    pub fn release_unused(&mut self, is_busy: bool) {
        self.queue_permits.clear();
        self.must_enqueue = false;
        self.overflow_permit = None;
        if !is_busy {
            (self.run_permit, self.is_yielding) = (None, false);
        }
    }
}
