//! Hiding a clock's jitter while following its corrections.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::store::Millis;

/// The largest backward step that is hidden. Hiding a step stops the clock for as long, during
/// which this process fires other processes' timers early and its own late.
const MAX_JITTER_MS: Millis = 100;

/// The last time that was returned.
#[derive(Default)]
pub struct SmoothedClock(AtomicU64);

impl SmoothedClock {
    /// Returns `reading`, or the last time returned if that is at most [`MAX_JITTER_MS`] later.
    pub fn observe(&self, reading: Millis) -> Millis {
        // Most calls only read, so that threads do not contend.
        let update = self.0.try_update(Relaxed, Relaxed, |last| {
            (reading > last || last - reading > MAX_JITTER_MS).then_some(reading)
        });
        update.err().unwrap_or(reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clock_hides_jitter_and_follows_a_correction() {
        let clock = SmoothedClock::default();
        let readings = [5_000, 4_990, 5_001, 3_605_000, 5_002, 5_003];
        assert_eq!(
            readings.map(|reading| clock.observe(reading)),
            [5_000, 5_000, 5_001, 3_605_000, 5_002, 5_003]
        );
    }
}
