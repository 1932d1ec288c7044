//! The handle that a workflow keeps among its services.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::choice::{self, EventChoices};
use super::contract::Contract;
use super::recording::{Player, Recorder};
use super::script::FnProvider;
use super::{Ask, Bundle, LlmError, Middleware, Options, Provider, Reply, Request};
use crate::machine::visitor::ModelEvents;
use crate::machine::{Choice, Io, Stored};

/// A language model, real or not. It is cheap to clone, and clones share their connections.
///
/// [`Endpoint`](super::Endpoint) makes one for a provider's API. [`Script`](super::Script),
/// [`from_fn`](Self::from_fn) and [`playback`](Self::playback) need no network.
#[derive(Clone)]
pub struct Model {
    pub(super) source: ReplySource,
    pub(super) recorders: Vec<Arc<Recorder>>,
    pub(super) max_repairs: usize,
    pub(super) options: Options,
    pub(super) keeps_transcripts: bool,
    pub(super) lists_sources_in_schema: bool,
}

#[derive(Clone)]
pub(super) enum ReplySource {
    Backend(Backend),
    /// The primary model, and its fallback.
    Fallback(Arc<[Model; 2]>),
    Middleware(Arc<dyn Middleware>, Arc<Model>),
}

/// Where a request ends, and its tokens are counted.
#[derive(Clone)]
pub(super) enum Backend {
    Provider(Arc<dyn Provider>),
    Recording(Arc<Player>),
}

impl Backend {
    pub fn provider_name(&self) -> &str {
        match self {
            Self::Provider(provider) => provider.provider_name(),
            Self::Recording(_) => "playback",
        }
    }

    pub fn model_name(&self) -> &str {
        match self {
            Self::Provider(provider) => provider.name(),
            Self::Recording(_) => "playback",
        }
    }
}

impl Model {
    /// A model whose replies come from `provider`.
    pub fn new(provider: impl Provider) -> Self {
        Self::from_source(ReplySource::Backend(Backend::Provider(Arc::new(provider))))
    }

    fn from_source(source: ReplySource) -> Self {
        Self {
            source,
            recorders: Vec::new(),
            max_repairs: 2,
            options: Options::new(),
            keeps_transcripts: false,
            lists_sources_in_schema: false,
        }
    }

    /// A fake model that answers by rule.
    ///
    /// ```
    /// use staterail::llm::{Model, Reply};
    ///
    /// let model = Model::from_fn("rules", |request| {
    ///     let ticket: String = request.part("ticket").unwrap_or_default();
    ///     Reply::json(serde_json::json!({ "urgent": ticket.contains("outage") }))
    /// });
    /// ```
    pub fn from_fn(name: &str, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::new(FnProvider {
            name: name.to_owned(),
            answer,
        })
    }

    /// A model that gives the replies which [`record`](Self::record) saved, each to the request
    /// that got it. Any other request fails with [`LlmError::Setup`].
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or is no recording.
    pub fn playback(path: impl AsRef<Path>) -> io::Result<Self> {
        let player = Player::open(path.as_ref())?;
        Ok(Self::from_source(ReplySource::Backend(Backend::Recording(
            Arc::new(player),
        ))))
    }

    /// Saves every reply to a new file. Of each request it saves only a digest.
    ///
    /// The reply of a call that has a secret is encrypted with the engine's secret key, and plays
    /// back only in an engine that has that key. Without a key, such a reply is not saved.
    ///
    /// # Errors
    ///
    /// If the file exists, or cannot be made.
    pub fn record(mut self, path: impl AsRef<Path>) -> io::Result<Self> {
        let recorder = Recorder::create(path.as_ref())?;
        self.recorders.push(Arc::new(recorder));
        Ok(self)
    }

    /// Sets how often a call sends an invalid reply back for repair. The default is 2.
    #[must_use]
    pub fn repairs(self, repairs: usize) -> Self {
        Self {
            max_repairs: repairs,
            ..self
        }
    }

    /// Limits each reply, reasoning included. The default is the provider's own limit, or for
    /// Anthropic, which needs one, 64,000.
    #[must_use]
    pub fn max_output_tokens(self, tokens: u32) -> Self {
        self.options(Options::new().max_output_tokens(tokens))
    }

    /// Sets options for every call. They override the options that were set before.
    #[must_use]
    pub fn options(mut self, options: Options) -> Self {
        self.options = options.with_defaults(&self.options);
        self
    }

    /// A model that sends a request to `fallback` if this one is rate-limited, is unavailable,
    /// rejects it or finds it too long. A refusal or a truncated reply is final.
    ///
    /// Each model keeps its own options and usage. If both fail, the effect is retried if either
    /// error is transient. Call it again for a longer chain.
    #[must_use]
    pub fn fallback(self, fallback: Self) -> Self {
        self.wrap(|primary| ReplySource::Fallback(Arc::new([primary, fallback])))
    }

    /// A model whose requests pass through `middleware` to this one. The middleware that is added
    /// last runs first.
    #[must_use]
    pub fn with_middleware(self, middleware: impl Middleware) -> Self {
        self.wrap(|inner| ReplySource::Middleware(Arc::new(middleware), Arc::new(inner)))
    }

    /// The new model inherits the settings that apply to a whole call.
    fn wrap(self, build_source: impl FnOnce(Self) -> ReplySource) -> Self {
        Self {
            max_repairs: self.max_repairs,
            lists_sources_in_schema: self.lists_sources_in_schema,
            ..Self::from_source(build_source(self))
        }
    }

    /// Keeps each call's raw prompt and replies in the run's history, as a secret.
    /// The engine needs a secret key for it.
    #[must_use]
    pub fn keep_transcripts(self) -> Self {
        Self {
            keeps_transcripts: true,
            ..self
        }
    }

    /// Lists each bundle's sources in the schema, so that constrained decoding can write only valid
    /// citations. Small models need that. Use it only with a server of your own: hosted providers
    /// rate-limit and retain each distinct schema.
    #[must_use]
    pub fn list_sources_in_schema(self) -> Self {
        Self {
            lists_sources_in_schema: true,
            ..self
        }
    }

    /// The model's name. That of a fallback chain is the name of its first model.
    #[must_use]
    pub fn name(&self) -> &str {
        match &self.source {
            ReplySource::Backend(backend) => backend.model_name(),
            ReplySource::Fallback(models) => models[0].name(),
            ReplySource::Middleware(_, inner) => inner.name(),
        }
    }

    /// Whether it or a model inside it records or plays back.
    pub(super) fn uses_recording(&self) -> bool {
        !self.recorders.is_empty()
            || match &self.source {
                ReplySource::Backend(backend) => matches!(backend, Backend::Recording(_)),
                ReplySource::Fallback(models) => models.iter().any(Self::uses_recording),
                ReplySource::Middleware(_, inner) => inner.uses_recording(),
            }
    }

    /// Asks for a `T`, from within the effect that was given `io`.
    ///
    /// Doc comments and `#[schemars(..)]` limits on `T` reach the model, and the limits are checked.
    /// A [`Citation`](crate::data::Citation) in it must name a source that is in the bundle.
    #[doc(alias = "generate")]
    pub fn ask<'a, T, S: ?Sized>(&'a self, io: &'a Io<S>, bundle: Bundle) -> Ask<'a, T, S>
    where
        T: JsonSchema + DeserializeOwned,
    {
        Ask::new(self, io, bundle, Ok(Contract::for_type()))
    }

    /// Asks for the run's next event, among the `#[on(model)]` events of its current state.
    ///
    /// Each event's doc comment and fields describe it to the model. No other event is offered,
    /// and none is accepted.
    pub fn choose<'a, W>(
        &'a self,
        io: &'a Io<W::Services>,
        bundle: Bundle,
    ) -> Ask<'a, Choice<W>, W::Services>
    where
        W: Stored + ModelEvents<EventChoices>,
    {
        let contract = choice::build_contract(&io.model_events());
        let no_event = || LlmError::setup("the run's state has no `#[on(model)]` event to choose");
        Ask::new(self, io, bundle, contract.ok_or_else(no_event))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.name())
    }
}
