//! Why a loop ends without an answer, and why a decision on a call is refused.

use serde::{Deserialize, Serialize};

use crate::llm::LlmError;
use crate::machine::{Advice, Failure, Retryable};

/// A limit of an [`Agent`](super::Agent) that was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Limit {
    /// The number of model turns.
    #[error("the agent reached `max_turns`")]
    Turns,
    /// The number of tokens.
    #[error("the agent reached `max_tokens`")]
    Tokens,
    /// The cost of the tokens.
    #[error("the agent reached `max_cost`")]
    Cost,
    /// The number of consecutive turns with an invalid call.
    #[error("the agent exceeded `max_invalid_turns`")]
    InvalidTurns,
}

/// Why an agent gave no answer. A tool's error is none of these, since it goes back to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AgentError {
    /// A limit was reached.
    #[error(transparent)]
    OverBudget(#[from] Limit),
    /// The model call failed.
    #[error(transparent)]
    Model(#[from] LlmError),
    /// A toolset could not list its tools, and may be able to later.
    #[error("the tools cannot be listed: {reason}")]
    ToolsUnavailable {
        /// The toolset's error.
        reason: String,
    },
    /// The agent's configuration is invalid.
    #[error("the agent cannot run: {reason}")]
    Setup {
        /// What to fix.
        reason: String,
    },
    /// An effect of the loop timed out, crashed or was interrupted.
    #[error("the agent's turn was aborted: {reason}")]
    Aborted {
        /// What happened to the effect.
        reason: String,
    },
}

impl AgentError {
    pub(super) fn setup(reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self::Setup { reason }
    }

    pub(super) fn aborted(reason: impl ToString) -> Self {
        let reason = reason.to_string();
        Self::Aborted { reason }
    }
}

impl From<Failure<Self>> for AgentError {
    fn from(failure: Failure<Self>) -> Self {
        match failure {
            Failure::Error(error) => error,
            other => Self::aborted(other),
        }
    }
}

impl Retryable for AgentError {
    fn advice(&self) -> Advice {
        match self {
            Self::Model(error) => error.advice(),
            Self::ToolsUnavailable { .. } => Advice::Retry,
            Self::OverBudget(_) | Self::Setup { .. } | Self::Aborted { .. } => Advice::GiveUp,
        }
    }
}

/// Why an approval, an edit or a rejection of a tool call is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ApprovalError {
    /// The call is already decided, or belongs to another turn.
    #[error("no pending tool call has this `approval_id`")]
    NotPending,
    /// The edited arguments do not fit the tool.
    #[error("the edited `arguments` are invalid: {reason}")]
    InvalidArguments {
        /// The rule that they break.
        reason: String,
    },
}
