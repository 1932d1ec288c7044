//! One model turn: the request, and the validation of the calls in its reply.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arguments::{ToolArguments, validate_for_tool};
use super::batch::{ApprovalStatus, Delegation, PreparedCall, ToolBatch};
use super::budget::{Budget, Limits};
use super::config::{Agent, AgentConfig, SubagentEntry, TASK_ARGUMENT, erase_services};
use super::error::AgentError;
use super::interruption::run_until_exit;
use super::output::{CallResult, ResultBuilder, store_message};
use super::tool::Tool;
use crate::data::Secret;
use crate::llm::{Conversation, LlmError, Message, StoredMessage, ToolCall};
use crate::lock::lock;
use crate::machine::Io;

/// Further calls of a turn get an error.
const MAX_CALLS_PER_TURN: usize = 64;
/// The arguments and schemas of a turn's calls are kept in a state, which has a limit of 4 MiB.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// A reply past either of these is an error, since even the answers to its calls could not be stored.
const MAX_CALLS_PER_REPLY: usize = 256;
const MAX_CALL_ID_BYTES: usize = 2048;
/// No tool has a longer name.
const MAX_NAME_BYTES: usize = 64;

/// The model's reply, with its calls validated. An effect returns it, and the action of its `ok`
/// edge calls [`record`](Self::record).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ModelTurn(TurnContent);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TurnContent {
    Answer(StoredMessage),
    Calls {
        reply: StoredMessage,
        batch: ToolBatch,
        /// The answers to the calls that are not in `batch`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        errors: Vec<CallResult>,
    },
    Interrupted {
        partial_reply: Option<StoredMessage>,
    },
}

/// What follows a [`ModelTurn`].
#[derive(Clone, Debug, PartialEq)]
pub enum TurnOutcome {
    /// The model called no tool.
    Answer(StoredMessage),
    /// The model called tools. The batch is empty if every call was invalid.
    Calls(ToolBatch),
    /// A transition waits to exit the effect's state, so the reply was truncated.
    Interrupted,
}

impl ModelTurn {
    /// Adds the reply and the errors of its invalid calls to `conversation`, and counts the turn.
    pub fn record(self, conversation: &mut Conversation, budget: &mut Budget) -> TurnOutcome {
        budget.count_turn();
        match self.0 {
            TurnContent::Answer(reply) => {
                conversation.push(reply.clone());
                TurnOutcome::Answer(reply)
            }
            TurnContent::Calls {
                reply,
                batch,
                errors,
            } => {
                conversation.push(reply);
                for error in errors {
                    error.record(conversation, budget);
                }
                TurnOutcome::Calls(batch)
            }
            TurnContent::Interrupted { partial_reply } => {
                conversation.extend(partial_reply);
                TurnOutcome::Interrupted
            }
        }
    }
}

impl<T> Agent<T> {
    /// Makes one model turn, from within the effect that was given `io`.
    ///
    /// Declare that effect with `retry` and not `harmless`. An exit then waits for it, and it returns
    /// at once with the text so far.
    ///
    /// # Errors
    ///
    /// If `budget` is used up, the tools cannot be listed, or the model call fails.
    pub fn generate<'a, S: ?Sized>(
        &'a self,
        io: &Io<S>,
        conversation: &'a Conversation,
        budget: &'a Budget,
    ) -> BoxFuture<'a, Result<ModelTurn, AgentError>> {
        Box::pin(generate(
            &self.config,
            erase_services(io),
            conversation,
            budget,
        ))
    }
}

async fn generate(
    root: &AgentConfig,
    io: Io,
    conversation: &Conversation,
    budget: &Budget,
) -> Result<ModelTurn, AgentError> {
    let (config, is_encrypted) = (root.resolve(budget)?, conversation.is_encrypted());
    config.check_budget(&io, budget)?;
    let partial_text = Arc::new(Mutex::new(String::new()));
    let request = async {
        let tools = config.list_tools().await?;
        let definitions: Vec<_> = (list_offered_tools(config, &tools).into_iter())
            .map(|tool| tool.definition().clone())
            .collect();
        let chat = (config.model.chat(&io, conversation))
            .system(&config.system_prompt)
            .tools(definitions)
            .copy_text_to(Arc::clone(&partial_text));
        Ok::<_, AgentError>((chat.fetch_message().await?, tools))
    };
    let Some(result) = run_until_exit(&io, request).await else {
        let text = std::mem::take(&mut *lock(&partial_text));
        let partial_reply = (!text.trim().is_empty())
            .then(|| store_message(Message::assistant(text), is_encrypted));
        return Ok(ModelTurn(TurnContent::Interrupted { partial_reply }));
    };
    let (reply, tools) = result?;
    let calls: Vec<_> = reply.tool_calls().collect();
    if calls.is_empty() {
        let reply = store_message(reply, is_encrypted);
        return Ok(ModelTurn(TurnContent::Answer(reply)));
    }
    check_reply_size(&calls)?;

    let free_tokens = (conversation.count_free_tokens()).saturating_sub(reply.estimate_tokens());
    let result_share = free_tokens.min(conversation.token_budget() / 2)
        / calls.len().min(MAX_CALLS_PER_TURN) as u64;
    let mut builder = BatchBuilder {
        config,
        io: &io,
        budget,
        tools: &tools,
        is_encrypted,
        conversation_budget: conversation.token_budget(),
        max_result_tokens: config.max_result_tokens.min(result_share),
        subagent_limits: compute_subagent_limits(config, &io, budget, &calls)?,
        byte_count: 0,
        batch: ToolBatch::default(),
    };
    let errors = calls.iter().filter_map(|call| {
        let text = builder.add_call(call).err()?;
        let results = ResultBuilder {
            call_id: &call.id,
            name: truncate_name(&call.name),
            note: String::new(),
            is_encrypted,
        };
        Some(results.build_invalid(&text))
    });
    Ok(ModelTurn(TurnContent::Calls {
        errors: errors.collect(),
        batch: builder.batch,
        reply: store_message(reply, is_encrypted),
    }))
}

fn list_offered_tools<'a>(config: &'a AgentConfig, tools: &'a [Tool]) -> Vec<&'a Tool> {
    let subagents = config.subagents.iter().map(|entry| &entry.tool);
    tools.iter().chain(subagents).collect()
}

fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

fn check_reply_size(calls: &[&ToolCall]) -> Result<(), LlmError> {
    let problem = if calls.len() > MAX_CALLS_PER_REPLY {
        format!(
            "it has {} tool calls, and the limit is {MAX_CALLS_PER_REPLY}",
            calls.len()
        )
    } else if calls.iter().any(|call| call.id.len() > MAX_CALL_ID_BYTES) {
        format!("the ID of a tool call has over {MAX_CALL_ID_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(LlmError::Invalid { problem })
}

/// What is left of `budget` after this turn, and how many share it: each subagent that is called,
/// and the agent itself.
fn compute_subagent_limits(
    config: &AgentConfig,
    io: &Io,
    budget: &Budget,
    calls: &[&ToolCall],
) -> Result<(Limits, u32), AgentError> {
    let delegations = calls.iter().filter_map(|call| find_subagent(config, call));
    let mut remaining = budget.compute_remaining(io, config.prices.as_ref())?;
    remaining.max_turns = remaining.max_turns.saturating_sub(1);
    Ok((remaining, delegations.count() as u32 + 1))
}

fn find_subagent<'a>(config: &'a AgentConfig, call: &ToolCall) -> Option<&'a SubagentEntry> {
    (config.subagents.iter()).find(|entry| entry.path == call.name)
}

struct BatchBuilder<'a> {
    config: &'a AgentConfig,
    io: &'a Io,
    budget: &'a Budget,
    tools: &'a [Tool],
    is_encrypted: bool,
    conversation_budget: u64,
    max_result_tokens: u64,
    /// See [`compute_subagent_limits`].
    subagent_limits: (Limits, u32),
    /// The size of the arguments and schemas in `batch`.
    byte_count: usize,
    batch: ToolBatch,
}

impl BatchBuilder<'_> {
    /// Fails with the error for the model.
    fn add_call(&mut self, call: &ToolCall) -> Result<(), String> {
        if self.batch.calls.len() + self.batch.delegations.len() >= MAX_CALLS_PER_TURN {
            return Err(format!(
                "The tool did not run: a turn may have at most {MAX_CALLS_PER_TURN} calls."
            ));
        }
        let offered = list_offered_tools(self.config, self.tools);
        let Some(tool) = (offered.iter()).find(|tool| tool.definition().name == call.name) else {
            let names: Vec<_> = offered.iter().map(|tool| &tool.definition().name).collect();
            let name = truncate_name(&call.name);
            return Err(format!(
                "There is no tool `{name}`. The tools are {names:?}."
            ));
        };
        let arguments = self.parse_arguments(tool, call).map_err(|reason| {
            format!("The tool did not run, because its arguments are invalid: {reason}")
        })?;
        match find_subagent(self.config, call) {
            Some(entry) => self.add_delegation(entry, call, &arguments),
            None => self.add_tool_call(tool, call, arguments)?,
        }
        Ok(())
    }

    fn parse_arguments(&mut self, tool: &Tool, call: &ToolCall) -> Result<Value, String> {
        self.reserve_bytes(call.arguments.len())?;
        let arguments = (call.parse_arguments())
            .map_err(|error| format!("they are not valid JSON: {error}"))?;
        validate_for_tool(tool, &arguments)?;
        Ok(arguments)
    }

    fn reserve_bytes(&mut self, byte_count: usize) -> Result<(), String> {
        if self.byte_count + byte_count > MAX_BATCH_BYTES {
            return Err(format!(
                "the calls of one turn may take at most {MAX_BATCH_BYTES} bytes"
            ));
        }
        self.byte_count += byte_count;
        Ok(())
    }

    fn add_tool_call(&mut self, tool: &Tool, call: &ToolCall, value: Value) -> Result<(), String> {
        let is_editable = tool.needs_approval && !self.is_encrypted;
        let schema = is_editable.then(|| tool.definition().schema.to_string());
        self.reserve_bytes(schema.as_ref().map_or(0, String::len))?;
        let approval_id = tool.needs_approval.then(|| self.compute_approval_id());
        self.batch.calls.push(PreparedCall {
            call_id: call.id.clone(),
            name: call.name.clone(),
            arguments: match self.is_encrypted {
                true => ToolArguments::Encrypted(Secret::new(&value)),
                false => ToolArguments::Plain(value),
            },
            status: match tool.needs_approval {
                true => ApprovalStatus::Pending,
                false => ApprovalStatus::NotRequired,
            },
            approval_id,
            schema,
            max_result_tokens: self.max_result_tokens,
        });
        Ok(())
    }

    /// A model's own call IDs may repeat, but an idempotency key belongs to one turn of one run.
    fn compute_approval_id(&self) -> String {
        let source = format!("{}/{}", self.io.key(), self.batch.calls.len());
        hex::encode(&blake3::hash(source.as_bytes()).as_bytes()[..12])
    }

    fn add_delegation(&mut self, entry: &SubagentEntry, call: &ToolCall, arguments: &Value) {
        let (remaining, share_count) = self.subagent_limits;
        let mut budget = Budget::new(
            remaining.divide(share_count, entry.config.limits),
            entry.config.summary_instructions.is_some(),
        );
        budget.subagent_path = Some(match &self.budget.subagent_path {
            Some(parent_path) => format!("{parent_path}/{}", entry.path),
            None => entry.path.clone(),
        });
        let task = Message::user(arguments[TASK_ARGUMENT].as_str().unwrap_or_default());
        self.batch.delegations.push(Delegation {
            call_id: call.id.clone(),
            name: call.name.clone(),
            task: store_message(task, self.is_encrypted),
            budget,
            conversation_budget: self.conversation_budget,
            max_result_tokens: self.max_result_tokens,
        });
    }
}
