//! One step: computed on a copy of the snapshot, and then applied or discarded.

use bytes::Bytes;
use smallvec::SmallVec;

use super::fan_out::list_fan_out_items;
use super::output::StepSummary;
use super::state::RunTransaction;
use crate::data::Digest;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::{EncodedSnapshot, SharedSnapshot};
use crate::engine::definition::workflow::{StepInput, WorkflowDefinition};
use crate::engine::error::Error;
use crate::engine::format::history::{
    HistoryRecord, HistorySnapshot, NameList, StepRecord, StoredEntry, StoredInput,
};
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::EffectInvocation;
use crate::engine::format::visit::{Visit, filter_leaves};
use crate::engine::run::StoredSnapshot;
use crate::machine::table::{EffectKind, ROOT, StateId, Table};
use crate::machine::{Progress, Trace};
use crate::store::Status;

/// The history keeps a snapshot once in this many entries, which bounds the cost of rebuilding one.
const SNAPSHOT_INTERVAL: u64 = 128;

/// A step that has been computed, and has changed nothing yet.
pub(super) struct PendingStep {
    pub snapshot: SharedSnapshot,
    pub trace: Trace,
    /// The state whose region an event was limited to, or [`ROOT`].
    pub scope: StateId,
    /// See [`StepRecord::start_input`].
    pub start_input: Option<Bytes>,
}

impl PendingStep {
    pub fn new(snapshot: SharedSnapshot, trace: Trace) -> Self {
        Self {
            snapshot,
            trace,
            scope: ROOT,
            start_input: None,
        }
    }
}

/// Whether the state of `invocation` cannot be exited until a step has taken its outcome.
pub(super) fn blocks_exit(definition: &WorkflowDefinition, invocation: &EffectInvocation) -> bool {
    let Some((effect, row)) = definition.find_effect(&invocation.effect_name) else {
        return false;
    };
    let has_stopped = invocation.is_cancelled && invocation.count_running_attempts() == 0;
    !invocation.unknown_edge_taken
        && !has_stopped
        && (definition.effects[effect].enclosing_undo_state.is_some()
            || row.kind == EffectKind::SideEffecting && invocation.may_have_acted())
}

impl RunTransaction<'_> {
    pub fn compute_step(&self, input: StepInput<'_>, attempts: u32) -> Result<PendingStep, Error> {
        let (definition, current) = (self.run.require_definition()?, self.run.snapshot.get()?);
        let mut trace = Trace::default();
        let snapshot =
            definition.step(&**current, input, &self.build_meta(attempts), &mut trace)?;
        let scope = match input {
            StepInput::Event(_, scope) => scope,
            StepInput::Outcome(..) | StepInput::Timer(_) => ROOT,
        };
        Ok(PendingStep {
            scope,
            ..PendingStep::new(snapshot, trace)
        })
    }

    /// Whether `step` has to wait for an effect other than `own_id`, whose outcome it takes.
    pub fn is_step_blocked(
        &mut self,
        definition: &WorkflowDefinition,
        step: &PendingStep,
        own_id: Option<LocalId>,
    ) -> bool {
        let is_blocked = self
            .find_blocking_effect(definition, step, own_id)
            .is_some();
        if is_blocked {
            self.blocked
                .effects_pending_cancel
                .extend(&step.trace.cancelled);
        }
        is_blocked
    }

    /// An invocation other than `own_id` that `step` would cancel, and that blocks the exit.
    pub fn find_blocking_effect(
        &self,
        definition: &WorkflowDefinition,
        step: &PendingStep,
        own_id: Option<LocalId>,
    ) -> Option<&EffectInvocation> {
        let cancelled = step.trace.cancelled.iter();
        let names = cancelled.map(|&effect| definition.table.effects[effect].name);
        self.run.checkpoint.invocations.iter().find(|invocation| {
            Some(invocation.id) != own_id
                && names.clone().any(|name| name == invocation.effect_name)
                && blocks_exit(definition, invocation)
        })
    }

    /// Makes `step` the run's next step. After an error the run is unchanged.
    pub fn apply_step(&mut self, step: PendingStep, input: StoredInput) -> Result<(), Error> {
        let definition = self.detach_definition(self.run.require_definition()?);
        let table = definition.table;

        // All that can fail comes first.
        let EncodedSnapshot {
            mut payload,
            snapshot,
            digest,
            ..
        } = catch_user_panic(|| Ok(step.snapshot.encode()?))?;
        let mut started = SmallVec::<_, 1>::new();
        for &effect in &step.trace.started {
            let items = list_fan_out_items(&definition, effect, &snapshot)?;
            for item in items.iter().flatten() {
                (payload.attachments.unverified).extend(&item.attachments.unverified);
            }
            started.push((effect, items));
        }
        self.rows.check_references(&payload.attachments)?;
        let status = match snapshot.progress() {
            Progress::Done => Status::Done,
            Progress::Failed => Status::Failed,
            Progress::Live | Progress::Stuck => Status::Running,
        };
        let final_outcome = (self.run.checkpoint.parent.is_some() && !status.is_live())
            .then(|| catch_user_panic(|| Ok(snapshot.encode_outcome()?)))
            .transpose()?;
        let amended_visits = self.find_amended_visits(table, &snapshot, &step.trace)?;

        if let StoredInput::Outcome { invocation_id, .. } = input {
            self.close_invocation(&definition, invocation_id, &step.trace);
        }
        for &effect in &step.trace.cancelled {
            self.cancel_invocation(&definition, table.effects[effect].name);
        }
        self.clear_settled_compensations(&definition, &step.trace);
        self.save_effect_inputs();

        // The run already holds the attachments that are not new, unless they came from outside.
        let mut attachments = payload.attachments;
        attachments.refs.clone_from(&attachments.unverified);
        self.writes.attachments.merge(attachments);
        self.run.snapshot = StoredSnapshot::new(payload.bytes, snapshot.clone());
        self.run.metadata.status = status;
        self.run.checkpoint.declined_by.clear();
        self.mark_amended_visits(&amended_visits);
        self.update_visits(table, &snapshot, &step.trace);
        for (effect, items) in started {
            self.start_invocation(&definition, effect, items);
        }

        let stale_events = self.take_stale_events(table, &input, &step.trace, &amended_visits);
        self.append_step(table, step, input, digest);
        for held in stale_events {
            self.refuse_held_event(held, &self.run.build_stale_error());
        }
        if !status.is_live() {
            self.end_run(final_outcome);
        }
        Ok(())
    }

    /// Starts a new visit for each state that was entered.
    fn update_visits(&mut self, table: &'static Table, snapshot: &SharedSnapshot, trace: &Trace) {
        if trace.entered.is_empty() {
            return;
        }
        let previous: SmallVec<_, 4> = self.run.checkpoint.visits.drain(..).collect();
        for (index, state) in table.active(&snapshot.leaves()).into_iter().enumerate() {
            let name = table.states[state].name;
            // A visit that continues usually keeps its index.
            let mut candidates = previous.iter().skip(index).chain(&previous);
            let continuing = (!trace.entered.contains(&state))
                .then(|| candidates.find(|visit| visit.state == name))
                .flatten();
            let visit = continuing
                .cloned()
                .unwrap_or_else(|| Visit::new(name, self.allocate_id()));
            self.run.checkpoint.visits.push(visit);
        }
    }

    fn append_step(
        &mut self,
        table: &'static Table,
        step: PendingStep,
        input: StoredInput,
        digest: Digest,
    ) {
        let checkpoint = &mut self.run.checkpoint;
        let seq = checkpoint.entry_count;
        let keeps_snapshot = seq == 0
            || matches!(input, StoredInput::Migration { .. })
            || seq - checkpoint.last_snapshot_seq >= SNAPSHOT_INTERVAL;
        if keeps_snapshot {
            checkpoint.last_snapshot_seq = seq;
        }
        let edges = step
            .trace
            .edges
            .iter()
            .map(|&edge| table.edges[edge].name.into());
        let states = checkpoint.visits.iter().map(|visit| &visit.state);
        let record = HistoryRecord {
            timestamp: self.context.now,
            entry: StoredEntry::Step(StepRecord {
                input,
                edges: NameList(edges.collect()),
                states: NameList(filter_leaves(states).cloned().collect()),
                digest,
                usage: checkpoint.usage,
                snapshot: keeps_snapshot.then(|| HistorySnapshot {
                    graph: table.graph,
                    schema: table.schema,
                    bytes: self.run.snapshot.bytes.clone(),
                }),
                start_input: step.start_input,
                scope: (step.scope != ROOT).then(|| table.states[step.scope].name.into()),
            }),
        };
        self.append_record(&record);
        if let StoredEntry::Step(StepRecord { states, .. }) = record.entry {
            self.steps.push(StepSummary {
                table,
                run_id: self.run.id.clone(),
                seq,
                states: states.0,
                edges: step.trace.edges,
                branches: step.trace.branches,
            });
        }
    }

    /// Saves the snapshot that is about to be replaced, for the invocations that started with it.
    fn save_effect_inputs(&mut self) {
        let needs_input = |invocation: &EffectInvocation| {
            invocation.input_group_id.is_none() && !invocation.is_complete()
        };
        if self.run.checkpoint.invocations.iter().any(needs_input) {
            let group_id = self.spill_snapshot();
            let invocations = self.run.checkpoint.invocations.iter_mut();
            for invocation in invocations.filter(|invocation| needs_input(invocation)) {
                invocation.input_group_id = Some(group_id);
            }
        }
        self.run.checkpoint.spilled_group_id = None;
    }

    /// Stores the current snapshot in a group of its own, unless it is in one, and returns that.
    pub fn spill_snapshot(&mut self) -> LocalId {
        if let Some(group_id) = self.run.checkpoint.spilled_group_id {
            return group_id;
        }
        let group_id = self.allocate_id();
        self.writes
            .add_group(group_id, self.run.snapshot.bytes.to_vec());
        self.run
            .groups
            .snapshots
            .insert(group_id, self.run.snapshot.clone());
        self.run.checkpoint.spilled_group_id = Some(group_id);
        group_id
    }
}
