//! Waits for one run to change, whichever process writes it.

use std::sync::Arc;

use super::context::EngineContext;
use super::notifier::{RunNotification, RunNotifier};
use super::progress::ProgressReceiver;
use super::watch_cell::WatchVersion;
use crate::engine::error::Error;
use crate::engine::run::LoadedRun;
use crate::store::{RunId, RunNumber, StoreError};

/// Follows one run, which need not exist yet.
pub(crate) struct Watch {
    pub context: Arc<EngineContext>,
    pub run_id: RunId,
    /// The run that it reads even if that is archived. Unless it is set beforehand, it is the first
    /// that [`wait_until`](Self::wait_until) reads.
    pub run_number: Option<RunNumber>,
    notifier: Arc<RunNotifier>,
    seen: WatchVersion,
    /// Set if steps that leave the status `Running` do not wake it.
    seen_idle: Option<WatchVersion>,
    /// The number and the revision of the run that it last read or received.
    known_revision: Option<(RunNumber, u64)>,
    /// The notifier's count of remote writes before its last read.
    read_write_count: u64,
    /// How often it has made a test's clock skip.
    skip_count: u32,
}

impl Watch {
    pub fn new(context: Arc<EngineContext>, run_id: RunId) -> Result<Self, Error> {
        let notifier = context.actors.add_watcher(&run_id)?;
        context.run_watchers.add(&run_id, &notifier);
        Ok(Self {
            context,
            run_id,
            run_number: None,
            seen: notifier.latest.version(),
            seen_idle: None,
            known_revision: None,
            read_write_count: notifier.remote_write_count(),
            skip_count: 0,
            notifier,
        })
    }

    /// Avoids a wake-up for each step, and polling for those of other processes.
    pub fn ignore_running_steps(&mut self) {
        self.seen_idle = Some(self.notifier.idle.version());
    }

    pub fn subscribe_to_progress(&self) -> Arc<ProgressReceiver> {
        self.notifier.progress.subscribe()
    }

    /// Waits until the run may have changed, and returns it if this process has it.
    pub async fn wait_for_change(&mut self) -> Result<Option<Arc<LoadedRun>>, Error> {
        // The engine's closing is notified only once.
        into_run(self.notifier.latest.read().0)?;
        let _follower = (self.seen_idle.is_none()).then(|| self.context.remote_writes.follow());
        loop {
            if let Some(seen_idle) = &mut self.seen_idle {
                self.notifier.idle.wait_for_change(seen_idle).await;
            }
            match self.notifier.latest.wait_for_change(&mut self.seen).await {
                RunNotification::Revision(revision @ Some(_))
                    if revision == self.known_revision && !self.is_outdated() => {}
                notification => {
                    let run = into_run(notification)?.filter(|_| !self.is_outdated());
                    return Ok(
                        run.inspect(|run| self.known_revision = Some((run.number, run.revision)))
                    );
                }
            }
        }
    }

    /// Waits for a revision of the run for which `select` returns a value.
    pub async fn wait_until<T>(
        &mut self,
        select: impl Fn(&Arc<LoadedRun>) -> Option<T>,
    ) -> Result<T, Error> {
        let environment = self.context.environment.clone();
        let (initial_version, mut revision) = (self.notifier.latest.version(), 0);
        loop {
            environment.wait_until_idle().await;
            let notification;
            (notification, self.seen) = self.notifier.latest.read();
            // What was published before the call may be outdated, so it is no answer. It is a reason
            // to wait if this worker owns the run, whose actor then publishes what follows.
            let is_usable = |run: &Arc<LoadedRun>| {
                self.run_number.is_none_or(|number| number == run.number)
                    && run.revision >= revision
                    && !self.is_outdated()
                    && (self.seen != initial_version
                        || self.is_local_run(run) && select(run).is_none())
            };
            let run = match into_run(notification)?.filter(is_usable) {
                Some(run) => run,
                None => Box::pin(self.load_run()).await?,
            };
            if let Some(value) = select(&run) {
                return Ok(value);
            }
            (revision, self.known_revision) = (run.revision, Some((run.number, run.revision)));
            // A wait may be long, and a run large.
            let weak_run = Arc::downgrade(&run);
            drop(run);
            let deadline = tokio::select! {
                biased;
                changed = self.wait_for_change() => {
                    changed?;
                    continue;
                }
                deadline = async { environment.wait_until_stalled().await } => deadline,
            };
            let run = match weak_run.upgrade() {
                Some(run) => run,
                None => Arc::new(Box::pin(self.read_alone()).await?),
            };
            if self.notifier.latest.version() == self.seen {
                environment.skip_time(&run, deadline, self.skip_count)?;
                self.skip_count += 1;
            }
        }
    }

    /// Reads the run from the store, in one query with other watchers' runs.
    pub async fn read_run(&mut self) -> Result<Arc<LoadedRun>, Error> {
        let write_count = self.notifier.remote_write_count();
        let row = self.context.run_loader.try_load_row(&self.run_id).await;
        let row = row.filter(|row| self.run_number.is_none_or(|number| number == row.number));
        let run = match &row {
            Some(row) => self.context.reader.decode_read_row(row).await?,
            None => None,
        };
        let run = match run {
            Some(run) => run,
            None => Box::pin(self.read_alone()).await?,
        };
        self.known_revision = Some((run.number, run.revision));
        self.read_write_count = write_count;
        Ok(Arc::new(run))
    }

    async fn read_alone(&self) -> Result<LoadedRun, Error> {
        let reader = &self.context.reader;
        match self.run_number {
            Some(number) => reader.load_numbered_run(&self.run_id, number).await,
            None => reader.load_run(&self.run_id).await,
        }
    }

    /// Like [`read_run`](Self::read_run), but it outlasts an outage.
    async fn load_run(&mut self) -> Result<Arc<LoadedRun>, Error> {
        loop {
            match self.read_run().await {
                Err(error) if can_retry(&self.context, &error) => {}
                result => {
                    return result.inspect(|run| _ = self.run_number.get_or_insert(run.number));
                }
            }
            self.context.sleep_until_next_poll().await;
        }
    }

    /// Whether another process has reported a write since the last read.
    fn is_outdated(&self) -> bool {
        self.notifier.remote_write_count() != self.read_write_count
    }

    fn is_local_run(&self, run: &LoadedRun) -> bool {
        let (owner, worker) = (run.metadata.owner, self.context.worker.as_ref());
        owner.is_some() && owner == worker.and_then(|worker| worker.lease.worker_id())
    }
}

fn can_retry(context: &EngineContext, error: &Error) -> bool {
    matches!(
        error,
        Error::Store(StoreError::Unavailable(_) | StoreError::TimedOut(_))
    ) && !context.actors.is_closed()
}

/// Repeats `read` while the store is unavailable, so that a wait outlasts an outage.
pub(crate) async fn retry_while_unavailable<T, F: Future<Output = Result<T, Error>>>(
    context: &EngineContext,
    read: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        match read().await {
            Err(error) if can_retry(context, &error) => {}
            result => return result,
        }
        context.sleep_until_next_poll().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // In the reverse order of `new`, so that both always have the same notifier.
        self.context.run_watchers.remove(&self.run_id);
        self.context.actors.remove_watcher(&self.run_id);
    }
}

fn into_run(notification: RunNotification) -> Result<Option<Arc<LoadedRun>>, Error> {
    match notification {
        RunNotification::Run(run) => Ok(Some(run)),
        RunNotification::Closed => Err(Error::Closed),
        RunNotification::None | RunNotification::Revision(_) => Ok(None),
    }
}
