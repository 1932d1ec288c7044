//! A frame as readers get it, and its position in the stream.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::data::Keyring;
use crate::engine::error::Error;
use crate::engine::format::stream::{
    CallRef, Delta, OmissionReason, Retraction, StoredBatch, StoredFrame, compute_associated_data,
};
use crate::store::RunNumber;

/// One event of a run's stream, with the attempt and the call that it belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StreamFrame {
    /// Resumes the stream after this frame.
    pub cursor: StreamCursor,
    /// The run that is read, or one of its descendants.
    pub run_id: String,
    /// The effect's name.
    pub effect: String,
    /// The effect's idempotency key, which all of its attempts share.
    pub effect_key: String,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The model call's number within the attempt, from 1. Calls may be concurrent.
    pub call_id: Option<u32>,
    /// The index that the reply will have in its conversation, if the call is a turn of one.
    pub message_index: Option<usize>,
    /// What happened.
    #[serde(flatten)]
    pub delta: Delta,
}

impl StreamFrame {
    pub(super) fn new(
        batch: &StoredBatch,
        call: Option<CallRef>,
        delta: Delta,
        cursor: StreamCursor,
    ) -> Self {
        Self {
            cursor,
            run_id: batch.run_id.clone(),
            effect: batch.effect_name.clone(),
            effect_key: batch.effect_key.clone(),
            attempt: batch.attempt_id.attempt_number,
            call_id: call.map(|call| call.id),
            message_index: call.and_then(|call| call.message_index),
            delta,
        }
    }

    /// Whether `other` belongs to the same model call.
    #[must_use]
    pub fn is_same_call(&self, other: &Self) -> bool {
        self.call_id.is_some()
            && (&self.effect_key, self.attempt, self.call_id)
                == (&other.effect_key, other.attempt, other.call_id)
    }

    /// Whether this is a [`Delta::Retract`] that voids the frame `earlier`.
    #[must_use]
    pub fn retracts(&self, earlier: &Self) -> bool {
        match self.delta {
            Delta::Retract(Retraction::Call) => {
                self.is_same_call(earlier) && earlier.delta != Delta::Begin
            }
            Delta::Retract(Retraction::EarlierAttempts) => {
                self.effect_key == earlier.effect_key && self.attempt > earlier.attempt
            }
            _ => false,
        }
    }
}

/// The frames of `batch`, or one that says why they are omitted.
pub(super) fn decode_frames(
    batch: &StoredBatch,
    run_number: RunNumber,
    keys: Option<&Keyring>,
) -> Vec<StoredFrame> {
    let parse = |json: &[u8]| serde_json::from_slice(json).map_err(|_| OmissionReason::Unreadable);
    let frames = if batch.is_encrypted {
        let associated_data = compute_associated_data(run_number, batch.attempt_id);
        let json = keys.and_then(|keys| keys.open(associated_data, &batch.payload).ok());
        json.map_or(Err(OmissionReason::Encrypted), |json| parse(&json))
    } else {
        parse(&batch.payload)
    };
    frames.unwrap_or_else(|reason| vec![StoredFrame(batch.first_call, Delta::Omitted(reason))])
}

/// A position in a run's stream. Its text form is valid in any process, and in a URL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct StreamCursor {
    pub(super) batch_seq: u64,
    /// How many frames of that batch precede the position.
    pub(super) frame_count: usize,
}

impl fmt::Display for StreamCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.batch_seq, self.frame_count)
    }
}

impl FromStr for StreamCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (batch_seq, frame_count) = text.split_once('-')?;
            Some(Self {
                batch_seq: batch_seq.parse().ok()?,
                frame_count: frame_count.parse().ok()?,
            })
        };
        let reason = "is not the `cursor` of a frame, such as `1893456000000000-3`";
        parse().ok_or_else(|| Error::invalid("the stream cursor", reason))
    }
}

impl From<StreamCursor> for String {
    fn from(cursor: StreamCursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for StreamCursor {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
