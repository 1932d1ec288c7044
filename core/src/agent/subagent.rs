//! The child run in which one agent works as another's tool.
//!
//! It nests the loop, and the loop starts it, so this file and `chart.rs` import each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use staterail_macros::{States, workflow};

use self::subagent_states::{Reported, Reporting, Starting, Unreported};
use super::batch::Delegation;
use super::budget::Budget;
use super::chart::AgentLoop;
use super::chart::states::{Answered, Delegating, Failed, OverBudget, StartingTurn};
use super::config::{Agent, AgentConfig, SubagentEntry};
use super::error::AgentError;
use super::output::{CallResult, ResultBuilder, ToolOutput, build_error_message};
use crate::data::DataError;
use crate::llm::{Conversation, Prices, StoredMessage};
use crate::machine::{Child, Io};

/// The workflow of each call of a [subagent](Agent::subagent).
///
/// Register it with [`Agent::subagents`]. A subagent's tool calls are approved on its own run, with
/// the same events as in any [`AgentLoop`].
#[derive(States, Clone, Debug, Serialize, Deserialize)]
#[states(module = subagent_states, crate = crate)]
pub enum Subagent {
    /// About to take its first turn.
    #[state(initial)]
    Starting {
        /// Its share of the parent's budget.
        budget: Budget,
    },
    /// Running the loop, which it enters after `Preparing` because it has a budget.
    #[state(nested, context = conversation, services = directory, allow(shape))]
    Working(AgentLoop<()>),
    /// Converting its answer to a tool result.
    Reporting {
        /// The answer with the number of turns that it took, or why there is none.
        outcome: Result<(StoredMessage, u32), AgentError>,
    },
    /// It has a result for the parent's model.
    #[state(done)]
    Reported {
        /// The answer or the error.
        result: CallResult,
        /// The number of turns, if it answered.
        turn_count: Option<u32>,
    },
    /// Its answer could not be read.
    #[state(failed)]
    Unreported,
}

/// The context of a [`Subagent`] run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubagentContext {
    /// The subagent's own conversation, which starts with its task.
    pub conversation: Conversation,
    call_id: String,
    name: String,
    max_result_tokens: u64,
}

/// The services of [`Subagent`]: the subagents of one or more agents, at any depth.
#[derive(Clone, Debug)]
#[must_use]
pub struct Subagents {
    /// Only its list of subagents is used.
    directory: Agent<()>,
}

impl<T> Agent<T> {
    /// Its subagents and theirs, for `builder.register::<Subagent>(agent.subagents())`.
    pub fn subagents(&self) -> Subagents {
        let mut config = AgentConfig::clone(&self.config);
        config.subagents = flatten_subagents(&self.config, None, "");
        let directory = Agent::from_config(Arc::new(config));
        Subagents { directory }
    }
}

impl Subagents {
    /// Adds those of another agent, since an engine registers [`Subagent`] once. The two agents'
    /// subagents must have different names.
    pub fn merge(mut self, other: &Self) -> Self {
        let entries = &mut Arc::make_mut(&mut self.directory.config).subagents;
        entries.extend_from_slice(&other.directory.config.subagents);
        self
    }
}

/// Each descendant of `parent` under its path. The outermost prices apply, as they do to the total.
fn flatten_subagents(
    parent: &AgentConfig,
    outer_prices: Option<&Prices>,
    prefix: &str,
) -> Vec<SubagentEntry> {
    let prices = outer_prices.or(parent.prices.as_ref());
    let mut entries = Vec::new();
    for mut entry in parent.subagents.iter().cloned() {
        entry.path.insert_str(0, prefix);
        if prices.is_some() {
            Arc::make_mut(&mut entry.config).prices = prices.cloned();
        }
        entries.extend(flatten_subagents(
            &entry.config,
            prices,
            &format!("{}/", entry.path),
        ));
        entries.push(entry);
    }
    entries
}

#[workflow(name = "staterail-subagent", context = SubagentContext, services = Subagents)]
impl Subagent {
    #[auto]
    fn start_work(state: Starting) -> StartingTurn {
        let budget = state.budget;
        StartingTurn { budget }
    }

    #[auto]
    fn report_answer(state: Answered) -> Reporting {
        let outcome = Ok((state.reply, state.turn_count));
        Reporting { outcome }
    }

    #[auto]
    fn report_limit(state: OverBudget) -> Reporting {
        let outcome = Err(state.limit.into());
        Reporting { outcome }
    }

    #[auto]
    fn report_error(state: Failed) -> Reporting {
        let outcome = Err(state.error);
        Reporting { outcome }
    }

    /// It is an effect because only an effect can read and create an encrypted message.
    #[effect(harmless, retry(attempts = 5))]
    async fn build_report(
        state: &Reporting,
        ctx: &SubagentContext,
        io: Io<Subagents>,
    ) -> Result<CallResult, DataError> {
        let results = ResultBuilder {
            call_id: &ctx.call_id,
            name: &ctx.name,
            note: String::new(),
            is_encrypted: ctx.conversation.is_encrypted(),
        };
        Ok(match &state.outcome {
            Ok((reply, _)) => {
                let text = reply.load(&io.loader()).await?.text();
                results.build_output(ToolOutput::text(text), ctx.max_result_tokens)
            }
            Err(error) => results.build_error(&format!("The agent did not finish: {error}")),
        })
    }

    #[on(build_report.ok)]
    fn finish_report(state: Reporting, result: CallResult) -> Reported {
        let turn_count = state.outcome.ok().map(|(_, turn_count)| turn_count);
        Reported { result, turn_count }
    }

    #[on(build_report.err)]
    fn fail_report(_: Reporting) -> Unreported {
        Unreported
    }
}

/// Fails if `config` has subagents that the engine of `io` does not know how to run. Their runs
/// would otherwise wait for a worker indefinitely.
pub(super) fn check_registration(config: &AgentConfig, io: &Io) -> Result<(), AgentError> {
    if config.subagents.is_empty() || io.is_registered::<Subagent>() {
        return Ok(());
    }
    Err(AgentError::setup(
        "it has subagents: add `.register::<Subagent>(agent.subagents())` to the engine's builder",
    ))
}

pub(super) fn build_child(delegation: Delegation) -> Child<Subagent> {
    let mut conversation = Conversation::new().budget(delegation.conversation_budget as usize);
    conversation.push(delegation.task);
    let context = SubagentContext {
        conversation,
        call_id: delegation.call_id,
        name: delegation.name,
        max_result_tokens: delegation.max_result_tokens,
    };
    let budget = delegation.budget;
    Child::new(context, Starting { budget })
}

/// Answers each call of `state` from the last state of its child run, if that has one. A subagent
/// that did not answer is charged its whole share of turns.
pub(super) fn record_reports(
    state: Delegating,
    conversation: &mut Conversation,
    children: Vec<Option<Subagent>>,
) -> StartingTurn {
    let (mut budget, mut children) = (state.budget, children.into_iter());
    for call in state.batch.delegations {
        let turn_count = match children.next().flatten() {
            Some(Subagent::Reported { result, turn_count }) => {
                result.record(conversation, &mut budget);
                turn_count
            }
            _ => {
                let text = "The agent ended without a result. Its tools may have run.";
                conversation.push_unencrypted(build_error_message(&call.call_id, &call.name, text));
                None
            }
        };
        budget.count_subagent_turns(turn_count.unwrap_or(call.budget.max_turns()));
    }
    StartingTurn { budget }
}
