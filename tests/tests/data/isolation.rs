//! A run accepts a reference from outside only if it already holds it.

use std::assert_matches;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{Blob, DataError, Log, Secret};
use staterail::engine::{Fork, Park, Resolution};
use staterail::{Child, Engine, Error, Failure, Io, States, any_visit, workflow};
use staterail_tests::store::{self, TestStore};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Thread {
    messages: Log<Secret<String>>,
    file: Option<Blob<String>>,
    archive: Log<Blob<Vec<Blob<String>>>>,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Inbox {
    #[state(initial)]
    Idle,
    /// Its effect parses `json` as a blob, and returns that or a copy of its content.
    Parsing {
        json: Value,
        should_load: bool,
    },
    Delegating {
        json: Value,
    },
    #[state(done)]
    Parsed {
        file: Blob<String>,
    },
    #[state(failed)]
    Failed {
        error: Option<DataError>,
    },
}
use self::inbox::*;

#[workflow(name = "inbox", context = Thread)]
impl Inbox {
    #[on]
    fn say(_: &mut Idle, thread: &mut Thread, text: Secret<String>) {
        thread.messages.push(&text);
    }
    #[on]
    fn replace(_: &mut Idle, thread: &mut Thread, replacement: Thread) {
        *thread = replacement;
    }
    #[on]
    fn parse_in_action(_: &mut Idle, thread: &mut Thread, json: Value) {
        thread.file = parse(&json);
    }
    #[on]
    fn parse_in_effect(_: Idle, json: Value, should_load: bool) -> Parsing {
        Parsing { json, should_load }
    }
    #[on]
    fn delegate(_: Idle, json: Value) -> Delegating {
        Delegating { json }
    }

    #[effect]
    async fn parse_file(state: &Parsing, io: Io) -> Result<Blob<String>, DataError> {
        let file: Blob<String> = parse(&state.json);
        match state.should_load {
            true => Ok(io.load(&file).await?.to_uppercase().into()),
            false => Ok(file),
        }
    }
    #[on(parse_file.ok)]
    fn store_file(_: Parsing, file: Blob<String>) -> Parsed {
        Parsed { file }
    }
    #[on(parse_file.err)]
    fn store_error(_: Parsing, failure: Failure<DataError>) -> Failed {
        match failure {
            Failure::Error(error) => Failed { error: Some(error) },
            _ => Failed { error: None },
        }
    }

    #[child]
    fn start_child(state: &Delegating) -> Child<Inbox> {
        Child::new(create_thread(parse(&state.json)), Idle)
    }
    #[on(start_child.ok)]
    fn finish_child(_: Delegating, _child: Inbox) -> Failed {
        Failed { error: None }
    }
    #[on(start_child.err)]
    fn fail_child(_: Delegating, _failure: Failure<Inbox>) -> Failed {
        Failed { error: None }
    }
}

fn parse<T: DeserializeOwned>(json: &Value) -> T {
    serde_json::from_str(&json.to_string()).unwrap()
}

fn create_thread(file: Blob<String>) -> Thread {
    Thread {
        file: Some(file),
        ..Thread::default()
    }
}

fn build_reference(content: &str) -> Value {
    json!({ "$blob": Blob::from(content).id() })
}

/// The run `alice` holds the blob "offer" and a log with a secret. The run `bob` holds "own".
async fn open_engine() -> (TestStore, Engine) {
    let store = store::fresh();
    let builder = Engine::builder(store.url()).register::<Inbox>(());
    let engine = builder.secret_key([1; 32].into()).open().await.unwrap();
    let alice = engine.start::<Inbox>("alice", create_thread("offer".into()), Idle);
    alice.await.unwrap().say("card".into()).await.unwrap();
    start_run(&engine, "bob").await;
    (store, engine)
}

async fn start_run(engine: &Engine, run_id: &str) {
    let thread = create_thread("own".into());
    engine.start::<Inbox>(run_id, thread, Idle).await.unwrap();
}

/// The context of a run, as a client sends it back after it has seen the run's view.
async fn load_through_json(engine: &Engine, run_id: &str) -> Thread {
    parse(&engine.show(run_id).await.unwrap().context)
}

async fn send_event(engine: &Engine, run_id: &str, event: InboxEvent) -> Result<(), Error> {
    engine.send(any_visit(run_id), event).await.map(drop)
}

async fn replace_thread(engine: &Engine, run_id: &str, replacement: Thread) -> Result<(), Error> {
    send_event(engine, run_id, InboxEvent::Replace { replacement }).await
}

#[track_caller]
fn assert_foreign<T>(result: Result<T, Error>) {
    assert_matches!(
        result.map(drop),
        Err(Error::Data(DataError::ForeignReference))
    );
}

#[tokio::test]
async fn foreign_reference_is_refused_whether_or_not_it_exists() {
    let (_store, engine) = open_engine().await;
    for content in ["offer", "wrong guess"] {
        let json = build_reference(content);
        let body = json!({"messages": [], "file": json, "archive": []});
        assert_foreign(engine.start::<Inbox>("new", parse(&body), Idle).await);
        assert_foreign(engine.start_json("inbox", "new", &body, &Value::Null).await);
        assert_foreign(replace_thread(&engine, "bob", parse(&body)).await);
        let fields = json!({ "replacement": body });
        assert_foreign(engine.send_json(any_visit("bob"), "replace", fields).await);
        assert_foreign(engine.load::<String>(&parse(&json)).await);
        assert_foreign(engine.share_from("bob", &parse::<Thread>(&body)).await);
        assert_foreign(send_event(&engine, "bob", InboxEvent::ParseInAction { json }).await);
    }
    assert_matches!(engine.show("new").await, Err(Error::UnknownRun { .. }));
    assert_eq!(engine.history("bob", 0, 10).await.unwrap().len(), 1);
}

#[tokio::test]
async fn foreign_reference_is_refused_when_nested_or_appended_to() {
    let (_store, engine) = open_engine().await;
    let nested: Thread = parse(&json!({"messages": [], "archive": [[build_reference("offer")]]}));
    assert_foreign(replace_thread(&engine, "bob", nested.clone()).await);
    let entry = engine.tail(&nested.archive, 1).await.unwrap().remove(0);
    assert_foreign(engine.load(&engine.load(&entry).await.unwrap()[0]).await);

    let archive = [Blob::default()].into_iter().collect();
    replace_thread(
        &engine,
        "alice",
        Thread {
            archive,
            ..Thread::default()
        },
    )
    .await
    .unwrap();
    let mut appended = load_through_json(&engine, "alice").await;
    appended.archive.push(&Blob::new(&vec!["page".into()]));
    assert_foreign(replace_thread(&engine, "bob", appended.clone()).await);
    assert_foreign(engine.tail(&appended.archive, 2).await);
    replace_thread(&engine, "alice", appended).await.unwrap();
}

#[tokio::test]
async fn foreign_log_does_not_expose_its_secrets_to_erasure() {
    let (_store, engine) = open_engine().await;
    let thread = Thread {
        file: None,
        ..load_through_json(&engine, "alice").await
    };
    assert_foreign(replace_thread(&engine, "bob", thread).await);
    assert_eq!(engine.erase_secrets("bob").await.unwrap(), 0);
    assert_eq!(engine.erase_secrets("alice").await.unwrap(), 1);
}

#[tokio::test]
async fn run_accepts_the_references_that_it_holds() {
    let (_store, engine) = open_engine().await;
    let thread = load_through_json(&engine, "alice").await;
    replace_thread(&engine, "alice", Thread::default())
        .await
        .unwrap();
    replace_thread(&engine, "alice", thread.clone())
        .await
        .unwrap();
    let json = build_reference("offer");
    send_event(&engine, "alice", InboxEvent::ParseInAction { json })
        .await
        .unwrap();
    assert!(engine.replay("alice").await.unwrap().agrees());

    let options = Fork {
        repeat_effects: true,
        ..Fork::default()
    };
    engine.fork("alice", 1, "copy", &options).await.unwrap();
    replace_thread(&engine, "copy", thread).await.unwrap();
}

#[tokio::test]
async fn share_from_verifies_references_for_any_run() {
    let (_store, engine) = open_engine().await;
    let mut thread = load_through_json(&engine, "alice").await;
    thread
        .archive
        .push(&Blob::new(&vec![parse(&build_reference("offer"))]));
    let value = (thread, Secret::from("new secret"));
    let (shared, secret) = engine.share_from("alice", &value).await.unwrap();
    assert_eq!(secret, value.1);

    let entry = engine.tail(&shared.archive, 1).await.unwrap().remove(0);
    let file = engine.load(&entry).await.unwrap().remove(0);
    assert_eq!(engine.load(&file).await.unwrap(), "offer");
    engine.start::<Inbox>("new", shared, Idle).await.unwrap();
    assert_eq!(engine.erase_secrets("new").await.unwrap(), 1);
}

#[tokio::test]
async fn effect_loads_only_a_reference_that_its_run_holds() {
    let (_store, engine) = open_engine().await;
    for content in ["offer", "wrong guess", "own"] {
        start_run(&engine, content).await;
        let (json, should_load) = (build_reference(content), true);
        send_event(
            &engine,
            content,
            InboxEvent::ParseInEffect { json, should_load },
        )
        .await
        .unwrap();
        let last = engine.finished::<Inbox>(content).await.unwrap();
        match last.get::<Parsed>() {
            Some(parsed) => assert_eq!(engine.load(&parsed.file).await.unwrap(), "OWN"),
            None => assert_eq!(
                last.get::<Failed>().unwrap().error,
                Some(DataError::ForeignReference)
            ),
        }
        assert_eq!(last.get::<Parsed>().is_some(), content == "own");
    }
}

#[tokio::test]
async fn outcome_and_resolution_cannot_contain_a_foreign_reference() {
    let (_store, engine) = open_engine().await;
    let (json, should_load) = (build_reference("offer"), false);
    send_event(
        &engine,
        "bob",
        InboxEvent::ParseInEffect { json, should_load },
    )
    .await
    .unwrap();
    let error = engine.finished::<Inbox>("bob").await.map(drop).unwrap_err();
    assert_matches!(
        error,
        Error::Parked {
            why: Park::Unstorable { .. },
            ..
        }
    );
    assert!(error.to_string().contains("does not hold"), "{error}");

    let resolve = async |content| {
        let resolution = Resolution::Succeeded(build_reference(content));
        engine
            .resolve("bob", "parse_file", resolution, "operator")
            .await
    };
    assert_foreign(resolve("offer").await);
    resolve("own").await.unwrap();
    engine.wait_for::<Inbox, Parsed>("bob").await.unwrap();
}

#[tokio::test]
async fn child_starts_only_with_a_reference_that_its_parent_holds() {
    let (_store, engine) = open_engine().await;
    for (run_id, child_count) in [("alice", 1), ("bob", 0)] {
        let json = build_reference("offer");
        send_event(&engine, run_id, InboxEvent::Delegate { json })
            .await
            .unwrap();
        let effects = engine.show(run_id).await.unwrap().effects;
        let mut started_count = 0;
        for child_id in effects.iter().flat_map(|effect| &effect.children) {
            started_count += usize::from(engine.show(child_id).await.is_ok());
        }
        assert_eq!(started_count, child_count, "{run_id}");
    }
}

#[cfg(feature = "llm")]
#[tokio::test]
async fn prompt_does_not_inline_a_foreign_reference() {
    use staterail::data::Loader;
    use staterail::llm::{Bundle, LlmError};

    let (_store, engine) = open_engine().await;
    let thread = load_through_json(&engine, "alice").await;
    for bundle in [
        Bundle::new("Summarize.").with("file", &thread.file),
        Bundle::new("Summarize.").with("messages", &thread.messages),
    ] {
        let result = bundle.fit(&Loader::default()).await.map(drop);
        assert_eq!(result, Err(LlmError::from(DataError::ForeignReference)));
    }
}
