//! OpenAI's Responses API.

use serde_json::{Value, json};

use super::{
    OutputFormat, PDF_FILE_NAME, RequestSpec, collect_non_empty, format_result, iterate_array,
    join_texts, parse_arguments, remove_null_fields,
};
use crate::llm::http::response::Response;
use crate::llm::{Message, Part, Role, ToolChoice};

/// The phase of a message that is no part of the answer. It is kept as reasoning, with this as the
/// data of its signature. Any other signature is a reasoning item, as JSON.
const COMMENTARY: &str = "commentary";

pub(super) fn build_body(spec: &RequestSpec<'_>) -> Value {
    let request = spec.request;
    let text = (spec.options.format == OutputFormat::Schema).then(|| {
        json!({
            "format": { "type": "json_schema", "name": request.contract, "strict": true, "schema": spec.schema },
        })
    });
    let input = (spec.messages.iter()).flat_map(|message| build_items(spec, message));
    let tools = request.tools.iter().map(|tool| {
        // Strict mode would make every optional argument required.
        json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            "strict": false,
        })
    });
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Named(name) => json!({ "type": "function", "name": name }),
    };
    remove_null_fields(json!({
        "model": spec.model,
        "tools": collect_non_empty(tools),
        "instructions": spec.get_system_prompt(),
        "input": input.collect::<Value>(),
        "tool_choice": (!request.tools.is_empty()).then_some(tool_choice),
        "reasoning": request.options.reasoning_effort.map(|effort| json!({ "effort": effort })),
        "stream": true,
        // By default, this API retains the prompt and the reply.
        "store": false,
        "truncation": "disabled",
        "text": text,
        "temperature": request.options.temperature,
        "max_output_tokens": request.max_output_tokens,
    }))
}

fn build_items(spec: &RequestSpec<'_>, message: &Message) -> Vec<Value> {
    if message.role == Role::User {
        return vec![json!({ "role": "user", "content": build_user_content(message) })];
    }
    let items = message.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(json!({ "role": "assistant", "content": text })),
        Part::Reasoning { text, signature } => match spec.get_signature_data(signature.as_ref())? {
            COMMENTARY => {
                Some(json!({ "role": "assistant", "content": text, "phase": COMMENTARY }))
            }
            item => serde_json::from_str(item).ok(),
        },
        Part::ToolCall(call) => Some(json!({
            "type": "function_call",
            "call_id": spec.format_call_id(&call.id),
            "name": call.name,
            "arguments": parse_arguments(call).to_string(),
        })),
        Part::ToolResult(result) => Some(json!({
            "type": "function_call_output",
            "call_id": spec.format_call_id(&result.call_id),
            "output": format_result(result),
        })),
        Part::Media(_) => None,
    });
    items.collect()
}

fn build_user_content(message: &Message) -> Value {
    if message.media().next().is_none() {
        return join_texts(message).into();
    }
    let parts = message.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(json!({ "type": "input_text", "text": text })),
        Part::Media(media) if media.is_pdf() => Some(
            json!({ "type": "input_file", "filename": PDF_FILE_NAME, "file_data": media.to_data_url() }),
        ),
        Part::Media(media) => Some(
            json!({ "type": "input_image", "image_url": media.to_data_url(), "detail": "auto" }),
        ),
        _ => None,
    });
    parts.collect()
}

pub(super) fn read_frame(frame: &Value, response: &mut Response<'_>) {
    let delta = &frame["delta"];
    match frame["type"].as_str().unwrap_or_default() {
        "response.output_item.added" => {
            response.is_in_commentary = frame["item"]["phase"] == COMMENTARY;
        }
        // Only here is an item complete.
        "response.output_item.done" => {
            let item = &frame["item"];
            if item["phase"] == COMMENTARY {
                response.push_signature(COMMENTARY);
            }
            read_reasoning_item(item, response);
            read_call_item(item, response);
        }
        "response.output_text.delta" if !response.is_in_commentary => response.push_text(delta),
        "response.output_text.delta"
        | "response.reasoning_text.delta"
        | "response.reasoning_summary_text.delta" => response.push_reasoning(delta),
        "response.refusal.delta" => response.push_refusal(delta),
        event @ ("response.completed" | "response.incomplete" | "response.failed") => {
            read_final_response(&frame["response"], event, response);
        }
        _ if frame["object"] == "response" => {
            let status = frame["status"].as_str().unwrap_or("incomplete");
            read_final_response(frame, status, response);
        }
        _ => {}
    }
}

fn read_reasoning_item(item: &Value, response: &mut Response<'_>) {
    // Nothing is stored on the server, so an item without its content cannot be sent back.
    if item["type"] == "reasoning" && item["encrypted_content"].is_string() {
        let fields = ["type", "id", "summary", "encrypted_content"];
        let item: Value = fields
            .map(|name| (name, item[name].clone()))
            .into_iter()
            .collect();
        response.push_signature(&item.to_string());
    }
}

fn read_call_item(item: &Value, response: &mut Response<'_>) {
    if item["type"] == "function_call" {
        response.push_tool_call(None, &item["call_id"], &item["name"], &item["arguments"]);
    }
}

fn read_final_response(body: &Value, status: &str, response: &mut Response<'_>) {
    // A model that does not stream sends its output only here.
    let (has_text, has_calls) = (response.has_text(), response.has_tool_calls());
    let has_reasoning = has_text || has_calls || response.has_signature();
    for item in iterate_array(&body["output"]) {
        if !has_reasoning {
            read_reasoning_item(item, response);
        }
        if !has_calls {
            read_call_item(item, response);
        }
        if !has_text && item["type"] == "message" && item["phase"] != COMMENTARY {
            for part in iterate_array(&item["content"]) {
                response.push_text(&part["text"]);
                if !response.has_refusal() {
                    response.push_refusal(&part["refusal"]);
                }
            }
        }
    }
    response.set_finish_reason(&body["incomplete_details"]["reason"]);
    response.set_finish_reason(&status.into());
    response.merge_usage(&body["usage"]);
    response.is_closed = true;
}
