//! Sends messages to actors.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::actor::Actor;
use super::context::EngineContext;
use super::message::ActorMessage;
use crate::engine::error::Error;
use crate::engine::transaction::command::{Command, Request};
use crate::store::RunId;

/// How long a caller waits for a store that does not answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The memory of all pending commands of one engine.
pub(crate) const COMMAND_BUDGET_KIB: usize = 512 << 10;
/// What a command counts for besides its data, since it may need an actor of its own.
const COMMAND_OVERHEAD_KIB: usize = 4;

pub(super) fn send_message(context: &Arc<EngineContext>, run_id: &RunId, message: ActorMessage) {
    context
        .actors
        .deliver(run_id, message, |mailbox, sender, notifier| {
            let actor = Actor::new(context.clone(), run_id.clone(), mailbox, sender, notifier);
            context.runtime.spawn(actor.run()).abort_handle()
        });
}

/// Sends `request` to the run's actor, and waits for the reply.
pub(crate) async fn send_request<R: Request>(
    context: &Arc<EngineContext>,
    run_id: &RunId,
    request: R,
) -> Result<R::Reply, Error> {
    let (deadline, (reply_sender, reply)) = {
        // The caller may be on another runtime, with another clock.
        let _runtime = context.runtime.enter();
        (tokio::time::sleep(REQUEST_TIMEOUT), oneshot::channel())
    };
    tokio::pin!(deadline);
    let permits = tokio::select! {
        biased;
        permits = acquire_mailbox_permits(context, run_id, request.is_terminate(), request.byte_count()) => permits?,
        () = &mut deadline => return Err(Error::Overloaded { run: run_id.clone() }),
    };
    let command = Command::new(request, move |result| {
        drop(permits);
        _ = reply_sender.send(result);
    });
    send_message(context, run_id, ActorMessage::Command(Box::new(command)));
    let result = tokio::select! {
        biased;
        result = reply => result.unwrap_or(Err(Error::Closed)),
        () = deadline => Err(Error::Unconfirmed),
    };
    context.environment.wait_until_idle().await;
    result
}

/// Bounds the mailboxes while the store is slow or unavailable: a caller that waits here holds its
/// own data, and frees it when it gives up.
async fn acquire_mailbox_permits(
    context: &EngineContext,
    run_id: &RunId,
    is_exempt: bool,
    byte_count: usize,
) -> Result<[Option<OwnedSemaphorePermit>; 2], Error> {
    if is_exempt {
        return Ok([None, None]);
    }
    // The run's permit comes first, so that callers of a stuck run do not use up the engine's.
    let run_permit = match context.actors.get_command_limiter(run_id) {
        Some(limiter) => limiter.acquire_owned().await.ok(),
        None => None,
    };
    let size_kib = (COMMAND_OVERHEAD_KIB + (byte_count >> 10)).min(COMMAND_BUDGET_KIB);
    let budget = context
        .command_budget
        .clone()
        .acquire_many_owned(size_kib as u32)
        .await;
    Ok([run_permit, Some(budget.map_err(|_| Error::Closed)?)])
}
