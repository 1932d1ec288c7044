//! The limits of a queue.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::duration::ConfigDuration;
use crate::engine::error::Error;
use crate::engine::format::ids::{INTERNAL_QUEUE_PREFIX, validate_name};
use crate::engine::time::duration_to_millis;
use crate::store::{Fairness, Name, QueueLimits, Rate};

const DEFAULT_PRIORITY_AGING: Duration = Duration::from_mins(1);
const MAX_PRIORITY_AGING: Duration = Duration::from_hours(365 * 24);

/// The limits on the attempts of effects that name a queue, over all workers together.
///
/// ```
/// use std::time::Duration;
/// use staterail::engine::Queue;
///
/// let llm = Queue::new("llm").concurrency(8).rate(500, Duration::from_secs(60));
/// let render = Queue::new("render").concurrency(50).partition_concurrency(2);
///
/// let config = r#"{"name": "llm", "concurrency": 8, "rate": {"attempts": 500, "per": "1m"}}"#;
/// assert_eq!(serde_json::from_str::<Queue>(config)?, llm);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub(crate) name: Name,
    concurrency: Option<u32>,
    rate: Option<RateLimit>,
    partition_concurrency: Option<u32>,
    partition_rate: Option<RateLimit>,
    priority_aging: Option<ConfigDuration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RateLimit {
    attempts: u32,
    per: ConfigDuration,
}

impl Queue {
    /// A queue with no limits yet.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            concurrency: None,
            rate: None,
            partition_concurrency: None,
            partition_rate: None,
            priority_aging: None,
        }
    }

    /// Lets at most this many attempts run at once.
    #[must_use]
    pub fn concurrency(mut self, attempts: u32) -> Self {
        self.concurrency = Some(attempts);
        self
    }

    /// Starts at most this many attempts in any such period, evenly spaced. A start may be late by
    /// a twentieth of the period, or by 10 ms if that is longer.
    #[must_use]
    pub fn rate(mut self, attempts: u32, per: Duration) -> Self {
        self.rate = Some(RateLimit {
            attempts,
            per: ConfigDuration(per),
        });
        self
    }

    /// Lets at most this many attempts of each partition run at once. A limit of 1 is a mutex for
    /// each key. Every effect in the queue then needs a `partition`.
    #[must_use]
    pub fn partition_concurrency(mut self, attempts: u32) -> Self {
        self.partition_concurrency = Some(attempts);
        self
    }

    /// Like [`rate`](Self::rate), for each partition. Every effect in the queue then needs a `partition`.
    #[must_use]
    pub fn partition_rate(mut self, attempts: u32, per: Duration) -> Self {
        self.partition_rate = Some(RateLimit {
            attempts,
            per: ConfigDuration(per),
        });
        self
    }

    /// How long waiting for a turn takes to make up for one level of `priority`, so that no level
    /// starves. The default is one minute, and the limit one year.
    #[must_use]
    pub fn priority_aging(mut self, per_level: Duration) -> Self {
        self.priority_aging = Some(ConfigDuration(per_level));
        self
    }

    pub(crate) fn has_partition_limits(&self) -> bool {
        self.partition_concurrency.is_some() || self.partition_rate.is_some()
    }

    pub(crate) fn to_limits(&self) -> QueueLimits {
        QueueLimits {
            concurrency: self.concurrency,
            rate: self.rate.map(RateLimit::to_rate),
        }
    }

    /// With no permits held.
    pub(crate) fn to_fairness(&self) -> Fairness {
        let aging = self
            .priority_aging
            .map_or(DEFAULT_PRIORITY_AGING, |aging| aging.0);
        Fairness {
            partition_limits: QueueLimits {
                concurrency: self.partition_concurrency,
                rate: self.partition_rate.map(RateLimit::to_rate),
            },
            priority_aging_ms: duration_to_millis(aging),
            ..Fairness::default()
        }
    }

    pub(crate) fn validate(&self, earlier_queues: &[Self]) -> Result<(), Error> {
        let name = &self.name;
        validate_name("the queue's name", name)?;
        let limits = [
            ("concurrency", self.concurrency),
            ("rate", self.rate.map(|rate| rate.attempts)),
            ("partition_concurrency", self.partition_concurrency),
            (
                "partition_rate",
                self.partition_rate.map(|rate| rate.attempts),
            ),
        ];
        let reason = if let Some((setting, _)) = limits.iter().find(|(_, limit)| *limit == Some(0))
        {
            format!("has a limit of zero: `{setting}` must be at least 1")
        } else if let Some(ConfigDuration(aging)) = self
            .priority_aging
            .filter(|aging| aging.0 > MAX_PRIORITY_AGING)
        {
            format!("has a `priority_aging` of {aging:?}, over the limit of one year")
        } else if earlier_queues
            .iter()
            .any(|other| other.name == *name && other != self)
        {
            "is given twice, with different limits".to_owned()
        } else if name.starts_with(INTERNAL_QUEUE_PREFIX) {
            "starts with `(`, which marks the engine's own queues".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid("the queue", format!("`{name}` {reason}")))
    }

    /// Its limits for display, such as `concurrency 8, rate 500 per 1m`.
    #[cfg(any(feature = "cli", feature = "web"))]
    pub(crate) fn describe_limits(&self) -> String {
        let limits = [
            self.concurrency.map(|limit| format!("concurrency {limit}")),
            self.rate.map(|rate| format!("rate {rate}")),
            self.partition_concurrency
                .map(|limit| format!("partition concurrency {limit}")),
            self.partition_rate
                .map(|rate| format!("partition rate {rate}")),
        ];
        limits.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl RateLimit {
    fn to_rate(self) -> Rate {
        Rate {
            permits: self.attempts,
            period_ms: duration_to_millis(self.per.0).max(1),
        }
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} per {}", self.attempts, self.per)
    }
}
