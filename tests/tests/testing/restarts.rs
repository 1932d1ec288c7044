use std::assert_matches;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use staterail::engine::Workflows;
use staterail::testing::{Kit, assert_replays};
use staterail::{Error, States, workflow};

use crate::testing::Test;
use crate::testing::flows::*;

#[tokio::test]
async fn a_restart_loses_the_attempt_and_keeps_handles_and_deadlines() -> Test {
    let kit = kit().await;
    kit.stub(SupportOutcome::Write).hang().ok(50);
    let run = kit.start::<Support>("a", (), Drafting).await?;
    kit.restart().await;
    let run = run.wait_for::<Review>().await?;
    let entered = kit.elapsed();
    assert!(entered.as_secs() < 30, "the attempt was not lost");
    kit.advance(HOUR).await;
    kit.restart().await;
    run.finished().await?;
    assert_eq!(kit.elapsed(), entered + 24 * HOUR);
    Ok(())
}

#[tokio::test]
async fn restarting_everywhere_finds_both_sides_of_an_effect() -> Test {
    let mut seen = BTreeSet::new();
    let points = Kit::restart_everywhere(setup, async |kit| {
        let run = kit.start::<Support>("a", (), Drafting).await?;
        let run = run.wait_for::<Review>().await?.approve().await?;
        let end = match run.finished().await {
            Err(Error::Parked { .. }) => "in doubt",
            end => end?.states()[0],
        };
        let calls = [
            kit.calls(SupportOutcome::Write),
            kit.calls(SupportOutcome::Send),
        ];
        seen.insert((end, calls.map(|calls| calls.len())));
        Ok(())
    })
    .await?;
    assert!(points >= 6, "{points}");
    let expected = [
        ("Sent", [1, 1]),
        ("Sent", [2, 1]),
        ("in doubt", [1, 0]),
        ("in doubt", [1, 1]),
    ];
    assert_eq!(seen, expected.into());
    Ok(())
}

mod edited {
    use super::{Deserialize, Serialize, States, workflow};

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Support {
        #[state(initial)]
        Drafting,
        #[state(done)]
        Review,
    }

    #[workflow(name = "support")]
    impl Support {
        #[on]
        fn write(_: support::Drafting) -> support::Review {
            support::Review
        }
    }
}

#[tokio::test]
async fn a_redeploy_keeps_runs_and_refuses_a_changed_graph() -> Test {
    let mut kit = kit().await;
    kit.stub(SupportOutcome::Write).hang().ok(50);
    let run = kit.start::<Support>("a", (), Drafting).await?;
    let changed = kit
        .redeploy(|engine| engine.register::<edited::Support>(()))
        .await;
    assert_matches!(changed, Err(Error::GraphChanged { .. }));
    kit.redeploy(setup).await?;
    assert_matches!(run.finished().await, Err(Error::Closed));
    kit.wait_for::<Support, Review>("a").await?;
    assert!(kit.elapsed().as_secs() < 30);
    Ok(())
}

#[tokio::test]
async fn exported_histories_replay_or_are_named() -> Test {
    let directory = tempfile::tempdir().unwrap();
    let failure = |workflows: Workflows| {
        let panic = catch_unwind(AssertUnwindSafe(|| assert_replays(&workflows, &directory)));
        panic.err().map(|text| *text.downcast::<String>().unwrap())
    };
    let today = || Workflows::new().register::<Support>();
    fs::write(directory.path().join(".gitkeep"), "").unwrap();
    assert!(failure(today()).unwrap().ends_with("holds no history"));

    let kit = kit().await;
    kit.start::<Support>("a", (), Drafting)
        .await?
        .finished()
        .await?;
    let file = File::create(directory.path().join("late.jsonl")).unwrap();
    kit.export("a", file, |_, _| {}).await?;
    assert_eq!(failure(today()), None);
    let message = failure(Workflows::new().register::<edited::Support>()).unwrap();
    assert!(message.contains("late.jsonl: step "), "{message}");
    Ok(())
}
