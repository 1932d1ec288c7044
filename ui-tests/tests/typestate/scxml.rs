//! Names that mean something else in SCXML.

use staterail::{States, Workflow, workflow};

#[derive(States, Clone)]
enum Ticket {
    #[state(initial, nested)]
    Open(Stage),
    #[state(done)]
    Closed,
}

#[derive(States, Clone)]
enum Stage {
    #[state(initial)]
    Paging,
}
use {stage::*, ticket::*};

#[workflow]
#[rustfmt::skip]
impl Ticket {
    #[effect(harmless)] async fn page(_: &Paging) {}
    #[effect(harmless)] async fn audit(_: &Open) {}
    #[on(page.ok)] fn record_page(_: &Paging) {}
    #[on(audit.ok)] fn record_audit(_: &Open) {}
    #[on(audit.err)] fn skip_audit(_: &Open) {}
    #[on(err)] fn give_up(_: Paging) -> Closed { Closed }

    #[on] fn done(_: &Open) {}
    #[on] fn error(_: &Open) {}
    #[on] fn unknown(_: &Open) {}
    #[on] fn after(_: &Open) {}

    #[allow(clippy::new_ret_no_self)] // A reserved word of ECMAScript.
    #[guard] fn new() -> bool { true }
    #[guard] fn taken() -> bool { true }
    #[guard] fn is_urgent() -> bool { true }
    #[on(guard = !new && taken && is_urgent)] fn close(_: Open) -> Closed { Closed }
}

#[test]
fn event_that_prefixes_a_builtin_event_matches_only_itself() {
    let scxml = Ticket::graph().scxml();
    for name in ["done", "error", "unknown", "after"] {
        let expected = format!(r#"event="{name}" cond="_event.name == '{name}'""#);
        assert!(scxml.contains(&expected), "{scxml}");
    }
}

#[test]
fn reserved_guard_names_are_valid_variables() {
    let scxml = Ticket::graph().scxml();
    let expected = r#"cond="!$new &amp;&amp; $taken &amp;&amp; is_urgent""#;
    assert!(scxml.contains(expected), "{scxml}");
}

#[test]
fn catch_all_edge_omits_the_effects_of_ancestors() {
    let scxml = Ticket::graph().scxml();
    let expected = r#"event="error.invoke.page" target="Closed""#;
    assert!(scxml.contains(expected), "{scxml}");
}
