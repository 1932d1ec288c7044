//! The trait that the engine uses and that each database implements.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::search::{CategoryCount, RunRename, RunScan, ScanKey, SearchRow};
use super::{
    AdmitRequest, AdmitResponse, AttachmentId, Change, ChangedRuns, Chunk, ClaimRequest,
    ClaimResponse, CommitOutcome, Count, Definition, FeedCursor, FeedEntry, Filter, FrameFilter,
    FrameRow, HistoryRange, HistoryRow, InboxMessage, LeaseRow, Millis, NotificationQueue,
    QueueUsage, Rate, RunCommand, RunId, RunNumber, RunRow, RunSummaryRow, Statement, StoreResult,
    Version, WorkerId,
};

/// An open store, which any number of engines and processes can share.
///
/// Get one from [`open`](super::open), and pass it to `Engine::builder`. The trait is sealed: its
/// methods take records that are not part of the public API, and may change in any release.
///
/// ```compile_fail
/// use staterail::store::RunRow;
/// ```
///
/// A method is atomic unless it says otherwise, and its writes are durable when it returns. A read
/// sees every write that returned before it began. If a future is dropped, its transaction either
/// commits or rolls back. Any method may be called concurrently with any other.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// The store's clock, which every process shares. It does no I/O. It goes back only when the
    /// system clock is stepped back by more than 100 ms.
    fn now(&self) -> Millis;

    /// Receives the notifications of other processes' and handles' writes, soon after their commit.
    ///
    /// They are a hint on top of polling. One may be spurious, and is lost if its sender exits.
    fn subscribe(&self) -> Arc<NotificationQueue>;

    /// Notifies soon after another process or handle may have written anything, even a step that has
    /// no [`Notification`](super::Notification). The store polls for that while a receiver exists.
    fn changes(&self) -> watch::Receiver<()>;

    /// Applies each change atomically, sharing transactions between them, and returns their results
    /// in order. An error that one change causes does not fail another.
    ///
    /// No two changes of a batch may write the same run, though one may send a message to a run
    /// that another writes. After [`Unavailable`](super::StoreError::Unavailable) a change may or
    /// may not be committed. After any other error it is not.
    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>>;

    /// Whether a call reaches the database only once another task of the runtime has run.
    fn has_connection_tasks(&self) -> bool;

    /// The statement that applies `command` when an application's transaction commits. `None` if
    /// the database cannot do that. It does no I/O.
    fn encode_command(&self, command: &RunCommand) -> StoreResult<Option<Statement>>;

    /// Reads a run.
    async fn load_run(&self, run_id: &RunId) -> StoreResult<Option<RunRow>>;

    /// Reads a run by its number.
    async fn load_numbered_run(&self, run_number: RunNumber) -> StoreResult<Option<RunRow>>;

    /// Those of the runs that exist, in any order. `run_ids` has no duplicates.
    async fn load_runs(&self, run_ids: &[RunId]) -> StoreResult<Vec<RunRow>>;

    /// The runs that have gained a history entry since the call that returned `cursor`, if there
    /// are fewer than `limit` such entries. The first call passes an empty cursor.
    async fn list_changed_runs(&self, cursor: &str, limit: u32) -> StoreResult<ChangedRuns>;

    /// The number and the current revision of each run, in order, or `None` where there is no such run.
    async fn load_revisions(&self, run_ids: &[RunId])
    -> StoreResult<Vec<Option<(RunNumber, u64)>>>;

    /// Reads a range of a run's history.
    async fn load_history(
        &self,
        run_number: RunNumber,
        range: HistoryRange,
    ) -> StoreResult<Vec<HistoryRow>>;

    /// A cursor before every entry that is committed after this returns. Of the entries committed
    /// earlier, only those concurrent with a commit that is still in flight can follow it.
    async fn get_feed_end(&self) -> StoreResult<FeedCursor>;

    /// The next entries of all runs. It loads the bytes of those of `workflow`, or else of all.
    ///
    /// No entry ever appears before one that was returned. To ensure that, an entry may be delayed
    /// while a transaction that began before its own is open.
    async fn load_feed(
        &self,
        after: FeedCursor,
        workflow: Option<&str>,
        limit: u32,
    ) -> StoreResult<Vec<FeedEntry>>;

    /// The record last stored under a deduplication key.
    async fn get_dedup_record(
        &self,
        run_number: RunNumber,
        key: &str,
    ) -> StoreResult<Option<Vec<u8>>>;

    /// All the chunks in one of a run's groups, by index.
    async fn load_chunks(&self, run_number: RunNumber, group_id: u64) -> StoreResult<Vec<Chunk>>;

    /// The oldest messages that a run has not consumed: at most `limit`, and none after the one
    /// that brings their total size to 16 MiB.
    async fn load_messages(
        &self,
        run_number: RunNumber,
        limit: u32,
    ) -> StoreResult<Vec<InboxMessage>>;

    /// The next batches of a root run's stream, from `start_seq` on. It is empty only at the
    /// stream's end, and no batch ever appears before one that was returned.
    async fn load_frames(
        &self,
        root_number: RunNumber,
        start_seq: u64,
    ) -> StoreResult<Vec<FrameRow>>;

    /// Those of the root runs that exist, each with the sequence number of its stream's last batch.
    async fn load_stream_ends(
        &self,
        root_numbers: &[RunNumber],
    ) -> StoreResult<Vec<(RunNumber, Option<u64>)>>;

    /// Deletes batches of frames, in transactions of bounded size. It writes nothing if none matches.
    async fn delete_frames(&self, filter: &FrameFilter) -> StoreResult<()>;

    /// The runs that match, newest (highest number) first.
    async fn list_runs(&self, filter: &Filter) -> StoreResult<Vec<RunSummaryRow>>;

    /// Every run count above zero. The cost does not grow with the number of runs.
    async fn count_runs(&self) -> StoreResult<Vec<Count>>;

    /// Like [`count_runs`](Self::count_runs), with a count for each set of index keys.
    async fn count_categories(&self) -> StoreResult<Vec<CategoryCount>>;

    /// The first keys of a range, in the order of the scan. It returns fewer than the limit only at
    /// the end of the range.
    async fn scan_runs(&self, scan: &RunScan) -> StoreResult<Vec<ScanKey>>;

    /// Those of the runs that exist, in order of number. A run's entries may be of a later revision
    /// than the rest of its row.
    async fn load_search_rows(&self, run_numbers: &[RunNumber]) -> StoreResult<Vec<SearchRow>>;

    /// Changes a run's ID, and the parent of its children, and increments its revision. It does
    /// nothing if the run has an owner or another ID. A child's ID starts with its parent's and `~`.
    async fn rename_run(&self, rename: &RunRename) -> StoreResult<()>;

    /// Every stored graph definition, by version.
    async fn list_definitions(&self) -> StoreResult<Vec<Definition>>;

    /// Stores a graph definition, replacing any of the same version.
    async fn put_definition(&self, definition: &Definition) -> StoreResult<()>;

    /// Begins a lease for a worker that serves `versions`, under an ID that was never used before.
    /// `name` is for display, and need not be unique.
    async fn register_worker(
        &self,
        name: &str,
        lease_ttl_ms: Millis,
        versions: &[Version],
    ) -> StoreResult<WorkerId>;

    /// Extends a lease to `lease_ttl_ms` from now, even an overdue one. Returns false if the lease
    /// has been ended.
    async fn renew_lease(&self, worker_id: WorkerId, lease_ttl_ms: Millis) -> StoreResult<bool>;

    /// The versions that live workers serve, in order. A worker is live while its lease is neither
    /// ended nor overdue.
    async fn list_served_versions(&self) -> StoreResult<Vec<Version>>;

    /// The live workers that serve `version`, in order of ID.
    async fn list_workers(&self, version: &Version) -> StoreResult<Vec<WorkerId>>;

    /// Every lease that has not been ended, even an overdue one, in order of ID.
    async fn list_leases(&self) -> StoreResult<Vec<LeaseRow>>;

    /// Ends a lease, if it is not ended yet. The worker's queue permits are freed, and each run
    /// that it owns is released: it loses its owner, becomes due now and gets its next revision.
    async fn deregister_worker(&self, worker_id: WorkerId) -> StoreResult<()>;

    /// Claims runs that are due, as [`ClaimRequest`] describes. It writes nothing when idle.
    async fn claim(&self, request: &ClaimRequest) -> StoreResult<ClaimResponse>;

    /// Claims runs that wait in a queue, as [`AdmitRequest`] describes. It writes nothing when idle.
    async fn admit(&self, request: &AdmitRequest) -> StoreResult<AdmitResponse>;

    /// The entries and the permits of every queue, in any order. It reads every entry.
    async fn list_queue_usage(&self) -> StoreResult<Vec<QueueUsage>>;

    /// Takes the next free rate slot of a queue or a partition, from the bucket that [`admit`](Self::admit) uses,
    /// and returns the milliseconds until that slot begins.
    async fn reserve_rate(&self, queue: &str, rate: Rate) -> StoreResult<Millis>;

    /// The bytes of an attachment, then of its parent, and so on, at most `limit` of them. Empty
    /// if there is no such attachment.
    async fn load_attachment_chain(
        &self,
        id: AttachmentId,
        limit: u32,
    ) -> StoreResult<Vec<Vec<u8>>>;

    /// The attachment that is `distance` parents before `id`, if there is one.
    async fn find_attachment_ancestor(
        &self,
        id: AttachmentId,
        distance: u32,
    ) -> StoreResult<Option<AttachmentId>>;

    /// Those of `ids` that a run holds, directly or through other attachments (a log entry holds
    /// its ancestors), in the order given. The cost does not depend on other runs' data.
    async fn filter_held_attachments(
        &self,
        run_number: RunNumber,
        ids: &[AttachmentId],
    ) -> StoreResult<Vec<AttachmentId>>;

    /// The secrets that are not erased and whose ID is above `after`, in order of ID.
    async fn list_secrets(
        &self,
        after: Option<AttachmentId>,
        limit: u32,
    ) -> StoreResult<Vec<(AttachmentId, Vec<u8>)>>;

    /// The secrets that a run holds, directly or through other attachments, and that are not
    /// erased, in order of ID.
    async fn list_run_secrets(&self, run_number: RunNumber) -> StoreResult<Vec<AttachmentId>>;

    /// Replaces the bytes of secrets, and overwrites the old ones as far as the database allows.
    /// Empty bytes erase a secret permanently.
    async fn rewrite_secrets(&self, secrets: Vec<(AttachmentId, Vec<u8>)>) -> StoreResult<()>;

    /// Deletes runs with all their data, except attachments that others hold too, and returns how
    /// many it deleted. It skips a run that is live, owned or due, or whose parent is live.
    ///
    /// The remaining children of a deleted run get the parent `ID~~NUMBER`, so that a later run
    /// with its ID does not inherit them.
    ///
    /// Each run disappears atomically. Its data is deleted in transactions of bounded size, and if
    /// those are interrupted, the next deletion or trim completes them.
    async fn delete_runs(&self, run_numbers: &[RunNumber]) -> StoreResult<u64>;

    /// Deletes the entries of a run's history below `before_seq`, but never the last, and returns
    /// how many it deleted. The run's revision, deduplication records and attachments are unchanged.
    ///
    /// The entries disappear atomically, and are deleted as by [`delete_runs`](Self::delete_runs).
    async fn trim_history(&self, run_number: RunNumber, before_seq: u64) -> StoreResult<u64>;
}
