//! What a step knows besides its input.

use super::effect::Usage;
use super::time::Timestamp;

/// What a step knows besides its input. It is recorded with the step, so a replay sees the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "StepMetadata")]
pub struct Meta {
    /// The time of the step.
    pub now: Timestamp,
    /// How many attempts the effect made, if the step takes an effect's outcome.
    pub attempts: u32,
    /// The tokens that the run and its descendants have spent so far.
    pub usage: Usage,
    pub(crate) count_rule: CountRule,
}

/// When the counter of a `max` on an automatic edge resets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum CountRule {
    /// When the run enters or exits the edge's loop.
    #[default]
    Loop,
    /// Like that of an outside event: when another edge of its state, with no `max`, is taken.
    /// Counters are part of a step's digest, so the steps of store format 2 replay only this way.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    Format2,
}
