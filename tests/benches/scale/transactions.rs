//! Starts in the application's own PostgreSQL transaction.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use staterail::{Engine, States, workflow};
use tokio_postgres::NoTls;

pub const NAME: &str = "prepared-start";

#[derive(States, Clone, Serialize, Deserialize)]
enum Order {
    #[state(initial)]
    Placed,
    #[state(done)]
    Paid,
}

#[workflow(name = "order")]
impl Order {
    #[on]
    fn pay(_: order::Placed) -> order::Paid {
        order::Paid
    }
}

/// Prepares, executes and commits `run_count` starts in one transaction.
pub async fn measure_starts(url: &str, run_count: u64) -> Duration {
    let builder = Engine::builder(url).register::<Order>(());
    let engine = builder.open().await.expect("the engine opens");
    let server_url = std::env::var("STATERAIL_TEST_POSTGRES").expect("a server");
    let connecting = tokio_postgres::connect(&server_url, NoTls);
    let (mut client, connection) = connecting.await.expect("it connects");
    tokio::spawn(connection);

    let started = Instant::now();
    let transaction = client.transaction().await.expect("it begins");
    for index in 0..run_count {
        let command = engine.prepare_start::<Order>(index.to_string(), (), order::Placed);
        let command = command.expect("it is prepared");
        let executed = transaction
            .execute(command.sql(), &[&command.payload()])
            .await;
        executed.expect("it executes");
    }
    transaction.commit().await.expect("it commits");
    started.elapsed()
}
