//! Group commit: the changes that arrive during one commit share the next.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::supervisor::catch_task_panic;
use super::watch_cell::WatchCell;
use crate::engine::error::Error;
use crate::store::{Change, CommitOutcome, Store, StoreError, StoreResult};

/// Enough to amortize a flush, and few enough to keep a transaction short.
const MAX_BATCH_SIZE: usize = 1024;

type ReplySender = oneshot::Sender<StoreResult<CommitOutcome>>;
type Submission = (Arc<Change>, ReplySender);

pub(crate) struct Committer(mpsc::UnboundedSender<Submission>);

impl Committer {
    /// Sets `local_writes` after each batch.
    pub fn spawn(
        store: Arc<dyn Store>,
        local_writes: Arc<WatchCell<()>>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tasks.spawn(run_commit_loop(store, local_writes, receiver));
        Self(sender)
    }

    pub async fn commit(&self, change: Arc<Change>) -> Result<CommitOutcome, Error> {
        let (reply_sender, reply) = oneshot::channel();
        self.0
            .send((change, reply_sender))
            .map_err(|_| Error::Closed)?;
        Ok(reply.await.map_err(|_| Error::Closed)??)
    }
}

async fn run_commit_loop(
    store: Arc<dyn Store>,
    local_writes: Arc<WatchCell<()>>,
    mut submissions: mpsc::UnboundedReceiver<Submission>,
) {
    let (mut waiting, mut replies) = (Vec::new(), Vec::new());
    loop {
        if waiting.is_empty() && submissions.is_empty() {
            send_replies(&mut replies);
        }
        if waiting.is_empty() && submissions.recv_many(&mut waiting, MAX_BATCH_SIZE).await == 0 {
            return;
        }
        let (batch, reply_senders): (Vec<_>, Vec<_>) =
            waiting.drain(..count_disjoint(&waiting)).unzip();
        // The batch is submitted before the previous one's actors are woken, or the store would be
        // idle while they work. Yielding lets a connection's task send it, and otherwise only delays them.
        let wake_actors = async {
            if !replies.is_empty() && store.has_connection_tasks() {
                tokio::task::yield_now().await;
            }
            send_replies(&mut replies);
        };
        let commit = pin!(async { store.commit(batch).await });
        let (outcomes, ()) = tokio::join!(biased; catch_task_panic(commit), wake_actors);
        let outcomes = outcomes.unwrap_or_else(|_| {
            vec![Err(StoreError::Unavailable("the commit panicked".into())); reply_senders.len()]
        });
        local_writes.set(());
        replies.extend(reply_senders.into_iter().zip(outcomes));
    }
}

fn send_replies(replies: &mut Vec<(ReplySender, StoreResult<CommitOutcome>)>) {
    for (sender, outcome) in replies.drain(..) {
        _ = sender.send(outcome);
    }
}

/// The length of the longest prefix that writes no run twice. Each run has one actor, so that only
/// happens when a parent submits its children again after an ambiguous commit.
fn count_disjoint(submissions: &[Submission]) -> usize {
    if submissions.iter().all(|(change, _)| change.runs.len() <= 1) {
        return submissions.len();
    }
    let mut run_ids = BTreeSet::new();
    let is_disjoint =
        |(change, _): &&Submission| change.runs.iter().all(|run| run_ids.insert(run.id.clone()));
    submissions.iter().take_while(is_disjoint).count().max(1)
}
