//! Keeps the engine's tasks alive through a panic, such as one in a tracing subscriber or a `Drop`.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;

const RESTART_DELAY: Duration = Duration::from_millis(100);

/// Converts a panic of `future` to [`Error::Panicked`]. The caller pins it, so it is never copied.
pub(super) fn catch_task_panic<T>(
    mut future: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = Result<T, Error>> {
    poll_fn(
        move |context| match catch_user_panic(|| Ok(future.as_mut().poll(context))) {
            Ok(poll) => poll.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        },
    )
}

/// Runs a background loop until it returns, and starts it again whenever it panics.
pub(crate) async fn supervise<F: Future<Output = ()>>(task: &'static str, start: impl Fn() -> F) {
    while catch_task_panic(pin!(start())).await.is_err() {
        report_safely(|| tracing::error!(task, "a background task panicked; restarting it"));
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

/// Emits telemetry where a panic of the subscriber or the recorder must not end the task.
pub(super) fn report_safely(report: impl FnOnce()) {
    _ = catch_user_panic(|| {
        report();
        Ok(())
    });
}
