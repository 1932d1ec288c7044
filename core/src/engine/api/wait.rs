//! Waits for a run to reach a state or its end. It is not generic, so it is compiled once.

use std::sync::Arc;

use crate::engine::definition::snapshot::get_version;
use crate::engine::error::{Error, Park};
use crate::engine::format::history::{StepRecord, StoredEntry, StoredInput};
use crate::engine::format::visit::{Visit, list_leaves};
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::watch::{Watch, retry_while_unavailable};
use crate::engine::transaction::command::StepResult;
use crate::machine::table::{EdgeRow, StateId, Table, is_within};
use crate::store::{Direction, RunId, RunNumber, Status};

/// Waits until the run is in `goal`, or with `None`, until it is in a final state. A handle passes
/// its `run_number`.
pub(super) async fn wait_for_state(
    context: Arc<EngineContext>,
    run_id: RunId,
    run_number: Option<RunNumber>,
    table: &'static Table,
    goal: Option<StateId>,
) -> Result<Arc<LoadedRun>, Error> {
    let mut watch = Watch::new(context, run_id)?;
    watch.run_number = run_number;
    if goal.is_none() {
        watch.ignore_running_steps();
    }
    let select = |run: &Arc<LoadedRun>| {
        let has_reached = has_reached(run, run_number, table, goal);
        has_reached
            .map(|has_reached| has_reached.then(|| run.clone()))
            .transpose()
    };
    watch.wait_until(select).await?
}

/// Waits until the run is in the cursor's goal, or its history has an entry into it.
pub(super) async fn wait_for_entry(
    context: Arc<EngineContext>,
    run_id: RunId,
    mut cursor: HistoryCursor,
) -> Result<StepResult, Error> {
    let (table, goal, run_number) = (cursor.table, Some(cursor.goal), cursor.run_number);
    let mut watch = Watch::new(context.clone(), run_id)?;
    watch.run_number = Some(run_number);
    loop {
        let next_seq = cursor.next_seq;
        let select = |run: &Arc<LoadedRun>| {
            let result = has_reached(run, Some(run_number), table, goal);
            // The run itself shows the result of its last entry, so one entry needs no read.
            let needs_history = run.checkpoint.entry_count > next_seq + 1;
            (needs_history || !matches!(result, Ok(false))).then(|| (run.clone(), result))
        };
        let (run, result) = watch.wait_until(select).await?;
        if let Ok(true) = result {
            return Ok(StepResult {
                run_number,
                seq: run.checkpoint.entry_count.saturating_sub(1),
                visits: run.checkpoint.visits.clone(),
                snapshot: Some(run.read_snapshot()?),
                output: None,
            });
        }
        if run.number == run_number
            && let Some(seq) = cursor.find_entry(&context, &run).await?
        {
            return Box::pin(rebuild_past_step(&context, &run, seq)).await;
        }
        result?;
    }
}

/// Its visits have the ID 0, which no run allocates, so their tokens are stale.
async fn rebuild_past_step(
    context: &EngineContext,
    run: &LoadedRun,
    seq: u64,
) -> Result<StepResult, Error> {
    let snapshot = context.reader.rebuild_snapshot_at(run, seq).await?;
    let table = snapshot.table();
    let states = table.active(&snapshot.leaves()).into_iter();
    Ok(StepResult {
        run_number: run.number,
        seq,
        visits: states
            .map(|state| Visit::new(table.states[state].name, 0))
            .collect(),
        snapshot: Some(snapshot),
        output: None,
    })
}

/// A position in a search of one run's history for a step that enters `goal`.
pub(super) struct HistoryCursor {
    table: &'static Table,
    goal: StateId,
    run_number: RunNumber,
    next_seq: u64,
    /// Whether `goal` was active before the entry `next_seq`.
    was_in_goal: bool,
}

impl HistoryCursor {
    /// Searches after the entry `seq`, which left the run in `visits`.
    pub fn new(
        table: &'static Table,
        goal: StateId,
        run_number: RunNumber,
        seq: u64,
        visits: &[Visit],
    ) -> Self {
        Self {
            table,
            goal,
            run_number,
            next_seq: seq + 1,
            was_in_goal: visits
                .iter()
                .any(|visit| visit.state == table.states[goal].name),
        }
    }

    /// Reads up to the end of `run`, and returns the first step that enters the goal.
    async fn find_entry(
        &mut self,
        context: &EngineContext,
        run: &LoadedRun,
    ) -> Result<Option<u64>, Error> {
        let end_seq = run.checkpoint.entry_count;
        while self.next_seq < end_seq {
            let limit = (end_seq - self.next_seq).min(HISTORY_PAGE_SIZE.into()) as u32;
            let read = || {
                context
                    .reader
                    .read_history(run, self.next_seq, Direction::Forward, limit)
            };
            let page = retry_while_unavailable(context, read).await?;
            self.next_seq = page.last().map_or(end_seq, |(seq, _)| end_seq.min(seq + 1));
            for (seq, record) in page.iter().filter(|(seq, _)| *seq < end_seq) {
                let StoredEntry::Step(step) = &record.entry else {
                    continue;
                };
                // Later steps are of another version, for which the handle has no type.
                if let StoredInput::Migration { .. } = step.input {
                    return Ok(None);
                }
                if self.visit_step(step) {
                    return Ok(Some(*seq));
                }
            }
        }
        Ok(None)
    }

    /// Returns whether `step` enters the goal.
    fn visit_step(&mut self, step: &StepRecord) -> bool {
        let goal_name = self.table.states[self.goal].name;
        let is_in_goal = step.states.0.iter().any(|leaf| is_within(leaf, goal_name));
        let was_in_goal = std::mem::replace(&mut self.was_in_goal, is_in_goal);
        let is_taken = |edge: &&EdgeRow| step.edges.0.iter().any(|name| name == edge.name);
        let mut edges = self.table.edges.iter().filter(is_taken);
        is_in_goal && (!was_in_goal || edges.any(|edge| self.reenters_goal(edge)))
    }

    /// Whether `edge` begins a new visit, given that the goal is active before and after its step.
    fn reenters_goal(&self, edge: &EdgeRow) -> bool {
        let (table, goal, source) = (self.table, self.goal, edge.sources[0]);
        let mut targets = edge
            .branches
            .iter()
            .copied()
            .flatten()
            .map(|aim| aim.state());
        targets.any(|target| {
            table.contains(target, goal)
                || table.contains(goal, source) != table.contains(goal, target)
        })
    }
}

/// An error if the run will not get there without an operator.
fn has_reached(
    run: &LoadedRun,
    run_number: Option<RunNumber>,
    table: &'static Table,
    goal: Option<StateId>,
) -> Result<bool, Error> {
    if run_number.is_some_and(|number| number != run.number) {
        // The awaited run was deleted, and its ID belongs to another.
        return Err(run.build_stale_error());
    }
    let expected = get_version(table);
    if run.metadata.version != expected {
        return Err(run.build_wrong_workflow_error(&expected));
    }
    let leaves = run.read_snapshot()?.leaves();
    if run.metadata.status == Status::Terminated {
        return Err(run.build_ended_error());
    }
    if goal.map_or(!run.is_live(), |goal| {
        leaves.iter().any(|&leaf| table.contains(goal, leaf))
    }) {
        return Ok(true);
    }
    // A worker of this build resumes a run that only older workers could not decode.
    let will_resume = matches!(run.checkpoint.park_reason(), Some(Park::Unreadable(_)))
        && run.find_decode_error().is_none();
    if let Some(error) = run.build_parked_error().filter(|_| !will_resume) {
        return Err(error);
    }
    match goal {
        Some(goal) if !table.reachable_states(&leaves)[goal] => Err(Error::OutOfReach {
            run: run.id.clone(),
            state: table.states[goal].name,
            states: list_leaves(&run.checkpoint.visits),
        }),
        _ => Ok(false),
    }
}
