//! What one handle learns of another's writes.

use std::time::Duration;

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::wait_until;

use super::fixture::*;

on_every_store![
    changed_runs_are_listed_from_a_cursor,
    runs_are_loaded_in_batches_and_by_number,
];

const TIMEOUT: Duration = Duration::from_secs(60);

/// Receives until `expected` arrives, and returns all that preceded it or came with it.
async fn receive_until(queue: &NotificationQueue, expected: Notification) -> Vec<Notification> {
    let mut received = Vec::new();
    while !received.contains(&expected) {
        let notifications = tokio::time::timeout(TIMEOUT, queue.receive()).await;
        received.extend(notifications.expect("a notification arrives"));
    }
    received
}

fn build_idle_notification(number: u64) -> Notification {
    Notification::Idle(NameHash::new(&format_run_id(number)))
}

async fn finish_run(fixture: &StoreFixture, number: u64) {
    let finish = |write: &mut RunWrite| write.metadata.status = Status::Done;
    fixture.update_run(number, finish).await;
}

async fn changed_runs_are_listed_from_a_cursor(fixture: StoreFixture) {
    fixture.commit_writes([build_creation(1)]).await;
    let first = fixture.list_changed_runs("", 9).await.unwrap();
    assert_eq!(first.run_ids, None);
    fixture.commit_writes([2, 3].map(build_creation)).await;

    let second = fixture.list_changed_runs(&first.cursor, 3).await.unwrap();

    let run_ids = modify(second.run_ids.unwrap(), |run_ids| run_ids.sort());
    assert_eq!(run_ids, [2, 3].map(format_run_id));
    let truncated = fixture.list_changed_runs(&first.cursor, 2).await.unwrap();
    assert_eq!(truncated.run_ids, None);
    let third = fixture.list_changed_runs(&second.cursor, 3).await.unwrap();
    assert_eq!(third.run_ids, Some(Vec::new()));
}

async fn runs_are_loaded_in_batches_and_by_number(fixture: StoreFixture) {
    fixture.commit_writes([1, 2, 3].map(build_creation)).await;
    let expected = [fixture.get_run(1).await, fixture.get_run(3).await];

    let rows = fixture.load_runs(&[1, 3, 4].map(format_run_id)).await;

    let rows = modify(rows.unwrap(), |rows| rows.sort_by_key(|row| row.number));
    assert_eq!(rows, expected);
    let row = fixture.load_numbered_run(RunNumber(3)).await.unwrap();
    assert_eq!(row.as_ref(), expected.last());
    assert_eq!(fixture.load_numbered_run(RunNumber(4)).await, Ok(None));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn changed_runs_include_a_late_commit_and_wait_for_no_open_transaction() {
    let fixture = StoreFixture::postgres().await;
    fixture.commit_writes([build_creation(1)]).await;
    let cursor = fixture.list_changed_runs("", 9).await.unwrap().cursor;
    let sql = "BEGIN; INSERT INTO history (run, seq, bytes, stamp)
               SELECT 1, 1, '', pg_current_xact_id()::text::bigint + feed_offset FROM staterail_format";
    let session = start_session(fixture.test_store(), sql).await;
    fixture.commit_writes([build_creation(2)]).await;

    let during = fixture.list_changed_runs(&cursor, 9).await.unwrap();
    session.batch_execute("COMMIT").await.unwrap();
    let after = fixture.list_changed_runs(&during.cursor, 9).await.unwrap();

    assert_eq!(during.run_ids, Some(vec![format_run_id(2)]));
    assert_eq!(after.run_ids, Some(vec![format_run_id(1)]));
}

#[tokio::test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
async fn only_writes_that_concern_a_listening_process_notify() {
    let fixture = StoreFixture::postgres().await;
    let (server_url, schema) = fixture.test_store().server_and_schema();
    let connect = tokio_postgres::connect(server_url, tokio_postgres::NoTls);
    let (observer, mut connection) = connect.await.unwrap();
    let (sender, mut payloads) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        use tokio_postgres::AsyncMessage::Notification;
        while let Some(Ok(message)) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            if let Notification(notification) = message {
                _ = sender.send(notification.payload().to_owned());
            }
        }
    });
    let sql = format!("SELECT 'staterail_' || to_hex(hashtextextended('{schema}', 0))");
    let channel = fixture.test_store().psql(&sql);
    (observer.batch_execute(&format!("LISTEN {channel}")).await).unwrap();

    // The observer holds no listener's lock, so the writer is alone.
    fixture.commit_writes([1, 2].map(build_creation)).await;
    finish_run(&fixture, 1).await;
    (observer
        .batch_execute(&format!("NOTIFY {channel}, 'end'"))
        .await)
        .unwrap();
    assert_eq!(payloads.recv().await.unwrap(), "end");

    let other = fixture.open_handle().await;
    let queue = other.subscribe();
    // The listener announces itself, and the writer responds. A payload starts with its sender's ID.
    let mut receive_sender_id = async || {
        let payload = tokio::time::timeout(TIMEOUT, payloads.recv()).await;
        payload.unwrap().unwrap()[..16].to_owned()
    };
    let listener_id = receive_sender_id().await;
    while receive_sender_id().await == listener_id {}
    let worker_id = fixture.register_live_worker().await;
    for step in 0..10 {
        let take_step = |write: &mut RunWrite| {
            write.metadata.status = Status::Running;
            write.metadata.states = [format!("Step{step}").into()].into();
            write.metadata.owner = Some(worker_id);
        };
        fixture.update_run(2, take_step).await;
    }
    finish_run(&fixture, 2).await;

    receive_until(&queue, build_idle_notification(2)).await;
    observer.batch_execute("SELECT").await.unwrap();
    let payloads = std::iter::from_fn(|| payloads.try_recv().ok());
    assert_eq!(
        payloads.filter(|it| !it.starts_with(&listener_id)).count(),
        1
    );
}

#[cfg(unix)]
#[tokio::test]
async fn sqlite_sockets_are_removed_when_stale_or_closed() {
    let fixture = StoreFixture::sqlite().await;
    let path = fixture.test_store().url().trim_start_matches("sqlite://");
    let directory = std::path::PathBuf::from(format!("{path}-sockets"));
    std::fs::create_dir(&directory).unwrap();
    let stale_path = directory.join("0badf00d");
    drop(std::os::unix::net::UnixDatagram::bind(&stale_path).unwrap());
    let other = fixture.open_handle().await;
    let queue = other.subscribe();
    assert!(!stale_path.exists());
    fixture.commit_writes([build_creation(1)]).await;

    finish_run(&fixture, 1).await;

    let expected = build_idle_notification(1);
    let received = receive_until(&queue, expected).await;
    assert_eq!(received, [Notification::Unspecified, expected]);
    drop(other);
    wait_until("the directory to be removed", async || !directory.exists()).await;
}

#[cfg(unix)]
#[tokio::test]
async fn sqlite_writer_marks_a_socket_that_is_not_read() {
    let fixture = StoreFixture::sqlite().await;
    let path = fixture.test_store().url().trim_start_matches("sqlite://");
    let directory = std::path::PathBuf::from(format!("{path}-sockets"));
    std::fs::create_dir(&directory).unwrap();
    let path = directory.join("0badf00d");
    let _unread = std::os::unix::net::UnixDatagram::bind(&path).unwrap();
    let filler = || {
        let socket = std::os::unix::net::UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to(&[0], &path)
    };
    while filler().is_ok() {}
    fixture.commit_writes([build_creation(1)]).await;

    finish_run(&fixture, 1).await;

    assert!(path.with_extension("lost").exists());
}

#[tokio::test]
async fn sqlite_is_polled_where_a_socket_path_would_be_too_long() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("x".repeat(120));
    let url = format!("sqlite://{}", path.display());
    let writer = open(&url, Access::Create).await.unwrap();
    let reader = open(&url, Access::Existing).await.unwrap();
    let queue = reader.subscribe();
    queue.receive().await;

    let change = build_change([build_creation(1)]);
    assert_eq!(writer.commit(vec![change.into()]).await, [COMMITTED]);

    receive_until(&queue, Notification::Unspecified).await;
}
