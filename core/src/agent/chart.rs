//! The loop, as a subchart. Its graph is part of the fingerprint of every workflow that nests it.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail_macros::{States, subchart};

use self::states::{
    Answered, AwaitingApproval, CallingTools, Delegating, Failed, Generating, Interrupted,
    OverBudget, Preparing, StartingTurn, Summarizing,
};
use super::arguments::ToolArguments;
use super::batch::{Delegation, PreparedCall, ToolBatch};
use super::budget::Budget;
use super::config::{Agent, erase_services};
use super::error::{AgentError, ApprovalError, Limit};
use super::output::CallResult;
use super::subagent::{self, Subagent};
use super::tool::Toolset;
use super::turn::{ModelTurn, TurnOutcome};
use crate::llm::{Conversation, ConversationSummary, StoredMessage};
use crate::machine::{
    Advice, AttemptError, Child, Doubt, EffectResult, Either, Failure, Io, Partial, Retryable,
};

/// Each tool has limits of its own, so those of the effect that calls it are out of reach.
const CALL_ATTEMPTS: u32 = 1000;
const CALL_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// A subchart that runs an [`Agent<T>`] until it answers. Its context is a [`Conversation`].
///
/// The parent pushes the user's message, enters the state that holds the loop, and leaves it by
/// `#[on(done)]` or by an `#[auto]` edge from a [final state](states). Any other exit interrupts the
/// loop, which first adds the partial answer or the tools' results to the conversation.
///
/// | Event | Decides one call in `AwaitingApproval` |
/// | --- | --- |
/// | `approve_call(approval_id)` | It runs with the arguments that were shown. |
/// | `edit_call(approval_id, arguments)` | It runs with these arguments, which are validated. |
/// | `reject_call(approval_id, reason)` | It does not run, and the model is told. |
#[derive(States, Serialize, Deserialize)]
#[states(subchart, module = states, crate = crate)]
#[serde(bound = "")]
pub enum AgentLoop<T> {
    /// Reading the agent's limits, and the run's usage so far.
    #[state(initial)]
    Preparing,
    /// Checking the limits on turns. The run never waits here.
    StartingTurn {
        /// The limits, and the turns so far.
        budget: Budget,
    },
    /// Folding the oldest turns into the conversation's summary.
    Summarizing {
        /// The limits, and the turns so far.
        budget: Budget,
    },
    /// Waiting for the model.
    Generating {
        /// The limits, and the turns so far.
        budget: Budget,
    },
    /// Waiting for a decision on each call that needs one.
    AwaitingApproval {
        /// The limits, and the turns so far.
        budget: Budget,
        /// The turn's calls.
        batch: ToolBatch,
    },
    /// Running the tools in parallel.
    CallingTools {
        /// The limits, and the turns so far.
        budget: Budget,
        /// The turn's calls.
        batch: ToolBatch,
    },
    /// Running the subagents in parallel, as child runs.
    Delegating {
        /// The limits, and the turns so far.
        budget: Budget,
        /// The turn's calls.
        batch: ToolBatch,
    },
    /// The partial answer is stored, and the exit that interrupted it is about to be taken.
    Interrupted,
    /// The model replied without a tool call.
    #[state(done)]
    Answered {
        /// The answer, which is also the conversation's last message.
        reply: StoredMessage,
        /// The model turns that it took, those of subagents included.
        turn_count: u32,
    },
    /// A limit was reached.
    #[state(failed)]
    OverBudget {
        /// Which one.
        limit: Limit,
    },
    /// The model could not be called.
    #[state(failed)]
    Failed {
        /// The cause.
        error: AgentError,
    },
    #[doc(hidden)]
    #[serde(skip)]
    Marker(!, PhantomData<fn() -> T>),
}

/// Implements `Clone` and `Debug`, whose derives would require them of the toolset.
macro_rules! impl_without_bounds {
    ($($variant:ident { $($field:ident),* })*) => {
        impl<T> Clone for AgentLoop<T> {
            fn clone(&self) -> Self {
                match self {
                    $(Self::$variant { $($field),* } => Self::$variant { $($field: Clone::clone($field)),* },)*
                    Self::Marker(never, _) => *never,
                }
            }
        }

        impl<T> fmt::Debug for AgentLoop<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant { $($field),* } => {
                        f.debug_struct(stringify!($variant))$(.field(stringify!($field), $field))*.finish()
                    })*
                    Self::Marker(never, _) => *never,
                }
            }
        }
    };
}

impl_without_bounds! {
    Preparing {}
    StartingTurn { budget }
    Summarizing { budget }
    Generating { budget }
    AwaitingApproval { budget, batch }
    CallingTools { budget, batch }
    Delegating { budget, batch }
    Interrupted {}
    Answered { reply, turn_count }
    OverBudget { limit }
    Failed { error }
}

#[subchart(context = Conversation, services = Agent<T>)]
impl<T: Toolset> AgentLoop<T> {
    #[effect(harmless)]
    async fn prepare(_: &Preparing, io: Io<Agent<T>>) -> Result<Budget, AgentError> {
        subagent::check_registration(&io.config, &erase_services(&io))?;
        Ok(io.create_budget(&io))
    }

    #[on(prepare.ok)]
    fn start_first_turn(_: Preparing, budget: Budget) -> StartingTurn {
        StartingTurn { budget }
    }

    #[on(prepare.err)]
    fn fail_preparation(_: Preparing, failure: Failure<AgentError>) -> Failed {
        let error = failure.into();
        Failed { error }
    }

    #[guard]
    fn has_turns_left(state: &StartingTurn) -> bool {
        state.budget.find_turn_limit().is_none()
    }

    #[auto(bounded_by = has_turns_left)]
    fn start_turn(state: StartingTurn, ctx: &Conversation) -> Either<Summarizing, Generating> {
        let budget = state.budget;
        match budget.allows_summary && ctx.needs_summary() {
            true => Either::A(Summarizing { budget }),
            false => Either::B(Generating { budget }),
        }
    }

    #[auto]
    fn stop_at_turn_limit(state: StartingTurn) -> OverBudget {
        let limit = state.budget.find_turn_limit().unwrap_or(Limit::Turns);
        OverBudget { limit }
    }

    #[effect(harmless, retry(attempts = 2), timeout = "10m")]
    async fn summarize(
        state: &Summarizing,
        ctx: &Conversation,
        io: Io<Agent<T>>,
    ) -> Result<ConversationSummary, AgentError> {
        (io.config.summarize(erase_services(&io), ctx, &state.budget)).await
    }

    #[on(summarize.ok)]
    fn store_summary(
        state: Summarizing,
        ctx: &mut Conversation,
        summary: ConversationSummary,
    ) -> Generating {
        ctx.set_summary(summary);
        let budget = state.budget;
        Generating { budget }
    }

    /// The request then leaves the oldest turns out.
    #[on(summarize.err)]
    fn skip_summary(state: Summarizing) -> Generating {
        let budget = state.budget;
        Generating { budget }
    }

    /// It is not `harmless`, so that an exit waits for its partial answer.
    #[effect(retry(attempts = 5), timeout = "10m")]
    async fn generate(
        state: &Generating,
        ctx: &Conversation,
        io: Io<Agent<T>>,
    ) -> Result<Result<ModelTurn, AgentError>, AgentError> {
        match io.generate(&io, ctx, &state.budget).await {
            // After a lost attempt, the engine would report any error as an unknown outcome.
            Err(error) if error.advice() == Advice::GiveUp && io.may_have_acted_before() => {
                Ok(Err(error))
            }
            result => result.map(Ok),
        }
    }

    #[on(generate.ok)]
    fn store_reply(
        state: Generating,
        ctx: &mut Conversation,
        turn: Result<ModelTurn, AgentError>,
    ) -> Either<Answered, CallingTools, AwaitingApproval, Interrupted, OverBudget, Failed> {
        let mut budget = state.budget;
        match turn.map(|turn| turn.record(ctx, &mut budget)) {
            Ok(TurnOutcome::Answer(reply)) => {
                let turn_count = budget.turn_count();
                Either::A(Answered { reply, turn_count })
            }
            Ok(TurnOutcome::Calls(batch)) if batch.is_decided() => {
                Either::B(CallingTools { budget, batch })
            }
            Ok(TurnOutcome::Calls(batch)) => Either::C(AwaitingApproval { budget, batch }),
            Ok(TurnOutcome::Interrupted) => Either::D(Interrupted),
            Err(AgentError::OverBudget(limit)) => Either::E(OverBudget { limit }),
            Err(error) => Either::F(Failed { error }),
        }
    }

    #[on(generate.err)]
    fn fail_generation(_: Generating, failure: Failure<AgentError>) -> Either<OverBudget, Failed> {
        match failure.into() {
            AgentError::OverBudget(limit) => Either::A(OverBudget { limit }),
            error => Either::B(Failed { error }),
        }
    }

    #[on(generate.unknown)]
    fn abort_generation(_: Generating, doubt: Doubt) -> Failed {
        let error = AgentError::aborted(doubt);
        Failed { error }
    }

    /// Taken only if the exit that interrupted the model has been refused since.
    #[after("1s")]
    fn end_interruption(_: Interrupted) -> Failed {
        let error = AgentError::aborted("the model's reply was interrupted");
        Failed { error }
    }

    /// Runs a pending tool call with the arguments that are shown.
    #[on(by = human)]
    fn approve_call(
        state: &mut AwaitingApproval,
        approval_id: String,
    ) -> Result<(), ApprovalError> {
        state.batch.approve(&approval_id)
    }

    /// Runs a pending tool call with other arguments.
    #[on(by = human)]
    fn edit_call(
        state: &mut AwaitingApproval,
        approval_id: String,
        arguments: ToolArguments,
    ) -> Result<(), ApprovalError> {
        state.batch.edit(&approval_id, arguments)
    }

    /// Tells the model that a pending tool call will not run.
    #[on(by = human)]
    fn reject_call(
        state: &mut AwaitingApproval,
        ctx: &mut Conversation,
        approval_id: String,
        reason: Option<String>,
    ) -> Result<(), ApprovalError> {
        state.batch.reject(&approval_id, reason.as_deref(), ctx)
    }

    #[guard]
    fn is_decided(state: &AwaitingApproval) -> bool {
        state.batch.is_decided()
    }

    #[auto(guard = is_decided)]
    fn start_calls(state: AwaitingApproval) -> CallingTools {
        let AwaitingApproval { budget, batch } = state;
        CallingTools { budget, batch }
    }

    #[exit]
    fn record_skipped_calls(state: &AwaitingApproval, ctx: &mut Conversation) {
        if !state.batch.is_decided() {
            state.batch.record_skipped(ctx);
        }
    }

    fn list_calls(state: &CallingTools) -> Vec<PreparedCall> {
        state.batch.calls.clone()
    }

    #[effect(each = list_calls, retry(attempts = CALL_ATTEMPTS, backoff = "0s"), timeout = CALL_TIMEOUT)]
    async fn call_tools(
        state: &CallingTools,
        call: PreparedCall,
        io: Io<Agent<T>>,
    ) -> EffectResult<CallResult> {
        io.call_tool(&io, &state.budget, call).await
    }

    #[on(call_tools.ok)]
    fn store_results(
        state: CallingTools,
        ctx: &mut Conversation,
        results: Vec<CallResult>,
    ) -> Either<StartingTurn, Delegating> {
        let CallingTools {
            mut budget,
            mut batch,
        } = state;
        for result in results {
            result.record(ctx, &mut budget);
        }
        batch.calls.clear();
        match batch.delegations.is_empty() {
            true => Either::A(StartingTurn { budget }),
            false => Either::B(Delegating { budget, batch }),
        }
    }

    /// This edge and the next are taken only if a policy lowers the effect's limits.
    #[on(call_tools.err)]
    fn fail_calls(
        mut state: CallingTools,
        ctx: &mut Conversation,
        failure: Failure<Partial<CallResult, AttemptError>>,
    ) -> Failed {
        let error = AgentError::aborted(&failure);
        if let Failure::Error(Partial { results }) = failure {
            for result in results.into_iter().flatten() {
                result.record(ctx, &mut state.budget);
            }
        }
        Failed { error }
    }

    #[on(call_tools.unknown)]
    fn abort_calls(_: CallingTools, doubt: Doubt) -> Failed {
        let error = AgentError::aborted(doubt);
        Failed { error }
    }

    fn list_delegations(state: &Delegating) -> Vec<Delegation> {
        state.batch.delegations.clone()
    }

    #[child(each = list_delegations)]
    fn delegate(_: &Delegating, delegation: Delegation) -> Child<Subagent> {
        subagent::build_child(delegation)
    }

    #[on(delegate.ok)]
    fn store_reports(
        state: Delegating,
        ctx: &mut Conversation,
        children: Vec<Subagent>,
    ) -> StartingTurn {
        subagent::record_reports(state, ctx, children.into_iter().map(Some).collect())
    }

    #[on(delegate.err)]
    fn store_partial_reports(
        state: Delegating,
        ctx: &mut Conversation,
        failure: Failure<Partial<Subagent, Subagent>>,
    ) -> StartingTurn {
        let children = match failure {
            Failure::Error(Partial { results }) => results.into_iter().map(Result::ok).collect(),
            _ => Vec::new(),
        };
        subagent::record_reports(state, ctx, children)
    }
}
