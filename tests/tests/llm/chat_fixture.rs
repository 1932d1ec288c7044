//! Tools and replies for the tests of conversations.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use staterail::llm::{Conversation, Message, Model, ToolDefinition};
use staterail_tests::provider::{Api, MockResponse, MockServer, MockTurn};

use crate::llm::fixture::AttemptFixture;

pub const SYSTEM: &str = "You report the weather.";
pub const QUESTION: &str = "Is it warmer in Oslo or in Rome?";
pub const ANSWER: &str = "Rome is warmer.";
pub const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";

#[derive(Debug, Deserialize, JsonSchema)]
pub struct WeatherQuery {
    /// A city name.
    pub city: String,
}

pub fn list_tools() -> [ToolDefinition; 2] {
    [
        ToolDefinition::for_type::<WeatherQuery>("get_weather", "Get the weather."),
        ToolDefinition::new("get_time", "Get the time.", json!({ "type": "object" })),
    ]
}

pub fn build_calling_turn() -> MockResponse {
    MockResponse::Turn(MockTurn {
        reasoning: "I need both cities.",
        text: "Let me check.",
        calls: vec![
            ("get_weather", json!({ "city": "Oslo" })),
            ("get_weather", json!({ "city": "Rome" })),
            ("get_time", json!({})),
        ],
    })
}

pub fn build_answering_turn() -> MockResponse {
    MockResponse::Turn(MockTurn {
        reasoning: "Compare them.",
        text: ANSWER,
        calls: Vec::new(),
    })
}

/// A model that can call tools through the API of `mock`.
pub fn connect_with_tools(mock: &MockServer, api: Api) -> Model {
    match api {
        Api::OpenAi => mock.connect_as("openai::gpt-4.1"),
        _ => mock.connect(),
    }
}

pub fn start_conversation() -> Conversation {
    Conversation::from_iter([Message::user(QUESTION)])
}

/// Asks for one turn with the tools, and pushes it.
pub async fn take_turn(
    model: &Model,
    attempt: &AttemptFixture,
    conversation: &mut Conversation,
) -> Message {
    let turn = model.chat(&attempt.io, conversation).system(SYSTEM);
    let reply = turn.tools(list_tools()).await.unwrap();
    conversation.push(reply.clone());
    reply.as_inline().unwrap().clone()
}

/// Answers every call of `message`, the last one first.
pub fn push_results(conversation: &mut Conversation, message: &Message) {
    let calls: Vec<_> = message.tool_calls().collect();
    conversation.extend(calls.into_iter().rev().map(|call| {
        match call.parse_arguments::<WeatherQuery>() {
            Ok(query) => Message::tool_result(call, format!("mild in {}", query.city)),
            Err(_) => Message::tool_error(call, "the clock is broken"),
        }
    }));
}
