//! The path in an error, inside flattened fields and tagged and untagged enums.

use std::collections::{BTreeMap, HashMap};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use staterail::data::{DataError, decode, encode};
use staterail::store::StoreError;
use staterail::{Advice, Retryable};

#[derive(Serialize, Deserialize)]
struct Inner<T> {
    before: u8,
    items: Vec<T>,
    after: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Flattened<T> {
    id: u8,
    #[serde(flatten)]
    inner: Inner<T>,
    #[serde(flatten)]
    extra: HashMap<String, u8>,
}

#[derive(Serialize, Deserialize)]
struct BesideFlattened<T> {
    own: T,
    #[serde(flatten)]
    extra: HashMap<String, u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
enum InternallyTagged<T> {
    Variant { id: u8, inner: Inner<T> },
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "content")]
enum AdjacentlyTagged<T> {
    Variant(Inner<T>),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Number(u8),
    List(Vec<T>),
}

#[track_caller]
fn get_error_path<T: Serialize + DeserializeOwned>(value: T) -> String {
    match encode(&value) {
        Err(DataError::Unstorable { path, .. }) => path,
        other => panic!("expected `Unstorable`, got {other:?}"),
    }
}

/// Puts `[valid, invalid, invalid]` in each container, and checks that the error names `suffix`
/// inside the first invalid item.
#[track_caller]
fn assert_paths<T: Clone + Serialize + DeserializeOwned>(valid: T, invalid: T, suffix: &str) {
    let create_items = || vec![valid.clone(), invalid.clone(), invalid.clone()];
    let create_inner = || Inner {
        before: 1,
        items: create_items(),
        after: Some("text".to_owned()),
    };
    let create_extra = || {
        (0..20)
            .map(|index| (format!("key{index}"), index))
            .collect()
    };
    let create_tagged = || InternallyTagged::Variant {
        id: 1,
        inner: create_inner(),
    };
    let actual = [
        get_error_path(Flattened {
            id: 1,
            inner: create_inner(),
            extra: create_extra(),
        }),
        get_error_path(BesideFlattened {
            own: create_items(),
            extra: create_extra(),
        }),
        get_error_path(create_tagged()),
        get_error_path(AdjacentlyTagged::Variant(create_inner())),
        get_error_path(BesideFlattened {
            own: [create_tagged()],
            extra: create_extra(),
        }),
    ];
    let lists = [
        "items",
        "own",
        "inner.items",
        "content.items",
        "own[0].inner.items",
    ];
    assert_eq!(actual, lists.map(|list| format!("{list}[1]{suffix}")));
    assert!(get_error_path(Untagged::List(create_items())).starts_with("[1]"));
}

#[test]
fn serialization_error_has_the_full_path() {
    assert_paths(None, Some(()), "");
}

#[test]
fn deserialization_error_has_the_full_path() {
    #[derive(Clone, Serialize, Deserialize)]
    struct SkipsEmptyList {
        id: u8,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tags: Vec<u8>,
    }
    let create = |tags| SkipsEmptyList { id: 1, tags };
    assert_paths(create(vec![1]), create(vec![]), "");
}

#[test]
fn changed_value_error_has_the_full_path() {
    #[derive(Clone, Serialize, Deserialize)]
    struct SkipsDeserializing {
        #[serde(skip_deserializing)]
        total: u32,
    }
    let create = |total| SkipsDeserializing { total };
    assert_paths(create(0), create(7), ".total");
}

#[test]
fn changed_type_error_has_the_full_path() {
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Small(u8),
        Large(u64),
    }
    assert_paths(Amount::Small(5), Amount::Large(5), "");
}

#[test]
fn wide_integer_in_a_tagged_enum_is_refused_with_its_path() {
    let inner = Inner {
        before: 1,
        items: vec![u128::MAX],
        after: None,
    };
    let error = encode(&InternallyTagged::Variant { id: 1, inner }).unwrap_err();
    assert_eq!(
        error.to_string(),
        "`inner.items[0]` cannot be stored: it would not read back (u128 is not supported)"
    );
}

#[test]
fn key_of_a_flattened_map_is_not_in_a_serialization_error() {
    #[derive(Serialize, Deserialize)]
    struct Directory {
        id: u8,
        #[serde(flatten)]
        people: BTreeMap<String, Option<()>>,
    }
    let people = [("ada@example.com".to_owned(), Some(()))].into();
    assert_eq!(get_error_path(Directory { id: 1, people }), "{1}");
}

#[test]
fn decoding_continues_after_a_discarded_error() {
    fn deserialize_or_none<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        Ok(Vec::deserialize(input).ok())
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Lenient(
        #[serde(deserialize_with = "deserialize_or_none")] Option<Vec<u8>>,
        u8,
    );

    let stored = encode(&(vec![1, 1000, 2], 7)).unwrap().bytes;
    assert_eq!(decode(&stored), Ok(Lenient(None, 7)));
}

#[test]
fn only_a_temporary_store_error_is_retryable() {
    let get_advice = |error: StoreError| DataError::from(error).advice();
    let message = || "details".to_owned();
    assert_eq!(
        get_advice(StoreError::Unavailable(message())),
        Advice::Retry
    );
    for error in [
        StoreError::Corrupt(message()),
        StoreError::MissingAttachment,
        StoreError::Denied(message()),
        StoreError::Failed(message()),
    ] {
        assert_eq!(get_advice(error), Advice::GiveUp);
    }
    assert_eq!(
        DataError::from(StoreError::Corrupt(message())),
        DataError::Damaged
    );
}
