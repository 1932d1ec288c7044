//! An agent's model, prompt, tools and limits.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::budget::{Budget, Limits};
use super::error::AgentError;
use super::tool::{ErasedToolset, Tool, Toolset};
use crate::llm::{Conversation, ConversationSummary, Model, Prices, ToolDefinition};
use crate::machine::{Advice, Io, ModelUsage, Usage};

const DEFAULT_MAX_RESULT_TOKENS: u64 = 20_000;
const DEFAULT_SUMMARY_INSTRUCTIONS: &str = "You keep the memory of an assistant. Keep the user's \
    goals, preferences and decisions, the facts that tools returned, the actions that were taken, \
    and what is still open.";

/// The name of a subagent's only argument.
pub(super) const TASK_ARGUMENT: &str = "task";

/// A model with a system prompt, the tools `T` and limits: the services of an
/// [`AgentLoop<T>`](super::AgentLoop). It holds nothing of any run, and is cheap to clone.
///
/// Each limit applies to one answer, which is one stay in the loop, and includes subagents.
///
/// ```
/// use staterail::agent::Agent;
/// use staterail::llm::{Model, Price, Prices, Script};
///
/// let agent = Agent::new(Model::new(Script::default()), (), ())
///     .system("Be brief.")
///     .max_turns(10)
///     .prices(Prices::new().with("script", Price::per_million_tokens(2.0, 10.0)))
///     .max_cost(0.50);
/// ```
#[must_use]
pub struct Agent<T> {
    pub(super) config: Arc<AgentConfig>,
    toolset: PhantomData<fn() -> T>,
}

/// An [`Agent`] without its type parameter, so that the loop's code is compiled once.
#[derive(Clone)]
pub(super) struct AgentConfig {
    pub model: Model,
    pub system_prompt: String,
    pub toolsets: Vec<Arc<dyn ErasedToolset>>,
    pub subagents: Vec<SubagentEntry>,
    pub limits: Limits,
    pub prices: Option<Prices>,
    pub max_result_tokens: u64,
    pub summary_instructions: Option<String>,
}

#[derive(Clone)]
pub(super) struct SubagentEntry {
    /// The tool's name. In [`Subagents`](super::Subagents), it follows those of its ancestors.
    pub path: String,
    pub tool: Tool,
    pub config: Arc<AgentConfig>,
}

impl<T: Toolset> Agent<T> {
    /// An agent whose `tools` reach `services` through their `Io`. Pass `()` for either if there
    /// are none.
    pub fn new(model: Model, tools: T, services: impl Into<Arc<T::Services>>) -> Self {
        let services: Arc<T::Services> = services.into();
        Self::from_config(Arc::new(AgentConfig {
            model,
            system_prompt: String::new(),
            toolsets: vec![Arc::new((tools, services))],
            subagents: Vec::new(),
            limits: Limits::DEFAULT,
            prices: None,
            max_result_tokens: DEFAULT_MAX_RESULT_TOKENS,
            summary_instructions: Some(DEFAULT_SUMMARY_INSTRUCTIONS.to_owned()),
        }))
    }
}

impl<T> Agent<T> {
    pub(super) fn from_config(config: Arc<AgentConfig>) -> Self {
        let toolset = PhantomData;
        Self { config, toolset }
    }

    fn configure(mut self, update: impl FnOnce(&mut AgentConfig)) -> Self {
        update(Arc::make_mut(&mut self.config));
        self
    }

    /// Sets the system prompt.
    pub fn system(self, prompt: impl Into<String>) -> Self {
        self.configure(|config| config.system_prompt = prompt.into())
    }

    /// Adds more tools, such as those that are known only at run time.
    pub fn toolset(self, tools: impl Toolset<Services = ()>) -> Self {
        self.configure(|config| config.toolsets.push(Arc::new((tools, Arc::new(())))))
    }

    /// Adds `agent` as the tool `name`, whose one argument is a task in words. Each call is a child
    /// run of [`Subagent`](super::Subagent), with a conversation of its own.
    pub fn subagent<U>(self, name: &str, description: &str, agent: Agent<U>) -> Self {
        let task = "The task, with all that is needed for it. The agent sees nothing else.";
        let schema = serde_json::json!({
            "type": "object",
            "properties": { TASK_ARGUMENT: { "type": "string", "description": task } },
            "required": [TASK_ARGUMENT],
            "additionalProperties": false,
        });
        let entry = SubagentEntry {
            path: name.to_owned(),
            tool: Tool::new(ToolDefinition::new(name, description, schema)),
            config: agent.config,
        };
        self.configure(|config| config.subagents.push(entry))
    }

    /// Limits the model's turns. The default is 50.
    pub fn max_turns(self, turn_count: u32) -> Self {
        self.configure(|config| config.limits.max_turns = turn_count)
    }

    /// Starts no request once this many tokens are spent, input and output together. The default is
    /// 2,000,000.
    pub fn max_tokens(self, token_count: u64) -> Self {
        self.configure(|config| config.limits.max_tokens = token_count)
    }

    /// Starts no request once the tokens cost this much, in the currency of
    /// [`prices`](Self::prices), which it requires. With prices, the default is 10.
    pub fn max_cost(self, cost: f64) -> Self {
        self.configure(|config| {
            config.limits.max_cost = cost;
            config.prices.get_or_insert_default();
        })
    }

    /// Sets the prices of its models and those of its subagents, and so enables the limit on cost.
    pub fn prices(self, prices: Prices) -> Self {
        self.configure(|config| config.prices = Some(prices))
    }

    /// Sets how many consecutive turns may have an unknown tool, invalid arguments or an oversized
    /// result, and still go back to the model. The default is 3.
    pub fn max_invalid_turns(self, turn_count: u32) -> Self {
        self.configure(|config| config.limits.max_invalid_turns = turn_count)
    }

    /// Limits one tool result. The default is 20,000. The results of one turn also share half of
    /// the conversation's budget equally.
    pub fn max_result_tokens(self, token_count: u64) -> Self {
        self.configure(|config| config.max_result_tokens = token_count)
    }

    /// Says what the summary of a long conversation must keep.
    pub fn summary_instructions(self, instructions: impl Into<String>) -> Self {
        self.configure(|config| config.summary_instructions = Some(instructions.into()))
    }

    /// Leaves the oldest turns of a long conversation out, and does not summarize them.
    pub fn without_summary(self) -> Self {
        self.configure(|config| config.summary_instructions = None)
    }

    /// Its model, for a workflow's other effects.
    #[must_use]
    pub fn model(&self) -> &Model {
        &self.config.model
    }

    /// The budget of a new answer, from within the effect that was given `io`.
    #[must_use]
    pub fn create_budget<S: ?Sized>(&self, io: &Io<S>) -> Budget {
        let config = &self.config;
        Budget::new(config.limits, config.summary_instructions.is_some()).exclude_run_usage(io)
    }
}

impl AgentConfig {
    /// The agent that `budget` belongs to: this one, or in a child run one of its subagents.
    pub fn resolve(&self, budget: &Budget) -> Result<&Self, AgentError> {
        let Some(path) = &budget.subagent_path else {
            return Ok(self);
        };
        let mut entries = self.subagents.iter().filter(|entry| entry.path == *path);
        let problem = match (entries.next(), entries.next()) {
            (Some(entry), None) => return Ok(&entry.config),
            (None, _) => "is not among",
            (Some(_), Some(_)) => "occurs twice in",
        };
        Err(AgentError::setup(format!(
            "subagent `{path}` {problem} the `Subagents` that are registered"
        )))
    }

    /// Fails if another request would be over `budget`, or could not be priced.
    pub fn check_budget(&self, io: &Io, budget: &Budget) -> Result<(), AgentError> {
        if let Some(prices) = &self.prices {
            prices.compute_cost(&[ModelUsage::new(self.model.name(), Usage::default())])?;
        }
        budget.check_limits(io, self.prices.as_ref())
    }

    /// The current tools of each toolset.
    pub async fn list_tools(&self) -> Result<Vec<Tool>, AgentError> {
        let mut tools = Vec::new();
        for toolset in &self.toolsets {
            tools.extend(toolset.list_tools().await.map_err(|error| {
                let reason = error.to_string();
                match error.retry_advice() {
                    Advice::GiveUp => AgentError::Setup { reason },
                    _ => AgentError::ToolsUnavailable { reason },
                }
            })?);
        }
        (tools.iter().try_for_each(Tool::validate_schema)).map_err(AgentError::setup)?;
        Ok(tools)
    }

    pub async fn summarize(
        &self,
        io: Io,
        conversation: &Conversation,
        budget: &Budget,
    ) -> Result<ConversationSummary, AgentError> {
        let config = self.resolve(budget)?;
        config.check_budget(&io, budget)?;
        let instructions = config.summary_instructions.as_deref();
        let instructions = instructions.unwrap_or(DEFAULT_SUMMARY_INSTRUCTIONS);
        let summary = (config.model).summarize_conversation(&io, conversation, instructions);
        Ok(summary.await?)
    }
}

/// The same attempt without its services.
pub(super) fn erase_services<S: ?Sized>(io: &Io<S>) -> Io {
    Io::new(Arc::new(()), Arc::clone(&io.host))
}

impl<T> Clone for Agent<T> {
    fn clone(&self) -> Self {
        Self::from_config(Arc::clone(&self.config))
    }
}

impl<T> fmt::Debug for Agent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent")
            .field("model", &self.config.model)
            .field("limits", &self.config.limits)
            .finish_non_exhaustive()
    }
}
