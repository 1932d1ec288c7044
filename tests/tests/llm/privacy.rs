//! Keys, prompts and bad replies stay out of the store, the logs and `Debug` output.

use std::assert_matches;
use std::fs::{self, File};

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{Secret, SecretKey};
use staterail::engine::Update;
use staterail::llm::{Bundle, LlmError, Model, Reply, Script};
use staterail::{Engine, Failure, Io, States, workflow};
use staterail_tests::process::rerun_with_environment;
use staterail_tests::provider::{APIS, KEY, MockResponse, MockServer};
use tracing_subscriber::util::SubscriberInitExt;

use self::vault::*;
use crate::llm::fixture::{AttemptFixture, Draft, RUN_ID, VALID_REPLY};

const MARKER: &str = "marker-7c1d9e42aa";

fn create_key() -> SecretKey {
    "11".repeat(32).parse().unwrap()
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Vault {
    #[state(initial)]
    Asking { card: Secret<String> },
    #[state(done)]
    Asked { failure: Option<Failure<LlmError>> },
}

#[workflow(name = "vault", services = Model)]
impl Vault {
    #[effect(harmless, retry(attempts = 3, backoff = "1ms"))]
    async fn ask(s: &Asking, io: Io<Model>) -> Result<Draft, LlmError> {
        io.ask(&io, Bundle::new("Write.").secret("card", &s.card))
            .await
    }

    #[on(ask.ok)]
    fn answered(_: Asking) -> Asked {
        Asked { failure: None }
    }

    #[on(ask.err)]
    fn failed(_: Asking, failure: Failure<LlmError>) -> Asked {
        Asked {
            failure: Some(failure),
        }
    }
}

#[tokio::test]
async fn neither_a_key_a_secret_nor_an_unparsable_reply_is_stored_or_logged() {
    let directory = tempfile::tempdir().unwrap();
    let log = File::create(directory.path().join("log")).unwrap();
    let _logging = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(log)
        .set_default();
    let echo = json!({ "message": format!("cannot read {MARKER} with {KEY}") });
    let responses = [
        MockResponse::error(500, echo.clone()),
        MockResponse::Frames(vec![json!({ "type": "error", "error": echo })]),
        MockResponse::text(json!({ "text": "Hi", "confidence": MARKER })),
        MockResponse::text(format!("{{\"{MARKER}")),
        MockResponse::text(json!({ "text": "Hi", "confidence": 1, MARKER: 1 })),
    ];
    let mut engines = Vec::new();
    for api in APIS {
        let mock = MockServer::start(api, responses.clone()).await;
        let model = mock.connect().keep_transcripts();
        let url = format!("sqlite://{}/{api:?}.db", directory.path().display());
        let builder = Engine::builder(url.as_str()).secret_key(create_key());
        let engine = builder
            .register::<Vault>(model.clone())
            .open()
            .await
            .unwrap();
        engine
            .start::<Vault>(
                RUN_ID,
                (),
                Asking {
                    card: MARKER.into(),
                },
            )
            .await
            .unwrap();
        let record = engine.finished::<Vault>(RUN_ID).await.unwrap();

        assert!(mock.requests().len() == 5 && mock.requests()[0].body.to_string().contains(MARKER));
        let shown = format!(
            "{model:?} {:?} {:?}",
            record.state(),
            engine.history(RUN_ID, 0, 99).await
        );
        assert!(shown.contains("fails the schema"), "{shown}");
        tracing::info!(shown);
        engines.push(engine); // keeps the write-ahead log
    }
    let paths = fs::read_dir(&directory)
        .unwrap()
        .map(|file| file.unwrap().path());
    for path in paths.filter(|path| path.is_file()) {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        assert!(!text.contains(MARKER) && !text.contains(KEY), "{path:?}");
    }
}

#[tokio::test]
async fn a_transcript_is_kept_only_on_request_and_can_be_erased() {
    let attempt =
        AttemptFixture::start_with(Engine::builder("memory:").secret_key(create_key())).await;
    let model = Model::new(Script::new([VALID_REPLY, VALID_REPLY].map(Reply::text)));
    model
        .ask::<Draft, _>(&attempt.io, Bundle::new("Unkept."))
        .await
        .unwrap();
    model
        .keep_transcripts()
        .ask::<Draft, _>(&attempt.io, Bundle::new(MARKER))
        .await
        .unwrap();

    let record = attempt.finish().await;
    let [note] = record.get_notes("transcript")[..] else {
        panic!("not one transcript")
    };
    let transcript = attempt.engine.open_note(note).await.unwrap();
    assert!(transcript.contains(MARKER) && transcript.contains("It ships today."));
    attempt.engine.erase_secrets(RUN_ID).await.unwrap();
    assert!(attempt.engine.open_note(note).await.is_err());
}

#[tokio::test]
async fn a_reply_that_is_or_may_repeat_a_secret_is_not_streamed() {
    let attempt = AttemptFixture::start().await;
    let mut updates = attempt.engine.subscribe(RUN_ID, 0).unwrap();
    let model = Model::from_fn("echo", |_| Reply::json(json!({ "value": MARKER })));
    let secret: Secret<String> = model
        .ask(&attempt.io, Bundle::new("Find the card."))
        .await
        .unwrap();
    let bundle = Bundle::new("Repeat the card.").secret("card", &secret);
    assert_eq!(
        model.ask::<String, _>(&attempt.io, bundle).await.unwrap(),
        MARKER
    );

    attempt.finish().await;
    while let Some(update) = updates.next().await.unwrap() {
        assert_matches!(update, Update::Entry(_));
    }
}

#[tokio::test]
async fn an_error_does_not_quote_even_a_short_secret() {
    let attempt = AttemptFixture::start().await;
    for api in APIS {
        let echo = MockResponse::error(400, json!({ "message": "cannot use the PIN 7391" }));
        let mock = MockServer::start(api, [echo]).await;
        let bundle = Bundle::new("Write.").secret("pin", &Secret::<String>::from("7391"));
        let error = mock
            .connect()
            .ask::<Draft, _>(&attempt.io, bundle)
            .await
            .unwrap_err();
        assert_matches!(&error, LlmError::Rejected { reason, .. } if !reason.contains("7391"),
            "{error}");
    }
}

/// `tracing` forwards events to `log` only in a process that has never had a subscriber.
#[tokio::test]
async fn model_call_installs_no_tracing_subscriber() {
    if rerun_with_environment(&[]) {
        let mock = MockServer::start(APIS[0], [MockResponse::status(400, &[])]).await;
        crate::llm::fixture::ask_once::<Draft>(&mock.connect())
            .await
            .0
            .unwrap_err();
        assert!(!tracing::dispatcher::has_been_set());
    }
}
