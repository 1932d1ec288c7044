//! The code of an effect or a child run, for any workflow.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use serde_json::Value;

use super::input::{EncodedInput, Payload};
use super::snapshot::{SharedSnapshot, downcast_snapshot};
use crate::data::{self, DataError, ErasedType, Keyring};
use crate::engine::format::history::EffectResults;
use crate::machine::io::{Host, SharedState};
use crate::machine::visitor::{AttemptInputs, EffectCardinality, Perform, StartChild};
use crate::machine::{
    Advice, AttemptError, CancelReason, Child, Data, Failure, Io, Outcome, Partial, Stored,
};

/// How an attempt ended. A payload is an [`Outcome`] of the effect's types.
#[derive(Clone)]
pub(crate) enum AttemptResult {
    Succeeded(Payload),
    /// It did not act.
    Failed(Payload, Advice),
    /// It failed and may have acted. The advice is only on retrying.
    Uncertain(Payload, Advice),
    TimedOut,
    Crashed,
    /// A harmless attempt was aborted because its state was exited.
    Cancelled,
    /// The attempt returned its cancellation, and may have acted before that.
    Stopped(CancelReason),
    /// The attempt was aborted because its run was terminated.
    Terminated,
    Unstorable(String),
}

impl AttemptResult {
    pub fn payload(&self) -> Option<&Payload> {
        match self {
            Self::Succeeded(payload) | Self::Failed(payload, _) | Self::Uncertain(payload, _) => {
                Some(payload)
            }
            _ => None,
        }
    }
}

pub(crate) type AttemptFuture = Pin<Box<dyn Future<Output = AttemptResult> + Send>>;
pub(crate) type SharedServices = Arc<dyn Any + Send + Sync>;

/// What an effect's function is called with.
pub(crate) struct AttemptArguments<'a> {
    pub snapshot: &'a SharedSnapshot,
    /// The encoded item, in a fan-out.
    pub item: Option<&'a [u8]>,
    pub services: SharedServices,
    pub host: Arc<dyn Host>,
    pub options: Arc<dyn ResultOptions>,
}

/// What encoding an attempt's result depends on.
pub(crate) trait ResultOptions: Send + Sync {
    fn keys(&self) -> &Keyring;
    /// Removes the text that must not be stored.
    fn redact_error(&self, error: &mut AttemptError);
    /// Why the attempt was asked to stop, if it was.
    fn cancel_reason(&self) -> Option<CancelReason>;
}

pub(crate) trait ErasedEffect: Send + Sync {
    /// Computes and encodes the items of a fan-out.
    fn list_items(&self, snapshot: &SharedSnapshot) -> Result<Vec<Payload>, DataError>;

    /// Decodes `results` into a value of the workflow's outcome enum.
    fn decode_outcome(&self, results: &EffectResults) -> Result<Box<dyn Any>, DataError>;

    /// Fails unless one item's `result` decodes without losing a field.
    fn verify_result(&self, result: &[u8]) -> Result<(), DataError>;

    /// The type of one item's result.
    fn result_type(&self) -> ErasedType;

    /// Encodes a boxed `Result` of the effect's own types, as if an attempt had returned it.
    #[cfg(feature = "testing")]
    fn encode_result(&self, result: Box<dyn Any>, options: &dyn ResultOptions) -> AttemptResult;

    /// Encodes `value` as the effect's success.
    fn encode_json_success(&self, _value: &Value, _: &Keyring) -> Result<Payload, DataError> {
        Err(DataError::Damaged)
    }

    /// The type of a success, unless this is a child run.
    #[cfg(feature = "web")]
    fn success_schema(&self) -> Option<data::schema::SchemaSource> {
        None
    }

    /// `None` for a child run, or if the arguments do not fit the effect.
    fn start_attempt(&self, _: AttemptArguments<'_>) -> Option<AttemptFuture> {
        None
    }

    /// Computes what a child run starts with, and its name.
    fn encode_child_start(
        &self,
        _: &SharedSnapshot,
        _item: Option<&[u8]>,
        _shared_states: &mut Vec<SharedState>,
    ) -> Result<(EncodedInput, Option<String>), DataError> {
        Err(DataError::Damaged)
    }
}

pub(super) struct FunctionEffect<W: Stored, I, T, E> {
    pub cardinality: EffectCardinality<W, I, T, E>,
    pub perform: Perform<W, I, T, E>,
    pub classify_error: fn(&E) -> Advice,
}

impl<W: Stored, I: Data, T: Data, E: Data> ErasedEffect for FunctionEffect<W, I, T, E> {
    fn list_items(&self, snapshot: &SharedSnapshot) -> Result<Vec<Payload>, DataError> {
        list_items(&self.cardinality, snapshot)
    }

    fn decode_outcome(&self, results: &EffectResults) -> Result<Box<dyn Any>, DataError> {
        decode_outcome(&self.cardinality, results)
    }

    fn verify_result(&self, result: &[u8]) -> Result<(), DataError> {
        data::decode_lossless::<Outcome<T, E>>(result).map(drop)
    }

    fn result_type(&self) -> ErasedType {
        data::erase_type::<Outcome<T, E>>()
    }

    #[cfg(feature = "testing")]
    fn encode_result(&self, result: Box<dyn Any>, options: &dyn ResultOptions) -> AttemptResult {
        result.downcast().map_or(AttemptResult::Crashed, |result| {
            encode_result::<T, E>(*result, self.classify_error, options)
        })
    }

    fn encode_json_success(&self, value: &Value, keys: &Keyring) -> Result<Payload, DataError> {
        let outcome = Outcome::<T, E>::Ok(data::from_json(value)?);
        data::encode_input(&outcome, keys).map(Payload::from)
    }

    #[cfg(feature = "web")]
    fn success_schema(&self) -> Option<data::schema::SchemaSource> {
        Some(data::schema::SchemaSource::new::<T>())
    }

    fn start_attempt(&self, arguments: AttemptArguments<'_>) -> Option<AttemptFuture> {
        let snapshot = downcast_snapshot::<W>(arguments.snapshot)?;
        let item = decode_item(&self.cardinality, arguments.item).ok()?;
        let io = Io::<W::Services>::new(arguments.services.downcast().ok()?, arguments.host);
        let (perform, classify_error, options) =
            (self.perform, self.classify_error, arguments.options);
        Some(Box::pin(async move {
            let inputs = AttemptInputs {
                snapshot: &snapshot,
                services: &*io,
                io: Some(&io),
                shared_states: None,
                state_storage: &mut None,
            };
            let result = perform(inputs, item).await;
            encode_result(result, classify_error, &*options)
        }))
    }
}

pub(super) struct ChildEffect<W: Stored, I, C: Stored> {
    pub cardinality: EffectCardinality<W, I, C, C>,
    pub start: StartChild<W, I, C>,
}

impl<W: Stored, I: Data, C: Stored> ErasedEffect for ChildEffect<W, I, C> {
    fn list_items(&self, snapshot: &SharedSnapshot) -> Result<Vec<Payload>, DataError> {
        list_items(&self.cardinality, snapshot)
    }

    fn decode_outcome(&self, results: &EffectResults) -> Result<Box<dyn Any>, DataError> {
        decode_outcome(&self.cardinality, results)
    }

    fn verify_result(&self, result: &[u8]) -> Result<(), DataError> {
        data::decode_lossless::<Outcome<C, C>>(result).map(drop)
    }

    fn result_type(&self) -> ErasedType {
        data::erase_type::<Outcome<C, C>>()
    }

    #[cfg(feature = "testing")]
    fn encode_result(&self, result: Box<dyn Any>, options: &dyn ResultOptions) -> AttemptResult {
        result.downcast().map_or(AttemptResult::Crashed, |result| {
            encode_result::<C, C>(*result, |_| Advice::GiveUp, options)
        })
    }

    fn encode_child_start(
        &self,
        snapshot: &SharedSnapshot,
        item: Option<&[u8]>,
        shared_states: &mut Vec<SharedState>,
    ) -> Result<(EncodedInput, Option<String>), DataError> {
        let snapshot = downcast_snapshot::<W>(snapshot).ok_or(DataError::Damaged)?;
        let Child {
            context,
            start,
            name,
        } = (self.start)(
            &snapshot,
            decode_item(&self.cardinality, item)?,
            shared_states,
        );
        // The keyring is empty because only senders and effects may create a secret.
        let input = EncodedInput::for_start::<C>(context, start, &Keyring::default())?;
        Ok((input, name))
    }
}

fn encode_result<T: Data, E: Data>(
    mut result: Result<T, E>,
    classify_error: fn(&E) -> Advice,
    options: &dyn ResultOptions,
) -> AttemptResult {
    let mut retry_advice = Advice::Unknown;
    if let Err(error) = &mut result
        && let Some(error) = (error as &mut dyn Any).downcast_mut::<AttemptError>()
    {
        if let Some(reason) = options.cancel_reason().filter(|_| error.is_cancellation) {
            return AttemptResult::Stopped(reason);
        }
        options.redact_error(error);
        retry_advice = error.retry_advice;
    }
    let advice = result.as_ref().err().map(classify_error);
    match (
        data::encode_input(&Outcome::from(result), options.keys()),
        advice,
    ) {
        (Ok(encoded), None) => AttemptResult::Succeeded(encoded.into()),
        (Ok(encoded), Some(Advice::Unknown)) => {
            AttemptResult::Uncertain(encoded.into(), retry_advice)
        }
        (Ok(encoded), Some(advice)) => AttemptResult::Failed(encoded.into(), advice),
        (Err(error), _) => AttemptResult::Unstorable(error.to_string()),
    }
}

fn list_items<W: Stored, I: Data, T, E>(
    cardinality: &EffectCardinality<W, I, T, E>,
    snapshot: &SharedSnapshot,
) -> Result<Vec<Payload>, DataError> {
    let (EffectCardinality::Each { items, .. }, Some(snapshot)) =
        (cardinality, downcast_snapshot::<W>(snapshot))
    else {
        return Err(DataError::Damaged);
    };
    let encode_item = |item| {
        let mut encoded = data::encode(item)?;
        // There may be a million, so none keeps unused capacity.
        encoded.bytes = encoded.bytes.to_vec();
        Ok(encoded.into())
    };
    items(&snapshot).iter().map(encode_item).collect()
}

fn decode_item<W: Stored, I: Data, T, E>(
    cardinality: &EffectCardinality<W, I, T, E>,
    bytes: Option<&[u8]>,
) -> Result<I, DataError> {
    match cardinality {
        EffectCardinality::One { item, .. } => Ok(item()),
        EffectCardinality::Each { .. } => data::decode(bytes.ok_or(DataError::Damaged)?),
    }
}

fn decode_outcome<W: Stored, I, T: Data, E: Data>(
    cardinality: &EffectCardinality<W, I, T, E>,
    results: &EffectResults,
) -> Result<Box<dyn Any>, DataError> {
    Ok(Box::new(match (cardinality, results) {
        (EffectCardinality::One { wrap, .. }, EffectResults::One(result)) => {
            wrap(data::decode(result)?)
        }
        (EffectCardinality::Each { wrap, .. }, EffectResults::One(doubt)) => {
            wrap(data::decode(doubt)?)
        }
        (EffectCardinality::Each { wrap, .. }, EffectResults::Each(results)) => {
            let results = results.iter().map(|result| match data::decode(result)? {
                Outcome::Ok(value) => Ok(Ok(value)),
                Outcome::Err(failure) => Ok(Err(failure)),
                Outcome::Unknown(_) => Err(DataError::Damaged),
            });
            let results: Vec<Result<T, Failure<E>>> = results.collect::<Result<_, _>>()?;
            wrap(if results.iter().all(Result::is_ok) {
                Outcome::Ok(results.into_iter().flatten().collect())
            } else {
                Outcome::Err(Failure::Error(Partial { results }))
            })
        }
        (EffectCardinality::One { .. }, EffectResults::Each(_)) => return Err(DataError::Damaged),
    }))
}
