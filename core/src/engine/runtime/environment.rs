//! What the engine needs from outside besides the store: time, effects and the application's transactions.
//!
//! The test kit substitutes its own environment, and so runs the same engine code as production.

use std::future::{pending, ready};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use super::attempt::Attempt;
use crate::engine::definition::effect::AttemptFuture;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::run::LoadedRun;
use crate::engine::transaction::command::{EventRequest, StartRequest};
use crate::engine::transaction::input::EffectRouter;
use crate::engine::transaction::output::StepSummary;
use crate::store::{Millis, RunCommand, Statement, Store, StoreResult};

pub(crate) type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// What an application has asked to commit in its own transaction.
#[derive(Clone)]
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) enum PreparedRequest {
    Start(StartRequest),
    Event(EventRequest),
}

/// The default methods are those of production.
pub(crate) trait Environment: EffectRouter {
    /// Whether a worker can run the effects of `definition`.
    fn can_run(&self, definition: &WorkflowDefinition) -> bool {
        definition.services.is_some()
    }

    fn run_attempt(&self, attempt: Arc<Attempt>) -> AttemptFuture {
        Box::pin(attempt.perform())
    }

    /// The least time between two writes of one attempt's heartbeats.
    fn heartbeat_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    /// How long an attempt's frames are collected before they are written.
    fn frame_flush_interval(&self) -> Duration {
        Duration::from_millis(10)
    }

    /// How long a queue's spare permit must go unused to be released. With `None`, none is kept.
    fn spare_permit_expiry_interval(&self) -> Option<Duration> {
        Some(Duration::from_millis(50))
    }

    /// Sleeps until the store's clock, which shows `now`, should show `deadline`.
    fn sleep_until(&self, deadline: Millis, now: Millis) -> BoxFuture<()> {
        let delay_ms = deadline.saturating_sub(now);
        Box::pin(tokio::time::sleep(Duration::from_millis(delay_ms)))
    }

    /// The statement that applies `command`, which was computed from the request. `None` if the
    /// store cannot join an application's transaction.
    fn encode_command(
        &self,
        store: &dyn Store,
        command: &RunCommand,
        _: PreparedRequest,
    ) -> StoreResult<Option<Statement>> {
        store.encode_command(command)
    }

    /// Called after each commit of a run, before its attempts start.
    fn on_commit(&self, _steps: &[StepSummary]) {}

    /// Awaited before a call returns a run's state to its caller.
    fn wait_until_idle(&self) -> BoxFuture<()> {
        Box::pin(ready(()))
    }

    /// Resolves to the next deadline once only the passing of time can change a run.
    fn wait_until_stalled(&self) -> BoxFuture<Option<Millis>> {
        Box::pin(pending())
    }

    /// Moves the clock to `deadline` for a stalled wait on `run`, which has done so `skip_count`
    /// times. Fails if the wait can never end.
    fn skip_time(
        &self,
        _run: &LoadedRun,
        _deadline: Option<Millis>,
        _skip_count: u32,
    ) -> Result<(), Error> {
        Ok(())
    }
}

pub(crate) struct SystemEnvironment;

impl EffectRouter for SystemEnvironment {}
impl Environment for SystemEnvironment {}
