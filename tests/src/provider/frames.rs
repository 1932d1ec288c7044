//! The frames of a response in each provider's streaming format.

use serde_json::{Value, json};

use super::{Api, CACHED_TOKENS, Finish, INPUT_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS};

pub fn build_stream(api: Api, reasoning: &str, text: &str, finish: Finish) -> Vec<Value> {
    let reasons = match api {
        Api::OpenAi | Api::Compatible => ["stop", "length", "content_filter"],
        Api::Responses => ["", "max_output_tokens", "content_filter"],
        Api::Anthropic => ["end_turn", "max_tokens", "refusal"],
        Api::Gemini => ["STOP", "MAX_TOKENS", "SAFETY"],
    };
    let mut frames = build_start(api);
    frames.extend(split_text(reasoning).map(|chunk| build_delta(api, &chunk, true)));
    frames.extend(split_text(text).map(|chunk| build_delta(api, &chunk, false)));
    if let Some(reason) = reasons.get(finish as usize) {
        frames.extend(build_end(api, reason));
    }
    frames
}

pub fn build_refusal(api: Api, reason: &str) -> Vec<Value> {
    let mut frames = build_start(api);
    match api {
        Api::OpenAi | Api::Compatible => {
            frames.extend(
                split_text(reason).map(|chunk| build_chunk(json!({ "refusal": chunk }), None)),
            );
            frames.extend(build_end(api, "stop"));
        }
        Api::Responses => {
            frames.push(json!({ "type": "response.refusal.delta", "delta": reason }));
            frames.extend(build_end(api, ""));
        }
        Api::Anthropic => {
            let mut end = build_end(api, "refusal");
            end[0]["delta"]["stop_details"] = json!({ "type": "refusal", "explanation": reason });
            frames.extend(end);
        }
        Api::Gemini => {
            let usage = build_end(api, "")[0]["usageMetadata"].take();
            frames.push(
                json!({ "promptFeedback": { "blockReason": reason }, "usageMetadata": usage }),
            );
        }
    }
    frames
}

/// Splits `text` into about four chunks.
pub(super) fn split_text(text: &str) -> impl Iterator<Item = String> {
    let characters: Vec<char> = text.chars().collect();
    let chunks = characters
        .chunks(characters.len() / 4 + 1)
        .map(String::from_iter);
    chunks.collect::<Vec<_>>().into_iter()
}

pub(super) fn build_chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }], "usage": null })
}

pub(super) fn build_start(api: Api) -> Vec<Value> {
    match api {
        Api::OpenAi | Api::Compatible => vec![build_chunk(
            json!({ "role": "assistant", "refusal": null }),
            None,
        )],
        Api::Responses => vec![json!({
            "type": "response.created",
            "response": { "status": "in_progress", "error": null, "usage": null },
        })],
        Api::Anthropic => {
            let usage = json!({
                "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
                "cache_read_input_tokens": CACHED_TOKENS,
                "output_tokens": 1,
            });
            vec![
                json!({ "type": "message_start", "message": { "usage": usage } }),
                json!({ "type": "ping" }),
            ]
        }
        Api::Gemini => Vec::new(),
    }
}

pub(super) fn build_delta(api: Api, text: &str, is_reasoning: bool) -> Value {
    let choose = |reasoning, answer| if is_reasoning { reasoning } else { answer };
    match api {
        Api::OpenAi | Api::Compatible => build_chunk(
            json!({ choose("reasoning_content", "content"): text }),
            None,
        ),
        Api::Responses => {
            let kind = choose("reasoning_summary_text", "output_text");
            json!({ "type": format!("response.{kind}.delta"), "delta": text })
        }
        Api::Anthropic => {
            let kind = choose("thinking", "text");
            json!({ "type": "content_block_delta", "delta": { "type": format!("{kind}_delta"), kind: text } })
        }
        Api::Gemini => {
            let content =
                json!({ "role": "model", "parts": [{ "text": text, "thought": is_reasoning }] });
            json!({ "candidates": [{ "content": content }] })
        }
    }
}

pub(super) fn build_end(api: Api, reason: &str) -> Vec<Value> {
    match api {
        Api::OpenAi | Api::Compatible => {
            let usage = json!({
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": OUTPUT_TOKENS,
                "prompt_tokens_details": { "cached_tokens": CACHED_TOKENS },
                "completion_tokens_details": { "reasoning_tokens": REASONING_TOKENS },
            });
            vec![
                build_chunk(json!({}), Some(reason)),
                json!({ "choices": [], "usage": usage }),
                json!("[DONE]"),
            ]
        }
        Api::Responses => {
            let usage = json!({
                "input_tokens": INPUT_TOKENS,
                "output_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
                "input_tokens_details": { "cached_tokens": CACHED_TOKENS },
                "output_tokens_details": { "reasoning_tokens": REASONING_TOKENS },
            });
            let details = (!reason.is_empty()).then(|| json!({ "reason": reason }));
            let status = if details.is_some() {
                "incomplete"
            } else {
                "completed"
            };
            vec![json!({
                "type": format!("response.{status}"),
                "response": { "status": status, "error": null, "incomplete_details": details, "usage": usage },
            })]
        }
        Api::Anthropic => {
            let usage = json!({
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": { "thinking_tokens": REASONING_TOKENS },
            });
            vec![
                json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
                json!({ "type": "message_stop" }),
            ]
        }
        Api::Gemini => {
            let usage = json!({
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
                "thoughtsTokenCount": REASONING_TOKENS,
            });
            vec![json!({ "candidates": [{ "finishReason": reason }], "usageMetadata": usage })]
        }
    }
}
