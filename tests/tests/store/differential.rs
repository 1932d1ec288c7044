//! SQLite and PostgreSQL give the same results for the same random operations.
//!
//! `STATERAIL_TEST_SEEDS` sets the number of seeds.

use std::collections::BTreeMap;

use fastrand::Rng;
use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store::Paused;

use crate::store::fixture::*;

const DEFAULT_SEED_COUNT: u64 = 4;
const OPERATION_COUNT: usize = 400;
const RUN_COUNT: u64 = 10;
const WORKER_COUNT: usize = 3;
const ATTACHMENT_COUNT: u8 = 12;
const QUEUES: [&str; 3] = ["fair", "limited", "rated"];
/// The queues and some subqueues, in order of name.
const WAIT_NAMES: [&str; 7] = [
    "fair",
    "fair\n\n1",
    "fair\na\n0",
    "fair\na\n2",
    "fair\nb\n0",
    "limited",
    "rated",
];
const STATES: [&str; 3] = ["A", "AB", "B"];
const RATE: Rate = Rate {
    permits: 3,
    period_ms: 1000,
};

#[tokio::test(start_paused = true)]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn both_databases_return_the_same_results() {
    let seed_count = std::env::var("STATERAIL_TEST_SEEDS")
        .map_or(DEFAULT_SEED_COUNT, |count| count.parse().unwrap());
    let mut operation_counts = BTreeMap::<&str, usize>::new();
    for seed in 0..seed_count {
        let mut sqlite = Driver::new(Paused::memory(), seed).await;
        let mut postgres = Driver::new(Paused::postgres(), seed).await;
        let mut rng = Rng::with_seed(!seed);
        for index in 0..OPERATION_COUNT {
            let expected = sqlite.apply_random_operation().await;
            let actual = postgres.apply_random_operation().await;
            assert_eq!(actual, expected, "seed {seed}, operation {index}");
            *operation_counts.entry(expected.0).or_default() += 1;
            sleep_ms(rng.choice([0, 0, 1, 150, 700]).unwrap()).await;
        }
        for number in 0..RUN_COUNT {
            let expected = sqlite.describe_run(number).await;
            assert_eq!(postgres.describe_run(number).await, expected, "seed {seed}");
        }
    }
    for name in [
        "commit", "conflict", "fenced", "claim", "admit", "direct", "delete", "trim",
    ] {
        assert!(
            operation_counts.contains_key(name),
            "no {name}: {operation_counts:?}"
        );
    }
}

/// What an operation achieved, and its result in `Debug` form.
type Observation = (&'static str, String);

fn observe(name: &'static str, has_effect: bool, result: impl std::fmt::Debug) -> Observation {
    (
        if has_effect { name } else { "none" },
        format!("{result:?}"),
    )
}

/// Generates operations from a seed and the store's own results, so two drivers with one seed stay
/// in step for as long as their stores agree.
struct Driver {
    fixture: StoreFixture,
    rng: Rng,
    workers: Vec<WorkerId>,
    next_chunk_index: u32,
}

impl Driver {
    async fn new(paused: Paused, seed: u64) -> Self {
        let mut driver = Self {
            fixture: StoreFixture::paused(paused),
            rng: Rng::with_seed(seed),
            workers: Vec::new(),
            next_chunk_index: 0,
        };
        for _ in 0..WORKER_COUNT {
            driver
                .workers
                .push(driver.fixture.register_live_worker().await);
        }
        driver
    }

    async fn apply_random_operation(&mut self) -> Observation {
        let (number, worker_index) = (self.rng.u64(..RUN_COUNT), self.rng.usize(..WORKER_COUNT));
        let (store, worker_id) = (self.fixture.store.clone(), self.workers[worker_index]);
        match self.rng.u32(..100) {
            0..36 => self.commit_change(number, worker_id).await,
            36..46 => self.claim_runs(worker_id).await,
            46..62 => self.admit_runs(worker_id).await,
            62..64 => observe("reserve", true, store.reserve_rate("rated", RATE).await),
            64..70 => {
                let ttl_ms = self.rng.choice([500, 5_000, HOUR]).unwrap();
                if !store.renew_lease(worker_id, ttl_ms).await.unwrap() {
                    self.workers[worker_index] =
                        store.register_worker("worker", ttl_ms, &[]).await.unwrap();
                }
                observe("renew", true, &self.workers)
            }
            70 => observe("deregister", true, store.deregister_worker(worker_id).await),
            71 => {
                self.fixture
                    .step_clock(self.rng.choice([-60_000, 60_000]).unwrap());
                observe("step", true, store.now())
            }
            72..77 => {
                let numbers = [number, self.rng.u64(..RUN_COUNT)].map(RunNumber);
                let count = store.delete_runs(&numbers).await.unwrap();
                observe("delete", count > 0, count)
            }
            77..81 => {
                let count = store
                    .trim_history(RunNumber(number), self.rng.u64(..12))
                    .await
                    .unwrap();
                observe("trim", count > 0, count)
            }
            81..83 => {
                let bytes = vec![7; self.rng.usize(..2)];
                store
                    .rewrite_secrets(vec![(self.generate_attachment_id(), bytes)])
                    .await
                    .unwrap();
                observe("rewrite", true, store.list_secrets(None, 99).await)
            }
            83..90 => {
                let filter = Filter {
                    state: self
                        .rng
                        .bool()
                        .then(|| self.rng.choice(STATES).unwrap().into()),
                    status: self
                        .rng
                        .bool()
                        .then(|| self.rng.choice(Status::ALL).unwrap()),
                    before: self.rng.bool().then_some(RunNumber(number)),
                    limit: self.rng.u32(..8),
                    ..Filter::default()
                };
                observe(
                    "list",
                    true,
                    (store.list_runs(&filter).await, store.count_runs().await),
                )
            }
            _ => ("read", self.describe_run(number).await),
        }
    }

    async fn commit_change(&mut self, number: u64, worker_id: WorkerId) -> Observation {
        let mut change = Change {
            fence: self.rng.bool().then_some(worker_id),
            ..Change::default()
        };
        if self.rng.u32(..8) > 0 {
            change
                .runs
                .push(self.generate_write(number, worker_id).await);
        }
        for _ in 0..self.rng.usize(..8).saturating_sub(5) {
            change.messages.push(OutgoingMessage {
                receiver_id: format_run_id(self.rng.u64(..RUN_COUNT)),
                bytes: vec![self.rng.u8(..)],
                reaches_ended_run: self.rng.bool(),
            });
        }
        if self.rng.u32(..4) == 0 {
            change.queue_guards.push(QueueGuard {
                name: self
                    .rng
                    .choice(["fair", "fair\na", "limited"])
                    .unwrap()
                    .into(),
                concurrency: self.rng.u32(1..20),
            });
        }
        let result = self.fixture.commit_change(change).await;
        let name = match result {
            Ok(CommitOutcome::Committed) => "commit",
            Ok(CommitOutcome::Conflict) => "conflict",
            Ok(CommitOutcome::Fenced) => "fenced",
            Err(_) => "error",
        };
        observe(
            name,
            true,
            (result, self.fixture.load_run(&format_run_id(number)).await),
        )
    }

    async fn generate_write(&mut self, number: u64, worker_id: WorkerId) -> RunWrite {
        let row = self.fixture.load_run(&format_run_id(number)).await.unwrap();
        let mut write = row.as_ref().map_or(build_creation(number), build_update);
        write.metadata = self.generate_metadata(worker_id);
        write.parent_id = self
            .rng
            .bool()
            .then(|| format_run_id(self.rng.u64(..RUN_COUNT)));
        if row.is_some() {
            write.expected_revision += u64::from(self.rng.u32(..10) == 0);
            let last_seqs = self
                .fixture
                .load_seqs(number, i64::MAX as u64, Direction::Backward, 1)
                .await;
            let seqs = (last_seqs[0] + 1..).take(self.rng.usize(..4));
            write.history = seqs.map(|seq| build_entry(number, seq)).collect();
            let messages = self.fixture.load_messages(write.number, 9).await.unwrap();
            let consumed = messages.iter().filter(|_| self.rng.u32(..4) > 0);
            write.consumed_message_ids = consumed.map(|message| message.id).collect();
        }
        match self.rng.u32(..6) {
            0 => write
                .dedup_records
                .push(("key".into(), vec![self.rng.u8(..)])),
            1 => {
                self.next_chunk_index += 1;
                write.chunks.push(Chunk {
                    group_id: 1,
                    index: self.next_chunk_index,
                    bytes: vec![1],
                });
            }
            2 => write.deleted_chunk_groups.push(1),
            3 => write.attachments.refs.push(self.generate_attachment_id()),
            4 => write.attachments.new.push(self.generate_attachment()),
            _ => {}
        }
        write
    }

    fn generate_metadata(&mut self, worker_id: WorkerId) -> RunMetadata {
        let (rng, now) = (&mut self.rng, self.fixture.now());
        let mut queue_waits = Vec::new();
        for queue in WAIT_NAMES {
            let (enqueued_at, permits_requested) = (rng.u64(..4), rng.u32(1..4));
            let wait = QueueWait {
                queue: queue.into(),
                enqueued_at,
                permits_requested,
            };
            queue_waits.extend(rng.bool().then_some(wait));
        }
        let states = STATES
            .into_iter()
            .filter(|_| rng.bool())
            .map(Name::from)
            .collect();
        RunMetadata {
            version: build_version(rng.u32(1..4)),
            status: rng.choice(Status::ALL).unwrap(),
            states,
            index_keys: Default::default(),
            owner: (rng.u32(..3) == 0).then_some(worker_id),
            due_at: (rng.u32(..3) == 0).then(|| now - 500 + rng.u64(..2000)),
            queue_waits,
        }
    }

    fn generate_attachment_id(&mut self) -> AttachmentId {
        AttachmentId([self.rng.u8(..ATTACHMENT_COUNT); 32])
    }

    /// As with a content hash, the ID determines the rest. Two in three refer to the one before.
    fn generate_attachment(&mut self) -> Attachment {
        let byte = self.rng.u8(..ATTACHMENT_COUNT);
        let previous_id = AttachmentId([byte.saturating_sub(1); 32]);
        match byte % 3 {
            0 => build_attachment(byte, AttachmentKind::Secret),
            1 => Attachment {
                referenced_ids: vec![previous_id],
                ..build_attachment(byte, AttachmentKind::Blob)
            },
            _ => Attachment {
                parent: Some(previous_id),
                ..build_attachment(byte, AttachmentKind::LogEntry)
            },
        }
    }

    async fn claim_runs(&mut self, worker_id: WorkerId) -> Observation {
        let request = ClaimRequest {
            claim_ttl_ms: 2000,
            connected_ms: self.rng.choice([0, 1000, HOUR]).unwrap(),
            ..build_claim_request(worker_id, self.rng.u32(..3))
        };
        let mut response = self.fixture.claim(&request).await.unwrap();
        // The contract leaves their order open.
        response.runs.sort_by_key(|run| run.number);
        observe("claim", !response.runs.is_empty(), response)
    }

    async fn admit_runs(&mut self, worker_id: WorkerId) -> Observation {
        let queue = self.rng.choice(QUEUES).unwrap();
        let permits_held = self.rng.u32(..2);
        let held_key = self
            .rng
            .choice(["a", "b"])
            .filter(|_| queue == "fair" && permits_held > 0);
        let fairness = Fairness {
            partition_limits: QueueLimits {
                concurrency: Some(2),
                rate: self.rng.bool().then_some(RATE),
            },
            priority_aging_ms: 400,
            permits_held: held_key.map(|key| (key.into(), 1)).into_iter().collect(),
        };
        let request = AdmitRequest {
            worker_id,
            versions: [1, 2].map(build_version).into(),
            queue: queue.into(),
            limits: QueueLimits {
                concurrency: self.rng.choice([Some(4), Some(4), Some(30), None]).unwrap(),
                rate: (queue == "rated").then_some(RATE),
            },
            permits_held,
            fairness,
            direct_requests: (0..self.rng.usize(..4))
                .map(|_| self.rng.choice(["a", "b", "c"]).filter(|_| queue == "fair"))
                .map(|key| key.map(Name::from))
                .collect(),
            max_waiting_count: 10_000,
            limit: self.rng.u32(..3),
            claim_ttl_ms: 2000,
        };
        let response = self.fixture.admit(&request).await.unwrap();
        match response.direct_permits.is_empty() {
            true => observe("admit", !response.runs.is_empty(), response),
            false => observe("direct", true, response),
        }
    }

    /// Everything that can be read about a run, except the IDs of its messages.
    async fn describe_run(&mut self, number: u64) -> String {
        let (run, attachment_id) = (RunNumber(number), self.generate_attachment_id());
        let direction = self
            .rng
            .choice([Direction::Forward, Direction::Backward])
            .unwrap();
        let (start_seq, limit, store) = (self.rng.u64(..12), self.rng.u32(..6), &self.fixture);
        let messages = store.load_messages(run, 9).await.unwrap();
        let all_ids = Vec::from_iter((0..ATTACHMENT_COUNT).map(|byte| AttachmentId([byte; 32])));
        let contents = (
            store.load_run(&format_run_id(number)).await,
            store.load_seqs(number, start_seq, direction, limit).await,
            Vec::from_iter(messages.into_iter().map(|message| message.bytes)),
            store.get_dedup_record(run, "key").await,
            store.load_chunks(run, 1).await,
            store.filter_held_attachments(run, &all_ids).await,
            store.list_run_secrets(run).await,
            store.load_attachment_chain(attachment_id, 9).await,
        );
        format!("{contents:?}")
    }
}
