//! Each version's chart, with the number of live runs in each state.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use maud::html;
use serde::Deserialize;

use super::components::{build_link, format_number, render_chart_card};
use super::{Page, PageResult};
use crate::engine::Version;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::chart::Overlay;
use crate::ops::web::error::ApiError;
use crate::ops::web::filter::{LIVE_STATUS, RunFilter};

/// An absent `graph` or `schema` selects the newest.
#[derive(Deserialize)]
pub(super) struct VersionQuery {
    workflow: Option<String>,
    graph: Option<u32>,
    schema: Option<u32>,
}

pub(super) async fn show_workflow(
    State(inspector): InspectorState,
    query: QueryParams<VersionQuery>,
) -> PageResult {
    let (engine, query) = (&inspector.engine, query?.0);
    let counts = engine.counts().await?;
    let list_live_counts = |version| {
        (counts.iter()).filter(move |count| &count.version == version && count.status.is_live())
    };
    let stored_versions = counts.iter().map(|count| &count.version);
    let versions = BTreeSet::from_iter(engine.versions().chain(stored_versions));
    let name = query.workflow.as_deref();
    let name = name.or_else(|| Some(&*versions.first()?.workflow));
    let selected = versions.iter().copied().rfind(|version| {
        Some(&*version.workflow) == name
            && query.graph.is_none_or(|graph| graph == version.graph)
            && query.schema.is_none_or(|schema| schema == version.schema)
    });
    let build_error = || ApiError::not_found("no such workflow is registered here or has runs");
    let selected = selected.ok_or_else(build_error)?;
    let graph = engine.graph(selected).await?.ok_or_else(build_error)?;

    let mut run_counts = BTreeMap::<&str, u64>::new();
    for count in list_live_counts(selected) {
        for state in &count.states {
            *run_counts.entry(state).or_default() += count.runs;
        }
    }
    let (mut overlay, live_runs) = (Overlay::default(), select_live_runs(selected));
    for state in graph.states.iter().filter(|state| state.is_leaf()) {
        if let Some(&run_count) = run_counts.get(&*state.name) {
            let link = live_runs.with("state", &*state.name).build_link("runs");
            (overlay.counts).insert(&state.name, (format_number(run_count), link));
        }
    }
    let chart = inspector
        .layouts
        .render_chart(selected, &graph, &overlay)
        .await;
    let heading = html! {
        h2 { (selected.workflow) }
        span.faint { "graph " (selected.graph) ", schema " (selected.schema) }
        a href=(live_runs.with("status", None).build_link("runs")) { "All runs of this version" }
    };
    let body = html! {
        h1.visually-hidden { "Workflows" }
        .sided {
            nav.facets #facets aria-label="Workflow" {
                h2 { "Live runs by version" }
                @for &version in &versions {
                    a href=(build_version_link(version)) aria-current=[(version == selected).then_some("true")] {
                        span { (version.workflow) " " span.faint { "v" (version.graph) "." (version.schema) } }
                        b { (format_number(list_live_counts(version).map(|count| count.runs).sum())) }
                    }
                }
            }
            (render_chart_card(heading, chart))
        }
    };
    Ok(Page::new(&selected.workflow, "workflows", body))
}

pub(super) fn build_version_link(version: &Version) -> String {
    let page = build_link("workflows", &[("workflow", Some(&version.workflow))]);
    format!("{page}&graph={}&schema={}", version.graph, version.schema)
}

pub(super) fn select_live_runs(version: &Version) -> RunFilter {
    RunFilter::default()
        .with("workflow", &*version.workflow)
        .with("graph", &*version.graph.to_string())
        .with("schema", &*version.schema.to_string())
        .with("status", LIVE_STATUS)
}
