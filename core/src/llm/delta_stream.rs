//! Turns the events of a call's requests into deltas. All that a call streams passes through here.

use std::sync::Mutex;

use serde_json::Value;

use super::partial_json::parse_partial_object;
use super::schema::WRAPPER_FIELD;
use super::{Message, ToolDefinition};
use crate::engine::format::stream::{CallOutcome, CallRef, Delta, Retraction};
use crate::engine::runtime::attempt::Attempt;
use crate::lock::lock;
use crate::machine::Io;

/// A partial value is parsed again once its text has grown by this fraction, so the total work is
/// linear in the reply's length.
const REPARSE_GROWTH_DIVISOR: usize = 32;

/// What a call streams of its reply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamContent {
    /// The call has no frames, since its reply is not for readers.
    Hidden,
    /// Only its boundaries.
    Withheld,
    /// A turn of a conversation. If it is private, its content is encrypted.
    Text {
        message_index: usize,
        is_private: bool,
    },
    PartialValue {
        is_wrapped: bool,
    },
}

pub(super) struct DeltaStream {
    io: Io,
    /// `None` if the call has no frames.
    call: Option<CallRef>,
    content: StreamContent,
    streamed: Mutex<Streamed>,
    outcome: CallOutcome,
}

/// What was streamed since the last retraction.
#[derive(Default)]
struct Streamed {
    text: String,
    has_reasoning: bool,
    /// The length of `text` when it was last parsed, and the last value that it gave.
    parsed_bytes: usize,
    value: Option<Value>,
}

impl DeltaStream {
    pub fn begin(io: Io, content: StreamContent) -> Self {
        let attempt = Attempt::from_io(&io).filter(|_| content != StreamContent::Hidden);
        let call = attempt.map(|attempt| CallRef {
            id: attempt.frames.allocate_call_id(),
            message_index: match content {
                StreamContent::Text { message_index, .. } => Some(message_index),
                _ => None,
            },
        });
        let stream = Self {
            io,
            call,
            content,
            streamed: Mutex::default(),
            outcome: CallOutcome::Interrupted,
        };
        stream.emit(Delta::Begin);
        stream
    }

    pub fn push_text(&self, text: &str) {
        if !self.has_content() || text.is_empty() {
            return;
        }
        self.notify_subscribers(text);
        let has_grown = {
            let mut streamed = lock(&self.streamed);
            streamed.text.push_str(text);
            streamed.text.len() - streamed.parsed_bytes
                > streamed.parsed_bytes / REPARSE_GROWTH_DIVISOR
        };
        if let StreamContent::Text { .. } = self.content {
            self.emit(Delta::Text(text.to_owned()));
        } else if has_grown {
            self.emit_partial_value();
        }
    }

    pub fn push_reasoning(&self, text: &str) {
        if self.has_content() {
            lock(&self.streamed).has_reasoning = true;
            self.emit(Delta::Reasoning(text.to_owned()));
        }
    }

    pub fn push_tool_calls(&self, message: &Message, tools: &[ToolDefinition]) {
        for call in message.tool_calls() {
            let has_secret = |tool: &ToolDefinition| tool.name == call.name && tool.has_secret();
            // Only an encrypted conversation may have a tool with a secret argument.
            let is_redacted = self.is_private() && tools.iter().any(has_secret);
            self.emit(Delta::ToolCall {
                id: call.id.clone(),
                name: call.name.clone(),
                arguments: if is_redacted { "{}" } else { &call.arguments }.to_owned(),
            });
        }
    }

    /// Voids what was streamed, if anything was.
    pub fn retract(&self) {
        let streamed = std::mem::take(&mut *lock(&self.streamed));
        if !streamed.text.is_empty() {
            // The engine's subscribers get only text, so a line break separates the replies.
            self.notify_subscribers("\n");
        }
        if !streamed.text.is_empty() || streamed.has_reasoning {
            self.emit(Delta::Retract(Retraction::Call));
        }
    }

    /// Makes the stream agree with the reply's final `text`. They differ if the provider does not
    /// stream, or a middleware changed the reply.
    pub fn complete_text(&self, text: &str) {
        let remainder = text.strip_prefix(lock(&self.streamed).text.as_str());
        if remainder.is_none() {
            self.retract();
        }
        self.push_text(remainder.unwrap_or(text));
        self.emit_partial_value();
    }

    pub fn end(mut self, is_completed: bool) {
        self.outcome = if is_completed {
            CallOutcome::Completed
        } else {
            CallOutcome::Failed
        };
    }

    fn emit_partial_value(&self) {
        let StreamContent::PartialValue { is_wrapped } = self.content else {
            return;
        };
        let mut streamed = lock(&self.streamed);
        streamed.parsed_bytes = streamed.text.len();
        let mut value = parse_partial_object(&streamed.text);
        if is_wrapped {
            value = value.and_then(|mut object| object.get_mut(WRAPPER_FIELD).map(Value::take));
        }
        if let Some(value) = value.filter(|value| streamed.value.as_ref() != Some(value)) {
            streamed.value = Some(value.clone());
            drop(streamed);
            self.emit(Delta::PartialValue(value));
        }
    }

    fn has_content(&self) -> bool {
        self.call.is_some() && self.content != StreamContent::Withheld
    }

    fn is_private(&self) -> bool {
        matches!(
            self.content,
            StreamContent::Text {
                is_private: true,
                ..
            }
        )
    }

    fn notify_subscribers(&self, text: &str) {
        if let Some(attempt) = Attempt::from_io(&self.io).filter(|_| !self.is_private()) {
            attempt.notify_subscribers(text);
        }
    }

    fn emit(&self, delta: Delta) {
        if let Some(attempt) = Attempt::from_io(&self.io).filter(|_| self.call.is_some()) {
            attempt.push_frame(self.call, delta, self.is_private());
        }
    }
}

impl Drop for DeltaStream {
    fn drop(&mut self) {
        self.emit(Delta::End(self.outcome));
    }
}
