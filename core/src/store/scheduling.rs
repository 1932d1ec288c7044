//! The requests by which workers claim runs.

use std::sync::Arc;

use super::{Millis, Name, PartitionPermits, RunRow, Version, WorkerId};

/// A worker's lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LeaseRow {
    /// Its ID.
    pub worker_id: WorkerId,
    /// The worker's name.
    pub name: String,
    /// When it expires, unless it is renewed.
    pub expires_at: Millis,
    /// The versions that the worker serves.
    pub versions: Vec<Version>,
    /// How many runs the worker owns.
    pub owned_run_count: u64,
}

/// A request for runs that are due.
///
/// The store first ends the lease of every *other* worker that is overdue or whose process it knows
/// to have exited, and increments the [`crash_count`](RunRow::crash_count) of the runs released.
/// Then, unless this worker's own lease has been ended, it claims the runs with `due_at <= now` that
///
/// - this worker owns, however many, or
/// - have no owner and one of `versions`, earliest first and at most `limit`.
///
/// A claimed run gets this worker as its owner and `now + claim_ttl_ms` as its `due_at`, so it is
/// returned again if the response is lost. Its revision is incremented only if its owner changed.
#[derive(Debug, Clone)]
pub struct ClaimRequest {
    /// The requesting worker.
    pub worker_id: WorkerId,
    /// The versions that it serves.
    pub versions: Arc<[Version]>,
    /// The most unowned runs to claim. It may be zero.
    pub limit: u32,
    /// How long until a claimed run is due again.
    pub claim_ttl_ms: Millis,
    /// A lease is overdue only if it expired before this time, as well as before now.
    pub overdue_before: Millis,
    /// How long this worker has been in uninterrupted contact with the store. A lease is overdue
    /// only if this is at least its TTL, so that its worker has had time to renew after an outage.
    pub connected_ms: Millis,
}

/// The response to a [`ClaimRequest`].
#[derive(Debug, Clone, Default)]
pub struct ClaimResponse {
    /// The runs claimed, as they are now.
    pub runs: Vec<RunRow>,
    /// The earliest `due_at` among the unowned runs of these versions that were not claimed.
    pub next_due_at: Option<Millis>,
}

/// At most `permits` admissions in any `period_ms`, evenly spaced: each admission delays the queue's
/// next slot by `period_ms / permits`, and idle time accumulates no credit.
///
/// Where that interval is under 10 ms, one request may take up to 10 ms' worth of slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    /// The number of admissions, at least one.
    pub permits: u32,
    /// The period, at least one.
    pub period_ms: Millis,
}

impl Rate {
    /// The most permits that one request may take.
    pub fn burst(self) -> u32 {
        let permits_per_10_ms = u64::from(self.permits) * 10 / self.period_ms.max(1);
        permits_per_10_ms.try_into().unwrap_or(u32::MAX).max(1)
    }
}

/// What a queue or a partition allows, over all workers together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QueueLimits {
    /// The most permits held at once.
    pub concurrency: Option<u32>,
    /// How fast permits are granted.
    pub rate: Option<Rate>,
}

/// The part of an [`AdmitRequest`] that concerns partitions and priorities.
#[derive(Debug, Clone, Default)]
pub struct Fairness {
    /// The limits of each partition.
    pub partition_limits: QueueLimits,
    /// How much later a subqueue's turn comes for each level of its priority. At most one year.
    pub priority_aging_ms: Millis,
    /// How many of the permits that the worker still holds are of each partition. None is zero.
    pub permits_held: PartitionPermits,
}

/// A request for runs that wait in a queue. Requests for one queue are serialized.
///
/// The store records `permits_held` for this worker, and computes the capacity that `limits` leave.
/// It divides that among the waiting runs of `versions` in queue order, granting each its
/// `permits_requested` while capacity lasts.
///
/// If the queue has [subqueues](super::Subqueue), they take turns instead, of one permit each. A
/// subqueue's position is the time of its last turn, or else of its first entry, plus its priority
/// times `priority_aging_ms`. The lowest whose partition has capacity goes next. The cost grows with
/// the permits that are granted or held, and with neither the waiting runs nor the idle partitions.
///
/// The share of a run that another worker owns is reserved for that worker, and does not count
/// towards `limit`. A worker's reservations in a queue expire if, for one second after the first
/// of them, it makes no request with a `limit` above zero.
///
/// Every other run with a share is claimed as by a [`ClaimRequest`], leaves the queue and gets its
/// next revision. Its permits are added to those that the worker holds, and count towards the rate.
///
/// Last, `direct_requests` are granted in order, out of the surplus of the queue and of each one's
/// partition: the capacity that would remain if every run that still waits there got its
/// `permits_requested`. There is none if runs wait because of `limit`, or if over 1,024 wait under
/// a concurrency or a rate.
///
/// A worker whose lease has been ended gets an empty response.
#[derive(Debug, Clone)]
pub struct AdmitRequest {
    /// The requesting worker.
    pub worker_id: WorkerId,
    /// The versions that it serves.
    pub versions: Arc<[Version]>,
    /// The queue's name.
    pub queue: Name,
    /// The queue's limits.
    pub limits: QueueLimits,
    /// How many permits the worker still holds.
    pub permits_held: u32,
    /// The limits and the permits of its partitions.
    pub fairness: Fairness,
    /// The partition's key of each permit that it requests for runs that are not in the queue.
    pub direct_requests: Vec<Option<Name>>,
    /// Where the response's `waiting_count` stops counting.
    pub max_waiting_count: u32,
    /// The most runs to claim. With zero, the response still has the `waiting_count`.
    pub limit: u32,
    /// How long until a claimed run is due again.
    pub claim_ttl_ms: Millis,
}

/// A run claimed from a queue.
#[derive(Debug, Clone)]
pub struct AdmittedRun {
    /// The run, as it is now.
    pub run: RunRow,
    /// How many attempts it may start.
    pub permits: u32,
    /// The partition's key of each of those permits that has one.
    pub partitions: Vec<Name>,
}

/// The response to an [`AdmitRequest`].
#[derive(Debug, Clone, Default)]
pub struct AdmitResponse {
    /// The runs claimed, in queue order.
    pub runs: Vec<AdmittedRun>,
    /// When to repeat the request, if waiting runs are delayed by a rate or by a reservation.
    /// Zero if the store left work for the next request.
    pub retry_at: Option<Millis>,
    /// How many runs still wait, counted up to `max_waiting_count`.
    pub waiting_count: u64,
    /// Whether runs still wait, and the queue has no surplus.
    pub is_saturated: bool,
    /// Those of `direct_requests` that were granted, in order.
    pub direct_permits: Vec<Option<Name>>,
}

/// Keeps a worker from reusing a permit that a waiting run needs. It fails if runs wait under
/// `name`, and `concurrency` does not cover both their requests and all permits that are held.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueGuard {
    /// A queue's or a partition's name.
    pub name: Name,
    /// Its limit.
    pub concurrency: u32,
}
