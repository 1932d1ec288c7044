//! What a transaction decides.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::engine::format::invocation::AttemptId;
use crate::engine::run::LoadedRun;
use crate::machine::table::{EffectId, Ids, Table};
use crate::store::{Change, Millis, Name, RunId, WorkerId};

// Most transactions take one step and claim one attempt.
pub(crate) type AttemptIds = SmallVec<AttemptId, 1>;
pub(crate) type StepSummaries = SmallVec<StepSummary, 1>;

#[derive(Default)]
pub(crate) struct TransactionOutput {
    /// The run once `change` is committed. `None` if it is missing or corrupt.
    pub run: Option<Arc<LoadedRun>>,
    /// `None` if there is nothing to write.
    pub change: Option<Arc<Change>>,
    /// Messages that the caller must add to `change`, once for each live child of the run.
    pub child_messages: Vec<Vec<u8>>,
    /// This process's lease, if it owns the run once `change` is committed.
    pub owner: Option<WorkerId>,
    /// The attempts to start once `change` is committed.
    pub claimed_attempts: AttemptIds,
    /// The effects whose state a blocked input waits to exit.
    pub effects_pending_cancel: Vec<EffectId>,
    /// When the owner must process the run again, if nothing else happens.
    pub wake_at: Option<Millis>,
    /// The steps in `change`, the first steps of child runs included.
    pub steps: StepSummaries,
    /// Whether `change` records a probe, so that the next transaction may take the run's steps.
    pub starts_probe: bool,
    /// If set, discard this output, and call again with `PrefetchedRows::worker_ids`.
    pub needs_worker_ids: bool,
}

/// One step, without users' data.
#[derive(Clone)]
pub(crate) struct StepSummary {
    pub table: &'static Table,
    pub run_id: RunId,
    pub seq: u64,
    pub states: SmallVec<Name, 1>,
    /// The edges taken, in order.
    pub edges: Ids,
    /// For each of those edges that has several branches, the one taken.
    #[cfg_attr(
        not(feature = "testing"),
        expect(dead_code, reason = "only coverage reads it")
    )]
    pub branches: Ids,
}

impl StepSummary {
    pub fn list_edge_names(&self) -> Vec<&'static str> {
        let edges = self.edges.iter();
        edges.map(|&edge| self.table.edges[edge].name).collect()
    }
}
