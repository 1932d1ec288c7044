//! An error type that takes any error with `?`, and that can be stored.

use alloc::format;
use alloc::string::{String, ToString};
use core::error::Error;
use core::fmt::{self, Display};
use core::iter::successors;
use core::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cancellation::CancelReason;
use super::effect::{Advice, Retryable};

const MAX_MESSAGE_BYTES: usize = 4096;
/// A chain of sources may be a cycle.
const MAX_CHAIN_LENGTH: usize = 32;

/// The return type of an effect that uses `?` on errors of any type. See [`AttemptError`].
pub type EffectResult<T> = Result<T, AttemptError>;

/// Why one attempt of an effect failed: the text of an error and its sources, and an [`Advice`].
///
/// `?` converts whatever converts to `Box<dyn Error + Send + Sync>`, which includes `io::Error`,
/// `anyhow::Error` and strings. It advises [`Advice::Unknown`], since such an error does not say
/// whether the effect acted before it. The methods of [`ResultExt`] state that it did not. This
/// crate's own errors also keep their [advice on retrying](Self::retry_advice).
///
/// ```
/// use staterail::{Advice, EffectResult, ResultExt, Retryable};
///
/// fn parse_port(text: &str) -> EffectResult<u16> {
///     Ok(text.parse().non_retryable()?)
/// }
///
/// let error = parse_port("http").unwrap_err();
/// assert_eq!(error.message(), "invalid digit found in string");
/// assert_eq!(error.advice(), Advice::GiveUp);
/// ```
///
/// Only the message is stored and compared, so `EffectResult<T>` can replace `Result<T, String>`
/// under live runs.
#[derive(Clone, Debug)]
pub struct AttemptError {
    pub(crate) message: String,
    advice: Advice,
    pub(crate) retry_advice: Advice,
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    pub(crate) is_cancellation: bool,
    /// The type that it was converted from.
    pub(crate) type_name: Option<&'static str>,
}

impl AttemptError {
    /// Keeps the text of `error` and its sources, and advises [`Advice::Unknown`].
    ///
    /// It takes the errors that `?` does not, such as a `Box<dyn Error>` that is not `Send`:
    /// `.map_err(|error| AttemptError::from_error(&*error))?`.
    pub fn from_error(error: &(dyn Error + 'static)) -> Self {
        let mut message = String::new();
        for text in list_chain(error).map(ToString::to_string) {
            // Many errors repeat their source in their own text.
            if !message.ends_with(&text) {
                message += if message.is_empty() { "" } else { ": " };
                message += &text;
            }
        }
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self {
            is_cancellation: list_chain(error).any(<dyn Error>::is::<CancelReason>),
            ..Self::from_message(message)
        }
    }

    /// Converts an error that is [`Retryable`], and takes its advice for that of the whole attempt.
    pub fn from_retryable(error: impl Into<Self> + Retryable) -> Self {
        let advice = error.advice();
        error.into().with_advice(advice)
    }

    /// The effect did not act, and another attempt would fail too.
    pub fn non_retryable(error: impl Into<Self>) -> Self {
        error.into().with_advice(Advice::GiveUp)
    }

    /// The effect did not act, and another attempt may succeed.
    pub fn retryable(error: impl Into<Self>) -> Self {
        error.into().with_advice(Advice::Retry)
    }

    /// Replaces its advice.
    #[must_use]
    pub fn with_advice(self, advice: Advice) -> Self {
        Self {
            advice,
            retry_advice: advice,
            ..self
        }
    }

    /// Whether and when to try again. It differs from [`advice`](Retryable::advice) after `?` on one
    /// of this crate's errors, which describes one call, and not what the effect did before it.
    #[must_use]
    pub fn retry_advice(&self) -> Advice {
        self.retry_advice
    }

    /// The text of the error and its sources, joined by colons and truncated to 4,096 bytes.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Replaces the message, which may quote users' data, by the name of the error's type.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    pub(crate) fn redact(&mut self) {
        let type_name = self.type_name.unwrap_or("error");
        self.message = format!("{type_name} (text not stored)");
    }

    fn from_message(message: String) -> Self {
        Self {
            message,
            advice: Advice::Unknown,
            retry_advice: Advice::Unknown,
            is_cancellation: false,
            type_name: None,
        }
    }
}

/// `error` and its sources.
pub(crate) fn list_chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source()).take(MAX_CHAIN_LENGTH)
}

impl Retryable for AttemptError {
    fn advice(&self) -> Advice {
        self.advice
    }
}

impl Display for AttemptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.message)
    }
}

impl PartialEq for AttemptError {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for AttemptError {}

impl Serialize for AttemptError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.message.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AttemptError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from_message)
    }
}

/// States that an effect did not act if this result is an error. See [`AttemptError`].
#[allow(clippy::missing_errors_doc, reason = "each method converts an error")]
pub trait ResultExt<T>: Sized {
    /// Converts the error, and gives it `advice`.
    fn with_advice(self, advice: Advice) -> EffectResult<T>;

    /// Another attempt would fail too.
    fn non_retryable(self) -> EffectResult<T> {
        self.with_advice(Advice::GiveUp)
    }

    /// Another attempt may succeed, if the effect has any left.
    fn retryable(self) -> EffectResult<T> {
        self.with_advice(Advice::Retry)
    }

    /// Like [`retryable`](Self::retryable), but no sooner than after `delay`.
    fn retry_after(self, delay: Duration) -> EffectResult<T> {
        self.with_advice(Advice::RetryAfter(delay))
    }
}

impl<T, E: Into<AttemptError>> ResultExt<T> for Result<T, E> {
    fn with_advice(self, advice: Advice) -> EffectResult<T> {
        self.map_err(|error| error.into().with_advice(advice))
    }
}
