//! The workflows that the tests of approvals and of the inbox use.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::data::{Blob, Secret};
use staterail::engine::{Builder, RunView, Status};
use staterail::{States, workflow};
use staterail_tests::store;

use super::fixture::{InspectorFixture, builder, inspector};

type Password = Secret<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference(String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Route {
    #[serde(alias = "Wire")]
    Bank,
    Card {
        last_digits: String,
        pin: Secret<u32>,
    },
}

/// Recursive, so no form can spell it out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    rest: Option<Box<Split>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instructions {
    reference: Reference,
    route: Route,
    is_urgent: Option<bool>,
    memo: Blob<String>,
    tags: Vec<String>,
    backup_codes: Option<Vec<Password>>,
}

/// Marks the events that a person decides.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Payout {
    #[state(initial)]
    Review {
        cents: u64,
        instructions: Option<Instructions>,
    },
    Settling {
        cents: u64,
    },
    #[state(done)]
    Closed,
}

#[workflow(name = "payout")]
impl Payout {
    #[on(by = human)]
    fn approve(review: payout::Review) -> payout::Settling {
        payout::Settling {
            cents: review.cents,
        }
    }
    #[on(by = human)]
    fn amend(review: &mut payout::Review, cents: u64) {
        review.cents = cents;
    }
    #[on(by = human)]
    fn instruct(
        review: &mut payout::Review,
        instructions: Instructions,
        _password: Password,
        _split: Option<Split>,
    ) {
        review.instructions = Some(instructions);
    }
    #[on]
    fn resubmit(review: payout::Review) -> payout::Review {
        review
    }
    #[after("24h")]
    fn expire(_: payout::Review) -> payout::Closed {
        payout::Closed
    }
    /// A webhook.
    #[on]
    fn confirm(_: payout::Settling) -> payout::Closed {
        payout::Closed
    }
}

/// A later version, in which `Review` waits for a program and `Settling` for a person.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum NextPayout {
    #[state(initial)]
    Review,
    Settling,
    #[state(done)]
    Closed,
}

#[workflow(name = "payout", graph = 2)]
impl NextPayout {
    #[on(by = system)]
    fn approve(_: next_payout::Review) -> next_payout::Settling {
        next_payout::Settling
    }
    #[on]
    fn confirm(_: next_payout::Settling) -> next_payout::Closed {
        next_payout::Closed
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Board {
    #[state(initial)]
    Reading,
}

/// Has no marks.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Purchase {
    #[state(initial)]
    Review,
    #[state(nested)]
    Escalated(Board),
    Sleeping,
    #[state(done)]
    Closed,
}

#[workflow(name = "purchase")]
impl Purchase {
    #[effect(harmless)]
    async fn mail_approver(_: &purchase::Review) -> Result<(), ()> {
        Ok(())
    }
    #[on(mail_approver.ok)]
    fn record_mail(_: &mut purchase::Review) {}
    #[on(mail_approver.err)]
    fn record_bounce(_: &mut purchase::Review) {}
    #[on]
    fn escalate(_: purchase::Review) -> purchase::Escalated {
        purchase::Escalated
    }
    #[on]
    fn approve(_: purchase::Escalated) -> purchase::Sleeping {
        purchase::Sleeping
    }
    #[after("1h")]
    fn wake(_: purchase::Sleeping) -> purchase::Closed {
        purchase::Closed
    }
    #[on]
    fn cancel(_: purchase::Sleeping) -> purchase::Closed {
        purchase::Closed
    }
}

impl InspectorFixture {
    pub async fn with_approvals() -> Self {
        Self::with_builder(|builder| {
            builder
                .register::<Payout>(())
                .register::<NextPayout>(())
                .register::<Purchase>(())
                .project::<Payout, _>("payment", |payout| {
                    let review = payout.get::<payout::Review>()?;
                    Some(format!("Pay {} cents to Acme", review.cents))
                })
        })
        .await
    }

    pub async fn with_builder(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let store = store::fresh();
        let engine = configure(builder(&store)).open().await.unwrap();
        Self {
            router: inspector(&engine).router(),
            engine,
            store,
        }
    }

    pub async fn start_payout(&self, id: &str) {
        let review = payout::Review {
            cents: 1000,
            instructions: None,
        };
        self.engine.start::<Payout>(id, (), review).await.unwrap();
    }

    pub async fn amend_payout(&self, id: &str, cents: u64) {
        self.send(id, "amend", json!({ "cents": cents })).await;
    }

    /// Starts a run of the newest version, and sends it `events`.
    pub async fn start_and_send(&self, workflow: &str, id: &str, events: &[&str]) -> RunView {
        let start = self
            .engine
            .start_json(workflow, id, &Value::Null, &Value::Null);
        start.await.unwrap();
        self.wait_for_status(id, Status::Waiting).await;
        for event in events {
            self.send(id, event, Value::Null).await;
        }
        self.wait_for_status(id, Status::Waiting).await
    }
}
