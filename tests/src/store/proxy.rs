//! Intercepting the calls between an engine and its store.

use std::sync::Arc;

use async_trait::async_trait;
use staterail::store::internal::*;
use staterail::store::*;
use tokio::sync::watch;

/// Sees every call to a store. A method named as one of [`Store`] overrides it.
#[allow(missing_docs)]
pub trait Proxy: Send + Sync + Sized + 'static {
    fn inner(&self) -> &dyn Store;

    /// Makes, or does not make, any call that the proxy has no method for.
    fn around<T: Send>(
        &self,
        call: impl Future<Output = T> + Send,
    ) -> impl Future<Output = T> + Send;

    /// Like [`around`](Self::around), for a proxy that distinguishes calls or fails them. It does not
    /// see commits.
    fn intercept<T: Send>(
        &self,
        _method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> impl Future<Output = StoreResult<T>> + Send {
        self.around(call)
    }

    fn now(&self) -> Millis {
        self.inner().now()
    }

    fn subscribe(&self) -> Arc<NotificationQueue> {
        self.inner().subscribe()
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.inner().changes()
    }

    fn commit(
        &self,
        batch: Vec<Arc<Change>>,
    ) -> impl Future<Output = Vec<StoreResult<CommitOutcome>>> + Send {
        self.around(self.inner().commit(batch))
    }

    /// The store as seen through the proxy.
    fn store(self: &Arc<Self>) -> Arc<dyn Store> {
        Arc::new(Proxied(self.clone()))
    }
}

struct Proxied<P>(Arc<P>);

macro_rules! forward_methods {
    ($($method:ident($($name:ident: $type:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        impl<P: Proxy> Store for Proxied<P> {
            fn now(&self) -> Millis {
                self.0.now()
            }

            fn subscribe(&self) -> Arc<NotificationQueue> {
                self.0.subscribe()
            }

            fn has_connection_tasks(&self) -> bool {
                self.0.inner().has_connection_tasks()
            }

            fn changes(&self) -> watch::Receiver<()> {
                self.0.changes()
            }

            async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
                self.0.commit(batch).await
            }

            fn encode_command(&self, command: &RunCommand) -> StoreResult<Option<Statement>> {
                self.0.inner().encode_command(command)
            }

            $(async fn $method(&self, $($name: $type),*) -> StoreResult<$output> {
                self.0.intercept(stringify!($method), self.0.inner().$method($($name),*)).await
            })*
        }
    };
}

forward_methods! {
    load_run(id: &RunId) -> Option<RunRow>;
    load_numbered_run(run_number: RunNumber) -> Option<RunRow>;
    load_runs(ids: &[RunId]) -> Vec<RunRow>;
    list_changed_runs(cursor: &str, limit: u32) -> ChangedRuns;
    load_revisions(ids: &[RunId]) -> Vec<Option<(RunNumber, u64)>>;
    load_history(run_number: RunNumber, range: HistoryRange) -> Vec<HistoryRow>;
    get_feed_end() -> FeedCursor;
    load_feed(after: FeedCursor, workflow: Option<&str>, limit: u32) -> Vec<FeedEntry>;
    get_dedup_record(run_number: RunNumber, key: &str) -> Option<Vec<u8>>;
    load_chunks(run_number: RunNumber, group: u64) -> Vec<Chunk>;
    load_messages(run_number: RunNumber, limit: u32) -> Vec<InboxMessage>;
    load_frames(root_number: RunNumber, start_seq: u64) -> Vec<FrameRow>;
    load_stream_ends(root_numbers: &[RunNumber]) -> Vec<(RunNumber, Option<u64>)>;
    delete_frames(filter: &FrameFilter) -> ();
    list_runs(filter: &Filter) -> Vec<RunSummaryRow>;
    count_runs() -> Vec<Count>;
    count_categories() -> Vec<CategoryCount>;
    scan_runs(scan: &RunScan) -> Vec<ScanKey>;
    load_search_rows(run_numbers: &[RunNumber]) -> Vec<SearchRow>;
    rename_run(rename: &RunRename) -> ();
    list_definitions() -> Vec<Definition>;
    put_definition(definition: &Definition) -> ();
    register_worker(name: &str, lease_ttl_ms: Millis, versions: &[Version]) -> WorkerId;
    renew_lease(worker: WorkerId, lease_ttl_ms: Millis) -> bool;
    list_served_versions() -> Vec<Version>;
    deregister_worker(worker: WorkerId) -> ();
    claim(claim: &ClaimRequest) -> ClaimResponse;
    admit(admit: &AdmitRequest) -> AdmitResponse;
    list_workers(version: &Version) -> Vec<WorkerId>;
    list_leases() -> Vec<LeaseRow>;
    find_attachment_ancestor(id: AttachmentId, distance: u32) -> Option<AttachmentId>;
    list_queue_usage() -> Vec<QueueUsage>;
    reserve_rate(queue: &str, rate: Rate) -> Millis;
    filter_held_attachments(run_number: RunNumber, ids: &[AttachmentId]) -> Vec<AttachmentId>;
    load_attachment_chain(id: AttachmentId, limit: u32) -> Vec<Vec<u8>>;
    list_secrets(after: Option<AttachmentId>, limit: u32) -> Vec<(AttachmentId, Vec<u8>)>;
    list_run_secrets(run_number: RunNumber) -> Vec<AttachmentId>;
    rewrite_secrets(secrets: Vec<(AttachmentId, Vec<u8>)>) -> ();
    delete_runs(runs: &[RunNumber]) -> u64;
    trim_history(run_number: RunNumber, before: u64) -> u64;
}
