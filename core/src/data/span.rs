//! Passages of documents, and how they are cited.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::blob::Blob;

/// Names a passage of a document. It is shown as `document#span`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Citation {
    /// The document's ID, such as a path or a URL.
    pub document: String,
    /// The passage's ID within the document, such as a heading or a range of lines.
    pub span: String,
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.document, self.span)
    }
}

/// A passage of a document, with its text held by reference.
///
/// The text is kept as it was when the span was made, whatever becomes of the document, and is
/// stored once however many runs cite it.
///
/// ```
/// use staterail::data::Span;
///
/// let span = Span::new("refunds.md", "12-14", "Refunds take five days.");
/// assert_eq!(span.citation.to_string(), "refunds.md#12-14");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// Where the passage is from.
    pub citation: Citation,
    /// The passage's text.
    pub text: Blob<String>,
}

impl Span {
    /// The passage `span` of `document`, with the content `text`.
    pub fn new(document: impl Into<String>, span: impl Into<String>, text: &str) -> Self {
        Self {
            citation: Citation {
                document: document.into(),
                span: span.into(),
            },
            text: text.into(),
        }
    }
}
