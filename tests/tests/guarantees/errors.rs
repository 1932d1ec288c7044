//! An error has the right class and its cause, and its public message reveals no defect.

use std::assert_matches;
use std::error::Error as _;

use serde_json::json;
use staterail::engine::{Happened, Park};
use staterail::store::{Access, StoreError};
use staterail::{Engine, Error, ErrorKind, any_visit};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Proxy, TestStore};

use crate::guarantees::backend::{Backend, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;
use crate::guarantees::workflows::*;

on_both_stores!(
    caller_errors_have_their_kind_and_full_message,
    server_errors_reveal_no_details_to_clients,
);

const PANIC_MESSAGE: &str = "confidential panic message";

async fn caller_errors_have_their_kind_and_full_message(store: TestStore) {
    let engine = open_client(store.url()).await;
    let token = start_payout(&engine, "p", 10).await;
    expect_applied(engine.send(&token, PayoutEvent::Suspend).await);
    let send = |event: &str, fields| engine.send_json(any_visit("p"), event, fields);

    for (result, kind, status) in [
        (
            send("set_amount", json!({"cents": "ten"})).await,
            ErrorKind::InvalidInput,
            400,
        ),
        (
            send("delete", json!(null)).await,
            ErrorKind::InvalidInput,
            400,
        ),
        (
            engine.send(any_visit("missing"), PayoutEvent::Resume).await,
            ErrorKind::NotFound,
            404,
        ),
        (
            engine.send(&token, PayoutEvent::Resume).await,
            ErrorKind::Stale,
            409,
        ),
        (send("suspend", json!(null)).await, ErrorKind::Refused, 409),
    ] {
        let error = result.unwrap_err();
        assert_eq!(
            (error.kind(), error.http_status()),
            (kind, status),
            "{error}"
        );
        assert_eq!(error.public_message(), error.to_string());
    }
    assert_eq!(
        engine.retry("p", "operator").await.unwrap_err().kind(),
        ErrorKind::Conflict
    );

    let reader = configure_worker(store.url(), &Backend::default()).access(Access::ReadOnly);
    let error = reader
        .open()
        .await
        .unwrap()
        .terminate("p", "obsolete", "operator")
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.http_status()),
        (ErrorKind::ReadOnly, 403),
        "{error}"
    );
}

#[track_caller]
fn assert_hidden(error: &Error, status: u16, detail: &str) {
    assert_eq!(error.http_status(), status, "{error}");
    assert!(error.to_string().contains(detail), "{error}");
    assert!(!error.public_message().contains(detail), "{error}");
}

async fn server_errors_reveal_no_details_to_clients(store: TestStore) {
    let link = Link::open(&store).await;
    let engine = open_worker(link.store(), &Backend::new(|_| Response::Body(0))).await;

    let token = start_payout(&engine, "event", 10).await;
    assert_hidden(
        &engine.send(&token, build_approval("")).await.unwrap_err(),
        500,
        PANIC_MESSAGE,
    );

    expect_applied(engine.send(&token, PayoutEvent::Suspend).await);
    let held = expect_held(engine.send(any_visit("event"), build_approval("")).await);
    expect_applied(engine.send(any_visit("event"), PayoutEvent::Resume).await);
    let error = with_timeout(held.answer()).await.unwrap_err();
    assert_matches!(&error, Error::RefusedLater { why } if !why.contains(PANIC_MESSAGE));
    let has_cause = |entry: &Happened| matches!(entry, Happened::Refused { why, .. } if why.contains(PANIC_MESSAGE));
    assert!(load_history(&engine, "event").await.iter().any(has_cause));

    approve_payout(&engine, &start_payout(&engine, "outcome", 10).await).await;
    let error = with_timeout(engine.finished::<Payout>("outcome"))
        .await
        .unwrap_err();
    assert_hidden(&error, 500, PANIC_MESSAGE);
    assert_matches!(
        error.source().unwrap().downcast_ref(),
        Some(Park::StepFailed { .. })
    );

    link.set_faults(|faults| faults.is_offline = true);
    let error = engine.show("event").await.unwrap_err();
    assert_hidden(&error, 503, "db.internal");
    assert_matches!(
        error.source().unwrap().downcast_ref(),
        Some(StoreError::Unavailable(_))
    );
}

#[test]
fn open_fails_on_a_runtime_without_timers() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let result = runtime.block_on(Engine::builder("memory:").open());
    assert_matches!(result, Err(Error::Invalid { why, .. }) if why.contains("enable_all"));
}
