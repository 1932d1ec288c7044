//! How the loop's effects learn that a transition waits to exit their state.
//!
//! They then return what they have, and not a cancellation. So their `ok` edge adds it to the
//! conversation before the exit is taken.

use std::future::pending;

use crate::machine::{CancelReason, Io};

pub(super) fn is_exit_waiting(io: &Io) -> bool {
    (io.check_cancelled()).is_err_and(|cancelled| cancelled.reason == CancelReason::Exit)
}

/// Runs `future`, or drops it and returns `None` once an exit waits.
pub(super) async fn run_until_exit<F: Future>(io: &Io, future: F) -> Option<F::Output> {
    let exit = async {
        if io.cancelled().await.reason != CancelReason::Exit {
            pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        () = exit => None,
        output = future => Some(output),
    }
}
