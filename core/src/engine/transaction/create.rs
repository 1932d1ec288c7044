//! Creates a run: by a start, as a child, or as a fork.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::command::{ForkRequest, StartRequest, StepResult};
use super::input::{PrefetchedRows, TransactionContext};
use super::state::RunTransaction;
use super::step::PendingStep;
use crate::engine::definition::input::EncodedInput;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::{Checkpoint, StartDelay};
use crate::engine::format::encoding::pack;
use crate::engine::format::history::StoredInput;
use crate::engine::format::ids::format_start_key;
use crate::engine::format::messages::{DedupOutcome, DedupRecord};
use crate::engine::run::{GroupCache, LoadedRun, StoredSnapshot};
use crate::engine::time::millis_to_timestamp;
use crate::machine::{Meta, Trace};
use crate::store::{AttachmentKind, Millis, RunId, RunMetadata, Status};

impl<'a> RunTransaction<'a> {
    pub fn start(
        context: TransactionContext<'a>,
        rows: &'a PrefetchedRows,
        run_id: &RunId,
        request: &StartRequest,
    ) -> Result<Self, Error> {
        let mut transaction = Self::start_with(
            context,
            rows,
            run_id,
            &request.definition,
            &request.input,
            request.options.compute_start_time(context.now),
            |_| {},
        )?;
        if let Some(key) = &request.options.dedup_key {
            let checkpoint = &transaction.run.checkpoint;
            let visits = checkpoint.visits.clone();
            let record = DedupRecord {
                request_digest: checkpoint.request_digest,
                outcome: DedupOutcome::Applied {
                    seq: 0,
                    visits,
                    output: None,
                },
            };
            (transaction.writes.dedup_records).insert(format_start_key(key), record);
        }
        Ok(transaction)
    }

    /// Creates a run, lets `prepare` complete it, and takes its first step as of `starts_at`.
    pub fn start_with(
        context: TransactionContext<'a>,
        rows: &'a PrefetchedRows,
        run_id: &RunId,
        definition: &Arc<WorkflowDefinition>,
        input: &EncodedInput,
        starts_at: Option<Millis>,
        prepare: impl FnOnce(&mut LoadedRun),
    ) -> Result<Self, Error> {
        let mut trace = Trace::default();
        let meta = Meta {
            now: millis_to_timestamp(starts_at.unwrap_or(context.now)),
            ..Meta::default()
        };
        rows.check_references(&input.payload.attachments)?;
        let snapshot = definition.start(&input.payload.bytes, &meta, &mut trace)?;
        let mut run = build_empty_run(context, run_id, definition, &snapshot);
        run.checkpoint.request_digest = input.digest.stored();
        prepare(&mut run);

        let mut transaction = Self::new(context, rows, None, run);
        transaction.writes.attachments = input.payload.attachments.clone();
        let keeps_input = transaction.run.parent_id.is_none()
            && !definition.preserves_start_input(trace.edges.len());
        let step = PendingStep {
            start_input: keeps_input.then(|| input.payload.bytes.clone()),
            ..PendingStep::new(snapshot, trace)
        };
        transaction.apply_step(step, StoredInput::Start)?;
        let checkpoint = &mut transaction.run.checkpoint;
        let last_id = checkpoint.last_id;
        checkpoint.start_delay = starts_at.map(|starts_at| StartDelay { starts_at, last_id });
        Ok(transaction)
    }

    /// Recomputes the reply to the start that created the run.
    pub fn handle_duplicate_start(&self, request: &StartRequest) -> Result<StepResult, Error> {
        let (run, definition, input) = (&self.run, &request.definition, &request.input);
        if run.metadata.version.workflow != definition.version.workflow
            || !input.digest.matches(run.checkpoint.request_digest)
        {
            return Err(self.build_exists_error());
        }
        let context = TransactionContext {
            now: run.created_at,
            ..self.context
        };
        let keep_number = |copy: &mut LoadedRun| copy.number = run.number;
        let starts_at = run.checkpoint.start_delay.map(|delay| delay.starts_at);
        let first = Self::start_with(
            context,
            self.rows,
            &run.id,
            definition,
            input,
            starts_at,
            keep_number,
        )?;
        let mut result = first.build_step_result();
        // Each start encrypts its secrets under new IDs, and another build's types give blobs and
        // logs other IDs. Then only the history has the stored ones.
        let is_other_encoding = input.digest.stored() != run.checkpoint.request_digest;
        let mut attachments = input.payload.attachments.new.iter();
        if attachments.any(|new| is_other_encoding || new.kind == AttachmentKind::Secret) {
            result.snapshot = None;
        }
        Ok(result)
    }

    /// Creates a run from another's snapshot, and starts the effects that it awaits.
    pub fn fork(
        context: TransactionContext<'a>,
        rows: &'a PrefetchedRows,
        run_id: &RunId,
        request: &ForkRequest,
    ) -> Result<Self, Error> {
        let delay = Duration::from_millis(context.now.saturating_sub(request.source_timestamp));
        let snapshot = catch_user_panic(|| Ok(request.snapshot.postpone_timers(delay)))?;
        let mut run = build_empty_run(context, run_id, &request.definition, &snapshot);
        run.checkpoint.request_digest = compute_fork_digest(request);
        run.checkpoint.usage = request.usage;

        let mut transaction = Self::new(context, rows, None, run);
        // The copy holds its attachments itself, so that it can outlive the original.
        transaction.writes.attachments = catch_user_panic(|| Ok(snapshot.encode()?))?
            .payload
            .attachments;
        let trace = Trace {
            entered: snapshot.leaves(),
            started: snapshot.awaited().into(),
            ..Trace::default()
        };
        let input = StoredInput::Fork {
            run_id: request.source_id.clone(),
            seq: request.source_seq,
            sender: request.sender.clone(),
        };
        transaction.apply_step(PendingStep::new(snapshot, trace), input)?;
        transaction.apply_ready_steps();
        Ok(transaction)
    }

    /// Returns the run as it is now, if the same fork created it.
    pub fn handle_duplicate_fork(&self, request: &ForkRequest) -> Result<StepResult, Error> {
        if self.run.checkpoint.request_digest != compute_fork_digest(request) {
            return Err(self.build_exists_error());
        }
        Ok(self.build_step_result())
    }

    fn build_exists_error(&self) -> Error {
        let run = self.run.id.clone();
        Error::RunExists { run }
    }
}

fn compute_fork_digest(request: &ForkRequest) -> u64 {
    xxh3_64(&pack(&(request.source_number, request.source_seq)))
}

/// A run before its first step.
fn build_empty_run(
    context: TransactionContext<'_>,
    run_id: &RunId,
    definition: &Arc<WorkflowDefinition>,
    snapshot: &SharedSnapshot,
) -> LoadedRun {
    LoadedRun {
        id: run_id.clone(),
        number: context.rng.generate_run_number(context.now),
        parent_id: None,
        revision: 0,
        metadata: RunMetadata {
            version: definition.version.clone(),
            status: Status::Running,
            states: Arc::default(),
            // Not `Arc::default()`, whose one reference count every thread would contend for.
            index_keys: Arc::new([]),
            owner: None,
            due_at: None,
            queue_waits: Vec::new(),
        },
        created_at: context.now,
        updated_at: context.now,
        crash_count: 0,
        may_be_restored: false,
        checkpoint: Checkpoint {
            graph_fingerprint: definition.graph_fingerprint,
            ..Checkpoint::default()
        },
        definition: Some(definition.clone()),
        snapshot: StoredSnapshot::new(Bytes::new(), snapshot.clone()),
        groups: GroupCache::default(),
    }
}
