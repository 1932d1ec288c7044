//! An operator's calls. Each is recorded in the run's history, with who made it.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::engine::Engine;
use super::send::SendOptions;
use crate::engine::error::Error;
use crate::engine::format::ids::parse_run_id;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::dispatch::send_request;
use crate::engine::runtime::environment::BoxFuture;
use crate::engine::transaction::command::{AdminCommand, AdminRequest, Resolution};

pub(crate) const MAX_REASON_BYTES: usize = 4096;

/// An operator's call. Await it to make it.
#[must_use = "the call is made only when this is awaited"]
pub struct AdminCall {
    context: Arc<EngineContext>,
    /// The run's ID, the command and its options, until the first poll moves them into `future`.
    unsent: Option<(String, AdminCommand, SendOptions)>,
    future: BoxFuture<Result<(), Error>>,
}

impl AdminCall {
    /// Makes it fail with [`Error::Stale`] if the run has changed after `step`, which is that of the
    /// [view](crate::engine::RunView::step) that the operator saw. So a decision about one doubt is
    /// never applied to the next. The check is part of the call's transaction.
    pub fn at_step(mut self, step: u64) -> Self {
        if let Some((_, _, options)) = &mut self.unsent {
            options.seen_seq = Some(step);
        }
        self
    }
}

impl Future for AdminCall {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((run_id, command, options)) = self.unsent.take() {
            self.future = Box::pin(send_command(self.context.clone(), run_id, command, options));
        }
        self.future.as_mut().poll(context)
    }
}

impl fmt::Debug for AdminCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminCall").finish_non_exhaustive()
    }
}

async fn send_command(
    context: Arc<EngineContext>,
    run_id: String,
    command: AdminCommand,
    options: SendOptions,
) -> Result<(), Error> {
    if let AdminCommand::Terminate { reason }
    | AdminCommand::Retry {
        reason: Some(reason),
    }
    | AdminCommand::Resolve {
        resolution: Resolution::Failed(reason),
        ..
    } = &command
        && reason.len() > MAX_REASON_BYTES
    {
        let why = format!(
            "is longer than {MAX_REASON_BYTES} bytes: it has {}",
            reason.len()
        );
        return Err(Error::invalid("the reason", why));
    }
    let request = AdminRequest {
        command,
        seen_seq: options.seen_seq,
        sender: options.into_metadata(&context)?,
    };
    send_request(&context, &parse_run_id(&run_id)?, request).await
}

impl Engine {
    /// Gives an effect that is in doubt its outcome, and lets the run continue.
    ///
    /// `effect` is its name, or the idempotency key of one item of a fan-out.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::{Resolution, RunView};
    ///
    /// async fn record_receipt(engine: &Engine, view: &RunView) -> Result<(), Error> {
    ///     let resolution = Resolution::Succeeded("receipt-1".into());
    ///     engine.resolve(&view.summary.id, "charge", resolution, "ada").at_step(view.step).await
    /// }
    /// ```
    ///
    /// # Errors
    /// If no such effect is in doubt, or the result does not fit its type.
    pub fn resolve(&self, run: &str, effect: &str, resolution: Resolution, by: &str) -> AdminCall {
        let effect = effect.to_owned();
        self.build_admin_call(run, AdminCommand::Resolve { effect, resolution }, by)
    }

    /// Lets a parked run try the failed step again.
    ///
    /// If it is parked for an effect, or not at all, each effect in doubt is **run again**, with its
    /// original idempotency key and a new allowance of attempts. Nothing that succeeded is repeated.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// use staterail::engine::Park;
    ///
    /// async fn retry_after_deploy(engine: &Engine) -> Result<(), Error> {
    ///     let view = engine.show("order-7").await?;
    ///     if let Some(Park::StepFailed { .. }) = view.parked {
    ///         engine.retry("order-7", "ada").at_step(view.step).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// If the run is not parked and has nothing in doubt.
    pub fn retry(&self, run: &str, by: &str) -> AdminCall {
        self.build_admin_call(run, AdminCommand::Retry { reason: None }, by)
    }

    /// Like [`retry`](Self::retry), and records `reason` in the history.
    pub fn retry_with_reason(&self, run: &str, reason: &str, by: &str) -> AdminCall {
        let reason = Some(reason.to_owned());
        self.build_admin_call(run, AdminCommand::Retry { reason }, by)
    }

    /// Ends a run where it is, without compensation, and cancels its children. It runs none of the
    /// workflow's guards or actions, not even those of an overdue timer.
    ///
    /// An attempt in flight is aborted half a second after its worker learns of this. The history
    /// shows it as abandoned, and also has its outcome if it returns before then.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn stop_test_order(engine: &Engine) -> Result<(), Error> {
    ///     engine.terminate("order-7", "a test order", "ada").await
    /// }
    /// ```
    ///
    /// # Errors
    /// If the run has already ended.
    pub fn terminate(&self, run: &str, reason: &str, by: &str) -> AdminCall {
        let reason = reason.to_owned();
        self.build_admin_call(run, AdminCommand::Terminate { reason }, by)
    }

    pub(crate) fn build_admin_call(&self, run: &str, command: AdminCommand, by: &str) -> AdminCall {
        AdminCall {
            context: self.context.clone(),
            unsent: Some((
                run.to_owned(),
                command,
                SendOptions::from_sender(Some(by.to_owned())),
            )),
            future: Box::pin(std::future::pending()),
        }
    }
}
