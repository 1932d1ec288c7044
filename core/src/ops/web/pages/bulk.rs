//! The confirmation of an action on all the runs of a filter, and its result.

use std::collections::BTreeMap;

use axum::extract::State;
use maud::{Html, html};
use serde_json::json;

use super::components::{build_run_link, format_number, render_leaves, render_status};
use super::runs::format_parameter;
use super::table::render_table;
use super::{Page, PageResult};
use crate::engine::RunSummary;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::bulk::{BulkAction, BulkPreview, MAX_RUN_COUNT, build_bulk_link, select_runs};
use crate::ops::web::filter::RunFilter;

/// How many runs of each group are named.
const MAX_EXAMPLE_COUNT: usize = 3;

pub(super) async fn show_confirmation(
    State(inspector): InspectorState,
    parameters: QueryParams<Vec<(String, String)>>,
) -> PageResult {
    let (engine, parameters) = (&inspector.engine, parameters?.0);
    let action = BulkAction::from_parameters(&parameters)?;
    let index_names = engine.list_index_names(None).await?;
    let filter = RunFilter::from_page_parameters(&parameters, &index_names)?.without_paging();
    let preview = select_runs(engine, action, &filter).await?;
    let (verb, adjective) = match action {
        BulkAction::Retry => ("Retry", "parked"),
        BulkAction::Terminate => ("Terminate", "live"),
    };
    let title = match preview.runs.len() {
        0 => format!("No {adjective} run matches"),
        1 => format!("{verb} 1 {adjective} run"),
        run_count => format!(
            "{verb} {} {adjective} runs",
            format_number(run_count as u64)
        ),
    };
    let body = html! {
        .stack.bulk {
            header.heading {
                h1 { (title) }
                p.chips {
                    @for (name, value) in filter.parameters() { span.chip { (format_parameter(name, value)) } }
                    @if filter.parameters().next().is_none() { span.chip { "no filter: every workflow" } }
                }
            }
            @if preview.has_more {
                p.banner { "More runs match. One action changes at most " (format_number(MAX_RUN_COUNT.into())) ". Count again afterwards for the rest." }
            }
            @if !preview.runs.is_empty() {
                section.card #bulk-runs aria-label="Counted runs" { (render_groups(&preview.runs)) }
                @if !inspector.is_read_only { (render_form(action, &preview, &title)) }
            }
            p.chips {
                a.button href=(filter.build_link("runs")) { "Back to the list" }
                a.button #count-again href=(build_bulk_link(action, &filter)) { "Count again" }
            }
        }
    };
    // A refresh would replace the count that the operator has read.
    Ok(Page::new(&title, "runs", body).without_refresh())
}

fn render_groups(runs: &[RunSummary]) -> Html {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let key = (&run.version, run.status, &run.states);
        groups.entry(key).or_default().push(&run.id);
    }
    let rows = groups.into_iter().enumerate();
    let rows = rows.map(|(index, ((version, status, states), ids))| {
        let cells = [
            html! { b { (format_number(ids.len() as u64)) } },
            html! { (version.workflow) " " span.faint { "v" (version.graph) "." (version.schema) } },
            render_status(status),
            render_leaves(states),
            html! { span.chips.examples { @for id in ids.iter().take(MAX_EXAMPLE_COUNT) { a.id href=(build_run_link(id)) { (id) } } } },
        ];
        (format!("group-{index}"), cells)
    });
    render_table(
        "groups",
        ["Runs", "Workflow", "Status", "State", "Examples"],
        rows,
    )
}

fn render_form(action: BulkAction, preview: &BulkPreview, label: &str) -> Html {
    html! {
        form.card.bulk-form #bulk-form data-call="bulk/apply" data-body=(json!({ "selection": preview.selection })) {
            p {
                @match action {
                    BulkAction::Retry => "Tries the failed step of each run again. An effect in doubt runs again, and so may act twice.",
                    BulkAction::Terminate => "Ends each run where it is, with no compensation, and cancels its children too. This cannot be undone.",
                }
            }
            p.faint { "It applies only to the runs counted here, and skips those that may no longer match." }
            label { span { "Reason, for each run's history" } textarea data-field="reason" data-kind="text" rows="1" required {} }
            p.error.sentence role="alert" hidden {}
            p.result role="status" hidden {}
            button.primary.destructive[action == BulkAction::Terminate] { (label) }
        }
    }
}
