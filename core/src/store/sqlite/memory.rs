//! A database in memory, which runs on the calling task.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use rusqlite::Connection;
use tokio::sync::watch;
use tokio::time::Instant;

use super::database::Sqlite;
use super::executor::{Executor, Job};
use super::liveness::Liveness;
use super::session::{Clock, Session, TransactionMode};
use super::setup;
use crate::lock::lock;
use crate::store::sql::{SmoothedClock, SqlStore};
use crate::store::{
    Access, Millis, Notification, NotificationQueue, Store, StoreResult, Subscribers,
};

/// A store in memory, for tests and simulations.
///
/// It is the SQLite store with no file, thread or randomness, so the same calls give the same
/// results every time. Its clock is tokio's, and so can be paused and advanced. Clones share one
/// database.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), staterail::store::StoreError> {
/// let memory = staterail::store::Memory::new()?;
/// let store = memory.connect();
/// assert!(store.count_runs().await?.is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Memory(Arc<MemoryDatabase>);

struct MemoryDatabase {
    clock: Clock,
    session: Mutex<Session>,
    handles: Mutex<Vec<Weak<HandleChannels>>>,
}

#[derive(Default)]
struct HandleChannels {
    changes: watch::Sender<()>,
    subscribers: Subscribers,
}

impl Memory {
    /// An empty store whose clock starts at 2030-01-01T00:00:00Z.
    ///
    /// # Errors
    ///
    /// Only if memory runs out.
    pub fn new() -> StoreResult<Self> {
        Self::starting_at(1_893_456_000_000)
    }

    pub(super) fn starting_at(epoch: Millis) -> StoreResult<Self> {
        let start = Instant::now();
        Self::with_clock(Arc::new(move || {
            epoch + start.elapsed().as_millis() as Millis
        }))
    }

    /// An empty store that reads the time from `clock`, in milliseconds since the Unix epoch.
    #[doc(hidden)]
    pub fn with_clock(clock: Clock) -> StoreResult<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(setup::SETTINGS)?;
        setup::create_tables(&connection)?;
        let session = Session::new(connection, clock.clone(), Liveness::in_memory());
        Ok(Self(Arc::new(MemoryDatabase {
            clock,
            session: session.into(),
            handles: Mutex::default(),
        })))
    }

    /// A new handle, which stands for one process. Dropping it is that process dying: the next
    /// claim takes over its workers' runs.
    pub fn connect(&self) -> Arc<dyn Store> {
        let channels = Arc::default();
        let mut handles = lock(&self.0.handles);
        handles.retain(|handle| handle.strong_count() > 0);
        handles.push(Arc::downgrade(&channels));
        let executor = InlineExecutor {
            database: self.0.clone(),
            smoothed_clock: SmoothedClock::default(),
            channels,
        };
        Arc::new(SqlStore::new(Sqlite::new(executor), Access::Create))
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

struct InlineExecutor {
    database: Arc<MemoryDatabase>,
    smoothed_clock: SmoothedClock,
    channels: Arc<HandleChannels>,
}

impl InlineExecutor {
    fn visit_other_handles(&self, visit: impl Fn(&HandleChannels)) {
        let handles = lock(&self.database.handles);
        (handles.iter().filter_map(Weak::upgrade))
            .filter(|handle| !Arc::ptr_eq(handle, &self.channels))
            .for_each(|handle| visit(&handle));
    }
}

impl Executor for InlineExecutor {
    fn now(&self) -> Millis {
        self.smoothed_clock.observe((self.database.clock)())
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.channels.subscribers.subscribe()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.channels.changes.subscribe()
    }

    fn publish(&self, notifications: &[Notification]) {
        self.visit_other_handles(|handle| handle.subscribers.deliver(notifications));
    }

    fn submit(&self, _: TransactionMode, job: Job) {
        let mut session = lock(&self.database.session);
        let previous_change_count = session.connection.total_changes();
        job(&mut session);
        if session.connection.total_changes() != previous_change_count {
            self.visit_other_handles(|handle| handle.changes.send_replace(()));
        }
    }
}
