//! The description of a query.

use std::ops::{Bound, Range, RangeBounds};

use super::condition::{Condition, Operand, Test};
use super::sort::{Cursor, Sort};
use crate::engine::definition::snapshot::get_version;
use crate::engine::error::Error;
use crate::engine::time::{MAX_MILLIS, timestamp_to_millis};
use crate::machine::index::{Index, IndexOperand, Indexable};
use crate::machine::{Stored, Timestamp};
use crate::store::{Filter, Millis, Name, Status};

/// Which runs [`Engine::find`](crate::Engine::find) returns, and in what order. A run must match
/// every filter.
///
/// ```
/// use staterail::engine::{Query, Status};
///
/// let query = Query::new().workflow("order").status(Status::Waiting).condition("cents>=1000")?;
/// # Ok::<(), staterail::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "pass it to `Engine::find`"]
pub struct Query {
    pub(super) filter: Filter,
    pub(super) is_live_only: bool,
    pub(super) graph: Option<u32>,
    pub(super) schema: Option<u32>,
    pub(super) id_prefix: Option<String>,
    pub(super) parent_id: Option<String>,
    pub(super) created: Range<Millis>,
    pub(super) entered: Range<Millis>,
    pub(super) conditions: Vec<Condition>,
    /// The workflow of each typed condition.
    pub(super) index_workflows: Vec<Name>,
    pub(super) sort: Option<Sort>,
    pub(super) cursor: Option<Cursor>,
    pub(super) allows_partial: bool,
}

pub(super) const ALL_TIMES: Range<Millis> = 0..MAX_MILLIS;

impl Default for Query {
    fn default() -> Self {
        Filter::default().into()
    }
}

impl From<Filter> for Query {
    fn from(filter: Filter) -> Self {
        Self {
            filter,
            is_live_only: false,
            graph: None,
            schema: None,
            id_prefix: None,
            parent_id: None,
            created: ALL_TIMES,
            entered: ALL_TIMES,
            conditions: Vec::new(),
            index_workflows: Vec::new(),
            sort: None,
            cursor: None,
            allows_partial: false,
        }
    }
}

impl Query {
    /// A query for all runs, 100 to a page.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only runs of the index's workflow for which it has this value.
    pub fn equal<W: Stored, T: Indexable>(
        self,
        index: Index<W, T>,
        value: impl IndexOperand<T::Operand>,
    ) -> Self {
        self.add_typed_condition(index, Test::Equal(convert_operand(&value)))
    }

    /// Only runs of the index's workflow for which its value is in `range`, such as `100..`.
    pub fn range<W: Stored, T: Indexable, V: IndexOperand<T::Operand>>(
        self,
        index: Index<W, T>,
        range: impl RangeBounds<V>,
    ) -> Self {
        let [start, end] = [range.start_bound(), range.end_bound()];
        let test = Test::Range(start.map(convert_operand), end.map(convert_operand));
        self.add_typed_condition(index, test)
    }

    fn add_typed_condition<W: Stored, T>(mut self, index: Index<W, T>, test: Test) -> Self {
        let index_name = index.name().into();
        self.conditions.push(Condition { index_name, test });
        self.index_workflows.push(get_version(W::TABLE).workflow);
        self
    }

    /// Adds a condition on an index as text, such as `customer_id=7` or `cents>=100`. The operators
    /// are `=`, `<`, `<=`, `>` and `>=`.
    ///
    /// Without [`workflow`](Self::workflow), it applies to each workflow that has such an index.
    ///
    /// # Errors
    /// If the text has no such form. `find` checks the index's name and the value's type.
    pub fn condition(mut self, text: &str) -> Result<Self, Error> {
        self.conditions.push(Condition::parse(text)?);
        Ok(self)
    }

    /// Only runs of this workflow.
    pub fn workflow(mut self, name: impl Into<String>) -> Self {
        self.filter.workflow = Some(name.into());
        self
    }

    /// Only runs whose version has this `graph` number.
    pub fn graph(mut self, graph: u32) -> Self {
        self.graph = Some(graph);
        self
    }

    /// Only runs whose version has this `schema` number.
    pub fn schema(mut self, schema: u32) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Only runs in this state: a path such as `Open.Review`, or the end of one.
    pub fn state(mut self, path: impl Into<String>) -> Self {
        self.filter.state = Some(path.into());
        self
    }

    /// Only runs with this status.
    pub fn status(mut self, status: Status) -> Self {
        self.filter.status = Some(status);
        self
    }

    /// Only runs that have not ended: those that are running, waiting or parked.
    pub fn live(mut self) -> Self {
        self.is_live_only = true;
        self
    }

    /// Only runs whose ID starts with `prefix`.
    pub fn id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.id_prefix = Some(prefix.into());
        self
    }

    /// Only the direct children of this run, whether or not it or they have ended.
    #[doc(alias = "children")]
    pub fn parent(mut self, run_id: impl Into<String>) -> Self {
        self.parent_id = Some(run_id.into());
        self
    }

    /// Only runs that were created in this range of time.
    pub fn created(mut self, times: impl RangeBounds<Timestamp>) -> Self {
        self.created = intersect_times(self.created, &times);
        self
    }

    /// Only runs that entered their current state in this range of time. For a run that is `done`
    /// or `failed`, that is when it ended.
    pub fn entered(mut self, times: impl RangeBounds<Timestamp>) -> Self {
        self.entered = intersect_times(self.entered, &times);
        self
    }

    /// Only runs with a lower number.
    #[cfg(feature = "web")]
    pub(crate) fn before(mut self, number: crate::store::RunNumber) -> Self {
        self.filter.before = Some(number);
        self
    }

    /// Sets the order. The default is that of the query's first range: an index, then
    /// [`entered`](Self::entered), then the ID for a prefix or a parent, and otherwise newest first.
    pub fn sort(mut self, sort: Sort) -> Self {
        self.sort = Some(sort);
        self
    }

    /// The most runs in a page, from 1 to 100,000.
    pub fn limit(mut self, run_count: u32) -> Self {
        self.filter.limit = run_count;
        self
    }

    /// Continues after an earlier page of the same query. `None` starts at the first page.
    pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
        self.cursor = cursor.into();
        self
    }

    /// Leaves out the runs that an index does not cover, in place of failing with
    /// [`Error::IndexIncomplete`], and counts them in the page.
    pub fn allow_partial(mut self) -> Self {
        self.allows_partial = true;
        self
    }

    /// The order that was set, or else the one in which a range of the query is stored.
    pub(super) fn choose_sort(&self) -> Sort {
        let mut conditions = self.conditions.iter();
        if let Some(sort) = &self.sort {
            sort.clone()
        } else if let Some(range) = conditions.find(|it| matches!(it.test, Test::Range(..))) {
            Sort::Ascending(range.index_name.clone())
        } else if self.entered != ALL_TIMES {
            Sort::LongestInState
        } else if self.id_prefix.is_some() || self.parent_id.is_some() {
            Sort::Id
        } else {
            Sort::Newest
        }
    }
}

fn convert_operand<V: Indexable>(value: &V) -> Operand {
    Operand::Typed(V::KIND, value.to_index_value())
}

fn intersect_times(range: Range<Millis>, times: &impl RangeBounds<Timestamp>) -> Range<Millis> {
    let convert_next = |time: Timestamp| time.as_millis().saturating_add(1).max(0).cast_unsigned();
    let start = match times.start_bound().cloned() {
        Bound::Included(time) => timestamp_to_millis(time),
        Bound::Excluded(time) => convert_next(time),
        Bound::Unbounded => 0,
    };
    let end = match times.end_bound().cloned() {
        Bound::Included(time) => convert_next(time),
        Bound::Excluded(time) => timestamp_to_millis(time),
        Bound::Unbounded => MAX_MILLIS,
    };
    range.start.max(start)..range.end.min(end)
}
