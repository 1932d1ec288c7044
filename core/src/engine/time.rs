//! Conversions to and from the store's unit of time, the millisecond.

use std::time::Duration;

use crate::machine::Timestamp;
use crate::store::Millis;

/// The latest time that a store accepts.
pub(crate) const MAX_MILLIS: Millis = i64::MAX as Millis;

/// Rounds up, and saturates low enough that adding the current time cannot overflow.
pub(crate) fn duration_to_millis(duration: Duration) -> Millis {
    let millis = duration.as_nanos().div_ceil(1_000_000);
    millis.min(u128::from(MAX_MILLIS / 4)) as Millis
}

pub(crate) fn millis_to_timestamp(millis: Millis) -> Timestamp {
    Timestamp::from_millis(millis.try_into().unwrap_or(i64::MAX))
}

/// A time before the Unix epoch becomes zero.
pub(crate) fn timestamp_to_millis(timestamp: Timestamp) -> Millis {
    timestamp.as_millis().try_into().unwrap_or(0)
}

/// Parses milliseconds since the Unix epoch, or with the feature `jiff`, an RFC 3339 time.
pub(crate) fn parse_timestamp(text: &str) -> Option<Timestamp> {
    #[cfg(feature = "jiff")]
    if let Ok(time) = text.parse::<jiff::Timestamp>() {
        return Some(time.into());
    }
    text.parse().ok().map(Timestamp::from_millis)
}
