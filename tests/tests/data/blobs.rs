//! Blobs, logs and spans in runs.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{Blob, DataError, Log, MAX_VALUE_BYTES, Span, encode};
use staterail::store::{Access, StoreError};
use staterail::{Engine, Error, Failure, Io, States, any_visit, workflow};
use staterail_tests::store;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Thread {
    messages: Log<String>,
    sources: Vec<Span>,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Chat {
    #[state(initial)]
    Open,
    Reading {
        file: Blob<String>,
    },
    #[state(done)]
    Closed {
        summary: Blob<Vec<String>>,
    },
    #[state(failed)]
    Lost,
}
use self::chat::*;

#[workflow(name = "chat", context = Thread)]
impl Chat {
    #[on]
    fn say(_: &mut Open, thread: &mut Thread, texts: Vec<String>) {
        thread.messages.extend(texts);
    }
    #[on]
    fn close(_: Open, file: Blob<String>) -> Reading {
        Reading { file }
    }
    /// The file's length, the last two messages, and each source's text.
    #[effect(harmless)]
    async fn read(s: &Reading, thread: &Thread, io: Io) -> Result<Blob<Vec<String>>, DataError> {
        let mut lines = vec![io.load(&s.file).await?.len().to_string()];
        lines.extend(io.tail(&thread.messages, 2).await?);
        for span in &thread.sources {
            lines.push(format!("{}: {}", span.citation, io.load(&span.text).await?));
        }
        Ok(Blob::new(&lines))
    }
    #[on(read.ok)]
    fn closed(_: Reading, summary: Blob<Vec<String>>) -> Closed {
        Closed { summary }
    }
    #[on(read.err)]
    fn lost(_: Reading, _failure: Failure<DataError>) -> Lost {
        Lost
    }
}

async fn open_engine(location: impl Into<staterail::engine::Location>) -> Engine {
    Engine::builder(location)
        .register::<Chat>(())
        .open()
        .await
        .unwrap()
}

async fn send_messages(
    engine: &Engine,
    run_id: &str,
    texts: impl IntoIterator<Item = impl ToString>,
) {
    let texts = texts.into_iter().map(|text| text.to_string()).collect();
    engine
        .send(any_visit(run_id), ChatEvent::Say { texts })
        .await
        .unwrap();
}

async fn load_message_log(engine: &Engine, run_id: &str) -> Log<String> {
    engine
        .snapshot::<Chat>(run_id)
        .await
        .unwrap()
        .context()
        .messages
        .clone()
}

async fn wait_for_summary(engine: &Engine, run_id: &str) -> Vec<String> {
    let closed = engine
        .finished::<Chat>(run_id)
        .await
        .unwrap()
        .get::<Closed>()
        .unwrap();
    engine.load(&closed.summary).await.unwrap()
}

#[tokio::test]
async fn effect_loads_blob_log_and_span_after_a_restart() {
    let store = store::fresh();
    let engine = open_engine(store.url()).await;
    let sources = vec![Span::new("faq.md", "3", "Five days.")];
    engine
        .start::<Chat>(
            "chat",
            Thread {
                sources,
                ..Thread::default()
            },
            Open,
        )
        .await
        .unwrap();
    send_messages(&engine, "chat", ["a", "b"]).await;
    send_messages(&engine, "chat", ["c"]).await;
    engine.shutdown().await.unwrap();

    let engine = open_engine(store.url()).await;
    let file = "f".repeat(MAX_VALUE_BYTES + 1).into();
    engine
        .send(any_visit("chat"), ChatEvent::Close { file })
        .await
        .unwrap();
    assert_eq!(
        wait_for_summary(&engine, "chat").await,
        ["4194305", "b", "c", "faq.md#3: Five days."]
    );
    assert!(engine.replay("chat").await.unwrap().agrees());
}

#[tokio::test]
async fn json_sender_passes_plain_values() {
    let store = store::fresh();
    let engine = open_engine(store.url()).await;
    let thread = json!({"messages": ["hello"], "sources": []});
    engine
        .start_json("chat", "chat", &thread, &json!(null))
        .await
        .unwrap();
    engine
        .send_json(any_visit("chat"), "close", json!({"file": "four"}))
        .await
        .unwrap();
    assert_eq!(wait_for_summary(&engine, "chat").await, ["4", "hello"]);
}

#[tokio::test]
async fn shared_log_diverges_after_appends() {
    let store = store::fresh();
    let engine = open_engine(store.url()).await;
    engine
        .start::<Chat>("first", Thread::default(), Open)
        .await
        .unwrap();
    send_messages(&engine, "first", ["a", "b"]).await;
    let shared = Thread {
        messages: load_message_log(&engine, "first").await,
        sources: Vec::new(),
    };
    engine.start::<Chat>("second", shared, Open).await.unwrap();
    send_messages(&engine, "first", ["c"]).await;
    send_messages(&engine, "second", ["d"]).await;

    let load_text = async |log: &Log<String>| engine.tail(log, usize::MAX).await.unwrap().concat();
    assert_eq!(
        load_text(&load_message_log(&engine, "first").await).await,
        "abc"
    );
    let mut second = load_message_log(&engine, "second").await;
    second.push(&"e".to_owned());
    assert_eq!(load_text(&second).await, "abde");
}

#[tokio::test]
async fn reference_to_a_missing_attachment_is_refused() {
    let store = store::fresh();
    let engine = open_engine(store.url()).await;
    engine
        .start::<Chat>("chat", Thread::default(), Open)
        .await
        .unwrap();
    let file = encode(&Blob::from("from another store")).unwrap().value;

    assert_matches!(
        engine.load(&file).await,
        Err(Error::Data(DataError::Missing))
    );
    let refused = engine
        .send(any_visit("chat"), ChatEvent::Close { file })
        .await
        .unwrap_err();
    assert_matches!(
        refused,
        Error::Store(StoreError::MissingAttachment),
        "{refused}"
    );
    send_messages(&engine, "chat", ["still open"]).await;
}

#[tokio::test]
async fn checkpoint_size_does_not_grow_with_the_log() {
    let store = store::fresh();
    let connection = staterail::store::open(store.url(), Access::Create)
        .await
        .unwrap();
    let engine = open_engine(connection.clone()).await;
    let mut run = engine
        .start::<Chat>("chat", Thread::default(), Open)
        .await
        .unwrap();

    let mut checkpoint_sizes = Vec::new();
    for batch in [10, 9_988] {
        run = run
            .say((0..batch).map(|n| n.to_string()).collect())
            .await
            .unwrap();
        run = run.say(vec!["one more".to_owned()]).await.unwrap();
        // The engine's copy has no entry left to write again.
        assert_eq!(encode(run.context()).unwrap().attachments.new, []);
        checkpoint_sizes.push(
            connection
                .load_run(&"chat".into())
                .await
                .unwrap()
                .unwrap()
                .checkpoint
                .len(),
        );
    }
    assert_eq!(
        checkpoint_sizes[1],
        checkpoint_sizes[0] + 2,
        "only the log's length is wider"
    );

    let entries = engine
        .tail(&run.context().messages, usize::MAX)
        .await
        .unwrap();
    assert_eq!(
        (entries.len(), &*entries[0], &*entries[9_998]),
        (10_000, "0", "9987")
    );
    assert!(engine.replay("chat").await.unwrap().agrees());
}

#[tokio::test]
async fn bytes_written_grow_linearly_with_appends() {
    let store = store::sqlite();
    let engine = open_engine(store.url()).await;
    engine
        .start::<Chat>("chat", Thread::default(), Open)
        .await
        .unwrap();
    // While a reader is open the write-ahead log is never reused, so its size is all that was written.
    let reader = rusqlite::Connection::open(store.directory().join("runs.db")).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    reader
        .query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))
        .unwrap();

    let mut wal_sizes = Vec::new();
    for half in 0..2 {
        for n in 0..500 {
            send_messages(&engine, "chat", [format!("{half}{n:>1023}")]).await;
        }
        wal_sizes.push(
            std::fs::metadata(store.directory().join("runs.db-wal"))
                .unwrap()
                .len(),
        );
    }
    let growth = wal_sizes[1] as f64 / wal_sizes[0] as f64;
    assert!((1.8..2.3).contains(&growth), "{wal_sizes:?}");
}
