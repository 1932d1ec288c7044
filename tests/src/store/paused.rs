//! Either store on tokio's paused clock.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use staterail::store::internal::{Notification, NotificationQueue, Subscribers};
use staterail::store::{Access, Memory, Millis, Store, open};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{Proxy, TestStore};

/// A fresh store that behaves as [`Memory`] does: its clock
/// is tokio's, no time passes during a call, and dropping a handle is a process dying.
#[derive(Clone)]
pub struct Paused {
    backend: Backend,
    clock: Arc<Clock>,
}

#[derive(Clone)]
enum Backend {
    Memory(Memory),
    Postgres(Arc<PausedPostgres>),
}

/// Tokio's clock, counted from 2030-01-01T00:00:00Z, plus the steps that a test has made.
struct Clock {
    started_at: Instant,
    offset_ms: AtomicI64,
}

impl Clock {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            started_at: Instant::now(),
            offset_ms: 0.into(),
        })
    }

    fn now(&self) -> Millis {
        let now = 1_893_456_000_000 + self.started_at.elapsed().as_millis() as Millis;
        now.strict_add_signed(self.offset_ms.load(Relaxed))
    }
}

/// Makes a [`Paused`] store of the kind that the suite is run on.
pub fn paused() -> Paused {
    super::create_configured_postgres().map_or_else(Paused::memory, Paused::from_postgres)
}

impl Paused {
    /// A SQLite store in memory, whatever the suite is run on.
    pub fn memory() -> Self {
        let clock = Clock::new();
        let store_clock = clock.clone();
        let memory = Memory::with_clock(Arc::new(move || store_clock.now()));
        let backend = Backend::Memory(memory.expect("a store in memory"));
        Self { backend, clock }
    }

    /// A PostgreSQL store, whatever the suite is run on.
    pub fn postgres() -> Self {
        Self::from_postgres(super::postgres())
    }

    fn from_postgres(test_store: TestStore) -> Self {
        let clock = Clock::new();
        let backend = Backend::Postgres(PausedPostgres::new(test_store, clock.clone()).into());
        Self { backend, clock }
    }

    /// Steps the store's clock and not tokio's, as a correction of the system clock does.
    pub fn step_clock(&self, offset_ms: i64) {
        self.clock.offset_ms.fetch_add(offset_ms, Relaxed);
    }

    /// A new handle, which stands for one process.
    pub fn connect(&self) -> Arc<dyn Store> {
        match &self.backend {
            Backend::Memory(memory) => memory.connect(),
            Backend::Postgres(database) => {
                let channels = Arc::<HandleChannels>::default();
                let mut session = database.session.lock().unwrap();
                session.handles.push(channels.clone());
                Arc::new(Handle {
                    database: database.clone(),
                    channels,
                    workers: Mutex::default(),
                })
                .store()
            }
        }
    }
}

/// Waits for a future on real time, while the caller's clock stands still.
fn block_on_real_time<T: Send>(future: impl Future<Output = T> + Send) -> T {
    static REAL: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
    std::thread::scope(|scope| scope.spawn(|| REAL.block_on(future)).join().unwrap())
}

/// A PostgreSQL store whose clock function is replaced by one that reads a sequence.
struct PausedPostgres {
    store: Arc<dyn Store>,
    clock: Arc<Clock>,
    session: Mutex<PsqlSession>,
    test_store: TestStore,
}

struct PsqlSession {
    psql: Child,
    output_lines: Lines<BufReader<ChildStdout>>,
    handles: Vec<Arc<HandleChannels>>,
    /// The database's time and counters after the last call, which save the next one a query.
    last_state: Option<(Millis, (u64, u64))>,
}

impl PausedPostgres {
    fn new(test_store: TestStore, clock: Arc<Clock>) -> Self {
        let store = block_on_real_time(open(test_store.url(), Access::Create)).unwrap();
        test_store.psql(
            "CREATE SEQUENCE clock;
             CREATE OR REPLACE FUNCTION millis(moment timestamptz) RETURNS bigint
             RETURN (SELECT CASE moment WHEN pg_postmaster_start_time() THEN 0 ELSE last_value END FROM clock)",
        );
        let mut psql = test_store
            .psql_command()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output_lines = BufReader::new(psql.stdout.take().unwrap()).lines();
        let session = Mutex::new(PsqlSession {
            psql,
            output_lines,
            handles: Vec::new(),
            last_state: None,
        });
        Self {
            store,
            clock,
            session,
            test_store,
        }
    }

    /// Runs `sql`, then returns the count of writes and the next worker's ID.
    fn query_counters(&self, session: &mut PsqlSession, sql: &str) -> (u64, u64) {
        let sql = format!(
            "{sql} SELECT w.last_value, i.last_value + i.is_called::int FROM :schema.writes w, :schema.workers_id_seq i;"
        );
        writeln!(
            session.psql.stdin.as_mut().unwrap(),
            "{}",
            self.test_store.substitute_schema(&sql)
        )
        .unwrap();
        let line = session
            .output_lines
            .by_ref()
            .map(Result::unwrap)
            .find(|line| line.contains('|'))
            .unwrap();
        let (writes, next_worker) = line.split_once('|').unwrap();
        (writes.parse().unwrap(), next_worker.parse().unwrap())
    }
}

impl Drop for PsqlSession {
    fn drop(&mut self) {
        drop(self.psql.wait());
    }
}

/// A handle learns of the others' writes as one behind a pooler does, without the delay.
#[derive(Default)]
struct HandleChannels {
    changes: watch::Sender<()>,
    subscribers: Subscribers,
}

struct Handle {
    database: Arc<PausedPostgres>,
    channels: Arc<HandleChannels>,
    workers: Mutex<Vec<u64>>,
}

impl Proxy for Handle {
    fn inner(&self) -> &dyn Store {
        &*self.database.store
    }

    fn now(&self) -> Millis {
        self.database.clock.now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.channels.subscribers.subscribe()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.channels.changes.subscribe()
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        tokio::task::coop::consume_budget().await;
        let (database, mut session) = (&self.database, self.database.session.lock().unwrap());
        let now = database.clock.now();
        let before = match session.last_state.take() {
            Some((time, counters)) if time == now => counters,
            _ => {
                let sql = format!("SELECT setval(':schema.clock', {now});");
                database.query_counters(&mut session, &sql)
            }
        };
        let result = block_on_real_time(call);
        let after = database.query_counters(&mut session, "");
        session.last_state = Some((now, after));
        self.workers.lock().unwrap().extend(before.1..after.1);
        for handle in session.handles.iter().filter(|_| after.0 != before.0) {
            if !Arc::ptr_eq(handle, &self.channels) {
                handle.changes.send_replace(());
                handle.subscribers.deliver(&[Notification::Unspecified]);
            }
        }
        result
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (Ok(mut session), Ok(workers)) = (self.database.session.lock(), self.workers.get_mut())
        else {
            return;
        };
        for worker in workers {
            let sql =
                format!("UPDATE :schema.workers SET expires = 0, lease = 0 WHERE id = {worker};");
            self.database.query_counters(&mut session, &sql);
        }
    }
}
