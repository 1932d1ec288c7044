//! Sends events without a typed handle.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::duplicates::match_stored_event;
use super::engine::Engine;
use super::receipt::{Held, Receipt};
use super::removal::release_id;
use super::start::{encode_json_start, encode_start};
use crate::engine::definition::input::EncodedInput;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::history::RequestMetadata;
use crate::engine::format::ids::{parse_new_run_id, parse_run_id, validate_name};
use crate::engine::format::token::Token;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::runtime::environment::BoxFuture;
use crate::engine::transaction::command::{EventRequest, SendOutcome, StartRequest};
use crate::engine::transaction::id_reuse::IdReuse;
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::workflow::event_name;
use crate::machine::{Answer, EventOf, StartState, Stored};
use crate::store::RunId;

/// The target of an event: a [`Token`], or [`any_visit`] of a run.
#[derive(Clone, Debug)]
#[doc(alias = "EventTarget")]
pub struct Address {
    run_id: RunId,
    token: Option<Token>,
}

/// Addresses a run in whatever states it is now, in all its regions.
///
/// Use it for an event that means the same at any time, such as `cancel`. An approval belongs to
/// what was shown, so send it to a [`Token`].
pub fn any_visit(run: impl AsRef<str>) -> Address {
    Address {
        run_id: run.as_ref().into(),
        token: None,
    }
}

impl Address {
    /// Adds the token and `options` to `request`, and returns it with the ID of its run.
    pub(super) fn complete_request(
        self,
        context: &EngineContext,
        request: EventRequest,
        options: SendOptions,
    ) -> Result<(RunId, EventRequest), Error> {
        let request = EventRequest {
            token: self.token,
            seen_seq: options.seen_seq,
            sender: options.into_metadata(context)?,
            ..request
        };
        Ok((parse_run_id(&self.run_id)?, request))
    }
}

impl From<Token> for Address {
    fn from(token: Token) -> Self {
        Self {
            run_id: token.run_id().into(),
            token: Some(token),
        }
    }
}

impl From<&Token> for Address {
    fn from(token: &Token) -> Self {
        token.clone().into()
    }
}

/// What a caller may add to an event or an operator's command.
#[derive(Default)]
pub(crate) struct SendOptions {
    pub dedup_key: Option<String>,
    pub sender_name: Option<String>,
    pub seen_seq: Option<u64>,
}

impl SendOptions {
    pub fn from_sender(sender_name: Option<String>) -> Self {
        Self {
            sender_name,
            ..Self::default()
        }
    }

    pub fn into_metadata(self, context: &EngineContext) -> Result<RequestMetadata, Error> {
        for (what, text) in [
            ("the key", &self.dedup_key),
            ("the sender's name", &self.sender_name),
        ] {
            text.as_deref()
                .map_or(Ok(()), |text| validate_name(what, text))?;
        }
        Ok(RequestMetadata {
            name: self.sender_name,
            dedup_key: self.dedup_key,
            nonce: context.rng.generate_nonce(),
        })
    }
}

pub(crate) fn encode_event<W: Stored>(
    context: &EngineContext,
    event: &W::Event,
) -> Result<EventRequest, Error> {
    let input = catch_user_panic(|| Ok(EncodedInput::new(event, &context.keys)?))?;
    Ok(EventRequest::new(
        event_name::<W>(event),
        input,
        context.workflows.resolve_version::<W>()?,
    ))
}

/// Makes `request` create the run `id` if it does not exist.
pub(super) fn attach_start(
    request: EventRequest,
    id: &str,
    start: StartRequest,
) -> Result<EventRequest, Error> {
    parse_new_run_id(id)?;
    let start = Some(Box::new(start));
    Ok(EventRequest { start, ..request })
}

/// Encodes an event with the version that `start` creates.
fn encode_json_first_event(
    context: &EngineContext,
    start: &StartRequest,
    name: &str,
    fields: &Value,
) -> Result<EventRequest, Error> {
    let definition = &start.definition;
    let row = definition.find_event(name).ok_or_else(|| {
        let events = definition.table.events.iter();
        Error::UnknownName {
            what: "event",
            name: name.to_owned(),
            known: events.map(|event| event.name.into()).collect(),
        }
    })?;
    let input = definition.encode_json_event(row, fields, &context.keys)?;
    Ok(EventRequest::new(
        row.name,
        input,
        definition.version.clone(),
    ))
}

/// Encodes an event with the run's own version, or else with the newest one that has the event.
async fn encode_json_event(
    context: &EngineContext,
    run_id: &str,
    name: &str,
    fields: &Value,
) -> Result<EventRequest, Error> {
    let run = context.reader.find_run(run_id).await?;
    let versions = context
        .workflows
        .list_versions(&run.metadata.version.workflow);
    let mut candidates = run
        .definition
        .iter()
        .chain(versions.filter(|_| run.definition.is_none()));
    let Some((definition, row)) =
        candidates.find_map(|definition| Some((definition, definition.find_event(name)?)))
    else {
        let (table, leaves) = (
            run.require_definition()?.table,
            run.read_snapshot()?.leaves(),
        );
        return Err(Error::UnknownEvent {
            event: name.escape_debug().to_string(),
            accepted: table
                .accepted(&leaves)
                .map(|event| table.events[event].name.into())
                .collect(),
        });
    };
    let input = definition.encode_json_event(row, fields, &context.keys)?;
    Ok(EventRequest::new(
        row.name,
        input,
        definition.version.clone(),
    ))
}

/// Completes `request` with its address and options, and sends it.
pub(crate) async fn send_event(
    context: &Arc<EngineContext>,
    address: Address,
    request: EventRequest,
    options: SendOptions,
) -> Result<SendOutcome, Error> {
    let (run_id, request) = address.complete_request(context, request, options)?;
    send_complete_request(context, run_id, request).await
}

async fn send_complete_request(
    context: &Arc<EngineContext>,
    run_id: RunId,
    request: EventRequest,
) -> Result<SendOutcome, Error> {
    let start = request.start.as_deref();
    if let Some(start) = start.filter(|start| start.options.id_reuse != IdReuse::Never) {
        // The first try recognizes a repeat of an event that the ended run took.
        match send_deduplicated(context, run_id.clone(), request.clone()).await {
            Err(Error::Ended { .. } | Error::Refused(_) | Error::RefusedLater { .. }) => {}
            result => return result,
        }
        Box::pin(release_id(context, &run_id, start, Some(&request))).await?;
    }
    send_deduplicated(context, run_id, request).await
}

async fn send_deduplicated(
    context: &Arc<EngineContext>,
    run_id: RunId,
    request: EventRequest,
) -> Result<SendOutcome, Error> {
    let keyed_copy = request.sender.dedup_key.is_some().then(|| request.clone());
    let result = send_request(context, &run_id, request).await;
    if let (Err(Error::KeyReused { key }), Some(mut request)) = (&result, keyed_copy)
        && match_stored_event(context, &run_id, key, &mut request).await?
    {
        return send_request(context, &run_id, request).await;
    }
    result
}

/// An event that is ready to be sent. Await it to send it.
#[must_use = "an event is sent only when this is awaited"]
#[doc(alias = "SendEvent")]
pub struct Dispatch {
    context: Arc<EngineContext>,
    address: Address,
    event: UnsentEvent,
    options: SendOptions,
}

enum UnsentEvent {
    Typed(Box<Result<EventRequest, Error>>),
    Json { name: String, fields: Value },
}

impl Dispatch {
    pub(crate) fn from_request(
        context: Arc<EngineContext>,
        address: Address,
        request: Result<EventRequest, Error>,
    ) -> Self {
        Self {
            context,
            address,
            event: UnsentEvent::Typed(Box::new(request)),
            options: SendOptions::default(),
        }
    }

    pub(super) fn run_id(&self) -> &str {
        &self.address.run_id
    }

    /// Sets the deduplication key: a repeat with it gets the first answer, and takes no step.
    #[doc(alias = "dedup_key")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.options.dedup_key = Some(key.into());
        self
    }

    /// Records who sent it in the run's history.
    pub fn by(mut self, sender: impl Into<String>) -> Self {
        self.options.sender_name = Some(sender.into());
        self
    }

    /// Makes it fail with [`Error::Stale`] if the run has changed in any way after `step`, which is
    /// that of the [view](crate::engine::RunView::step) or [receipt](Receipt::step) that the sender
    /// saw. The check is part of the event's transaction.
    pub fn at_step(mut self, step: u64) -> Self {
        self.options.seen_seq = Some(step);
        self
    }

    /// Sets the options of the start in [`Engine::start_or_send`]. With an
    /// [ID reuse policy](StartOptions::id_reuse), an event for a run that has ended starts a new one.
    ///
    /// On an event that starts no run, the call fails with [`Error::Invalid`].
    pub fn start_options(mut self, options: StartOptions) -> Self {
        let start = match &mut self.event {
            UnsentEvent::Typed(request) => match &mut **request {
                Ok(request) => request.start.as_deref_mut(),
                Err(_) => return self,
            },
            UnsentEvent::Json { .. } => None,
        };
        if let Some(start) = start {
            start.options = options;
        } else {
            let error = Error::invalid("`start_options`", "applies only to `start_or_send`");
            self.event = UnsentEvent::Typed(Box::new(Err(error)));
        }
        self
    }

    pub(super) async fn into_request(
        self,
    ) -> Result<(Arc<EngineContext>, RunId, EventRequest), Error> {
        let request = match self.event {
            UnsentEvent::Typed(request) => (*request)?,
            UnsentEvent::Json { name, fields } => {
                encode_json_event(&self.context, &self.address.run_id, &name, &fields).await?
            }
        };
        let (run_id, request) =
            self.address
                .complete_request(&self.context, request, self.options)?;
        Ok((self.context, run_id, request))
    }
}

impl IntoFuture for Dispatch {
    type Output = Result<Answer<Receipt, Held>, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (context, run_id, request) = self.into_request().await?;
            Ok(
                match send_complete_request(&context, run_id.clone(), request).await? {
                    SendOutcome::Applied(result) => Answer::Applied(Receipt::new(&run_id, &result)),
                    SendOutcome::Held {
                        run_number,
                        dedup_key,
                    } => Answer::Held(Held::new(&context, run_id, Some(run_number), dedup_key)),
                },
            )
        })
    }
}

impl fmt::Debug for Dispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dispatch")
            .field("to", &self.address)
            .finish_non_exhaustive()
    }
}

impl Engine {
    /// Sends an event to a [`Token`], or to [`any_visit`] of a run.
    ///
    /// The answer is [`Answer::Held`] if a state defers the event, if an effect's outcome has to come
    /// first, or if only another build can compute the step.
    ///
    /// ```
    /// # use staterail::{Answer, Engine, Error, EventOf, Stored, Token};
    /// async fn send_from_link<W, E>(engine: &Engine, token: Token, event: E) -> Result<u64, Error>
    /// where
    ///     W: Stored<Event = E>,
    ///     E: EventOf<W>,
    /// {
    ///     let receipt = match engine.send(token, event).key("request-9").by("ada").await? {
    ///         Answer::Applied(receipt) => receipt,
    ///         Answer::Held(held) => held.answer().await?,
    ///     };
    ///     Ok(receipt.step)
    /// }
    /// ```
    #[doc(alias("signal", "update"))]
    pub fn send<W, E>(&self, to: impl Into<Address>, event: E) -> Dispatch
    where
        W: Stored<Event = E>,
        E: EventOf<W>,
    {
        let request = encode_event::<W>(&self.context, &event);
        Dispatch::from_request(self.context.clone(), to.into(), request)
    }

    /// Sends an event to [`any_visit`] of the run `id`, and first starts that run if there is none.
    ///
    /// The start and the event are one commit, so if the event is refused no run is created. If the
    /// run exists, `context` and `state` are ignored. If it has ended, the event is refused, unless
    /// [`Dispatch::start_options`] lets a new run take its ID.
    ///
    /// ```
    /// # use staterail::{Engine, Error, StartState, Stored};
    /// async fn credit_account<W: Stored<Context = u64>>(
    ///     engine: &Engine,
    ///     initial_state: impl StartState<W>,
    ///     credit: W::Event,
    /// ) -> Result<(), Error> {
    ///     engine.start_or_send::<W>("account-7", 0, initial_state, credit).key("payment-1").await?;
    ///     Ok(())
    /// }
    /// ```
    #[doc(alias = "signal_with_start")]
    pub fn start_or_send<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
        event: W::Event,
    ) -> Dispatch {
        let (id, engine) = (id.as_ref(), &self.context);
        let request = encode_start::<W>(engine, context, state.into_start(), StartOptions::new())
            .and_then(|start| attach_start(encode_event::<W>(engine, &event)?, id, start));
        Dispatch::from_request(engine.clone(), any_visit(id), request)
    }

    /// Like [`start_or_send`](Self::start_or_send), with the arguments of
    /// [`start_json`](Self::start_json) and [`send_json`](Self::send_json).
    pub fn start_or_send_json(
        &self,
        workflow: &str,
        id: &str,
        context: &Value,
        state: &Value,
        event: &str,
        fields: &Value,
    ) -> Dispatch {
        let engine = &self.context;
        let start = encode_json_start(engine, workflow, context, state, StartOptions::new());
        let request = start.and_then(|start| {
            attach_start(
                encode_json_first_event(engine, &start, event, fields)?,
                id,
                start,
            )
        });
        Dispatch::from_request(engine.clone(), any_visit(id), request)
    }

    /// Like [`send`](Self::send), given the event's name and an object of its fields.
    ///
    /// ```
    /// # use staterail::{Engine, Error, any_visit};
    /// async fn cancel_order(engine: &Engine) -> Result<(), Error> {
    ///     let fields = serde_json::json!({ "reason": "duplicate" });
    ///     engine.send_json(any_visit("order-7"), "cancel", fields).await?;
    ///     Ok(())
    /// }
    /// ```
    pub fn send_json(
        &self,
        to: impl Into<Address>,
        event: impl Into<String>,
        fields: Value,
    ) -> Dispatch {
        let name = event.into();
        Dispatch {
            context: self.context.clone(),
            address: to.into(),
            event: UnsentEvent::Json { name, fields },
            options: SendOptions::default(),
        }
    }
}
