//! The methods of [`Io`] by which an agent enforces its budget, and the policy of each tool.

use std::sync::atomic::Ordering;

use crate::engine::format::usage::UsageCounts;
use crate::engine::runtime::attempt::Attempt;
use crate::machine::{AttemptError, Io, Stored};

impl<S: ?Sized> Io<S> {
    /// The usage of the run and its descendants when this attempt was claimed, and the attempt's own.
    pub(crate) fn compute_run_usage(&self) -> UsageCounts {
        Attempt::from_io(self).map_or_default(Attempt::compute_run_usage)
    }

    /// Like [`attempt`](Self::attempt), without the attempts that were handed to another worker.
    pub(crate) fn count_attempts(&self) -> u32 {
        Attempt::from_io(self).map_or(1, |attempt| attempt.baseline.attempt_count)
    }

    /// Whether an earlier attempt under this key ended without a definite failure.
    pub(crate) fn may_have_acted_before(&self) -> bool {
        Attempt::from_io(self).is_some_and(|attempt| attempt.baseline.may_have_acted)
    }

    /// Declares that no later attempt can finish this one's work, so a shutdown does not cancel it.
    pub(crate) fn mark_unrepeatable(&self) {
        if let Some(attempt) = Attempt::from_io(self) {
            attempt.is_unrepeatable.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn count_opened_secrets(&self) -> usize {
        Attempt::from_io(self).map_or(0, Attempt::count_opened_secrets)
    }

    /// See [`Attempt::mask_secrets`].
    pub(crate) fn mask_secrets(&self, mut error: AttemptError, start_index: usize) -> AttemptError {
        if let Some(attempt) = Attempt::from_io(self) {
            attempt.mask_secrets(&mut error, start_index);
        }
        error
    }

    /// Whether the engine that runs this attempt has registered `W`.
    pub(crate) fn is_registered<W: Stored>(&self) -> bool {
        self.get_engine_context().is_ok_and(|context| {
            let version = context.workflows.resolve_version::<W>();
            version.is_ok_and(|version| context.workflows.get(&version).is_some())
        })
    }
}
