//! The regression suite of the `connection` example, whose workflow needs only `std`.

#[path = "../../../examples/src/connection/workflow.rs"]
#[expect(dead_code)]
mod workflow;

staterail::transition_suite!(
    connection_matches_its_table,
    workflow::Connection<!>,
    "../examples/tests/transitions/connection.md",
    source = "../examples/src/connection/workflow.rs",
);
