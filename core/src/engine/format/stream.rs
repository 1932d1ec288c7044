//! What an attempt streams, and how a batch of that is stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::invocation::AttemptId;
use crate::store::{AttachmentId, RunNumber};

/// The content of a [`StreamFrame`](crate::engine::StreamFrame).
///
/// A model call starts with `Begin`. It finishes with `End`, unless a retry retracts it first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delta {
    /// A model call has started.
    Begin,
    /// The next chunk of a plain-text reply.
    Text(String),
    /// The next chunk of reasoning.
    Reasoning(String),
    /// A whole tool call, not validated. It is sent once the reply is complete.
    ToolCall {
        /// Pairs the call with its result.
        id: String,
        /// The tool's name.
        name: String,
        /// The JSON text that the model wrote, or `{}` if the tool has a secret argument.
        arguments: String,
    },
    /// As much of a contract's value as has arrived, not validated. It replaces the previous one.
    PartialValue(Value),
    /// A text that the effect passed to [`Io::emit`](crate::Io::emit).
    Progress(String),
    /// Stands for content that this reader does not get.
    Omitted(OmissionReason),
    /// Content that was streamed earlier is void.
    Retract(Retraction),
    /// The call has ended. Content that was not retracted stays, even if it is incomplete.
    End(CallOutcome),
}

/// The content that a [`Delta::Retract`] voids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retraction {
    /// All of this call's so far: a repair, a fallback or a middleware replaces the reply.
    Call,
    /// All that has this `effect_key` and a lower `attempt`: the effect is being retried.
    EarlierAttempts,
}

/// How a model call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    /// It returned a value or a message.
    Completed,
    /// It returned an error.
    Failed,
    /// Its effect was cancelled or timed out, or its worker was lost.
    Interrupted,
}

/// Why a [`Delta::Omitted`] stands for content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OmissionReason {
    /// It is encrypted, and the reader does not decrypt or lacks the key.
    Encrypted,
    /// The attempt has streamed 8 MiB. The rest of its content is not stored.
    SizeLimit,
    /// This build cannot decode it.
    Unreadable,
}

/// Identifies a model call within its attempt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallRef {
    pub id: u32,
    /// Set if the call asks for the next message of a conversation.
    pub message_index: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredFrame(pub Option<CallRef>, pub Delta);

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBatch {
    pub run_id: String,
    pub effect_name: String,
    pub effect_key: String,
    pub attempt_id: AttemptId,
    /// The call of the first frame. In an encrypted batch, that of every frame.
    pub first_call: Option<CallRef>,
    pub is_encrypted: bool,
    /// A JSON list of [`StoredFrame`]s, or its ciphertext.
    pub payload: Bytes,
}

/// Binds a batch's ciphertext to its run and its attempt.
pub(crate) fn compute_associated_data(
    run_number: RunNumber,
    attempt_id: AttemptId,
) -> AttachmentId {
    let identity = super::encoding::pack(&("frames", run_number, attempt_id));
    AttachmentId(blake3::hash(&identity).into())
}
