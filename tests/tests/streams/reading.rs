//! Reading from another process: order, latency, cursors and children.

use std::assert_matches;
use std::time::Duration;

use staterail::engine::{Delta, Filter, OmissionReason, StreamCursor};
use staterail::testing::Kit;
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::Paused;
use tokio::time::Instant;

use crate::streams::fixture::*;

on_both_stores![
    paused:
    client_reads_each_word_as_it_is_generated,
    every_cursor_resumes_after_its_frame,
    run_gets_the_frames_of_its_descendants_only,
    cancelled_call_keeps_its_text_and_ends_before_the_stream,
];

async fn client_reads_each_word_as_it_is_generated(store: Paused) -> TestResult {
    let worker = open_worker(store.connect(), &create_model()).await;
    let client = open_client(store.connect()).await;
    let mut reader = client.read_stream(RUN_ID, None);
    assert_eq!(reader.next_stored().await?, None);
    say(&worker, RUN_ID, "one two three").await;
    let started_at = Instant::now();
    let begin = expect_deltas(&mut reader, &[Delta::Begin]).await.remove(0);
    assert_eq!((&*begin.run_id, &*begin.effect), (RUN_ID, "speak"));
    assert_eq!((begin.attempt, begin.message_index), (1, Some(1)));
    for (word, count) in ["one ", "two ", "three"].into_iter().zip(1..) {
        let frames = expect_deltas(&mut reader, &[build_text(word)]).await;
        assert!(frames[0].is_same_call(&begin));
        // On the paused clock, this is the sum of the engine's own delays.
        let delay = started_at.elapsed() - WORD_INTERVAL * count;
        assert!(delay <= Duration::from_millis(25), "{delay:?}");
    }
    expect_deltas(&mut reader, &[COMPLETED]).await;
    wait_until_idle(&worker, RUN_ID).await;
    send_event(&worker, RUN_ID, SpeakerEvent::Finish).await;
    assert_eq!(reader.next().await?, None);
    assert!(worker.replay(RUN_ID).await?.agrees());
    Ok(())
}

async fn every_cursor_resumes_after_its_frame(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    for prompt in ["instant", "one two"] {
        say(&engine, RUN_ID, prompt).await;
        wait_until_idle(&engine, RUN_ID).await;
    }
    let frames = load_frames(engine.read_stream(RUN_ID, None)).await;
    assert_eq!(frames.len(), 7);
    for (index, frame) in frames.iter().enumerate() {
        let cursor = frame.cursor.to_string().parse()?;
        let resumed = load_frames(engine.read_stream(RUN_ID, Some(cursor))).await;
        assert_eq!(resumed, frames[index + 1..]);
    }
    let last_cursor = format!("{}-0", u64::MAX).parse()?;
    assert_eq!(
        load_frames(engine.read_stream(RUN_ID, Some(last_cursor))).await,
        []
    );
    for text in ["", "7", "a-b", "1-2-3", "-1-0"] {
        assert_matches!(text.parse::<StreamCursor>(), Err(Error::Invalid { .. }));
    }
    let mut unknown = engine.read_stream("absent", None);
    assert_matches!(unknown.next().await, Err(Error::UnknownRun { .. }));
    Ok(())
}

/// Makes `parent_id` start two children, and returns their IDs.
async fn start_children(engine: &Engine, parent_id: &str) -> Vec<String> {
    send_event(engine, parent_id, SpeakerEvent::Delegate).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let runs = engine.list(&Filter::default()).await.unwrap().into_iter();
    let children = runs.filter(|run| run.parent.as_deref() == Some(parent_id));
    children.map(|run| run.id.to_string()).collect()
}

async fn run_gets_the_frames_of_its_descendants_only(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    say(&engine, RUN_ID, "root").await;
    wait_until_idle(&engine, RUN_ID).await;
    let children = start_children(&engine, RUN_ID).await;
    let grandchild = start_children(&engine, &children[0]).await.remove(0);
    for (run_id, prompt) in [(&children[1], "child"), (&grandchild, "grandchild")] {
        say(&engine, run_id, prompt).await;
        wait_until_idle(&engine, run_id).await;
    }
    for (run_id, expected_ids) in [
        (RUN_ID, vec![RUN_ID, &children[1], &grandchild]),
        (&children[0], vec![&grandchild]),
        (&children[1], vec![&children[1]]),
        (&grandchild, vec![&grandchild]),
    ] {
        let frames = load_frames(engine.read_stream(run_id, None)).await;
        let ends = frames.iter().filter(|frame| frame.delta == COMPLETED);
        assert_eq!(
            Vec::from_iter(ends.map(|frame| &*frame.run_id)),
            expected_ids
        );
    }
    Ok(())
}

async fn cancelled_call_keeps_its_text_and_ends_before_the_stream(store: Paused) -> TestResult {
    let worker = open_worker(store.connect(), &create_model()).await;
    let client = open_client(store.connect()).await;
    say(&worker, RUN_ID, "one hang").await;
    let mut reader = client.read_stream(RUN_ID, None);
    let expected = [Delta::Begin, build_text("one "), INTERRUPTED];
    expect_deltas(&mut reader, &expected[..2]).await;
    send_event(&client, RUN_ID, SpeakerEvent::Stop).await;
    expect_deltas(&mut reader, &expected[2..]).await;
    assert_eq!(reader.next().await?, None);
    assert_eq!(
        load_deltas(client.read_stream(RUN_ID, None)).await,
        expected
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn content_over_the_size_limit_is_omitted_and_the_call_completes() {
    let engine = open_worker(Paused::memory().connect(), &create_model()).await;
    say(&engine, RUN_ID, "flood").await;
    wait_until_idle(&engine, RUN_ID).await;
    let deltas = load_deltas(engine.read_stream(RUN_ID, None)).await;
    assert!(matches!(&deltas[1], Delta::Text(text) if text.len() == 7 << 20));
    assert_eq!(deltas[2], Delta::Omitted(OmissionReason::SizeLimit));
    assert_eq!(deltas.last(), Some(&COMPLETED));
}

#[tokio::test]
async fn test_kit_stores_frames_and_expires_them_on_its_clock() -> TestResult {
    let kit = Kit::open(|builder| configure(builder, &create_model())).await?;
    start_run(&kit).await;
    let mut reader = kit.read_stream(RUN_ID, None);
    assert_eq!(reader.next_stored().await?, None);
    say(&kit, RUN_ID, "hello").await;
    expect_deltas(&mut reader, &[Delta::Begin, build_text("hello"), COMPLETED]).await;
    kit.advance(Duration::from_hours(2)).await;
    assert_eq!(load_deltas(kit.read_stream(RUN_ID, None)).await, []);
    Ok(())
}
