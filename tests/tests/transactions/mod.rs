//! Starts and events in the application's own PostgreSQL transaction.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::data::Blob;
use staterail::engine::{PreparedCommand, Status};
use staterail::testing::Kit;
use staterail::{Engine, Error, States, any_visit, workflow};
use staterail_tests::store::{self, TestStore};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, IsolationLevel, NoTls};

#[derive(States, Clone, Serialize, Deserialize)]
enum Cart {
    #[state(initial)]
    Opening,
    Open {
        items: Vec<u32>,
    },
    #[state(done)]
    Ordered {
        items: Vec<u32>,
        note: Blob<String>,
    },
    #[state(failed)]
    Abandoned,
}
use cart::*;

#[workflow(name = "cart", context = String)]
impl Cart {
    #[effect(harmless)]
    async fn open(_: &Opening) {}
    #[on(open.ok)]
    fn begin(_: Opening) -> Open {
        Open { items: Vec::new() }
    }
    #[on(open.err)]
    fn fail(_: Opening) -> Abandoned {
        Abandoned
    }
    #[on]
    fn add(state: &mut Open, item: u32) {
        state.items.push(item);
    }
    #[on]
    fn restart(_: Open) -> Open {
        Open { items: Vec::new() }
    }
    #[on]
    fn order(state: Open, note: Blob<String>) -> Ordered {
        let items = state.items;
        Ordered { items, note }
    }
}

const TIMEOUT: Duration = Duration::from_secs(60);

struct Fixture {
    engine: Engine,
    client: Client,
    store: TestStore,
}

impl Fixture {
    async fn new(store: TestStore) -> Self {
        let builder = Engine::builder(store.url()).register::<Cart>(());
        Self {
            engine: builder.open().await.unwrap(),
            client: connect(&store).await,
            store,
        }
    }

    fn prepare_start(&self, run_id: &str, customer: &str) -> PreparedCommand {
        let command = self
            .engine
            .prepare_start::<Cart>(run_id, customer.into(), Opening);
        command.unwrap()
    }

    fn prepare_add(&self, run_id: &str, item: u32) -> PreparedCommand {
        let command = self
            .engine
            .prepare_send(any_visit(run_id), CartEvent::Add { item });
        command.unwrap()
    }

    async fn start_open_cart(&self, run_id: &str) {
        let run = self.engine.start::<Cart>(run_id, "ada".into(), Opening);
        run.await.unwrap().wait_for::<Open>().await.unwrap();
    }

    /// Commits `commands` in one transaction, and returns the commit's error.
    async fn commit(&mut self, commands: &[&PreparedCommand]) -> Result<(), (SqlState, String)> {
        let transaction = self.client.transaction().await.unwrap();
        for command in commands {
            let payload = command.payload();
            transaction
                .execute(command.sql(), &[&payload])
                .await
                .unwrap();
        }
        transaction.commit().await.map_err(|error| {
            let error = error.as_db_error().unwrap();
            (error.code().clone(), error.message().to_owned())
        })
    }

    async fn wait_for_answer(&self, run_id: &str, command: &PreparedCommand) -> Result<u64, Error> {
        let answer = timeout(TIMEOUT, self.engine.answer(run_id, command.key()));
        answer.await.unwrap().map(|receipt| receipt.step)
    }

    async fn load_items(&self, run_id: &str) -> Vec<u32> {
        match self.engine.snapshot::<Cart>(run_id).await.unwrap().state() {
            Cart::Open { items } | Cart::Ordered { items, .. } => items.clone(),
            _ => panic!("run `{run_id}` is not open"),
        }
    }
}

async fn connect(store: &TestStore) -> Client {
    let (server_url, _) = store.server_and_schema();
    let (client, connection) = tokio_postgres::connect(server_url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn run_exists_after_a_commit_and_not_after_a_rollback() {
    let mut fixture = Fixture::new(store::postgres()).await;
    let run_id = r#"cart "1", {NULL} \ 'ü'"#;
    let command = fixture.prepare_start(run_id, "ada");

    let transaction = fixture.client.transaction().await.unwrap();
    let payload = command.payload();
    transaction
        .execute(command.sql(), &[&payload])
        .await
        .unwrap();
    assert!(matches!(
        fixture.engine.show(run_id).await,
        Err(Error::UnknownRun { .. })
    ));
    transaction.rollback().await.unwrap();
    assert_eq!(fixture.store.psql("SELECT count(*) FROM runs"), "0");

    fixture.commit(&[&command]).await.unwrap();
    fixture.engine.show(run_id).await.unwrap();
    assert_eq!(fixture.wait_for_answer(run_id, &command).await.unwrap(), 0);
    // A plain start with the same input is a repeat, and gives the handle.
    fixture.start_open_cart(run_id).await;
    assert!(fixture.engine.replay(run_id).await.unwrap().agrees());
    assert_eq!(fixture.store.psql("SELECT count(*) FROM commands"), "0");
    assert_eq!(fixture.store.psql("SELECT sum(total) FROM run_counts"), "1");
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn repeated_start_commits_and_another_input_fails_the_transaction() {
    let mut fixture = Fixture::new(store::postgres()).await;
    let [first, repeat, other] =
        ["ada", "ada", "bo"].map(|name| fixture.prepare_start("cart", name));
    fixture.commit(&[&first, &first]).await.unwrap();
    fixture.commit(&[&repeat]).await.unwrap();
    // The second command must not take the first one's history entry for a sign of a restore.
    let sql = "SELECT feed_offset FROM staterail_format";
    assert_eq!(fixture.store.psql(sql), "0");

    let sibling = fixture.prepare_start("sibling", "bo");
    let expected = (
        SqlState::UNIQUE_VIOLATION,
        "run `cart` already exists".into(),
    );
    assert_eq!(fixture.commit(&[&sibling, &other]).await, Err(expected));
    assert_eq!(fixture.store.psql("SELECT id FROM runs"), "cart");
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn events_apply_once_and_in_order_of_execution() {
    let mut fixture = Fixture::new(store::postgres()).await;
    fixture.start_open_cart("cart").await;
    // More than a run may hold at once, and executed in reverse order of preparation.
    let commands: Vec<_> = (0..1100)
        .map(|item| fixture.prepare_add("cart", item))
        .collect();
    let reversed: Vec<_> = commands.iter().rev().collect();
    fixture.commit(&reversed).await.unwrap();
    fixture.commit(&reversed[..3]).await.unwrap();
    fixture.wait_for_answer("cart", &commands[0]).await.unwrap();
    fixture.commit(&reversed[..3]).await.unwrap();

    let note = Blob::new(&"x".repeat(100_000));
    let order = fixture
        .engine
        .prepare_send(any_visit("cart"), CartEvent::Order { note });
    let order = order.unwrap();
    fixture.commit(&[&order]).await.unwrap();
    fixture.wait_for_answer("cart", &order).await.unwrap();
    assert_eq!(
        fixture.load_items("cart").await,
        Vec::from_iter((0..1100).rev())
    );
    let snapshot = fixture.engine.snapshot::<Cart>("cart").await.unwrap();
    let note = snapshot.get::<Ordered>().unwrap().note;
    assert_eq!(fixture.engine.load(&note).await.unwrap().len(), 100_000);
    assert!(fixture.engine.replay("cart").await.unwrap().agrees());
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn key_deduplicates_against_plain_sends() {
    let mut fixture = Fixture::new(store::postgres()).await;
    fixture.start_open_cart("cart").await;
    let engine = fixture.engine.clone();
    let send = |item, key: &str| {
        engine
            .send(any_visit("cart"), CartEvent::Add { item })
            .key(key)
    };
    for item in 0..30 {
        let key = item.to_string();
        let command = send(item, &key).prepare().await.unwrap();
        let commands = [&command];
        let (committed, sent) = tokio::join!(fixture.commit(&commands), send(item, &key));
        committed.unwrap();
        sent.unwrap();
        fixture.wait_for_answer("cart", &command).await.unwrap();
    }
    assert_eq!(fixture.load_items("cart").await, Vec::from_iter(0..30));

    let reused = send(99, "0").prepare().await.unwrap();
    let (code, message) = fixture.commit(&[&reused]).await.unwrap_err();
    assert_eq!(code, SqlState::UNIQUE_VIOLATION);
    assert_eq!(
        message,
        "the key `0` of run `cart` was used for another event"
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn event_for_a_missing_or_ended_run_fails_the_transaction() {
    let mut fixture = Fixture::new(store::postgres()).await;
    let command = fixture.prepare_add("cart", 1);
    let (_, message) = fixture.commit(&[&command]).await.unwrap_err();
    assert_eq!(message, "there is no run `cart`");

    fixture.start_open_cart("cart").await;
    fixture
        .engine
        .terminate("cart", "test", "ada")
        .await
        .unwrap();
    let (_, message) = fixture.commit(&[&command]).await.unwrap_err();
    assert_eq!(
        message,
        "run `cart` has ended, with the status `terminated`"
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn stale_token_is_recorded_as_refused() {
    let mut fixture = Fixture::new(store::postgres()).await;
    fixture.start_open_cart("cart").await;
    let token = fixture
        .engine
        .show("cart")
        .await
        .unwrap()
        .active
        .remove(0)
        .token;
    let command = fixture
        .engine
        .prepare_send(&token, CartEvent::Add { item: 1 })
        .unwrap();
    fixture
        .engine
        .send(&token, CartEvent::Restart)
        .await
        .unwrap();
    fixture.commit(&[&command]).await.unwrap();
    let answer = fixture.wait_for_answer("cart", &command).await;
    assert!(
        matches!(answer, Err(Error::RefusedLater { .. })),
        "{answer:?}"
    );
    assert!(fixture.load_items("cart").await.is_empty());
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn open_transaction_delays_no_worker() {
    let fixture = Fixture::new(store::postgres()).await;
    fixture.start_open_cart("cart").await;
    let mut client = connect(&fixture.store).await;
    let transaction = client.transaction().await.unwrap();
    for command in [
        fixture.prepare_add("cart", 2),
        fixture.prepare_start("other", "bo"),
    ] {
        let payload = command.payload();
        transaction
            .execute(command.sql(), &[&payload])
            .await
            .unwrap();
    }
    let sent = fixture
        .engine
        .send(any_visit("cart"), CartEvent::Add { item: 1 });
    timeout(TIMEOUT, sent).await.unwrap().unwrap();
    timeout(TIMEOUT, fixture.start_open_cart("other"))
        .await
        .unwrap();

    // The ID was taken meanwhile, so neither command applies.
    let error = transaction.commit().await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::UNIQUE_VIOLATION));
    assert_eq!(fixture.store.psql("SELECT count(*) FROM letters"), "0");
    assert_eq!(fixture.load_items("cart").await, [1]);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn serializable_transaction_starts_a_run_beside_other_writes() {
    let fixture = Fixture::new(store::postgres()).await;
    fixture.start_open_cart("first").await;
    let mut client = connect(&fixture.store).await;
    let transaction = client.build_transaction();
    let transaction = transaction.isolation_level(IsolationLevel::Serializable);
    let transaction = transaction.start().await.unwrap();
    let command = fixture.prepare_start("cart", "ada");
    let payload = command.payload();
    transaction
        .execute(command.sql(), &[&payload])
        .await
        .unwrap();
    fixture.start_open_cart("second").await;
    transaction.commit().await.unwrap();
    fixture.start_open_cart("cart").await;
    assert_eq!(
        fixture.engine.show("cart").await.unwrap().summary.status,
        Status::Waiting
    );
    assert_eq!(fixture.store.psql("SELECT sum(total) FROM run_counts"), "3");
}

#[tokio::test]
async fn sqlite_store_refuses_to_prepare() {
    let store = store::sqlite();
    let engine = Engine::builder(store.url()).register::<Cart>(()).open();
    let engine = engine.await.unwrap();
    let error = engine.prepare_start::<Cart>("cart", "ada".into(), Opening);
    assert!(error.unwrap_err().to_string().contains("is not PostgreSQL"));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn start_or_send_is_refused() {
    let Fixture { engine, .. } = &Fixture::new(store::postgres()).await;
    let dispatch = engine.start_or_send::<Cart>("cart", "ada".into(), Opening, CartEvent::Restart);
    let error = dispatch.prepare().await.unwrap_err();
    assert!(error.to_string().contains("cannot be prepared"), "{error}");
}

#[tokio::test]
async fn kit_commits_a_command_once() {
    let kit = Kit::open(|builder| builder.register::<Cart>(()))
        .await
        .unwrap();
    let start = kit
        .prepare_start::<Cart>("cart", "ada".into(), Opening)
        .unwrap();
    let add = kit
        .prepare_send(any_visit("cart"), CartEvent::Add { item: 1 })
        .unwrap();
    assert!(matches!(
        kit.commit(&add).await,
        Err(Error::UnknownRun { .. })
    ));
    for command in [&start, &add, &start, &add] {
        kit.commit(command).await.unwrap();
    }
    let run = kit.expect::<Cart, Open>("cart").await.unwrap();
    assert_eq!(run.state().items, [1]);
    kit.answer("cart", add.key()).await.unwrap();
}
