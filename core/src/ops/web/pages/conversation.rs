//! A stored conversation as messages, tool calls and their results.
//!
//! It reads the JSON of `llm::StoredMessage`, so it needs neither the workflow's types nor a key.

use maud::{Html, html};
use serde::Deserialize;
use serde_json::Value;

use super::attachment::PAGE_SIZE;
use super::components::{build_entry_link, format_number};
use super::log_reference::find_logs;
use super::usage::render_usage;
use super::value::Budget;
use crate::Error;
use crate::engine::text::format_count;
use crate::engine::{Cause, Happened, HistoryEntry, RunView, Spent};
use crate::ops::web::Inspector;
use crate::store::AttachmentId;

/// Once a card has loaded this much media, its older messages in blobs are only linked.
const MAX_MEDIA_BYTES: usize = 4 << 20;

/// The outcome of one model request.
pub(super) struct ModelTurn<'a> {
    outcome: &'a Value,
    stats: &'a Spent,
    entry_link: String,
}

/// A card for each conversation in the run's data. `entries` are its latest, newest first.
pub(super) async fn render_cards(
    inspector: &Inspector,
    run: &RunView,
    entries: &[HistoryEntry],
) -> Result<Html, Error> {
    let turns = Vec::from_iter(entries.iter().filter_map(|entry| match &entry.what {
        Happened::Step {
            cause:
                Cause::Outcome {
                    outcome,
                    spent: Some(stats),
                    ..
                },
            ..
        } if stats.usage.total() > 0 => {
            let entry_link = build_entry_link(&run.summary.id, entry.seq);
            Some(ModelTurn {
                outcome,
                stats,
                entry_link,
            })
        }
        _ => None,
    }));
    let mut logs = find_logs(&run.state, &run.context);
    logs.retain(|(_, log)| log.is_conversation);
    let mut cards = Vec::new();
    for (index, (path, log)) in logs.iter().enumerate() {
        let Some(head) = log.head else { continue };
        let values = inspector
            .engine
            .read_attachment_json(head, 0, PAGE_SIZE)
            .await?;
        let messages =
            render_messages(inspector, &values, &turns, &Budget::for_list_item()).await?;
        cards.push(html! {
            section.card.conversation id={ "conversation-" (index) } {
                header {
                    h2 { "Conversation" }
                    @if logs.len() > 1 { code.faint { (path) } }
                    a href=[log.build_link(0)] { (format_count(log.len, "message")) }
                }
                @if log.len > PAGE_SIZE.into() { .body { a.button.earlier href=[log.build_link(PAGE_SIZE)] { "Earlier messages" } } }
                .transcript tabindex="0" role="group" aria-label="Messages" { (messages) }
                @if index + 1 == logs.len() { (render_totals(inspector, run)) }
            }
        });
    }
    Ok(html! { @for card in cards { (card) } })
}

fn render_totals(inspector: &Inspector, run: &RunView) -> Html {
    html! {
        @if run.usage.total() > 0 {
            .body.usage-totals {
                p.cost { b { "Run total" } (render_usage(inspector, run.usage, &run.usage_by_model)) }
                @for model in &run.usage_by_model {
                    p.cost {
                        code { (model.model) }
                        (render_usage(inspector, model.usage(), std::slice::from_ref(model)))
                        @if model.cache_read_tokens > 0 { span { (format_number(model.cache_read_tokens)) " cached" } }
                        @if model.reasoning_tokens > 0 { span { (format_number(model.reasoning_tokens)) " reasoning" } }
                    }
                }
            }
        }
    }
}

/// Renders `stored_messages` oldest first. They and `turns` are given newest first.
pub(super) async fn render_messages(
    inspector: &Inspector,
    stored_messages: &[Value],
    mut turns: &[ModelTurn<'_>],
    budget: &Budget,
) -> Result<Html, Error> {
    let (mut items, mut media_byte_count) = (Vec::new(), 0);
    for stored in stored_messages {
        let blob_id = AttachmentId::deserialize(&stored["blob"]["message"]["$blob"]).ok();
        let loaded = match blob_id.filter(|_| media_byte_count < MAX_MEDIA_BYTES) {
            Some(id) => inspector.engine.read_attachment_json(id, 0, 1).await?.pop(),
            None => None,
        };
        let message = loaded.as_ref().or(stored.get("inline"));
        let reference = stored.get("encrypted").or(stored.get("blob"));
        let role = message.or(reference.map(|reference| &reference["header"]));
        let role = role.and_then(|it| it["role"].as_str());
        let (class, author) = match role {
            Some("user") => ("user", "User"),
            Some("assistant") => ("assistant", "Assistant"),
            Some("tool") => ("tool", "Tool"),
            _ => ("other", "Entry"),
        };
        let turn_index = (turns
            .iter()
            .position(|turn| contains_value(turn.outcome, stored)))
        .filter(|_| role == Some("assistant"));
        let turn = turn_index.map(|index| &turns[index]);
        // Each turn produced one message, so an equal, older message has an older turn.
        turns = &turns[turn_index.map_or(0, |index| index + 1)..];

        let parts = message.and_then(|message| message["parts"].as_array());
        media_byte_count += parts
            .into_iter()
            .flatten()
            .map(count_media_bytes)
            .sum::<usize>();
        let mut budget = budget.clone();
        items.push(html! {
            li.message.(class) {
                p.author { (author) }
                @match (parts, reference) {
                    (Some(parts), _) => {
                        @for part in parts {
                            @if !budget.is_exhausted() { (render_part(part, &mut budget)) }
                        }
                        @if budget.is_exhausted() { p.more { "This message is truncated." } }
                    },
                    (None, Some(reference)) => div { (budget.render_value(&reference["message"])) },
                    (None, None) => div { (budget.render_value(stored)) },
                }
                @if let Some(ModelTurn { stats, entry_link, .. }) = turn {
                    p.cost {
                        (render_usage(inspector, stats.usage, &stats.usage_by_model))
                        span { a href=(entry_link) { (format_number(stats.millis)) " ms" } }
                    }
                }
            }
        });
    }
    Ok(html! { ol.messages { @for item in items.into_iter().rev() { (item) } } })
}

fn contains_value(container: &Value, expected: &Value) -> bool {
    container == expected
        || match container {
            Value::Object(fields) => fields.values().any(|it| contains_value(it, expected)),
            Value::Array(items) => items.iter().any(|it| contains_value(it, expected)),
            _ => false,
        }
}

/// JSON has bytes in hexadecimal.
fn count_media_bytes(part: &Value) -> usize {
    part["media"]["data"]
        .as_str()
        .map_or(0, |hex| hex.len() / 2)
}

fn render_part(part: &Value, budget: &mut Budget) -> Html {
    html! {
        @if let Some(text) = part.get("text") {
            p { (budget.render_value(text)) }
        } @else if let Some(call) = part.get("tool_call") {
            .call-part {
                p { "Calls " code { (budget.render_value(&call["name"])) } " " code.faint { (budget.render_value(&call["id"])) } }
                (render_json_text(&call["arguments"], budget))
            }
        } @else if let Some(result) = part.get("tool_result") {
            @let is_error = result["is_error"] == true;
            .result-part.failed[is_error] {
                p {
                    code { (budget.render_value(&result["name"])) } @if is_error { " failed " } @else { " returned " }
                    code.faint { (budget.render_value(&result["call_id"])) }
                }
                (render_json_text(&result["content"], budget))
            }
        } @else if let Some(reasoning) = part.get("reasoning") {
            details { summary { "Reasoning" } p.faint { (budget.render_value(&reasoning["text"])) } }
        } @else if let Some(media) = part.get("media") {
            p { span.chip { (budget.render_value(&media["media_type"])) ", " (format_number(count_media_bytes(part) as u64)) " bytes" } }
        } @else {
            (budget.render_value(part))
        }
    }
}

/// Renders a string that holds a JSON object or array as that value, and any other as it is.
fn render_json_text(text: &Value, budget: &mut Budget) -> Html {
    let parsed = text
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let parsed = parsed.filter(|value| value.is_object() || value.is_array());
    html! { div { (budget.render_plain_value(parsed.as_ref().unwrap_or(text))) } }
}
