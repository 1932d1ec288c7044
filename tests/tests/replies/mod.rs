//! Outputs and typed errors of actions in the engine.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::Blob;
use staterail::engine::Receipt;
use staterail::{Answer, Engine, Error, ErrorKind, Output, States, any_visit, workflow};
use staterail_tests::store::{self, TestStore};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Ticket {
    number: u32,
    holder: String,
}

#[derive(Debug, PartialEq)]
struct SoldOut;

#[derive(States, Clone, Serialize, Deserialize)]
enum Desk {
    #[state(initial)]
    Serving { issued_count: u32 },
    #[state(defer(take_ticket))]
    Paused { issued_count: u32 },
}
use desk::*;

#[workflow(name = "desk")]
impl Desk {
    #[on]
    fn take_ticket(state: &mut Serving, holder: &str) -> Result<Output<Ticket>, SoldOut> {
        state.issued_count += 1;
        let (number, holder) = (state.issued_count, holder.into());
        (number <= 2)
            .then_some(Output(Ticket { number, holder }))
            .ok_or(SoldOut)
    }
    #[on]
    fn pause(Serving { issued_count }: Serving) -> Paused {
        Paused { issued_count }
    }
    #[on]
    fn resume(Paused { issued_count }: Paused) -> Serving {
        Serving { issued_count }
    }
    #[on]
    fn print(_: &Serving) -> Output<Blob<String>> {
        Output(Blob::new(&"report".into()))
    }
    /// Its output would read back as `None`.
    #[on]
    fn corrupt(state: &mut Serving) -> Output<Option<Option<u8>>> {
        state.issued_count += 1;
        Output(Some(None))
    }
}

async fn open_engine(store: &TestStore) -> Result<Engine, Error> {
    Engine::builder(store.url())
        .register::<Desk>(())
        .open()
        .await
}

async fn start_desk(engine: &Engine) -> Result<DeskRun<Serving>, Error> {
    engine
        .start::<Desk>("d", (), Serving { issued_count: 0 })
        .await
}

fn create_ticket(number: u32, holder: &str) -> Ticket {
    let holder = holder.into();
    Ticket { number, holder }
}

fn expect_applied<H: std::fmt::Debug>(answer: Answer<Receipt, H>) -> Receipt {
    match answer {
        Answer::Applied(receipt) => receipt,
        Answer::Held(held) => panic!("expected a receipt, got {held:?}"),
    }
}

#[tokio::test]
async fn repeat_gets_the_same_output_after_a_restart() -> Result<(), Error> {
    let store = store::fresh();
    let engine = open_engine(&store).await?;
    let (desk, first) = start_desk(&engine)
        .await?
        .take_ticket("ann")
        .key("k")
        .await?;
    let (desk, second) = desk.take_ticket("bob").await?;
    assert_eq!(
        [&first, &second],
        [&create_ticket(1, "ann"), &create_ticket(2, "bob")]
    );
    drop((desk, engine));

    let engine = open_engine(&store).await?;
    let desk = engine.wait_for::<Desk, Serving>("d").await?;
    assert_eq!(desk.take_ticket("ann").key("k").await?.1, first);
    let repeat = engine.send_json(any_visit("d"), "take_ticket", json!({"holder": "ann"}));
    let receipt = expect_applied(repeat.key("k").await?);
    assert!(receipt.repeated);
    assert_eq!(
        json!(receipt)["output"],
        json!({"number": 1, "holder": "ann"})
    );
    assert_eq!(receipt.decode_output()?, Some(first));
    assert!(receipt.decode_output::<bool>().is_err());
    Ok(())
}

#[tokio::test]
async fn held_event_gets_its_output_or_its_error_text() -> Result<(), Error> {
    let store = store::fresh();
    let engine = open_engine(&store).await?;
    start_desk(&engine)
        .await?
        .take_ticket("ann")
        .await?
        .0
        .pause()
        .await?;
    for holder in ["bob", "cy"] {
        let event = DeskEvent::TakeTicket {
            holder: holder.into(),
        };
        let answer = engine.send(any_visit("d"), event).key(holder).await?;
        assert!(matches!(answer, Answer::Held(_)));
    }
    drop(engine);

    let engine = open_engine(&store).await?;
    let receipt = expect_applied(engine.send(any_visit("d"), DeskEvent::Resume).await?);
    assert_eq!(json!(receipt).get("output"), None::<&Value>);
    let receipt = engine.answer("d", "bob").await?;
    assert_eq!(receipt.decode_output()?, Some(create_ticket(2, "bob")));
    let error = engine.answer("d", "cy").await.unwrap_err();
    assert!(error.to_string().contains("SoldOut"), "{error}");
    Ok(())
}

#[tokio::test]
async fn refusal_has_the_error_value_and_changes_nothing() -> Result<(), Error> {
    let store = store::fresh();
    let engine = open_engine(&store).await?;
    let (desk, _) = start_desk(&engine).await?.take_ticket("ann").await?;
    let declined = desk
        .take_ticket("bob")
        .await?
        .0
        .take_ticket("cy")
        .await
        .unwrap_err();
    assert_eq!(declined.error.kind(), ErrorKind::Refused);
    assert!(
        matches!(&declined.error, Error::Refused(refused) if refused.downcast_error() == Some(&SoldOut))
    );

    declined.handle.corrupt().await.unwrap_err();
    let snapshot = engine.snapshot::<Desk>("d").await?;
    assert_eq!(snapshot.get::<Serving>().unwrap().issued_count, 2);
    Ok(())
}

#[tokio::test]
async fn blob_in_an_output_is_stored() -> Result<(), Error> {
    let store = store::fresh();
    let engine = open_engine(&store).await?;
    let (_, report) = start_desk(&engine).await?.print().await?;
    assert_eq!(engine.load(&report).await?, "report");
    Ok(())
}
