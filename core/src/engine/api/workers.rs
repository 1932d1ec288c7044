//! The workers that have a lease, for display.

use serde::Serialize;

use super::engine::Engine;
use crate::engine::error::Error;
use crate::engine::time::millis_to_timestamp;
use crate::machine::Timestamp;
use crate::store::Version;

/// One lease of one worker. A worker that loses its lease registers again under a new ID.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WorkerView {
    /// The lease's ID.
    pub id: u64,
    /// The worker's [name](crate::engine::Builder::name), which need not be unique.
    pub name: String,
    /// When the lease expires, unless it is renewed.
    pub expires_at: Timestamp,
    /// Whether that time has passed. Another worker then ends the lease, and takes over its runs.
    pub is_overdue: bool,
    /// The versions whose effects and timers it runs.
    pub versions: Vec<Version>,
    /// How many runs it has in memory.
    pub owned_run_count: u64,
}

impl Engine {
    /// Describes each worker whose lease has not been ended, oldest first.
    ///
    /// ```
    /// # async fn print_workers(engine: staterail::Engine) -> Result<(), staterail::Error> {
    /// for worker in engine.list_workers().await? {
    ///     println!("{} has {} runs", worker.name, worker.owned_run_count);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the store cannot be read.
    pub async fn list_workers(&self) -> Result<Vec<WorkerView>, Error> {
        let store = &self.context.store;
        // Read first, so that a slow query does not make a valid lease look overdue.
        let now = store.now();
        let leases = store.list_leases().await?.into_iter();
        Ok(Vec::from_iter(leases.map(|lease| WorkerView {
            id: lease.worker_id.0,
            name: lease.name,
            expires_at: millis_to_timestamp(lease.expires_at),
            is_overdue: lease.expires_at < now,
            versions: lease.versions,
            owned_run_count: lease.owned_run_count,
        })))
    }
}
