//! A reply with reasoning, text and tool calls, in each provider's streaming format.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Api;
use super::frames::{build_chunk, build_delta, build_end, build_start, split_text};

#[derive(Clone)]
pub struct MockTurn {
    pub reasoning: &'static str,
    pub text: &'static str,
    /// Each tool's name, and its arguments.
    pub calls: Vec<(&'static str, Value)>,
}

/// Signs `content` for the model of `body`. Only the mock can make such a value.
pub fn compute_signature(api: Api, body: &Value, content: &Value) -> String {
    let input = format!("{api:?}{}{content}", body["model"]);
    format!("{:016x}", xxh3_64(input.as_bytes()))
}

/// Anthropic binds a thinking block to its text and to all that precedes its message.
pub fn sign_thinking(body: &Value, message_index: usize, thinking: &Value) -> String {
    let messages = &body["messages"].as_array().unwrap()[..message_index];
    let content = json!([body["system"][0]["text"], body["tools"], messages, thinking]);
    compute_signature(Api::Anthropic, body, &content)
}

pub fn build_turn(api: Api, body: &Value, turn: &MockTurn) -> Vec<Value> {
    let mut frames = build_start(api);
    frames.extend(split_text(turn.reasoning).map(|chunk| build_delta(api, &chunk, true)));
    let text = split_text(turn.text).map(|chunk| build_delta(api, &chunk, false));
    let request_hash = xxh3_64(body.to_string().as_bytes());
    let calls = turn.calls.iter().enumerate();
    let calls = calls.map(|(index, (name, arguments))| {
        let id = match api {
            // As Kimi's: the same in each reply, and invalid at the hosted providers.
            Api::Compatible => format!("functions.{name}:{index}"),
            _ => format!("call_{request_hash:x}_{index}"),
        };
        (index, id, *name, arguments)
    });
    let has_calls = !turn.calls.is_empty();
    let reason = match api {
        Api::OpenAi | Api::Compatible => {
            frames.extend(text);
            let wrap = |call: Value| build_chunk(json!({ "tool_calls": [call] }), None);
            // The fragments of parallel calls may interleave, so all calls start first.
            frames.extend(calls.clone().map(|(index, id, name, _)| {
                let function = json!({ "name": name, "arguments": "" });
                wrap(json!({ "index": index, "id": id, "type": "function", "function": function }))
            }));
            for (index, _, _, arguments) in calls {
                frames.extend(split_text(&arguments.to_string()).map(|chunk| {
                    wrap(json!({ "index": index, "function": { "arguments": chunk } }))
                }));
            }
            if has_calls { "tool_calls" } else { "stop" }
        }
        Api::Responses => {
            let wrap = |item: Value| json!({ "type": "response.output_item.done", "item": item });
            let id = json!(format!("rs_{request_hash:x}"));
            frames.push(wrap(json!({
                "type": "reasoning",
                "id": id,
                "summary": [{ "type": "summary_text", "text": turn.reasoning }],
                "encrypted_content": compute_signature(api, body, &id),
            })));
            frames.extend(text);
            for (_, id, name, arguments) in calls {
                let mut item = json!({ "type": "function_call", "call_id": id, "name": name, "arguments": "" });
                frames.push(json!({ "type": "response.output_item.added", "item": item }));
                item["arguments"] = arguments.to_string().into();
                frames.push(json!({ "type": "response.function_call_arguments.delta", "delta": item["arguments"] }));
                frames.push(wrap(item));
            }
            ""
        }
        Api::Anthropic => {
            let start = |index: usize, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
            let delta = |index: usize, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
            let message_index = body["messages"].as_array().unwrap().len();
            let signature = sign_thinking(body, message_index, &json!(turn.reasoning));
            frames.push(delta(
                0,
                json!({ "type": "signature_delta", "signature": signature }),
            ));
            let data = sign_thinking(body, message_index, &Value::Null);
            frames.push(start(
                1,
                json!({ "type": "redacted_thinking", "data": data }),
            ));
            frames.extend(text);
            for (index, id, name, arguments) in calls {
                let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
                frames.push(start(index + 3, block));
                let json = if *arguments == json!({}) {
                    String::new()
                } else {
                    arguments.to_string()
                };
                frames.extend(split_text(&json).map(|chunk| {
                    delta(
                        index + 3,
                        json!({ "type": "input_json_delta", "partial_json": chunk }),
                    )
                }));
            }
            if has_calls { "tool_use" } else { "end_turn" }
        }
        Api::Gemini => {
            frames.extend(text);
            // It may send no IDs. Its signature is on the first call, or else on an empty last part.
            let mut parts: Vec<_> = calls
                .map(|(_, _, name, arguments)| json!({ "functionCall": { "name": name, "args": arguments } }))
                .collect();
            parts.extend((!has_calls).then(|| json!({ "text": "" })));
            let signature = compute_signature(api, body, &parts[0]["functionCall"]["args"]);
            parts[0]["thoughtSignature"] = signature.into();
            frames.push(
                json!({ "candidates": [{ "content": { "role": "model", "parts": parts } }] }),
            );
            "STOP"
        }
    };
    frames.extend(build_end(api, reason));
    frames
}
