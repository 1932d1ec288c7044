//! Tracks the failures of one run, to decide when its transactions need [`Isolation`].

use tokio::sync::OwnedMutexGuard;

use super::commit::{Backoff, affects_every_write};
use super::worker::Worker;
use crate::engine::error::Error;
use crate::engine::transaction::input::Isolation;
use crate::store::{Change, StoreError};

/// A run is quarantined after this many failures in a row that its own data may have caused.
const MAX_FAILURE_COUNT: u32 = 5;
/// A change of this size may fail where a smaller one would succeed.
const LARGE_CHANGE_BYTES: usize = 64 << 10;

/// A transaction that failed, and wrote nothing.
pub(super) struct BatchFailure {
    pub error: Error,
    /// Whether the run's own data or code may be the cause.
    pub is_run_specific: bool,
}

impl BatchFailure {
    pub fn from_commit(error: Error, change: &Change) -> Self {
        let has_attachments = change
            .runs
            .iter()
            .any(|write| !write.attachments.is_empty());
        let is_large = has_attachments || change.byte_count() >= LARGE_CHANGE_BYTES;
        Self {
            is_run_specific: is_large && !affects_every_write(&error),
            error,
        }
    }
}

impl From<Error> for BatchFailure {
    fn from(error: Error) -> Self {
        Self {
            is_run_specific: matches!(error, Error::Panicked { .. }),
            error,
        }
    }
}

#[derive(Default)]
pub(super) struct RunHealth {
    pub backoff: Backoff,
    pub has_failed: bool,
    failure_count: u32,
    /// Set for one transaction: the error that the run's changes keep failing with.
    quarantine: Option<Error>,
    probe_guard: Option<OwnedMutexGuard<()>>,
    is_probe_recorded: bool,
}

impl RunHealth {
    pub fn isolation(&self) -> Isolation<'_> {
        match &self.quarantine {
            Some(error) => Isolation::Quarantine(error),
            None if self.is_probe_recorded => Isolation::Probe,
            None => Isolation::None,
        }
    }

    /// Waits until no other run of this worker is being probed.
    pub async fn lock_for_probe(&mut self, worker: &Worker) {
        if self.probe_guard.is_none() {
            self.probe_guard = Some(worker.probe_lock.clone().lock_owned().await);
        }
    }

    pub fn record_success(&mut self, starts_probe: bool) {
        *self = Self {
            probe_guard: self.probe_guard.take().filter(|_| starts_probe),
            is_probe_recorded: starts_probe,
            ..Self::default()
        };
    }

    /// Returns whether the next transaction is quarantined. With `is_terminating`, that is so after
    /// the first failure, since the run's outcomes must not stop an operator from ending it.
    pub fn record_failure(
        &mut self,
        failure: &BatchFailure,
        has_commands: bool,
        is_terminating: bool,
    ) -> bool {
        self.has_failed = true;
        // Quarantine alternates with the whole change, in case the failures have another cause.
        if self.quarantine.take().is_some()
            || !failure.is_run_specific
            || has_commands && !is_terminating
        {
            return false;
        }
        self.failure_count += 1;
        let is_permanent = matches!(
            failure.error,
            Error::Store(StoreError::MissingAttachment | StoreError::TooLarge { .. })
        );
        if is_terminating || is_permanent || self.failure_count >= MAX_FAILURE_COUNT {
            self.quarantine = Some(failure.error.clone());
        }
        self.quarantine.is_some()
    }
}
