//! A message with its content in memory. These types are stored in users' runs.

use serde::{Deserialize, Serialize};

use super::budget::BYTES_PER_TOKEN;
use super::{Media, ToolCall, ToolResult};

/// What a provider's template adds to each part.
const TOKENS_PER_PART: u64 = 4;

/// Sent in place of a blank message, which Anthropic and Gemini reject.
pub(super) const BLANK_PLACEHOLDER: &str = "(nothing)";

/// The author of a [`Message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The person or program that the model answers.
    User,
    /// The model.
    Assistant,
    /// A tool that the model called.
    Tool,
}

/// One piece of a [`Message`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Plain text.
    Text(String),
    /// An image or a PDF, from the user or a tool.
    Media(Media),
    /// The model's reasoning, which is no part of its answer.
    Reasoning {
        /// What the provider shows of it: all, a summary or nothing.
        text: String,
        /// Set if the provider needs the reasoning back in later requests.
        signature: Option<Signature>,
    },
    /// The model's call of a tool.
    ToolCall(ToolCall),
    /// A tool's answer.
    ToolResult(ToolResult),
}

/// A provider's opaque record of reasoning: a signature, or the encrypted reasoning itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// Identifies the requests in which `data` is valid. A provider sends back only its own.
    pub scope: String,
    /// In the provider's format.
    pub data: String,
}

/// One message of a [`Conversation`](super::Conversation).
///
/// ```
/// use staterail::llm::{Media, Message, Role};
///
/// let invoice = Media::new(*b"%PDF-1.7 ...")?;
/// let message = Message::user("What is the total?").with_media(invoice);
/// assert_eq!((message.role, message.parts.len()), (Role::User, 2));
/// # Ok::<(), staterail::llm::LlmError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Its author.
    pub role: Role,
    /// Its content, in order.
    pub parts: Vec<Part>,
}

impl Message {
    pub(super) fn new(role: Role, parts: Vec<Part>) -> Self {
        Self { role, parts }
    }

    /// A message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::new(Role::User, vec![Part::Text(text.into())])
    }

    /// A message from the model, such as a greeting or the text of an interrupted reply.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self::new(Role::Assistant, vec![Part::Text(text.into())])
    }

    /// The output of the tool that `call` asked for.
    pub fn tool_result(call: &ToolCall, content: impl Into<String>) -> Self {
        let result = ToolResult::new(call, content, false);
        Self::new(Role::Tool, vec![Part::ToolResult(result)])
    }

    /// Tells the model that `call` failed or was rejected.
    pub fn tool_error(call: &ToolCall, error_message: impl Into<String>) -> Self {
        let result = ToolResult::new(call, error_message, true);
        Self::new(Role::Tool, vec![Part::ToolResult(result)])
    }

    /// Adds an image or a PDF to a message from the user or a tool.
    #[must_use]
    pub fn with_media(mut self, media: Media) -> Self {
        self.parts.push(Part::Media(media));
        self
    }

    /// Its text parts, concatenated. Reasoning and tool results are not included.
    #[must_use]
    pub fn text(&self) -> String {
        self.texts().collect()
    }

    /// The calls that it makes. There may be several, to be run in parallel.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolCall(call) => Some(call),
            _ => None,
        })
    }

    /// The results that it holds.
    pub fn tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.parts.iter().filter_map(|part| match part {
            Part::ToolResult(result) => Some(result),
            _ => None,
        })
    }

    /// Its images and PDFs.
    pub fn media(&self) -> impl Iterator<Item = &Media> {
        self.parts.iter().filter_map(|part| match part {
            Part::Media(media) => Some(media),
            _ => None,
        })
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The size of its text, reasoning, arguments and results.
    pub(crate) fn count_text_bytes(&self) -> usize {
        let sizes = self.parts.iter().map(|part| match part {
            Part::Media(_) => 0,
            Part::Text(text) => text.len(),
            Part::Reasoning { text, signature } => {
                text.len() + (signature.as_ref()).map_or(0, |signature| signature.data.len())
            }
            Part::ToolCall(call) => call.name.len() + call.arguments.len(),
            Part::ToolResult(result) => result.content.len(),
        });
        sizes.sum()
    }

    /// Its size in the unit of a budget. A conversation stores the sum of these, so a change to the
    /// formula breaks the replay of existing runs.
    pub(crate) fn estimate_tokens(&self) -> u64 {
        let sizes = self.parts.iter().map(|part| {
            let byte_count = match part {
                Part::Media(media) => return media.estimate_tokens(),
                Part::Text(text) => text.len(),
                // Encrypted reasoning is longer than the text that is shown of it.
                Part::Reasoning { text, signature } => {
                    (signature.as_ref()).map_or(0, |signature| signature.data.len().max(text.len()))
                }
                Part::ToolCall(call) => call.name.len() + call.arguments.len(),
                Part::ToolResult(result) => result.content.len(),
            };
            byte_count.div_ceil(BYTES_PER_TOKEN) as u64 + TOKENS_PER_PART
        });
        sizes.sum::<u64>().max(TOKENS_PER_PART)
    }
}
