//! Who is refused.

use axum::{Extension, Router};
use serde_json::json;
use staterail::engine::Status;
use staterail::ops::web::{DEFAULT_ADDRESS, Inspector, Operator};
use staterail::store::Access;

use super::fixture::*;

const READS: [&str; 20] = [
    "/runs",
    "/inbox",
    "/workflows?workflow=support",
    "/run?id=ticket",
    "/run?id=ticket&at=1",
    "/api/runs",
    "/fleet",
    "/queue?name=bank",
    "/bulk?action=terminate",
    "/api/bulk/count?action=terminate",
    "/api/workers",
    "/api/counts",
    "/api/queues",
    "/api/inbox",
    "/api/inbox/runs",
    "/api/run?id=ticket",
    "/api/history?id=ticket",
    "/api/frame?id=ticket&at=0",
    "/api/graph?workflow=support&graph=1&schema=1",
    "/run?id=ticket&at=0",
];
const WRITES: [&str; 8] = [
    "/api/backfill",
    "/api/bulk/apply",
    "/api/start",
    "/api/start-or-send",
    "/api/send",
    "/api/resolve",
    "/api/retry",
    "/api/terminate",
];
const TERMINATE: &str = r#"{"id": "ticket", "reason": "spam"}"#;

#[tokio::test]
async fn nothing_is_shown_or_done_without_the_token() {
    let site = InspectorFixture::new().await;
    site.review("ticket", "Refund").await;
    let reads = READS.into_iter().chain(["/attachment", "/api/attachment"]);
    for (method, uri) in reads
        .map(|uri| ("GET", uri))
        .chain(WRITES.map(|uri| ("POST", uri)))
    {
        for (header, value) in [
            ("accept", "*/*".to_owned()),
            ("authorization", "Bearer ".to_owned()),
            ("authorization", format!("Bearer {TOKEN}x")),
            ("authorization", format!("Basic {TOKEN}")),
            ("cookie", format!("token={TOKEN}")),
        ] {
            let reply = ask(
                &site.router,
                bare(method, uri).header(header, value),
                TERMINATE,
            )
            .await;
            assert_eq!(reply.status, 401, "{uri}");
            assert!(!reply.text.contains("support") && !reply.text.contains(TOKEN));
        }
    }
}

#[tokio::test]
async fn the_defaults_are_loopback_and_a_random_token() {
    let site = InspectorFixture::new().await;
    let new = || Inspector::new(site.engine.clone()).unwrap();
    assert!(DEFAULT_ADDRESS.ip().is_loopback());
    let inspector = new();
    assert_ne!(inspector.access_token(), new().access_token());
    assert!(!format!("{inspector:?}").contains(inspector.access_token()));
    assert!(new().token("").is_err() && new().token("hunter2").is_err());
    assert_eq!(
        new().token(&format!("{TOKEN}\r\n")).unwrap().access_token(),
        TOKEN
    );
}

#[tokio::test]
async fn only_known_host_names_are_answered() {
    let site = InspectorFixture::new().await;
    let router = inspector(&site.engine).allow_host("ops.example").router();
    for (host, status) in [
        ("localhost", 200),
        ("127.0.0.1:80", 200),
        ("[::1]:7245", 200),
        ("[::1]", 200),
        ("OPS.example:8443", 200),
        ("rebound.example:7245", 403),
        ("localhost.rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
        ("localhost:1@rebound.example", 403),
        ("", 403),
    ] {
        for uri in ["/runs", "/api/runs", "/inspector.js"] {
            let mut request = signed("GET", uri);
            request
                .headers_mut()
                .unwrap()
                .insert("host", host.parse().unwrap());
            assert_eq!(
                ask(&router, request, ()).await.status,
                status,
                "{host} {uri}"
            );
        }
    }
}

#[tokio::test]
async fn another_site_cannot_post_in_a_signed_in_operators_name() {
    let site = InspectorFixture::new().await;
    site.review("ticket", "Refund").await;
    let router = site
        .router
        .clone()
        .layer(Extension(Operator("on-call".into())));
    let post = async |kind, (header, value)| {
        let request = bare("POST", "/api/terminate").header("content-type", kind);
        ask(&router, request.header(header, value), TERMINATE)
            .await
            .problem()
    };
    for foreign in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://localhost:9"),
        ("origin", "null"),
    ] {
        assert_eq!(post("application/json", foreign).await, "403 cross_site");
    }
    assert_eq!(post("text/plain", ("accept", "*/*")).await, "415 invalid");
    assert_eq!(
        post("application/json", ("origin", "http://localhost:7245")).await,
        "200 none"
    );
    assert_eq!(
        site.ok("/api/history?id=ticket").await.json()[0]["by"],
        "on-call"
    );
}

#[tokio::test]
async fn a_read_only_inspector_has_no_forms_and_takes_no_post() {
    let site = InspectorFixture::new().await;
    site.review("ticket", "Refund").await;
    let router = inspector(&site.engine).read_only().router();
    assert!(site.ok("/run?id=ticket").await.text.contains("data-call"));
    let page = ask(&router, signed("GET", "/run?id=ticket"), ()).await.text;
    assert!(page.contains("Review") && !page.contains("data-call"));
    for uri in WRITES {
        assert_eq!(
            ask(&router, signed("POST", uri), TERMINATE).await.problem(),
            "403 read_only"
        );
    }
    site.wait_for_status("ticket", Status::Waiting).await;
}

#[tokio::test]
async fn every_answer_is_hardened_and_holds_no_secret() {
    let site = InspectorFixture::new().await;
    site.review("ticket", "Refund").await;
    for uri in READS {
        let reply = site.ok(uri).await;
        let policy = reply.headers["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert_eq!(reply.headers["cache-control"], "no-store");
        assert!(!reply.text.contains(CARD), "{uri}");
    }
    assert!(
        site.ok("/run?id=ticket")
            .await
            .text
            .contains("secret, redacted")
    );

    let store = staterail::store::open(site.store.url(), Access::ReadOnly)
        .await
        .unwrap();
    let secrets = store.list_secrets(None, 1).await.unwrap();
    let sealed = site
        .get(&format!("/api/attachment?id={}", secrets[0].0))
        .await;
    assert_eq!(sealed.problem(), "404 not_found");
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused() {
    let site = InspectorFixture::new().await;
    let reply = site
        .post(
            "terminate",
            json!({ "id": "t", "reason": "x".repeat(8 << 20) }),
        )
        .await;
    assert_eq!(reply.problem(), "413 invalid");
}

#[tokio::test]
async fn it_leaves_the_rest_of_an_application_alone() {
    let site = InspectorFixture::new().await;
    let application = Router::new()
        .nest_service("/ops/flows", site.router.clone())
        .fallback(async || "the application");
    let get = async |uri| ask(&application, bare("GET", uri), ()).await;
    assert_eq!(get("/ops/flows").await.headers["location"], "./flows/runs");
    assert_eq!(get("/ops/flows/").await.headers["location"], "runs");
    assert_eq!(get("/ops/flows/api/runs").await.status, 401);
    assert_eq!(get("/runs").await.text, "the application");
}
