//! Keeps one run from stopping the others: it parks a run that kills its worker's process, or whose
//! changes the store never accepts.

use std::borrow::Cow;

use super::input::{AttemptCompletion, Isolation};
use super::state::RunTransaction;
use crate::engine::definition::effect::AttemptResult;
use crate::engine::error::{Error, Park};
use crate::store::Attachments;

/// A run is suspected once this many owners in a row died before they wrote it. One death says
/// little, since it hits every run that the worker had just claimed.
const SUSPECT_CRASH_COUNT: u32 = 2;
/// A suspect is parked once this many workers died while they probed it.
const MAX_PROBE_COUNT: u32 = 2;
/// An outcome of this size may be what makes a commit fail.
const LARGE_OUTCOME_BYTES: usize = 64 << 10;

impl RunTransaction<'_> {
    /// Decides whether the run's steps may be taken.
    ///
    /// A crash leaves no record, so a suspect's owner first commits that it is about to try. The
    /// transaction that survives the steps then clears the suspicion.
    pub fn apply_isolation(&mut self, isolation: Isolation<'_>, completions: &[AttemptCompletion]) {
        let is_live = self.is_live_and_unparked();
        let checkpoint = &mut self.run.checkpoint;
        let is_new_suspect = self.run.crash_count >= SUSPECT_CRASH_COUNT;
        let probe_count = checkpoint
            .probe_count
            .take()
            .or(is_new_suspect.then_some(0));
        match (isolation, probe_count) {
            _ if !is_live => {}
            (Isolation::Quarantine(error), _) if !completions.iter().any(is_large) => {
                self.park_on_error("commit".into(), Err(error.clone()));
            }
            (Isolation::Probe, _) | (_, None) => {}
            (_, Some(MAX_PROBE_COUNT..)) => self.park(Park::CrashLoop),
            (_, Some(probe_count)) => {
                let starts_probe = self.is_owner() && !self.context.is_draining;
                self.suspend_steps(probe_count + u32::from(starts_probe));
                self.flags.starts_probe = starts_probe;
            }
        }
    }

    /// Lifts a park. A run that was in a crash loop gets one more probe, by a worker.
    pub fn unpark(&mut self) {
        let was_crash_loop = self.run.checkpoint.park_reason() == Some(&Park::CrashLoop);
        self.run.checkpoint.stop_reason = None;
        if was_crash_loop {
            self.suspend_steps(MAX_PROBE_COUNT - 1);
        }
    }

    fn suspend_steps(&mut self, probe_count: u32) {
        self.run.checkpoint.probe_count = Some(probe_count);
        self.flags.has_overdue_steps = true;
    }
}

/// In quarantine, replaces a large outcome by the error with which it failed to commit.
pub(super) fn drop_large_outcome<'a>(
    completion: &'a AttemptCompletion,
    isolation: Isolation<'_>,
) -> Cow<'a, AttemptCompletion> {
    match isolation {
        Isolation::Quarantine(error) if is_large(completion) => {
            Cow::Owned(replace_outcome(completion, error))
        }
        _ => Cow::Borrowed(completion),
    }
}

fn replace_outcome(completion: &AttemptCompletion, error: &Error) -> AttemptCompletion {
    let mut replaced = completion.clone();
    replaced.result = AttemptResult::Unstorable(error.to_string());
    replaced.stats.attachments = Attachments::default();
    replaced
}

fn is_large(completion: &AttemptCompletion) -> bool {
    completion.result.payload().is_some_and(|payload| {
        !payload.attachments.is_empty() || payload.bytes.len() >= LARGE_OUTCOME_BYTES
    })
}
