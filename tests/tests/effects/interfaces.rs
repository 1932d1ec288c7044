//! Queues and heartbeats in the command line and the JSON API.

use std::process::Command;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use serde_json::{Value, json};
use staterail::Engine;
use staterail::engine::Queue;
use staterail::ops::web::Inspector;
use staterail_tests::store;
use tower::ServiceExt;

use crate::effects::fairness::{Batch, Customer, PageCount, batch::Rendering};
use crate::effects::job::sleep_ms;

const ACCESS_TOKEN: &str = "a-token-that-is-long-enough-to-pass";

#[tokio::test]
async fn depth_partitions_and_heartbeats_are_shown() {
    let store = store::fresh();
    let builder = Engine::builder(store.url()).register::<Batch>(Default::default());
    let engine = Box::pin(
        builder
            .queue(Queue::new("render").partition_concurrency(1))
            .open(),
    )
    .await
    .unwrap();
    let customer = Customer {
        tenant: "acme".into(),
        priority: 3,
    };
    engine
        .start::<Batch>(
            "batch",
            customer,
            Rendering {
                page_count: PageCount(1000),
            },
        )
        .await
        .unwrap();

    let router = Inspector::new(engine.clone())
        .unwrap()
        .token(ACCESS_TOKEN)
        .unwrap()
        .router();
    let get_json = async |uri: &str| {
        let request = Request::get(uri)
            .header("host", "localhost")
            .header("authorization", format!("Bearer {ACCESS_TOKEN}"));
        let response = router
            .clone()
            .oneshot(request.body(Body::empty()).unwrap())
            .await
            .unwrap();
        let status = response.status().as_u16();
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        (status, serde_json::from_slice::<Value>(&body).unwrap())
    };
    let attempt = loop {
        let (status, run) = get_json("/api/run?id=batch").await;
        assert_eq!(status, 200, "{run}");
        match &run["effects"][0]["attempts"][0] {
            attempt if attempt["heartbeat"].is_object() => break attempt.clone(),
            _ => sleep_ms(10).await,
        }
    };
    assert_eq!(attempt["heartbeat"]["progress"], attempt["item"]);
    assert_eq!(
        (&attempt["partition"], &attempt["priority"]),
        (&json!("acme"), &json!(3))
    );
    assert_eq!(
        get_json("/api/queues").await.1[0]["limits"]["partition_concurrency"],
        1
    );
    assert_eq!(
        get_json("/api/queue?name=render").await.1["partitions"][0]["key"],
        "acme"
    );
    assert_eq!(get_json("/api/queue?name=rendr").await.0, 404);

    // A command blocks this runtime, so the worker stands still meanwhile.
    let run_command = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_payouts"));
        let output = command
            .args(["--store", store.url()])
            .args(arguments)
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (
            output.status.code(),
            text.split_whitespace().collect::<Vec<_>>().join(" "),
        )
    };
    while engine.show("batch").await.unwrap().effects[0].attempts[0]
        .heartbeat
        .is_none()
    {
        sleep_ms(10).await;
    }
    let expectations = [
        (
            &["queues"][..],
            0,
            "QUEUE WAITING RUNNING OLDEST PARTITIONS LIMITS render 1 1",
        ),
        (
            &["queues", "render"],
            0,
            "PARTITION WAITING RUNNING OLDEST acme 1 1",
        ),
        (&["queues", "rendr"], 3, "rendr"),
        (
            &["show", "batch"],
            0,
            "partition `acme`, priority 3; last heartbeat",
        ),
    ];
    for (arguments, expected_code, expected_text) in expectations {
        let (code, text) = run_command(arguments);
        assert!(
            code == Some(expected_code) && text.contains(expected_text),
            "{arguments:?}: {text}"
        );
    }
}
