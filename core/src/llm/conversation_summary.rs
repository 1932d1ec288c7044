//! Summarizes the oldest turns of a conversation.

use serde_json::{Value, json};

use super::budget::BYTES_PER_TOKEN;
use super::call::Call;
use super::delta_stream::StreamContent;
use super::window::{Entry, find_turn_start, load_entries, load_messages};
use super::{
    Conversation, ConversationSummary, LlmError, Message, Model, Part, Request, StoredMessage,
};
use crate::machine::Io;

impl Model {
    /// Folds the oldest unsummarized turns into a new summary, for
    /// [`Conversation::set_summary`]. `instructions` say what is worth remembering.
    ///
    /// It leaves about a quarter of the budget unsummarized, and always the last turn. One call
    /// reads about one budget of messages, so [`Conversation::needs_summary`] may still be true.
    ///
    /// # Errors
    ///
    /// As any call, and [`LlmError::Invalid`] if the summary is blank or over half of the budget.
    pub async fn summarize_conversation<S: ?Sized>(
        &self,
        io: &Io<S>,
        conversation: &Conversation,
        instructions: &str,
    ) -> Result<ConversationSummary, LlmError> {
        let io = Call::erase_services(io);
        Box::pin(summarize(self, io, conversation, instructions)).await
    }
}

async fn summarize(
    model: &Model,
    io: Io,
    conversation: &Conversation,
    instructions: &str,
) -> Result<ConversationSummary, LlmError> {
    let (loader, previous, budget) = (io.loader(), &conversation.summary, conversation.budget);
    let entries = load_entries(conversation, previous.token_count, &loader).await?;
    let complete_at = Some(conversation.messages.len());
    let Some((end, is_last_turn)) = select_end(conversation, &entries) else {
        return Ok(ConversationSummary {
            complete_at,
            ..previous.clone()
        });
    };
    let covered = entries.iter().take_while(|entry| entry.index < end.index);
    let stored: Vec<_> = covered.map(|entry| &entry.message).collect();
    let messages = load_messages(&stored, &loader).await?;
    let earlier_summary = match &previous.text {
        Some(text) => text.load_or_replace(&loader).await?.text(),
        None => String::new(),
    };
    let max_part_bytes = (budget as usize / 2).saturating_mul(BYTES_PER_TOKEN);
    let transcript = format_transcript(&messages, max_part_bytes);

    let mut request = Request::new("ConversationSummary", conversation.is_encrypted());
    request.instructions = format!(
        "{instructions}\n\nUpdate `earlier_summary` with `messages`. Your reply replaces both in \
         the conversation, so keep all that its next turns need. Reply with the summary alone, in \
         at most {} words.",
        (budget / 16).clamp(10, 2000)
    );
    let input = json!({ "earlier_summary": earlier_summary, "messages": transcript });
    request.messages = vec![Message::user(input.to_string())];
    io.note("model", model.name());
    io.note(
        "messages",
        format!("{:?}", previous.message_count..end.index),
    );
    // A summary is no part of the answer, so nothing of it is streamed.
    let call = Call::begin(io, StreamContent::Hidden);
    let text = Message::assistant(call.send(model, &request).await.text?);
    if text.text().trim().is_empty() || text.estimate_tokens() > budget / 2 {
        return Err(LlmError::Invalid {
            problem: format!("the summary is blank, or over {} tokens", budget / 2),
        });
    }
    Ok(ConversationSummary {
        text: Some(if request.private {
            text.encrypt()
        } else {
            StoredMessage::in_blob(&text)
        }),
        message_count: end.index,
        token_count: end.offset,
        complete_at: complete_at.filter(|_| is_last_turn),
    })
}

/// The first entry to leave unsummarized, and whether it starts the last turn. It is `None` if
/// `entries` has only one turn.
fn select_end<'a>(conversation: &Conversation, entries: &'a [Entry]) -> Option<(&'a Entry, bool)> {
    let (first, rest) = entries.split_first()?;
    let last_turn = rest.iter().rfind(|entry| entry.starts_turn)?;
    let quarter = conversation.budget / 4;
    let cut = (conversation.token_count.saturating_sub(quarter))
        .min(first.offset.saturating_add(quarter * 3));
    let end = find_turn_start(rest, cut, quarter).unwrap_or(last_turn);
    Some((end, end.index == last_turn.index))
}

/// Each text is cut to `max_part_bytes`, so that one oversized message cannot block every summary.
fn format_transcript(messages: &[Message], max_part_bytes: usize) -> Value {
    let shorten = |text: &str| match text.split_at(text.floor_char_boundary(max_part_bytes)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start} ({} more bytes)", rest.len()),
    };
    let format_part = |part: &Part| match part {
        Part::Text(text) => Some(json!(shorten(text))),
        Part::Media(media) => Some(json!({ "file": media.media_type() })),
        Part::Reasoning { .. } => None,
        Part::ToolCall(call) => {
            Some(json!({ "call": call.name, "arguments": shorten(&call.arguments) }))
        }
        Part::ToolResult(result) => {
            let kind = if result.is_error { "error" } else { "result" };
            Some(json!({ "tool": result.name, kind: shorten(&result.content) }))
        }
    };
    let entries = messages.iter().map(|message| {
        let parts: Value = message.parts.iter().filter_map(&format_part).collect();
        json!({ "role": message.role, "parts": parts })
    });
    entries.collect()
}
