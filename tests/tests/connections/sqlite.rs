//! The forms of SQLite URL that sqlx accepts.

use std::{assert_matches, fs};

use staterail::store::{Access, StoreError, open};
use staterail::{Engine, Error, States, workflow};

#[derive(States, Clone, serde::Serialize, serde::Deserialize)]
enum Approval {
    #[state(initial)]
    Pending,
    #[state(done)]
    Approved,
}

#[workflow(name = "approval")]
impl Approval {
    #[on]
    fn approve(_: approval::Pending) -> approval::Approved {
        approval::Approved
    }
}

#[tokio::test]
async fn mode_limits_access_and_never_widens_it() {
    let directory = tempfile::tempdir().unwrap();
    let format_url = |query| format!("sqlite://{}/runs.db?{query}", directory.path().display());
    for (query, access) in [
        ("mode=ro", Access::Create),
        ("mode=rw", Access::Create),
        ("mode=rwc", Access::Existing),
    ] {
        assert_matches!(
            open(&format_url(query), access).await.err(),
            Some(StoreError::Missing(_))
        );
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);

    let open_client = |query| {
        Engine::builder(format_url(query))
            .register::<Approval>(())
            .client()
            .open()
    };
    for (run_id, query) in [("a", "mode=rwc&cache=shared"), ("b", "mode=rw")] {
        let engine = open_client(query).await.unwrap();
        engine
            .start::<Approval>(run_id, (), approval::Pending)
            .await
            .unwrap();
    }
    let reader = open_client("mode=ro").await.unwrap();
    assert_eq!(reader.show("b").await.unwrap().state, "Pending");
    let started = reader.start::<Approval>("c", (), approval::Pending).await;
    assert_matches!(started.err(), Some(Error::Store(StoreError::ReadOnly(_))));
}

#[tokio::test]
async fn memory_forms_create_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let named_url = format!(
        "sqlite://{}/runs.db?mode=memory",
        directory.path().display()
    );
    for url in [
        "sqlite::memory:",
        "sqlite://:memory:",
        "sqlite://?mode=memory",
        &named_url,
    ] {
        let engine = Engine::builder(url)
            .register::<Approval>(())
            .open()
            .await
            .unwrap();
        let run = engine
            .start::<Approval>("a", (), approval::Pending)
            .await
            .unwrap();
        run.approve().await.unwrap();
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn percent_sign_opens_the_file_that_exists() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("my data")).unwrap();
    for (address, expected_name) in [
        ("100%.db?mode=rwc", "100%.db"),
        ("a%20b.db", "a%20b.db"),
        ("a%20b.db?mode=rwc", "a%20b.db"),
        ("c%20d.db?mode=rwc", "c d.db"),
        ("c%20d.db", "c d.db"),
        ("my%20data/runs.db", "my data/runs.db"),
    ] {
        let url = format!("sqlite:{}/{address}", directory.path().display());
        open(&url, Access::Create).await.unwrap();
        assert!(directory.path().join(expected_name).exists(), "{address}");
    }
    for name in ["a b.db", "c%20d.db"] {
        assert!(
            !directory.path().join(name).exists(),
            "{name} is a second store"
        );
    }
}

#[tokio::test]
async fn unsupported_option_is_refused_before_any_file_is_created() {
    let directory = tempfile::tempdir().unwrap();
    for (query, cause) in [
        ("mode=w", "`rwc`"),
        ("immutable=1", "locks"),
        ("vfs=unix-none", "locks"),
        ("key=hunter2", "`mode`"),
    ] {
        let url = format!("sqlite://{}/runs.db?{query}", directory.path().display());
        let error = open(&url, Access::Create).await.err();
        assert_matches!(error, Some(StoreError::BadUrl(message)) if message.contains(cause) && !message.contains("hunter2"));
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn copy_refuses_a_read_only_source() {
    let directory = tempfile::tempdir().unwrap();
    let source_url = format!("sqlite://{}/runs.db", directory.path().display());
    open(&source_url, Access::Create).await.unwrap();
    let target_url = format!("postgres://me@/db?host={}", directory.path().display());
    let copied = staterail::store::copy(&format!("{source_url}?mode=ro"), &target_url, drop).await;
    assert_matches!(copied, Err(StoreError::BadUrl(message)) if message.contains("mode=ro"));
}
