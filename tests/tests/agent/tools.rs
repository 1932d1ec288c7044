//! Schemas, the policy of each call, and invalid calls.

use std::assert_matches;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};
use staterail::agent::{AgentError, Limit, Tool, ToolOutput, Toolset};
use staterail::llm::{Conversation, LlmError, Part, Reply, ToolCall, ToolDefinition, async_trait};
use staterail::{AttemptError, EffectResult, Io};
use tokio::time::Instant;

use crate::agent::fixture::Behavior::*;
use crate::agent::fixture::{
    ChatEvent, ChatFixture, TestAgent, UNKNOWN_OUTCOME, assert_result, build_calls,
};

#[tokio::test(start_paused = true)]
async fn schema_comes_from_the_signature_and_the_doc_comments() {
    let call = Reply::tool_call("get_weather", json!({ "city": "Oslo" }));
    let chat = ChatFixture::start([call]).await;
    assert_eq!(chat.ask("Weather?").await, Ok(2));

    let request = &chat.script.requests()[0];
    let names: Vec<_> = request.tools.iter().map(|tool| &tool.name).collect();
    assert_eq!(
        names,
        [
            "get_weather",
            "read",
            "charge",
            "write",
            "send_email",
            "export"
        ]
    );
    assert_eq!(request.instructions, "Be brief.");
    let tool = &request.tools[0];
    assert_eq!(
        tool.description,
        "Get the weather.\n\nIt covers up to a week."
    );
    let expected = json!({
        "type": "object",
        "properties": {
            "city": { "type": "string", "description": "A city name." },
            "day_count": { "type": ["integer", "null"], "format": "uint8", "minimum": 0, "maximum": 7 },
        },
        "required": ["city"],
        "additionalProperties": false,
    });
    assert_eq!(tool.schema, expected);
    let expected = r#"{"city":"Oslo","unit":"celsius","day_count":1}"#;
    assert_eq!(chat.list_last_results()[0].content, expected);
}

#[tokio::test(start_paused = true)]
async fn calls_run_in_parallel_under_their_own_keys() {
    let calls = [("write", TakeFiveSeconds); 4];
    let chat = ChatFixture::start([build_calls(&calls)]).await;
    let started_at = Instant::now();
    assert_eq!(chat.ask("Write.").await, Ok(2));
    assert_eq!(started_at.elapsed().as_secs(), 5);
    let starts = chat.backend.list_starts("write");
    assert_eq!(
        BTreeSet::from_iter(starts.iter().map(|start| &start.key)).len(),
        4
    );
    assert_eq!(chat.list_last_results()[3].content, "write succeeded");
}

#[tokio::test(start_paused = true)]
async fn each_call_has_the_timeout_and_retries_of_its_tool() {
    let calls = [("read", Hang), ("write", Hang), ("charge", FailTwice)];
    let chat = ChatFixture::start([build_calls(&calls)]).await;
    assert_eq!(chat.ask("Go.").await, Ok(2));

    let results = chat.list_last_results();
    assert_eq!(
        results[0].content,
        "The tool failed: it timed out after 10s"
    );
    assert_result(&results[1], true, "timed out after 30s");
    assert_result(&results[1], true, UNKNOWN_OUTCOME);
    assert_result(&results[2], false, "charge succeeded");
    assert_eq!(
        ["read", "write"].map(|name| chat.backend.count_starts(name)),
        [1, 1]
    );
    let charges = chat.backend.list_starts("charge");
    assert_matches!(&charges[..], [first, _, last] if first.key == last.key);
}

#[tokio::test(start_paused = true)]
async fn retry_waits_for_the_backoff_of_its_tool() {
    let chat = ChatFixture::start([build_calls(&[("charge", FailTwice)])]).await;
    let started_at = Instant::now();
    assert_eq!(chat.ask("Go.").await, Ok(2));
    // 2 s and 4 s, each with up to half as much jitter.
    assert_matches!(started_at.elapsed().as_secs(), 6..=9);
}

#[tokio::test(start_paused = true)]
async fn failure_goes_to_the_model_and_says_whether_the_tool_may_have_acted() {
    for (name, behavior, start_count, text, is_unknown) in [
        ("write", FailTwice, 1, "busy", false),
        ("write", LoseConnection, 1, "connection reset", true),
        ("write", Panic, 1, "crashed", true),
        ("charge", FailPermanently, 1, "no such row", false),
        ("charge", LoseConnection, 3, "connection reset", true),
        ("charge", Panic, 3, "crashed", true),
        ("read", LoseConnection, 1, "connection reset", false),
        ("read", Panic, 2, "crashed", false),
    ] {
        let chat = ChatFixture::start([build_calls(&[(name, behavior)])]).await;
        assert_eq!(chat.ask("Go.").await, Ok(2));
        let result = &chat.list_last_results()[0];
        assert_result(result, true, text);
        assert_eq!(
            result.content.contains(UNKNOWN_OUTCOME),
            is_unknown,
            "{result:?}"
        );
        assert_eq!(chat.backend.count_starts(name), start_count, "{result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_calls_go_back_to_the_model_beside_valid_ones() {
    let mut reply = build_calls(&[("write", Succeed)])
        .with_tool_call("delete_all", json!({}))
        .with_tool_call("get_weather", json!({ "town": "Oslo" }))
        .with_tool_call("get_weather", json!({ "city": "Oslo", "day_count": 8 }))
        .with_tool_call("get_weather", json!({ "city": "Oslo", "day_count": 2.0 }))
        .with_tool_call("send_email", json!({ "to": 7 }))
        .with_tool_call("export", json!({ "byte_count": 100_000 }));
    let deep = format!("{}{}", "[".repeat(110), "]".repeat(110));
    for arguments in [r#"{"city": "#, &deep] {
        (reply.parts).push(Part::ToolCall(ToolCall::new("", "get_weather", arguments)));
    }
    let chat = ChatFixture::start([reply]).await;
    assert_eq!(chat.ask("Go.").await, Ok(2));

    let results = chat.list_last_results();
    assert_result(&results[0], false, "write succeeded");
    let expected = [
        r#"no tool `delete_all`. The tools are ["get_weather", "#,
        "'town'",
        "at `/day_count`",
        "day_count: invalid type",
        "at `/to`",
        "its result was discarded",
        "not valid JSON",
        "nested more than 32",
    ];
    assert_eq!(results.len(), 1 + expected.len());
    for (result, text) in results[1..].iter().zip(expected) {
        assert_result(result, true, text);
    }
}

#[tokio::test(start_paused = true)]
async fn oversized_reply_never_parks_the_run() {
    let huge = Reply::tool_call("get_weather", json!({ "city": "x".repeat(4_300_000) }));
    let chat =
        ChatFixture::start_with([huge], Conversation::new(), TestAgent::without_summary).await;
    assert_matches!(
        chat.ask("Go.").await,
        Err(AgentError::Model(LlmError::ContextOverflow { .. }))
    );
    assert_eq!(chat.ask("Never mind.").await, Ok(1));

    let chat = ChatFixture::start([build_calls(&[("write", Succeed); 65])]).await;
    assert_eq!(chat.ask("Go.").await, Ok(2));
    assert_eq!(chat.backend.count_starts("write"), 64);
    assert_result(&chat.list_last_results()[64], true, "at most 64 calls");

    let chat = ChatFixture::start([build_calls(&[("write", Succeed); 257])]).await;
    assert_matches!(chat.ask("Go.").await, Err(AgentError::Model(_)));
}

#[tokio::test(start_paused = true)]
async fn only_consecutive_invalid_turns_end_the_loop() {
    let unknown = || Reply::tool_call("delete_all", json!({}));
    let oversized = || Reply::tool_call("export", json!({ "byte_count": 100_000 }));
    let valid = build_calls(&[("read", FailPermanently)]);
    let replies = [unknown(), oversized(), unknown(), valid];
    let replies = replies
        .into_iter()
        .chain([oversized(), unknown(), unknown(), oversized()]);
    let chat = ChatFixture::start(replies).await;
    assert_eq!(chat.ask("Go.").await, Err(Limit::InvalidTurns.into()));
    assert_eq!(chat.script.requests().len(), 8);
    assert_eq!(chat.ask("Try again.").await, Ok(1));
}

/// Its first listing fails.
struct RemoteTools {
    tool: Tool,
    listing_count: AtomicU32,
}

#[async_trait]
impl Toolset for RemoteTools {
    type Services = ();

    async fn list_tools(&self) -> EffectResult<Vec<Tool>> {
        match self.listing_count.fetch_add(1, Ordering::Relaxed) {
            0 => Err(AttemptError::retryable("the server is starting")),
            _ => Ok(vec![self.tool.clone()]),
        }
    }

    async fn call_tool(&self, _: &str, arguments: Value, _: Io) -> EffectResult<ToolOutput> {
        ToolOutput::json(&arguments)
    }
}

async fn start_with_remote_tool(name: &str, schema: Value, replies: Vec<Reply>) -> ChatFixture {
    let tools = RemoteTools {
        tool: Tool::new(ToolDefinition::new(name, "A remote tool.", schema)),
        listing_count: AtomicU32::new(0),
    };
    ChatFixture::start_with(replies, Conversation::new(), |agent| agent.toolset(tools)).await
}

#[tokio::test(start_paused = true)]
async fn run_time_tool_is_validated_and_needs_approval() {
    let schema = json!({ "type": "object", "required": ["id"] });
    let reply = Reply::tool_call("echo", json!({})).with_tool_call("echo", json!({ "id": 1 }));
    let chat = start_with_remote_tool("echo", schema, vec![reply]).await;
    chat.say("Go.").await;
    let calls = chat.wait_for_pending_calls().await;
    assert_eq!(calls.len(), 1);
    let approval_id = calls[0].approval_id().unwrap().to_owned();
    chat.send(ChatEvent::ApproveCall { approval_id })
        .await
        .unwrap();
    assert_eq!(chat.wait_for_outcome().await, Ok(2));
    let results = chat.list_last_results();
    assert_result(&results[0], true, "'id'");
    assert_result(&results[1], false, r#"{"id":1}"#);
}

#[tokio::test(start_paused = true)]
async fn invalid_toolset_fails_before_any_request() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("schema.json");
    std::fs::write(&path, "{}").unwrap();
    let file_reference = json!({ "type": "object", "$ref": format!("file://{}", path.display()) });
    for (name, schema, expected) in [
        (
            "read",
            json!({ "type": "object" }),
            "tool `read` is defined twice",
        ),
        (
            "echo",
            file_reference,
            "the schema of tool `echo` is invalid",
        ),
    ] {
        let chat = start_with_remote_tool(name, schema, Vec::new()).await;
        let error = chat.ask("Go.").await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(chat.script.requests().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn results_leave_room_for_a_long_prompt() {
    let arguments = json!({ "byte_count": 42_000 });
    let reply = (0..3).fold(Reply::text(""), |reply, _| {
        reply.with_tool_call("export", &arguments)
    });
    let chat =
        ChatFixture::start_with([reply], Conversation::new(), TestAgent::without_summary).await;
    assert_eq!(chat.ask(&"x".repeat(180_000)).await, Ok(2));
    assert_result(&chat.list_last_results()[0], true, "Ask for less");
}
