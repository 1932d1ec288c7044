//! The ways in which a model call ends without a value.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::data::DataError;
use crate::machine::{Advice, Retryable};

/// Why a model call gave no value.
///
/// It is stored in the run's history, so it never quotes a reply's values, a prompt or a key.
/// An effect with `retry(..)` tries again after `RateLimited` and `Unavailable`, and no other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LlmError {
    /// The reply ran into a length limit. It is not read, even if it would parse.
    #[error("the model's reply was cut off at the length limit")]
    Truncated,
    /// The model, or the provider's content filter, declined to answer.
    #[error("the model refused: {reason}")]
    Refused {
        /// What the provider gave as the reason.
        reason: String,
    },
    /// The reply broke the contract, and so did every repair.
    #[error("the model's reply broke the contract: {problem}")]
    Invalid {
        /// The rule that the last reply broke.
        problem: String,
    },
    /// The provider asks for fewer requests.
    #[error("the provider's rate limit was reached")]
    RateLimited {
        /// How long the provider asked to wait, at most an hour.
        retry_after: Option<Duration>,
    },
    /// The provider could not be reached, is overloaded, or broke off its reply.
    #[error("the model is unavailable: {reason}")]
    Unavailable {
        /// What went wrong.
        reason: String,
        /// How long the provider asked to wait, at most an hour.
        retry_after: Option<Duration>,
    },
    /// The provider will not take this request: a bad key, an unknown model, a spent quota.
    #[error("the provider rejected the request with status {status}: {reason}")]
    Rejected {
        /// The HTTP status.
        status: u16,
        /// The provider's explanation, with anything that it quotes from the request masked.
        reason: String,
    },
    /// No request could be made: a missing key, or a part of the bundle that cannot be read.
    #[error("the model cannot be asked: {reason}")]
    Setup {
        /// What to fix.
        reason: String,
    },
    /// The prompt is too long: for the bundle's budget, the model's context window or the
    /// provider's limit on one request. A shorter one can succeed.
    ///
    /// It is also the result when a server truncated the prompt and answered the rest.
    #[error("the prompt is too long: {reason}")]
    ContextOverflow {
        /// Which limit was exceeded.
        reason: String,
    },
}

impl LlmError {
    /// The variant's name, for telemetry and notes, which must hold no message.
    pub(super) fn kind_name(&self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Refused { .. } => "refused",
            Self::Invalid { .. } => "invalid",
            Self::RateLimited { .. } => "rate_limited",
            Self::Unavailable { .. } => "unavailable",
            Self::Rejected { .. } => "rejected",
            Self::Setup { .. } => "setup",
            Self::ContextOverflow { .. } => "context_overflow",
        }
    }

    /// Whether the provider did not serve the request, so that another one may.
    pub(super) fn allows_fallback(&self) -> bool {
        matches!(
            self,
            Self::RateLimited { .. }
                | Self::Unavailable { .. }
                | Self::Rejected { .. }
                | Self::ContextOverflow { .. }
        )
    }

    pub(super) fn unavailable(reason: impl ToString) -> Self {
        Self::Unavailable {
            reason: reason.to_string(),
            retry_after: None,
        }
    }

    pub(super) fn context_overflow(reason: impl ToString) -> Self {
        Self::ContextOverflow {
            reason: reason.to_string(),
        }
    }

    pub(super) fn setup(reason: impl ToString) -> Self {
        Self::Setup {
            reason: reason.to_string(),
        }
    }
}

impl Retryable for LlmError {
    fn advice(&self) -> Advice {
        match self {
            Self::RateLimited { retry_after } | Self::Unavailable { retry_after, .. } => {
                retry_after.map_or(Advice::Retry, Advice::RetryAfter)
            }
            Self::Truncated
            | Self::Refused { .. }
            | Self::Invalid { .. }
            | Self::Rejected { .. }
            | Self::Setup { .. }
            | Self::ContextOverflow { .. } => Advice::GiveUp,
        }
    }
}

/// A blob, log or secret that a call needs could not be read.
impl From<DataError> for LlmError {
    fn from(error: DataError) -> Self {
        if error.is_transient() {
            Self::unavailable(error)
        } else {
            Self::setup(error)
        }
    }
}
