//! The functions and views of a schema. They hold no data, so a build can replace them in place.

use std::sync::LazyLock;

/// Increment this with each change to [`SOURCES`], so that an older build can tell that it must not
/// replace them. Older builds of the same format go on calling them, so keep each function that a
/// release calls, with its parameters and result.
pub const REVISION: i64 = 2;

const SOURCES: &[&str] = &[
    include_str!("views.sql"),
    include_str!("../sql/views.sql"),
    include_str!("functions.sql"),
    include_str!("feed.sql"),
    include_str!("frames.sql"),
    include_str!("classes.sql"),
    include_str!("notifications.sql"),
    include_str!("commit.sql"),
    include_str!("commands.sql"),
    include_str!("scheduling.sql"),
    include_str!("queue.sql"),
    include_str!("subqueues.sql"),
    include_str!("surplus.sql"),
    include_str!("attachments.sql"),
    include_str!("retention.sql"),
];

/// How each function that a client calls is declared. It is planned once for each connection,
/// perhaps while the tables are tiny, so the planner is told to use their indexes regardless.
const IN_PLPGSQL: &str = "LANGUAGE plpgsql SET search_path FROM CURRENT
    SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
    SET jit = off AS $$";

/// Creates or replaces every function and view in the first schema of the `search_path`.
pub static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    SOURCES
        .concat()
        .replace('\r', "")
        .replace("IN_PLPGSQL $$", IN_PLPGSQL)
        .replace("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION")
        .replace("CREATE VIEW", "CREATE OR REPLACE VIEW")
});

pub fn compute_digest() -> String {
    blake3::hash(SCRIPT.as_bytes()).to_hex()[..16].into()
}

/// A query for the functions of the current schema, named `$1`, that are bound to another name.
/// After `ALTER SCHEMA .. RENAME` they would use the tables of whichever schema has the old name.
pub const MISBOUND_FUNCTIONS: &str = "
    SELECT p.oid::regprocedure FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
    WHERE nspname = $1 AND 'plan_cache_mode=force_generic_plan' = ANY (proconfig)
      AND format('search_path=%I, pg_temp', nspname) <> ALL (proconfig)";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_routines_have_a_new_revision() {
        assert_eq!(
            (REVISION, compute_digest().as_str()),
            (2, "f136884c03c4d303"),
            "the SQL changed: increment REVISION, then update both values here"
        );
    }
}
