//! Waits for runs, and reads them.

use std::time::Duration;

use staterail::engine::{Happened, Held, Park, Receipt, RunView, Status};
use staterail::{Answer, Engine, Error, Token};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub type SendResult = Result<Answer<Receipt, Held>, Error>;

pub async fn with_timeout<T>(future: impl IntoFuture<Output = T>) -> T {
    let result = tokio::time::timeout(WAIT_TIMEOUT, future).await;
    result.unwrap_or_else(|_| panic!("timed out after {WAIT_TIMEOUT:?}"))
}

#[track_caller]
pub fn expect_applied(result: SendResult) -> Receipt {
    match result.unwrap() {
        Answer::Applied(receipt) => receipt,
        Answer::Held(held) => panic!("expected a receipt, got {held:?}"),
    }
}

#[track_caller]
pub fn expect_held(result: SendResult) -> Held {
    match result.unwrap() {
        Answer::Held(held) => held,
        Answer::Applied(receipt) => panic!("expected a held event, got {receipt:?}"),
    }
}

pub async fn wait_for_view(
    engine: &Engine,
    run_id: &str,
    condition: impl Fn(&RunView) -> bool,
) -> RunView {
    let deadline = tokio::time::Instant::now() + WAIT_TIMEOUT;
    loop {
        let view = engine.show(run_id).await.unwrap();
        if condition(&view) {
            return view;
        }
        assert!(
            tokio::time::Instant::now() < deadline,
            "timed out with {:?}, parked: {:?}",
            view.summary,
            view.parked
        );
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub async fn wait_until_parked(engine: &Engine, run_id: &str) -> Park {
    let view = wait_for_view(engine, run_id, |view| {
        view.parked.is_some() || !view.summary.status.is_live()
    })
    .await;
    view.parked.expect("the run ended without parking")
}

/// Fails if the run ends in any other way, or parks.
pub async fn wait_until_done(engine: &Engine, run_id: &str) -> RunView {
    let view = wait_for_view(engine, run_id, |view| {
        view.parked.is_some() || !view.summary.status.is_live()
    })
    .await;
    assert_eq!(
        view.summary.status,
        Status::Done,
        "`{run_id}` is in {:?}, parked: {:?}",
        view.summary.states,
        view.parked
    );
    view
}

/// The token of the active state whose path ends with `state`.
pub async fn load_token(engine: &Engine, run_id: &str, state: &str) -> Token {
    let mut active = engine.show(run_id).await.unwrap().active.into_iter();
    active
        .find(|active| active.name.ends_with(state))
        .expect(state)
        .token
}

pub async fn load_history(engine: &Engine, run_id: &str) -> Vec<Happened> {
    let history = engine.history(run_id, 0, u32::MAX).await.unwrap();
    history.into_iter().map(|entry| entry.what).collect()
}

pub async fn count_parks(engine: &Engine, run_id: &str) -> usize {
    let history = load_history(engine, run_id).await;
    history
        .iter()
        .filter(|entry| matches!(entry, Happened::Parked { .. }))
        .count()
}

pub async fn assert_replays(engine: &Engine, run_id: &str) {
    let replay = engine.replay(run_id).await.unwrap();
    assert!(replay.agrees(), "{replay}");
}
