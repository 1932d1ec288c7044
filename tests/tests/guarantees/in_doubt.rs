//! An operator's decision applies to the doubt that was shown, and is credited to no attempt.

use std::assert_matches;

use staterail::engine::{AttemptEnd, Cause, Happened, Park, Resolution};
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::backend::{Backend, CallError, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::workflows::*;

on_both_stores!(
    decision_about_one_doubt_is_not_applied_to_the_next,
    history_credits_no_outcome_to_an_attempt_that_failed,
);

/// Each odd attempt of `pay` may have acted, and each even one definitely fails.
async fn open_engine(store: &TestStore) -> Engine {
    let backend = Backend::new(|call| match (call.effect, call.attempt % 2) {
        ("pay", 1) => Response::Error(CallError::Disconnected),
        ("pay", _) => Response::Error(CallError::Rejected),
        _ => Response::Never,
    });
    open_worker(store.url(), &backend).await
}

async fn start_payout_in_doubt(engine: &Engine, run_id: &str) {
    approve_payout(engine, &start_payout(engine, run_id, 10).await).await;
    assert_matches!(
        wait_until_parked(engine, run_id).await,
        Park::InDoubt { .. }
    );
}

fn build_success(receipt: &str) -> Resolution {
    Resolution::Succeeded(receipt.into())
}

/// The number and the end of each attempt of `pay` that has an entry.
async fn list_payment_attempts(engine: &Engine, run_id: &str) -> Vec<(u32, AttemptEnd)> {
    let history = load_history(engine, run_id).await.into_iter();
    let attempts = history.filter_map(|entry| match entry {
        Happened::Attempt {
            effect, end, spent, ..
        } if effect == "pay" => Some((spent.attempt, end)),
        _ => None,
    });
    attempts.collect()
}

async fn decision_about_one_doubt_is_not_applied_to_the_next(store: TestStore) {
    let engine = open_engine(&store).await;
    start_payout_in_doubt(&engine, "p").await;
    let first_step = engine.show("p").await.unwrap().step;
    engine
        .retry("p", "operator")
        .at_step(first_step)
        .await
        .unwrap();
    wait_until_parked(&engine, "p").await;

    let view = engine.show("p").await.unwrap();
    for call in [
        engine.retry("p", "operator"),
        engine.resolve("p", "pay", build_success("receipt"), "operator"),
        engine.terminate("p", "duplicate", "operator"),
    ] {
        assert_matches!(call.at_step(first_step).await, Err(Error::Stale { .. }));
    }
    assert_eq!(engine.show("p").await.unwrap().entries, view.entries);

    let call = engine.resolve("p", "pay", build_success("receipt"), "operator");
    call.at_step(view.step).await.unwrap();
    wait_until_done(&engine, "p").await;
}

async fn history_credits_no_outcome_to_an_attempt_that_failed(store: TestStore) {
    use AttemptEnd::{Abandoned, Failed};

    let engine = open_engine(&store).await;
    for run_id in ["resolved", "terminated", "both"] {
        start_payout_in_doubt(&engine, run_id).await;
    }

    engine
        .resolve("resolved", "pay", build_success("receipt"), "operator")
        .await
        .unwrap();
    assert_matches!(
        list_payment_attempts(&engine, "resolved").await[..],
        [(1, Failed(_)), (2, Failed(_))]
    );
    assert_matches!(
        load_history(&engine, "resolved").await[..],
        [
            ..,
            Happened::Resolved { .. },
            Happened::Step {
                cause: Cause::Outcome { spent: None, .. },
                ..
            }
        ]
    );

    let step = engine.show("terminated").await.unwrap().step;
    engine
        .terminate("terminated", "duplicate", "operator")
        .at_step(step)
        .await
        .unwrap();
    assert_matches!(
        list_payment_attempts(&engine, "terminated").await[..],
        [(1, Failed(_)), (2, Failed(_)), (1, Abandoned)]
    );

    // The action panics on an empty receipt, so no step takes the operator's outcome.
    engine
        .resolve("both", "pay", build_success(""), "operator")
        .await
        .unwrap();
    assert_matches!(
        wait_until_parked(&engine, "both").await,
        Park::StepFailed { .. }
    );
    engine
        .terminate("both", "duplicate", "operator")
        .await
        .unwrap();
    assert_matches!(
        list_payment_attempts(&engine, "both").await[..],
        [(1, Failed(_)), (2, Failed(_))]
    );
}
