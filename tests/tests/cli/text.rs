//! What goes in and comes out: payloads, users' text and pipes.

use std::io;

use serde_json::json;

use crate::cli::shell::{Shell, assert_has, offered};

#[test]
fn a_payload_reads_the_same_from_an_argument_a_file_and_standard_input() {
    let shell = Shell::payouts();
    let clean = r#"{"note": "Zoë's rent"}"#;
    let saved = "\u{feff}\r\n{\r\n  \"note\": \"Zoë's rent\"\r\n}\r\n\r\n";
    shell.write("utf8", saved);
    shell.write(
        "utf16",
        saved
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    // A start with other input would be refused.
    for source in [&*shlex::try_quote(clean).unwrap(), "@utf8", "@utf16", "-"] {
        shell.fed(0, &format!("start p {source}"), saved.as_bytes());
    }
    shell.exits(4, r#"start p '{"note": "Zoe"}'"#);
    assert_eq!(shell.json("show p")["context"]["note"], "Zoë's rent");

    shell.write("latin1", b"{\"note\": \"Zo\xeb\"}");
    shell.write("broken", "{\n\"note\": hunter2}");
    for (source, cause) in [
        ("@latin1", "not UTF-8"),
        ("@broken", "line 2"),
        ("@absent", "cannot open absent"),
        ("-", "standard input"),
        ("utf8", "@FILE"),
        (r#"'{"note": ["hunter2"]}'"#, "note"),
    ] {
        let said = shell.exits(2, &format!("start q {source}"));
        assert_has(&said.err, &[cause]);
        assert!(!said.err.contains("hunter2"));
    }
}

#[test]
fn users_text_cannot_steer_the_terminal() {
    const NOTE: &str = "a\u{1b}]0;title\u{7}\u{9b}2J\r\nFORGED\u{202e}\u{7f}";
    let shell = Shell::payouts();
    let id = "'p\u{202e}'";
    shell.approved(id, NOTE);
    shell.start("q", NOTE);
    let _worker = shell.background("worker --verbose", "log");
    let mut printed = String::new();
    for (code, line) in [
        (0, format!("watch {id} --until Paid --timeout 2m")),
        (0, format!("show {id}")),
        (0, format!("show {id} --at 1")),
        (0, "list".into()),
        (1, "migrate --dry-run --release both".into()),
        (4, r#"send q approve '{"cents": 5000}' --any-visit"#.into()),
        (4, format!("send q '{NOTE}'")),
        (2, format!("show '{NOTE}'")),
        (2, format!("start r '@{NOTE}'")),
    ] {
        for line in [format!("{line} --json"), line] {
            let said = shell.exits(code, &line);
            printed += &(said.out + &said.err);
        }
    }
    shell.ok(&format!("terminate q --reason '{NOTE}' --yes"));
    printed += &(shell.ok("history q") + &shell.ok("show q") + &shell.read("log"));

    assert_has(
        &printed,
        &[
            r"too much for a\u{1b}]0;title\u{7}\u{9b}2J\r\nFORGED",
            r"p\u{202e}",
        ],
    );
    let steers = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
    assert!(
        !printed.contains(steers) && !printed.contains("\nFORGED"),
        "{printed:?}"
    );
    let context = json!({"note": NOTE, "card": {"$secret": "redacted"}});
    assert_eq!(shell.json("show q")["context"], context);
}

#[test]
fn an_offered_command_takes_any_id_as_one_word() {
    let shell = Shell::payouts();
    shell.start(r#""it's; $(id)""#, "rent");
    let shown = shell.ok(r#"show "it's; $(id)""#);
    let command = offered(&shown, "send").replace("<u64>", "5");
    let status = std::process::Command::new("sh")
        .args([
            "-c",
            &format!(r#""$0" {command}"#),
            env!("CARGO_BIN_EXE_payouts"),
        ])
        .envs(
            shell
                .command("")
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .current_dir(shell.path(""))
        .output()
        .unwrap()
        .status;
    assert!(status.success(), "{command}");
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let shell = Shell::payouts();
    shell.start("p", "rent");
    let closed = || io::pipe().unwrap().1;
    for line in [
        "list",
        "list --json",
        "show p",
        "history p",
        "watch p",
        "export p",
        "graph",
    ] {
        let output = shell.command(line).stdout(closed()).output().unwrap();
        assert_eq!(
            (output.status.code(), &*output.stderr),
            (Some(141), &[][..]),
            "{line}"
        );
    }
    let output = shell
        .command("show absent")
        .stderr(closed())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(3));
}

#[test]
fn the_stores_password_is_never_printed() {
    let shell = Shell::payouts();
    for line in ["--help", "list", "list --json"] {
        let mut command = shell.command(line);
        let output = command
            .env("STATERAIL_STORE", "postgress://ada:hunter2@db/runs")
            .output()
            .unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            printed.contains("URL") && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}
