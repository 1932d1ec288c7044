//! Model tokens, as checkpoints and messages store them.

use serde::{Deserialize, Serialize};

use super::invocation::AttemptId;
use crate::machine::{ModelUsage, Usage};
use crate::store::{Name, WorkerId};

/// The most models that are listed apart. It bounds the size of a checkpoint.
const MAX_MODEL_COUNT: usize = 64;
/// Stands for all further models.
const OTHER_MODELS: &str = "(other)";

/// A number of tokens, and the part of it for which the model is known.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsageCounts {
    pub total: Usage,
    pub by_model: Vec<ModelUsage>,
}

/// An upper estimate of the usage of a running attempt, which is charged if its worker is lost.
///
/// It is not part of the attempt's item, because an attempt outlasts an item that is cancelled.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsageReservation {
    pub id: AttemptId,
    pub effect_name: Name,
    pub worker_id: WorkerId,
    pub usage: UsageCounts,
}

/// Adds each of `additions` to the entry for its model in `by_model`.
pub(crate) fn merge_model_usage(by_model: &mut Vec<ModelUsage>, additions: &[ModelUsage]) {
    for addition in additions {
        let find = |name: &str| by_model.iter().position(|entry| entry.model == name);
        let name = match find(&addition.model) {
            None if by_model.len() >= MAX_MODEL_COUNT => OTHER_MODELS,
            _ => &addition.model,
        };
        let index = find(name).unwrap_or(by_model.len());
        if index == by_model.len() {
            by_model.push(ModelUsage::new(name, Usage::default()));
        }
        let entry = &mut by_model[index];
        for (count, added) in [
            (&mut entry.input_tokens, addition.input_tokens),
            (&mut entry.output_tokens, addition.output_tokens),
            (&mut entry.cache_read_tokens, addition.cache_read_tokens),
            (&mut entry.cache_write_tokens, addition.cache_write_tokens),
            (&mut entry.reasoning_tokens, addition.reasoning_tokens),
        ] {
            *count = count.saturating_add(added);
        }
    }
}
