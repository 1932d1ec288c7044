//! Counts the tokens of one request, however it ends.

use std::sync::Mutex;

use tokio::time::Instant;

use super::tokens::{UpperEstimate, estimate_max_tokens};
use super::{LlmError, Part, Reply, Request, StreamEvent};
use crate::lock::lock;
use crate::machine::{Io, ModelUsage, Usage};

/// The output that is assumed at most for a request that sets no `max_output_tokens`.
const DEFAULT_OUTPUT_ESTIMATE: u64 = 16_384;

/// The speed that is assumed for reasoning which the provider does not stream.
const HIDDEN_TOKENS_PER_SECOND: u64 = 200;

/// Tracks one request. If it is dropped before [`finish`](Self::finish), as at a timeout, it
/// records an estimate.
pub(super) struct UsageTracker<'a> {
    io: &'a Io,
    /// An upper estimate of the whole request.
    limit: ModelUsage,
    started_at: Instant,
    progress: Mutex<Progress>,
    is_in_flight: bool,
}

struct Progress {
    /// The provider's latest running count.
    reported: ModelUsage,
    text: UpperEstimate,
    reasoning: UpperEstimate,
    /// Set by the first event. A request that fails before it is not billed.
    is_accepted: bool,
}

impl<'a> UsageTracker<'a> {
    /// Returns once the upper estimate is durable, so that the request may be sent.
    pub async fn start(io: &'a Io, model_name: &str, request: &Request) -> Self {
        let limit = Usage {
            input_tokens: request.estimate_max_input_tokens(),
            output_tokens: request
                .max_output_tokens
                .map_or(DEFAULT_OUTPUT_ESTIMATE, u64::from),
        };
        let limit = ModelUsage::new(model_name, limit);
        io.add_usage_estimate(&limit);
        let mut tracker = Self {
            io,
            limit,
            started_at: Instant::now(),
            progress: Mutex::new(Progress {
                reported: ModelUsage::new(model_name, Usage::default()),
                text: UpperEstimate::default(),
                reasoning: UpperEstimate::default(),
                is_accepted: false,
            }),
            // Nothing is sent yet, so a drop during the commit records nothing.
            is_in_flight: false,
        };
        io.commit_usage_reservation().await;
        (tracker.is_in_flight, tracker.started_at) = (true, Instant::now());
        tracker
    }

    pub fn handle_event(&self, event: StreamEvent<'_>) {
        let mut progress = lock(&self.progress);
        progress.is_accepted = true;
        match event {
            StreamEvent::Accepted => {}
            StreamEvent::Text(text) => progress.text.add(text),
            StreamEvent::Reasoning(text) => progress.reasoning.add(text),
            StreamEvent::Usage(usage) => progress.reported.clone_from(usage),
        }
    }

    /// Records the usage of the request that ended with `reply`, and returns it.
    pub async fn finish(mut self, reply: &Reply) -> ModelUsage {
        let (io, usage) = (self.io, self.compute_usage(reply));
        self.is_in_flight = false;
        if usage.usage().total() > 0 {
            io.record_model_usage(&usage);
        }
        drop(self);
        // In case the estimate was too low.
        io.commit_usage_reservation().await;
        usage
    }

    fn compute_usage(&self, reply: &Reply) -> ModelUsage {
        let progress = lock(&self.progress);
        if let Some(usage) = reply.usage {
            return ModelUsage {
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                ..progress.reported.clone()
            };
        }
        let min_output_tokens = match &reply.text {
            Ok(text) => {
                let arguments = reply.parts.iter().filter_map(|part| match part {
                    Part::ToolCall(call) => Some([call.name.as_str(), call.arguments.as_str()]),
                    _ => None,
                });
                estimate_max_tokens(arguments.flatten().chain([text.as_str()]))
            }
            Err(LlmError::Truncated) => self.limit.output_tokens,
            Err(LlmError::Refused { .. }) => 0,
            Err(_) if progress.is_accepted => 0,
            Err(_) => return progress.reported.clone(),
        };
        self.estimate_usage(&progress, min_output_tokens)
    }

    /// The usage of a request that has no final count from the provider.
    fn estimate_usage(&self, progress: &Progress, min_output_tokens: u64) -> ModelUsage {
        let mut usage = progress.reported.clone();
        if usage.input_tokens == 0 {
            usage.input_tokens = self.limit.input_tokens;
        }
        let reasoning_tokens = progress.reasoning.token_count();
        let by_time = self.started_at.elapsed().as_secs() * HIDDEN_TOKENS_PER_SECOND;
        usage.reasoning_tokens = usage.reasoning_tokens.max(reasoning_tokens);
        usage.output_tokens = (usage.output_tokens.max(min_output_tokens))
            .max(progress.text.token_count() + reasoning_tokens)
            .max(by_time.min(self.limit.output_tokens));
        usage
    }
}

impl Drop for UsageTracker<'_> {
    fn drop(&mut self) {
        if self.is_in_flight {
            let usage = self.estimate_usage(&lock(&self.progress), 0);
            self.io.record_model_usage(&usage);
        }
        self.io.remove_usage_estimate(&self.limit);
    }
}
