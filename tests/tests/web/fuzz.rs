//! Seeded requests, most of them wrong.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};
use staterail_tests::wait_until;

use super::fixture::*;

const CASES: usize = 1500;

/// Each route, with values that it takes.
fn routes(token: &str) -> Vec<(&'static str, Value)> {
    let run = "ticket-4816";
    vec![
        ("/", json!({})),
        ("/inbox", json!({})),
        (
            "/runs",
            json!({ "workflow": "support", "state": "Review", "status": "waiting", "before": 9, "limit": 2 }),
        ),
        ("/run", json!({ "id": run, "at": 2 })),
        ("/run", json!({ "id": "instant-payouts" })),
        (
            "/workflows",
            json!({ "workflow": "launch", "graph": 1, "schema": 1 }),
        ),
        ("/attachment", json!({ "id": "ab".repeat(32), "limit": 1 })),
        (
            "/api/runs",
            json!({ "workflow": "support", "state": "Review", "before": 9, "limit": 2 }),
        ),
        ("/api/run", json!({ "id": run })),
        ("/api/history", json!({ "id": run, "from": 1, "limit": 5 })),
        ("/api/history", json!({ "id": run, "to": 1 })),
        ("/api/frame", json!({ "id": run, "at": 1 })),
        (
            "/api/graph",
            json!({ "workflow": "launch", "graph": 1, "schema": 1 }),
        ),
        (
            "/api/send",
            json!({ "token": token, "event": "approve", "fields": { "agent": 0 }, "key": "k" }),
        ),
        (
            "/api/send",
            json!({ "any_visit": "n", "event": "note", "fields": { "text": "x" } }),
        ),
        (
            "/api/resolve",
            json!({ "id": "ticket-4814", "effect": "send", "outcome": { "succeeded": 1 } }),
        ),
        ("/api/retry", json!({ "id": run, "entries": 1 })),
        (
            "/api/terminate",
            json!({ "id": "ticket-4817", "reason": "x" }),
        ),
    ]
}

fn odd_value() -> impl Strategy<Value = Value> {
    let edges = vec![
        json!(0),
        json!(-1),
        json!(u32::MAX),
        json!(i64::MAX),
        json!(u64::MAX),
        json!(1e308),
        Value::Null,
        json!(""),
        json!("\0"),
        json!(".."),
        json!("a\r\nb: c"),
        json!(MARKUP),
        json!("é".repeat(3000)),
        json!({ "text": MARKUP }),
        json!({ "text": { "$blob": "00" } }),
        json!({ "$secret": "redacted" }),
        (0..200).fold(Value::Null, |inner, _| json!([inner])),
    ];
    prop_oneof![3 => select(edges), 1 => ".{0,12}".prop_map(Value::from), 1 => (0..8).prop_map(Value::from)]
}

#[tokio::test]
async fn no_request_panics_fails_the_server_or_gets_a_large_answer() {
    let site = InspectorFixture::new().await;
    site.populate().await;
    site.tally("n", 0).await;
    let token = site.engine.show("ticket-4816").await.unwrap().active[0]
        .token
        .to_string();
    let changes =
        prop::collection::vec((0..6usize, prop::option::weighted(0.9, odd_value())), 0..3);
    let damage = prop::option::weighted(0.1, (any::<Index>(), any::<u8>()));
    let requests = (select(routes(&token)), changes, damage);

    let (mut runner, mut served) = (TestRunner::deterministic(), 0);
    for _ in 0..CASES {
        let ((path, mut values), changes, damage) =
            requests.new_tree(&mut runner).unwrap().current();
        let fields = values.as_object_mut().unwrap();
        for (at, value) in changes {
            let name = fields
                .keys()
                .nth(at % fields.len().max(1))
                .cloned()
                .unwrap_or_default();
            match value {
                Some(value) => fields.insert(name, value),
                None => fields.remove(&name),
            };
        }
        let query = fields.iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
            format!("{name}={}", quoted(&text))
        });
        let mut uri = format!("{path}?{}", query.collect::<Vec<_>>().join("&"));
        let mut body = values.to_string().into_bytes();
        if let Some((at, byte)) = damage {
            *at.get_mut(&mut body) = byte;
            uri += &format!("%{byte:x}");
        }
        let is_write = ["send", "resolve", "retry", "terminate"]
            .iter()
            .any(|call| path.ends_with(call));
        let reply = ask(
            &site.router,
            signed(if is_write { "POST" } else { "GET" }, &uri),
            body,
        )
        .await;

        assert!(reply.status < 500, "{path} {values}: {}", reply.text);
        assert!(reply.text.len() < 64 << 10, "{path} {values}");
        assert!(!reply.text.contains(CARD));
        if path.starts_with("/api/") {
            assert_eq!(reply.json().get("error").is_some(), reply.status >= 400);
        } else {
            assert!(!reply.text.contains("<script>"), "{path} {values}");
        }
        served += usize::from(reply.status == 200);
    }
    assert!(
        served > CASES / 5,
        "too few requests got past the checks: {served}"
    );
}

/// A tree of states, with edges between any two: ancestors, descendants and themselves too.
fn graph(states: usize, edges: usize) -> impl Strategy<Value = Value> {
    let parents = prop::collection::vec(any::<Index>(), states);
    let edges = prop::collection::vec((0..states, 0..states, 0..states, 0..10), edges);
    (parents, edges).prop_map(|(parents, edges)| {
        let name = |state: usize| format!("S{state}");
        let parent = |state: usize| Some(parents[state].index(2 * state + 1)).filter(|&parent| parent < state);
        let states = (0..parents.len()).map(|state| {
            let is_leaf = (0..parents.len()).all(|other| parent(other) != Some(state));
            let is_first = (0..state).all(|other| parent(other) != parent(state));
            let kind = if is_leaf { "leaf" } else { ["compound", "parallel"][state % 2] };
            json!({ "name": name(state), "parent": parent(state).map(name), "kind": kind, "initial": is_first, "defers": [] })
        });
        let edges = edges.into_iter().map(|(from, to, other, shape)| {
            let [from, to, other] = [from, to, other].map(name);
            let (sources, targets) = match shape {
                0 => (json!([from, other]), json!([{ "state": to }])),
                1 => (json!([from]), json!([{ "state": to }, { "state": other }])),
                _ => (json!([from]), json!([{ "state": to }])),
            };
            json!({ "action": "go", "trigger": "auto", "sources": sources, "branches": [targets] })
        });
        let (states, edges): (Vec<_>, Vec<_>) = (states.collect(), edges.collect());
        json!({ "name": "support", "graph": 1, "schema": 1, "states": states, "edges": edges, "events": [], "effects": [] })
    })
}

#[tokio::test]
async fn any_graph_is_drawn_whole_or_refused_for_its_size() {
    let (site, mut runner) = (InspectorFixture::new().await, TestRunner::deterministic());
    site.review("t", "Refund").await;
    let mut page = async |states, edges| {
        let graph = graph(states, edges)
            .new_tree(&mut runner)
            .unwrap()
            .current();
        let router = site.redrawn(&graph).await;
        let drawn = async || {
            let page = ask(&router, signed("GET", "/run?id=t"), ()).await.text;
            (!page.contains("still being laid out")).then_some(page)
        };
        (wait_until("the chart", drawn).await, graph)
    };
    for states in (1..=12).cycle().take(24).chain([42]) {
        let (page, graph) = page(states, states * 3 / 2).await;
        assert_eq!(page.matches("data-state=").count(), states, "{graph}");
        assert!(
            !page.contains("NaN") && !page.contains(r#" d="""#),
            "{graph}"
        );
    }
    assert!(
        page(300, 301)
            .await
            .0
            .contains("more than 600 states and edges")
    );
}
