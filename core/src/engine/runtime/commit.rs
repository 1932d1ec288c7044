//! Commits one change, and finds out what became of it if the store gives no answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::EngineContext;
use super::supervisor::report_safely;
use super::telemetry;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::Checkpoint;
use crate::engine::format::invocation::{AttemptId, ItemStatus};
use crate::engine::transaction::output::AttemptIds;
use crate::store::{Change, CommitOutcome, Direction, HistoryRange, Store, StoreError};

/// A change of this size is slow to write, so it is not batched with ordinary ones.
const SLOW_CHANGE_BYTES: usize = 1 << 20;

pub(super) enum CommitStatus {
    Committed,
    /// It was found in the store after an ambiguous commit. Others may have written since.
    Recovered,
    /// The run or the lease has changed. Nothing was written.
    Conflict,
}

/// Exponential delays between calls to a store that fails, from 10 ms to 2.5 s.
#[derive(Default)]
pub(super) struct Backoff {
    exponent: u32,
}

impl Backoff {
    pub fn next_delay_ms(&mut self) -> u64 {
        self.exponent = (self.exponent + 1).min(9);
        5 << self.exponent
    }
}

/// Submits `change` until its outcome is known, however long that takes. After an error nothing was
/// written. If it is recovered, `claimed` keeps only the attempts that the store still has as claimed.
pub(super) async fn commit_change(
    context: &EngineContext,
    mut change: Arc<Change>,
    claimed: &mut AttemptIds,
    has_failed_before: bool,
) -> Result<CommitStatus, Error> {
    let (started, mut backoff, mut is_ambiguous) = (Instant::now(), Backoff::default(), false);
    let is_slow = has_failed_before || change.byte_count() >= SLOW_CHANGE_BYTES;
    loop {
        let committer = if is_slow || is_ambiguous {
            &context.slow_committer
        } else {
            &context.committer
        };
        let outcome = committer.commit(change.clone()).await;
        if let (Ok(CommitOutcome::Fenced), Some(worker), Some(worker_id)) =
            (&outcome, &context.worker, change.fence)
        {
            worker.lease.mark_lost(worker_id);
        }
        let error = match outcome {
            Ok(CommitOutcome::Committed) => {
                report_safely(|| telemetry::record_commit(started.elapsed()));
                return Ok(CommitStatus::Committed);
            }
            Err(error @ Error::Store(StoreError::Unavailable(_))) => error,
            outcome if !is_ambiguous => return outcome.map(|_| CommitStatus::Conflict),
            // This submission wrote nothing, but an earlier one may have.
            outcome => match (
                was_committed(&*context.store, &change, claimed).await,
                outcome,
            ) {
                (Ok(true), _) => return Ok(CommitStatus::Recovered),
                // Nothing rules out that the earlier submission is still in progress.
                (Ok(false), Err(error)) if affects_every_write(&error) || is_timeout(&error) => {
                    error
                }
                (Ok(false), outcome) => return outcome.map(|_| CommitStatus::Conflict),
                (Err(error), _) => error,
            },
        };
        report_safely(
            || tracing::warn!(run = &*change.runs[0].id, %error, "a commit got no answer; trying again"),
        );
        is_ambiguous = true;
        // A guard that fails now may pass later, so its conflict would not rule out a late commit.
        if !change.queue_guards.is_empty() {
            Arc::make_mut(&mut change).queue_guards.clear();
        }
        tokio::time::sleep(Duration::from_millis(backoff.next_delay_ms())).await;
    }
}

/// Looks for the claims or the entries of `change`. A change that has neither is safe to compute again.
async fn was_committed(
    store: &dyn Store,
    change: &Change,
    claimed: &mut AttemptIds,
) -> Result<bool, Error> {
    let write = &change.runs[0];
    let row = store
        .load_run(&write.id)
        .await?
        .filter(|row| row.number == write.number);
    let checkpoint = row
        .and_then(|row| Checkpoint::unpack(&row.checkpoint).ok())
        .unwrap_or_default();
    let own_claim = change.fence.map(ItemStatus::Claimed);
    let is_claimed = |&id: &AttemptId| {
        let mut items = checkpoint.items();
        items.any(|(invocation, item)| {
            AttemptId::new(invocation, item) == id && Some(&item.status) == own_claim.as_ref()
        })
    };
    let mut is_found = claimed.iter().any(is_claimed);
    if let Some(first) = write.history.first().filter(|_| !is_found) {
        let range = HistoryRange {
            start_seq: first.seq,
            direction: Direction::Forward,
            limit: write.history.len() as u32,
        };
        is_found = store.load_history(write.number, range).await? == write.history;
    }
    if is_found {
        claimed.retain(|id| is_claimed(id));
    }
    Ok(is_found)
}

/// Whether the cause lies in the store, and not in the change.
pub(super) fn affects_every_write(error: &Error) -> bool {
    use StoreError::{Denied, Full, ReadOnly};
    matches!(error, Error::Store(Full | ReadOnly(_) | Denied(_)))
}

/// A submission may time out because it waits for the locks of an earlier one.
fn is_timeout(error: &Error) -> bool {
    matches!(error, Error::Store(StoreError::TimedOut(_)))
}
