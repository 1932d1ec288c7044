//! Running SQLite's blocking calls for async callers.

use std::sync::Arc;

use tokio::sync::watch;

use super::session::{Session, TransactionMode};
use crate::store::{Millis, Notification, NotificationQueue, StoreError, StoreResult};

pub type Job = Box<dyn FnOnce(&mut Session) + Send>;

/// Owns the connections, and runs jobs on them.
pub trait Executor: Send + Sync + 'static {
    fn now(&self) -> Millis;
    fn subscribe(&self) -> Arc<NotificationQueue>;
    fn changes(&self) -> watch::Receiver<()>;
    fn publish(&self, notifications: &[Notification]);
    fn submit(&self, mode: TransactionMode, job: Job);
}

pub async fn run_blocking<T: Send + 'static>(
    job: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    let result = tokio::task::spawn_blocking(job).await;
    result.map_err(|_| create_stopped_error())?
}

pub fn create_stopped_error() -> StoreError {
    StoreError::Unavailable("its thread has stopped".into())
}
