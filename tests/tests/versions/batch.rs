//! A workflow that stores some of everything, and how it migrates and is pruned.

use serde::{Deserialize, Serialize};
use serde_json::Value::Null;
use staterail::data::{Blob, Log, Secret, SecretKey};
use staterail::engine::{Builder, Location, Migrate, Problem};
use staterail::{Engine, MigrateFrom};
use staterail_tests::services::*;
use staterail_tests::store;

use super::orders::{migrate, send, took};

pub const CARD: &str = "4242 4242 4242 4242";

#[derive(Clone, Serialize, Deserialize)]
pub struct Papers {
    pub brief: Blob<String>,
    pub log: Log<String>,
    pub card: Secret<String>,
}

macro_rules! batch {
    ($module:ident, graph = $graph:literal) => {
        pub mod $module {
            use staterail::{Child, Io, States, Timestamp, workflow};

            pub use self::batch::*;
            use super::*;

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum Batch {
                #[state(initial, defer(close))]
                Idle,
                #[state(defer(close))]
                Scoring,
                #[state(defer(close))]
                Delegating,
                Paying,
                #[state(done)]
                Closed {
                    read: String,
                },
                #[state(failed)]
                Broken,
            }

            #[workflow(name = "batch", graph = $graph, context = Papers, services = MockServices)]
            impl Batch {
                #[on]
                fn write(_: &mut Idle, papers: &mut Papers, line: String) {
                    papers.log.push(&line);
                }
                fn new_year_2200() -> Timestamp {
                    Timestamp::from_millis(7_258_118_400_000)
                }
                #[after(new_year_2200)]
                fn forget(_: Idle) -> Broken {
                    Broken
                }
                #[on]
                fn begin(_: Idle) -> Scoring {
                    Scoring
                }

                fn items() -> Vec<u32> {
                    vec![1, 2, 3]
                }
                #[effect(harmless, each = items)]
                async fn score(
                    _: &Scoring,
                    _item: u32,
                    io: Io<MockServices>,
                ) -> Result<u32, MockError> {
                    MockServices::call(&io, "score").await
                }
                #[on(score.ok)]
                fn scored(_: Scoring) -> Delegating {
                    Delegating
                }
                #[on(score.err)]
                fn unscored(_: Scoring) -> Broken {
                    Broken
                }

                #[child]
                fn errand(_: &Delegating) -> Child<Errand> {
                    Child::new((), errand::Asked)
                }
                #[on(errand.ok)]
                fn delegated(_: Delegating) -> Paying {
                    Paying
                }
                #[on(errand.err)]
                fn undelegated(_: Delegating) -> Broken {
                    Broken
                }

                #[effect]
                async fn pay(
                    _: &Paying,
                    papers: &Papers,
                    io: Io<MockServices>,
                ) -> Result<String, MockError> {
                    MockServices::call(&io, "pay").await?;
                    let brief = io.load(&papers.brief).await.unwrap();
                    let lines = io.tail(&papers.log, usize::MAX).await.unwrap();
                    let card = io.open(&papers.card).await.unwrap();
                    Ok(format!(
                        "{brief}, {} lines, card {}",
                        lines.len(),
                        &card[..4]
                    ))
                }
                #[on(pay.ok)]
                fn paid(_: Paying, read: String) -> Closed {
                    Closed { read }
                }
                #[on(pay.err)]
                fn unpaid(_: Paying) -> Broken {
                    Broken
                }
                #[on]
                fn close(_: Paying) -> Broken {
                    Broken
                }
            }
        }
    };
}

batch!(v1, graph = 1);
batch!(v2, graph = 2);

impl MigrateFrom<v1::Batch> for v2::Batch {
    fn migrate(state: v1::Batch, mut papers: Papers) -> Result<(Self, Papers), String> {
        papers.log.push(&"migrated".to_owned());
        let state = serde_json::from_value(serde_json::json!(state));
        Ok((state.map_err(|error| error.to_string())?, papers))
    }
}

#[derive(staterail::States, Clone, Serialize, Deserialize)]
pub enum Errand {
    #[state(initial)]
    Asked,
    #[state(done)]
    Answered,
}

#[staterail::workflow(name = "errand")]
impl Errand {
    #[on]
    fn answer(_: errand::Asked) -> errand::Answered {
        errand::Answered
    }
}

/// The errand, with its only leaf wrapped in a new state that has an edge of its own.
mod wrapped {
    use super::{Deserialize, MigrateFrom, Serialize};

    #[derive(staterail::States, Clone, Serialize, Deserialize)]
    pub enum Errand {
        #[state(initial, nested)]
        Open(Stage),
        #[state(done)]
        Answered,
    }

    #[derive(staterail::States, Clone, Serialize, Deserialize)]
    pub enum Stage {
        #[state(initial)]
        Asked,
    }

    #[staterail::workflow(name = "errand", graph = 2)]
    impl Errand {
        #[on]
        fn answer(_: errand::Open) -> errand::Answered {
            errand::Answered
        }
    }

    impl MigrateFrom<super::Errand> for Errand {
        const RENAMED: &[(&str, &str)] = &[("Asked", "Open.Asked")];

        fn migrate(state: super::Errand, (): ()) -> Result<(Self, ()), String> {
            Ok(match state {
                super::Errand::Asked => (Self::Open(Stage::Asked), ()),
                super::Errand::Answered => (Self::Answered, ()),
            })
        }
    }
}

pub fn build(store: impl Into<Location>, services: &MockServices) -> Builder {
    Engine::builder(store)
        .register::<v1::Batch>(services.clone())
        .register::<v2::Batch>(services.clone())
        .register::<Errand>(())
        .migration::<v1::Batch, v2::Batch>()
        .secret_key(SecretKey::from([7; 32]))
}

pub async fn file(engine: &Engine, id: &str) {
    let papers = Papers {
        brief: Blob::new(&"the brief".to_owned()),
        log: Log::new(),
        card: CARD.into(),
    };
    engine
        .start::<v1::Batch>(id, papers, v1::Idle)
        .await
        .unwrap();
}

/// Waits for the run's child, and gives its ID.
pub async fn child_of(engine: &Engine, run: &str) -> String {
    took(engine, run, "scored").await;
    engine.show(run).await.unwrap().effects[0].children[0].clone()
}

/// Takes a run that has begun to its end, and gives what its last effect read.
pub async fn finish(engine: &Engine, run: &str) -> String {
    send(engine, &child_of(engine, run).await, "answer", Null).await;
    took(engine, run, "paid").await;
    assert!(engine.replay(run).await.unwrap().agrees());
    engine.show(run).await.unwrap().state["Closed"]["read"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[tokio::test(start_paused = true)]
async fn a_migration_waits_for_a_whole_fan_out_and_repeats_no_item() {
    let (store, services) = (store::paused(), MockServices::default());
    let engine = build(store.connect(), &services)
        .fan_out(1)
        .open()
        .await
        .unwrap();
    services.script(
        "score",
        [
            MockBehavior::Take(secs(2)),
            MockBehavior::Take(secs(2)),
            MockBehavior::Take(secs(2)),
        ],
    );
    file(&engine, "a").await;
    send(&engine, "a", "begin", Null).await;
    assert_eq!(migrate(&engine).await.moves[0].to_states, ["Delegating"]);
    assert_eq!(finish(&engine, "a").await, "the brief, 1 lines, card 4242");
    assert_eq!(services.order(), ["score", "score", "score", "pay"]);
}

#[tokio::test]
async fn a_fan_out_that_has_not_begun_starts_under_the_new_version() {
    let (store, services) = (store::fresh(), MockServices::default());
    let client = build(store.url(), &services).client().open().await.unwrap();
    file(&client, "a").await;
    send(&client, "a", "begin", Null).await;
    assert_eq!(migrate(&client).await.moves[0].to_states, ["Scoring"]);
    let _worker = build(store.url(), &services).open().await.unwrap();
    assert_eq!(finish(&client, "a").await, "the brief, 1 lines, card 4242");
}

#[tokio::test]
async fn a_child_stays_with_the_version_that_its_parent_expects() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = build(store.url(), &services)
        .migration::<Errand, wrapped::Errand>()
        .open()
        .await
        .unwrap();
    file(&engine, "parent").await;
    send(&engine, "parent", "begin", Null).await;
    let child = child_of(&engine, "parent").await;
    let token = engine
        .start::<Errand>("orphan", (), errand::Asked)
        .await
        .unwrap()
        .token();

    let report = engine
        .migrate(&Migrate::default(), |_, _| {})
        .await
        .unwrap();
    let [stayed] = &report.findings.listed[..] else {
        panic!("{report}")
    };
    assert_eq!(
        (report.runs(), &*stayed.run, stayed.problem),
        (2, &*child, Problem::Unmigratable)
    );
    finish(&engine, "parent").await;
    // The token was for a leaf, and the edge has moved to the state around it.
    expect_applied(
        engine
            .send(token, wrapped::ErrandEvent::Answer)
            .await
            .unwrap(),
    );
}
