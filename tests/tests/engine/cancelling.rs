//! Walking away from work that is under way, and undoing what was done.

use serde::{Deserialize, Serialize};
use staterail::engine::{AttemptEnd, Happened, Location, Status};
use staterail::{Child, Engine, Io, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::{Fail, Hang, Take};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::engine::workflows::support::{self, Support, Ticket};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trip {
    #[state(initial)]
    Flight,
    Hotel,
    Car,
    ReturningCar,
    LeavingHotel,
    DroppingFlight,
    #[state(done)]
    Booked,
    #[state(failed)]
    Off,
    #[state(failed)]
    Stranded,
}
use self::trip::*;

// `Stranded` gives up on an undo.
#[workflow(name = "trip", services = MockServices, allow(sagas))]
impl Trip {
    #[effect(undo = DroppingFlight)]
    async fn fly(_: &Flight, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "fly").await
    }
    #[on(fly.err)]
    fn fly_failed(_: Flight) -> Off {
        Off
    }
    #[on(fly.ok)]
    fn flown(_: Flight) -> Hotel {
        Hotel
    }
    #[effect(undo = LeavingHotel)]
    async fn stay(_: &Hotel, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "stay").await
    }
    #[on(stay.err)]
    fn stay_failed(_: Hotel) -> DroppingFlight {
        DroppingFlight
    }
    #[on(stay.ok)]
    fn stayed(_: Hotel) -> Car {
        Car
    }
    #[effect(undo = ReturningCar, timeout = "10s")]
    async fn rent(_: &Car, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "rent").await
    }
    #[on(rent.err)]
    fn rent_failed(_: Car) -> LeavingHotel {
        LeavingHotel
    }
    #[on(rent.ok)]
    fn rented(_: Car) -> Booked {
        Booked
    }
    #[on(rent.unknown)]
    fn perhaps_rented(_: &mut Car) {}
    #[on]
    fn cancel(_: Car) -> ReturningCar {
        ReturningCar
    }

    #[effect(retry(attempts = 2, backoff = "1s"))]
    async fn unrent(_: &ReturningCar, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "unrent").await
    }
    #[on(unrent.err)]
    fn unrent_failed(_: ReturningCar) -> Stranded {
        Stranded
    }
    #[on(unrent.ok)]
    fn unrented(_: ReturningCar) -> LeavingHotel {
        LeavingHotel
    }
    #[effect(retry(attempts = 2, backoff = "1s"))]
    async fn unstay(_: &LeavingHotel, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "unstay").await
    }
    #[on(unstay.err)]
    fn unstay_failed(_: LeavingHotel) -> Stranded {
        Stranded
    }
    #[on(unstay.ok)]
    fn unstayed(_: LeavingHotel) -> DroppingFlight {
        DroppingFlight
    }
    #[effect(retry(attempts = 2, backoff = "1s"))]
    async fn unfly(_: &DroppingFlight, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "unfly").await
    }
    #[on(unfly.err)]
    fn unfly_failed(_: DroppingFlight) -> Stranded {
        Stranded
    }
    #[on(unfly.ok)]
    fn unflown(_: DroppingFlight) -> Off {
        Off
    }
}

async fn open(store: impl Into<Location>, services: &MockServices) -> Engine {
    let builder = Engine::builder(store)
        .register::<Trip>(services.clone())
        .register::<Study>(services.clone())
        .register::<Party>(services.clone())
        .register::<Support>(services.clone());
    builder.open().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn undoing_goes_in_reverse_from_the_step_in_doubt_and_on_after_a_crash() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("rent", [Hang]);
    services.script("unfly", [Hang]);
    let engine = open(shared.connect(), &services).await;
    engine.start::<Trip>("t", (), Flight).await.unwrap();
    services.wait_for_calls("rent", 1).await;
    expect_held(
        engine
            .send(any_visit("t"), TripEvent::Cancel)
            .await
            .unwrap(),
    );
    services.wait_for_calls("unfly", 1).await;
    drop(engine);

    let engine = open(shared.connect(), &services).await;
    assert!(
        with_timeout(engine.finished::<Trip>("t"))
            .await
            .unwrap()
            .is::<Off>()
    );
    assert_eq!(
        services.order(),
        ["fly", "stay", "rent", "unrent", "unstay", "unfly", "unfly"]
    );
    for (done, undone) in [("fly", "unfly"), ("stay", "unstay"), ("rent", "unrent")] {
        assert_eq!(
            services.calls(undone)[0].undoes,
            [&*services.calls(done)[0].key]
        );
    }
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Study {
    #[state(initial, parallel)]
    Working(Reading, Asking),
    #[state(done)]
    Stopped,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Reading {
    #[state(initial)]
    Searching,
    Citing,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Asking {
    #[state(initial)]
    Delegating,
}
use self::{asking::*, reading::*, study::*};

#[workflow(name = "study", services = MockServices)]
impl Study {
    #[effect(harmless, timeout = "1h")]
    async fn search(_: &Searching, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "search").await
    }
    #[on(search.ok)]
    fn found(_: Searching) -> Citing {
        Citing
    }
    #[effect]
    async fn cite(_: &Citing, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "cite").await
    }
    #[on(cite.ok)]
    fn cited(_: &mut Citing) {}
    #[child]
    fn delegate(_: &Delegating) -> Child<Support> {
        Child::new(Ticket::default(), support::Drafting)
    }
    #[on(delegate.ok)]
    fn answered(_: &mut Delegating) {}
    #[on(err)]
    fn give_up(_: Working) -> Stopped {
        Stopped
    }
    #[on]
    fn stop(_: Working) -> Stopped {
        Stopped
    }
}

#[tokio::test(start_paused = true)]
async fn cancelling_from_another_process_stops_a_nested_effect_and_a_child_and_leaves_no_task() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("search", [Take(secs(20))]);
    services.script("write", [Take(secs(20))]);
    let engine = open(shared.connect(), &services).await;
    engine.start::<Study>("s", (), Working).await.unwrap();
    services.wait_for_calls("write", 1).await;
    let child = engine
        .show("s")
        .await
        .unwrap()
        .effects
        .remove(1)
        .children
        .remove(0);

    let client = Engine::builder(shared.connect()).register_remote::<Study>();
    let (client, cancelled) = (client.open().await.unwrap(), tokio::time::Instant::now());
    expect_applied(client.send(any_visit("s"), StudyEvent::Stop).await.unwrap());
    services.wait_until_idle().await;
    assert!(cancelled.elapsed() < secs(10), "they ran to their end");
    sleep(secs(100)).await;
    assert_eq!(services.order(), ["search", "write"]);
    assert_eq!(
        engine.show(&child).await.unwrap().summary.status,
        Status::Terminated
    );

    drop((engine, client));
    sleep(secs(1)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Party {
    #[state(initial, parallel)]
    Arranging(Venue, Food),
    Unordering,
    #[state(done)]
    Over,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Venue {
    #[state(initial)]
    Looking,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Food {
    #[state(initial)]
    Ordering,
}
use self::{food::*, party::*, venue::*};

#[workflow(name = "party", services = MockServices)]
impl Party {
    #[effect]
    async fn look(_: &Looking, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "look").await
    }
    #[on(look.ok)]
    fn found(_: &mut Looking) {}
    #[on(look.err)]
    fn nowhere(_: Looking) -> Unordering {
        Unordering
    }
    #[effect(undo = Unordering, timeout = "10s")]
    async fn order(_: &Ordering, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "order").await
    }
    #[on(order.err)]
    fn order_failed(_: Ordering) -> Over {
        Over
    }
    #[on(order.ok)]
    fn ordered(_: Ordering) -> Over {
        Over
    }
    #[on(order.unknown)]
    fn perhaps_ordered(_: Ordering) -> Unordering {
        Unordering
    }
    #[effect]
    async fn unorder(_: &Unordering, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "unorder").await
    }
    #[on(unorder.err)]
    fn unorder_failed(_: Unordering) -> Over {
        Over
    }
    #[on(unorder.ok)]
    fn unordered(_: Unordering) -> Over {
        Over
    }
}

#[tokio::test(start_paused = true)]
async fn a_doubt_that_another_regions_exit_overtakes_is_still_shown_and_undone() {
    let services = MockServices::default();
    services.script("look", [Fail(MockError::Denied)]);
    services.script("order", [Hang]);
    let engine = open(store::paused().connect(), &services).await;
    engine.start::<Party>("p", (), Arranging).await.unwrap();
    with_timeout(engine.finished::<Party>("p")).await.unwrap();

    assert_eq!(
        load_taken_edges(&engine, "p").await,
        ["nowhere", "unordered"]
    );
    let ordered = &services.calls("order")[0].key;
    assert_eq!(services.calls("unorder")[0].undoes, [&**ordered]);
    let is_shown = |what: &Happened| matches!(what, Happened::Attempt { end: AttemptEnd::Abandoned, key, .. } if key == ordered);
    assert!(load_history(&engine, "p").await.iter().any(is_shown));
}
