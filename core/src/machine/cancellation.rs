//! What a running attempt is told when it should stop.

use core::error::Error;
use core::fmt::{self, Display};

/// The error of an attempt that stops because it was asked to. Return it with `?` from an effect
/// whose type is [`EffectResult`](crate::EffectResult).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptCancelled {
    /// Why the attempt should stop.
    pub reason: CancelReason,
}

impl Display for AttemptCancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the attempt was cancelled")
    }
}

impl Error for AttemptCancelled {
    /// A wrapper such as `anyhow::Error` hides its own error's type, but not that of the source.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.reason)
    }
}

/// Why an attempt is [`AttemptCancelled`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelReason {
    /// A transition exits the effect's state, or waits to do so.
    Exit,
    /// The run was terminated.
    Terminated,
    /// The worker is shutting down.
    Shutdown,
    /// The worker lost its lease, so another worker may be running the next attempt.
    LeaseLost,
    /// The attempt has ended, as by its timeout. Only code that outlives the attempt's future sees
    /// this, such as a blocking task that has a clone of the `Io`.
    Ended,
}

impl Display for CancelReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exit => "a transition exits its state",
            Self::Terminated => "its run was terminated",
            Self::Shutdown => "its worker is shutting down",
            Self::LeaseLost => "its worker lost the lease",
            Self::Ended => "it has already ended",
        })
    }
}

impl Error for CancelReason {}
