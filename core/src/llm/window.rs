//! Selects the messages of a conversation that fit its budget.
//!
//! A turn is a message from the user, or one from the model with its tool results. The window
//! starts at a turn, and moves by half the budget at a time. Its start is a function of the
//! conversation alone, so every process computes the same prefix, and providers can cache it.

use futures_util::future::join_all;

use super::conversation::PREAMBLE_TOKENS;
use super::{Conversation, LlmError, Message, Role, StoredMessage};
use crate::data::Loader;

/// The most blobs and secrets that one call loads at a time.
const MAX_CONCURRENT_LOADS: usize = 16;

/// A message, with its position in the conversation.
pub(super) struct Entry {
    pub message: StoredMessage,
    pub index: usize,
    /// The estimated size of all messages before it.
    pub offset: u64,
    pub starts_turn: bool,
}

pub(super) struct Window {
    pub messages: Vec<Message>,
    /// The index of the first message from which none is left out.
    pub start_index: usize,
}

pub(super) async fn load_window(
    conversation: &Conversation,
    loader: &Loader,
) -> Result<Window, LlmError> {
    let summary = &conversation.summary;
    let budget = (conversation.budget).saturating_sub(summary.estimate_tokens() + PREAMBLE_TOKENS);
    let stride = (budget / 2).max(1);
    let unsummarized = (conversation.token_count).saturating_sub(summary.token_count);
    let excess = unsummarized.saturating_sub(budget);
    let cut = (excess.div_ceil(stride).saturating_mul(stride)).saturating_add(summary.token_count);
    let entries = load_entries(conversation, cut, loader).await?;

    // The user's last message is sent even if the window starts after it: it holds the task.
    let prompt_end = conversation.through_last_prompt.len();
    let last_prompt = if excess > 0 || prompt_end <= summary.message_count {
        loader
            .tail(&conversation.through_last_prompt, 1)
            .await?
            .pop()
    } else {
        None
    };
    let get_pinned = |start: &Entry| last_prompt.as_ref().filter(|_| prompt_end <= start.index);
    let measure_from = |start: &Entry| {
        (conversation.token_count - start.offset)
            .saturating_add(get_pinned(start).map_or(0, StoredMessage::estimate_tokens))
    };

    let Some(last_turn) = (entries.iter().rfind(|entry| entry.starts_turn)).or(entries.first())
    else {
        return Err(LlmError::setup("the conversation has no message"));
    };
    let mut start = if excess == 0 {
        &entries[0]
    } else {
        find_turn_start(&entries, cut, stride).unwrap_or(last_turn)
    };
    let mut next_cut = cut;
    while measure_from(start) > budget {
        if start.index == last_turn.index || measure_from(last_turn) > budget {
            return Err(LlmError::context_overflow(format!(
                "the conversation's last turn takes about {} tokens, and {budget} of its budget of \
                 {} are free",
                measure_from(last_turn),
                conversation.budget
            )));
        }
        next_cut = next_cut.saturating_add(stride);
        start = find_turn_start(&entries, next_cut, stride).unwrap_or(last_turn);
    }

    let pinned = get_pinned(start);
    let mut messages = Vec::new();
    if let Some(text) = &summary.text {
        let text = text.load_or_replace(loader).await?.text();
        let preamble = format!("Summary of the conversation so far:\n{text}");
        messages.push(Message::user(preamble));
    }
    let omitted_count = start.index - summary.message_count;
    if omitted_count > 0 {
        let note = format!(
            "(The conversation is shortened before message {}.)",
            start.index
        );
        messages.push(Message::user(note));
    }
    let sent = entries.iter().filter(|entry| entry.index >= start.index);
    let stored: Vec<_> = (pinned.into_iter())
        .chain(sent.map(|entry| &entry.message))
        .collect();
    messages.extend(load_messages(&stored, loader).await?);
    Ok(Window {
        messages,
        start_index: start.index,
    })
}

/// The first turn from the offset `cut` on. A turn of the user's is preferred, if one is near.
pub(super) fn find_turn_start(entries: &[Entry], cut: u64, stride: u64) -> Option<&Entry> {
    let mut turns = (entries.iter()).filter(|entry| entry.starts_turn && entry.offset >= cut);
    (turns.clone())
        .take_while(|entry| entry.offset - cut < stride / 2)
        .find(|entry| entry.message.role() == Role::User)
        .or_else(|| turns.next())
}

/// Loads unsummarized entries: at least those from the offset `cut` on, and the last turn.
pub(super) async fn load_entries(
    conversation: &Conversation,
    cut: u64,
    loader: &Loader,
) -> Result<Vec<Entry>, LlmError> {
    let (log, summary) = (&conversation.messages, &conversation.summary);
    let available_count = log.len().saturating_sub(summary.message_count);
    let mut count = available_count;
    if cut > summary.token_count {
        // A guess from the average size, with a margin. It doubles until it is enough.
        let average_size = (conversation.token_count / log.len().max(1) as u64).max(1);
        let expected_count = conversation.token_count.saturating_sub(cut) / average_size;
        count = count.min((expected_count as usize).saturating_mul(5) / 4 + 8);
    }
    loop {
        let entries = locate_messages(conversation, loader.tail(log, count).await?);
        let reaches_cut = entries.first().is_some_and(|first| first.offset <= cut);
        if count == available_count || reaches_cut && entries.iter().any(|entry| entry.starts_turn)
        {
            return Ok(entries);
        }
        count = available_count.min(count.saturating_mul(2));
    }
}

/// `tail` is the end of `conversation`, so positions are counted backwards.
fn locate_messages(conversation: &Conversation, tail: Vec<StoredMessage>) -> Vec<Entry> {
    let mut offset = conversation.token_count;
    // Whether a result follows before the model's next message. A cut here would orphan it.
    let mut precedes_result = false;
    let indexes = (0..conversation.messages.len()).rev();
    let entries = tail.into_iter().rev().zip(indexes).map(|(message, index)| {
        offset = offset.saturating_sub(message.estimate_tokens());
        match message.role() {
            Role::Tool => precedes_result = true,
            Role::Assistant => precedes_result = false,
            Role::User => {}
        }
        Entry {
            message,
            index,
            offset,
            starts_turn: !precedes_result,
        }
    });
    let mut entries: Vec<_> = entries.collect();
    entries.reverse();
    entries
}

pub(super) async fn load_messages(
    stored: &[&StoredMessage],
    loader: &Loader,
) -> Result<Vec<Message>, LlmError> {
    let mut messages = Vec::with_capacity(stored.len());
    for batch in stored.chunks(MAX_CONCURRENT_LOADS) {
        let loads: Vec<_> = (batch.iter())
            .map(|message| message.load_or_replace(loader))
            .collect();
        for message in join_all(loads).await {
            messages.push(message?);
        }
    }
    Ok(messages)
}
