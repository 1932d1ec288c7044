//! A worker and a client of the workflow [`Order`].

mod order;

use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use staterail_temporal::{Run, run_worker};
use temporalio_client::{Client, ClientOptions, Connection, ConnectionOptions, Url};

use self::order::{Open, Order, PaymentGateway};

const USAGE: &str = "usage: orders worker LEDGER_FILE LATENCY_MS
       orders start RUN_ID TIMEOUT_MS
       orders send RUN_ID KEY [EXPECTED_STEP] < EVENT_JSON
       orders show RUN_ID
       orders resolve RUN_ID IDEMPOTENCY_KEY < OUTCOME_JSON";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["worker", ledger_path, latency] => {
            let gateway = PaymentGateway::new(ledger_path.into(), parse_duration(latency)?);
            run_worker::<Order>(connect().await?, gateway).await?;
        }
        ["start", run_id, timeout] => {
            let (timeout, state) = (
                parse_duration(timeout)?,
                Open {
                    items: Vec::new(),
                    cents: 0,
                },
            );
            open_run(run_id).await?.start(timeout, state).await?;
        }
        ["send", run_id, key, ref step @ ..] if step.len() <= 1 => {
            let step = step.first().map(|step| step.parse()).transpose();
            let (step, event) = (step.context("EXPECTED_STEP is not a number")?, read_json()?);
            let receipt = open_run(run_id).await?.send(key, &event, step).await?;
            println!("{}", serde_json::to_string(&receipt)?);
        }
        ["show", run_id] => {
            let view = open_run(run_id).await?.describe().await?;
            println!("{}", serde_json::to_string(&view)?);
        }
        ["resolve", run_id, idempotency_key] => {
            let outcome = read_json()?;
            open_run(run_id)
                .await?
                .resolve(idempotency_key, &outcome)
                .await?;
        }
        _ => bail!(USAGE),
    }
    Ok(())
}

fn parse_duration(text: &str) -> Result<Duration> {
    let millis = text
        .parse()
        .with_context(|| format!("`{text}` is not a number of milliseconds"))?;
    Ok(Duration::from_millis(millis))
}

fn read_json<T: DeserializeOwned>() -> Result<T> {
    serde_json::from_reader(io::stdin().lock()).context("invalid JSON on standard input")
}

async fn connect() -> Result<Client> {
    let address = env::var("TEMPORAL_ADDRESS").unwrap_or_else(|_| "127.0.0.1:7233".into());
    let options = ConnectionOptions::new(Url::parse(&format!("http://{address}"))?).build();
    let connection = Connection::connect(options).await;
    let connection =
        connection.with_context(|| format!("cannot connect to Temporal at {address}"))?;
    Ok(Client::new(
        connection,
        ClientOptions::new("default").build(),
    )?)
}

async fn open_run(run_id: &str) -> Result<Run<Order>> {
    Ok(Run::new(connect().await?, run_id))
}
