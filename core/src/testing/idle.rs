//! Detects when a test's engine has nothing left to do.

use std::sync::{Arc, Mutex};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::clock::Clock;
use super::thread::EngineThread;
use crate::lock::lock;
use crate::store::Millis;

pub(super) struct IdleDetector {
    runtime: Handle,
    state: Arc<IdleState>,
}

#[derive(Default)]
struct IdleState {
    waiters: Mutex<Vec<Waiter>>,
    /// Each attempt that runs an effect's own code holds a clone.
    running_effects: Arc<()>,
}

struct Waiter {
    waits_for_effects: bool,
    next_deadline: oneshot::Sender<Option<Millis>>,
}

impl IdleDetector {
    /// Starts the engine's thread.
    pub fn start(clock: Arc<Clock>) -> (Self, EngineThread) {
        let state = Arc::<IdleState>::default();
        let thread_state = state.clone();
        let thread = EngineThread::start(move || thread_state.wake_waiters(&clock));
        let runtime = thread.handle.clone();
        (Self { runtime, state }, thread)
    }

    /// An effect's own code counts as running until the result is dropped.
    pub fn mark_effect_running(&self) -> Arc<()> {
        self.state.running_effects.clone()
    }

    /// Resolves once the engine can do nothing more without waiting.
    pub fn wait_until_idle(&self) -> impl Future<Output = ()> + use<> {
        let waiter = self.add_waiter(false);
        async { _ = waiter.await }
    }

    /// Resolves to the next deadline once the engine is idle and no effect's own code is running.
    pub fn wait_until_stalled(&self) -> impl Future<Output = Option<Millis>> + use<> {
        self.add_waiter(true)
    }

    fn add_waiter(&self, waits_for_effects: bool) -> impl Future<Output = Option<Millis>> + use<> {
        let (next_deadline, receiver) = oneshot::channel();
        let state = self.state.clone();
        // From a task, so that the runtime has first run whatever the caller spawned.
        self.runtime.spawn(async move {
            lock(&state.waiters).push(Waiter {
                waits_for_effects,
                next_deadline,
            });
        });
        async { receiver.await.ok().flatten() }
    }
}

impl IdleState {
    fn wake_waiters(&self, clock: &Clock) {
        let is_stalled = Arc::strong_count(&self.running_effects) == 1;
        let (mut waiters, next_deadline) = (lock(&self.waiters), clock.find_next_deadline());
        for waiter in waiters.extract_if(.., |waiter| is_stalled || !waiter.waits_for_effects) {
            _ = waiter.next_deadline.send(next_deadline);
        }
    }
}
