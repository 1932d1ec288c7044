//! Arranges messages as every provider requires: the user's is first, none is blank, and each tool
//! call is directly followed by exactly one result.

use std::collections::BTreeSet;

use super::message::BLANK_PLACEHOLDER;
use super::tool::sanitize_tool_name;
use super::{LlmError, Message, Part, Role, ToolCall, ToolResult};

/// The result of a call that the conversation continued without.
const MISSING_RESULT: &str = "The call was interrupted. Whether it had an effect is unknown.";

#[derive(Default)]
pub(super) struct PairedMessages {
    pub messages: Vec<Message>,
    /// The results that were left out, since they answer no call of the model's previous message.
    pub unmatched_result_count: usize,
}

/// What was added since the model's last message.
#[derive(Default)]
struct PendingInput {
    calls: Vec<ToolCall>,
    results: Vec<ToolResult>,
    user_parts: Vec<Part>,
    has_user_message: bool,
}

pub(super) fn pair_messages(messages: Vec<Message>) -> Result<PairedMessages, LlmError> {
    let mut paired = PairedMessages::default();
    let mut input = PendingInput::default();
    for mut message in messages {
        if message.role == Role::Assistant {
            paired.append_input(input);
            message.parts.retain(|part| match part {
                Part::Text(text) => !text.trim().is_empty(),
                Part::Reasoning { .. } | Part::ToolCall(_) => true,
                Part::Media(_) | Part::ToolResult(_) => false,
            });
            for part in &mut message.parts {
                if let Part::ToolCall(call) = part {
                    sanitize_tool_name(&mut call.name);
                }
            }
            if message.tool_calls().next().is_none() && message.texts().next().is_none() {
                message.parts.push(Part::Text(BLANK_PLACEHOLDER.to_owned()));
            }
            input = PendingInput {
                calls: message.tool_calls().cloned().collect(),
                ..PendingInput::default()
            };
            paired.messages.push(message);
        } else {
            input.add_message(message);
        }
    }
    input.check_complete()?;
    paired.append_input(input);
    Ok(paired)
}

impl PendingInput {
    fn add_message(&mut self, message: Message) {
        let is_from_user = message.role == Role::User;
        self.has_user_message |= is_from_user;
        for part in message.parts {
            match part {
                Part::ToolResult(result) => self.results.push(result),
                // Most APIs take no media in a result, so it follows in a message of the user's.
                Part::Media(_) => self.user_parts.push(part),
                Part::Text(text) if is_from_user && !text.trim().is_empty() => {
                    self.user_parts.push(Part::Text(text));
                }
                _ => {}
            }
        }
    }

    /// The model is asked only after the user has spoken, or all of its calls are answered.
    fn check_complete(&self) -> Result<(), LlmError> {
        let is_answered = |call: &&ToolCall| self.results.iter().any(|r| r.call_id == call.id);
        match self.calls.iter().find(|call| !is_answered(call)) {
            _ if self.has_user_message => Ok(()),
            Some(call) => Err(LlmError::setup(format!(
                "tool call `{}` has no result: push one, or a message from the user",
                call.id
            ))),
            None if self.calls.is_empty() => Err(LlmError::setup(
                "the conversation must end with a message from the user, or with tool results",
            )),
            None => Ok(()),
        }
    }
}

impl PairedMessages {
    fn append_input(&mut self, mut input: PendingInput) {
        // In the order of the calls, since Gemini and Ollama pair them by position.
        let results = input.calls.iter().map(|call| {
            let index = (input.results.iter()).position(|result| result.call_id == call.id);
            Part::ToolResult(match index.map(|index| input.results.remove(index)) {
                Some(result) => ToolResult::new(call, result.content, result.is_error),
                None => ToolResult::new(call, MISSING_RESULT, true),
            })
        });
        let results: Vec<_> = results.collect();
        self.unmatched_result_count += input.results.len();
        if input.user_parts.is_empty() && (results.is_empty() || input.has_user_message) {
            (input.user_parts).push(Part::Text(BLANK_PLACEHOLDER.to_owned()));
        }
        for (role, parts) in [(Role::Tool, results), (Role::User, input.user_parts)] {
            if !parts.is_empty() {
                self.messages.push(Message::new(role, parts));
            }
        }
    }
}

/// Gives each call in `reply` arguments, and an ID that no other call in it or in `history` has.
/// Some servers send no IDs, or the same ones in every reply.
pub(super) fn normalize_tool_calls(reply: &mut Message, history: &[Message]) {
    let earlier_calls = history.iter().flat_map(Message::tool_calls);
    let mut used_ids: BTreeSet<_> = earlier_calls.map(|call| call.id.clone()).collect();
    let mut number = used_ids.len();
    for part in &mut reply.parts {
        if let Part::ToolCall(call) = part {
            while call.id.is_empty() || !used_ids.insert(call.id.clone()) {
                number += 1;
                // Nine alphanumeric characters, which Mistral requires.
                call.id = format!("call{number:05}");
            }
            if call.arguments.trim().is_empty() {
                call.arguments = "{}".to_owned();
            }
        }
    }
}
