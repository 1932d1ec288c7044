//! Models behind an HTTP API. Nothing here logs: a provider's error can quote the prompt and the key.

mod api;
pub(super) mod client;
mod customization;
mod dialect;
mod endpoint;
mod error;
mod finish_reason;
mod framing;
mod mask;
mod negotiation;
mod response;
mod retry_after;
mod think_tag;
mod token_counts;
mod truncation;

use async_trait::async_trait;
use reqwest::{Client, Url};
use serde_json::Value;

use self::api::{Api, RequestSpec};
use self::client::describe_root_cause;
use self::dialect::Dialect;
pub use self::endpoint::Endpoint;
use self::error::ApiError;
use self::framing::FrameDecoder;
use self::mask::Mask;
use self::negotiation::Negotiator;
use self::response::{Failure, Response};
use super::{LlmError, Media, Message, OnEvent, OnText, Provider, Reply, Request, StreamEvent};

/// The most bytes that are read of an error's body.
const MAX_ERROR_BYTES: usize = 1 << 20;

/// A prompt of at most this many tokens fits the smallest context window that Ollama chooses.
const MIN_OLLAMA_WINDOW: u64 = 1024;

struct HttpProvider {
    name: String,
    client: Client,
    base_url: Url,
    key: Option<String>,
    dialect: Dialect,
    detects_truncation: bool,
    negotiator: Negotiator,
}

#[async_trait]
impl Provider for HttpProvider {
    fn name(&self) -> &str {
        &self.name
    }

    fn provider_name(&self) -> &str {
        match self.dialect {
            // The conventions name a compatible server by the API that the client speaks.
            Dialect::OpenAi | Dialect::Compatible => "openai",
            Dialect::Anthropic => "anthropic",
            Dialect::Gemini => "gcp.gemini",
        }
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        let on_event = |event: StreamEvent<'_>| {
            if let StreamEvent::Text(text) = event {
                on_text(text);
            }
        };
        self.stream(request, &on_event).await
    }

    /// Sends the request again only in another form, after the server refused the last one.
    async fn stream(&self, request: &Request, on_event: OnEvent<'_>) -> Reply {
        let headers = match customization::validate_options(&request.options) {
            Ok(headers) => headers,
            Err(error) => return error.into(),
        };
        let messages = request.to_messages();
        let has_pdf = messages.iter().flat_map(Message::media).any(Media::is_pdf);
        let schema = dialect::translate_schema(&request.schema, self.dialect);
        let mut options = self.negotiator.get_options(request, schema.as_ref());
        let mut discarded_tokens = 0;
        loop {
            if has_pdf && options.api == Api::Ollama {
                let reason = "Ollama does not read PDFs".to_owned();
                return LlmError::Rejected {
                    status: 400,
                    reason,
                }
                .into();
            }
            let spec = RequestSpec {
                model: &self.name,
                request,
                schema: schema.as_ref(),
                messages: &messages,
                headers: &headers,
                dialect: self.dialect,
                signature_scope: options.api.compute_signature_scope(&self.name, request),
                options,
            };
            let mut response = Response::new(
                &self.name,
                spec.signature_scope.as_deref(),
                discarded_tokens,
                on_event,
            );
            let result = self.send_request(&spec, &mut response).await;
            match &result {
                Err(Failure::Api(error)) if !response.has_output() => {
                    if options.adapt_to_error(error, request) {
                        continue;
                    }
                }
                Err(Failure::OllamaDetected) => {
                    discarded_tokens = request.estimate_max_input_tokens();
                    options.use_ollama_api();
                    continue;
                }
                _ => {}
            }
            if result.is_ok() {
                if response.is_from_ollama {
                    options.use_ollama_api();
                }
                self.negotiator
                    .save_options(request, schema.as_ref(), options);
            }
            return self.build_reply(request, response, result);
        }
    }
}

impl HttpProvider {
    async fn send_request(
        &self,
        spec: &RequestSpec<'_>,
        response: &mut Response<'_>,
    ) -> Result<(), Failure> {
        let api = spec.options.api;
        let request = api.build_request(&self.client, &self.base_url, self.key.as_deref(), spec);
        let mut http_response = request.send().await.map_err(|error| {
            if !error.is_connect() && !error.is_builder() {
                response.mark_accepted();
            }
            Failure::Transport(describe_root_cause(&error))
        })?;
        if !http_response.status().is_success() {
            let error = read_error(http_response).await;
            if error.may_be_billed() {
                response.mark_accepted();
            }
            return Err(Failure::Api(error.into()));
        }
        let content_type = http_response.headers().get("content-type");
        if api == Api::Ollama
            && content_type.is_some_and(|name| name.as_bytes().starts_with(b"text/"))
        {
            // A proxy that answers every path.
            return Err(Failure::Api(ApiError::for_missing_route().into()));
        }
        let result = read_stream(&mut http_response, spec, response).await;
        if !matches!(result, Err(Failure::Api(_))) {
            response.mark_accepted();
        }
        result
    }

    fn build_reply(
        &self,
        request: &Request,
        response: Response<'_>,
        result: Result<(), Failure>,
    ) -> Reply {
        let query = self.base_url.query().unwrap_or_default().split('&');
        let query_values = query.filter_map(|pair| pair.split('=').next_back());
        let credentials = (self.key.as_deref().into_iter())
            .chain(self.base_url.password())
            .chain(query_values)
            .chain(
                request
                    .options
                    .headers
                    .iter()
                    .map(|(_, value)| value.as_str()),
            );
        let overflow =
            truncation::detect_truncation(request, &response).filter(|_| self.detects_truncation);
        let mut reply = response.into_reply(result, &Mask::new(request, credentials));
        if let Some(overflow) = overflow
            && matches!(reply.text, Ok(_) | Err(LlmError::Truncated))
        {
            reply.text = Err(overflow);
        }
        reply
    }
}

async fn read_stream(
    http_response: &mut reqwest::Response,
    spec: &RequestSpec<'_>,
    response: &mut Response<'_>,
) -> Result<(), Failure> {
    let mut decoder = FrameDecoder::new();
    loop {
        let chunk = match http_response.chunk().await {
            Ok(chunk) => chunk,
            Err(_) if response.has_finish_reason() => return Ok(()),
            Err(error) => return Err(Failure::Transport(describe_root_cause(&error))),
        };
        let is_last = chunk.is_none();
        for frame in decoder.decode(chunk) {
            read_frame(frame?, spec, response)?;
            if response.is_closed {
                return Ok(());
            }
        }
        if is_last {
            return Ok(());
        }
    }
}

fn read_frame(
    frame: Value,
    spec: &RequestSpec<'_>,
    response: &mut Response<'_>,
) -> Result<(), Failure> {
    if frame["system_fingerprint"] == "fp_ollama" && !response.is_from_ollama {
        response.is_from_ollama = true;
        // This route truncates a long prompt, and Ollama's own can be told not to.
        if spec.options.can_use_ollama_api()
            && !response.has_output()
            && spec.request.estimate_max_input_tokens() > MIN_OLLAMA_WINDOW
        {
            return Err(Failure::OllamaDetected);
        }
    }
    spec.options.api.read_frame(&frame, response);
    if let Some(error) = ApiError::from_frame(&frame) {
        return Err(Failure::Api(error.into()));
    }
    response.mark_accepted();
    response.check_size()
}

async fn read_error(mut response: reqwest::Response) -> ApiError {
    let mut body = Vec::new();
    while body.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    ApiError::from_response(response.status().as_u16(), response.headers(), &body)
}
