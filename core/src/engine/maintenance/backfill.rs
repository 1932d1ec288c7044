//! Gives existing runs the entries of an index that was added or changed.
//!
//! A run's index keys record its progress, so a backfill needs no state of its own to resume.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::engine::api::engine::Engine;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::index::is_later_version;
use crate::engine::runtime::context::EngineContext;
use crate::engine::text::format_count;
use crate::engine::transaction::build_backfill_write;
use crate::engine::transaction::input::TARGET_TRANSACTION_BYTES;
use crate::store::{
    CategoryFilter, Change, CommitOutcome, Direction, IndexKeyFilter, Millis, Name, RunId,
    RunNumber, RunScan, RunWrite, ScanKey, ScanSource, Version,
};

const PAGE_SIZE: u32 = 256;
/// How often a worker looks for runs that another build wrote without an index.
const BACKFILL_INTERVAL_MS: Millis = 10_000;
/// The interval doubles up to this many times while the remaining runs cannot be indexed.
const MAX_BACKOFF_EXPONENT: u32 = 6;

/// The report of [`Engine::backfill_indexes`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BackfillReport {
    /// How many runs got entries.
    pub indexed_count: u64,
    /// How many runs still lack an index: those that a worker is stepping, that this build cannot
    /// decode, or for which an index's function panics.
    pub remaining_count: u64,
}

impl fmt::Display for BackfillReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = format_count(self.indexed_count, "run");
        write!(f, "indexed {runs}, with {} remaining", self.remaining_count)
    }
}

impl Engine {
    /// Indexes the runs, live or ended, that lack an `#[index]` of their registered version.
    ///
    /// Every worker does this in the background, so call it only to wait for the result. It takes no
    /// step, and is safe beside workers of any build. `progress` receives the number of runs
    /// indexed, and the total.
    ///
    /// Unlike a worker, it also replaces a later `version` of an index, as a rollback needs.
    ///
    /// # Errors
    /// If the store fails. The next call continues where this one stopped.
    pub async fn backfill_indexes(
        &self,
        progress: impl FnMut(u64, u64) + Send,
    ) -> Result<BackfillReport, Error> {
        Box::pin(backfill_store(&self.context, true, progress)).await
    }
}

pub(in crate::engine) async fn run_backfill_loop(context: &EngineContext) {
    let mut exponent = 0;
    loop {
        let result = backfill_store(context, false, |_, _| {}).await;
        exponent = match &result {
            Ok(report) if report.indexed_count > 0 || report.remaining_count == 0 => 0,
            _ => MAX_BACKOFF_EXPONENT.min(exponent + 1),
        };
        match result {
            Ok(report) if report == BackfillReport::default() => {}
            Ok(report) => tracing::info!(%report, "backfilled indexes"),
            Err(error) => tracing::warn!(%error, "could not backfill indexes"),
        }
        let interval_ms = (BACKFILL_INTERVAL_MS << exponent).max(context.poll_interval_ms);
        let now = context.store.now();
        (context.environment.sleep_until(now + interval_ms, now)).await;
    }
}

async fn backfill_store(
    context: &EngineContext,
    allows_downgrade: bool,
    mut progress: impl FnMut(u64, u64) + Send,
) -> Result<BackfillReport, Error> {
    let mut plan = plan_backfill(context, allows_downgrade).await?;
    let mut report = BackfillReport::default();
    if plan.missing_keys.is_empty() {
        return Ok(report);
    }
    // A run that lacks several keys and could not be written is tried only once.
    let mut failed_numbers = BTreeSet::<RunNumber>::new();
    for (definition, key) in std::mem::take(&mut plan.missing_keys) {
        let skipped_keys = &plan.superseded_keys[&definition.version];
        let mut scan = build_scan(definition, key);
        while let keys = context.store.scan_runs(&scan).await?
            && let Some(last) = keys.last()
        {
            scan.range.end = last.clone();
            let numbers = keys.iter().map(|key| RunNumber(key.number));
            let numbers = Vec::from_iter(numbers.filter(|it| !failed_numbers.contains(it)));
            let indexed_numbers = index_runs(context, &numbers, skipped_keys).await?;
            failed_numbers.extend(numbers.iter().filter(|it| !indexed_numbers.contains(it)));
            report.indexed_count += indexed_numbers.len() as u64;
            progress(
                report.indexed_count,
                plan.run_count.max(report.indexed_count),
            );
        }
    }
    report.remaining_count = plan_backfill(context, allows_downgrade).await?.run_count;
    Ok(report)
}

struct BackfillPlan<'a> {
    /// Each index key that some run of a version lacks.
    missing_keys: Vec<(&'a WorkflowDefinition, &'a Name)>,
    /// By version, the keys of which some run has a later one. If two builds each replaced the other's,
    /// they would rewrite every run for as long as both are deployed.
    superseded_keys: BTreeMap<&'a Version, Vec<&'a Name>>,
    /// How many runs lack a missing key.
    run_count: u64,
}

async fn plan_backfill(
    context: &EngineContext,
    allows_downgrade: bool,
) -> Result<BackfillPlan<'_>, Error> {
    let counts = context.store.count_categories().await?;
    let mut plan = BackfillPlan {
        missing_keys: Vec::new(),
        superseded_keys: BTreeMap::new(),
        run_count: 0,
    };
    for definition in context.workflows.iter() {
        let categories = (counts.iter()).filter(|it| it.count.version == definition.version);
        let is_superseded = |key: &&Name| {
            let mut stored_keys = categories.clone().flat_map(|it| it.index_keys.iter());
            !allows_downgrade && stored_keys.any(|stored| is_later_version(stored, key))
        };
        let (superseded, expected): (Vec<_>, Vec<_>) =
            definition.indexes.keys.iter().partition(is_superseded);
        plan.superseded_keys.insert(&definition.version, superseded);
        let mut missing = BTreeSet::new();
        for category in categories {
            let lacking =
                (expected.iter().copied()).filter(|key| !category.index_keys.contains(key));
            if lacking.clone().next().is_some() {
                plan.run_count += category.count.runs;
            }
            missing.extend(lacking);
        }
        (plan.missing_keys).extend(missing.into_iter().map(|key| (&**definition, key)));
    }
    Ok(plan)
}

/// Newest first, since those are the runs that queries ask for most.
fn build_scan(definition: &WorkflowDefinition, key: &Name) -> RunScan {
    let version = &definition.version;
    let end = ScanKey {
        value: Vec::new(),
        number: u64::MAX,
    };
    RunScan {
        source: ScanSource::Numbers(CategoryFilter {
            workflow: Some(version.workflow.to_string()),
            graph: Some(version.graph),
            schema: Some(version.schema),
            index_keys: Some(IndexKeyFilter::Lacks(key.clone())),
            ..CategoryFilter::default()
        }),
        range: ScanKey::default()..end,
        direction: Direction::Backward,
        limit: PAGE_SIZE,
    }
}

/// Returns the runs that it wrote. A run that takes a step meanwhile conflicts, and is left out.
async fn index_runs(
    context: &EngineContext,
    numbers: &[RunNumber],
    skipped_keys: &[&Name],
) -> Result<BTreeSet<RunNumber>, Error> {
    let (mut indexed_numbers, mut batch, mut byte_count) = (BTreeSet::new(), Vec::new(), 0);
    let rows = context.store.load_search_rows(numbers).await?;
    for (index, row) in rows.iter().enumerate() {
        if let Some(write) = prepare_write(context, &row.summary.id, skipped_keys).await? {
            byte_count += write.byte_count();
            let runs = vec![write];
            batch.push(Arc::new(Change {
                runs,
                ..Change::default()
            }));
        }
        if !batch.is_empty() && (index + 1 == rows.len() || byte_count >= TARGET_TRANSACTION_BYTES)
        {
            let outcomes = context.store.commit(batch.clone()).await;
            for (change, outcome) in batch.drain(..).zip(outcomes) {
                if outcome? == CommitOutcome::Committed {
                    indexed_numbers.insert(change.runs[0].number);
                }
            }
            byte_count = 0;
        }
    }
    Ok(indexed_numbers)
}

/// `None` if the run lacks no entry, or cannot be written now.
async fn prepare_write(
    context: &EngineContext,
    run_id: &RunId,
    skipped_keys: &[&Name],
) -> Result<Option<RunWrite>, Error> {
    // A write would reset the crash count, and an owner of release 0.1 could not commit after it.
    let row = context.store.load_run(run_id).await?;
    let Some(row) = row.filter(|row| row.metadata.owner.is_none() && row.crash_count == 0) else {
        return Ok(None);
    };
    let run = match context.reader.decode_run(&row, None).await {
        Ok(Some(run)) => run,
        Ok(None) | Err(Error::Unreadable { .. }) => return Ok(None),
        Err(error) => return Err(error),
    };
    Ok(build_backfill_write(row, &run, skipped_keys))
}
