//! The result of a query.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::Serialize;

use super::sort::Cursor;
use crate::engine::api::list::RunSummary;
use crate::machine::Timestamp;
use crate::machine::index::IndexValue;

/// One page of the runs that match a [`Query`](crate::engine::Query).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunPage {
    /// As many as the query's limit, unless this is the last page.
    pub runs: Vec<FoundRun>,
    /// Pass it to [`Query::after`](crate::engine::Query::after). `None` on the last page.
    pub next: Option<Cursor>,
    /// How many runs may match but were not examined. It is zero unless the query has
    /// [`allow_partial`](crate::engine::Query::allow_partial).
    pub skipped_count: u64,
}

/// A run that a query found. It derefs to its [`RunSummary`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoundRun {
    /// Its ID, status and states.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// When it last entered a state, in any region. An internal transition enters none.
    pub entered: Timestamp,
    /// The value of each index that it is in, by name. A text is cut after 512 bytes.
    pub indexes: BTreeMap<String, IndexValue>,
}

impl Deref for FoundRun {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.summary
    }
}
