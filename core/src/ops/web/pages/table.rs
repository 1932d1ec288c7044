//! Tables that become a list of labelled rows in a narrow window.

use maud::{Html, html};

use super::components::{build_run_link, render_leaves, render_relative_time, render_status};
use super::value::Budget;
use crate::engine::FoundRun;

/// Each row has an element ID, by which the script keeps its focus and selection.
pub(super) fn render_table<const N: usize>(
    class: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = (String, [Html; N])>,
) -> Html {
    html! {
        table.listing.(class) {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody {
                @for (id, cells) in rows {
                    tr id=(id) {
                        @for (heading, cell) in headings.into_iter().zip(cells) { td data-label=(heading) { (cell) } }
                    }
                }
            }
        }
    }
}

/// An element ID for the row of `key`, which may be any text.
pub(super) fn build_row_id(prefix: &str, key: &str) -> String {
    format!("{prefix}-{:x}", xxhash_rust::xxh3::xxh3_64(key.as_bytes()))
}

pub(super) fn render_found_runs(runs: &[FoundRun]) -> Html {
    let headings = [
        "Run",
        "Workflow",
        "Status",
        "State",
        "Entered state",
        "Started",
    ];
    let rows = runs.iter().map(|run| {
        let cells = [
            html! {
                a.id href=(build_run_link(&run.id)) { (run.id) }
                @if !run.indexes.is_empty() {
                    p.index-values {
                        @for (name, value) in &run.indexes {
                            span { (name) " " (Budget::for_preview().render_value(&serde_json::json!(value))) }
                        }
                    }
                }
            },
            html! { (run.version.workflow) " " span.faint { "v" (run.version.graph) "." (run.version.schema) } },
            render_status(run.status),
            html! { (render_leaves(&run.states)) @if !run.served { p.remark { "no compatible worker" } } },
            render_relative_time(run.entered),
            render_relative_time(run.created),
        ];
        (format!("run-{}", run.number.0), cells)
    });
    render_table("found-runs", headings, rows)
}
