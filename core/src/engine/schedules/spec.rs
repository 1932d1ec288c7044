//! The part of a schedule's declaration that is stored in its run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cron::Cron;
use crate::engine::format::ids::SCHEDULE_PREFIX;

pub(super) fn format_schedule_run_id(name: &str) -> String {
    format!("{SCHEDULE_PREFIX}{name}")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ScheduleSpec {
    pub cron: Cron,
    /// The name of the workflow that it starts.
    pub workflow: String,
    pub overlap: OverlapPolicy,
    pub catch_up: CatchUpPolicy,
}

/// What a schedule does with an occurrence while the run that it last started is live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OverlapPolicy {
    /// Starts it.
    #[default]
    Allow,
    /// Skips it.
    Skip,
    /// Starts it after that run has ended, in order. The schedule polls for that at a tenth of the
    /// run's age, and at least every five minutes.
    Buffer,
}

/// Which overdue occurrences a schedule starts, as after a time with no worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CatchUpPolicy {
    /// All of them, oldest first.
    #[default]
    All,
    /// Only the latest.
    Latest,
    /// Those that are at most this late. It must be at least one second.
    Within(Duration),
}
