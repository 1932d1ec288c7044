//! Paths of fields inside a value, such as `state.Review.drafts[2].text`.

use std::fmt;

/// One segment of a path.
#[derive(Clone, Copy)]
pub(super) enum PathSegment<'a> {
    /// A struct field or an enum variant.
    Field(&'a str),
    /// An index into a list.
    Item(usize),
    /// An index into a map. Its keys are data, so a path never shows them.
    Entry(usize),
}

impl PathSegment<'_> {
    /// Returns the path that starts with this segment and continues with `rest`.
    pub fn prepend_to(self, rest: &str) -> String {
        let dot = if rest.is_empty() || rest.starts_with(['[', '{']) {
            ""
        } else {
            "."
        };
        match self {
            Self::Field(name) => format!("{}{dot}{rest}", name.escape_debug()),
            Self::Item(index) => format!("[{index}]{dot}{rest}"),
            Self::Entry(index) => format!("{{{index}}}{dot}{rest}"),
        }
    }
}

/// Formats a path as the subject of an error message. An empty path is the whole value.
pub(super) struct DisplayPath<'a>(pub &'a str);

impl fmt::Display for DisplayPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            "" => f.write_str("the value"),
            path => write!(f, "`{path}`"),
        }
    }
}
