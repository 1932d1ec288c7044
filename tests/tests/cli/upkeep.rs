//! Deploys, history files and deleting.

use serde_json::json;
use staterail_tests::store;

use crate::cli::shell::{Shell, assert_has};

#[test]
fn a_deploy_is_checked_and_then_migrated() {
    let shell = Shell::payouts();
    shell.start("early", "rent");
    shell.approved("late", "rent");
    assert_has(&shell.ok("check"), &["Passed: 2 runs"]);
    assert_has(
        &shell.exits(1, "check --release new").out,
        &["early", "late", "Failed"],
    );

    let plan = shell.exits(1, "migrate --release both --dry-run");
    assert_has(
        &plan.out,
        &["1 run would move", "Asked", "rent is past its review"],
    );
    shell.exits(4, "migrate --release both");
    assert_eq!(shell.json("show early")["version"]["graph"], 1);
    assert_has(
        &shell.ok("migrate early --release both --yes --by ada"),
        &["1 run moved"],
    );
    assert_has(&shell.ok("history early"), &["migration", "by ada → Asked"]);
    shell.ok("send early grant --any-visit --release new");
}

#[test]
fn replay_names_the_step_that_differs_and_refuses_a_damaged_file() {
    let shell = Shell::payouts();
    shell.approved("p", "rent");
    let history = shell.ok("export p");
    assert!(!history.contains("4242-4242"));
    shell.fed(
        0,
        "replay --file -",
        format!("\u{feff}{}", history.replace('\n', "\r\n")).as_bytes(),
    );
    let edited = history.replace(r#""cents":5"#, r#""cents":6"#);
    assert_has(
        &shell.fed(2, "replay --file -", edited.as_bytes()).err,
        &["line 3"],
    );

    shell.write("fee", "");
    assert_has(&shell.exits(1, "replay p").out, &["step 1 differs"]);
    assert_has(
        &shell.fed(1, "replay --file -", history.as_bytes()).out,
        &["step 1 differs"],
    );

    shell.write("kept", "precious");
    shell.exits(2, "export p --output kept");
    assert_eq!(shell.read("kept"), "precious");
    shell.exits(3, "export absent --output new");
    assert!(!shell.path("new").exists());
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        shell.ok("export p --output private");
        let permissions = shell.path("private").metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, 0o600);
    }
}

#[test]
fn a_fork_that_would_pay_again_needs_a_yes() {
    let shell = Shell::payouts();
    shell.approved("p", "rent");
    let _worker = shell.background("worker", "log");
    shell.ok("watch p --until Paid --timeout 2m");
    assert_has(&shell.exits(4, "fork p q --at 0").err, &["`pay`", "--yes"]);
    shell.exits(3, "show q");
    assert_eq!(
        shell.json("fork p q --at 0 --yes")["states"],
        json!(["Review"])
    );
}

#[test]
fn nothing_is_deleted_without_a_yes() {
    let shell = Shell::payouts();
    shell.start("live", "rent");
    shell.start("over", "rent");
    shell.ok("terminate over --reason x --yes");
    shell.exits(2, "prune");
    shell.exits(2, "prune --finished=-1d --yes");
    assert_eq!(shell.json("prune --finished 30d --yes")["runs"], 0);
    assert_eq!(shell.json("prune --finished 0s --dry-run --yes")["runs"], 1);
    assert_has(
        &shell.exits(4, "prune --finished 0s").err,
        &["1 finished run,"],
    );
    assert_eq!(shell.json("prune --finished 0s --yes")["runs"], 1);
    assert_eq!(shell.json("list")["id"], "live");

    shell.exits(4, "erase live");
    assert_has(
        &shell.exits(1, "rotate-secrets --key-number 9").out,
        &["skipped 1"],
    );
    assert_eq!(
        shell.json("rotate-secrets --key-number 2"),
        json!({"rotated": 1, "skipped": 0})
    );
    assert_eq!(shell.json("erase live --yes"), json!({"erased": 1}));
    assert_eq!(shell.json("rotate-secrets --key-number 3")["rotated"], 0);
}

#[test]
#[cfg_attr(not(postgres), ignore = "needs PostgreSQL")]
fn a_run_goes_on_in_postgresql_after_a_copy() {
    let (old, target) = (Shell::on(store::sqlite()), store::postgres());
    old.start("p", "rent");
    let shown = old.ok("show p");
    let copy = format!("copy --to '{}'", target.url());
    let said = old.exits(0, &copy);
    assert_has(
        &(said.out + &said.err),
        &["Copied 1 run with 1 entry", "Never start a worker"],
    );
    old.exits(5, &copy);

    let new = Shell::on(target);
    let _worker = new.background("worker", "log");
    new.ok(&crate::cli::shell::offered(&shown, "send").replace("<u64>", "5"));
    new.ok("watch p --until Paid --timeout 2m");
}
