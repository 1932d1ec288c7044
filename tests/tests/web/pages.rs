//! What the pages say.

use serde_json::{Value, json};
use staterail::Engine;
use staterail::engine::Status;
use staterail::store::Access;

use super::fixture::*;

/// The `attribute` of each of the chart's groups that has the class.
fn marked(page: &str, class: &str, attribute: &str) -> Vec<String> {
    let value = |tag: &str, name: &str| {
        let (_, rest) = tag.split_once(&format!("{name}=\""))?;
        Some(rest.split('"').next()?.to_owned())
    };
    let tags = page
        .split("<g ")
        .skip(1)
        .filter_map(|rest| rest.split('>').next());
    tags.filter(|tag| value(tag, "class").is_some_and(|all| all.split(' ').any(|one| one == class)))
        .filter_map(|tag| value(tag, attribute))
        .collect()
}

/// A page without its tags.
fn words(page: &str) -> String {
    page.split('<')
        .filter_map(|piece| Some(piece.split_once('>')?.1))
        .collect()
}

#[track_caller]
fn assert_says(page: &str, phrases: &[&str]) {
    let words = words(page);
    for phrase in phrases {
        assert!(words.contains(phrase), "no {phrase:?} in: {words}");
    }
}

#[tokio::test]
async fn the_chart_marks_the_active_states_and_the_branch_taken() {
    let site = InspectorFixture::new().await;
    site.launch("l", true).await;
    let page = site.ok("/run?id=l").await.text;
    let active = marked(&page, "active", "data-state");
    let names: Vec<_> = active
        .iter()
        .filter_map(|path| path.rsplit('.').next())
        .collect();
    assert_eq!(
        names,
        ["Active", "Preparing", "Copy", "Editing", "Legal", "Counsel"]
    );
    let screened = |arrows: Vec<String>| {
        arrows
            .iter()
            .filter(|actions| *actions == "screened")
            .count()
    };
    assert_eq!(screened(marked(&page, "arrow", "data-actions")), 2);
    let mut taken = marked(&page, "taken", "data-actions");
    taken.sort();
    assert_eq!(taken, ["screened", "written"]);

    let start = site.ok("/run?id=l&at=0").await.text;
    assert!(
        marked(&start, "active", "data-state").contains(&"Active.Preparing.Copy.Writing".into())
    );
    assert!(marked(&start, "taken", "data-actions").is_empty());
}

#[tokio::test]
async fn a_run_shows_its_attempts_timers_usage_and_projection() {
    let site = InspectorFixture::new().await;
    site.populate().await;
    let page = async |uri| site.ok(uri).await.text;
    assert_says(
        &page("/run?id=ticket-4816").await,
        &[
            "write attempt 1 failed",
            "the model is overloaded",
            "write succeeded on attempt 2",
            "revise by desk",
            "expiretimer, due",
            "3,680 tokens in, 424 out",
            "We are on it",
        ],
    );
    assert_says(
        &page("/run?id=ticket-4815").await,
        &["attempt 2 of 3, due", "RateLimited"],
    );
    assert_says(
        &page("/run?id=ticket-4814").await,
        &["Parked: it is unknown", "send did act", "Retry"],
    );
    let parked = site.engine.show("ticket-4814").await.unwrap();
    assert_says(
        &page("/run?id=ticket-4814").await,
        &[&parked.effects[0].attempts[0].key],
    );
    assert_says(
        &page("/inbox").await,
        &["ticket-4814", "it is unknown whether send acted"],
    );
    assert_says(
        &page("/runs?workflow=support").await,
        &["All7", "waiting2", "launch2", "Review3"],
    );
    assert!(!page("/run?id=ticket-4811").await.contains("data-call"));
}

#[tokio::test]
async fn a_past_step_shows_what_it_changed_and_has_no_forms() {
    let site = InspectorFixture::new().await;
    site.tally("n", 200).await;
    let page = site.ok("/run?id=n&at=130").await.text;
    assert_says(&page, &["What changedstate.Open.count129130State"]);
    assert!(!page.contains("data-call"));
    assert_eq!(site.get("/run?id=n&at=201").await.status, 404);
}

#[tokio::test]
async fn an_engine_with_no_workflows_shows_runs_all_the_same() {
    let site = InspectorFixture::new().await;
    site.review("t", "Refund").await;
    let engine = Engine::builder(site.store.url()).access(Access::ReadOnly);
    let router = inspector(&engine.open().await.unwrap()).router();
    for (uri, state) in [("/run?id=t", "Review"), ("/run?id=t&at=0", "Drafting")] {
        let page = ask(&router, signed("GET", uri), ()).await.text;
        assert_eq!(marked(&page, "active", "data-state"), [state]);
    }
}

#[tokio::test]
async fn markup_stays_text_everywhere() {
    let site = InspectorFixture::new().await;
    site.open_ticket(MARKUP, MARKUP, MARKUP).await;
    site.wait_for_status(MARKUP, Status::Waiting).await;
    site.send(MARKUP, "revise", json!({ "feedback": MARKUP }))
        .await;
    let run = site.wait_for_status(MARKUP, Status::Waiting).await;

    // A graph is data too: this engine knows it only from the store.
    let graph = site
        .ok("/api/graph?workflow=support&graph=1&schema=1")
        .await
        .text;
    let markup = Value::from(MARKUP).to_string();
    let graph = graph
        .replace("\"Escalated\"", &markup)
        .replace("\"revise\"", &markup);
    let router = site.redrawn(&graph.parse().unwrap()).await;

    let (id, blob) = (
        quoted(MARKUP),
        run.context["transcript"]["$blob"].as_str().unwrap(),
    );
    for uri in [
        "/runs".into(),
        "/inbox".into(),
        "/workflows".into(),
        format!("/run?id={id}"),
        format!("/run?id={id}&at=2"),
        format!("/run?id={id}x"),
        format!("/attachment?id={blob}"),
    ] {
        let page = ask(&router, signed("GET", &uri), ()).await.text;
        assert!(page.contains("&lt;script&gt;"), "{uri}");
        assert!(
            !page.contains("<img src=x") && !page.contains("<script>"),
            "{uri}"
        );
    }
}

#[tokio::test]
async fn a_page_stays_small_however_large_the_run() {
    let site = InspectorFixture::new().await;
    site.open_ticket("t", "Refund", &"é".repeat(500_000)).await;
    site.wait_for_status("t", Status::Waiting).await;
    site.send("t", "revise", json!({ "feedback": "x".repeat(1_000_000) }))
        .await;
    site.wait_for_status("t", Status::Waiting).await;
    let page = site.ok("/run?id=t").await.text;
    assert!(page.len() < 300_000, "{}", page.len());
    assert_says(&page, &["more bytes"]);

    site.tally("short", 100).await;
    site.tally("long", 2000).await;
    let (short, long) = (
        site.ok("/run?id=short").await,
        site.ok("/run?id=long").await,
    );
    assert!(long.text.len() < short.text.len() + 1000);
}
