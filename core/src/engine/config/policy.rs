//! The numbers of an effect's attribute, replaced when the engine opens.

use std::time::Duration;

use serde::Deserialize;

use super::duration::ConfigDuration;
use crate::machine::table::{EffectKind, EffectRow, Retry};

/// What `retry` declares without options, for a `harmless` effect that only a policy retries.
const DEFAULT_RETRY: Retry = Retry {
    attempts: 1,
    backoff: Duration::from_secs(1),
    max_backoff: Duration::from_mins(5),
};

/// Replaces numbers in an effect's attribute. See [`Builder::effect_policy`](crate::engine::Builder::effect_policy).
///
/// It cannot change whether the effect is safe to repeat: one that declares neither `retry` nor
/// `harmless` still starts at most once, and a policy that retries it is refused.
///
/// ```
/// use std::time::Duration;
/// use staterail::engine::EffectPolicy;
///
/// let policy = EffectPolicy::new().attempts(8).timeout(Duration::from_secs(90));
/// let config = r#"{"attempts": 8, "timeout": "90s"}"#;
/// assert_eq!(serde_json::from_str::<EffectPolicy>(config)?, policy);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
#[doc(alias = "RetryPolicy")]
pub struct EffectPolicy {
    attempts: Option<u32>,
    backoff: Option<ConfigDuration>,
    max_backoff: Option<ConfigDuration>,
    timeout: Option<ConfigDuration>,
    heartbeat_timeout: Option<ConfigDuration>,
    store_error_text: Option<bool>,
}

/// An effect's attribute after its policies.
#[derive(Clone, Copy)]
pub(crate) struct EffectSettings {
    pub retry: Option<Retry>,
    pub timeout: Duration,
    pub heartbeat_timeout: Option<Duration>,
    pub stores_error_text: bool,
}

impl EffectSettings {
    pub fn from_row(row: &EffectRow) -> Self {
        Self {
            retry: row.retry,
            timeout: row.timeout,
            heartbeat_timeout: row.heartbeat_timeout,
            stores_error_text: true,
        }
    }
}

/// Whether another attempt may follow one that has acted.
pub(crate) fn is_repeatable(row: &EffectRow) -> bool {
    row.retry.is_some() || row.kind == EffectKind::Harmless
}

impl EffectPolicy {
    /// A policy that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The most attempts, the first included.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.attempts = Some(attempts);
        self
    }

    /// The delay after the first failure. It doubles each time.
    pub fn backoff(mut self, backoff: Duration) -> Self {
        self.backoff = Some(ConfigDuration(backoff));
        self
    }

    /// The longest delay between attempts.
    pub fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.max_backoff = Some(ConfigDuration(max_backoff));
        self
    }

    /// The limit on one attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(ConfigDuration(timeout));
        self
    }

    /// The limit on the time between two heartbeats, for an effect that declares one.
    pub fn heartbeat_timeout(mut self, timeout: Duration) -> Self {
        self.heartbeat_timeout = Some(ConfigDuration(timeout));
        self
    }

    /// Overrides [`Builder::store_error_text`](crate::engine::Builder::store_error_text).
    pub fn store_error_text(mut self, is_stored: bool) -> Self {
        self.store_error_text = Some(is_stored);
        self
    }

    /// Updates the `settings` of `row`, or returns why the policy does not fit it.
    pub(crate) fn apply(
        &self,
        row: &EffectRow,
        settings: &mut EffectSettings,
    ) -> Result<(), String> {
        self.validate(row)?;
        let [backoff, max_backoff, timeout, heartbeat_timeout] = [
            self.backoff,
            self.max_backoff,
            self.timeout,
            self.heartbeat_timeout,
        ]
        .map(|value| Some(value?.0));
        if is_repeatable(row) && (self.attempts.is_some() || backoff.or(max_backoff).is_some()) {
            let retry = settings.retry.get_or_insert(DEFAULT_RETRY);
            retry.attempts = self.attempts.unwrap_or(retry.attempts);
            retry.backoff = backoff.unwrap_or(retry.backoff);
            retry.max_backoff = max_backoff.unwrap_or(retry.max_backoff.max(retry.backoff));
        }
        settings.timeout = timeout.unwrap_or(settings.timeout);
        settings.heartbeat_timeout = heartbeat_timeout.or(settings.heartbeat_timeout);
        settings.stores_error_text = self.store_error_text.unwrap_or(settings.stores_error_text);
        Ok(())
    }

    fn validate(&self, row: &EffectRow) -> Result<(), String> {
        let zero = Some(ConfigDuration(Duration::ZERO));
        let limits = [
            ("attempts", self.attempts == Some(0)),
            ("timeout", self.timeout == zero),
            ("heartbeat_timeout", self.heartbeat_timeout == zero),
        ];
        if row.kind == EffectKind::Child {
            Err("is for a `#[child]`, which has no attempts".to_owned())
        } else if let Some((setting, _)) = limits.into_iter().find(|&(_, is_zero)| is_zero) {
            Err(format!("has a limit of zero: `{setting}` must be above 0"))
        } else if let Some(attempts @ 2..) = self.attempts.filter(|_| !is_repeatable(row)) {
            Err(format!(
                "has `attempts` = {attempts}, but the effect declares neither `retry` nor `harmless`, \
                 so it is not safe to repeat"
            ))
        } else if let (Some(timeout), None) = (self.heartbeat_timeout, row.heartbeat_timeout) {
            Err(format!(
                "has `heartbeat_timeout` = {:?}, but the effect declares none",
                timeout.0
            ))
        } else {
            Ok(())
        }
    }
}
