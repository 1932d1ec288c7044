//! Stops a recurring timer that spins.
//!
//! The `loops` check accepts a cycle through a computed timer, though it cannot know the deadlines.
//! One that never advances would repeat the cycle's effects without a pause.

use super::state::RunTransaction;
use crate::engine::error::Error;
use crate::engine::format::checkpoint::TimerBurst;
use crate::store::Millis;

/// As the compiler requires of a recurring timer with a fixed delay.
const MIN_INTERVAL_MS: Millis = 1000;
/// Leaves room for a list of tasks that share a deadline.
const MAX_BURST_FIRING_COUNT: u32 = 100;

impl RunTransaction<'_> {
    /// Counts a firing at `due_at`. Fails if it is one too many in a row at a shorter interval.
    pub fn record_recurring_timer(
        &mut self,
        name: &'static str,
        due_at: Millis,
    ) -> Result<(), Error> {
        let bursts = &mut self.run.checkpoint.timer_bursts;
        let previous = bursts
            .extract_if(.., |burst| burst.timer_name == name)
            .next();
        let previous = previous.filter(|burst| due_at < burst.last_due_at + MIN_INTERVAL_MS);
        let firing_count = previous.as_ref().map_or(0, |burst| burst.firing_count) + 1;
        if firing_count > MAX_BURST_FIRING_COUNT {
            let reason = format!(
                "has fired {MAX_BURST_FIRING_COUNT} times in a row with deadlines less than \
                 {MIN_INTERVAL_MS} ms apart: advance its deadline, or add `allow(loops)`"
            );
            return Err(Error::invalid("the recurring timer", reason));
        }
        bursts.push(TimerBurst {
            timer_name: name.into(),
            last_due_at: previous.map_or(due_at, |burst| burst.last_due_at.max(due_at)),
            firing_count,
        });
        Ok(())
    }
}
