//! Formats the engine's views and history entries as text.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use console::Style;
use serde_json::Value;

use super::output::Cell;
use crate::engine::format::visit::filter_leaves;
use crate::engine::{
    Accepted, AttemptEnd, Cause, Happened, HistoryEntry, RunSummary, Spent, Status,
};
use crate::ops::outcome::{OutcomeView, Severity};
use crate::store::Name;
use crate::{Timestamp, Usage};

/// The most characters of a value in one line of history.
const MAX_VALUE_CHARS: usize = 160;

pub(super) const NO_WORKER: &str = "no compatible worker";

pub(super) fn format_names(names: impl IntoIterator<Item: Display>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    }
}

/// In UTC.
pub(super) fn format_time(timestamp: Timestamp) -> String {
    match jiff::Timestamp::from_millisecond(timestamp.as_millis()) {
        Ok(timestamp) => timestamp.strftime("%F %T").to_string(),
        Err(_) => "never".into(),
    }
}

/// In its two largest units.
pub(super) fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match seconds {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

pub(super) fn format_relative_time(timestamp: Timestamp, now: Timestamp) -> String {
    match (timestamp.since(now), now.since(timestamp)) {
        (remaining, _) if remaining.as_secs() > 0 => format!("in {}", format_duration(remaining)),
        (_, elapsed) if elapsed.as_secs() > 0 => format!("{} ago", format_duration(elapsed)),
        _ => "now".into(),
    }
}

pub(super) fn render_status(status: Status) -> Cell {
    let style = Style::new();
    let style = match status {
        Status::Running => style.cyan(),
        Status::Waiting => style.blue(),
        Status::Parked => style.yellow().bold(),
        Status::Done => style.green(),
        Status::Failed | Status::Terminated => style.red(),
    };
    Cell::styled(status, style)
}

/// The innermost of these states.
pub(super) fn format_leaves(states: &[Name]) -> String {
    let leaves: Vec<_> = filter_leaves(states).map(AsRef::<str>::as_ref).collect();
    leaves.join(" + ")
}

/// A run's status and states, such as "`t-1` is waiting in Review".
pub(super) fn format_status(run: &RunSummary) -> String {
    let note = if run.served {
        String::new()
    } else {
        format!(", with {NO_WORKER}")
    };
    format!(
        "`{}` is {} in {}{note}",
        run.id,
        run.status,
        format_leaves(&run.states)
    )
}

/// An event as the arguments of `send`, with a blank for each field.
pub(super) fn format_signature(Accepted { event, fields, .. }: &Accepted) -> String {
    let fields: Vec<_> = fields
        .iter()
        .map(|(name, ty)| format!("\"{name}\": <{ty}>"))
        .collect();
    if fields.is_empty() {
        return event.clone();
    }
    format!(
        "{event} {}",
        quote_argument(&format!("{{{}}}", fields.join(", ")))
    )
}

/// Text as one word of a command that may be pasted into a shell.
pub(super) fn quote_argument(text: &str) -> Cow<'_, str> {
    shlex::try_quote(text).unwrap_or_default()
}

pub(super) fn format_usage(usage: Usage) -> String {
    format!(
        "{} tokens in, {} out",
        usage.input_tokens, usage.output_tokens
    )
}

/// A space and the truncated JSON of `value`. Empty if `value` is null or an empty object.
pub(super) fn format_preview(value: &Value) -> String {
    if value.is_null() || value.as_object().is_some_and(serde_json::Map::is_empty) {
        return String::new();
    }
    let text = value.to_string();
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => format!(" {}…", &text[..end]),
        None => format!(" {text}"),
    }
}

/// The kind and the description of a history entry.
pub(super) fn render_entry(entry: &HistoryEntry) -> (Cell, String) {
    let render_error = |kind| Cell::styled(kind, Style::new().red());
    match &entry.what {
        Happened::Step { cause, states, .. } => {
            let (kind, cause) = format_step(cause);
            let text = format!("{cause} → {}", format_leaves(states));
            (Cell::bold(kind), text.trim_start().to_owned())
        }
        Happened::Attempt {
            effect,
            item,
            end,
            spent,
            ..
        } => {
            let outcome = OutcomeView::from_attempt(end, spent);
            let kind = match (&outcome, outcome.severity()) {
                (OutcomeView::Unused(_), _) => Cell::warning("unused"),
                (OutcomeView::Abandoned, _) => render_error("abandoned"),
                (_, Severity::Error | Severity::Warning) => render_error("attempt"),
                (_, Severity::Success | Severity::Neutral) => "attempt".into(),
            };
            let end = match end {
                AttemptEnd::Succeeded => outcome.format_predicate(),
                _ => format_outcome(&outcome),
            };
            (
                kind,
                format!(
                    "{} {end}{}",
                    format_effect_item(effect, *item),
                    format_stats(spent)
                ),
            )
        }
        Happened::Held { event, fields, by } => (
            "held".into(),
            format!(
                "{event}{}{}",
                format_preview(fields),
                format_sender(by.as_deref())
            ),
        ),
        Happened::Refused {
            event,
            why: reason,
            by,
        } => (
            render_error("refused"),
            format!("{event}{}: {reason}", format_sender(by.as_deref())),
        ),
        Happened::Parked { why: reason } => (Cell::warning("parked"), reason.to_string()),
        Happened::Resolved {
            effect,
            outcome: value,
            by,
            ..
        } => {
            let text = format!(
                "{effect} {}{}",
                format_outcome(&OutcomeView::parse(value)),
                format_sender(by.as_deref())
            );
            (Cell::warning("resolved"), text)
        }
        Happened::Retried { by } => {
            let reason = entry.retry_reason.as_ref();
            let reason = reason.map_or_default(|reason| format!("{reason:?}"));
            let text = reason + &format_sender(by.as_deref());
            (Cell::warning("retried"), text.trim_start().to_owned())
        }
        Happened::Terminated { why: reason, by } => (
            render_error("terminated"),
            format!("{reason:?}{}", format_sender(by.as_deref())),
        ),
    }
}

pub(super) fn format_effect_item(effect: &str, item: Option<u32>) -> String {
    item.map_or_else(|| effect.to_owned(), |item| format!("{effect}[{item}]"))
}

fn format_step(cause: &Cause) -> (&'static str, String) {
    match cause {
        Cause::Start => ("start", String::new()),
        Cause::Event {
            event, fields, by, ..
        } => (
            "event",
            format!(
                "{event}{}{}",
                format_preview(fields),
                format_sender(by.as_deref())
            ),
        ),
        Cause::Outcome {
            effect,
            outcome: value,
            spent,
            ..
        } => {
            let cost = spent.as_ref().map(format_stats).unwrap_or_default();
            (
                "outcome",
                format!(
                    "{effect} {}{cost}",
                    format_outcome(&OutcomeView::parse(value))
                ),
            )
        }
        Cause::Timer { timer } => ("timer", timer.to_string()),
        Cause::Migration { from, to, by } => (
            "migration",
            format!("from {from} to {to}{}", format_sender(by.as_deref())),
        ),
        Cause::Fork { run, step, by } => (
            "fork",
            format!("of `{run}` at {step}{}", format_sender(by.as_deref())),
        ),
    }
}

fn format_outcome(outcome: &OutcomeView<'_>) -> String {
    match outcome {
        OutcomeView::Succeeded(value) => format!("ok{}", format_preview(value)),
        OutcomeView::Failed(error) => format!("err{}", format_preview(error)),
        OutcomeView::InDoubt(doubt) => format!("unknown{}", format_preview(doubt)),
        OutcomeView::Unstorable(reason) => format!("{}: {reason}", outcome.format_predicate()),
        OutcomeView::Unused(outcome) => format_outcome(outcome),
        _ => outcome.format_predicate(),
    }
}

fn format_stats(spent: &Spent) -> String {
    let mut parts = Vec::new();
    parts.extend((spent.attempt > 1).then(|| format!("attempt {}", spent.attempt)));
    // An attempt that lost its worker has no time on record.
    parts.extend((spent.millis > 0).then(|| format_duration(Duration::from_millis(spent.millis))));
    parts.extend((spent.usage.total() > 0).then(|| format_usage(spent.usage)));
    if parts.is_empty() {
        String::new()
    } else {
        format!(" ({})", parts.join(", "))
    }
}

fn format_sender(by: Option<&str>) -> String {
    by.map(|by| format!(" by {by}")).unwrap_or_default()
}
