//! The stores of release 0.1, under the current build.

use serde_json::{Value, json};
use staterail::engine::{Access, Check, Filter, Migrate, Receipt, Resolution};
use staterail::{Answer, Engine, Error, any_visit};
use staterail_tests::wait_until;

use crate::compatibility::fixture::{Fixture, assert_superset};
use crate::compatibility::services::Call;
use crate::compatibility::workflows::article::ArticleEvent;
use crate::compatibility::workflows::order::{Order, OrderData, OrderEvent, order};
use crate::compatibility::workflows::ticket::{v1, v2};

test_on_both_stores!(
    views_and_histories_are_unchanged,
    deploy_check_passes_before_any_write,
    stream_is_empty_before_and_after_the_upgrade,
    tokens_address_the_same_visits,
    deduplication_keys_return_their_first_answers,
    secrets_stay_readable_or_erased,
    every_run_finishes_under_its_keys_and_replays,
);

/// Polls the view of `run_id` until the JSON at `pointer` equals `expected`.
async fn wait_for_field(
    engine: &Engine,
    run_id: &str,
    pointer: &str,
    expected: impl Into<Value>,
) -> Value {
    let expected = expected.into();
    let description = format!("{pointer} of {run_id} to be {expected}");
    wait_until(&description, async || {
        let view = json!(engine.show(run_id).await.unwrap());
        (view.pointer(pointer) == Some(&expected)).then_some(view)
    })
    .await
}

/// Sends each of `events`, which have no fields, once the run accepts it.
async fn send_events(engine: &Engine, run_id: &str, events: &[&str]) {
    for event in events {
        wait_for_field(engine, run_id, "/status", "waiting").await;
        let answer = engine
            .send_json(any_visit(run_id), *event, Value::Null)
            .await;
        expect_applied(answer);
    }
}

#[track_caller]
fn expect_applied<Held>(answer: Result<Answer<Receipt, Held>, Error>) -> Receipt {
    match answer.unwrap() {
        Answer::Applied(receipt) => receipt,
        Answer::Held(_) => panic!("the event was held"),
    }
}

/// Waits until `effect` has started all its child runs, and returns their IDs.
async fn wait_for_children(engine: &Engine, run_id: &str, effect: &str) -> Vec<String> {
    wait_for_field(engine, run_id, "/effects/0/name", effect).await;
    wait_until("a child for each item", async || {
        let view = engine.show(run_id).await.unwrap();
        let effect = &view.effects[0];
        (effect.children.len() >= effect.items as usize).then(|| effect.children.clone())
    })
    .await
}

async fn views_and_histories_are_unchanged(fixture: Fixture) {
    let engine = fixture.create_builder().client().open().await.unwrap();
    let filter = Filter {
        limit: 1000,
        ..Filter::default()
    };
    assert_eq!(
        engine.list(&filter).await.unwrap().len(),
        fixture.runs.len()
    );
    let counts = engine.counts().await.unwrap();
    assert_eq!(
        counts.iter().map(|count| count.runs).sum::<u64>(),
        fixture.runs.len() as u64
    );

    for run in &fixture.runs {
        // `served` depends on the time. A new token may say more than an old one for the same visit.
        let view = json!(engine.show(&run.id).await.unwrap());
        assert_superset(&view, &run.view, &["served", "token"], &run.id);
        let history = json!(engine.history(&run.id, 0, 1000).await.unwrap());
        assert_superset(&history, &run.history, &[], &run.id);
    }
}

async fn deploy_check_passes_before_any_write(fixture: Fixture) {
    let options = Check {
        finished: true,
        ..Check::default()
    };
    let report = fixture
        .create_builder()
        .check(&options, |_, _| {})
        .await
        .unwrap();
    assert!(report.passes(), "{report}");
    assert_eq!(json!(report)["runs"], fixture.runs.len());
}

async fn tokens_address_the_same_visits(fixture: Fixture) {
    let engine = fixture.create_builder().client().open().await.unwrap();
    let tokens = &fixture.tokens;

    let answer = engine
        .send(&tokens["order-revised/stale"], OrderEvent::Approve)
        .await;
    assert!(matches!(answer, Err(Error::Stale { .. })), "{answer:?}");
    for run_id in ["order-review", "order-revised"] {
        let receipt = expect_applied(engine.send(&tokens[run_id], OrderEvent::Approve).await);
        assert_eq!(receipt.states, ["Charging"]);
    }

    for (state, event) in [
        (
            "Open.Preparing.Writing.Typing",
            ArticleEvent::Write { words: "!".into() },
        ),
        ("Open.Preparing.Legal.Checking", ArticleEvent::Clear),
        ("Open", ArticleEvent::Pause),
    ] {
        let token = &tokens[&format!("article-regions/{state}")];
        expect_applied(engine.send(token, event).await);
    }

    // One token predates a migration by release 0.1, and the other a migration by this build.
    let report = engine
        .migrate(&Migrate::default(), |_, _| {})
        .await
        .unwrap();
    assert!(report.is_complete(), "{report}");
    for run_id in ["ticket-migrated", "ticket-old-version"] {
        expect_applied(engine.send(&tokens[run_id], v2::TicketEvent::Close).await);
        let view = engine.show(run_id).await.unwrap();
        assert_eq!(view.state, json!({"Closed": {"cents": 700}}));
    }
}

async fn deduplication_keys_return_their_first_answers(fixture: Fixture) {
    let engine = fixture.create_builder().client().open().await.unwrap();
    let send = |run_id, event: OrderEvent, key| engine.send(any_visit(run_id), event).key(key);
    let comment = |text: &str| OrderEvent::Comment { text: text.into() };
    let replace_card = |card: &str| OrderEvent::ReplaceCard { card: card.into() };

    for (key, step, event, other_event) in [
        ("comment-1", 1, comment("ring twice"), comment("knock")),
        ("card-1", 2, replace_card("5555"), replace_card("6666")),
    ] {
        let receipt = expect_applied(send("order-review", event, key).await);
        assert_eq!((receipt.step, receipt.repeated), (step, true));
        let answer = send("order-review", other_event, key).await;
        assert!(matches!(answer, Err(Error::KeyReused { .. })), "{answer:?}");
    }
    let answer = send("order-deferred", OrderEvent::Confirm, "webhook-1").await;
    assert!(matches!(answer, Ok(Answer::Held(_))), "{answer:?}");
    let answer = send("order-refused", OrderEvent::Confirm, "webhook-2").await;
    assert!(
        matches!(answer, Err(Error::RefusedLater { .. })),
        "{answer:?}"
    );

    // The history entry of this step has been trimmed.
    let request = engine.send(any_visit("ticket-trimmed"), v1::TicketEvent::AddEuro);
    let receipt = expect_applied(request.key("first-euro").await);
    assert_eq!((receipt.step, receipt.repeated), (1, true));

    let start = |data| engine.start::<Order>("order-review", data, order::Review);
    assert_eq!(
        start(OrderData::default()).await.unwrap().id(),
        "order-review"
    );
    let started = start(OrderData {
        card: "0000".into(),
        ..OrderData::default()
    })
    .await;
    assert!(matches!(started, Err(Error::RunExists { .. })));

    for run in &fixture.runs {
        let view = engine.show(&run.id).await.unwrap();
        assert_eq!(
            view.entries, run.view["entries"],
            "{} has a new entry",
            run.id
        );
    }
}

async fn secrets_stay_readable_or_erased(fixture: Fixture) {
    let engine = fixture.create_builder().client().open().await.unwrap();
    let open_note = async |run_id| {
        let note = &fixture.get_run(run_id).history[2]["spent"]["notes"][1][1];
        engine.open_note(note.as_str().unwrap()).await
    };
    assert_eq!(open_note("order-in-doubt").await.unwrap(), "code 7731");
    assert_eq!(engine.erase_secrets("order-in-doubt").await.unwrap(), 2);
    for run_id in ["order-in-doubt", "order-resolved"] {
        let note = open_note(run_id).await;
        assert!(
            matches!(note, Err(Error::Data(staterail::data::DataError::Erased))),
            "{note:?}"
        );
    }
}

async fn every_run_finishes_under_its_keys_and_replays(fixture: Fixture) {
    let engine = fixture.create_builder().open().await.unwrap();
    tokio::join!(
        finish_orders(&engine),
        finish_articles(&engine),
        finish_batches(&engine, &fixture),
        finish_jobs(&engine),
        finish_tickets(&engine),
        finish_assistants(&engine),
    );
    check_effect_calls(&fixture);

    let filter = Filter {
        limit: 1000,
        ..Filter::default()
    };
    for run in engine.list(&filter).await.unwrap() {
        assert!(!run.status.is_live(), "{run:?}");
        let replay = engine.replay(&run.id).await.unwrap();
        assert!(replay.agrees(), "{}: {replay}", run.id);
    }
    engine.shutdown().await.unwrap();
}

async fn finish_orders(engine: &Engine) {
    // The dead worker's charges are in doubt too, once its runs have been taken over.
    for run_id in [
        "order-in-doubt",
        "order-deferred",
        "order-held",
        "order-charging",
    ] {
        wait_for_field(engine, run_id, "/parked/in_doubt/effect", "charge").await;
    }
    for run_id in ["order-deferred", "order-held", "order-charging"] {
        let resolution = Resolution::Succeeded(Value::Null);
        engine
            .resolve(run_id, "charge", resolution, "operator")
            .await
            .unwrap();
    }
    engine.retry("order-in-doubt", "operator").await.unwrap();

    let delivered = |label| json!({"Delivered": {"label": format!("2 chairs, card {label}")}});
    let outcomes: [(&str, &[&str], Value); 12] = [
        (
            "order-review",
            &["approve", "confirm"],
            delivered(r#"5555, ["ring twice"]"#),
        ),
        (
            "order-fork",
            &["approve", "confirm"],
            delivered(r#"4242, ["ring twice"]"#),
        ),
        ("order-revised", &["revise"], json!("Rejected")),
        ("order-overdue", &[], json!("Expired")),
        ("order-in-doubt", &["confirm"], delivered("4242, []")),
        ("order-deferred", &[], delivered("4242, []")),
        ("order-backoff", &[], delivered("4242, []")),
        ("order-shipping", &[], delivered("4242, []")),
        ("order-queued", &[], delivered("4242, []")),
        ("order-charging", &["cancel"], json!("Cancelled")),
        ("order-packing", &["cancel"], json!("Cancelled")),
        ("order-refunding", &[], json!("Cancelled")),
    ];
    for (run_id, events, state) in outcomes {
        send_events(engine, run_id, events).await;
        wait_for_field(engine, run_id, "/state", state).await;
    }
    let receipt = engine.answer("order-held", "cancel-1").await.unwrap();
    assert_eq!(receipt.states, ["Refunding"]);
    wait_for_field(engine, "order-held", "/state", "Cancelled").await;
}

async fn finish_articles(engine: &Engine) {
    let resolution = Resolution::Succeeded(Value::Null);
    engine
        .resolve("article-in-doubt", "notify", resolution, "operator")
        .await
        .unwrap();
    let outcomes: [(&str, &[&str]); 5] = [
        ("article-regions", &["finish", "clear", "publish"]),
        ("article-in-doubt", &["finish", "clear", "publish"]),
        ("article-notifying", &["finish", "clear", "publish"]),
        ("article-paused", &["resume", "finish", "clear", "publish"]),
        ("article-paused-proofing", &["resume_stage", "publish"]),
    ];
    for (run_id, events) in outcomes {
        send_events(engine, run_id, events).await;
        wait_for_field(engine, run_id, "/state/Published/text", "Hello").await;
    }
}

async fn finish_batches(engine: &Engine, fixture: &Fixture) {
    let get_child_id = |parent_id: &str| {
        let mut runs = fixture.runs.iter();
        &runs.find(|run| run.view["parent"] == parent_id).unwrap().id
    };
    wait_for_field(
        engine,
        get_child_id("batch-aborting"),
        "/state",
        "Withdrawn",
    )
    .await;
    let abandoned_id = get_child_id("batch-aborted");
    engine.retry(abandoned_id, "operator").await.unwrap();
    send_events(engine, abandoned_id, &["decline"]).await;
    wait_for_field(engine, abandoned_id, "/state", "Released").await;

    wait_for_field(engine, "batch-sending", "/status", "parked").await;
    engine.retry("batch-sending", "operator").await.unwrap();
    send_events(engine, "batch-incomplete", &["skip_failures"]).await;

    let outcomes: [(&str, usize, &[u32]); 4] = [
        ("batch-sending", 0, &[0, 10, 20, 30, 40, 50]),
        ("batch-incomplete", 0, &[0]),
        ("batch-delegating", 2, &[0, 10, 20]),
        ("batch-auditing", 0, &[]),
    ];
    for (run_id, completed_count, results) in outcomes {
        if !results.is_empty() {
            for child_id in &wait_for_children(engine, run_id, "delegate").await[completed_count..]
            {
                send_events(engine, child_id, &["complete"]).await;
            }
        }
        let audit_id = &wait_for_children(engine, run_id, "audit").await[0];
        send_events(engine, audit_id, &["pass"]).await;
        let view = wait_for_field(engine, run_id, "/status", "done").await;
        let blobs: Vec<staterail::data::Blob<String>> =
            serde_json::from_value(view["state"]["Closed"]["reports"].clone()).unwrap();
        let blobs = engine.share_from(run_id, &blobs).await.unwrap();
        assert_eq!(blobs.len(), results.len());
        for (blob, result) in blobs.iter().zip(results) {
            assert_eq!(engine.load(blob).await.unwrap(), format!("report {result}"));
        }
    }
}

async fn finish_jobs(engine: &Engine) {
    for run_id in ["job-step-failed", "job-unreadable", "job-unstorable"] {
        engine.retry(run_id, "operator").await.unwrap();
    }
    engine
        .terminate("job-stuck", "its output is 0", "operator")
        .await
        .unwrap();
    for (run_id, output) in [
        ("job-step-failed", 13),
        ("job-unreadable", 1000),
        ("job-unstorable", 2),
        ("job-backlog", 6),
        ("job-unclaimed", 7),
    ] {
        wait_for_field(engine, run_id, "/state/Computed/output", output).await;
    }
}

async fn finish_tickets(engine: &Engine) {
    let outcomes: [(&str, &[&str], Value); 4] = [
        ("ticket-held", &[], json!({"euros": 7})),
        ("ticket-old-version", &["close"], json!({"euros": 7})),
        (
            "ticket-trimmed",
            &["add_euro", "close"],
            json!({"euros": 132}),
        ),
        ("ticket-migrated", &["close"], json!({"cents": 700})),
    ];
    for (run_id, events, fields) in outcomes {
        send_events(engine, run_id, events).await;
        wait_for_field(engine, run_id, "/state/Closed", fields).await;
    }
}

async fn finish_assistants(engine: &Engine) {
    send_events(engine, "assistant-escalated", &["dismiss"]).await;
    for run_id in ["assistant-drafted", "assistant-choosing"] {
        send_events(engine, run_id, &["send"]).await;
        let view = wait_for_field(engine, run_id, "/state/Sent/text", "On Mondays.").await;
        let token_count = engine.show(run_id).await.unwrap().usage.total();
        assert_eq!(view["state"]["Sent"]["token_count"], token_count);
        assert!(token_count >= 561, "{run_id} lost usage: {token_count}");
    }
}

/// Compares the calls of the current build with the calls and views of release 0.1.
fn check_effect_calls(fixture: &Fixture) {
    let new_calls = fixture.services.list_calls();
    let find_calls = |run_id: &str, effect: &str| -> Vec<&Call> {
        let calls = new_calls.iter();
        calls
            .filter(|call| call.run_id == run_id && call.effect == effect)
            .collect()
    };

    // An effect that was open continues under its key, from its attempt count and with its input.
    for (run_id, effect, input, attempt) in [
        ("order-in-doubt", "charge", "", 2),
        ("order-backoff", "ship", "", 2),
        ("order-shipping", "ship", "", 2),
        ("order-queued", "ship", "", 1),
        ("order-refunding", "refund", "", 2),
        ("article-notifying", "notify", "0", 2),
        ("job-unstorable", "compute", "2", 2),
        ("job-unreadable", "compute", "1000", 1),
        ("job-backlog", "compute", "6", 1),
        ("job-unclaimed", "compute", "7", 1),
    ] {
        let [call] = find_calls(run_id, effect)[..] else {
            panic!("expected one call of `{effect}` by {run_id}: {new_calls:#?}");
        };
        let key = &fixture.get_run(run_id).view["effects"][0]["attempts"][0]["key"];
        assert_eq!(
            (&json!(call.key), &*call.input, call.attempt),
            (key, input, attempt),
            "{run_id}"
        );
    }

    // Items 0 and 2 had their results, and item 5 had not been opened.
    let key_prefix = fixture.get_run("batch-sending").calls[0]
        .key
        .split_once('-')
        .unwrap()
        .0;
    let mut keys: Vec<_> = find_calls("batch-sending", "send")
        .iter()
        .map(|call| call.key.clone())
        .collect();
    keys.sort();
    assert_eq!(
        keys,
        [1, 3, 4, 5].map(|index| format!("{key_prefix}-{index}"))
    );

    for (run_id, effect) in [
        ("order-charging", "charge"),
        ("order-held", "charge"),
        ("order-deferred", "charge"),
        ("order-packing", "charge"),
        ("article-paused", "notify"),
        ("article-in-doubt", "notify"),
        ("job-step-failed", "compute"),
    ] {
        assert!(
            find_calls(run_id, effect).is_empty(),
            "{run_id} repeated `{effect}`"
        );
    }

    let compensations = new_calls
        .iter()
        .filter(|call| ["refund", "release"].contains(&&*call.effect));
    assert_eq!(compensations.clone().count(), 5);
    for call in compensations {
        let original_call = &fixture.get_run(&call.run_id).calls[0];
        assert_eq!(
            call.compensated_keys,
            [&*original_call.key],
            "{}",
            call.run_id
        );
    }
}

async fn stream_is_empty_before_and_after_the_upgrade(fixture: Fixture) {
    for access in [Access::ReadOnly, Access::Existing] {
        let builder = fixture.create_builder().client().access(access);
        let engine = builder.open().await.unwrap();
        let mut frames = engine.read_stream(&fixture.runs[0].id, None);
        assert_eq!(frames.next_stored().await.unwrap(), None);
    }
}
