//! Model calls as effects: edges, retries, restarts, budgets and choices.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::engine::{Location, Stage, Update};
use staterail::llm::{Bundle, LlmError, Model, Reply, Script};
use staterail::store::Access;
use staterail::{Choice, Engine, Failure, Io, Meta, States, workflow};
use staterail_tests::provider::{APIS, Api, Finish, MockResponse, MockServer};
use tokio::time::sleep;

use self::{desk::*, errand::*};
use crate::llm::fixture::{
    AttemptFixture, Draft, RUN_ID, VALID_REPLY, load_attempts, parse_valid_reply,
};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Desk {
    #[state(initial)]
    Drafting,
    Review {
        draft: Draft,
    },
    #[state(done)]
    Sent,
    #[state(failed)]
    Declined,
    #[state(failed)]
    Escalated {
        failure: Failure<LlmError>,
    },
}

#[workflow(name = "desk", services = Model)]
impl Desk {
    #[effect(harmless, retry(attempts = 3, backoff = "1ms"), timeout = "5m")]
    async fn write(_: &Drafting, io: Io<Model>) -> Result<Draft, LlmError> {
        io.ask(&io, Bundle::new("Write.")).await
    }

    #[guard]
    fn refused(failure: &Failure<LlmError>) -> bool {
        matches!(failure.error(), Some(LlmError::Refused { .. }))
    }

    #[on(write.ok)]
    fn drafted(_: Drafting, draft: Draft) -> Review {
        Review { draft }
    }

    #[on(write.err, guard = refused)]
    fn declined(_: Drafting) -> Declined {
        Declined
    }

    #[on(write.err)]
    fn escalate(_: Drafting, failure: Failure<LlmError>) -> Escalated {
        Escalated { failure }
    }

    #[on]
    fn approve(_: Review) -> Sent {
        Sent
    }
}

async fn start_desk(store: impl Into<Location>, model: Model) -> Engine {
    let engine = Engine::builder(store)
        .register::<Desk>(model)
        .open()
        .await
        .unwrap();
    engine.start::<Desk>(RUN_ID, (), Drafting).await.unwrap();
    engine
}

#[tokio::test]
async fn each_outcome_takes_its_edge_and_only_transient_ones_are_retried() {
    let escalated = |error| Desk::Escalated {
        failure: Failure::Error(error),
    };
    let rejected = |status, reason: &str| {
        escalated(LlmError::Rejected {
            status,
            reason: reason.into(),
        })
    };
    let cases = [
        (MockResponse::Refusal("OTHER"), Desk::Declined, 1),
        (
            MockResponse::with_finish(VALID_REPLY, Finish::Filtered),
            Desk::Declined,
            1,
        ),
        (
            MockResponse::with_finish(VALID_REPLY, Finish::Length),
            escalated(LlmError::Truncated),
            1,
        ),
        (MockResponse::status(400, &[]), rejected(400, "not now"), 1),
        (
            MockResponse::status(401, &[]),
            rejected(401, "the API key is missing or wrong"),
            1,
        ),
        (
            MockResponse::status(429, &[]),
            escalated(LlmError::RateLimited { retry_after: None }),
            3,
        ),
    ];
    for api in APIS {
        for (response, state, calls) in cases.clone() {
            let mock = MockServer::start(api, vec![response; 4]).await;
            let record = start_desk("memory:", mock.connect())
                .await
                .finished::<Desk>(RUN_ID)
                .await
                .unwrap();
            assert_eq!(
                (record.state(), mock.requests().len()),
                (&state, calls),
                "{api:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_restart_after_a_recorded_reply_calls_no_model() {
    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", directory.path().join("runs.db").display());
    let mock = MockServer::start(
        Api::OpenAi,
        [
            MockResponse::status(503, &[]),
            MockResponse::text(VALID_REPLY),
        ],
    )
    .await;
    let engine = start_desk(url.as_str(), mock.connect()).await;
    engine.wait_for::<Desk, Review>(RUN_ID).await.unwrap();
    engine.shutdown().await.unwrap();

    let engine = start_desk(url.as_str(), mock.connect()).await;
    let review = engine.wait_for::<Desk, Review>(RUN_ID).await.unwrap();
    assert_eq!(review.state().draft, parse_valid_reply());
    review.approve().await.unwrap();
    assert!(engine.replay(RUN_ID).await.unwrap().agrees());
    assert_eq!(mock.requests().len(), 2);
}

/// The reply comes over HTTP. The wait then passes on a paused clock, on which no socket may be used.
#[tokio::test]
async fn retry_after_and_the_attempt_count_hold_across_a_restart() {
    let store = staterail::store::open("memory:", Access::Create)
        .await
        .unwrap();
    let mock = MockServer::start(
        Api::Anthropic,
        [MockResponse::status(429, &[("retry-after", "20")])],
    )
    .await;
    let engine = start_desk(store.clone(), mock.connect()).await;
    let mut updates = engine.subscribe(RUN_ID, 1).unwrap();
    let Some(Update::Entry(limited)) = updates.next().await.unwrap() else {
        panic!("no attempt ended")
    };
    let due = limited.at + Duration::from_secs(20);
    tokio::time::pause();
    sleep(Duration::from_secs(5)).await;
    engine.shutdown().await.unwrap();

    let script = Script::new([Reply::text(VALID_REPLY)]);
    let engine = start_desk(store, Model::new(script.clone())).await;
    let waiting = &engine.show(RUN_ID).await.unwrap().effects[0].attempts[0];
    assert!(
        waiting.attempt == 1 && matches!(waiting.stage, Stage::Pending(at) if at >= due),
        "{waiting:?}"
    );
    while engine.now() < due {
        assert!(script.requests().is_empty());
        sleep(Duration::from_millis(250)).await;
    }
    engine.wait_for::<Desk, Review>(RUN_ID).await.unwrap();
    assert_eq!(
        load_attempts(&engine)
            .await
            .iter()
            .map(|spent| spent.attempt)
            .collect::<Vec<_>>(),
        [1, 2]
    );
}

#[tokio::test]
async fn tokens_stream_to_subscribers() {
    for api in APIS {
        let (mock, attempt) = (
            MockServer::start(api, [MockResponse::text(VALID_REPLY)]).await,
            AttemptFixture::start().await,
        );
        let mut updates = attempt.engine.subscribe(RUN_ID, 0).unwrap();
        mock.connect()
            .ask::<Draft, _>(&attempt.io, Bundle::new("Write."))
            .await
            .unwrap();
        attempt.finish().await;
        let mut chunks = Vec::new();
        while let Some(update) = updates.next().await.unwrap() {
            if let Update::Progress(emitted) = update {
                chunks.push(emitted.text);
            }
        }
        assert_eq!(
            (chunks.len(), chunks.concat().as_str()),
            (4, VALID_REPLY),
            "{api:?}"
        );
    }
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Errand {
    #[state(initial)]
    Thinking,
    Paying {
        cents: u32,
    },
    #[state(done)]
    Paid {
        cents: u32,
    },
    #[state(failed)]
    Stopped {
        reason: String,
    },
}

#[workflow(name = "errand", services = Model)]
impl Errand {
    #[effect(harmless)]
    async fn think(_: &Thinking, io: Io<Model>) -> Result<Choice<Errand>, LlmError> {
        io.choose(&io, Bundle::new("Shop.")).await
    }

    #[guard]
    fn within_budget(meta: &Meta) -> bool {
        meta.usage.total() < 1000
    }

    #[guard]
    fn small(cents: &u32) -> bool {
        *cents < 5000
    }

    /// Think some more.
    #[on(model, bounded_by = within_budget)]
    fn ponder(_: Thinking) -> Thinking {
        Thinking
    }

    /// Pay this much.
    #[on(model, guard = small)]
    fn pay(_: Thinking, cents: u32) -> Paying {
        Paying { cents }
    }

    #[on(think.err)]
    fn stop(_: Thinking, failure: Failure<LlmError>) -> Stopped {
        Stopped {
            reason: failure.to_string(),
        }
    }

    #[on]
    fn approve(_: Thinking) -> Paid {
        Paid { cents: 0 }
    }

    #[on(model)]
    fn confirm(s: Paying) -> Paid {
        Paid { cents: s.cents }
    }
}

async fn start_errand(model: Model) -> Engine {
    let engine = Engine::builder("memory:")
        .register::<Errand>(model)
        .open()
        .await
        .unwrap();
    engine.start::<Errand>(RUN_ID, (), Thinking).await.unwrap();
    engine
}

async fn wait_for_stop_reason(model: Model) -> String {
    start_errand(model)
        .await
        .wait_for::<Errand, Stopped>(RUN_ID)
        .await
        .unwrap()
        .state()
        .reason
        .clone()
}

#[tokio::test]
async fn a_model_chooses_only_among_its_states_model_events() {
    let choices = [
        json!("approve"),
        json!("confirm"),
        json!({ "pay": { "cents": 250 } }),
    ];
    for api in APIS {
        let mock = MockServer::start(
            api,
            choices
                .iter()
                .map(|choice| MockResponse::text(json!({ "value": choice }))),
        )
        .await;
        let engine = start_errand(mock.connect()).await;
        assert_eq!(
            engine
                .wait_for::<Errand, Paying>(RUN_ID)
                .await
                .unwrap()
                .state()
                .cents,
            250
        );

        let offered = mock.get_schema().unwrap()["properties"]["value"]["anyOf"].take();
        let [ponder, pay] = offered.as_array().unwrap().as_slice() else {
            panic!("{offered}")
        };
        assert_eq!(
            (&ponder["enum"], &pay["description"]),
            (&json!(["ponder"]), &json!("Pay this much."))
        );
        assert_eq!(
            pay["properties"]["pay"]["properties"]["cents"]["type"],
            "integer"
        );
    }
}

#[tokio::test]
async fn a_guard_refuses_a_models_choice() {
    let script = Script::new([Reply::json(
        json!({ "value": { "pay": { "cents": 9000 } } }),
    )]);
    assert!(
        wait_for_stop_reason(Model::new(script))
            .await
            .contains("the guard `small` refused `pay`")
    );
}

#[tokio::test]
async fn a_token_budget_bounds_a_loop_and_counts_repairs() {
    let turn = [
        Reply::text("Hmm."),
        Reply::json(json!({ "value": "ponder" })),
    ];
    let script = Script::new(
        turn.iter()
            .cycle()
            .take(100)
            .map(|reply| reply.clone().costing(100, 50)),
    );
    assert!(
        wait_for_stop_reason(Model::new(script.clone()))
            .await
            .contains("within_budget")
    );
    assert_eq!(script.requests().len(), 8);
}
