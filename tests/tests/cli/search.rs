//! Finding runs, reusing an ID and deleting a run.

use crate::cli::shell::{Shell, assert_has};

#[test]
fn runs_are_found_reused_and_deleted() {
    let shell = Shell::payouts();
    for (run, note) in [("eu-1", "rent"), ("eu-2", "fuel"), ("us-1", "rent")] {
        shell.start(run, note);
    }
    let list_ids = |options: &str| {
        let runs = shell.json_lines(&format!("list {options}"));
        Vec::from_iter(
            runs.iter()
                .map(|run| run["id"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(list_ids("--where note=rent"), ["us-1", "eu-1"]);
    assert_eq!(
        list_ids("--where 'note<s' --id-prefix eu-"),
        ["eu-2", "eu-1"]
    );
    assert_eq!(
        list_ids("--sort longest-in-state --graph 1 --limit 1"),
        ["eu-1"]
    );
    assert_eq!(
        list_ids("--created-since 1h --entered-before 2200-01-01T00:00:00Z").len(),
        3
    );
    assert!(list_ids("--entered-before 1h").is_empty());
    assert_has(
        &shell.exits(3, "list --where nose=rent").err,
        &["nose", "`note`"],
    );
    assert_has(&shell.exits(2, "list --sort best").err, &["best"]);
    shell.exits(2, "list --counts --where note=rent");
    assert_eq!(shell.json("backfill")["remaining_count"], 0);

    assert_has(
        &shell.exits(4, "delete eu-1 --yes").err,
        &["terminate it first"],
    );
    shell.ok("terminate eu-1 --reason duplicate --yes");
    shell.ok(r#"start eu-1 '{"note": "tax", "card": null}' --id-reuse after-failure"#);
    let ids = list_ids("--id-prefix eu-1");
    assert_eq!(list_ids("--where note=tax"), ["eu-1"]);
    shell.exits(4, &format!("delete {}", ids[1]));
    assert_eq!(
        shell.json(&format!("delete {} --yes", ids[1]))["deleted_count"],
        1
    );
}
