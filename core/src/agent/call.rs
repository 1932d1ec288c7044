//! One attempt of one tool call, under its tool's policy.
//!
//! The calls of a turn are the items of one effect, which the engine repeats after a crash. Each
//! attempt then decides whether its tool may run again. One that may not answers the model instead,
//! so no call stays in doubt and parks the run.

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::arguments::validate_for_tool;
use super::batch::{ApprovalStatus, PreparedCall};
use super::budget::Budget;
use super::config::{Agent, AgentConfig, erase_services};
use super::interruption::{is_exit_waiting, run_until_exit};
use super::output::{CallResult, ResultBuilder};
use super::tool::{ErasedToolset, Tool, ToolRetry};
use crate::machine::{Advice, AttemptError, EffectResult, Io, ResultExt, Retryable};

/// The limits on finding the tool and loading its arguments, which need a server or the store.
const LOOKUP_ATTEMPTS: u32 = 4;
const LOOKUP_TIMEOUT: Duration = Duration::from_mins(1);

const UNKNOWN_OUTCOME: &str =
    "It is unknown whether the call took effect. Do not repeat it without checking.";

impl<T> Agent<T> {
    /// Makes one attempt of `call`, from within the effect that was given `io`.
    ///
    /// Declare that effect with `each`, with `retry(attempts = 1000, backoff = "0s")` and with a long
    /// `timeout`. The tool's own policy then decides how often and how long it runs.
    ///
    /// # Errors
    ///
    /// Only to ask for another attempt. A final failure is a result, which goes back to the model.
    pub fn call_tool<'a, S: ?Sized>(
        &'a self,
        io: &Io<S>,
        budget: &'a Budget,
        call: PreparedCall,
    ) -> BoxFuture<'a, EffectResult<CallResult>> {
        Box::pin(run_attempt(&self.config, erase_services(io), budget, call))
    }
}

async fn run_attempt(
    root: &AgentConfig,
    io: Io,
    budget: &Budget,
    call: PreparedCall,
) -> EffectResult<CallResult> {
    let mut attempt = CallAttempt {
        io: &io,
        call: &call,
        results: ResultBuilder {
            call_id: &call.call_id,
            name: &call.name,
            note: String::new(),
            is_encrypted: call.arguments.is_encrypted(),
        },
    };
    io.note("tool", &call.name);
    let lookup = tokio::time::timeout(LOOKUP_TIMEOUT, attempt.look_up_tool(root, budget));
    let lookup = run_until_exit(&io, lookup).await;
    let error = match lookup {
        None => return Ok(attempt.report_failure("The call was interrupted.", false)),
        Some(Ok(Ok((toolset, tool, arguments)))) => {
            if call.status == ApprovalStatus::Edited {
                attempt.results.note_edit(&arguments);
            }
            return attempt.run_tool(toolset, &tool, arguments).await;
        }
        Some(Ok(Err(error))) => error,
        Some(Err(_)) => AttemptError::retryable("listing the tools timed out"),
    };
    attempt.handle_error(error, Some(ToolRetry::new(LOOKUP_ATTEMPTS)), false)
}

struct CallAttempt<'a> {
    io: &'a Io,
    call: &'a PreparedCall,
    results: ResultBuilder<'a>,
}

impl CallAttempt<'_> {
    /// Finds the tool as it is now, which a deploy or a server may have changed since the turn.
    async fn look_up_tool<'c>(
        &self,
        root: &'c AgentConfig,
        budget: &Budget,
    ) -> EffectResult<(&'c dyn ErasedToolset, Tool, Value)> {
        let name = &self.call.name;
        for toolset in &root.resolve(budget).non_retryable()?.toolsets {
            let mut tools = toolset.list_tools().await?.into_iter();
            if let Some(tool) = tools.find(|tool| tool.definition().name == *name) {
                let arguments = self.call.arguments.load(&self.io.loader()).await?;
                return Ok((&**toolset, tool, arguments));
            }
        }
        Err(AttemptError::non_retryable("the tool no longer exists"))
    }

    async fn run_tool(
        &self,
        toolset: &dyn ErasedToolset,
        tool: &Tool,
        arguments: Value,
    ) -> EffectResult<CallResult> {
        let (io, call) = (self.io, self.call);
        if let Some(result) = self.check_preconditions(tool, &arguments) {
            return Ok(result);
        }
        let is_repeatable = tool.is_harmless || tool.retry.is_some();
        if !is_repeatable {
            io.mark_unrepeatable();
        }
        // The model knows the arguments, but no secret that the tool opens.
        let known_secret_count = io.count_opened_secrets();
        let run = tokio::time::timeout(tool.timeout, toolset.call_tool(&call.name, arguments, io));
        let result = match tool.is_harmless {
            true => run_until_exit(io, run).await,
            false => Some(run.await),
        };
        let error = match result {
            Some(Ok(Ok(output))) => {
                return Ok(self.results.build_output(output, call.max_result_tokens));
            }
            // Another worker continues, and the attempt does not count.
            Some(Ok(Err(error)))
                if error.is_cancellation
                    && is_repeatable
                    && io.check_cancelled().is_err()
                    && !is_exit_waiting(io) =>
            {
                return Err(error);
            }
            Some(Ok(Err(error))) => io.mask_secrets(error, known_secret_count),
            Some(Err(_)) => format!("it timed out after {:?}", tool.timeout).into(),
            None => AttemptError::non_retryable("it was interrupted"),
        };
        if tool.is_harmless {
            let text = format!("The tool failed: {error}");
            return (self.request_retry(&error, tool.retry, false))
                .map(|()| self.report_error(&text));
        }
        let may_have_acted = error.advice() == Advice::Unknown;
        self.handle_error(error, tool.retry, may_have_acted)
    }

    /// The result, if the tool must not run.
    fn check_preconditions(&self, tool: &Tool, arguments: &Value) -> Option<CallResult> {
        let is_approved = match self.call.status {
            ApprovalStatus::NotRequired => !tool.needs_approval,
            ApprovalStatus::Pending => false,
            ApprovalStatus::Approved | ApprovalStatus::Edited => true,
        };
        let max_attempts_after_doubt = match (tool.retry, tool.is_harmless) {
            (None, false) => 0,
            (Some(retry), false) => retry.attempts,
            // As for an effect, a restart of the worker does not fail a harmless tool.
            (retry, true) => retry.map_or(2, |retry| retry.attempts.max(2)),
        };
        if self.io.may_have_acted_before() && self.io.count_attempts() > max_attempts_after_doubt {
            let text = "The tool crashed, or its worker was lost.";
            return Some(match tool.is_harmless {
                true => self.report_error(text),
                false => self.report_failure(text, true),
            });
        } else if !is_approved {
            return Some(self.report_failure("The tool needs approval, and has none.", false));
        }
        let reason = validate_for_tool(tool, arguments).err()?;
        let text = format!("The tool did not run, because its arguments are invalid: {reason}");
        Some(self.results.build_invalid(&text))
    }

    fn handle_error(
        &self,
        error: AttemptError,
        retry: Option<ToolRetry>,
        may_have_acted: bool,
    ) -> EffectResult<CallResult> {
        self.request_retry(&error, retry, may_have_acted)?;
        Ok(self.report_failure(&format!("The tool failed: {error}"), may_have_acted))
    }

    /// Fails with an error that makes the engine repeat the attempt, if `retry` allows that.
    fn request_retry(
        &self,
        error: &AttemptError,
        retry: Option<ToolRetry>,
        may_have_acted: bool,
    ) -> EffectResult<()> {
        let attempt_count = self.io.count_attempts();
        let Some(retry) = retry.filter(|retry| attempt_count < retry.attempts) else {
            return Ok(());
        };
        let delay = match error.retry_advice() {
            _ if is_exit_waiting(self.io) => return Ok(()),
            Advice::GiveUp => return Ok(()),
            Advice::RetryAfter(delay) => delay.max(retry.compute_delay(attempt_count)),
            Advice::Retry | Advice::Unknown => retry.compute_delay(attempt_count),
        };
        let mut error = error.clone().with_advice(match may_have_acted {
            true => Advice::Unknown,
            false => Advice::RetryAfter(delay),
        });
        (error.retry_advice, error.is_cancellation) = (Advice::RetryAfter(delay), false);
        if self.results.is_encrypted {
            // The history stores it in the clear, and it may quote the arguments.
            error.redact();
        }
        Err(error)
    }

    /// Also tells the model if this attempt or an earlier one may have had its side effect.
    fn report_failure(&self, text: &str, may_have_acted: bool) -> CallResult {
        if may_have_acted || self.io.may_have_acted_before() {
            self.io.note("result", "unknown");
            // It comes first, since a long `text` is truncated.
            return self
                .results
                .build_error(&format!("{UNKNOWN_OUTCOME} {text}"));
        }
        self.report_error(text)
    }

    fn report_error(&self, text: &str) -> CallResult {
        self.io.note("result", "error");
        self.results.build_error(text)
    }
}
