//! What frames cost in commits, and when they are deleted.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use staterail::Engine;
use staterail::engine::Delta;
use staterail::store::internal::{Change, CommitOutcome, FrameBatch};
use staterail::store::{Access, RunNumber, Store, StoreError, StoreResult};
use staterail_tests::on_both_stores;
use staterail_tests::store::{self, Paused, Proxy};

use crate::streams::fixture::*;

on_both_stores![
    paused:
    instant_reply_shares_the_commit_of_its_outcome,
    batch_whose_commit_got_no_answer_is_stored_once,
    frames_expire_after_the_retention_and_old_cursors_still_work,
    frames_are_deleted_with_their_run,
];

struct RecordingStore {
    inner: Arc<dyn Store>,
    changes: Mutex<Vec<Arc<Change>>>,
    /// Reports a failure for the next commit of frames, after it has succeeded.
    loses_next_reply: AtomicBool,
}

impl RecordingStore {
    fn new(store: &Paused) -> Arc<Self> {
        Arc::new(Self {
            inner: store.connect(),
            changes: Mutex::default(),
            loses_next_reply: AtomicBool::default(),
        })
    }
}

impl Proxy for RecordingStore {
    fn inner(&self) -> &dyn Store {
        &*self.inner
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        self.changes.lock().unwrap().extend_from_slice(&batch);
        let has_only_frames = batch[0].has_only_frames();
        let mut outcomes = self.inner.commit(batch).await;
        if has_only_frames && self.loses_next_reply.swap(false, Relaxed) {
            outcomes[0] = Err(StoreError::Unavailable("connection reset".into()));
        }
        outcomes
    }
}

async fn instant_reply_shares_the_commit_of_its_outcome(store: Paused) -> TestResult {
    let recorder = RecordingStore::new(&store);
    let engine = open_worker(recorder.store(), &create_model()).await;
    say(&engine, RUN_ID, "instant").await;
    wait_until_idle(&engine, RUN_ID).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let changes = recorder.changes.lock().unwrap().clone();
    let with_frames = Vec::from_iter(changes.iter().filter(|change| !change.frames.is_empty()));
    let [outcome] = with_frames[..] else {
        panic!("{} changes have frames", with_frames.len());
    };
    assert_eq!(
        (outcome.frames.len(), outcome.runs[0].history.len()),
        (1, 1)
    );
    let expected = [Delta::Begin, build_text("instant"), COMPLETED];
    assert_eq!(
        load_deltas(engine.read_stream(RUN_ID, None)).await,
        expected
    );
    Ok(())
}

async fn batch_whose_commit_got_no_answer_is_stored_once(store: Paused) -> TestResult {
    let recorder = RecordingStore::new(&store);
    recorder.loses_next_reply.store(true, Relaxed);
    let engine = open_worker(recorder.store(), &create_model()).await;
    say(&engine, RUN_ID, "a b c d e").await;
    wait_until_idle(&engine, RUN_ID).await;
    assert!(!recorder.loses_next_reply.load(Relaxed));
    let mut text = String::new();
    for delta in load_deltas(engine.read_stream(RUN_ID, None)).await {
        if let Delta::Text(chunk) = delta {
            text += &chunk;
        }
    }
    assert_eq!(text, "a b c d e");
    Ok(())
}

async fn frames_expire_after_the_retention_and_old_cursors_still_work(store: Paused) -> TestResult {
    let (engine, handle) = (
        open_worker(store.connect(), &create_model()).await,
        store.connect(),
    );
    say(&engine, RUN_ID, "old").await;
    wait_until_idle(&engine, RUN_ID).await;
    let number = engine.show(RUN_ID).await?.summary.number;
    // The effect's timeout is 10 minutes, and the retention an hour.
    store.step_clock(69 * 60_000);
    let frames = load_frames(engine.read_stream(RUN_ID, None)).await;
    assert_eq!(frames.len(), 3);
    store.step_clock(2 * 60_000);
    assert_eq!(load_deltas(engine.read_stream(RUN_ID, None)).await, []);
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!(handle.load_stream_ends(&[number]).await?, [(number, None)]);

    say(&engine, RUN_ID, "new").await;
    let mut reader = engine.read_stream(RUN_ID, Some(frames[2].cursor));
    expect_deltas(&mut reader, &[Delta::Begin, build_text("new"), COMPLETED]).await;
    Ok(())
}

async fn frames_are_deleted_with_their_run(store: Paused) -> TestResult {
    let (engine, handle) = (
        open_worker(store.connect(), &create_model()).await,
        store.connect(),
    );
    say(&engine, RUN_ID, "hello").await;
    wait_until_idle(&engine, RUN_ID).await;
    send_event(&engine, RUN_ID, SpeakerEvent::Finish).await;
    let number = engine.show(RUN_ID).await?.summary.number;
    assert_eq!(handle.load_frames(number, 0).await?.len(), 1);
    engine.delete(RUN_ID).await?;
    let late_write = build_frame_change(number, "late".into());
    assert_eq!(
        handle.commit(vec![late_write]).await,
        [Ok(CommitOutcome::Committed)]
    );
    assert_eq!(handle.load_frames(number, 0).await?, []);
    Ok(())
}

fn build_frame_change(run_number: RunNumber, key: String) -> Arc<Change> {
    Arc::new(Change {
        frames: vec![FrameBatch {
            root_id_hash: staterail::store::internal::NameHash::new(""),
            run_number,
            bytes: key.clone().into(),
            key,
            expires_at: u64::MAX,
            key_label: None,
        }],
        ..Change::default()
    })
}

#[tokio::test(start_paused = true)]
async fn zero_retention_stores_no_frame() -> TestResult {
    let recorder = RecordingStore::new(&Paused::memory());
    let builder = Engine::builder(recorder.store()).stream_retention(Duration::ZERO);
    let engine = configure(builder, &create_model()).open().await?;
    start_run(&engine).await;
    say(&engine, RUN_ID, "one two").await;
    wait_until_idle(&engine, RUN_ID).await;
    let changes = recorder.changes.lock().unwrap();
    assert!(changes.iter().all(|change| change.frames.is_empty()));
    Ok(())
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the server of scripts/postgres")]
async fn reader_skips_no_batch_of_concurrent_writers() -> TestResult {
    const WRITER_COUNT: usize = 4;
    const BATCH_COUNT: usize = 40;
    let test_store = store::postgres();
    let handle = staterail::store::open(test_store.url(), Access::Create).await?;
    let engine = open_worker(handle.clone(), &create_model()).await;
    let number = engine.show(RUN_ID).await?.summary.number;
    let mut writers = tokio::task::JoinSet::new();
    for writer_index in 0..WRITER_COUNT {
        let handle = staterail::store::open(test_store.url(), Access::Existing).await?;
        writers.spawn(async move {
            for index in 0..BATCH_COUNT {
                let change = build_frame_change(number, format!("{writer_index}.{index}"));
                assert_eq!(
                    handle.commit(vec![change]).await,
                    [Ok(CommitOutcome::Committed)]
                );
            }
        });
    }
    let (mut contents, mut next_seq) = (BTreeSet::new(), 0);
    loop {
        let is_last_read = writers.is_empty();
        for row in handle.load_frames(number, next_seq).await? {
            next_seq = row.seq + 1;
            assert!(contents.insert(row.bytes));
        }
        if is_last_read {
            break;
        }
        writers.try_join_next().transpose().unwrap();
    }
    assert_eq!(contents.len(), WRITER_COUNT * BATCH_COUNT);
    Ok(())
}
