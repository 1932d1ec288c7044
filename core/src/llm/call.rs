//! The path of every request: through a model's middleware and fallbacks, to a provider.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde_json::json;
use tracing::Instrument;

use super::delta_stream::{DeltaStream, StreamContent};
use super::model::{Backend, ReplySource};
use super::recording::RecordingKey;
use super::usage::UsageTracker;
use super::{LlmError, Model, Next, OnEvent, Options, Reply, Request, StreamEvent, telemetry};
use crate::lock::lock;
use crate::machine::{Advice, Io, ModelUsage, Retryable, Usage};

/// One `ask`, `choose` or `chat`. It may take several requests.
pub(super) struct Call {
    io: Io,
    pub stream: DeltaStream,
    /// The system prompt with the validator's schema, which lists the citable sources. If it is
    /// set, a recording identifies a request by it.
    pub recorded_instructions: Option<String>,
    /// Receives the text of the current request, even if the stream withholds it.
    pub partial_text: Option<Arc<Mutex<String>>>,
    /// Of the last request that reached a provider.
    last_usage: Mutex<Option<ModelUsage>>,
}

impl Call {
    /// The same attempt without its services, so that this module is compiled once.
    pub fn erase_services<S: ?Sized>(io: &Io<S>) -> Io {
        Io::new(Arc::new(()), Arc::clone(&io.host))
    }

    pub fn begin(io: Io, content: StreamContent) -> Self {
        Self {
            stream: DeltaStream::begin(io.clone(), content),
            io,
            recorded_instructions: None,
            partial_text: None,
            last_usage: Mutex::default(),
        }
    }

    pub async fn send(&self, model: &Model, request: &Request) -> Reply {
        let reply = self.dispatch(model, request, true).await;
        if let Ok(text) = &reply.text {
            self.stream.complete_text(text);
        }
        reply
    }

    /// Sends `request` to `model`, which may be a part of the model that was called.
    pub fn dispatch<'a>(
        &'a self,
        model: &'a Model,
        request: &'a Request,
        is_streamed: bool,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let mut request = Cow::Borrowed(request);
            if model.options != Options::default() {
                request.to_mut().apply_default_options(&model.options);
            }
            let request = &*request;
            lock(&self.last_usage).take();
            let mut reply = match &model.source {
                ReplySource::Backend(backend) => {
                    self.send_to_backend(backend, request, is_streamed).await
                }
                ReplySource::Fallback(models) => {
                    self.send_with_fallback(models, request, is_streamed).await
                }
                ReplySource::Middleware(middleware, inner) => {
                    let next = Next {
                        call: self,
                        model: inner,
                        is_streamed,
                    };
                    middleware.handle(request.clone(), next).await
                }
            };
            self.record(model, request, &mut reply);
            reply
        })
    }

    /// Makes one request, with its usage reserved and counted, in a span of its own.
    async fn send_to_backend(
        &self,
        backend: &Backend,
        request: &Request,
        is_streamed: bool,
    ) -> Reply {
        let (provider_name, model_name) = (backend.provider_name(), backend.model_name());
        self.stream.retract();
        let partial_text = self.partial_text.as_deref();
        if let Some(text) = partial_text {
            lock(text).clear();
        }
        let tracker = UsageTracker::start(&self.io, model_name, request).await;
        let span = telemetry::open_request_span(provider_name, model_name, request);
        let on_event = |event: StreamEvent<'_>| {
            tracker.handle_event(event);
            if is_streamed && let (StreamEvent::Text(chunk), Some(text)) = (event, partial_text) {
                lock(text).push_str(chunk);
            }
            match event {
                StreamEvent::Text(text) if is_streamed => self.stream.push_text(text),
                StreamEvent::Reasoning(text) if is_streamed => self.stream.push_reasoning(text),
                _ => {}
            }
        };
        let reply = (self.fetch_reply(backend, request, &on_event))
            .instrument(span.clone())
            .await;
        let usage = tracker.finish(&reply).await;
        telemetry::record_reply(&span, &reply, &usage);
        *lock(&self.last_usage) = Some(usage);
        reply
    }

    async fn fetch_reply(
        &self,
        backend: &Backend,
        request: &Request,
        on_event: OnEvent<'_>,
    ) -> Reply {
        match (backend, request.options.timeout) {
            (Backend::Recording(player), _) => {
                player.play(&self.build_recording_key(request), on_event)
            }
            (Backend::Provider(provider), None) => provider.stream(request, on_event).await,
            (Backend::Provider(provider), Some(timeout)) => {
                let reply = tokio::time::timeout(timeout, provider.stream(request, on_event)).await;
                reply.unwrap_or_else(|_| {
                    // The server may be working on it, so it is counted.
                    on_event(StreamEvent::Accepted);
                    LlmError::unavailable(format!("the request took over {timeout:?}")).into()
                })
            }
        }
    }

    async fn send_with_fallback(
        &self,
        [primary, fallback]: &[Model; 2],
        request: &Request,
        is_streamed: bool,
    ) -> Reply {
        let first = self.dispatch(primary, request, is_streamed).await;
        let Some(error) = (first.text.as_ref().err()).filter(|error| error.allows_fallback())
        else {
            return first;
        };
        let note = format!("{}, after {}", fallback.name(), error.kind_name());
        self.io.note("fallback", note);
        // A header may be a credential of the primary's provider.
        let mut request = request.clone();
        request.options.headers.clear();
        let second = self.dispatch(fallback, &request, is_streamed).await;
        match &second.text {
            // The effect is retried if either model may recover.
            Err(last) if last.allows_fallback() && !is_transient(last) && is_transient(error) => {
                first
            }
            _ => second,
        }
    }

    fn record(&self, model: &Model, request: &Request, reply: &mut Reply) {
        for recorder in &model.recorders {
            let usage = (lock(&self.last_usage).clone())
                .unwrap_or_else(|| ModelUsage::new(model.name(), Usage::default()));
            if let Err(error) = recorder.record(&self.build_recording_key(request), reply, &usage) {
                reply.text = Err(LlmError::setup(format!("cannot record the reply: {error}")));
            }
        }
        if model.keeps_transcripts {
            let transcript = json!({ "request": request, "reply": reply });
            self.io.note_secret("transcript", transcript.to_string());
        }
    }

    fn build_recording_key<'a>(&self, request: &'a Request) -> RecordingKey<'a> {
        let instructions = self.recorded_instructions.as_ref();
        RecordingKey::new(
            request,
            instructions.unwrap_or(&request.instructions),
            self.io.loader(),
        )
    }
}

fn is_transient(error: &LlmError) -> bool {
    !matches!(error.advice(), Advice::GiveUp)
}
