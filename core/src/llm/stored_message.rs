//! A message in the form that a run keeps: inline, in a blob, or encrypted.

use serde::{Deserialize, Serialize};

use super::{Message, Part, Role, ToolCall, ToolResult};
use crate::data::{Blob, DataError, Loader, Secret};

/// Sent in place of the content of an erased message.
const ERASED_PLACEHOLDER: &str = "(erased)";

/// A [`Message`] for an event, an effect's result or a state.
///
/// `Message::into` keeps text inline, and puts a message that has an image or a PDF in a blob.
/// [`Message::encrypt`] makes it a secret. In each form, guards and actions can read its role and
/// the IDs of its tool calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredMessage(Storage);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Storage {
    Inline(Message),
    Blob {
        header: Header,
        message: Blob<Message>,
    },
    Encrypted {
        header: Header,
        message: Secret<Message>,
    },
}

/// What is known of a message without loading it. It is never encrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Header {
    role: Role,
    token_count: u32,
    tool_call_ids: Vec<String>,
}

impl Header {
    fn from_message(message: &Message) -> Self {
        Self {
            role: message.role,
            token_count: message.estimate_tokens().try_into().unwrap_or(u32::MAX),
            tool_call_ids: list_call_ids(message).map(str::to_owned).collect(),
        }
    }
}

fn list_call_ids(message: &Message) -> impl Iterator<Item = &str> {
    let calls = message.tool_calls().map(|call| call.id.as_str());
    calls.chain(message.tool_results().map(|result| result.call_id.as_str()))
}

impl Message {
    /// Makes the message a [`Secret`], images and PDFs included. As with any secret, a sender or an
    /// effect does this, and the engine needs a secret key.
    #[must_use]
    pub fn encrypt(&self) -> StoredMessage {
        StoredMessage(Storage::Encrypted {
            header: Header::from_message(self),
            message: Secret::new(self),
        })
    }
}

impl From<Message> for StoredMessage {
    fn from(message: Message) -> Self {
        if message.media().next().is_some() {
            Self::in_blob(&message)
        } else {
            Self(Storage::Inline(message))
        }
    }
}

impl StoredMessage {
    pub(crate) fn in_blob(message: &Message) -> Self {
        Self(Storage::Blob {
            header: Header::from_message(message),
            message: Blob::new(message),
        })
    }

    /// Its author.
    #[must_use]
    pub fn role(&self) -> Role {
        match &self.0 {
            Storage::Inline(message) => message.role,
            Storage::Blob { header, .. } | Storage::Encrypted { header, .. } => header.role,
        }
    }

    /// The IDs of the calls that it makes or, for a tool's message, answers.
    #[must_use]
    pub fn tool_call_ids(&self) -> Vec<&str> {
        match &self.0 {
            Storage::Inline(message) => list_call_ids(message).collect(),
            Storage::Blob { header, .. } | Storage::Encrypted { header, .. } => {
                header.tool_call_ids.iter().map(String::as_str).collect()
            }
        }
    }

    /// Whether it is a message in which the model calls tools.
    #[must_use]
    pub fn has_tool_calls(&self) -> bool {
        self.role() == Role::Assistant && !self.tool_call_ids().is_empty()
    }

    /// The message, unless it is encrypted or has an image or a PDF.
    #[must_use]
    pub fn as_inline(&self) -> Option<&Message> {
        match &self.0 {
            Storage::Inline(message) => Some(message),
            _ => None,
        }
    }

    /// The secret of an encrypted message, as [`Engine::erase`](crate::Engine::erase) takes it.
    #[must_use]
    pub fn as_secret(&self) -> Option<&Secret<Message>> {
        match &self.0 {
            Storage::Encrypted { message, .. } => Some(message),
            _ => None,
        }
    }

    /// Returns the message, whatever its form. An effect gets `loader` from `io.loader()`.
    ///
    /// # Errors
    ///
    /// If the store cannot be read, or the message was erased.
    pub async fn load(&self, loader: &Loader) -> Result<Message, DataError> {
        match &self.0 {
            Storage::Inline(message) => Ok(message.clone()),
            Storage::Blob { message, .. } => loader.load(message).await,
            Storage::Encrypted { message, .. } => loader.open(message).await,
        }
    }

    /// Like [`load`](Self::load), with a placeholder for an erased message, so that its
    /// conversation can continue.
    pub(super) async fn load_or_replace(&self, loader: &Loader) -> Result<Message, DataError> {
        match self.load(loader).await {
            Err(DataError::Erased) => Ok(self.build_placeholder()),
            result => result,
        }
    }

    fn build_placeholder(&self) -> Message {
        // The calls stay, since results that are added after the erasure must have theirs.
        let calls = (self.tool_call_ids().into_iter()).map(|id| ToolCall::new(id, "erased", "{}"));
        let parts = if self.role() == Role::Tool {
            calls
                .map(|call| Part::ToolResult(ToolResult::new(&call, ERASED_PLACEHOLDER, false)))
                .collect()
        } else {
            let text = Part::Text(ERASED_PLACEHOLDER.to_owned());
            [text]
                .into_iter()
                .chain(calls.map(Part::ToolCall))
                .collect()
        };
        Message::new(self.role(), parts)
    }

    pub(super) fn estimate_tokens(&self) -> u64 {
        match &self.0 {
            Storage::Inline(message) => message.estimate_tokens(),
            Storage::Blob { header, .. } | Storage::Encrypted { header, .. } => {
                header.token_count.into()
            }
        }
    }
}
