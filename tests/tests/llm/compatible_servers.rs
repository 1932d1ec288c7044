//! The chunks, finish reasons and framing that real OpenAI-compatible servers send.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::llm::{Endpoint, LlmError};
use staterail_tests::provider::{Api, KEY, MockResponse, MockServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::llm::fixture::{Draft, VALID_REPLY, ask_once, parse_valid_reply};

const OTHER_DRAFT: &str = r#"{"text": "draft", "confidence": 0.1}"#;

pub fn build_chunk(delta: Value, finish_reason: impl Into<Value>) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason.into() }] })
}

fn build_text_chunk(text: &str, finish_reason: impl Into<Value>) -> Value {
    build_chunk(json!({ "content": text }), finish_reason)
}

async fn ask_server(api: Api, response: MockResponse) -> Result<Draft, LlmError> {
    let mock = MockServer::start(api, [response]).await;
    ask_once(&mock.connect().repairs(0)).await.0
}

async fn ask_with_frames(frames: &[Value]) -> Result<Draft, LlmError> {
    ask_server(Api::Compatible, MockResponse::Frames(frames.into())).await
}

#[tokio::test]
async fn finish_reasons_are_classified_by_meaning() {
    let finish_with =
        async |reason: &str| ask_with_frames(&[build_text_chunk(VALID_REPLY, reason)]).await;
    for reason in [
        "stop",
        "STOP",
        "eos",
        "eos_token",
        "end_turn",
        "stop_sequence",
        "COMPLETE",
        "tool_calls",
        "novel",
    ] {
        assert_eq!(
            finish_with(reason).await,
            Ok(parse_valid_reply()),
            "{reason}"
        );
    }
    for reason in [
        "length",
        "model_length",
        "MAX_TOKENS",
        "model_context_window_exceeded",
    ] {
        assert_eq!(
            finish_with(reason).await,
            Err(LlmError::Truncated),
            "{reason}"
        );
    }
    for reason in [
        "sensitive",
        "guardrail_intervened",
        "ERROR_TOXIC",
        "RECITATION",
        "ESCALATION",
        "PUP_LIMITED_DISABLED",
    ] {
        assert_matches!(
            finish_with(reason).await,
            Err(LlmError::Refused { .. }),
            "{reason}"
        );
    }
    for reason in [
        "error",
        "abort",
        "network_error",
        "insufficient_system_resource",
        "server_timeout",
        "",
        "null",
    ] {
        assert_matches!(
            finish_with(reason).await,
            Err(LlmError::Unavailable { .. }),
            "{reason}"
        );
    }
    let overwritten = [
        build_text_chunk(VALID_REPLY, "length"),
        build_text_chunk("", "stop"),
    ];
    assert_eq!(
        ask_with_frames(&overwritten).await,
        Err(LlmError::Truncated)
    );
}

#[tokio::test]
async fn unusual_chunks_give_the_answer() {
    let (head, tail) = VALID_REPLY.split_at(12);
    let stop = build_text_chunk(VALID_REPLY, "stop");
    let reason_then_answer = |delta| vec![build_chunk(delta, ()), stop.clone()];
    let text_part = |text| json!([{ "type": "text", "text": text }]);
    let cases = [
        (
            "empty finish reason",
            vec![build_text_chunk(head, ""), build_text_chunk(tail, "stop")],
        ),
        (
            "no finish reason",
            vec![build_text_chunk(VALID_REPLY, ()), json!("[DONE]")],
        ),
        (
            "Azure's filter results",
            vec![
                json!({ "choices": [], "prompt_filter_results": [] }),
                stop.clone(),
                json!({ "choices": [{ "content_filter_results": {} }] }),
            ],
        ),
        (
            "null fields",
            vec![
                json!({ "choices": null, "usage": null, "error": null }),
                build_chunk(Value::Null, ()),
                build_chunk(
                    json!({ "content": null, "tool_calls": null, "refusal": "" }),
                    (),
                ),
                stop.clone(),
            ],
        ),
        (
            "vLLM's reasoning",
            reason_then_answer(
                json!({ "reasoning": OTHER_DRAFT, "reasoning_content": OTHER_DRAFT }),
            ),
        ),
        (
            "Mistral's reasoning",
            reason_then_answer(
                json!({ "content": [{ "type": "thinking", "thinking": text_part(OTHER_DRAFT) }] }),
            ),
        ),
        (
            "Databricks' reasoning",
            reason_then_answer(
                json!({ "content": [{ "type": "reasoning", "summary": text_part(OTHER_DRAFT) }] }),
            ),
        ),
        (
            "content as parts",
            vec![build_chunk(
                json!({ "content": text_part(VALID_REPLY) }),
                "stop",
            )],
        ),
        (
            "message repeated at the end",
            vec![
                build_text_chunk(VALID_REPLY, ()),
                json!({ "choices": [{ "message": { "content": VALID_REPLY }, "finish_reason": "stop" }] }),
            ],
        ),
    ];
    for (name, frames) in cases {
        assert_eq!(
            ask_with_frames(&frames).await,
            Ok(parse_valid_reply()),
            "{name}"
        );
    }
}

#[tokio::test]
async fn unusual_framing_gives_the_answer() {
    let (head, tail) = VALID_REPLY.split_at(12);
    let (first, last) = (build_text_chunk(head, ()), build_text_chunk(tail, "stop"));
    let whole =
        json!({ "choices": [{ "message": { "content": VALID_REPLY }, "finish_reason": "stop" }] });
    for body in [
        format!(
            ": PROCESSING\n\ndata:{first}\n\nevent: ping\ndata: alive\n\ndata:\n\ndata:{last}\n\n"
        ),
        format!("\u{feff}data: {first}\r\rdata: {last}"),
        format!("data: {first}\ndata: {last}\ndata: [DONE]\n"),
        format!("{first}\n{last}\n"),
        format!("\n\n{whole:#}"),
    ] {
        let draft = ask_server(Api::Compatible, MockResponse::raw(200, &body)).await;
        assert_eq!(draft, Ok(parse_valid_reply()), "{body}");
    }
}

#[tokio::test]
async fn stream_with_a_gap_or_an_error_gives_no_answer() {
    let (answer, stop) = (
        build_text_chunk(VALID_REPLY, ()),
        build_text_chunk("", "stop"),
    );
    let cut_reasoning = build_text_chunk(&format!("Maybe {OTHER_DRAFT}"), ());
    for body in [
        format!("data: {answer}\n\ndata: {{\"choi\n\ndata: {stop}\n\n"),
        format!("data: {answer}\n\ndata: {{\"error\": \"out of memory\"}}\n\ndata: {stop}\n\n"),
        format!("data: {answer}\n\nevent: error\ndata: out of memory\n\ndata: [DONE]\n\n"),
        format!("data: {answer}\n\ndata: {{\"object\": \"error\"}}\n\ndata: [DONE]\n\n"),
        format!("data: {cut_reasoning}\n\ndata: [DONE]\n\n"),
        "<html>Welcome</html>".to_owned(),
    ] {
        let draft = ask_server(Api::Compatible, MockResponse::raw(200, &body)).await;
        assert_matches!(draft, Err(LlmError::Unavailable { .. }), "{body}");
    }
}

#[tokio::test]
async fn frames_split_inside_a_character_are_joined() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let chunk = build_text_chunk(r#"{"value": "été 🦀"}"#, "stop");
    let serve = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        let mut response = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n".to_vec();
        for byte in format!("data: {chunk}\r\n\r\ndata: [DONE]\r\n\r\n").bytes() {
            response.extend([b'1', b'\r', b'\n', byte, b'\r', b'\n']);
        }
        socket.write_all(&response).await.unwrap();
        socket // The body never ends, so the call must end at `[DONE]`.
    };
    let model = Endpoint::new("local")
        .base_url(url)
        .key(KEY)
        .connect()
        .unwrap();
    let ((text, _), _socket) = tokio::join!(ask_once::<String>(&model), serve);
    assert_eq!(text.unwrap(), "été 🦀");
}

#[tokio::test]
async fn schema_violation_that_the_provider_reports_is_repaired() {
    let invalid = r#"{"txt": "a"}"#;
    let details = json!({ "type": "schema_enforcement_failed", "explanation": "no match" });
    let anthropic = MockResponse::Frames(vec![
        json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": invalid } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "schema_enforcement_failed", "stop_details": details } }),
    ]);
    let gemini = MockResponse::Frames(vec![
        json!({ "candidates": [{ "finishReason": "MALFORMED_RESPONSE" }] }),
    ]);
    let groq = MockResponse::error(
        400,
        json!({ "code": "json_validate_failed", "message": "no match for the schema", "failed_generation": invalid }),
    );
    for (api, failure) in [
        (Api::Anthropic, anthropic),
        (Api::Gemini, gemini),
        (Api::Compatible, groq),
    ] {
        let mock = MockServer::start(api, [failure, MockResponse::text(VALID_REPLY)]).await;
        let (draft, record) = ask_once::<Draft>(&mock.connect()).await;
        assert_eq!(
            (draft, record.get_notes("repair").len()),
            (Ok(parse_valid_reply()), 1),
            "{api:?}"
        );
    }
}

#[tokio::test]
async fn responses_api_commentary_is_not_the_answer() {
    let message = |phase, text| json!({ "type": "message", "phase": phase, "content": [{ "type": "output_text", "text": text }] });
    let output = [
        message("commentary", OTHER_DRAFT),
        message("final_answer", VALID_REPLY),
    ];
    let completed = json!({ "type": "response.completed", "response": { "output": output } });
    let deltas = output.iter().flat_map(|item| {
        [
            json!({ "type": "response.output_item.added", "item": { "phase": item["phase"] } }),
            json!({ "type": "response.output_text.delta", "delta": item["content"][0]["text"] }),
        ]
    });
    for frames in [deltas.chain([completed.clone()]).collect(), vec![completed]] {
        assert_eq!(
            ask_server(Api::Responses, MockResponse::Frames(frames)).await,
            Ok(parse_valid_reply())
        );
    }
    let failed = json!({ "type": "response.failed", "response": { "error": { "code": "context_length_exceeded" } } });
    let result = ask_server(Api::Responses, MockResponse::Frames(vec![failed])).await;
    assert_matches!(result, Err(LlmError::ContextOverflow { .. }));
}
