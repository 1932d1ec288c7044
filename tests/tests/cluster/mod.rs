//! Worker processes that share one PostgreSQL database, while they and it fail.
//!
//! Each test runs its own program again for its workers.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use staterail::engine::{AttemptEnd, Builder, Filter, Happened, HistoryEntry, Park, Status};
use staterail::{Engine, Error, any_visit};
use staterail_examples::order::states::{Confirming, Reserving, Scoring};
use staterail_examples::order::{self, Cart, Ledger, Order, OrderEvent, Services};
use staterail_tests::process::build_rerun_command;
use staterail_tests::store::{self, Server, TestStore, signal};
use staterail_tests::wait_until;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

const LEASE: Duration = Duration::from_secs(4);

fn worker(url: &str, ledger: Ledger) -> Builder {
    let services = Services {
        ledger,
        model: order::stand_in(),
    };
    Engine::builder(url)
        .register::<Order>(services)
        .name("the same for all")
        .lease(LEASE)
}

async fn client(test_store: &TestStore) -> Engine {
    Engine::builder(test_store.url())
        .register_remote::<Order>()
        .open()
        .await
        .unwrap()
}

/// A worker in a process of its own. Dropping this kills it.
struct Process(Child);

impl Process {
    fn spawn(test_store: &TestStore, ledger: &Path) -> Self {
        let mut command = build_rerun_command();
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        Self(
            command
                .env("WORKER_STORE", test_store.url())
                .env("WORKER_LEDGER", ledger)
                .spawn()
                .unwrap(),
        )
    }

    /// In a process that `spawn` started, works until its input ends, and says that it did.
    async fn serve() -> bool {
        let (Ok(url), Ok(ledger)) = (env::var("WORKER_STORE"), env::var("WORKER_LEDGER")) else {
            return false;
        };
        let ledger = Ledger::open(ledger)
            .unwrap()
            .latency(Duration::from_millis(20));
        let engine = wait_until("the store to open", async || {
            patient(worker(&url, ledger.clone()).concurrency(32).open().await)
        })
        .await;
        block_in_place(|| std::io::stdin().read_line(&mut String::new())).unwrap();
        engine.shutdown().await.unwrap();
        true
    }

    fn stop(mut self) {
        drop(self.0.stdin.take());
        assert!(block_in_place(|| self.0.wait()).unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// Keeps everyone out of a ledger until it is dropped.
fn lock(ledger: &Path) -> rusqlite::Connection {
    let file = rusqlite::Connection::open(ledger).unwrap();
    file.busy_timeout(Duration::from_secs(120)).unwrap();
    block_in_place(|| file.execute_batch("BEGIN EXCLUSIVE")).unwrap();
    file
}

/// `None` if the database is away.
fn patient<T>(result: Result<T, Error>) -> Option<T> {
    match result {
        Err(Error::Unconfirmed | Error::Store(staterail::store::StoreError::Unavailable(_))) => {
            None
        }
        result => Some(result.unwrap()),
    }
}

/// One order in ten is declined, and one in ten is charged but cannot be shipped.
fn cart(number: u32) -> Cart {
    let country = if number % 10 == 3 { "AQ" } else { "DE" };
    let cents = if number % 10 == 7 {
        300_000
    } else {
        1000 + number
    };
    Cart {
        item: "kettle".into(),
        units: 1,
        cents,
        billed_in: country.into(),
        ship_to: country.into(),
    }
}

async fn history(engine: &Engine, run: &str) -> Vec<HistoryEntry> {
    engine.history(run, 0, u32::MAX).await.unwrap()
}

fn edges(history: &[HistoryEntry]) -> Vec<&str> {
    let edges = history.iter().flat_map(|entry| match &entry.what {
        Happened::Step { edges, .. } => &edges[..],
        _ => &[],
    });
    edges.map(|edge| &edge[..]).collect()
}

fn leases(test_store: &TestStore) -> Vec<u64> {
    let ids = block_in_place(|| test_store.psql("SELECT id FROM workers ORDER BY id"));
    ids.lines().map(|id| id.parse().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn a_lease_is_renewed_during_an_effect_that_outlasts_it() {
    let test_store = store::postgres();
    let ledger = Ledger::open(test_store.directory().join("ledger"))
        .unwrap()
        .latency(LEASE * 3 / 4);
    let first = worker(test_store.url(), ledger.clone())
        .open()
        .await
        .unwrap();
    let _second = worker(test_store.url(), ledger.clone())
        .open()
        .await
        .unwrap();

    first
        .start::<Order>("order", cart(0), Scoring)
        .await
        .unwrap();
    first.wait_for::<Order, Confirming>("order").await.unwrap();

    assert_eq!(
        edges(&history(&first, "order").await),
        ["pass", "reserved", "charged"]
    );
    assert_eq!(ledger.account("order").await.unwrap().charge_calls, 1);
    assert_eq!(leases(&test_store), [1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn a_worker_frozen_past_its_lease_moves_nothing_when_it_wakes() {
    if Process::serve().await {
        return;
    }
    let test_store = store::postgres();
    let client = client(&test_store).await;
    // A ledger each, to tell who did what.
    let paths = ["frozen", "heir"].map(|name| test_store.directory().join(name));
    let [frozen_ledger, heir_ledger] = paths.each_ref().map(|path| Ledger::open(path).unwrap());
    let frozen = Process::spawn(&test_store, &paths[0]);
    wait_until("a lease", async || leases(&test_store).pop()).await;

    let obstacle = lock(&paths[0]);
    client
        .start::<Order>("order", cart(0), Scoring)
        .await
        .unwrap();
    client.wait_for::<Order, Reserving>("order").await.unwrap();
    signal("STOP", frozen.0.id());
    drop(obstacle);
    let _heir = worker(test_store.url(), heir_ledger.clone())
        .lease(LEASE * 100)
        .open()
        .await
        .unwrap();
    client.wait_for::<Order, Confirming>("order").await.unwrap();
    signal("CONT", frozen.0.id());
    wait_until("2 leases", async || leases(&test_store).len() == 2).await;
    frozen.stop();

    assert_eq!(
        edges(&history(&client, "order").await),
        ["pass", "reserved", "charged"]
    );
    assert_eq!(
        frozen_ledger.account("order").await.unwrap().charge_calls,
        0
    );
    assert_eq!(heir_ledger.account("order").await.unwrap().charge_calls, 1);
}

const WAVES: u32 = 10;
const WAVE: u32 = 200;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn orders_survive_killed_and_frozen_workers_and_a_database_crash() {
    if Process::serve().await {
        return;
    }
    let (server, test_store) = Server::start();
    let path = test_store.directory().join("ledger");
    let (client, ledger) = (client(&test_store).await, Ledger::open(&path).unwrap());
    let mut workers = [(); 4].map(|()| Process::spawn(&test_store, &path));
    wait_until("4 leases", async || leases(&test_store).len() == 4).await;
    let provider = tokio::spawn(keep_delivering(client.clone(), ledger.clone()));

    // Every entry that a client has been shown is acknowledged.
    let mut seen = BTreeMap::new();
    for wave in 0..WAVES {
        let numbers = wave * WAVE..(wave + 1) * WAVE;
        let starts =
            JoinSet::from_iter(numbers.clone().map(|number| start(client.clone(), number)));
        starts.join_all().await;
        // Strike once the wave is under way.
        let first = numbers.start.to_string();
        wait_until("progress of the first run", async || {
            (patient(client.history(&first, 0, 9).await)?.len() > 2).then_some(())
        })
        .await;
        for run in numbers.step_by(20).map(|number| number.to_string()) {
            let entries = wait_until("the history", async || {
                patient(client.history(&run, 0, u32::MAX).await)
            })
            .await;
            seen.insert(run, entries);
        }
        let victim = &mut workers[wave as usize % 4];
        match wave {
            2 | 7 => block_in_place(|| {
                server.crash();
                server.restart();
            }),
            4 => freeze_past_its_lease(victim, &test_store, &path).await,
            _ => *victim = Process::spawn(&test_store, &path),
        }
    }
    wait_until("every order to finish", async || {
        settle(&client, &ledger).await
    })
    .await;
    provider.abort();
    workers.into_iter().for_each(Process::stop);

    let (mut shipped, mut interrupted) = (0, 0);
    for number in 0..WAVES * WAVE {
        let run = number.to_string();
        let (entries, account) = (
            history(&client, &run).await,
            ledger.account(&run).await.unwrap(),
        );
        assert!(
            entries
                .iter()
                .map(|entry| entry.seq)
                .eq(0..entries.len() as u64),
            "{run}"
        );
        assert!(
            entries.starts_with(seen.get(&run).map_or(&[], Vec::as_slice)),
            "{run}"
        );
        assert!(client.replay(&run).await.unwrap().agrees(), "{run}");
        assert!(account.charge_calls <= 1, "{run}: {account:?}");
        let held = (account.units, account.cents, account.parcels);
        match client.show(&run).await.unwrap().summary.status {
            Status::Done => assert_eq!(held, (1, cart(number).cents, 1), "{run}"),
            Status::Failed => assert_eq!(held, (0, 0, 0), "{run}"),
            _ => assert!(entries.iter().any(is_doubt), "{run}: {entries:?}"),
        }
        shipped += account.parcels;
        interrupted += u32::from(entries.iter().any(is_crash));
    }
    println!("{shipped} shipped, {interrupted} interrupted");
    assert!(shipped > WAVES * WAVE / 2, "only {shipped} were shipped");
    assert!(interrupted > 0, "no fault met an effect under way");
}

fn is_doubt(entry: &HistoryEntry) -> bool {
    matches!(
        entry.what,
        Happened::Parked {
            why: Park::InDoubt { .. }
        }
    )
}

fn is_crash(entry: &HistoryEntry) -> bool {
    matches!(
        entry.what,
        Happened::Attempt {
            end: AttemptEnd::Crashed,
            ..
        }
    )
}

async fn start(client: Engine, number: u32) {
    let start = || client.start::<Order>(number.to_string(), cart(number), Scoring);
    while patient(start().await).is_none() {
        sleep(Duration::from_millis(50)).await;
    }
}

async fn keep_delivering(client: Engine, ledger: Ledger) {
    loop {
        // A webhook that fails stays due.
        order::deliver_webhooks(&client, &ledger).await.ok();
        sleep(Duration::from_millis(50)).await;
    }
}

async fn freeze_past_its_lease(victim: &Process, test_store: &TestStore, ledger: &Path) {
    // The victim must not take the ledger down with it.
    let obstacle = lock(ledger);
    signal("STOP", victim.0.id());
    drop(obstacle);
    // By then its lease is overdue, so it has been ended once none is.
    sleep(LEASE * 3 / 2).await;
    let sql = "SELECT min(expires) > millis(now()) FROM workers";
    wait_until("the query to return true", async || {
        block_in_place(|| test_store.psql(sql)) == "t"
    })
    .await;
    signal("CONT", victim.0.id());
}

/// Cancels the orders whose charge is in doubt and took no money, which would otherwise wait 15
/// minutes for its webhook. True once every order has ended or is parked.
async fn settle(client: &Engine, ledger: &Ledger) -> bool {
    let Some(counts) = patient(client.counts().await) else {
        return false;
    };
    let any = |status| counts.iter().any(|count| count.status == status);
    if !any(Status::Running) && ledger.webhooks().await.unwrap().is_empty() {
        let confirming = Filter {
            state: Some("Confirming".into()),
            ..Filter::default()
        };
        for run in client.list(&confirming).await.unwrap() {
            if ledger.account(&run.id).await.unwrap().cents == 0 {
                client
                    .send(any_visit(&*run.id), OrderEvent::Cancel)
                    .await
                    .unwrap();
            }
        }
    }
    !any(Status::Running) && !any(Status::Waiting)
}
