//! Time as data.

use core::ops::{Add, Sub};
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// A moment, in milliseconds since the Unix epoch.
///
/// Workflows never read a clock: they are told the time, and a replay is told the same time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The Unix epoch, where the clock of a machine in memory starts.
    pub const EPOCH: Self = Self(0);

    /// The moment `millis` milliseconds after the epoch.
    #[must_use]
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the epoch.
    #[must_use]
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this moment, or zero if `earlier` is later.
    #[must_use]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

#[cfg(feature = "jiff")]
impl Timestamp {
    /// The date and time in `time_zone`, for calendar arithmetic. `into` converts the result back.
    ///
    /// ```
    /// use jiff::tz::TimeZone;
    /// use staterail::Timestamp;
    ///
    /// let now = Timestamp::from_millis(86_400_000).to_zoned_datetime(TimeZone::UTC);
    /// let next_month: Timestamp = now.last_of_month()?.tomorrow()?.start_of_day()?.into();
    /// assert_eq!(next_month.as_millis(), 31 * 86_400_000);
    /// # Ok::<(), jiff::Error>(())
    /// ```
    #[must_use]
    pub fn to_zoned_datetime(self, time_zone: jiff::tz::TimeZone) -> jiff::ZonedDateTime {
        jiff::Timestamp::from(self).to_zoned_datetime(time_zone)
    }
}

/// Saturates, and rounds up so that a deadline is never early.
impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, delay: Duration) -> Self {
        let millis = delay.as_nanos().div_ceil(1_000_000);
        Self(self.0.saturating_add(millis.try_into().unwrap_or(i64::MAX)))
    }
}

#[cfg(feature = "std")]
impl From<std::time::SystemTime> for Timestamp {
    fn from(time: std::time::SystemTime) -> Self {
        let millis = |span: Duration| i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        Self(match time.duration_since(std::time::UNIX_EPOCH) {
            Ok(after) => millis(after),
            Err(before) => -millis(before.duration()),
        })
    }
}

/// Saturates.
impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_sub(duration.as_millis().try_into().unwrap_or(i64::MAX)),
        )
    }
}

/// A time outside the platform's range becomes the Unix epoch, or the end of the year 9999.
#[cfg(feature = "std")]
impl From<Timestamp> for std::time::SystemTime {
    fn from(time: Timestamp) -> Self {
        const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
        let (epoch, distance) = (
            Self::UNIX_EPOCH,
            Duration::from_millis(time.0.unsigned_abs()),
        );
        match time.0 {
            ..0 => epoch.checked_sub(distance).unwrap_or(epoch),
            0.. => epoch
                .checked_add(distance)
                .unwrap_or_else(|| epoch + END_OF_9999),
        }
    }
}

/// Saturates at jiff's range, the years -9999 to 9999.
#[cfg(feature = "jiff")]
impl From<Timestamp> for jiff::Timestamp {
    fn from(time: Timestamp) -> Self {
        Self::from_millisecond(time.0).unwrap_or(if time.0 < 0 { Self::MIN } else { Self::MAX })
    }
}

/// Drops the fraction of a millisecond.
#[cfg(feature = "jiff")]
impl From<jiff::Timestamp> for Timestamp {
    fn from(time: jiff::Timestamp) -> Self {
        Self(time.as_millisecond())
    }
}

/// Drops the fraction of a millisecond.
#[cfg(feature = "jiff")]
impl From<jiff::ZonedDateTime> for Timestamp {
    fn from(time: jiff::ZonedDateTime) -> Self {
        time.timestamp().into()
    }
}

/// What the function named in `#[after(..)]` may return.
#[diagnostic::on_unimplemented(
    message = "a computed timer returns a `Duration` or a `Timestamp`, not `{Self}`"
)]
pub trait Deadline {
    /// When the timer is due, if it is set at `now`.
    fn deadline(self, now: Timestamp) -> Timestamp;
}

impl Deadline for Duration {
    fn deadline(self, now: Timestamp) -> Timestamp {
        now + self
    }
}

impl Deadline for Timestamp {
    fn deadline(self, _: Timestamp) -> Timestamp {
        self
    }
}
