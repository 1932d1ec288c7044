//! The server's process, and a run of an agent whose model follows a script.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use staterail::agent::states::AwaitingApproval;
use staterail::agent::{Agent, AgentLoop};
use staterail::llm::{Conversation, Message, Model, Reply, Request, Script, ToolResult};
use staterail::mcp::{McpServer, McpToolset};
use staterail::{Engine, States, any_visit, workflow};
use tempfile::TempDir;

pub const RUN_ID: &str = "task-1";
const SERVER_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp/server.py");

pub struct ServerFixture {
    pub directory: TempDir,
    mode: &'static str,
    http_process: Option<Child>,
    port: u16,
}

impl ServerFixture {
    pub fn new(mode: &'static str) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            mode,
            http_process: None,
            port: 0,
        }
    }

    pub fn configure_stdio(&self) -> McpServer {
        McpServer::stdio("test", get_python(), self.list_arguments())
            .connect_timeout(Duration::from_mins(5))
    }

    pub fn configure_http(&self, name: &str) -> McpServer {
        McpServer::http(name, format!("http://127.0.0.1:{}/mcp", self.port))
            .header("authorization", "Bearer test-token")
    }

    /// Starts the server, or restarts it on the same port.
    pub fn start_http(&mut self) -> McpServer {
        self.stop_http();
        let mut process = Command::new(get_python())
            .args(self.list_arguments())
            .arg(self.port.to_string())
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        self.http_process = Some(process);
        self.port = lines.next().unwrap().unwrap().parse().unwrap();
        self.configure_http("test")
    }

    fn stop_http(&mut self) {
        if let Some(mut process) = self.http_process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn list_arguments(&self) -> [OsString; 3] {
        let directory = self.directory.path();
        [SERVER_SCRIPT.into(), directory.into(), self.mode.into()]
    }

    /// The name of each tool that the server was called for, one on each line.
    pub fn read_calls(&self) -> String {
        fs::read_to_string(self.directory.path().join("calls.log")).unwrap_or_default()
    }

    pub fn take_calls(&self) -> String {
        let calls = self.read_calls();
        fs::write(self.directory.path().join("calls.log"), "").unwrap();
        calls
    }
}

impl Drop for ServerFixture {
    fn drop(&mut self) {
        self.stop_http();
    }
}

fn get_python() -> OsString {
    env::var_os("STATERAIL_TEST_MCP_PYTHON").unwrap()
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Task {
    #[state(initial, nested)]
    Working(AgentLoop<()>),
    #[state(done)]
    Ended,
}
use task::{Ended, Working};

#[workflow(name = "task", context = Conversation, services = Agent<()>)]
impl Task {
    #[on(done)]
    fn end(_: Working) -> Ended {
        Ended
    }
}

pub struct AgentRun {
    pub engine: Engine,
    script: Script,
    reply_count: usize,
}

impl AgentRun {
    /// The model replies with each of `calls`, and then with an answer.
    pub async fn start(
        add_tools: impl FnOnce(Agent<()>) -> Agent<()>,
        calls: impl IntoIterator<Item = Reply>,
    ) -> Self {
        let replies: Vec<_> = calls.into_iter().chain([Reply::text("Done.")]).collect();
        let (reply_count, script) = (replies.len(), Script::new(replies));
        let agent = add_tools(Agent::new(Model::new(script.clone()), (), ()));
        let builder = Engine::builder("memory:").register::<Task>(agent);
        let engine = builder.open().await.unwrap();
        let conversation = Conversation::from_iter([Message::user("Use the tools.")]);
        let start = engine.start::<Task>(RUN_ID, conversation, Working);
        let _ = start.await.unwrap();
        Self {
            engine,
            script,
            reply_count,
        }
    }

    pub async fn approve_call(&self) {
        let waiting = self.engine.wait_for::<Task, AwaitingApproval>(RUN_ID).await;
        let batch = waiting.unwrap().state().batch.clone();
        let call = batch.pending_calls().next().unwrap();
        let event = TaskEvent::ApproveCall {
            approval_id: call.approval_id().unwrap().into(),
        };
        let _ = self.engine.send(any_visit(RUN_ID), event).await.unwrap();
    }

    /// Waits for the answer, and returns the model's requests.
    pub async fn finish(self) -> Vec<Request> {
        let _ = self.engine.finished::<Task>(RUN_ID).await.unwrap();
        self.engine.shutdown().await.unwrap();
        let requests = self.script.requests();
        assert_eq!(requests.len(), self.reply_count);
        requests
    }
}

/// Runs an agent that makes one call, and returns what its model is told.
pub async fn call_tool(tools: &McpToolset, name: &str, arguments: Value) -> Message {
    let call = Reply::tool_call(name, arguments);
    let run = Box::pin(AgentRun::start(
        |agent| agent.toolset(tools.clone()),
        [call],
    ))
    .await;
    let requests = Box::pin(run.finish()).await;
    // The result's media follows it in a message of its own.
    let (result, later) = requests[1].messages[2..].split_first().unwrap();
    let media = later.iter().flat_map(Message::media).cloned();
    media.fold(result.clone(), Message::with_media)
}

pub fn get_result(message: &Message) -> &ToolResult {
    message.tool_results().next().unwrap()
}
