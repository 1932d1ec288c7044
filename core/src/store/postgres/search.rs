//! Scans of classes. They call no function of format 3, so they also read a store of format 2.

/// Prepends the table `matching`: the classes that the parameters `$1` to `$6` select.
macro_rules! with_matching_classes {
    ($query:literal) => {
        concat!(
            "WITH matching AS MATERIALIZED (
                 SELECT classes.id FROM @classes JOIN @versions ON versions.id = version
                 WHERE workflow = coalesce($1, workflow) AND graph = coalesce($2, graph)
                   AND schema = coalesce($3, schema) AND status = coalesce($4, status)
                   AND strpos(chr(10) || states || chr(10), $5) > 0
                   AND coalesce(strpos(states || chr(10), $6), 0) = 0)",
            $query
        )
    };
}

/// With `resting_class = matching.id`, the planner could read the primary key and filter it.
pub const SCAN_NUMBERS: &str = with_matching_classes!(
    "SELECT NULL::bigint, number FROM (
         SELECT number FROM matching, LATERAL (
             SELECT number FROM @runs
             WHERE (resting_class, number) {after} (matching.id, $7) AND resting_class {until} matching.id
             ORDER BY resting_class {order}, number {order} LIMIT $8) page
         UNION ALL
         SELECT _number FROM @owned_runs()
         WHERE _number {after} $7 AND _class IN (SELECT id FROM matching)) merged
     ORDER BY number {order} LIMIT $8"
);

pub const SCAN_STATE_TIMES: &str = with_matching_classes!(
    "SELECT entered_at, run FROM matching, LATERAL (
         SELECT entered_at, run FROM @state_times
         WHERE (class, entered_at, run) >= (matching.id, $7, $8) AND class <= matching.id
         ORDER BY class, entered_at, run LIMIT $9) page
     ORDER BY 1, 2 LIMIT $9"
);
