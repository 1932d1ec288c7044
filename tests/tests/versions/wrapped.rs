//! A migration that puts a state inside a new one.

use std::assert_matches;

use staterail::{Engine, Error, MigrateFrom};
use staterail_tests::services::*;
use staterail_tests::store;

macro_rules! drafts {
    ($module:ident, graph = $graph:literal, $phases:ident, $($enums:item)*) => {
        mod $module {
            use serde::{Deserialize, Serialize};
            use staterail::{States, workflow};

            $(#[derive(States, Clone, Serialize, Deserialize)] $enums)*
            pub use self::$phases::{Checking, Review};

            #[workflow(name = "draft", graph = $graph)]
            impl Draft {
                #[on] fn revise(_: Checking) -> Checking { Checking }
                #[on] fn pass(_: Checking) -> Review { Review }
                #[on] fn approve(_: Review) -> draft::Approved { draft::Approved }
            }
        }
    };
}

drafts! {
    flat, graph = 1, draft,
    pub enum Draft { #[state(initial, defer(approve))] Checking, Review, #[state(done)] Approved }
}
drafts! {
    nested, graph = 2, phase,
    pub enum Draft { #[state(initial, nested)] Open(Phase), #[state(done)] Approved }
    pub enum Phase { #[state(initial, defer(approve))] Checking, Review }
}

impl MigrateFrom<flat::Draft> for nested::Draft {
    const RENAMED: &[(&str, &str)] = &[("Checking", "Open.Checking")];

    fn migrate(_: flat::Draft, (): ()) -> Result<(Self, ()), String> {
        Ok((Self::Open(nested::Phase::Checking), ()))
    }
}

#[tokio::test]
async fn an_early_approval_still_goes_stale_with_the_inner_visit() {
    use nested::DraftEvent::{Approve, Pass, Revise};
    let store = store::fresh();
    let builder = Engine::builder(store.url())
        .register::<flat::Draft>(())
        .register::<nested::Draft>(());
    let engine = builder
        .migration::<flat::Draft, nested::Draft>()
        .open()
        .await
        .unwrap();
    let token = engine
        .start::<flat::Draft>("d", (), flat::Checking)
        .await
        .unwrap()
        .token();
    assert_eq!(super::orders::migrate(&engine).await.runs(), 1);

    let approval = expect_held(engine.send(&token, Approve).await.unwrap());
    let revised = expect_applied(engine.send(&token, Revise).await.unwrap());
    expect_applied(
        engine
            .send(staterail::any_visit(revised.token.run_id()), Pass)
            .await
            .unwrap(),
    );
    assert_matches!(approval.answer().await, Err(Error::RefusedLater { .. }));
}
