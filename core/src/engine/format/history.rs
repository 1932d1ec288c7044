//! The records of a run's history.
//!
//! There is one for each step, so they are compact: the common tags have one letter or none, and
//! times are relative to the run's creation.

use std::fmt;

use bytes::Bytes;
use serde::de::{self, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::encoding::{pack, serialize_trimmed, unpack};
use super::ids::LocalId;
use crate::data::{DataError, Digest};
use crate::engine::error::Park;
use crate::engine::random::extract_creation_time;
use crate::machine::{ModelUsage, Usage};
use crate::store::{Attachments, Millis, Name, RunId, RunNumber};

/// A workflow's `graph` and `schema` numbers.
pub(crate) type VersionNumbers = (u32, u32);

pub(crate) struct HistoryRecord {
    pub timestamp: Millis,
    pub entry: StoredEntry,
}

/// The stored layout of a [`HistoryRecord`]. A step has a position of its own, to avoid a tag.
#[derive(Deserialize)]
struct PackedRecord {
    offset_ms: i64,
    step: Option<StepRecord>,
    #[serde(default)]
    other: Option<StoredEntry>,
}

impl HistoryRecord {
    pub fn pack(&self, run_number: RunNumber) -> Vec<u8> {
        let created_at = extract_creation_time(run_number);
        let offset_ms = self.timestamp.wrapping_sub(created_at).cast_signed();
        match &self.entry {
            StoredEntry::Step(step) => pack(&(offset_ms, step)),
            other => pack(&(offset_ms, (), other)),
        }
    }

    pub fn unpack(bytes: &[u8], run_number: RunNumber) -> Result<Self, DataError> {
        let packed: PackedRecord = unpack(bytes)?;
        let timestamp = extract_creation_time(run_number).checked_add_signed(packed.offset_ms);
        let entry = packed.step.map(StoredEntry::Step).or(packed.other);
        let (timestamp, entry) = timestamp.zip(entry).ok_or(DataError::Damaged)?;
        Ok(Self { timestamp, entry })
    }

    pub fn has_snapshot(&self) -> bool {
        matches!(&self.entry, StoredEntry::Step(step) if step.snapshot.is_some())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredEntry {
    #[serde(skip)]
    Step(StepRecord),
    /// An attempt ended, and no step took its outcome in the same transaction.
    #[serde(rename = "a")]
    Attempt {
        effect_name: Name,
        invocation_id: LocalId,
        item_index: Option<u32>,
        result: StoredAttemptResult,
        stats: AttemptStats,
    },
    Held(StoredEvent),
    Refused {
        event_name: Name,
        sender: RequestMetadata,
        reason: String,
    },
    Parked(Park),
    Resolved {
        effect_name: Name,
        invocation_id: LocalId,
        item_index: Option<u32>,
        result: Bytes,
        sender: RequestMetadata,
    },
    Retried(RequestMetadata),
    RetriedWithReason {
        sender: RequestMetadata,
        reason: String,
    },
    Terminated {
        sender: RequestMetadata,
        reason: String,
    },
}

#[derive(Deserialize)]
pub(crate) struct StepRecord {
    pub input: StoredInput,
    pub edges: NameList,
    /// The active leaves after the step.
    pub states: NameList,
    /// The digest of the snapshot after the step.
    pub digest: Digest,
    /// The run's usage as the step's guards saw it.
    #[serde(default)]
    pub usage: Usage,
    /// The snapshot after the step: for the first, after a migration, and periodically.
    #[serde(default)]
    pub snapshot: Option<HistorySnapshot>,
    /// The state of the event's token, if that excluded a parallel region from the step.
    #[serde(default)]
    pub scope: Option<Name>,
    /// The input of a start, if `snapshot` does not equal it. A repeated start is compared with it.
    #[serde(default)]
    pub start_input: Option<Bytes>,
}

serialize_trimmed!(StepRecord { input, edges, states, digest; optional usage, snapshot, scope, start_input });

/// A list that usually has one name, and so is stored as text with one name on each line.
pub(crate) struct NameList(pub SmallVec<Name, 1>);

impl Serialize for NameList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [name] => serializer.serialize_str(name),
            names => serializer.serialize_str(&names.join("\n")),
        }
    }
}

impl<'de> Deserialize<'de> for NameList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let lines = <&str>::deserialize(deserializer)?.lines();
        Ok(Self(lines.map(|name| name.to_owned().into()).collect()))
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct HistorySnapshot {
    pub graph: u32,
    pub schema: u32,
    pub bytes: Bytes,
}

/// What triggered a step.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum StoredInput {
    Start,
    #[serde(rename = "e")]
    Event(StoredEvent),
    /// `stats` are those of the attempt that succeeded, unless it has an entry of its own.
    #[serde(rename = "")]
    Outcome {
        effect_name: Name,
        invocation_id: LocalId,
        attempt_count: u32,
        results: EffectResults,
        stats: Option<AttemptStats>,
    },
    #[serde(rename = "t")]
    Timer(Name),
    /// To the version of the step's snapshot.
    Migration {
        from: VersionNumbers,
        sender: RequestMetadata,
    },
    /// Replaces `Start`: the snapshot is that of the run `run_id` after its step `seq`.
    Fork {
        run_id: RunId,
        seq: u64,
        sender: RequestMetadata,
    },
}

/// Each element is an encoded `Outcome`.
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(crate) enum EffectResults {
    /// The outcome of an effect that runs once, or the doubt of a fan-out.
    One(Bytes),
    /// The outcome of each item of a fan-out.
    Each(Vec<Bytes>),
}

/// A derived implementation would decode an empty list as empty bytes.
impl<'de> Deserialize<'de> for EffectResults {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ResultsVisitor;
        impl<'de> de::Visitor<'de> for ResultsVisitor {
            type Value = EffectResults;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes, or a list of byte strings")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<EffectResults, E> {
                Ok(EffectResults::One(Bytes::copy_from_slice(bytes)))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<EffectResults, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(EffectResults::Each)
            }
        }
        deserializer.deserialize_any(ResultsVisitor)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredEvent {
    pub name: Name,
    /// An encoded value of the workflow's event enum.
    pub value: Bytes,
    pub sender: RequestMetadata,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestMetadata {
    /// The name that the sender gave with `by`.
    pub name: Option<String>,
    pub dedup_key: Option<String>,
    /// Makes the entry unique, so that a writer can recognize it after an ambiguous commit.
    pub nonce: u64,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct AttemptStats {
    /// Counted from 1.
    pub attempt_number: u32,
    #[serde(default)]
    pub duration_ms: Millis,
    #[serde(default)]
    pub usage: Usage,
    #[serde(default)]
    pub notes: Vec<(Name, String)>,
    /// The part of `usage` for which the model is known.
    #[serde(default)]
    pub usage_by_model: Vec<ModelUsage>,
    /// Set if the attempt crashed for a known cause.
    #[serde(default)]
    pub crash: Option<StoredCrash>,
    /// The secrets that `notes` refer to, until they are committed.
    #[serde(skip)]
    pub attachments: Attachments,
}

serialize_trimmed!(AttemptStats {
    attempt_number; optional duration_ms, usage, notes, usage_by_model, crash; skip attachments
});

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum StoredCrash {
    Panicked,
    /// With the time at which the attempt was claimed.
    WorkerLost(Option<Millis>),
}

impl AttemptStats {
    /// For an attempt of which only the number is known.
    pub fn new(attempt_number: u32) -> Self {
        Self {
            attempt_number,
            ..Self::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredAttemptResult {
    /// The value is in the entry of the step that takes it.
    #[serde(rename = "k")]
    Succeeded,
    /// With its encoded `Outcome`.
    Failed(Bytes),
    TimedOut,
    Crashed,
    Cancelled,
    Unstorable(String),
    /// With an encoded `Outcome` that no step takes, because the effect's state was exited.
    Unused(Bytes),
    /// The run stopped waiting for an attempt whose side effect may have happened.
    Abandoned,
}
