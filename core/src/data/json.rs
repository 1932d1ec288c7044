//! Converts between stored values and JSON, for displays and for senders without Rust types.

use rmp::encode::{self, ByteBuf};
use serde::de::{self, Deserialize, DeserializeOwned};
use serde_json::{Value, json};

use super::deserializer::{Deserializer, ReadError};
use super::diagnose::find_path_at;
use super::error::{DataError, redact_values};
use super::json_text::{self, HAS_ARBITRARY_PRECISION, NUMBER_KEY, RAW_VALUE_KEY};
use super::node::{Container, Node, Token};
use super::reference::SECRET_TAG;
use super::scope;

/// Converts stored bytes to JSON, without their Rust type.
///
/// Blobs and logs appear as references, and secrets as `{"$secret": "redacted"}`. What JSON lacks
/// becomes text: `NaN`, `inf`, bytes in hexadecimal, and a map's key that is not text already.
pub fn to_json(bytes: &[u8]) -> Result<Value, DataError> {
    Node::parse(bytes).map(|node| convert_node(node, false))
}

pub(super) fn redact_secret() -> Value {
    json!({ SECRET_TAG: "redacted" })
}

fn convert_node(node: Node<'_>, is_in_key: bool) -> Value {
    let convert_float = |value: f64| {
        if value.is_finite() {
            json!(value)
        } else {
            json!(value.to_string())
        }
    };
    let get_json_text = |key| json_text::get_text(node, key);
    match node.token() {
        Token::Nil => Value::Null,
        Token::Bool(value) => json!(value),
        Token::Unsigned(value) => json!(value),
        Token::Signed(value) => json!(value),
        // Through its shortest decimal, so that 0.8 is not shown as 0.800000011920929.
        Token::F32(value) => convert_float(value.to_string().parse().unwrap_or(value.into())),
        Token::F64(value) => convert_float(value),
        Token::Text(text) => json!(String::from_utf8_lossy(text)),
        Token::Bytes(bytes) => json!(hex::encode(bytes)),
        Token::List(_) => node
            .members()
            .map(|item| convert_node(item.value, is_in_key))
            .collect(),
        Token::Record(1) if node.variant() == Some(SECRET_TAG) => redact_secret(),
        Token::Record(1)
            if let Some(text) = get_json_text(NUMBER_KEY).or(get_json_text(RAW_VALUE_KEY)) =>
        {
            serde_json::from_str(text).unwrap_or_else(|_| json!(text))
        }
        Token::Record(_) | Token::Map(_) => {
            let entries = node
                .members()
                .filter_map(|entry| Some((entry.key?, convert_node(entry.value, is_in_key))));
            if is_in_key {
                // As pairs, because quoting keys within keys doubles the text at every level.
                entries
                    .map(|(key, value)| Value::Array(vec![convert_node(key, true), value]))
                    .collect()
            } else {
                entries
                    .map(|(key, value)| (format_key(key), value))
                    .collect()
            }
        }
    }
}

fn format_key(key: Node<'_>) -> String {
    match convert_node(key, true) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Deserializes a sender's JSON. A blob, a log or a secret may be given as its plain value.
///
/// ```
/// use staterail::data::{Secret, from_json};
///
/// let (user, password): (String, Secret<String>) = from_json(&serde_json::json!(["ada", "hunter2"]))?;
/// assert_eq!(format!("{user} {password:?}"), "ada Secret(redacted)");
/// # Ok::<(), staterail::data::DataError>(())
/// ```
pub fn from_json<T: DeserializeOwned>(json: &Value) -> Result<T, DataError> {
    // By way of MessagePack, so that `T` is not instantiated for a second deserializer.
    let mut result = None;
    let mut read = |bytes: &[u8]| {
        result = Some(Deserializer::new(bytes).read_all()?);
        Ok(())
    };
    read_as_message_pack(json, &mut read)?;
    result.ok_or(DataError::Damaged)
}

/// Calls `read` with `json`, and after an error retries with the numbers rounded to `f64`.
///
/// Under `arbitrary_precision`, serde buffers a number such as `1.50` as a map, which a float in a
/// flattened field or a tagged enum rejects. The retry accepts what a build without it accepts.
fn read_as_message_pack(
    json: &Value,
    read: &mut dyn FnMut(&[u8]) -> Result<(), ReadError>,
) -> Result<(), DataError> {
    let mut attempt = |keeps_digits| {
        let mut output = ByteBuf::new();
        write_value(json, keeps_digits, &mut output);
        read(output.as_slice()).map_err(|error| describe_error(output.as_slice(), &error))
    };
    match attempt(*HAS_ARBITRARY_PRECISION) {
        Err(_) if *HAS_ARBITRARY_PRECISION => attempt(false),
        result => result,
    }
}

/// Writes an object as a record, so that the path of an error shows the sender's keys.
fn write_value(json: &Value, keeps_digits: bool, output: &mut ByteBuf) {
    match json {
        Value::Null => _ = encode::write_nil(output),
        Value::Bool(value) => _ = encode::write_bool(output, *value),
        Value::String(text) => _ = encode::write_str(output, text),
        Value::Number(number) => {
            let digits = number.to_string();
            let token = match json_text::parse_exact_number(&digits) {
                None if !keeps_digits && number.is_f64() => number.as_f64().map(Token::F64),
                token => token,
            };
            match token {
                Some(token) => json_text::write_number(token, output),
                None => json_text::write_number_record(&digits, output.as_mut_vec()),
            }
        }
        Value::Array(items) => {
            Container::List.write_header(items.len(), output.as_mut_vec());
            for item in items {
                write_value(item, keeps_digits, output);
            }
        }
        Value::Object(entries) => {
            Container::Record.write_header(entries.len(), output.as_mut_vec());
            for (key, value) in entries {
                json_text::write_object_key(key, output.as_mut_vec());
                write_value(value, keeps_digits, output);
            }
        }
    }
}

fn describe_error(bytes: &[u8], error: &ReadError) -> DataError {
    // The bytes are valid, but for their depth.
    let Ok(root) = Node::parse(bytes) else {
        let path = String::new();
        return DataError::TooDeep { path };
    };
    let (mut path, message) = (
        find_path_at(root, error.0.offset.unwrap_or(0)),
        &error.0.message,
    );
    // The offset of this error is that of the object.
    let unknown_field = message.strip_prefix("unknown field `");
    if let Some((name, _)) = unknown_field.and_then(|rest| rest.split_once("`, ")) {
        let dot = if path.is_empty() { "" } else { "." };
        path = format!("{path}{dot}{}", name.escape_debug());
    }
    let why = redact_values(message);
    DataError::Unreadable { path, why }
}

/// A blob, log or secret as it was serialized: a reference `R`, or a plain value `T`.
pub(super) enum ValueOrRef<R, T> {
    Reference(R),
    Value(T),
}

impl<R: DeserializeOwned, T: DeserializeOwned> ValueOrRef<R, T> {
    /// The store's format has only references. In other formats, a reference is an object whose
    /// only key is `tag`, and anything else is a plain value.
    pub fn deserialize<'de, D: de::Deserializer<'de>>(
        tag: &str,
        deserializer: D,
    ) -> Result<Self, D::Error> {
        if scope::is_open() {
            return R::deserialize(deserializer).map(Self::Reference);
        }
        let json = Value::deserialize(deserializer);
        #[cfg(feature = "web")]
        if json.is_err() {
            super::schema::record_reference::<T>(tag);
        }
        let json = json?;
        let is_reference =
            (json.as_object()).is_some_and(|object| object.len() == 1 && object.contains_key(tag));
        let result = match is_reference {
            true => from_json(&json).map(Self::Reference),
            false => from_json(&json).map(Self::Value),
        };
        match result {
            Ok(value) => Ok(value),
            Err(DataError::Unreadable { why, .. }) => Err(de::Error::custom(why)),
            Err(error) => Err(de::Error::custom(error)),
        }
    }
}
