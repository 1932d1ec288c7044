//! Reads that only the web inspector needs.

use std::collections::BTreeSet;

use serde_json::Value;

use super::engine::Engine;
use super::list::RunSummary;
use super::search::coverage::build_catalog;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::Checkpoint;
use crate::engine::format::history::StoredEntry;
use crate::engine::format::ids::parse_run_id;
use crate::engine::time::millis_to_timestamp;
use crate::machine::{Timestamp, Usage};
use crate::store::{AttachmentId, Direction, Name, RunId, RunNumber};

const HISTORY_PAGE_SIZE: u32 = 64;

impl Engine {
    /// The names of the indexes of `workflow`, or else of all workflows.
    pub(crate) async fn list_index_names(
        &self,
        workflow: Option<&str>,
    ) -> Result<BTreeSet<Name>, Error> {
        let counts = self.context.store.count_categories().await?;
        let mut catalog = build_catalog(&self.context.workflows, &counts);
        catalog.retain(|name, _| workflow.is_none_or(|expected| name == expected));
        let indexes = catalog.into_values().flatten();
        Ok(indexes.map(|(name, _)| name).collect())
    }

    /// `None` if there is no such run.
    pub(crate) async fn load_creation_time(&self, id: &str) -> Result<Option<Timestamp>, Error> {
        let row = self.context.store.load_run(&parse_run_id(id)?).await?;
        Ok(row.map(|row| millis_to_timestamp(row.created_at)))
    }

    /// The ID of the run `number`, unless it is deleted.
    pub(crate) async fn load_run_id(&self, number: RunNumber) -> Result<Option<RunId>, Error> {
        let mut rows = self.context.store.load_search_rows(&[number]).await?;
        Ok(rows.pop().map(|row| row.summary.id))
    }

    /// The [`step`](crate::engine::RunView::step) at which a run has the status and the states of
    /// `summary`. `None` if it no longer has them, or its checkpoint is corrupt.
    pub(crate) async fn load_step(&self, summary: &RunSummary) -> Result<Option<u64>, Error> {
        let row = self.context.store.load_run(&summary.id).await?;
        let row = row.filter(|row| {
            (row.number, row.metadata.status) == (summary.number, summary.status)
                && *row.metadata.states == *summary.states
        });
        Ok(row.and_then(|row| Some(Checkpoint::unpack(&row.checkpoint).ok()?.last_change_seq())))
    }

    /// The usage of a run after the entry `seq`. `None` if the step before that entry is pruned.
    pub(crate) async fn compute_usage_at(
        &self,
        id: &str,
        seq: u64,
    ) -> Result<Option<Usage>, Error> {
        let reader = &self.context.reader;
        let run = reader.find_run(id).await?;
        let (mut usage, mut next_seq) = (Usage::default(), Some(seq));
        while let Some(start_seq) = next_seq {
            let page = reader.read_history(&run, start_seq, Direction::Backward, HISTORY_PAGE_SIZE);
            let page = page.await?;
            next_seq = page.last().and_then(|(seq, _)| seq.checked_sub(1));
            for (_, record) in page {
                match record.entry {
                    StoredEntry::Attempt { stats, .. } => usage += stats.usage,
                    StoredEntry::Step(step) => {
                        usage += step.usage;
                        return Ok(Some(usage));
                    }
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    /// A blob's value as JSON, or a log entry's and those before it, newest first and without the
    /// first `skip`. Empty if there is no such attachment, or if it is a secret.
    pub(crate) async fn read_attachment_json(
        &self,
        id: AttachmentId,
        skip: u32,
        limit: u32,
    ) -> Result<Vec<Value>, Error> {
        let Some(id) = self.find_earlier_log_entry(id, skip).await? else {
            return Ok(Vec::new());
        };
        let rows = self.context.store.load_attachment_chain(id, limit).await?;
        let values = rows.iter().map(|row| crate::data::to_json(row).ok());
        Ok(values.collect::<Option<_>>().unwrap_or_default())
    }

    /// The log entry that is `distance` entries before `id`.
    pub(crate) async fn find_earlier_log_entry(
        &self,
        id: AttachmentId,
        distance: u32,
    ) -> Result<Option<AttachmentId>, Error> {
        if distance == 0 {
            return Ok(Some(id));
        }
        let store = &self.context.store;
        Ok(store.find_attachment_ancestor(id, distance).await?)
    }
}
