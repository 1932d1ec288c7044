//! Parses a provider's error, and classifies it as an [`LlmError`] that is safe to store.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::mask::Mask;
use super::retry_after::{parse_retry_headers, parse_retry_info};
use crate::llm::LlmError;

// Parts of codes and messages, in lower case.
const CONTEXT_OVERFLOW: &[&str] = &[
    "context length",
    "context limit",
    "context size",
    "context window",
    "context_length",
    "context_size",
    "context_window",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "input is too long",
    "input length",
    "input tokens exceed",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "reduce the length of the messages",
    "string_above_max_length",
    "tokens + `max_new_tokens`",
];
/// A limit on one request. OpenAI and Groq report a request above the per-minute limit this way.
const REQUEST_TOO_LARGE: &[&str] = &[
    "entity too large",
    "payload too large",
    "request too large",
    "request_too_large",
];
const QUOTA_EXHAUSTED: &[&str] = &[
    "billing_hard_limit",
    "billing_not_active",
    "budget_exceeded",
    "credit_balance",
    "exceeded_current_quota",
    "insufficient balance",
    "insufficient_quota",
    "spend_limit",
    "usage_limit",
];
const CONTENT_FILTER: &[&str] = &[
    "_policy_violation",
    "bio_policy",
    "content_filter",
    "cyber_policy",
    "data_inspection_failed",
];

pub(super) struct ApiError {
    status: u16,
    /// The error object. A body that is not JSON is a string here.
    body: Value,
    /// Unmasked.
    message: String,
    /// The error's codes, in lower case.
    codes: String,
    retry_after: Option<Duration>,
    /// The `x-should-retry` header.
    should_retry: Option<bool>,
}

impl ApiError {
    pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let body = serde_json::from_str(&text).unwrap_or_else(|_| Value::from(text.trim()));
        let error = Self::new(Some(status), &body);
        let should_retry = headers.get("x-should-retry");
        Self {
            retry_after: parse_retry_headers(headers).or(error.retry_after),
            should_retry: should_retry.and_then(|value| value.to_str().ok()?.parse().ok()),
            ..error
        }
    }

    /// The error in a frame of a response that began with status 200, if it has one.
    pub fn from_frame(frame: &Value) -> Option<Self> {
        let nested = ["/error", "/response/error", "/choices/0/error"]
            .into_iter()
            .filter_map(|pointer| frame.pointer(pointer))
            .find(|error| match error {
                Value::Object(fields) => !fields.is_empty(),
                error => error.as_str().is_some_and(|message| !message.is_empty()),
            });
        let is_error = frame["type"] == "error" || frame["object"] == "error";
        Some(Self::new(None, nested.or(is_error.then_some(frame))?))
    }

    pub fn for_missing_route() -> Self {
        Self::new(Some(404), &Value::Null)
    }

    fn new(status: Option<u16>, body: &Value) -> Self {
        let nested = body.get("error").or(body.pointer("/0/error"));
        // Beside a message, a string under `error` is only the name of the status.
        let body = nested
            .filter(|error| error.is_object() || body.get("message").is_none())
            .unwrap_or(body);
        let codes = ["/code", "/type", "/status", "/details/error_code"]
            .into_iter()
            .filter_map(|pointer| body.pointer(pointer)?.as_str());
        let codes = codes.collect::<Vec<_>>().join(" ").to_lowercase();
        Self {
            status: status.unwrap_or_else(|| infer_status(body, &codes)),
            message: extract_message(body),
            codes,
            retry_after: parse_retry_info(body),
            should_retry: None,
            body: body.clone(),
        }
    }

    pub fn status(&self) -> u16 {
        self.status
    }

    /// Whether a model may have processed the request, as behind a gateway that timed out.
    pub fn may_be_billed(&self) -> bool {
        matches!(self.status, 504 | 524) || self.get_failed_generation().is_some()
    }

    /// Groq reports a reply that violates the schema as an error, with the reply's text.
    pub fn get_failed_generation(&self) -> Option<&str> {
        let text = self.body["failed_generation"].as_str().unwrap_or_default();
        self.has_code(&["json_validate_failed"]).then_some(text)
    }

    /// Whether the message, a code or the name of the parameter has one of `keywords`.
    pub fn mentions(&self, keywords: &[&str]) -> bool {
        let parameter = self.body["param"].as_str().unwrap_or_default();
        let text = format!("{} {parameter} {}", self.message, self.codes).to_lowercase();
        keywords.iter().any(|keyword| text.contains(keyword))
    }

    fn has_code(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.codes.contains(keyword))
    }

    /// Whether the request's parameters may be the cause, and not its prompt or the account.
    pub fn may_concern_parameters(&self) -> bool {
        matches!(self.status, 400 | 404 | 405 | 422 | 500 | 501)
            && !self.is_context_overflow()
            && !self.is_rate_limit()
            && !self.has_code(CONTENT_FILTER)
            && self.get_failed_generation().is_none()
    }

    pub fn is_context_overflow(&self) -> bool {
        self.mentions(REQUEST_TOO_LARGE) || self.status != 429 && self.mentions(CONTEXT_OVERFLOW)
    }

    /// Anthropic has also reported its limit on schema compilations with status 400.
    fn is_rate_limit(&self) -> bool {
        self.status == 429 || self.status == 400 && self.mentions(&["rate limit exceeded"])
    }

    fn is_quota_exhausted(&self) -> bool {
        // Gemini's quota for a model that the account's tier lacks.
        let has_zero_limit = (self.message.split("limit: 0").skip(1)).any(|after| {
            !(after.strip_prefix('.').unwrap_or(after)).starts_with(|c: char| c.is_ascii_digit())
        });
        self.status < 500 && (has_zero_limit || self.mentions(QUOTA_EXHAUSTED))
    }

    pub fn classify(&self, mask: &Mask<'_>) -> LlmError {
        let (status, retry_after) = (self.status, self.retry_after);
        let reason = mask.apply(&self.message);
        let is_transient = self.is_rate_limit() || matches!(status, 408 | 409 | 500..);
        match status {
            // The provider's own message shows part of the key.
            401 => LlmError::Rejected {
                status,
                reason: "the API key is missing or wrong".into(),
            },
            _ if self.has_code(CONTENT_FILTER) => LlmError::Refused { reason },
            _ if self.is_context_overflow() => LlmError::ContextOverflow { reason },
            _ if self.is_quota_exhausted() || !self.should_retry.unwrap_or(is_transient) => {
                LlmError::Rejected { status, reason }
            }
            _ if self.is_rate_limit() => LlmError::RateLimited { retry_after },
            _ => LlmError::Unavailable {
                reason: format!("status {status}: {reason}"),
                retry_after,
            },
        }
    }
}

/// The status of an error that arrived inside a stream.
fn infer_status(body: &Value, codes: &str) -> u16 {
    let numbers = ["code", "status", "status_code"].map(|name| {
        let number = body[name]
            .as_u64()
            .or_else(|| body[name].as_str()?.parse().ok());
        u16::try_from(number?).ok()
    });
    let by_name = [
        ("rate_limit", 429),
        ("too_many_requests", 429),
        ("resource_exhausted", 429),
        ("insufficient_quota", 429),
        ("authentication", 401),
        ("billing", 402),
        ("permission", 403),
        ("not_found", 404),
        ("invalid_", 400),
    ];
    let by_name = by_name.into_iter().find(|(name, _)| codes.contains(name));
    (numbers.into_iter().flatten())
        .find(|status| (400..600).contains(status))
        .or(by_name.map(|(_, status)| status))
        .unwrap_or(500)
}

fn extract_message(body: &Value) -> String {
    let mut parts = Vec::new();
    collect_messages(body, &mut parts);
    // OpenRouter passes on the error of the provider behind it.
    if let Some(raw) = body.pointer("/metadata/raw") {
        let parsed = raw
            .as_str()
            .and_then(|text| serde_json::from_str(text).ok());
        collect_messages(parsed.as_ref().unwrap_or(raw), &mut parts);
    }
    if parts.is_empty() {
        return "no reason was given".into();
    }
    parts.join(": ")
}

/// Leaves out the other fields: FastAPI's `input` quotes the request.
fn collect_messages(value: &Value, parts: &mut Vec<String>) {
    match value {
        Value::String(text) if !text.is_empty() => parts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_messages(item, parts)),
        Value::Object(fields) => {
            let names = ["loc", "error", "errors", "message", "msg", "detail"];
            for field in names.into_iter().filter_map(|name| fields.get(name)) {
                collect_messages(field, parts);
            }
        }
        _ => {}
    }
}
