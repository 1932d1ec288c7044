//! One run that has much data or a long history.

use std::time::Duration;

use staterail::engine::{Builder, Retention};
use staterail::{Engine, any_visit};
use staterail_tests::bench::{open_engine, workload};

use crate::workflows::{Journal, JournalData, JournalEvent, Steps, create_builder, journal};
use crate::{run_concurrently, time_call};

pub const RUN_ID: &str = "journal";

pub async fn start_journal(builder: Builder, data: JournalData) -> Engine {
    let engine = open_engine(builder).await;
    let run = engine.start::<Journal>(RUN_ID, data, journal::Open).await;
    run.expect("it starts");
    engine
}

/// Sends `count` events to one run from many senders. Returns the duration and the engine.
async fn send_events(
    builder: Builder,
    count: u64,
    build_event: fn(u64) -> JournalEvent,
) -> (Duration, Engine) {
    let engine = start_journal(builder, JournalData::default()).await;
    let sender = engine.clone();
    let send = move |number| {
        let sending = sender.send(any_visit(RUN_ID), build_event(number));
        async move { sending.await.map(drop) }
    };
    (time_call(run_concurrently(count, send)).await.0, engine)
}

/// The time of one step, with a state of 64-byte lines.
pub async fn step_large_state(url: &str, kilobytes: u64) -> Duration {
    const STEP_COUNT: u32 = 100;
    let lines = (0..kilobytes * 16).map(|line| format!("{line:064}"));
    let data = JournalData {
        lines: lines.collect(),
        ..JournalData::default()
    };
    let engine = start_journal(create_builder(url), data).await;
    let steps = async {
        for _ in 0..STEP_COUNT {
            engine
                .send(any_visit(RUN_ID), JournalEvent::Increment)
                .await?;
        }
        Ok(())
    };
    time_call(steps).await.0 / STEP_COUNT
}

fn build_append_event(number: u64) -> JournalEvent {
    JournalEvent::Append {
        text: format!("{number:0200}"),
    }
}

pub async fn append_log(url: &str, entry_count: u64) -> Duration {
    send_events(create_builder(url), entry_count, build_append_event)
        .await
        .0
}

pub async fn read_log(url: &str, entry_count: u64) -> Duration {
    let (_, engine) = send_events(create_builder(url), entry_count, build_append_event).await;
    let snapshot = engine.snapshot::<Journal>(RUN_ID).await.expect("the run");
    let (time, read) = time_call(engine.tail(&snapshot.context().log, entry_count as _)).await;
    assert_eq!(read.len() as u64, entry_count);
    time
}

fn build_key(byte: &str) -> staterail::data::SecretKey {
    byte.repeat(32).parse().expect("a key")
}

async fn store_secrets(url: &str, secret_count: u64) -> (Duration, Engine) {
    let event = |number| JournalEvent::AppendSecret {
        secret: format!("{number:032}").into(),
    };
    send_events(
        create_builder(url).secret_key(build_key("01")),
        secret_count,
        event,
    )
    .await
}

pub async fn send_secrets(url: &str, secret_count: u64) -> Duration {
    store_secrets(url, secret_count).await.0
}

pub async fn rotate_secrets(url: &str, secret_count: u64) -> Duration {
    store_secrets(url, secret_count).await;
    let builder = create_builder(url).secret_key(build_key("02"));
    let engine = open_engine(builder.old_secret_key(build_key("01"))).await;
    let (time, rotation) = time_call(engine.rotate_secrets()).await;
    assert_eq!(rotation.rotated, secret_count);
    time
}

pub async fn erase_secrets(url: &str, secret_count: u64) -> Duration {
    let (_, engine) = store_secrets(url, secret_count).await;
    let (time, erased) = time_call(engine.erase_secrets(RUN_ID)).await;
    assert_eq!(erased, secret_count);
    time
}

pub async fn export_history(url: &str, entry_count: u64) -> Duration {
    let (_, engine) = send_events(create_builder(url), entry_count - 1, |_| {
        JournalEvent::Increment
    })
    .await;
    let (time, written) = time_call(engine.export(RUN_ID, std::io::sink(), |_, _| {})).await;
    assert_eq!(written, entry_count);
    time
}

pub async fn replay_history(url: &str, step_count: u64) -> Duration {
    workload::measure_restart::<Steps>(url, step_count)
        .await
        .replay
}

pub async fn prune_history(url: &str, entry_count: u64) -> Duration {
    let (_, engine) = send_events(create_builder(url), entry_count - 1, |_| {
        JournalEvent::Increment
    })
    .await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let retention = Retention {
        history: Some(Duration::ZERO),
        ..Retention::default()
    };
    let (time, pruned) = time_call(engine.prune(&retention, |_, _| {})).await;
    assert!(pruned.entries > entry_count * 9 / 10);
    time
}
