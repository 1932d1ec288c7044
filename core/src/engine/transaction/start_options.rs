//! The options of a start.

use std::time::Duration;

use super::id_reuse::IdReuse;
use crate::engine::time::{MAX_MILLIS, duration_to_millis, timestamp_to_millis};
use crate::machine::Timestamp;
use crate::store::Millis;

/// The options of [`Engine::start_with`](crate::Engine::start_with). The default is a plain start.
///
/// ```
/// use std::time::Duration;
/// use staterail::engine::StartOptions;
///
/// let tomorrow = StartOptions::new().delay(Duration::from_hours(24));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StartOptions {
    start_time: Option<StartTime>,
    pub(crate) id_reuse: IdReuse,
    pub(crate) dedup_key: Option<String>,
}

#[derive(Clone, Copy, Debug)]
enum StartTime {
    At(Timestamp),
    After(Duration),
}

impl StartOptions {
    /// The options of a plain start.
    pub fn new() -> Self {
        Self::default()
    }

    /// Delays the start until `time`, unless that is in the past.
    ///
    /// The run exists at once, in its first state. That state's timers count from `time`, and its
    /// effects and child runs start then. An event is not delayed, and neither is a state that it
    /// enters. A repeated start keeps the time of the first.
    #[doc(alias = "start_at")]
    pub fn delay_until(mut self, time: impl Into<Timestamp>) -> Self {
        self.start_time = Some(StartTime::At(time.into()));
        self
    }

    /// Like [`delay_until`](Self::delay_until), counted from now on the store's clock.
    #[doc(alias = "start_delay")]
    pub fn delay(mut self, delay: Duration) -> Self {
        self.start_time = Some(StartTime::After(delay));
        self
    }

    /// Lets the new run take the ID of one that has ended, which is archived.
    ///
    /// The same input is then no sign of a repeat. If the call may be retried after its own run has
    /// ended, give it a [`key`](Self::key).
    pub fn id_reuse(mut self, policy: IdReuse) -> Self {
        self.id_reuse = policy;
        self
    }

    /// Sets the deduplication key: a start never archives the run that was started under its key.
    #[doc(alias = "dedup_key")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.dedup_key = Some(key.into());
        self
    }

    /// `None` unless the start is later than `now`.
    pub(super) fn compute_start_time(&self, now: Millis) -> Option<Millis> {
        let starts_at = match self.start_time? {
            StartTime::At(time) => timestamp_to_millis(time).min(MAX_MILLIS / 4),
            StartTime::After(delay) => now + duration_to_millis(delay),
        };
        (starts_at > now).then_some(starts_at)
    }
}
