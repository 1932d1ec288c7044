//! The same event through each interface, one after another, to a run whose history grows.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::Value;
use staterail::{Engine, Error, Snapshot, any_visit};

use crate::data::{RUN_ID, start_journal};
use crate::time_call;
use crate::workflows::{Journal, JournalData, JournalEvent, create_builder, journal};

pub async fn step_snapshot(_: &str, event_count: u64) -> Duration {
    let mut journal =
        Snapshot::<Journal>::start(JournalData::default(), journal::Open).expect("it starts");
    let started = Instant::now();
    for _ in 0..event_count {
        black_box(&mut journal)
            .step(JournalEvent::Increment)
            .expect("a step");
    }
    assert_eq!(journal.context().counter, event_count);
    started.elapsed()
}

/// Times `send`, which must send `increment` to the run `event_count` times.
async fn time_sends(
    url: &str,
    event_count: u64,
    send: impl AsyncFnOnce(&Engine) -> Result<(), Error>,
) -> Duration {
    let engine = start_journal(create_builder(url), JournalData::default()).await;
    let (time, ()) = time_call(send(&engine)).await;
    let journal = engine.snapshot::<Journal>(RUN_ID).await.expect("the run");
    assert_eq!(journal.context().counter, event_count);
    time
}

pub async fn send_typed(url: &str, event_count: u64) -> Duration {
    time_sends(url, event_count, async |engine| {
        let mut run = engine.wait_for::<Journal, journal::Open>(RUN_ID).await?;
        for _ in 0..event_count {
            run = run.increment().await?;
        }
        Ok(())
    })
    .await
}

pub async fn send_enum(url: &str, event_count: u64) -> Duration {
    time_sends(url, event_count, async |engine| {
        for _ in 0..event_count {
            engine
                .send(any_visit(RUN_ID), JournalEvent::Increment)
                .await?;
        }
        Ok(())
    })
    .await
}

pub async fn send_json(url: &str, event_count: u64) -> Duration {
    time_sends(url, event_count, async |engine| {
        for _ in 0..event_count {
            engine
                .send_json(any_visit(RUN_ID), "increment", Value::Null)
                .await?;
        }
        Ok(())
    })
    .await
}

#[cfg(feature = "cli")]
pub async fn send_by_cli(url: &str, event_count: u64) -> Duration {
    time_sends(url, event_count, async |_| {
        for _ in 0..event_count {
            crate::clients::run_cli(url, &format!("send {RUN_ID} increment --any-visit"));
        }
        Ok(())
    })
    .await
}

#[cfg(feature = "web")]
pub async fn send_by_http(url: &str, event_count: u64) -> Duration {
    time_sends(url, event_count, async |engine| {
        let client = crate::clients::HttpClient::start(engine).await;
        let request = format!(r#"api/send {{"any_visit": "{RUN_ID}", "event": "increment"}}"#);
        for _ in 0..event_count {
            client.send_request(&request);
        }
        Ok(())
    })
    .await
}
