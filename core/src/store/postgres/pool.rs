//! One pool of connections, which reads, commits and lease renewals share without starving each other.

use std::sync::Arc;
use std::time::Duration;

use deadpool::Runtime;
use deadpool::managed::{PoolError, QueueMode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::connection::{Connector, Object, Pool};
use crate::store::{StoreError, StoreResult};

const MAX_CONNECTIONS: usize = 8;
const MAX_READ_CONNECTIONS: usize = 4;
const MAX_WRITE_CONNECTIONS: usize = 3;

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long an unused connection stays open, occupying a slot that another process may need.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the pool stays smaller after the server refuses a connection.
const REFUSAL_BACKOFF: Duration = Duration::from_secs(5);

/// What a connection is for. Reads and writes together leave one connection free for scheduling.
#[derive(Clone, Copy)]
pub enum Workload {
    Read,
    /// Commits and deletions, which may be large or wait for locks.
    Write,
    /// Leases, claims and admissions.
    Scheduling,
}

pub struct ConnectionPool {
    pool: Pool,
    /// One permit for each connection that may be in use. Unlike the pool's own size, it can shrink
    /// while connections are in use.
    capacity: Arc<Semaphore>,
    read_capacity: Arc<Semaphore>,
    write_capacity: Arc<Semaphore>,
}

pub struct PooledConnection {
    /// Declared first, so that it is back in the pool before the permits are released.
    pub client: Object,
    _permits: (OwnedSemaphorePermit, Option<OwnedSemaphorePermit>),
}

impl PooledConnection {
    /// Closes the connection, where dropping it would return it to the pool.
    pub fn close(self) {
        drop(Object::take(self.client));
    }
}

impl ConnectionPool {
    pub fn new(connector: Connector) -> StoreResult<Self> {
        let pool = Pool::builder(connector)
            .max_size(MAX_CONNECTIONS)
            .queue_mode(QueueMode::Lifo)
            .runtime(Runtime::Tokio1)
            .build()
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self {
            pool,
            capacity: Semaphore::new(MAX_CONNECTIONS).into(),
            read_capacity: Semaphore::new(MAX_READ_CONNECTIONS).into(),
            write_capacity: Semaphore::new(MAX_WRITE_CONNECTIONS).into(),
        })
    }

    pub async fn acquire(&self, workload: Workload) -> StoreResult<PooledConnection> {
        let acquired = timeout(ACQUIRE_TIMEOUT, self.acquire_without_timeout(workload)).await;
        acquired.unwrap_or_else(|_| {
            Err(StoreError::Unavailable(format!(
                "no PostgreSQL connection was available within {ACQUIRE_TIMEOUT:?}"
            )))
        })
    }

    async fn acquire_without_timeout(&self, workload: Workload) -> StoreResult<PooledConnection> {
        let workload_permit = match workload {
            Workload::Read => Some(acquire_permit(&self.read_capacity).await),
            Workload::Write => Some(acquire_permit(&self.write_capacity).await),
            Workload::Scheduling => None,
        };
        loop {
            let permit = acquire_permit(&self.capacity).await;
            match self.pool.get().await {
                Ok(client) => {
                    let _permits = (permit, workload_permit);
                    return Ok(PooledConnection { client, _permits });
                }
                // The server may be at a connection limit. Withholding the permit shrinks the pool
                // towards the connections that it has, and this call queues for one of those.
                Err(PoolError::Backend(StoreError::Unavailable(_)))
                    if self.pool.status().size > 0 =>
                {
                    tokio::spawn(async move {
                        sleep(REFUSAL_BACKOFF).await;
                        drop(permit);
                    });
                }
                Err(PoolError::Backend(error)) => return Err(error),
                Err(error) => return Err(StoreError::Unavailable(error.to_string())),
            }
        }
    }

    pub fn close_idle_connections(&self) {
        self.pool
            .retain(|_, metrics| metrics.last_used() < IDLE_TIMEOUT);
    }
}

async fn acquire_permit(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    let permit = semaphore.clone().acquire_owned().await;
    permit.expect("the semaphore is never closed")
}
