//! Ollama's own chat API. Unlike its compatible route, it can be told not to truncate the prompt.

use serde_json::{Value, json};

use super::chat_completions::build_tool;
use super::{
    OutputFormat, RequestSpec, collect_non_empty, format_result, iterate_array, join_texts,
    parse_arguments, remove_null_fields,
};
use crate::llm::http::response::Response;
use crate::llm::{Message, ReasoningEffort, Role, ToolChoice};

/// `base_path` is that of the compatible route.
pub(super) fn build_path(base_path: &str) -> String {
    let root = base_path.strip_suffix("/v1").unwrap_or(base_path);
    format!("{root}/api/chat")
}

pub(super) fn build_body(spec: &RequestSpec<'_>) -> Value {
    let format = match spec.options.format {
        OutputFormat::Schema => json!(spec.schema),
        OutputFormat::Json => json!("json"),
        OutputFormat::Text => Value::Null,
    };
    let request = spec.request;
    let system =
        (spec.get_system_prompt()).map(|text| json!({ "role": "system", "content": text }));
    let messages = spec.messages.iter().flat_map(build_messages);
    // This API has no `tool_choice`, so it is offered only the tools that it may call.
    let tools = request
        .tools
        .iter()
        .filter(|tool| match &request.tool_choice {
            ToolChoice::Auto | ToolChoice::Required => true,
            ToolChoice::None => false,
            ToolChoice::Named(name) => *name == tool.name,
        });
    let think = request.options.reasoning_effort.map(|effort| match effort {
        ReasoningEffort::None => json!(false),
        ReasoningEffort::Minimal | ReasoningEffort::Low => json!("low"),
        ReasoningEffort::Medium => json!("medium"),
        _ => json!("high"),
    });
    remove_null_fields(json!({
        "model": spec.model,
        "tools": collect_non_empty(tools.map(build_tool)),
        "messages": system.into_iter().chain(messages).collect::<Value>(),
        "think": think,
        "stream": true,
        "truncate": false,
        // Otherwise a long reply pushes the start of the prompt out of the window.
        "shift": false,
        "format": format,
        "options": remove_null_fields(json!({
            "temperature": request.options.temperature,
            "num_predict": request.max_output_tokens,
        })),
    }))
}

fn build_messages(message: &Message) -> Vec<Value> {
    if message.role == Role::Tool {
        let results = message.tool_results().map(|result| {
            json!({
                "role": "tool",
                "tool_call_id": result.call_id,
                "tool_name": result.name,
                "content": format_result(result),
            })
        });
        return results.collect();
    }
    let calls = message.tool_calls().map(|call| {
        json!({ "id": call.id, "function": { "name": call.name, "arguments": parse_arguments(call) } })
    });
    vec![remove_null_fields(json!({
        "role": message.role,
        "content": join_texts(message),
        "images": collect_non_empty(message.media().map(|image| image.to_base64().into())),
        "tool_calls": collect_non_empty(calls),
    }))]
}

pub(super) fn read_frame(frame: &Value, response: &mut Response<'_>) {
    response.push_reasoning(&frame["message"]["thinking"]);
    response.push_text(&frame["message"]["content"]);
    for call in iterate_array(&frame["message"]["tool_calls"]) {
        let function = &call["function"];
        response.push_tool_call(None, &call["id"], &function["name"], &function["arguments"]);
    }
    if frame["done"] == true {
        response.set_finish_reason(&frame["done_reason"]);
        response.merge_usage(frame);
        response.is_closed = true;
    }
}
