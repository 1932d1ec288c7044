//! `start --sql` and `send --sql`.

use staterail_tests::store;

use crate::cli::shell::Shell;

#[test]
#[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
fn printed_statements_take_effect_only_in_a_committed_transaction() {
    let shell = Shell::on(store::postgres());
    let start = shell.ok(r#"start a '{"note": "it'"'"'s $1"}' --sql"#);
    shell.store.psql(&format!("{start} ROLLBACK"));
    shell.exits(3, "show a");
    shell.store.psql(&start);
    assert_eq!(shell.json("show a")["context"]["note"], "it's $1");

    let send = shell.ok(r#"send a approve '{"cents": 5}' --any-visit --key k --sql"#);
    assert_eq!(shell.store.psql("SELECT count(*) FROM letters"), "0");
    shell.store.psql(&send.repeat(2));
    assert_eq!(shell.store.psql("SELECT count(*) FROM letters"), "1");
}
