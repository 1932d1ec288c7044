//! Chooses the provider, its address and its key from a model's name and a URL.

use reqwest::Url;

use super::HttpProvider;
use super::api::Api;
use super::client::{build_http_client, is_loopback};
use super::dialect::Dialect;
use super::negotiation::Negotiator;
use crate::llm::{LlmError, Model, Options};

/// A hosted provider.
struct Host {
    api: Api,
    dialect: Dialect,
    /// Selects this provider, as in `openai::my-fine-tune`.
    namespace: &'static str,
    model_prefixes: &'static [&'static str],
    default_url: &'static str,
    /// The variable that the provider's SDKs read the base URL from.
    url_variable: &'static str,
    /// The path segment that those SDKs append to the variable's value.
    url_suffix: &'static str,
    key_variables: &'static [&'static str],
}

const OPENAI: Host = Host {
    api: Api::ChatCompletions,
    dialect: Dialect::OpenAi,
    namespace: "openai::",
    model_prefixes: &["gpt-", "chatgpt-", "ft:", "o1", "o3", "o4"],
    default_url: "https://api.openai.com/v1/",
    url_variable: "OPENAI_BASE_URL",
    url_suffix: "",
    key_variables: &["OPENAI_API_KEY"],
};

const HOSTS: [Host; 4] = [
    OPENAI,
    Host {
        api: Api::Responses,
        namespace: "openai-responses::",
        model_prefixes: &[],
        ..OPENAI
    },
    Host {
        api: Api::Anthropic,
        dialect: Dialect::Anthropic,
        namespace: "anthropic::",
        model_prefixes: &["claude-"],
        default_url: "https://api.anthropic.com/v1/",
        url_variable: "ANTHROPIC_BASE_URL",
        url_suffix: "/v1",
        key_variables: &["ANTHROPIC_API_KEY"],
    },
    Host {
        api: Api::Gemini,
        dialect: Dialect::Gemini,
        namespace: "gemini::",
        model_prefixes: &["gemini-"],
        default_url: "https://generativelanguage.googleapis.com/v1beta/",
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        url_suffix: "/v1beta",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    },
];

/// Words in the names of the OpenAI models that only the Responses API serves. For a model that is
/// missing here, the server's error causes the switch.
const RESPONSES_ONLY_WORDS: [&str; 9] = [
    "codex",
    "computer",
    "cyber",
    "daybreak",
    "healthcare",
    "law",
    "pro",
    "research",
    "rosalind",
];

/// Where a [`Model`] is served.
///
/// | name | base URL | API | key |
/// | --- | --- | --- | --- |
/// | `gpt-…` | none | OpenAI | `OPENAI_API_KEY` |
/// | `claude-…` | none | Anthropic | `ANTHROPIC_API_KEY` |
/// | `gemini-…` | none | Gemini | `GEMINI_API_KEY` or `GOOGLE_API_KEY` |
/// | `openai::…`, `openai-responses::…`, `anthropic::…`, `gemini::…` | optional | that provider | that provider's |
/// | any other use of a base URL | given | OpenAI-compatible | `LLM_API_KEY`, if set |
///
/// So a provider's key goes to another address only if the name asks for that provider, or its
/// variable names a gateway: `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL` or `GOOGLE_GEMINI_BASE_URL`.
///
/// ```
/// # use staterail::llm::Endpoint;
/// let local = Endpoint::new("qwen3").base_url("http://127.0.0.1:11434/v1").connect()?;
/// assert_eq!(local.name(), "qwen3");
/// # Ok::<(), staterail::llm::LlmError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    name: String,
    base_url: Option<String>,
    key: Option<String>,
    temperature: Option<f64>,
    detects_truncation: bool,
}

impl Endpoint {
    /// The endpoint of the model called `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            base_url: None,
            key: None,
            temperature: None,
            detects_truncation: true,
        }
    }

    /// Sends requests below `url`, which usually ends in `/v1`. It overrides the environment.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self {
            base_url: Some(url.into()),
            ..self
        }
    }

    /// Uses this API key, and none from the environment.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Sets the sampling temperature. Some reasoning models reject any but their own.
    pub fn temperature(self, temperature: f64) -> Self {
        Self {
            temperature: Some(temperature),
            ..self
        }
    }

    /// Sets whether a reply fails with [`LlmError::ContextOverflow`] when the server counts fewer
    /// input tokens than the prompt has. The default is `true`. Turn it off only for a gateway
    /// that compresses prompts on purpose, or reports wrong counts.
    pub fn detect_truncation(self, is_enabled: bool) -> Self {
        Self {
            detects_truncation: is_enabled,
            ..self
        }
    }

    /// Checks the settings and reads the key. Nothing is sent until the model is asked.
    ///
    /// # Errors
    ///
    /// [`LlmError::Setup`] for an unknown name, a bad URL or a missing key. Also if a provider's key,
    /// or one from the environment, would be sent over plain HTTP other than on loopback.
    pub fn connect(self) -> Result<Model, LlmError> {
        let (host, name) = self.find_host();
        let base_url = self.resolve_url(host)?;
        let key = self.find_key(host, &base_url)?;
        let (mut api, dialect) = host.map_or((Api::ChatCompletions, Dialect::Compatible), |host| {
            (host.api, host.dialect)
        });
        let mut words = name.split('-');
        if dialect == Dialect::OpenAi && words.any(|word| RESPONSES_ONLY_WORDS.contains(&word)) {
            api = Api::Responses;
        }
        let mut options = Options::new();
        options.temperature = self.temperature;
        let model = Model::new(HttpProvider {
            name: name.to_owned(),
            client: build_http_client(&base_url).map_err(LlmError::setup)?,
            base_url,
            key,
            dialect,
            detects_truncation: self.detects_truncation,
            negotiator: Negotiator::new(api, dialect),
        });
        Ok(model.options(options))
    }

    /// The hosted provider, if the name asks for one, and the model's name without a namespace.
    fn find_host(&self) -> (Option<&'static Host>, &str) {
        let name = self.name.as_str();
        let by_namespace = HOSTS
            .iter()
            .find_map(|host| Some((Some(host), name.strip_prefix(host.namespace)?)));
        by_namespace.unwrap_or_else(|| {
            let serves = |host: &&Host| host.model_prefixes.iter().any(|p| name.starts_with(p));
            let host = HOSTS.iter().find(serves);
            (host.filter(|_| self.base_url.is_none()), name)
        })
    }

    fn resolve_url(&self, host: Option<&Host>) -> Result<Url, LlmError> {
        match (&self.base_url, host) {
            (Some(url), _) => parse_url(url, "the base URL", ""),
            (None, Some(host)) => match read_variable(host.url_variable) {
                Some(url) => parse_url(&url, host.url_variable, host.url_suffix),
                None => parse_url(host.default_url, "the default URL", ""),
            },
            (None, None) => Err(LlmError::setup(format!(
                "no provider is known for `{}`: give its server's base URL, or start the name \
                 with `openai::`, `anthropic::` or `gemini::`",
                self.name
            ))),
        }
    }

    fn find_key(&self, host: Option<&Host>, url: &Url) -> Result<Option<String>, LlmError> {
        let variables = host.map_or(&["LLM_API_KEY"][..], |host| host.key_variables);
        let key = match &self.key {
            Some(key) => trim_to_option(key),
            None => variables.iter().find_map(|name| read_variable(name)),
        };
        let is_unencrypted = url.scheme() == "http" && !is_loopback(url);
        match &key {
            None if host.is_some() => Err(LlmError::setup(format!(
                "set {} to an API key",
                variables.join(" or ")
            ))),
            Some(key) if !key.bytes().all(|byte| byte.is_ascii_graphic()) => Err(LlmError::setup(
                "the API key holds a space or a character outside ASCII",
            )),
            Some(_) if is_unencrypted && host.is_some() => Err(LlmError::setup(
                "a provider's API key is not sent unencrypted: use an https URL",
            )),
            Some(_) if is_unencrypted && self.key.is_none() => Err(LlmError::setup(
                "LLM_API_KEY is not sent unencrypted: use an https URL, unset it, \
                 or pass the key to `Endpoint::key`",
            )),
            _ => Ok(key),
        }
    }
}

fn read_variable(name: &str) -> Option<String> {
    trim_to_option(&std::env::var(name).ok()?)
}

fn trim_to_option(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Returns `text` as a URL whose path ends in `suffix`, with no slash after it.
fn parse_url(text: &str, setting: &str, suffix: &str) -> Result<Url, LlmError> {
    let url = Url::parse(text).ok();
    let mut url = url
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            LlmError::setup(format!(
                "{setting} must look like `http://127.0.0.1:8080/v1`"
            ))
        })?;
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!(
        "{}{suffix}",
        path.strip_suffix(suffix).unwrap_or(path)
    ));
    Ok(url)
}
