//! Finds the form of request that a server accepts, and remembers it.
//!
//! Servers that share an API differ in the parameters that they take, and none can be asked which.
//! A rejected request is not billed, so the client tries the most capable form first.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use super::api::{Api, OutputFormat, RequestOptions};
use super::dialect::Dialect;
use super::error::ApiError;
use crate::llm::Request;
use crate::lock::lock;

/// The output limits that are tried in turn where one is required and the caller set none.
const DEFAULT_OUTPUT_LIMITS: [u32; 4] = [64_000, 32_000, 8192, 4096];

/// The most schemas whose output format is remembered.
const MAX_REMEMBERED_SCHEMAS: usize = 1024;

const FORMAT_KEYWORDS: &[&str] = &[
    "grammar",
    "guided",
    "json mode",
    "json_object",
    "output_config",
    "output_format",
    "response format",
    "response_format",
    "response_mime_type",
    "schema",
    "structured output",
    "structured_output",
    "text.format",
];

/// OpenAI's reasoning models call tools only through the Responses API.
const RESPONSES_API_KEYWORDS: &[&str] = &[
    "function tools with reasoning_effort",
    "not a chat model",
    "responses api",
    "v1/responses",
];

/// A signature becomes invalid when the account changes, or an earlier message is erased.
const SIGNATURE_KEYWORDS: &[&str] = &[
    "encrypted content",
    "encrypted_content",
    "reasoning_content",
    "redacted_thinking",
    "signature",
];

pub(super) struct Negotiator(Mutex<Accepted>);

/// What the server last accepted.
struct Accepted {
    options: RequestOptions,
    /// By the hash of the schema, since a server may reject one schema and take another.
    formats: HashMap<u64, OutputFormat>,
}

impl Negotiator {
    pub fn new(api: Api, dialect: Dialect) -> Self {
        let is_compatible = dialect == Dialect::Compatible;
        let options = RequestOptions {
            api,
            format: OutputFormat::Schema,
            uses_max_tokens: is_compatible,
            requests_usage: true,
            default_output_limit: DEFAULT_OUTPUT_LIMITS[0],
            has_switched_output_limit: false,
            has_tried_ollama_api: !is_compatible,
            accepts_cache_control: true,
            sends_signatures: true,
        };
        Self(Mutex::new(Accepted {
            options,
            formats: HashMap::new(),
        }))
    }

    /// `schema` is `None` if the dialect cannot express the contract.
    pub fn get_options(&self, request: &Request, schema: Option<&Value>) -> RequestOptions {
        let hash = hash_schema(schema);
        let accepted = lock(&self.0);
        let best = schema.map_or(OutputFormat::Json, |_| OutputFormat::Schema);
        let format = if request.has_contract() {
            accepted.formats.get(&hash).copied().unwrap_or(best)
        } else {
            OutputFormat::Text
        };
        RequestOptions {
            format,
            sends_signatures: true,
            ..accepted.options
        }
    }

    pub fn save_options(&self, request: &Request, schema: Option<&Value>, options: RequestOptions) {
        let hash = hash_schema(schema);
        let mut accepted = lock(&self.0);
        accepted.options = options;
        if request.has_contract()
            && options.format != OutputFormat::Schema
            && accepted.formats.len() < MAX_REMEMBERED_SCHEMAS
        {
            accepted.formats.insert(hash, options.format);
        }
    }
}

fn hash_schema(schema: Option<&Value>) -> u64 {
    schema.map_or(0, |schema| xxh3_64(schema.to_string().as_bytes()))
}

/// Each change goes one way, so the number of requests is bounded.
impl RequestOptions {
    /// Changes the option that `error` is about. Returns `false` if none can help.
    pub fn adapt_to_error(&mut self, error: &ApiError, request: &Request) -> bool {
        let is_chat = self.api == Api::ChatCompletions;
        if self.api == Api::Ollama && matches!(error.status(), 300..=399 | 401 | 403..=405 | 501) {
            // A proxy passes only the compatible route.
            self.api = Api::ChatCompletions;
        } else if !error.may_concern_parameters() {
            return false;
        } else if is_chat && error.mentions(RESPONSES_API_KEYWORDS) {
            self.api = Api::Responses;
        } else if is_chat
            && request.max_output_tokens.is_some()
            && !self.has_switched_output_limit
            && error.mentions(&["max_completion_tokens"])
        {
            self.uses_max_tokens = !self.uses_max_tokens;
            self.has_switched_output_limit = true;
        } else if is_chat
            && self.requests_usage
            && error.mentions(&["stream_options", "include_usage"])
        {
            self.requests_usage = false;
        } else if self.api == Api::Anthropic
            && request.max_output_tokens.is_none()
            && error.mentions(&["max_tokens"])
            && let Some(&limit) =
                (DEFAULT_OUTPUT_LIMITS.iter()).find(|&&limit| limit < self.default_output_limit)
        {
            self.default_output_limit = limit;
        } else if self.api == Api::Anthropic
            && self.accepts_cache_control
            && error.mentions(&["cache_control"])
        {
            self.accepts_cache_control = false;
        } else if self.sends_signatures
            && !request.has_contract()
            && error.mentions(SIGNATURE_KEYWORDS)
        {
            self.sends_signatures = false;
        } else if request.has_contract() && self.is_format_rejected(error) {
            self.format = match self.format {
                OutputFormat::Schema => OutputFormat::Json,
                OutputFormat::Json if self.api.has_json_mode() => OutputFormat::Text,
                OutputFormat::Json | OutputFormat::Text => return false,
            };
        } else {
            return false;
        }
        true
    }

    fn is_format_rejected(&self, error: &ApiError) -> bool {
        // Gemini does not say why it rejects a schema that is too complex.
        error.mentions(FORMAT_KEYWORDS)
            || self.api == Api::Gemini && error.mentions(&["contains an invalid argument"])
    }

    pub fn can_use_ollama_api(&self) -> bool {
        !self.has_tried_ollama_api && self.api == Api::ChatCompletions
    }

    pub fn use_ollama_api(&mut self) {
        if self.can_use_ollama_api() {
            (self.api, self.has_tried_ollama_api) = (Api::Ollama, true);
        }
    }
}
