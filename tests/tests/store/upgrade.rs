//! Upgrading the stores of release 0.1, beside a process of that release.

use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::types::Value;
use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store::{self as fresh, TestStore};
use staterail_tests::wait_until;

use crate::store::fixture::*;

macro_rules! on_format_2_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::OldStore::sqlite()).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
            async fn $test() {
                super::$test(super::OldStore::postgres().await).await;
            }
        )*}
    };
}

on_format_2_stores![
    concurrent_opens_upgrade_once_and_only_for_writing,
    upgraded_store_has_the_columns_of_a_new_one,
    failed_upgrade_leaves_format_2_intact,
    queries_agree_before_and_after_the_upgrade,
    old_worker_commits_its_runs_until_the_new_format_writes_them,
    old_worker_claims_only_runs_of_format_2,
];

fn get_fixture_path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "fixtures/0.1", name]
        .iter()
        .collect()
}

/// A copy of a store of format 2, with a connection that runs the statements of release 0.1.
struct OldStore {
    connection: OldConnection,
    test_store: TestStore,
}

enum OldConnection {
    Sqlite(Connection),
    Postgres(tokio_postgres::Client),
}

impl OldStore {
    fn sqlite() -> Self {
        let test_store = fresh::sqlite();
        let path = test_store.directory().join("runs.db");
        let bytes = std::fs::read(get_fixture_path("sqlite/store.sqlite")).unwrap();
        std::fs::write(&path, bytes).unwrap();
        let connection = OldConnection::Sqlite(Connection::open(path).unwrap());
        Self {
            connection,
            test_store,
        }
    }

    async fn postgres() -> Self {
        let test_store = fresh::postgres();
        let dump = std::fs::read_to_string(get_fixture_path("postgres/dump.sql")).unwrap();
        let dump = dump.replace("staterail_fixture", &test_store.server_and_schema().1);
        start_session(&test_store, &dump).await;
        let connection = OldConnection::Postgres(start_session(&test_store, "").await);
        Self {
            connection,
            test_store,
        }
    }

    async fn open(&self, access: Access) -> Arc<dyn Store> {
        open(self.test_store.url(), access).await.unwrap()
    }

    /// Runs whichever statement is for this database, and returns its first column.
    async fn query(&self, sqlite_sql: &str, postgres_sql: &str) -> Result<Vec<String>, String> {
        match &self.connection {
            OldConnection::Sqlite(connection) => {
                let format_value = |value| match value {
                    Value::Text(text) => text,
                    Value::Integer(number) => number.to_string(),
                    value => format!("{value:?}"),
                };
                let mut statement = connection.prepare_cached(sqlite_sql).unwrap();
                let rows = statement.query_map([], |row| row.get(0).map(format_value));
                rows.and_then(Iterator::collect)
                    .map_err(|error| error.to_string())
            }
            OldConnection::Postgres(client) => {
                let messages = client.simple_query(postgres_sql).await;
                let messages = messages.map_err(|error| format!("{error:?}"))?;
                let values = messages.iter().filter_map(|message| match message {
                    tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(Into::into),
                    _ => None,
                });
                Ok(values.collect())
            }
        }
    }

    async fn read_format(&self) -> String {
        let query = self.query("PRAGMA user_version", "SELECT format FROM staterail_format");
        query.await.unwrap().concat()
    }

    async fn list_columns(&self) -> Vec<String> {
        let sqlite_sql =
            "SELECT concat_ws(' ', t.name, cid, c.name, c.type, \"notnull\", dflt_value, pk)
                          FROM sqlite_schema t, pragma_table_info(t.name) c ORDER BY 1";
        let postgres_sql = "SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type,
                                             is_nullable, column_default)
                            FROM information_schema.columns WHERE table_schema = current_schema ORDER BY 1";
        self.query(sqlite_sql, postgres_sql).await.unwrap()
    }

    /// Registers a worker as 0.1 does. Its lease lasts an hour.
    async fn register_old_worker(&self) -> WorkerId {
        let sqlite_sql = "INSERT INTO workers (name, expires, serves)
                          VALUES ('old', (unixepoch() + 3600) * 1000, NULL) RETURNING id";
        let ids = self
            .query(sqlite_sql, "SELECT join_worker('old', 3600000, NULL)")
            .await;
        WorkerId(ids.unwrap()[0].parse().unwrap())
    }

    /// Claims an unowned run as 0.1 does, and returns whether the worker then owns it.
    async fn claim_as_old_worker(&self, WorkerId(worker): WorkerId, run: &RunRow) -> bool {
        let (
            number,
            Version {
                workflow,
                graph,
                schema,
            },
        ) = (run.number.0, &run.metadata.version);
        let sqlite_sql = format!(
            "UPDATE OR ROLLBACK runs
             SET revision = revision + (0 OR owner IS NULL), owner = {worker}, due = 1 << 62
             WHERE number = {number} RETURNING id"
        );
        let postgres_sql = format!(
            "SELECT (run).id FROM claim({worker}, '{{{workflow}}}', '{{{graph}}}', '{{{schema}}}', 99, 3600000, 0)"
        );
        match self.query(&sqlite_sql, &postgres_sql).await {
            Ok(ids) => ids.iter().any(|id| *id == *run.id),
            Err(message) if message.contains("0.1 cannot claim it") => false,
            Err(message) => panic!("{message}"),
        }
    }

    /// Commits a step of an owned run as 0.1 does, with the checkpoint `old`.
    async fn commit_as_old_worker(&self, run: &RunRow) -> Result<Vec<String>, String> {
        let (number, revision, metadata) = (run.number.0, run.revision, &run.metadata);
        let (
            Version {
                workflow,
                graph,
                schema,
            },
            status,
        ) = (&metadata.version, metadata.status);
        let (worker, states) = (metadata.owner.unwrap().0, metadata.states.join("\n"));
        let sqlite_sql = format!(
            "UPDATE runs SET revision = revision + 1, class = class, updated = 5,
                             last_entry = last_entry, checkpoint = CAST('old' AS BLOB)
             WHERE number = {number}"
        );
        let postgres_sql = format!(
            "SELECT * FROM commit_batch('{{{worker}}}',
                 '{{{workflow}}}', '{{{graph}}}', '{{{schema}}}', '{{{status}}}', ARRAY['{states}'], '{{0}}',
                 '{{1}}', '{{{number}}}', '{{{revision}}}', '{{NULL}}', '{{NULL}}',
                 '{{1}}', '{{{worker}}}', '{{NULL}}', '{{5}}', '{{old}}' {})",
            ", '{}'".repeat(30)
        );
        self.query(&sqlite_sql, &postgres_sql).await
    }
}

async fn load_run(store: &dyn Store, run_id: &str) -> RunRow {
    store.load_run(&run_id.into()).await.unwrap().unwrap()
}

/// Everything that can be read about every run, in `Debug` form.
async fn describe_store(store: &dyn Store) -> String {
    let filter = Filter {
        limit: 999,
        ..Filter::default()
    };
    let mut description = format!(
        "{:?}",
        (store.count_runs().await, store.list_definitions().await)
    );
    store.get_feed_end().await.unwrap();
    for run in store.list_runs(&filter).await.unwrap() {
        let range = HistoryRange {
            start_seq: 0,
            direction: Direction::Forward,
            limit: 999,
        };
        let contents = (
            load_run(store, &run.id).await,
            store.load_history(run.number, range).await.unwrap(),
            store.load_messages(run.number, 99).await.unwrap(),
            store.list_run_secrets(run.number).await.unwrap(),
        );
        description += &format!("{run:?} {contents:?}\n");
    }
    description
}

async fn concurrent_opens_upgrade_once_and_only_for_writing(old: OldStore) {
    let reader = old.open(Access::ReadOnly).await;
    let expected = describe_store(&*reader).await;
    assert!(expected.lines().count() > 40);
    assert_eq!(old.read_format().await, "2");

    let mut opens = tokio::task::JoinSet::new();
    for _ in 0..6 {
        let url = old.test_store.url().to_owned();
        opens.spawn(async move { open(&url, Access::Existing).await.unwrap() });
    }
    let stores = opens.join_all().await;

    assert_eq!(old.read_format().await, "3");
    assert!(describe_store(&*stores[0]).await == expected);
    assert!(describe_store(&*reader).await == expected);
}

async fn upgraded_store_has_the_columns_of_a_new_one(old: OldStore) {
    let new = match old.connection {
        OldConnection::Sqlite(_) => {
            let test_store = fresh::sqlite();
            let connection = Connection::open(test_store.directory().join("runs.db")).unwrap();
            OldStore {
                connection: OldConnection::Sqlite(connection),
                test_store,
            }
        }
        OldConnection::Postgres(_) => {
            let test_store = fresh::postgres();
            let client = start_session(&test_store, "").await;
            OldStore {
                connection: OldConnection::Postgres(client),
                test_store,
            }
        }
    };
    new.open(Access::Create).await;

    old.open(Access::Existing).await;

    let columns = old.list_columns().await;
    assert!(columns.iter().any(|column| column.contains("crash_count")));
    assert_eq!(columns, new.list_columns().await);
}

async fn failed_upgrade_leaves_format_2_intact(old: OldStore) {
    // The upgrade creates a table of this name after it has altered the others.
    let (create, drop) = ("CREATE TABLE garbage (x bigint)", "DROP TABLE garbage");
    old.query(create, "CREATE TYPE garbage AS ENUM ()")
        .await
        .unwrap();
    let columns = old.list_columns().await;

    let error = expect_open_error(old.test_store.url(), Access::Existing).await;

    assert!(error.to_string().contains("garbage"), "{error}");
    assert_eq!(
        (&*old.read_format().await, old.list_columns().await),
        ("2", columns)
    );
    old.query(drop, "DROP TYPE garbage").await.unwrap();
    old.open(Access::Existing).await;
    assert_eq!(old.read_format().await, "3");
}

async fn old_worker_commits_its_runs_until_the_new_format_writes_them(old: OldStore) {
    let reader = old.open(Access::ReadOnly).await;
    let old_worker = old.register_old_worker().await;
    let run_ids = ["order-overdue", "job-unclaimed"];
    for run_id in run_ids {
        assert!(
            old.claim_as_old_worker(old_worker, &load_run(&*reader, run_id).await)
                .await
        );
    }
    // On SQLite, a live worker holds a lock on this file.
    let lock_path = format!("runs.db-worker-{}", old_worker.0);
    let lock_file = std::fs::File::create(old.test_store.directory().join(lock_path)).unwrap();
    lock_file.lock().unwrap();
    let store = old.open(Access::Existing).await;
    let new_worker = store.register_worker("new", HOUR, &[]).await.unwrap();

    for (run_id, is_message) in run_ids.into_iter().zip([false, true]) {
        store
            .claim(&build_claim_request(new_worker, 0))
            .await
            .unwrap();
        let row = load_run(&*store, run_id).await;
        assert_eq!(old.commit_as_old_worker(&row).await, Ok(Vec::new()));
        let row = load_run(&*store, run_id).await;
        assert_eq!((&row.checkpoint[..], row.updated_at), (&b"old"[..], 5));

        let change = if is_message {
            modify(build_message(0, "new"), |change| {
                change.messages[0].receiver_id = row.id
            })
        } else {
            build_change([build_update(&row)])
        };
        assert_eq!(store.commit(vec![change.into()]).await, [COMMITTED]);

        let row = load_run(&*store, run_id).await;
        let message = old.commit_as_old_worker(&row).await.unwrap_err();
        assert!(message.contains("0.1 cannot write it"), "{message}");
        assert_eq!(load_run(&*store, run_id).await, row);

        let request = ClaimRequest {
            versions: [row.metadata.version].into(),
            ..build_claim_request(new_worker, 99)
        };
        store.claim(&request).await.unwrap();
        let row = load_run(&*store, run_id).await;
        assert_eq!((row.metadata.owner, row.crash_count), (Some(new_worker), 0));
    }
}

async fn old_worker_claims_only_runs_of_format_2(old: OldStore) {
    let old_worker = old.register_old_worker().await;
    let store = old.open(Access::Existing).await;
    let old_run = load_run(&*store, "order-overdue").await;
    let write = modify(build_creation(1), |write| {
        let (queue, enqueued_at, permits_requested) = ("new".into(), 0, 1);
        write.metadata.version = old_run.metadata.version.clone();
        write.metadata.due_at = Some(0);
        write.metadata.queue_waits.push(QueueWait {
            queue,
            enqueued_at,
            permits_requested,
        });
    });
    assert_eq!(
        store.commit(vec![build_change([write]).into()]).await,
        [COMMITTED]
    );
    let new_run = load_run(&*store, "run-1").await;

    assert!(old.claim_as_old_worker(old_worker, &old_run).await);
    assert!(!old.claim_as_old_worker(old_worker, &new_run).await);
    // On SQLite, an admission claims with the same statement.
    let (
        worker,
        Version {
            workflow,
            graph,
            schema,
        },
    ) = (old_worker.0, &old_run.metadata.version);
    let admit = format!(
        "SELECT (run).id FROM admit({worker}, '{{{workflow}}}', '{{{graph}}}', '{{{schema}}}',
                                    9, 9, 'new', 0, 9, NULL, NULL, NULL)"
    );
    assert_eq!(
        old.query("SELECT 1 WHERE false", &admit).await,
        Ok(Vec::new())
    );

    assert_eq!(load_run(&*store, "run-1").await, new_run);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn upgrade_outwaits_a_long_transaction_and_survives_a_killed_session() {
    let old = OldStore::postgres().await;
    let url = old.test_store.url();
    // The upgrade needs this table after it has altered `runs`.
    let session = start_session(&old.test_store, "BEGIN; SELECT FROM rates").await;
    let kill = format!("SELECT bool_or(pg_terminate_backend(pid)) FROM {LOCK_WAITERS}");
    let kill = wait_until("a backend to terminate", async || {
        old.test_store.psql(&kill) == "t"
    });

    let (error, ()) = tokio::join!(expect_open_error(url, Access::Existing), kill);

    std::assert_matches!(error, StoreError::Unavailable(_));
    assert_eq!(old.read_format().await, "2");
    let release = async {
        wait_for_lock_waiter(&old.test_store).await;
        // This queues behind the upgrade's locks, and so returns only once the upgrade has backed off.
        old.register_old_worker().await;
        drop(session);
    };
    tokio::join!(old.open(Access::Existing), release);
    assert_eq!(old.read_format().await, "3");
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn role_that_does_not_own_the_tables_cannot_upgrade_and_keeps_its_access() {
    let old = OldStore::postgres().await;
    let (role, owner_url) = (&old.test_store.server_and_schema().1, old.test_store.url());
    old.test_store.psql(
        "CREATE ROLE :schema LOGIN PASSWORD 'test';
         GRANT USAGE ON SCHEMA :schema TO :schema;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA :schema TO :schema;
         GRANT ALL ON ALL SEQUENCES IN SCHEMA :schema TO :schema",
    );
    let url = format!(
        "postgres://{role}:test@{}",
        owner_url.rsplit_once('@').unwrap().1
    );
    let error = expect_open_error(&url, Access::Existing).await;

    old.open(Access::Existing).await;
    let store = open(&url, Access::Existing).await.unwrap();
    let results = (
        store.deregister_worker(WorkerId(0)).await,
        store.delete_runs(&[RunNumber(0)]).await,
    );

    old.test_store
        .psql("DROP SCHEMA :schema CASCADE; DROP ROLE :schema");
    assert!(
        matches!(&error, StoreError::Denied(message) if message.contains("cannot upgrade")),
        "{error}"
    );
    assert_eq!(results, (Ok(()), Ok(0)));
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn file_of_format_2_is_copied_without_an_upgrade() {
    let (old, target) = (OldStore::sqlite(), StoreFixture::postgres().await);

    copy(old.test_store.url(), target.test_store().url(), drop)
        .await
        .unwrap();

    assert_eq!(old.read_format().await, "-2");
    let source = old.open(Access::ReadOnly).await;
    assert!(describe_store(&*target).await == describe_store(&*source).await);
}

async fn queries_agree_before_and_after_the_upgrade(old: OldStore) {
    use staterail::engine::{Engine, Query, Sort};

    let mut results = Vec::new();
    for access in [Access::ReadOnly, Access::Existing] {
        let builder = Engine::builder(old.test_store.url()).access(access);
        let engine = builder.open().await.unwrap();
        let all = engine.find(&Query::new()).await.unwrap().runs;
        let parent_id = all.iter().find_map(|run| run.parent.clone()).unwrap();
        let children = engine
            .find(&Query::new().parent(&*parent_id))
            .await
            .unwrap();
        let expected = all
            .iter()
            .filter(|run| run.parent.as_ref() == Some(&parent_id));
        assert_eq!(children.runs.len(), expected.count());
        let by_time = Query::new().sort(Sort::LongestInState);
        let by_time = engine.find(&by_time).await.unwrap().runs;
        assert!(by_time.len() == all.len() && by_time.is_sorted_by_key(|run| run.entered));
        results.push((all, children, by_time));
    }
    assert_eq!(results[0], results[1]);
}
