//! Files, processes and the store in memory.

use std::assert_matches;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use staterail::store::internal::*;
use staterail::store::*;
use staterail_tests::store as fresh;

use crate::store::fixture::*;

fn read_files(directory: &Path) -> BTreeMap<String, Vec<u8>> {
    let read = |entry: fs::DirEntry| {
        (
            entry.file_name().into_string().unwrap(),
            fs::read(entry.path()).unwrap(),
        )
    };
    fs::read_dir(directory)
        .unwrap()
        .map(|entry| read(entry.unwrap()))
        .collect()
}

#[tokio::test]
async fn bad_url_is_explained_without_being_quoted() {
    let directory = format!("sqlite://{}", std::env::temp_dir().display());
    for (url, hint) in [
        ("", "sqlite://runs.db"),
        ("runs.db", "sqlite://runs.db"),
        ("mysql://me:hunter2@localhost/db", "postgres://"),
        ("sqlite://", "no file"),
        ("sqlite://runs.db?key=hunter2", "options"),
        (&directory, "directory"),
    ] {
        let StoreError::BadUrl(message) = expect_open_error(url, Access::Create).await else {
            panic!("{url}")
        };
        assert!(
            message.contains(hint) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn only_create_access_creates_a_file() {
    let test_store = fresh::sqlite();
    for access in [Access::Existing, Access::ReadOnly] {
        assert_matches!(
            expect_open_error(test_store.url(), access).await,
            StoreError::Missing(_)
        );
    }
    let error = expect_open_error(&format!("{}/deeper.db", test_store.url()), Access::Create).await;
    assert!(
        error.to_string().ends_with("runs.db does not exist"),
        "{error}"
    );
    assert!(read_files(test_store.directory()).is_empty());

    drop(
        open(&format!("\u{feff}{}\r\n", test_store.url()), Access::Create)
            .await
            .unwrap(),
    );
    assert_eq!(
        Vec::from_iter(read_files(test_store.directory()).keys()),
        ["runs.db"]
    );
}

#[tokio::test]
async fn reading_changes_no_file() {
    let test_store = fresh::sqlite();
    let writer = open(test_store.url(), Access::Create).await.unwrap();
    writer
        .commit(vec![build_change([build_creation(1)]).into()])
        .await;
    drop(writer);
    let before = read_files(test_store.directory());

    let reader = open(test_store.url(), Access::ReadOnly).await.unwrap();
    assert!(reader.load_run(&format_run_id(1)).await.unwrap().is_some());
    let refused = reader
        .commit(vec![build_change([build_creation(2)]).into()])
        .await;
    assert_matches!(refused[..], [Err(StoreError::ReadOnly(_))]);
    assert_matches!(
        reader.register_worker("worker", HOUR, &[]).await,
        Err(StoreError::ReadOnly(_))
    );
    drop(reader);

    assert!(read_files(test_store.directory()) == before);
}

#[tokio::test]
async fn foreign_or_newer_file_is_refused_unmodified() {
    for kind in ["text", "database", "logged database", "newer"] {
        let test_store = fresh::sqlite();
        let path = test_store.directory().join("runs.db");
        let sql = |sql| {
            rusqlite::Connection::open(&path)
                .unwrap()
                .execute_batch(sql)
                .unwrap()
        };
        match kind {
            "text" => fs::write(&path, "notes\n".repeat(500)).unwrap(),
            "database" => sql("CREATE TABLE runs (x)"),
            "logged database" => sql("PRAGMA journal_mode = WAL; CREATE TABLE runs (x)"),
            _ => {
                drop(open(test_store.url(), Access::Create).await.unwrap());
                sql("PRAGMA user_version = 4");
            }
        }
        let before = read_files(test_store.directory());
        for access in [Access::Create, Access::Existing, Access::ReadOnly] {
            match expect_open_error(test_store.url(), access).await {
                StoreError::Format {
                    found: 4,
                    supported: 3,
                } if kind == "newer" => {}
                StoreError::Foreign(name) if kind != "newer" => assert!(name.ends_with("runs.db")),
                error => panic!("{kind}: {error}"),
            }
            assert!(read_files(test_store.directory()) == before, "{kind}");
        }
    }
}

#[tokio::test]
async fn erased_secrets_are_in_no_file() {
    let fixture = StoreFixture::sqlite().await;
    let marker = |secret: u64| format!("<secret {secret:04}>");
    let name = |secret: u64| {
        let scattered = secret.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
        AttachmentId(scattered.repeat(4).try_into().unwrap())
    };
    // Sizes vary and neighbours go first, so that SQLite moves secrets between pages.
    let write = |secret| {
        let bytes = marker(secret)
            .repeat(2 + (secret * secret % 83) as usize)
            .into_bytes()
            .into();
        let new = Attachment {
            id: name(secret),
            bytes,
            ..build_attachment(0, AttachmentKind::Secret)
        };
        modify(build_creation(secret), |write| {
            write.metadata.status = Status::Done;
            write.attachments.new.push(new);
        })
    };
    let mut kept = Vec::new();
    for round in 0..12 {
        let new = round * 400..(round + 1) * 400;
        fixture.commit_writes(new.clone().map(write)).await;
        kept.extend(new);
        let crashing = |secret: &mut u64| name(secret.pow(2) + round * 9999).0[1] < 90;
        let (removed, erased): (Vec<_>, Vec<_>) = kept
            .extract_if(.., crashing)
            .partition(|secret| secret % 4 > 0);
        fixture
            .delete_runs(&Vec::from_iter(removed.into_iter().map(RunNumber)))
            .await
            .unwrap();
        let erased = erased.into_iter().map(|secret| (name(secret), Vec::new()));
        fixture.rewrite_secrets(erased.collect()).await.unwrap();

        let bytes =
            Vec::from_iter(read_files(fixture.test_store().directory()).into_values()).concat();
        let text = String::from_utf8_lossy(&bytes);
        let found = text
            .split("<secret ")
            .filter_map(|rest| rest.get(..4)?.parse().ok());
        let (found, kept) = (
            BTreeSet::<u64>::from_iter(found),
            kept.iter().copied().collect(),
        );
        assert_eq!(&found ^ &kept, BTreeSet::new(), "round {round}");
    }
}

/// Runs `test` again in another process, which finds the store's URL in `STORE_OF_CHILD`.
fn spawn_test(test: &str, url: &str) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", test, "--nocapture"])
        .env("STORE_OF_CHILD", url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

fn wait_until_ready(child: &mut Child) {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
}

fn signal_ready_and_wait() {
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[tokio::test]
async fn four_processes_create_one_file_and_all_commit() {
    if let Ok(url) = std::env::var("STORE_OF_CHILD") {
        signal_ready_and_wait();
        let (store, run) = (
            open(&url, Access::Create).await.unwrap(),
            std::process::id().into(),
        );
        let mut write = build_creation(run);
        for seq in 1..=200 {
            assert_eq!(
                store.commit(vec![build_change([write]).into()]).await,
                [Ok(CommitOutcome::Committed)]
            );
            write = build_update(&store.load_run(&format_run_id(run)).await.unwrap().unwrap());
            write.history.push(build_entry(run, seq));
        }
        return;
    }
    let test_store = fresh::sqlite();
    let test = "store::sqlite::four_processes_create_one_file_and_all_commit";
    let mut children = [(); 4].map(|()| spawn_test(test, test_store.url()));
    children.iter_mut().for_each(wait_until_ready);
    children
        .iter_mut()
        .for_each(|child| drop(child.stdin.take()));
    assert!(
        children
            .iter_mut()
            .all(|child| child.wait().unwrap().success())
    );

    let fixture = StoreFixture::open(test_store).await;
    for child in children {
        assert_eq!(
            fixture
                .load_seqs(child.id().into(), 0, Direction::Forward, 999)
                .await
                .len(),
            200
        );
    }
}

#[tokio::test]
async fn killed_worker_is_taken_over_before_its_lease_expires() {
    if let Ok(url) = std::env::var("STORE_OF_CHILD") {
        let store = open(&url, Access::Existing).await.unwrap();
        let worker = store.register_worker("crashing", HOUR, &[]).await.unwrap();
        assert_eq!(
            get_numbers(
                &store
                    .claim(&build_claim_request(worker, 1))
                    .await
                    .unwrap()
                    .runs
            ),
            [1]
        );
        return signal_ready_and_wait();
    }
    let fixture = StoreFixture::sqlite().await;
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.due_at = Some(0)
        })])
        .await;
    let test = "store::sqlite::killed_worker_is_taken_over_before_its_lease_expires";
    let mut child = spawn_test(test, fixture.test_store().url());
    wait_until_ready(&mut child);
    let successor = fixture.register_live_worker().await;
    assert_eq!(fixture.claim_numbers(successor, 1).await, [0; 0]);

    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!(fixture.claim_numbers(successor, 1).await, [1]);
    fixture.deregister_worker(successor).await.unwrap();
    assert!(
        read_files(fixture.test_store().directory())
            .keys()
            .all(|name| !name.contains("worker"))
    );
}

#[tokio::test(start_paused = true)]
async fn memory_store_uses_paused_clock_and_treats_dropped_handle_as_exited() {
    let fixture = StoreFixture::memory().await;
    let (started_at, crashing, successor) = (
        fixture.now(),
        fixture.open_handle().await,
        fixture.register_live_worker().await,
    );
    fixture
        .commit_writes([modify(build_creation(1), |write| {
            write.metadata.due_at = Some(started_at + HOUR)
        })])
        .await;
    let first = build_claim_request(
        crashing
            .register_worker("crashing", 9 * HOUR, &[])
            .await
            .unwrap(),
        1,
    );
    assert!(crashing.claim(&first).await.unwrap().runs.is_empty());

    tokio::time::sleep(Duration::from_millis(HOUR)).await;
    assert_eq!(fixture.now(), started_at + HOUR);
    assert_eq!(
        get_numbers(&crashing.claim(&first).await.unwrap().runs),
        [1]
    );
    assert_eq!(fixture.claim_numbers(successor, 1).await, [0; 0]);

    drop(crashing);
    assert_eq!(fixture.claim_numbers(successor, 1).await, [1]);
}

#[cfg(unix)]
#[tokio::test]
async fn write_protected_file_is_refused_and_gets_no_wal() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;

    if let Ok(url) = std::env::var("STORE_OF_CHILD") {
        for access in [Access::Create, Access::ReadOnly] {
            assert_matches!(
                expect_open_error(&url, access).await,
                StoreError::ReadOnly(_)
            );
        }
        return;
    }
    let test_store = fresh::sqlite();
    drop(open(test_store.url(), Access::Create).await.unwrap());
    let (file, program) = (
        test_store.directory().join("runs.db"),
        test_store.directory().join("test"),
    );
    fs::set_permissions(&file, fs::Permissions::from_mode(0o444)).unwrap();
    fs::set_permissions(test_store.directory(), fs::Permissions::from_mode(0o777)).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    // Root may write anything, so a copy of this program runs as nobody.
    if file.metadata().unwrap().uid() == 0 {
        let copy = Command::new("cp")
            .arg(child.get_program())
            .arg(&program)
            .status();
        assert!(copy.unwrap().success());
        child = Command::new(&program);
        child.uid(65534);
    }
    child.args([
        "--exact",
        "store::sqlite::write_protected_file_is_refused_and_gets_no_wal",
    ]);

    let output = child
        .env("STORE_OF_CHILD", test_store.url())
        .output()
        .unwrap();

    assert!(
        String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"),
        "{output:?}"
    );
    assert!(!test_store.directory().join("runs.db-shm").exists());
}

#[cfg(unix)]
#[tokio::test]
async fn new_file_and_wal_are_accessible_only_to_their_owner() {
    use std::os::unix::fs::PermissionsExt;
    let test_store = fresh::sqlite();
    let _store = open(test_store.url(), Access::Create).await.unwrap();
    for name in ["runs.db", "runs.db-wal"] {
        let mode = test_store
            .directory()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
}

#[tokio::test]
async fn erasure_waiting_for_a_reader_blocks_no_commit() {
    let test_store = fresh::sqlite();
    let store = open(test_store.url(), Access::Create).await.unwrap();
    let backup = rusqlite::Connection::open(test_store.directory().join("runs.db")).unwrap();
    backup
        .execute_batch("BEGIN; SELECT count(*) FROM runs")
        .unwrap();
    let commits = async {
        for run in 1..=3 {
            let outcomes = store
                .commit(vec![build_change([build_creation(run)]).into()])
                .await;
            assert_eq!(outcomes, [Ok(CommitOutcome::Committed)]);
        }
        backup.execute_batch("COMMIT").unwrap();
    };
    let (scrubbed, ()) = tokio::join!(biased; store.rewrite_secrets(Vec::new()), commits);
    assert_eq!(scrubbed, Ok(()));
}

#[tokio::test]
async fn deletion_and_trimming_keep_the_wal_small() {
    const PAYLOAD_BYTES: usize = 250_000;
    const ROW_COUNT: u64 = 100;
    for layout in ["many runs", "one history", "trimmed history"] {
        let fixture = StoreFixture::sqlite().await;
        let build_row = |seq| HistoryRow {
            seq,
            bytes: vec![1; PAYLOAD_BYTES],
        };
        let build_run = |number, history| {
            modify(build_creation(number), |write| {
                (write.metadata.status, write.history) = (Status::Done, history)
            })
        };
        let writes: Vec<_> = match layout {
            "many runs" => (0..ROW_COUNT)
                .map(|number| build_run(number, vec![build_row(0)]))
                .collect(),
            _ => vec![build_run(0, (0..ROW_COUNT).map(build_row).collect())],
        };
        let numbers = Vec::from_iter(writes.iter().map(|write| write.number));
        fixture.commit_writes(writes).await;
        let directory = fixture.test_store().directory();
        let connection = rusqlite::Connection::open(directory.join("runs.db")).unwrap();
        connection
            .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
            .unwrap();

        let expected_row_count = if layout == "trimmed history" {
            assert_eq!(
                fixture.trim_history(RunNumber(0), u64::MAX).await,
                Ok(ROW_COUNT - 1)
            );
            1
        } else {
            assert_eq!(
                fixture.delete_runs(&numbers).await,
                Ok(numbers.len() as u64)
            );
            0
        };

        let wal_bytes = directory.join("runs.db-wal").metadata().unwrap().len();
        assert!(
            wal_bytes < 10 << 20,
            "{layout}: the WAL has {wal_bytes} bytes"
        );
        let sql = "SELECT count(*) FROM history WHERE run IS NOT NULL";
        assert_eq!(
            connection.query_row(sql, [], |row| row.get(0)),
            Ok(expected_row_count)
        );
    }
}
