//! Follows the histories of all runs.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::engine::Engine;
use super::history::{EntryDecoder, HistoryEntry};
use crate::engine::error::Error;
use crate::engine::format::history::HistoryRecord;
use crate::engine::format::ids::validate_name;
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::runtime::context::EngineContext;
use crate::store::{FeedCursor, FeedEntry, Name, RunId};

/// An entry of a history, and the run that it belongs to.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunEntry {
    /// The run's ID.
    pub run: RunId,
    /// The run's workflow.
    pub workflow: Name,
    /// The entry.
    #[serde(flatten)]
    pub entry: HistoryEntry,
}

/// The entries of many runs. It reads them from the store, so a slow reader delays nothing else and
/// misses only what is pruned.
pub struct Feed {
    context: Arc<EngineContext>,
    workflow: Option<String>,
    cursor: FeedCursor,
    buffered_rows: VecDeque<FeedEntry>,
}

impl Feed {
    /// Waits for the next entry.
    ///
    /// Dropping the future loses no entry, and the call can be repeated after an error.
    ///
    /// # Errors
    /// If the store or an entry cannot be read, or the engine is closed.
    pub async fn next(&mut self) -> Result<RunEntry, Error> {
        loop {
            let Some(row) = self.buffered_rows.pop_front() else {
                self.buffered_rows = self.wait_for_page().await?.into();
                continue;
            };
            self.cursor = row.cursor;
            // A row of another workflow has no bytes, and only moves the cursor.
            if let Some(bytes) = &row.bytes {
                let decoder = EntryDecoder {
                    run_id: &row.run_id,
                    run_number: row.cursor.run_number,
                    workflow: &row.workflow,
                };
                return Ok(RunEntry {
                    entry: decoder.decode(
                        row.cursor.seq,
                        HistoryRecord::unpack(bytes, decoder.run_number)?,
                    )?,
                    run: row.run_id,
                    workflow: row.workflow,
                });
            }
        }
    }

    async fn wait_for_page(&self) -> Result<Vec<FeedEntry>, Error> {
        let context = &*self.context;
        loop {
            let (mut seen_local, mut seen_remote) = (
                context.local_writes.version(),
                context.remote_writes.version(),
            );
            if context.actors.is_closed() {
                return Err(Error::Closed);
            }
            let page = context
                .store
                .load_feed(self.cursor, self.workflow.as_deref(), HISTORY_PAGE_SIZE)
                .await?;
            if !page.is_empty() {
                return Ok(page);
            }
            tokio::select! {
                biased;
                () = context.local_writes.wait_for_change(&mut seen_local) => {}
                () = context.remote_writes.wait_for_change(&mut seen_remote) => {}
                () = context.sleep_until_next_poll() => {}
            }
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed")
            .field("workflow", &self.workflow)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Follows all runs of a workflow, or with `None` of every workflow: each entry that any process
    /// adds to their histories from now on, with each run's entries in order.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn print_order_changes(engine: &Engine) -> Result<(), Error> {
    ///     let mut feed = engine.subscribe_all(Some("order")).await?;
    ///     loop {
    ///         let change = feed.next().await?;
    ///         println!("{} has entry {}", change.run, change.entry.seq);
    ///     }
    /// }
    /// ```
    ///
    /// # Errors
    /// If the name is not valid, or the store cannot be read.
    pub async fn subscribe_all(&self, workflow: Option<&str>) -> Result<Feed, Error> {
        workflow.map_or(Ok(()), |name| validate_name("the workflow's name", name))?;
        Ok(Feed {
            context: self.context.clone(),
            workflow: workflow.map(Into::into),
            cursor: self.context.store.get_feed_end().await?,
            buffered_rows: VecDeque::new(),
        })
    }
}
