//! A few orders that end in different ways, and what the ledger holds for each afterwards.

use std::time::Duration;

use staterail::engine::{Happened, Status};
use staterail::llm::Model;
use staterail::{Engine, any_visit};
use staterail_examples::order::{self, Cart, Ledger, Order, OrderEvent, Services, states};
use tokio::time::sleep;

/// Whether the customer changes their mind while the card is being charged.
#[derive(Clone, Copy, PartialEq)]
enum Customer {
    Waits,
    Cancels,
}

pub async fn run(model: Model) -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let store = format!("sqlite://{}", directory.path().join("runs.db").display());
    let ledger =
        Ledger::open(directory.path().join("ledger.db"))?.latency(Duration::from_millis(60));
    let services = Services {
        ledger: ledger.clone(),
        model,
    };
    let engine = Engine::builder(store)
        .register::<Order>(services)
        .open()
        .await?;

    let cart = |cents, billed_in: &str, ship_to: &str| Cart {
        item: "kettle".into(),
        units: 1,
        cents,
        billed_in: billed_in.into(),
        ship_to: ship_to.into(),
    };
    let orders = [
        ("plain", cart(4_000, "DE", "DE"), Customer::Waits),
        ("risky", cart(90_000, "US", "FR"), Customer::Waits),
        ("declined", cart(300_000, "DE", "DE"), Customer::Waits),
        ("undeliverable", cart(4_000, "AQ", "AQ"), Customer::Waits),
        (
            "cancelled-in-mid-charge",
            cart(4_000, "DE", "DE"),
            Customer::Cancels,
        ),
    ];
    for (id, cart, customer) in orders {
        engine.start::<Order>(id, cart, states::Scoring).await?;
        play_along(&engine, &ledger, id, customer).await?;
        report(&engine, &ledger, id).await?;
    }
    Ok(engine.shutdown().await?)
}

/// Plays the customer, the reviewer and the payment provider until the order has ended.
async fn play_along(
    engine: &Engine,
    ledger: &Ledger,
    id: &str,
    mut customer: Customer,
) -> anyhow::Result<()> {
    while matches!(
        engine.show(id).await?.summary.status,
        Status::Running | Status::Waiting
    ) {
        match engine.snapshot::<Order>(id).await?.state() {
            Order::Review { .. } => {
                engine
                    .send(any_visit(id), OrderEvent::Approve)
                    .by("reviewer")
                    .await?;
            }
            Order::Charging | Order::Confirming if customer == Customer::Cancels => {
                engine
                    .send(any_visit(id), OrderEvent::Cancel)
                    .by("customer")
                    .await?;
                customer = Customer::Waits;
            }
            _ if customer == Customer::Waits => order::deliver_webhooks(engine, ledger).await?,
            _ => {}
        }
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

async fn report(engine: &Engine, ledger: &Ledger, id: &str) -> anyhow::Result<()> {
    let mut path = Vec::new();
    for entry in engine.history(id, 0, 100).await? {
        match entry.what {
            Happened::Step { states, .. } => path.push(states.join(" + ")),
            Happened::Held { event, .. } => path.push(format!("({event} is held)")),
            _ => {}
        }
    }
    match engine.finished::<Order>(id).await?.state() {
        Order::Cancelled { why } => println!("\n{id}: {why}"),
        _ => println!("\n{id}: shipped"),
    }
    println!("  {}\n  {:?}", path.join(" > "), ledger.account(id).await?);
    Ok(())
}
