//! The parts of an engine that its tasks share. Each part owns its state and its behaviour.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::committer::Committer;
use super::environment::Environment;
use super::registry::ActorRegistry;
use super::remote_writes::RemoteWrites;
use super::run_loader::RunLoader;
use super::run_watchers::RunWatchers;
use super::stream_watch::StreamWatchers;
use super::watch_cell::WatchCell;
use super::worker::Worker;
use crate::data::Keyring;
use crate::engine::config::queue::Queue;
use crate::engine::definition::projection::Projections;
use crate::engine::definition::registry::WorkflowRegistry;
use crate::engine::random::SeededRng;
use crate::engine::reader::RunReader;
use crate::engine::transaction::input::TransactionContext;
use crate::store::{Millis, Store};

/// The store's clock may be corrected during a sleep, so a sleeper reads it this often, or once in
/// each poll interval if that is longer.
const MAX_SLEEP_MS: Millis = 10_000;

// Keeps the fields off the cache line of the reference count, which every attempt writes.
#[repr(align(128))]
pub(crate) struct EngineContext {
    pub store: Arc<dyn Store>,
    pub reader: RunReader,
    pub workflows: Arc<WorkflowRegistry>,
    pub projections: Projections,
    pub queues: Vec<Queue>,
    pub keys: Keyring,
    pub rng: SeededRng,
    pub committer: Committer,
    /// Takes the changes that are large or have failed before, so that they delay no others.
    pub slow_committer: Committer,
    pub actors: ActorRegistry,
    /// Has one permit for each KiB that the commands in all mailboxes may take.
    pub command_budget: Arc<Semaphore>,
    /// Set when this process has committed, and when the engine closes.
    pub local_writes: Arc<WatchCell<()>>,
    pub remote_writes: RemoteWrites,
    pub run_watchers: RunWatchers,
    pub run_loader: RunLoader,
    pub stream_watchers: StreamWatchers,
    /// `None` in a client.
    pub worker: Option<Worker>,
    pub environment: Arc<dyn Environment>,
    pub runtime: Handle,
    pub poll_interval_ms: Millis,
    pub stream_retention_ms: Millis,
    pub fan_out_concurrency: usize,
}

impl EngineContext {
    /// The context of a transaction that is computed now.
    pub fn to_transaction_context(&self) -> TransactionContext<'_> {
        let worker = self.worker.as_ref();
        TransactionContext {
            now: self.store.now(),
            worker: worker
                .and_then(|worker| Some((worker.lease.worker_id()?, &*worker.lease.versions))),
            is_draining: worker.is_some_and(Worker::is_draining),
            fan_out_concurrency: self.fan_out_concurrency,
            keys: &self.keys,
            rng: &self.rng,
            router: &*self.environment,
        }
    }

    /// Sleeps until the store's clock should show `deadline`. It may end early.
    pub async fn sleep_until(&self, deadline: Millis) {
        let now = self.store.now();
        let deadline = deadline.min(now + self.poll_interval_ms.max(MAX_SLEEP_MS));
        self.environment.sleep_until(deadline, now).await;
    }

    /// When to poll the store next, given when something is known to be due.
    pub fn compute_next_poll(&self, due_at: Option<Millis>) -> Millis {
        let now = self.store.now();
        // A due run that could not be claimed is locked by another worker, so do not spin on it.
        (now + self.poll_interval_ms).min(due_at.map_or(Millis::MAX, |due_at| due_at.max(now + 1)))
    }

    pub async fn sleep_until_next_poll(&self) {
        self.sleep_until(self.compute_next_poll(None)).await;
    }

    /// Aborts every actor, and fails every wait with `Error::Closed`.
    pub fn close(&self) {
        self.actors.close();
        self.command_budget.close();
        self.local_writes.set(());
    }
}
