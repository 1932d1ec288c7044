//! An event that is scoped to one region, as the engine scopes one that is sent to a token.

use staterail::{Reason, Snapshot, States, Workflow, workflow};

#[derive(States, Clone)]
enum Purchase {
    #[state(initial, parallel)]
    Reviewing(Legal, Finance),
    #[state(done, only_via(approve_legal, waive))]
    Ordered,
    #[state(failed)]
    Withdrawn,
}

#[derive(States, Clone)]
enum Legal {
    #[state(initial, defer(audit))]
    LegalPending,
    #[state(done)]
    LegalApproved,
}

#[derive(States, Clone)]
enum Finance {
    #[state(initial)]
    FinancePending,
    #[state(done)]
    FinanceApproved,
}
use {finance::*, legal::*, purchase::*};

#[workflow]
impl Purchase {
    #[on(approve)]
    fn approve_legal(_: LegalPending) -> LegalApproved {
        LegalApproved
    }
    #[on(approve)]
    fn approve_finance(_: FinancePending) -> FinanceApproved {
        FinanceApproved
    }
    #[on]
    fn annotate(_: &mut LegalPending) {}
    #[on]
    fn audit(_: &mut LegalApproved) {}
    #[on]
    fn waive(_: LegalPending, _: FinancePending) -> Ordered {
        Ordered
    }
    #[on]
    fn withdraw(_: Reviewing) -> Withdrawn {
        Withdrawn
    }
    #[on(done)]
    fn order(_: Reviewing) -> Ordered {
        Ordered
    }
}

fn start_purchase() -> Snapshot<Purchase> {
    Snapshot::start((), Reviewing).unwrap()
}

#[test]
fn scoped_event_moves_only_its_region_and_done_edges_follow() {
    let mut purchase = start_purchase();
    purchase
        .step_in_scope::<FinancePending>(PurchaseEvent::Approve)
        .unwrap();
    assert!(purchase.is::<LegalPending>() && purchase.is::<FinanceApproved>());
    purchase
        .step_in_scope::<LegalPending>(PurchaseEvent::Approve)
        .unwrap();
    assert!(purchase.is::<Ordered>());
}

#[test]
fn scope_of_the_parallel_state_reaches_every_region() {
    let mut purchase = start_purchase();
    purchase
        .step_in_scope::<Reviewing>(PurchaseEvent::Approve)
        .unwrap();
    assert!(purchase.is::<Ordered>());
}

#[test]
fn inactive_scope_selects_its_region() {
    let mut purchase = start_purchase();
    purchase
        .step_in_scope::<LegalApproved>(PurchaseEvent::Approve)
        .unwrap();
    assert!(purchase.is::<LegalApproved>() && purchase.is::<FinancePending>());
}

#[test]
fn other_region_neither_takes_nor_defers_a_scoped_event() {
    let mut purchase = start_purchase();
    for event in [PurchaseEvent::Annotate, PurchaseEvent::Audit] {
        let refused = purchase.step_in_scope::<FinancePending>(event).unwrap_err();
        assert_eq!(refused.reason(), &Reason::NotAccepted);
        assert_eq!(refused.states(), ["Reviewing.Finance.FinancePending"]);
    }
    let refused = purchase
        .step_in_scope::<LegalPending>(PurchaseEvent::Audit)
        .unwrap_err();
    assert_eq!(refused.reason(), &Reason::Deferred);
}

#[test]
fn scoped_event_takes_a_join_from_either_source_and_an_edge_of_an_ancestor() {
    let [mut first, mut second, mut third] = [(); 3].map(|()| start_purchase());
    first
        .step_in_scope::<LegalPending>(PurchaseEvent::Waive)
        .unwrap();
    second
        .step_in_scope::<FinancePending>(PurchaseEvent::Waive)
        .unwrap();
    third
        .step_in_scope::<FinancePending>(PurchaseEvent::Withdraw)
        .unwrap();
    assert!(first.is::<Ordered>() && second.is::<Ordered>() && third.is::<Withdrawn>());
}

#[test]
fn table_lists_the_gates_by_event_and_by_action() {
    let table = Purchase::TABLE;
    let names: Vec<_> = table
        .gates
        .iter()
        .map(|&edge| table.edges[edge].name)
        .collect();
    assert_eq!(names, ["approve_legal", "waive"]);
}
