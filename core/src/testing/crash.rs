//! Simulated crashes of a test's engine.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};

use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::message::ActorMessage;
use crate::lock::lock;

#[derive(Default)]
pub(super) struct CrashSchedule {
    /// The crash points up to and including the scheduled one. Zero if none is scheduled.
    remaining_points: AtomicU64,
    /// Weak, because the engine owns its environment.
    engine: Mutex<Weak<EngineContext>>,
}

impl CrashSchedule {
    pub fn set_engine(&self, context: &Arc<EngineContext>) {
        *lock(&self.engine) = Arc::downgrade(context);
    }

    pub fn schedule_crash(&self, point: u64) {
        self.remaining_points.store(point, SeqCst);
    }

    pub fn is_crash_scheduled(&self) -> bool {
        self.remaining_points.load(SeqCst) > 0
    }

    /// Counts one crash point, and returns whether it crashed the engine there.
    pub fn pass_crash_point(&self) -> bool {
        let previous = self
            .remaining_points
            .try_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        if previous == Ok(1) {
            self.crash_engine();
        }
        previous == Ok(1)
    }

    /// Makes the engine discard all that is not in the store.
    pub fn crash_engine(&self) {
        if let Some(context) = lock(&self.engine).upgrade() {
            context.actors.broadcast(|| ActorMessage::SimulateCrash);
        }
    }
}
