//! Bad input gets a typed error that names the cause.

use std::assert_matches;

use serde_json::json;
use staterail::data::DataError;
use staterail::engine::{Access, Park, Status};
use staterail::store::StoreError;
use staterail::{Engine, Error, Token, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use crate::engine::corruption::overwrite;
use crate::engine::workflows::order::{Order, OrderEvent};
use crate::engine::workflows::support::*;

#[tokio::test]
async fn a_bad_url_or_setting_is_refused_at_open() {
    assert_matches!(
        Engine::builder("runs.db").open().await,
        Err(Error::Store(StoreError::BadUrl(_)))
    );
    let store = store::fresh();
    let missing = Engine::builder(store.url())
        .access(Access::ReadOnly)
        .open()
        .await;
    assert_matches!(missing, Err(Error::Store(StoreError::Missing(_))));
    let twice = Engine::builder("memory:")
        .register_remote::<Support>()
        .register_remote::<Support>()
        .open()
        .await;
    assert!(twice.unwrap_err().to_string().contains("registered twice"));
    assert_matches!(
        Engine::builder("memory:").concurrency(0).open().await,
        Err(Error::Invalid { .. })
    );
}

#[tokio::test]
async fn an_error_has_a_status_and_prints_its_message_from_main() {
    let engine = Engine::builder("memory:").open().await.unwrap();
    let unknown = engine.show("nobody").await.unwrap_err();
    assert_eq!(format!("{unknown:?}"), "there is no run `nobody`");
    let malformed = "junk".parse::<Token>().unwrap_err();
    let statuses = [unknown, malformed, Error::Unconfirmed].map(|error| error.http_status());
    assert_eq!(statuses, [404, 400, 503]);
}

#[tokio::test]
async fn a_wrong_run_name_or_token_is_named() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    let token = in_review(&engine, "t").await.token().to_string();

    assert_matches!(
        engine.send(any_visit("nobody"), approve("ada")).await,
        Err(Error::UnknownRun { .. })
    );
    assert_matches!(
        engine.finished::<Support>("nobody").await,
        Err(Error::UnknownRun { .. })
    );
    assert_matches!(
        engine.send(any_visit("t"), OrderEvent::Cancel).await,
        Err(Error::WrongWorkflow { .. })
    );
    assert_matches!(
        engine.snapshot::<Order>("t").await,
        Err(Error::WrongWorkflow { .. })
    );
    assert_matches!(
        engine
            .start::<Order>("o", (), crate::engine::workflows::order::Reserving)
            .await,
        Err(Error::Unregistered { .. })
    );
    for (id, why) in [
        ("", "is empty"),
        ("a\0b", "control character"),
        ("a~b", "child runs"),
        (&"x".repeat(513), "512"),
    ] {
        let error = engine
            .start::<Support>(id, Ticket::default(), Drafting)
            .await
            .unwrap_err();
        assert!(
            matches!(error, Error::Invalid { .. }) && error.to_string().contains(why),
            "{error}"
        );
    }
    assert_matches!(
        engine.send(any_visit("t"), approve("ada")).key("").await,
        Err(Error::Invalid { .. })
    );
    for cut in 0..token.len() {
        assert!(token[..cut].parse::<Token>().is_err());
    }
}

#[tokio::test]
async fn wrong_json_names_the_field_or_lists_the_events() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    in_review(&engine, "t").await;
    for (event, fields, expected) in [
        ("aprove", json!({}), "`approve`"),
        ("approve", json!({}), "by"),
        ("approve", json!({"by": 5}), "approve.by"),
        ("approve", json!({"by": "ada", "bye": 1}), "bye"),
        ("approve", json!("ada"), "object"),
    ] {
        let error = engine
            .send_json(any_visit("t"), event, fields)
            .await
            .unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let context = json!({"drafts": 0, "notes": []});
    let error = engine
        .start_json("support", "u", &context, &json!({"Sent": {"receipt": 1}}))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("must be `Drafting`"), "{error}");
    let error = engine
        .start_json("support", "u", &json!({"drafts": "none"}), &json!(null))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("context.drafts"), "{error}");
    assert_eq!(load_history(&engine, "t").await.len(), 2);
}

#[tokio::test]
async fn a_state_that_grows_too_large_is_refused_and_the_run_goes_on() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    let run = in_review(&engine, "t")
        .await
        .note("x".repeat(3 << 20))
        .await
        .unwrap();
    let declined = run.note("y".repeat(3 << 20)).await.unwrap_err();
    assert_matches!(
        declined.error,
        Error::Data(DataError::TooLarge { .. }),
        "{declined}"
    );
    assert_eq!(
        declined
            .handle
            .note("z".into())
            .await
            .unwrap()
            .context()
            .notes
            .len(),
        2
    );
}

#[tokio::test]
async fn a_read_only_engine_reads_and_refuses_to_write() {
    let (store, services) = (store::fresh(), MockServices::default());
    let writer = open(store.url(), &services).await;
    let token = in_review(&writer, "t").await.token();
    let reader = Engine::builder(store.url())
        .register::<Support>(services)
        .access(Access::ReadOnly)
        .open()
        .await
        .unwrap();
    assert_matches!(
        reader.send(token, approve("ada")).await,
        Err(Error::Store(StoreError::ReadOnly(_)))
    );
    assert_eq!(load_taken_edges(&reader, "t").await, ["ask"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_checkpoint_is_parked_as_it_is() {
    let shared = store::paused();
    let (store, engine) = (
        shared.connect(),
        open(shared.connect(), &MockServices::default()).await,
    );
    in_review(&engine, "t").await;
    let row = store.load_run(&"t".into()).await.unwrap().unwrap();
    overwrite(&store, row, b"rubbish".to_vec()).await;
    tokio::time::sleep(secs(1)).await;

    assert_matches!(
        engine.send(any_visit("t"), approve("ada")).await,
        Err(Error::Unreadable { .. })
    );
    let row = store.load_run(&"t".into()).await.unwrap().unwrap();
    assert_eq!(
        (row.metadata.status, row.metadata.due_at, &*row.checkpoint),
        (Status::Parked, None, &b"rubbish"[..])
    );
    in_review(&engine, "another").await;
}

#[test]
fn a_park_reason_reads_as_a_sentence() {
    let why = Park::InDoubt {
        effect: "charge".into(),
        doubt: staterail::Doubt::TimedOut,
    };
    let error = Error::Parked {
        run: "o".into(),
        why,
    };
    assert_eq!(
        error.to_string(),
        "run `o` is parked: it is unknown whether `charge` acted: an attempt timed out"
    );
}
