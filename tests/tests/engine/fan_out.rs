//! Effects that run once for each item.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::{Builder, Location, Resolution};
use staterail::{Engine, Failure, Io, Partial, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Fail, Hang, Succeed, Take};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::FaultyStore;

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mailing {
    #[state(initial)]
    Posting { to: Vec<u32> },
    #[state(done)]
    Posted { receipts: Vec<u32> },
    #[state(failed)]
    Bounced { delivered: Vec<bool> },
}
use self::mailing::*;

#[workflow(name = "mailing", services = MockServices)]
impl Mailing {
    fn recipients(state: &Posting) -> Vec<u32> {
        state.to.clone()
    }
    #[effect(each = recipients, timeout = "10s")]
    async fn post(posting: &Posting, to: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        assert!(
            posting.to.contains(&to),
            "it sees the state as of its start"
        );
        MockServices::call(&io, "post").await.map(|_| to * 10)
    }
    #[on(post.ok)]
    fn posted(_: Posting, receipts: Vec<u32>) -> Posted {
        Posted { receipts }
    }
    #[on(post.err)]
    fn bounced(_: Posting, failure: Failure<Partial<u32, MockError>>) -> Bounced {
        Bounced {
            delivered: failure
                .error()
                .iter()
                .flat_map(|partial| &partial.results)
                .map(Result::is_ok)
                .collect(),
        }
    }
    #[on]
    fn forget(posting: &mut Posting) {
        posting.to.clear();
    }
    #[on]
    fn stop(_: Posting) -> Bounced {
        Bounced {
            delivered: Vec::new(),
        }
    }
}

fn worker(store: impl Into<Location>, services: &MockServices) -> Builder {
    Engine::builder(store)
        .register::<Mailing>(services.clone())
        .fan_out(4)
}

async fn start(builder: Builder, items: u32) -> Engine {
    let engine = builder.open().await.unwrap();
    engine
        .start::<Mailing>(
            "m",
            (),
            Posting {
                to: (0..items).collect(),
            },
        )
        .await
        .unwrap();
    engine
}

async fn end(engine: &Engine) -> Mailing {
    let end = with_timeout(engine.finished::<Mailing>("m"))
        .await
        .unwrap()
        .state()
        .clone();
    load_taken_edges(engine, "m").await;
    end
}

fn receipts(items: u32) -> Mailing {
    Mailing::Posted {
        receipts: (0..items).map(|to| to * 10).collect(),
    }
}

#[tokio::test]
async fn each_item_runs_once_under_its_own_key_and_results_keep_their_order() {
    for items in [0, 1, 400] {
        let (store, services) = (store::fresh(), MockServices::default());
        let engine = start(worker(store.url(), &services).fan_out(64), items).await;
        assert_eq!(end(&engine).await, receipts(items));
        let keys: BTreeSet<_> = services
            .calls("post")
            .into_iter()
            .map(|call| call.key)
            .collect();
        assert_eq!(
            (keys.len(), services.order().len()),
            (items as usize, items as usize)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_item_fails_the_whole_with_every_result() {
    let services = MockServices::default();
    services.script(
        "post",
        [
            Take(secs(2)),
            Fail(MockError::Denied),
            Take(secs(1)),
            Take(secs(1)),
            Take(secs(1)),
        ],
    );
    let engine = start(worker(store::paused().connect(), &services), 6).await;
    assert_eq!(
        end(&engine).await,
        Mailing::Bounced {
            delivered: vec![true, false, true, true, true, true]
        }
    );
    assert_eq!(services.peak_concurrency(), 4);
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_only_the_items_in_flight_are_in_doubt() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("post", [Succeed, Succeed, Succeed, Hang, Hang]);
    let engine = start(worker(shared.connect(), &services).fan_out(2), 600).await;
    services.wait_for_calls("post", 5).await;
    expect_applied(
        engine
            .send(any_visit("m"), MailingEvent::Forget)
            .await
            .unwrap(),
    );
    let stop = expect_held(
        engine
            .send(any_visit("m"), MailingEvent::Stop)
            .await
            .unwrap(),
    );
    drop((engine, stop));

    let engine = worker(shared.connect(), &services).open().await.unwrap();
    wait_until_parked(&engine, "m").await;
    let effect = engine.show("m").await.unwrap().effects.remove(0);
    assert_eq!(
        (effect.items, effect.settled, effect.attempts.len()),
        (600, 598, 2)
    );
    for attempt in effect.attempts {
        let receipt = json!(attempt.item.unwrap() * 10);
        engine
            .resolve("m", &attempt.key, Resolution::Succeeded(receipt), "ops")
            .await
            .unwrap();
    }
    assert_eq!(end(&engine).await, receipts(600));
    assert_eq!(services.order().len(), 600);
}

#[tokio::test(start_paused = true)]
async fn an_item_of_a_large_fan_out_writes_no_more_than_one_of_a_small() {
    let mut per_item = Vec::new();
    for items in [10, 3000] {
        let store = FaultyStore::new(store::paused().connect());
        end(&start(worker(store.store(), &MockServices::default()), items).await).await;
        per_item.push(store.bytes.load(SeqCst) / items as usize);
    }
    assert!(per_item[1] <= per_item[0], "{per_item:?}");
}
