//! The values that Temporal stores or transmits. Histories contain them, so a change must keep
//! reading the old form.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use staterail::Timestamp;

/// The limit on a snapshot, an event or an outcome as JSON.
///
/// A payload over Temporal's limit of 2 MiB blocks its whole run. The remainder is for the
/// deduplication records, which share the input of continue-as-new with the snapshot.
pub const MAX_VALUE_BYTES: usize = 1 << 20;
/// The limit on a deduplication key as JSON.
pub const MAX_KEY_BYTES: usize = 128;
/// How many of the latest deduplication keys a run keeps.
pub const MAX_DEDUP_RECORDS: usize = 1_000;

/// Encodes `value`, or returns why it cannot be stored. `name` describes it in that message.
pub fn encode_value(name: &str, value: &impl Serialize, max_bytes: usize) -> Result<Value, String> {
    let value = serde_json::to_value(value)
        .map_err(|error| format!("cannot encode the {name}: {error}"))?;
    match value.to_string().len() {
        size if size > max_bytes => Err(format!(
            "the {name} takes {size} bytes as JSON, and the limit is {max_bytes}"
        )),
        _ => Ok(value),
    }
}

/// The input of the Temporal workflow: all that a run carries across continue-as-new.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunState {
    pub checkpoint: Checkpoint,
    pub parked: Option<Parked>,
    /// Oldest first. Temporal's own deduplication by Update ID ends at continue-as-new.
    pub dedup_records: VecDeque<DedupRecord>,
}

/// A snapshot, and what the Temporal workflow needs to know of it without decoding it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub snapshot: Value,
    /// The number of steps since the start.
    pub step: u64,
    pub pending_effect: Option<String>,
    pub next_deadline: Option<Timestamp>,
    pub has_ended: bool,
}

/// Why a run waits for the outcome of an effect from an operator, or from a late attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    /// The key that the attempt had.
    pub idempotency_key: String,
    /// A description for the operator.
    pub reason: String,
}

/// The current state of a run, with a snapshot of the type `S`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunView<S> {
    /// The snapshot after the latest step.
    pub snapshot: S,
    /// The number of that step.
    pub step: u64,
    /// Set while the run is parked.
    pub parked: Option<Parked>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DedupRecord {
    pub key: String,
    pub event_digest: String,
    pub step: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EventRequest {
    pub key: String,
    pub event: Value,
    pub event_digest: String,
    pub expected_step: Option<u64>,
}

/// The step that an event caused.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// The step's number.
    pub step: u64,
    /// Whether an earlier call with the same key caused it.
    pub repeated: bool,
}

/// A receipt, or the reason for a refusal. A refusal is a successful Update, so that the client can
/// retry every failed one.
pub type Reply = Result<Receipt, String>;

#[derive(Clone, Serialize, Deserialize)]
pub struct OutcomeReport {
    pub idempotency_key: String,
    pub outcome: Value,
}

#[derive(Serialize, Deserialize)]
pub struct AttemptRequest {
    pub snapshot: Value,
    pub effect_name: String,
    pub idempotency_key: String,
}

#[derive(Serialize, Deserialize)]
pub struct StepRequest {
    pub checkpoint: Checkpoint,
    pub input: StepInput,
    pub now: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub enum StepInput {
    Event(Value),
    Timer,
    /// The outcome of the pending effect, or `None` if its attempt ended without one.
    Outcome(Option<Value>),
}

/// The next checkpoint, or the reason why the input changed nothing.
pub type StepResult = Result<Checkpoint, String>;
