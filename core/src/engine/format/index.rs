//! How an index and its values are stored.

use xxhash_rust::xxh3::xxh3_64;

use crate::machine::Timestamp;
use crate::machine::index::{IndexKind, IndexValue};
use crate::store::{IndexId, Name};

/// A longer text is stored as this many bytes and a hash, so equality still distinguishes it.
pub(crate) const MAX_INDEX_TEXT_BYTES: usize = 512;
const TEXT_HASH_BYTES: usize = 16;
/// Maps every `i64` and `u64` to an unsigned integer of nine bytes.
const INTEGER_OFFSET: i128 = 1 << 64;
const SIGN_BIT: u64 = 1 << 63;

const KIND_NAMES: [(IndexKind, &str); 5] = [
    (IndexKind::Bool, "bool"),
    (IndexKind::Integer, "integer"),
    (IndexKind::Float, "float"),
    (IndexKind::Text, "text"),
    (IndexKind::Time, "time"),
];

pub(crate) fn get_kind_name(kind: IndexKind) -> &'static str {
    let entry = KIND_NAMES.iter().find(|(other, _)| *other == kind);
    entry.map_or("", |(_, name)| name)
}

pub(crate) fn compute_index_id(workflow: &str, name: &str) -> IndexId {
    IndexId(xxh3_64(format!("{workflow}\n{name}").as_bytes()).cast_signed())
}

/// Identifies the function that computed a run's entry, such as `customer_id integer 1`.
pub(crate) fn format_index_key(name: &str, kind: IndexKind, version: u32) -> Name {
    format!("{}{version}", format_index_key_prefix(name, kind)).into()
}

pub(crate) fn format_index_key_prefix(name: &str, kind: IndexKind) -> String {
    format!("{name} {} ", get_kind_name(kind))
}

/// The name and the kind in a key from [`format_index_key`].
pub(crate) fn parse_index_key(key: &str) -> Option<(&str, IndexKind)> {
    let mut words = key.split(' ');
    let (name, kind_name) = (words.next()?, words.next()?);
    let (kind, _) = KIND_NAMES.iter().find(|(_, other)| *other == kind_name)?;
    Some((name, *kind))
}

/// Whether `key` is of a later version of the index that `other_key` is of.
pub(crate) fn is_later_version(key: &str, other_key: &str) -> bool {
    let parse_version = |key: &str| key.rsplit(' ').next()?.parse::<u32>().ok();
    key.split(' ').next() == other_key.split(' ').next()
        && parse_version(key) > parse_version(other_key)
}

/// Two values of one kind compare as their bytes do.
pub(crate) fn encode_index_value(value: &IndexValue) -> Vec<u8> {
    let encode_integer = |value: i128| (value + INTEGER_OFFSET).to_be_bytes()[7..].to_vec();
    match value {
        IndexValue::Bool(value) => vec![u8::from(*value)],
        IndexValue::Integer(value) => encode_integer(*value),
        IndexValue::Time(time) => encode_integer(time.as_millis().into()),
        IndexValue::Float(value) => {
            // Adding zero turns -0.0 into 0.0.
            let bits = (value + 0.0).to_bits();
            let flipped_bits = if bits < SIGN_BIT { SIGN_BIT } else { u64::MAX };
            (bits ^ flipped_bits).to_be_bytes().into()
        }
        IndexValue::Text(text) => match text.as_bytes() {
            bytes if bytes.len() <= MAX_INDEX_TEXT_BYTES => bytes.into(),
            bytes => [
                &bytes[..MAX_INDEX_TEXT_BYTES],
                &blake3::hash(bytes).as_bytes()[..TEXT_HASH_BYTES],
            ]
            .concat(),
        },
    }
}

/// A long text is decoded as its stored prefix and an ellipsis.
pub(crate) fn decode_index_value(kind: IndexKind, bytes: &[u8]) -> Option<IndexValue> {
    let decode_integer = || {
        let padded = [&[0; 7], bytes].concat().try_into().ok()?;
        Some(i128::from_be_bytes(padded) - INTEGER_OFFSET)
    };
    Some(match kind {
        IndexKind::Bool => IndexValue::Bool(*bytes.first()? != 0),
        IndexKind::Integer => IndexValue::Integer(decode_integer()?),
        IndexKind::Time => {
            IndexValue::Time(Timestamp::from_millis(decode_integer()?.try_into().ok()?))
        }
        IndexKind::Float => {
            let bits = u64::from_be_bytes(bytes.try_into().ok()?);
            let flipped_bits = if bits < SIGN_BIT { u64::MAX } else { SIGN_BIT };
            IndexValue::Float(f64::from_bits(bits ^ flipped_bits))
        }
        IndexKind::Text if bytes.len() > MAX_INDEX_TEXT_BYTES => {
            let prefix = bytes[..MAX_INDEX_TEXT_BYTES].utf8_chunks().next()?.valid();
            IndexValue::Text(format!("{prefix}…"))
        }
        IndexKind::Text => IndexValue::Text(str::from_utf8(bytes).ok()?.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_preserves_order_and_value() {
        let integers = [i64::MIN.into(), -256, -1, 0, 1, 256, u64::MAX.into()];
        let floats = [f64::NEG_INFINITY, -1.5, -1e-300, 0.0, 1e-300, 2.0, f64::MAX];
        let times = [i64::MIN, -1, 0, i64::MAX].map(Timestamp::from_millis);
        let texts = ["", "\0", "a", "a\0", "ab", "é"].map(String::from);
        for (kind, values) in [
            (IndexKind::Bool, [false, true].map(IndexValue::Bool).into()),
            (IndexKind::Integer, integers.map(IndexValue::Integer).into()),
            (IndexKind::Float, floats.map(IndexValue::Float).into()),
            (IndexKind::Time, times.map(IndexValue::Time).into()),
            (IndexKind::Text, Vec::from(texts.map(IndexValue::Text))),
        ] {
            let encoded = Vec::from_iter(values.iter().map(encode_index_value));
            assert!(encoded.is_sorted_by(|a, b| a < b), "{values:?}");
            let decoded = encoded.iter().flat_map(|b| decode_index_value(kind, b));
            assert_eq!(Vec::from_iter(decoded), values);
        }
    }

    #[test]
    fn stored_bytes_are_unchanged() {
        let encode = |value| hex::encode(encode_index_value(&value));
        assert_eq!(encode(IndexValue::Integer(7)), "010000000000000007");
        assert_eq!(encode(IndexValue::Float(-0.0)), "8000000000000000");
        assert_eq!(format_index_key("due", IndexKind::Time, 2), "due time 2");
    }
}
