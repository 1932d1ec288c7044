//! The store's wall clock, which can step. Tokio's paused clock is the monotonic one.

use std::sync::Mutex;

use staterail::store::Millis;
use tokio::time::Instant;

/// 2030-01-01T00:00:00Z.
const EPOCH_MS: Millis = 1_893_456_000_000;

pub struct WallClock {
    started_at: Instant,
    state: Mutex<ClockState>,
}

#[derive(Default)]
struct ClockState {
    offset_ms: i64,
    /// The time of each step, and the reading just before it.
    steps: Vec<(Instant, Millis)>,
}

impl WallClock {
    pub fn new() -> Self {
        Self {
            started_at: Instant::now(),
            state: Mutex::default(),
        }
    }

    pub fn elapsed_ms(&self) -> Millis {
        self.started_at.elapsed().as_millis() as Millis
    }

    pub fn now(&self) -> Millis {
        (EPOCH_MS + self.elapsed_ms()).strict_add_signed(self.state.lock().unwrap().offset_ms)
    }

    pub fn step_by(&self, step_ms: i64) {
        let reading = self.now();
        let mut state = self.state.lock().unwrap();
        state.steps.push((Instant::now(), reading));
        state.offset_ms += step_ms;
    }

    /// The highest reading since `start`.
    pub fn find_max_reading(&self, start: Instant) -> Millis {
        let now = self.now();
        let state = self.state.lock().unwrap();
        let steps = state
            .steps
            .iter()
            .filter(|&&(stepped_at, _)| stepped_at >= start);
        steps.map(|&(_, reading)| reading).fold(now, Millis::max)
    }
}
