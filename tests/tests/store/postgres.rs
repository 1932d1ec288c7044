//! Schemas, connections and restarts.

use std::assert_matches;

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store::{self as fresh, Server};
use staterail_tests::wait_until;

use crate::store::fixture::*;

const LATEST: i64 = i64::MAX;

/// The buffers that the top node of an `EXPLAIN (ANALYZE, BUFFERS)` output used.
fn count_buffers(plan: &str) -> u32 {
    let line = plan.lines().find(|line| line.contains("Buffers: shared"));
    let words = line.unwrap().split([' ', '=', ',']);
    words.filter_map(|word| word.parse::<u32>().ok()).sum()
}

/// The next step of a run, under its owner's lease.
fn build_step(row: &RunRow) -> Change {
    let write = modify(build_update(row), |write| {
        write.history.push(build_entry(row.number.0, row.revision))
    });
    Change {
        fence: row.metadata.owner,
        ..build_change([write])
    }
}

async fn create_owned_run(fixture: &StoreFixture, number: u64) -> WorkerId {
    let worker = fixture.register_live_worker().await;
    let write = modify(build_creation(number), |write| {
        write.metadata.owner = Some(worker)
    });
    fixture.commit_writes([write]).await;
    worker
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn concurrent_opens_create_one_schema() {
    let test_store = fresh::postgres();
    let mut clients = tokio::task::JoinSet::new();
    for run in 0..16 {
        let url = test_store.url().to_owned();
        clients.spawn(async move {
            let store = open(&url, Access::Create).await.unwrap();
            assert_eq!(
                store
                    .commit(vec![build_change([build_creation(run)]).into()])
                    .await,
                [Ok(CommitOutcome::Committed)]
            );
        });
    }
    clients.join_all().await;
    assert_eq!(
        StoreFixture::open(test_store)
            .await
            .count_runs()
            .await
            .unwrap()[0]
            .runs,
        16
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn only_create_access_sets_up_an_empty_schema() {
    let test_store = fresh::postgres();
    for access in [Access::Existing, Access::ReadOnly] {
        assert_matches!(
            expect_open_error(test_store.url(), access).await,
            StoreError::Missing(_)
        );
    }

    test_store.psql("CREATE SCHEMA :schema; CREATE TABLE foreign_table ()");
    assert_matches!(
        expect_open_error(test_store.url(), Access::Create).await,
        StoreError::Foreign(_)
    );
    assert_eq!(
        test_store.psql("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema"),
        "1"
    );

    test_store.psql("DROP TABLE foreign_table");
    open(test_store.url(), Access::Create).await.unwrap();
    test_store.psql("UPDATE staterail_format SET format = 4");
    let newer = StoreError::Format {
        found: 4,
        supported: 3,
    };
    assert_eq!(
        expect_open_error(test_store.url(), Access::Create).await,
        newer
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn error_names_its_cause_and_never_the_password() {
    let test_store = fresh::postgres();
    let host = test_store.url().split_once('@').unwrap().1;
    let setting = |setting| format!("{}&options=-c%20{setting}", test_store.url());
    for (url, cause) in [
        (
            format!("postgres://nobody:hunter2@{host}"),
            "access to the store was denied",
        ),
        (format!("postgres://me:a?hunter2=b@{host}"), "%3F"),
        (
            format!("postgres://me:hunter2@{host}&shema=x"),
            "unknown option `shema`",
        ),
        (
            format!("postgres://me:hunter2@{host}&schema=a%22b"),
            "`schema` must be",
        ),
        (
            format!("postgres://me:hunter2@{host}&sslrootcert=absent.pem"),
            "absent.pem",
        ),
        (setting("default_transaction_read_only%3Don"), "read-only"),
        (
            setting("default_transaction_isolation%3Dserializable"),
            "read committed",
        ),
    ] {
        let error = expect_open_error(&url, Access::Create).await;
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains(cause) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(postgres_tls), ignore = "needs the servers of scripts/postgres")]
async fn tls_checks_the_authority_and_the_name() {
    let (test_store, pooled) = (fresh::postgres(), fresh::pgbouncer());
    let authority = std::env::var("STATERAIL_TEST_POSTGRES_CA").unwrap();
    let named = test_store.url().replace("127.0.0.1", "localhost");

    let url = format!("{named}&sslrootcert={authority}&application_name=with_tls");
    let _store = open(&url, Access::Create).await.unwrap();
    let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
               WHERE application_name = 'with_tls'";
    assert_eq!(test_store.psql(sql), "t");

    for (url, cause) in [
        (format!("{named}&sslmode=require"), "UnknownIssuer"),
        (
            format!("{}&sslrootcert={authority}", test_store.url()),
            "not valid for name",
        ),
        (
            format!("{}&sslmode=require", pooled.url()),
            "does not support TLS",
        ),
    ] {
        let StoreError::Denied(message) = expect_open_error(&url, Access::Create).await else {
            panic!("{cause}")
        };
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn server_crash_loses_no_commit_or_lease() {
    let (server, test_store) = Server::start();
    let url = format!("{}&options=-c%20synchronous_commit%3Doff", test_store.url());
    let store = open(&url, Access::Create).await.unwrap();
    let (worker, other) = (
        store.register_worker("a", HOUR, &[]).await.unwrap(),
        store.register_worker("b", HOUR, &[]).await.unwrap(),
    );
    let sql = "SET synchronous_commit = off; SELECT FROM signal_change(); SHOW synchronous_commit";
    assert_eq!(test_store.psql(sql), "on");
    // As if the server were down for longer than the lease.
    test_store.psql("UPDATE workers SET expires = 0");
    for run in 0..20 {
        let write = modify(build_creation(run), |write| {
            write.metadata.owner = Some(worker)
        });
        assert_eq!(
            store.commit(vec![build_change([write]).into()]).await,
            [Ok(CommitOutcome::Committed)]
        );
    }

    server.crash();
    assert_matches!(
        store.load_run(&format_run_id(0)).await,
        Err(StoreError::Unavailable(_))
    );
    server.restart();

    while let Err(StoreError::Unavailable(_)) = store.count_runs().await {}
    assert_eq!(store.count_runs().await.unwrap()[0].runs, 20);
    assert!(
        store
            .claim(&build_claim_request(other, 99))
            .await
            .unwrap()
            .runs
            .is_empty()
    );
    assert_eq!(store.renew_lease(worker, HOUR).await, Ok(true));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn idle_claim_and_admission_write_nothing() {
    let fixture = StoreFixture::postgres().await;
    let worker = fixture.register_live_worker().await;
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.due_at = Some(fixture.now() + HOUR)
        })])
        .await;

    let versions = "'{order}', '{1}', '{1}'";
    let limits = "9, ".repeat(12) + "'{}', '{}', '{}'";
    let sql = format!(
        "SELECT FROM claim_runs({0}, {versions}, 9, 9, {LATEST}, {LATEST}); SELECT FROM admit_runs({0}, {versions}, 9, 9, 'llm', 0, {limits});
         SELECT FROM admit_runs({0}, {versions}, 0, 9, '(any name)', 0, {limits});
         SELECT pg_current_xact_id_if_assigned() IS NULL",
        worker.0
    );
    assert_eq!(fixture.test_store().psql(&sql), "t");
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn work_does_not_grow_with_the_tables() {
    let fixture = StoreFixture::postgres().await;
    let worker = fixture.register_live_worker().await.0;
    fixture
        .commit_writes([
            build_creation(1),
            modify(build_creation(2), |write| {
                write.metadata.status = Status::Done
            }),
        ])
        .await;
    let grow = |from: u32, to: u32| {
        format!(
            "INSERT INTO runs (number, id, revision, version, class, created, updated, due, checkpoint)
             SELECT n, n, 1, 1, 1 + n % 2, 0, 0, CASE n % 4 WHEN 0 THEN n END, '' FROM generate_series({from}, {to}) n;
             INSERT INTO waits SELECT n, 'llm', 1, 0, 1 FROM generate_series({from}, {to}) n;
             INSERT INTO attachments SELECT int8send(n), 2, NULL, 'x' FROM generate_series({from}, {to}) n;
             INSERT INTO attachment_holds SELECT int8send(n), int8send(n - 1) FROM generate_series({from} + 1, {to}) n;
             INSERT INTO run_holds SELECT n, int8send(n) FROM generate_series({from}, {to}) n;
             INSERT INTO history SELECT 1, n, '' FROM generate_series({from}, {to}) n;"
        )
    };
    let queries = [
        format!(
            "claim_runs({worker}, '{{order}}', '{{1}}', '{{1}}', 10, {HOUR}, {LATEST}, {LATEST})"
        ),
        format!(
            "list_newest_runs('order', 'Open', 'done', {}, 20)",
            i64::MAX
        ),
        "list_newest_runs(NULL, NULL, NULL, 90, 20)".into(),
        "list_newest_runs(NULL, NULL, 'parked', 90, 20)".into(),
        "run_counts".into(),
        "load_run('90')".into(),
        "list_run_secrets(12)".into(),
        "find_held_attachments(12, ARRAY[int8send(3), int8send(99)])".into(),
        "history WHERE run = 1 AND seq >= 50 ORDER BY seq LIMIT 20".into(),
    ];
    let warm: String = queries
        .iter()
        .map(|query| format!("SELECT FROM {query};"))
        .collect();
    let measure: String = queries
        .iter()
        .map(|query| format!("SELECT 'query'; EXPLAIN (ANALYZE, BUFFERS) SELECT * FROM {query};"))
        .collect();
    // One connection, so that the functions keep the plans that they made for the small tables.
    let plans = fixture.test_store().psql(&format!(
        "ANALYZE waits; {} {warm} {measure} {} {warm} {measure} ANALYZE runs, history, waits, attachment_holds; {warm} {measure}",
        grow(3, 200),
        grow(201, 50_000)
    ));

    let pages: Vec<_> = plans.split("query\n").skip(1).map(count_buffers).collect();
    let [small, unanalyzed, large] = pages.chunks(queries.len()).collect::<Vec<_>>()[..] else {
        panic!("{plans}")
    };
    for (index, query) in queries.iter().enumerate() {
        let max_page_count = 2 * small[index] + 30;
        assert!(
            large[index] <= max_page_count && unanalyzed[index] <= max_page_count,
            "{query}: {pages:?}"
        );
    }
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn copy_keeps_all_data_and_refuses_a_store_in_use() {
    let (source, target) = (StoreFixture::sqlite().await, StoreFixture::postgres().await);
    let (from, to) = (
        source.test_store().url().to_owned(),
        target.test_store().url().to_owned(),
    );
    let definition = Definition {
        version: build_version(2),
        encoded_graph: b"graph".into(),
    };
    source.put_definition(&definition).await.unwrap();
    target
        .put_definition(&Definition {
            version: build_version(9),
            ..definition
        })
        .await
        .unwrap();
    let process = source.open_handle().await;
    let killed = process.register_worker("killed", HOUR, &[]).await.unwrap();
    let deregistered = source.register_live_worker().await;
    source.deregister_worker(deregistered).await.unwrap();
    let log = Attachment {
        parent: Some(AttachmentId([1; 32])),
        ..build_attachment(2, AttachmentKind::LogEntry)
    };
    source
        .commit_writes([
            modify(build_creation(1), |write| {
                write.metadata.due_at = Some(source.now() + HOUR);
                write.metadata.queue_waits = vec![QueueWait {
                    queue: "llm".into(),
                    enqueued_at: 1,
                    permits_requested: 2,
                }];
                write.history = (0..600).map(|seq| build_entry(1, seq)).collect();
                write.dedup_records = vec![("key".into(), b"answer".into())];
                write.chunks = vec![Chunk {
                    group_id: 1,
                    index: 2,
                    bytes: b"chunk".into(),
                }];
                write.attachments.new =
                    vec![log.clone(), build_attachment(1, AttachmentKind::Secret)];
            }),
            modify(build_creation(2), |write| {
                (write.metadata.owner, write.parent_id) = (Some(killed), Some(format_run_id(1)))
            }),
            modify(build_creation(3), |write| {
                (write.metadata.status, write.attachments.refs) = (Status::Done, vec![log.id])
            }),
        ])
        .await;
    source.trim_history(RunNumber(1), 10).await.unwrap();
    source
        .commit_change(build_message(2, "message"))
        .await
        .unwrap();
    let expect_copy_error = async || copy(&from, &to, drop).await.unwrap_err().to_string();
    assert!(
        expect_copy_error()
            .await
            .contains("the source has a worker")
    );
    drop(process);

    let copied = copy(&from, &to, drop).await.unwrap();

    assert_eq!(
        (copied.runs, copied.total_runs, copied.entries),
        (3, 3, 592)
    );
    let contents = async |fixture: &StoreFixture| {
        let run = RunNumber(1);
        (
            [
                fixture.get_run(1).await,
                fixture.get_run(2).await,
                fixture.get_run(3).await,
            ],
            fixture.load_seqs(1, 0, Direction::Forward, 999).await,
            (
                fixture.get_dedup_record(run, "key").await,
                fixture.load_chunks(run, 1).await,
            ),
            fixture.load_messages(RunNumber(2), 9).await,
            (
                fixture.load_attachment_chain(log.id, 9).await,
                fixture.list_secrets(None, 9).await,
                fixture.list_run_secrets(run).await,
                fixture.list_run_secrets(RunNumber(3)).await,
            ),
            (
                fixture.count_runs().await,
                fixture.list_definitions().await,
                fixture.list_runs(&Filter::default()).await,
            ),
        )
    };
    assert_eq!(contents(&target).await, contents(&source).await);
    assert!(
        expect_copy_error()
            .await
            .contains("the target already has runs")
    );
    let copied_error = open(&from, Access::Create).await.err().unwrap();
    assert!(
        copied_error
            .to_string()
            .contains("was copied to PostgreSQL"),
        "{copied_error}"
    );

    let successor = target.register_live_worker().await;
    assert!(successor > deregistered);
    assert_eq!(target.claim_numbers(successor, 9).await, [2]);
    target
        .update_run(2, |write| {
            (write.metadata.version, write.metadata.states) = (build_version(3), [].into())
        })
        .await;
    assert_eq!(
        target.commit_change(build_message(2, "another")).await,
        Ok(CommitOutcome::Committed)
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn step_of_owned_run_updates_no_index_of_runs() {
    let test_store = fresh::postgres();
    let store = open(test_store.url(), Access::Create).await.unwrap();
    let mut write = modify(build_creation(1), |write| {
        write.metadata.owner = Some(WorkerId(1))
    });
    for step in 0..=10 {
        assert_eq!(
            store.commit(vec![build_change([write]).into()]).await,
            [Ok(CommitOutcome::Committed)]
        );
        write = build_update(&store.load_run(&format_run_id(1)).await.unwrap().unwrap());
        write.metadata.states = [format!("Step{step}").into()].into();
    }

    // A connection reports its statistics as it closes.
    drop(store);
    let sql = "SELECT n_tup_hot_upd FROM pg_stat_user_tables
               WHERE relid = 'runs'::regclass AND n_tup_upd = 10";
    let without_index = loop {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        if let Ok(count) = test_store.psql(sql).parse::<u32>() {
            break count;
        }
    };
    assert_eq!(without_index, 10);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn buffers_do_not_grow_while_a_snapshot_is_open() {
    let fixture = StoreFixture::postgres().await;
    let (test_store, worker) = (fixture.test_store(), create_owned_run(&fixture, 1).await.0);
    let snapshot = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
    let _session = start_session(test_store, snapshot).await;
    let format_step = |revision: &str| {
        format!(
            "commit_step(NULL, 0, 1, 1, {worker}, 1, {revision}, {worker}, NULL, 0, NULL,
                         repeat('x', 350)::bytea, {revision}, '', NULL)"
        )
    };
    let format_claim = |min_due_at: u32| {
        format!("claim_runs({worker}, '{{order}}', '{{1}}', '{{1}}', 9, 9, 0, 0, {min_due_at})")
    };
    let queries = [
        format_step("(SELECT max(seq) + 1 FROM history WHERE run = 1)"),
        "adjust_unowned_count(1, 1)".into(),
        format_claim(9_000),
    ];
    // The least of three, since a write that moves its row to another page is not flat.
    let measure_queries = || {
        queries.each_ref().map(|query| {
            let sql = format!("SELECT 'query'; EXPLAIN (ANALYZE, BUFFERS) SELECT * FROM {query};");
            let plans = test_store.psql(&sql.repeat(4));
            plans
                .split("query\n")
                .skip(2)
                .map(count_buffers)
                .min()
                .unwrap()
        })
    };

    let before = measure_queries();
    let applied_count = test_store.psql(&format!(
        "SELECT FROM generate_series(1, 500), renew_lease({worker}, {HOUR} + generate_series);
         SELECT FROM generate_series(1, 3000), adjust_unowned_count(1, generate_series);
         INSERT INTO runs (number, id, revision, version, class, created, updated, owner, due, checkpoint)
         SELECT n, n, 1, 1, 1, 0, 0, CASE n % 2 WHEN 0 THEN {worker} END, n, '' FROM generate_series(2, 3000) n;
         UPDATE runs SET due = NULL WHERE due IS NOT NULL;
         SELECT count(*) FROM generate_series(5, 1204) revision WHERE {}",
        format_step("revision")
    ));
    let after = measure_queries();

    assert_eq!(applied_count.trim(), "1200");
    // The indexes have grown by a level, and each renewal has left a version of the lease.
    for (index, allowance) in [6, 2, 20].into_iter().enumerate() {
        assert!(
            after[index] <= before[index] + allowance,
            "{before:?} {after:?}"
        );
    }
    let sql = format!("SELECT _dead_entry_count >= 2999 FROM {}", format_claim(0));
    assert_eq!(test_store.psql(&sql), "t");

    // That many dead entries make this handle bound its claims, but only for a time.
    assert_eq!(fixture.claim_numbers(WorkerId(worker), 9).await, [0; 0]);
    let overdue = modify(build_creation(9_999), |write| {
        write.metadata.due_at = Some(1)
    });
    fixture.commit_writes([overdue]).await;
    wait_until("the overdue run", async || {
        fixture.claim_numbers(WorkerId(worker), 9).await == [9_999]
    })
    .await;
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn step_is_one_prepared_call_unless_a_pooler_is_in_between() {
    for (fixture, is_prepared) in [
        (StoreFixture::postgres().await, "t"),
        (StoreFixture::pgbouncer().await, "f"),
    ] {
        create_owned_run(&fixture, 1).await;
        fixture.test_store().psql(
            "CREATE TABLE calls (is_step boolean, is_prepared boolean);
             CREATE FUNCTION record_call() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO calls SELECT current_query() LIKE '%commit_step%',
                     EXISTS (SELECT FROM pg_prepared_statements WHERE statement = current_query());
                 RETURN NULL;
             END $$;
             CREATE TRIGGER record_call AFTER INSERT ON history EXECUTE FUNCTION record_call()",
        );

        let step = build_step(&fixture.get_run(1).await);
        assert_eq!(fixture.commit_change(step).await, COMMITTED);

        let calls = fixture.test_store().psql("SELECT * FROM calls");
        assert_eq!(calls, format!("t|{is_prepared}"));
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn step_checks_its_guards_and_keeps_a_run_with_a_message_due() {
    let fixture = StoreFixture::postgres().await;
    let worker = create_owned_run(&fixture, 1).await;
    let first_row = fixture.get_run(1).await;
    assert_eq!(
        fixture.commit_change(build_step(&first_row)).await,
        COMMITTED
    );
    let outcome = fixture.commit_change(build_step(&first_row)).await;
    assert_eq!(outcome, Ok(CommitOutcome::Conflict));

    let step = build_step(&fixture.get_run(1).await);
    assert_eq!(
        fixture.commit_change(build_message(1, "unseen")).await,
        COMMITTED
    );
    assert_eq!(fixture.commit_change(step).await, COMMITTED);
    assert!(fixture.get_run(1).await.metadata.due_at.is_some());

    fixture.deregister_worker(worker).await.unwrap();
    let outcome = fixture.commit_change(build_step(&first_row)).await;
    assert_eq!(outcome, Ok(CommitOutcome::Fenced));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn commit_follows_a_row_that_moves_while_it_waits() {
    let fixture = StoreFixture::postgres().await;
    let test_store = fixture.test_store();
    create_owned_run(&fixture, 1).await;
    create_owned_run(&fixture, 2).await;
    for run_count in [1, 2] {
        let rows = [fixture.get_run(1).await, fixture.get_run(2).await];
        let batch = Vec::from_iter(rows[..run_count].iter().map(|row| build_step(row).into()));
        let session = start_session(test_store, "BEGIN; UPDATE runs SET first_seq = 0").await;
        let release = async {
            let sql = "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'tuple' AND relation = 'runs'::regclass";
            wait_until("the commit to block", async || test_store.psql(sql) == "t").await;
            session.batch_execute("COMMIT").await.unwrap();
        };

        let (outcomes, ()) = tokio::join!(fixture.commit(batch), release);

        assert_eq!(outcomes, vec![COMMITTED; run_count]);
    }
    let revisions = test_store.psql("SELECT revision FROM runs ORDER BY number");
    assert_eq!(revisions, "3\n2");
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn cached_class_is_not_used_after_the_classes_are_replaced() {
    let fixture = StoreFixture::postgres().await;
    create_owned_run(&fixture, 1).await;
    let step = build_step(&fixture.get_run(1).await);
    fixture.test_store().psql(
        "TRUNCATE classes;
         INSERT INTO classes (id, version, status, states) VALUES (1, 1, 'failed', 'Other')",
    );

    assert_eq!(fixture.commit_change(step).await, COMMITTED);

    assert_eq!(fixture.get_run(1).await.metadata.status, Status::Waiting);
}
