//! Lists and counts runs. None of this needs the workflows' types.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::engine::Engine;
use crate::data;
use crate::engine::error::Error;
use crate::engine::format::ids::validate_name;
use crate::engine::time::millis_to_timestamp;
use crate::machine::{Graph, Timestamp};
use crate::store::{Count, Filter, Name, RunId, RunNumber, RunSummaryRow, Status, Version};

/// The most names that an error suggests.
const MAX_SUGGESTED_NAMES: usize = 50;

/// A run in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunSummary {
    /// Its ID.
    pub id: RunId,
    /// Pass the last of a page as [`Filter::before`] to get the next page. It is text in JSON,
    /// whose readers round large numbers.
    #[serde(serialize_with = "serialize_as_text")]
    pub number: RunNumber,
    /// The definition that it is pinned to.
    pub version: Version,
    /// Whether that definition is registered with this engine.
    pub registered: bool,
    /// False if it is live and no worker with a lease runs that definition.
    pub served: bool,
    /// Its status.
    pub status: Status,
    /// Its active states, outermost first.
    pub states: Vec<Name>,
    /// The run that started it.
    pub parent: Option<RunId>,
    /// When it was started.
    pub created: Timestamp,
    /// When it was last written.
    pub updated: Timestamp,
}

fn serialize_as_text<S: serde::Serializer>(
    number: &RunNumber,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&number.0)
}

impl Engine {
    /// One page of the runs that match, newest first.
    ///
    /// [`Filter::state`] is a state's path, such as `Open.Review`, or the end of one, such as
    /// `Review`. Where it is not a whole path of a workflow, it matches every state that ends so.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::{Filter, RunSummary, Status};
    ///
    /// async fn list_parked_runs(engine: &Engine) -> Result<Vec<RunSummary>, Error> {
    ///     engine.list(&Filter { status: Some(Status::Parked), ..Filter::default() }).await
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::UnknownName`] if neither this engine nor the store knows the workflow or the state.
    pub async fn list(&self, filter: &Filter) -> Result<Vec<RunSummary>, Error> {
        let mut rows = Vec::new();
        for exact_filter in self.resolve_filter(filter).await? {
            rows.extend(self.context.store.list_runs(&exact_filter).await?);
        }
        rows.sort_by_key(|row| Reverse(row.number));
        rows.dedup_by_key(|row| row.number);
        rows.truncate(filter.limit as usize);
        let served = self.context.store.list_served_versions().await?;
        Ok(rows
            .into_iter()
            .map(|row| self.summarize_run(row, &served))
            .collect())
    }

    /// Filters with whole paths that together match what `filter` means.
    pub(crate) async fn resolve_filter(&self, filter: &Filter) -> Result<Vec<Filter>, Error> {
        let Filter {
            workflow, state, ..
        } = filter;
        for (what, name) in [
            ("the workflow's name", workflow),
            ("the state's name", state),
        ] {
            name.as_deref()
                .map_or(Ok(()), |name| validate_name(what, name))?;
        }
        let is_registered =
            |name: &String| self.context.workflows.list_versions(name).next().is_some();
        if state.is_none() && workflow.as_ref().is_none_or(is_registered) {
            return Ok(vec![filter.clone()]);
        }
        let mut states_by_workflow = self.list_known_states().await?;
        if let Some(name) = workflow {
            if !states_by_workflow.contains_key(&**name) {
                return Err(build_unknown_name_error(
                    "workflow",
                    name,
                    states_by_workflow.into_keys(),
                ));
            }
            states_by_workflow.retain(|other, _| other == name);
        }
        let Some(state) = state else {
            return Ok(vec![filter.clone()]);
        };
        let (suffix, mut filters) = (format!(".{state}"), Vec::new());
        for (workflow, paths) in &states_by_workflow {
            let is_whole_path = paths.contains(&**state);
            let matching = paths.iter().filter(|path| {
                if is_whole_path {
                    *path == state
                } else {
                    path.ends_with(&suffix)
                }
            });
            filters.extend(matching.map(|path| Filter {
                workflow: Some(workflow.to_string()),
                state: Some(path.to_string()),
                ..filter.clone()
            }));
        }
        if filters.is_empty() {
            let paths: BTreeSet<_> = states_by_workflow.into_values().flatten().collect();
            return Err(build_unknown_name_error("state", state, paths.into_iter()));
        }
        Ok(filters)
    }

    /// The paths of each workflow's states, over the registered graphs, the stored ones and the runs.
    async fn list_known_states(&self) -> Result<BTreeMap<Name, BTreeSet<Name>>, Error> {
        let (store, workflows) = (&self.context.store, &self.context.workflows);
        let mut states_by_workflow = BTreeMap::<Name, BTreeSet<Name>>::new();
        let mut add_graph = |version: &Version, graph: &Graph| {
            let paths = graph.states.iter().map(|state| state.name.clone().into());
            states_by_workflow
                .entry(version.workflow.clone())
                .or_default()
                .extend(paths);
        };
        for definition in workflows.iter() {
            add_graph(&definition.version, &definition.graph);
        }
        for stored in store.list_definitions().await? {
            if workflows.get(&stored.version).is_none() {
                add_graph(&stored.version, &data::decode(&stored.encoded_graph)?);
            }
        }
        for count in store.count_runs().await? {
            states_by_workflow
                .entry(count.version.workflow)
                .or_default()
                .extend(count.states);
        }
        Ok(states_by_workflow)
    }

    /// How many runs there are of each version, status and set of states.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn count_live_runs(engine: &Engine) -> Result<u64, Error> {
    ///     let counts = engine.counts().await?;
    ///     Ok(counts.iter().filter(|count| count.status.is_live()).map(|count| count.runs).sum())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store cannot be read.
    #[doc(alias = "count_runs")]
    pub async fn counts(&self) -> Result<Vec<Count>, Error> {
        Ok(self.context.store.count_runs().await?)
    }

    /// The live runs that have no compatible worker, counted as by [`counts`](Self::counts).
    ///
    /// They keep what is sent to them, and continue when a worker registers their version.
    ///
    /// # Errors
    /// If the store cannot be read.
    #[doc(alias = "count_runs_without_worker")]
    pub async fn unserved(&self) -> Result<Vec<Count>, Error> {
        let served = self.context.store.list_served_versions().await?;
        let mut counts = self.counts().await?;
        counts.retain(|count| count.status.is_live() && !served.contains(&count.version));
        Ok(counts)
    }

    /// The graph of a version: the registered one, or else the one that the store keeps.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn graph(&self, version: &Version) -> Result<Option<Graph>, Error> {
        if let Some(definition) = self.context.workflows.get(version) {
            return Ok(Some(definition.graph.clone()));
        }
        let definitions = self.context.store.list_definitions().await?;
        let stored = definitions.iter().find(|stored| stored.version == *version);
        Ok(stored
            .map(|stored| data::decode(&stored.encoded_graph))
            .transpose()?)
    }

    pub(crate) fn summarize_run(&self, row: RunSummaryRow, served: &[Version]) -> RunSummary {
        let metadata = row.metadata;
        RunSummary {
            id: row.id,
            number: row.number,
            registered: self.context.workflows.get(&metadata.version).is_some(),
            served: !metadata.status.is_live() || served.contains(&metadata.version),
            version: metadata.version,
            status: metadata.status,
            states: metadata.states.to_vec(),
            parent: row.parent_id,
            created: millis_to_timestamp(row.created_at),
            updated: millis_to_timestamp(row.updated_at),
        }
    }
}

pub(super) fn build_unknown_name_error(
    what: &'static str,
    name: &str,
    known: impl Iterator<Item = Name>,
) -> Error {
    Error::UnknownName {
        what,
        name: name.to_owned(),
        known: known.take(MAX_SUGGESTED_NAMES).collect(),
    }
}
