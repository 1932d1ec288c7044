//! Leases and claims.

use super::liveness::LivenessGuard;
use super::session::Session;
use crate::store::sql::{Format, decode_runs, to_i64};
use crate::store::{
    ClaimRequest, ClaimResponse, Millis, RunNumber, RunRow, StoreError, StoreResult, WorkerId,
};

const INSERT_WORKER: &str =
    "INSERT INTO workers (name, expires, lease, serves, format) VALUES (?, ?, ?, ?, ?)";
const RELEASE_RUNS: &str = "
    UPDATE runs SET owner = NULL, due = ?2, revision = revision + 1, crash_count = crash_count + ?3
    WHERE owner = ?1";
const ASSIGN_RUN: &str = "
    UPDATE OR ROLLBACK runs SET revision = revision + (?4 OR owner IS NULL), owner = ?2, due = ?3
    WHERE number = ?1";
const SELECT_RUN: &str = "SELECT * FROM run_rows WHERE number = ?";

/// The slowest statements to prepare among those that precede a worker's first step.
pub const STARTUP_STATEMENTS: [&str; 4] = [INSERT_WORKER, RELEASE_RUNS, ASSIGN_RUN, SELECT_RUN];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReleaseCause {
    Shutdown,
    /// The worker's lease expired, or its process exited.
    Crash,
}

/// Why a run is assigned to a worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AssignmentCause {
    /// The revision is incremented only if the owner changes.
    Due,
    /// The run left a queue, so the revision is always incremented.
    Admitted,
}

pub fn register_worker(
    session: &mut Session,
    name: &str,
    lease_ttl_ms: Millis,
    encoded_versions: &[u8],
) -> StoreResult<(WorkerId, LivenessGuard)> {
    let (expires_at, ttl) = (
        compute_deadline(session, lease_ttl_ms),
        to_i64(lease_ttl_ms),
    );
    let format = Format::CURRENT.number();
    session.execute(
        INSERT_WORKER,
        (name, expires_at, ttl, encoded_versions, format),
    )?;
    let worker_id = WorkerId(session.connection.last_insert_rowid().unsigned_abs());
    Ok((worker_id, session.liveness.register(worker_id)?))
}

pub fn renew_lease(
    session: &Session,
    worker_id: WorkerId,
    lease_ttl_ms: Millis,
) -> StoreResult<bool> {
    let sql = "UPDATE workers SET expires = ?, lease = ? WHERE id = ?";
    let expires_at = compute_deadline(session, lease_ttl_ms);
    let params = [expires_at, to_i64(lease_ttl_ms), to_i64(worker_id.0)];
    Ok(session.execute(sql, params)? > 0)
}

pub fn has_lease(session: &Session, worker_id: WorkerId) -> StoreResult<bool> {
    session.has_row("SELECT 1 FROM workers WHERE id = ?", [to_i64(worker_id.0)])
}

pub fn deregister_worker(
    session: &mut Session,
    worker_id: WorkerId,
    cause: ReleaseCause,
) -> StoreResult<()> {
    let worker = to_i64(worker_id.0);
    session.execute("DELETE FROM workers WHERE id = ?", [worker])?;
    session.execute("DELETE FROM permits WHERE worker = ?", [worker])?;
    session.execute("DELETE FROM reservations WHERE worker = ?", [worker])?;
    let (now, is_crash) = (to_i64(session.now()), cause == ReleaseCause::Crash);
    session.execute(RELEASE_RUNS, (worker, now, is_crash))?;
    session.liveness.deregister(worker_id);
    Ok(())
}

/// Releases the runs that other workers can no longer process.
fn release_abandoned_runs(session: &mut Session, request: &ClaimRequest) -> StoreResult<()> {
    let now = session.now();
    let sql = "SELECT id, expires, lease, format FROM workers WHERE id != ?";
    for mut row in session.query_rows(sql, [to_i64(request.worker_id.0)])? {
        let (worker_id, expires_at, stored_ttl_ms): (WorkerId, Millis, Millis) =
            (row.read()?, row.read()?, row.read()?);
        let is_format_2 = row.read::<i64>()? == Format::V2.number();
        // Format 2 did not store the TTL. The workers of one deployment usually share it.
        let lease_ttl_ms = if is_format_2 {
            request.claim_ttl_ms
        } else {
            stored_ttl_ms
        };
        let is_overdue =
            expires_at < now.min(request.overdue_before) && lease_ttl_ms <= request.connected_ms;
        if is_overdue || session.liveness.has_exited(worker_id) {
            deregister_worker(session, worker_id, ReleaseCause::Crash)?;
        } else if is_format_2 {
            // That worker cannot write a run that a later format has written.
            let sql = "UPDATE runs SET owner = NULL, due = ?2, revision = revision + 1
                       WHERE owner = ?1 AND updated_at IS NOT NULL";
            session.execute(sql, [to_i64(worker_id.0), to_i64(now)])?;
        } else if expires_at > now.saturating_add(lease_ttl_ms) {
            // The clock was stepped back after the last renewal.
            renew_lease(session, worker_id, lease_ttl_ms)?;
        }
    }
    Ok(())
}

pub fn claim_runs(session: &mut Session, request: &ClaimRequest) -> StoreResult<ClaimResponse> {
    release_abandoned_runs(session, request)?;
    let mut response = ClaimResponse::default();
    if !has_lease(session, request.worker_id)? {
        return Ok(response);
    }
    let (worker_id, now) = (request.worker_id, to_i64(session.now()));
    let sql = "SELECT number FROM runs WHERE owner = ? AND due <= ?";
    let owned_runs: Vec<RunNumber> = session.query_values(sql, [to_i64(worker_id.0), now])?;

    let version_ids = session.find_version_ids(&request.versions)?;
    let mut unowned_runs: Vec<(Millis, RunNumber)> = Vec::new();
    for &version_id in &version_ids {
        let sql = "SELECT due, number FROM runs INDEXED BY runs_due
                   WHERE version = ? AND owner IS NULL AND due <= ? ORDER BY due LIMIT ?";
        session.for_each_row(sql, (version_id, now, request.limit), |mut row| {
            unowned_runs.push((row.read()?, row.read()?));
            Ok(())
        })?;
    }
    unowned_runs.sort_unstable();
    unowned_runs.truncate(request.limit as usize);

    let unowned_runs = unowned_runs.into_iter().map(|(_, number)| number);
    for number in owned_runs.into_iter().chain(unowned_runs) {
        let (ttl_ms, cause) = (request.claim_ttl_ms, AssignmentCause::Due);
        let run = assign_run(session, number, worker_id, ttl_ms, cause)?;
        response.runs.push(run);
    }
    for version_id in version_ids {
        let sql = "SELECT due FROM runs INDEXED BY runs_due
                   WHERE version = ? AND owner IS NULL AND due IS NOT NULL ORDER BY due LIMIT 1";
        let due_at: Option<Millis> = session.query_value(sql, [version_id])?;
        response.next_due_at = response.next_due_at.into_iter().chain(due_at).min();
    }
    Ok(response)
}

/// Makes a worker the owner of a run that exists, and returns the run.
pub fn assign_run(
    session: &Session,
    run_number: RunNumber,
    worker_id: WorkerId,
    claim_ttl_ms: Millis,
    cause: AssignmentCause,
) -> StoreResult<RunRow> {
    let (run, due_at) = (
        to_i64(run_number.0),
        compute_deadline(session, claim_ttl_ms),
    );
    let is_admitted = cause == AssignmentCause::Admitted;
    session.execute(ASSIGN_RUN, (run, to_i64(worker_id.0), due_at, is_admitted))?;
    let row = decode_runs(session.query_rows(SELECT_RUN, [run])?)?.pop();
    row.ok_or_else(|| StoreError::Corrupt(format!("run number {run} has no row in `classes`")))
}

fn compute_deadline(session: &Session, ttl_ms: Millis) -> i64 {
    to_i64(session.now().saturating_add(ttl_ms))
}
