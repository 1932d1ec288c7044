//! The task that serves one run while this process has work for it.
//!
//! It receives commands and completions, has a transaction compute the change, commits that, and
//! only then replies and starts attempts. It ends as soon as the run only waits.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;

use smallvec::SmallVec;
use tracing::Span;

use super::attempt::Attempt;
use super::attempt_context::AttemptContext;
use super::attempt_set::AttemptSet;
use super::children::{address_child_messages, resolve_child_conflicts};
use super::commit::{CommitStatus, commit_change};
use super::context::EngineContext;
use super::health::{BatchFailure, RunHealth};
use super::held_permits::HeldPermits;
use super::message::ActorMessage;
use super::notifier::RunNotifier;
use super::references::find_foreign_references;
use super::registry::{Mailbox, MailboxSender};
use super::reservation::WriteContention;
use super::run_cache::RunCache;
use super::supervisor::{catch_task_panic, report_safely};
use super::telemetry;
use crate::data::DataError;
use crate::engine::definition::input::Payload;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::transaction::command::Command;
use crate::engine::transaction::input::{
    AttemptCompletion, PrefetchedRows, TARGET_TRANSACTION_BYTES, TransactionInput,
};
use crate::engine::transaction::output::TransactionOutput;
use crate::engine::transaction::process;
use crate::store::{Change, Millis, RunId, Status};

const MAX_COMMANDS_PER_TRANSACTION: usize = 64;

type StepSpans = SmallVec<Span, 1>;

pub(super) struct Actor {
    context: Arc<EngineContext>,
    run_id: RunId,
    mailbox: Mailbox,
    attempt_context: Arc<AttemptContext>,
    cache: RunCache,
    /// Whether the store has this worker as the run's owner, as far as the actor knows.
    is_owner: bool,
    wake_at: Option<Millis>,
    commands: Vec<Command>,
    completions: Vec<AttemptCompletion>,
    attempts: AttemptSet,
    permits: HeldPermits,
    health: RunHealth,
}

/// How many of the pending commands and completions one transaction takes.
#[derive(Clone, Copy)]
struct Batch {
    command_count: usize,
    completion_count: usize,
}

impl Actor {
    pub fn new(
        context: Arc<EngineContext>,
        run_id: RunId,
        mailbox: Mailbox,
        mailbox_sender: MailboxSender,
        notifier: Arc<RunNotifier>,
    ) -> Self {
        let attempt_context = Arc::new(AttemptContext {
            store: context.store.clone(),
            keys: context.keys.clone(),
            notifier,
            actor: mailbox_sender,
            engine: Arc::<EngineContext>::downgrade(&context),
        });
        Self {
            context,
            run_id,
            mailbox,
            attempt_context,
            cache: RunCache::default(),
            is_owner: false,
            wake_at: None,
            commands: Vec::new(),
            completions: Vec::new(),
            attempts: AttemptSet::default(),
            permits: HeldPermits::default(),
            health: RunHealth::default(),
        }
    }

    pub async fn run(mut self) {
        // Cloned once, because every thread contends for this reference count.
        let context = &*self.context.clone();
        while !(self.is_idle() && context.actors.try_deregister(&self.run_id, &self.mailbox))
            && self.receive_batch(context).await
        {
            let result = catch_task_panic(pin!(self.process_batch(context))).await;
            match result {
                Ok(Ok(())) => {}
                Ok(Err(failure)) => self.handle_failure(&failure),
                Err(panic) => {
                    // The panic may have come after the commit.
                    while !self.commands.is_empty() {
                        self.fail_next_command(Error::Unconfirmed);
                    }
                    self.handle_failure(&panic.into());
                }
            }
            self.permits.release_unused(self.has_attempts());
        }
    }

    fn has_attempts(&self) -> bool {
        !self.attempts.is_empty() || !self.completions.is_empty()
    }

    fn is_idle(&self) -> bool {
        !self.is_owner && self.commands.is_empty() && !self.has_attempts()
    }

    /// Waits for a reason to process the run, and collects whatever else has arrived. Returns false
    /// if the engine has closed.
    async fn receive_batch(&mut self, context: &EngineContext) -> bool {
        if self.commands.is_empty()
            && self
                .wake_at
                .is_none_or(|wake_at| wake_at > context.store.now())
        {
            tokio::select! {
                biased;
                Some(completion) = self.attempts.wait_for_completion(context) => self.completions.push(completion),
                message = self.mailbox.recv() => match message {
                    Some(message) => self.accept(message),
                    None => return false,
                },
                () = context.sleep_until(self.wake_at.unwrap_or(0)), if self.wake_at.is_some() => {}
            }
        }
        self.completions.extend(std::iter::from_fn(|| {
            self.attempts.try_take_completion(context)
        }));
        self.drain_mailbox();
        true
    }

    fn drain_mailbox(&mut self) {
        while self.commands.len() < MAX_COMMANDS_PER_TRANSACTION
            && let Ok(message) = self.mailbox.try_recv()
        {
            self.accept(message);
        }
    }

    fn accept(&mut self, message: ActorMessage) {
        match message {
            ActorMessage::Command(command) => self.commands.push(*command),
            ActorMessage::Claimed(claimed) => {
                self.is_owner = true;
                self.cache.accept_claimed_row(claimed.row);
                let now = self.context.store.now();
                self.permits.add(
                    claimed.permit,
                    claimed.overflow_permit,
                    claimed.queue_permits,
                    now,
                );
            }
            ActorMessage::Refresh => self.cache.invalidate(),
            #[cfg(feature = "testing")]
            ActorMessage::SimulateCrash => {
                (self.cache, self.completions, self.attempts, self.health) = Default::default();
                self.permits.release_unused(true);
                self.cache.invalidate();
            }
        }
    }

    /// Computes and commits one transaction, again after each conflict.
    async fn process_batch(&mut self, context: &EngineContext) -> Result<(), BatchFailure> {
        let (mut batch, mut contention) = (self.select_batch(), WriteContention::new());
        let (mut needs_worker_ids, mut foreign_ids) = (false, BTreeSet::new());
        let mut taken_child_ids = BTreeMap::new();
        if !self.is_owner {
            self.cache.invalidate_if_old();
        }
        loop {
            let is_fresh = self.refresh_run(&mut batch).await?;
            let commands = &self.commands[..batch.command_count];
            let mut rows = self
                .cache
                .prefetch_rows(context, commands, needs_worker_ids)
                .await?;
            rows.foreign_attachment_ids = foreign_ids.clone();
            rows.taken_child_ids = taken_child_ids.clone();
            if contention
                .wait_for_turn(context, &self.run_id, &rows.messages)
                .await
            {
                self.cache.invalidate();
                continue;
            }

            let mut output =
                self.compute_transaction(batch, &rows, contention.reservation_nonce())?;
            // Freed while it is in the processor's cache.
            drop(rows);
            if output.needs_worker_ids {
                needs_worker_ids = true;
                continue;
            }
            let (worker, change) = (context.worker.as_ref(), output.change.as_mut());
            if !self.permits.confirm_allocations(worker, change).await {
                continue;
            }
            address_child_messages(&*context.store, &mut output).await?;
            if !self.attempts.final_frames.is_empty() {
                // The frames may be the reason why the last commit failed.
                let change = output.change.as_mut().filter(|_| !self.health.has_failed);
                Box::pin(self.attempts.final_frames.attach_or_commit(context, change)).await;
            }
            let Some(change) = output.change.take() else {
                // Without a write to guard it, a reply is only as current as the read behind it.
                if is_fresh || batch.command_count == 0 {
                    self.apply_output(output, batch);
                    return Ok(());
                }
                self.cache.invalidate();
                continue;
            };

            // The next transaction refuses each input that has one of these references.
            let found_ids = find_foreign_references(&*context.store, &change).await?;
            if !found_ids.is_subset(&foreign_ids) {
                foreign_ids.extend(found_ids);
                continue;
            } else if !found_ids.is_empty() {
                return Err(BatchFailure::from_commit(
                    DataError::ForeignReference.into(),
                    &change,
                ));
            }

            if let Some(worker) = context.worker.as_ref().filter(|_| output.starts_probe) {
                self.health.lock_for_probe(worker).await;
            }
            let mut spans = StepSpans::new();
            report_safely(|| spans.extend(output.steps.iter().map(telemetry::open_step_span)));
            let claimed = &mut output.claimed_attempts;
            match commit_change(context, change.clone(), claimed, self.health.has_failed).await {
                Ok(status @ (CommitStatus::Committed | CommitStatus::Recovered)) => {
                    self.notify_commit(&change, &output, spans);
                    self.apply_output(output, batch);
                    if let CommitStatus::Recovered = status {
                        self.cache.invalidate();
                        self.wake_at = self.is_owner.then_some(0).or(self.wake_at);
                    }
                    return Ok(());
                }
                Ok(CommitStatus::Conflict) => {
                    self.permits.release_reused();
                    let conflicts = Box::pin(resolve_child_conflicts(&*context.store, &change));
                    taken_child_ids.extend(conflicts.await?);
                    self.drain_mailbox();
                    batch = self.select_batch();
                    if self.commands.first().is_some_and(Command::is_admin) {
                        contention.mark_urgent();
                    }
                    contention.record_loss(context, &self.run_id).await;
                }
                // One command may be the cause, so each gets a transaction of its own.
                Err(_) if batch.command_count > 1 => batch.command_count = 1,
                Err(error) => return Err(BatchFailure::from_commit(error, &change)),
            }
            self.cache.invalidate();
        }
    }

    /// An operator's command goes first and alone, so that it waits for no other command's reads.
    fn select_batch(&mut self) -> Batch {
        let mut commands = self
            .commands
            .iter()
            .take_while(|command| !command.creates_run());
        let max_command_count = match commands.position(Command::is_admin) {
            Some(index) => {
                self.commands[..=index].rotate_right(1);
                1
            }
            None => self.commands.len(),
        };
        let commands = &self.commands[..max_command_count];
        let payloads = self
            .completions
            .iter()
            .map(|completion| completion.result.payload());
        Batch {
            command_count: count_fitting(commands.iter().map(Command::byte_count)),
            completion_count: count_fitting(
                payloads.map(|payload| payload.map_or(0, Payload::byte_count)),
            ),
        }
    }

    /// Returns whether it read the store.
    async fn refresh_run(&mut self, batch: &mut Batch) -> Result<bool, Error> {
        let previous_number = self.cache.run().map(|run| run.number);
        let expects_new_run = self.commands.first().is_some_and(Command::creates_run);
        let is_fresh = self
            .cache
            .refresh(&self.context, &self.run_id, expects_new_run)
            .await?;
        if previous_number.is_some() && previous_number != self.cache.run().map(|run| run.number) {
            // The run was deleted or is corrupt, and its ID may be another run's by now.
            (self.completions, self.attempts, batch.completion_count) = Default::default();
        }
        Ok(is_fresh)
    }

    fn compute_transaction(
        &mut self,
        batch: Batch,
        rows: &PrefetchedRows,
        reservation_nonce: Option<u64>,
    ) -> Result<TransactionOutput, Error> {
        let context = self.context.to_transaction_context();
        let (completions, postponed) = self.completions.split_at(batch.completion_count);
        let input = TransactionInput {
            run_id: &self.run_id,
            run: self.cache.state(),
            rows,
            completions,
            commands: &mut self.commands[..batch.command_count],
            is_running_locally: &|id| {
                self.attempts.contains(id) || postponed.iter().any(|other| other.id == id)
            },
            acquire_permit: &mut self.permits.create_allocator(
                self.context.worker.as_ref(),
                self.cache.run(),
                context.now,
            ),
            reservation_nonce,
            isolation: self.health.isolation(),
        };
        catch_user_panic(|| Ok(process(context, input)))
    }

    fn notify_commit(&self, change: &Change, output: &TransactionOutput, spans: StepSpans) {
        let write = &change.runs[0];
        report_safely(|| {
            for (step, span) in output.steps.iter().zip(spans) {
                telemetry::record_committed_step(step, &span);
            }
            let was_parked = write
                .previous_metadata
                .as_ref()
                .is_some_and(|previous| previous.status == Status::Parked);
            if write.metadata.status == Status::Parked && !was_parked {
                telemetry::record_park(&write.metadata.version.workflow, &self.run_id);
            }
        });

        if let Some(worker) = &self.context.worker {
            worker.on_run_written(&write.metadata);
            if !change.messages.is_empty() || change.runs.len() > 1 {
                worker.wake_poller();
            }
        }
        self.context.stream_watchers.handle_commit(&change.frames);
        self.context.environment.on_commit(&output.steps);
    }

    /// Acts on a transaction whose change, if it has one, is committed.
    fn apply_output(&mut self, output: TransactionOutput, batch: Batch) {
        self.completions.drain(..batch.completion_count);
        self.attempts.final_frames.clear();
        self.health.record_success(output.starts_probe);
        self.is_owner = output.owner.is_some();
        self.wake_at = match self.completions.is_empty() {
            true => output.wake_at.filter(|_| self.is_owner),
            false => Some(0),
        };
        let run = output.run;
        self.cache.replace(&self.context, run.clone());
        if let Some(run) = &run {
            for (&id, worker_id) in output
                .claimed_attempts
                .iter()
                .zip(output.owner.into_iter().cycle())
            {
                let context = &self.context;
                if let Some(attempt) = Attempt::new(run, id, &self.attempt_context) {
                    let permit = self
                        .permits
                        .take_queue_permit(attempt.row.queue, attempt.partition.as_deref());
                    self.attempts
                        .spawn(context.clone(), attempt, worker_id, permit);
                }
            }
            self.attempts
                .cancel_unwanted(&self.context, run, &output.effects_pending_cancel);
            self.attempt_context.notifier.publish_run(run);
        }
        self.commands
            .drain(..batch.command_count)
            .for_each(Command::send_reply);
    }

    /// The first command receives the error. Completions are kept for the next transaction.
    fn handle_failure(&mut self, failure: &BatchFailure) {
        self.cache.invalidate();
        let first_command = self.commands.first();
        let is_terminating = first_command.is_some_and(Command::is_terminate);
        let is_quarantined =
            self.health
                .record_failure(failure, first_command.is_some(), is_terminating);
        if self.commands.is_empty() {
            report_safely(|| telemetry::record_failed_transaction(&self.run_id, &failure.error));
        } else if !is_quarantined {
            self.fail_next_command(failure.error.clone());
        }
        let has_work = self.is_owner || !self.completions.is_empty();
        self.wake_at =
            has_work.then(|| self.context.store.now() + self.health.backoff.next_delay_ms());
    }

    fn fail_next_command(&mut self, error: Error) {
        let mut command = self.commands.remove(0);
        command.set_error(error);
        command.send_reply();
    }
}

/// How many of the first `sizes` fit in one transaction. The first always does.
fn count_fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    sizes
        .take_while(|size| {
            let previous_total = total;
            total += size;
            previous_total < TARGET_TRANSACTION_BYTES
        })
        .count()
}
