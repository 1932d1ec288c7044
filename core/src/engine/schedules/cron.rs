//! A cron expression in a time zone.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::engine::error::Error;
use crate::engine::format::ids::validate_name;
use crate::machine::Timestamp;

/// Later than every occurrence.
const NEVER: Timestamp = Timestamp::from_millis(i64::MAX);

/// A cron expression in a time zone. It can be stored in a state, to compute a recurring timer.
///
/// The expression has five fields, or six with seconds first, or is a name such as `@daily`.
///
/// When daylight saving skips a fixed time such as `30 2 * * *`, it occurs at the end of the gap, and
/// when it repeats one, it occurs only the first time. An expression with `*` or `/` in its time of
/// day follows the wall clock through both.
///
/// ```
/// use staterail::Timestamp;
/// use staterail::engine::Cron;
///
/// let monthly = Cron::new("0 0 1 * *", "UTC")?;
/// let february = monthly.find_next_after(Timestamp::EPOCH);
/// assert_eq!(february.since(Timestamp::EPOCH).as_secs(), 31 * 86_400);
/// # Ok::<(), staterail::Error>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "CronText", into = "CronText")]
pub struct Cron(Arc<ParsedCron>);

struct ParsedCron {
    text: CronText,
    pattern: croner::Cron,
    time_zone: TimeZone,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename = "Cron")]
struct CronText {
    expression: String,
    time_zone: String,
}

impl Cron {
    /// Parses `expression`. `time_zone` is an IANA name, such as `Europe/Berlin` or `UTC`.
    ///
    /// # Errors
    /// If the expression is malformed or never occurs, or the time zone is unknown.
    pub fn new(expression: &str, time_zone: &str) -> Result<Self, Error> {
        validate_name("the cron expression", expression)?;
        validate_name("the time zone", time_zone)?;
        let build_error = |reason| Error::invalid("the cron expression", reason);
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = Self(Arc::new(ParsedCron {
            pattern: (parser.parse(expression))
                .map_err(|error| build_error(format!("{expression:?} is not valid: {error}")))?,
            time_zone: TimeZone::get(time_zone).map_err(|_| {
                let reason =
                    format!("{time_zone:?} is unknown; expected a name such as \"Europe/Berlin\"");
                Error::invalid("the time zone", reason)
            })?,
            text: CronText {
                expression: expression.to_owned(),
                time_zone: time_zone.to_owned(),
            },
        }));
        match cron.find_next_after(Timestamp::EPOCH) {
            NEVER => Err(build_error(format!("{expression:?} matches no date"))),
            _ => Ok(cron),
        }
    }

    /// The expression, as it was given.
    #[must_use]
    pub fn expression(&self) -> &str {
        &self.0.text.expression
    }

    /// The name of the time zone, as it was given.
    #[must_use]
    pub fn time_zone(&self) -> &str {
        &self.0.text.time_zone
    }

    /// The first occurrence that is later than `time`. From the year 5000 on, it is the greatest
    /// `Timestamp`.
    #[must_use]
    pub fn find_next_after(&self, time: Timestamp) -> Timestamp {
        let next = self
            .0
            .pattern
            .find_next_occurrence(&self.to_whole_second(time), false);
        next.map_or(NEVER, Timestamp::from)
    }

    /// The first occurrence at or after `time`.
    pub(super) fn find_first_from(&self, time: Timestamp) -> Timestamp {
        self.find_next_after(time - Duration::from_millis(1))
    }

    /// The last occurrence at or before `time`.
    pub(super) fn find_last_until(&self, time: Timestamp) -> Option<Timestamp> {
        let last = self
            .0
            .pattern
            .find_previous_occurrence(&self.to_whole_second(time), true);
        last.ok().map(Timestamp::from)
    }

    /// The occurrences from `from` to `to`, both included.
    pub(super) fn iter_range(
        &self,
        from: Timestamp,
        to: Timestamp,
    ) -> impl Iterator<Item = Timestamp> {
        let first = self.find_first_from(from);
        std::iter::successors(Some(first), |&time| Some(self.find_next_after(time)))
            .take_while(move |&time| time <= to && time != NEVER)
    }

    fn to_whole_second(&self, time: Timestamp) -> jiff::ZonedDateTime {
        let millis = time.as_millis();
        let second = Timestamp::from_millis(millis.saturating_sub(millis.rem_euclid(1000)));
        second.to_zoned_datetime(self.0.time_zone.clone())
    }
}

impl TryFrom<CronText> for Cron {
    type Error = Error;

    fn try_from(text: CronText) -> Result<Self, Error> {
        Self::new(&text.expression, &text.time_zone)
    }
}

impl From<Cron> for CronText {
    fn from(cron: Cron) -> Self {
        cron.0.text.clone()
    }
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        self.0.text == other.0.text
    }
}

impl Eq for Cron {}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cron({:?}, {:?})", self.expression(), self.time_zone())
    }
}
