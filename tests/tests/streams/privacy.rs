//! Encrypted frames: who reads them, and what deletes them.

use staterail::Engine;
use staterail::engine::{Delta, OmissionReason, Update};
use staterail::llm::Message;
use staterail_tests::on_both_stores;
use staterail_tests::store::Paused;

use crate::streams::fixture::*;

const CONFIDENTIAL: &str = "confidential";
const OMITTED: Delta = Delta::Omitted(OmissionReason::Encrypted);

on_both_stores![
    paused:
    encrypted_reply_streams_only_to_a_reader_that_decrypts,
    frames_are_encrypted_once_a_secret_is_opened,
    erasure_and_rotation_delete_encrypted_frames,
];

async fn say_encrypted(engine: &Engine) {
    let message = Message::user(CONFIDENTIAL).encrypt();
    send_event(engine, RUN_ID, SpeakerEvent::Say { message }).await;
    wait_until_idle(engine, RUN_ID).await;
}

async fn assert_no_plaintext(store: &Paused, engine: &Engine) -> TestResult {
    let number = engine.show(RUN_ID).await?.summary.number;
    let rows = store.connect().load_frames(number, 0).await?;
    assert!(!rows.is_empty());
    for row in rows {
        assert!(!String::from_utf8_lossy(&row.bytes).contains(CONFIDENTIAL));
    }
    Ok(())
}

async fn encrypted_reply_streams_only_to_a_reader_that_decrypts(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    let mut updates = engine.subscribe(RUN_ID, 0)?;
    say_encrypted(&engine).await;
    let (client, keyless) = (
        open_client(store.connect()).await,
        Engine::builder(store.connect()).open().await?,
    );
    for (reader, content) in [
        (
            client.read_stream(RUN_ID, None).decrypt(),
            build_text(CONFIDENTIAL),
        ),
        (client.read_stream(RUN_ID, None), OMITTED),
        (keyless.read_stream(RUN_ID, None).decrypt(), OMITTED),
    ] {
        assert_eq!(
            load_deltas(reader).await,
            [Delta::Begin, content, COMPLETED]
        );
    }
    send_event(&engine, RUN_ID, SpeakerEvent::Finish).await;
    while let Some(update) = updates.next().await? {
        assert!(matches!(update, Update::Entry(_)), "{update:?}");
    }
    assert_no_plaintext(&store, &engine).await
}

async fn frames_are_encrypted_once_a_secret_is_opened(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    let secret = CONFIDENTIAL.into();
    send_event(&engine, RUN_ID, SpeakerEvent::Report { secret }).await;
    wait_until_idle(&engine, RUN_ID).await;
    let [opening, plaintext] = ["opening", CONFIDENTIAL].map(|text| Delta::Progress(text.into()));
    let read = || engine.read_stream(RUN_ID, None);
    let deltas = load_deltas(read()).await;
    assert_eq!(deltas[..2], [opening.clone(), OMITTED]);
    assert!(!deltas.iter().any(|delta| matches!(delta, Delta::Text(_))));
    let deltas = load_deltas(read().decrypt()).await;
    assert_eq!(deltas[..2], [opening, plaintext]);
    assert!(deltas.iter().any(|delta| matches!(delta, Delta::Text(_))));
    assert_no_plaintext(&store, &engine).await
}

async fn erasure_and_rotation_delete_encrypted_frames(store: Paused) -> TestResult {
    let engine = open_worker(store.connect(), &create_model()).await;
    let count_contents = async || {
        let deltas = load_deltas(engine.read_stream(RUN_ID, None)).await;
        deltas.iter().filter(|&delta| *delta == OMITTED).count()
    };
    say_encrypted(&engine).await;
    assert_eq!(engine.rotate_secrets().await?.rotated, 0);
    assert_eq!(count_contents().await, 1);
    let snapshot = engine.snapshot::<Speaker>(RUN_ID).await?;
    let reply = engine
        .tail(snapshot.context().messages(), 1)
        .await?
        .remove(0);
    engine.erase(reply.as_secret().unwrap()).await?;
    assert_eq!(count_contents().await, 0);

    say_encrypted(&engine).await;
    assert_eq!(count_contents().await, 1);
    engine.erase_secrets(RUN_ID).await?;
    assert_eq!(count_contents().await, 0);

    say_encrypted(&engine).await;
    let builder = Engine::builder(store.connect()).old_secret_key([7; 32].into());
    let rotator = builder.secret_key([8; 32].into()).open().await?;
    assert_eq!(rotator.rotate_secrets().await?.rotated, 2);
    let boundaries = load_deltas(engine.read_stream(RUN_ID, None)).await;
    assert_eq!(boundaries, vec![[Delta::Begin, COMPLETED]; 3].concat());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn tool_call_with_a_secret_argument_streams_no_arguments() {
    let engine = open_worker(Paused::memory().connect(), &create_model()).await;
    let message = Message::user("unlock").encrypt();
    send_event(&engine, RUN_ID, SpeakerEvent::Say { message }).await;
    let frames = read_frames(&mut engine.read_stream(RUN_ID, None).decrypt(), 2).await;
    let Delta::ToolCall {
        name, arguments, ..
    } = &frames[1].delta
    else {
        panic!("{frames:?}");
    };
    assert_eq!([name, arguments], ["unlock", "{}"]);
}
