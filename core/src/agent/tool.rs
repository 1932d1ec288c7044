//! A tool's definition and policy, and the trait that provides tools.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::output::ToolOutput;
use crate::llm::{ToolDefinition, Validator};
use crate::machine::{AttemptError, EffectResult, Io};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
const DEFAULT_MAX_BACKOFF: Duration = Duration::from_mins(5);
const MAX_TOOL_ATTEMPTS: u32 = 100;

/// Fails with a message for the model unless the arguments decode as the function's parameters.
pub(super) type TypeCheck = fn(&Value) -> Result<(), String>;

/// A set of tools. [`#[toolset]`](macro@super::toolset) implements it for functions. Implement it
/// yourself for tools that are known only at run time.
///
/// ```
/// use serde_json::{Value, json};
/// use staterail::agent::{Tool, ToolOutput, Toolset};
/// use staterail::llm::{ToolDefinition, async_trait};
/// use staterail::{EffectResult, Io};
///
/// struct Echo(Tool);
///
/// #[async_trait]
/// impl Toolset for Echo {
///     type Services = ();
///
///     async fn list_tools(&self) -> EffectResult<Vec<Tool>> {
///         Ok(vec![self.0.clone()])
///     }
///
///     async fn call_tool(&self, _name: &str, arguments: Value, _: Io) -> EffectResult<ToolOutput> {
///         Ok(ToolOutput::text(arguments.to_string()))
///     }
/// }
///
/// let definition = ToolDefinition::new("echo", "Repeat the arguments.", json!({ "type": "object" }));
/// let tools = Echo(Tool::new(definition).harmless().needs_approval(false));
/// ```
#[async_trait]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a toolset",
    note = "put `#[toolset]` on an impl block of `{Self}`, and `#[tool]` on its functions"
)]
pub trait Toolset: Send + Sync + 'static {
    /// What the tools reach through their [`Io`].
    type Services: Send + Sync + 'static;

    /// The current tools. It is called before each model request and each tool call, so it should
    /// cache them. Keep their order stable, since providers cache the start of a request.
    async fn list_tools(&self) -> EffectResult<Vec<Tool>>;

    /// Makes one attempt of the tool `name`. The `arguments` are valid under its schema, and the
    /// call is approved if it needs to be.
    async fn call_tool(
        &self,
        name: &str,
        arguments: Value,
        io: Io<Self::Services>,
    ) -> EffectResult<ToolOutput>;
}

/// No tools.
#[async_trait]
impl Toolset for () {
    type Services = ();

    async fn list_tools(&self) -> EffectResult<Vec<Tool>> {
        Ok(Vec::new())
    }

    async fn call_tool(&self, name: &str, _: Value, _: Io) -> EffectResult<ToolOutput> {
        Err(build_unknown_tool_error(name))
    }
}

/// The error of a call of `name`, which the toolset does not list.
#[must_use]
pub fn build_unknown_tool_error(name: &str) -> AttemptError {
    AttemptError::non_retryable(format!("the toolset has no tool `{name}`"))
}

/// A toolset with its services.
#[async_trait]
pub(super) trait ErasedToolset: Send + Sync {
    async fn list_tools(&self) -> EffectResult<Vec<Tool>>;
    async fn call_tool(&self, name: &str, arguments: Value, io: &Io) -> EffectResult<ToolOutput>;
}

#[async_trait]
impl<T: Toolset> ErasedToolset for (T, Arc<T::Services>) {
    async fn list_tools(&self) -> EffectResult<Vec<Tool>> {
        Toolset::list_tools(&self.0).await
    }

    async fn call_tool(&self, name: &str, arguments: Value, io: &Io) -> EffectResult<ToolOutput> {
        let io = Io::new(Arc::clone(&self.1), Arc::clone(&io.host));
        Toolset::call_tool(&self.0, name, arguments, io).await
    }
}

/// A tool's definition, and how its calls are run. Clones share the compiled schema.
#[derive(Clone)]
#[must_use]
pub struct Tool {
    definition: Arc<ToolDefinition>,
    validator: Arc<OnceLock<Result<Validator, String>>>,
    pub(super) type_check: Option<TypeCheck>,
    pub(super) needs_approval: bool,
    pub(super) is_harmless: bool,
    pub(super) retry: Option<ToolRetry>,
    pub(super) timeout: Duration,
}

impl Tool {
    /// A tool whose calls need approval, start at most once, and time out after five minutes.
    pub fn new(definition: ToolDefinition) -> Self {
        Self {
            definition: Arc::new(definition),
            validator: Arc::default(),
            type_check: None,
            needs_approval: true,
            is_harmless: false,
            retry: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Sets whether each call waits for a person's decision.
    pub fn needs_approval(mut self, needs_approval: bool) -> Self {
        self.needs_approval = needs_approval;
        self
    }

    /// Declares that it has no side effects, so that a call may be repeated or cancelled.
    pub fn harmless(mut self) -> Self {
        self.is_harmless = true;
        self
    }

    /// Declares that a call is safe to repeat under its idempotency key, and sets how often it is.
    pub fn retry(mut self, retry: ToolRetry) -> Self {
        self.retry = Some(retry);
        self
    }

    /// Sets the limit on one attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What the model is told of it.
    #[must_use]
    pub fn definition(&self) -> &ToolDefinition {
        &self.definition
    }

    /// Compiles its schema. An agent does not run with a tool for which this fails.
    ///
    /// # Errors
    ///
    /// If the schema is invalid, or refers to another document.
    pub fn validate_schema(&self) -> Result<(), String> {
        self.get_validator().map(drop)
    }

    pub(super) fn get_validator(&self) -> Result<&Validator, String> {
        let ToolDefinition { name, schema, .. } = &*self.definition;
        (self.validator)
            .get_or_init(|| Validator::for_schema(schema))
            .as_ref()
            .map_err(|error| format!("the schema of tool `{name}` is invalid: {error}"))
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool")
            .field("name", &self.definition.name)
            .field("needs_approval", &self.needs_approval)
            .field("is_harmless", &self.is_harmless)
            .field("retry", &self.retry)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// How often a [`Tool`] is attempted before its error goes back to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ToolRetry {
    pub(super) attempts: u32,
    backoff: Duration,
    max_backoff: Option<Duration>,
}

impl ToolRetry {
    /// At most `attempts`, the first included, which is clamped to `1..=100`.
    pub fn new(attempts: u32) -> Self {
        Self {
            attempts: attempts.clamp(1, MAX_TOOL_ATTEMPTS),
            backoff: Duration::from_secs(1),
            max_backoff: None,
        }
    }

    /// Sets the delay after the first failure, which doubles each time. The default is one second.
    pub fn backoff(mut self, backoff: Duration) -> Self {
        self.backoff = backoff;
        self
    }

    /// Sets the longest delay, before jitter. The default is five minutes, and the limit an hour.
    pub fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.max_backoff = Some(max_backoff);
        self
    }

    /// The delay after the attempt `attempt_number`, counted from 1.
    pub(super) fn compute_delay(&self, attempt_number: u32) -> Duration {
        let factor = 2_u32.saturating_pow(attempt_number.saturating_sub(1));
        let default_max = DEFAULT_MAX_BACKOFF.max(self.backoff);
        (self.backoff.saturating_mul(factor)).min(self.max_backoff.unwrap_or(default_max))
    }
}
