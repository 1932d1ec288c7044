//! Loops end: by their bound across a restart, or at the step cap.

use serde::{Deserialize, Serialize};
use staterail::engine::Location;
use staterail::{Engine, Error, Io, Reason, States, any_visit, workflow};
use staterail_tests::services::*;
use staterail_tests::store;

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Essay {
    #[state(initial)]
    Drafting,
    Review {
        draft: u32,
    },
    Polishing,
    Checking,
    #[state(done)]
    Exhausted {
        draft: u32,
    },
}
use self::essay::*;

#[workflow(name = "essay", services = MockServices)]
impl Essay {
    #[effect(harmless)]
    async fn write(_: &Drafting, io: Io<MockServices>) -> u32 {
        MockServices::call(&io, "write").await.unwrap();
        io.calls("write").len() as u32
    }
    #[on(write.err)]
    fn write_failed(_: Drafting) -> Exhausted {
        Exhausted { draft: 0 }
    }
    #[on(write.ok)]
    fn written(_: Drafting, draft: u32) -> Review {
        Review { draft }
    }
    #[on(revise, max = 2)]
    fn again(_: Review) -> Drafting {
        Drafting
    }
    #[on(revise)]
    fn exhausted(review: Review) -> Exhausted {
        Exhausted {
            draft: review.draft,
        }
    }

    #[on]
    fn polish(_: Review) -> Polishing {
        Polishing
    }
    #[auto]
    fn check(_: Polishing) -> Checking {
        Checking
    }
    #[guard]
    fn imperfect() -> bool {
        true
    }
    #[auto(bounded_by = imperfect)]
    fn polish_more(_: Checking) -> Polishing {
        Polishing
    }
    #[auto]
    fn perfect(_: Checking) -> Exhausted {
        Exhausted { draft: 0 }
    }
}

async fn in_review(
    store: impl Into<Location>,
    services: &MockServices,
) -> (Engine, EssayRun<Review>) {
    let builder = Engine::builder(store).register::<Essay>(services.clone());
    let engine = builder.open().await.unwrap();
    engine.start::<Essay>("e", (), Drafting).await.unwrap();
    let run = with_timeout(engine.wait_for::<Essay, Review>("e"))
        .await
        .unwrap();
    (engine, run)
}

#[tokio::test]
async fn a_loop_of_three_visits_keeps_its_count_and_its_last_draft_across_restarts() {
    let (store, services) = (store::fresh(), MockServices::default());
    for draft in 1..=3 {
        let (engine, run) = in_review(store.url(), &services).await;
        assert_eq!(run.state().draft, draft);
        expect_applied(engine.send(run.token(), EssayEvent::Revise).await.unwrap());
        if draft < 3 {
            with_timeout(engine.wait_for::<Essay, Review>("e"))
                .await
                .unwrap();
        } else {
            let end = engine.snapshot::<Essay>("e").await.unwrap();
            assert_eq!(end.state(), &Essay::Exhausted { draft: 3 });
        }
    }
    assert_eq!(services.order(), ["write"; 3]);
}

#[tokio::test]
async fn a_guarded_cycle_that_stays_true_is_named_and_commits_nothing() {
    let store = store::fresh();
    let (engine, _run) = in_review(store.url(), &MockServices::default()).await;
    let before = engine.show("e").await.unwrap();

    let Err(Error::Refused(refused)) = engine.send(any_visit("e"), EssayEvent::Polish).await else {
        panic!("it came to rest");
    };
    let Reason::Spinning { cycle } = refused.reason() else {
        panic!("{refused}");
    };
    assert!(cycle.len() == 2 && cycle.contains(&"check") && cycle.contains(&"polish_more"));
    assert_eq!(engine.show("e").await.unwrap(), before);
}
