//! The inbox's page.

use std::collections::BTreeSet;

use axum::extract::State;
use maud::{Html, html};

use super::components::{
    build_link, build_run_link, format_number, render_elapsed_time, render_leaves,
    render_relative_time, render_status,
};
use super::value::Budget;
use super::{Page, PageResult};
use crate::engine::Status;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::inbox::{Inbox, InboxQuery, InboxRun, WaitReason};

/// Each row loads its run, on every refresh.
const DEFAULT_ROW_COUNT: u32 = 25;

pub(super) async fn show_inbox(
    State(inspector): InspectorState,
    query: QueryParams<InboxQuery>,
) -> PageResult {
    let mut query = query?.0;
    let limit = query.limit.map(|limit| limit.to_string());
    query.limit.get_or_insert(DEFAULT_ROW_COUNT);
    let inbox = Inbox::load(&inspector.engine).await?;
    let page = inbox.load_page(&query).await?;

    let (workflow, reason) = (query.workflow.as_deref(), query.reason);
    let build_inbox_link =
        |workflow: Option<&str>, reason: Option<WaitReason>, cursor: Option<&str>| {
            let reason = reason.map(WaitReason::name);
            let parameters = [
                ("workflow", workflow),
                ("reason", reason),
                ("limit", limit.as_deref()),
                ("after", cursor),
            ];
            build_link("inbox", &parameters)
        };
    let count_runs = |workflow: Option<&str>, reason: Option<WaitReason>| -> u64 {
        let categories = (inbox.categories.iter()).filter(|it| it.matches(workflow, reason));
        categories.map(|category| category.count.runs).sum()
    };
    let render_facet = |label: &str,
                        facet_workflow: Option<&str>,
                        facet_reason: Option<WaitReason>| {
        let is_current = facet_workflow == workflow && facet_reason == reason;
        html! {
            a href=(build_inbox_link(facet_workflow, facet_reason, None)) aria-current=[is_current.then_some("true")] {
                span { (label) } b { (format_number(count_runs(facet_workflow, facet_reason))) }
            }
        }
    };
    let workflows = inbox
        .categories
        .iter()
        .map(|it| &*it.count.version.workflow);
    let workflows = BTreeSet::from_iter(workflows);
    let body = html! {
        h1.visually-hidden { "Inbox" }
        .sided {
            nav.facets.inline aria-label="Filters" {
                h2 { "Reason" }
                (render_facet("Any reason", workflow, None))
                (render_facet("Needs a decision", workflow, Some(WaitReason::Decision)))
                (render_facet("Parked", workflow, Some(WaitReason::Parked)))
                h2 { "Workflow" }
                (render_facet("All workflows", None, reason))
                @for name in workflows { (render_facet(name, Some(name), reason)) }
            }
            section.card #inbox {
                @if page.runs.is_empty() { p.empty { "No run waits for a person here." } }
                ul.inbox { @for run in &page.runs { (render_row(run)) } }
                footer {
                    span.faint {
                        (page.runs.len()) " of " (format_number(count_runs(workflow, reason))) ", longest wait first"
                    }
                    @if query.after.is_some() { a.button href=(build_inbox_link(workflow, reason, None)) { "First page" } }
                    @if let Some(cursor) = &page.next {
                        a.button rel="next" href=(build_inbox_link(workflow, reason, Some(&cursor.to_string()))) { "Next page" }
                    }
                }
            }
        }
    };
    Ok(Page::new("Inbox", "inbox", body))
}

fn render_row(row: &InboxRun) -> Html {
    let run = &row.run;
    let problem = row
        .parked
        .as_ref()
        .map(ToString::to_string)
        .or_else(|| row.error.clone());
    html! {
        li id={ "run-" (run.number.0) } {
            .identity {
                a.id href=(build_run_link(&run.id)) { (run.id) }
                span.faint { (run.version.workflow) " v" (run.version.graph) }
                (render_leaves(&run.states))
                @if run.status == Status::Parked { (render_status(run.status)) }
            }
            .times {
                span.waited { "waiting for " (render_elapsed_time(run.entered)) }
                @if let Some(timer) = &row.next_timer {
                    span.deadline { code { (timer.name) } " due " (render_relative_time(timer.due)) }
                }
            }
            .summary {
                @for (name, value) in &row.projections {
                    @if !value.is_null() { .projection title=(name) { (Budget::for_preview().render_value(value)) } }
                }
                @if !row.events.is_empty() {
                    p.chips.events {
                        span.faint { "accepts" }
                        @for event in &row.events { span.chip { (event) } }
                    }
                }
                @if let Some(problem) = &problem { p.remark.sentence { (Budget::for_preview().render_message(problem)) } }
                @if !run.served { p.remark { "No compatible worker" } }
            }
        }
    }
}
