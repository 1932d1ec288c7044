//! A run's history, for display and for replay. Only the replay needs the workflow's types.

use serde::Serialize;
use serde_json::Value;

use super::engine::Engine;
use crate::data::{DataError, to_json};
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::{Error, Park};
use crate::engine::format::history::{
    AttemptStats, EffectResults, HistoryRecord, HistorySnapshot, StoredAttemptResult, StoredCrash,
    StoredEntry, StoredEvent, StoredInput,
};
use crate::engine::format::ids::{LocalId, compute_idempotency_key};
use crate::engine::reader::RunReader;
use crate::engine::replay::Replay;
use crate::engine::run::LoadedRun;
use crate::engine::time::millis_to_timestamp;
use crate::machine::{ModelUsage, Timestamp, Usage};
use crate::store::{Direction, Name, RunId, RunNumber, Version};

/// One entry of a run's history. Values are JSON, with secrets redacted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its sequence number, counted from zero with no gaps.
    pub seq: u64,
    /// When it was computed, on the store's clock.
    pub at: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub what: Happened,
    /// The reason that an operator [gave for a retry](Engine::retry_with_reason).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_reason: Option<String>,
}

/// What an entry records. `key` is an effect's idempotency key, and `by` is whoever the sender or
/// operator said they were.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(
    missing_docs,
    reason = "the fields are explained above and by their variants"
)]
pub enum Happened {
    /// The machine took these edges, and ended in these leaves.
    Step {
        cause: Cause,
        edges: Vec<Name>,
        states: Vec<Name>,
    },
    /// An attempt ended, and no step took its outcome at once.
    Attempt {
        effect: Name,
        key: String,
        item: Option<u32>,
        end: AttemptEnd,
        spent: Spent,
    },
    /// An event was acknowledged, to be applied later.
    Held {
        event: Name,
        fields: Value,
        by: Option<String>,
    },
    /// An event that was held could not be applied.
    Refused {
        event: Name,
        why: String,
        by: Option<String>,
    },
    /// The run was parked.
    Parked { why: Park },
    /// An operator gave an effect in doubt its outcome.
    Resolved {
        effect: Name,
        key: String,
        outcome: Value,
        by: Option<String>,
    },
    /// An operator retried the run. With no `by`, a build that can decode it resumed it.
    Retried { by: Option<String> },
    /// An operator, or the run's parent, ended it.
    Terminated { why: String, by: Option<String> },
}

/// What triggered a step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variants")]
pub enum Cause {
    /// The run was started.
    Start,
    /// An outside event, with its sender and its deduplication key.
    Event {
        event: Name,
        fields: Value,
        by: Option<String>,
        key: Option<String>,
    },
    /// An effect's outcome: `{"ok": ..}`, `{"err": ..}` or `{"unknown": ..}`, or for a fan-out a
    /// list of them. `attempts` counts all that were made. `spent` is that of the attempt that
    /// succeeded, unless it has an entry of its own or an operator gave the outcome.
    Outcome {
        effect: Name,
        key: String,
        attempts: u32,
        outcome: Value,
        spent: Option<Spent>,
    },
    /// A timer.
    Timer { timer: Name },
    /// The run was migrated.
    Migration {
        from: Version,
        to: Version,
        by: Option<String>,
    },
    /// The run was made as a copy of another, as of that one's `step`.
    Fork {
        run: RunId,
        step: u64,
        by: Option<String>,
    },
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttemptEnd {
    /// Its value is in the step that takes it.
    Succeeded,
    /// With this outcome.
    Failed(Value),
    /// It ran past its timeout.
    TimedOut,
    /// It panicked or lost its worker. [`Spent::crash`] says which.
    Crashed,
    /// It was dropped because its state was exited, or it stopped when it was
    /// [cancelled](crate::Io::check_cancelled).
    Cancelled,
    /// What it returned could not be stored, for this reason.
    Unstorable(String),
    /// With this outcome, which no step takes because its state was exited.
    Unused(Value),
    /// It may have acted, and the run stopped waiting to find out. If its outcome still arrives,
    /// that follows as `Unused`.
    Abandoned,
}

/// The statistics of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Spent {
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// How long it ran.
    pub millis: u64,
    /// The model tokens that it counted.
    pub usage: Usage,
    /// The part of `usage` for which the model is known, with cached and reasoning tokens.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub usage_by_model: Vec<ModelUsage>,
    /// What it [noted](crate::Io::note).
    pub notes: Vec<(Name, String)>,
    /// Why it [crashed](AttemptEnd::Crashed), if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crash: Option<Crash>,
}

/// The cause of a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Crash {
    /// The effect's code panicked. The message is not stored, since it may hold a payload.
    Panicked,
    /// Its worker was killed or lost its lease, so its duration is unknown.
    WorkerLost {
        /// When the attempt began.
        started_at: Option<Timestamp>,
    },
}

/// A run's state as of one entry of its history.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
#[doc(alias = "RunStateAt")]
pub struct Frame {
    /// The last step up to that entry.
    pub step: u64,
    /// The active leaves.
    pub states: Vec<Name>,
    /// The workflow's enum.
    pub state: Value,
    /// The context.
    pub context: Value,
}

impl From<AttemptStats> for Spent {
    fn from(stats: AttemptStats) -> Self {
        Self {
            attempt: stats.attempt_number,
            millis: stats.duration_ms,
            usage: stats.usage,
            usage_by_model: stats.usage_by_model,
            notes: stats.notes,
            crash: stats.crash.map(|crash| match crash {
                StoredCrash::Panicked => Crash::Panicked,
                StoredCrash::WorkerLost(claimed_at) => Crash::WorkerLost {
                    started_at: claimed_at.map(millis_to_timestamp),
                },
            }),
        }
    }
}

/// An event's fields, without the variant name that its enum wraps them in.
pub(super) fn decode_event_fields(event: &StoredEvent) -> Result<Value, DataError> {
    let fields = to_json(&event.value)?
        .get_mut(&*event.name)
        .map(Value::take);
    Ok(fields.unwrap_or_else(|| Value::Object(serde_json::Map::new())))
}

/// Converts one run's stored records to public entries.
#[derive(Clone, Copy)]
pub(crate) struct EntryDecoder<'a> {
    pub run_id: &'a RunId,
    pub run_number: RunNumber,
    pub workflow: &'a Name,
}

impl<'a> EntryDecoder<'a> {
    pub fn for_run(run: &'a LoadedRun) -> Self {
        Self {
            run_id: &run.id,
            run_number: run.number,
            workflow: &run.metadata.version.workflow,
        }
    }

    pub fn decode(self, seq: u64, record: HistoryRecord) -> Result<HistoryEntry, DataError> {
        let mut retry_reason = None;
        let what = match record.entry {
            StoredEntry::Step(step) => Happened::Step {
                cause: self.decode_input(step.input, step.snapshot)?,
                edges: step.edges.0.into_vec(),
                states: step.states.0.into_vec(),
            },
            StoredEntry::Attempt {
                effect_name,
                invocation_id,
                item_index,
                result,
                stats,
            } => Happened::Attempt {
                effect: effect_name,
                key: self.compute_key(invocation_id, item_index),
                item: item_index,
                end: decode_attempt_result(result)?,
                spent: stats.into(),
            },
            StoredEntry::Held(event) => Happened::Held {
                fields: decode_event_fields(&event)?,
                event: event.name,
                by: event.sender.name,
            },
            StoredEntry::Refused {
                event_name,
                sender,
                reason,
            } => Happened::Refused {
                event: event_name,
                why: reason,
                by: sender.name,
            },
            StoredEntry::Parked(why) => Happened::Parked { why },
            StoredEntry::Resolved {
                effect_name,
                invocation_id,
                item_index,
                result,
                sender,
            } => Happened::Resolved {
                effect: effect_name,
                key: self.compute_key(invocation_id, item_index),
                outcome: to_json(&result)?,
                by: sender.name,
            },
            StoredEntry::Retried(sender) => Happened::Retried { by: sender.name },
            StoredEntry::RetriedWithReason { sender, reason } => {
                retry_reason = Some(reason);
                Happened::Retried { by: sender.name }
            }
            StoredEntry::Terminated { sender, reason } => Happened::Terminated {
                why: reason,
                by: sender.name,
            },
        };
        let at = millis_to_timestamp(record.timestamp);
        Ok(HistoryEntry {
            seq,
            at,
            what,
            retry_reason,
        })
    }

    fn decode_input(
        self,
        input: StoredInput,
        snapshot: Option<HistorySnapshot>,
    ) -> Result<Cause, DataError> {
        Ok(match input {
            StoredInput::Start => Cause::Start,
            StoredInput::Event(event) => Cause::Event {
                fields: decode_event_fields(&event)?,
                event: event.name,
                by: event.sender.name,
                key: event.sender.dedup_key,
            },
            StoredInput::Outcome {
                effect_name,
                invocation_id,
                attempt_count,
                results,
                stats,
            } => Cause::Outcome {
                effect: effect_name,
                key: self.compute_key(invocation_id, None),
                attempts: attempt_count,
                outcome: match results {
                    EffectResults::One(result) => to_json(&result)?,
                    EffectResults::Each(results) => results
                        .iter()
                        .map(|result| to_json(result))
                        .collect::<Result<_, _>>()?,
                },
                spent: stats.map(Spent::from),
            },
            StoredInput::Timer(timer) => Cause::Timer { timer },
            StoredInput::Migration { from, sender } => {
                let snapshot = snapshot.ok_or(DataError::Damaged)?;
                let build_version = |(graph, schema)| Version {
                    workflow: self.workflow.clone(),
                    graph,
                    schema,
                };
                Cause::Migration {
                    from: build_version(from),
                    to: build_version((snapshot.graph, snapshot.schema)),
                    by: sender.name,
                }
            }
            StoredInput::Fork {
                run_id,
                seq,
                sender,
            } => Cause::Fork {
                run: run_id,
                step: seq,
                by: sender.name,
            },
        })
    }

    fn compute_key(self, invocation_id: LocalId, item_index: Option<u32>) -> String {
        compute_idempotency_key(self.run_id, self.run_number, invocation_id, item_index)
    }
}

fn decode_attempt_result(result: StoredAttemptResult) -> Result<AttemptEnd, DataError> {
    Ok(match result {
        StoredAttemptResult::Succeeded => AttemptEnd::Succeeded,
        StoredAttemptResult::Failed(outcome) => AttemptEnd::Failed(to_json(&outcome)?),
        StoredAttemptResult::TimedOut => AttemptEnd::TimedOut,
        StoredAttemptResult::Crashed => AttemptEnd::Crashed,
        StoredAttemptResult::Cancelled => AttemptEnd::Cancelled,
        StoredAttemptResult::Abandoned => AttemptEnd::Abandoned,
        StoredAttemptResult::Unstorable(reason) => AttemptEnd::Unstorable(reason),
        StoredAttemptResult::Unused(outcome) => AttemptEnd::Unused(to_json(&outcome)?),
    })
}

pub(super) async fn read_entries(
    reader: &RunReader,
    run: &LoadedRun,
    start_seq: u64,
    direction: Direction,
    limit: u32,
) -> Result<Vec<HistoryEntry>, Error> {
    let records = reader
        .read_history(run, start_seq, direction, limit)
        .await?;
    let entries = records
        .into_iter()
        .map(|(seq, record)| EntryDecoder::for_run(run).decode(seq, record));
    Ok(entries.collect::<Result<_, _>>()?)
}

impl Engine {
    /// At most `limit` entries of a run's history, from the entry `from` on.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::Happened;
    ///
    /// async fn print_steps(engine: &Engine) -> Result<(), Error> {
    ///     for entry in engine.history("order-7", 0, 100).await? {
    ///         if let Happened::Step { states, .. } = entry.what {
    ///             println!("{}: {states:?}", entry.seq);
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such run.
    pub async fn history(
        &self,
        run: &str,
        from: u64,
        limit: u32,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let reader = &self.context.reader;
        read_entries(
            reader,
            &reader.find_run(run).await?,
            from,
            Direction::Forward,
            limit,
        )
        .await
    }

    /// At most `limit` entries up to and including `to`, newest first. `u64::MAX` is the latest.
    ///
    /// # Errors
    /// If there is no such run.
    #[doc(alias = "list_history_reverse")]
    pub async fn history_back(
        &self,
        run: &str,
        to: u64,
        limit: u32,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let reader = &self.context.reader;
        read_entries(
            reader,
            &reader.find_run(run).await?,
            to,
            Direction::Backward,
            limit,
        )
        .await
    }

    /// Replays a run's history through the registered code, and names the first step that differs.
    /// It runs no effect and writes nothing.
    ///
    /// ```
    /// async fn assert_deterministic(engine: &staterail::Engine) {
    ///     let replay = engine.replay("order-7").await.unwrap();
    ///     assert!(replay.agrees(), "{replay}");
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such run.
    pub async fn replay(&self, run: &str) -> Result<Replay, Error> {
        let reader = &self.context.reader;
        reader.replay_run(&reader.find_run(run).await?).await
    }

    /// A run as it was after the entry `seq` of its history.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn load_initial_context(engine: &Engine) -> Result<serde_json::Value, Error> {
    ///     Ok(engine.show_at("order-7", 0).await?.context)
    /// }
    /// ```
    ///
    /// # Errors
    /// If there is no such entry, or this build does not replay the steps before it.
    #[doc(alias = "describe_run_at")]
    pub async fn show_at(&self, run: &str, seq: u64) -> Result<Frame, Error> {
        let run = self.context.reader.find_run(run).await?;
        let position = self.context.reader.rebuild_position_at(&run, seq).await?;
        let (table, leaves) = (position.definition.table, position.snapshot.leaves());
        let mut json = to_json(
            &catch_user_panic(|| Ok(position.snapshot.encode()?))?
                .payload
                .bytes,
        )?;
        Ok(Frame {
            step: position.seq,
            states: leaves
                .iter()
                .map(|&leaf| table.states[leaf].name.into())
                .collect(),
            state: json["state"].take(),
            context: json["context"].take(),
        })
    }
}
