//! The frames of one attempt that the store has not confirmed.

use std::sync::Mutex;

use tokio::sync::Notify;

use crate::engine::format::stream::{CallRef, Delta, OmissionReason, Retraction, StoredFrame};
use crate::lock::lock;
use crate::store::{FrameBatch, Millis};

/// The most content that one attempt streams. It also bounds the buffer while the store fails.
const MAX_STREAM_BYTES: usize = 8 << 20;
/// What a frame adds to its content, approximately.
const FRAME_OVERHEAD_BYTES: usize = 32;

pub(crate) struct FrameBuffer {
    is_retry: bool,
    /// `None` until the attempt streams.
    state: Mutex<Option<Box<BufferState>>>,
    pub(super) changed: Notify,
}

#[derive(Default)]
pub(super) struct BufferState {
    pub pending: Vec<PendingFrame>,
    pub unconfirmed: Vec<FrameBatch>,
    pub batch_count: u64,
    /// By when the attempt will have ended. Set with its first batch.
    pub deadline: Option<Millis>,
    call_count: u32,
    byte_count: usize,
}

pub(super) struct PendingFrame {
    pub frame: StoredFrame,
    pub is_encrypted: bool,
}

impl FrameBuffer {
    pub(super) fn new(attempt_number: u32) -> Self {
        Self {
            is_retry: attempt_number > 1,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    #[cfg_attr(not(feature = "llm"), allow(dead_code, reason = "for model calls"))]
    pub fn allocate_call_id(&self) -> u32 {
        self.update(|state| {
            state.call_count += 1;
            state.call_count
        })
    }

    /// `is_private` encrypts content. The boundaries of a call are never encrypted.
    pub fn push(&self, call: Option<CallRef>, delta: Delta, is_private: bool) {
        let content_bytes = measure_content(&delta);
        self.update(|state| match content_bytes {
            None => state.append(call, delta, false),
            Some(_) if state.byte_count > MAX_STREAM_BYTES => {}
            Some(content_bytes) => {
                state.byte_count += content_bytes + FRAME_OVERHEAD_BYTES;
                match state.byte_count > MAX_STREAM_BYTES {
                    true => state.append(call, Delta::Omitted(OmissionReason::SizeLimit), false),
                    false => state.append(call, delta, is_private),
                }
            }
        });
        self.changed.notify_one();
    }

    /// `None` if the attempt has not streamed.
    pub(super) fn with_state<T>(&self, visit: impl FnOnce(&mut BufferState) -> T) -> Option<T> {
        lock(&self.state).as_deref_mut().map(visit)
    }

    fn update<T>(&self, update: impl FnOnce(&mut BufferState) -> T) -> T {
        update(lock(&self.state).get_or_insert_with(|| {
            let mut state = Box::<BufferState>::default();
            if self.is_retry {
                state.append(None, Delta::Retract(Retraction::EarlierAttempts), false);
            }
            state
        }))
    }
}

impl BufferState {
    /// Joins adjacent chunks of one call.
    fn append(&mut self, call: Option<CallRef>, delta: Delta, is_encrypted: bool) {
        let last = (self.pending.last_mut())
            .filter(|last| last.frame.0 == call && last.is_encrypted == is_encrypted);
        match (last.map(|last| &mut last.frame.1), delta) {
            (Some(Delta::Text(text)), Delta::Text(chunk))
            | (Some(Delta::Reasoning(text)), Delta::Reasoning(chunk)) => text.push_str(&chunk),
            (_, delta) => self.pending.push(PendingFrame {
                frame: StoredFrame(call, delta),
                is_encrypted,
            }),
        }
    }
}

/// `None` if `delta` has no content.
fn measure_content(delta: &Delta) -> Option<usize> {
    match delta {
        Delta::Text(text) | Delta::Reasoning(text) | Delta::Progress(text) => Some(text.len()),
        Delta::ToolCall {
            id,
            name,
            arguments,
        } => Some(id.len() + name.len() + arguments.len()),
        Delta::PartialValue(value) => Some(value.to_string().len()),
        Delta::Begin | Delta::Omitted(_) | Delta::Retract(_) | Delta::End(_) => None,
    }
}
