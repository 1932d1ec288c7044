//! The implementation of [`Store`] over a [`Database`].

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::batch::commit_changes;
use super::database::{Database, Deletion, Query};
use super::row::{Row, RunCategory, Value, decode_runs};
use super::{frames, search, watched_runs};
use crate::store::search::{CategoryCount, RunRename, RunScan, ScanKey, SearchRow};
use crate::store::{
    Access, AdmitRequest, AdmitResponse, AttachmentId, Change, ChangedRuns, Chunk, ClaimRequest,
    ClaimResponse, CommitOutcome, Count, Definition, FeedCursor, FeedEntry, Filter, FrameFilter,
    FrameRow, HistoryRange, HistoryRow, InboxMessage, LeaseRow, Millis, Notification,
    NotificationQueue, QueueUsage, Rate, RunCommand, RunId, RunNumber, RunRow, RunSummaryRow,
    Statement, Store, StoreError, StoreResult, Version, WorkerId, list_notifications,
};

/// The total size at which [`Store::load_messages`] stops.
const MAX_MESSAGE_PAGE_BYTES: u64 = 16 << 20;

/// After a run's ID, the ends of the two ranges that hold its descendants' IDs. Its own archived
/// runs, which may be many, lie between the ranges.
const CHILD_ID_BOUNDS: [&str; 4] = ["~", "~~", "~\x7f", "\x7f"];

pub struct SqlStore<D> {
    database: D,
    access: Access,
}

impl<D: Database> SqlStore<D> {
    pub fn new(database: D, access: Access) -> Self {
        Self { database, access }
    }

    fn require_writable(&self) -> StoreResult<&D> {
        match self.access {
            Access::ReadOnly => Err(StoreError::ReadOnly(
                "it was opened only for reading".into(),
            )),
            Access::Create | Access::Existing => Ok(&self.database),
        }
    }

    async fn select_rows<T>(
        &self,
        sql: &str,
        params: Vec<Value>,
        decode: impl Fn(&mut Row) -> StoreResult<T>,
    ) -> StoreResult<Vec<T>> {
        let mut rows = self.database.read(sql, params).await?;
        rows.iter_mut().map(decode).collect()
    }

    /// Each live worker with the versions that it serves, in order of ID.
    async fn load_live_workers(&self) -> StoreResult<Vec<(WorkerId, Vec<Version>)>> {
        let sql = "SELECT id, serves FROM @workers WHERE expires >= $1 AND serves IS NOT NULL
                   ORDER BY id";
        let decode = |row: &mut Row| {
            let (worker_id, bytes): (WorkerId, Vec<u8>) = (row.read()?, row.read()?);
            Ok((worker_id, decode_served_versions(worker_id, &bytes)?))
        };
        self.select_rows(sql, vec![self.now().into()], decode).await
    }

    /// Collects the garbage that remains, and returns the deletion's count.
    async fn finish_deletion(&self, deletion: Deletion) -> StoreResult<u64> {
        let mut has_garbage = deletion.has_garbage;
        while has_garbage {
            has_garbage = self.database.collect_garbage().await?;
        }
        Ok(deletion.deleted_count)
    }
}

fn decode_served_versions(WorkerId(id): WorkerId, bytes: &[u8]) -> StoreResult<Vec<Version>> {
    serde_json::from_slice(bytes).map_err(|error| {
        StoreError::Corrupt(format!(
            "cannot decode the versions of worker {id}: {error}"
        ))
    })
}

#[async_trait]
impl<D: Database> Store for SqlStore<D> {
    fn now(&self) -> Millis {
        self.database.now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.database.subscribe()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.database.changes()
    }

    fn has_connection_tasks(&self) -> bool {
        D::HAS_CONNECTION_TASKS
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        let results = match self.require_writable() {
            Ok(database) => commit_changes(database, &batch).await,
            Err(error) => return vec![Err(error); batch.len()],
        };
        let written = batch.iter().zip(&results).filter(|(_, result)| {
            matches!(
                result,
                Ok(CommitOutcome::Committed) | Err(StoreError::Unavailable(_))
            )
        });
        let notifications = list_notifications(written.map(|(change, _)| &**change));
        if !notifications.is_empty() {
            self.database.publish(&notifications);
        }
        results
    }

    fn encode_command(&self, command: &RunCommand) -> StoreResult<Option<Statement>> {
        self.require_writable()?.encode_command(command)
    }

    async fn load_run(&self, run_id: &RunId) -> StoreResult<Option<RunRow>> {
        let rows = self.database.read_run_rows(Query::LoadRun, run_id.into());
        Ok(decode_runs(rows.await?)?.pop())
    }

    async fn load_numbered_run(&self, run_number: RunNumber) -> StoreResult<Option<RunRow>> {
        let rows = (self.database).read_run_rows(Query::LoadNumberedRun, run_number.into());
        Ok(decode_runs(rows.await?)?.pop())
    }

    async fn load_runs(&self, run_ids: &[RunId]) -> StoreResult<Vec<RunRow>> {
        watched_runs::load_runs(&self.database, run_ids).await
    }

    async fn list_changed_runs(&self, cursor: &str, limit: u32) -> StoreResult<ChangedRuns> {
        watched_runs::list_changed_runs(&self.database, cursor, limit).await
    }

    async fn load_revisions(
        &self,
        run_ids: &[RunId],
    ) -> StoreResult<Vec<Option<(RunNumber, u64)>>> {
        self.database.load_revisions(run_ids).await
    }

    async fn load_history(
        &self,
        run_number: RunNumber,
        range: HistoryRange,
    ) -> StoreResult<Vec<HistoryRow>> {
        self.database.load_history(run_number, range).await
    }

    async fn get_feed_end(&self) -> StoreResult<FeedCursor> {
        let sql = self.database.get_sql(Query::FeedEnd);
        let commit_seq = self.select_rows(sql, Vec::new(), Row::read).await?.pop();
        Ok(FeedCursor {
            commit_seq: commit_seq.unwrap_or(0),
            run_number: RunNumber(0),
            seq: 0,
        })
    }

    async fn load_feed(
        &self,
        after: FeedCursor,
        workflow: Option<&str>,
        limit: u32,
    ) -> StoreResult<Vec<FeedEntry>> {
        let sql = "SELECT stamp, run, seq, id, workflow,
                          CASE WHEN workflow = coalesce($4, workflow) THEN bytes END
                   FROM (SELECT page.*, (SELECT id FROM @runs WHERE number = run) AS id,
                                (SELECT workflow FROM @versions WHERE id =
                                    (SELECT version FROM @runs WHERE number = run)) AS workflow
                         FROM (SELECT * FROM @feed
                               WHERE stamp >= $1 AND (stamp, run, seq) > ($1, $2, $3)
                               ORDER BY stamp, run, seq LIMIT $5) page) named
                   ORDER BY stamp, run, seq";
        let params = vec![
            after.commit_seq.into(),
            after.run_number.into(),
            after.seq.into(),
            workflow.into(),
            limit.into(),
        ];
        let decode = |row: &mut Row| {
            Ok(FeedEntry {
                cursor: FeedCursor {
                    commit_seq: row.read()?,
                    run_number: row.read()?,
                    seq: row.read()?,
                },
                run_id: row.read()?,
                workflow: row.read()?,
                bytes: row.read()?,
            })
        };
        self.select_rows(sql, params, decode).await
    }

    async fn get_dedup_record(
        &self,
        run_number: RunNumber,
        key: &str,
    ) -> StoreResult<Option<Vec<u8>>> {
        let sql = "SELECT bytes FROM @answers WHERE run = $1 AND key = $2";
        let params = vec![run_number.into(), key.into()];
        Ok(self.select_rows(sql, params, Row::read).await?.pop())
    }

    async fn load_chunks(&self, run_number: RunNumber, group_id: u64) -> StoreResult<Vec<Chunk>> {
        let sql = "SELECT place, bytes FROM @parts WHERE run = $1 AND part_group = $2 ORDER BY 1";
        let decode = |row: &mut Row| {
            Ok(Chunk {
                group_id,
                index: row.read()?,
                bytes: row.read()?,
            })
        };
        let params = vec![run_number.into(), group_id.into()];
        self.select_rows(sql, params, decode).await
    }

    async fn load_messages(
        &self,
        run_number: RunNumber,
        limit: u32,
    ) -> StoreResult<Vec<InboxMessage>> {
        // Neither database reads a value to find its length.
        let sql = "SELECT id, (SELECT bytes FROM @letters WHERE letters.id = sized.id)
                   FROM (SELECT id, sum(size) OVER (ORDER BY id) - size AS preceding_bytes
                         FROM (SELECT id, length(bytes) AS size FROM @letters
                               WHERE run = $1 ORDER BY id LIMIT $2) page) sized
                   WHERE preceding_bytes < $3 ORDER BY id";
        let decode = |row: &mut Row| {
            Ok(InboxMessage {
                id: row.read()?,
                bytes: row.read()?,
            })
        };
        let params = vec![
            run_number.into(),
            limit.into(),
            MAX_MESSAGE_PAGE_BYTES.into(),
        ];
        self.select_rows(sql, params, decode).await
    }

    async fn load_frames(
        &self,
        root_number: RunNumber,
        start_seq: u64,
    ) -> StoreResult<Vec<FrameRow>> {
        frames::load_frames(&self.database, root_number, start_seq).await
    }

    async fn load_stream_ends(
        &self,
        root_numbers: &[RunNumber],
    ) -> StoreResult<Vec<(RunNumber, Option<u64>)>> {
        frames::load_stream_ends(&self.database, root_numbers).await
    }

    async fn delete_frames(&self, filter: &FrameFilter) -> StoreResult<()> {
        frames::delete_frames(self.require_writable()?, filter).await
    }

    async fn list_runs(&self, filter: &Filter) -> StoreResult<Vec<RunSummaryRow>> {
        // No stored name has a control character. In a filter, a newline would match across two
        // state names, and PostgreSQL would refuse a NUL.
        let mut names = filter.workflow.iter().chain(&filter.state);
        if names.any(|name| name.contains(char::is_control)) {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT * FROM @listings WHERE number IN ({}) ORDER BY number DESC LIMIT $5",
            self.database.get_sql(Query::NewestRuns)
        );
        let params = vec![
            filter.workflow.as_deref().into(),
            filter.state.as_deref().into(),
            filter.status.map(|status| status.name()).into(),
            filter.before.unwrap_or(RunNumber(u64::MAX)).into(),
            filter.limit.into(),
        ];
        self.select_rows(&sql, params, Row::read_summary).await
    }

    async fn count_runs(&self) -> StoreResult<Vec<Count>> {
        let categories = self.count_categories().await?.into_iter();
        let mut counts = Vec::from_iter(categories.map(|category| category.count));
        counts.dedup_by(|next, count| {
            let is_same = (&next.version, next.status, &next.states)
                == (&count.version, count.status, &count.states);
            count.runs += if is_same { next.runs } else { 0 };
            is_same
        });
        Ok(counts)
    }

    async fn count_categories(&self) -> StoreResult<Vec<CategoryCount>> {
        let decode = |row: &mut Row| {
            let RunCategory {
                version,
                status,
                states,
                index_keys,
            } = row.read_category()?;
            let count = Count {
                version,
                status,
                states: states.to_vec(),
                runs: row.read()?,
            };
            Ok(CategoryCount { count, index_keys })
        };
        let sql = "SELECT * FROM @run_counts";
        let mut counts = self.select_rows(sql, Vec::new(), decode).await?;
        counts.sort();
        Ok(counts)
    }

    async fn scan_runs(&self, scan: &RunScan) -> StoreResult<Vec<ScanKey>> {
        search::scan_runs(&self.database, scan).await
    }

    async fn load_search_rows(&self, run_numbers: &[RunNumber]) -> StoreResult<Vec<SearchRow>> {
        search::load_search_rows(&self.database, run_numbers).await
    }

    async fn rename_run(&self, rename: &RunRename) -> StoreResult<()> {
        let sql = "UPDATE @runs
                   SET id = CASE number WHEN $1 THEN $3 ELSE id END,
                       parent = CASE number WHEN $1 THEN parent ELSE $3 END,
                       revision = revision + CASE number WHEN $1 THEN 1 ELSE 0 END
                   WHERE (id = $2 AND owner IS NULL
                          OR id >= $4 AND id < $5 AND parent = $2
                          OR id >= $6 AND id < $7 AND parent = $2)
                     AND EXISTS (SELECT 1 FROM @runs WHERE number = $1 AND id = $2 AND owner IS NULL)";
        let mut params = vec![
            rename.number.into(),
            (&rename.old_id).into(),
            (&rename.new_id).into(),
        ];
        let bounds = CHILD_ID_BOUNDS.map(|suffix| format!("{}{suffix}", rename.old_id));
        params.extend(bounds.map(Value::Text));
        self.require_writable()?.write(sql, params).await
    }

    async fn list_definitions(&self) -> StoreResult<Vec<Definition>> {
        let sql = "SELECT workflow, graph, schema, definition FROM @versions
                   WHERE definition IS NOT NULL ORDER BY workflow, graph, schema";
        let decode = |row: &mut Row| {
            Ok(Definition {
                version: row.read_version()?,
                encoded_graph: row.read()?,
            })
        };
        self.select_rows(sql, Vec::new(), decode).await
    }

    async fn put_definition(&self, definition: &Definition) -> StoreResult<()> {
        let sql = "INSERT INTO @versions (workflow, graph, schema, definition)
                   VALUES ($1, $2, $3, $4)
                   ON CONFLICT (workflow, graph, schema) DO UPDATE SET definition = $4";
        let mut params = Vec::from(Value::from_version(&definition.version));
        params.push(definition.encoded_graph[..].into());
        self.require_writable()?.write(sql, params).await
    }

    async fn register_worker(
        &self,
        name: &str,
        lease_ttl_ms: Millis,
        versions: &[Version],
    ) -> StoreResult<WorkerId> {
        let name = name.replace(char::is_control, " ");
        let encoded_versions = serde_json::json!(versions).to_string().into();
        self.require_writable()?
            .register_worker(name, lease_ttl_ms, encoded_versions)
            .await
    }

    async fn renew_lease(&self, worker_id: WorkerId, lease_ttl_ms: Millis) -> StoreResult<bool> {
        let database = self.require_writable()?;
        database.renew_lease(worker_id, lease_ttl_ms).await
    }

    async fn list_served_versions(&self) -> StoreResult<Vec<Version>> {
        let workers = self.load_live_workers().await?.into_iter();
        let versions: BTreeSet<_> = workers.flat_map(|(_, versions)| versions).collect();
        Ok(versions.into_iter().collect())
    }

    async fn list_workers(&self, version: &Version) -> StoreResult<Vec<WorkerId>> {
        let workers = self.load_live_workers().await?.into_iter();
        Ok(workers
            .filter_map(|(worker_id, versions)| versions.contains(version).then_some(worker_id))
            .collect())
    }

    async fn list_leases(&self) -> StoreResult<Vec<LeaseRow>> {
        let sql = "SELECT id, name, expires, serves,
                          (SELECT count(*) FROM @runs WHERE owner = workers.id)
                   FROM @workers WHERE serves IS NOT NULL ORDER BY id";
        let decode = |row: &mut Row| {
            let worker_id = row.read()?;
            Ok(LeaseRow {
                worker_id,
                name: row.read()?,
                expires_at: row.read()?,
                versions: decode_served_versions(worker_id, &row.read::<Vec<u8>>()?)?,
                owned_run_count: row.read()?,
            })
        };
        self.select_rows(sql, Vec::new(), decode).await
    }

    async fn deregister_worker(&self, worker_id: WorkerId) -> StoreResult<()> {
        self.require_writable()?
            .deregister_worker(worker_id)
            .await?;
        self.database.publish(&[Notification::Unspecified]);
        Ok(())
    }

    async fn claim(&self, request: &ClaimRequest) -> StoreResult<ClaimResponse> {
        self.require_writable()?.claim(request).await
    }

    async fn admit(&self, request: &AdmitRequest) -> StoreResult<AdmitResponse> {
        self.require_writable()?.admit(request).await
    }

    async fn list_queue_usage(&self) -> StoreResult<Vec<QueueUsage>> {
        let sql = "SELECT queue, count(*), min(since), 0 FROM @waits GROUP BY queue
                   UNION ALL
                   SELECT queue, 0, NULL, CAST(sum(held) AS bigint) FROM @permits WHERE held > 0 GROUP BY queue";
        let decode = |row: &mut Row| {
            Ok(QueueUsage {
                name: row.read()?,
                waiting_count: row.read()?,
                oldest_enqueued_at: row.read()?,
                permit_count: row.read()?,
            })
        };
        self.select_rows(sql, Vec::new(), decode).await
    }

    async fn reserve_rate(&self, queue: &str, rate: Rate) -> StoreResult<Millis> {
        self.require_writable()?.reserve_rate(queue, rate).await
    }

    async fn load_attachment_chain(
        &self,
        id: AttachmentId,
        limit: u32,
    ) -> StoreResult<Vec<Vec<u8>>> {
        let sql = "WITH RECURSIVE chain (depth, parent, bytes) AS (
                       SELECT 1, parent, bytes FROM @attachments WHERE id = $1 AND $2 > 0
                       UNION ALL
                       SELECT depth + 1, older.parent, older.bytes
                       FROM chain JOIN @attachments older ON older.id = chain.parent
                       WHERE depth < $2)
                   SELECT bytes FROM chain ORDER BY depth";
        let params = vec![id.into(), limit.into()];
        self.select_rows(sql, params, Row::read).await
    }

    async fn find_attachment_ancestor(
        &self,
        id: AttachmentId,
        distance: u32,
    ) -> StoreResult<Option<AttachmentId>> {
        let sql = "WITH RECURSIVE chain (distance, id, parent) AS (
                       SELECT CAST(0 AS bigint), id, parent FROM @attachments WHERE id = $1
                       UNION ALL
                       SELECT distance + 1, older.id, older.parent
                       FROM chain JOIN @attachments older ON older.id = chain.parent
                       WHERE distance < $2)
                   SELECT id FROM chain WHERE distance = $2";
        let params = vec![id.into(), distance.into()];
        Ok(self.select_rows(sql, params, Row::read).await?.pop())
    }

    async fn filter_held_attachments(
        &self,
        run_number: RunNumber,
        ids: &[AttachmentId],
    ) -> StoreResult<Vec<AttachmentId>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let distinct_ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
        let held_ids = self
            .database
            .find_held_attachments(run_number, distinct_ids);
        let held_ids = BTreeSet::from_iter(held_ids.await?);
        Ok(Vec::from_iter(
            ids.iter().copied().filter(|id| held_ids.contains(id)),
        ))
    }

    async fn list_secrets(
        &self,
        after: Option<AttachmentId>,
        limit: u32,
    ) -> StoreResult<Vec<(AttachmentId, Vec<u8>)>> {
        let sql = "SELECT id, bytes FROM @attachments
                   WHERE kind = 2 AND length(bytes) > 0 AND id > $1 ORDER BY id LIMIT $2";
        let after = after.map_or(Value::Bytes(Vec::new()), Value::from);
        let decode = |row: &mut Row| Ok((row.read()?, row.read()?));
        self.select_rows(sql, vec![after, limit.into()], decode)
            .await
    }

    async fn list_run_secrets(&self, run_number: RunNumber) -> StoreResult<Vec<AttachmentId>> {
        let sql = self.database.get_sql(Query::RunSecrets);
        self.select_rows(sql, vec![run_number.into()], Row::read)
            .await
    }

    async fn rewrite_secrets(&self, secrets: Vec<(AttachmentId, Vec<u8>)>) -> StoreResult<()> {
        self.require_writable()?.rewrite_secrets(secrets).await
    }

    async fn delete_runs(&self, run_numbers: &[RunNumber]) -> StoreResult<u64> {
        let database = self.require_writable()?;
        let (mut remaining, mut deleted_count) = (run_numbers, 0);
        while !remaining.is_empty() {
            let (processed_count, deletion) = database.delete_runs(remaining).await?;
            remaining = &remaining[processed_count..];
            deleted_count += self.finish_deletion(deletion).await?;
        }
        Ok(deleted_count)
    }

    async fn trim_history(&self, run_number: RunNumber, before_seq: u64) -> StoreResult<u64> {
        let database = self.require_writable()?;
        let deletion = database.trim_history(run_number, before_seq).await?;
        self.finish_deletion(deletion).await
    }
}
