//! A run as of one entry of its history.

use maud::{Html, html};

use super::components::{build_entry_link, build_run_link, format_number, render_absolute_time};
use super::diff;
use super::run::{render_chart, render_data};
use super::timeline::{self, PAGE_SIZE};
use super::usage::format_tokens;
use super::value::Budget;
use crate::Usage;
use crate::engine::{Happened, HistoryEntry, RunView};
use crate::ops::web::Inspector;
use crate::ops::web::error::ApiError;

pub(super) async fn render_body(
    inspector: &Inspector,
    run: &RunView,
    seq: u64,
) -> Result<Html, ApiError> {
    let (engine, id) = (&inspector.engine, &*run.summary.id);
    let preceding = engine.history_back(id, seq, PAGE_SIZE).await?;
    let entry = preceding.first();
    let Some(entry) = entry.filter(|entry| entry.seq == seq && seq < run.entries) else {
        let message = format!("the history has no entry {seq}: it is yet to come, or was pruned");
        return Err(ApiError::not_found(message));
    };
    // Pages are counted from the start, so that the list does not move while one steps through it.
    let page_end = seq - seq % u64::from(PAGE_SIZE) + u64::from(PAGE_SIZE - 1);
    let entries = engine.history_back(id, page_end, PAGE_SIZE).await?;
    let usage = engine.compute_usage_at(id, seq).await?;
    let frame = engine.show_at(id, seq).await;
    let previous_frame = match seq.checked_sub(1) {
        Some(previous_seq) => engine.show_at(id, previous_seq).await.ok(),
        None => None,
    };
    let changes = match (&previous_frame, &frame) {
        (Some(before), Ok(after)) => diff::render_card(inspector, before, after).await?,
        _ => html! {},
    };
    // The history has the states even where this build cannot rebuild the data.
    let recorded_states = preceding.iter().find_map(|entry| match &entry.what {
        Happened::Step { states, .. } => Some(states),
        _ => None,
    });
    let states = recorded_states.or(frame.as_ref().ok().map(|frame| &frame.states));
    let chart = render_chart(
        inspector,
        run,
        states.map_or(&[], Vec::as_slice),
        &preceding,
    )
    .await?;
    Ok(html! {
        (render_stepper(id, seq, run.entries))
        .past-entry {
            section.stack #entry-details tabindex="0" aria-label="Details of the entry" {
                (render_entry_card(inspector, entry, usage))
                (changes)
                @match &frame {
                    Ok(frame) => { (render_data("State", &frame.state)) (render_data("Context", &frame.context)) },
                    Err(error) => p.card.empty.sentence { (error) },
                }
            }
            .stack { (chart) (timeline::render_card(inspector, run, &entries, Some(seq))) }
        }
    })
}

fn render_stepper(id: &str, seq: u64, entry_count: u64) -> Html {
    let previous_seq = seq.checked_sub(1);
    let next_seq = Some(seq + 1).filter(|&next| next < entry_count);
    html! {
        nav.stepper #stepper aria-label="History" {
            span { "As of entry " b { (format_number(seq)) } " of " (format_number(entry_count - 1)) }
            a.button #earlier rel="prev" href=[previous_seq.map(|seq| build_entry_link(id, seq))] { "← Earlier" }
            input #entry-slider type="range" min="0" max=(entry_count - 1) value=(seq) aria-label="Entry" data-run=(build_run_link(id));
            a.button #later rel="next" href=[next_seq.map(|seq| build_entry_link(id, seq))] { "Later →" }
            a.button.primary href=(build_run_link(id)) { "Back to now" }
        }
    }
}

fn render_entry_card(inspector: &Inspector, entry: &HistoryEntry, usage: Option<Usage>) -> Html {
    let rendered = timeline::render_entry(inspector, entry, Budget::for_details());
    let edges = match &entry.what {
        Happened::Step { edges, .. } => &edges[..],
        _ => &[],
    };
    html! {
        section.card #entry {
            header { h2 { "Entry " (format_number(entry.seq)) } span.faint { (render_absolute_time(entry.at)) } }
            .body { p { (rendered.title) } (rendered.details) }
            @if !edges.is_empty() {
                p.body.chips #edges {
                    span.faint { @if edges.len() == 1 { "Edge" } @else { "Edges" } }
                    @for edge in edges { code.chip { (edge) } }
                }
            }
            @if let Some(usage) = usage.filter(|usage| usage.total() > 0) {
                p.body #usage-then { span.faint { "Usage as of this entry: " } (format_tokens(usage)) }
            }
        }
    }
}
