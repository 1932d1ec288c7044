//! The wire formats. Each module builds a request's body, and reads the frames of its response.

mod anthropic;
mod chat_completions;
mod gemini;
mod ollama;
mod responses;

use std::borrow::Cow;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::{Client, RequestBuilder, Url};
use serde_json::{Value, json};

use super::customization::apply_merge_patch;
use super::dialect::Dialect;
use super::response::Response;
use crate::llm::budget::compute_digest;
use crate::llm::tool::is_identifier;
use crate::llm::{Message, Request, Role, Signature, ToolCall, ToolResult};

/// OpenAI's limit on the ID of a tool call.
const MAX_CALL_ID_BYTES: usize = 40;

/// OpenAI requires a name for a PDF.
const PDF_FILE_NAME: &str = "document.pdf";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Api {
    /// OpenAI's, which most other servers also have.
    ChatCompletions,
    /// OpenAI's newer one.
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

/// What the server is asked to enforce.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OutputFormat {
    Schema,
    /// Any JSON object, where the API has such a mode.
    Json,
    Text,
}

/// The parameters that servers differ in.
#[derive(Clone, Copy)]
pub(super) struct RequestOptions {
    pub api: Api,
    pub format: OutputFormat,
    /// Whether Chat Completions gets `max_tokens` in place of `max_completion_tokens`.
    pub uses_max_tokens: bool,
    /// Whether Chat Completions gets `stream_options`.
    pub requests_usage: bool,
    /// For Anthropic, which requires a limit.
    pub default_output_limit: u32,
    pub has_switched_output_limit: bool,
    pub has_tried_ollama_api: bool,
    pub accepts_cache_control: bool,
    /// Cleared for one request, after the server rejected a signature in it.
    pub sends_signatures: bool,
}

/// All that a request's body is built from.
pub(super) struct RequestSpec<'a> {
    pub model: &'a str,
    pub request: &'a Request,
    /// In the server's dialect. It is set if the format is [`OutputFormat::Schema`].
    pub schema: Option<&'a Value>,
    pub messages: &'a [Message],
    /// The caller's own headers.
    pub headers: &'a HeaderMap,
    pub dialect: Dialect,
    /// Of the signatures that this request may send, and of those in its reply. It is `None` for a
    /// contract.
    pub signature_scope: Option<String>,
    pub options: RequestOptions,
}

impl Api {
    pub fn has_json_mode(self) -> bool {
        matches!(self, Self::ChatCompletions | Self::Gemini | Self::Ollama)
    }

    /// A signature is valid only for the model that made it. Anthropic also binds it to all that
    /// preceded it, so a new system prompt, new tools or a new window start a new scope.
    pub fn compute_signature_scope(self, model: &str, request: &Request) -> Option<String> {
        if request.has_contract() {
            return None;
        }
        let api_name = match self {
            Self::ChatCompletions => "chat_completions",
            Self::Responses => "responses",
            Self::Anthropic => "anthropic",
            Self::Gemini => "gemini",
            Self::Ollama => "ollama",
        };
        let mut scope = format!("{api_name}/{model}");
        if self == Self::Anthropic {
            let tools = json!(request.tools).to_string();
            let first_texts = request.messages.iter().take(1).flat_map(Message::texts);
            let prefix = [request.instructions.as_str(), &tools].into_iter();
            scope.extend(["/", &compute_digest(prefix.chain(first_texts))]);
        }
        Some(scope)
    }

    pub fn build_request(
        self,
        client: &Client,
        base_url: &Url,
        key: Option<&str>,
        spec: &RequestSpec<'_>,
    ) -> RequestBuilder {
        let base = base_url.path().trim_end_matches('/');
        let (path, mut body) = match self {
            Self::ChatCompletions => (
                format!("{base}/chat/completions"),
                chat_completions::build_body(spec),
            ),
            Self::Responses => (format!("{base}/responses"), responses::build_body(spec)),
            Self::Anthropic => (format!("{base}/messages"), anthropic::build_body(spec)),
            Self::Gemini => (
                gemini::build_path(base, spec.model),
                gemini::build_body(spec),
            ),
            Self::Ollama => (ollama::build_path(base), ollama::build_body(spec)),
        };
        for patch in &spec.request.options.body_patches {
            apply_merge_patch(&mut body, patch);
        }
        let mut url = base_url.clone();
        url.set_path(&path);
        if self == Self::Gemini {
            url.query_pairs_mut().append_pair("alt", "sse");
        }
        let request = (client.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("staterail/", env!("CARGO_PKG_VERSION")))
            .body(body.to_string());
        let request = match (self, key) {
            (_, None) => request,
            (Self::Anthropic, Some(key)) => {
                add_key_header(request, "x-api-key", key).header("anthropic-version", "2023-06-01")
            }
            (Self::Gemini, Some(key)) => add_key_header(request, "x-goog-api-key", key),
            (_, Some(key)) => request.bearer_auth(key),
        };
        request.headers(spec.headers.clone())
    }

    pub fn read_frame(self, frame: &Value, response: &mut Response<'_>) {
        match self {
            Self::ChatCompletions => chat_completions::read_frame(frame, response),
            Self::Responses => responses::read_frame(frame, response),
            Self::Anthropic => anthropic::read_frame(frame, response),
            Self::Gemini => gemini::read_frame(frame, response),
            Self::Ollama => ollama::read_frame(frame, response),
        }
    }
}

/// A sensitive header is left out of `Debug` output and of HTTP/2's compression table.
fn add_key_header(request: RequestBuilder, name: &'static str, key: &str) -> RequestBuilder {
    let mut value =
        HeaderValue::from_str(key).expect("`Endpoint::connect` admits only visible ASCII");
    value.set_sensitive(true);
    request.header(name, value)
}

impl RequestSpec<'_> {
    fn get_system_prompt(&self) -> Option<&str> {
        Some(self.request.instructions.as_str()).filter(|text| !text.trim().is_empty())
    }

    /// The data of `signature`, if this request may send it.
    fn get_signature_data<'s>(&self, signature: Option<&'s Signature>) -> Option<&'s str> {
        let is_valid = |signature: &&Signature| {
            self.options.sends_signatures && self.signature_scope.as_ref() == Some(&signature.scope)
        };
        signature.filter(is_valid).map(|signature| &*signature.data)
    }

    /// A hosted provider rejects some IDs that other servers make, as after a fallback.
    fn format_call_id<'s>(&self, id: &'s str) -> Cow<'s, str> {
        if self.dialect == Dialect::Compatible || id.len() <= MAX_CALL_ID_BYTES && is_identifier(id)
        {
            Cow::Borrowed(id)
        } else {
            Cow::Owned(compute_digest([id].into_iter()))
        }
    }
}

/// The text parts of `message` as one string: separate messages of the user's, or chunks of a reply.
fn join_texts(message: &Message) -> String {
    match message.role {
        Role::Assistant => message.text(),
        _ => message.texts().collect::<Vec<_>>().join("\n\n"),
    }
}

/// Servers reject arguments that are not an object, even if their model wrote them. Those are sent
/// as an empty object, and the call's result tells the model what was wrong.
fn parse_arguments(call: &ToolCall) -> Value {
    (call.parse_arguments().ok())
        .filter(Value::is_object)
        .unwrap_or_else(|| json!({}))
}

/// For the APIs that have no error flag.
fn format_result(result: &ToolResult) -> String {
    let prefix = if result.is_error { "Error: " } else { "" };
    [prefix, &result.content].concat()
}

/// An array of `items`, or null if there are none.
fn collect_non_empty(items: impl IntoIterator<Item = Value>) -> Value {
    let items: Vec<_> = items.into_iter().collect();
    if items.is_empty() {
        Value::Null
    } else {
        items.into()
    }
}

/// Removes the fields of `object` that are null, which stand for unset parameters.
fn remove_null_fields(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The elements of `value` if it is an array, and otherwise none.
fn iterate_array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
