//! After a restore from a backup, nothing that was issued after the backup is valid or reused.

use std::path::PathBuf;
use std::process::Command;
use std::{assert_matches, fs};

use staterail::{Engine, Error, Token, any_visit};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::backend::Backend;
use crate::guarantees::helpers::*;
use crate::guarantees::workflows::*;

on_both_stores!(tokens_and_keys_from_after_the_backup_are_not_reused);

fn get_backup_path(store: &TestStore) -> PathBuf {
    store.directory().join("backup")
}

fn open_sqlite(store: &TestStore) -> Option<rusqlite::Connection> {
    let path = store.url().strip_prefix("sqlite://")?;
    Some(rusqlite::Connection::open(path).unwrap())
}

fn run_command(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn create_backup(store: &TestStore) {
    let path = get_backup_path(store);
    if let Some(connection) = open_sqlite(store) {
        connection
            .execute("VACUUM INTO ?", [path.to_str()])
            .unwrap();
    } else {
        let (server, schema) = store.server_and_schema();
        run_command(
            Command::new("pg_dump")
                .args(["-w", "-d", server, "-n", &format!("\"{schema}\""), "-f"])
                .arg(path),
        );
    }
}

/// Returns the URL of the restored store.
fn restore_backup(store: &TestStore) -> String {
    let path = get_backup_path(store);
    if store.url().starts_with("sqlite:") {
        let restored_path = store.directory().join("restored.db");
        fs::copy(path, &restored_path).unwrap();
        return format!("sqlite://{}", restored_path.display());
    }
    store.psql("DROP SCHEMA :schema CASCADE");
    let server = &store.server_and_schema().0;
    run_command(
        Command::new("psql")
            .args(["-Xqw", "-v", "ON_ERROR_STOP=1", "-d", server, "-f"])
            .arg(path),
    );
    store.url().to_owned()
}

async fn send_events(engine: &Engine, run_id: &str, events: &[PayoutEvent]) -> Token {
    for event in events {
        expect_applied(engine.send(any_visit(run_id), event.clone()).await);
    }
    load_token(engine, run_id, "Review").await
}

async fn tokens_and_keys_from_after_the_backup_are_not_reused(store: TestStore) {
    use PayoutEvent::{Resume, SetAmount, Suspend};

    // Each run's ID, its events before the restore, and its events after it.
    let cases: [(_, &[_], &[_]); 3] = [
        (
            "new visit",
            &[Suspend, SetAmount { cents: 1 }, Resume],
            &[Suspend, SetAmount { cents: 2 }, Resume],
        ),
        (
            "new change",
            &[SetAmount { cents: 1 }],
            &[SetAmount { cents: 2 }],
        ),
        ("lost change", &[SetAmount { cents: 1 }], &[]),
    ];
    let client = open_client(store.url()).await;
    for (run_id, ..) in cases {
        start_payout(&client, run_id, 900).await;
    }
    let token_in_backup = start_payout(&client, "paid", 900).await;
    create_backup(&store);

    let mut lost_tokens = Vec::new();
    for (run_id, events, _) in cases {
        lost_tokens.push(send_events(&client, run_id, events).await);
    }
    let backend = Backend::default();
    let pay = async |client: &Engine, url: &str| {
        approve_payout(client, &token_in_backup).await;
        let worker = open_worker(url, &backend).await;
        wait_until_done(&worker, "paid").await;
        worker.shutdown().await.unwrap();
    };
    pay(&client, store.url()).await;
    client.shutdown().await.unwrap();
    drop(client);

    let url = restore_backup(&store);
    let client = open_client(&url).await;
    for ((run_id, _, events), lost_token) in cases.into_iter().zip(lost_tokens) {
        let token = send_events(&client, run_id, events).await;
        assert_matches!(
            client.send(lost_token, build_approval("a")).await,
            Err(Error::Stale { .. }),
            "{run_id}"
        );
        expect_applied(client.send(token, build_approval("a")).await);
    }
    pay(&client, &url).await;
    let calls = backend.list_calls("pay");
    assert_eq!(calls.len(), 2);
    assert_ne!(calls[0].idempotency_key, calls[1].idempotency_key);
}
