//! Follows one run's history and progress.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::engine::Engine;
use super::history::{HistoryEntry, read_entries};
use crate::engine::error::Error;
use crate::engine::format::ids::parse_run_id;
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::progress::{Emitted, ProgressReceiver};
use crate::engine::runtime::watch::Watch;
use crate::store::Direction;

/// A notification about a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Update {
    /// The next entry of its history. None is skipped.
    Entry(Box<HistoryEntry>),
    /// Text that an attempt in this process streams. [`Engine::read_stream`] has it in any process.
    Progress(Emitted),
    /// This many progress events were dropped, because the subscriber fell behind.
    Missed(u64),
}

/// The [`Update`]s of one run. A slow reader delays nothing else.
pub struct Subscription {
    watch: Watch,
    progress: Arc<ProgressReceiver>,
    /// The run as it was last seen, until its entries have been read.
    run: Option<Arc<LoadedRun>>,
    /// The revision that was last seen, or zero if the run has never existed.
    revision: u64,
    has_ended: bool,
    is_outdated: bool,
    next_seq: u64,
    buffered_entries: VecDeque<HistoryEntry>,
}

impl Subscription {
    /// The next update, or `None` once the run has ended and all its entries were returned.
    ///
    /// Dropping the future loses no update, and the call can be repeated after an error.
    ///
    /// # Errors
    /// If the store cannot be read, or the engine is closed.
    pub async fn next(&mut self) -> Result<Option<Update>, Error> {
        loop {
            // An attempt's progress comes before the step that takes its outcome.
            if let Some(event) = self.progress.try_receive() {
                return Ok(Some(event.map_or_else(Update::Missed, Update::Progress)));
            }
            if let Some(entry) = self.buffered_entries.pop_front() {
                return Ok(Some(Update::Entry(Box::new(entry))));
            }
            // Frees the last page's buffer.
            self.buffered_entries = VecDeque::new();
            if Box::pin(self.read_next_page()).await? {
                continue;
            }
            if self.has_ended {
                return Ok(None);
            }
            tokio::select! {
                biased;
                () = self.progress.wait_for_event() => {}
                run = self.watch.wait_for_change() => self.accept_change(run?),
            }
        }
    }

    fn accept_change(&mut self, run: Option<Arc<LoadedRun>>) {
        match run.filter(|run| self.revision <= run.revision) {
            Some(run) => self.set_run(run),
            None => self.is_outdated = true,
        }
    }

    fn set_run(&mut self, run: Arc<LoadedRun>) {
        (self.revision, self.has_ended) = (run.revision, !run.is_live());
        self.run = Some(run);
    }

    /// Returns false if there are no new entries.
    async fn read_next_page(&mut self) -> Result<bool, Error> {
        if self.is_outdated {
            match self.watch.read_run().await {
                Err(Error::UnknownRun { .. }) if self.revision == 0 => {}
                run => self.set_run(run?),
            }
            self.is_outdated = false;
        }
        let next_seq = self.next_seq;
        self.run
            .take_if(|run| run.checkpoint.entry_count <= next_seq);
        let Some(run) = &self.run else {
            return Ok(false);
        };
        let entries = read_entries(
            &self.watch.context.reader,
            run,
            self.next_seq,
            Direction::Forward,
            HISTORY_PAGE_SIZE,
        )
        .await?;
        self.next_seq = entries
            .last()
            .map_or(run.checkpoint.entry_count, |entry| entry.seq + 1);
        self.buffered_entries = entries.into();
        Ok(true)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription")
            .field("run", &self.watch.run_id)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Follows a run: each entry of its history from `from` on, whichever process writes it, and
    /// the progress that attempts in this process emit from now on.
    ///
    /// The run need not exist yet, so subscribe first to miss no progress.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::Update;
    ///
    /// async fn print_progress(engine: &Engine) -> Result<(), Error> {
    ///     let mut updates = engine.subscribe("import-1", 0)?;
    ///     while let Some(update) = updates.next().await? {
    ///         if let Update::Progress(progress) = update {
    ///             println!("{}", progress.text);
    ///         }
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the ID is not valid, or the engine is closed.
    pub fn subscribe(&self, run: &str, from: u64) -> Result<Subscription, Error> {
        let watch = Watch::new(self.context.clone(), parse_run_id(run)?)?;
        Ok(Subscription {
            progress: watch.subscribe_to_progress(),
            watch,
            run: None,
            revision: 0,
            has_ended: false,
            is_outdated: true,
            next_seq: from,
            buffered_entries: VecDeque::new(),
        })
    }
}
