//! Sends one request through a process's engine, and records the response.

use serde_json::Value;
use staterail::engine::{Address, Receipt, Resolution, RunView};
use staterail::store::RunId;
use staterail::{Answer, Engine, Error, Token};
use tokio::time::Instant;

use super::config::Build;
use super::database::LogPosition;
use super::invariants::check_response;
use super::process::{Process, select_process};
use super::state::Simulation;

#[derive(Clone, Debug)]
pub struct Request {
    pub run_id: RunId,
    pub command: Command,
    /// What the sender read before. `None` for a start.
    pub seen: Option<SeenRun>,
    /// Whether the request passes the step that it saw to `at_step`.
    pub is_pinned: bool,
    pub route: Route,
    /// Unique for each try, so that its history entries can be found.
    pub sender: String,
    /// The build that received it.
    pub build: Option<Build>,
    pub response: Response,
    pub response_position: LogPosition,
}

#[derive(Clone, Copy, Debug)]
pub struct SeenRun {
    pub step: u64,
    pub entry_count: usize,
    pub position: LogPosition,
}

impl SeenRun {
    pub fn new(view: &RunView, position: LogPosition) -> Self {
        Self {
            step: view.step,
            entry_count: view.entries as usize,
            position,
        }
    }
}

/// The processes that may receive a request.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    Any,
    Client,
    /// Those whose types have every field of the payload.
    MinBuild(Build),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub name: &'static str,
    pub fields: Value,
}

#[derive(Clone, Debug)]
pub enum Command {
    Start {
        workflow: &'static str,
        context: Value,
        state: Value,
    },
    Send {
        target: Address,
        event: Event,
        dedup_key: Option<String>,
    },
    Resolve {
        idempotency_key: String,
        resolution: Resolution,
    },
    Retry,
    Terminate,
}

#[derive(Clone, Debug)]
pub enum Response {
    Started(Token),
    Applied(Receipt),
    Held,
    /// An operator's command succeeded.
    Done,
    /// An error that guarantees that nothing changed.
    Rejected(Error),
    /// No response, or an error that leaves the outcome open.
    Unconfirmed,
}

impl Request {
    pub fn new(run_id: &RunId, command: Command, seen: Option<SeenRun>) -> Self {
        Self {
            run_id: run_id.clone(),
            command,
            seen,
            is_pinned: false,
            route: Route::Any,
            sender: String::new(),
            build: None,
            response: Response::Unconfirmed,
            response_position: LogPosition::default(),
        }
    }

    pub fn dedup_key(&self) -> Option<&str> {
        match &self.command {
            Command::Send { dedup_key, .. } => dedup_key.as_deref(),
            _ => None,
        }
    }

    pub fn event(&self) -> Option<&Event> {
        match &self.command {
            Command::Send { event, .. } => Some(event),
            _ => None,
        }
    }

    pub fn is_idempotent(&self) -> bool {
        matches!(self.command, Command::Start { .. }) || self.dedup_key().is_some()
    }
}

pub async fn submit_request(sim: &Simulation, mut request: Request) -> Response {
    let route = request.route;
    let is_eligible = |process: &Process| match route {
        Route::Any => true,
        Route::Client => !process.is_worker(),
        Route::MinBuild(build) => process.build >= build,
    };
    let process = select_process(sim, is_eligible).await;
    let index = sim.lock_state().requests.len();
    (request.sender, request.build) = (format!("sender {index}"), Some(process.build));
    let Request {
        sender,
        run_id,
        command,
        seen,
        is_pinned,
        ..
    } = &request;
    process.log(format_args!(
        "{sender} requests of {run_id}: {command:?}, {seen:?}, pinned: {is_pinned}"
    ));
    sim.lock_state().requests.push(request.clone());

    let started_at = Instant::now();
    request.response = match process
        .call_engine(|engine| execute_request(engine, request.clone()))
        .await
    {
        None | Some(Err(Error::Unconfirmed | Error::Closed)) => Response::Unconfirmed,
        Some(result) => result.unwrap_or_else(Response::Rejected),
    };
    request.response_position = process.database.get_position();
    process.log(format_args!(
        "{} receives {:?}",
        request.sender, request.response
    ));
    check_response(&process, &request, started_at);
    sim.lock_state().requests[index] = request.clone();
    request.response
}

async fn execute_request(engine: Engine, request: Request) -> Result<Response, Error> {
    let Request {
        run_id,
        sender,
        command,
        seen,
        is_pinned,
        ..
    } = request;
    let pinned_step = seen.filter(|_| is_pinned).map(|seen| seen.step);
    let mut admin_call = match command {
        Command::Start {
            workflow,
            context,
            state,
        } => {
            let token = engine
                .start_json(workflow, &run_id, &context, &state)
                .await?;
            return Ok(Response::Started(token));
        }
        Command::Send {
            target,
            event,
            dedup_key,
        } => {
            let mut dispatch = engine
                .send_json(target, event.name, event.fields)
                .by(sender);
            if let Some(dedup_key) = dedup_key {
                dispatch = dispatch.key(dedup_key);
            }
            if let Some(step) = pinned_step {
                dispatch = dispatch.at_step(step);
            }
            return Ok(match dispatch.await? {
                Answer::Applied(receipt) => Response::Applied(receipt),
                Answer::Held(_) => Response::Held,
            });
        }
        Command::Resolve {
            idempotency_key,
            resolution,
        } => engine.resolve(&run_id, &idempotency_key, resolution, &sender),
        Command::Retry => engine.retry(&run_id, &sender),
        Command::Terminate => engine.terminate(&run_id, "simulated", &sender),
    };
    if let Some(step) = pinned_step {
        admin_call = admin_call.at_step(step);
    }
    admin_call.await.map(|()| Response::Done)
}
