//! Separates a leading `<think>` block from a plain-text reply, as it streams. A server that has no
//! parser for its model's reasoning leaves one there.

use std::mem;

const OPENING_TAG: &str = "<think>";
const CLOSING_TAG: &str = "</think>";

/// A chunk of a reply. It is never empty.
pub(super) enum Segment {
    Text(String),
    Reasoning(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Start,
    Reasoning,
    /// In the whitespace after the closing tag.
    AfterReasoning,
    Text,
}

#[derive(Default)]
pub(super) struct ThinkTagSplitter {
    position: Position,
    /// Text that may be the start of a tag.
    buffer: String,
}

impl ThinkTagSplitter {
    /// Returns the segments that `chunk` completes.
    pub fn split(&mut self, chunk: &str) -> Vec<Segment> {
        self.buffer.push_str(chunk);
        let mut segments = Vec::new();
        if self.position == Position::Start {
            let start = self.buffer.trim_start();
            if let Some(rest) = start.strip_prefix(OPENING_TAG) {
                (self.buffer, self.position) = (rest.to_owned(), Position::Reasoning);
            } else if !OPENING_TAG.starts_with(start) {
                self.position = Position::Text;
            }
        }
        if self.position == Position::Reasoning {
            let mut reasoning = mem::take(&mut self.buffer);
            if let Some(index) = reasoning.find(CLOSING_TAG) {
                self.buffer = reasoning.split_off(index + CLOSING_TAG.len());
                self.position = Position::AfterReasoning;
                reasoning.truncate(index);
            } else if let Some(index) = reasoning.rfind('<')
                && CLOSING_TAG.starts_with(&reasoning[index..])
            {
                self.buffer = reasoning.split_off(index);
            }
            segments.extend((!reasoning.is_empty()).then_some(Segment::Reasoning(reasoning)));
        }
        if self.position == Position::AfterReasoning {
            self.buffer = self.buffer.trim_start().to_owned();
            if !self.buffer.is_empty() {
                self.position = Position::Text;
            }
        }
        if self.position == Position::Text {
            segments.extend(self.finish());
        }
        segments
    }

    /// Returns the buffered text.
    pub fn finish(&mut self) -> Option<Segment> {
        let text = Some(mem::take(&mut self.buffer)).filter(|text| !text.is_empty())?;
        Some(match self.position {
            Position::Reasoning => Segment::Reasoning(text),
            _ => Segment::Text(text),
        })
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffer.len()
    }
}
