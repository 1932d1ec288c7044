//! The engine's only source of randomness, so that a seed reproduces a simulation.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use crate::lock::lock;
use crate::store::{Millis, RunNumber};

/// A run number is its creation time, followed by this many bits of a counter.
const COUNTER_BITS: u32 = 21;

/// The lowest number of a run that is created at `time`.
pub(crate) fn compute_first_run_number(time: Millis) -> RunNumber {
    RunNumber(time << COUNTER_BITS)
}

/// The time at which `number` was generated.
pub(crate) fn extract_creation_time(number: RunNumber) -> Millis {
    number.0 >> COUNTER_BITS
}

pub(crate) struct SeededRng(Mutex<RngState>);

struct RngState {
    generator: fastrand::Rng,
    last_run_number: u64,
}

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(RngState {
            generator: fastrand::Rng::with_seed(seed),
            last_run_number: 0,
        }))
    }

    pub fn generate_nonce(&self) -> u64 {
        lock(&self.0).generator.u64(..)
    }

    pub fn generate_in_range(&self, range: RangeInclusive<u64>) -> u64 {
        lock(&self.0).generator.u64(range)
    }

    /// The counter starts each millisecond at a random value, so that engines rarely collide.
    pub fn generate_run_number(&self, now: Millis) -> RunNumber {
        let state = &mut *lock(&self.0);
        let is_same_millisecond = extract_creation_time(RunNumber(state.last_run_number)) == now;
        state.last_run_number = if is_same_millisecond {
            state.last_run_number + 1
        } else {
            compute_first_run_number(now).0 + state.generator.u64(..1 << (COUNTER_BITS - 1))
        };
        RunNumber(state.last_run_number & (u64::MAX >> 1))
    }
}
