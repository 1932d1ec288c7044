//! The typed view of an effect's outcome and of an attempt's end, which the command line and the
//! inspector share. A history entry holds an outcome as JSON.

use serde_json::Value;

use crate::engine::text::format_count;
use crate::engine::{AttemptEnd, Crash, Spent};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Severity {
    Success,
    Neutral,
    Warning,
    Error,
}

pub(super) enum OutcomeView<'a> {
    Succeeded(&'a Value),
    /// The effect's own error, or else the reason for the failure.
    Failed(&'a Value),
    InDoubt(&'a Value),
    FanOut {
        item_count: usize,
        /// The index and the error of each item that did not succeed.
        failures: Vec<(usize, &'a Value)>,
    },
    TimedOut,
    Crashed(Option<Crash>),
    Cancelled,
    /// With the reason.
    Unstorable(&'a str),
    /// An outcome that arrived after its state was exited.
    Unused(Box<Self>),
    Abandoned,
}

impl<'a> OutcomeView<'a> {
    pub fn parse(outcome: &'a Value) -> Self {
        if let Value::Array(items) = outcome {
            let failures = items.iter().enumerate();
            let failures = failures.filter_map(|(index, item)| match Self::parse(item) {
                Self::Failed(error) | Self::InDoubt(error) => Some((index, error)),
                _ => None,
            });
            Self::FanOut {
                item_count: items.len(),
                failures: failures.collect(),
            }
        } else if let Some(value) = outcome.get("ok") {
            Self::Succeeded(value)
        } else if let Some(failure) = outcome.get("err") {
            Self::Failed(failure.get("error").unwrap_or(failure))
        } else {
            Self::InDoubt(outcome.get("unknown").unwrap_or(outcome))
        }
    }

    pub fn from_attempt(end: &'a AttemptEnd, stats: &Spent) -> Self {
        match end {
            AttemptEnd::Succeeded => Self::Succeeded(&Value::Null),
            AttemptEnd::Failed(outcome) => Self::parse(outcome),
            AttemptEnd::TimedOut => Self::TimedOut,
            AttemptEnd::Crashed => Self::Crashed(stats.crash),
            AttemptEnd::Cancelled => Self::Cancelled,
            AttemptEnd::Unstorable(reason) => Self::Unstorable(reason),
            AttemptEnd::Unused(outcome) => Self::Unused(Box::new(Self::parse(outcome))),
            AttemptEnd::Abandoned => Self::Abandoned,
        }
    }

    pub fn severity(&self) -> Severity {
        match self {
            Self::Succeeded(_) => Severity::Success,
            Self::FanOut { failures, .. } if failures.is_empty() => Severity::Success,
            Self::Cancelled | Self::Unused(_) => Severity::Neutral,
            Self::InDoubt(_) => Severity::Warning,
            _ => Severity::Error,
        }
    }

    /// The predicate of a sentence whose subject is the effect or the attempt.
    pub fn format_predicate(&self) -> String {
        let predicate = match self {
            Self::Succeeded(_) => "succeeded",
            Self::Failed(_) => "failed",
            Self::InDoubt(_) => "is in doubt",
            Self::FanOut {
                item_count,
                failures,
            } => {
                let items = format_count(*item_count as u64, "item");
                return match failures.len() {
                    0 => format!("succeeded for {items}"),
                    failure_count => format!("failed for {failure_count} of {items}"),
                };
            }
            Self::TimedOut => "timed out",
            Self::Crashed(None) => "crashed",
            Self::Crashed(Some(Crash::Panicked)) => "crashed: it panicked",
            Self::Crashed(Some(Crash::WorkerLost { .. })) => {
                "crashed: its worker was killed or lost its lease"
            }
            Self::Cancelled => "was cancelled",
            Self::Unstorable(_) => "cannot be stored",
            Self::Unused(outcome) => return format!("{} too late", outcome.format_predicate()),
            Self::Abandoned => "may have acted",
        };
        predicate.to_owned()
    }
}
