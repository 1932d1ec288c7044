//! The store's operations as jobs on SQLite connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

use super::executor::{Executor, create_stopped_error};
use super::liveness::LivenessGuard;
use super::scheduling::ReleaseCause;
use super::session::TransactionMode::{self, Read, Scheduling, Write};
use super::session::{Session, bind_values};
use super::setup::BUSY_TIMEOUT;
use super::{attachments, commit, history, queue, rate, retention, scheduling, search};
use crate::lock::lock;
use crate::store::sql::{Database, Deletion, Query, Row, Value};
use crate::store::{
    AdmitRequest, AdmitResponse, AttachmentId, Change, ClaimRequest, ClaimResponse, CommitOutcome,
    HistoryRange, HistoryRow, Millis, Notification, NotificationQueue, Rate, RunId, RunNumber,
    StoreError, StoreResult, WorkerId,
};

const CHECKPOINT_RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// A recursive query with an order is a priority queue, which here merges the classes.
const NEWEST_RUNS: &str = "
    WITH RECURSIVE matching AS (
        SELECT classes.id FROM classes JOIN versions ON versions.id = version
        WHERE workflow = coalesce($1, workflow) AND status = coalesce($3, status)
          AND ($2 IS NULL OR instr(char(10) || states || char(10), char(10) || $2 || char(10)))
    ), merged (class, number) AS (
        SELECT id, (SELECT max(number) FROM runs INDEXED BY runs_resting
                    WHERE class = matching.id AND owner IS NULL AND number < $4)
        FROM matching
        UNION ALL
        SELECT class, (SELECT max(number) FROM runs INDEXED BY runs_resting
                       WHERE class = merged.class AND owner IS NULL AND number < merged.number)
        FROM merged WHERE number IS NOT NULL
        ORDER BY 2 DESC LIMIT $5
    )
    SELECT number FROM merged
    UNION ALL
    SELECT number FROM runs INDEXED BY runs_owned
    WHERE owner IS NOT NULL AND number < $4 AND class IN matching";

const CHANGED_RUNS: &str = "
    SELECT CAST(stamp AS text) FROM feed_end
    UNION ALL
    SELECT (SELECT id FROM runs WHERE number = run)
    FROM (SELECT run FROM feed WHERE $1 <> '' AND stamp >= CAST($1 AS integer) LIMIT $2)";

const RUN_SECRETS: &str = "
    WITH RECURSIVE held (target) AS (
        SELECT attachment FROM run_holds WHERE run = $1
        UNION
        SELECT attachment FROM held JOIN attachment_holds ON holder = target)
    SELECT id FROM held CROSS JOIN attachments ON number = target
    WHERE kind = 2 AND length(bytes) > 0 ORDER BY id";

pub struct Sqlite {
    executor: Box<dyn Executor>,
    /// Dropped after `executor`, so that no worker appears dead while it has writes to finish.
    liveness_guards: Mutex<BTreeMap<WorkerId, LivenessGuard>>,
}

impl Sqlite {
    pub fn new(executor: impl Executor) -> Self {
        Self {
            executor: Box::new(executor),
            liveness_guards: Mutex::default(),
        }
    }

    pub async fn run_job<T: Send + 'static>(
        &self,
        mode: TransactionMode,
        job: impl FnOnce(&mut Session) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let (sender, receiver) = oneshot::channel();
        let job = move |session: &mut Session| drop(sender.send(job(session)));
        self.executor.submit(mode, Box::new(job));
        receiver.await.map_err(|_| create_stopped_error())?
    }

    async fn transact<T: Send + 'static>(
        &self,
        mode: TransactionMode,
        job: impl FnOnce(&mut Session) -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        self.run_job(mode, move |session| session.transact(mode, job))
            .await
    }
}

/// SQLite needs no schema prefix. It numbers `?1` as written, but `$1` in order of appearance.
fn translate_sql(sql: &str) -> String {
    sql.replace('@', "").replace('$', "?")
}

impl Database for Sqlite {
    /// Its only timeout is on the lock of the whole database.
    const HAS_STATEMENT_TIMEOUTS: bool = false;
    const HAS_CONNECTION_TASKS: bool = false;

    fn now(&self) -> Millis {
        self.executor.now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.executor.subscribe()
    }

    fn publish(&self, notifications: &[Notification]) {
        self.executor.publish(notifications);
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.executor.changes()
    }

    fn get_sql(&self, query: Query) -> &'static str {
        match query {
            Query::NewestRuns => NEWEST_RUNS,
            Query::LoadRun => "SELECT * FROM run_rows WHERE id = $1",
            Query::LoadNumberedRun => "SELECT * FROM run_rows WHERE number = $1",
            Query::LoadRuns => {
                "SELECT * FROM run_rows WHERE id IN (SELECT value FROM json_each($1))"
            }
            Query::ChangedRuns => CHANGED_RUNS,
            Query::RunSecrets => RUN_SECRETS,
            Query::FeedEnd => "SELECT stamp FROM feed_end",
            Query::ScanNumbers => search::SCAN_NUMBERS,
            Query::ScanStateTimes => search::SCAN_STATE_TIMES,
            Query::AttachmentHolders => {
                "SELECT run FROM run_holds
                 WHERE attachment = (SELECT number FROM attachments WHERE id = $1)"
            }
            Query::FramesTable => "SELECT 1 FROM sqlite_schema WHERE name = 'frames'",
            Query::IsInList => "IN (SELECT value FROM json_each($1))",
        }
    }

    async fn read(&self, sql: &str, params: Vec<Value>) -> StoreResult<Vec<Row>> {
        let (sql, params) = (translate_sql(sql), bind_values(params));
        self.run_job(Read, move |session| session.query_rows(&sql, params))
            .await
    }

    async fn write(&self, sql: &str, params: Vec<Value>) -> StoreResult<()> {
        let (sql, params) = (translate_sql(sql), bind_values(params));
        self.transact(Write, move |session| session.execute(&sql, params))
            .await
            .map(drop)
    }

    async fn commit_batch(&self, batch: &[Arc<Change>]) -> StoreResult<Vec<CommitOutcome>> {
        let has_only_frames = batch.iter().all(|change| change.has_only_frames());
        let mode = if has_only_frames { Scheduling } else { Write };
        let batch = batch.to_vec();
        self.transact(mode, move |session| commit::commit_batch(session, &batch))
            .await
    }

    async fn load_revisions(
        &self,
        run_ids: &[RunId],
    ) -> StoreResult<Vec<Option<(RunNumber, u64)>>> {
        let (sql, run_ids) = (
            "SELECT number, revision FROM runs WHERE id = ?",
            run_ids.to_vec(),
        );
        self.transact(Read, move |session| {
            let load_revision = |id: &RunId| match session.query_rows(sql, [&id[..]])?.pop() {
                Some(mut row) => Ok(Some((row.read()?, row.read()?))),
                None => Ok(None),
            };
            run_ids.iter().map(load_revision).collect()
        })
        .await
    }

    async fn load_history(
        &self,
        run_number: RunNumber,
        range: HistoryRange,
    ) -> StoreResult<Vec<HistoryRow>> {
        self.transact(Read, move |session| {
            history::load_history(session, run_number, range)
        })
        .await
    }

    async fn find_held_attachments(
        &self,
        run_number: RunNumber,
        ids: Vec<AttachmentId>,
    ) -> StoreResult<Vec<AttachmentId>> {
        self.transact(Read, move |session| {
            attachments::find_held_attachments(session, run_number, &ids)
        })
        .await
    }

    async fn register_worker(
        &self,
        name: String,
        lease_ttl_ms: Millis,
        encoded_versions: Vec<u8>,
    ) -> StoreResult<WorkerId> {
        let register = move |session: &mut Session| {
            scheduling::register_worker(session, &name, lease_ttl_ms, &encoded_versions)
        };
        let (worker_id, guard) = self.transact(Scheduling, register).await?;
        lock(&self.liveness_guards).insert(worker_id, guard);
        Ok(worker_id)
    }

    async fn renew_lease(&self, worker_id: WorkerId, lease_ttl_ms: Millis) -> StoreResult<bool> {
        let renew =
            move |session: &mut Session| scheduling::renew_lease(session, worker_id, lease_ttl_ms);
        let is_renewed = self.transact(Scheduling, renew).await?;
        if !is_renewed {
            lock(&self.liveness_guards).remove(&worker_id);
        }
        Ok(is_renewed)
    }

    async fn deregister_worker(&self, worker_id: WorkerId) -> StoreResult<()> {
        self.transact(Write, move |session| {
            scheduling::deregister_worker(session, worker_id, ReleaseCause::Shutdown)
        })
        .await?;
        lock(&self.liveness_guards).remove(&worker_id);
        Ok(())
    }

    async fn claim(&self, request: &ClaimRequest) -> StoreResult<ClaimResponse> {
        let request = request.clone();
        self.transact(Scheduling, move |session| {
            scheduling::claim_runs(session, &request)
        })
        .await
    }

    async fn admit(&self, request: &AdmitRequest) -> StoreResult<AdmitResponse> {
        let request = request.clone();
        self.transact(Scheduling, move |session| {
            queue::admit_runs(session, &request)
        })
        .await
    }

    async fn reserve_rate(&self, queue: &str, rate: Rate) -> StoreResult<Millis> {
        let queue = queue.to_owned();
        self.transact(Scheduling, move |session| {
            rate::reserve_rate(session, &queue, rate)
        })
        .await
    }

    async fn rewrite_secrets(&self, secrets: Vec<(AttachmentId, Vec<u8>)>) -> StoreResult<()> {
        self.transact(Write, move |session| {
            attachments::rewrite_secrets(session, &secrets)
        })
        .await?;
        let started_at = Instant::now();
        while !self.run_job(Write, attachments::truncate_wal).await? {
            if started_at.elapsed() >= BUSY_TIMEOUT {
                return Err(StoreError::Unavailable(format!(
                    "the WAL checkpoint timed out after {BUSY_TIMEOUT:?} because another connection \
                     has an open read transaction; the old ciphertext is still in the WAL"
                )));
            }
            tokio::time::sleep(CHECKPOINT_RETRY_INTERVAL).await;
        }
        Ok(())
    }

    async fn delete_runs(&self, run_numbers: &[RunNumber]) -> StoreResult<(usize, Deletion)> {
        let run_numbers = run_numbers.to_vec();
        self.transact(Write, move |session| {
            retention::delete_runs(session, &run_numbers)
        })
        .await
    }

    async fn trim_history(&self, run_number: RunNumber, before_seq: u64) -> StoreResult<Deletion> {
        self.transact(Write, move |session| {
            retention::trim_history(session, run_number, before_seq)
        })
        .await
    }

    async fn collect_garbage(&self) -> StoreResult<bool> {
        self.transact(Write, |session| retention::collect_garbage(session))
            .await
    }
}
