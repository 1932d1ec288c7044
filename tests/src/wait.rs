//! Polling for a condition.

use std::time::Duration;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(240);

/// The result of one poll: `true` or `Some` ends the wait.
pub trait Probe {
    /// What the wait returns.
    type Value;

    /// `None` if the wait continues.
    fn into_value(self) -> Option<Self::Value>;
}

impl Probe for bool {
    type Value = ();

    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Probe for Option<T> {
    type Value = T;

    fn into_value(self) -> Self {
        self
    }
}

/// Calls `poll` until it returns `true` or `Some`, and panics with `description` after a timeout.
pub async fn wait_until<P: Probe>(description: &str, poll: impl AsyncFnMut() -> P) -> P::Value {
    let value = try_wait_until(poll).await;
    value.unwrap_or_else(|| panic!("timed out after {TIMEOUT:?} waiting for {description}"))
}

/// Runs [`wait_until`] for a test that has no runtime.
pub fn wait_until_blocking<P: Probe>(description: &str, mut poll: impl FnMut() -> P) -> P::Value {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().build().expect("a runtime");
    runtime.block_on(wait_until(description, async || poll()))
}

/// As [`wait_until`], but returns `None` after the timeout.
pub async fn try_wait_until<P: Probe>(mut poll: impl AsyncFnMut() -> P) -> Option<P::Value> {
    let started_at = tokio::time::Instant::now();
    let wait = async {
        loop {
            if let Some(value) = poll().await.into_value() {
                break value;
            }
            // A poll may start a process, and so delay what it waits for.
            let interval = started_at.elapsed() / 10;
            tokio::time::sleep(interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, wait).await.ok()
}
