//! Leaves a run in every state of the store at the given URL, and waits to be killed.

mod bank;
mod v1;

use std::time::Duration;

use staterail::{Engine, Error};

use self::bank::Bank;
use self::v1::Expense;
use self::v1::expense::{Review, Scoring};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let engine = Engine::builder(std::env::args().nth(1).expect("a URL"))
        .register::<Expense>(Bank { hangs: true })
        .lease(Duration::from_secs(2))
        .concurrency(3)
        .open()
        .await?;
    let start = async |id| engine.start::<Expense>(id, (), Scoring { euros: 7 }).await;
    let review = async |id| start(id).await?.wait_for::<Review>().await;

    review("review").await?;
    review("paid").await?.approve().await?.finished().await?;
    review("rejected").await?.reject().await?;
    let snoozed = review("snoozed").await?;
    review("mail").await?.approve().await?;
    review("pay").await?.approve().await?;
    start("score").await?;
    println!("started");

    // Once three effects hang, the worker has no room, so the short timer is left to the next one.
    let go = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    go.await.expect("a line");
    snoozed.snooze().await?;
    println!("ready");
    std::future::pending().await
}
