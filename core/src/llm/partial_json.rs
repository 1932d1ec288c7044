//! Parses the part of a JSON object that has arrived.

use serde_json::Value;

use super::reasoning::{parse_marker, skip_to_closing_marker};

/// Returns the first object in `reply` outside leading reasoning, with its open strings, arrays and
/// objects closed. A key without a value is left out, and so is a number that may continue.
pub(super) fn parse_partial_object(reply: &str) -> Option<Value> {
    let answer = match parse_marker(reply.trim_start()) {
        Some(marker) if !marker.is_closing => {
            skip_to_closing_marker(marker.rest, |name| name == marker.name)?
        }
        _ => reply,
    };
    let text = &answer[answer.find('{')?..];
    let mut closers = Vec::new();
    // The end of the longest prefix that needs only `closers` to be valid.
    let mut valid_end = 0;
    let (mut is_in_string, mut is_escaped, mut is_key) = (false, false, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if is_in_string => is_escaped = true,
            b'"' => {
                is_in_string = !is_in_string;
                if !is_in_string && !is_key {
                    valid_end = index + 1;
                }
            }
            _ if is_in_string => {}
            b'{' | b'[' => {
                is_key = byte == b'{';
                closers.push(if is_key { '}' } else { ']' });
                valid_end = index + 1;
            }
            b'}' | b']' => {
                closers.pop();
                valid_end = index + 1;
                if closers.is_empty() {
                    break;
                }
            }
            b',' => (valid_end, is_key) = (index, closers.last() == Some(&'}')),
            b':' => is_key = false,
            _ => {}
        }
    }
    let closers: String = closers.into_iter().rev().collect();
    let parse = |prefix: &str, quote: &str| -> Option<Value> {
        serde_json::from_str(&[prefix, quote, &closers].concat()).ok()
    };
    if !is_in_string || is_key {
        return parse(&text[..valid_end], "");
    }
    // The string may end inside an escape, or inside a surrogate pair of two.
    let escape_starts = text.rmatch_indices('\\').take(2).map(|(index, _)| index);
    ([text.len()].into_iter().chain(escape_starts)).find_map(|end| parse(&text[..end], "\""))
}
