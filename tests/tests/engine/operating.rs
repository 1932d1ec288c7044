//! What screens and operators use: JSON in and out, lists, the past, and subscriptions.

use std::assert_matches;

use serde_json::json;
use staterail::engine::{AttemptEnd, Filter, Happened, Status, Update};
use staterail::{Engine, Error, any_visit};
use staterail_tests::services::*;
use staterail_tests::store;

use crate::engine::workflows::support::*;

#[tokio::test]
async fn a_run_can_be_driven_and_shown_with_no_types() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    engine
        .start_json(
            "support",
            "t",
            &json!({"drafts": 4, "notes": []}),
            &json!(null),
        )
        .await
        .unwrap();
    with_timeout(engine.wait_for::<Support, Review>("t"))
        .await
        .unwrap();

    let stranger = Engine::builder(store.url()).open().await.unwrap();
    let view = stranger.show("t").await.unwrap();
    assert_eq!(
        (view.summary.status, view.summary.registered),
        (Status::Waiting, false)
    );
    assert_eq!(
        (&view.state, &view.context["drafts"]),
        (&json!({"Review": {"draft": 5}}), &json!(5))
    );
    assert_eq!(
        view.accepted
            .iter()
            .map(|accepted| &accepted.event)
            .collect::<Vec<_>>(),
        ["approve", "revise", "note"]
    );
    assert_eq!(view.timers[0].due.since(view.summary.updated), secs(60));

    expect_applied(
        engine
            .send_json(&view.accepted[0].token, "approve", json!({"by": "ada"}))
            .await
            .unwrap(),
    );
    with_timeout(engine.finished::<Support>("t")).await.unwrap();
    let last =
        serde_json::to_value(&stranger.history_back("t", u64::MAX, 1).await.unwrap()[0]).unwrap();
    assert_eq!(
        (&last["seq"], &last["states"], &last["cause"]["outcome"]),
        (&json!(3), &json!(["Sent"]), &json!({"ok": 1}))
    );
}

#[tokio::test]
async fn runs_are_listed_by_state_and_status_in_pages() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    for n in 0..7 {
        let run = in_review(&engine, &n.to_string()).await;
        if n % 3 == 0 {
            with_timeout(run.approve("ada".into()).await.unwrap().finished())
                .await
                .unwrap();
        }
    }
    let mut filter = Filter {
        workflow: Some("support".into()),
        state: Some("Review".into()),
        limit: 3,
        ..Filter::default()
    };
    let mut pages = Vec::new();
    while let page @ [.., last] = &*engine.list(&filter).await.unwrap() {
        filter.before = Some(last.number);
        pages.push(page.iter().map(|run| &*run.id).collect::<String>());
    }
    assert_eq!(pages, ["542", "1"]);
    assert_eq!(
        engine
            .list(&Filter {
                status: Some(Status::Done),
                ..Filter::default()
            })
            .await
            .unwrap()
            .len(),
        3
    );
    let mut counts: Vec<_> = engine
        .counts()
        .await
        .unwrap()
        .iter()
        .map(|count| (count.status, count.runs))
        .collect();
    counts.sort();
    assert_eq!(counts, [(Status::Waiting, 4), (Status::Done, 3)]);
}

#[tokio::test(start_paused = true)]
async fn any_step_of_a_long_run_can_be_viewed() {
    let engine = open(store::paused().connect(), &MockServices::default()).await;
    let mut run = in_review(&engine, "t").await;
    for n in 0..300 {
        run = run.note(n.to_string()).await.unwrap();
    }
    assert_eq!(engine.show_at("t", 0).await.unwrap().states, ["Drafting"]);
    for seq in [1, 127, 128, 129, 301] {
        assert_eq!(
            engine.show_at("t", seq).await.unwrap().context["notes"]
                .as_array()
                .unwrap()
                .len() as u64,
            seq - 1
        );
    }
    assert_matches!(
        engine.show_at("t", 302).await,
        Err(Error::NoSuchStep { .. })
    );
    assert_eq!(
        engine.replay("t").await.unwrap().to_string(),
        "all 302 steps agree"
    );
}

#[tokio::test]
async fn subscribers_get_every_entry_however_slowly_they_read() {
    let store = store::fresh();
    let engine = open(store.url(), &MockServices::default()).await;
    let elsewhere = Engine::builder(store.url()).open().await.unwrap();
    let (mut near, mut far) = (
        engine.subscribe("t", 0).unwrap(),
        elsewhere.subscribe("t", 0).unwrap(),
    );
    let far = tokio::spawn(async move {
        let mut updates = Vec::new();
        while let Some(update) = far.next().await.unwrap() {
            updates.push(update);
        }
        updates
    });
    with_timeout(
        in_review(&engine, "t")
            .await
            .approve("ada".into())
            .await
            .unwrap()
            .finished(),
    )
    .await
    .unwrap();

    let history = engine.history("t", 0, 10).await.unwrap();
    let entries: Vec<_> = history
        .into_iter()
        .map(|entry| Update::Entry(entry.into()))
        .collect();
    assert_eq!(with_timeout(far).await.unwrap(), entries);
    assert_matches!(near.next().await, Ok(Some(Update::Progress(emitted))) if emitted.text == "thinking");
    for entry in entries {
        assert_eq!(near.next().await.unwrap(), Some(entry));
    }
    assert_eq!(near.next().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn terminating_records_who_did_it_and_what_was_under_way() {
    let services = MockServices::default();
    services.script("send", [succeed_on_release()]);
    let engine = open(store::paused().connect(), &services).await;
    in_review(&engine, "t")
        .await
        .approve("ada".into())
        .await
        .unwrap();
    engine
        .terminate("t", "wrong customer", "ops")
        .await
        .unwrap();
    assert_matches!(
        engine.finished::<Support>("t").await,
        Err(Error::Ended {
            status: Status::Terminated,
            ..
        })
    );
    assert_matches!(
        engine.send(any_visit("t"), SupportEvent::Revise).await,
        Err(Error::Ended { .. })
    );

    services.release("send");
    tokio::time::sleep(secs(1)).await;
    let history = load_history(&engine, "t").await;
    assert_eq!(
        history[4],
        Happened::Terminated {
            why: "wrong customer".into(),
            by: Some("ops".into())
        }
    );
    assert_matches!(&history[5], Happened::Attempt { end: AttemptEnd::Unused(outcome), .. } if outcome["ok"] == 1);
    assert_eq!(load_taken_edges(&engine, "t").await, ["ask", "approve"]);
}

#[tokio::test(start_paused = true)]
async fn a_terminated_run_shows_what_may_have_acted_though_its_worker_never_reports() {
    let (shared, services) = (store::paused(), MockServices::default());
    services.script("send", [MockBehavior::Hang]);
    let engine = open(shared.connect(), &services).await;
    in_review(&engine, "t")
        .await
        .approve("ada".into())
        .await
        .unwrap();
    services.wait_for_calls("send", 1).await;
    engine
        .terminate("t", "wrong customer", "ops")
        .await
        .unwrap();
    drop(engine);

    let history = load_history(&open(shared.connect(), &services).await, "t").await;
    let sent = &services.calls("send")[0].key;
    assert_matches!(&history[3], Happened::Attempt { end: AttemptEnd::Abandoned, key, .. } if key == sent);
}
