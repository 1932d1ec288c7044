//! JSON text that `serde_json` passes to a serializer as a struct with one private field.
//!
//! It does so for every `Number` if any crate in the build enables its `arbitrary_precision`
//! feature, and for every `RawValue`. A number is stored as text only if no MessagePack number
//! has the same digits, so builds with and without the feature normally store the same bytes.

use std::sync::LazyLock;

use rmp::Marker;
use rmp::encode::{self, ByteBuf};
use serde_json::Number;

use super::node::{Container, Node, Token};

/// The struct name and field name of a `Number` under `arbitrary_precision`.
pub(super) const NUMBER_KEY: &str = "$serde_json::private::Number";
/// The struct name and field name of a `RawValue`.
pub(super) const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

/// Whether this build's `serde_json` has the `arbitrary_precision` feature.
pub(super) static HAS_ARBITRARY_PRECISION: LazyLock<bool> = LazyLock::new(|| {
    let number = "1.10".parse::<Number>();
    number.is_ok_and(|number| number.to_string() == "1.10")
});

/// Consumes the only entry of a record if its key is `key`, and returns its text. `input` starts
/// after the record's header.
#[inline]
pub(super) fn read_entry<'a>(input: &mut &'a [u8], key: &str) -> Option<&'a str> {
    // Both keys are short enough for a one-byte header.
    let mut rest = input.get(1..)?.strip_prefix(key.as_bytes())?;
    if !matches!(Token::read(&mut { *input })?, Token::Text(found) if found == key.as_bytes()) {
        return None;
    }
    let text = Node::read(&mut rest)?.text()?;
    *input = rest;
    Some(text)
}

/// Returns the text in `node`, if it is a record whose only key is `key`.
pub(super) fn get_text<'a>(node: Node<'a>, key: &str) -> Option<&'a str> {
    let mut input = node.bytes();
    match Token::read(&mut input)? {
        Token::Record(1) => read_entry(&mut input, key),
        _ => None,
    }
}

/// Writes `number`, which one of this module's parsers returned.
pub(super) fn write_number(number: Token<'_>, output: &mut ByteBuf) {
    let Ok(()) = match number {
        Token::Unsigned(value) => encode::write_uint(output, value).map(drop),
        Token::Signed(value) => encode::write_sint(output, value).map(drop),
        Token::F64(value) => encode::write_f64(output, value),
        _ => Ok(()),
    };
}

/// Writes the record that holds the digits of a number.
pub(super) fn write_number_record(digits: &str, output: &mut Vec<u8>) {
    Container::Record.write_header(1, output);
    for text in [NUMBER_KEY, digits] {
        encode::write_str(output, text).ok();
    }
}

/// Writes the key of a JSON object as a `str 32`, which no stored text of its length is. The
/// deserializer reads a number or a `bool` from such a key, as `serde_json` does.
pub(super) fn write_object_key(key: &str, output: &mut Vec<u8>) {
    output.push(Marker::Str32.to_u8());
    output.extend(u32::try_from(key.len()).unwrap_or(u32::MAX).to_be_bytes());
    output.extend(key.as_bytes());
}

/// Returns the key at the start of `input`, if [`write_object_key`] wrote it.
pub(super) fn get_object_key(mut input: &[u8]) -> Option<&str> {
    input.strip_prefix(&[Marker::Str32.to_u8(), 0, 0])?;
    Node::read(&mut input)?.text()
}

/// Converts `digits` to the number that `serde_json` parses without `arbitrary_precision`.
pub(super) fn parse_nearest_number(digits: &str) -> Option<Token<'static>> {
    let negative = || digits.parse().ok().filter(|&value: &i64| value < 0);
    let float = || digits.parse().ok().filter(|value: &f64| value.is_finite());
    (digits.parse().ok().map(Token::Unsigned))
        .or_else(|| negative().map(Token::Signed))
        .or_else(|| float().map(Token::F64))
}

/// Converts `digits` to a MessagePack number, if that formats as the same text.
pub(super) fn parse_exact_number(digits: &str) -> Option<Token<'static>> {
    parse_nearest_number(digits).filter(|&number| format_number(number).as_deref() == Some(digits))
}

/// Formats a MessagePack number as `serde_json` does.
pub(super) fn format_number(number: Token<'_>) -> Option<String> {
    match number {
        Token::Unsigned(value) => Some(value.to_string()),
        Token::Signed(value) => Some(value.to_string()),
        Token::F64(value) => Number::from_f64(value).map(|number| number.to_string()),
        _ => None,
    }
}

/// Whether converting `digits` to the nearest MessagePack number changes a significant digit.
pub(super) fn loses_precision(digits: &str) -> bool {
    fn get_significant_digits(text: &str) -> String {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        let digits = mantissa.replace(['-', '.'], "");
        digits.trim_matches('0').to_owned()
    }
    let nearest = parse_nearest_number(digits).and_then(format_number);
    nearest.is_none_or(|nearest| get_significant_digits(&nearest) != get_significant_digits(digits))
}
