//! A query with its names resolved: the test for one run, and the sources that contain every match.

use std::collections::BTreeSet;
use std::ops::Range;

use super::condition::{compute_successor, get_full_range};
use super::coverage::{IndexCatalog, QueryIndex};
use super::query::{ALL_TIMES, Query};
use super::sort::Sort;
use super::source::{Source, SourceOrder};
use crate::engine::api::list::build_unknown_name_error;
use crate::engine::error::Error;
use crate::engine::format::ids::{compute_prefix_range, list_child_id_prefixes};
use crate::engine::random::compute_first_run_number;
use crate::store::{
    CategoryCount, CategoryFilter, Filter, IndexKeyFilter, Millis, Name, ScanKey, ScanSource,
    SearchRow, Status, Version,
};

/// No run number encodes a later time.
const MAX_CREATION_TIME: Millis = (1 << 42) - 1;

/// The part of a query for one workflow and one state, or for all if it names none.
pub(super) struct Plan<'a> {
    pub query: &'a Query,
    pub sort: &'a Sort,
    pub category: CategoryFilter,
    /// Each index that the query filters or sorts by, with the values that match.
    pub ranges: Vec<(QueryIndex, Range<Vec<u8>>)>,
}

/// `filters` are the query's own, with whole paths as states.
pub(super) fn build_plans<'a>(
    query: &'a Query,
    sort: &'a Sort,
    filters: Vec<Filter>,
    catalog: &IndexCatalog,
) -> Result<Vec<Plan<'a>>, Error> {
    let filtered_names = query.conditions.iter().map(|it| &it.index_name);
    let names: BTreeSet<_> = filtered_names.chain(sort.index_name()).collect();
    let (mut plans, mut known_names) = (Vec::new(), BTreeSet::new());
    for filter in filters
        .into_iter()
        .flat_map(|it| split_by_status(query, it))
    {
        let plan = |workflow: Option<String>, ranges| Plan {
            query,
            sort,
            category: CategoryFilter {
                workflow,
                graph: query.graph,
                schema: query.schema,
                state: filter.state.clone(),
                status: filter.status,
                index_keys: None,
            },
            ranges,
        };
        if names.is_empty() {
            plans.push(plan(filter.workflow.clone(), Vec::new()));
            continue;
        }
        for (workflow, kinds) in catalog {
            if filter.workflow.as_ref().is_some_and(|it| it != workflow) {
                continue;
            }
            known_names.extend(kinds.keys());
            if !names.iter().all(|&name| kinds.contains_key(name)) {
                continue;
            }
            let mut ranges = Vec::new();
            for &name in &names {
                let mut values = get_full_range();
                for condition in query.conditions.iter().filter(|it| it.index_name == *name) {
                    values = intersect(values, condition.encode_range(kinds[name])?);
                }
                ranges.push((QueryIndex::new(workflow, name, kinds[name]), values));
            }
            plans.push(plan(Some(workflow.to_string()), ranges));
        }
    }
    match names.difference(&known_names).next() {
        Some(name) => {
            let known_names = known_names.iter().map(|&name| name.clone());
            Err(build_unknown_name_error("index", name, known_names))
        }
        None if plans.is_empty() => {
            let reason = format!("uses the indexes {names:?}, and no workflow has them all");
            Err(Error::invalid("the query", reason))
        }
        None => Ok(plans),
    }
}

/// A scan selects one status or all, so a query for live runs has a filter for each live status.
fn split_by_status(query: &Query, filter: Filter) -> Vec<Filter> {
    if !query.is_live_only || filter.status.is_some() {
        return vec![filter];
    }
    let statuses = Status::ALL.into_iter().filter(|status| status.is_live());
    Vec::from_iter(statuses.map(|status| Filter {
        status: Some(status),
        ..filter.clone()
    }))
}

fn intersect<T: Ord>(a: Range<T>, b: Range<T>) -> Range<T> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn select_order(has_sort_keys: bool) -> SourceOrder {
    match has_sort_keys {
        true => SourceOrder::Same,
        false => SourceOrder::Unrelated,
    }
}

/// The keys whose value is in `values`.
fn build_key_range<T: Into<Vec<u8>>>(values: Range<T>) -> Range<ScanKey> {
    let [start, end] = [values.start, values.end].map(|value| ScanKey {
        value: value.into(),
        number: 0,
    });
    start..end
}

impl Plan<'_> {
    pub fn matches_category(&self, version: &Version, status: Status, states: &[Name]) -> bool {
        let filter = &self.category;
        (filter.workflow.as_ref()).is_none_or(|name| version.workflow == *name)
            && filter.graph.is_none_or(|graph| version.graph == graph)
            && filter.schema.is_none_or(|schema| version.schema == schema)
            && filter.status.is_none_or(|expected| status == expected)
            && (status.is_live() || !self.query.is_live_only)
            && (filter.state.as_ref()).is_none_or(|path| states.iter().any(|state| state == path))
    }

    /// Tests every filter except those on indexes.
    pub fn matches_metadata(&self, row: &SearchRow) -> bool {
        let (query, run, metadata) = (self.query, &row.summary, &row.summary.metadata);
        self.matches_category(&metadata.version, metadata.status, &metadata.states)
            && (query.filter.before).is_none_or(|before| run.number < before)
            && query.created.contains(&run.created_at)
            && query.entered.contains(&row.entered_at)
            && (query.id_prefix.as_ref()).is_none_or(|prefix| run.id.starts_with(prefix))
            && (query.parent_id.as_deref()).is_none_or(|id| run.parent_id.as_deref() == Some(id))
    }

    /// Returns `None` unless the run's index entries match.
    pub fn compute_sort_key(&self, row: &SearchRow) -> Option<ScanKey> {
        let mut value = match self.sort {
            Sort::LongestInState => row.entered_at.to_be_bytes().into(),
            Sort::Id => row.summary.id.as_bytes().into(),
            _ => Vec::new(),
        };
        for (index, values) in &self.ranges {
            let mut entries = row.index_entries.iter();
            let (_, entry) =
                entries.find(|(id, entry)| *id == index.id && values.contains(entry))?;
            if self.sort.index_name() == Some(&index.name) {
                value.clone_from(entry);
            }
        }
        let number = row.summary.number.0;
        Some(ScanKey { value, number })
    }

    /// The keys of `value` whose run numbers the query's times allow.
    pub fn build_number_range(&self, value: &[u8]) -> Range<ScanKey> {
        let query = self.query;
        let end_time = query.created.end.min(query.entered.end);
        let [start, end] = [query.created.start, end_time]
            .map(|time| compute_first_run_number(time.min(MAX_CREATION_TIME)).0);
        let end = query.filter.before.map_or(end, |before| end.min(before.0));
        let [start, end] = [start, end].map(|number| ScanKey {
            value: value.into(),
            number,
        });
        start..end
    }

    /// Divides the matches into groups. Each source of a group contains all of that group's matches,
    /// and those that are likely to be short come first.
    pub fn build_source_groups(&self, counts: &[CategoryCount]) -> Vec<Vec<Source>> {
        // Only the runs that have an index key are stored in order of their state times.
        let uses_state_times = (*self.sort == Sort::LongestInState
            || self.query.entered != ALL_TIMES)
            && counts.iter().any(|CategoryCount { count, index_keys }| {
                !index_keys.is_empty()
                    && self.matches_category(&count.version, count.status, &count.states)
            });
        let child_prefixes = match &self.query.parent_id {
            Some(id) => list_child_id_prefixes(id).into_iter().map(Some).collect(),
            None => vec![None],
        };
        let mut groups = Vec::new();
        for child_prefix in &child_prefixes {
            let build_group = |last_sources: Vec<Source>| {
                let ranges = self.ranges.iter();
                let indexes = ranges.map(|(index, values)| self.build_index_source(index, values));
                let ids = self.build_id_source(child_prefix.as_deref());
                indexes.chain(ids).chain(last_sources).collect()
            };
            let numbers = self.build_number_source(None);
            if !uses_state_times {
                groups.push(build_group(vec![numbers]));
                continue;
            }
            if self.ranges.is_empty() {
                let has_no_key = IndexKeyFilter::LacksPrefix(String::new());
                groups.push(build_group(vec![
                    self.build_number_source(Some(has_no_key)),
                ]));
            }
            groups.push(build_group(vec![self.build_time_source(), numbers]));
        }
        groups
    }

    fn build_index_source(&self, index: &QueryIndex, values: &Range<Vec<u8>>) -> Source {
        let is_single_value = values.end == compute_successor(&values.start);
        let order = match self.sort {
            sort if sort.index_name() == Some(&index.name) => SourceOrder::Same,
            _ if is_single_value => self.get_number_order(),
            _ => SourceOrder::Unrelated,
        };
        let range = match is_single_value {
            true => self.build_number_range(&values.start),
            false => build_key_range(values.clone()),
        };
        Source::new(ScanSource::Index(index.id), range, order, self.sort)
    }

    fn build_id_source(&self, child_prefix: Option<&str>) -> Option<Source> {
        let is_sorted = *self.sort == Sort::Id;
        let prefixes = [self.query.id_prefix.as_deref(), child_prefix];
        let prefixes = prefixes
            .into_iter()
            .flatten()
            .chain(is_sorted.then_some(""));
        let ids = prefixes.map(compute_prefix_range).reduce(intersect)?;
        let order = select_order(is_sorted);
        let mut source = Source::new(ScanSource::Ids, build_key_range(ids), order, self.sort);
        source.child_prefix_len = child_prefix.map(str::len);
        Some(source)
    }

    fn build_time_source(&self) -> Source {
        let Range { start, end } = self.query.entered;
        // No run enters a state before its creation.
        let start = start.max(self.query.created.start);
        let range = build_key_range(start.to_be_bytes()..end.to_be_bytes());
        let order = select_order(*self.sort == Sort::LongestInState);
        let source = ScanSource::StateTimes(self.category.clone());
        Source::new(source, range, order, self.sort)
    }

    fn build_number_source(&self, index_keys: Option<IndexKeyFilter>) -> Source {
        let source = ScanSource::Numbers(CategoryFilter {
            index_keys,
            ..self.category.clone()
        });
        let range = self.build_number_range(&[]);
        Source::new(source, range, self.get_number_order(), self.sort)
    }

    /// The order of a source that is sorted by run number.
    fn get_number_order(&self) -> SourceOrder {
        match self.sort {
            Sort::Newest | Sort::Oldest => SourceOrder::ByNumber,
            Sort::LongestInState => SourceOrder::ByCreation,
            _ => SourceOrder::Unrelated,
        }
    }
}
