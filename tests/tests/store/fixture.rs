//! Fresh stores, and builders of the records that the tests commit.

use std::sync::Arc;
use std::time::Duration;

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store::{self as fresh, Paused, TestStore};
use staterail_tests::wait_until;

pub const HOUR: Millis = 3_600_000;

/// A fresh store, with one handle open.
pub struct StoreFixture {
    pub store: Arc<dyn Store>,
    backend: Backend,
}

enum Backend {
    Memory(Memory),
    Paused(Paused),
    Url(TestStore),
}

impl StoreFixture {
    pub async fn memory() -> Self {
        let memory = Memory::new().unwrap();
        Self {
            store: memory.connect(),
            backend: Backend::Memory(memory),
        }
    }

    pub async fn sqlite() -> Self {
        Self::open(fresh::sqlite()).await
    }

    pub async fn postgres() -> Self {
        Self::open(fresh::postgres()).await
    }

    pub async fn pgbouncer() -> Self {
        Self::open(fresh::pgbouncer()).await
    }

    pub fn paused(paused: Paused) -> Self {
        Self {
            store: paused.connect(),
            backend: Backend::Paused(paused),
        }
    }

    /// Steps the clock of a paused store, as a correction of the system clock does.
    pub fn step_clock(&self, offset_ms: i64) {
        let Backend::Paused(paused) = &self.backend else {
            panic!("this store's clock is not paused")
        };
        paused.step_clock(offset_ms);
    }

    pub async fn open(test_store: TestStore) -> Self {
        Self {
            store: open(test_store.url(), Access::Create).await.unwrap(),
            backend: Backend::Url(test_store),
        }
    }

    pub fn test_store(&self) -> &TestStore {
        let Backend::Url(test_store) = &self.backend else {
            panic!("this store has no URL")
        };
        test_store
    }

    /// A second handle, as another process would have.
    pub async fn open_handle(&self) -> Arc<dyn Store> {
        match &self.backend {
            Backend::Memory(memory) => memory.connect(),
            Backend::Paused(paused) => paused.connect(),
            Backend::Url(test_store) => open(test_store.url(), Access::Existing).await.unwrap(),
        }
    }

    pub async fn get_run(&self, number: u64) -> RunRow {
        self.load_run(&format_run_id(number))
            .await
            .unwrap()
            .expect("the run exists")
    }

    pub async fn commit_change(&self, change: Change) -> StoreResult<CommitOutcome> {
        self.commit(vec![change.into()]).await.remove(0)
    }

    pub async fn commit_writes(&self, writes: impl IntoIterator<Item = RunWrite>) {
        assert_eq!(
            self.commit_change(build_change(writes)).await,
            Ok(CommitOutcome::Committed)
        );
    }

    /// Commits the next revision of a run, as `edit` leaves it.
    pub async fn update_run(&self, number: u64, edit: impl FnOnce(&mut RunWrite)) {
        self.commit_writes([modify(build_update(&self.get_run(number).await), edit)])
            .await;
    }

    pub async fn register_live_worker(&self) -> WorkerId {
        self.register_worker("worker", HOUR, &[]).await.unwrap()
    }

    /// A worker whose lease is overdue, but not yet ended.
    pub async fn register_overdue_worker(&self) -> WorkerId {
        let worker = self.register_worker("worker", 0, &[]).await.unwrap();
        tokio::time::sleep(Duration::from_millis(3)).await;
        worker
    }

    pub async fn claim_numbers(&self, worker: WorkerId, limit: u32) -> Vec<u64> {
        let mut claimed_numbers = get_numbers(
            &self
                .claim(&build_claim_request(worker, limit))
                .await
                .unwrap()
                .runs,
        );
        claimed_numbers.sort_unstable();
        claimed_numbers
    }

    pub async fn load_seqs(&self, run: u64, from: u64, order: Direction, limit: u32) -> Vec<u64> {
        let entries = self
            .load_history(
                RunNumber(run),
                HistoryRange {
                    start_seq: from,
                    direction: order,
                    limit,
                },
            )
            .await
            .unwrap();
        entries
            .iter()
            .for_each(|read| assert_eq!(*read, build_entry(run, read.seq)));
        entries.iter().map(|entry| entry.seq).collect()
    }
}

impl std::ops::Deref for StoreFixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

/// The result of a commit that succeeds.
pub const COMMITTED: StoreResult<CommitOutcome> = Ok(CommitOutcome::Committed);

pub async fn sleep_ms(duration_ms: Millis) {
    tokio::time::sleep(Duration::from_millis(duration_ms)).await;
}

pub fn modify<T>(mut value: T, edit: impl FnOnce(&mut T)) -> T {
    edit(&mut value);
    value
}

pub fn format_run_id(number: u64) -> RunId {
    format!("run-{number}").into()
}

pub fn build_version(graph: u32) -> Version {
    Version {
        workflow: "order".into(),
        graph,
        schema: 1,
    }
}

pub fn build_entry(run: u64, seq: u64) -> HistoryRow {
    HistoryRow {
        seq,
        bytes: format!("{run}\0{seq}").into(),
    }
}

pub fn get_numbers(runs: &[RunRow]) -> Vec<u64> {
    runs.iter().map(|run| run.number.0).collect()
}

/// The first write of a run that waits.
pub fn build_creation(number: u64) -> RunWrite {
    RunWrite {
        id: format_run_id(number),
        number: RunNumber(number),
        parent_id: None,
        expected_revision: 0,
        previous_metadata: None,
        metadata: RunMetadata {
            version: build_version(1),
            status: Status::Waiting,
            states: ["Open".into()].into(),
            index_keys: Arc::default(),
            owner: None,
            due_at: None,
            queue_waits: Vec::new(),
        },
        timestamp: 1,
        checkpoint: b"first".into(),
        history: vec![build_entry(number, 0)],
        dedup_records: Vec::new(),
        chunks: Vec::new(),
        deleted_chunk_groups: Vec::new(),
        consumed_message_ids: Vec::new(),
        attachments: Attachments::default(),
        search: SearchUpdate::default(),
    }
}

/// The write that follows a row. It appends nothing.
pub fn build_update(row: &RunRow) -> RunWrite {
    RunWrite {
        id: row.id.clone(),
        expected_revision: row.revision,
        previous_metadata: Some(row.metadata.clone()),
        metadata: row.metadata.clone(),
        timestamp: row.updated_at + 1,
        checkpoint: format!("after {}", row.revision).into(),
        history: Vec::new(),
        ..build_creation(row.number.0)
    }
}

pub fn build_change(writes: impl IntoIterator<Item = RunWrite>) -> Change {
    Change {
        runs: writes.into_iter().collect(),
        ..Change::default()
    }
}

pub fn build_message(to: u64, text: &str) -> Change {
    Change {
        messages: vec![OutgoingMessage {
            receiver_id: format_run_id(to),
            bytes: text.into(),
            reaches_ended_run: false,
        }],
        ..Change::default()
    }
}

pub fn build_claim_request(worker: WorkerId, limit: u32) -> ClaimRequest {
    ClaimRequest {
        worker_id: worker,
        versions: [build_version(1), build_version(2)].into(),
        limit,
        claim_ttl_ms: HOUR,
        overdue_before: Millis::MAX,
        connected_ms: Millis::MAX,
    }
}

pub fn build_attachment(byte: u8, kind: AttachmentKind) -> Attachment {
    let (id, bytes) = (AttachmentId([byte; 32]), [byte].into());
    Attachment {
        id,
        kind,
        parent: None,
        referenced_ids: Vec::new(),
        bytes,
    }
}

pub async fn expect_open_error(url: &str, access: Access) -> StoreError {
    open(url, access).await.err().expect("it is refused")
}

/// Runs `sql` in a PostgreSQL store's schema, on a connection that stays open until it is dropped.
pub async fn start_session(test_store: &TestStore, sql: &str) -> tokio_postgres::Client {
    let (server_url, schema) = test_store.server_and_schema();
    let connect = tokio_postgres::connect(server_url, tokio_postgres::NoTls);
    let (client, connection) = connect.await.unwrap();
    tokio::spawn(connection);
    let set_search_path = format!("SET search_path = \"{schema}\"");
    client.batch_execute(&set_search_path).await.unwrap();
    client.batch_execute(sql).await.unwrap();
    client
}

/// The processes that wait for a lock on a table of the current schema.
pub const LOCK_WAITERS: &str = "pg_locks JOIN pg_class ON oid = relation
    WHERE NOT granted AND relnamespace = quote_ident(current_schema)::regnamespace";

pub async fn wait_for_lock_waiter(test_store: &TestStore) {
    let sql = format!("SELECT count(*) > 0 FROM {LOCK_WAITERS}");
    wait_until("the query to return true", async || {
        test_store.psql(&sql) == "t"
    })
    .await;
}
