//! Finds the one JSON object in a reply, among prose, code fences and reasoning.

use std::collections::BTreeSet;

use serde_json::{Deserializer, Value};

use super::reasoning::{parse_marker, skip_to_closing_marker};

// These go into repair messages, and so into the digests of recordings.
const NO_OBJECT: &str = "the reply holds no JSON object";
const MALFORMED: &str = "the reply's JSON is malformed";
const AMBIGUOUS: &str = "the reply holds different JSON objects";
const NESTED: &str = "the reply's JSON object is part of another value";
const EMPTY_IN_PROSE: &str = "the reply has text around an empty JSON object";

/// An object, with the text that it was parsed from.
pub(super) struct JsonObject<'a> {
    pub text: &'a str,
    pub value: Value,
}

/// Returns the reply's object, or why there is not exactly one. It never guesses between two,
/// and never takes a part of something larger. `field_names` are those of the contract.
///
/// Markers count only outside JSON, so a string may hold fences, braces and tags.
pub(super) fn extract_object<'a>(
    reply: &'a str,
    field_names: &BTreeSet<String>,
) -> Result<JsonObject<'a>, &'static str> {
    let mut scan = Scan::default();
    let mut rest = reply;
    while let Some(character) = rest.chars().next() {
        if let Some(marker) = parse_marker(rest) {
            rest = if marker.is_closing {
                // Some chat templates open the tag in the prompt: all before this was reasoning.
                scan = Scan::default();
                marker.rest
            } else {
                skip_to_closing_marker(marker.rest, |name| name == marker.name).unwrap_or("")
            };
        } else if character != '{' || is_placeholder(rest) {
            scan.prose.push(character);
            rest = &rest[character.len_utf8()..];
        } else if let Some((object, after)) = parse_object(rest) {
            scan.add_object(object, after, field_names);
            rest = after;
        } else {
            // Where a broken object ends is unknown, so only the end of reasoning discards it.
            match skip_to_closing_marker(rest, |_| true) {
                Some(after) => (scan, rest) = (Scan::default(), after),
                None => return Err(scan.describe_broken_object(rest)),
            }
        }
    }
    scan.finish()
}

/// What was found outside reasoning.
#[derive(Default)]
struct Scan<'a> {
    object: Option<JsonObject<'a>>,
    error: Option<&'static str>,
    prose: String,
}

impl<'a> Scan<'a> {
    fn add_object(&mut self, object: JsonObject<'a>, after: &str, field_names: &BTreeSet<String>) {
        match &self.object {
            Some(first) if first.value != object.value => self.error = Some(AMBIGUOUS),
            Some(_) => {}
            None => {
                if is_element(&self.prose, after) || is_field_value(&self.prose, field_names) {
                    self.error = Some(NESTED);
                }
                self.object = Some(object);
            }
        }
    }

    fn describe_broken_object(&self, text: &str) -> &'static str {
        let starts_as_json = |inside: &str| inside.trim_start().starts_with(['"', '}']);
        if self.object.is_some() || text.split('{').skip(1).any(starts_as_json) {
            MALFORMED
        } else {
            NO_OBJECT
        }
    }

    fn finish(self) -> Result<JsonObject<'a>, &'static str> {
        let object = self.error.map_or(self.object.ok_or(NO_OBJECT), Err)?;
        // `{}` fits every contract whose fields have defaults, and any syntax or sentence can hold it.
        let mut words = self
            .prose
            .split(|character: char| !character.is_alphanumeric());
        let is_fence = |word: &str| word.is_empty() || word.eq_ignore_ascii_case("json");
        if object.value == Value::Object(Default::default()) && !words.all(is_fence) {
            return Err(EMPTY_IN_PROSE);
        }
        Ok(object)
    }
}

fn parse_object(text: &str) -> Option<(JsonObject<'_>, &str)> {
    let mut values = Deserializer::from_str(text).into_iter::<Value>();
    let value = values.next()?.ok()?;
    let (text, after) = text.split_at(values.byte_offset());
    Some((JsonObject { text, value }, after))
}

/// Whether the `{` at the start of `text` is prose, as in `{name}` or `{{name}}`.
fn is_placeholder(text: &str) -> bool {
    let inside = text[1..].strip_prefix('{').unwrap_or(&text[1..]);
    !inside.trim_start().starts_with(['"', '\'', '}'])
        && inside
            .find(['{', '}', ':', '='])
            .is_none_or(|index| inside[index..].starts_with('}'))
}

/// Whether an object between these texts is in a list or a tuple.
fn is_element(before: &str, after: &str) -> bool {
    let (before, after) = (before.trim_end(), after.trim_start());
    before.ends_with(['[', ',']) && after.starts_with([']', ','])
        || before.ends_with(',') && after.starts_with(')')
}

/// Whether `before` ends in the name of a field, as in YAML or a constructor call.
fn is_field_value(before: &str, field_names: &BTreeSet<String>) -> bool {
    let Some(key) = before.trim_end().strip_suffix([':', '=']) else {
        return false;
    };
    let key = key.trim_end().trim_end_matches(['"', '\'', '`', '*']);
    field_names.iter().any(|name| {
        // After another word, as in "Here is the answer:", it is prose.
        key.strip_suffix(name.as_str())
            .is_some_and(|start| !start.trim_end_matches(' ').ends_with(char::is_alphanumeric))
    })
}

/// Whether an object in `object.text` has a key twice. Its parsed value has only the last.
pub(super) fn has_duplicate_key(object: &JsonObject<'_>) -> bool {
    fn count_keys(value: &Value) -> usize {
        match value {
            Value::Object(fields) => fields.len() + fields.values().map(count_keys).sum::<usize>(),
            Value::Array(items) => items.iter().map(count_keys).sum(),
            _ => 0,
        }
    }
    let (mut colon_count, mut is_in_string) = (0, false);
    let mut bytes = object.text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b':' if !is_in_string => colon_count += 1,
            _ => {}
        }
    }
    colon_count != count_keys(&object.value)
}
