//! The thread that a test's engine runs on.
//!
//! It has a runtime to itself, so the engine is idle exactly when that runtime parks.

use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

/// Dropping it stops every task.
pub(super) struct EngineThread {
    pub handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub(super) fn build_runtime(on_idle: impl Fn() + Send + Sync + 'static) -> Runtime {
    Builder::new_current_thread()
        .enable_all()
        .on_thread_park(on_idle)
        .build()
        .expect("the system refused a runtime")
}

impl EngineThread {
    pub fn start(on_idle: impl Fn() + Send + Sync + 'static) -> Self {
        let runtime = build_runtime(on_idle);
        let (stop_sender, stop_receiver) = oneshot::channel();
        Self {
            handle: runtime.handle().clone(),
            running: Some((
                stop_sender,
                thread::spawn(move || {
                    runtime.block_on(stop_receiver).ok();
                    runtime.shutdown_background();
                }),
            )),
        }
    }
}

impl Drop for EngineThread {
    fn drop(&mut self) {
        if let Some((stop_sender, thread)) = self.running.take() {
            drop(stop_sender);
            thread.join().ok();
        }
    }
}
