//! An actor's copy of its run, and the other rows that a transaction needs.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::context::EngineContext;
use crate::engine::error::Error;
use crate::engine::format::encoding::unpack;
use crate::engine::run::LoadedRun;
use crate::engine::transaction::command::Command;
use crate::engine::transaction::input::{PrefetchedRows, RunState};
use crate::store::{RunId, RunRow};

const MAX_MESSAGES_PER_TRANSACTION: u32 = 1024;
/// Only the owner is told of messages, so another writer reads the run this often to see them.
const MAX_UNOWNED_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
enum CachedRun {
    #[default]
    Missing,
    Loaded(Arc<LoadedRun>),
    Corrupt(Box<(RunRow, Error)>),
}

/// The run as it was last read or written. Another process may have written it since.
#[derive(Default)]
pub(super) struct RunCache {
    run: CachedRun,
    /// A row that the worker has claimed, and that is not decoded yet.
    claimed_row: Option<RunRow>,
    is_outdated: bool,
    has_messages: bool,
    read_at: Option<Instant>,
}

impl RunCache {
    pub fn run(&self) -> Option<&Arc<LoadedRun>> {
        match &self.run {
            CachedRun::Loaded(run) => Some(run),
            _ => None,
        }
    }

    pub fn state(&self) -> RunState<'_> {
        match &self.run {
            CachedRun::Missing => RunState::Missing,
            CachedRun::Loaded(run) => RunState::Loaded(run),
            CachedRun::Corrupt(corrupt) => RunState::Corrupt(&corrupt.0, &corrupt.1),
        }
    }

    pub fn invalidate(&mut self) {
        self.is_outdated = true;
    }

    /// For a run that this process does not own.
    pub fn invalidate_if_old(&mut self) {
        let read_at = self.read_at.get_or_insert_with(Instant::now);
        self.is_outdated |= read_at.elapsed() >= MAX_UNOWNED_AGE;
    }

    pub fn accept_claimed_row(&mut self, row: RunRow) {
        self.has_messages |= row.has_messages;
        // The claim loop and an admission loop may overtake each other.
        if self
            .claimed_row
            .as_ref()
            .is_none_or(|other| other.revision <= row.revision)
        {
            self.claimed_row = Some(row);
        }
    }

    /// Stores the result of a transaction, which has consumed the messages that it was given.
    pub fn replace(&mut self, context: &EngineContext, run: Option<Arc<LoadedRun>>) {
        if let Some(run) = &run {
            let previous = self.run().map(AsRef::as_ref);
            context.reader.fan_outs.record_transaction(previous, run);
        }
        self.is_outdated |= run.as_ref().is_none_or(|run| {
            (run.checkpoint.invocations.iter()).any(|invocation| run.has_unread_keys(invocation))
        });
        self.run = run.map_or(CachedRun::Missing, CachedRun::Loaded);
        self.has_messages = false;
    }

    /// Updates the run if it is known to be outdated, and returns whether it read the store.
    ///
    /// With `expects_new_run` an uncached run is taken as missing, which saves a start its read.
    pub async fn refresh(
        &mut self,
        context: &EngineContext,
        run_id: &RunId,
        expects_new_run: bool,
    ) -> Result<bool, Error> {
        let mut claimed_row = self.claimed_row.take().filter(|row| {
            let is_older = self
                .run()
                .is_some_and(|run| run.number == row.number && run.revision > row.revision);
            !self.is_outdated && !is_older
        });
        if claimed_row.is_none() && !self.is_outdated && (self.run().is_some() || expects_new_run) {
            return Ok(false);
        }
        // It stays set if a read fails.
        self.is_outdated = true;
        loop {
            let is_fresh = claimed_row.is_none();
            let row = match claimed_row.take() {
                None => context.store.load_run(run_id).await?,
                row => row,
            };
            self.has_messages |= row.as_ref().is_some_and(|row| row.has_messages);
            let cached = self.run().cloned();
            self.run = match row {
                None => CachedRun::Missing,
                Some(row) => match context.reader.decode_run(&row, cached.as_deref()).await {
                    Ok(Some(run)) => CachedRun::Loaded(Arc::new(run)),
                    Ok(None) => continue,
                    Err(error @ Error::Unreadable { .. }) => {
                        CachedRun::Corrupt(Box::new((row, error)))
                    }
                    Err(error) => return Err(error),
                },
            };
            (self.is_outdated, self.read_at) = (false, Some(Instant::now()));
            return Ok(is_fresh);
        }
    }

    pub async fn prefetch_rows(
        &self,
        context: &EngineContext,
        commands: &[Command],
        needs_worker_ids: bool,
    ) -> Result<PrefetchedRows, Error> {
        let (store, mut rows) = (&context.store, PrefetchedRows::default());
        let Some(run) = self.run() else {
            rows.worker_ids = needs_worker_ids.then(Vec::new);
            return Ok(rows);
        };
        if self.has_messages {
            rows.messages = store
                .load_messages(run.number, MAX_MESSAGES_PER_TRANSACTION)
                .await?;
        }
        for key in commands.iter().filter_map(Command::dedup_key) {
            if let Some(bytes) = store.get_dedup_record(run.number, key).await? {
                rows.dedup_records.insert(key.clone(), unpack(&bytes)?);
            }
        }
        for invocation in &run.checkpoint.invocations {
            if invocation.is_fan_out() && invocation.is_complete() {
                let chunks = store.load_chunks(run.number, invocation.id).await?;
                let results = chunks.into_iter().map(|chunk| chunk.bytes.into());
                rows.fan_out_results
                    .insert(invocation.id, results.collect());
            }
        }
        if needs_worker_ids {
            rows.worker_ids = Some(store.list_workers(&run.metadata.version).await?);
        }
        Ok(rows)
    }
}
