//! Replays a history through this build's code. No effect runs.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;

use super::definition::panic::catch_user_panic;
use super::definition::registry::WorkflowRegistry;
use super::definition::snapshot::{EncodedSnapshot, SharedSnapshot};
use super::definition::workflow::{StepInput, WorkflowDefinition};
use super::error::Error;
use super::format::history::{
    EffectResults, HistoryRecord, HistorySnapshot, StepRecord, StoredEntry, StoredInput,
};
use super::time::millis_to_timestamp;
use crate::data::{Digest, DigestMatch, DigestSearch, ErasedType};
use crate::machine::table::ROOT;
use crate::machine::{CountRule, Meta, Trace, Usage};
use crate::store::{Millis, Name, Version};

/// The report of a replay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[doc(alias = "ReplayReport")]
#[non_exhaustive]
pub struct Replay {
    /// The step that it began at. That is later than 0 if the history was pruned, or if the run was
    /// migrated from a version that this build no longer has.
    pub from: u64,
    /// How many steps were checked and agree.
    pub steps: u64,
    /// How it ended.
    pub verdict: Verdict,
}

/// The outcome of a replay: whether this build takes the recorded steps. A `step` is the sequence
/// number of an entry of the history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the fields are explained above")]
#[doc(alias = "ReplayOutcome")]
#[non_exhaustive]
pub enum Verdict {
    /// Every step gives the recorded result, and the last gives the checkpoint.
    Agrees,
    /// As `Agrees`, but from this step on some list is in another order. That is harmless if the
    /// list stands for a set.
    DiffersInOrder { step: u64 },
    /// This is the first step that has another result.
    Differs { step: u64, why: String },
    /// This build cannot tell, from this step on.
    CannotVerify { step: u64, why: String },
}

impl Replay {
    /// Whether the verdict is [`Verdict::Agrees`].
    #[must_use]
    pub fn agrees(&self) -> bool {
        self.verdict == Verdict::Agrees
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, steps, .. } = self;
        match &self.verdict {
            Verdict::Agrees if *from == 0 => write!(f, "all {steps} steps agree"),
            Verdict::Agrees => write!(f, "all {steps} steps from step {from} on agree"),
            Verdict::DiffersInOrder { step } => {
                write!(f, "step {step} differs only in the order of a list")
            }
            Verdict::Differs { step, why } => write!(f, "step {step} differs: {why}"),
            Verdict::CannotVerify { step, why } => {
                write!(f, "step {step} cannot be verified: {why}")
            }
        }
    }
}

/// A run after one replayed step.
pub(crate) struct ReplayPosition<'a> {
    pub definition: &'a Arc<WorkflowDefinition>,
    pub snapshot: SharedSnapshot,
    pub seq: u64,
    pub timestamp: Millis,
    pub usage: Usage,
    recorded_digest: Digest,
}

/// Replays records in order, from the first that holds a snapshot of a registered version.
pub(crate) struct Replayer<'a> {
    registry: &'a WorkflowRegistry,
    workflow: &'a Name,
    position: Option<ReplayPosition<'a>>,
    /// Set by the first record that does not agree. Later records are ignored.
    failure: Option<Verdict>,
    /// The verdict if no registered version follows the last unregistered one.
    unregistered: Option<Verdict>,
    first_seq: Option<u64>,
    step_count: u64,
    first_reordered_seq: Option<u64>,
    search: DigestSearch,
    /// Stored values that `search` learns from once a digest differs.
    samples: Vec<(Bytes, ErasedType)>,
    /// Reused for each step, to avoid allocations.
    trace: Trace,
}

/// One recorded step.
#[derive(Clone, Copy)]
struct RecordedStep<'a> {
    seq: u64,
    timestamp: Millis,
    record: &'a StepRecord,
}

impl<'a> Replayer<'a> {
    pub fn new(registry: &'a WorkflowRegistry, workflow: &'a Name) -> Self {
        Self {
            registry,
            workflow,
            position: None,
            failure: None,
            unregistered: None,
            first_seq: None,
            step_count: 0,
            first_reordered_seq: None,
            search: DigestSearch::default(),
            samples: Vec::new(),
            trace: Trace::default(),
        }
    }

    /// Adds a stored value that may show how the types of the build that wrote the history differ.
    pub fn add_sample(&mut self, bytes: &Bytes, value_type: ErasedType) {
        self.samples.push((bytes.clone(), value_type));
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn replay_record(&mut self, seq: u64, record: &HistoryRecord) {
        if let (StoredEntry::Step(step), None) = (&record.entry, &self.failure) {
            let step = RecordedStep {
                seq,
                timestamp: record.timestamp,
                record: step,
            };
            self.failure = self.replay_step(step).err();
        }
    }

    fn replay_step(&mut self, step: RecordedStep<'_>) -> Result<(), Verdict> {
        let next = match (self.position.take(), &step.record.snapshot) {
            (Some(position), _) if !step.is_migration() => Some((
                position.definition,
                self.verify_step(&position, position.definition, step)?,
            )),
            (position, Some(snapshot)) => self.enter_version(position, step, snapshot)?,
            (_, None) => None,
        };
        if let Some((definition, snapshot)) = next {
            self.position = Some(ReplayPosition {
                definition,
                snapshot,
                seq: step.seq,
                timestamp: step.timestamp,
                usage: step.record.usage,
                recorded_digest: step.record.digest,
            });
            self.first_seq.get_or_insert(step.seq);
            self.step_count += 1;
        }
        Ok(())
    }

    /// Continues under the version of a stored snapshot: by its migration from `position` if this
    /// build has that, and otherwise from the snapshot itself.
    fn enter_version(
        &mut self,
        position: Option<ReplayPosition<'_>>,
        step: RecordedStep<'_>,
        stored: &HistorySnapshot,
    ) -> Result<Option<(&'a Arc<WorkflowDefinition>, SharedSnapshot)>, Verdict> {
        let version = Version {
            workflow: self.workflow.clone(),
            graph: stored.graph,
            schema: stored.schema,
        };
        let Some(definition) = self.registry.get(&version) else {
            // A later migration may still lead to a registered version.
            if step.is_migration() || self.unregistered.is_none() {
                self.unregistered = Some(step.build_unverifiable(Error::unregistered(&version)));
            }
            return Ok(None);
        };
        let leads_here = |position: &ReplayPosition<'_>| {
            let migration = position.definition.outgoing_migration.as_ref();
            migration.is_some_and(|migration| migration.to == version)
        };
        self.add_sample(&stored.bytes, definition.snapshot_type);
        let snapshot = match position.filter(leads_here) {
            Some(position) => self.verify_step(&position, definition, step)?,
            None => definition
                .decode_lossless(&stored.bytes)
                .map_err(|error| step.build_unverifiable(error))?,
        };
        Ok(Some((definition, snapshot)))
    }

    /// Takes a recorded step, which leads to a snapshot of `definition`, and compares the result
    /// with the record.
    fn verify_step(
        &mut self,
        position: &ReplayPosition<'_>,
        definition: &WorkflowDefinition,
        step: RecordedStep<'_>,
    ) -> Result<SharedSnapshot, Verdict> {
        // A record does not say by which rule its `max` counters were reset.
        self.verify_step_by_rule(position, definition, step, CountRule::Loop)
            .or_else(|verdict| {
                self.verify_step_by_rule(position, definition, step, CountRule::Format2)
                    .map_err(|_| verdict)
            })
    }

    fn verify_step_by_rule(
        &mut self,
        position: &ReplayPosition<'_>,
        definition: &WorkflowDefinition,
        step: RecordedStep<'_>,
        count_rule: CountRule,
    ) -> Result<SharedSnapshot, Verdict> {
        let snapshot = step.apply_to(position, count_rule, &mut self.trace)?;
        let (table, recorded_edges) = (snapshot.table(), &step.record.edges.0);
        let edges = self.trace.edges.iter().map(|&edge| table.edges[edge].name);
        if !edges
            .clone()
            .eq(recorded_edges.iter().map(AsRef::<str>::as_ref))
        {
            let (recorded, actual) = (
                recorded_edges.join(", "),
                edges.collect::<Vec<_>>().join(", "),
            );
            return Err(
                step.build_difference(format!("it took [{recorded}], and now takes [{actual}]"))
            );
        }
        let encoded = catch_user_panic(|| Ok(snapshot.encode()?))
            .map_err(|error| step.build_difference(error))?;
        let (snapshot, digest_match) = match encoded.digest.compare(step.record.digest) {
            DigestMatch::Different
                if let Some(found) = self.find_recorded_snapshot(definition, step, &encoded) =>
            {
                found
            }
            digest_match => (encoded.snapshot, digest_match),
        };
        match digest_match {
            DigestMatch::Same => {}
            DigestMatch::OnlyOrder => _ = self.first_reordered_seq.get_or_insert(step.seq),
            DigestMatch::Different if step.is_migration() => {
                return Err(step.build_difference("the migration now gives other data"));
            }
            DigestMatch::Different => {
                let edges = recorded_edges.join(", ");
                return Err(
                    step.build_difference(format!("the same edges ({edges}) now give other data"))
                );
            }
        }
        Ok(snapshot)
    }

    /// Looks for the recorded digest among the encodings that compatible types give `encoded`. The
    /// snapshot that it returns has the IDs under which the run's blobs and logs are stored.
    fn find_recorded_snapshot(
        &mut self,
        definition: &WorkflowDefinition,
        step: RecordedStep<'_>,
        encoded: &EncodedSnapshot,
    ) -> Option<(SharedSnapshot, DigestMatch)> {
        match &step.record.input {
            StoredInput::Event(event) => self.add_sample(&event.value, definition.event_type),
            StoredInput::Outcome {
                effect_name,
                results,
                ..
            } => {
                let result = match results {
                    EffectResults::One(result) => Some(result),
                    EffectResults::Each(results) => results.first(),
                };
                if let Some((result, (effect, _))) = result.zip(definition.find_effect(effect_name))
                {
                    self.add_sample(result, definition.effects[effect].code.result_type());
                }
            }
            _ => {}
        }
        if let Some(stored) = &step.record.snapshot {
            self.add_sample(&stored.bytes, definition.snapshot_type);
        }
        for (bytes, value_type) in self.samples.drain(..) {
            self.search.learn(&bytes, value_type);
        }
        let (source, bytes) = (&encoded.source, &encoded.payload.bytes);
        let (bytes, digest_match) = self
            .search
            .find_encoding(source, bytes, step.record.digest)?;
        Some((definition.decode_lossy(&bytes).ok()?, digest_match))
    }

    /// The run after the last step, or else the report that says why that is unknown.
    pub fn into_position(mut self) -> Result<ReplayPosition<'a>, Replay> {
        self.position.take().ok_or_else(|| self.into_report(None))
    }

    /// `checkpoint_digest` is what the last step should have recorded.
    pub fn into_report(self, checkpoint_digest: Option<Digest>) -> Replay {
        let verdict = self.failure.unwrap_or_else(|| match self.position {
            None => self.unregistered.unwrap_or_else(|| Verdict::CannotVerify {
                step: 0,
                why: "the history holds no snapshot to start from".to_owned(),
            }),
            Some(position) if checkpoint_digest != Some(position.recorded_digest) => {
                Verdict::Differs {
                    step: position.seq,
                    why: "the checkpoint is not the snapshot that it recorded".to_owned(),
                }
            }
            Some(_) => self
                .first_reordered_seq
                .map_or(Verdict::Agrees, |step| Verdict::DiffersInOrder { step }),
        });
        Replay {
            from: self.first_seq.unwrap_or(0),
            steps: self.step_count,
            verdict,
        }
    }
}

impl RecordedStep<'_> {
    fn is_migration(self) -> bool {
        matches!(self.record.input, StoredInput::Migration { .. })
    }

    fn apply_to(
        self,
        position: &ReplayPosition<'_>,
        count_rule: CountRule,
        trace: &mut Trace,
    ) -> Result<SharedSnapshot, Verdict> {
        let (definition, table) = (position.definition, position.definition.table);
        let build_missing =
            |name: &str| self.build_difference(format!("there is no `{name}` any more"));
        let mut meta = Meta {
            now: millis_to_timestamp(self.timestamp),
            usage: self.record.usage,
            count_rule,
            ..Meta::default()
        };
        let input = match &self.record.input {
            StoredInput::Start | StoredInput::Fork { .. } => {
                return Err(self.build_difference("the run starts twice"));
            }
            StoredInput::Event(event) => {
                let find_scope =
                    |name: &Name| table.state_named(name).ok_or_else(|| build_missing(name));
                StepInput::Event(
                    &event.value,
                    self.record.scope.as_ref().map_or(Ok(ROOT), find_scope)?,
                )
            }
            StoredInput::Outcome {
                effect_name,
                attempt_count,
                results,
                ..
            } => {
                meta.attempts = *attempt_count;
                let effect = definition.find_effect(effect_name);
                StepInput::Outcome(effect.ok_or_else(|| build_missing(effect_name))?.0, results)
            }
            StoredInput::Timer(name) => {
                let timer = table.timers.iter().position(|timer| timer.name == name);
                StepInput::Timer(timer.ok_or_else(|| build_missing(name))?)
            }
            StoredInput::Migration { .. } => {
                let migration = definition.outgoing_migration.as_ref();
                let migrated = migration
                    .ok_or_else(|| build_missing("migration"))?
                    .migrate_snapshot(&position.snapshot, &meta)
                    .map_err(|reason| self.build_difference(reason))?;
                *trace = migrated.trace;
                return Ok(migrated.snapshot);
            }
        };
        definition
            .step(&*position.snapshot, input, &meta, trace)
            .map_err(|error| match error {
                Error::Data(_) => self.build_unverifiable(error),
                _ => self.build_difference(error),
            })
    }

    fn build_difference(self, reason: impl fmt::Display) -> Verdict {
        let (step, why) = (self.seq, reason.to_string());
        Verdict::Differs { step, why }
    }

    fn build_unverifiable(self, reason: impl fmt::Display) -> Verdict {
        let (step, why) = (self.seq, reason.to_string());
        Verdict::CannotVerify { step, why }
    }
}
