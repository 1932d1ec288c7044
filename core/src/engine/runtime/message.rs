//! What an actor receives.

use tokio::sync::{mpsc, oneshot};

use super::permits::RunPermit;
use super::queue::QueuePermit;
use crate::engine::error::Error;
use crate::engine::transaction::command::{Command, Request};
use crate::store::RunRow;

pub(crate) enum ActorMessage {
    Command(Box<Command>),
    Claimed(Box<ClaimedRun>),
    /// The lease has changed or the worker is draining, so the run must be processed again.
    Refresh,
    /// Discards all that is not in the store, as a crash would.
    #[cfg(feature = "testing")]
    SimulateCrash,
}

/// A run that the worker has claimed from the store.
pub(crate) struct ClaimedRun {
    pub row: RunRow,
    pub permit: Option<RunPermit>,
    /// Held for one transaction, if there was no `permit`.
    pub overflow_permit: Option<RunPermit>,
    pub queue_permits: Vec<QueuePermit>,
}

/// Sends the request of a running attempt to its actor, and returns `None` if that has ended. It
/// bypasses the registry, which refuses commands during a shutdown, when attempts still run.
pub(super) async fn send_attempt_request<R: Request>(
    actor: &mpsc::WeakUnboundedSender<ActorMessage>,
    request: R,
) -> Option<Result<R::Reply, Error>> {
    let (reply_sender, reply) = oneshot::channel();
    let command = Command::new(request, |result| _ = reply_sender.send(result));
    actor
        .upgrade()?
        .send(ActorMessage::Command(Box::new(command)))
        .ok()?;
    reply.await.ok()
}
