//! Partitions in a subchart, and the cancellation of a child's effect.

use serde::{Deserialize, Serialize};
use staterail::engine::{Queue, Status};
use staterail::{Child, Engine, States, subchart, workflow};
use staterail_tests::store::paused;

use self::release::*;
use self::upload::*;
use crate::effects::fairness::{Batch, Customer, PageCount, batch::Rendering};
use crate::effects::job::sleep_ms;

#[derive(States, Clone, Serialize, Deserialize)]
#[states(subchart)]
pub enum Upload {
    #[state(initial)]
    Uploading { bucket: String },
    #[state(done)]
    Uploaded,
}

#[subchart]
#[rustfmt::skip]
impl Upload {
    fn list_parts(_state: &Uploading) -> [u8; 2] { [0, 1] }
    fn get_bucket(state: &Uploading) -> &str { &state.bucket }
    #[effect(harmless, each = list_parts, queue = "render", partition = get_bucket)]
    async fn put(_: &Uploading, _part: u8) { sleep_ms(1000).await }
    #[on(put.ok)] fn finish(_: Uploading) -> Uploaded { Uploaded }
    #[on(put.err)] fn give_up(_: Uploading) -> Uploaded { Uploaded }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Release {
    #[state(initial, nested)]
    Staging(Upload),
    #[state(nested)]
    Production(Upload),
    Documenting,
    #[state(done)]
    Released,
}

#[workflow(name = "release")]
#[rustfmt::skip]
impl Release {
    #[on(done)]
    fn promote(_: Staging) -> staterail::In<Production, Uploading> {
        staterail::In::new(Uploading { bucket: "production".into() })
    }
    #[on(done)] fn document(_: Production) -> Documenting { Documenting }
    #[child]
    fn render(_: &Documenting) -> Child<Batch> {
        Child::new(Customer { tenant: "docs".into(), priority: 0 }, Rendering { page_count: PageCount(100) })
    }
    #[on(render.ok)] fn finish(_: Documenting) -> Released { Released }
    #[on(render.err)] fn fail(_: Documenting) -> Released { Released }
    #[on] fn skip(_: Documenting) -> Released { Released }
}

#[tokio::test(start_paused = true)]
async fn subchart_has_its_own_partitions_and_an_abandoned_child_stops() {
    let builder = Engine::builder(paused().connect())
        .register::<Release>(())
        .register::<Batch>(Default::default());
    let engine = Box::pin(
        builder
            .queue(Queue::new("render").partition_concurrency(1))
            .open(),
    )
    .await
    .unwrap();
    let state = staterail::In::new(Uploading {
        bucket: "staging".into(),
    });
    engine.start::<Release>("release", (), state).await.unwrap();
    sleep_ms(500).await;
    for expected in ["staging", "production", "docs"] {
        let partitions = engine.describe_queue("render").await.unwrap().partitions;
        let running = partitions
            .iter()
            .map(|partition| (&partition.key[..], partition.depth.running_count));
        assert_eq!(running.collect::<Vec<_>>(), [(expected, 1)]);
        sleep_ms(2000).await;
    }

    let child_id = engine.show("release").await.unwrap().effects[0].children[0].clone();
    engine
        .send(staterail::any_visit("release"), ReleaseEvent::Skip)
        .await
        .unwrap();
    sleep_ms(1000).await;
    assert_eq!(
        engine.show(&child_id).await.unwrap().summary.status,
        Status::Terminated
    );
}
