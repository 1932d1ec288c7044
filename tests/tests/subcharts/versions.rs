//! Moving edges into a subchart, and changing a subchart, under live runs.

use std::time::Duration;

use staterail::engine::Migrate;
use staterail::testing::Kit;
use staterail::{Error, MigrateFrom, Workflow};

const DAY: Duration = Duration::from_hours(24);

mod inline {
    use serde::{Deserialize, Serialize};
    use staterail::{States, workflow};

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Leave {
        #[state(initial, nested)]
        Asking(Review),
        #[state(done)]
        Closed,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Review {
        #[state(initial)]
        Pending,
        #[state(done)]
        Decided,
    }
    pub use {leave::*, review::*};

    #[rustfmt::skip]
    #[workflow(name = "leave")]
    impl Leave {
        #[guard] fn is_signed(by: &String) -> bool { !by.is_empty() }
        #[on(guard = is_signed)] fn decide(_: Pending, _by: String) -> Decided { Decided }
        #[after("24h", max = 2)] fn remind(_: Pending) -> Pending { Pending }
        #[after("24h")] fn expire(_: Pending) -> Decided { Decided }
        #[on(done)] fn close(_: Asking) -> Closed { Closed }
    }
}

mod extracted {
    use serde::{Deserialize, Serialize};
    use staterail::{States, subchart, workflow};

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Leave {
        #[state(initial, nested)]
        Asking(Review),
        #[state(done)]
        Closed,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    #[states(subchart)]
    pub enum Review {
        #[state(initial)]
        Pending,
        #[state(done)]
        Decided,
    }
    pub use {leave::*, review::*};

    #[rustfmt::skip]
    #[subchart]
    impl Review {
        #[guard] fn is_signed(by: &String) -> bool { !by.is_empty() }
        #[on(guard = is_signed)] fn decide(_: Pending, _by: String) -> Decided { Decided }
        #[after("24h", max = 2)] fn remind(_: Pending) -> Pending { Pending }
        #[after("24h")] fn expire(_: Pending) -> Decided { Decided }
    }

    #[rustfmt::skip]
    #[workflow(name = "leave")]
    impl Leave {
        #[on(done)] fn close(_: Asking) -> Closed { Closed }
    }
}

/// The subchart renames a state and an action, and is nested a second time.
mod changed {
    use serde::{Deserialize, Serialize};
    use staterail::{States, subchart, workflow};

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Leave {
        #[state(initial, nested)]
        Asking(Review),
        #[state(nested)]
        Confirming(Review),
        #[state(done)]
        Closed,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    #[states(subchart)]
    pub enum Review {
        #[state(initial)]
        Waiting,
        #[state(done)]
        Decided,
    }
    pub use {leave::*, review::*};

    #[rustfmt::skip]
    #[subchart]
    impl Review {
        #[on] fn decide(_: Waiting) -> Decided { Decided }
        #[after("24h", max = 2)] fn nudge(_: Waiting) -> Waiting { Waiting }
        #[after("24h")] fn expire(_: Waiting) -> Decided { Decided }
    }

    #[rustfmt::skip]
    #[workflow(name = "leave", graph = 2, schema = 2)]
    impl Leave {
        #[on(done)] fn confirm(_: Asking) -> Confirming { Confirming }
        #[on(done)] fn close(_: Confirming) -> Closed { Closed }
    }
}

impl MigrateFrom<extracted::Leave> for changed::Leave {
    const RENAMED: &[(&str, &str)] = &[
        ("Asking.Pending", "Asking.Waiting"),
        ("remind", "asking_nudge"),
    ];

    fn migrate(state: extracted::Leave, context: ()) -> Result<(Self, ()), String> {
        let state = match state {
            extracted::Leave::Asking(extracted::Review::Pending) => {
                Self::Asking(changed::Review::Waiting)
            }
            extracted::Leave::Asking(extracted::Review::Decided) => {
                Self::Asking(changed::Review::Decided)
            }
            extracted::Leave::Closed => Self::Closed,
        };
        Ok((state, context))
    }
}

#[tokio::test]
async fn moving_edges_into_a_subchart_needs_no_new_version() -> Result<(), Error> {
    assert_eq!(
        inline::Leave::graph().json(),
        extracted::Leave::graph().json()
    );

    let mut kit = Kit::open(|engine| engine.register::<inline::Leave>(())).await?;
    kit.start::<inline::Leave>("l", (), inline::Pending).await?;
    kit.advance(DAY).await;
    kit.redeploy(|engine| engine.register::<extracted::Leave>(()))
        .await?;

    // One of the two reminders was used before the deploy.
    assert!(
        kit.finished::<extracted::Leave>("l")
            .await?
            .is::<extracted::Closed>()
    );
    assert_eq!(kit.elapsed(), 3 * DAY);
    Ok(())
}

#[tokio::test]
async fn migration_keeps_the_timer_and_the_count_of_a_changed_subchart() -> Result<(), Error> {
    let differences = extracted::Leave::graph().differences(&changed::Leave::graph());
    assert!(
        differences.contains(&"- state Asking.Pending (leaf, initial)".into()),
        "{differences:?}"
    );

    let mut kit = Kit::open(|engine| engine.register::<extracted::Leave>(())).await?;
    kit.start::<extracted::Leave>("l", (), extracted::Pending)
        .await?;
    kit.advance(DAY + DAY / 2).await;
    kit.redeploy(|engine| {
        engine
            .register::<changed::Leave>(())
            .migration::<extracted::Leave, changed::Leave>()
    })
    .await?;
    let migrated = kit.migrate(&Migrate::default(), |_, _| {}).await?;
    assert!(migrated.is_complete(), "{migrated}");

    kit.wait_for::<changed::Leave, changed::Confirming>("l")
        .await?;
    assert_eq!(kit.elapsed(), 3 * DAY);
    kit.finished::<changed::Leave>("l").await?;
    assert_eq!(kit.elapsed(), 6 * DAY);
    Ok(())
}
