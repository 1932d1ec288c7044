//! Each serde change under which stored data still reads, in both directions.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{
    Blob, DataError, DigestSearch, Log, decode, decode_lossless, encode, erase_type,
};

trait Data: Clone + Serialize + DeserializeOwned {}
impl<T: Clone + Serialize + DeserializeOwned> Data for T {}

macro_rules! define_types {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        $item
    )*};
}

define_types! {
    struct Field<T> { id: u8, value: T }
    #[serde(tag = "type")]
    enum Tagged<T> { Variant { value: T } }
    #[serde(untagged)]
    enum Untagged<T> { Variant { value: T } }
    struct Flattened<T> { outer_id: u8, #[serde(flatten)] inner: Field<T> }

    struct Item { name: String, count: u32, tags: Vec<String> }
    struct Extended {
        name: String,
        #[serde(default)]
        is_urgent: bool,
        count: u32,
        tags: Vec<String>,
        note: Option<String>,
        #[serde(default = "get_default_limit")]
        limit: u8,
    }
    struct Reordered { tags: Vec<String>, count: u32, name: String }
    struct Aliased { #[serde(alias = "name")] title: String, count: u32, tags: Vec<String> }
    struct Skipping {
        name: String,
        #[serde(default, skip_serializing_if = "is_zero")]
        count: u32,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        tags: Vec<String>,
    }
    struct Widened { name: Option<String>, count: f64, tags: Wrapper<Transparent<Vec<String>>> }
    struct Wrapper<T>(T);
    #[serde(transparent)]
    struct Transparent<T> { inner: T }
    struct Shortened { name: String, tags: Vec<String> }
    struct Renamed<T> { id: u8, #[serde(alias = "value")] content: T }

    enum Status { Open, Held(u8), Closed { item: Item } }
    enum AliasedStatus {
        #[serde(alias = "Open")] Active,
        #[serde(alias = "Held")] Paused(u64),
        #[serde(alias = "Closed")] Done { item: Extended },
        Added,
    }
    #[serde(tag = "type")]
    enum Shape { Circle { radius: u8 } }
    #[serde(tag = "type")]
    enum AliasedShape { #[serde(alias = "Circle")] Round { radius: u8 } }
}

fn get_default_limit() -> u8 {
    3
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

fn create_item(count: u32) -> Item {
    Item {
        name: format!("item {count}"),
        count,
        tags: (0..count).map(|index| format!("tag {index}")).collect(),
    }
}

fn convert<New: Data>(old: &impl Data) -> New {
    decode(&encode(old).unwrap().bytes).unwrap()
}

fn find_lost_path<New: Data>(old: &impl Data) -> Option<String> {
    match decode_lossless::<New>(&encode(old).unwrap().bytes) {
        Ok(_) => None,
        Err(DataError::LostField { path }) => Some(path),
        Err(error) => panic!("expected the value to be readable: {error}"),
    }
}

/// Checks the path that is lost when `old` is read as `New`, inside each kind of container.
#[track_caller]
fn assert_lost_path<New: Data>(old: impl Data, expected: Option<&str>) {
    let create_field = || Field {
        id: 1,
        value: old.clone(),
    };
    let actual = [
        find_lost_path::<Field<New>>(&create_field()),
        find_lost_path::<Renamed<New>>(&create_field()),
        find_lost_path::<Tagged<New>>(&Tagged::Variant { value: old.clone() }),
        find_lost_path::<Untagged<New>>(&Untagged::Variant { value: old.clone() }),
        find_lost_path::<Flattened<New>>(&Flattened {
            outer_id: 1,
            inner: create_field(),
        }),
    ];
    let expected = expected.map(|suffix| format!("value{suffix}"));
    assert_eq!(actual.to_vec(), vec![expected; 5]);
}

#[track_caller]
fn assert_lossless<New: Data>(old: impl Data) {
    assert_lost_path::<New>(old, None);
}

/// Whether the search finds the encoding of `old` from `new`, after it has learned `samples`.
fn is_digest_found(old: &impl Data, new: &impl Data, search: &mut DigestSearch) -> bool {
    let (old, new) = (encode(old).unwrap(), encode(new).unwrap());
    let found = search.find_encoding(&new.source, &new.bytes, old.digest());
    found.is_some()
}

/// Checks that `old` reads as `New` without loss, and that its digest is found with no sample.
#[track_caller]
fn assert_compatible<New: Data>(old: impl Data) {
    assert_lossless::<New>(old.clone());
    assert!(is_digest_found(
        &old,
        &convert::<New>(&old),
        &mut DigestSearch::default()
    ));
}

#[test]
fn added_default_fields_are_compatible() {
    assert_compatible::<Extended>(create_item(2));
    assert_compatible::<Vec<Extended>>((0..50).map(create_item).collect::<Vec<_>>());
}

#[test]
fn reordered_fields_are_compatible() {
    assert_compatible::<Reordered>(create_item(2));
    assert_compatible::<Item>(convert::<Reordered>(&create_item(2)));
}

#[test]
fn aliased_fields_and_variants_are_compatible() {
    assert_compatible::<Aliased>(create_item(2));
    for status in [
        Status::Open,
        Status::Held(1),
        Status::Closed {
            item: create_item(1),
        },
    ] {
        assert_compatible::<AliasedStatus>(status);
    }
    assert_lossless::<AliasedShape>(Shape::Circle { radius: 1 });
}

#[test]
fn skipped_defaults_are_compatible() {
    assert_compatible::<Vec<Skipping>>(vec![create_item(1), create_item(0)]);

    define_types! {
        struct Defaulted { name: String, #[serde(default)] count: u32, #[serde(default)] tags: Vec<String> }
    }
    assert_compatible::<Vec<Defaulted>>(convert::<Vec<Skipping>>(&[1, 0].map(create_item)));
}

#[test]
fn wider_numbers_options_and_wrappers_are_compatible() {
    assert_compatible::<Widened>(create_item(2));
    assert_compatible::<(u64, i64, f64, String)>((200u8, -1i8, 0.1f32, 'x'));
    assert_compatible::<(u8, i8, f32, u8)>((200u64, -1i64, 0.5f64, Some(Wrapper(1))));
    assert_eq!(find_lost_path::<(u128, i128)>(&(u64::MAX, u64::MAX)), None);
}

#[test]
fn other_collection_types_are_lossless() {
    assert_lossless::<BTreeSet<u8>>(vec![3, 1, 2]);
    assert_lossless::<HashSet<String>>(vec!["bb".to_owned(), "a".to_owned()]);
    assert_lossless::<Vec<u8>>((1, 2));
    assert_lossless::<Item>(("name".to_owned(), 1, vec!["tag".to_owned()]));
    assert_lossless::<Value>(create_item(2));
    assert_lossless::<Item>(json!(create_item(2)));
    assert_lossless::<BTreeMap<String, u8>>(Field { id: 1, value: 2 });
}

#[test]
fn set_that_sorts_differently_after_a_new_field_is_lossless() {
    define_types! {
        #[derive(Eq, PartialOrd, Ord)]
        struct Old { name: String, tags: Vec<u8> }
        #[derive(Eq, PartialOrd, Ord)]
        struct New { tags: Vec<u8>, name: String, #[serde(default)] rank: u8 }
    }
    let items = [("a", vec![2, 2, 2]), ("b", vec![1])];
    let items = items.map(|(name, tags)| Old {
        name: name.to_owned(),
        tags,
    });
    assert_lossless::<BTreeSet<New>>(BTreeSet::from(items));
}

#[test]
fn removed_field_is_lost() {
    assert_lost_path::<Shortened>(create_item(2), Some(".count"));
    assert_lost_path::<Item>(convert::<Extended>(&create_item(2)), Some(".is_urgent"));
    assert_lost_path::<Vec<Shortened>>(vec![create_item(0)], Some("[0].count"));
}

#[test]
fn removed_field_is_lost_although_an_added_field_has_its_value() {
    define_types! { struct New { id: u8, #[serde(default)] other: u8 } }
    assert_lost_path::<New>(Field { id: 1, value: 0 }, Some(".value"));
}

#[test]
fn field_that_is_read_but_never_written_is_lost() {
    define_types! { struct New { id: u8, #[serde(default, skip_serializing)] value: u8 } }
    assert_lost_path::<New>(Field { id: 1, value: 5 }, Some(".value"));
}

#[test]
fn removed_field_is_lost_beside_a_random_default() {
    fn generate_id() -> u32 {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        NEXT_ID.fetch_add(1, Relaxed)
    }
    define_types! {
        struct Removed { id: u8, #[serde(default = "generate_id")] trace_id: u32 }
        struct Kept { id: u8, #[serde(alias = "value")] content: u8, #[serde(default = "generate_id")] trace_id: u32 }
    }
    assert_lost_path::<Removed>(Field { id: 1, value: 5 }, Some(".value"));
    assert_lossless::<Kept>(Field { id: 1, value: 5 });
}

#[test]
fn field_removed_from_one_tagged_variant_is_lost() {
    define_types! {
        #[serde(tag = "type")]
        enum Old { Kept { count: u32 }, Removed { count: u32 } }
        #[serde(tag = "type")]
        enum New { Kept { #[serde(alias = "count")] total: u32 }, Removed {} }
    }
    let items = vec![Old::Kept { count: 1 }, Old::Removed { count: 1 }];
    assert_lost_path::<Vec<New>>(items, Some("[1].count"));
}

#[test]
fn rounded_number_unknown_variant_and_duplicate_item_are_lost() {
    define_types! { enum CatchAll { Held(u8), #[serde(other)] Unknown } }
    assert_lost_path::<f32>(0.1f64, Some(""));
    assert_lost_path::<f64>(u64::MAX, Some(""));
    assert_lost_path::<CatchAll>(Status::Open, Some(""));
    assert_lost_path::<BTreeSet<u8>>(vec![1, 1], Some(""));
}

#[test]
fn long_list_with_an_alias_is_decoded_a_bounded_number_of_times() {
    static DECODE_COUNT: AtomicUsize = AtomicUsize::new(0);
    define_types! {
        #[serde(from = "Vec<Aliased>")]
        struct Counted(Vec<Aliased>);
    }
    impl From<Vec<Aliased>> for Counted {
        fn from(items: Vec<Aliased>) -> Self {
            DECODE_COUNT.fetch_add(1, Relaxed);
            Self(items)
        }
    }
    let create = |index| Item {
        name: format!("item {index}"),
        ..create_item(1)
    };
    let items: Vec<_> = (0..5000).map(create).collect();
    assert_eq!(find_lost_path::<Counted>(&items), None);
    assert!(DECODE_COUNT.load(Relaxed) <= 10);
}

#[test]
fn digest_search_reproduces_the_ids_of_blobs_and_log_entries() {
    fn create<T: Data>() -> (Log<(T, Blob<T>)>, Blob<T>) {
        let create_value = |count| convert::<T>(&create_item(count));
        let entries =
            (0..3).map(|count| (create_value(count), Blob::new(&create_value(count + 1))));
        (entries.collect(), Blob::new(&create_value(9)))
    }
    let (old, search) = (create::<Item>(), &mut DigestSearch::default());
    assert!(is_digest_found(&old, &create::<Extended>(), search));
    assert!(is_digest_found(&old, &create::<Aliased>(), search));

    search.learn(
        &encode(&create_item(1)).unwrap().bytes,
        erase_type::<Reordered>(),
    );
    assert!(is_digest_found(&old, &create::<Reordered>(), search));
}

#[test]
fn digest_search_learns_renames_inside_tagged_enums_from_a_sample() {
    type New = (AliasedShape, Tagged<Aliased>);
    let create = |count| {
        (
            Shape::Circle { radius: 1 },
            Tagged::Variant {
                value: create_item(count),
            },
        )
    };
    let mut search = DigestSearch::default();
    search.learn(&encode(&create(1)).unwrap().bytes, erase_type::<New>());
    assert!(is_digest_found(
        &create(2),
        &convert::<New>(&create(2)),
        &mut search
    ));
}

#[test]
fn digest_search_separates_a_new_field_from_an_old_one_of_the_same_name() {
    let old = (create_item(1), convert::<Extended>(&create_item(1)));
    assert_compatible::<(Field<Extended>, Renamed<Extended>)>((
        Field {
            id: 1,
            value: old.0,
        },
        convert::<Renamed<Extended>>(&Field {
            id: 1,
            value: old.1,
        }),
    ));
}

#[test]
fn digest_search_never_hides_a_changed_value() {
    let old = create_item(2);
    let new: Extended = convert(&old);
    for changed in [
        Extended {
            count: 3,
            ..new.clone()
        },
        Extended {
            is_urgent: true,
            ..new.clone()
        },
        Extended {
            limit: 0,
            ..new.clone()
        },
    ] {
        let mut search = DigestSearch::default();
        assert!(is_digest_found(&old, &new, &mut search));
        assert!(!is_digest_found(&old, &changed, &mut search));
        assert!(!is_digest_found(
            &Blob::new(&old),
            &Blob::new(&changed),
            &mut search
        ));
    }
}
