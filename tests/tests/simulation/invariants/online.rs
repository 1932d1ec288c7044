//! The invariants that depend on the moment of a commit, a call or a response.

use std::time::Duration;

use staterail::store::internal::{Change, RunWrite};
use staterail::store::{Millis, Status};
use tokio::time::Instant;

use super::indexes::{check_stored_entries, is_backfill};
use crate::simulation::config::{Build, POLL_INTERVAL_MS, Scenario};
use crate::simulation::process::Process;
use crate::simulation::requests::{Command, Request, Response};
use crate::simulation::services::Call;
use crate::simulation::state::require;
use crate::simulation::workflows::{PARTITIONED_QUEUE, compute_partition};

/// The largest backward step of the clock that a store hides.
const MAX_CLOCK_JITTER_MS: Millis = 100;
/// An operator's call may take this long, plus [`MAX_OPERATOR_ROUND_TRIPS`] to the store.
const OPERATOR_TIMEOUT_MS: Millis = 1_500;
const MAX_OPERATOR_ROUND_TRIPS: Millis = 50;
/// An owner notices a termination within one poll, and aborts its attempts 500 ms later.
const ABORT_TIMEOUT: Duration = Duration::from_millis(POLL_INTERVAL_MS + 500 + 1_000);
/// How long a worker must have been open for every other worker to know of it.
const DISCOVERY_DELAY: Duration = Duration::from_millis(500);

/// Checks a change that was just committed and is not in the log yet.
pub async fn check_commit(process: &Process, change: &Change) {
    let Some(write) = change.runs.first() else {
        return;
    };
    let sim = &process.sim;
    // A transaction is computed after the run's previous commit, so it reads the clock after that.
    let last_commit_at =
        (process.database.lock_log().runs.get(&write.id)).map(|run| run.last_commit_at);
    if let Some(max_reading) = last_commit_at
        .filter(|_| !is_backfill(write))
        .map(|start| sim.clock.find_max_reading(start))
    {
        require!(
            sim,
            TimestampsFollowClock,
            write.timestamp <= max_reading + MAX_CLOCK_JITTER_MS,
            "{} was written with a timestamp {} ms ahead of the clock",
            write.id,
            write.timestamp - max_reading
        );
    }
    check_handover(process, write);
    if !change.queue_guards.is_empty() {
        sim.count_situation("effect: spare permit reused");
    }
    // No other commit may come between its reads.
    let check_entries = Box::pin(check_stored_entries(sim, &process.database, write));
    tokio::task::coop::unconstrained(check_entries).await;

    // Any other process's write makes the run due, to notify its owner.
    if let Some(lease) = write
        .metadata
        .owner
        .filter(|_| write.metadata.due_at.is_none())
    {
        process
            .lock_state()
            .run_leases
            .insert(write.id.clone(), lease);
        let is_valid = process.database.is_lease_valid(lease).await;
        require!(
            sim,
            StaleInputIsRejected,
            is_valid,
            "{} was written under the ended lease {lease:?}",
            write.id
        );
    }
}

/// A run that one build cannot decode is not parked while a worker of a newer build is available.
fn check_handover(process: &Process, write: &RunWrite) {
    let sim = &process.sim;
    let waits_in =
        |prefix| (write.metadata.queue_waits.iter()).any(|wait| wait.queue.starts_with(prefix));
    if waits_in("(worker") {
        sim.count_situation("deploy: run passed to another worker");
    }
    let was_parked = (write.previous_metadata.as_ref())
        .is_some_and(|metadata| metadata.status == Status::Parked);
    if was_parked || !waits_in("(unreadable)") {
        return;
    }
    let start = Instant::now() - DISCOVERY_DELAY;
    let has_capable_worker = sim.list_processes().iter().any(|other| {
        let opened_at = other.lock_state().opened_at;
        other.is_worker()
            && other.build > Build::Previous
            && opened_at.is_some_and(|opened_at| opened_at < start)
    });
    require!(
        sim,
        DeployIsCompatible,
        !has_capable_worker || !sim.is_undisrupted_since(start),
        "{} was parked although a worker can decode it",
        write.id
    );
}

/// Checks what must be in the store when an attempt starts.
pub async fn check_call_start(process: &Process, call: &Call) {
    let (sim, database) = (&process.sim, &process.database);
    // Reading a run is linear in its open items, so the items of a large fan-out are sampled.
    if call
        .item_index
        .is_none_or(|index| index < 8 || index % 32 == 0)
    {
        let view = database.observer.show(&call.run_id).await.ok();
        let effects = view.iter().flat_map(|view| &view.effects);
        let mut attempts = effects.flat_map(|effect| &effect.attempts);
        let is_claimed = match attempts.find(|attempt| attempt.key == call.idempotency_key) {
            Some(attempt) => attempt.attempt >= call.attempt_number,
            // The state was exited after the claim. `check_calls` looks for the call in the history.
            None => call.lease.is_some(),
        };
        require!(
            sim,
            ClaimPrecedesAttempt,
            is_claimed,
            "no claim is stored for {call:?}"
        );
    }
    if let Some(lease) = call.lease {
        let is_valid = database.is_lease_valid(lease).await;
        require!(
            sim,
            StaleInputIsRejected,
            is_valid,
            "a fenced worker started {call:?}"
        );
    }
    if call.effect.queue.is_some() {
        check_queue_limits(process, call).await;
    }
}

/// `call` keeps its queue and its partition within their concurrency, counting live leases only.
async fn check_queue_limits(process: &Process, call: &Call) {
    let (sim, partition) = (&process.sim, compute_partition(call.visit_id));
    let others: Vec<_> = (sim.lock_state().calls.iter())
        .filter(|other| other.effect.queue == call.effect.queue)
        .filter_map(|other| Some((other.lease?, compute_partition(other.visit_id))))
        .collect();
    let (mut queue_count, mut partition_count) = (1, 1);
    for (lease, other_partition) in others {
        let is_running = process.database.is_lease_valid(lease).await;
        queue_count += u32::from(is_running);
        partition_count += u32::from(is_running && other_partition == partition);
    }
    let usages = process.database.store.list_queue_usage().await.unwrap();
    let permit_count: u64 = (usages.iter())
        .filter(|usage| Some(&*usage.name) == call.effect.queue)
        .map(|usage| usage.permit_count)
        .sum();
    require!(
        sim,
        ClaimPrecedesAttempt,
        permit_count >= queue_count.into(),
        "{call:?} makes {queue_count} in a queue for which the store has {permit_count} permits"
    );
    let is_partitioned = call.effect.queue == Some(PARTITIONED_QUEUE);
    let partition_limit = sim.config.queue_concurrency;
    let queue_limit = partition_limit + u32::from(is_partitioned);
    require!(
        sim,
        ClaimPrecedesAttempt,
        queue_count <= queue_limit,
        "{call:?} makes {queue_count} in a queue of {queue_limit}"
    );
    require!(
        sim,
        PartitionLimitHolds,
        partition_count <= partition_limit,
        "{call:?} makes {partition_count} in a partition of {partition_limit}"
    );
    if queue_count == queue_limit {
        sim.count_situation("effect: queue at its limit");
    }
    if is_partitioned && partition_count == partition_limit {
        sim.count_situation("effect: partition at its limit");
    }
}

/// An attempt ends soon after its run is terminated.
pub fn check_call_end(process: &Process, run_id: &str) {
    let sim = &process.sim;
    let terminated_at =
        (process.database.lock_log().runs.get(run_id)).and_then(|run| run.terminated_at);
    let Some(terminated_at) = terminated_at else {
        return;
    };
    let delay = terminated_at.elapsed();
    let is_in_time = delay <= ABORT_TIMEOUT || !sim.is_undisrupted_since(terminated_at);
    require!(
        sim,
        OperatorCallIsBounded,
        is_in_time,
        "an attempt of {run_id} ran for {delay:?} after `terminate`"
    );
}

pub fn check_response(process: &Process, request: &Request, started_at: Instant) {
    let (sim, config) = (&process.sim, &process.sim.config);
    let entry_count =
        (process.database.lock_log().runs.get(&request.run_id)).map(|run| run.history.len());
    let is_durable = match &request.response {
        Response::Applied(receipt) => entry_count > Some(receipt.step as usize),
        Response::Started(_) => entry_count.is_some(),
        _ => true,
    };
    require!(
        sim,
        ResponseMatchesHistory,
        is_durable,
        "{request:?} was acknowledged before its commit"
    );

    let is_admin = matches!(
        request.command,
        Command::Terminate | Command::Retry | Command::Resolve { .. }
    );
    let round_trip_ms = 2 * (config.max_latency_ms + config.client_latency_ms);
    let timeout =
        Duration::from_millis(OPERATOR_TIMEOUT_MS + MAX_OPERATOR_ROUND_TRIPS * round_trip_ms);
    // The write reservation of a process that has exited delays other writers until it expires.
    if is_admin && sim.is_undisrupted_since(started_at - timeout) {
        let elapsed = started_at.elapsed();
        require!(
            sim,
            OperatorCallIsBounded,
            elapsed <= timeout,
            "{request:?} took {elapsed:?}, over {timeout:?}"
        );
        if config.has_scenario(Scenario::BusyRun)
            && !process.is_worker()
            && matches!(request.response, Response::Done)
        {
            sim.count_situation("operator: terminated a busy run from a slow client");
        }
    }
}
