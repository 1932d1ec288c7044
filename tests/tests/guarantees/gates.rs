//! An approval applies only to the data that its sender saw.

use std::assert_matches;

use staterail::{Error, any_visit};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::backend::{Backend, CallError, Response};
use crate::guarantees::helpers::*;
use crate::guarantees::workflows::*;

on_both_stores!(
    gate_is_stale_only_after_another_event_changes_data,
    deferred_gate_is_refused_after_its_data_changes,
    effect_token_covers_only_the_snapshot_of_the_effect,
    event_at_an_outdated_step_is_stale,
);

fn build_memo(text: &str) -> PayoutEvent {
    PayoutEvent::SetMemo { text: text.into() }
}

async fn gate_is_stale_only_after_another_event_changes_data(store: TestStore) {
    let engine = open_client(store.url()).await;
    for (run_id, event, is_change) in [
        (
            "other state data",
            PayoutEvent::SetAmount { cents: 900 },
            true,
        ),
        ("other context", build_memo("new account"), true),
        (
            "same state data",
            PayoutEvent::SetAmount { cents: 10 },
            false,
        ),
        ("same context", build_memo(""), false),
    ] {
        let mut token = start_payout(&engine, run_id, 10).await;
        let handle = engine.wait_for::<Payout, Review>(run_id).await.unwrap();
        expect_applied(engine.send(&token, event.clone()).await);
        if is_change {
            assert_matches!(
                engine.send(&token, build_approval("a")).await,
                Err(Error::Stale { .. }),
                "{run_id}"
            );
            let error = handle
                .approve("a".into())
                .await
                .err()
                .map(|declined| declined.error);
            assert_matches!(error, Some(Error::Stale { .. }), "{run_id}");
            // An event that is no gate still accepts the old token.
            expect_applied(engine.send(&token, event).await);
            token = load_token(&engine, run_id, "Review").await;
        }
        // The first approval changes the state in place, and the second uses the same token.
        approve_payout(&engine, &token).await;
        assert_eq!(
            engine.show(run_id).await.unwrap().summary.states,
            ["Paying"]
        );
        assert_replays(&engine, run_id).await;
    }
}

async fn deferred_gate_is_refused_after_its_data_changes(store: TestStore) {
    let engine = open_client(store.url()).await;
    let token = start_payout(&engine, "p", 10).await;
    let token = expect_applied(engine.send(token, PayoutEvent::Suspend).await).token;
    let outdated = expect_held(engine.send(&token, build_approval("outdated")).await);

    let receipt = expect_applied(
        engine
            .send(&token, PayoutEvent::SetAmount { cents: 900 })
            .await,
    );
    assert_matches!(with_timeout(outdated.answer()).await, Err(Error::RefusedLater { why }) if why.contains("stale"));
    assert_matches!(
        engine.send(&token, build_approval("late")).await,
        Err(Error::Stale { .. })
    );

    let current = expect_held(engine.send(receipt.token, build_approval("current")).await);
    expect_applied(engine.send(any_visit("p"), PayoutEvent::Resume).await);
    with_timeout(current.answer()).await.unwrap();
    let expected = Payout::Review {
        cents: 900,
        approvers: vec!["current".into()],
    };
    assert_eq!(
        *engine.snapshot::<Payout>("p").await.unwrap().state(),
        expected
    );
}

async fn effect_token_covers_only_the_snapshot_of_the_effect(store: TestStore) {
    let backend = Backend::new(|_| Response::Blocked(Err(CallError::Rejected)));
    let engine = open_worker(store.url(), &backend).await;
    start_payout(&engine, "p", 10).await;
    let token = backend.wait_for_calls("send_link", 1).await.remove(0).token;
    expect_applied(engine.send(token, build_approval("first")).await);

    // The second attempt starts after the change, but still sees 10 cents.
    expect_applied(
        engine
            .send(any_visit("p"), PayoutEvent::SetAmount { cents: 900 })
            .await,
    );
    backend.unblock();
    for call in backend.wait_for_calls("send_link", 2).await {
        assert_matches!(
            engine.send(call.token, build_approval("second")).await,
            Err(Error::Stale { .. }),
            "attempt {}",
            call.attempt
        );
    }
}

async fn event_at_an_outdated_step_is_stale(store: TestStore) {
    let (engine, other_engine) = (
        open_client(store.url()).await,
        open_client(store.url()).await,
    );
    start_payout(&engine, "p", 10).await;
    let seen_step = engine.show("p").await.unwrap().step;
    let send_memo = |text, step| engine.send(any_visit("p"), build_memo(text)).at_step(step);

    // Of two decisions about one step, exactly one is applied.
    let (first, second) = tokio::join!(
        send_memo("first", seen_step),
        other_engine
            .send(any_visit("p"), build_memo("second"))
            .at_step(seen_step),
    );
    assert_matches!(
        (first, second),
        (Ok(_), Err(Error::Stale { .. })) | (Err(Error::Stale { .. }), Ok(_))
    );
    let current_step = engine.show("p").await.unwrap().step;
    assert_matches!(
        send_memo("future", current_step + 1).await,
        Err(Error::Stale { .. })
    );

    let handle = engine.wait_for::<Payout, Review>("p").await.unwrap();
    let declined = handle.suspend().at_step(seen_step).await.unwrap_err();
    assert_matches!(declined.error, Error::Stale { .. });
    assert!(
        declined
            .handle
            .suspend()
            .at_step(current_step)
            .await
            .is_ok()
    );

    // A held event changes nothing that a sender decides on, but a later change invalidates it.
    let step = engine.show("p").await.unwrap().step;
    let held = expect_held(
        engine
            .send(any_visit("p"), build_approval("a"))
            .at_step(step)
            .await,
    );
    expect_applied(
        engine
            .send(any_visit("p"), PayoutEvent::SetAmount { cents: 900 })
            .at_step(step)
            .await,
    );
    assert_matches!(
        with_timeout(held.answer()).await,
        Err(Error::RefusedLater { .. })
    );
}
