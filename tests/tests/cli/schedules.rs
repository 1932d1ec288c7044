//! `schedule`, and the options of `start`.

use staterail_tests::wait_until_blocking;

use crate::cli::shell::{Shell, assert_has};

#[test]
fn schedule_is_paused_backfilled_and_deleted_after_its_removal() {
    let shell = Shell::payouts();
    let worker = shell.background("worker --cron @yearly", "worker.log");
    let load_field = |field: &str| shell.json("schedule show bonus")[field].clone();
    assert_has(
        &shell.ok("schedule list"),
        &["bonus", "payout", "@yearly", "Europe/Berlin", "active"],
    );
    assert_has(&shell.ok("list"), &["schedule:bonus"]);

    shell.ok("schedule pause bonus --by ada");
    wait_until_blocking("the pause", || load_field("is_paused") == true);
    let backfill = "schedule backfill bonus --from 2020-06-01T00:00Z --to 2022-06-01T02:00+02:00";
    assert_has(&shell.exits(4, backfill).err, &["--yes"]);
    shell.ok(&format!("{backfill} --yes"));
    wait_until_blocking("the backfill", || load_field("started_count") == 2);
    assert_has(
        &shell.ok("schedule show bonus"),
        &["paused", "bonus-2021-12-31T23:00:00Z"],
    );
    shell.ok("schedule trigger bonus");
    shell.ok("schedule resume bonus");
    wait_until_blocking("the resume", || {
        load_field("is_paused") == false && load_field("started_count") == 3
    });
    shell.ok("replay schedule:bonus --cron @yearly");

    assert_has(
        &shell
            .exits(
                2,
                "schedule backfill bonus --from monday --to 2022-06-01T00:00Z",
            )
            .err,
        &["monday"],
    );
    assert_has(&shell.exits(3, "schedule pause bonsu").err, &["bonsu"]);
    assert_has(
        &shell.exits(4, "schedule delete bonus --yes").err,
        &["declares it"],
    );
    worker.signal("TERM");
    assert_eq!(worker.exit_code(), Some(0));
    assert_has(&shell.ok("schedule list"), &["no compatible worker"]);
    shell.ok("schedule delete bonus --yes");
    assert!(shell.json_lines("schedule list").is_empty());
}

#[test]
fn start_takes_a_delay_or_an_event() {
    let shell = Shell::payouts();
    shell.ok(r#"start a '{"note": ""}' --at 2999-01-01T01:00+01:00"#);
    assert_has(
        &shell.ok("show a"),
        &["delayed until", "2999-01-01 00:00:00 UTC"],
    );
    shell.ok(r#"start b '{"note": ""}' --delay 2h"#);
    let view = shell.json("show b");
    assert_eq!(
        view["starts_at"].as_i64().unwrap() - view["created"].as_i64().unwrap(),
        7_200_000
    );

    let start = r#"start c '{"note": ""}' --send approve --key k --fields"#;
    shell.exits(4, &format!(r#"{start} '{{"cents": 5000}}'"#));
    shell.exits(3, "show c");
    for is_repeated in [false, true] {
        let answer = shell.json(&format!(r#"{start} '{{"cents": 5}}'"#));
        assert_eq!(answer["applied"]["repeated"], is_repeated);
    }
}
