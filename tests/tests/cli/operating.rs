//! Workers that stop or die, and what an operator does next.

use std::fs;

use staterail_tests::store;
use staterail_tests::wait_until_blocking;

use crate::cli::shell::{Background, Shell, assert_has, offered};

/// A worker that is in the middle of paying these runs. On SQLite, another takes over at once.
fn paying(runs: &[&str]) -> (Shell, Background) {
    let shell = Shell::on(store::sqlite());
    shell.write("hold", "");
    runs.iter().for_each(|run| shell.approved(run, "MARKER"));
    let worker = shell.background("worker --verbose", "first");
    wait_until_blocking("the payments", || {
        shell.read("ledger").lines().count() == runs.len()
    });
    (shell, worker)
}

fn ask_to_stop(shell: &Shell, worker: &Background, signal: &str) {
    worker.signal(signal);
    wait_until_blocking("the notice", || shell.read("first").contains("Stopping"));
}

#[test]
fn a_signal_lets_the_attempt_finish_and_starts_no_other() {
    for signal in ["INT", "TERM"] {
        let (shell, worker) = paying(&["p"]);
        ask_to_stop(&shell, &worker, signal);
        shell.approved("later", "rent");
        fs::remove_file(shell.path("hold")).unwrap();
        assert_eq!(worker.exit_code(), Some(0));
        assert_eq!(shell.json("show p")["states"][0], "Paid");
        assert_eq!(shell.read("ledger").lines().count(), 1);
    }
}

#[test]
fn a_second_signal_stops_at_once_and_the_doubt_is_not_hidden() {
    let (shell, worker) = paying(&["p"]);
    ask_to_stop(&shell, &worker, "INT");
    worker.signal("INT");
    assert_eq!(worker.exit_code(), Some(130));
    let _worker = shell.background("worker", "second");
    assert_has(
        &shell.exits(1, "watch p --until Paid --timeout 2m").err,
        &["is parked"],
    );
}

#[test]
fn an_operator_settles_what_a_killed_worker_left_in_doubt() {
    let runs = ["acted", "did-not", "again", "hopeless"];
    let (shell, worker) = paying(&runs);
    drop(worker);
    fs::remove_file(shell.path("hold")).unwrap();
    let _worker = shell.background("worker", "second");
    wait_until_blocking("parking", || {
        shell.json_lines("list --status parked").len() == runs.len()
    });
    let shown = shell.ok("show acted");
    assert_has(
        &shown,
        &["it is unknown whether `pay` acted", "retry acted"],
    );

    let commands = [
        offered(&shown, "resolve").replace("<JSON>", r#"'"r-1"' --by ada"#),
        "resolve did-not pay --failed 'not in the ledger'".into(),
        "retry again".into(),
        "terminate hopeless --reason 'a test order'".into(),
    ];
    for command in &commands {
        // What is piped in is not a person's answer.
        assert_has(
            &shell.fed(4, command, b"y\n").err,
            &["nothing was done", "--yes"],
        );
    }
    shell.exits(2, "resolve acted pay --yes");
    shell.exits(2, "resolve acted pay --succeeded 7 --yes");
    assert_has(
        &shell.exits(4, "resolve acted pai --failed no").err,
        &["in doubt: `pay`"],
    );
    assert_eq!(shell.json_lines("list --status parked").len(), runs.len());

    for command in &commands {
        shell.ok(&command.replacen(' ', " --yes ", 1));
    }
    assert_has(
        &shell.ok("watch acted --until Paid --timeout 2m"),
        &[r#"pay ok "r-1" by ada"#],
    );
    assert_has(
        &shell.exits(1, "watch did-not --timeout 2m").err,
        &["failed in Dropped"],
    );
    shell.ok("watch again --until Paid --timeout 2m");
    assert_has(&shell.ok("show hopeless"), &["terminated", "a test order"]);
    assert_eq!(shell.read("ledger").lines().count(), runs.len() + 1);
}

#[test]
fn a_workers_log_follows_a_run_across_a_restart_and_holds_no_payload() {
    let (shell, worker) = paying(&["p"]);
    drop(worker);
    fs::remove_file(shell.path("hold")).unwrap();
    let _worker = shell.background("worker --verbose", "second");
    shell.exits(1, "watch p --until Paid --timeout 2m");
    shell.ok("retry p --yes");
    wait_until_blocking("the step", || {
        shell.read("second").contains(r#"edges=["paid"]"#)
    });

    let (log, ledger) = (shell.read("second"), shell.read("ledger"));
    let key = ledger.lines().next().unwrap();
    assert_has(
        &log,
        &[
            r#"the run is parked workflow="payout" run="p""#,
            &format!(r#"run="p" effect="pay" attempt=2 key="{key}" end="succeeded""#),
            r#"step{workflow="payout" run="p""#,
        ],
    );
    assert!(!(log + &shell.read("first")).contains("MARKER"));
}

#[test]
fn a_held_event_can_be_waited_for() {
    let shell = Shell::payouts();
    shell.start("p", "rent");
    assert_has(&shell.exits(4, "send p thank").err, &["--any-visit"]);
    assert_eq!(
        shell.json("send p thank --any-visit --key k")["held"]["key"],
        "k"
    );
    assert_has(&shell.ok("show p"), &["held", "thank, sent"]);
    let waiting = shell
        .command("send p thank --any-visit --key k --wait")
        .spawn()
        .unwrap();
    let _worker = shell.background("worker", "log");
    shell.ok(r#"send p approve '{"cents": 5}' --any-visit"#);
    let answer = waiting.wait_with_output().unwrap();
    assert!(answer.status.success());
    assert_has(&String::from_utf8_lossy(&answer.stdout), &["to Closed"]);
}

#[test]
fn a_token_is_good_only_for_its_own_run() {
    let shell = Shell::payouts();
    shell.start("a", "rent");
    let token = shell.json(r#"start b '{"note": "rent"}'"#)["token"].to_string();
    let send = |run| format!(r#"send {run} approve '{{"cents": 5}}' --token {token}"#);
    assert_has(&shell.exits(2, &send("a")).err, &["is for run `b`"]);
    shell.ok(&send("b"));
}

#[test]
fn stream_prints_frames_as_inert_text_and_resumes_after_a_cursor() {
    let shell = Shell::payouts();
    shell.approved("p", "rent\u{1b}[2J");
    let _worker = shell.background("worker", "log");
    wait_until_blocking("the frame", || shell.ok("stream p").contains("progress"));
    // `--follow` returns when the run ends.
    shell.ok("terminate p --reason 'a test order' --yes");
    let text = shell.ok("stream p --follow");
    assert_eq!(text, "p pay, attempt 1\n  progress  rent\\u{1b}[2J\n");
    let frame = shell.json("stream p");
    let cursor = frame["cursor"].as_str().unwrap();
    assert_eq!(shell.ok(&format!("stream p --after {cursor}")), "");
    shell.exits(2, "stream p --after latest");
    shell.exits(3, "stream absent");
}
