//! Ways back to an effect that is in doubt, none of which may run it again.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use staterail::engine::{Fork, Park};
use staterail::{Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::services::MockBehavior::Fail;
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

use crate::engine::charts::{Case, CaseEvent, stage::Intake};

/// A case whose mail is in doubt, and has taken an `unknown` edge that stays put.
async fn open_with_mail_in_doubt(services: &MockServices) -> Engine {
    services.script("mail", [Fail(MockError::Unsure)]);
    let builder = Engine::builder(store::paused().connect()).register::<Case>(services.clone());
    let engine = builder.open().await.unwrap();
    engine.start::<Case>("c", (), Intake).await.unwrap();
    send(&engine, [CaseEvent::Next, CaseEvent::Next]).await;
    assert_eq!(
        load_taken_edges(&engine, "c").await.last().unwrap(),
        "perhaps_mailed"
    );
    engine
}

async fn send(engine: &Engine, events: impl IntoIterator<Item = CaseEvent>) {
    for event in events {
        expect_applied(engine.send(any_visit("c"), event).await.unwrap());
    }
    sleep(secs(1)).await;
}

#[tokio::test(start_paused = true)]
async fn a_return_through_history() {
    let services = MockServices::default();
    let engine = open_with_mail_in_doubt(&services).await;
    send(&engine, [CaseEvent::Pause, CaseEvent::Resume]).await;
    assert_eq!(services.order(), ["mail"]);
}

#[tokio::test(start_paused = true)]
async fn fork_does_not_repeat_in_doubt_effect() {
    let engine = open_with_mail_in_doubt(&MockServices::default()).await;
    let in_doubt = load_history(&engine, "c").await.len() as u64 - 1;
    send(&engine, [CaseEvent::Next]).await;
    let refusal = engine.fork("c", in_doubt, "f", &Fork::default()).await;
    assert_matches!(refusal, Err(Error::WouldRepeat { .. }));
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Wire {
    #[state(initial)]
    Sending,
    #[state(done)]
    Over,
}
use self::wire::*;

static IS_FIXED: AtomicBool = AtomicBool::new(false);

#[workflow(name = "wire", services = MockServices)]
impl Wire {
    #[effect]
    async fn pay(_: &Sending, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "pay").await
    }
    #[on(pay.ok)]
    fn paid(_: Sending) -> Over {
        Over
    }
    #[on(pay.err)]
    fn unpaid(_: Sending) -> Over {
        Over
    }
    #[on(pay.unknown)]
    fn perhaps_paid(_: Sending) -> Over {
        assert!(IS_FIXED.load(SeqCst), "a bug in the action");
        Over
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_of_the_step_that_failed_to_take_the_doubt() {
    let services = MockServices::default();
    services.script("pay", [Fail(MockError::Unsure)]);
    let builder = Engine::builder(store::paused().connect()).register::<Wire>(services.clone());
    let engine = builder.open().await.unwrap();
    engine.start::<Wire>("w", (), Sending).await.unwrap();
    assert_matches!(
        wait_until_parked(&engine, "w").await,
        Park::StepFailed { .. }
    );

    IS_FIXED.store(true, SeqCst);
    engine.retry("w", "ops").await.unwrap();
    assert_eq!(load_taken_edges(&engine, "w").await, ["perhaps_paid"]);
    assert_eq!(services.order(), ["pay"]);
}
