//! Agents: a model that calls tools in a loop, durably.
//!
//! [`macro@toolset`] makes functions into tools, an [`Agent`] combines them with a model and limits,
//! and [`AgentLoop`] is the subchart that runs it. The manual's page is `docs/agents.md`.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use staterail::agent::{Agent, AgentLoop, toolset};
//! use staterail::llm::{Conversation, Message};
//! use staterail::{States, workflow};
//!
//! struct WeatherTools;
//!
//! #[toolset]
//! impl WeatherTools {
//!     /// Get the weather.
//!     #[tool(harmless, timeout = "10s")]
//!     async fn get_weather(/** A city name. */ city: String) -> String {
//!         format!("Rain in {city}.")
//!     }
//! }
//!
//! #[derive(States, Clone, Serialize, Deserialize)]
//! enum Chat {
//!     #[state(initial)] Idle,
//!     #[state(nested, defer(say))] Responding(AgentLoop<WeatherTools>),
//! }
//! use chat::*;
//!
//! #[workflow(name = "chat", context = Conversation, services = Agent<WeatherTools>)]
//! impl Chat {
//!     #[on]
//!     fn say(_: Idle, chat: &mut Conversation, text: String) -> Responding {
//!         chat.push(Message::user(text));
//!         Responding
//!     }
//!     #[on(done)] fn finish(_: Responding) -> Idle { Idle }
//! }
//! # fn main() {}
//! ```
//!
//! # A graph of your own
//!
//! The loop's parts are public. This graph makes one turn, runs its calls and ends.
//!
//! ```
//! use serde::{Deserialize, Serialize};
//! use staterail::agent::{Agent, AgentError, Budget, CallResult, ModelTurn, PreparedCall, ToolBatch, TurnOutcome};
//! use staterail::llm::Conversation;
//! use staterail::{EffectResult, Either, Io, States, workflow};
//!
//! #[derive(States, Clone, Serialize, Deserialize)]
//! enum Dispatch {
//!     #[state(initial)] Choosing,
//!     Calling { budget: Budget, batch: ToolBatch },
//!     #[state(done)] Finished,
//!     #[state(failed)] Stopped,
//! }
//! use dispatch::*;
//!
//! #[workflow(name = "dispatch", context = Conversation, services = Agent<()>)]
//! impl Dispatch {
//!     #[effect(harmless, retry(attempts = 3))]
//!     async fn choose(_: &Choosing, chat: &Conversation, io: Io<Agent<()>>) -> Result<(Budget, ModelTurn), AgentError> {
//!         let budget = io.create_budget(&io);
//!         let turn = io.generate(&io, chat, &budget).await?;
//!         Ok((budget, turn))
//!     }
//!
//!     #[on(choose.ok)]
//!     fn store_turn(_: Choosing, chat: &mut Conversation, choice: (Budget, ModelTurn)) -> Either<Calling, Finished> {
//!         let (mut budget, turn) = choice;
//!         match turn.record(chat, &mut budget) {
//!             TurnOutcome::Calls(batch) => Either::A(Calling { budget, batch }),
//!             _ => Either::B(Finished),
//!         }
//!     }
//!     #[on(choose.err)] fn stop_choosing(_: Choosing) -> Stopped { Stopped }
//!
//!     // A call that needs approval does not run, unless an event has called `batch.approve` or `batch.edit`.
//!     fn list_calls(state: &Calling) -> Vec<PreparedCall> { state.batch.calls().to_vec() }
//!
//!     // Each tool's own options apply, within these.
//!     #[effect(each = list_calls, retry(attempts = 1000, backoff = "0s"), timeout = "24h")]
//!     async fn call(state: &Calling, call: PreparedCall, io: Io<Agent<()>>) -> EffectResult<CallResult> {
//!         io.call_tool(&io, &state.budget, call).await
//!     }
//!
//!     #[on(call.ok)]
//!     fn store_results(mut state: Calling, chat: &mut Conversation, results: Vec<CallResult>) -> Finished {
//!         results.into_iter().for_each(|result| result.record(chat, &mut state.budget));
//!         Finished
//!     }
//!     #[on(call.err)] fn stop_calling(_: Calling) -> Stopped { Stopped }
//! }
//! # fn main() {}
//! ```

mod arguments;
mod batch;
mod budget;
mod call;
mod chart;
mod config;
mod error;
#[doc(hidden)]
pub mod function_tool;
mod interruption;
mod output;
mod subagent;
mod tool;
mod turn;

pub use arguments::ToolArguments;
pub use batch::{PreparedCall, ToolBatch};
pub use budget::Budget;
pub use chart::{AgentLoop, states};
pub use config::Agent;
pub use error::{AgentError, ApprovalError, Limit};
pub use output::{CallResult, ToolOutput};
pub use staterail_macros::toolset;
pub use subagent::{Subagent, SubagentContext, SubagentEvent, Subagents};
pub use tool::{Tool, ToolRetry, Toolset};
pub use turn::{ModelTurn, TurnOutcome};
