//! The partition and the priority of an effect in its queue.

use xxhash_rust::xxh3::xxh3_128;

use super::state::RunTransaction;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::format::invocation::QueuePlacement;

const MAX_KEY_BYTES: usize = 256;
/// How much of a key that cannot be stored precedes its hash.
const KEY_PREFIX_CHARS: usize = 32;

impl RunTransaction<'_> {
    /// Calls `partition` and `priority` once for each invocation. Returns false if one panicked,
    /// which parks the run.
    pub fn place_invocations(&mut self, definition: &WorkflowDefinition) -> bool {
        for index in 0..self.run.checkpoint.invocations.len() {
            let invocation = &self.run.checkpoint.invocations[index];
            let (None, Some((effect, row)), Ok(snapshot)) = (
                &invocation.placement,
                definition.find_effect(&invocation.effect_name),
                &self.run.get_input_snapshot(invocation).decoded,
            ) else {
                continue;
            };
            let effect = &definition.effects[effect];
            if !effect.has_placement() {
                continue;
            }
            let placement = catch_user_panic(|| {
                let partition = effect.get_partition.as_ref().and_then(|get| get(snapshot));
                let priority = effect.get_priority.as_ref().and_then(|get| get(snapshot));
                Ok(QueuePlacement {
                    partition: partition.map(normalize_key),
                    priority: priority.unwrap_or(0),
                })
            });
            match placement {
                Ok(placement) => self.run.checkpoint.invocations[index].placement = Some(placement),
                Err(error) => {
                    self.park_on_error(row.name.into(), Err(error));
                    return false;
                }
            }
        }
        true
    }
}

/// Keys come from users' data, so one that a store cannot hold is hashed, and not refused.
fn normalize_key(key: String) -> String {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) && !key.contains(char::is_control) {
        return key;
    }
    let printable = key.chars().filter(|character| !character.is_control());
    let prefix: String = printable.take(KEY_PREFIX_CHARS).collect();
    format!("{prefix}#{:032x}", xxh3_128(key.as_bytes()))
}
