//! Waiting for a person: what comes before is not repeated, and a decision counts for what was seen.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::engine::{Cause, Happened, Location};
use staterail::{Engine, Error, Io, States, any_visit, workflow};
use staterail_tests::services::*;
use staterail_tests::store;
use tokio::time::sleep;

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Claim {
    #[state(initial)]
    Filed,
    #[state(nested)]
    Escalated(Manager),
    Paying,
    #[state(done)]
    Paid,
    #[state(failed)]
    Rejected,
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Manager {
    #[state(initial)]
    WithManager,
    #[state(nested)]
    Higher(Board),
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Board {
    #[state(initial)]
    WithBoard,
}
use self::{board::*, claim::*, manager::*};

/// The context counts the mails whose outcome was taken.
#[workflow(name = "claim", context = u32, services = MockServices)]
impl Claim {
    #[effect]
    async fn ask_clerk(_: &Filed, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "mail").await
    }
    #[on(ask_clerk.err)]
    fn ask_clerk_failed(_: Filed) -> Rejected {
        Rejected
    }
    #[on(ask_clerk.ok)]
    fn clerk_asked(_: &mut Filed, mails: &mut u32) {
        *mails += 1;
    }
    #[effect]
    async fn ask_manager(_: &WithManager, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "mail").await
    }
    #[on(ask_manager.err)]
    fn ask_manager_failed(_: WithManager) -> Rejected {
        Rejected
    }
    #[on(ask_manager.ok)]
    fn manager_asked(_: &mut WithManager, mails: &mut u32) {
        *mails += 1;
    }
    #[effect]
    async fn ask_board(_: &WithBoard, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "mail").await
    }
    #[on(ask_board.err)]
    fn ask_board_failed(_: WithBoard) -> Rejected {
        Rejected
    }
    #[on(ask_board.ok)]
    fn board_asked(_: &mut WithBoard, mails: &mut u32) {
        *mails += 1;
    }

    #[on(escalate)]
    fn to_manager(_: Filed) -> WithManager {
        WithManager
    }
    #[on(escalate)]
    fn to_board(_: WithManager) -> WithBoard {
        WithBoard
    }
    #[on(approve)]
    fn approve_at_once(_: Filed) -> Paying {
        Paying
    }
    #[on(approve)]
    fn approve_later(_: Escalated) -> Paying {
        Paying
    }
    #[on]
    fn reject(_: Filed, _why: String) -> Rejected {
        Rejected
    }

    #[effect(retry(attempts = 5, backoff = "1s"))]
    async fn pay(_: &Paying, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "pay").await
    }
    #[on(pay.err)]
    fn pay_failed(_: Paying) -> Rejected {
        Rejected
    }
    #[on(pay.ok)]
    fn paid(_: Paying) -> Paid {
        Paid
    }
}

async fn open(store: impl Into<Location>, services: &MockServices) -> Engine {
    Engine::builder(store)
        .register::<Claim>(services.clone())
        .open()
        .await
        .unwrap()
}

#[tokio::test]
async fn a_mail_before_an_approval_is_sent_once_at_any_depth_across_a_restart() {
    for (depth, asked) in ["clerk_asked", "manager_asked", "board_asked"]
        .into_iter()
        .enumerate()
    {
        let (store, services) = (store::fresh(), MockServices::default());
        let engine = open(store.url(), &services).await;
        engine.start::<Claim>("c", 0, Filed).await.unwrap();
        for mails in 1..=depth {
            services.wait_for_calls("mail", mails).await;
            engine
                .send(any_visit("c"), ClaimEvent::Escalate)
                .await
                .unwrap();
        }
        let is_asked = |what| matches!(what, Happened::Step { edges, .. } if edges == [asked]);
        wait_for_entry(&engine, "c", |what| is_asked(what).then_some(())).await;
        drop(engine);

        let engine = open(store.url(), &services).await;
        expect_applied(
            engine
                .send(any_visit("c"), ClaimEvent::Approve)
                .await
                .unwrap(),
        );
        let end = with_timeout(engine.finished::<Claim>("c")).await.unwrap();
        assert_eq!(*end.context() as usize, depth + 1);
        assert_eq!(
            services.calls("mail").len(),
            depth + 1,
            "one for each state"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rejected_payment_is_never_tried_and_the_history_says_who_when_and_why() {
    let services = MockServices::default();
    let engine = open(store::paused().connect(), &services).await;
    let token = engine.start::<Claim>("c", 0, Filed).await.unwrap().token();
    sleep(secs(60)).await;
    let (when, reject) = (
        engine.now(),
        ClaimEvent::Reject {
            why: "no receipt".into(),
        },
    );
    expect_applied(engine.send(token, reject).by("ada").await.unwrap());
    sleep(secs(600)).await;

    assert_eq!(services.order(), ["mail"]);
    let last = engine
        .history_back("c", u64::MAX, 1)
        .await
        .unwrap()
        .remove(0);
    let Happened::Step {
        cause: Cause::Event { by, fields, .. },
        ..
    } = last.what
    else {
        panic!("{last:?} is not the rejection");
    };
    assert_eq!((by.as_deref(), last.at), (Some("ada"), when));
    assert_eq!(fields["why"], "no receipt");
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Contract {
    #[state(initial, nested)]
    Open(Wording),
    #[state(done)]
    Signed,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
pub enum Wording {
    #[state(initial)]
    Offered,
    #[state(defer(sign))]
    Amending,
}
use self::{contract::*, wording::*};

#[workflow(name = "contract")]
impl Contract {
    #[on]
    fn amend(_: Offered) -> Amending {
        Amending
    }
    #[on]
    fn offer(_: Amending) -> Offered {
        Offered
    }
    #[on]
    fn sign(_: Offered) -> Signed {
        Signed
    }
}

#[tokio::test]
async fn a_stale_approval_is_not_deferred_until_the_next_draft() {
    let store = store::fresh();
    let builder = Engine::builder(store.url());
    let engine = builder.register::<Contract>(()).open().await.unwrap();
    engine.start::<Contract>("c", (), Offered).await.unwrap();
    let first_offer = engine.show("c").await.unwrap().active.remove(0).token;
    let amending = expect_applied(
        engine
            .send(&first_offer, ContractEvent::Amend)
            .await
            .unwrap(),
    )
    .token;

    let stale = engine.send(first_offer, ContractEvent::Sign).await;
    assert_matches!(stale, Err(Error::Stale { .. }));

    // Whoever signs while knowing of the amendment is only early.
    let early = expect_held(engine.send(&amending, ContractEvent::Sign).await.unwrap());
    expect_applied(engine.send(amending, ContractEvent::Offer).await.unwrap());
    assert_eq!(
        with_timeout(early.answer()).await.unwrap().states,
        ["Signed"]
    );
}
