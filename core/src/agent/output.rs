//! What a tool returns, and the message that the model gets for it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::budget::Budget;
use crate::llm::{Conversation, Media, Message, StoredMessage, ToolCall};
use crate::machine::{EffectResult, ResultExt};

/// Half of the limit on a blob or a secret.
const MAX_MEDIA_BYTES: usize = 32 << 20;
const MAX_ERROR_BYTES: usize = 4096;
/// A larger message is stored in a blob, so that it cannot exceed the limit on an outcome.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// The result of a tool, for the model: text, and any images or PDFs.
///
/// A `#[tool]` function returns this only to add media or to set the exact text. Any other value
/// is sent as its JSON, and a string as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct ToolOutput {
    pub(super) text: String,
    media: Vec<Media>,
    is_error: bool,
}

impl ToolOutput {
    /// A success.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            media: Vec::new(),
            is_error: false,
        }
    }

    /// A success that holds the JSON of `value`, or `value` itself if it is a string.
    ///
    /// # Errors
    ///
    /// If `value` has no JSON form.
    pub fn json(value: &impl Serialize) -> EffectResult<Self> {
        let json = serde_json::to_string(value).non_retryable()?;
        Ok(Self::text(serde_json::from_str(&json).unwrap_or(json)))
    }

    /// The tool's own report of an error. It is not retried.
    pub fn error(message: impl Into<String>) -> Self {
        Self {
            is_error: true,
            ..Self::text(message)
        }
    }

    /// Adds an image or a PDF.
    pub fn with_media(mut self, media: Media) -> Self {
        self.media.push(media);
        self
    }

    fn into_message(self, call: &ToolCall) -> Message {
        let message = if self.is_error {
            Message::tool_error(call, self.text)
        } else {
            Message::tool_result(call, self.text)
        };
        self.media.into_iter().fold(message, Message::with_media)
    }
}

/// The answer to one tool call, ready to be added to the conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    message: StoredMessage,
    /// Whether the tool was unknown, its arguments invalid, or its result too large.
    is_invalid: bool,
}

impl CallResult {
    /// Adds it to `conversation`, and counts an invalid call against `budget`.
    pub fn record(self, conversation: &mut Conversation, budget: &mut Budget) {
        conversation.push(self.message);
        if self.is_invalid {
            budget.mark_turn_invalid();
        }
    }
}

/// Builds the results of one call.
pub(super) struct ResultBuilder<'a> {
    pub call_id: &'a str,
    pub name: &'a str,
    pub is_encrypted: bool,
    /// Follows the result, and does not count against its limit.
    pub note: String,
}

impl ResultBuilder<'_> {
    /// Tells the model of edited `arguments`, since its own message has the original ones.
    pub fn note_edit(&mut self, arguments: &Value) {
        let json = arguments.to_string();
        self.note = format!(
            "\n(The user changed the arguments to {})",
            truncate_text(&json)
        );
    }

    /// An `output` of over `max_tokens` is replaced by an error.
    pub fn build_output(&self, output: ToolOutput, max_tokens: u64) -> CallResult {
        let media_bytes: usize = output.media.iter().map(|media| media.data().len()).sum();
        let call = ToolCall::new(self.call_id, self.name, "");
        let mut noted_output = output.clone();
        noted_output.text.push_str(&self.note);
        let size = match output.into_message(&call).estimate_tokens() {
            _ if media_bytes > MAX_MEDIA_BYTES => {
                format!("has {media_bytes} bytes of media, and the limit is {MAX_MEDIA_BYTES}")
            }
            token_count if token_count > max_tokens => {
                format!("takes about {token_count} tokens, and the limit is {max_tokens}")
            }
            _ => return self.store(noted_output.into_message(&call), false),
        };
        self.build_invalid(&format!(
            "The tool ran, but its result was discarded: it {size}. Ask for less."
        ))
    }

    pub fn build_error(&self, text: &str) -> CallResult {
        self.store_error(text, false)
    }

    /// An error that counts against `max_invalid_turns`.
    pub fn build_invalid(&self, text: &str) -> CallResult {
        self.store_error(text, true)
    }

    fn store_error(&self, text: &str, is_invalid: bool) -> CallResult {
        let call = ToolCall::new(self.call_id, self.name, "");
        let text = [truncate_text(text), &self.note].concat();
        self.store(Message::tool_error(&call, text), is_invalid)
    }

    fn store(&self, message: Message, is_invalid: bool) -> CallResult {
        CallResult {
            message: store_message(message, self.is_encrypted),
            is_invalid,
        }
    }
}

pub(super) fn build_error_message(call_id: &str, name: &str, text: &str) -> Message {
    Message::tool_error(&ToolCall::new(call_id, name, ""), truncate_text(text))
}

/// An error or a note may quote arguments of any size.
fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_ERROR_BYTES)]
}

pub(super) fn store_message(message: Message, is_encrypted: bool) -> StoredMessage {
    if is_encrypted {
        message.encrypt()
    } else if message.count_text_bytes() > MAX_INLINE_BYTES {
        StoredMessage::in_blob(&message)
    } else {
        message.into()
    }
}
