//! What one stay in the loop may spend, and what it has spent.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::{AgentError, Limit};
use crate::llm::Prices;
use crate::machine::{Io, ModelUsage};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Limits {
    pub max_turns: u32,
    pub max_tokens: u64,
    pub max_cost: f64,
    pub max_invalid_turns: u32,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        max_turns: 50,
        max_tokens: 2_000_000,
        max_cost: 10.0,
        max_invalid_turns: 3,
    };

    /// One of `share_count` equal shares of these limits, and at most `ceiling`.
    pub fn divide(self, share_count: u32, ceiling: Self) -> Self {
        Self {
            max_turns: (self.max_turns / share_count).min(ceiling.max_turns),
            max_tokens: (self.max_tokens / u64::from(share_count)).min(ceiling.max_tokens),
            max_cost: (self.max_cost / f64::from(share_count)).min(ceiling.max_cost),
            ..ceiling
        }
    }
}

/// The limits on one answer of an [`Agent`](super::Agent), and the turns that it has taken.
///
/// [`Agent::create_budget`](super::Agent::create_budget) makes one. It is kept in the run's state,
/// so a change of the agent's limits applies from the next answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    /// In a child run, the subagent that is running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) subagent_path: Option<String>,
    limits: Limits,
    pub(super) allows_summary: bool,
    /// The run's usage before the first turn.
    start_token_count: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    start_usage: Vec<ModelUsage>,
    turn_count: u32,
    subagent_turn_count: u32,
    /// The indexes of the latest consecutive turns that had an invalid call.
    invalid_turns: Range<u32>,
}

impl Budget {
    /// A budget for a run that has no usage yet.
    pub(super) fn new(limits: Limits, allows_summary: bool) -> Self {
        Self {
            subagent_path: None,
            limits,
            allows_summary,
            start_token_count: 0,
            start_usage: Vec::new(),
            turn_count: 0,
            subagent_turn_count: 0,
            invalid_turns: 0..0,
        }
    }

    /// Excludes what the run of `io` has spent so far.
    pub(super) fn exclude_run_usage<S: ?Sized>(mut self, io: &Io<S>) -> Self {
        let usage = io.compute_run_usage();
        (self.start_token_count, self.start_usage) = (usage.total.total(), usage.by_model);
        self
    }

    /// The model turns so far, those of subagents included.
    #[must_use]
    pub fn turn_count(&self) -> u32 {
        self.turn_count.saturating_add(self.subagent_turn_count)
    }

    pub(super) fn max_turns(&self) -> u32 {
        self.limits.max_turns
    }

    /// The limit on turns that forbids another one. Only an effect can check tokens and cost.
    #[must_use]
    pub fn find_turn_limit(&self) -> Option<Limit> {
        let Range { start, end } = self.invalid_turns;
        if end == self.turn_count && end.saturating_sub(start) > self.limits.max_invalid_turns {
            Some(Limit::InvalidTurns)
        } else {
            (self.turn_count() >= self.limits.max_turns).then_some(Limit::Turns)
        }
    }

    pub(super) fn count_turn(&mut self) {
        self.turn_count = self.turn_count.saturating_add(1);
    }

    pub(super) fn count_subagent_turns(&mut self, turn_count: u32) {
        self.subagent_turn_count = self.subagent_turn_count.saturating_add(turn_count);
    }

    /// Marks the turn that was counted last.
    pub(super) fn mark_turn_invalid(&mut self) {
        let index = self.turn_count.saturating_sub(1);
        if self.invalid_turns.end < index {
            self.invalid_turns.start = index;
        }
        self.invalid_turns.end = self.turn_count;
    }

    /// Fails if a limit forbids another request.
    pub(super) fn check_limits(&self, io: &Io, prices: Option<&Prices>) -> Result<(), AgentError> {
        let remaining = self.compute_remaining(io, prices)?;
        let limit = (self.find_turn_limit())
            .or((remaining.max_tokens == 0).then_some(Limit::Tokens))
            .or((prices.is_some() && remaining.max_cost <= 0.0).then_some(Limit::Cost));
        limit.map_or(Ok(()), |limit| Err(limit.into()))
    }

    /// The limits, less what the run of `io` and its descendants have spent.
    pub(super) fn compute_remaining(
        &self,
        io: &Io,
        prices: Option<&Prices>,
    ) -> Result<Limits, AgentError> {
        let usage = io.compute_run_usage();
        let token_count = usage.total.total().saturating_sub(self.start_token_count);
        let cost = match prices {
            Some(prices) => prices.compute_cost(&self.subtract_start_usage(usage.by_model))?,
            None => 0.0,
        };
        Ok(Limits {
            max_turns: self.limits.max_turns.saturating_sub(self.turn_count()),
            max_tokens: self.limits.max_tokens.saturating_sub(token_count),
            max_cost: (self.limits.max_cost - cost).max(0.0),
            ..self.limits
        })
    }

    /// A model that was used only before the first turn is removed, so it needs no price.
    fn subtract_start_usage(&self, mut usage_by_model: Vec<ModelUsage>) -> Vec<ModelUsage> {
        usage_by_model.retain(|usage| !self.start_usage.contains(usage));
        for usage in &mut usage_by_model {
            let Some(start) = (self.start_usage.iter()).find(|start| start.model == usage.model)
            else {
                continue;
            };
            for (count, start_count) in [
                (&mut usage.input_tokens, start.input_tokens),
                (&mut usage.output_tokens, start.output_tokens),
                (&mut usage.cache_read_tokens, start.cache_read_tokens),
                (&mut usage.cache_write_tokens, start.cache_write_tokens),
            ] {
                *count = count.saturating_sub(start_count);
            }
        }
        usage_by_model
    }
}
