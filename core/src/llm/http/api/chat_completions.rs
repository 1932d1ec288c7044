//! OpenAI's Chat Completions, with the variations of compatible servers.

use serde_json::{Value, json};

use super::{
    OutputFormat, PDF_FILE_NAME, RequestSpec, collect_non_empty, format_result, iterate_array,
    join_texts, parse_arguments, remove_null_fields,
};
use crate::llm::http::framing::DONE;
use crate::llm::http::response::Response;
use crate::llm::{Message, Part, Role, ToolChoice, ToolDefinition};

/// The field in which DeepSeek and others send reasoning, and need it back. It is also the data of
/// that reasoning's signature. Any other signature is the `extra_content` of the next tool call.
const REASONING_FIELD: &str = "reasoning_content";

pub(super) fn build_body(spec: &RequestSpec<'_>) -> Value {
    let RequestSpec {
        request, options, ..
    } = spec;
    let response_format = match options.format {
        OutputFormat::Schema => json!({
            "type": "json_schema",
            "json_schema": { "name": request.contract, "strict": true, "schema": spec.schema },
        }),
        OutputFormat::Json => json!({ "type": "json_object" }),
        OutputFormat::Text => Value::Null,
    };
    let output_limit_name = if options.uses_max_tokens {
        "max_tokens"
    } else {
        "max_completion_tokens"
    };
    let system =
        (spec.get_system_prompt()).map(|text| json!({ "role": "system", "content": text }));
    let messages = (spec.messages.iter()).flat_map(|message| build_messages(spec, message));
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
    };
    remove_null_fields(json!({
        "model": spec.model,
        "tools": collect_non_empty(request.tools.iter().map(build_tool)),
        "messages": system.into_iter().chain(messages).collect::<Value>(),
        "tool_choice": (!request.tools.is_empty()).then_some(tool_choice),
        "reasoning_effort": request.options.reasoning_effort,
        "stream": true,
        "stream_options": options.requests_usage.then(|| json!({ "include_usage": true })),
        "response_format": response_format,
        "temperature": request.options.temperature,
        output_limit_name: request.max_output_tokens,
    }))
}

pub(super) fn build_tool(tool: &ToolDefinition) -> Value {
    json!({
        "type": "function",
        "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema },
    })
}

fn build_messages(spec: &RequestSpec<'_>, message: &Message) -> Vec<Value> {
    match message.role {
        Role::User => vec![json!({ "role": "user", "content": build_user_content(message) })],
        Role::Assistant => vec![build_assistant_message(spec, message)],
        Role::Tool => (message.tool_results())
            .map(|result| {
                let id = spec.format_call_id(&result.call_id);
                json!({ "role": "tool", "tool_call_id": id, "content": format_result(result) })
            })
            .collect(),
    }
}

fn build_user_content(message: &Message) -> Value {
    // Some servers take only a string.
    if message.media().next().is_none() {
        return join_texts(message).into();
    }
    let parts = message.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(json!({ "type": "text", "text": text })),
        Part::Media(media) if media.is_pdf() => Some(json!({
            "type": "file",
            "file": { "filename": PDF_FILE_NAME, "file_data": media.to_data_url() },
        })),
        Part::Media(media) => {
            Some(json!({ "type": "image_url", "image_url": { "url": media.to_data_url() } }))
        }
        _ => None,
    });
    parts.collect()
}

fn build_assistant_message(spec: &RequestSpec<'_>, message: &Message) -> Value {
    let (mut reasoning, mut extra_content, mut calls) = (None::<String>, None::<Value>, Vec::new());
    for part in &message.parts {
        match part {
            Part::Reasoning { text, signature } => {
                match spec.get_signature_data(signature.as_ref()) {
                    Some(REASONING_FIELD) => reasoning.get_or_insert_default().push_str(text),
                    Some(json) => extra_content = serde_json::from_str(json).ok(),
                    None => {}
                }
            }
            Part::ToolCall(call) => calls.push(remove_null_fields(json!({
                "id": spec.format_call_id(&call.id),
                "type": "function",
                "function": { "name": call.name, "arguments": parse_arguments(call).to_string() },
                "extra_content": extra_content.take(),
            }))),
            _ => {}
        }
    }
    remove_null_fields(json!({
        "role": "assistant",
        "content": Some(message.text()).filter(|text| !text.is_empty()),
        REASONING_FIELD: reasoning,
        "tool_calls": collect_non_empty(calls),
    }))
}

pub(super) fn read_frame(frame: &Value, response: &mut Response<'_>) {
    response.is_closed = frame == DONE;
    let choice = &frame["choices"][0];
    // A server that ignores `stream` sends a whole `message`. Others repeat it in the last frame.
    let delta = match &choice["delta"] {
        Value::Null if !response.has_text() && !response.has_tool_calls() => &choice["message"],
        delta => delta,
    };
    // Some servers send the same reasoning under two names.
    let names = [REASONING_FIELD, "reasoning", "thinking"];
    if let Some(name) = names
        .iter()
        .find(|name| delta[name].as_str().is_some_and(|text| !text.is_empty()))
    {
        response.push_reasoning(&delta[name]);
        if *name == REASONING_FIELD {
            response.default_signature = Some(REASONING_FIELD);
        }
    }
    response.push_text(&delta["content"]);
    // Mistral and Databricks send a list of typed parts.
    for part in iterate_array(&delta["content"]) {
        match part["type"].as_str() {
            Some("text" | "output_text") => response.push_text(&part["text"]),
            Some("refusal") => response.push_refusal(&part["refusal"]),
            _ => read_reasoning_part(part, response),
        }
    }
    for call in iterate_array(&delta["tool_calls"]) {
        // Gemini's compatible route has its thought signature here.
        if call["extra_content"].is_object() {
            response.push_signature(&call["extra_content"].to_string());
        }
        let (index, function) = (call["index"].as_u64(), &call["function"]);
        response.push_tool_call(
            index,
            &call["id"],
            &function["name"],
            &function["arguments"],
        );
    }
    response.push_refusal(&delta["refusal"]);
    response.set_finish_reason(&choice["finish_reason"]);
    // OpenRouter reports a reason that it does not know as `stop`.
    response.set_finish_reason(&choice["native_finish_reason"]);
    for usage in [&frame["usage"], &choice["usage"], &frame["x_groq"]["usage"]] {
        response.merge_usage(usage);
    }
}

fn read_reasoning_part(part: &Value, response: &mut Response<'_>) {
    for content in ["text", "thinking", "summary"].map(|name| &part[name]) {
        response.push_reasoning(content);
        iterate_array(content).for_each(|inner| read_reasoning_part(inner, response));
    }
}
