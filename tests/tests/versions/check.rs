//! What a build is told about a store before it is deployed, and what happens if it goes ahead.

use std::assert_matches;

use serde_json::Value::Null;
use staterail::engine::{Builder, Check, Checked, Filter, Problem};
use staterail::store::{self, Access};
use staterail::{Engine, MigrateFrom, any_visit};
use staterail_tests::services::*;
use staterail_tests::store::{TestStore, fresh};

use super::orders::{self, Plan};

/// A tally, whose numbers, data, code and edges vary.
macro_rules! tally {
    ($module:ident, schema = $schema:literal, step = $step:literal, Open { $sum:ident $(, $spare:ident)? } $(, $state:ident)?) => {
        mod $module {
            pub use self::tally::*;

            #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
            pub enum Tally {
                #[state(initial)]
                Open { $sum: u32, $($spare: u32)? },
                $($state,)?
                #[state(done)]
                Closed,
            }

            #[staterail::workflow(name = "tally", schema = $schema)]
            impl Tally {
                #[on]
                fn add(open: &mut Open) { open.$sum += $step; }
                #[on]
                fn close(_: Open) -> Closed { Closed }
                $(
                    #[on]
                    fn lock(_: Open) -> $state { $state }
                    #[on]
                    fn end(_: $state) -> Closed { Closed }
                )?
            }
        }
    };
}

tally!(v1, schema = 1, step = 1, Open { sum, spare }, Locked);
tally!(moved, schema = 1, step = 1, Open { sum, spare }, Locked);
tally!(new_code, schema = 1, step = 2, Open { sum, spare }, Locked);
tally!(lost_field, schema = 1, step = 1, Open { sum }, Locked);
tally!(renamed, schema = 1, step = 1, Open { total, spare }, Locked);
tally!(no_state, schema = 1, step = 1, Open { sum, spare });
tally!(v2, schema = 2, step = 1, Open { total }, Locked);

impl MigrateFrom<v1::Tally> for v2::Tally {
    fn migrate(state: v1::Tally, (): ()) -> Result<(Self, ()), String> {
        match state {
            v1::Tally::Open { sum, .. } => Ok((Self::Open { total: sum }, ())),
            v1::Tally::Locked => Err("it is locked".to_owned()),
            v1::Tally::Closed => Ok((Self::Closed, ())),
        }
    }
}

/// The runs `added`, `locked` and `closed`.
async fn tallies() -> TestStore {
    let store = fresh();
    let engine = Engine::builder(store.url())
        .register::<v1::Tally>(())
        .open()
        .await
        .unwrap();
    let start = async |id| {
        engine
            .start::<v1::Tally>(id, (), v1::Open { sum: 0, spare: 0 })
            .await
            .unwrap()
    };
    start("added").await.add().await.unwrap();
    start("locked").await.lock().await.unwrap();
    start("closed")
        .await
        .add()
        .await
        .unwrap()
        .close()
        .await
        .unwrap();
    engine.shutdown().await.unwrap();
    store
}

async fn rows(store: &TestStore) -> impl PartialEq + std::fmt::Debug + use<> {
    let store = store::open(store.url(), Access::ReadOnly).await.unwrap();
    let runs = (
        store.load_run(&"added".into()).await,
        store.load_run(&"locked".into()).await,
    );
    (
        runs,
        store.list_definitions().await,
        store.list_served_versions().await,
    )
}

async fn check(build: Builder) -> Checked {
    build.check(&Check::default(), |_, _| {}).await.unwrap()
}

fn problems(report: &Checked) -> Vec<(&str, Problem)> {
    let mut found: Vec<_> = report
        .findings
        .listed
        .iter()
        .map(|found| (&*found.run, found.problem))
        .collect();
    found.sort_by_key(|&(run, _)| run);
    found
}

#[tokio::test]
async fn it_names_each_run_that_a_build_would_fail_and_writes_nothing() {
    let store = tallies().await;
    let before = rows(&store).await;
    let build = || Engine::builder(store.url());

    let report = check(build().register::<moved::Tally>(())).await;
    assert!(report.passes() && report.runs == 2, "{report}");
    let report = check(build().register::<new_code::Tally>(())).await;
    assert_eq!(problems(&report), [("added", Problem::ReplaysDifferently)]);
    let report = check(build().register::<lost_field::Tally>(())).await;
    assert_eq!(
        problems(&report),
        [
            ("added", Problem::LosesField),
            ("locked", Problem::CannotVerify)
        ]
    );
    assert!(report.to_string().contains("state.Open.spare"), "{report}");
    let report = check(build().register::<renamed::Tally>(())).await;
    assert_eq!(problems(&report)[0], ("added", Problem::Unreadable));
    let report = check(build().register::<no_state::Tally>(())).await;
    assert_eq!(problems(&report), [("locked", Problem::Unreadable)]);
    assert!(
        report.changed_graphs[0].contains("- state Locked"),
        "{report}"
    );

    let second = || build().register::<v2::Tally>(());
    let report = check(second()).await;
    assert_eq!(
        problems(&report),
        [
            ("added", Problem::Unregistered),
            ("locked", Problem::Unregistered)
        ]
    );
    let report = check(second().migration::<v1::Tally, v2::Tally>()).await;
    assert_eq!(problems(&report), [("locked", Problem::Unmigratable)]);
    assert!(
        check(
            second()
                .register::<v1::Tally>(())
                .migration::<v1::Tally, v2::Tally>()
        )
        .await
        .passes()
    );

    let all = Check {
        finished: true,
        ..Check::default()
    };
    let report = build()
        .register::<new_code::Tally>(())
        .check(&all, |_, _| {})
        .await
        .unwrap();
    assert_eq!((report.runs, report.findings.count), (3, 2));
    assert_eq!(rows(&store).await, before);
}

#[tokio::test]
async fn it_creates_no_store() {
    let store = fresh();
    let checked = Engine::builder(store.url())
        .check(&Check::default(), |_, _| {})
        .await;
    assert_matches!(
        checked,
        Err(staterail::Error::Store(store::StoreError::Missing(_)))
    );
}

#[tokio::test]
async fn a_moved_type_loads_and_a_renamed_field_or_removed_state_needs_a_migration() {
    let store = tallies().await;
    let before = rows(&store).await;
    let client = || Engine::builder(store.url()).client();
    let engine = client().register::<moved::Tally>(()).open().await.unwrap();
    assert!(
        engine
            .snapshot::<moved::Tally>("added")
            .await
            .unwrap()
            .is::<moved::Open>()
    );

    let engine = client()
        .register::<renamed::Tally>(())
        .open()
        .await
        .unwrap();
    let error = engine
        .send(any_visit("added"), renamed::TallyEvent::Add)
        .await
        .unwrap_err()
        .to_string();
    for part in ["`added`", "tally (graph 1, schema 1)", "`total`"] {
        assert!(error.contains(part), "{error}");
    }
    let reader = client()
        .access(Access::ReadOnly)
        .register::<no_state::Tally>(())
        .open()
        .await
        .unwrap();
    let error = reader
        .snapshot::<no_state::Tally>("locked")
        .await
        .unwrap_err()
        .to_string();
    for part in ["`locked`", "tally (graph 1, schema 1)", "`Locked`"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(rows(&store).await, before);

    let engine = client()
        .migration::<v1::Tally, v2::Tally>()
        .open()
        .await
        .unwrap();
    assert_eq!(orders::migrate(&engine).await.runs(), 1);
    assert_eq!(
        engine
            .snapshot::<v2::Tally>("added")
            .await
            .unwrap()
            .get::<v2::Open>()
            .unwrap()
            .total,
        1
    );
}

/// `v1` again, in another order and layout, and with comments.
mod reformatted {
    use self::counter::*;

    /// A tally.
    #[derive(staterail::States, Clone, serde::Serialize, serde::Deserialize)]
    pub enum Counter {
        #[state(done)]
        Closed,
        Locked,
        /// It still counts.
        #[state(initial)]
        Open {
            sum: u32,
            spare: u32,
        },
    }

    #[staterail::workflow(name = "tally")]
    impl Counter {
        #[on]
        fn end(_: Locked) -> Closed {
            Closed
        }
        /// No more.
        #[on(lock)]
        fn lock(_open: self::counter::Open) -> Locked {
            Locked
        }
        #[on]
        fn close(_: Open) -> Closed {
            Closed
        }
        #[on]
        fn add(state: &mut Open) {
            // One at a time.
            state.sum += 1;
        }
    }
}

#[tokio::test]
async fn comments_layout_and_modules_are_no_change_of_graph() {
    let store = tallies().await;
    let build = || Engine::builder(store.url()).register::<reformatted::Counter>(());
    assert!(check(build()).await.passes());
    build().open().await.unwrap();
}

#[tokio::test]
async fn a_run_is_listed_as_having_no_compatible_worker_until_one_comes() {
    let (store, services) = (fresh(), MockServices::default());
    let new = orders::second_release(store.url(), &services)
        .open()
        .await
        .unwrap();
    let reader = Engine::builder(store.url())
        .access(Access::ReadOnly)
        .open()
        .await
        .unwrap();
    let unserved = async || {
        let listed = reader.list(&Filter::default()).await.unwrap().into_iter();
        let listed: Vec<_> = listed
            .filter(|run| !run.served)
            .map(|run| run.id.to_string())
            .collect();
        let counted: u64 = reader
            .unserved()
            .await
            .unwrap()
            .iter()
            .map(|count| count.runs)
            .sum();
        assert_eq!(counted, listed.len() as u64);
        listed
    };
    for run in ["old", "ended"] {
        orders::place(&new, run, Plan::Follow).await;
    }
    new.terminate("ended", "not wanted", "ops").await.unwrap();
    orders::send(&new, "old", "approve", Null).await;
    assert_eq!(unserved().await, ["old"]);

    let old = orders::first_release(store.url(), &services).await;
    orders::took(&new, "old", "labelled").await;
    assert!(unserved().await.is_empty());
    old.shutdown().await.unwrap();
    assert!(!reader.show("old").await.unwrap().summary.served);
    assert!(orders::migrate(&new).await.is_complete());
    assert!(unserved().await.is_empty());
}
