//! A client and its workers in separate processes: who is woken, and how much each reads.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Delta, Update};
use staterail::store::Store;
use staterail::store::StoreResult;
use staterail::store::internal::{Change, CommitOutcome, NotificationQueue};
use staterail::{Engine, Io, States, workflow};
use staterail_tests::services::with_timeout;
use staterail_tests::store::{self, Paused, Proxy, TestStore};
use staterail_tests::wait_until;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::costs::Steps;
use super::costs::steps::{Finished, Working};

/// So long that a test fails if it depends on the engine's own polling.
const POLL_INTERVAL: Duration = Duration::from_hours(1);

#[derive(States, Clone, Serialize, Deserialize)]
enum Ticker {
    #[state(initial)]
    Ticking,
    #[state(done)]
    Stopped,
}

#[workflow(name = "ticker")]
impl Ticker {
    /// Emits once, after 10 s, and then runs for longer than any test.
    #[effect(harmless)]
    async fn tick(_: &ticker::Ticking, io: Io) {
        sleep(Duration::from_secs(10)).await;
        io.emit("tick");
        sleep(Duration::from_secs(50)).await;
    }
    #[on(tick.ok)]
    fn stop(_: ticker::Ticking) -> ticker::Stopped {
        ticker::Stopped
    }
    #[on(tick.err)]
    fn fail(_: ticker::Ticking) -> ticker::Stopped {
        ticker::Stopped
    }
}

/// Counts the calls of one process by method.
struct CountingStore {
    inner: Arc<dyn Store>,
    call_counts: Mutex<BTreeMap<&'static str, usize>>,
    drops_notifications: bool,
}

impl CountingStore {
    fn connect(database: &Paused, drops_notifications: bool) -> Arc<Self> {
        Arc::new(Self {
            inner: database.connect(),
            call_counts: Mutex::default(),
            drops_notifications,
        })
    }

    fn record_call(&self, method: &'static str) {
        *self.call_counts.lock().unwrap().entry(method).or_default() += 1;
    }

    fn take_call_counts(&self) -> Vec<(&'static str, usize)> {
        Vec::from_iter(std::mem::take(&mut *self.call_counts.lock().unwrap()))
    }
}

impl Proxy for CountingStore {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        self.record_call(method);
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        self.record_call("commit");
        self.inner.commit(batch).await
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        match self.drops_notifications {
            true => Arc::default(),
            false => self.inner.subscribe(),
        }
    }
}

async fn open_worker(builder: Builder) -> Engine {
    let builder = builder.register::<Steps>(()).poll_interval(POLL_INTERVAL);
    builder.lease(POLL_INTERVAL * 9).open().await.unwrap()
}

async fn open_client(builder: Builder) -> Engine {
    open_worker(builder.client()).await
}

fn build_first_state() -> Working {
    Working {
        done: 0,
        text: String::new(),
    }
}

async fn run_ten_steps(client: &Engine, run_id: &str) {
    let run = client.start::<Steps>(run_id, 10, build_first_state()).await;
    let snapshot = with_timeout(run.unwrap().finished()).await.unwrap();
    assert!(snapshot.is::<Finished>());
}

/// Lets every task run until it waits, on the paused clock.
async fn wait_until_idle() {
    sleep(Duration::from_millis(100)).await;
}

#[tokio::test(start_paused = true)]
async fn run_takes_no_sleep_and_no_claim_and_wakes_one_worker() {
    let database = Paused::memory();
    let stores = [(); 4].map(|()| CountingStore::connect(&database, false));
    let client = open_client(Engine::builder(stores[0].store())).await;
    let _bystander = open_client(Engine::builder(stores[1].store())).await;
    let mut workers = Vec::new();
    for store in &stores[2..] {
        workers.push(open_worker(Engine::builder(store.store())).await);
    }
    wait_until_idle().await;
    run_ten_steps(&client, "warm-up").await;
    wait_until_idle().await;
    stores.iter().for_each(|it| drop(it.take_call_counts()));
    let started_at = Instant::now();

    run_ten_steps(&client, "measured").await;

    assert_eq!(started_at.elapsed(), Duration::ZERO);
    let mut calls = stores.each_ref().map(|store| store.take_call_counts());
    calls[2..].sort();
    assert!(
        matches!(calls[0][..], [("commit", 1), ("load_runs", 1..=2)]),
        "{calls:?}"
    );
    assert_eq!(calls[1..3], [[], []]);
    assert_eq!(calls[3], [("commit", 11), ("load_numbered_run", 1)]);
}

#[tokio::test(start_paused = true)]
async fn run_of_a_selected_worker_that_does_not_respond_goes_to_another() {
    let database = Paused::memory();
    let client = open_client(Engine::builder(database.connect())).await;
    let _worker = open_worker(Engine::builder(database.connect())).await;
    let silent_store = CountingStore::connect(&database, true);
    let _silent_worker = open_worker(Engine::builder(silent_store.store())).await;
    wait_until_idle().await;

    for index in 0..20 {
        let started_at = Instant::now();
        run_ten_steps(&client, &index.to_string()).await;
        assert!(started_at.elapsed() <= Duration::from_millis(26));
    }
}

/// Starts runs that no worker takes, and waits for each in a task that ends with its run.
async fn spawn_waiters(client: &Engine, waiter_count: usize) -> JoinSet<()> {
    let mut waiters = JoinSet::new();
    for index in 0..waiter_count {
        let run = client.start::<Steps>(index.to_string(), 1, build_first_state());
        let run = run.await.unwrap();
        waiters.spawn(async move { drop(run.finished().await) });
    }
    wait_until_idle().await;
    waiters
}

#[tokio::test(start_paused = true)]
async fn unrelated_write_looks_up_no_awaited_run() {
    let database = Paused::memory();
    let store = CountingStore::connect(&database, false);
    let client = open_client(Engine::builder(store.store())).await;
    let writer = open_client(Engine::builder(database.connect())).await;
    let mut waiters = spawn_waiters(&client, 100).await;
    let write = async |run_id| {
        store.take_call_counts();
        let run = writer.start::<Steps>(run_id, 1, build_first_state());
        run.await.unwrap();
        wait_until_idle().await;
        store.take_call_counts()
    };
    assert_eq!(write("first").await, []);

    // A subscriber needs every step, so its process asks which runs each write changed.
    let mut subscription = client.subscribe("last", 0).unwrap();
    let subscriber = tokio::spawn(async move { subscription.next().await });
    wait_until_idle().await;
    assert_eq!(write("second").await, [("list_changed_runs", 1)]);
    write("last").await;
    assert!(subscriber.is_finished());
    assert!(matches!(subscriber.await, Ok(Ok(Some(Update::Entry(_))))));
    assert!(waiters.try_join_next().is_none());
}

#[tokio::test(start_paused = true)]
async fn one_poll_finds_every_run_whose_notification_was_lost() {
    let database = Paused::memory();
    let store = CountingStore::connect(&database, true);
    let client = open_client(Engine::builder(store.store())).await;
    let operator = open_client(Engine::builder(database.connect())).await;
    let mut waiters = spawn_waiters(&client, 300).await;
    sleep(POLL_INTERVAL).await;
    for index in 0..280 {
        operator
            .terminate(&index.to_string(), "test", "operator")
            .await
            .unwrap();
    }
    store.take_call_counts();

    sleep(POLL_INTERVAL).await;

    assert_eq!(std::iter::from_fn(|| waiters.try_join_next()).count(), 280);
    let call_count: usize = store
        .take_call_counts()
        .iter()
        .map(|(_, count)| count)
        .sum();
    assert!(call_count < 20, "{call_count} calls");
}

#[tokio::test(start_paused = true)]
async fn frames_wake_only_the_readers_of_their_stream() {
    let database = Paused::memory();
    let worker = open_worker(Engine::builder(database.connect()).register::<Ticker>(())).await;
    let store = CountingStore::connect(&database, false);
    let client = open_client(Engine::builder(store.store())).await;
    let mut readers = Vec::new();
    for run_id in ["early", "late"] {
        worker
            .start::<Ticker>(run_id, (), ticker::Ticking)
            .await
            .unwrap();
        // One reader is in the process that writes the frames.
        for engine in [&client, &worker] {
            let mut reader = engine.read_stream(run_id, None);
            readers.push(tokio::spawn(async move {
                while !matches!(
                    reader.next().await.unwrap().unwrap().delta,
                    Delta::Progress(_)
                ) {}
            }));
        }
        sleep(Duration::from_secs(4)).await;
    }
    store.take_call_counts();

    sleep(Duration::from_secs(3)).await;

    let are_finished = Vec::from_iter(readers.iter().map(|reader| reader.is_finished()));
    assert_eq!(are_finished, [true, true, false, false]);
    assert_eq!(store.take_call_counts(), [("load_frames", 1)]);
    readers.remove(0).await.unwrap();
}

async fn open_client_and_worker(url: &str) -> (Engine, Engine) {
    let worker = open_worker(Engine::builder(url)).await;
    (open_client(Engine::builder(url)).await, worker)
}

async fn run_without_polling(store: TestStore) {
    let (client, _worker) = open_client_and_worker(store.url()).await;
    for index in 0..3 {
        run_ten_steps(&client, &index.to_string()).await;
    }
}

#[tokio::test]
async fn client_and_worker_wake_each_other_on_sqlite() {
    run_without_polling(store::sqlite()).await;
}

#[tokio::test]
#[cfg_attr(not(pgbouncer), ignore = "needs the servers of scripts/postgres")]
async fn client_and_worker_wake_each_other_through_pgbouncer() {
    run_without_polling(store::pgbouncer()).await;
}

/// The sessions that hold the store's listener lock.
const LISTENERS: &str = "pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'
    AND (classid::bigint << 32 | objid::bigint) = hashtextextended(current_schema()::text, 1)";

async fn wait_for_listeners(store: &TestStore) {
    let sql = format!("SELECT count(*) FROM {LISTENERS}");
    wait_until("two listeners", async || store.psql(&sql) == "2").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn killed_listeners_miss_no_wakeup_and_listen_again() {
    let store = store::postgres();
    let (client, _worker) = open_client_and_worker(store.url()).await;
    for index in 0..2 {
        wait_for_listeners(&store).await;
        run_ten_steps(&client, &format!("before-{index}")).await;
        store.psql(&format!(
            "SELECT pg_terminate_backend(pid) FROM {LISTENERS}"
        ));
        run_ten_steps(&client, &format!("after-{index}")).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn start_in_an_application_transaction_wakes_a_listening_worker() {
    let store = store::postgres();
    let (client, _worker) = open_client_and_worker(store.url()).await;
    wait_for_listeners(&store).await;
    // Its response to the listeners' announcements must not be what wakes the worker.
    run_ten_steps(&client, "warm-up").await;
    let command = client.prepare_start::<Steps>("prepared", 1, build_first_state());
    let command = command.unwrap();
    let payload = String::from_iter(command.payload().iter().map(|byte| format!("{byte:02x}")));

    store.psql(&command.sql().replace("$1", &format!("'\\x{payload}'")));

    with_timeout(client.finished::<Steps>("prepared"))
        .await
        .unwrap();
}
