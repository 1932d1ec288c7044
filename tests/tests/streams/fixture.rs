//! One workflow whose model repeats its prompt, and readers of its stream.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::Secret;
use staterail::engine::{Builder, CallOutcome, Delta, StreamFrame, StreamReader};
use staterail::llm::{
    Conversation, LlmError, Message, Model, OnText, Provider, Reply, Request, StoredMessage,
    ToolDefinition, async_trait,
};
use staterail::store::Store;
use staterail::{Child, EffectResult, Engine, Io, States, any_visit, workflow};

use self::speaker::*;

pub type TestResult = Result<(), staterail::Error>;

pub const RUN_ID: &str = "chat";
pub const WORD_INTERVAL: Duration = Duration::from_millis(100);
pub const COMPLETED: Delta = Delta::End(CallOutcome::Completed);
pub const INTERRUPTED: Delta = Delta::End(CallOutcome::Interrupted);

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Speaker {
    #[state(initial)]
    Idle,
    Speaking,
    Reporting {
        secret: Secret<String>,
    },
    Delegating,
    #[state(done)]
    Finished,
}

#[derive(schemars::JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct UnlockArguments {
    pin: Secret<String>,
}

#[rustfmt::skip]
#[workflow(name = "speaker", context = Conversation, services = Model)]
impl Speaker {
    #[on] fn say(_: Idle, chat: &mut Conversation, message: StoredMessage) -> Speaking { chat.push(message); Speaking }
    #[on] fn finish(_: Idle) -> Finished { Finished }

    #[effect(harmless, timeout = "10m", retry(attempts = 2, backoff = "1s"))]
    async fn speak(_: &Speaking, chat: &Conversation, io: Io<Model>) -> Result<StoredMessage, LlmError> {
        let unlock = ToolDefinition::for_type::<UnlockArguments>("unlock", "Unlock the door.");
        io.chat(&io, chat).tools(chat.is_encrypted().then_some(unlock)).await
    }
    #[on(speak.ok)] fn record(_: Speaking, chat: &mut Conversation, reply: StoredMessage) -> Idle { chat.push(reply); Idle }
    #[on(speak.err)] fn give_up(_: Speaking) -> Idle { Idle }
    #[on] fn stop(_: Speaking) -> Finished { Finished }

    #[on] fn report(_: Idle, secret: Secret<String>) -> Reporting { Reporting { secret } }
    #[effect(harmless)]
    async fn emit_secret(state: &Reporting, io: Io<Model>) -> EffectResult<()> {
        io.emit("opening");
        let plaintext = io.open(&state.secret).await?;
        io.emit(&plaintext);
        io.chat(&io, &Conversation::from_iter([Message::user(plaintext)])).await?;
        Ok(())
    }
    #[on(emit_secret.ok)] fn end_report(_: Reporting) -> Idle { Idle }
    #[on(emit_secret.err)] fn fail_report(_: Reporting) -> Idle { Idle }

    #[on] fn delegate(_: Idle) -> Delegating { Delegating }
    fn list_children(_: &Delegating) -> [u8; 2] { [0, 1] }
    #[child(each = list_children)] fn start_child(_: &Delegating, _index: u8) -> Child<Speaker> { Child::new(Conversation::new(), Idle) }
    #[on(start_child.ok)] fn join(_: Delegating) -> Idle { Idle }
    #[on(start_child.err)] fn fail_join(_: Delegating) -> Idle { Idle }
}

/// Repeats the last message, one word in each [`WORD_INTERVAL`], or at once if it has no space.
///
/// The first request for a prompt fails at the word `fail`, and never returns at `hang`. The word
/// `flood` streams 10 MiB, and `unlock` calls that tool.
#[derive(Default)]
struct EchoProvider {
    seen_prompts: Mutex<BTreeSet<String>>,
}

#[async_trait]
impl Provider for EchoProvider {
    fn name(&self) -> &str {
        "echo"
    }

    async fn complete(&self, request: &Request, on_text: OnText<'_>) -> Reply {
        let prompt = request.messages.last().unwrap().text();
        let is_first = self.seen_prompts.lock().unwrap().insert(prompt.clone());
        for word in prompt.split_inclusive(' ') {
            if prompt.contains(' ') {
                tokio::time::sleep(WORD_INTERVAL).await;
            }
            match word.trim() {
                "fail" if is_first => return LlmError::RateLimited { retry_after: None }.into(),
                "hang" if is_first => std::future::pending().await,
                "unlock" => return Reply::tool_call("unlock", json!({ "pin": "7391" })),
                "flood" => (0..10).for_each(|_| on_text(&"x".repeat(1 << 20))),
                _ => on_text(word),
            }
        }
        Reply::text(prompt)
    }
}

pub fn create_model() -> Model {
    Model::new(EchoProvider::default())
}

pub fn configure(builder: Builder, model: &Model) -> Builder {
    (builder.register::<Speaker>(model.clone())).secret_key([7; 32].into())
}

/// Opens a worker, and starts [`RUN_ID`] unless it exists.
pub async fn open_worker(store: Arc<dyn Store>, model: &Model) -> Engine {
    let engine = configure(Engine::builder(store), model)
        .open()
        .await
        .unwrap();
    if engine.show(RUN_ID).await.is_err() {
        start_run(&engine).await;
    }
    engine
}

pub async fn open_client(store: Arc<dyn Store>) -> Engine {
    let builder = configure(Engine::builder(store), &create_model());
    builder.client().open().await.unwrap()
}

pub async fn start_run(engine: &Engine) {
    let start = engine.start::<Speaker>(RUN_ID, Conversation::new(), Idle);
    drop(start.await.unwrap());
}

pub async fn send_event(engine: &Engine, run_id: &str, event: SpeakerEvent) {
    let send = engine.send::<Speaker, _>(any_visit(run_id), event);
    drop(send.await.unwrap());
}

pub async fn say(engine: &Engine, run_id: &str, text: &str) {
    let message = Message::user(text).into();
    send_event(engine, run_id, SpeakerEvent::Say { message }).await;
}

pub async fn wait_until_idle(engine: &Engine, run_id: &str) {
    drop(engine.wait_for::<Speaker, Idle>(run_id).await.unwrap());
}

pub fn build_text(text: &str) -> Delta {
    Delta::Text(text.into())
}

/// The next `count` frames, which must arrive within a minute.
pub async fn read_frames(reader: &mut StreamReader, count: usize) -> Vec<StreamFrame> {
    let mut frames = Vec::new();
    while frames.len() < count {
        let frame = tokio::time::timeout(Duration::from_secs(60), reader.next()).await;
        let frame = frame.unwrap_or_else(|_| panic!("no frame follows {frames:?}"));
        frames.push(frame.unwrap().expect("the stream continues"));
    }
    frames
}

/// Asserts that these are the next deltas, and returns their frames.
pub async fn expect_deltas(reader: &mut StreamReader, expected: &[Delta]) -> Vec<StreamFrame> {
    let frames = read_frames(reader, expected.len()).await;
    assert_eq!(list_deltas(&frames), expected);
    frames
}

pub async fn load_frames(mut reader: StreamReader) -> Vec<StreamFrame> {
    let mut frames = Vec::new();
    while let Some(frame) = reader.next_stored().await.unwrap() {
        frames.push(frame);
    }
    frames
}

pub async fn load_deltas(reader: StreamReader) -> Vec<Delta> {
    list_deltas(&load_frames(reader).await)
}

pub fn list_deltas(frames: &[StreamFrame]) -> Vec<Delta> {
    frames.iter().map(|frame| frame.delta.clone()).collect()
}
