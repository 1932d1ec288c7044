//! One worker's share of a named queue, whose limits hold across all workers.
//!
//! An attempt gets its permit in the cheapest of three ways that overtakes no waiting run:
//!
//! 1. It reuses a spare permit, and its commit has a [`QueueGuard`].
//! 2. It makes a direct request before its commit, which one admission grants for many runs.
//! 3. Its run waits in the store until it is admitted, and then needs a second commit.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::spare_permits::SparePermits;
use crate::engine::config::queue::Queue;
use crate::lock::lock;
use crate::store::{
    AdmitResponse, Fairness, Millis, Name, PartitionPermits, QueueGuard, QueueLimits, Rate,
    WorkerId, format_partition_name,
};

/// A start may lag its slot of the rate by this fraction of the period, or by [`MIN_TOLERANCE_MS`].
const TOLERANCE_DIVISOR: Millis = 20;
const MIN_TOLERANCE_MS: Millis = 10;

pub(crate) struct QueueLimiter {
    pub name: Name,
    pub limits: QueueLimits,
    /// Its `permits_held` is empty.
    fairness: Fairness,
    /// `None` if it keeps no spare permits.
    spare_expiry_interval: Option<Duration>,
    state: Mutex<LimiterState>,
    /// The held permits whose attempt has not started, as while their claim is being committed.
    unstarted_count: AtomicU32,
    wake_up: Notify,
    spare_added: Notify,
}

#[derive(Default)]
struct LimiterState {
    /// How many [`QueuePermit`]s exist.
    held_count: u32,
    held_by_partition: PartitionPermits,
    spares: SparePermits,
    direct_requests: Vec<DirectRequest>,
    /// As of the last admission.
    is_saturated: bool,
}

/// A request for one permit, by a run that is not in the queue. Dropping it denies it.
pub(super) struct DirectRequest {
    pub partition: Option<Name>,
    reply: oneshot::Sender<QueuePermit>,
}

pub(super) enum ReuseError {
    /// A direct request may succeed.
    NoSpare,
    /// The run has to wait in the queue.
    QueueFull,
}

/// The right to run one attempt. Dropping it makes it spare, or else admits the next.
pub(crate) struct QueuePermit {
    limiter: Arc<QueueLimiter>,
    partition: Option<Name>,
    /// The store counts the permit for as long as this lease lasts.
    pub worker_id: WorkerId,
    /// Whether it was spare, so that the store has not checked that no waiting run needs it.
    pub is_reused: bool,
    /// Its slots in the partition's rate and in the queue's. `None` once its attempt has started.
    slots: Option<Vec<RateSlot>>,
}

/// The time at which one rate lets an attempt start.
pub(super) struct RateSlot {
    /// The queue's or the partition's name in the store.
    pub name: String,
    pub rate: Rate,
    starts_at: Millis,
    /// How many slots were reserved after the first.
    reschedule_count: u32,
}

impl QueueLimiter {
    pub fn new(queue: &Queue, spare_expiry_interval: Option<Duration>) -> Self {
        Self {
            name: queue.name.clone(),
            limits: queue.to_limits(),
            fairness: queue.to_fairness(),
            spare_expiry_interval,
            state: Mutex::default(),
            unstarted_count: AtomicU32::new(0),
            wake_up: Notify::new(),
            spare_added: Notify::new(),
        }
    }

    /// How many permits are held or spare, in all and by partition, at one instant.
    pub fn count_held_permits(&self) -> (u32, Fairness) {
        let state = lock(&self.state);
        let (mut total, mut permits_held) = (state.held_count, state.held_by_partition.clone());
        for (key, count) in state.spares.list_counts() {
            total += count;
            if !key.is_empty() {
                *permits_held.entry(key.clone()).or_default() += count;
            }
        }
        (
            total,
            Fairness {
                permits_held,
                ..self.fairness
            },
        )
    }

    pub fn has_rate(&self) -> bool {
        self.limits.rate.is_some() || self.fairness.partition_limits.rate.is_some()
    }

    /// Whether a whole period's permits wait to start, so that more would only miss their slots.
    pub fn is_backed_up(&self) -> bool {
        self.limits
            .rate
            .is_some_and(|rate| self.unstarted_count.load(SeqCst) >= rate.permits.max(rate.burst()))
    }

    pub(super) fn try_reuse_permit(
        self: &Arc<Self>,
        worker_id: WorkerId,
        partition: Option<&str>,
        now: Millis,
    ) -> Result<QueuePermit, ReuseError> {
        let state = &mut *lock(&self.state);
        if state.spares.try_take(worker_id, partition) {
            let partition = partition.map(|key| key.to_owned().into());
            let mut permit = self.add_permit(state, worker_id, partition, now);
            permit.is_reused = true;
            return Ok(permit);
        }
        let is_reached = |limits: QueueLimits, held_count| {
            limits.concurrency.is_some_and(|limit| held_count >= limit)
        };
        let partition_count = partition.and_then(|key| state.held_by_partition.get(key));
        let is_full = state.is_saturated
            || self.is_backed_up()
            || is_reached(self.limits, state.held_count)
            || partition_count
                .is_some_and(|&count| is_reached(self.fairness.partition_limits, count));
        Err(if is_full {
            ReuseError::QueueFull
        } else {
            ReuseError::NoSpare
        })
    }

    /// Adds a direct request to the next admission. The channel closes if it is denied.
    pub(super) fn request_permit(&self, partition: Option<Name>) -> oneshot::Receiver<QueuePermit> {
        let (reply, receiver) = oneshot::channel();
        (lock(&self.state).direct_requests).push(DirectRequest { partition, reply });
        self.wake();
        receiver
    }

    /// The direct requests that no spare permit can serve.
    pub(super) fn take_direct_requests(
        self: &Arc<Self>,
        worker_id: Option<WorkerId>,
        now: Millis,
    ) -> Vec<DirectRequest> {
        let (requests, mut unserved) = (
            std::mem::take(&mut lock(&self.state).direct_requests),
            Vec::new(),
        );
        for request in requests {
            let partition = request.partition.as_deref();
            match worker_id.map(|worker_id| self.try_reuse_permit(worker_id, partition, now)) {
                Some(Ok(permit)) => drop(request.reply.send(permit)),
                _ => unserved.push(request),
            }
        }
        if !unserved.is_empty() {
            // The remaining ones are of other partitions, and may be why the queue has no capacity.
            lock(&self.state).spares.release_all();
        }
        unserved
    }

    /// Answers `requests`, and decides from `response` whether the next attempts skip the queue.
    pub(super) fn apply_admission(
        self: &Arc<Self>,
        worker_id: WorkerId,
        requests: Vec<DirectRequest>,
        response: &AdmitResponse,
        now: Millis,
    ) {
        // The runs that wait although the queue has a surplus may wait for their partitions' permits.
        let is_contended = response.is_saturated
            || response.waiting_count > 0 && self.fairness.partition_limits.concurrency.is_some();
        // Only the store can tell when a rate allows a start.
        let keeps_spares =
            self.spare_expiry_interval.is_some() && !is_contended && !self.has_rate();
        let has_released = {
            let state = &mut *lock(&self.state);
            state.is_saturated = response.is_saturated;
            state.spares.set_lease(keeps_spares.then_some(worker_id))
        };
        if has_released {
            self.wake();
        }
        let mut granted = response.direct_permits.iter().peekable();
        for DirectRequest { partition, reply } in requests {
            if granted.next_if_eq(&&partition).is_some() {
                drop(reply.send(self.create_permit(worker_id, partition, now)));
            }
        }
    }

    /// Returns the spare permits to the store, and keeps none until an admission allows it again.
    pub fn release_spares(&self) {
        lock(&self.state).spares.set_lease(None);
        self.wake();
    }

    /// Releases each spare permit that goes unused for a whole interval.
    pub async fn run_spare_expiry_loop(&self) {
        let Some(interval) = self.spare_expiry_interval else {
            return;
        };
        loop {
            self.spare_added.notified().await;
            while lock(&self.state).spares.needs_expiry() {
                tokio::time::sleep(interval).await;
                if lock(&self.state).spares.release_unused() {
                    self.wake();
                }
            }
        }
    }

    /// For a permit that the store has granted.
    pub fn create_permit(
        self: &Arc<Self>,
        worker_id: WorkerId,
        partition: Option<Name>,
        now: Millis,
    ) -> QueuePermit {
        self.add_permit(&mut lock(&self.state), worker_id, partition, now)
    }

    fn add_permit(
        self: &Arc<Self>,
        state: &mut LimiterState,
        worker_id: WorkerId,
        partition: Option<Name>,
        now: Millis,
    ) -> QueuePermit {
        state.held_count += 1;
        self.unstarted_count.fetch_add(1, SeqCst);
        let create_slot = |name, rate| RateSlot {
            name,
            rate,
            starts_at: now,
            reschedule_count: 0,
        };
        let mut slots = Vec::new();
        if let Some(key) = &partition {
            *state.held_by_partition.entry(key.clone()).or_default() += 1;
            let rate = self.fairness.partition_limits.rate;
            slots
                .extend(rate.map(|rate| create_slot(format_partition_name(&self.name, key), rate)));
        }
        slots.extend(
            self.limits
                .rate
                .map(|rate| create_slot(self.name.to_string(), rate)),
        );
        QueuePermit {
            limiter: self.clone(),
            partition,
            worker_id,
            is_reused: false,
            slots: Some(slots),
        }
    }

    /// Makes the admission loop ask the store again.
    pub fn wake(&self) {
        self.wake_up.notify_one();
    }

    pub async fn wait_until_woken(&self) {
        self.wake_up.notified().await;
    }
}

impl QueuePermit {
    pub fn is_for(&self, queue: Option<&str>, partition: Option<&str>) -> bool {
        queue == Some(&self.limiter.name) && partition == self.partition.as_deref()
    }

    pub fn limiter(&self) -> &QueueLimiter {
        &self.limiter
    }

    /// What the commit that claims its attempt must check, if it is reused.
    pub fn list_guards(&self) -> impl Iterator<Item = QueueGuard> {
        let QueueLimiter {
            name,
            limits,
            fairness,
            ..
        } = &*self.limiter;
        let queue_guard = limits.concurrency.map(|concurrency| QueueGuard {
            name: name.clone(),
            concurrency,
        });
        let partition_limit = (self.partition.as_ref()).zip(fairness.partition_limits.concurrency);
        let partition_guard = partition_limit.map(|(key, concurrency)| QueueGuard {
            name: format_partition_name(name, key).into(),
            concurrency,
        });
        queue_guard.into_iter().chain(partition_guard)
    }

    /// A slot that has passed. Starting now could then make a burst with other delayed attempts, so
    /// the attempt needs a new one.
    pub(super) fn find_missed_slot(&mut self, now: Millis) -> Option<&mut RateSlot> {
        self.slots
            .iter_mut()
            .flatten()
            .find(|slot| slot.is_missed(now))
    }

    pub fn mark_started(&mut self) {
        let was_backed_up = self.limiter.is_backed_up();
        if self.slots.take().is_some() {
            self.limiter.unstarted_count.fetch_sub(1, SeqCst);
        }
        if was_backed_up {
            self.limiter.wake();
        }
    }
}

impl RateSlot {
    fn is_missed(&self, now: Millis) -> bool {
        // The tolerance doubles with each further miss, so that a distant store cannot starve it.
        let factor = 2_u64.saturating_pow(self.reschedule_count.saturating_sub(1));
        let tolerance_ms = (self.rate.period_ms / TOLERANCE_DIVISOR).max(MIN_TOLERANCE_MS);
        now.saturating_sub(self.starts_at) > tolerance_ms.saturating_mul(factor)
    }

    pub fn reschedule(&mut self, starts_at: Millis) {
        self.starts_at = starts_at;
        self.reschedule_count += 1;
    }
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        self.mark_started();
        let state = &mut *lock(&self.limiter.state);
        state.held_count -= 1;
        if let Some(key) = &self.partition
            && let Some(count) = state.held_by_partition.get_mut(key)
        {
            *count -= 1;
            if *count == 0 {
                state.held_by_partition.remove(key);
            }
        }
        let was_expiring = state.spares.needs_expiry();
        if !state.spares.try_add(self.worker_id, self.partition.take()) {
            self.limiter.wake();
        } else if !was_expiring {
            self.limiter.spare_added.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rescheduled_slot_can_be_missed_again_but_not_forever() {
        let mut slot = RateSlot {
            name: "api".into(),
            rate: Rate {
                permits: 10,
                period_ms: 1000,
            },
            starts_at: 0,
            reschedule_count: 0,
        };
        assert_eq!([50, 51].map(|now| slot.is_missed(now)), [false, true]);
        let misses = [1000, 2000, 3000].map(|starts_at| {
            slot.reschedule(starts_at);
            slot.is_missed(starts_at + 150)
        });
        assert_eq!(misses, [true, true, false]);
    }
}
