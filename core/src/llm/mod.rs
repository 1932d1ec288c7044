//! Model calls: values with output contracts, and conversations with native tools.
//!
//! A call is made inside a `harmless` effect. [`Model::chat`] takes a [`Conversation`] and returns
//! its next message. [`Model::ask`] takes a [`Bundle`] and returns a Rust type, or an
//! [`LlmError`] that edges can tell apart, so free text never reaches a guard.
//!
//! ```
//! use schemars::JsonSchema;
//! use serde::Deserialize;
//! use staterail::Io;
//! use staterail::llm::{Bundle, LlmError, Model};
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Draft {
//!     /// The reply to the customer.
//!     text: String,
//!     #[schemars(range(min = 0, max = 1))]
//!     confidence: f64,
//! }
//!
//! async fn write(ticket: &str, io: Io<Model>) -> Result<Draft, LlmError> {
//!     let bundle = Bundle::new("Draft a reply to the ticket.").with("ticket", ticket);
//!     io.ask(&io, bundle)
//!         .require("the text is not empty", |draft: &Draft| !draft.text.is_empty())
//!         .await
//! }
//! ```

mod ask;
mod budget;
mod bundle;
mod call;
mod chat;
mod choice;
mod contract;
mod conversation;
mod conversation_summary;
mod delta_stream;
mod error;
mod extract;
mod http;
mod media;
mod message;
mod middleware;
mod model;
mod options;
mod pairing;
mod partial_json;
mod pattern;
mod price;
mod provider;
mod reasoning;
mod recording;
mod schema;
mod script;
mod stored_message;
mod summary;
mod telemetry;
mod tokens;
mod tool;
mod unknown_fields;
mod usage;
mod window;

pub use ask::Ask;
/// The attribute for an implementation of [`Provider`] or [`Middleware`].
pub use async_trait::async_trait;
pub use budget::Fitted;
pub use bundle::Bundle;
pub use chat::Chat;
pub(crate) use contract::Validator;
pub use conversation::{Conversation, ConversationSummary};
pub use error::LlmError;
pub use http::Endpoint;
pub use media::Media;
pub use message::{Message, Part, Role, Signature};
pub use middleware::{Middleware, Next};
pub use model::Model;
pub use options::{Options, ReasoningEffort};
pub use price::{Price, Prices};
pub use provider::{OnEvent, OnText, Provider, Repair, Reply, Request, StreamEvent};
pub use script::Script;
pub use stored_message::StoredMessage;
pub use summary::{Fact, Summary};
pub use tool::{ToolCall, ToolChoice, ToolDefinition, ToolResult};
#[cfg(feature = "mcp")]
pub(crate) use {
    http::client::{build_http_client, describe_root_cause, parse_headers},
    tool::{MAX_TOOL_NAME_BYTES, is_identifier, validate_tools},
};
