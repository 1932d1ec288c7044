//! What generated code needs to use a constant as the value of an attribute's option.

use core::time::Duration;

/// A primitive integer type.
#[diagnostic::on_unimplemented(
    message = "this option takes an integer, not `{Self}`",
    label = "expected a constant of an integer type"
)]
pub trait Integer {}

macro_rules! impl_integer {
    ($($ty:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl Integer for $ty {}
    )*};
}

impl_integer!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

/// Returns `value`, which must be an integer.
pub const fn require_integer<T: Integer>(value: T) -> T {
    value
}

/// Whether `name` has 1 to 64 ASCII letters, digits, `_`, `-` and `.`, as a literal `name` must.
#[must_use]
pub const fn is_workflow_name_valid(name: &str) -> bool {
    let mut remaining = name.as_bytes();
    while let [
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'-' | b'.',
        rest @ ..,
    ] = remaining
    {
        remaining = rest;
    }
    remaining.is_empty() && matches!(name.len(), 1..=64)
}

/// The `max_backoff` of a `retry` that gives none: five minutes, or `backoff` if that is longer.
#[must_use]
pub const fn get_default_max_backoff(backoff: Duration) -> Duration {
    const DEFAULT: Duration = Duration::from_mins(5);
    if backoff.as_nanos() > DEFAULT.as_nanos() {
        backoff
    } else {
        DEFAULT
    }
}

/// A duration as text, such as `1h 30m`, formatted at compile time.
///
/// The text of a timer's delay is part of the graph's fingerprint, so **this format must not change**.
pub struct DurationText {
    /// `Duration::MAX` takes 46 bytes.
    bytes: [u8; 48],
    length: usize,
}

impl DurationText {
    /// Writes each unit that is not zero, from days to nanoseconds.
    #[must_use]
    pub const fn new(duration: Duration) -> Self {
        let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos() as u64);
        let parts = [
            (seconds / 86_400, "d"),
            (seconds / 3_600 % 24, "h"),
            (seconds / 60 % 60, "m"),
            (seconds % 60, "s"),
            (nanos / 1_000_000, "ms"),
            (nanos / 1_000 % 1_000, "us"),
            (nanos % 1_000, "ns"),
        ];
        let mut text = Self {
            bytes: [0; _],
            length: 0,
        };
        let mut index = 0;
        while index < parts.len() {
            let (count, unit) = parts[index];
            if count > 0 {
                if text.length > 0 {
                    text.push(b" ");
                }
                text.push_number(count);
                text.push(unit.as_bytes());
            }
            index += 1;
        }
        if text.length == 0 {
            text.push(b"0s");
        }
        text
    }

    /// The text.
    #[must_use]
    pub const fn as_str(&self) -> &str {
        match str::from_utf8(self.bytes.split_at(self.length).0) {
            Ok(text) => text,
            Err(_) => unreachable!(),
        }
    }

    const fn push(&mut self, bytes: &[u8]) {
        let unused = self.bytes.split_at_mut(self.length).1;
        unused.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        self.length += bytes.len();
    }

    const fn push_number(&mut self, number: u64) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8]);
    }
}
