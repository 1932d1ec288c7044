//! The interface between a call and whatever produces its replies.

use std::borrow::Cow;
use std::fmt;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::message::BLANK_PLACEHOLDER;
use super::tokens::estimate_max_tokens;
use super::{LlmError, Media, Message, Options, Part, Role, ToolCall, ToolChoice, ToolDefinition};
use crate::machine::{ModelUsage, Usage};

/// A source of replies: an HTTP API, a script, a recording, or a client of your own.
///
/// A provider makes one request and reports how it ended. Parsing, validation, repair and
/// accounting happen above it, and retries belong to the effect.
///
/// ```
/// use staterail::llm::{Model, OnText, Provider, Reply, Request, async_trait};
///
/// struct Echo;
///
/// #[async_trait]
/// impl Provider for Echo {
///     fn name(&self) -> &str {
///         "echo"
///     }
///
///     async fn complete(&self, request: &Request, _: OnText<'_>) -> Reply {
///         Reply::text(request.to_messages().last().map(|last| last.text()).unwrap_or_default())
///     }
/// }
///
/// let model = Model::new(Echo);
/// ```
#[async_trait]
pub trait Provider: Send + Sync + 'static {
    /// The model's name, as the history keeps it.
    fn name(&self) -> &str;

    /// The value of `gen_ai.provider.name` in the span of a request, such as `aws.bedrock`.
    fn provider_name(&self) -> &str {
        "custom"
    }

    /// Makes one request, passing each piece of text to `on_text` as it arrives.
    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply;

    /// Like [`complete`](Self::complete), with more kinds of event. Calls go through this method.
    /// Override it to report reasoning, cached tokens, or the usage of an interrupted request.
    async fn stream(&self, request: &Request, on_event: OnEvent<'_>) -> Reply {
        let on_text = |text: &str| on_event(StreamEvent::Text(text));
        self.complete(request, &on_text).await
    }
}

/// Receives the events of a request as they happen.
pub type OnEvent<'a> = &'a (dyn Fn(StreamEvent<'_>) + Send + Sync + 'a);

/// What a [`Provider`] reports while a request is in flight.
///
/// A request that fails before its first event, and has no [`Reply::usage`], counts no tokens.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum StreamEvent<'a> {
    /// The server may have begun to process the request, so it may be billed.
    Accepted,
    /// The next chunk of the reply.
    Text(&'a str),
    /// The next chunk of reasoning. It is counted, and is no part of the reply.
    Reasoning(&'a str),
    /// The server's running count for this request. It replaces the previous one.
    Usage(&'a ModelUsage),
}

/// Receives the text of a reply piece by piece.
pub type OnText<'a> = &'a (dyn Fn(&str) + Send + Sync + 'a);

/// Everything that one request puts before a model. Its `Debug` output shows no text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The name of the type asked for, such as `Draft`. For a plain-text reply, it is
    /// `Conversation` or `ConversationSummary`.
    pub contract: String,
    /// The JSON Schema of the reply. Its root is an object. It is null for a plain-text reply.
    pub schema: Value,
    /// The system prompt: the bundle's instructions, the schema and the contract's rules.
    pub instructions: String,
    /// The rest of the bundle, as one JSON object: the first user message. It is empty
    /// in a conversation.
    pub context: String,
    /// The replies so far that broke the contract, oldest first.
    pub repairs: Vec<Repair>,
    /// The window of a conversation. It starts with the user's message, and each message that has
    /// tool calls is followed by one that has their results, in order. It is empty for a contract.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
    /// The tools that the model may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolDefinition>,
    /// Whether it must call one.
    #[serde(default)]
    pub tool_choice: ToolChoice,
    /// The options of the call, over those of the model.
    #[serde(skip)]
    pub options: Options,
    /// The most tokens that the reply may take, reasoning included.
    pub max_output_tokens: Option<u32>,
    /// Whether it or its reply holds a secret, which no error may then quote.
    #[serde(skip)]
    pub private: bool,
}

/// A reply that broke the contract, and the message that sent it back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    /// What the model wrote.
    pub reply: String,
    /// What it was told.
    #[doc(alias = "validation_error")]
    pub complaint: String,
}

impl Request {
    /// The `contract` of a turn in a conversation.
    pub(super) const CONVERSATION: &str = "Conversation";

    pub(super) fn new(contract: &str, is_private: bool) -> Self {
        Self {
            contract: contract.to_owned(),
            schema: Value::Null,
            instructions: String::new(),
            context: String::new(),
            repairs: Vec::new(),
            messages: Vec::new(),
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            options: Options::new(),
            max_output_tokens: None,
            private: is_private,
        }
    }

    pub(super) fn override_options(&mut self, options: Options) {
        self.max_output_tokens = options.max_output_tokens.or(self.max_output_tokens);
        self.options = options.with_defaults(&self.options);
    }

    pub(super) fn apply_default_options(&mut self, defaults: &Options) {
        self.max_output_tokens = self.max_output_tokens.or(defaults.max_output_tokens);
        self.options = std::mem::take(&mut self.options).with_defaults(defaults);
    }

    /// Whether the reply must be JSON of [`schema`](Self::schema), and not plain text.
    #[must_use]
    pub fn has_contract(&self) -> bool {
        !self.schema.is_null()
    }

    /// The messages after the system prompt, for either kind of call: those of the conversation,
    /// or the context and the repairs.
    #[must_use]
    pub fn to_messages(&self) -> Cow<'_, [Message]> {
        if !self.has_contract() {
            return Cow::Borrowed(&self.messages);
        }
        let repairs = self.repairs.iter().flat_map(|repair| {
            let reply = Some(repair.reply.as_str()).filter(|reply| !reply.trim().is_empty());
            [
                Message::assistant(reply.unwrap_or(BLANK_PLACEHOLDER)),
                Message::user(&repair.complaint),
            ]
        });
        let messages = [Message::user(&self.context)].into_iter().chain(repairs);
        Cow::Owned(messages.collect())
    }

    /// The part of the bundle that was added under `name`, for a fake model that answers by rule.
    pub fn part<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let mut parts: Value = serde_json::from_str(&self.context).ok()?;
        serde_json::from_value(parts.get_mut(name)?.take()).ok()
    }

    /// The texts that every server passes to the model as they are, the system prompt first.
    pub(super) fn list_texts(&self) -> impl Iterator<Item = &str> {
        let repairs = self
            .repairs
            .iter()
            .flat_map(|repair| [&repair.reply, &repair.complaint]);
        [&self.instructions, &self.context]
            .into_iter()
            .chain(repairs)
            .map(String::as_str)
            .chain(self.list_parts().filter_map(|part| match part {
                Part::Text(text) => Some(text.as_str()),
                Part::ToolResult(result) => Some(result.content.as_str()),
                _ => None,
            }))
    }

    /// Those, and the texts that a server may reformat or drop: reasoning and arguments.
    pub(super) fn list_all_texts(&self) -> impl Iterator<Item = &str> {
        (self.list_texts()).chain(self.list_parts().filter_map(|part| match part {
            Part::Reasoning { text, .. } => Some(text.as_str()),
            Part::ToolCall(call) => Some(call.arguments.as_str()),
            _ => None,
        }))
    }

    fn list_parts(&self) -> impl Iterator<Item = &Part> {
        self.messages.iter().flat_map(|message| &message.parts)
    }

    pub(super) fn estimate_max_input_tokens(&self) -> u64 {
        let tool_tokens = self.tools.iter().map(|tool| {
            let schema = tool.schema.to_string();
            estimate_max_tokens([tool.name.as_str(), &tool.description, &schema])
        });
        let media = self.messages.iter().flat_map(Message::media);
        estimate_max_tokens(self.list_all_texts())
            + tool_tokens.sum::<u64>()
            + media.map(Media::estimate_tokens).sum::<u64>()
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("contract", &self.contract)
            .field("repairs", &self.repairs.len())
            .field("messages", &self.messages.len())
            .finish_non_exhaustive()
    }
}

/// How one request ended. Its `Debug` output shows no text.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The whole text, only if the model finished of its own accord.
    pub text: Result<String, LlmError>,
    /// What the provider counted. Where it gave no count, one is estimated from the text.
    pub usage: Option<Usage>,
    /// In a conversation, the reasoning and the tool calls, in order. Text parts give the position
    /// of `text` among them, and are replaced by it if they differ from it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

impl Reply {
    /// A finished reply that holds `text`.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: Ok(text.into()),
            usage: None,
            parts: Vec::new(),
        }
    }

    /// A finished reply that holds `value` as JSON.
    pub fn json(value: impl Serialize) -> Self {
        match serde_json::to_string(&value) {
            Ok(json) => Self::text(json),
            Err(error) => LlmError::setup(error).into(),
        }
    }

    /// A finished reply that calls the tool `name`, and has no text.
    pub fn tool_call(name: &str, arguments: impl Serialize) -> Self {
        Self::text("").with_tool_call(name, arguments)
    }

    /// Adds a call of the tool `name`. Its ID is generated.
    #[must_use]
    pub fn with_tool_call(mut self, name: &str, arguments: impl Serialize) -> Self {
        match serde_json::to_string(&arguments) {
            Ok(json) => (self.parts).push(Part::ToolCall(ToolCall::new("", name, json))),
            Err(error) => self.text = Err(LlmError::setup(error)),
        }
        self
    }

    pub(super) fn into_message(self) -> Result<Message, LlmError> {
        let text = self.text?;
        let mut message = Message::new(Role::Assistant, self.parts);
        let parts = &mut message.parts;
        parts.retain(|part| !matches!(part, Part::Media(_) | Part::ToolResult(_)));
        if message.text() != text {
            let parts = &mut message.parts;
            parts.retain(|part| !matches!(part, Part::Text(_)));
            let is_call = |part: &Part| matches!(part, Part::ToolCall(_));
            let index = parts.iter().position(is_call).unwrap_or(parts.len());
            parts.insert(index, Part::Text(text));
        }
        Ok(message)
    }

    /// Sets the tokens that this reply is said to have cost.
    #[must_use]
    pub fn costing(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            usage: Some(Usage {
                input_tokens,
                output_tokens,
            }),
            ..self
        }
    }

    /// Passes the text of a complete reply to `on_text`.
    pub(super) fn emit_text(self, on_text: OnText<'_>) -> Self {
        if let Ok(text) = &self.text {
            on_text(text);
        }
        self
    }
}

impl From<LlmError> for Reply {
    fn from(error: LlmError) -> Self {
        Self {
            text: Err(error),
            usage: None,
            parts: Vec::new(),
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("bytes", &self.text.as_ref().map(String::len))
            .field("usage", &self.usage)
            .finish()
    }
}
