//! The call that runs a query.

use super::coverage::build_catalog;
use super::execute::PageCollector;
use super::page::{FoundRun, RunPage};
use super::plan::build_plans;
use super::query::Query;
use super::sort::{Cursor, Sort};
use crate::engine::api::engine::Engine;
use crate::engine::error::Error;
use crate::engine::format::ids::parse_run_id;
use crate::engine::format::index::{compute_index_id, decode_index_value, parse_index_key};
use crate::engine::time::millis_to_timestamp;
use crate::store::{Filter, SearchRow, Version};

const MAX_PAGE_SIZE: u32 = 100_000;

impl Engine {
    /// One page of the runs that match `query`. It sees every step that was acknowledged before it.
    ///
    /// ```
    /// use serde::{Deserialize, Serialize};
    /// use staterail::engine::Query;
    /// use staterail::{Engine, States, workflow};
    ///
    /// #[derive(States, Clone, Serialize, Deserialize)]
    /// enum Invoice { #[state(initial)] Open, #[state(done)] Paid }
    /// use invoice::*;
    ///
    /// #[derive(Clone, Serialize, Deserialize)]
    /// struct Bill { customer_id: u64 }
    ///
    /// #[workflow(name = "invoice", context = Bill)]
    /// impl Invoice {
    ///     #[on] fn pay(_: Open) -> Paid { Paid }
    ///     #[index] fn customer_id(ctx: &Bill) -> u64 { ctx.customer_id }
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), staterail::Error> {
    /// let engine = Engine::builder("memory:").register::<Invoice>(()).open().await?;
    /// engine.start::<Invoice>("invoice-1", Bill { customer_id: 7 }, Open).await?;
    /// let page = engine.find(&Query::new().equal(Invoice::CUSTOMER_ID, 7)).await?;
    /// assert_eq!(&*page.runs[0].id, "invoice-1");
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Error::UnknownName`] for an unknown workflow, state or index, [`Error::Invalid`] for a value
    /// that does not fit its index, and [`Error::IndexIncomplete`] if a match could be missing.
    #[doc(alias("search", "list_workflows"))]
    pub async fn find(&self, query: &Query) -> Result<RunPage, Error> {
        let (store, sort) = (&self.context.store, query.choose_sort());
        validate_query(query, &sort)?;
        let filters = self.resolve_filter(&infer_workflow(query)?).await?;
        let counts = store.count_categories().await?;
        let catalog = build_catalog(&self.context.workflows, &counts);

        let start = query.cursor.as_ref().map(|cursor| cursor.key.clone());
        let limit = query.filter.limit as usize;
        let mut collector = PageCollector::new(&self.context, sort.direction(), start, limit + 1);
        for plan in build_plans(query, &sort, filters, &catalog)? {
            Box::pin(collector.collect(&plan, &counts)).await?;
        }
        let skipped_count = collector.skipped_count;
        let mut rows = collector.into_rows();
        let has_more = rows.len() > limit;
        rows.truncate(limit);
        let last_key = rows.last().filter(|_| has_more).map(|(key, _)| key.clone());

        let served = store.list_served_versions().await?;
        let runs = rows.into_iter();
        Ok(RunPage {
            runs: Vec::from_iter(runs.map(|(_, row)| self.describe_match(row, &served))),
            next: last_key.map(|key| Cursor { sort, key }),
            skipped_count,
        })
    }

    fn describe_match(&self, row: SearchRow, served: &[Version]) -> FoundRun {
        let metadata = &row.summary.metadata;
        let indexes = metadata.index_keys.iter().filter_map(|key| {
            let (name, kind) = parse_index_key(key)?;
            let id = compute_index_id(&metadata.version.workflow, name);
            let (_, bytes) = row.index_entries.iter().find(|(other, _)| *other == id)?;
            Some((name.to_owned(), decode_index_value(kind, bytes)?))
        });
        FoundRun {
            indexes: indexes.collect(),
            entered: millis_to_timestamp(row.entered_at),
            summary: self.summarize_run(row.summary, served),
        }
    }
}

fn validate_query(query: &Query, sort: &Sort) -> Result<(), Error> {
    let limit = query.filter.limit;
    if !(1..=MAX_PAGE_SIZE).contains(&limit) {
        let reason = format!("must be from 1 to {MAX_PAGE_SIZE}, got {limit}");
        return Err(Error::invalid("`limit`", reason));
    }
    if let Some(cursor) = query.cursor.as_ref().filter(|cursor| cursor.sort != *sort) {
        let reason = format!("is for the order `{}`, not `{sort}`", cursor.sort);
        return Err(Error::invalid("the cursor", reason));
    }
    let prefix = query.id_prefix.iter().filter(|prefix| !prefix.is_empty());
    (prefix.chain(&query.parent_id)).try_for_each(|id| parse_run_id(id).map(drop))
}

/// The query's filter, limited to the workflow of its typed conditions.
fn infer_workflow(query: &Query) -> Result<Filter, Error> {
    let mut filter = query.filter.clone();
    for name in &query.index_workflows {
        let expected = filter.workflow.get_or_insert_with(|| name.to_string());
        if expected != name {
            let reason = format!("is for the workflow `{expected}`, but has an index of `{name}`");
            return Err(Error::invalid("the query", reason));
        }
    }
    Ok(filter)
}
