//! Tests that need the connection itself: the work that SQLite does, and a full disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::database::Sqlite;
use super::executor::{Executor, Job};
use super::session::{Session, TransactionMode};
use super::threads::ThreadExecutor;
use crate::store::sql::{Database, SqlStore};
use crate::store::*;

/// A store in a file, whose connections a test can reach.
struct Fixture {
    store: Arc<dyn Store>,
    database: Sqlite,
    directory: tempfile::TempDir,
}

impl Executor for Arc<ThreadExecutor> {
    fn now(&self) -> Millis {
        ThreadExecutor::now(self)
    }

    fn subscribe(&self) -> Arc<crate::store::NotificationQueue> {
        ThreadExecutor::subscribe(self)
    }

    fn publish(&self, notifications: &[crate::store::Notification]) {
        ThreadExecutor::publish(self, notifications);
    }

    fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        ThreadExecutor::changes(self)
    }

    fn submit(&self, mode: TransactionMode, job: Job) {
        ThreadExecutor::submit(self, mode, job);
    }
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("runs.db");
        let executor =
            Arc::new(ThreadExecutor::start(path.to_str().unwrap(), Access::Create).unwrap());
        let store = Arc::new(SqlStore::new(Sqlite::new(executor.clone()), Access::Create));
        Self {
            store,
            database: Sqlite::new(executor),
            directory,
        }
    }

    /// The first row of a statement's result, from the writer's connection.
    async fn query_row(&self, sql: impl Into<String>) -> Vec<u64> {
        let sql = sql.into();
        let rows = self
            .database
            .run_job(TransactionMode::Write, move |session| {
                session.query_rows(&sql, [])
            })
            .await;
        let Some(mut row) = rows.unwrap().pop() else {
            return Vec::new();
        };
        std::iter::from_fn(|| row.read().ok()).collect()
    }

    async fn commit(
        &self,
        writes: impl Iterator<Item = RunWrite>,
    ) -> Vec<StoreResult<CommitOutcome>> {
        let change = |write| {
            Arc::new(Change {
                runs: vec![write],
                ..Change::default()
            })
        };
        self.store.commit(writes.map(change).collect()).await
    }

    async fn expect_committed(&self, writes: impl Iterator<Item = RunWrite>) {
        assert!(
            self.commit(writes)
                .await
                .iter()
                .all(|outcome| *outcome == Ok(CommitOutcome::Committed))
        );
    }

    /// How many instructions SQLite executes for an operation.
    async fn count_instructions<T>(&self, work: impl Future<Output = StoreResult<T>>) -> u64 {
        let count = Arc::new(AtomicU64::new(0));
        for mode in [TransactionMode::Read, TransactionMode::Write] {
            let count = count.clone();
            let tick = move || count.fetch_add(1, Relaxed) == u64::MAX;
            let install =
                |session: &mut Session| Ok(session.connection.progress_handler(1, Some(tick))?);
            self.database.run_job(mode, install).await.unwrap();
        }
        work.await.unwrap();
        count.load(Relaxed)
    }
}

fn build_version() -> Version {
    Version {
        workflow: "steps".into(),
        graph: 1,
        schema: 1,
    }
}

/// Step `seq` of a run that has a state for each step, with 216 bytes of data.
fn build_step(run: u64, seq: u64, owner: Option<WorkerId>) -> RunWrite {
    let build_metadata = |seq: u64| RunMetadata {
        version: build_version(),
        status: Status::Running,
        states: [format!("Step{seq}").into()].into(),
        index_keys: Arc::default(),
        owner,
        due_at: None,
        queue_waits: Vec::new(),
    };
    RunWrite {
        id: format!("run-{run}").into(),
        number: RunNumber((1 << 62) + run),
        parent_id: None,
        expected_revision: seq,
        previous_metadata: seq.checked_sub(1).map(build_metadata),
        metadata: build_metadata(seq),
        timestamp: 1 << 40,
        checkpoint: vec![seq as u8; 216],
        history: vec![HistoryRow {
            seq,
            bytes: vec![0; 216],
        }],
        dedup_records: Vec::new(),
        chunks: Vec::new(),
        deleted_chunk_groups: Vec::new(),
        consumed_message_ids: Vec::new(),
        attachments: Attachments::default(),
        search: SearchUpdate::default(),
    }
}

#[tokio::test]
async fn step_writes_little_more_than_its_payload() {
    let fixture = Fixture::new();
    let owner = Some(WorkerId(1));
    let empty = fixture.query_row("PRAGMA page_count").await[0];
    for seq in 0..10 {
        fixture
            .expect_committed((0..200).map(|run| build_step(run, seq, owner)))
            .await;
    }
    let bytes_per_step = (fixture.query_row("PRAGMA page_count").await[0] - empty) * 4096 / 2000;
    assert!(bytes_per_step < 280, "{bytes_per_step}");

    // Back to a state that has been seen, as in nearly every step.
    let build_repeat_step = |run, seq| RunWrite {
        metadata: build_step(run, 1, owner).metadata,
        ..build_step(run, seq, owner)
    };
    for (runs, seqs, max_page_count) in [(200, 10..11, 32), (1, 11..61, 110)] {
        fixture.query_row("PRAGMA wal_checkpoint(TRUNCATE)").await;
        for seq in seqs {
            fixture
                .expect_committed((0..runs).map(|run| build_repeat_step(run, seq)))
                .await;
        }
        let pages = fixture.query_row("PRAGMA wal_checkpoint").await[1];
        assert!(pages <= max_page_count, "{runs} runs wrote {pages} pages");
    }
}

#[tokio::test]
async fn admission_does_not_grow_with_the_backlog_or_the_partitions() {
    let mut costs = Vec::new();
    for size in [400, 8000] {
        let fixture = Fixture::new();
        let worker_id = fixture
            .store
            .register_worker("worker", 1 << 40, &[])
            .await
            .unwrap();
        // One partition has half of the runs, and each other has one.
        let build_waiter = |run: u64| {
            let key = (run % 2 * run).to_string();
            let subqueue = Subqueue {
                queue: "render",
                partition: Some(&key),
                priority: 0,
            };
            let mut write = build_step(run, 0, None);
            write.metadata.queue_waits.push(QueueWait {
                queue: subqueue.format_name(),
                enqueued_at: run,
                permits_requested: 1,
            });
            write
        };
        fixture.expect_committed((0..size).map(build_waiter)).await;
        let partition_limits = QueueLimits {
            concurrency: Some(1),
            rate: Some(Rate {
                permits: 1,
                period_ms: 1 << 30,
            }),
        };
        let mut request = AdmitRequest {
            worker_id,
            versions: [build_version()].into(),
            queue: "render".into(),
            limits: QueueLimits::default(),
            permits_held: 0,
            fairness: Fairness {
                partition_limits,
                ..Fairness::default()
            },
            direct_requests: Vec::new(),
            max_waiting_count: 100,
            limit: size as u32 / 80,
            claim_ttl_ms: 1 << 40,
        };
        // This leaves half of the partitions waiting for their rate.
        for _ in 0..20 {
            fixture.store.admit(&request).await.unwrap();
        }
        request.limit = 10;
        fixture.store.admit(&request).await.unwrap();
        let admit = async {
            let response = fixture.store.admit(&request).await?;
            assert_eq!(response.runs.len(), 10);
            Ok(())
        };
        costs.push(fixture.count_instructions(admit).await);
    }
    assert!(costs[1] < costs[0] + costs[0] / 10, "{costs:?}");
}

#[tokio::test]
async fn work_does_not_grow_with_the_tables() {
    let mut costs = Vec::new();
    for size in [200, 10_000] {
        let fixture = Fixture::new();
        let (store, worker) = (
            &fixture.store,
            fixture
                .store
                .register_worker("worker", 1 << 40, &[])
                .await
                .unwrap(),
        );
        let run = |run| {
            let mut write = build_step(run, 0, None);
            write.metadata.status = [Status::Done, Status::Waiting][run as usize % 2];
            write.metadata.due_at = [None, Some(run), None, Some(1 << 62)][run as usize % 4];
            let mut id = AttachmentId([0; 32]);
            id.0[..8].copy_from_slice(&run.to_be_bytes());
            write.attachments.new.push(Attachment {
                id,
                kind: AttachmentKind::Blob,
                parent: None,
                referenced_ids: Vec::new(),
                bytes: [].into(),
            });
            if run == 0 {
                write.history = (0..size)
                    .map(|seq| HistoryRow {
                        seq,
                        bytes: Vec::new(),
                    })
                    .collect();
            }
            write
        };
        fixture.expect_committed((0..size).map(run)).await;

        let claim = ClaimRequest {
            worker_id: worker,
            versions: [build_version()].into(),
            limit: 20,
            claim_ttl_ms: 1 << 40,
            overdue_before: u64::MAX,
            connected_ms: u64::MAX,
        };
        let all = Filter {
            limit: 20,
            ..Filter::default()
        };
        let old = Filter {
            before: Some(run(90).number),
            state: Some("Step0".into()),
            ..all.clone()
        };
        let none = Filter {
            status: Some(Status::Parked),
            ..all.clone()
        };
        let page = HistoryRange {
            start_seq: 50,
            direction: Direction::Forward,
            limit: 20,
        };
        let foreign_ids = [run(5).attachments.new[0].id];
        costs.push([
            fixture
                .count_instructions(store.filter_held_attachments(run(0).number, &foreign_ids))
                .await,
            fixture.count_instructions(store.claim(&claim)).await,
            fixture.count_instructions(store.list_runs(&all)).await,
            fixture.count_instructions(store.list_runs(&old)).await,
            fixture.count_instructions(store.list_runs(&none)).await,
            fixture.count_instructions(store.count_runs()).await,
            fixture
                .count_instructions(store.load_history(run(0).number, page))
                .await,
            fixture.count_instructions(store.load_run(&run(0).id)).await,
            fixture
                .count_instructions(store.delete_runs(&[run(2).number]))
                .await,
            fixture
                .count_instructions(store.deregister_worker(worker))
                .await,
        ]);
    }
    let is_constant = |(small, large): (&u64, &u64)| *small > 0 && *large < small + small / 4 + 50;
    assert!(costs[0].iter().zip(&costs[1]).all(is_constant), "{costs:?}");
}

#[tokio::test]
async fn scans_do_not_grow_with_the_tables() {
    let mut costs = Vec::new();
    for size in [200, 10_000] {
        let fixture = Fixture::new();
        let store = &fixture.store;
        let build_run = |run| {
            let mut write = build_step(run, 0, None);
            write.metadata.status = [Status::Done, Status::Waiting][run as usize % 2];
            write.metadata.index_keys = ["size integer 1".into()].into();
            write.search.index_entries = vec![(IndexId(1), Some(vec![7]))];
            write
        };
        fixture.expect_committed((0..size).map(build_run)).await;

        // Each scan starts in the middle of runs that have the same value.
        let (middle, all) = (build_run(size / 2), CategoryFilter::default());
        let uncovered = CategoryFilter {
            index_keys: Some(IndexKeyFilter::Lacks("size integer 1".into())),
            ..all.clone()
        };
        let build_key = |value: &[u8], number| ScanKey {
            value: value.into(),
            number,
        };
        let time = middle.timestamp.to_be_bytes();
        let mut cost = Vec::new();
        for (source, value, end_value, is_reversible) in [
            (ScanSource::Numbers(all.clone()), &[][..], &[][..], true),
            (ScanSource::Numbers(uncovered), &[], &[], true),
            (ScanSource::Index(IndexId(1)), &[7], &[7], true),
            (ScanSource::StateTimes(all), &time, &time, false),
            (ScanSource::Ids, middle.id.as_bytes(), b"s", false),
        ] {
            let mut scan = RunScan {
                source,
                range: build_key(value, middle.number.0)..build_key(end_value, u64::MAX),
                direction: Direction::Forward,
                limit: 20,
            };
            cost.push(fixture.count_instructions(store.scan_runs(&scan)).await);
            if is_reversible {
                scan.range = build_key(value, 0)..scan.range.start;
                scan.direction = Direction::Backward;
                cost.push(fixture.count_instructions(store.scan_runs(&scan)).await);
            }
        }
        let (numbers, id) = ([middle.number], &middle.id);
        cost.push(
            fixture
                .count_instructions(store.load_search_rows(&numbers))
                .await,
        );
        let rename = RunRename {
            number: middle.number,
            old_id: id.clone(),
            new_id: "archived".into(),
        };
        cost.push(fixture.count_instructions(store.rename_run(&rename)).await);
        costs.push(cost);
    }
    let is_constant = |(small, large): (&u64, &u64)| *small > 0 && *large < small + small / 4 + 50;
    assert!(costs[0].iter().zip(&costs[1]).all(is_constant), "{costs:?}");
}

#[tokio::test]
async fn full_disk_fails_only_the_change_that_does_not_fit() {
    let fixture = Fixture::new();
    let pages = fixture.query_row("PRAGMA page_count").await[0];
    fixture
        .query_row(format!("PRAGMA max_page_count = {}", pages + 5))
        .await;
    let large = RunWrite {
        checkpoint: vec![0; 100_000],
        ..build_step(1, 0, None)
    };

    let outcomes = fixture
        .commit(
            [
                build_step(0, 0, None),
                large.clone(),
                build_step(2, 0, None),
            ]
            .into_iter(),
        )
        .await;

    assert_eq!(
        outcomes,
        [
            Ok(CommitOutcome::Committed),
            Err(StoreError::Full),
            Ok(CommitOutcome::Committed)
        ]
    );
    assert_eq!(fixture.store.count_runs().await.unwrap()[0].runs, 2);
    fixture.query_row("PRAGMA max_page_count = 1000000").await;
    fixture.expect_committed([large].into_iter()).await;
}

#[tokio::test]
async fn commit_is_durable_and_lease_write_is_not() {
    const FULL: u64 = 2;
    let fixture = Fixture::new();
    let worker = fixture
        .store
        .register_worker("worker", 1 << 40, &[])
        .await
        .unwrap();
    assert_ne!(fixture.query_row("PRAGMA synchronous").await, [FULL]);
    fixture
        .expect_committed([build_step(1, 0, Some(worker))].into_iter())
        .await;
    assert_eq!(fixture.query_row("PRAGMA synchronous").await, [FULL]);
}

#[tokio::test]
async fn interrupted_deletion_is_invisible_and_completed_by_the_next() {
    let fixture = Fixture::new();
    let (store, cursor) = (&fixture.store, fixture.store.get_feed_end().await.unwrap());
    let writes = [1, 2].map(|run| {
        let mut write = build_step(run, 0, None);
        write.metadata.status = Status::Done;
        write.history = Vec::from_iter((0..9).map(|seq| HistoryRow {
            seq,
            bytes: vec![0; 1 << 20],
        }));
        write
    });
    let [trimmed, deleted] = writes.each_ref().map(|write| write.number);
    fixture.expect_committed(writes.into_iter()).await;

    // Only the first transaction of each.
    assert!(
        fixture
            .database
            .trim_history(trimmed, 7)
            .await
            .unwrap()
            .has_garbage
    );
    assert!(
        fixture
            .database
            .delete_runs(&[deleted])
            .await
            .unwrap()
            .1
            .has_garbage
    );

    let feed = store.load_feed(cursor, Some("other"), 99).await.unwrap();
    let positions = feed
        .iter()
        .map(|entry| (entry.cursor.run_number, entry.cursor.seq));
    assert_eq!(Vec::from_iter(positions), [(trimmed, 7), (trimmed, 8)]);
    assert_eq!(store.trim_history(trimmed, 7).await, Ok(0));
    let sql = "SELECT count(run), (SELECT count(*) FROM garbage) FROM history";
    assert_eq!(fixture.query_row(sql).await, [2, 0]);
}

#[tokio::test]
async fn lock_timeout_is_definite() {
    let fixture = Fixture::new();
    let other = rusqlite::Connection::open(fixture.directory.path().join("runs.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    fixture.query_row("PRAGMA busy_timeout = 1").await;

    let results = fixture
        .commit([1, 2].map(|run| build_step(run, 0, None)).into_iter())
        .await;

    std::assert_matches!(
        results[..],
        [Err(StoreError::TimedOut(_)), Err(StoreError::TimedOut(_))]
    );
}
