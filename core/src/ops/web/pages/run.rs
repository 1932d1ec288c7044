//! A run's page: where it is, why, and what can be done.

use axum::extract::State;
use maud::{Html, html};
use serde::Deserialize;
use serde_json::Value;

use super::changes::{self, BaselineQuery};
use super::components::{
    build_run_link, render_chart_card, render_leaves, render_relative_time, render_status,
};
use super::timeline::{self, PAGE_SIZE};
use super::usage::render_usage;
use super::value::Budget;
use super::workflows::build_version_link;
use super::{
    Page, PageResult, actions, activity, children, conversation, history_entry, tool_calls,
};
use crate::Error;
use crate::engine::{HistoryEntry, RunView};
use crate::ops::web::Inspector;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::chart::{Overlay, VisitedPath};
use crate::ops::web::error::ApiError;
use crate::store::Name;

#[derive(Deserialize)]
pub(super) struct RunQuery {
    id: String,
    /// The entry of the history as of which the run is shown.
    at: Option<u64>,
}

pub(super) async fn show_run(
    State(inspector): InspectorState,
    query: QueryParams<RunQuery>,
    baseline: QueryParams<BaselineQuery>,
) -> PageResult {
    let RunQuery { id, at } = query?.0;
    let run = inspector.engine.show(&id).await?;
    let body = match at {
        None => render_current_state(&inspector, &run, &baseline?.0).await?,
        Some(at) => history_entry::render_body(&inspector, &run, at).await?,
    };
    let page = Page::new(
        &id,
        "",
        html! { (render_heading(&inspector, &run, at.is_none())) (body) },
    );
    Ok(if at.is_some() {
        page.without_refresh()
    } else {
        page
    })
}

/// What an approver needs comes first in the document, and so on a phone and for a keyboard.
async fn render_current_state(
    inspector: &Inspector,
    run: &RunView,
    baseline: &BaselineQuery,
) -> Result<Html, ApiError> {
    let (id, last) = (&*run.summary.id, run.entries.saturating_sub(1));
    let entries = inspector.engine.history_back(id, last, PAGE_SIZE).await?;
    let chart = render_chart(inspector, run, &run.summary.states, &entries).await?;
    let (baseline, notice) = changes::compare_with_baseline(inspector, run, baseline).await?;
    let conversations = conversation::render_cards(inspector, run, &entries).await?;
    let children = children::render_card(&inspector.engine, id).await?;
    let pending_calls = tool_calls::list_pending_calls(run);
    let actions = actions::render_card(inspector, run, &pending_calls, baseline);
    let state = html! { #state { (render_data("State", &run.state)) } };
    Ok(html! {
        (notice)
        .columns #columns {
            .stack #details {
                #projections.stack {
                    @for (name, value) in &run.projections { (render_data(name, value)) }
                }
                // A tool call is shown with its forms, so there the state is of less interest.
                @if pending_calls.is_empty() { (state) (actions) } @else { (actions) (state) }
                #context { (render_data("Context", &run.context)) }
                (activity::render_card(run))
            }
            .stack #history {
                (conversations) (children) (chart)
                (timeline::render_card(inspector, run, &entries, None))
            }
        }
    })
}

pub(super) async fn render_chart(
    inspector: &Inspector,
    run: &RunView,
    active: &[Name],
    entries: &[HistoryEntry],
) -> Result<Html, Error> {
    let version = &run.summary.version;
    let chart = match inspector.engine.graph(version).await? {
        Some(graph) => {
            let overlay = Overlay {
                visited_path: VisitedPath::new(&graph, active, entries),
                ..Overlay::default()
            };
            inspector
                .layouts
                .render_chart(version, &graph, &overlay)
                .await
        }
        None => html! { p.empty { "The store has no graph of this version." } },
    };
    let heading = html! {
        h2 { "Chart" }
        span.legend { i.active {} "active" i.taken {} "recent path" }
    };
    Ok(render_chart_card(heading, chart))
}

/// The run as it is now. The page of a past entry has the usage as of then, so it omits this one.
fn render_heading(inspector: &Inspector, run: &RunView, is_current_state: bool) -> Html {
    let summary = &run.summary;
    html! {
        header.heading #heading {
            .title { h1.id { (summary.id) } @if !is_current_state { span.faint { "is now" } } (render_status(summary.status)) (render_leaves(&summary.states)) }
            p.facts {
                a href=(build_version_link(&summary.version)) { (summary.version) }
                span { "started " (render_relative_time(summary.created)) }
                span { "updated " (render_relative_time(summary.updated)) }
                @if is_current_state { (render_usage(inspector, run.usage, &run.usage_by_model)) }
                @if let Some(parent) = &summary.parent { span { "child of " a href=(build_run_link(parent)) { (parent) } } }
            }
            @if let Some(why) = &run.parked {
                p.banner { b { "Parked: " } (Budget::for_details().render_message(&why.to_string())) }
            }
            @if !summary.served {
                p.banner { "This run has " b { "no compatible worker" } ": no effect or timer of it runs until one starts." }
            }
            @if !summary.registered {
                p.banner { "This version is not registered with the inspector's engine, which needs it to rebuild past steps and to read events." }
            }
        }
    }
}

pub(super) fn render_data(name: &str, value: &Value) -> Html {
    html! {
        @if !value.is_null() {
            section.card { header { h2.sentence { (name) } } .body.data tabindex="0" { (Budget::for_details().render_value(value)) } }
        }
    }
}
