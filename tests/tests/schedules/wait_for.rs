//! A handle's `wait_for` finds every state that the run has entered since.

use staterail::{Engine, Error, any_visit};

use crate::schedules::fixture::{Fixture, settle};
use crate::schedules::workflows::counter::{Counting, Locked};
use crate::schedules::workflows::{Counter, CounterEvent};

async fn send_events(engine: &Engine, events: impl IntoIterator<Item = CounterEvent>) {
    for event in events {
        engine.send(any_visit("total"), event).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn handle_finds_each_visit_that_another_process_entered_and_exited() {
    let fixture = Fixture::new();
    let (client, other) = (fixture.open_client().await, fixture.open().await);
    let run = client.start::<Counter>("total", 0, Counting).await.unwrap();
    for amount in [1, 2] {
        send_events(
            &other,
            [
                CounterEvent::Add { amount },
                CounterEvent::Lock,
                CounterEvent::Unlock,
            ],
        )
        .await;
    }
    send_events(&other, [CounterEvent::Stop]).await;

    let first = run.wait_for::<Locked>().await.unwrap();
    let second = first.wait_for::<Locked>().await.unwrap();
    assert_eq!([first.state().total, second.state().total], [1, 3]);
    assert!(matches!(
        second.wait_for::<Locked>().await,
        Err(Error::OutOfReach { .. })
    ));
}

#[tokio::test(start_paused = true)]
async fn handle_of_an_exited_visit_cannot_move_a_later_one() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let run = engine.start::<Counter>("total", 0, Counting).await.unwrap();
    send_events(&engine, [CounterEvent::Lock, CounterEvent::Unlock]).await;
    let past = run.wait_for::<Locked>().await.unwrap();

    send_events(&engine, [CounterEvent::Lock]).await;
    assert!(matches!(
        past.unlock().await.map_err(Error::from),
        Err(Error::Stale { .. })
    ));
    // A visit that is active takes precedence over those in the history.
    run.wait_for::<Locked>()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn pending_wait_finds_a_state_that_one_commit_enters_and_exits() {
    let fixture = Fixture::new();
    let (client, other) = (fixture.open_client().await, fixture.open().await);
    let run = client.start::<Counter>("total", 5, Counting).await.unwrap();
    let wait = tokio::spawn(async move { run.wait_for::<Locked>().await });
    settle().await;

    let send = |event| other.send(any_visit("total"), event).into_future();
    let answers = tokio::join!(send(CounterEvent::Lock), send(CounterEvent::Unlock));
    assert!(answers.0.is_ok() && answers.1.is_ok());
    let row = fixture
        .store
        .connect()
        .load_run(&"total".into())
        .await
        .unwrap();
    assert_eq!(row.unwrap().revision, 2, "both events are in one commit");
    assert_eq!(wait.await.unwrap().unwrap().state().total, 5);
}

#[tokio::test(start_paused = true)]
async fn reentry_counts_as_an_entry_and_an_internal_transition_does_not() {
    let fixture = Fixture::new();
    let engine = fixture.open().await;
    let run = engine.start::<Counter>("total", 5, Counting).await.unwrap();
    send_events(
        &engine,
        [
            CounterEvent::Add { amount: 1 },
            CounterEvent::Reset,
            CounterEvent::Stop,
        ],
    )
    .await;
    assert_eq!(*run.wait_for::<Counting>().await.unwrap().context(), 0);
}
