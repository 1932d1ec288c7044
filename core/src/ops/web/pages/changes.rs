//! The notice that a run has changed while its page was open.
//!
//! With each refresh, the script sends the step that the reader last acknowledged. Forms carry that
//! step, so the engine refuses them until the reader acknowledges a later one.

use maud::{Html, html};
use serde::Deserialize;

use super::components::{build_entry_link, render_relative_time};
use super::diff;
use super::value::Budget;
use crate::Error;
use crate::engine::RunView;
use crate::ops::web::Inspector;
use crate::ops::web::changes::load_changes;

#[derive(Deserialize)]
pub(super) struct BaselineQuery {
    seen_run: Option<u64>,
    seen_step: Option<u64>,
    /// Whether `seen_step` is the reader's own event, whose consequences need no acknowledgement.
    #[serde(default)]
    is_own_step: bool,
}

/// A run as its reader last acknowledged it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Baseline {
    /// Distinguishes two runs that have had one ID.
    pub run_number: u64,
    pub step: u64,
}

/// Returns the baseline that forms must carry, and the notice, which is empty if that is current.
pub(super) async fn compare_with_baseline(
    inspector: &Inspector,
    run: &RunView,
    query: &BaselineQuery,
) -> Result<(Baseline, Html), Error> {
    let current = Baseline {
        run_number: run.summary.number.0,
        step: run.step,
    };
    let seen = Baseline {
        run_number: query.seen_run.unwrap_or(current.run_number),
        step: query.seen_step.unwrap_or(current.step),
    };
    if seen == current {
        return Ok((current, html! {}));
    }
    if seen.run_number != current.run_number {
        let details =
            html! { p.body { "The run that you saw is gone, and another run has its ID." } };
        return Ok((seen, render_notice(current, &details)));
    }

    let (engine, id) = (&inspector.engine, &*run.summary.id);
    let list = load_changes(engine, id, seen.step, current.step).await?;
    let has_external = list.is_truncated || list.changes.iter().any(|change| change.is_external);
    if query.is_own_step && !has_external {
        return Ok((current, html! {}));
    }
    // Replay fails if the version is not registered or the history is pruned.
    let before = Box::pin(engine.show_at(id, seen.step)).await.ok();
    let after = Box::pin(engine.show_at(id, current.step)).await.ok();
    let difference = match (before, after) {
        (Some(before), Some(after)) => diff::render_card(inspector, &before, &after).await?,
        _ => html! {},
    };
    let details = html! {
        ol.body {
            @if list.is_truncated { li.faint { "Earlier changes are in the timeline." } }
            @for change in &list.changes {
                li {
                    a.sentence href=(build_entry_link(id, change.seq)) { (Budget::for_preview().render_message(&change.description)) }
                    " " span.faint { (render_relative_time(change.timestamp)) }
                }
            }
        }
        (difference)
    };
    Ok((seen, render_notice(current, &details)))
}

fn render_notice(current: Baseline, details: &Html) -> Html {
    html! {
        section.card.alarm #change-notice tabindex="-1" {
            header { div role="alert" { h2 { "This run has changed since you looked at it" } } }
            (details)
            footer {
                span.faint { "Its forms are disabled until you continue." }
                button.primary #acknowledge type="button" data-run=(current.run_number) data-step=(current.step) {
                    "I have read the changes"
                }
            }
        }
    }
}
