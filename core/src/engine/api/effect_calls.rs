//! An effect's calls to other runs.

use std::fmt;
use std::sync::Arc;

use super::receipt::Receipt;
use super::send::{Address, Dispatch, attach_start, encode_event};
use super::start::{encode_start, start_run};
use crate::engine::error::Error;
use crate::engine::format::ids::validate_name;
use crate::engine::format::token::Token;
use crate::engine::runtime::attempt::Attempt;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::environment::BoxFuture;
use crate::engine::transaction::command::EventRequest;
use crate::engine::transaction::id_reuse::IdReuse;
use crate::engine::transaction::start_options::StartOptions;
use crate::machine::io::Host;
use crate::machine::{Answer, EventOf, Io, StartState, Stored};

/// An event that an effect is about to send. Await it to send it.
///
/// The answer is [`Answer::Held`] if the event is stored and the run cannot take it yet. An effect
/// cannot wait for a held event, because the target may be waiting for that effect's outcome.
#[must_use = "an event is sent only when this is awaited"]
pub struct EffectDispatch(Result<Box<UnsentCall>, Error>);

struct UnsentCall {
    dispatch: Dispatch,
    attempt: Arc<Attempt>,
    key: CallKey,
}

/// Distinguishes the events that one effect sends to one run.
enum CallKey {
    /// The event's name. The deduplication key also counts the attempt's earlier events of this name.
    Counted(String),
    Explicit(String),
}

impl EffectDispatch {
    /// Identifies the event among those that this effect sends to the same run, in place of their
    /// order. Use it if attempts differ in what they send, as when one resumes from a heartbeat.
    #[doc(alias = "dedup_key")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        if let Ok(call) = &mut self.0 {
            call.key = CallKey::Explicit(key.into());
        }
        self
    }

    /// See [`Dispatch::start_options`].
    pub fn start_options(self, options: StartOptions) -> Self {
        Self(self.0.map(|mut call| {
            call.dispatch = call.dispatch.start_options(options);
            call
        }))
    }
}

impl UnsentCall {
    fn into_dispatch(self) -> Dispatch {
        let (attempt, mut dispatch) = (self.attempt, self.dispatch);
        let dedup_key = match self.key {
            CallKey::Explicit(key) => format!("{}/key/{key}", attempt.key()),
            CallKey::Counted(event_name) => {
                let index = attempt.sends.count_send(dispatch.run_id(), &event_name);
                format!("{}/{event_name}/{index}", attempt.key())
            }
        };
        // The ID of a deeply nested child run is too long for a sender's name.
        if validate_name("the sender's name", attempt.run_id()).is_ok() {
            dispatch = dispatch.by(attempt.run_id());
        }
        dispatch.key(dedup_key)
    }
}

impl IntoFuture for EffectDispatch {
    type Output = Result<Answer<Receipt, ()>, Error>;
    type IntoFuture = BoxFuture<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let dispatch = self.0.map(|call| call.into_dispatch());
        Box::pin(async move {
            Ok(match dispatch?.await? {
                Answer::Applied(receipt) => Answer::Applied(receipt),
                Answer::Held(_) => Answer::Held(()),
            })
        })
    }
}

impl fmt::Debug for EffectDispatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EffectDispatch").finish_non_exhaustive()
    }
}

// A method here shadows the services' own, so none has a name as common as `send` or `start`.
impl<S: ?Sized> Io<S> {
    /// Sends an event to any run, this one included, once however often the effect is attempted.
    ///
    /// Its deduplication key is derived from [`key`](Self::key), the event's name, and how many
    /// events of that name this attempt has sent to that run. If a later attempt sends another
    /// payload under the same key, it gets [`Error::KeyReused`].
    ///
    /// ```
    /// # use staterail::{EffectResult, EventOf, Io, Stored, any_visit};
    /// async fn notify_batch<W: Stored<Event = E>, E: EventOf<W>>(event: E, io: Io) -> EffectResult<()> {
    ///     io.send_event(any_visit("batch-7"), event).await?;
    ///     Ok(())
    /// }
    /// ```
    pub fn send_event<W, E>(&self, to: impl Into<Address>, event: E) -> EffectDispatch
    where
        W: Stored<Event = E>,
        E: EventOf<W>,
    {
        self.build_dispatch(to.into(), |context| encode_event::<W>(context, &event))
    }

    /// [`Engine::start_or_send`](crate::Engine::start_or_send), deduplicated like
    /// [`send_event`](Self::send_event).
    pub fn start_or_send<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
        event: W::Event,
    ) -> EffectDispatch {
        let id = id.as_ref();
        self.build_dispatch(super::send::any_visit(id), |engine| {
            let start =
                encode_start::<W>(engine, context, state.into_start(), StartOptions::new())?;
            attach_start(encode_event::<W>(engine, &event)?, id, start)
        })
    }

    /// Starts a run that is independent of this one, and returns the token of its first state.
    ///
    /// A later attempt that passes the same ID and input starts nothing new. For an ID that is unique
    /// to this visit, include [`key`](Self::key). To wait for the run's result, use a `#[child]`.
    ///
    /// # Errors
    /// As for [`Engine::start`](crate::Engine::start).
    pub fn start_run<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
    ) -> BoxFuture<Result<Token, Error>> {
        self.start_run_with::<W>(id, context, state, StartOptions::new())
    }

    /// Like [`start_run`](Self::start_run), with options.
    ///
    /// # Errors
    /// As for [`Engine::start`](crate::Engine::start).
    pub fn start_run_with<W: Stored>(
        &self,
        id: impl AsRef<str>,
        context: W::Context,
        state: impl StartState<W>,
        mut options: StartOptions,
    ) -> BoxFuture<Result<Token, Error>> {
        // A later attempt of the effect must not take the ID from the run that this one starts.
        if options.id_reuse != IdReuse::Never && options.dedup_key.is_none() {
            options.dedup_key = Some(self.key().to_owned());
        }
        let id = id.as_ref().to_owned();
        let prepared = self.get_engine_context().and_then(|engine| {
            Ok((
                encode_start::<W>(&engine, context, state.into_start(), options)?,
                engine,
            ))
        });
        Box::pin(async move {
            let (request, engine) = prepared?;
            let (run_id, result) = start_run(&engine, &id, request).await?;
            Ok(Receipt::new(&run_id, &result).token)
        })
    }

    fn build_dispatch(
        &self,
        address: Address,
        encode: impl FnOnce(&EngineContext) -> Result<EventRequest, Error>,
    ) -> EffectDispatch {
        EffectDispatch(self.get_engine_context().and_then(|context| {
            let request = encode(&context)?;
            Ok(Box::new(UnsentCall {
                key: CallKey::Counted(request.name.to_string()),
                dispatch: Dispatch::from_request(context, address, Ok(request)),
                attempt: self.get_attempt()?,
            }))
        }))
    }

    fn get_attempt(&self) -> Result<Arc<Attempt>, Error> {
        let host: Arc<dyn std::any::Any + Send + Sync> = self.host.clone();
        let reason = "is not run by an engine, so it cannot call another run";
        host.downcast()
            .map_err(|_| Error::invalid("the effect", reason))
    }

    /// The engine that runs the attempt.
    pub(crate) fn get_engine_context(&self) -> Result<Arc<EngineContext>, Error> {
        let attempt = self.get_attempt()?;
        attempt.context.get_engine().ok_or(Error::Closed)
    }
}
