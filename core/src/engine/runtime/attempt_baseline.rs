//! What had happened in a run when an attempt was claimed.

use crate::engine::format::checkpoint::Checkpoint;
use crate::engine::format::invocation::EffectItem;
use crate::engine::format::usage::UsageCounts;
use crate::machine::table::{EffectKind, EffectRow};

#[cfg_attr(not(feature = "llm"), allow(dead_code, reason = "only agents read it"))]
pub(crate) struct AttemptBaseline {
    /// The usage of the run and its descendants.
    pub run_usage: UsageCounts,
    /// The item's attempts that count towards a limit, this one included.
    pub attempt_count: u32,
    /// Whether an earlier attempt of the item ended without a definite failure.
    pub may_have_acted: bool,
}

impl AttemptBaseline {
    pub fn new(checkpoint: &Checkpoint, row: &EffectRow, item: Option<&EffectItem>) -> Self {
        Self {
            run_usage: UsageCounts {
                total: checkpoint.usage,
                by_model: checkpoint.usage_by_model.clone(),
            },
            attempt_count: item.map_or(1, |item| item.attempt_count - item.attempts_before_retry),
            // The doubts of a harmless effect are not recorded, so any earlier attempt counts.
            may_have_acted: item.is_some_and(|item| match row.kind {
                EffectKind::Harmless => item.attempt_count > 1,
                _ => !item.in_doubt_attempts.is_empty(),
            }),
        }
    }
}
