//! Edge-case values in a real store, and projections of them.

use std::assert_matches;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::data::{DataError, MAX_VALUE_BYTES};
use staterail::engine::{Builder, Park};
use staterail::{Answer, Engine, Error, Failure, Snapshot, States, any_visit, workflow};
use staterail_tests::store;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goods {
    text: String,
    by_name: HashMap<String, u128>,
    by_pair: BTreeMap<(i8, bool), char>,
    tags: HashSet<u32>,
}

/// Omits an empty list, and then fails to deserialize without it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkipsEmptyList {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    items: Vec<u8>,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Shelf {
    #[state(initial)]
    Holding {
        goods: Goods,
        floats: BTreeMap<u32, Option<f64>>,
    },
    Asymmetric {
        value: SkipsEmptyList,
    },
    Checking {
        fail: bool,
    },
    #[state(failed)]
    Broken {
        reason: Option<String>,
    },
}
use self::shelf::*;

#[workflow(name = "shelf")]
impl Shelf {
    #[on]
    fn put(_: Holding, goods: Goods, floats: BTreeMap<u32, Option<f64>>) -> Holding {
        Holding { goods, floats }
    }
    #[on]
    fn exceed_limit(s: &mut Holding) {
        s.goods.text = "x".repeat(MAX_VALUE_BYTES);
    }
    #[on]
    fn make_unstorable(_: Holding) -> Asymmetric {
        Asymmetric {
            value: SkipsEmptyList { items: Vec::new() },
        }
    }
    #[on]
    fn discard(_: Asymmetric) -> Broken {
        Broken { reason: None }
    }
    #[on]
    fn check(_: Holding, fail: bool) -> Checking {
        Checking { fail }
    }
    #[effect(harmless)]
    async fn inspect(s: &Checking) -> Result<Option<()>, String> {
        if s.fail {
            Err("bad\0byte".to_owned())
        } else {
            Ok(Some(()))
        }
    }
    #[on(inspect.ok)]
    fn passed(_: Checking, _found: Option<()>) -> Broken {
        Broken { reason: None }
    }
    #[on(inspect.err)]
    fn failed(_: Checking, failure: Failure<String>) -> Broken {
        let reason = match failure {
            Failure::Error(message) => Some(message),
            _ => None,
        };
        Broken { reason }
    }
}

fn create_builder(url: &str) -> Builder {
    Engine::builder(url).register::<Shelf>(())
}

async fn open_and_start(builder: Builder) -> Engine {
    let engine = builder.open().await.unwrap();
    let empty = Holding {
        goods: Goods::default(),
        floats: BTreeMap::new(),
    };
    engine.start::<Shelf>("shelf", (), empty).await.unwrap();
    engine
}

async fn send_event(engine: &Engine, event: ShelfEvent) -> Result<(), Error> {
    engine.send(any_visit("shelf"), event).await.map(drop)
}

fn create_goods() -> Goods {
    Goods {
        text: "nul\0inside".into(),
        by_name: (0..20)
            .map(|n| (format!("key\0{n}"), u128::MAX - n))
            .collect(),
        by_pair: [((-1, true), '\0')].into(),
        tags: (0..20).collect(),
    }
}

#[tokio::test]
async fn nul_floats_and_tuple_keys_survive_a_restart_and_replay() {
    let store = store::fresh();
    let random = (1..=10_000u64).map(|n| f64::from_bits(n.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let floats = random
        .chain([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0])
        .map(Some)
        .chain([None]);
    let floats: BTreeMap<_, _> = (0..).zip(floats).collect();
    let engine = open_and_start(create_builder(store.url())).await;
    send_event(
        &engine,
        ShelfEvent::Put {
            goods: create_goods(),
            floats: floats.clone(),
        },
    )
    .await
    .unwrap();
    engine.shutdown().await.unwrap();

    let engine = create_builder(store.url()).open().await.unwrap();
    let stored = engine
        .snapshot::<Shelf>("shelf")
        .await
        .unwrap()
        .get::<Holding>()
        .unwrap();
    let to_bits = |floats: BTreeMap<u32, Option<f64>>| -> Vec<_> {
        floats
            .into_iter()
            .map(|(key, float)| (key, float.map(f64::to_bits)))
            .collect()
    };
    assert_eq!(stored.goods, create_goods());
    assert_eq!(to_bits(stored.floats), to_bits(floats));
    assert!(engine.replay("shelf").await.unwrap().agrees());
}

#[tokio::test]
async fn nul_survives_in_an_error_and_is_refused_in_a_run_id() {
    let store = store::fresh();
    let engine = open_and_start(create_builder(store.url())).await;
    send_event(&engine, ShelfEvent::Check { fail: true })
        .await
        .unwrap();
    engine.finished::<Shelf>("shelf").await.unwrap();
    assert_eq!(
        engine.show("shelf").await.unwrap().state,
        json!({"Broken": {"reason": "bad\0byte"}})
    );

    let start = Holding {
        goods: create_goods(),
        floats: BTreeMap::new(),
    };
    assert_matches!(
        engine.start::<Shelf>("a\0b", (), start).await,
        Err(Error::Invalid { .. })
    );
}

#[tokio::test]
async fn retry_with_another_hash_order_is_deduplicated() {
    let store = store::fresh();
    let engine = open_and_start(create_builder(store.url())).await;
    let put = || ShelfEvent::Put {
        goods: create_goods(),
        floats: BTreeMap::new(),
    };
    assert_matches!(engine.send(any_visit("shelf"), put()).key("k").await, Ok(Answer::Applied(receipt)) if !receipt.repeated);
    assert_matches!(engine.send(any_visit("shelf"), put()).key("k").await, Ok(Answer::Applied(receipt)) if receipt.repeated);
}

#[tokio::test]
async fn unstorable_or_oversized_step_leaves_the_checkpoint_unchanged() {
    let store = store::fresh();
    let engine = open_and_start(create_builder(store.url())).await;
    let before = engine.show("shelf").await.unwrap();

    let unstorable = send_event(&engine, ShelfEvent::MakeUnstorable)
        .await
        .unwrap_err();
    assert_matches!(&unstorable, Error::Data(DataError::Unstorable { path, .. }) if path == "state.Asymmetric.value",
        "{unstorable}");
    let oversized = send_event(&engine, ShelfEvent::ExceedLimit)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        oversized.contains("`state.Holding.goods.text`") && oversized.contains("`Blob`"),
        "{oversized}"
    );

    let reader = create_builder(store.url()).client().open().await.unwrap();
    assert_eq!(reader.show("shelf").await.unwrap(), before);
    send_event(&engine, ShelfEvent::Check { fail: true })
        .await
        .unwrap();
}

#[tokio::test]
async fn unstorable_outcome_parks_the_run() {
    let store = store::fresh();
    let engine = open_and_start(create_builder(store.url())).await;
    send_event(&engine, ShelfEvent::Check { fail: false })
        .await
        .unwrap();
    let parked = engine.finished::<Shelf>("shelf").await.unwrap_err();
    assert_matches!(
        parked,
        Error::Parked {
            why: Park::Unstorable { .. },
            ..
        },
        "{parked}"
    );
}

#[tokio::test]
async fn projections_change_under_a_live_run_and_fail_independently() {
    let store = store::fresh();
    let engine = open_and_start(create_builder(store.url())).await;
    send_event(
        &engine,
        ShelfEvent::Put {
            goods: create_goods(),
            floats: BTreeMap::new(),
        },
    )
    .await
    .unwrap();
    assert!(engine.show("shelf").await.unwrap().projections.is_empty());

    let with_projections = create_builder(store.url())
        .project("tags", |shelf: &Snapshot<Shelf>| {
            shelf.get::<Holding>().map(|s| s.goods.tags.len())
        })
        .project("broken", |shelf: &Snapshot<Shelf>| {
            shelf.get::<Broken>().expect("not broken").reason
        });
    let view = json!(
        with_projections
            .open()
            .await
            .unwrap()
            .show("shelf")
            .await
            .unwrap()
    );
    assert_eq!(view["projections"]["tags"], 20);
    assert_eq!(
        view["projections"]["broken"]["error"],
        "the workflow's code panicked: not broken"
    );
}

#[tokio::test]
async fn unregistered_or_duplicate_projection_is_refused() {
    let add_projection = |builder: Builder| builder.project("one", |_: &Snapshot<Shelf>| 1);
    let unregistered = add_projection(Engine::builder("memory:"))
        .open()
        .await
        .unwrap_err();
    assert!(
        unregistered.to_string().contains("not registered"),
        "{unregistered}"
    );
    let twice = add_projection(add_projection(create_builder("memory:")))
        .open()
        .await
        .unwrap_err();
    assert!(twice.to_string().contains("given twice"), "{twice}");
}
