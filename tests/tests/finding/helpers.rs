//! What the tests of this suite share.

use std::time::Duration;

use serde_json::{Value, json};
use staterail::engine::{Builder, Location, Query};
use staterail::{Engine, Error, Stored, any_visit};

use crate::finding::workflows::Purchase;

pub type TestResult = Result<(), Error>;

pub fn configure<W: Stored<Services = ()>>(location: impl Into<Location>) -> Builder {
    Engine::builder(location).register::<W>(())
}

/// A client backfills nothing.
pub async fn open_client<W: Stored<Services = ()>>(location: impl Into<Location>) -> Engine {
    configure::<W>(location).client().open().await.unwrap()
}

pub fn build_purchase(customer_id: u64, cents: i64) -> Purchase {
    Purchase {
        customer_id,
        cents,
        ..Purchase::default()
    }
}

/// Starts the newest registered version of `order`, a millisecond after whatever came before.
pub async fn start_order(engine: &Engine, id: &str, purchase: Purchase) -> TestResult {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let context = json!(purchase);
    let started = engine.start_json("order", id, &context, &Value::Null);
    started.await.map(drop)
}

pub async fn send_event(engine: &Engine, id: &str, event: &str, fields: Value) -> TestResult {
    let dispatch = engine.send_json(any_visit(id), event, fields);
    dispatch.await.map(drop)
}

/// Takes an open order to its end by `ship` or `reject`.
pub async fn finish_order(engine: &Engine, id: &str, event: &str) -> TestResult {
    send_event(engine, id, "submit", json!({"reviewer": "ada"})).await?;
    send_event(engine, id, event, Value::Null).await
}

/// The IDs of all pages.
pub async fn find_ids(engine: &Engine, mut query: Query) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let page = engine.find(&query).await.unwrap();
        ids.extend(page.runs.iter().map(|run| run.id.to_string()));
        match page.next {
            Some(cursor) => query = query.after(cursor),
            None => return ids,
        }
    }
}

pub async fn expect_query_error(engine: &Engine, query: Query) -> String {
    engine.find(&query).await.unwrap_err().to_string()
}

/// Lets a worker process what is due.
pub async fn wait_for_worker() {
    tokio::time::sleep(Duration::from_millis(600)).await;
}
