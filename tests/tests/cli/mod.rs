//! The command line, through real programs in separate processes.

mod operating;
mod schedules;
mod search;
mod shell;
mod text;
mod transactions;
mod upkeep;

use serde_json::json;
use staterail_tests::store;

use self::shell::{Shell, assert_has, offered};

#[test]
fn support_goes_from_start_to_approval_to_replay() {
    let shell = Shell::new(env!("CARGO_BIN_EXE_support-under-test"), store::fresh());
    let missing = shell.exits(2, r#"start t-1 '{"from": "ada@example.com"}'"#);
    assert_has(&missing.err, &["text"]);
    shell
        .ok(r#"start t-1 '{"from": "ada@example.com", "text": "Refund me, or I call my lawyer"}'"#);
    assert_has(
        &shell.ok("list"),
        &["t-1", "running", "no compatible worker"],
    );

    let worker = shell.background("worker --outbox outbox", "log");
    shell.ok("watch t-1 --until Review --timeout 2m");
    assert_has(
        &shell.ok("list --state Review"),
        &["t-1", "waiting", "Open.Review"],
    );
    let first = shell.ok("show t-1");
    assert_has(&first, &["a legal threat", "expire at"]);

    let wrong = shell.exits(2, "send t-1 aprove --any-visit");
    assert_has(
        &wrong.err,
        &["`aprove`", "`approve`", "`revise`", "`pause`"],
    );
    let wrong = shell.exits(4, "send t-1 resume");
    assert_has(
        &wrong.err,
        &["approve", r#"revise '{"feedback": <String>}'"#],
    );
    let wrong = shell.exits(2, r#"send t-1 revise '{"feedback": 7}' --any-visit"#);
    assert_has(&wrong.err, &["feedback", "string"]);
    assert_has(
        &shell.exits(2, "send t-1 approve").err,
        &["--token", "--any-visit"],
    );

    // The approval of the first draft is no good for the second.
    shell.ok(&offered(&first, "send t-1 revise").replace("<String>", r#""Mention the invoice""#));
    shell.ok("watch t-1 --until Review --timeout 2m");
    let stale = shell.exits(4, offered(&first, "send t-1 approve"));
    assert_has(&stale.err, &["stale token or step"]);
    assert_eq!(shell.read("outbox"), "");

    let second = shell.ok("show t-1");
    let approve = format!(
        "{} --by grace --key click-1",
        offered(&second, "send t-1 approve")
    );
    assert_eq!(shell.json(&approve)["applied"]["repeated"], false);
    assert_eq!(shell.json(&approve)["applied"]["repeated"], true);
    assert_has(
        &shell.ok("watch t-1 --timeout 2m"),
        &["approve by grace → Sending", "→ Sent"],
    );
    worker.signal("TERM");
    assert_eq!(worker.exit_code(), Some(0));
    let outbox = shell.read("outbox");
    assert_eq!(outbox.lines().count(), 1);
    assert_has(&outbox, &["ada@example.com", "invoice"]);

    let history = shell.json_lines("history t-1");
    let steps = history
        .iter()
        .filter(|entry| entry["kind"] == "step")
        .count();
    let agreed = json!({"from": 0, "steps": steps, "verdict": {"kind": "agrees"}});
    assert_eq!(shell.json("replay t-1"), agreed);
    shell.ok("export t-1 --output t-1.jsonl");
    assert_eq!(
        shell.json("replay --file t-1.jsonl --store sqlite://none.db"),
        agreed
    );
    assert_eq!(shell.read("outbox"), outbox);
}

#[test]
fn a_program_keeps_its_own_flags_and_commands() {
    let shell = Shell::payouts();
    assert_eq!(shell.ok(""), "no command\n");
    assert_eq!(shell.ok("hello"), "hello\n");
    assert_has(
        &shell.ok("--help"),
        &["Pays people", "--release", "hello", "worker", "Exit codes"],
    );
    assert_eq!(shell.json("--release new graph")["graph"], 2);
    assert_eq!(shell.json("graph --release both --number 1")["graph"], 1);
}

#[test]
fn reading_makes_no_store() {
    let shell = Shell::on(store::sqlite());
    for command in [
        "list",
        "show p",
        "history p",
        "watch p",
        "replay p",
        "export p -o file",
        "check",
        "migrate --dry-run",
        "prune --finished 1d --dry-run",
        "send p thank --any-visit",
        "terminate p --reason x --yes",
    ] {
        assert_has(&shell.exits(3, command).err, &["there is no store"]);
    }
    for (format, mark) in [
        ("table", "| Review"),
        ("mermaid", "stateDiagram"),
        ("dot", "digraph"),
        ("json", r#""edges""#),
        ("scxml", "<scxml"),
    ] {
        assert_has(
            &shell.ok(&format!("graph --format {format}")),
            &[mark, "approve"],
        );
    }
    assert_eq!(shell.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn only_a_worker_runs_an_effect() {
    let shell = Shell::payouts();
    shell.approved("p", "rent");
    let before = shell.json("show p");
    for command in [
        "list",
        "history p",
        "replay p",
        "export p",
        "check",
        "show p --at 0",
    ] {
        shell.ok(command);
    }
    assert_has(
        &shell.exits(1, "watch p --timeout 300ms").err,
        &["the time is up"],
    );
    assert_has(
        &shell.ok("show p"),
        &["pay: attempt 1 of 1 waits for a worker"],
    );
    assert_eq!(
        (shell.json("show p"), shell.read("ledger")),
        (before, String::new())
    );
}

#[test]
fn lists_and_histories_come_in_pages_and_a_misspelt_filter_is_an_error() {
    let shell = Shell::payouts();
    shell.start("a", "rent");
    shell.start("b", "rent");
    shell.approved("c", "rent");
    let ids = |line: &str| {
        shell
            .json_lines(line)
            .iter()
            .map(|run| run["id"].as_str().unwrap())
            .collect::<String>()
    };
    assert_eq!(ids("list"), "cba");
    assert_eq!(ids("list --status running --workflow payout"), "c");
    let note = shell.exits(0, "list --limit 2").err;
    assert_eq!(
        ids(&format!("list {}", &note[note.find("--after").unwrap()..])),
        "a"
    );
    assert_eq!(shell.json("list --counts --state Review")["runs"], 2);
    assert_has(
        &shell.exits(3, "list --state Reviw").err,
        &["`Review`", "`Paying`"],
    );
    assert_has(
        &shell.exits(3, "list --workflow payouts").err,
        &["`payout`"],
    );

    assert_eq!(shell.json("history c --limit 1")["seq"], 1);
    assert_eq!(shell.json("history c --limit 1 --from 0")["seq"], 0);
    let error: serde_json::Value =
        serde_json::from_str(&shell.exits(3, "history d --json").err).unwrap();
    assert_eq!(error["error"], "there is no run `d`");
}

#[cfg(feature = "web")]
#[test]
fn serve_answers_on_loopback_only_to_its_token() {
    use std::io::{Read, Write};

    let shell = Shell::payouts();
    shell.approved("p-1", "rent");
    let server = shell.background("serve --listen 127.0.0.1:0", "log");
    let log = shell.read("log");
    let link = log
        .trim()
        .strip_prefix("The inspector is at http://")
        .unwrap();
    let (address, token) = link.split_once("/#token=").unwrap();
    let get = |token| {
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        let head = format!("Host: {address}\r\nAuthorization: Bearer {token}");
        write!(stream, "GET /api/runs HTTP/1.0\r\n{head}\r\n\r\n").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    };
    assert_has(&get(token), &[" 200 ", "p-1"]);
    assert_has(&get("wrong"), &[" 401 "]);
    server.signal("INT");
    assert_eq!(server.exit_code(), Some(0));
    assert_eq!(shell.read("ledger"), "");
}
