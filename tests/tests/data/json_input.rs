//! `from_json` reads what `serde_json` reads, although it uses the store's deserializer.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use staterail::data::{DataError, MAX_DEPTH, from_json};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
enum Color {
    Red,
    Green,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
enum Shape {
    Point,
    Circle(f32),
    Line(i8, u64),
    Label { text: String, size: Option<u8> },
}

fn assert_matches_serde_json<T: DeserializeOwned + PartialEq + Debug>(inputs: Value) {
    for json in inputs.as_array().unwrap() {
        assert_eq!(
            from_json::<T>(json).ok(),
            T::deserialize(json).ok(),
            "{json}"
        );
    }
}

#[test]
fn object_keys_are_read_as_the_key_type() {
    let inputs =
        json!([{"1": 0, "250": 1}, {"-3": 0}, {"true": 0}, {"Red": 0}, {"": 0}, {"1.5": 0}]);
    assert_matches_serde_json::<BTreeMap<u8, u8>>(inputs.clone());
    assert_matches_serde_json::<BTreeMap<i128, u8>>(inputs.clone());
    assert_matches_serde_json::<BTreeMap<bool, u8>>(inputs.clone());
    assert_matches_serde_json::<BTreeMap<Color, u8>>(inputs.clone());
    assert_matches_serde_json::<BTreeMap<String, u8>>(inputs);
    assert_matches_serde_json::<BTreeMap<u128, u8>>(json!([{u128::MAX.to_string(): 0}]));
}

#[test]
fn text_is_not_read_as_a_number_outside_a_key() {
    let inputs = json!(["1", "true", 1, -1, 1.5, u64::MAX, true, null]);
    assert_matches_serde_json::<u64>(inputs.clone());
    assert_matches_serde_json::<u128>(inputs.clone());
    assert_matches_serde_json::<f64>(inputs.clone());
    assert_matches_serde_json::<Option<bool>>(inputs);
}

#[test]
fn every_kind_of_variant_is_read() {
    assert_matches_serde_json::<Shape>(json!([
        "Point",
        "Circle",
        {"Point": null},
        {"Circle": 2},
        {"Line": [-1, 2]},
        {"Line": [-1, 2, 3]},
        {"Label": {"text": "a"}},
        {"Label": {"size": 1}},
        {"Label": "a"},
        {"Point": null, "Circle": 2},
    ]));
}

#[test]
fn error_has_the_path_of_the_faulty_field() {
    let get_path = |label| match from_json::<Vec<Shape>>(&json!(["Point", {"Label": label}])) {
        Err(DataError::Unreadable { path, .. }) => path,
        other => panic!("{other:?}"),
    };
    assert_eq!(get_path(json!({"text": 1})), "[1].Label.text");
    assert_eq!(get_path(json!({"text": "a", "font": 1})), "[1].Label.font");
    assert_eq!(get_path(json!({})), "[1].Label");
}

#[test]
fn input_beyond_the_depth_limit_is_refused() {
    let json = (0..=MAX_DEPTH).fold(json!(0), |inner, _| json!([inner]));
    let result = from_json::<Value>(&json);
    assert!(
        matches!(result, Err(DataError::TooDeep { .. })),
        "{result:?}"
    );
}
