//! One toolset and one workflow for every test.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::agent::states::{Answered, AwaitingApproval, Failed, OverBudget};
use staterail::agent::{Agent, AgentError, AgentLoop, PreparedCall, Subagent, ToolOutput, toolset};
use staterail::engine::{Builder, Held, Receipt};
use staterail::llm::{
    Conversation, Media, Message, Model, Reply, Request, Script, StoredMessage, ToolResult,
};
use staterail::{
    Answer, AttemptError, EffectResult, Engine, Error, Io, States, any_visit, workflow,
};
use staterail_tests::store::{Paused, paused};
use staterail_tests::wait_until;
use tokio::time::sleep;

pub const RUN_ID: &str = "chat-1";
pub const ANSWER: &str = "All done.";
pub const UNKNOWN_OUTCOME: &str = "unknown whether the call took effect";
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Behavior {
    Succeed,
    TakeFiveSeconds,
    Hang,
    HangOnce,
    FailTwice,
    FailPermanently,
    LoseConnection,
    Panic,
    /// Stops if it is cancelled within five seconds.
    WatchCancellation,
}

#[derive(Clone, Debug)]
pub struct ToolStart {
    pub name: String,
    pub key: String,
}

#[derive(Default)]
pub struct Backend(Mutex<Vec<ToolStart>>);

impl Backend {
    pub fn list_starts(&self, name: &str) -> Vec<ToolStart> {
        let starts = self.0.lock().unwrap();
        starts
            .iter()
            .filter(|start| start.name == name)
            .cloned()
            .collect()
    }

    pub fn count_starts(&self, name: &str) -> usize {
        self.list_starts(name).len()
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().clear();
    }

    fn record_start(&self, name: &str, key: &str) {
        let (name, key) = (name.to_owned(), key.to_owned());
        self.0.lock().unwrap().push(ToolStart { name, key });
    }
}

async fn perform(name: &str, behavior: Behavior, io: &Io<Backend>) -> EffectResult<String> {
    io.record_start(name, io.key());
    match behavior {
        Behavior::TakeFiveSeconds => sleep(Duration::from_secs(5)).await,
        Behavior::Hang => pending().await,
        Behavior::HangOnce if io.attempt() == 1 => pending().await,
        Behavior::FailTwice if io.attempt() <= 2 => return Err(AttemptError::retryable("busy")),
        Behavior::FailPermanently => return Err(AttemptError::non_retryable("no such row")),
        Behavior::LoseConnection => return Err("connection reset".into()),
        Behavior::Panic => panic!("the tool panics"),
        Behavior::WatchCancellation => tokio::select! {
            () = sleep(Duration::from_secs(5)) => {}
            cancelled = io.cancelled() => return Err(cancelled.into()),
        },
        Behavior::Succeed | Behavior::HangOnce | Behavior::FailTwice => {}
    }
    Ok(format!("{name} succeeded"))
}

/// Its name ends in `Result`, and it is none.
#[derive(Serialize)]
pub struct ForecastResult {
    city: String,
    unit: &'static str,
    day_count: u8,
}

pub struct TestTools {
    unit: &'static str,
}

#[toolset(services = Backend)]
impl TestTools {
    /// Get the weather.
    ///
    /// It covers up to a week.
    #[tool(harmless)]
    fn get_weather(
        &self,
        /// A city name.
        city: String,
        #[schemars(range(max = 7))] day_count: Option<u8>,
    ) -> ForecastResult {
        let (unit, day_count) = (self.unit, day_count.unwrap_or(1));
        ForecastResult {
            city,
            unit,
            day_count,
        }
    }

    /// Read a row.
    #[tool(harmless, timeout = "10s")]
    async fn read(behavior: Behavior, io: Io<Backend>) -> EffectResult<String> {
        perform("read", behavior, &io).await
    }

    /// Charge a card.
    #[tool(retry(attempts = 3, backoff = "2s"), timeout = "20s")]
    async fn charge(behavior: Behavior, io: &Io<Backend>) -> EffectResult<String> {
        perform("charge", behavior, io).await
    }

    /// Write a row.
    #[tool(timeout = WRITE_TIMEOUT)]
    async fn write(behavior: Behavior, io: Io<Backend>) -> EffectResult<String> {
        perform("write", behavior, &io).await
    }

    /// Send an email.
    #[tool(needs_approval)]
    async fn send_email(#[schemars(length(min = 3))] to: String, backend: &Backend) {
        backend.record_start("send_email", &to);
    }

    /// Export rows, with a picture of them.
    #[tool(harmless)]
    fn export(byte_count: usize) -> EffectResult<ToolOutput> {
        let picture = Media::new(*b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")?;
        Ok(ToolOutput::text("x".repeat(byte_count)).with_media(picture))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChatContext {
    pub conversation: Conversation,
    /// The number of turns of the last answer, or why there was none.
    pub outcome: Option<Result<u32, AgentError>>,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Chat {
    #[state(initial)]
    Idle,
    #[state(nested, context = conversation, defer(say))]
    Responding(AgentLoop<TestTools>),
}
pub use chat::{Idle, Responding};

#[workflow(name = "chat", context = ChatContext, services = Agent<TestTools>)]
impl Chat {
    #[on]
    fn say(_: Idle, ctx: &mut ChatContext, message: StoredMessage) -> Responding {
        ctx.conversation.push(message);
        ctx.outcome = None;
        Responding
    }

    #[on]
    fn interrupt(_: Responding, ctx: &mut ChatContext, text: String) -> Responding {
        ctx.conversation.push(Message::user(text));
        Responding
    }

    #[on]
    fn stop(_: Responding) -> Idle {
        Idle
    }

    #[auto]
    fn record_answer(state: Answered, ctx: &mut ChatContext) -> Idle {
        ctx.outcome = Some(Ok(state.turn_count));
        Idle
    }

    #[auto]
    fn record_limit(state: OverBudget, ctx: &mut ChatContext) -> Idle {
        ctx.outcome = Some(Err(state.limit.into()));
        Idle
    }

    #[auto]
    fn record_error(state: Failed, ctx: &mut ChatContext) -> Idle {
        ctx.outcome = Some(Err(state.error));
        Idle
    }
}

pub type TestAgent = Agent<TestTools>;
pub type ConfigureAgent = fn(TestAgent) -> TestAgent;

pub fn build_agent(model: Model, backend: &Arc<Backend>) -> TestAgent {
    Agent::new(model, TestTools { unit: "celsius" }, backend.clone()).system("Be brief.")
}

pub fn register_agent(builder: Builder, agent: &TestAgent) -> Builder {
    builder
        .register::<Chat>(agent.clone())
        .register::<Subagent>(agent.subagents())
        .secret_key("5e".repeat(32).parse().unwrap())
}

/// A reply that calls each of these tools with its behavior.
pub fn build_calls(calls: &[(&str, Behavior)]) -> Reply {
    calls
        .iter()
        .fold(Reply::text(""), |reply, (name, behavior)| {
            reply.with_tool_call(name, json!({ "behavior": behavior }))
        })
}

/// The results that answer the model's last calls.
pub fn list_last_results(request: &Request) -> Vec<ToolResult> {
    let message = (request.messages.iter()).rfind(|message| message.tool_results().count() > 0);
    message.unwrap().tool_results().cloned().collect()
}

#[track_caller]
pub fn assert_result(result: &ToolResult, is_error: bool, expected: &str) {
    assert!(
        result.is_error == is_error && result.content.contains(expected),
        "expected {expected:?}: {result:?}"
    );
}

/// An engine on tokio's paused clock, with the run [`RUN_ID`].
pub struct ChatFixture {
    pub engine: Engine,
    pub backend: Arc<Backend>,
    pub script: Script,
    pub store: Paused,
    pub agent: TestAgent,
}

impl ChatFixture {
    /// The model gives `replies`, and then [`ANSWER`].
    pub async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::start_with(replies, Conversation::new(), |agent| agent).await
    }

    pub async fn start_with(
        replies: impl IntoIterator<Item = Reply>,
        conversation: Conversation,
        configure: impl FnOnce(TestAgent) -> TestAgent,
    ) -> Self {
        let script = Script::new(replies.into_iter().chain([Reply::text(ANSWER)]));
        let (backend, store) = (Arc::default(), paused());
        let agent = configure(build_agent(Model::new(script.clone()), &backend));
        let engine = open_engine(Engine::builder(store.connect()), &agent).await;
        start_chat(&engine, conversation).await;
        Self {
            engine,
            backend,
            script,
            store,
            agent,
        }
    }

    /// Drops the worker, as a kill does, and starts another.
    pub async fn restart_worker(&mut self) {
        self.engine = Engine::builder(self.store.connect())
            .client()
            .open()
            .await
            .unwrap();
        self.engine = open_engine(Engine::builder(self.store.connect()), &self.agent).await;
    }

    pub async fn send(&self, event: ChatEvent) -> Result<Answer<Receipt, Held>, Error> {
        self.engine.send(any_visit(RUN_ID), event).await
    }

    pub async fn say(&self, text: &str) {
        say(&self.engine, Message::user(text).into()).await;
    }

    /// Sends a message, and waits for the end of the loop.
    pub async fn ask(&self, text: &str) -> Result<u32, AgentError> {
        self.say(text).await;
        self.wait_for_outcome().await
    }

    pub async fn wait_for_outcome(&self) -> Result<u32, AgentError> {
        wait_until_idle(&self.engine).await.outcome.unwrap()
    }

    pub async fn wait_for_pending_calls(&self) -> Vec<PreparedCall> {
        wait_until("an approval", async || {
            let snapshot = self.engine.snapshot::<Chat>(RUN_ID).await.unwrap();
            let batch = snapshot.get::<AwaitingApproval>()?.batch;
            Some(batch.pending_calls().cloned().collect())
        })
        .await
    }

    pub async fn wait_for_start(&self, name: &str) {
        wait_until(name, async || {
            (self.backend.count_starts(name) > 0).then_some(())
        })
        .await;
    }

    /// The tool results at the end of the model's last request.
    pub fn list_last_results(&self) -> Vec<ToolResult> {
        list_last_results(self.script.requests().last().unwrap())
    }

    /// The messages of a conversation that is not encrypted, and has no media.
    pub async fn load_messages(&self) -> Vec<Message> {
        let snapshot = self.engine.snapshot::<Chat>(RUN_ID).await.unwrap();
        let log = snapshot.context().conversation.messages();
        let stored = self.engine.tail(log, usize::MAX).await.unwrap();
        stored
            .iter()
            .map(|message| message.as_inline().unwrap().clone())
            .collect()
    }
}

pub async fn open_engine(builder: Builder, agent: &TestAgent) -> Engine {
    register_agent(builder, agent).open().await.unwrap()
}

pub async fn start_chat(engine: &Engine, conversation: Conversation) {
    let context = ChatContext {
        conversation,
        outcome: None,
    };
    engine.start::<Chat>(RUN_ID, context, Idle).await.unwrap();
}

pub async fn say(engine: &Engine, message: StoredMessage) {
    engine
        .send(any_visit(RUN_ID), ChatEvent::Say { message })
        .await
        .unwrap();
}

/// Also checks that the run's history replays.
pub async fn wait_until_idle(engine: &Engine) -> ChatContext {
    let idle = tokio::time::timeout(
        Duration::from_mins(3),
        engine.wait_for::<Chat, Idle>(RUN_ID),
    );
    let Ok(Ok(run)) = idle.await else {
        panic!("the run is not idle: {:#?}", engine.show(RUN_ID).await);
    };
    assert!(engine.replay(RUN_ID).await.unwrap().agrees());
    run.context().clone()
}
