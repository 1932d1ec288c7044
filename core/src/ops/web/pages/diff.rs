//! The difference between two frames of a run.

use maud::{Html, html};
use serde_json::Value;

use super::attachment::{PAGE_SIZE, render_entries};
use super::components::format_number;
use super::log_reference::{LogReference, find_logs};
use super::value::Budget;
use crate::Error;
use crate::engine::Frame;
use crate::ops::web::Inspector;

pub(super) async fn render_card(
    inspector: &Inspector,
    before: &Frame,
    after: &Frame,
) -> Result<Html, Error> {
    let mut diff = Diff {
        rows: Vec::new(),
        extended_logs: Vec::new(),
        budget: Budget::for_details(),
    };
    let old_logs = find_logs(&before.state, &before.context);
    for (path, log) in find_logs(&after.state, &after.context) {
        diff.add_log_entries(inspector, &path, log, &old_logs)
            .await?;
    }
    diff.compare("state", Some(&before.state), Some(&after.state));
    diff.compare("context", Some(&before.context), Some(&after.context));
    Ok(html! {
        section.card #changes {
            header { h2 { "What changed" } }
            @if diff.rows.is_empty() { p.empty { "The state and the context stayed as they were." } }
            @for row in &diff.rows { (row) }
            @if diff.budget.is_exhausted() { p.empty { "More changed than is shown." } }
        }
    })
}

struct Diff {
    rows: Vec<Html>,
    /// Each log whose added entries have a row, with the length that it had before them.
    extended_logs: Vec<(u64, LogReference)>,
    budget: Budget,
}

impl Diff {
    /// Adds a row with the entries of `log` after the longest of `old_logs` that it extends. A log
    /// may move between fields and states, so paths are not compared.
    async fn add_log_entries(
        &mut self,
        inspector: &Inspector,
        path: &str,
        log: LogReference,
        old_logs: &[(String, LogReference)],
    ) -> Result<(), Error> {
        let (engine, mut old_len) = (&inspector.engine, 0);
        let Some(head) = log.head else {
            return Ok(());
        };
        for (_, old) in old_logs {
            if old.len > old_len
                && let Some(Ok(distance)) = log.len.checked_sub(old.len).map(u32::try_from)
                && engine.find_earlier_log_entry(head, distance).await? == old.head
            {
                old_len = old.len;
            }
        }
        let added_count = log.len - old_len;
        if added_count == 0 {
            return Ok(());
        }
        let shown_count = added_count.min(PAGE_SIZE.into()) as u32;
        let values = engine.read_attachment_json(head, 0, shown_count).await?;
        let entries =
            render_entries(inspector, log, log.len, &values, &Budget::for_list_item()).await?;
        self.extended_logs.push((old_len, log));
        self.rows.push(html! {
            .body.change.added-entries {
                p {
                    code { (path) } " " (format_number(added_count)) " added"
                    @if added_count > shown_count.into() { ", the last " (shown_count) " shown" }
                    " " a.chip href=[log.build_link(0)] { (log.format_label()) }
                }
                (entries)
            }
        });
        Ok(())
    }

    /// Adds a row for each innermost value that differs.
    fn compare(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        if before == after || self.budget.is_exhausted() {
            return;
        }
        let logs = before
            .and_then(LogReference::parse)
            .zip(after.and_then(LogReference::parse));
        if logs.is_some_and(|(old, new)| self.extended_logs.contains(&(old.len, new))) {
            return;
        }
        match (before, after) {
            // With no field in common it is another variant, which is shown whole, as a log is.
            (Some(Value::Object(old)), Some(Value::Object(new)))
                if old
                    .keys()
                    .any(|name| new.contains_key(name) && !name.starts_with('$')) =>
            {
                let added = new.keys().filter(|name| !old.contains_key(*name));
                for name in old.keys().chain(added) {
                    self.compare(&format!("{path}.{name:.200}"), old.get(name), new.get(name));
                }
            }
            (Some(Value::Array(old)), Some(Value::Array(new))) => {
                for index in 0..old.len().max(new.len()) {
                    self.compare(&format!("{path}[{index}]"), old.get(index), new.get(index));
                }
            }
            _ => self.rows.push(html! {
                .body.change {
                    code { (self.budget.render_text(path)) }
                    @if let Some(value) = before { del { (self.budget.render_value(value)) } }
                    @if let Some(value) = after { ins { (self.budget.render_value(value)) } }
                }
            }),
        }
    }
}
