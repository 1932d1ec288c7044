//! A blob, or one page of a log or a conversation.

use axum::extract::State;
use maud::{Html, html};
use serde::Deserialize;
use serde_json::Value;

use super::components::format_number;
use super::conversation::render_messages;
use super::log_reference::LogReference;
use super::value::Budget;
use super::{Page, PageResult};
use crate::Error;
use crate::ops::web::Inspector;
use crate::ops::web::api::{InspectorState, QueryParams};
use crate::ops::web::error::ApiError;
use crate::store::AttachmentId;

pub(super) const PAGE_SIZE: u32 = 20;

#[derive(Deserialize)]
pub(super) struct AttachmentQuery {
    id: AttachmentId,
    /// The length of the log whose head is `id`. A blob has none.
    len: Option<u64>,
    /// How many of the log's last entries to omit.
    #[serde(default)]
    skip: u32,
    #[serde(default)]
    conversation: bool,
}

pub(super) async fn show_attachment(
    State(inspector): InspectorState,
    query: QueryParams<AttachmentQuery>,
) -> PageResult {
    let AttachmentQuery {
        id,
        len,
        skip,
        conversation,
    } = query?.0;
    let values = inspector
        .engine
        .read_attachment_json(id, skip, PAGE_SIZE)
        .await?;
    if values.is_empty() {
        return Err(ApiError::not_found("the store has no such blob or log entry").into());
    }
    let loaded_count = u64::from(skip) + values.len() as u64;
    let log = LogReference {
        head: Some(id),
        len: len.unwrap_or_default().max(loaded_count),
        is_conversation: conversation,
    };
    let is_blob = len.is_none() && loaded_count == 1;
    let title = match (is_blob, conversation) {
        (true, _) => "Stored value",
        (_, true) => "Conversation",
        _ => "Log",
    };
    let (first_number, last_number) = (log.len - loaded_count + 1, log.len - u64::from(skip));
    let content = match is_blob {
        true => html! { .body { (Budget::for_details().render_value(&values[0])) } },
        false => {
            render_entries(
                &inspector,
                log,
                last_number,
                &values,
                &Budget::for_details(),
            )
            .await?
        }
    };
    let body = html! {
        section.card #attachment {
            header { h1 { (title) } code.faint { (format!("{:.12}", id.to_string())) } }
            (content)
            @if !is_blob {
                footer {
                    span.faint { (format_number(first_number)) " to " (format_number(last_number)) " of " (format_number(log.len)) }
                    @if first_number > 1 { a.button #older href=[log.build_link(skip.saturating_add(PAGE_SIZE))] { "Older" } }
                    @if skip > 0 { a.button #newer href=[log.build_link(skip.saturating_sub(PAGE_SIZE))] { "Newer" } }
                }
            }
        }
    };
    // An attachment's ID is a hash of its content.
    Ok(Page::new(title, "", body).without_refresh())
}

/// Renders `values`, which are newest first and end with the entry `last_number` of `log`, oldest
/// first. Each gets its own copy of `budget`.
pub(super) async fn render_entries(
    inspector: &Inspector,
    log: LogReference,
    last_number: u64,
    values: &[Value],
    budget: &Budget,
) -> Result<Html, Error> {
    if log.is_conversation {
        return render_messages(inspector, values, &[], budget).await;
    }
    Ok(html! {
        ol.log-entries {
            @for (distance, value) in values.iter().enumerate().rev() {
                li {
                    span.seq { (format_number(last_number.saturating_sub(distance as u64))) }
                    div { (budget.clone().render_value(value)) }
                }
            }
        }
    })
}
