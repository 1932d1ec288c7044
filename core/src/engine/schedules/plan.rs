//! Decides which occurrences a schedule starts next. It does no I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cron::Cron;
use super::spec::{CatchUpPolicy, OverlapPolicy, ScheduleSpec};
use crate::machine::Timestamp;

const MAX_STARTS_PER_STEP: usize = 100;
/// The bounds of the interval at which a buffered occurrence checks the previous run.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_mins(5);

/// What a schedule has done and has yet to do. Its size does not depend on the schedule's age.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ScheduleProgress {
    /// Every occurrence before this time has been started or skipped.
    pub next_at: Timestamp,
    pub is_paused: bool,
    /// In order of arrival.
    pub requests: Vec<OperatorRequest>,
    pub last_run_id: Option<String>,
    pub started_count: u64,
    /// The first occurrence of the last range that a policy skipped.
    pub last_skipped_at: Option<Timestamp>,
    /// The earliest time that the next trigger may have, so that each gets a run ID of its own.
    pub next_trigger_at: Timestamp,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum OperatorRequest {
    Backfill { from: Timestamp, to: Timestamp },
    Trigger(Timestamp),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Occurrence {
    pub scheduled_at: Timestamp,
    pub is_triggered: bool,
}

impl Occurrence {
    fn new(scheduled_at: Timestamp) -> Self {
        Self {
            scheduled_at,
            is_triggered: false,
        }
    }

    /// The same in every process, which is what makes an occurrence start once.
    pub fn format_run_id(self, schedule_name: &str) -> String {
        let suffix = if self.is_triggered { "-manual" } else { "" };
        format!(
            "{schedule_name}-{}{suffix}",
            jiff::Timestamp::from(self.scheduled_at)
        )
    }
}

/// The occurrences from `from` up to but not including `until`.
pub(super) struct SkippedRange {
    pub policy: &'static str,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// One step of a schedule.
pub(super) struct Plan {
    pub starts: Vec<Occurrence>,
    pub skipped: Vec<SkippedRange>,
    /// As of when `starts` have been started.
    pub progress: ScheduleProgress,
    /// When the next step is due. `None` if only an operator can cause one.
    pub wake_at: Option<Timestamp>,
    /// How many runs the step may start.
    capacity: usize,
}

impl Plan {
    /// `live_run_age` is that of the run that the schedule last started, if it is live.
    pub fn compute(
        spec: &ScheduleSpec,
        progress: &ScheduleProgress,
        now: Timestamp,
        live_run_age: Option<Duration>,
    ) -> Self {
        let mut plan = Self {
            starts: Vec::new(),
            skipped: Vec::new(),
            progress: progress.clone(),
            wake_at: None,
            capacity: match spec.overlap {
                OverlapPolicy::Allow => MAX_STARTS_PER_STEP,
                OverlapPolicy::Skip | OverlapPolicy::Buffer => usize::from(live_run_age.is_none()),
            },
        };
        if !progress.is_paused {
            plan.add_due_occurrences(spec, now);
        }
        plan.add_requested_occurrences(&spec.cron);
        plan.progress.started_count += plan.starts.len() as u64;

        let next_at = (!progress.is_paused).then_some(plan.progress.next_at);
        let has_backlog =
            next_at.is_some_and(|next_at| next_at <= now) || !plan.progress.requests.is_empty();
        let backlog_delay = match spec.overlap {
            OverlapPolicy::Allow => Duration::ZERO,
            _ => {
                (live_run_age.unwrap_or_default() / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
            }
        };
        plan.wake_at = (next_at.filter(|&next_at| next_at > now).into_iter())
            .chain(has_backlog.then(|| now + backlog_delay))
            .min();
        plan
    }

    fn add_due_occurrences(&mut self, spec: &ScheduleSpec, now: Timestamp) {
        let cron = &spec.cron;
        // The time may come from a resume, or from another expression.
        self.progress.next_at = cron.find_first_from(self.progress.next_at);
        let oldest_to_start = match spec.catch_up {
            CatchUpPolicy::All => None,
            CatchUpPolicy::Latest => cron.find_last_until(now),
            CatchUpPolicy::Within(window) => {
                Some(cron.find_first_from((now - window).max(self.progress.next_at)))
            }
        };
        if let Some(oldest) = oldest_to_start {
            self.skip_until(oldest, "catch-up");
        }
        while self.progress.next_at <= now && self.starts.len() < self.capacity {
            self.starts.push(Occurrence::new(self.progress.next_at));
            self.progress.next_at = cron.find_next_after(self.progress.next_at);
        }
        if spec.overlap == OverlapPolicy::Skip && self.progress.next_at <= now {
            self.skip_until(cron.find_next_after(now), "overlap");
        }
    }

    fn skip_until(&mut self, until: Timestamp, policy: &'static str) {
        let from = self.progress.next_at;
        if from < until {
            self.skipped.push(SkippedRange {
                policy,
                from,
                until,
            });
            (self.progress.next_at, self.progress.last_skipped_at) = (until, Some(from));
        }
    }

    fn add_requested_occurrences(&mut self, cron: &Cron) {
        let (starts, capacity) = (&mut self.starts, self.capacity);
        self.progress.requests.retain_mut(|request| match request {
            _ if starts.len() >= capacity => true,
            OperatorRequest::Trigger(time) => {
                starts.push(Occurrence {
                    scheduled_at: *time,
                    is_triggered: true,
                });
                false
            }
            OperatorRequest::Backfill { from, to } => {
                let mut times = cron.iter_range(*from, *to);
                starts.extend(
                    times
                        .by_ref()
                        .take(capacity - starts.len())
                        .map(Occurrence::new),
                );
                times.next().inspect(|&next| *from = next).is_some()
            }
        });
    }
}
