//! The settings of a request that a model or a single call can choose.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How much a model reasons before it answers. A provider that lacks a level gets its nearest one,
/// and a model that lacks it rejects the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReasoningEffort {
    /// No reasoning.
    None,
    /// The least that is not none.
    Minimal,
    /// For simple tasks.
    Low,
    /// The default of many models.
    Medium,
    /// For hard tasks.
    High,
    /// Above `High`.
    #[serde(rename = "xhigh")]
    ExtraHigh,
    /// The most that the model has.
    Max,
}

/// Settings for [every call of a model](super::Model::options), or for one call. What a call does
/// not set comes from its model. Its `Debug` output shows no header and no extra body.
///
/// ```
/// use staterail::llm::{Options, ReasoningEffort};
///
/// let options = Options::new()
///     .reasoning_effort(ReasoningEffort::High)
///     .header("x-tenant", "acme")
///     .extra_body(serde_json::json!({ "service_tier": "flex" }));
/// ```
#[derive(Clone, Default, PartialEq)]
#[must_use]
#[non_exhaustive]
pub struct Options {
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// How much the model reasons.
    pub reasoning_effort: Option<ReasoningEffort>,
    /// Whether the request asks for prompt caching. `None` means that it does.
    pub prompt_caching: Option<bool>,
    /// HTTP headers. A later one replaces an earlier one of the same name.
    pub headers: Vec<(String, String)>,
    /// JSON merge patches for the request's body, to be applied in order.
    pub body_patches: Vec<Value>,
    /// A provider reads this from [`Request::max_output_tokens`](super::Request).
    pub(super) max_output_tokens: Option<u32>,
    pub(super) timeout: Option<Duration>,
}

impl Options {
    /// Options that set nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Limits the reply, reasoning included.
    pub fn max_output_tokens(mut self, tokens: u32) -> Self {
        self.max_output_tokens = Some(tokens);
        self
    }

    /// Sets the sampling temperature. Some reasoning models reject any but their own.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.temperature = Some(temperature);
        self
    }

    /// Sets how much the model reasons. The default is the model's own.
    pub fn reasoning_effort(mut self, effort: ReasoningEffort) -> Self {
        self.reasoning_effort = Some(effort);
        self
    }

    /// Sets whether Anthropic is asked to cache the prompt. The default is `true`. OpenAI and Gemini
    /// cache without being asked.
    pub fn prompt_caching(mut self, is_enabled: bool) -> Self {
        self.prompt_caching = Some(is_enabled);
        self
    }

    /// Fails a request that takes longer than `timeout` with
    /// [`LlmError::Unavailable`](super::LlmError), so that a fallback model gets its turn before
    /// the effect's own timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Adds an HTTP header. Its value is treated like a key: it is never stored or logged, and a
    /// [fallback](super::Model::fallback) model gets only the headers that were set on it.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Merges the object `patch` into the request's JSON body. Objects merge at every depth, and a
    /// null removes a field.
    pub fn extra_body(mut self, patch: Value) -> Self {
        self.body_patches.push(patch);
        self
    }

    /// Takes from `defaults` what `self` does not set.
    pub(super) fn with_defaults(self, defaults: &Self) -> Self {
        Self {
            temperature: self.temperature.or(defaults.temperature),
            reasoning_effort: self.reasoning_effort.or(defaults.reasoning_effort),
            prompt_caching: self.prompt_caching.or(defaults.prompt_caching),
            headers: [defaults.headers.clone(), self.headers].concat(),
            body_patches: [defaults.body_patches.clone(), self.body_patches].concat(),
            max_output_tokens: self.max_output_tokens.or(defaults.max_output_tokens),
            timeout: self.timeout.or(defaults.timeout),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("temperature", &self.temperature)
            .field("reasoning_effort", &self.reasoning_effort)
            .field("prompt_caching", &self.prompt_caching)
            .field("max_output_tokens", &self.max_output_tokens)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
