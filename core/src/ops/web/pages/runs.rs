//! The list of runs, with its search form and a count beside each facet.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::http::StatusCode;
use maud::{Html, html};

use super::components::{format_number, render_status};
use super::table::render_found_runs;
use super::value::Budget;
use super::{ErrorPage, Page};
use crate::Engine;
use crate::engine::text::format_count;
use crate::engine::{Count, Filter, RunPage, Status};
use crate::ops::web::Inspector;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::bulk::{BulkAction, build_bulk_link};
use crate::ops::web::error::ApiError;
use crate::ops::web::filter::{LIVE_STATUS, RunFilter};
use crate::store::Name;

/// The most indexes in which a search text is looked up as a value.
const MAX_SEARCHED_INDEXES: usize = 16;
const SORT_ORDERS: [(&str, &str); 5] = [
    ("", "Default order"),
    ("newest", "Newest first"),
    ("oldest", "Oldest first"),
    ("longest-in-state", "Longest in state"),
    ("id", "By ID"),
];

pub(super) async fn show_runs(
    State(inspector): InspectorState,
    parameters: QueryParams<Vec<(String, String)>>,
) -> Result<(StatusCode, Page), ErrorPage> {
    let engine = &inspector.engine;
    let all_index_names = engine.list_index_names(None).await?;
    let filter = RunFilter::from_page_parameters(&parameters?.0, &all_index_names)?;
    let index_names = engine.list_index_names(filter.get("workflow")).await?;
    let counter = RunCounter::load(engine, &filter).await?;
    // An invalid filter is shown beside the form, so that it can be corrected.
    let (status, results) = match find_runs(engine, &filter).await {
        Ok(page) => {
            let suggestions = find_index_matches(engine, &filter, &index_names).await;
            let results = render_results(&inspector, &filter, &counter, &page, &suggestions);
            (StatusCode::OK, results)
        }
        Err(error) if error.status.is_server_error() => return Err(error.into()),
        Err(error) => {
            let message = Budget::for_details().render_message(&error.message);
            (
                error.status,
                html! { .body { p.error.sentence { (message) } } },
            )
        }
    };
    let body = html! {
        h1.visually-hidden { "Runs" }
        nav.tiles #statuses aria-label="Status" {
            (counter.render_facet(html! { span { "All" } }, "status", &filter.with("status", None)))
            (counter.render_facet(html! { span { "Live" } }, "status", &filter.with("status", LIVE_STATUS)))
            @for status in Status::ALL {
                (counter.render_facet(render_status(status), "status", &filter.with("status", status.name())))
            }
        }
        .sided.run-search {
            section.card #runs aria-label="Matching runs" { (render_search_form(&filter, &index_names)) (results) }
            (render_workflow_facets(engine, &counter))
        }
    };
    Ok((status, Page::new("Runs", "runs", body)))
}

async fn find_runs(engine: &Engine, filter: &RunFilter) -> Result<RunPage, ApiError> {
    let query = filter.build_query(engine).await?.allow_partial();
    Ok(engine.find(&query).await?)
}

/// The conditions, such as `customer_id=7`, under which the searched ID prefix is an index's value.
async fn find_index_matches(
    engine: &Engine,
    filter: &RunFilter,
    index_names: &BTreeSet<Name>,
) -> Vec<String> {
    let (Some(text), mut conditions) = (filter.get("id_prefix"), Vec::new()) else {
        return Vec::new();
    };
    let filter = filter.without_paging().with("id_prefix", None);
    for name in index_names.iter().take(MAX_SEARCHED_INDEXES) {
        let condition = format!("{name}={text}");
        let probe = filter.with("where", &*condition).with("limit", "1");
        // The query fails if the text does not have the index's type.
        if (find_runs(engine, &probe).await).is_ok_and(|page| !page.runs.is_empty()) {
            conditions.push(condition);
        }
    }
    conditions
}

fn render_search_form(filter: &RunFilter, index_names: &BTreeSet<Name>) -> Html {
    let kept = filter.retain(|name, _| !matches!(name, "id_prefix" | "sort"));
    let mut orders =
        Vec::from(SORT_ORDERS.map(|(value, label)| (value.to_owned(), label.to_owned())));
    for name in index_names {
        orders.push((format!("asc:{name}"), format!("Lowest {name}")));
        orders.push((format!("desc:{name}"), format!("Highest {name}")));
    }
    let placeholder = match index_names.first() {
        Some(name) => format!("ID prefix, or {name}=…"),
        None => "ID prefix".to_owned(),
    };
    let is_removable = |(name, _): &(&str, &str)| !matches!(*name, "status" | "limit");
    html! {
        form.search #search method="get" action="runs" role="search" aria-label="Runs" {
            @for (name, value) in kept.parameters() { input type="hidden" name=(name) value=(value); }
            input #search-text name="q" type="search" value=[filter.get("id_prefix")] placeholder=(placeholder)
                aria-label="ID prefix, or a condition on an index" list="index-names" autocomplete="off" spellcheck="false";
            datalist #index-names { @for name in index_names { option value={ (name) "=" } {} } }
            select #search-order name="sort" aria-label="Order" {
                @for (value, label) in &orders {
                    option value=(value) selected[filter.get("sort").unwrap_or_default() == value] { (label) }
                }
            }
            button.primary { "Search" }
        }
        @if kept.parameters().any(|parameter| is_removable(&parameter)) {
            p.chips.active-filters #active-filters {
                @for (name, value) in kept.parameters().filter(is_removable) {
                    a.chip href=(filter.retain(|other_name, other_value| (other_name, other_value) != (name, value)).build_link("runs")) {
                        span.visually-hidden { "Remove the filter " }
                        (format_parameter(name, value)) span aria-hidden="true" { " ×" }
                    }
                }
            }
        }
    }
}

pub(super) fn format_parameter(name: &str, value: &str) -> String {
    match name {
        "where" => value.to_owned(),
        _ => format!("{name}: {value}"),
    }
}

fn render_results(
    inspector: &Inspector,
    filter: &RunFilter,
    counter: &RunCounter<'_>,
    page: &RunPage,
    suggestions: &[String],
) -> Html {
    let without_prefix = filter.with("id_prefix", None);
    let is_first_page = filter.get("after").or(filter.get("before")).is_none();
    let may_apply = |action: BulkAction| {
        let mut statuses = Status::ALL.into_iter().filter(|&it| action.applies_to(it));
        !inspector.is_read_only
            && !page.runs.is_empty()
            && statuses.any(|status| {
                matches_status(filter, status)
                    && counter.count(&filter.with("status", status.name())) != Some(0)
            })
    };
    html! {
        @if !suggestions.is_empty() {
            p.body.chips #index-matches {
                "Found in an index:"
                @for condition in suggestions {
                    a.chip href=(without_prefix.with("where", &**condition).build_link("runs")) { (condition) }
                }
            }
        }
        @if page.skipped_count > 0 {
            .body { p.banner { "This list may be incomplete: an index does not cover " (format_count(page.skipped_count, "run")) "." } }
        }
        @if !page.runs.is_empty() {
            (render_found_runs(&page.runs))
        } @else if counter.counts.is_empty() {
            p.empty { "No run has been started yet." }
        } @else if suggestions.is_empty() {
            p.empty { "No run matches." }
        }
        footer #runs-footer {
            span.faint {
                (format_number(page.runs.len() as u64))
                @match counter.count(filter) {
                    Some(run_count) => { " of " (format_number(run_count)) },
                    None => " shown",
                }
            }
            @for (action, label) in [(BulkAction::Retry, "Retry all parked…"), (BulkAction::Terminate, "Terminate all live…")] {
                @if may_apply(action) { a.button id={ "bulk-" (action.name()) } href=(build_bulk_link(action, filter)) { (label) } }
            }
            @if !is_first_page { a.button href=(filter.with("after", None).build_link("runs")) { "First page" } }
            @if let Some(cursor) = &page.next {
                a.button #next-page rel="next" href=(filter.with("after", &*cursor.to_string()).build_link("runs")) { "Next page" }
            }
        }
    }
}

fn render_workflow_facets(engine: &Engine, counter: &RunCounter<'_>) -> Html {
    let filter = counter.filter;
    let stored_versions = counter.counts.iter().map(|count| &count.version);
    let versions = engine.versions().chain(stored_versions);
    let workflows = BTreeSet::from_iter(versions.map(|version| &*version.workflow));
    let unscoped =
        filter.retain(|name, _| !matches!(name, "workflow" | "graph" | "schema" | "state"));
    html! {
        nav.facets #facets aria-label="Workflow and state" {
            h2 { "Workflow" }
            (counter.render_facet(html! { span { "All" } }, "workflow", &unscoped))
            @for name in workflows {
                (counter.render_facet(html! { span { (name) } }, "workflow", &unscoped.with("workflow", name)))
            }
            @if let Some(name) = filter.get("workflow") {
                h2 { "State" }
                (counter.render_facet(html! { span { "Any" } }, "state", &filter.with("state", None)))
                @for (path, label) in list_state_labels(&counter.counts, name) {
                    (counter.render_facet(html! { span.path title=(path) { (label) } }, "state", &filter.with("state", path)))
                }
            }
        }
    }
}

/// The path of each state that has a run, with its name indented by its depth.
fn list_state_labels<'a>(counts: &'a [Count], workflow: &str) -> BTreeMap<&'a str, String> {
    let counts = counts.iter().filter(|it| it.version.workflow == workflow);
    let labels = counts.flat_map(|count| &count.states).map(|path| {
        let name = path.rsplit('.').next().unwrap_or_default();
        (&**path, "  ".repeat(path.matches('.').count()) + name)
    });
    labels.collect()
}

fn matches_status(filter: &RunFilter, status: Status) -> bool {
    (filter.get("status"))
        .is_none_or(|name| name == status.name() || name == LIVE_STATUS && status.is_live())
}

/// Counts the matches of a page's filter and of its variants, without reading any run.
struct RunCounter<'a> {
    filter: &'a RunFilter,
    counts: Vec<Count>,
    /// The whole paths that the `state` of `filter` stands for, each with its workflow.
    resolved_states: Vec<Filter>,
}

impl<'a> RunCounter<'a> {
    async fn load(engine: &Engine, filter: &'a RunFilter) -> Result<Self, ApiError> {
        let names = Filter {
            workflow: filter.get("workflow").map(Into::into),
            state: filter.get("state").map(Into::into),
            ..Filter::default()
        };
        Ok(Self {
            filter,
            counts: engine.counts().await?,
            // The page's query reports an unknown name.
            resolved_states: engine.resolve_filter(&names).await.unwrap_or_default(),
        })
    }

    /// `None` unless `variant` [is countable](RunFilter::is_countable).
    fn count(&self, variant: &RunFilter) -> Option<u64> {
        let matches_number =
            |name, number| variant.get(name).is_none_or(|it| it.parse() == Ok(number));
        let matches = |count: &&Count| {
            let version = &count.version;
            let is_active = |path: &str| count.states.iter().any(|state| state == path);
            let matches_state = match variant.get("state") {
                None => true,
                Some(path) if self.filter.get("state") != Some(path) => is_active(path),
                Some(_) => self.resolved_states.iter().any(|resolved| {
                    resolved.workflow.as_deref() == Some(&*version.workflow)
                        && resolved.state.as_deref().is_some_and(is_active)
                }),
            };
            matches_state
                && matches_status(variant, count.status)
                && (variant.get("workflow")).is_none_or(|name| version.workflow == name)
                && matches_number("graph", version.graph)
                && matches_number("schema", version.schema)
        };
        let counts = self.counts.iter().filter(matches).map(|count| count.runs);
        variant.is_countable().then(|| counts.sum())
    }

    /// A link to `variant`, which is marked if it has the page's own value of `parameter`.
    fn render_facet(&self, label: Html, parameter: &str, variant: &RunFilter) -> Html {
        let is_current = variant.get(parameter) == self.filter.get(parameter);
        let run_count = self.count(variant);
        html! {
            a href=(variant.build_link("runs")) aria-current=[is_current.then_some("true")] .none[run_count == Some(0)] {
                (label) @if let Some(run_count) = run_count { b { (format_number(run_count)) } }
            }
        }
    }
}
