//! PostgreSQL under timeouts, connection limits, long transactions, restores and renames.

use std::assert_matches;
use std::sync::Arc;

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store as fresh;
use staterail_tests::wait_until;

use crate::store::fixture::*;

async fn open_with_setting(fixture: &StoreFixture, setting: &str) -> Arc<dyn Store> {
    let url = format!("{}&options=-c%20{setting}", fixture.test_store().url());
    open(&url, Access::Existing).await.unwrap()
}

/// Waits until the feed has `count` entries after `cursor`, and returns their runs and positions.
async fn wait_for_feed(store: &dyn Store, cursor: FeedCursor, count: usize) -> Vec<(u64, u64)> {
    wait_until("the feed entries", async || {
        store.load_feed(cursor, None, 99).await.unwrap().len() >= count
    })
    .await;
    let entries = store.load_feed(cursor, None, 99).await.unwrap();
    Vec::from_iter(
        entries
            .iter()
            .map(|entry| (entry.cursor.run_number.0, entry.cursor.seq)),
    )
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn repeatable_server_error_is_definite_and_fails_only_its_change() {
    let fixture = StoreFixture::postgres().await;
    fixture.test_store().psql(
        "CREATE FUNCTION inject_fault() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF new.key = 'slow' THEN PERFORM pg_sleep(600); END IF;
             RAISE 'injected' USING ERRCODE = new.key;
         END $$;
         CREATE TRIGGER inject_fault BEFORE INSERT ON answers FOR EACH ROW EXECUTE FUNCTION inject_fault()",
    );
    let store = open_with_setting(&fixture, "statement_timeout%3D1500").await;
    // Out of memory, over `temp_file_limit`, an I/O error, and the timeout.
    for (fault, first_number) in ["53200", "53400", "58030", "slow"]
        .into_iter()
        .zip((0..).step_by(10))
    {
        let mut writes = [0, 1, 2, 3].map(|offset| build_creation(first_number + offset));
        writes[1]
            .dedup_records
            .push((fault.into(), vec![0; 10_000]));

        let batch = writes.map(|write| build_change([write]).into());
        let mut results = store.commit(batch.into()).await;

        match (fault, results.remove(1)) {
            ("slow", result) => assert_matches!(result, Err(StoreError::TimedOut(_))),
            (_, result) => assert_eq!(result, Err(StoreError::Failed("injected".into()))),
        }
        assert_eq!(results, [COMMITTED; 3], "{fault}");
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn lock_timeout_is_definite_and_fails_only_its_change() {
    let fixture = StoreFixture::postgres().await;
    fixture.commit_writes([build_creation(1)]).await;
    let update = build_update(&fixture.get_run(1).await);
    let store = open_with_setting(&fixture, "lock_timeout%3D100").await;
    let session = start_session(fixture.test_store(), "BEGIN; SELECT FROM runs FOR UPDATE").await;

    let batch = [update, build_creation(2)].map(|write| build_change([write]).into());
    let results = store.commit(batch.into()).await;

    session.batch_execute("ROLLBACK").await.unwrap();
    assert_matches!(
        results[..],
        [Err(StoreError::TimedOut(_)), Ok(CommitOutcome::Committed)]
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn blocked_commits_do_not_starve_reads_or_lease_renewals() {
    let fixture = StoreFixture::postgres().await;
    let worker = fixture.register_live_worker().await;
    let session = start_session(fixture.test_store(), "BEGIN; LOCK history").await;
    let mut commits = tokio::task::JoinSet::new();
    for number in 0..16 {
        let (store, change) = (
            fixture.store.clone(),
            build_change([build_creation(number)]),
        );
        commits.spawn(async move { store.commit(vec![change.into()]).await });
    }
    wait_for_lock_waiter(fixture.test_store()).await;

    assert_eq!(fixture.renew_lease(worker, HOUR).await, Ok(true));
    assert_eq!(fixture.count_runs().await, Ok(Vec::new()));

    drop(session);
    assert_eq!(commits.join_all().await.concat(), [COMMITTED; 16]);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn large_batch_is_split_by_bytes() {
    let fixture = StoreFixture::postgres().await;
    let writes = [1, 2, 3].map(|number| {
        modify(build_creation(number), |write| {
            write.checkpoint = vec![0; 22 << 20]
        })
    });

    let batch = writes.map(|write| build_change([write]).into());
    assert_eq!(fixture.commit(batch.into()).await, [COMMITTED; 3]);

    assert_eq!(
        fixture
            .test_store()
            .psql("SELECT count(DISTINCT stamp) FROM history"),
        "2"
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn reads_and_writes_share_connections_at_the_servers_limit() {
    let test_store = fresh::postgres();
    let role = &test_store.server_and_schema().1;
    test_store.psql(
        "CREATE ROLE :schema LOGIN PASSWORD 'test' CONNECTION LIMIT 2;
         CREATE SCHEMA :schema AUTHORIZATION :schema",
    );
    let url = format!(
        "postgres://{role}:test@{}",
        test_store.url().rsplit_once('@').unwrap().1
    );
    let store = open(&url, Access::Create).await.unwrap();

    let mut tasks = tokio::task::JoinSet::new();
    for number in 0..40 {
        let store = store.clone();
        tasks.spawn(async move {
            store.count_runs().await?;
            let change = build_change([build_creation(number)]);
            store.commit(vec![change.into()]).await.remove(0)
        });
    }
    let results = tasks.join_all().await;

    drop(store);
    test_store.psql("DROP SCHEMA :schema CASCADE; DROP ROLE :schema");
    assert_eq!(results, [COMMITTED; 40]);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn feed_end_ignores_other_applications_transactions() {
    let fixture = StoreFixture::postgres().await;
    let session = start_session(fixture.test_store(), "BEGIN; SELECT pg_current_xact_id()").await;
    fixture.commit_writes([build_creation(1)]).await;

    let cursor = fixture.get_feed_end().await.unwrap();

    fixture.commit_writes([build_creation(2)]).await;
    drop(session);
    assert_eq!(wait_for_feed(&*fixture, cursor, 1).await, [(2, 0)]);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn feed_end_precedes_a_commit_in_flight() {
    let fixture = StoreFixture::postgres().await;
    let session = start_session(fixture.test_store(), "BEGIN; LOCK answers").await;
    let write = modify(build_creation(1), |write| {
        write.dedup_records.push(("key".into(), Vec::new()))
    });
    let subscribe = async {
        wait_for_lock_waiter(fixture.test_store()).await;
        // A later transaction finishes first.
        fixture.register_live_worker().await;
        let cursor = fixture.get_feed_end().await.unwrap();
        drop(session);
        cursor
    };

    let ((), cursor) = tokio::join!(fixture.commit_writes([write]), subscribe);

    assert_eq!(wait_for_feed(&*fixture, cursor, 1).await, [(1, 0)]);
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn feed_stays_in_order_after_restore_to_lower_transaction_ids() {
    let fixture = StoreFixture::postgres().await;
    let beginning = fixture.get_feed_end().await.unwrap();
    fixture.commit_writes([build_creation(1)]).await;
    for seq in [1, 2] {
        // The stamps that a dump from an older server would contain, in tables with new files.
        let sql = "CLUSTER classes USING classes_pkey;
                   UPDATE history SET stamp = stamp + 1000000000; SELECT max(stamp) + 5000 FROM history";
        let commit_seq = fixture.test_store().psql(sql).parse().unwrap();
        let cursor_from_old_server = FeedCursor {
            commit_seq,
            ..beginning
        };
        let cursor = fixture.get_feed_end().await.unwrap();

        fixture
            .update_run(1, |write| write.history.push(build_entry(1, seq)))
            .await;

        for cursor in [cursor, cursor_from_old_server] {
            assert_eq!(wait_for_feed(&*fixture, cursor, 1).await, [(1, seq)]);
        }
    }
    assert_eq!(
        wait_for_feed(&*fixture, beginning, 3).await,
        [(1, 0), (1, 1), (1, 2)]
    );
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn renamed_schema_never_uses_the_store_that_has_its_old_name() {
    let (original, renamed) = (fresh::postgres(), fresh::postgres());
    let store = open(original.url(), Access::Create).await.unwrap();
    assert_eq!(
        store
            .commit(vec![build_change([build_creation(1)]).into()])
            .await,
        [COMMITTED]
    );
    // Even routines that this build must not replace are bound to the new name.
    original.psql(&format!(
        "UPDATE staterail_format SET routines_revision = routines_revision + 1;
         ALTER SCHEMA :schema RENAME TO \"{}\"",
        renamed.server_and_schema().1
    ));
    let original = StoreFixture::open(original).await;
    let error = expect_open_error(renamed.url(), Access::ReadOnly).await;
    assert!(error.to_string().contains("was renamed"), "{error}");

    let renamed = StoreFixture::open(renamed).await;
    renamed.commit_writes([build_creation(2)]).await;

    let reader = open(renamed.test_store().url(), Access::ReadOnly)
        .await
        .unwrap();
    assert_eq!(reader.list_runs(&Filter::default()).await.unwrap().len(), 2);
    assert_eq!(original.count_runs().await, Ok(Vec::new()));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn routines_are_replaced_unless_they_are_newer() {
    let fixture = StoreFixture::postgres().await;
    let test_store = fixture.test_store();
    for (revision_offset, access, is_replaced) in [
        (-1, Access::Existing, true),
        (0, Access::Existing, true),
        (0, Access::ReadOnly, false),
        (1, Access::Existing, false),
    ] {
        test_store.psql(&format!(
            "CREATE OR REPLACE FUNCTION is_live(status text) RETURNS boolean RETURN false;
             CREATE OR REPLACE VIEW feed_end AS SELECT 0::bigint AS stamp;
             UPDATE staterail_format
             SET routines_digest = 'other', routines_revision = routines_revision + {revision_offset}"
        ));

        open(test_store.url(), access).await.unwrap();

        let actual = test_store.psql("SELECT is_live('running'), stamp > 0 FROM feed_end");
        assert_eq!(
            actual,
            if is_replaced { "t|t" } else { "f|f" },
            "{revision_offset} {access:?}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn clock_follows_the_servers_clock_back() {
    let fixture = StoreFixture::postgres().await;
    let started_at = fixture.now();
    for offset_ms in [HOUR, 0] {
        fixture.test_store().psql(&format!(
            "CREATE OR REPLACE FUNCTION millis(moment timestamptz) RETURNS bigint
             RETURN floor(extract(epoch FROM moment) * 1000) + {offset_ms}"
        ));
        wait_until("the server's time", async || {
            fixture.now().abs_diff(started_at + offset_ms) < HOUR / 2
        })
        .await;
    }
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn interrupted_deletion_is_invisible_and_completed_by_the_next() {
    let fixture = StoreFixture::postgres().await;
    let (test_store, cursor) = (fixture.test_store(), fixture.get_feed_end().await.unwrap());
    let build_run = |number| {
        modify(build_creation(number), |write| {
            write.metadata.status = Status::Done;
            write.history = (0..9).map(|seq| build_entry(number, seq)).collect();
        })
    };
    fixture.commit_writes([1, 2].map(build_run)).await;

    // Only the first transaction of each, with a budget of one byte.
    let sql = "SELECT _has_garbage FROM trim_run_history(1, 7, 1); SELECT _has_garbage FROM delete_runs('{2}', 1)";
    assert_eq!(test_store.psql(sql), "t\nt");

    assert_eq!(fixture.load_seqs(1, 0, Direction::Forward, 9).await, [7, 8]);
    assert_eq!(
        fixture.load_seqs(1, 8, Direction::Backward, 9).await,
        [8, 7]
    );
    assert_eq!(fixture.load_seqs(2, 0, Direction::Forward, 9).await, [0; 0]);
    assert_eq!(wait_for_feed(&*fixture, cursor, 2).await, [(1, 7), (1, 8)]);
    assert_eq!(fixture.trim_history(RunNumber(1), 7).await, Ok(0));
    assert_eq!(
        test_store.psql("SELECT count(*), (SELECT count(*) FROM garbage) FROM history"),
        "2|0"
    );
}
