//! A token moves only its own region.

#![allow(
    clippy::enum_variant_names,
    reason = "the states of both regions share one scope"
)]

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::{Engine, Error, Failure, Io, States, any_visit, workflow};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use self::{contract::*, finance::*, legal::*};
use crate::guarantees::backend::{Backend, CallError, Response};
use crate::guarantees::helpers::*;

on_both_stores!(
    token_moves_only_its_region,
    view_lists_a_usable_token_for_each_region_and_for_a_join,
    pending_event_keeps_its_region_across_a_restart,
);

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Contract {
    #[state(initial, parallel)]
    Signoff(Legal, Finance),
    #[state(done)]
    Executed,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Legal {
    #[state(initial)]
    LegalOpen,
    #[state(defer(sign))]
    LegalDrafting,
    LegalSigned,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Finance {
    #[state(initial)]
    FinanceOpen,
    FinanceAuditing,
    FinanceSigned,
}

#[workflow(name = "contract", services = Backend)]
impl Contract {
    #[on(sign)]
    fn sign_legal(_: LegalOpen) -> LegalSigned {
        LegalSigned
    }

    #[on]
    fn redraft(_: LegalOpen) -> LegalDrafting {
        LegalDrafting
    }

    #[on]
    fn submit(_: LegalDrafting) -> LegalOpen {
        LegalOpen
    }

    #[on(sign)]
    fn sign_finance(_: FinanceOpen) -> FinanceSigned {
        FinanceSigned
    }

    #[on]
    fn request_audit(_: FinanceOpen) -> FinanceAuditing {
        FinanceAuditing
    }

    #[effect]
    async fn audit(_: &FinanceAuditing, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "audit", 0).await
    }

    #[on(audit.ok)]
    fn accept_audit(_: &mut FinanceAuditing, _report: String) {}

    #[on(audit.err)]
    fn ignore_audit_failure(_: &mut FinanceAuditing, _failure: Failure<CallError>) {}

    #[on(sign)]
    fn sign_audited(_: FinanceAuditing) -> FinanceSigned {
        FinanceSigned
    }

    #[on]
    fn execute(_: LegalSigned, _: FinanceSigned) -> Executed {
        Executed
    }
}

async fn open_engine(store: &TestStore, backend: &Backend) -> Engine {
    let builder = Engine::builder(store.url()).register::<Contract>(backend.clone());
    builder.open().await.unwrap()
}

async fn start_contract(engine: &Engine, run_id: &str) {
    engine.start::<Contract>(run_id, (), Signoff).await.unwrap();
}

fn get_last_segment(path: &str) -> &str {
    path.rsplit('.').next().unwrap()
}

/// Also asserts that the history replays.
async fn assert_leaves(engine: &Engine, run_id: &str, expected: &[&str]) {
    let view = engine.show(run_id).await.unwrap();
    let leaves = view.active.iter().filter(|state| state.leaf);
    let leaves: Vec<_> = leaves.map(|state| get_last_segment(&state.name)).collect();
    assert_eq!(leaves, expected, "in `{run_id}`");
    assert_replays(engine, run_id).await;
}

async fn token_moves_only_its_region(store: TestStore) {
    let engine = open_engine(&store, &Backend::default()).await;
    for run_id in ["token", "handle", "parent", "unscoped"] {
        start_contract(&engine, run_id).await;
    }

    let token = load_token(&engine, "token", "LegalOpen").await;
    assert_matches!(
        engine.send(&token, ContractEvent::RequestAudit).await,
        Err(Error::WrongRegion { event, .. }) if event == "request_audit"
    );
    expect_applied(engine.send(&token, ContractEvent::Sign).await);
    assert_matches!(
        engine.send(&token, ContractEvent::Sign).await,
        Err(Error::Stale { .. })
    );
    let token = load_token(&engine, "token", "LegalSigned").await;
    assert_matches!(
        engine.send(&token, ContractEvent::Sign).await,
        Err(Error::WrongRegion { .. })
    );
    assert_leaves(&engine, "token", &["LegalSigned", "FinanceOpen"]).await;

    let handle = engine
        .wait_for::<Contract, FinanceOpen>("handle")
        .await
        .unwrap();
    assert!(handle.sign().await.is_ok());
    assert_leaves(&engine, "handle", &["LegalOpen", "FinanceSigned"]).await;

    let token = load_token(&engine, "parent", "Signoff").await;
    expect_applied(engine.send(token, ContractEvent::Sign).await);
    expect_applied(
        engine
            .send(any_visit("unscoped"), ContractEvent::Sign)
            .await,
    );
    for run_id in ["parent", "unscoped"] {
        assert_leaves(&engine, run_id, &["LegalSigned", "FinanceSigned"]).await;
    }
}

async fn view_lists_a_usable_token_for_each_region_and_for_a_join(store: TestStore) {
    let engine = open_engine(&store, &Backend::default()).await;
    start_contract(&engine, "c").await;
    let mut accepted = engine.show("c").await.unwrap().accepted;
    accepted.retain(|accepted| accepted.event == "sign");
    let states: Vec<_> = accepted
        .iter()
        .map(|accepted| get_last_segment(&accepted.state))
        .collect();
    assert_eq!(states, ["LegalOpen", "FinanceOpen"]);

    expect_applied(engine.send(&accepted[1].token, ContractEvent::Sign).await);
    assert_leaves(&engine, "c", &["LegalOpen", "FinanceSigned"]).await;
    expect_applied(engine.send(&accepted[0].token, ContractEvent::Sign).await);

    let accepted = engine.show("c").await.unwrap().accepted;
    assert_matches!(&accepted[..], [join] if join.event == "execute");
    expect_applied(
        engine
            .send(&accepted[0].token, ContractEvent::Execute)
            .await,
    );
    assert_leaves(&engine, "c", &["Executed"]).await;
}

async fn pending_event_keeps_its_region_across_a_restart(store: TestStore) {
    let backend = Backend::new(|_| Response::Blocked(Ok(())));
    let worker = open_engine(&store, &backend).await;
    let client = Engine::builder(store.url()).register_remote::<Contract>();
    let client = client.open().await.unwrap();

    start_contract(&worker, "deferred").await;
    expect_applied(
        worker
            .send(any_visit("deferred"), ContractEvent::Redraft)
            .await,
    );
    let token = load_token(&client, "deferred", "LegalDrafting").await;
    let deferred = expect_held(client.send(token, ContractEvent::Sign).await);
    assert_leaves(&client, "deferred", &["LegalDrafting", "FinanceOpen"]).await;

    start_contract(&worker, "blocked").await;
    expect_applied(
        worker
            .send(any_visit("blocked"), ContractEvent::RequestAudit)
            .await,
    );
    let token = backend.wait_for_calls("audit", 1).await.remove(0).token;
    let blocked = expect_held(client.send(token, ContractEvent::Sign).await);
    backend.unblock();
    with_timeout(blocked.answer()).await.unwrap();
    assert_leaves(&client, "blocked", &["LegalOpen", "FinanceSigned"]).await;

    worker.shutdown().await.unwrap();
    let worker = open_engine(&store, &backend).await;
    expect_applied(
        worker
            .send(any_visit("deferred"), ContractEvent::Submit)
            .await,
    );
    with_timeout(deferred.answer()).await.unwrap();
    assert_leaves(&client, "deferred", &["LegalSigned", "FinanceOpen"]).await;
}
