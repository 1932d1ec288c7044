//! A database in a file, with one thread that writes and one that reads.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::commit::BatchWriter;
use super::executor::{Executor, Job};
use super::liveness::Liveness;
use super::notifier::FileNotifier;
use super::scheduling::STARTUP_STATEMENTS;
use super::session::{Clock, Session, TransactionMode, read_system_time};
use super::setup;
use crate::store::sql::SmoothedClock;
use crate::store::{Access, Millis, Notification, NotificationQueue, StoreError, StoreResult};

/// How often to poll for other processes' writes, while the notifier needs that. A poll reads only
/// shared memory.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long the writer spins after a job, before it sleeps.
const SPIN_DURATION: Duration = Duration::from_micros(100);

pub struct ThreadExecutor {
    clock: Clock,
    notifier: Arc<FileNotifier>,
    /// Closed first, so that the writer is the last connection and checkpoints the WAL.
    reader: JobThread,
    writer: JobThread,
}

impl ThreadExecutor {
    pub fn start(path: &str, access: Access) -> StoreResult<Self> {
        let path = setup::resolve_path(path, access)?;
        let smoothed_clock = SmoothedClock::default();
        let clock: Clock = Arc::new(move || smoothed_clock.observe(read_system_time()));
        let open_session = |access| -> StoreResult<_> {
            let (connection, _) = setup::connect(&path, access)?;
            Ok(Session::new(
                connection,
                clock.clone(),
                Liveness::FileLocks(path.clone()),
            ))
        };
        let notifier = FileNotifier::new(&path, access);

        let (write_session, write_notifier) = (open_session(access)?, notifier.clone());
        let last_version = read_data_version(&write_session);
        let writer = JobThread::spawn("write", move |jobs| {
            run_write_loop(write_session, &jobs, &write_notifier, last_version)
        })?;
        let mut read_session = open_session(Access::ReadOnly)?;
        let reader = JobThread::spawn("read", move |jobs| {
            jobs.iter().for_each(|job| job(&mut read_session));
        })?;
        Ok(Self {
            clock,
            notifier,
            reader,
            writer,
        })
    }

    /// Makes the writer check again whether it has to poll.
    fn wake_writer(&self) {
        self.submit(TransactionMode::Scheduling, Box::new(|_| {}));
    }
}

/// A number that changes with the writes of every connection but this one.
pub fn read_data_version(session: &Session) -> Option<i64> {
    session
        .query_value("PRAGMA data_version", [])
        .ok()
        .flatten()
}

fn run_write_loop(
    mut session: Session,
    jobs: &mpsc::Receiver<Job>,
    notifier: &FileNotifier,
    mut last_version: Option<i64>,
) {
    // This thread has nothing else to do until the reader is open and the graphs are checked.
    // A statement that cannot be prepared here fails again where it is used.
    for sql in STARTUP_STATEMENTS {
        drop(session.connection.prepare_cached(sql));
    }
    drop(BatchWriter::new(&session));
    let (mut polled_at, mut is_busy) = (Instant::now(), false);
    loop {
        let next_job = is_busy.then(|| spin_for_job(jobs)).flatten();
        let wait_for_job = || match notifier.needs_polling() {
            true => jobs.recv_timeout(POLL_INTERVAL),
            false => Ok(jobs.recv()?),
        };
        is_busy = match next_job.map_or_else(wait_for_job, Ok) {
            Ok(job) => {
                job(&mut session);
                true
            }
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if notifier.needs_polling() && polled_at.elapsed() >= POLL_INTERVAL {
            polled_at = Instant::now();
            let version = read_data_version(&session);
            if std::mem::replace(&mut last_version, version) != version {
                notifier.report_remote_write();
            }
        }
    }
}

/// A busy run's next commit follows so closely that sleeping and waking would take longer.
fn spin_for_job(jobs: &mpsc::Receiver<Job>) -> Option<Job> {
    let started_at = Instant::now();
    while started_at.elapsed() < SPIN_DURATION {
        match jobs.try_recv() {
            Ok(job) => return Some(job),
            Err(_) => thread::yield_now(),
        }
    }
    None
}

impl Executor for ThreadExecutor {
    fn now(&self) -> Millis {
        (self.clock)()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        let queue = self.notifier.subscribe();
        self.wake_writer();
        queue
    }

    fn changes(&self) -> watch::Receiver<()> {
        let changes = self.notifier.changes();
        self.wake_writer();
        changes
    }

    fn publish(&self, notifications: &[Notification]) {
        self.notifier.publish(notifications);
    }

    fn submit(&self, mode: TransactionMode, job: Job) {
        let thread = if mode == TransactionMode::Read {
            &self.reader
        } else {
            &self.writer
        };
        // If the job is dropped, its caller's channel closes.
        if let Some((jobs, _)) = &thread.0 {
            drop(jobs.send(job));
        }
    }
}

/// A thread that, when dropped, finishes its jobs and closes its connection.
struct JobThread(Option<(mpsc::Sender<Job>, JoinHandle<()>)>);

impl JobThread {
    fn spawn(
        name: &str,
        run_loop: impl FnOnce(mpsc::Receiver<Job>) + Send + 'static,
    ) -> StoreResult<Self> {
        let (sender, jobs) = mpsc::channel();
        let builder = thread::Builder::new().name(format!("staterail-{name}"));
        match builder.spawn(move || run_loop(jobs)) {
            Ok(handle) => Ok(Self(Some((sender, handle)))),
            Err(error) => Err(StoreError::Unavailable(format!(
                "cannot start a thread: {error}"
            ))),
        }
    }
}

impl Drop for JobThread {
    fn drop(&mut self) {
        if let Some((jobs, handle)) = self.0.take() {
            drop(jobs);
            drop(handle.join());
        }
    }
}
