//! What a run has in flight: effects, timers and held events.

use maud::{Html, html};

use super::components::{format_number, render_relative_time};
use super::value::Budget;
use crate::engine::{AttemptView, EffectView, RunView, Stage};

/// The most open items that are listed for one fan-out.
const MAX_ITEM_COUNT: usize = 50;

/// Empty if nothing is in flight.
pub(super) fn render_card(run: &RunView) -> Html {
    let is_idle = run.effects.is_empty() && run.timers.is_empty() && run.held.is_empty();
    if is_idle && run.starts_at.is_none() {
        return html! {};
    }
    html! {
        section.card #activity {
            header { h2 { "Under way" } }
            ul.rows tabindex="0" aria-label="Effects, timers and held events" {
                @for effect in &run.effects { (render_effect(effect)) }
                @if let Some(starts_at) = run.starts_at { li { span { "delayed start, due " (render_relative_time(starts_at)) } } }
                @for timer in &run.timers { li { code { (timer.name) } span { "timer, due " (render_relative_time(timer.due)) } } }
                @for held in &run.held { li { code { (held.event) } span { "held, sent " (render_relative_time(held.at)) } } }
            }
        }
    }
}

fn render_effect(effect: &EffectView) -> Html {
    let omitted_count = effect.attempts.len().saturating_sub(MAX_ITEM_COUNT);
    html! {
        @if effect.items > 1 {
            li {
                code { (effect.name) }
                progress value=(effect.settled) max=(effect.items) aria-label={ "Completed items of " (effect.name) } {}
                span {
                    (format_number(effect.settled.into())) " of " (format_number(effect.items.into()))
                    @if effect.failed_count > 0 { ", " b.failure-count { (format_number(effect.failed_count.into())) " failed" } }
                }
            }
        } @else if !effect.children.is_empty() {
            li { code { (effect.name) } span { "waits for its child run" } }
        }
        @for attempt in effect.attempts.iter().take(MAX_ITEM_COUNT) {
            li {
                code title={ "Idempotency key " (attempt.key) } { (effect.name) @if let Some(item) = attempt.item { "[" (item) "]" } }
                span { (render_attempt(attempt)) }
            }
        }
        @if omitted_count > 0 { li { code { (effect.name) } span { (format_number(omitted_count as u64)) " more open items" } } }
    }
}

fn render_attempt(attempt: &AttemptView) -> Html {
    let render_number = |number: u32| {
        html! { "attempt " (number) @if let Some(limit) = attempt.limit { " of " (limit.max(number)) } }
    };
    html! {
        @match &attempt.stage {
            Stage::Pending(due_at) => {
                (render_number(attempt.attempt.saturating_add(1))) ", due " (render_relative_time(*due_at))
                @if let Some(queue) = attempt.queue { " in queue " code { (queue) } }
            }
            Stage::Running => {
                (render_number(attempt.attempt)) " is running"
                @if let Some(started_at) = attempt.started_at { ", began " (render_relative_time(started_at)) }
            }
            Stage::InDoubt(doubt) => { "in doubt: " (doubt) }
            Stage::Unstorable(reason) => { "its result was lost: " (reason) }
        }
        @if let Some(key) = &attempt.partition { ", partition " code { (key) } }
        @if let Some(heartbeat) = &attempt.heartbeat {
            "; last heartbeat " (render_relative_time(heartbeat.timestamp)) ": "
            code { (Budget::for_preview().render_text(&heartbeat.progress.to_string())) }
        }
    }
}
