//! What a transaction is given.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::command::Command;
use crate::data::{DataError, Keyring};
use crate::engine::definition::effect::AttemptResult;
use crate::engine::error::Error;
use crate::engine::format::history::AttemptStats;
use crate::engine::format::ids::LocalId;
use crate::engine::format::invocation::{AttemptId, StoredHeartbeat};
use crate::engine::format::messages::{DedupRecord, ParentRef};
use crate::engine::random::SeededRng;
use crate::engine::run::LoadedRun;
use crate::machine::table::{EffectKind, EffectRow};
use crate::store::{
    AttachmentId, Attachments, InboxMessage, Millis, Name, RunId, RunRow, Version, WorkerId,
};

/// A transaction stops adding optional work, such as further child runs, at this size.
pub(crate) const TARGET_TRANSACTION_BYTES: usize = 16 << 20;

/// The time, the settings and the worker of a transaction.
#[derive(Clone, Copy)]
pub(crate) struct TransactionContext<'a> {
    pub now: Millis,
    /// This process's lease, and the versions that it runs effects for.
    pub worker: Option<(WorkerId, &'a [Version])>,
    /// Whether the worker is shutting down, and so releases runs.
    pub is_draining: bool,
    pub fan_out_concurrency: usize,
    pub keys: &'a Keyring,
    pub rng: &'a SeededRng,
    pub router: &'a dyn EffectRouter,
}

impl TransactionContext<'_> {
    /// This process's lease, if it is a worker for `version`.
    pub fn get_worker_id(&self, version: &Version) -> Option<WorkerId> {
        let (worker_id, versions) = self.worker?;
        versions.contains(version).then_some(worker_id)
    }
}

/// How an effect gets its outcome.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EffectRoute {
    Attempts,
    ChildRuns,
    /// It waits for an outcome to be injected.
    #[cfg(feature = "testing")]
    External,
}

pub(crate) trait EffectRouter: Send + Sync {
    fn route_effect(&self, _version: &Version, row: &EffectRow) -> EffectRoute {
        match row.kind {
            EffectKind::Child => EffectRoute::ChildRuns,
            EffectKind::SideEffecting | EffectKind::Harmless => EffectRoute::Attempts,
        }
    }
}

/// What the store holds under the run's ID.
#[derive(Clone, Copy)]
pub(crate) enum RunState<'a> {
    Missing,
    Loaded(&'a LoadedRun),
    /// The checkpoint cannot be decoded by any build.
    Corrupt(&'a RunRow, &'a Error),
}

/// An attempt that has ended.
#[derive(Clone)]
pub(crate) struct AttemptCompletion {
    pub id: AttemptId,
    pub effect_name: Name,
    pub result: AttemptResult,
    pub stats: AttemptStats,
    /// The tokens that the attempt had reserved in the checkpoint.
    pub reserved_token_count: u64,
    /// Its last heartbeat, which may not be stored yet.
    pub heartbeat: Option<StoredHeartbeat>,
}

/// The rows that a transaction needs besides the run.
#[derive(Default)]
pub(crate) struct PrefetchedRows {
    pub messages: Vec<InboxMessage>,
    /// For the deduplication keys of the commands.
    pub dedup_records: BTreeMap<String, DedupRecord>,
    /// For each fan-out that is complete, by invocation.
    pub fan_out_results: BTreeMap<LocalId, Vec<Bytes>>,
    /// The live workers of the run's version. Read only after a transaction asks for them.
    pub worker_ids: Option<Vec<WorkerId>>,
    /// References from outside that the run does not hold. A transaction assumes that it holds all
    /// others, and the caller verifies that before the commit.
    pub foreign_attachment_ids: BTreeSet<AttachmentId>,
    /// The IDs that a new child is known not to get, each with the parent of the run that has it.
    pub taken_child_ids: BTreeMap<RunId, Option<ParentRef>>,
}

impl PrefetchedRows {
    /// Fails if `attachments` has a reference from outside that the run is known not to hold.
    pub fn check_references(&self, attachments: &Attachments) -> Result<(), Error> {
        let mut ids = attachments.unverified.iter();
        match ids.any(|id| self.foreign_attachment_ids.contains(id)) {
            true => Err(DataError::ForeignReference.into()),
            false => Ok(()),
        }
    }
}

/// How a run that endangers its worker is treated.
#[derive(Clone, Copy, Default)]
pub(crate) enum Isolation<'a> {
    #[default]
    None,
    /// The run is suspected of killing its worker. The probe is recorded, so its steps may be taken.
    Probe,
    /// The run's changes keep failing with this error, so it takes no step and drops large outcomes.
    Quarantine(&'a Error),
}

/// Acquires the right to start one attempt, given the effect's queue and its partition's key.
pub(crate) type PermitAllocator<'a> = dyn FnMut(Option<&str>, Option<&str>) -> bool + 'a;

pub(crate) struct TransactionInput<'a> {
    pub run_id: &'a RunId,
    pub run: RunState<'a>,
    pub rows: &'a PrefetchedRows,
    pub completions: &'a [AttemptCompletion],
    /// Each receives its reply, which is valid once the change is committed.
    pub commands: &'a mut [Command],
    /// Whether this process is running an attempt, or holds its completion for a later transaction.
    pub is_running_locally: &'a dyn Fn(AttemptId) -> bool,
    pub acquire_permit: &'a mut PermitAllocator<'a>,
    /// The nonce of this process's write reservation.
    pub reservation_nonce: Option<u64>,
    pub isolation: Isolation<'a>,
}
