//! What each provider requires of a request, by its SDK and its API reference.

use serde_json::Value;

use super::message_rules::{check_messages, check_tools};
use super::schema_rules::check_schema;
use super::{Api, RecordedRequest};

pub(super) fn require(is_met: bool, rule: &str) -> Result<(), String> {
    is_met
        .then_some(())
        .ok_or_else(|| format!("violates `{rule}`"))
}

/// `required` and `optional` are lists of field names, with spaces between them.
pub(super) fn check_fields(object: &Value, required: &str, optional: &str) -> Result<(), String> {
    let fields = object.as_object().ok_or("not an object")?;
    for name in required.split_whitespace() {
        require(fields.contains_key(name), &format!("{name} is required"))?;
    }
    fields.iter().try_for_each(|(name, value)| {
        let is_known = required
            .split(' ')
            .chain(optional.split(' '))
            .any(|known| known == name);
        require(
            is_known && !value.is_null(),
            &format!("{name} is known and not null"),
        )
    })
}

fn check_named_format(format: &Value) -> Result<(), String> {
    let name = format["name"].as_str().unwrap_or_default();
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    require(
        (1..=64).contains(&name.len()) && name.bytes().all(is_allowed),
        "the schema's name is valid",
    )?;
    require(format["strict"] == true, "the schema is strict")
}

pub fn check_request(api: Api, request: &RecordedRequest) -> Result<(), String> {
    let RecordedRequest { uri, headers, body } = request;
    let (uri_end, required_headers): (_, &[_]) = match api {
        Api::OpenAi => ("/chat/completions", &["authorization"]),
        Api::Compatible => ("/chat/completions", &[]),
        Api::Responses => ("/responses", &["authorization"]),
        Api::Anthropic => ("/messages", &["x-api-key", "anthropic-version"]),
        Api::Gemini => (":streamGenerateContent?alt=sse", &["x-goog-api-key"]),
    };
    require(uri.ends_with(uri_end), "the route exists")?;
    require(
        required_headers
            .iter()
            .all(|name| headers.contains_key(*name)),
        "it is authenticated",
    )?;
    require(
        headers["content-type"] == "application/json",
        "the body is JSON",
    )?;
    match api {
        Api::OpenAi | Api::Compatible => {
            // OpenAI's current models reject `max_tokens`.
            let limit = if api == Api::OpenAi {
                "max_completion_tokens"
            } else {
                "max_tokens"
            };
            let optional = format!(
                "stream_options response_format temperature tools tool_choice reasoning_effort {limit}"
            );
            check_fields(body, "model messages stream", &optional)?;
            let format = &body["response_format"];
            if format["type"] == "json_schema" {
                check_named_format(&format["json_schema"])?;
            } else if format["type"] == "json_object" {
                require(
                    body["messages"].to_string().contains("JSON"),
                    "JSON mode has JSON in the prompt",
                )?;
            }
        }
        Api::Responses => {
            let optional = "instructions store truncation text temperature max_output_tokens \
                tools tool_choice reasoning";
            check_fields(body, "model input stream", optional)?;
            if let Some(text) = body.get("text") {
                check_fields(&text["format"], "type name schema", "strict")?;
                check_named_format(&text["format"])?;
            }
        }
        Api::Anthropic => {
            check_fields(
                body,
                "model messages max_tokens stream",
                "system output_config temperature tools tool_choice thinking cache_control",
            )?;
            if let Some(format) = body.pointer("/output_config/format") {
                check_fields(format, "type schema", "")?;
            }
        }
        Api::Gemini => {
            check_fields(
                body,
                "contents",
                "systemInstruction generationConfig tools toolConfig",
            )?;
            let required = request.get_schema().map_or("", |_| "responseMimeType");
            let optional =
                "responseMimeType responseJsonSchema temperature maxOutputTokens thinkingConfig";
            check_fields(&body["generationConfig"], required, optional)?;
        }
    }
    check_messages(api, body)?;
    check_tools(api, body)?;
    request
        .get_schema()
        .map_or(Ok(()), |schema| check_schema(api, schema))
}
