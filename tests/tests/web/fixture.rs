//! An engine with its inspector, and requests to it that need no socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request, request};
use serde_json::{Value, json};
use staterail::engine::{Builder, RunView, Status};
use staterail::ops::web::Inspector;
use staterail::store::internal::Definition;
use staterail::store::{Access, Version};
use staterail::{Engine, Graph, any_visit};
use staterail_tests::store::{self, TestStore};
use staterail_tests::wait_until;
use tower::ServiceExt;

use super::workflows::{Launch, Support, Tally};

pub const TOKEN: &str = "a-token-that-is-long-enough";
pub const CARD: &str = "4242-4242-4242-4242";
pub const MARKUP: &str =
    r#"</bdi><img src=x onerror="document.title='hit'"><script>alert(1)</script>"#;

pub struct InspectorFixture {
    pub engine: Engine,
    pub router: Router,
    pub store: TestStore,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    /// The status, and the kind of error.
    pub fn problem(&self) -> String {
        format!(
            "{} {}",
            self.status,
            self.json()["error"].as_str().unwrap_or("none")
        )
    }
}

pub fn builder(store: &TestStore) -> Builder {
    Engine::builder(store.url())
        .register::<Support>(())
        .register::<Launch>(())
        .register::<Tally>(())
        .secret_key("07".repeat(32).parse().unwrap())
        .project::<Support, _>("customer", |ticket| {
            let approved = ticket.context().approver.is_some();
            json!({ "sees": if approved { "We have replied" } else { "We are on it" } })
        })
}

pub fn inspector(engine: &Engine) -> Inspector {
    Inspector::new(engine.clone())
        .unwrap()
        .token(TOKEN)
        .unwrap()
}

/// A request with nothing but a host.
pub fn bare(method: &str, uri: &str) -> request::Builder {
    Request::builder()
        .method(method)
        .uri(uri)
        .header("host", "localhost:7245")
}

pub fn signed(method: &str, uri: &str) -> request::Builder {
    bare(method, uri)
        .header("authorization", format!("Bearer {TOKEN}"))
        .header("content-type", "application/json")
}

pub async fn ask(router: &Router, request: request::Builder, body: impl Into<Body>) -> Reply {
    let response = router.clone().oneshot(request.body(body.into()).unwrap());
    let (head, body) = response.await.unwrap().into_parts();
    let bytes = to_bytes(body, usize::MAX).await.unwrap();
    Reply {
        status: head.status.as_u16(),
        headers: head.headers,
        text: String::from_utf8(bytes.into()).unwrap(),
    }
}

/// Percent-encodes every byte.
pub fn quoted(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

impl InspectorFixture {
    pub async fn new() -> Self {
        Self::on(store::fresh()).await
    }

    pub async fn on(store: TestStore) -> Self {
        let engine = builder(&store).open().await.unwrap();
        Self {
            router: inspector(&engine).router(),
            engine,
            store,
        }
    }

    pub async fn get(&self, uri: &str) -> Reply {
        ask(&self.router, signed("GET", uri), ()).await
    }

    pub async fn ok(&self, uri: &str) -> Reply {
        let reply = self.get(uri).await;
        assert_eq!(reply.status, 200, "{uri}: {}", reply.text);
        reply
    }

    pub async fn post(&self, call: &str, body: Value) -> Reply {
        ask(
            &self.router,
            signed("POST", &format!("/api/{call}")),
            body.to_string(),
        )
        .await
    }

    pub async fn wait_for_status(&self, id: &str, status: Status) -> RunView {
        wait_until(&format!("{id} being {status}"), async || {
            let run = self.engine.show(id).await.unwrap();
            (run.summary.status == status).then_some(run)
        })
        .await
    }

    pub async fn send(&self, id: &str, event: &str, fields: Value) {
        let sending = self.engine.send_json(any_visit(id), event, fields);
        sending.by("desk").await.unwrap();
    }

    pub async fn open_ticket(&self, id: &str, subject: &str, message: &str) {
        let ticket =
            json!({ "subject": subject, "message": message, "card": CARD, "transcript": message });
        let first = json!({ "Drafting": { "feedback": null } });
        self.engine
            .start_json("support", id, &ticket, &first)
            .await
            .unwrap();
    }

    /// A ticket that waits in `Review`.
    pub async fn review(&self, id: &str, subject: &str) -> RunView {
        let message = "I was charged twice for my March invoice. Could you refund one of them?";
        self.open_ticket(id, subject, message).await;
        self.wait_for_status(id, Status::Waiting).await
    }

    /// A ticket whose mail is in doubt.
    pub async fn parked(&self, id: &str) -> RunView {
        self.review(id, "Lost mail").await;
        self.send(id, "approve", json!({ "agent": 7 })).await;
        self.wait_for_status(id, Status::Parked).await
    }

    pub async fn launch(&self, id: &str, is_regulated: bool) -> RunView {
        let brief = json!({ "product": "Instant Payouts", "is_regulated": is_regulated });
        self.engine
            .start_json("launch", id, &brief, &Value::Null)
            .await
            .unwrap();
        self.wait_for_status(id, Status::Waiting).await
    }

    pub async fn tally(&self, id: &str, events: u32) {
        let first = json!({ "Open": { "count": 0, "notes": [] } });
        self.engine
            .start_json("tally", id, &Value::Null, &first)
            .await
            .unwrap();
        let sending = (0..events).map(|_| self.engine.send_json(any_visit(id), "add", Value::Null));
        let sending: tokio::task::JoinSet<_> = sending.map(IntoFuture::into_future).collect();
        assert!(sending.join_all().await.iter().all(Result::is_ok));
    }

    /// An inspector that knows no workflow, and finds `graph` in the store as that of `support`.
    pub async fn redrawn(&self, graph: &Value) -> Router {
        let graph: Graph = serde_json::from_value(graph.clone()).unwrap();
        let definition = Definition {
            version: Version {
                workflow: "support".into(),
                graph: 1,
                schema: 1,
            },
            encoded_graph: staterail::data::encode(&graph).unwrap().bytes,
        };
        let store = staterail::store::open(self.store.url(), Access::Existing)
            .await
            .unwrap();
        store.put_definition(&definition).await.unwrap();
        inspector(&Engine::builder(store).open().await.unwrap()).router()
    }

    /// Runs of every status.
    pub async fn populate(&self) {
        self.review("ticket-4811", "Refund").await;
        self.send("ticket-4811", "approve", json!({ "agent": 7 }))
            .await;
        self.wait_for_status("ticket-4811", Status::Done).await;
        self.open_ticket("ticket-4812", "Outage", "Is the service down?")
            .await;
        self.wait_for_status("ticket-4812", Status::Failed).await;
        self.review("ticket-4813", "Spam").await;
        self.engine
            .terminate("ticket-4813", "It is spam.", "desk")
            .await
            .unwrap();
        self.launch("spring-cards", false).await;
        self.send("spring-cards", "accept", Value::Null).await;
        self.parked("ticket-4814").await;
        self.open_ticket("ticket-4815", "Rate limit", "How do I export my data?")
            .await;
        let has_failed =
            async || (self.engine.show("ticket-4815").await.ok()?.entries > 1).then_some(());
        wait_until("a failed attempt", has_failed).await;
        self.launch("instant-payouts", true).await;
        for event in ["pause", "resume", "accept"] {
            self.send("instant-payouts", event, Value::Null).await;
        }
        self.review("ticket-4816", "Charged twice").await;
        let feedback = json!({ "feedback": "Say that the refund is on its way." });
        self.send("ticket-4816", "revise", feedback).await;
        self.wait_for_status("ticket-4816", Status::Waiting).await;
        self.review("ticket-4817", "Invoice").await;
    }
}
