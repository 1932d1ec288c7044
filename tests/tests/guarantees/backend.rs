//! The service that effects call. A function decides each response.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::{Advice, Io, Retryable, Token};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::guarantees::helpers::with_timeout;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CallError {
    /// The call had no side effect.
    Rejected,
    /// The call may have had its side effect.
    Disconnected,
}

impl Retryable for CallError {
    fn advice(&self) -> Advice {
        match self {
            Self::Rejected => Advice::Retry,
            Self::Disconnected => Advice::Unknown,
        }
    }
}

pub enum Response {
    Success,
    /// Succeeds with a body of this many bytes.
    Body(usize),
    Error(CallError),
    /// Succeeds after this delay.
    Delayed(Duration),
    /// Waits for [`Backend::unblock`], and then returns this.
    Blocked(Result<(), CallError>),
    Never,
}

#[derive(Clone)]
pub struct Call {
    pub effect: &'static str,
    pub run_id: String,
    pub item: u32,
    pub attempt: u32,
    pub idempotency_key: String,
    pub token: Token,
    pub started_at: Instant,
}

#[derive(Clone, Default)]
struct State {
    calls: Vec<Call>,
    running_count: usize,
    is_unblocked: bool,
}

#[derive(Clone)]
pub struct Backend {
    respond: fn(&Call) -> Response,
    state: Arc<watch::Sender<State>>,
}

/// Counts a call as running until its future is dropped.
struct RunningGuard<'a>(&'a watch::Sender<State>);

impl Drop for RunningGuard<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.running_count -= 1);
    }
}

impl Default for Backend {
    fn default() -> Self {
        Self::new(|_| Response::Success)
    }
}

impl Backend {
    pub fn new(respond: fn(&Call) -> Response) -> Self {
        let state = Arc::default();
        Self { respond, state }
    }

    pub async fn call(io: &Io<Self>, effect: &'static str, item: u32) -> Result<String, CallError> {
        let call = Call {
            effect,
            run_id: io.run_id().into(),
            item,
            attempt: io.attempt(),
            idempotency_key: io.key().into(),
            token: io.token().unwrap(),
            started_at: Instant::now(),
        };
        let response = (io.respond)(&call);
        io.state.send_modify(|state| {
            state.calls.push(call);
            state.running_count += 1;
        });
        let _guard = RunningGuard(&io.state);
        match response {
            Response::Success => {}
            Response::Body(byte_count) => return Ok("x".repeat(byte_count)),
            Response::Error(error) => return Err(error),
            Response::Delayed(delay) => sleep(delay).await,
            Response::Blocked(result) => {
                io.wait_for_state(|state| state.is_unblocked).await;
                result?;
            }
            Response::Never => std::future::pending().await,
        }
        Ok(format!("receipt {item}"))
    }

    pub fn unblock(&self) {
        self.state.send_modify(|state| state.is_unblocked = true);
    }

    pub fn list_calls(&self, effect: &str) -> Vec<Call> {
        let calls = &self.state.borrow().calls;
        calls
            .iter()
            .filter(|call| call.effect == effect)
            .cloned()
            .collect()
    }

    pub async fn wait_for_calls(&self, effect: &str, count: usize) -> Vec<Call> {
        let is_reached = |state: &State| {
            state
                .calls
                .iter()
                .filter(|call| call.effect == effect)
                .count()
                >= count
        };
        with_timeout(self.wait_for_state(is_reached)).await;
        self.list_calls(effect)
    }

    pub async fn wait_for_running_count(&self, count: usize) {
        with_timeout(self.wait_for_state(|state| state.running_count == count)).await;
    }

    async fn wait_for_state(&self, condition: impl Fn(&State) -> bool) {
        self.state.subscribe().wait_for(condition).await.unwrap();
    }
}
