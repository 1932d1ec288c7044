//! The engine's handle, and its shutdown.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinSet;

use crate::engine::error::Error;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::message::ActorMessage;
use crate::engine::time::millis_to_timestamp;
use crate::lock::lock;
use crate::machine::Timestamp;
use crate::store::Version;

/// Runs workflows durably.
///
/// Clones share one engine. When the last is dropped, its tasks stop where they are, as in a
/// crash; [`shutdown`](Self::shutdown) lets attempts finish first. A run's handle does not keep the
/// engine open.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use staterail::{Engine, States, workflow};
///
/// #[derive(States, Clone, Serialize, Deserialize)]
/// enum Leave {
///     #[state(initial)] Asked { days: u32 },
///     #[state(done)] Granted { by: String },
/// }
/// use leave::*;
///
/// #[workflow(name = "leave")]
/// impl Leave {
///     #[on] fn grant(_: Asked, by: String) -> Granted { Granted { by } }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), staterail::Error> {
/// let engine = Engine::builder("memory:").register::<Leave>(()).open().await?;
/// let run = engine.start::<Leave>("leave-7", (), Asked { days: 3 }).await?;
/// let run = run.grant("ada".into()).await?;
/// assert_eq!(run.state().by, "ada");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(crate) context: Arc<EngineContext>,
    guard: Arc<TaskGuard>,
}

/// Aborts the engine's tasks when it is dropped. They hold the context, and never this.
struct TaskGuard {
    context: Arc<EngineContext>,
    tasks: Mutex<JoinSet<()>>,
    shutdown_grace: Duration,
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.context.close();
    }
}

impl Engine {
    pub(crate) fn new(
        context: Arc<EngineContext>,
        tasks: JoinSet<()>,
        shutdown_grace: Duration,
    ) -> Self {
        let guard = Arc::new(TaskGuard {
            context: context.clone(),
            tasks: Mutex::new(tasks),
            shutdown_grace,
        });
        Self { context, guard }
    }

    /// Starts no more attempts, waits for those in flight and records their outcomes, and releases
    /// all runs. Once the last attempt has ended, new calls that write fail with [`Error::Closed`].
    ///
    /// An attempt that outlasts the [grace period](crate::engine::Builder::shutdown_grace) is
    /// aborted, and counts as crashed.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn run_worker(engine: Engine, stop_signal: impl Future) -> Result<(), Error> {
    ///     stop_signal.await;
    ///     engine.shutdown().await
    /// }
    /// ```
    ///
    /// # Errors
    /// If the store could not be told. Other workers then wait for the lease to expire.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let context = &*self.context;
        if let Some(worker) = &context.worker {
            worker.start_draining();
        }
        context.actors.broadcast(|| ActorMessage::Refresh);
        let drain = async {
            // An attempt in flight may itself call the engine, so calls are accepted until then.
            if let Some(worker) = &context.worker {
                worker.wait_until_drained().await;
            }
            context.actors.finish_actors().await;
        };
        _ = tokio::time::timeout(self.guard.shutdown_grace, drain).await;
        context.close();
        let mut tasks = std::mem::take(&mut *lock(&self.guard.tasks));
        tasks.shutdown().await;
        if let Some(worker) = &context.worker {
            worker.lease.deregister().await?;
        }
        Ok(())
    }

    /// The store's clock, on which timers run.
    #[must_use]
    pub fn now(&self) -> Timestamp {
        millis_to_timestamp(self.context.store.now())
    }

    /// The versions that are registered with this engine.
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.context
            .workflows
            .iter()
            .map(|definition| &definition.version)
    }

    /// The versions whose effects this engine runs. A client has none.
    #[must_use]
    pub fn worker_versions(&self) -> &[Version] {
        self.context
            .worker
            .as_ref()
            .map_or(&[], |worker| &worker.lease.versions)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("workflows", &self.versions().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
