//! The JSON API.

use serde_json::{Value, json};
use staterail::engine::Status;

use super::fixture::*;

fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[tokio::test]
async fn runs_are_filtered_paged_and_counted() {
    let site = InspectorFixture::new().await;
    site.populate().await;
    let ids = async |query| each(&site.ok(&format!("/api/runs?{query}")).await.json(), "id");
    assert_eq!(
        ids("workflow=launch").await,
        json!(["instant-payouts", "spring-cards"])
    );
    assert_eq!(ids("status=parked").await, json!(["ticket-4814"]));
    assert_eq!(
        ids("state=Review&status=waiting").await,
        json!(["ticket-4817", "ticket-4816"])
    );
    assert_eq!(
        ids("state=Active.Preparing").await,
        json!(["instant-payouts"])
    );

    let first = site.ok("/api/runs?limit=2").await.json();
    let rest = format!("/api/runs?before={}", first[1]["number"].as_str().unwrap());
    let rest = each(&site.ok(&rest).await.json(), "id");
    assert_eq!(
        (&rest[0], rest.as_array().unwrap().len()),
        (&json!("instant-payouts"), 7)
    );

    let counts = site.ok("/api/counts").await.json();
    let counts = counts.as_array().unwrap().iter();
    assert_eq!(
        counts
            .map(|count| count["runs"].as_u64().unwrap())
            .sum::<u64>(),
        9
    );
}

#[tokio::test]
async fn the_inbox_has_what_is_parked_and_what_waits_for_an_event() {
    let site = InspectorFixture::new().await;
    site.populate().await;
    let inbox = site.ok("/api/inbox").await.json();
    // No event is marked, so `pause` counts too.
    assert_eq!(
        each(&inbox, "state"),
        json!([null, "Active", "Active.Preparing.Legal.Counsel", "Review"])
    );
    assert_eq!(each(&inbox, "runs"), json!([1, 2, 1, 2]));
    assert_eq!(inbox[3]["events"], json!(["approve", "revise"]));
    assert_eq!(each(&inbox[0]["newest"], "id"), json!(["ticket-4814"]));
}

#[tokio::test]
async fn an_event_goes_to_one_visit_and_once_for_each_key() {
    let site = InspectorFixture::new().await;
    site.review("t", "Refund").await;
    let token = site.ok("/api/run?id=t").await.json()["accepted"][0]["token"].clone();
    let revise =
        json!({ "token": token, "event": "revise", "fields": { "feedback": "more" }, "key": "k" });
    let first = site.post("send", revise.clone()).await.json();
    assert_eq!(first["applied"]["states"], json!(["Drafting"]));
    site.wait_for_status("t", Status::Waiting).await;
    assert_eq!(
        site.post("send", revise).await.json()["applied"]["repeated"],
        true
    );

    let approve = json!({ "token": token, "event": "approve", "fields": { "agent": 7 } });
    assert_eq!(site.post("send", approve).await.problem(), "409 stale");
    let history = site.ok("/api/history?id=t&from=2&limit=1").await.json();
    assert_eq!(history[0]["cause"]["by"], "inspector");
    assert_eq!(
        each(&site.ok("/api/history?id=t").await.json(), "seq"),
        json!([3, 2, 1, 0])
    );
    let frame = site.ok("/api/frame?id=t&at=2").await.json();
    assert_eq!(
        frame["state"],
        json!({ "Drafting": { "feedback": "more" } })
    );
}

#[tokio::test]
async fn a_deferred_event_is_held() {
    let site = InspectorFixture::new().await;
    site.launch("l", true).await;
    site.send("l", "pause", Value::Null).await;
    let held = site
        .post(
            "send",
            json!({ "any_visit": "l", "event": "accept", "key": "k" }),
        )
        .await;
    assert_eq!(
        (held.status, held.json()),
        (202, json!({ "held": { "key": "k" } }))
    );
}

#[tokio::test]
async fn a_mistake_is_named() {
    let site = InspectorFixture::new().await;
    let entries = site.review("t", "Refund").await.entries;
    let approve = |fields| json!({ "any_visit": "t", "event": "approve", "fields": fields });
    for (body, problem, words) in [
        (approve(json!({ "agent": "me" })), "400 invalid", "agent"),
        (
            approve(json!({ "agent": 0 })),
            "409 refused",
            "agent 0 is off duty",
        ),
        (
            json!({ "any_visit": "t", "event": "aprove" }),
            "400 invalid",
            "`approve`",
        ),
        (
            json!({ "any_visit": "u", "event": "approve" }),
            "404 not_found",
            "no run `u`",
        ),
        (json!({ "event": "approve" }), "400 invalid", "any_visit"),
        (
            json!({ "token": "x", "event": "approve" }),
            "400 invalid",
            "token",
        ),
        (
            json!({ "run": "t", "event": "approve" }),
            "400 invalid",
            "unknown field `run`",
        ),
    ] {
        let reply = site.post("send", body).await;
        assert_eq!(reply.problem(), problem, "{}", reply.text);
        assert!(reply.text.contains(words), "{}", reply.text);
    }
    for (uri, problem) in [
        ("/api/runs?status=asleep", "400 invalid"),
        ("/api/runs?limit=201", "400 invalid"),
        ("/api/runs?stat=Review", "400 invalid"),
        ("/api/history?id=t&from=0&to=1", "400 invalid"),
        ("/api/frame?id=t&at=99", "404 not_found"),
        (
            "/api/graph?workflow=support&graph=9&schema=1",
            "404 not_found",
        ),
    ] {
        assert_eq!(site.get(uri).await.problem(), problem, "{uri}");
    }
    assert_eq!(site.engine.show("t").await.unwrap().entries, entries);
}

#[tokio::test]
async fn an_operator_resolves_retries_and_terminates() {
    let site = InspectorFixture::new().await;
    for (id, outcome, status) in [
        ("acted", json!({ "succeeded": "mail-1" }), Status::Done),
        (
            "did-not",
            json!({ "failed": "not in the outbox" }),
            Status::Failed,
        ),
    ] {
        site.parked(id).await;
        let order = json!({ "id": id, "effect": "send", "outcome": outcome });
        assert_eq!(site.post("resolve", order).await.status, 200);
        site.wait_for_status(id, status).await;
    }

    let entries = site.parked("again").await.entries;
    let retry = async |entries| {
        site.post("retry", json!({ "id": "again", "entries": entries }))
            .await
    };
    assert_eq!(retry(entries - 1).await.problem(), "409 stale");
    assert_eq!(retry(entries).await.status, 200);
    site.wait_for_status("again", Status::Done).await;

    site.review("spam", "Spam").await;
    let order = json!({ "id": "spam", "reason": "spam" });
    assert_eq!(site.post("terminate", order.clone()).await.status, 200);
    assert_eq!(
        site.post("terminate", order).await.problem(),
        "409 conflict"
    );
    site.wait_for_status("spam", Status::Terminated).await;
}

#[tokio::test]
async fn blobs_and_logs_are_read_by_their_references() {
    let site = InspectorFixture::new().await;
    let read = async |id: &Value| {
        site.ok(&format!("/api/attachment?id={}", id.as_str().unwrap()))
            .await
            .json()
    };
    site.open_ticket("t", "Refund", "hello").await;
    let run = site.wait_for_status("t", Status::Waiting).await;
    assert_eq!(
        read(&run.context["transcript"]["$blob"]).await,
        json!(["hello"])
    );

    site.tally("n", 0).await;
    for text in ["one", "two"] {
        site.send("n", "note", json!({ "text": text })).await;
    }
    let state = site.engine.show("n").await.unwrap().state;
    assert_eq!(
        read(&state["Open"]["notes"]["$log"]["head"]).await,
        json!(["two", "one"])
    );
}

#[tokio::test]
async fn runs_are_found_by_query_and_deleted() {
    let site = InspectorFixture::new().await;
    site.populate().await;
    let uri = "/api/find?id_prefix=ticket-&state=Review&status=waiting&limit=1\
               &created_since=2020-01-01T00:00:00Z";
    let first = site.ok(uri).await.json();
    let next = format!("{uri}&after={}", first["next"].as_str().unwrap());
    let second = site.ok(&next).await.json();
    assert_eq!(each(&first["runs"], "id"), json!(["ticket-4816"]));
    assert_eq!(each(&second["runs"], "id"), json!(["ticket-4817"]));
    assert_eq!(second["next"], Value::Null);

    for (parameters, expected) in [
        ("where=size=1&where=size%3C2", "size"),
        ("sort=best", "best"),
        ("entered_before=noon", "noon"),
        ("colour=red", "colour"),
    ] {
        let problem = site.get(&format!("/api/find?{parameters}")).await.json();
        assert!(
            problem["message"].as_str().unwrap().contains(expected),
            "{problem}"
        );
    }

    let request = json!({"id": "ticket-4816"});
    assert_eq!(
        site.post("delete", request.clone()).await.json()["error"],
        "conflict"
    );
    site.post("terminate", json!({"id": "ticket-4816", "reason": "spam"}))
        .await;
    assert_eq!(
        site.post("delete", request).await.json(),
        json!({"deleted_count": 1})
    );
}
