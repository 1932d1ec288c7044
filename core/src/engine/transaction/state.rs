//! The working copy of a run during a transaction. Each other file adds one kind of input to it.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::command::StepResult;
use super::input::{PrefetchedRows, TransactionContext};
use super::output::StepSummaries;
use super::writes::WriteSet;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::{Error, Park};
use crate::engine::format::checkpoint::StopReason;
use crate::engine::format::history::{AttemptStats, HistoryRecord, StoredEntry};
use crate::engine::format::ids::LocalId;
use crate::engine::run::LoadedRun;
use crate::engine::time::millis_to_timestamp;
use crate::machine::Meta;
use crate::machine::table::{EffectId, StateId, TimerId};
use crate::store::{HistoryRow, Millis, Name, WorkerId};

/// After a load, IDs continue from the run's age in milliseconds, shifted left by this many bits.
const ID_COUNTER_BITS: u32 = 20;
/// About 70 years. It keeps IDs below the limit of a valid checkpoint.
const MAX_RUN_AGE_MS: u64 = 1 << 41;

/// The run's definition, usable while the transaction is borrowed mutably.
type DetachedDefinition<'a> = Cow<'a, Arc<WorkflowDefinition>>;

#[derive(Clone)]
pub(super) struct RunTransaction<'a> {
    pub context: TransactionContext<'a>,
    pub rows: &'a PrefetchedRows,
    /// This process's lease, if it is a worker for the run's version.
    pub worker_id: Option<WorkerId>,
    /// The run before the transaction. `None` if the transaction creates it.
    pub previous: Option<&'a LoadedRun>,
    pub run: LoadedRun,
    pub writes: WriteSet,
    pub steps: StepSummaries,
    /// The successes that have no entry yet, because a step may take them in this transaction.
    pub unrecorded_successes: SmallVec<(LocalId, AttemptStats), 1>,
    pub blocked: BlockedInputs,
    pub flags: ScheduleFlags,
}

/// Locates an open item in the checkpoint.
#[derive(Clone, Copy)]
pub(super) struct ItemPosition {
    pub invocation: usize,
    pub item: usize,
}

/// The inputs that wait for an effect's outcome, because they would exit its state.
#[derive(Clone, Default)]
pub(super) struct BlockedInputs {
    pub timers: Vec<TimerId>,
    /// The states that those timers would exit.
    pub timed_out_states: Vec<StateId>,
    /// The effects that a blocked input would cancel. Starting one could block it indefinitely.
    pub effects_pending_cancel: Vec<EffectId>,
}

#[derive(Clone, Default)]
pub(super) struct ScheduleFlags {
    /// Steps that are due were not taken, so an event must be held in order not to overtake them.
    pub has_overdue_steps: bool,
    pub needs_another_commit: bool,
    /// Set by `claim_attempts`. An attempt that is still due after that was denied a permit.
    pub claim_attempted: bool,
    /// Set if only another worker can decode the run's next step.
    pub handover_to: Option<WorkerId>,
    /// When to try again to start a child whose ID an earlier run still has.
    pub child_retry_at: Option<Millis>,
    pub starts_probe: bool,
    pub needs_worker_ids: bool,
}

impl<'a> RunTransaction<'a> {
    pub fn new(
        context: TransactionContext<'a>,
        rows: &'a PrefetchedRows,
        previous: Option<&'a LoadedRun>,
        run: LoadedRun,
    ) -> Self {
        Self {
            context,
            rows,
            worker_id: context.get_worker_id(&run.metadata.version),
            previous,
            run,
            writes: WriteSet::default(),
            steps: SmallVec::new(),
            unrecorded_successes: SmallVec::new(),
            blocked: BlockedInputs::default(),
            flags: ScheduleFlags::default(),
        }
    }

    pub fn is_owner(&self) -> bool {
        self.worker_id.is_some() && self.run.metadata.owner == self.worker_id
    }

    pub fn is_live_and_unparked(&self) -> bool {
        self.run.is_live() && self.run.checkpoint.stop_reason.is_none()
    }

    /// The run's definition, if the run may take a step and this build can compute it.
    pub fn get_runnable_definition(&self) -> Option<DetachedDefinition<'a>> {
        let is_runnable = self.is_live_and_unparked()
            && self.run.snapshot.decoded.is_ok()
            && !self.flags.has_overdue_steps;
        let definition = self.run.definition.as_ref().filter(|_| is_runnable)?;
        Some(self.detach_definition(definition))
    }

    /// Avoids a clone where it can, because every thread contends for that reference count.
    pub fn detach_definition(
        &self,
        definition: &Arc<WorkflowDefinition>,
    ) -> DetachedDefinition<'a> {
        match self
            .previous
            .and_then(|previous| previous.definition.as_ref())
        {
            Some(previous) if Arc::ptr_eq(previous, definition) => Cow::Borrowed(previous),
            _ => Cow::Owned(definition.clone()),
        }
    }

    /// Whether the effects of `state` wait for the run's delayed start.
    pub fn is_start_delayed(&self, state: &str) -> bool {
        let checkpoint = &self.run.checkpoint;
        checkpoint.start_delay.is_some_and(|delay| {
            let mut visits = checkpoint.visits.iter();
            delay.starts_at > self.context.now
                && visits.any(|visit| visit.state == state && visit.id <= delay.last_id)
        })
    }

    /// Whether the state of `effect` will be exited as soon as no effect blocks that.
    pub fn is_exit_waiting(&self, effect: EffectId) -> bool {
        self.run.checkpoint.is_abandoned || self.blocked.effects_pending_cancel.contains(&effect)
    }

    pub fn build_meta(&self, attempts: u32) -> Meta {
        Meta {
            now: millis_to_timestamp(self.context.now),
            attempts,
            usage: self.run.checkpoint.usage,
            ..Meta::default()
        }
    }

    /// Tokens and idempotency keys derive from these IDs, so none may repeat even after a restore
    /// from a backup. The first ID after a load therefore skips ahead by time and at random.
    pub fn allocate_id(&mut self) -> LocalId {
        let mut last_id = self.run.checkpoint.last_id;
        if std::mem::take(&mut self.run.may_be_restored) {
            let age_ms = self.context.now.saturating_sub(self.run.created_at);
            let offset = self
                .context
                .rng
                .generate_in_range(0..=1 << (ID_COUNTER_BITS - 1));
            last_id = last_id.max(age_ms.min(MAX_RUN_AGE_MS) << ID_COUNTER_BITS) + offset;
        }
        self.run.checkpoint.last_id = last_id + 1;
        last_id + 1
    }

    pub fn append_entry(&mut self, entry: StoredEntry) {
        let timestamp = self.context.now;
        self.append_record(&HistoryRecord { timestamp, entry });
    }

    pub fn append_record(&mut self, record: &HistoryRecord) {
        let checkpoint = &mut self.run.checkpoint;
        self.writes.history.push(HistoryRow {
            seq: checkpoint.entry_count,
            bytes: record.pack(self.run.number),
        });
        checkpoint.entry_count += 1;
        checkpoint.passive_entry_count = match record.entry {
            StoredEntry::Attempt { .. } | StoredEntry::Held(_) | StoredEntry::Refused { .. } => {
                checkpoint.passive_entry_count + 1
            }
            _ => 0,
        };
    }

    pub fn park(&mut self, reason: Park) {
        self.append_entry(StoredEntry::Parked(reason.clone()));
        let checkpoint = &mut self.run.checkpoint;
        checkpoint.stop_reason = Some(StopReason::Parked(reason));
        (checkpoint.catch_up, checkpoint.probe_count) = (None, None);
        checkpoint.is_resumed = false;
        checkpoint.declined_by.clear();
    }

    /// Parks the run because the step for the effect or timer `input` failed.
    pub fn park_on_error(&mut self, input: Name, result: Result<(), Error>) {
        if let Err(error) = result {
            let why = error.to_string();
            self.park(Park::StepFailed { input, why });
        }
    }

    /// The run as its last step left it.
    pub fn build_step_result(&self) -> StepResult {
        StepResult {
            run_number: self.run.number,
            seq: self.steps.last().map_or(0, |step| step.seq),
            visits: self.run.checkpoint.visits.clone(),
            snapshot: self.run.snapshot.decoded.clone().ok(),
            output: None,
        }
    }
}
