//! Admitting runs from a queue.

use std::collections::BTreeSet;

use super::rate::RateBucket;
use super::scheduling::{AssignmentCause, assign_run, has_lease};
use super::session::Session;
use super::subqueues::{Grants, Share, grant_in_turns, record_partition_permits, record_permits};
use super::surplus::{count_surplus, grant_direct_requests};
use crate::store::sql::{RESERVATION_TTL_MS, Row, to_i64};
use crate::store::{
    AdmitRequest, AdmitResponse, AdmittedRun, Millis, RunNumber, StoreResult, WorkerId,
};

/// A run in a queue. The fields are in the order that decides its position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiter {
    enqueued_at: Millis,
    run_number: RunNumber,
    permits_requested: u32,
    /// Its owner, if that is not the requesting worker.
    other_owner: Option<WorkerId>,
}

impl Waiter {
    fn from_row(mut row: Row) -> StoreResult<Self> {
        Ok(Self {
            enqueued_at: row.read()?,
            run_number: row.read()?,
            permits_requested: row.read()?,
            other_owner: row.read()?,
        })
    }
}

pub fn admit_runs(session: &Session, request: &AdmitRequest) -> StoreResult<AdmitResponse> {
    let (queue, worker) = (&request.queue[..], to_i64(request.worker_id.0));
    let mut response = AdmitResponse::default();
    let has_subqueues = session.has_row("SELECT 1 FROM subqueues WHERE queue = ?", [queue])?;
    let sql = "SELECT 1 FROM permits WHERE queue = ? AND worker = ?";
    let has_permits = request.permits_held > 0 || session.has_row(sql, (queue, worker))?;
    let is_idle = !has_subqueues
        && !has_permits
        && request.direct_requests.is_empty()
        && !session.has_row("SELECT 1 FROM waits WHERE queue = ?", [queue])?;
    if is_idle || !has_lease(session, request.worker_id)? {
        return Ok(response);
    }
    if request.limit > 0 {
        let sql = "DELETE FROM reservations WHERE queue = ? AND worker = ?";
        session.execute(sql, (queue, worker))?;
    }
    if has_permits {
        record_partition_permits(session, request, &request.fairness.permits_held)?;
    }

    let now = session.now();
    let load_bucket = |rate| RateBucket::load(session, queue.to_owned(), rate, now);
    let mut bucket = request.limits.rate.map(load_bucket).transpose()?;
    let slot_count = bucket
        .as_ref()
        .map_or(u32::MAX, RateBucket::count_available);
    let capacity = count_free_permits(session, request)?.min(slot_count);
    let grants = match (request.limit.min(capacity), has_subqueues) {
        (0, _) => Grants::default(),
        (_, true) => grant_in_turns(session, request, capacity, now)?,
        (_, false) => grant_in_order(session, request, capacity, now)?,
    };
    response.runs = assign_runs(session, request, grants.shares)?;
    let mut granted_count = response.runs.iter().map(|run| run.permits).sum::<u32>();

    // The range covers the subqueues' names.
    let sql = "SELECT count(*) FROM (SELECT 1 FROM waits WHERE queue >= ?1 AND queue < ?1 || char(11) LIMIT ?2)";
    let waiting_count = session.query_value(sql, (queue, request.max_waiting_count))?;
    response.waiting_count = waiting_count.unwrap_or(0);
    let mut surplus = i64::from(capacity - granted_count);
    if response.waiting_count > 0 {
        surplus = match response.runs.len() < request.limit as usize {
            true => count_surplus(session, queue, surplus)?,
            false => 0,
        };
        response.is_saturated = surplus <= 0;
    }
    response.direct_permits = grant_direct_requests(session, request, surplus, now)?;
    granted_count += response.direct_permits.len() as u32;

    record_permits(
        session,
        queue,
        request.worker_id,
        request.permits_held + granted_count,
    )?;
    if let Some(bucket) = bucket.as_mut().filter(|_| granted_count > 0) {
        bucket.consume_slots(granted_count)?;
    }
    let reserved_until = record_reservations(session, queue, &grants.other_owners, now)?;
    let next_slot = bucket
        .map(|bucket| bucket.next_slot)
        .filter(|&slot| slot > now);
    let retry_at = next_slot.or(reserved_until.into_iter().chain(grants.retry_at).min());
    response.retry_at = retry_at.filter(|_| response.waiting_count > 0);
    Ok(response)
}

/// Grants up to `capacity` permits in order of arrival, and removes their runs from the queue.
fn grant_in_order(
    session: &Session,
    request: &AdmitRequest,
    mut capacity: u32,
    now: Millis,
) -> StoreResult<Grants> {
    let mut grants = Grants::default();
    for waiter in load_waiters(session, request, request.limit.min(capacity), now)? {
        let permit_count = waiter.permits_requested.min(capacity);
        capacity -= permit_count;
        if let Some(owner) = waiter.other_owner {
            grants.other_owners.insert(owner);
        } else if permit_count > 0 {
            let sql = "DELETE FROM waits WHERE run = ? AND queue = ?";
            session.execute(sql, (to_i64(waiter.run_number.0), &request.queue[..]))?;
            grants.shares.push(Share {
                run_number: waiter.run_number,
                permit_count,
                partitions: Vec::new(),
            });
        }
    }
    if capacity > 0 {
        grants.other_owners.clear();
    }
    Ok(grants)
}

fn assign_runs(
    session: &Session,
    request: &AdmitRequest,
    shares: Vec<Share>,
) -> StoreResult<Vec<AdmittedRun>> {
    let (ttl_ms, cause) = (request.claim_ttl_ms, AssignmentCause::Admitted);
    let assign = |share: Share| {
        Ok(AdmittedRun {
            run: assign_run(session, share.run_number, request.worker_id, ttl_ms, cause)?,
            permits: share.permit_count,
            partitions: share.partitions,
        })
    };
    shares.into_iter().map(assign).collect()
}

fn count_free_permits(session: &Session, request: &AdmitRequest) -> StoreResult<u32> {
    let sql = "SELECT coalesce(sum(held), 0) FROM permits WHERE queue = ? AND worker != ?";
    let params = (&request.queue[..], to_i64(request.worker_id.0));
    let held_by_others = session.query_value(sql, params)?.unwrap_or(0);
    let concurrency = request.limits.concurrency.unwrap_or(u32::MAX);
    Ok(concurrency
        .saturating_sub(held_by_others)
        .saturating_sub(request.permits_held))
}

/// Starts a reservation for each of `owners` that has none, and returns the earliest expiry.
fn record_reservations(
    session: &Session,
    queue: &str,
    owners: &BTreeSet<WorkerId>,
    now: Millis,
) -> StoreResult<Option<Millis>> {
    let mut start_times: Vec<Millis> = Vec::new();
    for owner in owners {
        let sql = "INSERT INTO reservations VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        session.execute(sql, (queue, to_i64(owner.0), to_i64(now)))?;
        let sql = "SELECT reserved_at FROM reservations WHERE queue = ? AND worker = ?";
        start_times.extend(session.query_value::<Millis>(sql, (queue, to_i64(owner.0)))?);
    }
    let earliest = start_times.into_iter().min();
    Ok(earliest.map(|reserved_at| reserved_at + RESERVATION_TTL_MS))
}

/// In queue order, the first `limit` waiters that the worker may claim, and the waiters ahead of
/// the last of them that belong to other workers whose reservations have not expired.
fn load_waiters(
    session: &Session,
    request: &AdmitRequest,
    limit: u32,
    now: Millis,
) -> StoreResult<Vec<Waiter>> {
    let (queue, worker) = (&request.queue[..], to_i64(request.worker_id.0));
    let version_ids = session.find_version_ids(&request.versions)?;
    let mut waiters = Vec::new();
    for &version_id in &version_ids {
        let sql = "SELECT since, run, wants, NULL FROM waits CROSS JOIN runs ON number = run
                   WHERE queue = ?1 AND waits.version = ?2 AND coalesce(owner, ?3) = ?3
                   ORDER BY since, run LIMIT ?4";
        for row in session.query_rows(sql, (queue, version_id, worker, limit))? {
            waiters.push(Waiter::from_row(row)?);
        }
    }
    waiters.sort_unstable();
    waiters.truncate(limit as usize);

    let is_limited = request.limits != Default::default();
    let Some(last) = waiters.last().filter(|_| is_limited) else {
        return Ok(waiters);
    };
    let (last_since, last_run) = (to_i64(last.enqueued_at), to_i64(last.run_number.0));
    for version_id in version_ids {
        let sql = "SELECT since, run, wants, owner FROM waits CROSS JOIN runs ON number = run
                   WHERE queue = ?1 AND waits.version = ?2 AND (since, run) < (?4, ?5)
                     AND +owner != ?3 AND NOT EXISTS (
                         SELECT 1 FROM reservations WHERE queue = ?1 AND worker = owner
                         AND ?6 NOT BETWEEN reserved_at AND reserved_at + ?7 - 1)";
        let (now, ttl_ms) = (to_i64(now), to_i64(RESERVATION_TTL_MS));
        let params = (queue, version_id, worker, last_since, last_run, now, ttl_ms);
        for row in session.query_rows(sql, params)? {
            waiters.push(Waiter::from_row(row)?);
        }
    }
    waiters.sort_unstable();
    Ok(waiters)
}
