//! The codec, without an engine.

use std::assert_matches;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{
    DataError, Digest, DigestMatch, MAX_ATTACHMENT_BYTES, MAX_DEPTH, MAX_VALUE_BYTES, decode,
    decode_lossless, digest, encode, from_json, to_json,
};

const MARKER: &str = "Marker7f3a";

fn encode_bytes<T: Serialize + DeserializeOwned>(value: &T) -> Vec<u8> {
    encode(value).unwrap().bytes
}

#[track_caller]
fn assert_round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) {
    assert_eq!(decode_lossless::<T>(&encode_bytes(&value)).unwrap(), value);
}

#[track_caller]
fn get_encode_error<T: Serialize + DeserializeOwned>(value: T) -> String {
    encode(&value).unwrap_err().to_string()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Numbers(i8, u64, i128, u128),
    Text(String),
    Letter(char),
    Maybe(Option<Box<Tree>>),
    List(Vec<Tree>),
    Set(HashSet<u16>),
    Keyed {
        by_number: BTreeMap<u32, Tree>,
        by_pair: HashMap<(bool, String), Tree>,
    },
}

fn generate_tree() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![
        Just(Tree::Leaf),
        any::<(i8, u64, i128, u128)>().prop_map(|(a, b, c, d)| Tree::Numbers(
            a,
            b,
            c >> (b % 128),
            d >> (b % 128)
        )),
        any::<Vec<char>>().prop_map(|text| Tree::Text(text.into_iter().collect())),
        any::<char>().prop_map(Tree::Letter),
        any::<HashSet<u16>>().prop_map(Tree::Set),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        use prop::collection::{btree_map, hash_map, vec};
        prop_oneof![
            prop::option::of(inner.clone().prop_map(Box::new)).prop_map(Tree::Maybe),
            vec(inner.clone(), 0..4).prop_map(Tree::List),
            (
                btree_map(any::<u32>(), inner.clone(), 0..3),
                hash_map(any::<(bool, String)>(), inner, 0..3)
            )
                .prop_map(|(by_number, by_pair)| Tree::Keyed { by_number, by_pair }),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_value_round_trips_to_the_same_bytes(value in generate_tree()) {
        let stored = encode(&value).unwrap();
        let decoded: Tree = decode_lossless(&stored.bytes).unwrap();
        prop_assert_eq!(&decoded, &value);
        prop_assert_eq!(&encode_bytes(&decoded), &stored.bytes);
        prop_assert_eq!(digest(&decoded).unwrap(), stored.digest());
        prop_assert_eq!(Digest::of(&stored.bytes).unwrap(), stored.digest());
    }

    #[test]
    fn corrupt_byte_gives_an_error_or_another_digest(value in generate_tree(), index: prop::sample::Index, mask in 1..=u8::MAX) {
        let stored = encode(&value).unwrap();
        let mut corrupted = stored.bytes.clone();
        *index.get_mut(&mut corrupted) ^= mask;
        prop_assert_eq!(to_json(&corrupted).is_ok(), Digest::of(&corrupted).is_ok());
        if decode_lossless::<Tree>(&corrupted).is_ok() {
            prop_assert_ne!(Digest::of(&corrupted).unwrap(), stored.digest());
        }
        let truncated = &stored.bytes[..index.index(stored.bytes.len())];
        prop_assert_eq!(decode::<Tree>(truncated), Err(DataError::Damaged));
    }
}

#[test]
fn floats_round_trip_bit_for_bit() {
    let random = (1..=10_000u64).map(|n| f64::from_bits(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    for float in random.chain([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]) {
        let (wide, narrow): (Option<f64>, f32) =
            decode(&encode_bytes(&(Some(float), float as f32))).unwrap();
        assert_eq!(wide.map(f64::to_bits), Some(float.to_bits()));
        assert_eq!(narrow.to_bits(), (float as f32).to_bits());
    }
}

#[test]
fn tagged_and_flattened_types_round_trip() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct UnitStruct;
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Internal {
        Unit,
        Host {
            address: IpAddr,
            ports: BTreeMap<u16, Tree>,
            unit: UnitStruct,
        },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        Pair(u8, f32),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat {
        id: u8,
        #[serde(flatten)]
        rest: HashMap<String, Value>,
    }

    assert_round_trip(Internal::Unit);
    assert_round_trip(Internal::Host {
        address: [10, 0, 0, 1].into(),
        ports: [(80, Tree::Leaf)].into(),
        unit: UnitStruct,
    });
    assert_round_trip(Adjacent::Pair(1, 0.1));
    assert_round_trip(Flat {
        id: 1,
        rest: (0..40)
            .map(|n| (format!("k\0{n}"), json!([n, null, -1.5])))
            .collect(),
    });
}

#[test]
fn ambiguous_option_is_refused_with_its_path() {
    #[derive(Serialize, Deserialize)]
    enum Patch {
        Edit { names: Vec<Option<Option<String>>> },
    }
    let patch = Patch::Edit {
        names: vec![None, Some(None)],
    };
    assert!(
        get_encode_error(patch).starts_with("`Edit.names[1]` cannot be stored: `Some` of `None`")
    );
    assert!(get_encode_error(Some(())).contains("would read back as `None`"));
    assert!(get_encode_error(Some(Value::Null)).contains("would read back as `None`"));
}

#[test]
fn asymmetric_type_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct SkipsDeserializing {
        #[serde(skip_deserializing)]
        total: u32,
    }
    #[derive(Serialize, Deserialize)]
    struct SkipsEmptyList {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tags: Vec<u8>,
    }
    #[derive(Serialize, Deserialize)]
    struct Cents(u32);
    #[derive(Serialize, Deserialize)]
    struct Euros(u32);
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Money {
        Cents(Cents),
        Euros(Euros),
    }

    assert_eq!(
        get_encode_error([SkipsDeserializing { total: 7 }]),
        "`[0].total` cannot be stored: it would read back as another value"
    );
    assert!(
        get_encode_error(SkipsEmptyList { tags: vec![] })
            .contains("would not read back (missing field `tags`)")
    );
    assert!(encode(&Money::Cents(Cents(5))).is_ok());
    assert!(get_encode_error(Money::Euros(Euros(5))).contains("another type"));
}

#[test]
fn oversized_value_error_names_the_largest_field() {
    #[derive(Serialize, Deserialize)]
    struct Mail {
        subject: String,
        pages: Vec<String>,
    }
    let get_mail_error = |pages: Vec<String>| {
        get_encode_error(Mail {
            subject: "s".repeat(1000),
            pages,
        })
    };

    let many = get_mail_error(vec!["p".repeat(MAX_VALUE_BYTES / 8); 9]);
    assert!(
        many.contains("4194304 bytes, and its largest part is `pages`") && many.contains("`Blob`"),
        "{many}"
    );
    assert!(
        get_mail_error(vec![String::new(), "p".repeat(MAX_VALUE_BYTES)]).contains("`pages[1]`")
    );
    assert!(get_mail_error(vec!["p".repeat(MAX_ATTACHMENT_BYTES)]).contains("`pages[0]`"));
}

#[test]
fn depth_limit_applies_to_encoding_and_decoding() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Nest {
        End,
        In(Box<Nest>),
    }
    let build_nest = |depth| (0..depth).fold(Nest::End, |inner, _| Nest::In(Box::new(inner)));

    assert_round_trip(build_nest(MAX_DEPTH));
    assert_matches!(
        encode(&build_nest(MAX_DEPTH + 1)),
        Err(DataError::TooDeep { .. })
    );
    let too_deep = b"\x81\xa2In".repeat(1_000_000);
    assert_eq!(decode::<Nest>(&too_deep), Err(DataError::Damaged));
    let four_billion_items = [0xdd, 0xff, 0xff, 0xff, 0xff];
    assert_eq!(
        decode::<Vec<u64>>(&four_billion_items),
        Err(DataError::Damaged)
    );
}

#[test]
fn errors_name_fields_and_variants_but_no_value_or_key() {
    #[derive(Serialize, Deserialize)]
    struct Before {
        people: BTreeMap<String, (String,)>,
    }
    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "decoding always fails")]
    struct After<T> {
        people: BTreeMap<String, (T,)>,
    }
    #[derive(Debug, Deserialize)]
    enum OtherEnum {
        Other,
    }
    fn get_decode_error<T: DeserializeOwned + Debug>(stored: &[u8]) -> String {
        decode::<T>(stored).unwrap_err().to_string()
    }

    let stored = encode_bytes(&Before {
        people: [(MARKER.to_owned(), (MARKER.to_owned(),))].into(),
    });
    assert_eq!(
        get_decode_error::<After<u32>>(&stored),
        "`people{0}[0]` cannot be read: invalid type, expected u32"
    );
    for message in [
        get_decode_error::<After<OtherEnum>>(&stored),
        get_decode_error::<After<IpAddr>>(&stored),
        get_decode_error::<After<Vec<u8>>>(&stored),
        get_decode_error::<After<char>>(&stored),
    ] {
        assert!(
            message.starts_with("`people{0}[0]`") && !message.contains(MARKER),
            "{message}"
        );
    }
    assert!(
        get_decode_error::<OtherEnum>(&encode_bytes(&Tree::Leaf))
            .contains("unknown variant `Leaf`")
    );
    assert!(
        get_decode_error::<OtherEnum>(&encode_bytes(&Tree::Letter('x')))
            .contains("unknown variant `Letter`")
    );
    let json_error = from_json::<Vec<u32>>(&json!([1, MARKER])).unwrap_err();
    assert_eq!(
        json_error.to_string(),
        "`[1]` cannot be read: invalid type, expected u32"
    );
}

#[test]
fn lossless_decoding_names_the_lost_field() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        note: Option<String>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Renamed {
        remark: Option<String>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Aliased {
        #[serde(alias = "note")]
        remark: Option<String>,
        added: Option<u8>,
    }
    let stored = encode_bytes(&vec![
        Old { note: None },
        Old {
            note: Some("fragile".into()),
        },
    ]);

    assert!(decode::<Vec<Renamed>>(&stored).is_ok());
    assert_eq!(
        decode_lossless::<Vec<Renamed>>(&stored).unwrap_err(),
        DataError::LostField {
            path: "[1].note".into()
        }
    );
    assert_eq!(
        decode_lossless::<Vec<Aliased>>(&stored).unwrap()[1]
            .remark
            .as_deref(),
        Some("fragile")
    );
}

#[test]
fn digests_distinguish_equal_reordered_and_different_values() {
    let compare_digests = |a: Value, b: Value| digest(&a).unwrap().compare(digest(&b).unwrap());
    assert_eq!(
        compare_digests(json!({"a": [1, 2]}), json!({"a": [1, 2]})),
        DigestMatch::Same
    );
    assert_eq!(
        compare_digests(json!({"a": [1, 2]}), json!({"a": [2, 1]})),
        DigestMatch::OnlyOrder
    );
    assert_eq!(
        compare_digests(json!({"a": 1, "b": 2}), json!({"a": 2, "b": 1})),
        DigestMatch::Different
    );
    assert_eq!(
        compare_digests(json!([[1], [2, 3]]), json!([[1, 2], [3]])),
        DigestMatch::Different
    );

    let ascending: BTreeMap<u8, u8> = (0..9).map(|n| (n, n)).collect();
    let descending: BTreeMap<_, u8> = (0..9).map(|n| (std::cmp::Reverse(n), n)).collect();
    assert_eq!(digest(&ascending), digest(&descending));
}

#[test]
fn request_digest_ignores_hash_order_but_not_list_order() {
    let digest_request = |list: Vec<u8>| {
        let map: HashMap<u8, HashSet<u8>> = (0..20).map(|n| (n, (0..n).collect())).collect();
        encode(&(map, list)).unwrap().request()
    };
    let first = digest_request(vec![1, 2]).stored();
    assert!(digest_request(vec![1, 2]).matches(first));
    assert!(!digest_request(vec![2, 1]).matches(first));
}

#[test]
fn stored_bytes_convert_to_json_without_their_type() {
    let keyed = Tree::Keyed {
        by_number: [(7, Tree::Leaf)].into(),
        by_pair: [((true, "x".into()), Tree::Numbers(-1, 2, -3, 4))].into(),
    };
    assert_eq!(
        to_json(&encode_bytes(&(
            keyed,
            0.8f32,
            f64::NAN,
            IpAddr::from([10, 0, 0, 1])
        )))
        .unwrap(),
        json!([
            {"Keyed": {"by_number": {"7": "Leaf"}, "by_pair": {"[true,\"x\"]": {"Numbers": [-1, 2, -3, 4]}}}},
            0.8, "NaN", "10.0.0.1"
        ])
    );
}
