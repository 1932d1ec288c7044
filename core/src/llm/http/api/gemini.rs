//! Gemini's `streamGenerateContent`.

use serde_json::{Value, json};

use super::{OutputFormat, RequestSpec, iterate_array, parse_arguments, remove_null_fields};
use crate::llm::http::response::Response;
use crate::llm::{Message, Part, ReasoningEffort, Role, ToolChoice};

/// The first call of a message must have a signature. This is Google's value for a call that
/// another model made.
const FOREIGN_CALL_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn build_path(base_path: &str, model: &str) -> String {
    let model = model.strip_prefix("models/").unwrap_or(model);
    format!("{base_path}/models/{model}:streamGenerateContent")
}

pub(super) fn build_body(spec: &RequestSpec<'_>) -> Value {
    let (request, format) = (spec.request, spec.options.format);
    let system = (spec.get_system_prompt()).map(|text| json!({ "parts": [{ "text": text }] }));
    let contents = spec.messages.iter().map(|message| {
        let role = if message.role == Role::Assistant {
            "model"
        } else {
            "user"
        };
        json!({ "role": role, "parts": build_parts(spec, message) })
    });
    let declarations = request.tools.iter().map(|tool| {
        json!({ "name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema })
    });
    let declarations: Value = declarations.collect();
    let has_tools = !request.tools.is_empty();
    let calling_config = match &request.tool_choice {
        ToolChoice::Auto => None,
        ToolChoice::None => Some(json!({ "mode": "NONE" })),
        ToolChoice::Required => Some(json!({ "mode": "ANY" })),
        ToolChoice::Named(name) => Some(json!({ "mode": "ANY", "allowedFunctionNames": [name] })),
    };
    let tool_config = (calling_config.filter(|_| has_tools))
        .map(|config| json!({ "functionCallingConfig": config }));
    remove_null_fields(json!({
        "tools": has_tools.then(|| json!([{ "functionDeclarations": declarations }])),
        "systemInstruction": system,
        "contents": contents.collect::<Value>(),
        "toolConfig": tool_config,
        "generationConfig": remove_null_fields(json!({
            "responseMimeType": (format != OutputFormat::Text).then_some("application/json"),
            "responseJsonSchema": spec.schema.filter(|_| format == OutputFormat::Schema),
            "temperature": request.options.temperature,
            "maxOutputTokens": request.max_output_tokens,
            "thinkingConfig": request.options.reasoning_effort.map(build_thinking_config),
        })),
    }))
}

fn build_thinking_config(effort: ReasoningEffort) -> Value {
    let level = match effort {
        ReasoningEffort::None => return json!({ "thinkingBudget": 0 }),
        ReasoningEffort::Minimal => "MINIMAL",
        ReasoningEffort::Low => "LOW",
        ReasoningEffort::Medium => "MEDIUM",
        ReasoningEffort::High => "HIGH",
        ReasoningEffort::ExtraHigh | ReasoningEffort::Max => "XHIGH",
    };
    json!({ "thinkingLevel": level, "includeThoughts": true })
}

/// A signature goes on the part that follows its reasoning, where the server sent it.
fn build_parts(spec: &RequestSpec<'_>, message: &Message) -> Vec<Value> {
    let (mut parts, mut pending_signature, mut has_call) = (Vec::new(), None, false);
    for part in &message.parts {
        let mut output = match part {
            Part::Reasoning { signature, .. } => {
                let data = spec.get_signature_data(signature.as_ref());
                pending_signature = data.or(pending_signature);
                continue;
            }
            Part::Text(text) => json!({ "text": text }),
            Part::Media(media) => {
                json!({ "inlineData": { "mimeType": media.media_type(), "data": media.to_base64() } })
            }
            Part::ToolCall(call) => {
                if !std::mem::replace(&mut has_call, true) {
                    pending_signature.get_or_insert(FOREIGN_CALL_SIGNATURE);
                }
                let id = spec.format_call_id(&call.id);
                json!({ "functionCall": { "id": id, "name": call.name, "args": parse_arguments(call) } })
            }
            Part::ToolResult(result) => {
                let id = spec.format_call_id(&result.call_id);
                let key = if result.is_error { "error" } else { "output" };
                json!({
                    "functionResponse": { "id": id, "name": result.name, "response": { key: result.content } },
                })
            }
        };
        if let Some(signature) = pending_signature.take() {
            output["thoughtSignature"] = signature.into();
        }
        parts.push(output);
    }
    parts.extend(pending_signature.map(|data| json!({ "text": "", "thoughtSignature": data })));
    parts
}

pub(super) fn read_frame(frame: &Value, response: &mut Response<'_>) {
    let candidate = &frame["candidates"][0];
    for part in iterate_array(&candidate["content"]["parts"]) {
        let is_thought = part["thought"] == true;
        if is_thought {
            response.push_reasoning(&part["text"]);
        }
        response.push_signature(part["thoughtSignature"].as_str().unwrap_or_default());
        if let Some(call) = part.get("functionCall") {
            response.push_tool_call(None, &call["id"], &call["name"], &call["args"]);
        } else if !is_thought {
            response.push_text(&part["text"]);
        }
    }
    // This value means that the model has not stopped.
    if candidate["finishReason"] != "FINISH_REASON_UNSPECIFIED" {
        response.set_finish_reason(&candidate["finishReason"]);
    }
    let block_reason = &frame["promptFeedback"]["blockReason"];
    response.push_refusal(block_reason);
    response.set_finish_reason(block_reason);
    response.merge_usage(&frame["usageMetadata"]);
}
