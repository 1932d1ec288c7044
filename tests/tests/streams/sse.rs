//! A stream as an HTTP response.

use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde_json::{Value, json};
use staterail::Engine;
use staterail_tests::store::Paused;

use crate::streams::fixture::*;

async fn request_stream(engine: &Engine, run_id: &str, last_event_id: &str) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert("Last-Event-ID", last_event_id.parse().unwrap());
    engine.read_stream(run_id, None).into_sse(&headers).await
}

async fn read_body(response: Response) -> String {
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await;
    String::from_utf8(body.unwrap().into()).unwrap()
}

fn list_fields<'a>(body: &'a str, prefix: &str) -> Vec<&'a str> {
    (body.lines().filter_map(|line| line.strip_prefix(prefix))).collect()
}

#[tokio::test(start_paused = true)]
async fn response_follows_the_run_and_resumes_after_the_last_event_id() {
    let engine = open_worker(Paused::memory().connect(), &create_model()).await;
    let response = request_stream(&engine, RUN_ID, "").await;
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    let body = tokio::spawn(read_body(response));
    let injection = "a\r\n\nevent:done\n\n";
    say(&engine, RUN_ID, injection).await;
    wait_until_idle(&engine, RUN_ID).await;
    send_event(&engine, RUN_ID, SpeakerEvent::Finish).await;

    let body = body.await.unwrap();
    let (ids, data) = (list_fields(&body, "id: "), list_fields(&body, "data: "));
    let frame: Value = serde_json::from_str(data[1]).unwrap();
    let expected = json!({
        "cursor": ids[1], "run_id": RUN_ID, "effect": "speak", "effect_key": frame["effect_key"],
        "attempt": 1, "call_id": 1, "message_index": 1, "type": "text", "data": injection,
    });
    assert_eq!((ids.len(), frame), (3, expected));
    assert_eq!(list_fields(&body, "event:"), [" done"]);

    let resumed = read_body(request_stream(&engine, RUN_ID, ids[0]).await).await;
    assert_eq!(list_fields(&resumed, "id: "), ids[1..]);
    for (run_id, last_event_id, status) in [
        (RUN_ID, ids[2], StatusCode::NO_CONTENT),
        (RUN_ID, "latest", StatusCode::BAD_REQUEST),
        ("absent", "", StatusCode::NOT_FOUND),
    ] {
        assert_eq!(
            request_stream(&engine, run_id, last_event_id)
                .await
                .status(),
            status
        );
    }
}
