//! Agents that use an MCP server on the official Python SDK, over stdio and streamable HTTP.
//!
//! A server takes a second to start, so each test makes many calls.

mod fixture;
mod logging;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::json;
use staterail::agent::states::AwaitingApproval;
use staterail::agent::{Agent, Toolset, toolset};
use staterail::llm::{Message, Reply, ToolResult};
use staterail::mcp::{McpServer, McpToolset};
use staterail_tests::wait_until;

use self::fixture::{AgentRun, RUN_ID, ServerFixture, Task, call_tool, get_result};

const SAFE_TOOLS: [&str; 9] = [
    "add",
    "files.read",
    "files/read",
    "get_environment",
    "get_key",
    "get_media",
    "get_structure",
    "get_text",
    "lookahead",
];
const UNKNOWN_OUTCOME: &str = "unknown whether the call took effect";
const MAX_MESSAGE_BYTES: usize = 200_000;

async fn connect(server: McpServer) -> McpToolset {
    let server = server
        .safe_tools(SAFE_TOOLS)
        .preapproved_tools(["exit", "fail", "reject", "upgrade"]);
    let server = server.max_message_bytes(MAX_MESSAGE_BYTES);
    server.connect().await.unwrap()
}

async fn list_names(tools: &McpToolset) -> Vec<String> {
    let tools = tools.list_tools().await.unwrap();
    (tools.iter().map(|tool| tool.definition().name.clone())).collect()
}

#[track_caller]
fn assert_output(message: &Message, expected: &str) {
    let result = get_result(message);
    assert_eq!(
        (result.content.as_str(), result.is_error),
        (expected, false)
    );
}

#[track_caller]
fn assert_error(message: &Message, expected_parts: &[&str]) {
    let ToolResult {
        content, is_error, ..
    } = get_result(message);
    let has_parts = expected_parts.iter().all(|part| content.contains(part));
    assert!(*is_error && has_parts, "{content}");
}

async fn check_results(tools: &McpToolset) {
    let call = async |name, arguments| call_tool(tools, name, arguments).await;
    assert_output(&call("test__add", json!({ "a": 2, "b": 3 })).await, "5");
    let structure = call("test__get_structure", json!({})).await;
    assert_output(&structure, r#"{"degrees":4}"#);
    assert_error(&call("test__fail", json!({})).await, &["the disk is full"]);
    let rejection = call("test__reject", json!({})).await;
    assert_error(&rejection, &["-32602: no such account"]);
    let first_key = call("test__get_key", json!({})).await;
    let second_key = call("test__get_key", json!({})).await;
    assert!(!get_result(&first_key).is_error);
    assert_ne!(
        get_result(&first_key).content,
        get_result(&second_key).content
    );

    let message = call("test__get_media", json!({})).await;
    assert_output(
        &message,
        "A chart:\n[omitted: image/svg+xml]\n[omitted: audio/wav]\nmemo://1:\nSales rose.\n\
         [Forecast](memo://3)",
    );
    let media_types: Vec<_> = message.media().map(|file| file.media_type()).collect();
    assert_eq!(media_types, ["image/png", "application/pdf"]);

    // Above the agent's limit, and then above the transport's.
    for byte_count in [MAX_MESSAGE_BYTES / 2, MAX_MESSAGE_BYTES] {
        let message = call("test__get_text", json!({ "byte_count": byte_count })).await;
        assert_error(&message, &[]);
        assert!(get_result(&message).content.len() < 1000);
    }
    assert_output(
        &call("test__get_text", json!({ "byte_count": 2 })).await,
        "xx",
    );
}

async fn check_names_and_schemas(tools: &McpToolset, server: &ServerFixture) {
    let names = list_names(tools).await;
    assert_eq!(names.len(), 14, "two tools are unusable: {names:?}");
    let mut outputs = BTreeSet::new();
    for name in (names.iter()).filter(|name| name.starts_with("test__files_read_")) {
        let message = call_tool(tools, name, json!({})).await;
        outputs.insert(get_result(&message).content.clone());
    }
    assert_eq!(Vec::from_iter(outputs), ["files.read", "files/read"]);

    server.take_calls();
    for (name, arguments, expected) in [
        ("test__add", json!({ "a": 1, "b": 101 }), "100"),
        ("test__add", json!({ "a": "1", "b": 1 }), "integer"),
        ("test__lookahead", json!({ "code": "xy" }), "pattern"),
        (
            "test__file_reference",
            json!({ "value": 1 }),
            "file_reference",
        ),
    ] {
        assert_error(&call_tool(tools, name, arguments).await, &[expected]);
    }
    assert_eq!(server.take_calls(), "");
}

/// A tool that appears later needs approval, and a changed schema applies at once.
async fn check_changed_list(tools: &McpToolset) {
    let calls = ["test__upgrade", "test__subtract"].map(|name| Reply::tool_call(name, json!({})));
    let run = AgentRun::start(|agent| agent.toolset(tools.clone()), calls).await;
    run.approve_call().await;
    let requests = run.finish().await;
    let is_offered = |index: usize, name| (requests[index].tools.iter()).any(|t| t.name == name);
    assert!(is_offered(0, "test__fail") && !is_offered(0, "test__subtract"));
    assert!(!is_offered(1, "test__fail") && is_offered(1, "test__subtract"));
    assert_output(requests[2].messages.last().unwrap(), "subtract");
    let outdated = call_tool(tools, "test__add", json!({ "a": 2, "b": 3 })).await;
    assert_error(&outdated, &["numbers"]);
}

async fn check_crash_in_call(tools: &McpToolset, server: &ServerFixture) {
    server.take_calls();
    let message = call_tool(tools, "test__exit", json!({})).await;
    assert_error(&message, &["MCP server `test`", UNKNOWN_OUTCOME]);
    assert_eq!(server.take_calls(), "exit\n");
}

#[tokio::test]
#[cfg_attr(not(mcp_sdk), ignore = "needs the SDK of scripts/mcp-sdk")]
async fn stdio_server_serves_tools_across_a_crash_and_an_upgrade() {
    let server = ServerFixture::new("legacy");
    let settings = server.configure_stdio().env("REGION", "eu");
    let tools = connect(settings.inherit_env(["CARGO_PKG_NAME", "NOT_SET"])).await;
    check_results(&tools).await;
    check_names_and_schemas(&tools, &server).await;
    check_crash_in_call(&tools, &server).await;

    // The next process. Python itself may set `LC_CTYPE`.
    let message = call_tool(&tools, "test__get_environment", json!({})).await;
    let variables = get_result(&message).content.replace("LC_CTYPE ", "");
    assert_eq!(variables, "CARGO_PKG_NAME REGION");
    check_changed_list(&tools).await;
}

async fn check_http(mode: &'static str) {
    let mut server = ServerFixture::new(mode);
    let settings = server.start_http();
    let unauthorized = settings.clone().header("authorization", "Bearer expired");
    let error = unauthorized.connect().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "MCP server `test`: HTTP 401 Unauthorized"
    );

    let tools = connect(settings).await;
    check_results(&tools).await;
    check_names_and_schemas(&tools, &server).await;
    // A legacy client now holds a session that the server does not know.
    let _ = server.start_http();
    let sum = call_tool(&tools, "test__add", json!({ "a": 1, "b": 1 })).await;
    assert_output(&sum, "2");
    check_changed_list(&tools).await;

    check_crash_in_call(&tools, &server).await;
    let message = call_tool(&tools, "test__reject", json!({})).await;
    assert_error(&message, &["cannot connect"]);
    assert!(!get_result(&message).content.contains(UNKNOWN_OUTCOME));
}

#[tokio::test]
#[cfg_attr(not(mcp_sdk), ignore = "needs the SDK of scripts/mcp-sdk")]
async fn http_server_serves_tools_across_a_restart_and_an_upgrade() {
    check_http("modern").await;
}

#[tokio::test]
#[cfg_attr(not(mcp_sdk), ignore = "needs the SDK of scripts/mcp-sdk")]
async fn legacy_http_server_serves_tools_across_a_restart_and_an_upgrade() {
    check_http("legacy").await;
}

#[tokio::test]
#[cfg_attr(not(mcp_sdk), ignore = "needs the SDK of scripts/mcp-sdk")]
async fn call_waits_for_approval_despite_hints_and_is_cancelled_at_its_timeout() {
    let server = ServerFixture::new("modern");
    let settings = server.configure_stdio().timeout(Duration::from_secs(1));
    let tools = settings.connect().await.unwrap();
    let call = Reply::tool_call("test__hang", json!({}));
    let run = AgentRun::start(|agent| agent.toolset(tools.clone()), [call]).await;
    let waiting = run.engine.wait_for::<Task, AwaitingApproval>(RUN_ID).await;
    assert_eq!(waiting.unwrap().state().batch.pending_calls().count(), 1);
    assert_eq!(server.take_calls(), "");

    run.approve_call().await;
    let requests = run.finish().await;
    let message = requests[1].messages.last().unwrap();
    assert_error(message, &[UNKNOWN_OUTCOME]);
    wait_until("the cancellation", async || {
        server.read_calls().ends_with("cancelled\n")
    })
    .await;
    assert_eq!(server.read_calls(), "hang\ncancelled\n");
}

struct LocalTools;

#[toolset]
impl LocalTools {
    /// Add two numbers.
    #[tool(harmless)]
    fn add(a: i64, b: i64) -> i64 {
        a + b
    }
}

#[tokio::test]
#[cfg_attr(not(mcp_sdk), ignore = "needs the SDK of scripts/mcp-sdk")]
async fn servers_and_a_toolset_share_a_tool_name_and_bad_names_are_refused() {
    let mut server = ServerFixture::new("modern");
    let _ = server.start_http();
    let configure = |name| (server.configure_http(name).only_tools(["add"])).safe_tools(["add"]);
    let first = configure("first").connect().await.unwrap();
    let second = configure("second").connect_lazy().unwrap();
    let calls = Reply::tool_call("add", json!({ "a": 1, "b": 1 }))
        .with_tool_call("first__add", json!({ "a": 1, "b": 2 }))
        .with_tool_call("second__add", json!({ "a": 1, "b": 3 }));
    let combine = |agent: Agent<()>| agent.toolset(LocalTools).toolset(first).toolset(second);
    let requests = AgentRun::start(combine, [calls]).await.finish().await;
    let names: BTreeSet<_> = requests[0].tools.iter().map(|tool| &tool.name).collect();
    assert_eq!(Vec::from_iter(names), ["add", "first__add", "second__add"]);
    let results = requests[1].messages.iter().flat_map(Message::tool_results);
    let outputs: Vec<_> = results.map(|result| &result.content).collect();
    assert_eq!(outputs, ["2", "3", "4"]);
    assert_eq!(server.take_calls(), "add\nadd\n");

    fs::write(server.directory.path().join("schema.json"), "{}").unwrap();
    for (name, expected) in [
        ("ad", "it has no tool `ad`, but has [\"add\", "),
        ("root_union", "`root_union` is unusable"),
        ("file_reference", "`file_reference` is unusable"),
    ] {
        let settings = server.configure_http("test").safe_tools([name]);
        let error = settings.connect().await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn program_that_is_no_server_fails_with_its_cause() {
    for (program, arguments, expected) in [
        ("/no/such/program", &[][..], "inherit_env([\"PATH\"])"),
        ("/bin/sh", &["-c", "read request"], "during the handshake"),
    ] {
        let error = McpServer::stdio("test", program, arguments).connect().await;
        let error = error.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }

    tokio::time::pause();
    let silent = McpServer::stdio("test", "/bin/sh", ["-c", "while read request; do :; done"]);
    assert_eq!(
        silent.connect().await.unwrap_err().to_string(),
        "MCP server `test`: no response within `connect_timeout` (60s)"
    );
}

#[test]
fn invalid_settings_are_refused_without_quoting_a_key() {
    let stdio = |name| McpServer::stdio(name, "server", ["--key=hunter2"]);
    let http = || McpServer::http("test", "http://127.0.0.1/mcp?key=hunter2");
    for (server, expected) in [
        (stdio(""), "`name`"),
        (stdio("a__b"), "`name`"),
        (stdio("a_"), "`name`"),
        (stdio("a.b"), "`name`"),
        (stdio("test").header("key", "hunter2"), "`header`"),
        (stdio("test").timeout(Duration::ZERO), "`timeout`"),
        (stdio("test").max_message_bytes(0), "`max_message_bytes`"),
        (http().env("KEY", "hunter2"), "`env`"),
        (http().header("key", "hunter2\n"), "header `key`"),
        (McpServer::http("test", "ftp://hunter2"), "`url`"),
    ] {
        let text = format!("{server:?} {}", server.clone().connect_lazy().unwrap_err());
        assert!(
            text.contains(expected) && !text.contains("hunter2"),
            "{text}"
        );
    }
}
