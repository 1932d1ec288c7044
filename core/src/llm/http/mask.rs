//! Removes the prompt and the credentials from a provider's message.

use crate::llm::Request;

/// Hides whatever a provider's message quotes from the request.
pub(super) struct Mask<'a> {
    private_texts: Vec<&'a str>,
    /// A secret may be too short to be told from chance.
    hides_all: bool,
}

impl<'a> Mask<'a> {
    /// The longest message that is kept.
    pub const MAX_BYTES: usize = 400;
    /// This many characters in common make a quotation. Fewer are mostly chance.
    const MIN_QUOTATION_CHARS: usize = 12;

    pub fn new(request: &'a Request, credentials: impl Iterator<Item = &'a str>) -> Self {
        Self {
            private_texts: request.list_all_texts().chain(credentials).collect(),
            hides_all: request.private,
        }
    }

    pub fn apply(&self, message: &str) -> String {
        if self.hides_all {
            return "(withheld, since the call has a secret)".to_owned();
        }
        let message = &message[..message.floor_char_boundary(Self::MAX_BYTES)];
        let mut hidden_until = 0;
        let mut masked = String::new();
        for (start, character) in message.char_indices() {
            let rest = &message[start..];
            let quoted = self.private_texts.iter().filter_map(|text| {
                // A short text, such as a local server's key, counts when it is quoted whole.
                let length = text
                    .chars()
                    .take(Self::MIN_QUOTATION_CHARS)
                    .count()
                    .checked_sub(1)?;
                let (last, character) = rest.char_indices().nth(length)?;
                let window = &rest[..last + character.len_utf8()];
                text.contains(window).then_some(start + window.len())
            });
            hidden_until = quoted.fold(hidden_until, usize::max);
            if start >= hidden_until {
                masked.push(if character.is_control() {
                    ' '
                } else {
                    character
                });
            } else if !masked.ends_with('…') {
                masked.push('…');
            }
        }
        masked
    }
}
