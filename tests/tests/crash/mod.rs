//! Kills real worker processes at random moments while the `order` example runs, and then audits
//! its ledger.
//!
//! `STATERAIL_TEST_KILLS` sets the number of kills, and `STATERAIL_TEST_SEED` their timing.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{env, io};

use staterail::engine::{AttemptEnd, Filter, Happened, Resolution, Status};
use staterail::{Engine, Error, any_visit};
use staterail_examples::order::{self, Account, Cart, Ledger, Order, OrderEvent, Services, states};
use staterail_tests::process::build_rerun_command;
use staterail_tests::store::{self, TestStore};
use tokio::time::{sleep, timeout};

/// Turns a copy of this test into a worker on that store.
const WORKER_STORE: &str = "STATERAIL_CRASH_WORKER";
const WORKER_LEDGER: &str = "STATERAIL_CRASH_LEDGER";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nobody_is_charged_twice_and_no_failed_order_keeps_the_money() {
    if let (Ok(store), Ok(ledger)) = (env::var(WORKER_STORE), env::var(WORKER_LEDGER)) {
        return work(&store, ledger.as_ref()).await;
    }
    let setting = |name| {
        env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let kills = setting("STATERAIL_TEST_KILLS").unwrap_or(25);
    let mut shop = Shop::open(setting("STATERAIL_TEST_SEED").unwrap_or(1)).await;

    // Where a kill lands is up to the scheduler, so go on until one has hit a charge.
    for round in 1..=20 {
        for _ in 0..kills {
            shop.trade_and_kill().await;
        }
        let settle_timeout = Duration::from_secs(120 + kills);
        if timeout(settle_timeout, shop.settle()).await.is_err() {
            panic!("some orders do not end: {:#?}", shop.engine.counts().await);
        }
        let seen = shop.audit().await;
        println!(
            "{} kills, {} orders: {seen:#?}",
            round * kills,
            shop.orders.len()
        );
        if seen.contains_key("perhaps_charged") && seen.contains_key("refunded") {
            return;
        }
    }
    panic!("no kill hit a charge, so nothing was shown");
}

async fn work(store: &str, ledger: &Path) {
    let ledger = Ledger::open(ledger)
        .unwrap()
        .latency(Duration::from_millis(10));
    let services = Services {
        ledger,
        model: order::stand_in(),
    };
    let builder = Engine::builder(store).lease(Duration::from_secs(2));
    let builder = builder.poll_interval(Duration::from_millis(20));
    let _engine = builder.register::<Order>(services).open().await.unwrap();
    // If the test itself dies, the pipe closes and no worker is left behind.
    let orphaned = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    orphaned.await.unwrap().unwrap();
}

/// A worker process, which gets SIGKILL when this is dropped.
struct Worker(Child);

impl Worker {
    fn spawn(store: &TestStore) -> Self {
        let child = build_rerun_command()
            .env(WORKER_STORE, store.url())
            .env(WORKER_LEDGER, store.directory().join("ledger.db"))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Everything around the workers: customers, the payment provider, a reviewer and an operator.
struct Shop {
    workers: [Worker; 2],
    engine: Engine,
    ledger: Ledger,
    orders: Vec<(String, Cart)>,
    dice: fastrand::Rng,
    store: TestStore,
}

impl Shop {
    async fn open(seed: u64) -> Self {
        let store = store::fresh();
        let client = Engine::builder(store.url()).register_remote::<Order>();
        Self {
            engine: client.open().await.unwrap(),
            ledger: Ledger::open(store.directory().join("ledger.db")).unwrap(),
            workers: [Worker::spawn(&store), Worker::spawn(&store)],
            orders: Vec::new(),
            dice: fastrand::Rng::with_seed(seed),
            store,
        }
    }

    async fn trade_and_kill(&mut self) {
        for _ in 0..3 {
            let (id, cart) = (format!("order-{}", self.orders.len()), self.cart());
            self.engine
                .start::<Order>(&id, cart.clone(), states::Scoring)
                .await
                .unwrap();
            self.orders.push((id, cart));
            order::deliver_webhooks(&self.engine, &self.ledger)
                .await
                .unwrap();
            sleep(Duration::from_millis(self.dice.u64(..50))).await;
        }
        if self.dice.bool() {
            let recent = self.orders.len() - self.dice.usize(1..=3);
            self.send(&self.orders[recent].0, OrderEvent::Cancel).await;
        }
        let victim = &mut self.workers[self.dice.usize(..2)];
        assert_eq!(
            victim.0.try_wait().unwrap(),
            None,
            "a worker died of its own accord"
        );
        *victim = Worker::spawn(&self.store);
    }

    /// Half are plain. The rest are out of stock, declined, undeliverable or risky.
    fn cart(&mut self) -> Cart {
        let (item, cents, billed_in, ship_to) = match self.dice.u8(..10) {
            0 => ("teapot", 1_500, "DE", "DE"),
            1 => ("kettle", 300_000, "DE", "DE"),
            2 | 3 => ("kettle", 4_000, "AQ", "AQ"),
            4 => ("kettle", 90_000, "US", "DE"),
            _ => ("kettle", 4_000, "DE", "DE"),
        };
        Cart {
            item: item.into(),
            units: 1,
            cents,
            billed_in: billed_in.into(),
            ship_to: ship_to.into(),
        }
    }

    /// The order may have moved on, in which case the event is refused.
    async fn send(&self, id: &str, event: OrderEvent) {
        match self.engine.send(any_visit(id), event).await {
            Ok(_) | Err(Error::Refused(_) | Error::Ended { .. } | Error::Parked { .. }) => {}
            Err(error) => panic!("{id}: {error}"),
        }
    }

    /// Does what people and timers would, until every order has ended.
    async fn settle(&self) {
        while self
            .engine
            .counts()
            .await
            .unwrap()
            .iter()
            .any(|count| count.status.is_live())
        {
            order::deliver_webhooks(&self.engine, &self.ledger)
                .await
                .unwrap();
            for status in [Status::Waiting, Status::Parked] {
                let filter = Filter {
                    status: Some(status),
                    ..Filter::default()
                };
                for run in self.engine.list(&filter).await.unwrap() {
                    let account = self.ledger.account(&run.id).await.unwrap();
                    match &*run.states[0] {
                        "Shipping" if status == Status::Parked => {
                            let found = match account.parcels {
                                0 => Resolution::Failed("the carrier has no parcel".into()),
                                _ => Resolution::Succeeded(().into()),
                            };
                            self.engine
                                .resolve(&run.id, "ship", found, "ops")
                                .await
                                .unwrap();
                        }
                        _ if status == Status::Parked => {
                            self.engine.retry(&run.id, "ops").await.unwrap()
                        }
                        "Review" => self.send(&run.id, OrderEvent::Approve).await,
                        "Confirming" if account.cents == 0 => {
                            self.send(&run.id, OrderEvent::Cancel).await
                        }
                        _ => {}
                    }
                }
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Holds each order against the ledger, and counts the edges taken and the attempts killed.
    async fn audit(&self) -> BTreeMap<String, u32> {
        let mut seen = BTreeMap::new();
        for (id, cart) in &self.orders {
            let account = self.ledger.account(id).await.unwrap();
            let expected = match self.engine.finished::<Order>(id).await.unwrap().state() {
                Order::Shipped { .. } => Account {
                    units: 1,
                    cents: cart.cents,
                    parcels: 1,
                    charge_calls: 1,
                },
                _ => Account {
                    charge_calls: account.charge_calls.min(1),
                    ..Account::default()
                },
            };
            let history = self.engine.history(id, 0, 1000).await.unwrap();
            assert_eq!(account, expected, "{id}: {history:#?}");
            assert!(
                self.engine.replay(id).await.unwrap().agrees(),
                "{id}: {history:#?}"
            );

            let facts = history.into_iter().flat_map(|entry| match entry.what {
                Happened::Step { edges, .. } => edges.iter().map(ToString::to_string).collect(),
                Happened::Attempt {
                    effect,
                    end: AttemptEnd::Crashed,
                    ..
                } => vec![format!("killed in {effect}")],
                Happened::Held { event, .. } => vec![format!("held {event}")],
                Happened::Parked { .. } => vec!["parked".to_owned()],
                _ => Vec::new(),
            });
            facts.for_each(|fact| *seen.entry(fact).or_default() += 1);
        }
        seen
    }
}
