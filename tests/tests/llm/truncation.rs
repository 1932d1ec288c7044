//! Servers that truncate a long prompt and answer the rest.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::llm::{Bundle, Endpoint, LlmError, Model};
use staterail_tests::provider::{KEY, MockResponse, MockServer};

use crate::llm::compatible_servers::build_chunk;
use crate::llm::fixture::{AttemptFixture, Draft, VALID_REPLY};

/// About seven tokens for each sentence.
fn build_document(sentence_count: usize) -> String {
    (0..sentence_count)
        .map(|index| format!("Rule {index} limits the refund. "))
        .collect()
}

fn build_response(text: &str, input_tokens: u64, fingerprint: &str) -> MockResponse {
    let mut chunk = build_chunk(json!({ "content": text }), "stop");
    chunk["system_fingerprint"] = fingerprint.into();
    chunk["usage"] = json!({ "prompt_tokens": input_tokens, "completion_tokens": 9 });
    MockResponse::Frames(vec![chunk])
}

async fn ask_about(model: &Model, document: &str) -> Result<Draft, LlmError> {
    let attempt = AttemptFixture::start().await;
    model
        .ask(
            &attempt.io,
            Bundle::new("Decide.").with("document", document),
        )
        .await
}

#[tokio::test]
async fn count_below_the_prompts_minimum_is_a_context_overflow() {
    let cases = [
        (build_document(4000), 2050, true),
        (build_document(1000), 4096, true),
        (build_document(1000), 7000, false),
        ("退款需要五个工作日".repeat(3000), 4096, true),
        // Long texts with few tokens.
        (" ".repeat(100_000), 900, false),
        ("=".repeat(100_000), 1700, false),
        ("internationalization ".repeat(2000), 2200, false),
        // No count, or one that leaves out the cached prefix.
        (build_document(1000), 0, false),
        (build_document(1000), 12, false),
    ];
    for (index, (document, input_tokens, is_truncated)) in cases.into_iter().enumerate() {
        let mock =
            MockServer::start_with(move |_| build_response(VALID_REPLY, input_tokens, "")).await;
        match ask_about(&mock.connect(), &document).await {
            Err(LlmError::ContextOverflow { .. }) => assert!(is_truncated, "case {index}"),
            result => assert!(result.is_ok() && !is_truncated, "case {index}: {result:?}"),
        }
    }
}

#[tokio::test]
async fn detection_can_be_turned_off() {
    let mock = MockServer::start_with(|_| build_response(VALID_REPLY, 2050, "")).await;
    let endpoint = Endpoint::new("local").base_url(&mock.url).key(KEY);
    let model = endpoint.detect_truncation(false).connect().unwrap();
    ask_about(&model, &build_document(4000)).await.unwrap();
}

#[tokio::test]
async fn repair_that_loses_the_bundle_is_a_context_overflow() {
    let mock = MockServer::start_with(|request| match request.body["messages"].get(2) {
        None => build_response("no", 3600, ""),
        Some(_) => build_response(VALID_REPLY, 150, ""),
    })
    .await;
    let result = ask_about(&mock.connect(), &build_document(500)).await;
    assert_matches!(result, Err(LlmError::ContextOverflow { .. }));
}

/// Ollama with a window of 4096 tokens, each of four bytes.
async fn start_ollama(has_native_route: bool) -> MockServer {
    MockServer::start_with(move |request| {
        let token_count = request.body["messages"].to_string().len() as u64 / 4;
        let forbids_truncation = request.body["truncate"] == false && request.body["shift"] == false;
        let counted = token_count.min(4096);
        match &*request.uri {
            "/v1/chat/completions" => build_response(VALID_REPLY, counted, "fp_ollama"),
            "/api/chat" if has_native_route && token_count > counted && forbids_truncation => {
                MockResponse::error(400, json!("the input length exceeds the context length"))
            }
            "/api/chat" if has_native_route => {
                let text = json!({ "message": { "content": VALID_REPLY, "thinking": "{}" }, "done": false });
                let end = json!({ "done": true, "done_reason": "stop", "prompt_eval_count": counted, "eval_count": 9 });
                MockResponse::raw(200, format!("{text}\n{end}\n"))
            }
            _ => MockResponse::raw(404, "404 page not found"),
        }
    })
    .await
}

fn list_uris(mock: &MockServer) -> Value {
    mock.requests()
        .into_iter()
        .map(|request| request.uri)
        .collect()
}

#[tokio::test]
async fn ollama_is_told_not_to_truncate() {
    // Too few words for the count alone to show the truncation.
    let long_document = "internationalization ".repeat(900);
    let mock = start_ollama(true).await;
    let model = mock.connect();
    let result = ask_about(&model, &long_document).await;
    assert_matches!(result, Err(LlmError::ContextOverflow { reason }) if reason.contains("exceeds"));
    assert_eq!(
        list_uris(&mock),
        json!(["/v1/chat/completions", "/api/chat"])
    );

    let mock = start_ollama(true).await;
    let model = mock.connect();
    for document in ["Short.", &build_document(300)] {
        ask_about(&model, document).await.unwrap();
    }
    assert_eq!(
        list_uris(&mock),
        json!(["/v1/chat/completions", "/api/chat"])
    );
}

#[tokio::test]
async fn ollama_behind_a_proxy_is_checked_by_its_count() {
    let mock = start_ollama(false).await;
    let model = mock.connect();
    ask_about(&model, &build_document(300)).await.unwrap();
    let result = ask_about(&model, &"internationalization ".repeat(900)).await;
    assert_matches!(result, Err(LlmError::ContextOverflow { .. }));
    assert_eq!(mock.requests().len(), 4);
}
