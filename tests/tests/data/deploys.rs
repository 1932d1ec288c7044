//! Stored runs under a build whose types have changed, with no new version.

use std::assert_matches;

use serde_json::{Value, json};
use staterail::engine::{Builder, Check, Verdict};
use staterail::store::Access;
use staterail::{Answer, Engine, Error, any_visit};
use staterail_tests::store::{self, TestStore};

/// Defines one build of a workflow. `$fee` is what its `pay` action adds to the total.
macro_rules! define_build {
    ($module:ident, fee = $fee:literal, details { $($fields:tt)* }) => {
        mod $module {
            use serde::{Deserialize, Serialize};
            use staterail::data::{Blob, Log, Secret};

            #[derive(Clone, Default, Serialize, Deserialize)]
            pub struct Details { pub cents: u64, $($fields)* }

            #[derive(Clone, Serialize, Deserialize)]
            pub struct Account {
                pub details: Details,
                pub payments: Log<Details>,
            }

            #[derive(Clone, Serialize, Deserialize)]
            pub struct Attachments {
                pub blob: Blob<Details>,
                pub log: Log<Blob<Details>>,
                pub secret: Secret<Details>,
            }

            #[derive(staterail::States, Clone, Serialize, Deserialize)]
            pub enum Order {
                #[state(initial)]
                New { is_approved: bool },
                #[state(defer(ship))]
                Open,
                Closed,
                #[state(done)]
                Shipped { last: Details },
            }
            use self::order::*;

            #[staterail::workflow(name = "order", context = Account)]
            impl Order {
                #[guard]
                fn is_approved(state: &New) -> bool { state.is_approved }
                #[auto(guard = is_approved)]
                fn open_at_once(_: New, account: &mut Account) -> Open {
                    account.details.cents = 0;
                    Open
                }
                #[on]
                fn approve(_: New) -> Open { Open }
                #[on]
                fn pay(_: &mut Open, account: &mut Account, details: Details) {
                    account.details.cents += details.cents + $fee;
                    account.payments.push(&details);
                }
                #[on]
                fn attach(_: &mut Open, attachments: Attachments) { drop(attachments) }
                #[on]
                fn close(_: Open) -> Closed { Closed }
                #[on]
                fn ship(_: Closed, details: Details) -> Shipped { Shipped { last: details } }
            }

            pub fn create_builder(store: &super::TestStore) -> super::Builder {
                let builder = staterail::Engine::builder(store.url()).register::<Order>(());
                builder.secret_key([1; 32].into())
            }
        }
    };
}

define_build!(old, fee = 0, details { pub rate: f32, pub note: String });
define_build!(extended, fee = 0, details {
    pub note: String,
    #[serde(default)]
    pub is_priority: bool,
    pub rate: f64,
    pub coupon: Option<String>,
});
define_build!(renamed, fee = 1, details {
    pub rate: f32,
    #[serde(alias = "note")]
    pub remark: String,
});

type CreateBuilder = fn(&TestStore) -> Builder;

/// The pairs of the build that stores a request, and the build that repeats it.
const DEPLOYS: [(CreateBuilder, CreateBuilder); 3] = [
    (old::create_builder, extended::create_builder),
    (extended::create_builder, old::create_builder),
    (old::create_builder, renamed::create_builder),
];

fn build_details(cents: u64) -> Value {
    json!({"cents": cents, "rate": 0.1, "note": "fragile"})
}

async fn start_order(
    engine: &Engine,
    run_id: &str,
    cents: u64,
    is_approved: bool,
) -> Result<(), Error> {
    let context = json!({"details": build_details(cents), "payments": [build_details(1)]});
    let state = json!({"New": {"is_approved": is_approved}});
    engine
        .start_json("order", run_id, &context, &state)
        .await
        .map(drop)
}

/// Sends `event` to the run `order`, with its name as the deduplication key.
async fn send_keyed(engine: &Engine, event: &str, fields: Value) -> Result<&'static str, Error> {
    let answer = engine
        .send_json(any_visit("order"), event, fields)
        .key(event)
        .await?;
    Ok(match answer {
        Answer::Applied(receipt) if receipt.repeated => "repeated",
        Answer::Applied(_) => "applied",
        Answer::Held(_) => "held",
    })
}

fn build_payment(cents: u64) -> Value {
    json!({ "details": build_details(cents) })
}

fn build_attachments([blob, log, secret]: [u64; 3]) -> Value {
    let log = [build_details(0), build_details(log)];
    json!({"attachments": {"blob": build_details(blob), "log": log, "secret": build_details(secret)}})
}

async fn open_engine(builder: Builder) -> Engine {
    builder.open().await.unwrap()
}

#[tokio::test]
async fn repeated_start_succeeds_across_a_deploy() {
    for (create_first, create_second) in DEPLOYS {
        let store = store::fresh();
        let first = open_engine(create_first(&store)).await;
        let second = open_engine(create_second(&store).client()).await;
        // An approved order takes an edge in its first step, which overwrites `cents`.
        for (run_id, is_approved) in [("plain", false), ("approved", true)] {
            start_order(&first, run_id, 500, is_approved).await.unwrap();
            start_order(&second, run_id, 500, is_approved)
                .await
                .unwrap();
            for (cents, is_approved) in [(501, is_approved), (500, !is_approved)] {
                let result = start_order(&second, run_id, cents, is_approved).await;
                assert_matches!(result, Err(Error::RunExists { .. }));
            }
        }
    }
}

#[tokio::test]
async fn repeated_event_gets_its_first_answer_across_a_deploy() {
    for (create_first, create_second) in DEPLOYS {
        let store = store::fresh();
        let first = open_engine(create_first(&store)).await;
        let second = open_engine(create_second(&store).client()).await;
        start_order(&first, "order", 0, true).await.unwrap();

        for (event, fields, answers) in [
            ("pay", build_payment(5), ["applied", "repeated"]),
            ("ship", build_payment(5), ["held", "held"]),
            (
                "attach",
                build_attachments([1, 1, 1]),
                ["applied", "repeated"],
            ),
        ] {
            for (engine, expected) in [&first, &second].into_iter().zip(answers) {
                assert_eq!(
                    send_keyed(engine, event, fields.clone()).await.unwrap(),
                    expected,
                    "{event}"
                );
            }
        }
        for (event, fields) in [
            ("pay", build_payment(6)),
            ("ship", build_payment(6)),
            ("attach", build_attachments([2, 1, 1])),
            ("attach", build_attachments([1, 2, 1])),
            ("attach", build_attachments([1, 1, 2])),
        ] {
            assert_matches!(
                send_keyed(&second, event, fields).await,
                Err(Error::KeyReused { .. })
            );
        }
    }
}

#[tokio::test]
async fn new_field_with_another_value_is_a_different_request() {
    let store = store::fresh();
    let first = open_engine(old::create_builder(&store)).await;
    start_order(&first, "order", 0, true).await.unwrap();
    send_keyed(&first, "pay", build_payment(5)).await.unwrap();

    let second = open_engine(extended::create_builder(&store).client()).await;
    let mut fields = build_payment(5);
    fields["details"]["is_priority"] = true.into();
    assert_matches!(
        send_keyed(&second, "pay", fields).await,
        Err(Error::KeyReused { .. })
    );
}

#[tokio::test]
async fn repeated_request_is_recognized_after_its_original_is_gone() {
    let store = store::fresh();
    let first = open_engine(old::create_builder(&store)).await;
    start_order(&first, "order", 500, true).await.unwrap();
    send_keyed(&first, "attach", build_attachments([1, 1, 1]))
        .await
        .unwrap();
    first.erase_secrets("order").await.unwrap();

    let second = open_engine(renamed::create_builder(&store).client()).await;
    let connection = staterail::store::open(store.url(), Access::Create)
        .await
        .unwrap();
    let row = connection.load_run(&"order".into()).await.unwrap().unwrap();
    for is_history_trimmed in [false, true] {
        if is_history_trimmed {
            send_keyed(&first, "close", Value::Null).await.unwrap();
            assert_eq!(connection.trim_history(row.number, 2).await.unwrap(), 2);
        }
        start_order(&second, "order", 500, true).await.unwrap();
        assert_matches!(
            start_order(&second, "order", 501, true).await,
            Err(Error::RunExists { .. })
        );
        let send = async |cents| send_keyed(&second, "attach", build_attachments(cents)).await;
        assert_eq!(send([1, 1, 1]).await.unwrap(), "repeated");
        assert_matches!(send([1, 1, 2]).await, Err(Error::KeyReused { .. }));
    }
}

async fn send_payments(engine: &Engine, count: u64) {
    for cents in 0..count {
        let send = engine.send_json(any_visit("order"), "pay", build_payment(cents));
        send.await.unwrap();
    }
}

#[tokio::test]
async fn history_from_before_a_compatible_change_replays() {
    let store = store::fresh();
    let first = open_engine(old::create_builder(&store)).await;
    start_order(&first, "order", 0, true).await.unwrap();
    send_payments(&first, 3).await;
    let expected_payments = first.show_at("order", 2).await.unwrap().context["payments"].take();
    first.shutdown().await.unwrap();

    let second = open_engine(extended::create_builder(&store)).await;
    send_payments(&second, 2).await;
    let replay = second.replay("order").await.unwrap();
    assert_eq!((replay.verdict, replay.steps), (Verdict::Agrees, 6));
    let report = extended::create_builder(&store)
        .check(&Check::default(), |_, _| {})
        .await
        .unwrap();
    assert!(report.passes(), "{report}");

    // The log has the ID that the old build stored, and not the one that this build computes.
    let context = second.show_at("order", 2).await.unwrap().context;
    assert_eq!(context["payments"], expected_payments);
    assert_eq!(context["details"]["is_priority"], false);
}

#[tokio::test]
async fn replay_reports_a_changed_action_beside_a_compatible_change() {
    let store = store::fresh();
    let first = open_engine(old::create_builder(&store)).await;
    start_order(&first, "order", 0, false).await.unwrap();
    send_keyed(&first, "approve", Value::Null).await.unwrap();
    send_payments(&first, 1).await;

    let second = open_engine(renamed::create_builder(&store).client()).await;
    assert_matches!(
        second.replay("order").await.unwrap().verdict,
        Verdict::Differs { step: 2, .. }
    );
    assert_eq!(
        second.show_at("order", 1).await.unwrap().context["details"]["remark"],
        "fragile"
    );
}

#[tokio::test]
async fn build_that_would_lose_a_field_does_not_write_the_run() {
    let store = store::fresh();
    let first = open_engine(extended::create_builder(&store)).await;
    start_order(&first, "order", 0, true).await.unwrap();
    first.shutdown().await.unwrap();

    let second = open_engine(old::create_builder(&store).client()).await;
    let before = second.show("order").await.unwrap().context;
    let error = send_keyed(&second, "close", Value::Null)
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`order`") && error.contains("`context.details.is_priority`"),
        "{error}"
    );
    assert_eq!(second.show("order").await.unwrap().context, before);
}
