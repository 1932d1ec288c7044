//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{OutputFormat, RequestSpec, collect_non_empty, parse_arguments, remove_null_fields};
use crate::llm::http::response::Response;
use crate::llm::message::BLANK_PLACEHOLDER;
use crate::llm::{Message, Part, ReasoningEffort, Request, Role, ToolChoice};

/// Marks the data of a `redacted_thinking` block in a signature. Base64 has no colon.
const REDACTED_PREFIX: &str = "redacted:";

pub(super) fn build_body(spec: &RequestSpec<'_>) -> Value {
    let RequestSpec {
        request, options, ..
    } = spec;
    let effort = request.options.reasoning_effort;
    let thinking = effort.map(|effort| match effort {
        ReasoningEffort::None => json!({ "type": "disabled" }),
        _ => json!({ "type": "adaptive", "display": "summarized" }),
    });
    let output_config = remove_null_fields(json!({
        "format": (options.format == OutputFormat::Schema)
            .then(|| json!({ "type": "json_schema", "schema": spec.schema })),
        "effort": effort.and_then(|effort| match effort {
            ReasoningEffort::None => None,
            ReasoningEffort::Minimal => Some(ReasoningEffort::Low),
            effort => Some(effort),
        }),
    }));
    let cache_control = (options.accepts_cache_control
        && request.options.prompt_caching != Some(false))
    .then(|| json!({ "type": "ephemeral" }));
    let system = spec.get_system_prompt().map(|text| {
        let block = json!({ "type": "text", "text": text, "cache_control": cache_control });
        [remove_null_fields(block)]
    });
    let messages = spec.messages.iter();
    let tools = request.tools.iter().map(|tool| {
        json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema })
    });
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!({ "type": "none" }),
        ToolChoice::Required => json!({ "type": "any" }),
        ToolChoice::Named(name) => json!({ "type": "tool", "name": name }),
    };
    remove_null_fields(json!({
        "model": spec.model,
        "tools": collect_non_empty(tools),
        "system": system,
        "messages": messages.map(|message| build_message(spec, message)).collect::<Value>(),
        "stream": true,
        "max_tokens": request.max_output_tokens.unwrap_or(options.default_output_limit),
        "tool_choice": (!request.tools.is_empty()).then_some(tool_choice),
        "thinking": thinking,
        "output_config": (output_config != json!({})).then_some(output_config),
        "temperature": request.options.temperature,
        // This caches the messages too. A write costs extra, and only a conversation is read again.
        "cache_control": cache_control.filter(|_| request.contract == Request::CONVERSATION),
    }))
}

fn build_message(spec: &RequestSpec<'_>, message: &Message) -> Value {
    let content: Value = match &message.parts[..] {
        [Part::Text(text)] => json!(text),
        parts => parts
            .iter()
            .filter_map(|part| build_block(spec, part))
            .collect(),
    };
    let role = if message.role == Role::Assistant {
        "assistant"
    } else {
        "user"
    };
    json!({ "role": role, "content": content })
}

fn build_block(spec: &RequestSpec<'_>, part: &Part) -> Option<Value> {
    Some(match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Media(media) => json!({
            "type": if media.is_pdf() { "document" } else { "image" },
            "source": { "type": "base64", "media_type": media.media_type(), "data": media.to_base64() },
        }),
        Part::Reasoning { text, signature } => {
            let data = spec.get_signature_data(signature.as_ref())?;
            match data.strip_prefix(REDACTED_PREFIX) {
                Some(data) => json!({ "type": "redacted_thinking", "data": data }),
                None => json!({ "type": "thinking", "thinking": text, "signature": data }),
            }
        }
        Part::ToolCall(call) => json!({
            "type": "tool_use",
            "id": spec.format_call_id(&call.id),
            "name": call.name,
            "input": parse_arguments(call),
        }),
        Part::ToolResult(result) => {
            // An error must have content.
            let is_blank = result.content.trim().is_empty();
            json!({
                "type": "tool_result",
                "tool_use_id": spec.format_call_id(&result.call_id),
                "content": if is_blank { BLANK_PLACEHOLDER } else { result.content.as_str() },
                "is_error": result.is_error,
            })
        }
    })
}

pub(super) fn read_frame(frame: &Value, response: &mut Response<'_>) {
    let (delta, index) = (&frame["delta"], frame["index"].as_u64());
    match frame["type"].as_str().unwrap_or_default() {
        "message_start" => response.merge_usage(&frame["message"]["usage"]),
        "content_block_start" => read_content(&frame["content_block"], index, response),
        "content_block_delta" => read_content(delta, index, response),
        "message_delta" => {
            response.set_finish_reason(&delta["stop_reason"]);
            // Other stop reasons have an explanation too.
            if delta["stop_reason"] == "refusal" {
                response.push_refusal(&delta["stop_details"]["explanation"]);
            }
            response.merge_usage(&frame["usage"]);
        }
        "message_stop" => response.is_closed = true,
        _ => {}
    }
}

fn read_content(content: &Value, index: Option<u64>, response: &mut Response<'_>) {
    let get_text = |name: &str| content[name].as_str().unwrap_or_default();
    match get_text("type") {
        "tool_use" => {
            // It is empty if deltas follow.
            let input = Some(&content["input"]).filter(|input| **input != json!({}));
            let input = input.unwrap_or(&Value::Null);
            response.push_tool_call(index, &content["id"], &content["name"], input);
        }
        // A tool that the server runs has such deltas too, and no call here.
        "input_json_delta" if response.has_tool_call_at(index) => {
            response.push_tool_call(index, &Value::Null, &Value::Null, &content["partial_json"]);
        }
        "redacted_thinking" => {
            response.push_signature(&[REDACTED_PREFIX, get_text("data")].concat())
        }
        _ => {
            response.push_reasoning(&content["thinking"]);
            response.push_signature(get_text("signature"));
            response.push_text(&content["text"]);
        }
    }
}
