//! What is stored beside a checkpoint: inbox messages and deduplication records.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::encoding::pack;
use super::history::{StoredEvent, VersionNumbers};
use super::ids::LocalId;
use super::token::Token;
use super::usage::UsageCounts;
use super::visit::Visit;
use crate::store::{Attachments, Millis, RunNumber};

/// The longest time for which a [`WriteReservation`] holds up other writers.
pub(crate) const MAX_RESERVATION_MS: Millis = 10_000;

/// Identifies the item of its parent that a child run stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ParentRef {
    pub run_number: RunNumber,
    pub invocation_id: LocalId,
    pub item_index: u32,
}

/// A message in a run's inbox. Sending one never conflicts with a write to that run.
#[derive(Serialize, Deserialize)]
pub(crate) enum RunMessage {
    /// From a child that has ended.
    #[serde(rename = "Ended")]
    ChildEnded {
        parent: ParentRef,
        ended_at: Millis,
        /// The encoded `Outcome`.
        result: Bytes,
        /// The attachments that `result` refers to.
        attachment_ids: Vec<[u8; 32]>,
    },
    /// From a parent that no longer waits for this run.
    Abandoned,
    Reserved(WriteReservation),
    /// From a child: what it and its descendants have spent since its last such message.
    ChildUsage {
        parent_number: RunNumber,
        usage: UsageCounts,
    },
    /// Like `Abandoned`, but sent to all of a parent's children, and meant for those of one invocation.
    InvocationAbandoned {
        parent_number: RunNumber,
        invocation_id: LocalId,
    },
    /// From an application's transaction, which has also stored its key as held.
    Event(Box<EventMessage>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EventMessage {
    pub event: StoredEvent,
    /// The version whose types the event is encoded with.
    pub version: VersionNumbers,
    pub dedup_key: String,
    pub request_digest: u64,
    pub sent_at: Millis,
    pub token: Option<Token>,
    /// The last entry of the history that the sender saw.
    pub seen_seq: Option<u64>,
    /// They are stored when the message is consumed.
    pub attachments: Attachments,
}

/// Asks other processes not to write the run, so that a slow writer can win the race for its next
/// revision. It is advisory: the revision guard alone keeps writes correct.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct WriteReservation {
    /// Identifies the writer.
    pub nonce: u64,
    pub expires_at: Millis,
}

impl WriteReservation {
    /// An expiry too far in the future was computed before the clock was set back.
    pub fn is_active(self, now: Millis) -> bool {
        (now + 1..=now + 2 * MAX_RESERVATION_MS).contains(&self.expires_at)
    }
}

/// What is stored under a deduplication key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DedupRecord {
    pub request_digest: u64,
    pub outcome: DedupOutcome,
}

impl DedupRecord {
    /// The bytes that every encoded record of the same request starts with, and no other.
    pub fn pack_request_prefix(&self) -> Vec<u8> {
        let mut bytes = pack(&(self.request_digest, ()));
        bytes.pop();
        bytes
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum DedupOutcome {
    Applied {
        seq: u64,
        visits: Vec<Visit>,
        /// The encoded `Workflow::Output`, if the action returned one.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output: Option<Bytes>,
    },
    Held,
    Refused(String),
}
