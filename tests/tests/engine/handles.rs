//! What handles, tokens and subscriptions say once the run has moved under them.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::{Engine, Error, Io, States, Token, workflow};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::sync::mpsc;
use tokio::time::sleep;

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Sale {
    #[state(initial)]
    Paying,
    #[state(nested)]
    Packing(Check),
    #[state(done)]
    Over,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Check {
    #[state(initial)]
    Unchecked,
}
use self::{check::*, sale::*};

type Mailbox = mpsc::UnboundedSender<Token>;

#[workflow(name = "sale", context = u32, services = Mailbox)]
impl Sale {
    #[effect]
    async fn pay(_: &Paying) {
        sleep(secs(5)).await;
    }
    #[on(pay.ok)]
    fn paid(_: Paying) -> Packing {
        Packing
    }
    #[on(pay.err)]
    fn unpaid(_: Paying) -> Over {
        Over
    }
    #[after("1s")]
    fn lapse(_: Paying) -> Over {
        Over
    }
    #[on(note)]
    fn note_payment(_: &Paying, notes: &mut u32) {
        *notes += 1;
    }
    #[on(note)]
    fn note_parcel(_: &Packing, notes: &mut u32) {
        *notes += 1;
    }

    #[effect(harmless)]
    async fn invite(_: &Packing, io: Io<Mailbox>) {
        (*io).send(io.token().unwrap()).unwrap();
    }
    #[on(invite.ok)]
    fn invited(_: &Packing) {}
    #[on(invite.err)]
    fn not_invited(_: &Packing) {}
    #[on]
    fn pass(_: Unchecked) -> Over {
        Over
    }
}

async fn start() -> (Engine, SaleRun<Paying>, mpsc::UnboundedReceiver<Token>) {
    let (mailbox, tokens) = mpsc::unbounded_channel();
    let builder = Engine::builder(store::paused().connect()).register::<Sale>(mailbox);
    let engine = builder.open().await.unwrap();
    let run = engine.start::<Sale>("s", 0, Paying).await.unwrap();
    (engine, run, tokens)
}

#[tokio::test(start_paused = true)]
async fn a_typed_call_that_is_applied_in_a_later_state_says_that_it_was() {
    let (engine, run, _tokens) = start().await;
    sleep(secs(2)).await; // The overdue timer holds the event until the payment has an outcome.
    let error = run.note().await.unwrap_err().error;
    assert_matches!(&error, Error::Applied { states, .. } if *states == ["Packing.Unchecked"],
        "{error}");
    assert_eq!(*engine.snapshot::<Sale>("s").await.unwrap().context(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_token_of_a_compound_states_effect_covers_its_substates() {
    let (engine, _, mut tokens) = start().await;
    let token = with_timeout(tokens.recv()).await.unwrap();
    let receipt = expect_applied(engine.send(token, SaleEvent::Pass).await.unwrap());
    assert_eq!(receipt.states, ["Over"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_says_each_time_that_the_engine_is_closed() {
    let (engine, run, _tokens) = start().await;
    run.wait_for::<Packing>().await.unwrap();
    let mut updates = engine.subscribe("s", 0).unwrap();
    while tokio::time::timeout(secs(1), updates.next()).await.is_ok() {}
    engine.shutdown().await.unwrap();
    for _ in 0..2 {
        assert_matches!(with_timeout(updates.next()).await, Err(Error::Closed));
    }
}
