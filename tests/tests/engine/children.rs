//! Child runs.

use std::cell::Cell;

use serde::{Deserialize, Serialize};
use staterail::engine::{Filter, Location, Status};
use staterail::{Child, Engine, Failure, Partial, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Fail, Hang};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::{Fault, FaultyStore};
use tokio::time::sleep;

use crate::engine::workflows::order::{self, Order};
use crate::engine::workflows::support::{self, Support, Ticket};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Campaign {
    #[state(initial)]
    Planning,
    Buying,
    Answering {
        tickets: u32,
        counter: CloneCounter,
    },
    #[state(done)]
    Over {
        report: String,
    },
}
use self::campaign::*;

/// Counts its copies on each thread.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CloneCounter;

thread_local!(static CLONE_COUNT: Cell<u32> = const { Cell::new(0) });

impl Clone for CloneCounter {
    fn clone(&self) -> Self {
        CLONE_COUNT.set(CLONE_COUNT.get() + 1);
        Self
    }
}

#[workflow(name = "campaign")]
impl Campaign {
    #[on]
    fn buy(_: Planning) -> Buying {
        Buying
    }
    #[child]
    fn purchase(_: &Buying) -> Child<Order> {
        Child::new((), order::Reserving)
    }
    #[on(purchase.ok)]
    fn bought(_: Buying, order: Order) -> Over {
        Over {
            report: format!("{order:?}"),
        }
    }
    #[on(purchase.err)]
    fn not_bought(_: Buying, failure: Failure<Order>) -> Over {
        Over {
            report: format!("{failure:?}"),
        }
    }
    #[on(abort)]
    fn abort_buying(_: Buying) -> Planning {
        Planning
    }

    #[on]
    fn answer(_: Planning, tickets: u32) -> Answering {
        Answering {
            tickets,
            counter: CloneCounter,
        }
    }
    fn numbers(state: &Answering) -> Vec<u32> {
        (0..state.tickets).collect()
    }
    #[child(each = numbers)]
    fn ticket(_: &Answering, drafts: u32) -> Child<Support> {
        Child::new(
            Ticket {
                drafts,
                notes: Vec::new(),
            },
            support::Drafting,
        )
    }
    #[on(ticket.ok)]
    fn answered(_: Answering, ends: Vec<Support>) -> Over {
        Over {
            report: format!("{} sent", ends.len()),
        }
    }
    #[on(ticket.err)]
    fn unanswered(_: Answering, failure: Failure<Partial<Support, Support>>) -> Over {
        Over {
            report: failure.to_string(),
        }
    }
    #[on(abort)]
    fn abort_answering(_: Answering) -> Planning {
        Planning
    }
}

async fn open(store: impl Into<Location>, services: &MockServices) -> Engine {
    let builder = Engine::builder(store).register::<Campaign>(());
    builder
        .register::<Order>(services.clone())
        .register::<Support>(services.clone())
        .open()
        .await
        .unwrap()
}

/// Starts the parent on its way, and gives the IDs of its first children.
async fn start(engine: &Engine, event: CampaignEvent) -> Vec<String> {
    let run = engine.start::<Campaign>("c", (), Planning).await.unwrap();
    expect_applied(engine.send(run.token(), event).await.unwrap());
    engine.show("c").await.unwrap().effects.remove(0).children
}

async fn report(engine: &Engine) -> String {
    let end = with_timeout(engine.finished::<Campaign>("c"))
        .await
        .unwrap();
    load_taken_edges(engine, "c").await;
    end.get::<Over>().unwrap().report
}

#[tokio::test]
async fn a_childs_last_state_is_its_parents_outcome_across_a_restart() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    let child = start(&engine, CampaignEvent::Buy).await.remove(0);
    let token = with_timeout(engine.wait_for::<Order, order::Confirming>(&child))
        .await
        .unwrap()
        .token();
    assert_eq!(
        engine.show(&child).await.unwrap().summary.parent.as_deref(),
        Some("c")
    );
    drop(engine);

    let engine = open(store.url(), &services).await;
    engine
        .send(token, order::OrderEvent::Paid { reference: 1 })
        .await
        .unwrap();
    assert_eq!(report(&engine).await, "Shipped");
}

#[tokio::test]
async fn a_child_that_fails_or_is_terminated_takes_the_err_edge() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("reserve", [Fail(MockError::Denied)]);
    let engine = open(store.url(), &services).await;
    engine
        .start::<Campaign>("c", (), Planning)
        .await
        .unwrap()
        .buy()
        .await
        .unwrap();
    assert_eq!(report(&engine).await, "Error(Cancelled)");

    let store = store::fresh();
    let engine = open(store.url(), &services).await;
    let child = start(&engine, CampaignEvent::Buy).await.remove(0);
    engine.terminate(&child, "a mistake", "ops").await.unwrap();
    assert_eq!(report(&engine).await, "Operator(\"a mistake\")");
}

#[tokio::test]
async fn a_child_with_a_cancel_event_is_sent_it_and_compensates() {
    let (store, services) = (store::fresh(), MockServices::default());
    services.script("charge", [succeed_on_release()]);
    let engine = open(store.url(), &services).await;
    let child = start(&engine, CampaignEvent::Buy).await.remove(0);
    services.wait_for_calls("charge", 1).await;
    expect_applied(
        engine
            .send(any_visit("c"), CampaignEvent::Abort)
            .await
            .unwrap(),
    );

    services.release("charge");
    assert_eq!(order::end(&engine, &child).await, Order::Cancelled);
    assert_eq!(services.order(), ["reserve", "charge", "refund", "release"]);
    assert_eq!(
        load_taken_edges(&engine, "c").await,
        ["buy", "abort_buying"]
    );
}

#[tokio::test(start_paused = true)]
async fn cancelling_from_another_process_stops_every_child() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("write", vec![Hang; 3]);
    let engine = open(shared.connect(), &services).await;
    let children = start(&engine, CampaignEvent::Answer { tickets: 3 }).await;
    services.wait_for_calls("write", 3).await;

    let client = Engine::builder(shared.connect())
        .register_remote::<Campaign>()
        .open()
        .await
        .unwrap();
    expect_applied(
        client
            .send(any_visit("c"), CampaignEvent::Abort)
            .await
            .unwrap(),
    );
    sleep(secs(1)).await;
    for child in children {
        assert_eq!(
            engine.show(&child).await.unwrap().summary.status,
            Status::Terminated
        );
    }
    sleep(secs(100)).await;
    assert_eq!(services.order().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn many_children_join_once_each_through_lost_answers_and_a_crash() {
    let (shared, services) = (store::paused(), MockServices::default());
    let store = FaultyStore::new(shared.connect());
    store.script([
        Fault::None,
        Fault::LoseResponse,
        Fault::None,
        Fault::LoseResponse,
    ]);
    let engine = open(store.store(), &services).await;
    start(&engine, CampaignEvent::Answer { tickets: 300 }).await;
    sleep(secs(5)).await;
    let filter = Filter {
        state: Some("Review".into()),
        limit: 1000,
        ..Filter::default()
    };
    let children = engine.list(&filter).await.unwrap();
    assert_eq!(children.len(), 300);
    for child in &children[..200] {
        engine
            .send(any_visit(&child.id), support::approve("ada"))
            .await
            .unwrap();
    }
    sleep(secs(1)).await;
    drop((engine, store));

    assert_eq!(
        report(&open(shared.connect(), &services).await).await,
        "100 of 300 items failed"
    );
    assert_eq!(
        (services.calls("write").len(), services.calls("send").len()),
        (300, 200)
    );
}

#[tokio::test(start_paused = true)]
async fn a_parent_of_many_children_is_only_a_row_while_it_waits() {
    let (shared, services) = (store::paused(), MockServices::default());
    let engine = open(shared.connect(), &services).await;
    let children = start(&engine, CampaignEvent::Answer { tickets: 100 }).await;
    let observer = shared.connect();
    for some in children.chunks(50) {
        sleep(secs(3)).await;
        let parent = observer
            .load_run(&"c".into())
            .await
            .unwrap()
            .unwrap()
            .metadata;
        assert_eq!((parent.owner, parent.due_at), (None, None));
        for child in some {
            let approve = support::SupportEvent::Approve { by: "ada".into() };
            expect_applied(engine.send(any_visit(child), approve).await.unwrap());
        }
    }
    assert_eq!(report(&engine).await, "100 sent");
}

#[tokio::test(start_paused = true)]
async fn fan_out_does_not_copy_its_state_for_each_child() {
    let engine = open(store::paused().connect(), &MockServices::default()).await;
    let initial_count = CLONE_COUNT.get();
    start(&engine, CampaignEvent::Answer { tickets: 30 }).await;
    let clone_count = CLONE_COUNT.get() - initial_count;
    assert!(clone_count < 10, "{clone_count} copies for 30 children");
}
