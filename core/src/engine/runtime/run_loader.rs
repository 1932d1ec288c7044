//! Group reads: the runs that watchers request during one read share the next.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::supervisor::catch_task_panic;
use crate::store::{RunId, RunRow, Store};

const MAX_BATCH_SIZE: usize = 128;

type LoadRequest = (RunId, oneshot::Sender<RunRow>);

pub(crate) struct RunLoader(mpsc::UnboundedSender<LoadRequest>);

impl RunLoader {
    pub fn spawn(store: Arc<dyn Store>, tasks: &mut JoinSet<()>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tasks.spawn(run_load_loop(store, receiver));
        Self(sender)
    }

    /// `None` if there is no such run or the batch failed. The caller then reads it alone, which
    /// gives each run its own error.
    pub(super) async fn try_load_row(&self, run_id: &RunId) -> Option<RunRow> {
        let (reply_sender, reply) = oneshot::channel();
        self.0.send((run_id.clone(), reply_sender)).ok()?;
        reply.await.ok()
    }
}

async fn run_load_loop(store: Arc<dyn Store>, mut receiver: mpsc::UnboundedReceiver<LoadRequest>) {
    let mut requests = Vec::new();
    while receiver.recv_many(&mut requests, MAX_BATCH_SIZE).await > 0 {
        let run_ids = BTreeSet::from_iter(requests.iter().map(|(run_id, _)| run_id.clone()));
        let run_ids = Vec::from_iter(run_ids);
        let result = catch_task_panic(pin!(async { store.load_runs(&run_ids).await })).await;
        let mut rows = result.ok().and_then(Result::ok).unwrap_or_default();
        rows.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        for (run_id, reply_sender) in requests.drain(..) {
            if let Ok(index) = rows.binary_search_by(|row| row.id.cmp(&run_id)) {
                _ = reply_sender.send(rows[index].clone());
            }
        }
    }
}
