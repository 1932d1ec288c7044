//! Decides what follows an attempt that did not succeed.

use std::time::Duration;

use bytes::Bytes;

use crate::engine::config::policy::is_repeatable;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::definition::input::Payload;
use crate::engine::format::invocation::{EffectItem, ItemStatus};
use crate::engine::random::SeededRng;
use crate::engine::time::{MAX_MILLIS, duration_to_millis};
use crate::machine::table::{EffectKind, EffectRow, Retry};
use crate::machine::{Advice, Doubt, Failure, Outcome};
use crate::store::Millis;

/// The longest delay that an error may ask for, unless the effect's `max_backoff` is longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// Updates `item` after its current attempt ended with `result`. Returns the item's outcome if it
/// has definitely failed; otherwise it is now pending or stalled.
pub(super) fn record_failure(
    item: &mut EffectItem,
    row: &EffectRow,
    retry: Option<Retry>,
    result: &AttemptResult,
    now: Millis,
    rng: &SeededRng,
) -> Option<Bytes> {
    let has_side_effects = row.kind == EffectKind::SideEffecting;
    let encode = |failure| Payload::from_untyped_outcome(&Outcome::Err(failure)).bytes;
    let (advice, doubt, outcome) = match result {
        AttemptResult::Unstorable(reason) => {
            let doubt = has_side_effects.then_some((item.attempt_count, Doubt::Reported));
            item.in_doubt_attempts.extend(doubt);
            item.status = ItemStatus::Unstorable(reason.clone());
            return None;
        }
        AttemptResult::Stopped(_) => {
            let doubt = has_side_effects.then_some((item.attempt_count, Doubt::Reported));
            item.in_doubt_attempts.extend(doubt);
            // The effect has not failed, so the attempt does not count, and there is no backoff.
            item.attempts_before_retry = item.attempt_count.min(item.attempts_before_retry + 1);
            item.status = match is_repeatable(row) {
                true => ItemStatus::Pending(now),
                false => ItemStatus::InDoubt(Doubt::Reported),
            };
            return None;
        }
        AttemptResult::Failed(payload, advice) => (*advice, None, payload.bytes.clone()),
        AttemptResult::Uncertain(payload, advice) => {
            (*advice, Some(Doubt::Reported), payload.bytes.clone())
        }
        AttemptResult::TimedOut => (
            Advice::Retry,
            Some(Doubt::TimedOut),
            encode(Failure::TimedOut),
        ),
        _ => (
            Advice::Retry,
            Some(Doubt::Crashed),
            encode(Failure::Crashed),
        ),
    };
    if let Some(doubt) = doubt.filter(|_| has_side_effects) {
        item.in_doubt_attempts.push((item.attempt_count, doubt));
    }

    let attempt_count = item.attempt_count - item.attempts_before_retry;
    let mut max_attempts = retry.map_or(1, |retry| retry.attempts);
    if !has_side_effects && doubt == Some(Doubt::Crashed) {
        // A restart of the worker should not fail an effect that is safe to repeat.
        max_attempts = max_attempts.max(2);
    }
    if advice != Advice::GiveUp && attempt_count < max_attempts {
        let delay_ms = retry.map_or(0, |retry| {
            compute_backoff(retry, attempt_count, advice, rng)
        });
        item.status = ItemStatus::Pending((now + delay_ms).min(MAX_MILLIS));
    } else if let Some(&(_, doubt)) = item.in_doubt_attempts.last() {
        item.status = ItemStatus::InDoubt(doubt);
    } else {
        return Some(outcome);
    }
    None
}

/// The delay after `attempt_count` failures. It has jitter, so that runs which fail together do not
/// retry together.
fn compute_backoff(retry: Retry, attempt_count: u32, advice: Advice, rng: &SeededRng) -> Millis {
    let factor = 2_u32.saturating_pow(attempt_count.saturating_sub(1));
    let backoff_ms = duration_to_millis(retry.backoff.saturating_mul(factor));
    let longest_ms = (backoff_ms + backoff_ms / 2).min(duration_to_millis(retry.max_backoff));
    let limit_ms = duration_to_millis(MAX_RETRY_AFTER.max(retry.max_backoff));
    let requested_ms = match advice {
        Advice::RetryAfter(delay) => duration_to_millis(delay).min(limit_ms),
        _ => 0,
    };
    let min_ms = requested_ms.max(longest_ms - longest_ms / 3);
    let max_ms = longest_ms
        .max(requested_ms + requested_ms / 2)
        .min(limit_ms);
    rng.generate_in_range(min_ms..=max_ms)
}
