//! Formatting that error messages, reports and the command line share.

use std::fmt;

use crate::store::Name;

/// Displays names in backticks and separated by commas, or `none`.
pub(crate) struct DisplayNames<'a>(pub &'a [Name]);

impl fmt::Display for DisplayNames<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [] => f.write_str("none"),
            names => write!(f, "`{}`", names.join("`, `")),
        }
    }
}

/// Formats a count with its noun, such as `1 entry` or `2 entries`.
pub(crate) fn format_count(count: u64, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}
