//! One bad run is a finding of `check` and `migrate`, and does not abort them.

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::{Check, Findings, Migrate};
use staterail::{Engine, MigrateFrom, States, Stored, workflow};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

on_both_stores!(bad_runs_are_findings_of_check_and_migrate);

macro_rules! define_build {
    ($module:ident, graph = $graph:tt, event = $event:ident) => {
        mod $module {
            use self::license::*;
            use super::*;

            #[derive(States, Clone, Serialize, Deserialize)]
            pub enum License {
                #[state(initial)]
                Active,
                #[state(done)]
                Expired,
            }

            #[workflow(name = "license", context = u32, graph = $graph)]
            impl License {
                #[on]
                fn $event(_: Active) -> Expired {
                    Expired
                }
            }
        }
    };
}

define_build!(first, graph = 1, event = expire);
define_build!(first_with_other_graph, graph = 1, event = revoke);
define_build!(second, graph = 2, event = expire);

/// The context is a number of seats. The migration panics if it is zero.
impl MigrateFrom<first::License> for second::License {
    fn migrate(_: first::License, seat_count: u32) -> Result<(Self, u32), String> {
        Ok((Self::Active, 100 / seat_count))
    }
}

async fn open_client<W: Stored>(store: &TestStore) -> Engine {
    Engine::builder(store.url())
        .register_remote::<W>()
        .open()
        .await
        .unwrap()
}

fn list_run_ids(findings: &Findings) -> Vec<&str> {
    let mut run_ids: Vec<_> = findings
        .listed
        .iter()
        .map(|finding| &*finding.run)
        .collect();
    run_ids.sort_unstable();
    run_ids
}

async fn bad_runs_are_findings_of_check_and_migrate(store: TestStore) {
    // Both open while there is no run, so neither is refused for its graph.
    let other_client = open_client::<first_with_other_graph::License>(&store).await;
    let client = open_client::<first::License>(&store).await;
    for (engine, run_id, seat_count) in [
        (&client, "oldest", 1),
        (&client, "panics", 0),
        (&other_client, "other graph", 1),
        (&client, "newest", 1),
    ] {
        engine
            .start_json("license", run_id, &json!(seat_count), &json!(null))
            .await
            .unwrap();
    }
    let configure = || {
        let builder = Engine::builder(store.url()).register::<second::License>(());
        builder.migration::<first::License, second::License>()
    };

    let checked = configure()
        .check(&Check::default(), |_, _| {})
        .await
        .unwrap();
    assert_eq!(checked.runs, 4);
    assert_eq!(
        list_run_ids(&checked.findings),
        ["other graph", "panics"],
        "{checked}"
    );

    let engine = configure().open().await.unwrap();
    for dry_run in [true, false] {
        let options = Migrate {
            dry_run,
            ..Migrate::default()
        };
        let migrated = engine.migrate(&options, |_, _| {}).await.unwrap();
        assert_eq!(migrated.runs(), 2, "{migrated}");
        assert_eq!(list_run_ids(&migrated.findings), ["other graph", "panics"]);
    }
    for (run_id, graph) in [
        ("oldest", 2),
        ("panics", 1),
        ("other graph", 1),
        ("newest", 2),
    ] {
        assert_eq!(
            engine.show(run_id).await.unwrap().summary.version.graph,
            graph,
            "{run_id}"
        );
    }
}
