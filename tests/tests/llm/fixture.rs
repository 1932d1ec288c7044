//! Gives a test the `Io` of a real attempt, and reads back what the engine stored of it.

use std::sync::Mutex;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Cause, Delta, Happened, Spent, StreamCursor};
use staterail::llm::{Bundle, LlmError, Model};
use staterail::{Engine, Io, ModelUsage, States, Usage, workflow};
use tokio::sync::{Notify, oneshot};

use self::exporter::*;

pub const INSTRUCTIONS: &str = "Draft a reply.";
pub const VALID_REPLY: &str = r#"{"text": "It ships today.", "confidence": 0.9}"#;
pub const RUN_ID: &str = "run";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Draft {
    pub text: String,
    #[schemars(range(min = 0, max = 1))]
    pub confidence: f64,
    #[serde(default)]
    pub urgent: bool,
}

pub fn parse_valid_reply() -> Draft {
    serde_json::from_str(VALID_REPLY).unwrap()
}

/// Makes one call in an attempt of its own.
pub async fn ask_once<T: JsonSchema + DeserializeOwned + Send>(
    model: &Model,
) -> (Result<T, LlmError>, AttemptRecord) {
    let attempt = AttemptFixture::start().await;
    let bundle = Bundle::new(INSTRUCTIONS).with("ticket", "Where is my \"order\"?");
    let result = model.ask(&attempt.io, bundle).await;
    (result, attempt.finish().await)
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Exporter {
    #[state(initial)]
    Running,
    #[state(done)]
    Finished,
}

pub struct FixtureServices {
    io_sender: Mutex<Option<oneshot::Sender<Io<FixtureServices>>>>,
    finished: Notify,
}

#[workflow(name = "exporter", services = FixtureServices)]
impl Exporter {
    #[effect(harmless, timeout = "1h")]
    async fn export_io(_: &Running, io: Io<FixtureServices>) -> Result<(), String> {
        let io_sender = io.io_sender.lock().unwrap().take().unwrap();
        assert!(io_sender.send(io.clone()).is_ok());
        io.finished.notified().await;
        Ok(())
    }

    #[on(export_io.ok)]
    fn finish_on_success(_: Running) -> Finished {
        Finished
    }

    #[on(export_io.err)]
    fn finish_on_error(_: Running) -> Finished {
        Finished
    }
}

pub struct AttemptFixture {
    pub io: Io<FixtureServices>,
    pub engine: Engine,
    stream_cursor: Mutex<Option<StreamCursor>>,
}

impl AttemptFixture {
    pub async fn start() -> Self {
        Self::start_with(Engine::builder("memory:")).await
    }

    pub async fn start_with(builder: Builder) -> Self {
        let (io_sender, io) = oneshot::channel();
        let services = FixtureServices {
            io_sender: Mutex::new(Some(io_sender)),
            finished: Notify::new(),
        };
        let engine = builder.register::<Exporter>(services).open().await.unwrap();
        engine.start::<Exporter>(RUN_ID, (), Running).await.unwrap();
        Self {
            io: io.await.unwrap(),
            engine,
            stream_cursor: Mutex::default(),
        }
    }

    /// What was streamed since the last call of this, with adjacent chunks of one kind joined.
    pub async fn take_deltas(&self) -> Vec<Delta> {
        self.io.emit("end of the deltas");
        let cursor = *self.stream_cursor.lock().unwrap();
        let (mut frames, mut deltas) = (
            self.engine.read_stream(RUN_ID, cursor).decrypt(),
            Vec::new(),
        );
        loop {
            let frame = frames.next().await.unwrap().unwrap();
            *self.stream_cursor.lock().unwrap() = Some(frame.cursor);
            match (deltas.last_mut(), frame.delta) {
                (_, Delta::Progress(_)) => return deltas,
                (Some(Delta::Text(text)), Delta::Text(chunk))
                | (Some(Delta::Reasoning(text)), Delta::Reasoning(chunk)) => text.push_str(&chunk),
                (_, delta) => deltas.push(delta),
            }
        }
    }

    pub async fn finish(&self) -> AttemptRecord {
        self.io.finished.notify_one();
        self.engine.finished::<Exporter>(RUN_ID).await.unwrap();
        let Spent {
            usage,
            usage_by_model,
            notes,
            ..
        } = load_attempts(&self.engine).await.remove(0);
        AttemptRecord {
            usage,
            usage_by_model,
            notes: notes
                .into_iter()
                .map(|(name, text)| (name.to_string(), text))
                .collect(),
        }
    }
}

/// What the history says of an attempt.
pub struct AttemptRecord {
    pub usage: Usage,
    pub usage_by_model: Vec<ModelUsage>,
    notes: Vec<(String, String)>,
}

impl AttemptRecord {
    pub fn get_notes(&self, name: &str) -> Vec<&str> {
        self.notes
            .iter()
            .filter(|note| note.0 == name)
            .map(|note| note.1.as_str())
            .collect()
    }
}

/// Every attempt in the history of [`RUN_ID`].
pub async fn load_attempts(engine: &Engine) -> Vec<Spent> {
    let history = engine.history(RUN_ID, 0, 1000).await.unwrap();
    let spent = history.into_iter().filter_map(|entry| match entry.what {
        Happened::Attempt { spent, .. } => Some(spent),
        Happened::Step {
            cause: Cause::Outcome { spent, .. },
            ..
        } => spent,
        _ => None,
    });
    spent.collect()
}
