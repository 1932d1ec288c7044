//! `serde_json`'s numbers and raw values. `scripts/consumers sqlx` runs this file in a build
//! with the `arbitrary_precision` feature too, where every test must give the same bytes.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use staterail::data::{
    Blob, DataError, DigestSearch, decode, decode_lossless, digest, encode, from_json, to_json,
};

const NUMBER_KEY: &str = "$serde_json::private::Number";

fn has_arbitrary_precision() -> bool {
    let number: Value = parse("1.10");
    let text = number.to_string();
    text == "1.10"
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// The bytes of a number that a build with `arbitrary_precision` stored as text.
fn encode_as_text(digits: &str) -> Vec<u8> {
    let encode_text = |text: &str| encode(&text.to_owned()).unwrap().bytes;
    [vec![0x81], encode_text(NUMBER_KEY), encode_text(digits)].concat()
}

#[test]
fn json_number_is_encoded_like_a_primitive() {
    let primitives = (0u8, u64::MAX, i64::MIN, 0.1, 1.0, -0.0, 1e300);
    let (json, expected) = (json!(primitives), encode(&primitives).unwrap());
    let actual = encode(&json).unwrap();
    assert_eq!(actual.bytes, expected.bytes);
    assert_eq!(actual.value, json);
    assert_eq!(digest(&json), Ok(expected.digest()));
    assert_eq!(Blob::new(&json).id(), Blob::new(&primitives).id());
    assert_eq!(to_json(&actual.bytes), Ok(json));
}

#[test]
fn parsed_digits_survive_storage_in_every_container() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Body { body: Value },
    }
    let body = parse("[1.10, 1e3, 0.1234567890123456789012345, 123456789012345678901234567890, 7]");
    let stored = encode(&body).unwrap().bytes;
    assert_eq!(decode_lossless(&stored).as_ref(), Ok(&body));
    assert_eq!(to_json(&stored).as_ref(), Ok(&body));
    assert_eq!(from_json(&body).as_ref(), Ok(&body));

    let tagged = Tagged::Body { body };
    assert_eq!(decode_lossless(&encode(&tagged).unwrap().bytes), Ok(tagged));
}

#[test]
fn number_stored_as_text_reads_in_any_build() {
    for digits in ["7", "-7", "1.5", "1.10", "0.00100", "1e+3"] {
        let stored = encode_as_text(digits);
        assert_eq!(decode_lossless(&stored), Ok(parse(digits)), "{digits}");
        assert_eq!(to_json(&stored), Ok(parse(digits)), "{digits}");
        assert_eq!(decode::<f64>(&stored).ok(), digits.parse().ok());
    }
}

#[test]
fn digits_that_this_build_cannot_keep_are_reported_as_lost() {
    for digits in [
        "0.1234567890123456789012345",
        "123456789012345678901234567890",
        "1e+999",
    ] {
        let expected = match has_arbitrary_precision() {
            true => Ok(parse(digits)),
            false => Err(DataError::LostField {
                path: String::new(),
            }),
        };
        assert_eq!(
            decode_lossless(&encode_as_text(digits)),
            expected,
            "{digits}"
        );
    }
}

#[test]
fn digest_of_a_number_stored_as_text_is_reproduced() {
    let stored = [&[0x92][..], &encode_as_text("7"), &encode_as_text("1.5")].concat();
    let recorded = staterail::data::Digest::of(&stored).unwrap();
    let encoded = encode(&json!([7, 1.5])).unwrap();
    let found = DigestSearch::default().find_encoding(&encoded.source, &encoded.bytes, recorded);
    // Only a build with the feature can have recorded it.
    assert_eq!(
        found.map(|(bytes, _)| bytes),
        has_arbitrary_precision().then_some(stored)
    );
}

#[test]
fn from_json_reads_any_spelling_of_a_float_in_a_tagged_enum() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Price {
        Fixed { amount: f64 },
    }
    let (json, expected) = (
        parse(r#"{"type": "Fixed", "amount": 1.50}"#),
        Price::Fixed { amount: 1.5 },
    );
    assert_eq!(from_json(&json), Ok(Blob::new(&expected)));
    assert_eq!(from_json(&json), Ok(expected));
}

#[test]
fn raw_value_round_trips_and_converts_to_and_from_value() {
    let text = r#"{"b": [1.5,  2], "a": null}"#;
    let stored = encode(&RawValue::from_string(text.to_owned()).unwrap())
        .unwrap()
        .bytes;
    assert_eq!(
        decode_lossless::<Box<RawValue>>(&stored).unwrap().get(),
        text
    );
    assert_eq!(decode_lossless(&stored), Ok(parse(text)));
    assert_eq!(to_json(&stored), Ok(parse(text)));

    let raw: Box<RawValue> = decode_lossless(&encode(&parse(text)).unwrap().bytes).unwrap();
    assert_eq!(parse(raw.get()), parse(text));
    let raw: Box<RawValue> = from_json(&parse(text)).unwrap();
    assert_eq!(parse(raw.get()), parse(text));
}
