//! Which keys a compensation gets, and what may not skip one.

use std::assert_matches;
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use staterail::engine::{Fork, Park, Status};
use staterail::{Child, Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::Fail;
use staterail_tests::services::*;
use staterail_tests::store::{self, FaultyStore};
use tokio::time::sleep;

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Tab {
    #[state(initial)]
    Open,
    Charging,
    Splitting,
    Refunding,
    #[state(done)]
    Closed,
}
use self::tab::*;

#[workflow(name = "tab", services = MockServices)]
impl Tab {
    #[on]
    fn buy(_: Open) -> Charging {
        Charging
    }
    #[effect(undo = Refunding)]
    async fn charge(_: &Charging, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "charge").await
    }
    #[on(charge.ok)]
    fn charged(_: Charging) -> Open {
        Open
    }
    #[on(charge.err)]
    fn declined(_: Charging) -> Open {
        Open
    }

    #[on]
    fn split(_: Open) -> Splitting {
        Splitting
    }
    fn guests(_: &Splitting) -> Vec<u32> {
        vec![1, 2]
    }
    #[effect(each = guests, undo = Refunding)]
    async fn share(_: &Splitting, _guest: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "charge").await
    }
    #[on(share.ok)]
    fn shared(_: Splitting) -> Open {
        Open
    }
    #[on(share.err)]
    fn not_shared(_: Splitting) -> Open {
        Open
    }

    #[on(settles = charge)]
    fn enjoy(_: Open) -> Open {
        Open
    }
    #[on]
    fn complain(_: Open) -> Refunding {
        Refunding
    }
    #[effect]
    async fn refund(_: &Refunding, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "refund").await
    }
    #[on(refund.ok)]
    fn refunded(_: Refunding) -> Open {
        Open
    }
    #[on(refund.err)]
    fn not_refunded(_: Refunding) -> Open {
        Open
    }
    #[on]
    fn close(_: Open) -> Closed {
        Closed
    }
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Party {
    #[state(initial)]
    Dining,
    #[state(done)]
    Gone,
}
use self::party::*;

#[workflow(name = "party")]
impl Party {
    #[child]
    fn dine(_: &Dining) -> Child<Tab> {
        Child::new((), Open)
    }
    #[on(dine.ok)]
    fn paid(_: Dining) -> Gone {
        Gone
    }
    #[on(dine.err)]
    fn unpaid(_: Dining) -> Gone {
        Gone
    }
    #[on]
    fn leave(_: Dining) -> Gone {
        Gone
    }
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Tour {
    #[state(initial)]
    Booking,
    Unbooking,
    #[state(done)]
    Off,
}

#[workflow(name = "tour", context = u32, services = MockServices)]
impl Tour {
    fn seats(_: &tour::Booking) -> Vec<u32> {
        vec![0; 3]
    }
    #[effect(each = seats, undo = tour::Unbooking)]
    async fn book(_: &tour::Booking, _seat: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "book").await
    }
    #[on(book.ok)]
    fn booked(_: tour::Booking) -> tour::Unbooking {
        tour::Unbooking
    }
    #[on(book.err)]
    fn unbooked(_: tour::Booking) -> tour::Unbooking {
        tour::Unbooking
    }

    fn returns(_: &tour::Unbooking, ctx: &u32) -> Vec<u32> {
        (0..*ctx).collect()
    }
    #[effect(each = returns)]
    async fn free(_: &tour::Unbooking, _seat: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "free").await
    }
    #[on(free.ok)]
    fn freed(_: tour::Unbooking) -> tour::Off {
        tour::Off
    }
    #[on(free.err)]
    fn not_freed(_: tour::Unbooking) -> tour::Off {
        tour::Off
    }
}

use TabEvent::{Buy, Close, Complain, Enjoy, Split};

async fn open(services: &MockServices) -> Engine {
    let builder = Engine::builder(store::paused().connect()).register::<Party>(());
    builder
        .register::<Tab>(services.clone())
        .open()
        .await
        .unwrap()
}

/// Sends each event once the effect of the one before has ended.
async fn play(engine: &Engine, run: &str, events: &[TabEvent]) {
    for event in events {
        expect_applied(engine.send(any_visit(run), event.clone()).await.unwrap());
        sleep(secs(1)).await;
    }
}

/// For each refund, the charges that it was to undo, by their order.
async fn refunds(services: &MockServices, events: &[TabEvent]) -> Vec<Vec<usize>> {
    let engine = open(services).await;
    engine.start::<Tab>("t", (), Open).await.unwrap();
    play(&engine, "t", events).await;
    let charges = services.calls("charge");
    let place = |key: &String| charges.iter().position(|call| call.key == *key).unwrap();
    let refunds = services.calls("refund").into_iter();
    refunds
        .map(|call| call.undoes.iter().map(place).collect())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_compensation_gets_the_key_of_every_visit_and_item_that_acted() {
    let services = MockServices::default();
    services.script("charge", [Fail(MockError::Denied)]);
    assert_eq!(
        refunds(&services, &[Buy, Buy, Split, Buy, Complain]).await,
        [[1, 2, 3, 4]]
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_settled_is_not_undone() {
    let events = [Buy, Enjoy, Complain, Buy, Split, Enjoy, Complain];
    assert_eq!(
        refunds(&MockServices::default(), &events).await,
        [&[][..], &[2, 3]]
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_stands_until_a_compensation_has_succeeded() {
    let services = MockServices::default();
    services.script("refund", [Fail(MockError::Denied)]);
    let events = [Buy, Complain, Buy, Complain, Buy, Complain];
    assert_eq!(refunds(&services, &events).await, [&[0][..], &[0, 1], &[2]]);
}

#[tokio::test(start_paused = true)]
async fn spilled_keys_keep_their_order_until_they_are_settled_or_undone() {
    let services = MockServices::default();
    services.script("refund", [Fail(MockError::Denied)]);
    // Each round has the key of one `charge`, and then two of `share`.
    let rounds = || std::iter::repeat_n([Buy, Split], 35).flatten();
    let events = Vec::from_iter(
        (rounds().chain([Complain]))
            .chain(rounds().chain([Enjoy, Complain]))
            .chain(rounds().chain([Complain, Buy, Complain])),
    );
    let expected = [
        Vec::from_iter(0..105),
        Vec::from_iter((0..210).filter(|index| index % 3 > 0)),
        Vec::from_iter(210..315),
        vec![315],
    ];
    assert_eq!(refunds(&services, &events).await, expected);
}

#[tokio::test(start_paused = true)]
async fn step_neither_rewrites_nor_reads_the_keys_of_earlier_steps() {
    let (store, services) = (
        FaultyStore::new(store::paused().connect()),
        MockServices::default(),
    );
    let builder = Engine::builder(store.store()).register::<Tab>(services.clone());
    let engine = builder.open().await.unwrap();
    engine.start::<Tab>("t", (), Open).await.unwrap();
    let mut byte_counts = Vec::new();
    for _ in 0..4 {
        store.bytes.store(0, SeqCst);
        play(&engine, "t", &vec![Buy; 64]).await;
        byte_counts.push(store.bytes.load(SeqCst));
    }
    assert!(byte_counts[3] < byte_counts[0] * 5 / 4, "{byte_counts:?}");
    assert_eq!(store.chunk_read_count.load(SeqCst), 0);

    // A client starts the compensation, so the worker has to find it in the store.
    let client = Engine::builder(store.store()).register::<Tab>(services.clone());
    play(&client.client().open().await.unwrap(), "t", &[Complain]).await;
    let keys = Vec::from_iter(services.calls("charge").into_iter().map(|call| call.key));
    assert_eq!(services.calls("refund")[0].undoes, keys);
}

#[tokio::test(start_paused = true)]
async fn an_item_of_a_compensation_gets_its_own_key_only_if_the_counts_match() {
    for items in [3, 2] {
        let services = MockServices::default();
        let builder = Engine::builder(store::paused().connect()).register::<Tour>(services.clone());
        let engine = builder.open().await.unwrap();
        let run = engine
            .start::<Tour>("t", items, tour::Booking)
            .await
            .unwrap();
        with_timeout(run.finished()).await.unwrap();

        let booked: Vec<_> = services
            .calls("book")
            .into_iter()
            .map(|call| call.key)
            .collect();
        let undone: Vec<_> = services
            .calls("free")
            .into_iter()
            .map(|call| call.undoes)
            .collect();
        match items {
            3 => assert_eq!(undone, booked.chunks(1).collect::<Vec<_>>()),
            _ => assert_eq!(undone, [booked.clone(), booked]),
        }
    }
}

/// A child that has taken `events`, and whose parent has then left.
async fn abandoned(services: &MockServices, events: &[TabEvent]) -> (Engine, String) {
    let engine = open(services).await;
    engine.start::<Party>("p", (), Dining).await.unwrap();
    let child = engine
        .show("p")
        .await
        .unwrap()
        .effects
        .remove(0)
        .children
        .remove(0);
    play(&engine, &child, events).await;
    engine
        .send(any_visit("p"), PartyEvent::Leave)
        .await
        .unwrap();
    sleep(secs(1)).await;
    (engine, child)
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_child_with_something_to_undo_is_parked_and_can_go_on() {
    let services = MockServices::default();
    let (engine, child) = abandoned(&services, &[Buy]).await;
    let effect = "charge".into();
    assert_eq!(
        engine.show(&child).await.unwrap().parked,
        Some(Park::Abandoned { effect })
    );

    engine.retry(&child, "ops").await.unwrap();
    play(&engine, &child, &[Complain]).await;
    assert_eq!(
        services.calls("refund")[0].undoes,
        [&*services.calls("charge")[0].key]
    );
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_child_with_nothing_to_undo_is_terminated() {
    for events in [[Buy, Enjoy], [Buy, Complain]] {
        let (engine, child) = abandoned(&MockServices::default(), &events).await;
        assert_eq!(
            engine.show(&child).await.unwrap().summary.status,
            Status::Terminated
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_fork_that_could_undo_what_the_original_did_needs_a_yes() {
    let engine = open(&MockServices::default()).await;
    engine.start::<Tab>("t", (), Open).await.unwrap();
    play(&engine, "t", &[Buy, Close]).await;
    let after_the_charge = 2;
    let refusal = engine
        .fork("t", after_the_charge, "f", &Fork::default())
        .await;
    assert_matches!(&refusal, Err(Error::WouldRepeat { effects, .. }) if *effects == ["refund"]);
}
