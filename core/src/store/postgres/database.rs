//! The store's operations as calls to PostgreSQL functions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::args::{Args, BYTES, INTS, TEXTS};
use super::batch::Batch;
use super::change_poller::ChangePoller;
use super::claim_window::{ClaimScan, ClaimWindows};
use super::class_cache::ClassCache;
use super::client::{Client, expect_one_row};
use super::command::encode_command;
use super::connection::Connector;
use super::pool::Workload;
use super::search;
use super::setup::prepare_schema;
use super::step::build_step_args;
use crate::store::sql::{
    Database, Deletion, Format, MAX_DELETION_BYTES, MAX_TURN_COUNT, Query, RESERVATION_TTL_MS, Row,
    SqlStore, Value, decode_runs,
};
use crate::store::{
    Access, AdmitRequest, AdmitResponse, AdmittedRun, AttachmentId, Change, ClaimRequest,
    ClaimResponse, CommitOutcome, Direction, Fairness, HistoryRange, HistoryRow, Millis,
    Notification, NotificationQueue, QueueLimits, Rate, RunCommand, RunId, RunNumber, Statement,
    Store, StoreResult, Version, WorkerId, format_partition_name,
};

pub async fn open(url: &str, access: Access) -> StoreResult<Arc<dyn Store>> {
    let client = Client::connect(url).await?;
    let format = prepare_schema(&client, access).await?;
    // The processes that write format 2 send no notifications.
    let connector = (format != Format::V2).then(|| Connector::from_url(url));
    let poller = ChangePoller::start(client.clone(), connector.transpose()?).await?;
    let database = Postgres {
        client,
        format,
        poller,
        class_cache: ClassCache::default(),
        claim_windows: ClaimWindows::default(),
    };
    Ok(Arc::new(SqlStore::new(database, access)))
}

struct Postgres {
    client: Client,
    /// An older format only if the store is open for reading.
    format: Format,
    poller: ChangePoller,
    class_cache: ClassCache,
    claim_windows: ClaimWindows,
}

impl Postgres {
    /// Calls a function, and selects `columns` from the rows that it returns.
    async fn call_for_rows(
        &self,
        workload: Workload,
        function: &str,
        args: Args<'_>,
        columns: &str,
    ) -> StoreResult<Vec<Row>> {
        let sql = format!("SELECT {columns} FROM @{function}($*)");
        self.client.call(workload, &sql, &args).await
    }

    /// Calls a function that returns one row.
    async fn call(&self, workload: Workload, function: &str, args: Args<'_>) -> StoreResult<Row> {
        let rows = self.call_for_rows(workload, function, args, "*").await?;
        expect_one_row(rows, function)
    }

    /// Applies all of `changes`, or else returns the rows of `commit_changes` that say why not.
    async fn try_commit(&self, changes: &[&Change]) -> StoreResult<Vec<Row>> {
        let batch = Batch::new(changes);
        let classes = self.class_cache.intern(&self.client, &batch.categories);
        let classes = classes.await?;
        if let [change] = changes
            && let Some(args) = build_step_args(change, &classes)
        {
            let sql = "SELECT @commit_step($*)";
            let rows = self.client.call(Workload::Write, sql, &args).await?;
            if expect_one_row(rows, sql)?.read()? {
                return Ok(Vec::new());
            }
        }
        let args = Args::new([classes.incarnation.into(), classes.feed_offset.into()])
            .with_column(INTS, classes.ids.iter().map(|id| id.class))
            .with_column(INTS, classes.ids.iter().map(|id| id.version));
        let args = batch.append_args(args).nullify_empty_arrays();
        self.call_for_rows(Workload::Write, "commit_changes", args, "*")
            .await
    }
}

fn encode_limits(QueueLimits { concurrency, rate }: QueueLimits) -> [Value; 4] {
    [
        concurrency.unwrap_or(u32::MAX).into(),
        rate.map(|rate| rate.permits.max(1)).into(),
        rate.map(|rate| rate.period_ms).into(),
        rate.map(Rate::burst).into(),
    ]
}

/// The leading arguments of both `claim_runs` and `admit_runs`.
fn build_claim_args(
    worker_id: WorkerId,
    versions: &[Version],
    limit: u32,
    claim_ttl_ms: Millis,
) -> Args<'static> {
    let versions = versions.iter().map(Value::from_version);
    Args::new([worker_id.into()])
        .with_table([TEXTS, INTS, INTS], versions)
        .with_values([limit.into(), claim_ttl_ms.into()])
}

fn read_deletion(row: &mut Row) -> StoreResult<Deletion> {
    Ok(Deletion {
        deleted_count: row.read()?,
        has_garbage: row.read()?,
    })
}

impl Database for Postgres {
    const HAS_STATEMENT_TIMEOUTS: bool = true;
    const HAS_CONNECTION_TASKS: bool = true;

    fn now(&self) -> Millis {
        self.poller.now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.poller.notifier().subscribe()
    }

    fn publish(&self, notifications: &[Notification]) {
        self.poller.notifier().publish(notifications);
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.poller.changes()
    }

    fn get_sql(&self, query: Query) -> &'static str {
        match (query, self.format) {
            (Query::LoadRun, _) => "SELECT * FROM @load_run($1)",
            (Query::LoadNumberedRun, _) => "SELECT * FROM @load_numbered_run($1)",
            (Query::LoadRuns, _) => {
                "SELECT run.* FROM json_array_elements_text($1::json) run_id, @load_run(run_id) run"
            }
            (Query::ChangedRuns, Format::V2) => "SELECT WHERE false",
            (Query::ChangedRuns, _) => "SELECT @list_changed_runs($1, $2)",
            (Query::NewestRuns, Format::V2) => "SELECT @newest($1, $2, $3, $4, $5)",
            (Query::NewestRuns, _) => "SELECT @list_newest_runs($1, $2, $3, $4, $5)",
            (Query::RunSecrets, Format::V2) => "SELECT @secrets_of($1)",
            (Query::RunSecrets, _) => "SELECT @list_run_secrets($1)",
            (Query::FeedEnd, Format::V2) => "SELECT stamp FROM @feed_end",
            (Query::FeedEnd, _) => "SELECT @get_feed_end()",
            (Query::ScanNumbers, _) => search::SCAN_NUMBERS,
            (Query::ScanStateTimes, _) => search::SCAN_STATE_TIMES,
            (Query::AttachmentHolders, _) => "SELECT run FROM @run_holds WHERE attachment = $1",
            (Query::FramesTable, _) => "SELECT WHERE to_regclass('@frames') IS NOT NULL",
            (Query::IsInList, _) => {
                "= ANY (ARRAY(SELECT json_array_elements_text($1::json)::bigint))"
            }
        }
    }

    async fn read(&self, sql: &str, params: Vec<Value>) -> StoreResult<Vec<Row>> {
        let args = Args::new(params);
        self.client.query(Workload::Read, sql, &args).await
    }

    async fn read_run_rows(&self, query: Query, param: Value) -> StoreResult<Vec<Row>> {
        let (sql, args) = (self.get_sql(query), Args::new([param]));
        self.client.call(Workload::Read, sql, &args).await
    }

    async fn write(&self, sql: &str, params: Vec<Value>) -> StoreResult<()> {
        let sql = format!("WITH written AS ({sql}) SELECT @force_sync_commit()");
        let args = Args::new(params);
        self.client.query(Workload::Write, &sql, &args).await?;
        Ok(())
    }

    /// The server applies all of a batch or none, so this retries without the changes that it rejects.
    async fn commit_batch(&self, batch: &[Arc<Change>]) -> StoreResult<Vec<CommitOutcome>> {
        let mut outcomes = vec![CommitOutcome::Committed; batch.len()];
        loop {
            let (changes, mut pending_outcomes): (Vec<_>, Vec<_>) = batch
                .iter()
                .zip(&mut outcomes)
                .filter(|(_, outcome)| **outcome == CommitOutcome::Committed)
                .map(|(change, outcome)| (&**change, outcome))
                .unzip();
            if changes.is_empty() {
                return Ok(outcomes);
            }
            let rejections = self.try_commit(&changes).await?;
            if rejections.is_empty() {
                self.poller.record_local_write();
                return Ok(outcomes);
            }
            for mut rejection in rejections {
                let Some(change_index) = rejection.read::<Option<u32>>()? else {
                    self.class_cache.clear();
                    break;
                };
                let is_fenced: bool = rejection.read()?;
                *pending_outcomes[change_index as usize - 1] = if is_fenced {
                    CommitOutcome::Fenced
                } else {
                    CommitOutcome::Conflict
                };
            }
        }
    }

    fn encode_command(&self, command: &RunCommand) -> StoreResult<Option<Statement>> {
        encode_command(&self.client, command).map(Some)
    }

    async fn load_revisions(
        &self,
        run_ids: &[RunId],
    ) -> StoreResult<Vec<Option<(RunNumber, u64)>>> {
        // See `functions.sql` for why this is a range.
        let sql = "SELECT number, revision
                   FROM unnest($1) WITH ORDINALITY requested (run_id, index) LEFT JOIN LATERAL (
                       SELECT number, revision FROM @runs WHERE id BETWEEN run_id AND run_id
                       ORDER BY id DESC LIMIT 1) newest ON true
                   ORDER BY index";
        let args = Args::default().with_table([TEXTS], run_ids.iter().map(|id| [id.into()]));
        let mut rows = self.client.query(Workload::Read, sql, &args).await?;
        let decode = |row: &mut Row| Ok(Option::zip(row.read()?, row.read()?));
        rows.iter_mut().map(decode).collect()
    }

    async fn load_history(
        &self,
        run_number: RunNumber,
        range: HistoryRange,
    ) -> StoreResult<Vec<HistoryRow>> {
        // A history has no gaps, so both ends of a page are known. With only a `LIMIT`, a planner
        // that underestimates the history's length would sort all the rest of it for each page.
        let (start, page) = match range.direction {
            Direction::Forward => (
                "greatest($2, first_seq, (SELECT min(seq) FROM @history WHERE run = $1))",
                "seq >= start AND seq <= least(start::numeric + $3 - 1, 9e18)::bigint ORDER BY seq",
            ),
            Direction::Backward => (
                "least($2, (SELECT max(seq) FROM @history WHERE run = $1))",
                "seq <= start AND seq >= greatest(start - $3 + 1, first_seq) ORDER BY seq DESC",
            ),
        };
        let first_seq = match self.format {
            Format::V2 => "0 AS first_seq",
            Format::V3 => "first_seq",
        };
        let sql = format!(
            "SELECT seq, bytes
             FROM (SELECT first_seq, {start} AS start
                   FROM (SELECT {first_seq} FROM @runs WHERE number = $1) run_row OFFSET 0) bounds,
                  LATERAL (SELECT seq, bytes FROM @history WHERE run = $1 AND {page}) page"
        );
        let params = vec![
            run_number.into(),
            range.start_seq.into(),
            range.limit.into(),
        ];
        let decode = |mut row: Row| {
            Ok(HistoryRow {
                seq: row.read()?,
                bytes: row.read()?,
            })
        };
        let rows = self.read(&sql, params).await?;
        rows.into_iter().map(decode).collect()
    }

    async fn find_held_attachments(
        &self,
        run_number: RunNumber,
        ids: Vec<AttachmentId>,
    ) -> StoreResult<Vec<AttachmentId>> {
        let ids = ids.into_iter().map(|id| [id.into()]);
        let args = Args::new([run_number.into()]).with_table([BYTES], ids);
        let mut rows = self
            .call_for_rows(Workload::Read, "find_held_attachments", args, "*")
            .await?;
        rows.iter_mut().map(Row::read).collect()
    }

    async fn register_worker(
        &self,
        name: String,
        lease_ttl_ms: Millis,
        encoded_versions: Vec<u8>,
    ) -> StoreResult<WorkerId> {
        let args = Args::new([
            Value::Text(name),
            lease_ttl_ms.into(),
            Value::Bytes(encoded_versions),
        ]);
        let call = self.call(Workload::Scheduling, "register_worker", args);
        call.await?.read()
    }

    async fn renew_lease(&self, worker_id: WorkerId, lease_ttl_ms: Millis) -> StoreResult<bool> {
        let args = Args::new([worker_id.into(), lease_ttl_ms.into()]);
        let call = self.call(Workload::Scheduling, "renew_lease", args);
        call.await?.read()
    }

    async fn deregister_worker(&self, worker_id: WorkerId) -> StoreResult<()> {
        let crash_increment = 0_i64;
        let args = Args::new([worker_id.into(), crash_increment.into()]);
        let call = self.call(Workload::Scheduling, "deregister_worker", args);
        call.await.map(drop)
    }

    async fn claim(&self, request: &ClaimRequest) -> StoreResult<ClaimResponse> {
        let (worker_id, windows, started_at) = (request.worker_id, &self.claim_windows, self.now());
        let min_due_at = windows.get_min_due_at(worker_id, Instant::now());
        let args = build_claim_args(
            worker_id,
            &request.versions,
            request.limit,
            request.claim_ttl_ms,
        )
        .with_values([request.overdue_before, request.connected_ms, min_due_at].map(Value::from));
        let columns = "_next_due_at, _dead_entry_count, (run).*";
        let mut rows = self
            .call_for_rows(Workload::Scheduling, "claim_runs", args, columns)
            .await?;
        let (mut next_due_at, mut dead_entry_count) = (None, None);
        for row in &mut rows {
            next_due_at = next_due_at.or(row.read()?);
            dead_entry_count = dead_entry_count.or(row.read()?);
        }
        let scan = ClaimScan {
            started_at,
            min_due_at,
            next_due_at,
            dead_entry_count: dead_entry_count.unwrap_or(0),
        };
        windows.record_scan(worker_id, &scan, Instant::now());
        Ok(ClaimResponse {
            runs: decode_runs(rows.into_iter().skip(1).collect())?,
            next_due_at,
        })
    }

    async fn admit(&self, request: &AdmitRequest) -> StoreResult<AdmitResponse> {
        let Fairness {
            partition_limits,
            priority_aging_ms,
            permits_held,
        } = &request.fairness;
        let held_rows = permits_held.iter().map(|(key, &count)| {
            [
                Value::Text(format_partition_name(&request.queue, key)),
                count.into(),
            ]
        });
        let args = build_claim_args(
            request.worker_id,
            &request.versions,
            request.limit,
            request.claim_ttl_ms,
        )
        .with_values([request.queue[..].into(), request.permits_held.into()])
        .with_values(encode_limits(request.limits))
        .with_values(encode_limits(*partition_limits))
        .with_values([
            (*priority_aging_ms).into(),
            RESERVATION_TTL_MS.into(),
            request.max_waiting_count.into(),
            MAX_TURN_COUNT.into(),
        ])
        .with_table([TEXTS, INTS], held_rows)
        .with_column(
            TEXTS,
            (request.direct_requests.iter()).map(|key| key.as_deref().unwrap_or_default()),
        );
        let columns = "coalesce((run).number, _retry_at), _count, coalesce(_keys, ''),
                       coalesce(_is_saturated, false), (run).*";
        let mut rows = self
            .call_for_rows(Workload::Scheduling, "admit_runs", args, columns)
            .await?;
        if rows.is_empty() {
            return Ok(AdmitResponse::default());
        }
        let mut summary = rows.remove(0);
        let shares = rows
            .iter_mut()
            .map(|row| Ok((row.read()?, (row.read()?, row.read()?, row.read()?))));
        let shares = shares.collect::<StoreResult<HashMap<RunNumber, (u32, String, bool)>>>()?;
        let runs = decode_runs(rows)?.into_iter().map(|run| {
            let (permits, keys, _) = &shares[&run.number];
            let partitions = keys.lines().map(|key| key.to_owned().into()).collect();
            AdmittedRun {
                run,
                permits: *permits,
                partitions,
            }
        });
        Ok(AdmitResponse {
            runs: runs.collect(),
            retry_at: summary.read()?,
            waiting_count: summary.read()?,
            direct_permits: (summary.read::<String>()?.lines())
                .map(|key| (!key.is_empty()).then(|| key.to_owned().into()))
                .collect(),
            is_saturated: summary.read()?,
        })
    }

    async fn reserve_rate(&self, queue: &str, rate: Rate) -> StoreResult<Millis> {
        let args = Args::new([
            queue.into(),
            rate.permits.max(1).into(),
            rate.period_ms.into(),
        ]);
        let call = self.call(Workload::Scheduling, "reserve_rate", args);
        call.await?.read()
    }

    async fn rewrite_secrets(&self, secrets: Vec<(AttachmentId, Vec<u8>)>) -> StoreResult<()> {
        let rows = secrets
            .into_iter()
            .map(|(id, bytes)| [id.into(), Value::Bytes(bytes)]);
        let args = Args::default().with_table([BYTES, BYTES], rows);
        let call = self.call(Workload::Write, "rewrite_secrets", args);
        call.await.map(drop)
    }

    async fn delete_runs(&self, run_numbers: &[RunNumber]) -> StoreResult<(usize, Deletion)> {
        let args = Args::default()
            .with_table([INTS], run_numbers.iter().map(|&number| [number.into()]))
            .with_values([MAX_DELETION_BYTES.into()]);
        let mut row = self.call(Workload::Write, "delete_runs", args).await?;
        Ok((row.read::<u32>()? as usize, read_deletion(&mut row)?))
    }

    async fn trim_history(&self, run_number: RunNumber, before_seq: u64) -> StoreResult<Deletion> {
        let args = Args::new([
            run_number.into(),
            before_seq.into(),
            MAX_DELETION_BYTES.into(),
        ]);
        read_deletion(&mut self.call(Workload::Write, "trim_run_history", args).await?)
    }

    async fn collect_garbage(&self) -> StoreResult<bool> {
        let args = Args::new([MAX_DELETION_BYTES.into()]);
        let call = self.call(Workload::Write, "collect_garbage", args);
        call.await?.read()
    }
}
