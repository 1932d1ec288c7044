//! Notifies the watchers of one run. Notifying never waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::progress::ProgressSender;
use super::watch_cell::WatchCell;
use crate::engine::run::LoadedRun;
use crate::store::{Millis, RunNumber, Status, WorkerId};

#[derive(Clone, Default)]
pub(super) enum RunNotification {
    /// Only the store can tell.
    #[default]
    None,
    /// This process has read or written the run.
    Run(Arc<LoadedRun>),
    /// The store has the run at this revision.
    Revision(Option<(RunNumber, u64)>),
    Closed,
}

#[derive(Default)]
pub(crate) struct RunNotifier {
    pub(super) latest: WatchCell<RunNotification>,
    /// Notified with `latest`, except after a local commit that leaves the status `Running`.
    pub(super) idle: WatchCell<()>,
    /// How many writes other processes have reported. A local commit that is published after such a
    /// report may still be the older one.
    remote_write_count: AtomicU64,
    pub(super) progress: ProgressSender,
}

impl RunNotifier {
    pub(super) fn publish_run(&self, run: &Arc<LoadedRun>) {
        self.publish(RunNotification::Run(run.clone()), |_| true);
    }

    pub(super) fn publish_revision(&self, revision: Option<(RunNumber, u64)>) {
        self.publish(RunNotification::Revision(revision), |latest| match latest {
            // Replacing an idle run frees it. Its watchers know the revision, and do not read it.
            RunNotification::Run(run) => {
                run.metadata.owner.is_none() || Some((run.number, run.revision)) != revision
            }
            RunNotification::Revision(known) => *known != revision,
            _ => true,
        });
    }

    pub(super) fn mark_outdated(&self) {
        self.remote_write_count.fetch_add(1, SeqCst);
        self.publish(RunNotification::None, |_| true);
    }

    pub(super) fn remote_write_count(&self) -> u64 {
        self.remote_write_count.load(SeqCst)
    }

    pub(super) fn close(&self) {
        self.publish(RunNotification::Closed, |_| true);
    }

    fn publish(&self, next: RunNotification, is_new: impl FnOnce(&RunNotification) -> bool) {
        let is_running =
            matches!(&next, RunNotification::Run(run) if run.metadata.status == Status::Running);
        let should_replace =
            |latest: &RunNotification| !matches!(latest, RunNotification::Closed) && is_new(latest);
        if self.latest.set_if(next, should_replace) && !is_running {
            self.idle.set(());
        }
    }

    /// Whether `worker_id` has written the run after `since`, and still owns it.
    pub(super) fn is_busy(&self, worker_id: WorkerId, since: Millis) -> bool {
        let is_busy =
            |run: &LoadedRun| run.metadata.owner == Some(worker_id) && run.updated_at > since;
        matches!(self.latest.read().0, RunNotification::Run(run) if is_busy(&run))
    }
}
