//! Checked-in transition tables, and the suites that are generated from them.
//!
//! To rewrite the tables, run with `TRYBUILD=overwrite` and the filter `_match`. The tests of edited
//! tables expect failures, which that variable turns into rewrites.

use std::path::Path;
use std::{env, fs, panic};

use staterail::__private::TransitionSuite;
use staterail::regression::assert_table;
use staterail::{Graph, Workflow, transition_suite};
use staterail_ui_tests::Job;

use crate::{purchase, ring};

const JOB_TABLE: &str = include_str!("tables/job.md");

transition_suite!(
    statechart_matches_its_table,
    staterail_ui_tests::Job,
    "tests/typestate/tables/job.md"
);
transition_suite!(
    thirty_states_match_their_table,
    ring::Ring,
    "tests/typestate/tables/ring.md",
    source = "tests/typestate/ring.rs",
);

transition_suite!(
    repeated_subchart_matches_its_table,
    purchase::Purchase,
    "tests/typestate/tables/purchase.md",
    source = "tests/typestate/purchase.rs",
);

/// Compares `Job` with its table after `edit`, and returns the message of a failure.
fn check_edited_table(name: &str, edit: impl FnOnce(&str) -> String) -> Result<(), String> {
    let table = JOB_TABLE.replace("\r\n", "\n");
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.md"));
    fs::write(&path, edit(&table)).unwrap();
    panic::catch_unwind(|| assert_table::<Job>(&path)).map_err(|panic| *panic.downcast().unwrap())
}

#[test]
fn table_formatting_does_not_change_the_result() {
    let edits: [fn(&str) -> String; 6] = [
        |table| table.replace('\n', "\r\n"),
        |table| format!("\u{feff}{table}"),
        |table| format!("# Transitions\n\n{table}\nReview each change.\n"),
        |table| format!("\u{feff}\r\n{}", table.replace('\n', "\r\n \t\r\n")),
        |table| table.replace(" | ", "   |\t").replace("---", ":-----"),
        |table| table.lines().rev().collect::<Vec<_>>().join("\n"),
    ];
    for edit in edits {
        assert_eq!(check_edited_table("formatted", edit), Ok(()));
        let message = check_edited_table("formatted", |table| {
            edit(&table.replace("pause()", "puase()"))
        });
        assert!(message.unwrap_err().contains("puase()"));
    }
}

#[test]
fn edge_that_the_table_lacks_is_reported() {
    let row = "| Running | pause() | | Paused |";
    let message = check_edited_table("missing", |table| table.replace(row, "")).unwrap_err();
    assert!(
        message.contains(&format!("only in the workflow: {row}")),
        "{message}"
    );
}

#[test]
fn changed_target_guard_or_bound_is_reported() {
    for (old, new) in [
        ("| Broken |\n", "| Over |\n"),
        ("| typed |", "| |"),
        ("max 2", "max 3"),
    ] {
        let message =
            check_edited_table("changed", |table| table.replacen(old, new, 1)).unwrap_err();
        assert!(message.contains("only in the table"), "{message}");
    }
}

#[test]
fn empty_table_and_repeated_row_are_reported() {
    assert!(check_edited_table("empty", |_| String::new()).is_err());
    assert!(check_edited_table("repeated", |table| table.repeat(2)).is_err());
}

/// Runs a suite from the test `test_name`, and returns its failure. It returns `None` in the child
/// process, which only compiles the cases.
fn run_failing_suite(
    test_name: &str,
    graph: Graph,
    table: &str,
    workflow_type: &str,
) -> Option<String> {
    let table_path = format!("{}/{test_name}.md", env!("CARGO_TARGET_TMPDIR"));
    fs::write(&table_path, table).unwrap();
    let suite = TransitionSuite {
        graph,
        workflow_type,
        test_path: &format!("{}::{test_name}", module_path!()),
        package_directory: env!("CARGO_MANIFEST_DIR"),
        table_path: &table_path,
        source_paths: &[],
        crate_path: "::staterail",
    };
    let result = suite.run(|program| trybuild::TestCases::new().compile_fail(program));
    (env::var_os("STATERAIL_TRANSITION_PROGRAM").is_none()).then(|| result.unwrap_err())
}

#[test]
fn misspelt_workflow_fails_the_suite() {
    let (test_name, workflow_type) = (
        "misspelt_workflow_fails_the_suite",
        "staterail_ui_tests::Jbo",
    );
    if let Some(message) = run_failing_suite(test_name, Job::graph(), JOB_TABLE, workflow_type) {
        assert!(
            message.contains("unexpected error") && message.contains("Jbo"),
            "{message}"
        );
    }
}

#[test]
fn handles_that_differ_from_the_table_fail_the_suite() {
    let mut graph = Job::graph();
    let pause = graph.edges.iter_mut().find(|edge| edge.action == "pause");
    pause.unwrap().sources = vec!["Paused".into()];
    let table = JOB_TABLE.replace("| Running | pause()", "| Paused | pause()");
    let test_name = "handles_that_differ_from_the_table_fail_the_suite";
    if let Some(message) = run_failing_suite(test_name, graph, &table, "staterail_ui_tests::Job") {
        for expected in [
            "the legal call of `pause` in `Paused` does not compile",
            "the illegal call of `pause` in `Running.Thinking` compiles",
        ] {
            assert!(message.contains(expected), "{message}");
        }
    }
}
