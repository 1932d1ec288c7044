//! The runs that wait for a person: for a decision, or for an operator because they are parked.
//!
//! That depends only on a run's version, status and active states. The store counts runs by exactly
//! those, so the counts say which queries are needed, and no other run is read.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{ApiResult, InspectorState, QueryParams, validate_page_size};
use super::error::ApiError;
use crate::engine::{Count, Cursor, FoundRun, Park, Query, RunSummary, Sort, Status, TimerView};
use crate::graph::{Edge, Kind, Sender, Trigger};
use crate::machine::table::is_within;
use crate::store::{Name, ScanKey};
use crate::{Engine, Error, Graph};

/// How many runs of a [`Group`] are listed.
const GROUP_SAMPLE_SIZE: u32 = 10;
/// The event that cancels a child run. A run accepts it, but does not wait for it.
const CANCEL_EVENT: &str = "cancel";

/// Why a run is in the inbox.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WaitReason {
    Decision,
    Parked,
}

impl WaitReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decision => "decision",
            Self::Parked => "parked",
        }
    }
}

/// The runs of the inbox that share a version, a status and active states.
pub(super) struct Category {
    pub count: Count,
    /// Each event that they wait for, after the state that accepts it.
    awaited_events: BTreeSet<(String, String)>,
}

impl Category {
    pub fn matches(&self, workflow: Option<&str>, reason: Option<WaitReason>) -> bool {
        let is_parked = self.count.status == Status::Parked;
        workflow.is_none_or(|name| self.count.version.workflow == name)
            && reason.is_none_or(|reason| is_parked == (reason == WaitReason::Parked))
    }

    fn contains(&self, run: &RunSummary) -> bool {
        let count = &self.count;
        (&count.version, count.status, &count.states) == (&run.version, run.status, &run.states)
    }
}

/// The parameters of the page and of `api/inbox/runs`.
#[derive(Deserialize)]
pub(super) struct InboxQuery {
    pub workflow: Option<String>,
    pub reason: Option<WaitReason>,
    pub after: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Serialize)]
pub(super) struct InboxPage {
    /// The run that has waited longest comes first.
    pub runs: Vec<InboxRun>,
    pub next: Option<Cursor>,
}

#[derive(Serialize)]
pub(super) struct InboxRun {
    #[serde(flatten)]
    pub run: FoundRun,
    pub events: BTreeSet<String>,
    pub next_timer: Option<TimerView>,
    pub projections: BTreeMap<&'static str, Value>,
    pub parked: Option<Park>,
    /// Why the three fields above could not be loaded. Such a run must not hide the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

pub(super) struct Inbox<'a> {
    engine: &'a Engine,
    counts: Vec<Count>,
    pub categories: Vec<Category>,
}

impl<'a> Inbox<'a> {
    pub async fn load(engine: &'a Engine) -> Result<Self, Error> {
        let counts = engine.counts().await?;
        let (mut categories, mut graphs) = (Vec::new(), BTreeMap::new());
        for count in &counts {
            let mut awaited_events = BTreeSet::new();
            if matches!(count.status, Status::Running | Status::Waiting) {
                if !graphs.contains_key(&count.version) {
                    graphs.insert(count.version.clone(), engine.graph(&count.version).await?);
                }
                if let Some(graph) = &graphs[&count.version] {
                    awaited_events = list_awaited_events(graph, count);
                }
            }
            if count.status == Status::Parked || !awaited_events.is_empty() {
                categories.push(Category {
                    count: count.clone(),
                    awaited_events,
                });
            }
        }
        Ok(Self {
            engine,
            counts,
            categories,
        })
    }

    pub async fn load_page(&self, query: &InboxQuery) -> Result<InboxPage, ApiError> {
        let limit = validate_page_size(query.limit)?;
        let cursor = query
            .after
            .as_deref()
            .map(str::parse::<Cursor>)
            .transpose()?;
        let categories = Vec::from_iter(
            (self.categories.iter())
                .filter(|it| it.matches(query.workflow.as_deref(), query.reason)),
        );
        let order = Query::new().sort(Sort::LongestInState).after(cursor);
        let mut found_runs = self.find_runs(&categories, &order, limit + 1).await?;
        found_runs.sort_by_key(|run| (run.entered, run.number));
        let has_more = found_runs.len() > limit as usize;
        found_runs.truncate(limit as usize);
        let next = found_runs.last().filter(|_| has_more).map(build_cursor);
        let mut runs = Vec::new();
        for run in found_runs {
            runs.push(self.describe_run(run).await);
        }
        Ok(InboxPage { runs, next })
    }

    /// Returns at least the first `limit` runs of `categories` in the order of `base_query`, unsorted.
    async fn find_runs(
        &self,
        categories: &[&Category],
        base_query: &Query,
        limit: u32,
    ) -> Result<Vec<FoundRun>, Error> {
        let mut filters = BTreeSet::new();
        for category in categories {
            let Count {
                version, status, ..
            } = &category.count;
            filters.insert((
                version,
                *status,
                self.choose_filter_state(&category.count, categories),
            ));
        }
        let mut runs = BTreeMap::new();
        for (version, status, state) in filters {
            let mut query = (base_query.clone().workflow(&*version.workflow))
                .graph(version.graph)
                .schema(version.schema)
                .status(status)
                .limit(limit);
            if let Some(state) = state {
                query = query.state(state);
            }
            let mut match_count = 0;
            while match_count < limit {
                let page = Box::pin(self.engine.find(&query)).await?;
                for run in page.runs {
                    if categories.iter().any(|category| category.contains(&run)) {
                        match_count += 1;
                        runs.insert(run.number, run);
                    }
                }
                let Some(cursor) = page.next else { break };
                query = query.after(cursor);
            }
        }
        Ok(runs.into_values().collect())
    }

    /// The state of `count`, if any, whose filter matches the fewest runs outside `categories`.
    /// Usually one matches none, but an event that joins regions depends on several states.
    fn choose_filter_state(&self, count: &Count, categories: &[&Category]) -> Option<Name> {
        let excluded = Vec::from_iter(self.counts.iter().filter(|other| {
            (&other.version, other.status) == (&count.version, count.status)
                && categories.iter().all(|category| category.count != **other)
        }));
        let count_excluded_runs = |state: &Option<&Name>| -> u64 {
            let matching = (excluded.iter())
                .filter(|other| state.is_none_or(|state| other.states.contains(state)));
            matching.map(|other| other.runs).sum()
        };
        let candidates = [None].into_iter().chain(count.states.iter().map(Some));
        candidates
            .min_by_key(count_excluded_runs)
            .flatten()
            .cloned()
    }

    async fn describe_run(&self, run: FoundRun) -> InboxRun {
        let categories = self.categories.iter().filter(|it| it.contains(&run));
        let events = Vec::from_iter(categories.flat_map(|category| &category.awaited_events));
        let mut row = InboxRun {
            events: events.into_iter().map(|(_, event)| event.clone()).collect(),
            run,
            next_timer: None,
            projections: BTreeMap::new(),
            parked: None,
            error: None,
        };
        match Box::pin(self.engine.show(&row.run.id)).await {
            Ok(view) => {
                row.next_timer = view.timers.into_iter().next();
                (row.projections, row.parked) = (view.projections, view.parked);
            }
            Err(error) => row.error = Some(error.to_string()),
        }
        row
    }
}

fn build_cursor(run: &FoundRun) -> Cursor {
    Cursor {
        sort: Sort::LongestInState,
        key: ScanKey {
            value: run.entered.as_millis().to_be_bytes().into(),
            number: run.number.0,
        },
    }
}

/// Returns each state and event for which the runs of `count` wait for a person.
fn list_awaited_events(graph: &Graph, count: &Count) -> BTreeSet<(String, String)> {
    let is_active = |path: &String| count.states.iter().any(|active| active == path);
    let has_idle_leaf = |source: &String| {
        graph.states.iter().any(|state| {
            state.kind == Kind::Leaf
                && is_active(&state.name)
                && is_within(&state.name, source)
                && !is_exited_by_effect(graph, &state.name)
        })
    };
    let get_awaited_event = |edge: &Edge| {
        let Trigger::Event(name) = &edge.trigger else {
            return None;
        };
        let event = graph.events.iter().find(|event| event.name == *name)?;
        let is_awaited = match event.sender {
            Some(sender) => sender == Sender::Human,
            None if name == CANCEL_EVENT => false,
            None => count.status == Status::Waiting || edge.sources.iter().any(has_idle_leaf),
        };
        let source = edge.sources.first().filter(|_| is_awaited)?;
        Some((source.clone(), name.clone()))
    };
    let enabled_edges = (graph.edges.iter()).filter(|edge| edge.sources.iter().all(is_active));
    enabled_edges.filter_map(get_awaited_event).collect()
}

/// Whether `leaf` starts an effect on entry whose success exits it. A notification does not.
fn is_exited_by_effect(graph: &Graph, leaf: &str) -> bool {
    let mut effects = (graph.effects.iter()).filter(|it| it.state == leaf && it.after.is_none());
    effects.any(|effect| {
        let success = Trigger::Ok(effect.name.clone());
        let mut edges = graph.edges.iter();
        !edges.any(|edge| edge.trigger == success && edge.branches.is_empty())
    })
}

pub(super) async fn list_runs(
    State(inspector): InspectorState,
    query: QueryParams<InboxQuery>,
) -> ApiResult<InboxPage> {
    let query = query?.0;
    let inbox = Inbox::load(&inspector.engine).await?;
    Ok(Json(inbox.load_page(&query).await?))
}

/// The runs of one workflow that are parked, or that wait in one state.
#[derive(Serialize)]
pub(super) struct Group {
    workflow: Name,
    /// `None` for parked runs.
    state: Option<String>,
    events: BTreeSet<String>,
    #[serde(rename = "runs")]
    run_count: u64,
    newest: Vec<RunSummary>,
}

/// Parked runs come first.
pub(super) async fn list_groups(State(inspector): InspectorState) -> ApiResult<Vec<Group>> {
    let inbox = Inbox::load(&inspector.engine).await?;
    let mut members = BTreeMap::<_, (Vec<&Category>, BTreeSet<String>)>::new();
    for category in &inbox.categories {
        let mut events_by_state = BTreeMap::<_, Vec<_>>::new();
        for (state, event) in category.awaited_events.clone() {
            events_by_state.entry(Some(state)).or_default().push(event);
        }
        if events_by_state.is_empty() {
            events_by_state.insert(None, Vec::new());
        }
        for (state, events) in events_by_state {
            let key = (
                state.is_some(),
                category.count.version.workflow.clone(),
                state,
            );
            let (group_categories, group_events) = members.entry(key).or_default();
            group_categories.push(category);
            group_events.extend(events);
        }
    }
    let (mut groups, order) = (Vec::new(), Query::new().sort(Sort::Newest));
    for ((_, workflow, state), (categories, events)) in members {
        let mut runs = inbox
            .find_runs(&categories, &order, GROUP_SAMPLE_SIZE)
            .await?;
        runs.sort_by_key(|run| std::cmp::Reverse(run.number));
        runs.truncate(GROUP_SAMPLE_SIZE as usize);
        groups.push(Group {
            workflow,
            state,
            events,
            run_count: categories.iter().map(|category| category.count.runs).sum(),
            newest: runs.into_iter().map(|run| run.summary).collect(),
        });
    }
    Ok(Json(groups))
}
