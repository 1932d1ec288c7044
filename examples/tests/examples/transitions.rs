//! Pins each example's graph to its table in `tests/transitions`. `TRYBUILD=overwrite` rewrites them.
//!
//! trybuild would compile all of this package's dependencies a second time, so the one suite that
//! also compiles each typed call, for `connection`, runs from `ui-tests`.

use staterail::regression::assert_table;
use staterail_examples::{batch_eval, billing, code_agent, connection, order, rag, support};

#[test]
fn graphs_match_their_tables() {
    assert_table::<batch_eval::Batch>("tests/transitions/batch_eval.md");
    assert_table::<billing::Account>("tests/transitions/billing_account.md");
    assert_table::<billing::MonthEnd>("tests/transitions/billing_month_end.md");
    assert_table::<billing::Subscription>("tests/transitions/billing_subscription.md");
    assert_table::<code_agent::CodeAgent>("tests/transitions/code_agent.md");
    assert_table::<connection::Connection<!>>("tests/transitions/connection.md");
    assert_table::<order::Order>("tests/transitions/order.md");
    assert_table::<rag::Rag>("tests/transitions/rag.md");
    assert_table::<support::Support>("tests/transitions/support.md");
}
