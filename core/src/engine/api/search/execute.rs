//! Collects one page of a query.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::coverage::QueryIndex;
use super::plan::Plan;
use super::sort::Sort;
use super::source::{Source, SourceOrder};
use crate::engine::error::Error;
use crate::engine::runtime::context::EngineContext;
use crate::store::{
    CategoryCount, CategoryFilter, Direction, RunNumber, ScanKey, ScanSource, SearchRow, Version,
};

const MIN_BATCH_SIZE: u32 = 16;
const MAX_BATCH_SIZE: u32 = 1024;
/// The most runs outside an index that a query evaluates from their checkpoints.
const MAX_UNCOVERED_RUNS: u64 = 4096;

/// The best matches so far.
pub(super) struct PageCollector<'a> {
    context: &'a EngineContext,
    direction: Direction,
    /// The sort key that the previous page ended with.
    start: Option<ScanKey>,
    /// One more than the page's size, to tell whether another page follows.
    capacity: usize,
    rows: BTreeMap<ScanKey, SearchRow>,
    /// The runs that have matched or were skipped. A run may be in several sources.
    decided_numbers: BTreeSet<u64>,
    pub skipped_count: u64,
}

impl<'a> PageCollector<'a> {
    pub fn new(
        context: &'a EngineContext,
        direction: Direction,
        start: Option<ScanKey>,
        capacity: usize,
    ) -> Self {
        Self {
            context,
            direction,
            start,
            capacity,
            rows: BTreeMap::new(),
            decided_numbers: BTreeSet::new(),
            skipped_count: 0,
        }
    }

    /// The matches with their sort keys, in the query's order.
    pub fn into_rows(self) -> Vec<(ScanKey, SearchRow)> {
        match self.direction {
            Direction::Forward => self.rows.into_iter().collect(),
            Direction::Backward => self.rows.into_iter().rev().collect(),
        }
    }

    /// Adds the matches of `plan`.
    ///
    /// The uncovered runs go first. One that gets its entry meanwhile is then found in the index,
    /// and one that loses its key keeps the entry that it had.
    pub async fn collect(
        &mut self,
        plan: &Plan<'_>,
        counts: &[CategoryCount],
    ) -> Result<(), Error> {
        let computes_entries = self.collect_uncovered(plan, counts).await?;
        for sources in plan.build_source_groups(counts) {
            self.read_sources(plan, sources, computes_entries).await?;
        }
        Ok(())
    }

    /// Returns false if there are too many such runs, and they are skipped.
    async fn collect_uncovered(
        &mut self,
        plan: &Plan<'_>,
        counts: &[CategoryCount],
    ) -> Result<bool, Error> {
        let registry = &self.context.workflows;
        let (mut uncovered, mut run_count) = (BTreeMap::new(), 0);
        for CategoryCount { count, index_keys } in counts {
            let version = &count.version;
            if plan.matches_category(version, count.status, &count.states)
                && let Some((index, _)) = (plan.ranges.iter())
                    .find(|(index, _)| !index.covers(registry, version, index_keys))
            {
                uncovered.insert((version, index.id), index);
                run_count += count.runs;
            }
        }

        let mut keys = Vec::new();
        for ((version, _), index) in uncovered {
            let source = ScanSource::Numbers(CategoryFilter {
                graph: Some(version.graph),
                schema: Some(version.schema),
                index_keys: Some(index.select_uncovered(registry, version)),
                ..plan.category.clone()
            });
            let range = plan.build_number_range(&[]);
            let mut source = Source::new(source, range, SourceOrder::ByNumber, &Sort::Oldest);
            let limit = MAX_UNCOVERED_RUNS as u32 + 1;
            keys.extend(source.read_batch(&*self.context.store, limit).await?);
            if keys.len() as u64 > MAX_UNCOVERED_RUNS {
                self.skip_runs(plan, index, version, run_count, None)?;
                return Ok(false);
            }
        }
        for batch in keys.chunks(MAX_BATCH_SIZE as usize) {
            self.evaluate_runs(plan, batch, true).await?;
        }
        Ok(true)
    }

    /// Reads the sources in turns, until one has ended or the page is full up to a position that one
    /// has reached. So the cost is bounded by the source that suits the data best.
    async fn read_sources(
        &mut self,
        plan: &Plan<'_>,
        mut sources: Vec<Source>,
        computes_entries: bool,
    ) -> Result<(), Error> {
        let mut position = self.start.clone();
        let mut batch_size = (self.capacity as u32).clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE);
        loop {
            for source in &mut sources {
                if let Some(position) = &position {
                    source.skip_to(position);
                }
                let keys = source.read_batch(&*self.context.store, batch_size).await?;
                self.evaluate_runs(plan, &keys, computes_entries).await?;
                let Some(last) = keys.get(batch_size as usize - 1) else {
                    return Ok(());
                };
                if let Some(reached) = source.compute_position(last) {
                    if self.is_full_at(&reached) {
                        return Ok(());
                    }
                    if (position.as_ref()).is_none_or(|other| self.is_after(&reached, other)) {
                        position = Some(reached);
                    }
                }
            }
            batch_size = (batch_size * 2).min(MAX_BATCH_SIZE);
        }
    }

    fn is_after(&self, key: &ScanKey, other: &ScanKey) -> bool {
        key.cmp(other)
            == match self.direction {
                Direction::Forward => Ordering::Greater,
                Direction::Backward => Ordering::Less,
            }
    }

    fn get_last_key(&self) -> Option<&ScanKey> {
        match self.direction {
            Direction::Forward => self.rows.keys().next_back(),
            Direction::Backward => self.rows.keys().next(),
        }
    }

    fn is_full_at(&self, position: &ScanKey) -> bool {
        self.rows.len() == self.capacity
            && (self.get_last_key()).is_some_and(|last| !self.is_after(last, position))
    }

    /// Loads the runs of `keys`, and keeps those that belong in the page.
    async fn evaluate_runs(
        &mut self,
        plan: &Plan<'_>,
        keys: &[ScanKey],
        computes_entries: bool,
    ) -> Result<(), Error> {
        let numbers = keys.iter().map(|key| key.number);
        let undecided = numbers.filter(|number| !self.decided_numbers.contains(number));
        let numbers = Vec::from_iter(undecided.map(RunNumber));
        if numbers.is_empty() {
            return Ok(());
        }
        for mut row in self.context.store.load_search_rows(&numbers).await? {
            if !plan.matches_metadata(&row) {
                continue;
            }
            if self.find_uncovered_index(plan, &row).is_some() {
                if !computes_entries || !self.compute_entries(&mut row).await? {
                    continue;
                }
                if let Some(index) = self.find_uncovered_index(plan, &row) {
                    let run = &row.summary;
                    self.decided_numbers.insert(run.number.0);
                    self.skip_runs(plan, index, &run.metadata.version, 1, Some(&run.id))?;
                    continue;
                }
            }
            if let Some(key) = plan.compute_sort_key(&row) {
                self.insert_match(key, row);
            }
        }
        Ok(())
    }

    fn insert_match(&mut self, key: ScanKey, row: SearchRow) {
        if (self.start.as_ref()).is_none_or(|start| self.is_after(&key, start))
            && self.decided_numbers.insert(key.number)
        {
            self.rows.insert(key, row);
        }
        if self.rows.len() > self.capacity {
            match self.direction {
                Direction::Forward => self.rows.pop_last(),
                Direction::Backward => self.rows.pop_first(),
            };
        }
    }

    fn find_uncovered_index<'p>(
        &self,
        plan: &'p Plan<'_>,
        row: &SearchRow,
    ) -> Option<&'p QueryIndex> {
        let (registry, metadata) = (&self.context.workflows, &row.summary.metadata);
        let mut indexes = plan.ranges.iter().map(|(index, _)| index);
        indexes.find(|index| !index.covers(registry, &metadata.version, &metadata.index_keys))
    }

    /// Adds to `row` the entries that this build can compute. Returns false if the run is deleted.
    async fn compute_entries(&self, row: &mut SearchRow) -> Result<bool, Error> {
        let Some(definition) = self.context.workflows.get(&row.summary.metadata.version) else {
            return Ok(true);
        };
        let run = match self.context.reader.load_run(&row.summary.id).await {
            Ok(run) if run.number == row.summary.number => run,
            Ok(_) | Err(Error::UnknownRun { .. }) => return Ok(false),
            Err(Error::Unreadable { .. }) => return Ok(true),
            Err(error) => return Err(error),
        };
        // The run may have been migrated since the row was read.
        let definition = run.definition.as_ref().unwrap_or(definition);
        let Ok(snapshot) = run.read_snapshot() else {
            return Ok(true);
        };
        let metadata = &mut row.summary.metadata;
        let entries =
            (definition.indexes).compute_missing(&*snapshot, &mut metadata.index_keys, &[]);
        for (id, value) in entries {
            row.index_entries.retain(|(other_id, _)| *other_id != id);
            row.index_entries.extend(value.map(|value| (id, value)));
        }
        Ok(true)
    }

    /// Fails unless the query allows a partial result. `run_id` is set for a single run.
    fn skip_runs(
        &mut self,
        plan: &Plan<'_>,
        index: &QueryIndex,
        version: &Version,
        run_count: u64,
        run_id: Option<&str>,
    ) -> Result<(), Error> {
        self.skipped_count += run_count;
        if plan.query.allows_partial {
            return Ok(());
        }
        let key = index.find_registered_key(&self.context.workflows, version);
        let runs = run_id.map_or(format!("{run_count} runs"), |id| format!("run `{id}`"));
        let cause = match (key, run_id) {
            (None, _) => {
                "this build does not define it for that version; define it, or filter by version"
            }
            (Some(_), None) => "its backfill has not finished",
            (Some(_), Some(_)) => {
                "this build cannot decode the run, or the index's function panics"
            }
        };
        Err(Error::IndexIncomplete {
            index: index.name.clone(),
            version: version.clone().into(),
            why: format!("it does not cover {runs}, because {cause}"),
        })
    }
}
