//! Hosts the [`Snapshot`] of a staterail workflow on Temporal.
//!
//! One fixed Temporal workflow holds the snapshot as JSON. Each event is an Update, each step a local
//! activity, and each effect an activity with one attempt. Temporal's replay reads the recorded
//! result of a step, so guards and actions may change while runs are live.

mod activities;
mod client;
mod host;
mod protocol;
mod step;
mod worker;

use staterail::{Snapshot, Stored};

pub use self::client::{Error, Run};
pub use self::protocol::{Parked, Receipt, RunView};
pub use self::worker::run_worker;

/// A workflow that can run on Temporal.
pub trait Hosted: Stored {
    /// Calls the function of the effect `effect_name`, which is pending in `snapshot`.
    ///
    /// `idempotency_key` is unique to this visit of the effect's state. An effect that cannot tell
    /// whether its side effect happened must give [`Outcome::Unknown`](staterail::Outcome::Unknown).
    fn run_effect(
        effect_name: &str,
        snapshot: &Snapshot<Self>,
        services: &Self::Services,
        idempotency_key: &str,
    ) -> impl Future<Output = Self::Outcome> + Send;
}
