//! Deletes finished runs and old history.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::run_scan::RunScanner;
use crate::engine::api::engine::Engine;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::Checkpoint;
use crate::engine::format::history::HistoryRecord;
use crate::engine::random::compute_first_run_number;
use crate::engine::reader::HISTORY_PAGE_SIZE;
use crate::engine::runtime::context::EngineContext;
use crate::engine::text::format_count;
use crate::engine::time::duration_to_millis;
use crate::store::{Direction, HistoryRange, Millis, RunSummaryRow, Status, Store, Version};

/// How often a worker with a retention policy prunes.
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// What to delete. The default deletes nothing.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    /// Only of this workflow.
    pub workflow: Option<String>,
    /// Runs that ended longer ago than this, with the blobs, logs and secrets that no other run has.
    ///
    /// The ID of a deleted run can be started again, so let this exceed the time in which any sender
    /// may repeat a request.
    pub finished: Option<Duration>,
    /// History that is older than this, up to the last snapshot that it holds by then.
    ///
    /// The run keeps its state, timers, tokens and deduplication keys, and replays from there.
    pub history: Option<Duration>,
    /// Whether to count and delete nothing.
    pub dry_run: bool,
}

/// The report of [`Engine::prune`]: what it deleted, or in a dry run would delete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[doc(alias = "PruneReport")]
#[non_exhaustive]
pub struct Pruned {
    /// Whether nothing was deleted.
    pub dry_run: bool,
    /// How many whole runs.
    pub runs: u64,
    /// How many entries of the runs that remain.
    pub entries: u64,
}

impl Pruned {
    pub(crate) fn format_counts(&self) -> String {
        let (runs, entries) = (
            format_count(self.runs, "finished run"),
            format_count(self.entries, "entry"),
        );
        format!("{runs}, and {entries} of other runs' history")
    }
}

impl fmt::Display for Pruned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.dry_run {
            "would delete"
        } else {
            "deleted"
        };
        write!(f, "{verb} {}", self.format_counts())
    }
}

impl Engine {
    /// Deletes finished runs and old history. It skips a live run and the children of one, and is
    /// safe beside workers. `progress` receives the number of runs examined, and the most there are.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use std::time::Duration;
    /// use staterail::engine::{Pruned, Retention};
    ///
    /// async fn delete_old_runs(engine: &Engine) -> Result<Pruned, Error> {
    ///     let finished = Some(Duration::from_hours(90 * 24));
    ///     engine.prune(&Retention { finished, ..Retention::default() }, |_done, _total| {}).await
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store fails, or there is no such workflow.
    pub async fn prune(
        &self,
        retention: &Retention,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<Pruned, Error> {
        prune_store(&self.context, retention, progress).await
    }
}

pub(in crate::engine) async fn run_prune_loop(context: &EngineContext, retention: &Retention) {
    loop {
        match prune_store(context, retention, |_, _| {}).await {
            Ok(Pruned {
                runs,
                entries,
                dry_run,
            }) => tracing::info!(runs, entries, dry_run, "pruned"),
            Err(error) => tracing::warn!(%error, "could not prune"),
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}

async fn prune_store(
    context: &EngineContext,
    retention: &Retention,
    mut progress: impl FnMut(u64, u64) + Send,
) -> Result<Pruned, Error> {
    let (store, dry_run) = (&*context.store, retention.dry_run);
    let compute_cutoff = |age: Option<Duration>| store.now().checked_sub(duration_to_millis(age?));
    let (finished_cutoff, history_cutoff) = (
        compute_cutoff(retention.finished),
        compute_cutoff(retention.history),
    );
    let before = finished_cutoff
        .max(history_cutoff)
        .map(|cutoff| compute_first_run_number(cutoff + 1));
    let is_selected = |_: &Version, status: Status| {
        history_cutoff.is_some() || finished_cutoff.is_some() && !status.is_live()
    };
    let mut scanner =
        RunScanner::new(context, retention.workflow.as_deref(), before, is_selected).await?;

    let (mut report, mut done_count) = (
        Pruned {
            dry_run,
            ..Pruned::default()
        },
        0,
    );
    while let Some(page) = scanner.next_page().await? {
        let mut expired_numbers = Vec::new();
        for run in &page {
            if finished_cutoff.is_some_and(|cutoff| run.updated_at <= cutoff)
                && is_deletable(store, run).await?
            {
                expired_numbers.push(run.number);
            } else if let Some(cutoff) = history_cutoff.filter(|&cutoff| run.created_at <= cutoff) {
                let seqs = find_expired_entries(store, run, cutoff).await?;
                report.entries += match dry_run || seqs.is_empty() {
                    true => seqs.end.saturating_sub(seqs.start),
                    false => store.trim_history(run.number, seqs.end).await?,
                };
            }
        }
        report.runs += match dry_run || expired_numbers.is_empty() {
            true => expired_numbers.len() as u64,
            false => store.delete_runs(&expired_numbers).await?,
        };
        done_count += page.len() as u64;
        progress(done_count, scanner.estimate_total(done_count));
    }
    Ok(report)
}

/// Whether the store would delete it.
async fn is_deletable(store: &dyn Store, run: &RunSummaryRow) -> Result<bool, Error> {
    let metadata = &run.metadata;
    if metadata.status.is_live() || metadata.owner.is_some() || metadata.due_at.is_some() {
        return Ok(false);
    }
    let Some(parent_id) = &run.parent_id else {
        return Ok(true);
    };
    let parent = store.load_run(parent_id).await?;
    Ok(parent.is_none_or(|parent| !parent.metadata.status.is_live()))
}

/// The entries before the last snapshot that is no later than `cutoff`. An entry that cannot be
/// decoded ends the range, so that it is kept for inspection.
async fn find_expired_entries(
    store: &dyn Store,
    run: &RunSummaryRow,
    cutoff: Millis,
) -> Result<Range<u64>, Error> {
    let row = store.load_run(&run.id).await?;
    let checkpoint = row.and_then(|row| Checkpoint::unpack(&row.checkpoint).ok());
    let last_snapshot_seq = checkpoint.map_or(0, |checkpoint| checkpoint.last_snapshot_seq);
    let (mut start_seq, mut first_seq, mut end_seq) = (0, None, 0);
    'history: while last_snapshot_seq > 0 && start_seq <= last_snapshot_seq {
        let range = HistoryRange {
            start_seq,
            direction: Direction::Forward,
            limit: HISTORY_PAGE_SIZE,
        };
        let page = store.load_history(run.number, range).await?;
        start_seq = page.last().map_or(u64::MAX, |row| row.seq + 1);
        for row in page {
            first_seq.get_or_insert(row.seq);
            match HistoryRecord::unpack(&row.bytes, run.number) {
                Ok(record) if record.timestamp > cutoff => break 'history,
                Ok(record) if record.has_snapshot() => end_seq = row.seq,
                Ok(_) => {}
                Err(_) => break 'history,
            }
        }
    }
    Ok(first_seq.unwrap_or(0)..end_seq)
}
