//! Writes an attempt's frames in batches, under the lease that claimed it.
//!
//! The frames that remain when an attempt ends share the commit of its outcome, so a short attempt
//! causes no commit of its own.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::attempt::Attempt;
use super::context::EngineContext;
use super::frame_buffer::{BufferState, PendingFrame};
use crate::data::Keyring;
use crate::engine::error::Error;
use crate::engine::format::encoding::pack;
use crate::engine::format::ids::hash_root_id;
use crate::engine::format::stream::{
    Delta, OmissionReason, StoredBatch, StoredFrame, compute_associated_data,
};
use crate::engine::time::duration_to_millis;
use crate::machine::io::Host;
use crate::store::{Change, CommitOutcome, FrameBatch, Millis, WorkerId};

/// How many flush intervals a lone `Begin` waits for content. A model call commits its usage
/// reservation in between, which may take longer than one.
const BEGIN_INTERVAL_COUNT: u32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// The most that an attempt's timeout adds to the retention of its frames.
const MAX_ATTEMPT_DURATION: Duration = Duration::from_hours(24);
/// More than this is committed separately, so that it does not slow the outcome's commit.
const MAX_ATTACHED_BYTES: usize = 256 << 10;

pub(super) async fn run_frame_write_loop(
    context: &EngineContext,
    attempt: &Attempt,
    worker_id: WorkerId,
) -> ! {
    loop {
        attempt.frames.changed.notified().await;
        // Boxed, since most attempts stream nothing.
        Box::pin(flush_frames(context, attempt, worker_id)).await;
    }
}

async fn flush_frames(context: &EngineContext, attempt: &Attempt, worker_id: WorkerId) {
    let (frames, interval) = (&attempt.frames, context.environment.frame_flush_interval());
    if !interval.is_zero() {
        let is_lone_begin = |state: &mut BufferState| matches!(&state.pending[..], [only] if only.frame.1 == Delta::Begin);
        if frames.with_state(is_lone_begin) == Some(true) {
            _ = timeout(interval * BEGIN_INTERVAL_COUNT, frames.changed.notified()).await;
        }
        sleep(interval).await;
    }
    let batches = list_unconfirmed_batches(context, attempt);
    if batches.is_empty() {
        return;
    }
    match commit_frames(context, batches, worker_id).await {
        Ok(CommitOutcome::Fenced) => pending().await,
        Ok(_) => _ = frames.with_state(|state| state.unconfirmed.clear()),
        Err(_) => {
            frames.changed.notify_one();
            sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn commit_frames(
    context: &EngineContext,
    frames: Vec<FrameBatch>,
    worker_id: WorkerId,
) -> Result<CommitOutcome, Error> {
    let change = Arc::new(Change {
        fence: Some(worker_id),
        frames,
        ..Change::default()
    });
    let outcome = context.committer.commit(change.clone()).await;
    context.stream_watchers.handle_commit(&change.frames);
    outcome
}

/// Encodes the pending frames. The result may include batches whose commit is in flight, which the
/// store deduplicates.
fn list_unconfirmed_batches(context: &EngineContext, attempt: &Attempt) -> Vec<FrameBatch> {
    let batches = attempt.frames.with_state(|state| {
        let pending = std::mem::take(&mut state.pending);
        if context.stream_retention_ms == 0 {
            return Vec::new();
        }
        // One expiry for the whole attempt, so that no reader finds a call without its beginning.
        let now = context.store.now();
        let duration = attempt.settings().timeout.min(MAX_ATTEMPT_DURATION);
        let deadline = *(state.deadline).get_or_insert(now + duration_to_millis(duration));
        let expires_at = deadline
            .max(now)
            .saturating_add(context.stream_retention_ms);
        let share_batch = |first: &PendingFrame, second: &PendingFrame| {
            first.is_encrypted == second.is_encrypted
                && (!first.is_encrypted || first.frame.0 == second.frame.0)
        };
        for frames in pending.chunk_by(share_batch) {
            let batch = encode_batch(attempt, frames, state.batch_count, expires_at);
            state.unconfirmed.push(batch);
            state.batch_count += 1;
        }
        state.unconfirmed.clone()
    });
    batches.unwrap_or_default()
}

fn encode_batch(
    attempt: &Attempt,
    frames: &[PendingFrame],
    batch_index: u64,
    expires_at: Millis,
) -> FrameBatch {
    let (id, run_number) = (attempt.id, attempt.token.run_number());
    let first_call = frames[0].frame.0;
    let mut payload = encode_frames(frames.iter().map(|pending| &pending.frame));
    let mut key_label = None;
    if frames[0].is_encrypted {
        let associated_data = compute_associated_data(run_number, id);
        payload = match attempt.context.keys.seal(associated_data, &payload) {
            Ok(ciphertext) => {
                key_label = Some(Keyring::read_label(&ciphertext).to_vec());
                ciphertext
            }
            Err(_) => encode_frames([&StoredFrame(
                first_call,
                Delta::Omitted(OmissionReason::Encrypted),
            )]),
        };
    }
    let stored = StoredBatch {
        run_id: attempt.run_id().to_owned(),
        effect_name: attempt.row.name.to_owned(),
        effect_key: attempt.key().to_owned(),
        attempt_id: id,
        first_call,
        is_encrypted: key_label.is_some(),
        payload: payload.into(),
    };
    FrameBatch {
        run_number,
        root_id_hash: hash_root_id(attempt.run_id()),
        key: format!(
            "{}.{}.{}.{batch_index}",
            id.invocation_id, id.item_index, id.attempt_number
        ),
        expires_at,
        key_label,
        bytes: pack(&stored),
    }
}

fn encode_frames<'a>(frames: impl IntoIterator<Item = &'a StoredFrame>) -> Vec<u8> {
    serde_json::to_vec(&Vec::from_iter(frames)).expect("frames always encode")
}

/// The unconfirmed frames of a run's ended attempts, each with the lease that claimed it.
#[derive(Default)]
pub(super) struct FinalFrames(Vec<(WorkerId, Vec<FrameBatch>)>);

impl FinalFrames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn collect_from(
        &mut self,
        context: &EngineContext,
        attempt: &Attempt,
        worker_id: WorkerId,
    ) {
        let batches = list_unconfirmed_batches(context, attempt);
        if !batches.is_empty() {
            self.0.push((worker_id, batches));
        }
    }

    /// Copies into `change` the frames that have its fence, and keeps them in case it conflicts.
    /// The others get one commit of their own, whose failure is ignored.
    pub async fn attach_or_commit(
        &mut self,
        context: &EngineContext,
        mut change: Option<&mut Arc<Change>>,
    ) {
        let mut attached_bytes = 0;
        for (worker_id, batches) in std::mem::take(&mut self.0) {
            let byte_count: usize = batches.iter().map(|batch| batch.bytes.len()).sum();
            match &mut change {
                Some(change)
                    if change.fence == Some(worker_id)
                        && attached_bytes + byte_count <= MAX_ATTACHED_BYTES =>
                {
                    attached_bytes += byte_count;
                    Arc::make_mut(change).frames.extend_from_slice(&batches);
                    self.0.push((worker_id, batches));
                }
                _ => _ = commit_frames(context, batches, worker_id).await,
            }
        }
    }
}
