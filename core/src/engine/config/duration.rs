//! A duration in a configuration file.

use std::fmt;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const DAY: Duration = Duration::from_hours(24);

/// Written as in an attribute, such as `"30s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConfigDuration(pub Duration);

/// The largest unit is the day, since months and years would not read back.
impl fmt::Display for ConfigDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let day_count = self.0.as_secs() / DAY.as_secs();
        let remainder = Duration::new(self.0.as_secs() % DAY.as_secs(), self.0.subsec_nanos());
        match (day_count, humantime::format_duration(remainder)) {
            (0, remainder) => write!(f, "{remainder}"),
            _ if remainder.is_zero() => write!(f, "{day_count}d"),
            (_, remainder) => write!(f, "{day_count}d {remainder}"),
        }
    }
}

impl Serialize for ConfigDuration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ConfigDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let mut units = text.split(|character: char| !character.is_alphabetic());
        if units.any(is_calendar_unit) {
            return Err(D::Error::custom(format!(
                "{text:?} is in months or years, which have no fixed length: \
                 write `m` for minutes, or a number of days"
            )));
        }
        humantime::parse_duration(&text).map(Self).map_err(|error| {
            D::Error::custom(format!(
                "{text:?} is not a duration such as \"30s\": {error}"
            ))
        })
    }
}

/// Whether `unit` is any spelling of a month or a year, such as `M`, which is mistaken for minutes.
fn is_calendar_unit(unit: &str) -> bool {
    humantime::parse_duration(&format!("1{unit}")).is_ok_and(|length| length > 7 * DAY)
}
