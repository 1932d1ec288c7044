//! The store without faults, the log of what was committed to it, and backups made from that log.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use staterail::Engine;
use staterail::store::internal::{Change, CommitOutcome, HistoryRow, WorkerId};
use staterail::store::{Access, Memory, RunId, RunNumber, Status, Store};
use tokio::time::Instant;

use super::clock::WallClock;
use super::config::{Config, LEASE_TTL_MS};
use super::workflows::register_workflows;

pub struct Database {
    pub memory: Memory,
    pub store: Arc<dyn Store>,
    /// A read-only client.
    pub observer: Engine,
    is_restored: bool,
    log: Mutex<CommitLog>,
}

#[derive(Default)]
pub struct CommitLog {
    pub changes: Vec<Arc<Change>>,
    pub runs: BTreeMap<RunId, CommittedRun>,
}

#[derive(Clone)]
pub struct CommittedRun {
    pub number: RunNumber,
    pub history: Vec<HistoryRow>,
    pub last_commit_at: Instant,
    pub terminated_at: Option<Instant>,
}

/// How much of which database's log existed when something was observed.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogPosition {
    pub is_restored: bool,
    pub commit_count: usize,
}

impl Database {
    pub async fn create(config: &Config, clock: &Arc<WallClock>) -> Self {
        let clock = clock.clone();
        let memory = Memory::with_clock(Arc::new(move || clock.now())).unwrap();
        let store = memory.connect();
        let builder = Engine::builder(store.clone())
            .access(Access::ReadOnly)
            .poll_interval(Duration::from_secs(3600))
            .seed(0);
        let builder = register_workflows(builder, &config.workflows, config.final_build(), None);
        Self {
            observer: builder.open().await.unwrap(),
            memory,
            store,
            is_restored: false,
            log: Mutex::default(),
        }
    }

    /// Point-in-time recovery: a new database with only `changes`, whose workers have all exited.
    pub async fn restore(config: &Config, clock: &Arc<WallClock>, changes: &[Arc<Change>]) -> Self {
        let database = Self {
            is_restored: true,
            ..Self::create(config, clock).await
        };
        let connection = database.memory.connect();
        let mut last_worker_id = None;
        for change in changes {
            let mut change = Change::clone(change);
            change.fence = None;
            for write in &mut change.runs {
                while last_worker_id < write.metadata.owner {
                    let worker_id = connection
                        .register_worker("exited", LEASE_TTL_MS, &[])
                        .await;
                    last_worker_id = Some(worker_id.unwrap());
                }
                // Claims also increment the revision, and the log does not have them.
                if let Some(row) = connection.load_run(&write.id).await.unwrap() {
                    (write.expected_revision, write.previous_metadata) =
                        (row.revision, Some(row.metadata));
                }
            }
            let change = Arc::new(change);
            let outcomes = connection.commit(vec![change.clone()]).await;
            assert_eq!(outcomes, [Ok(CommitOutcome::Committed)]);
            database.record_commit(&change);
        }
        database
    }

    pub fn lock_log(&self) -> MutexGuard<'_, CommitLog> {
        self.log.lock().unwrap()
    }

    pub fn get_position(&self) -> LogPosition {
        LogPosition {
            is_restored: self.is_restored,
            commit_count: self.lock_log().changes.len(),
        }
    }

    pub fn list_run_ids(&self) -> Vec<RunId> {
        self.lock_log().runs.keys().cloned().collect()
    }

    pub fn record_commit(&self, change: &Arc<Change>) {
        let (mut log, now) = (self.lock_log(), Instant::now());
        log.changes.push(change.clone());
        for write in &change.runs {
            let run = log.runs.entry(write.id.clone()).or_insert(CommittedRun {
                number: write.number,
                history: Vec::new(),
                last_commit_at: now,
                terminated_at: None,
            });
            run.history.extend_from_slice(&write.history);
            run.last_commit_at = now;
            if write.metadata.status == Status::Terminated {
                run.terminated_at.get_or_insert(now);
            }
        }
    }

    pub async fn is_lease_valid(&self, worker_id: WorkerId) -> bool {
        let empty_change = Change {
            fence: Some(worker_id),
            ..Change::default()
        };
        self.store.commit(vec![Arc::new(empty_change)]).await == [Ok(CommitOutcome::Committed)]
    }
}
