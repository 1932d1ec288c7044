//! A run's history, a page at a time.

use std::time::Duration;

use maud::{Html, html};
use serde_json::Value;

use super::components::{build_entry_link, format_number, render_absolute_time, render_leaves};
use super::usage::render_usage;
use super::value::Budget;
use crate::Timestamp;
use crate::engine::format::ids::parse_item_index;
use crate::engine::{Cause, Crash, Happened, HistoryEntry, RunView, Spent};
use crate::ops::outcome::{OutcomeView, Severity};
use crate::ops::web::Inspector;

pub(super) const PAGE_SIZE: u32 = 50;

/// `entries` are newest first. `selected_seq` is the entry whose details the page shows.
pub(super) fn render_card(
    inspector: &Inspector,
    run: &RunView,
    entries: &[HistoryEntry],
    selected_seq: Option<u64>,
) -> Html {
    let id = &*run.summary.id;
    let newer_seq = entries.first().map(|first| first.seq + 1);
    let newer_seq = newer_seq.filter(|&seq| seq < run.entries);
    let older_seq = entries.last().and_then(|last| last.seq.checked_sub(1));
    let is_full = entries.len() == PAGE_SIZE as usize;
    html! {
        section.card #timeline {
            header { h2 { "Timeline" } span.faint { "Choose an entry to step back to it" } }
            ol.timeline {
                @for entry in entries {
                    @let rendered = render_entry(inspector, entry, Budget::for_preview());
                    li id={ "entry-" (entry.seq) } class=(rendered.class) aria-current=[(selected_seq == Some(entry.seq)).then_some("step")] {
                        a.line href=(build_entry_link(id, entry.seq)) {
                            span.seq { (entry.seq) } span.what { (rendered.title) } (render_absolute_time(entry.at))
                        }
                        (rendered.details)
                    }
                }
            }
            @if newer_seq.is_some() || older_seq.is_some() {
                footer {
                    span.faint { (format_number(run.entries)) " entries" @if older_seq.is_some() && !is_full { ", the oldest pruned" } }
                    @if let Some(seq) = newer_seq { a.button href=(build_entry_link(id, seq)) { "Newer" } }
                    @if let Some(seq) = older_seq.filter(|_| is_full) { a.button href=(build_entry_link(id, seq)) { "Older" } }
                }
            }
        }
    }
}

pub(super) struct RenderedEntry {
    /// The CSS class that sets its color.
    pub class: &'static str,
    pub title: Html,
    pub details: Html,
}

pub(super) fn render_entry(
    inspector: &Inspector,
    entry: &HistoryEntry,
    budget: Budget,
) -> RenderedEntry {
    let mut renderer = EntryRenderer {
        inspector,
        timestamp: entry.at,
        budget,
    };
    let (class, title, details) = renderer.render_event(entry);
    RenderedEntry {
        class,
        title,
        details,
    }
}

/// The fields of a [`RenderedEntry`].
type EntryParts = (&'static str, Html, Html);

struct EntryRenderer<'a> {
    inspector: &'a Inspector,
    timestamp: Timestamp,
    budget: Budget,
}

impl EntryRenderer<'_> {
    fn render_event(&mut self, entry: &HistoryEntry) -> EntryParts {
        match &entry.what {
            Happened::Step {
                cause,
                edges,
                states,
            } => {
                let (class, title, details) = self.render_cause(cause);
                let title = html! { (title) " " span.faint title=(edges.join(", ")) { "→" } " " (render_leaves(states)) };
                (class, title, details)
            }
            Happened::Attempt {
                effect,
                item,
                end,
                spent,
                ..
            } => {
                let outcome = OutcomeView::from_attempt(end, spent);
                let title = html! {
                    (render_item(effect, *item)) " attempt " (spent.attempt) " " (outcome.format_predicate())
                };
                let details =
                    html! { (self.render_outcome(&outcome)) (self.render_stats(spent, &outcome)) };
                (get_class(&outcome), title, details)
            }
            Happened::Held { event, fields, by } => (
                "idle",
                html! { b { (event) } " held for later" (render_sender(by)) },
                self.render_payload(fields),
            ),
            Happened::Refused { event, why, by } => (
                "bad",
                html! { b { (event) } (render_sender(by)) " was refused" },
                self.render_reason(why),
            ),
            Happened::Parked { why } => (
                "warn",
                html! { b { "Parked" } },
                html! { .detail { (self.budget.render_message(&why.to_string())) } },
            ),
            Happened::Resolved {
                effect,
                key,
                outcome,
                by,
            } => {
                let outcome = OutcomeView::parse(outcome);
                let title = html! {
                    (render_item(effect, parse_item_index(key))) " resolved" (render_sender(by))
                    ": it " (outcome.format_predicate())
                };
                ("event", title, self.render_outcome(&outcome))
            }
            Happened::Retried { by } => (
                "event",
                html! { b { "Retried" } (render_sender(by)) },
                html! { @if let Some(reason) = &entry.retry_reason { (self.render_reason(reason)) } },
            ),
            Happened::Terminated { why, by } => (
                "bad",
                html! { b { "Terminated" } (render_sender(by)) },
                self.render_reason(why),
            ),
        }
    }

    fn render_cause(&mut self, cause: &Cause) -> EntryParts {
        match cause {
            Cause::Start => ("idle", html! { b { "Started" } }, html! {}),
            Cause::Event {
                event, fields, by, ..
            } => (
                "event",
                html! { b { (event) } (render_sender(by)) },
                self.render_payload(fields),
            ),
            Cause::Timer { timer } => ("warn", html! { "Timer " b { (timer) } }, html! {}),
            Cause::Migration { from, to, by } => (
                "event",
                html! { b { "Migrated" } (render_sender(by)) },
                html! { .detail { "From " (from) " to " (to) } },
            ),
            Cause::Fork { run, step, by } => (
                "event",
                html! { b { "Forked" } (render_sender(by)) },
                html! { .detail { "From " a href=(build_entry_link(run, *step)) { (run) ", entry " (step) } } },
            ),
            Cause::Outcome {
                effect,
                attempts,
                outcome: value,
                spent,
                ..
            } => {
                let outcome = OutcomeView::parse(value);
                // Without `spent`, the outcome may be an operator's and not that of the last attempt.
                let title = html! {
                    b { (effect) } " " (outcome.format_predicate())
                    @match spent {
                        Some(spent) if spent.attempt > 1 => { " on attempt " (spent.attempt) },
                        None if *attempts > 1 => { " after " (attempts) " attempts" },
                        _ => {},
                    }
                };
                let details = html! {
                    (self.render_outcome(&outcome))
                    @if let Some(results) = value.as_array() { (self.render_successes(results)) }
                    @if let Some(spent) = spent { (self.render_stats(spent, &outcome)) }
                };
                (get_class(&outcome), title, details)
            }
        }
    }

    fn render_outcome(&mut self, outcome: &OutcomeView<'_>) -> Html {
        match outcome {
            OutcomeView::Succeeded(value)
            | OutcomeView::Failed(value)
            | OutcomeView::InDoubt(value) => self.render_payload(value),
            OutcomeView::FanOut { failures, .. } => self.render_items("failed-items", failures),
            OutcomeView::Unstorable(reason) => self.render_reason(reason),
            OutcomeView::Unused(outcome) => self.render_outcome(outcome),
            _ => html! {},
        }
    }

    /// The items of a fan-out that returned a value.
    fn render_successes(&mut self, results: &[Value]) -> Html {
        let outcomes = results.iter().map(OutcomeView::parse).enumerate();
        let values = outcomes.filter_map(|(index, outcome)| match outcome {
            OutcomeView::Succeeded(value) if !value.is_null() => Some((index, value)),
            _ => None,
        });
        self.render_items("succeeded-items", &Vec::from_iter(values))
    }

    fn render_items(&mut self, class: &str, items: &[(usize, &Value)]) -> Html {
        let members = (items.iter()).map(|&(index, value)| (format!("item {index}"), value));
        html! { @if !items.is_empty() { .detail.(class) { (self.budget.render_members(members)) } } }
    }

    fn render_payload(&mut self, value: &Value) -> Html {
        let is_empty = value.is_null() || value.as_object().is_some_and(|it| it.is_empty());
        html! { @if !is_empty { .detail { (self.budget.render_value(value)) } } }
    }

    fn render_reason(&mut self, reason: &str) -> Html {
        html! { .detail { (self.budget.render_text(reason)) } }
    }

    fn render_stats(&mut self, stats: &Spent, outcome: &OutcomeView<'_>) -> Html {
        let (started_at, duration_ms) = match outcome {
            OutcomeView::Crashed(Some(Crash::WorkerLost { started_at })) => (*started_at, None),
            // The attempt did not report its end, so it has no duration.
            OutcomeView::Crashed(None) | OutcomeView::Abandoned if stats.millis == 0 => {
                (None, None)
            }
            _ => (
                Some(self.timestamp - Duration::from_millis(stats.millis)),
                Some(stats.millis),
            ),
        };
        html! {
            p.cost {
                @if let Some(started_at) = started_at { span { "began " (render_absolute_time(started_at)) } }
                @if let Some(duration_ms) = duration_ms { span { (format_number(duration_ms)) " ms" } }
                (render_usage(self.inspector, stats.usage, &stats.usage_by_model))
                @for (name, note) in &stats.notes {
                    @if !self.budget.is_exhausted() { span { (name) " " (self.budget.render_text(note)) } }
                }
            }
        }
    }
}

fn get_class(outcome: &OutcomeView<'_>) -> &'static str {
    match outcome.severity() {
        Severity::Success => "good",
        Severity::Neutral => "idle",
        Severity::Warning => "warn",
        Severity::Error => "bad",
    }
}

fn render_item(effect: &str, item_index: Option<u32>) -> Html {
    html! { b { (effect) } @if let Some(index) = item_index { " item " (index) } }
}

fn render_sender(sender: &Option<String>) -> Html {
    html! { @if let Some(name) = sender { " by " bdi { (name) } } }
}
