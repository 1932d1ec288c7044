//! One real program is killed with runs in every state, and its next release finishes them.

use std::assert_matches;
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde_json::json;
use staterail::Engine;
use staterail::engine::{Access, Cause, Filter, Happened, RunView, Status};
use staterail_tests::services::with_timeout;
use staterail_tests::store;

struct Release {
    process: Child,
    output: BufReader<ChildStdout>,
    lines: Vec<String>,
}

impl Release {
    fn start(program: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self {
            process,
            output,
            lines: Vec::new(),
        }
    }

    fn has_said(&mut self, start: &str) {
        while !self.lines.iter().any(|line| line.starts_with(start)) {
            let line = (&mut self.output).lines().next();
            self.lines.push(line.expect("it ended early").unwrap());
        }
    }

    fn tell(&mut self, line: impl std::fmt::Display) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// Kills it, and gives all that it said.
    fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        self.lines
            .extend((&mut self.output).lines().map(Result::unwrap));
        std::mem::take(&mut self.lines)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

async fn arrived(reader: &Engine, run: &str, state: &str) -> RunView {
    with_timeout(async {
        loop {
            let view = reader.show(run).await.unwrap();
            if view.summary.states == [state] {
                return view;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

/// Returns how the runs that were live ended, and which of them were audited.
async fn deploy(mode: &str) -> (Vec<RunView>, Vec<String>) {
    let store = store::fresh();
    let mut first = Release::start(env!("CARGO_BIN_EXE_expense-v1"), &[store.url()]);
    for line in [
        "started",
        "call mail mail",
        "call pay pay",
        "call score score",
    ] {
        first.has_said(line);
    }
    first.tell("go");
    first.has_said("ready");
    let mut calls = first.kill();

    let reader = Engine::builder(store.url())
        .access(Access::ReadOnly)
        .open()
        .await
        .unwrap();
    let runs = reader.list(&Filter::default()).await.unwrap();
    let graph = reader.graph(&runs[0].version).await.unwrap().unwrap();
    let held: BTreeSet<_> = runs.iter().map(|run| &*run.states[0]).collect();
    assert_eq!(
        held,
        graph.states.iter().map(|state| &*state.name).collect()
    );
    let (review, snoozed) = (
        reader.show("review").await.unwrap(),
        reader.show("snoozed").await.unwrap(),
    );

    let mut second = Release::start(env!("CARGO_BIN_EXE_expense-v2"), &[store.url(), mode]);
    second.has_said("ready");
    assert_eq!(reader.show("review").await.unwrap().timers, review.timers);
    second.tell(&review.accepted[0].token);
    for run in ["score", "snoozed"] {
        second.tell(&arrived(&reader, run, "Review").await.accepted[0].token);
    }
    let mut ends = Vec::new();
    for run in ["mail", "pay", "review", "score", "snoozed"] {
        ends.push(arrived(&reader, run, "Paid").await);
    }
    calls.extend(second.kill());

    let history = reader.history("snoozed", 0, 100).await.unwrap().into_iter();
    let woke: Vec<_> = history
        .filter(|entry| {
            matches!(
                entry.what,
                Happened::Step {
                    cause: Cause::Timer { .. },
                    ..
                }
            )
        })
        .collect();
    assert_matches!(&woke[..], [only] if only.at >= snoozed.timers[0].due,
        "{woke:?}");
    let calls_of = |start: &str| -> Vec<_> {
        calls
            .iter()
            .filter(|line| line.starts_with(start))
            .collect()
    };
    assert_eq!(
        calls_of("call mail mail").len(),
        1,
        "what is in doubt is not repeated"
    );
    assert_eq!(
        calls_of("call mail pay").len(),
        1,
        "what has acted is not repeated"
    );
    assert_matches!(calls_of("call pay pay")[..], [one, two] if one == two,
        "a retry keeps its key");
    assert!(ends.iter().all(|end| end.summary.status == Status::Done));
    assert_eq!(
        reader.show("paid").await.unwrap().state,
        json!({"Paid": {"euros": 7}})
    );

    let audited = ends.iter().map(|end| end.summary.id.to_string());
    let audited = audited
        .filter(|run| !calls_of(&format!("call {run} audit")).is_empty())
        .collect();
    (ends, audited)
}

#[tokio::test]
async fn the_next_release_finishes_pinned_runs_under_their_old_definition() {
    let (ends, audited) = deploy("pinned").await;
    for end in ends {
        assert_eq!(
            (end.summary.version.graph, end.state),
            (1, json!({"Paid": {"euros": 7}}))
        );
    }
    assert!(audited.is_empty());
}

#[tokio::test]
async fn the_next_release_migrates_runs_and_finishes_them_under_the_new_one() {
    let (ends, audited) = deploy("migrated").await;
    // The doubt about its mail ended the first before it could move.
    assert_eq!(ends[0].state, json!({"Paid": {"euros": 7}}));
    for end in &ends[1..] {
        assert_eq!(
            (end.summary.version.graph, &end.state),
            (2, &json!({"Paid": {"cents": 700}}))
        );
    }
    assert_eq!(audited, ["review", "score", "snoozed"]);
}
