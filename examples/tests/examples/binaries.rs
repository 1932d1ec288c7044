//! The binaries, run as a user would.

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use staterail::Engine;
use staterail::engine::{Filter, Happened, Status};
use tokio::process::Command;

const SUPPORT: &str = env!("CARGO_BIN_EXE_support");
const ORDER: &str = env!("CARGO_BIN_EXE_order");
const RAG: &str = env!("CARGO_BIN_EXE_rag");
const CODE_AGENT: &str = env!("CARGO_BIN_EXE_code_agent");
const BATCH_EVAL: &str = env!("CARGO_BIN_EXE_batch_eval");

fn command(program: &str, directory: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(directory)
        .env_remove("STATERAIL_STORE")
        .kill_on_drop(true);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What a command printed, if it succeeded.
async fn run(program: &str, directory: &Path, args: &[&str]) -> String {
    let output = tokio::time::timeout(
        Duration::from_mins(2),
        command(program, directory, args).output(),
    );
    let Output {
        status,
        stdout,
        stderr,
    } = output.await.expect("it ends").unwrap();
    let text = String::from_utf8([stderr, stdout].concat()).unwrap();
    assert!(status.success(), "{args:?}: {status}\n{text}");
    text
}

#[tokio::test]
async fn each_demo_shows_its_story_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let support = [
        "waiting   for review",
        #[cfg(unix)]
        "SIGKILL",
        "resumed   in Open.Review",
        "`resume` is not a transition out of `Open.Review`",
        "not applied twice",
        "outbox    1 mail",
        "all 5 steps agree",
    ];
    let order = [
        "plain: shipped",
        "Scoring > Review",
        "Shipping > Refunding > Releasing",
        "cancelled on request",
    ];
    for (program, lines) in [
        (SUPPORT, &support[..]),
        (ORDER, &order),
        (BATCH_EVAL, &["0.75  is the mean of 8 cases"]),
    ] {
        let text = run(program, directory.path(), &[]).await;
        for line in lines.iter().chain(&["rule-based stand-in"]) {
            assert!(text.contains(line), "no {line:?} in:\n{text}");
        }
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn billing_prints_its_year_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let text = run(env!("CARGO_BIN_EXE_billing"), directory.path(), &[]).await;
    for expected in ["12 months closed", "2465.00   2465.00", "5  Suspended"] {
        assert!(text.contains(expected), "no {expected:?} in:\n{text}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn an_order_is_shipped_from_the_command_line() {
    let directory = tempfile::tempdir().unwrap();
    let cart =
        r#"{"item": "kettle", "units": 1, "cents": 4000, "billed_in": "DE", "ship_to": "DE"}"#;
    run(ORDER, directory.path(), &["start", "o", cart]).await;
    assert!(
        !directory.path().join("ledger.db").exists(),
        "only a worker opens the ledger"
    );
    let mut worker = command(ORDER, directory.path(), &["worker"])
        .spawn()
        .unwrap();
    run(
        ORDER,
        directory.path(),
        &["watch", "o", "--until", "Shipped"],
    )
    .await;
    worker.kill().await.unwrap();
}

#[tokio::test]
async fn a_killed_batch_carries_on_and_scores_no_case_again() -> Result<(), staterail::Error> {
    let directory = tempfile::tempdir().unwrap();
    let line =
        |n| format!("{{\"question\": \"{n}\", \"expected\": \"red\", \"answer\": \"red\"}}\n");
    fs::write(
        directory.path().join("cases.jsonl"),
        (0..100).map(line).collect::<String>(),
    )
    .unwrap();
    let args = |rate| ["--cases", "cases.jsonl", "--per-second", rate];
    let store = format!("sqlite://{}", directory.path().join("runs.db").display());
    let reader = Engine::builder(store).open().await?;
    let done = Filter {
        status: Some(Status::Done),
        limit: 1000,
        ..Filter::default()
    };

    let mut slow = command(BATCH_EVAL, directory.path(), &args("2"))
        .spawn()
        .unwrap();
    while reader.list(&done).await?.len() < 2 {
        assert_eq!(slow.try_wait().unwrap(), None);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    slow.kill().await.unwrap();
    let before = reader.list(&done).await?;
    assert!(before.len() < 100);

    let text = run(BATCH_EVAL, directory.path(), &args("1000")).await;
    assert!(text.contains("1.00  is the mean of 100 cases"), "{text}");
    let after = reader.list(&done).await?;
    assert_eq!(after.len(), 101, "one batch, and one run for each case");
    for case in &before {
        let history = reader.history(&case.id, 0, 10).await?;
        assert!(
            history.iter().all(
                |entry| matches!(entry.what, Happened::Step { .. }) && entry.at <= case.updated
            )
        );
    }
    Ok(())
}

#[tokio::test]
async fn rag_answers_from_a_folder_and_cites_it() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(
        directory.path().join("cafe.txt"),
        "We open at nine.\n\nEspresso costs two euros.",
    )
    .unwrap();
    let text = run(
        RAG,
        directory.path(),
        &["--folder", ".", "--ask", "How much is espresso?"],
    )
    .await;
    for line in [
        "rule-based stand-in",
        "answer    Espresso costs two euros.",
        "see       cafe.txt#p2",
    ] {
        assert!(text.contains(line), "no {line:?} in:\n{text}");
    }
}

#[tokio::test]
async fn the_code_agents_demo_ends_green_and_leaves_no_file() {
    let directory = tempfile::tempdir().unwrap();
    let text = run(CODE_AGENT, directory.path(), &[]).await;
    for line in [
        "scripted stand-in",
        "-> Paused",
        "-> Working.Coding.CallingTools",
        "The tests pass.",
    ] {
        assert!(text.contains(line), "no {line:?} in:\n{text}");
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
