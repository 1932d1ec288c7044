//! The attempts of one run that are running in this process.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::task::coop::unconstrained;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tracing::{Instrument, Span};

use super::attempt::Attempt;
use super::context::EngineContext;
use super::frame_writer::{FinalFrames, run_frame_write_loop};
use super::queue::QueuePermit;
use super::supervisor::report_safely;
use super::telemetry::{self, EffectLabels};
use super::worker::Worker;
use crate::engine::config::policy::is_repeatable;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::format::history::StoredCrash;
use crate::engine::format::invocation::AttemptId;
use crate::engine::run::LoadedRun;
use crate::engine::transaction::input::AttemptCompletion;
use crate::lock::lock;
use crate::machine::CancelReason;
use crate::machine::io::Host;
use crate::machine::table::{EffectId, EffectKind};
use crate::store::{Status, WorkerId};

/// Dropping it aborts them all.
#[derive(Default)]
pub(super) struct AttemptSet {
    tasks: JoinSet<AttemptResult>,
    running: Vec<RunningAttempt>,
    pub final_frames: FinalFrames,
}

struct RunningAttempt {
    attempt: Arc<Attempt>,
    task: AbortHandle,
    /// The lease that claimed it.
    worker_id: WorkerId,
}

/// Code that outlives the attempt's task, such as a blocking one, can then see that it should stop.
impl Drop for RunningAttempt {
    fn drop(&mut self) {
        self.attempt.cancellation.cancel(CancelReason::Ended);
    }
}

impl AttemptSet {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn contains(&self, id: AttemptId) -> bool {
        self.running.iter().any(|running| running.attempt.id == id)
    }

    /// Runs `attempt`, which was claimed under the lease `worker_id`, if that lease is still valid.
    pub fn spawn(
        &mut self,
        context: Arc<EngineContext>,
        attempt: Arc<Attempt>,
        worker_id: WorkerId,
        mut permit: Option<QueuePermit>,
    ) {
        let task_attempt = attempt.clone();
        let task = self.tasks.spawn(async move {
            // What an attempt may never wait for is boxed, since the task is copied on each spawn.
            let lease = context.worker.as_ref().map(|worker| &worker.lease);
            if permit.is_some() || !lease.is_some_and(|lease| lease.is_valid_now(worker_id)) {
                let wait = wait_for_start(&context, &task_attempt, worker_id, permit.as_mut());
                if let Err(result) = Box::pin(wait).await {
                    return result;
                }
            }
            let span = open_span(&task_attempt);
            *lock(&task_attempt.start) = Some((context.store.now(), span.clone()));
            let writes = async { Box::pin(run_write_loops(&context, &task_attempt, worker_id)).await };
            tokio::select! {
                biased;
                result = context.environment.run_attempt(task_attempt.clone()).instrument(span) => result,
                never = unconstrained(writes) => never,
            }
        });
        self.running.push(RunningAttempt {
            attempt,
            task,
            worker_id,
        });
    }

    /// Tells each attempt that should stop why, and aborts the harmless ones that `run` no longer
    /// waits for. One that has side effects may run to its end, unless the run is terminated.
    pub fn cancel_unwanted(
        &self,
        context: &EngineContext,
        run: &LoadedRun,
        effects_pending_cancel: &[EffectId],
    ) {
        let is_draining = context.worker.as_ref().is_some_and(Worker::is_draining);
        for RunningAttempt { attempt, task, .. } in &self.running {
            let (id, row, checkpoint) = (attempt.id, attempt.row, &run.checkpoint);
            let item = checkpoint.items().find_map(|(invocation, item)| {
                ((invocation.id, item.index) == (id.invocation_id, id.item_index)).then_some(item)
            });
            let is_aborted = item.is_none() && row.kind != EffectKind::SideEffecting;
            let is_claimed = item
                .is_some_and(|item| item.is_claimed() && item.attempt_count == id.attempt_number);
            // The `sagas` check relies on the outcomes of compensated and compensating effects.
            let is_in_saga = row.undo.is_some()
                || attempt.definition.effects[attempt.effect]
                    .enclosing_undo_state
                    .is_some();
            let is_exit_waiting =
                checkpoint.is_abandoned || effects_pending_cancel.contains(&attempt.effect);

            let reason = if run.metadata.status == Status::Terminated {
                attempt.notify_terminated();
                CancelReason::Terminated
            } else if is_aborted || is_exit_waiting && !is_in_saga {
                CancelReason::Exit
            } else if !is_repeatable(row) || attempt.is_unrepeatable.load(Ordering::Relaxed) {
                // No other attempt could finish its work, so stopping would only leave it in doubt.
                continue;
            } else if !is_claimed {
                CancelReason::LeaseLost
            } else if is_draining {
                CancelReason::Shutdown
            } else {
                continue;
            };
            attempt.cancellation.cancel(reason);
            if is_aborted {
                task.abort();
            }
        }
    }

    /// `None` at once if no attempt is running.
    pub async fn wait_for_completion(
        &mut self,
        context: &EngineContext,
    ) -> Option<AttemptCompletion> {
        let joined = self.tasks.join_next_with_id().await?;
        self.complete(joined, context)
    }

    pub fn try_take_completion(&mut self, context: &EngineContext) -> Option<AttemptCompletion> {
        let joined = self.tasks.try_join_next_with_id()?;
        self.complete(joined, context)
    }

    /// The effect's future has been dropped by now, so usage that it recorded in `Drop` is included.
    fn complete(
        &mut self,
        joined: Result<(Id, AttemptResult), JoinError>,
        context: &EngineContext,
    ) -> Option<AttemptCompletion> {
        let has_panicked = joined.as_ref().is_err_and(JoinError::is_panic);
        let (task_id, result) = joined.unwrap_or_else(|error| match error.is_cancelled() {
            true => (error.id(), AttemptResult::Cancelled),
            false => (error.id(), AttemptResult::Crashed),
        });
        let index = self
            .running
            .iter()
            .position(|running| running.task.id() == task_id)?;
        let RunningAttempt {
            attempt, worker_id, ..
        } = &self.running.swap_remove(index);
        self.final_frames.collect_from(context, attempt, *worker_id);
        let now = context.store.now();
        let (started_at, span) = lock(&attempt.start)
            .take()
            .unwrap_or_else(|| (now, Span::none()));
        let mut stats = attempt.take_stats();
        stats.duration_ms = now.saturating_sub(started_at);
        stats.crash = has_panicked.then_some(StoredCrash::Panicked);
        report_safely(|| {
            telemetry::record_attempt(get_labels(attempt), &{ span }, &result, &stats)
        });
        Some(AttemptCompletion {
            id: attempt.id,
            effect_name: attempt.row.name.into(),
            result,
            stats,
            reserved_token_count: attempt.usage_reserver.stored_token_count(),
            heartbeat: attempt.heartbeats.get_recorded(),
        })
    }
}

/// Stores the attempt's heartbeats and stream frames while it runs.
async fn run_write_loops(context: &EngineContext, attempt: &Attempt, worker_id: WorkerId) -> ! {
    let heartbeat_interval = context.environment.heartbeat_interval();
    tokio::select! {
        biased;
        never = attempt.heartbeats.run_write_loop(heartbeat_interval) => never,
        never = run_frame_write_loop(context, attempt, worker_id) => never,
    }
}

/// Fails with the attempt's result if it must not start.
async fn wait_for_start(
    context: &EngineContext,
    attempt: &Attempt,
    worker_id: WorkerId,
    permit: Option<&mut QueuePermit>,
) -> Result<(), AttemptResult> {
    tokio::select! {
        biased;
        may_start = wait_until_startable(context, worker_id, permit) => may_start.ok_or(AttemptResult::Crashed),
        () = attempt.wait_until_terminated() => Err(AttemptResult::Terminated),
    }
}

/// Waits until the lease is known to be valid and the queue's rates allow a start. Returns false if
/// the lease is lost.
async fn wait_until_startable(
    context: &EngineContext,
    worker_id: WorkerId,
    mut permit: Option<&mut QueuePermit>,
) -> bool {
    let (store, Some(worker)) = (&context.store, &context.worker) else {
        return false;
    };
    while worker.lease.is_valid(worker_id).await {
        let Some(permit) = &mut permit else {
            return true;
        };
        let Some(slot) = permit.find_missed_slot(store.now()) else {
            permit.mark_started();
            return true;
        };
        let requested_at = store.now();
        match store.reserve_rate(&slot.name, slot.rate).await {
            Ok(delay_ms) => {
                tokio::time::sleep(std::time::Duration::from_millis(delay_ms)).await;
                // The earliest time that the slot can have, so a late response or wake-up is a miss.
                slot.reschedule(requested_at.saturating_add(delay_ms));
            }
            Err(_) => context.sleep_until_next_poll().await,
        }
    }
    false
}

fn get_labels(attempt: &Attempt) -> EffectLabels {
    EffectLabels {
        workflow: attempt.definition.table.name,
        effect: attempt.row.name,
    }
}

fn open_span(attempt: &Attempt) -> Span {
    let mut span = Span::none();
    report_safely(|| {
        let (labels, get_key) = (get_labels(attempt), || attempt.key().to_owned());
        span = telemetry::open_attempt_span(
            labels,
            attempt.run_id(),
            attempt.item_index(),
            attempt.attempt(),
            get_key,
        );
    });
    span
}
