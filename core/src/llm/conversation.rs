//! A log of messages, with the little that is needed to fit it to a context window.

use serde::{Deserialize, Serialize};

use super::budget::DEFAULT_BUDGET;
use super::{Message, Role, StoredMessage};
use crate::data::Log;

/// Reserved for the text around the summary, and the note on omitted messages.
pub(super) const PREAMBLE_TOKENS: u64 = 32;

/// The messages of a chat, for a run's context or state. [`Model::chat`](super::Model::chat) asks
/// for the next one.
///
/// The messages are in a [`Log`], so a step costs the same however many there are. All methods are
/// pure, for guards and actions.
///
/// ```
/// use staterail::llm::{Conversation, Message};
///
/// let mut conversation = Conversation::new().budget(50_000);
/// conversation.push(Message::user("Where is my order?"));
/// assert_eq!(conversation.messages().len(), 1);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversation {
    pub(super) messages: Log<StoredMessage>,
    /// `messages` up to the user's last one, so that it can be loaded without those after it.
    pub(super) through_last_prompt: Log<StoredMessage>,
    /// The estimated size of that message.
    pub(super) last_prompt_token_count: u64,
    /// The estimated size of all messages.
    pub(super) token_count: u64,
    pub(super) summary: ConversationSummary,
    pub(super) budget: u64,
    is_encrypted: bool,
}

/// A text that replaces the first messages of a [`Conversation`] in requests. It comes from
/// [`Model::summarize_conversation`](super::Model::summarize_conversation).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConversationSummary {
    pub(super) text: Option<StoredMessage>,
    /// The number of messages that it replaces, and their estimated size.
    pub(super) message_count: usize,
    pub(super) token_count: u64,
    /// The conversation's length, if only its last turn was left unsummarized.
    pub(super) complete_at: Option<usize>,
}

impl Conversation {
    /// An empty conversation.
    #[must_use]
    pub fn new() -> Self {
        Self {
            messages: Log::new(),
            through_last_prompt: Log::new(),
            last_prompt_token_count: 0,
            token_count: 0,
            summary: ConversationSummary::default(),
            budget: DEFAULT_BUDGET as u64,
            is_encrypted: false,
        }
    }

    /// Limits the messages and the summary of each request to about `tokens`, at three bytes each.
    /// The default is 100,000. The system text, the tools and the reply come on top.
    #[must_use]
    pub fn budget(self, tokens: usize) -> Self {
        Self {
            budget: tokens as u64,
            ..self
        }
    }

    /// Requires every message to be [encrypted](Message::encrypt). The model's replies and the
    /// summary then are too, and so are their stream frames.
    ///
    /// A conversation also becomes encrypted with its first encrypted message.
    #[must_use]
    pub fn encrypted(self) -> Self {
        Self {
            is_encrypted: true,
            ..self
        }
    }

    /// Whether its messages must be encrypted.
    #[must_use]
    pub fn is_encrypted(&self) -> bool {
        self.is_encrypted
    }

    /// Appends a message. If the conversation is encrypted and `message` is not, the step that holds
    /// the conversation is refused.
    pub fn push(&mut self, message: impl Into<StoredMessage>) {
        let mut message: StoredMessage = message.into();
        if message.as_secret().is_some() {
            self.is_encrypted = true;
        } else if self.is_encrypted {
            // A log refuses a new secret, with an error that says where secrets must come from.
            message = Message::new(message.role(), Vec::new()).encrypt();
        }
        self.push_unencrypted(message);
    }

    /// Appends a message even if the conversation is encrypted and `message` is not. It is for the
    /// library's own notices, which an action cannot encrypt.
    pub(crate) fn push_unencrypted(&mut self, message: impl Into<StoredMessage>) {
        let message: StoredMessage = message.into();
        self.token_count = self.token_count.saturating_add(message.estimate_tokens());
        self.messages.push(&message);
        if message.role() == Role::User {
            self.through_last_prompt = self.messages.clone();
            self.last_prompt_token_count = message.estimate_tokens();
        }
    }

    /// See [`budget`](Self::budget).
    pub(crate) fn token_budget(&self) -> u64 {
        self.budget
    }

    /// The tokens that a turn may take beside what every request has.
    pub(crate) fn count_free_tokens(&self) -> u64 {
        let pinned_count = self.last_prompt_token_count + self.summary.estimate_tokens();
        self.budget.saturating_sub(pinned_count + PREAMBLE_TOKENS)
    }

    /// Every message, summarized or not. Effects and the engine read it with `tail`.
    #[must_use]
    pub fn messages(&self) -> &Log<StoredMessage> {
        &self.messages
    }

    /// Whether the summary and the messages after it take over three quarters of the budget, and a
    /// new summary would cover more. Without one, the oldest messages are soon left out.
    #[must_use]
    pub fn needs_summary(&self) -> bool {
        let unsummarized = self.token_count.saturating_sub(self.summary.token_count);
        unsummarized.saturating_add(self.summary.estimate_tokens()) > self.budget / 4 * 3
            && self.summary.complete_at != Some(self.messages.len())
    }

    /// Replaces the summary, unless `summary` covers fewer messages than the current one, or more
    /// than the conversation has.
    pub fn set_summary(&mut self, summary: ConversationSummary) {
        if (self.summary.message_count..=self.messages.len()).contains(&summary.message_count) {
            self.summary = summary;
        }
    }
}

impl ConversationSummary {
    /// The number of messages that it replaces.
    #[must_use]
    pub fn message_count(&self) -> usize {
        self.message_count
    }

    pub(super) fn estimate_tokens(&self) -> u64 {
        self.text.as_ref().map_or(0, StoredMessage::estimate_tokens)
    }
}

impl Default for Conversation {
    fn default() -> Self {
        Self::new()
    }
}

impl<M: Into<StoredMessage>> Extend<M> for Conversation {
    fn extend<I: IntoIterator<Item = M>>(&mut self, messages: I) {
        messages.into_iter().for_each(|message| self.push(message));
    }
}

impl<M: Into<StoredMessage>> FromIterator<M> for Conversation {
    fn from_iter<I: IntoIterator<Item = M>>(messages: I) -> Self {
        let mut conversation = Self::new();
        conversation.extend(messages);
        conversation
    }
}
