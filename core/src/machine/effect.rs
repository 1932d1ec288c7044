//! How effects end.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::{self, Display};
use core::ops::AddAssign;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::table::{EffectId, Trigger};

/// How an effect ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T, E> {
    /// It succeeded: the payload of its `ok` edges.
    Ok(T),
    /// It failed, and did not act: the payload of its `err` edges.
    Err(Failure<E>),
    /// Nobody knows whether it acted: the payload of its `unknown` edges.
    Unknown(Doubt),
}

impl<T, E> Outcome<T, E> {
    #[doc(hidden)]
    pub fn id(&self, effect: EffectId) -> (EffectId, Trigger) {
        let trigger = match self {
            Self::Ok(_) => Trigger::Ok,
            Self::Err(_) => Trigger::Err,
            Self::Unknown(_) => Trigger::Unknown,
        };
        (effect, trigger(effect))
    }
}

impl<T, E> From<Result<T, E>> for Outcome<T, E> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Err(Failure::Error(error)), Self::Ok)
    }
}

/// Why an effect failed, once its attempts are used up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure<E> {
    /// It returned this error.
    Error(E),
    /// It is harmless, and ran past its timeout.
    TimedOut,
    /// It is harmless, and panicked or lost its worker.
    Crashed,
    /// An operator said that it did not act, or terminated the child run, for this reason.
    Operator(String),
    /// A model chose an event that the workflow refused, for this reason.
    Refused(String),
}

impl<E> Failure<E> {
    /// The error that the effect returned, if it returned.
    pub fn error(&self) -> Option<&E> {
        match self {
            Self::Error(error) => Some(error),
            _ => None,
        }
    }

    /// The same failure with another type of error.
    pub fn map<F>(self, convert: impl FnOnce(E) -> F) -> Failure<F> {
        match self {
            Self::Error(error) => Failure::Error(convert(error)),
            Self::TimedOut => Failure::TimedOut,
            Self::Crashed => Failure::Crashed,
            Self::Operator(reason) => Failure::Operator(reason),
            Self::Refused(reason) => Failure::Refused(reason),
        }
    }
}

impl<E> Failure<E> {
    #[doc(hidden)]
    pub fn caught(&self, effect: &str, describe: impl FnOnce(&E) -> String) -> EffectError {
        let failure = match self {
            Self::Error(error) => Failure::Error(describe(error)),
            Self::TimedOut => Failure::TimedOut,
            Self::Crashed => Failure::Crashed,
            Self::Operator(reason) => Failure::Operator(reason.clone()),
            Self::Refused(reason) => Failure::Refused(reason.clone()),
        };
        EffectError {
            effect: effect.into(),
            failure,
        }
    }
}

impl Failure<!> {
    #[doc(hidden)]
    #[must_use]
    pub fn widen<E>(self) -> Failure<E> {
        self.map(|never| match never {})
    }
}

impl<E: Display> Display for Failure<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => error.fmt(f),
            Self::TimedOut => f.write_str("timed out"),
            Self::Crashed => f.write_str("crashed"),
            Self::Operator(reason) => write!(f, "failed by an operator: {reason}"),
            Self::Refused(reason) => write!(f, "the model's choice was refused: {reason}"),
        }
    }
}

impl<E: fmt::Debug + Display> core::error::Error for Failure<E> {}

/// The error type of an effect that returns no `Result`. It can still fail, as by timing out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoError {}

impl Display for NoError {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

/// The payload of `#[on(err)]`, which catches the failure of any effect within its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EffectError {
    /// The effect's name.
    pub effect: String,
    /// Its failure, with the error as text.
    pub failure: Failure<String>,
}

impl Display for EffectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.effect, self.failure)
    }
}

impl core::error::Error for EffectError {}

/// Why nobody knows whether an effect acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[doc(alias = "UnknownOutcome")]
pub enum Doubt {
    /// An attempt panicked or lost its worker.
    Crashed,
    /// An attempt ran past its timeout.
    TimedOut,
    /// An attempt's error advised [`Advice::Unknown`].
    Reported,
}

impl Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Crashed => "an attempt crashed",
            Self::TimedOut => "an attempt timed out",
            Self::Reported => "an attempt could not tell whether it acted",
        })
    }
}

/// The error of an `each` effect in which some item failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias = "FanOutError")]
pub struct Partial<T, E> {
    /// Every item's result, in the order of the items.
    pub results: Vec<Result<T, Failure<E>>>,
}

impl<T, E> Display for Partial<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = self.results.iter().filter(|result| result.is_err()).count();
        write!(f, "{failed} of {} items failed", self.results.len())
    }
}

/// What an effect's error says about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "RetryDecision")]
pub enum Advice {
    /// Try again after the effect's backoff, if it has attempts left.
    Retry,
    /// Try again no sooner than this, if it has attempts left.
    RetryAfter(Duration),
    /// Another attempt would fail too.
    #[doc(alias = "NonRetryable")]
    GiveUp,
    /// The effect may have acted, as when a connection drops after the request went out.
    Unknown,
}

/// An effect's error that knows whether another attempt is worth it.
///
/// An effect may return such an error inside up to seven levels of pointers (`Box`, `Arc`, `Cow`,
/// any [`Deref`](core::ops::Deref)) and containers (`Option`, `Vec`, sets, maps, [`Failure`],
/// [`Partial`]). The outermost type that implements this trait decides. Of several errors the most
/// cautious counts: `Unknown`, then `GiveUp`, then the longest `RetryAfter`.
///
/// Any other error type advises [`Advice::Retry`], whatever its fields are.
pub trait Retryable {
    /// What to do about this error.
    fn advice(&self) -> Advice;
}

/// Model tokens spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokens sent to models.
    pub input_tokens: u64,
    /// Tokens that models wrote.
    pub output_tokens: u64,
}

impl Usage {
    /// Tokens in both directions.
    #[must_use]
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
    }
}

/// The tokens that one model spent, with the kinds that providers price apart.
///
/// ```
/// use staterail::{ModelUsage, Usage};
///
/// let mut usage = ModelUsage::new("my-model", Usage { input_tokens: 900, output_tokens: 100 });
/// usage.cache_read_tokens = 800;
/// assert_eq!(usage.usage().total(), 1000);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelUsage {
    /// The model's name.
    pub model: String,
    /// All tokens sent to it, cached ones included.
    pub input_tokens: u64,
    /// All tokens that it wrote, reasoning included.
    pub output_tokens: u64,
    /// The part of `input_tokens` that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of `input_tokens` that was written to the provider's cache.
    pub cache_write_tokens: u64,
    /// The part of `output_tokens` that was reasoning.
    pub reasoning_tokens: u64,
}

impl ModelUsage {
    /// The `usage` of `model`, with no cached or reasoning tokens.
    pub fn new(model: impl Into<String>, usage: Usage) -> Self {
        Self {
            model: model.into(),
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            ..Self::default()
        }
    }

    /// The totals in each direction.
    #[must_use]
    pub fn usage(&self) -> Usage {
        Usage {
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
        }
    }
}
