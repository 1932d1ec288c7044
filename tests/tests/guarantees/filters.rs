//! A filter finds a nested state by its name, and refuses a name that does not exist.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::engine::Filter;
use staterail::{Engine, Error, States, any_visit, workflow};
use staterail_tests::on_both_stores;
use staterail_tests::store::TestStore;

use crate::guarantees::helpers::*;

on_both_stores!(filter_matches_a_path_or_its_suffix);

/// Has the states `Open.Review` and `Open.Triage`.
mod first {
    use self::{appeal::*, stage::*};
    use super::*;

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Appeal {
        #[state(initial, nested)]
        Open(Stage),
        #[state(done)]
        Closed,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Stage {
        #[state(initial)]
        Triage,
        Review,
    }

    #[workflow(name = "appeal")]
    impl Appeal {
        #[on]
        fn assign(_: Triage) -> Review {
            Review
        }

        #[on]
        fn close(_: Review) -> Closed {
            Closed
        }
    }
}

/// The next version has the top-level state `Triage`.
mod second {
    use self::appeal::*;
    use super::*;

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Appeal {
        #[state(initial)]
        Triage,
        #[state(done)]
        Closed,
    }

    #[workflow(name = "appeal", graph = 2)]
    impl Appeal {
        #[on]
        fn close(_: Triage) -> Closed {
            Closed
        }
    }
}

async fn list_run_ids(
    engine: &Engine,
    workflow: Option<&str>,
    state: Option<&str>,
) -> Result<Vec<String>, Error> {
    let filter = Filter {
        workflow: workflow.map(str::to_owned),
        state: state.map(str::to_owned),
        ..Filter::default()
    };
    let mut run_ids: Vec<_> = engine
        .list(&filter)
        .await?
        .iter()
        .map(|run| run.id.to_string())
        .collect();
    run_ids.sort();
    Ok(run_ids)
}

async fn filter_matches_a_path_or_its_suffix(store: TestStore) {
    let builder = Engine::builder(store.url()).register::<first::Appeal>(());
    let engine = builder.register::<second::Appeal>(()).open().await.unwrap();
    for run_id in ["nested review", "nested triage"] {
        engine
            .start::<first::Appeal>(run_id, (), first::stage::Triage)
            .await
            .unwrap();
    }
    expect_applied(
        engine
            .send(any_visit("nested review"), first::AppealEvent::Assign)
            .await,
    );
    engine
        .start::<second::Appeal>("top-level triage", (), second::appeal::Triage)
        .await
        .unwrap();
    crate::guarantees::workflows::start_payout(
        &crate::guarantees::workflows::open_client(store.url()).await,
        "payout",
        10,
    )
    .await;

    // An engine without definitions has only the stored graphs.
    for engine in [engine, Engine::builder(store.url()).open().await.unwrap()] {
        let cases: [(_, _, &[&str]); 7] = [
            (None, "Review", &["nested review", "payout"]),
            (Some("appeal"), "Review", &["nested review"]),
            (None, "Open.Review", &["nested review"]),
            (None, "Open", &["nested review", "nested triage"]),
            (None, "Triage", &["top-level triage"]),
            (None, "Open.Triage", &["nested triage"]),
            (None, "Closed", &[]),
        ];
        for (workflow, state, expected) in cases {
            let run_ids = list_run_ids(&engine, workflow, Some(state)).await.unwrap();
            assert_eq!(run_ids, expected, "{workflow:?}, {state}");
        }
        for (workflow, state, expected) in [
            (None, Some("Reveiw"), "state"),
            (None, Some("view"), "state"),
            (Some("payout"), Some("Triage"), "state"),
            (Some("apeal"), None, "workflow"),
            (Some("apeal"), Some("Review"), "workflow"),
        ] {
            assert_matches!(
                list_run_ids(&engine, workflow, state).await,
                Err(Error::UnknownName { what, known, .. }) if what == expected && !known.is_empty()
            );
        }
    }
}
