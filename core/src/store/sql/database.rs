//! The operations that each database implements in its own way.

use std::sync::Arc;

use tokio::sync::watch;

use super::row::{Row, Value};
use crate::store::{
    AdmitRequest, AdmitResponse, AttachmentId, Change, ClaimRequest, ClaimResponse, CommitOutcome,
    HistoryRange, HistoryRow, Millis, Notification, NotificationQueue, Rate, RunCommand, RunId,
    RunNumber, Statement, StoreResult, WorkerId,
};

/// About how much one transaction deletes. SQLite writes every page that it frees to its
/// write-ahead log, so a deletion needs as much free disk space as it deletes.
pub const MAX_DELETION_BYTES: u64 = 4 << 20;

/// How long a queue reserves permits for a worker that does not request them.
pub const RESERVATION_TTL_MS: Millis = 1_000;

/// The most turns that subqueues take in one admission, and the most subqueues that it wakes.
pub const MAX_TURN_COUNT: u32 = 512;

/// A query whose text differs between databases.
#[derive(Clone, Copy)]
pub enum Query {
    /// The numbers of the newest `$5` runs below `$4` whose workflow, state and status are `$1`,
    /// `$2` and `$3`, where null matches any. It may return more.
    NewestRuns,
    /// The `run_rows` of the run with the ID `$1`.
    LoadRun,
    /// The same for the number `$1`.
    LoadNumberedRun,
    /// The same for each ID in the JSON array `$1`.
    LoadRuns,
    /// A new cursor, and then the run's ID for each of at most `$2` history entries after the cursor
    /// `$1`, which may be empty. No row if the store has no cursors.
    ChangedRuns,
    /// The IDs of the secrets that the run numbered `$1` holds.
    RunSecrets,
    /// The `commit_seq` of a cursor at the end of the feed.
    FeedEnd,
    /// A null and the number of each run, from the number `$7`, at most `$8`. `search.rs` supplies
    /// `$1` to `$6`, which select classes, and replaces the words in braces.
    ScanNumbers,
    /// Likewise the rows of `state_times`, from the time `$7` and the number `$8`, at most `$9`.
    ScanStateTimes,
    /// Follows an integer, and is true if the JSON array `$1` contains it.
    IsInList,
    /// The numbers of the runs that directly hold the attachment with the ID `$1`.
    AttachmentHolders,
    /// One row if the table `frames` exists.
    FramesTable,
}

/// The result of one transaction that deletes runs or history entries.
pub struct Deletion {
    /// How many runs or entries are no longer visible.
    pub deleted_count: u64,
    /// Whether rows remain for [`Database::collect_garbage`].
    pub has_garbage: bool,
}

/// A method that shares its name with one of [`Store`](crate::store::Store) has that one's contract.
pub trait Database: Send + Sync + 'static {
    /// Whether one change can make its whole transaction time out. If not, a batch that timed out
    /// is not split to find that change.
    const HAS_STATEMENT_TIMEOUTS: bool;
    /// Whether a call reaches the database only once another task of the runtime has run.
    const HAS_CONNECTION_TASKS: bool;

    fn now(&self) -> Millis;
    fn subscribe(&self) -> Arc<NotificationQueue>;
    fn changes(&self) -> watch::Receiver<()>;
    /// Sends `notifications` to the subscribers of other handles, without waiting.
    fn publish(&self, notifications: &[Notification]);

    /// The text of a query, written as for `read`.
    fn get_sql(&self, query: Query) -> &'static str;
    /// Runs one query, in which `$1` is a parameter and `@` prefixes each table, view and function.
    fn read(&self, sql: &str, params: Vec<Value>) -> impl StoreFuture<Vec<Row>>;
    /// Runs one of the queries that load runs, which are frequent enough to keep prepared.
    fn read_run_rows(&self, query: Query, param: Value) -> impl StoreFuture<Vec<Row>> {
        self.read(self.get_sql(query), vec![param])
    }
    /// Runs one statement, written as for `read`.
    fn write(&self, sql: &str, params: Vec<Value>) -> impl StoreFuture<()>;
    /// Applies the changes whose guards pass, in one transaction.
    fn commit_batch(&self, batch: &[Arc<Change>]) -> impl StoreFuture<Vec<CommitOutcome>>;

    fn encode_command(&self, _: &RunCommand) -> StoreResult<Option<Statement>> {
        Ok(None)
    }

    fn load_revisions(&self, run_ids: &[RunId]) -> impl StoreFuture<Vec<Option<(RunNumber, u64)>>>;
    fn load_history(
        &self,
        run_number: RunNumber,
        range: HistoryRange,
    ) -> impl StoreFuture<Vec<HistoryRow>>;
    /// Those of `ids` that the run holds, in any order. `ids` has no duplicates.
    fn find_held_attachments(
        &self,
        run_number: RunNumber,
        ids: Vec<AttachmentId>,
    ) -> impl StoreFuture<Vec<AttachmentId>>;

    fn register_worker(
        &self,
        name: String,
        lease_ttl_ms: Millis,
        encoded_versions: Vec<u8>,
    ) -> impl StoreFuture<WorkerId>;
    fn renew_lease(&self, worker_id: WorkerId, lease_ttl_ms: Millis) -> impl StoreFuture<bool>;
    fn deregister_worker(&self, worker_id: WorkerId) -> impl StoreFuture<()>;
    fn claim(&self, request: &ClaimRequest) -> impl StoreFuture<ClaimResponse>;
    fn admit(&self, request: &AdmitRequest) -> impl StoreFuture<AdmitResponse>;
    fn reserve_rate(&self, queue: &str, rate: Rate) -> impl StoreFuture<Millis>;

    fn rewrite_secrets(&self, secrets: Vec<(AttachmentId, Vec<u8>)>) -> impl StoreFuture<()>;
    /// Processes a prefix of `run_numbers` in one transaction, and returns its length, at least one.
    fn delete_runs(&self, run_numbers: &[RunNumber]) -> impl StoreFuture<(usize, Deletion)>;
    fn trim_history(&self, run_number: RunNumber, before_seq: u64) -> impl StoreFuture<Deletion>;
    /// Deletes up to [`MAX_DELETION_BYTES`] of the rows that deletions made unreachable, in one
    /// transaction. Returns whether any remain.
    fn collect_garbage(&self) -> impl StoreFuture<bool>;
}

/// The future of a store operation.
pub trait StoreFuture<T>: Future<Output = StoreResult<T>> + Send {}

impl<T, F: Future<Output = StoreResult<T>> + Send> StoreFuture<T> for F {}
