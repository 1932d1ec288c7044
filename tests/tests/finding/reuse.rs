//! Reusing an ID, and deleting one run.

use serde_json::{Value, json};
use staterail::engine::{IdReuse, Query, Sort, StartOptions, Status};
use staterail::{Answer, Engine, Error, Token, any_visit};
use staterail_tests::on_both_stores;
use staterail_tests::store::Paused;

use crate::finding::helpers::*;
use crate::finding::workflows::indexed::{Open, Order, OrderEvent, Review};

on_both_stores![
    paused:
    policy_decides_by_how_the_run_ended,
    archived_run_keeps_its_history_and_shares_nothing,
    repeated_start_with_a_key_starts_one_run,
    racing_starts_create_one_run,
    waiters_follow_a_run_that_is_archived,
    only_an_ended_run_is_deleted,
];

async fn start_with(engine: &Engine, id: &str, options: StartOptions) -> Result<Token, Error> {
    let started = engine.start_with::<Order>(id, build_purchase(7, 1), Open, options);
    Ok(started.await?.token())
}

fn reuse_after_end() -> StartOptions {
    StartOptions::new().id_reuse(IdReuse::AfterEnd)
}

async fn policy_decides_by_how_the_run_ended(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    for (policy, expected) in [
        (IdReuse::Never, [false, false, false, false]),
        (IdReuse::AfterFailure, [false, false, true, true]),
        (IdReuse::AfterEnd, [false, true, true, true]),
    ] {
        for (end, is_reused) in ["none", "ship", "reject", "terminate"]
            .into_iter()
            .zip(expected)
        {
            let id = &format!("{policy:?}-{end}");
            start_order(&engine, id, build_purchase(1, 1)).await?;
            match end {
                "none" => {}
                "terminate" => engine.terminate(id, "a test", "ada").await?,
                event => finish_order(&engine, id, event).await?,
            }
            match start_with(&engine, id, StartOptions::new().id_reuse(policy)).await {
                Ok(_) => assert!(is_reused, "{id}"),
                Err(error) => assert!(
                    !is_reused && matches!(error, Error::RunExists { .. }),
                    "{id}"
                ),
            }
        }
    }
    Ok(())
}

async fn archived_run_keeps_its_history_and_shares_nothing(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    let old_token = start_with(&engine, "a", reuse_after_end()).await?;
    engine
        .send(old_token.clone(), OrderEvent::Add { cents: 5 })
        .key("k")
        .await?;
    finish_order(&engine, "a", "ship").await?;
    let (old, history) = (
        engine.show("a").await?,
        json!(engine.history("a", 0, 9).await?),
    );

    let new_token = start_with(&engine, "a", reuse_after_end()).await?;
    let archived_id = format!("a~~{}", old.summary.number.0);
    let query = Query::new().equal(Order::CUSTOMER_ID, 7).sort(Sort::Id);
    assert_eq!(find_ids(&engine, query).await, ["a", &archived_id]);
    assert_eq!(json!(engine.history(&archived_id, 0, 9).await?), history);
    assert!(engine.replay(&archived_id).await?.agrees());
    assert!(find_ids(&engine, Query::new().parent("a")).await.is_empty());

    let stale = engine.send(old_token, OrderEvent::Add { cents: 1 }).await;
    assert!(matches!(stale, Err(Error::Stale { .. })));
    engine
        .send(new_token, OrderEvent::Add { cents: 2 })
        .key("k")
        .await?;
    assert_eq!(engine.snapshot::<Order>("a").await?.context().cents, 3);
    Ok(())
}

async fn repeated_start_with_a_key_starts_one_run(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    let token = start_with(&engine, "a", reuse_after_end().key("monday")).await?;
    finish_order(&engine, "a", "ship").await?;
    assert_eq!(
        start_with(&engine, "a", reuse_after_end().key("monday")).await?,
        token
    );
    assert_eq!(engine.show("a").await?.summary.status, Status::Done);
    assert_ne!(
        start_with(&engine, "a", reuse_after_end().key("tuesday")).await?,
        token
    );
    assert_eq!(find_ids(&engine, Query::new()).await.len(), 2);
    Ok(())
}

async fn racing_starts_create_one_run(store: Paused) -> TestResult {
    let first = open_client::<Order>(store.connect()).await;
    let second = open_client::<Order>(store.connect()).await;
    start_order(&first, "a", build_purchase(1, 1)).await?;
    finish_order(&first, "a", "ship").await?;
    let (first_token, second_token) = tokio::try_join!(
        start_with(&first, "a", reuse_after_end()),
        start_with(&second, "a", reuse_after_end())
    )?;
    assert_eq!(first_token, second_token);
    assert_eq!(find_ids(&first, Query::new()).await.len(), 2);
    Ok(())
}

async fn only_an_ended_run_is_deleted(store: Paused) -> TestResult {
    let engine = open_client::<Order>(store.connect()).await;
    for id in ["a", "ab"] {
        start_order(&engine, id, build_purchase(7, 1)).await?;
    }
    let error = engine.delete("a").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "run `a` is in use: it is waiting; terminate it first"
    );

    finish_order(&engine, "a", "reject").await?;
    assert_eq!(engine.delete("a").await?, 1);
    assert!(matches!(
        engine.delete("a").await,
        Err(Error::UnknownRun { .. })
    ));
    assert_eq!(
        find_ids(&engine, Query::new().equal(Order::CUSTOMER_ID, 7)).await,
        ["ab"]
    );
    engine
        .start_json("order", "a", &json!(build_purchase(8, 1)), &Value::Null)
        .await?;
    Ok(())
}

async fn waiters_follow_a_run_that_is_archived(store: Paused) -> TestResult {
    let waiter = open_client::<Order>(store.connect()).await;
    let other = open_client::<Order>(store.connect()).await;
    let handle = waiter
        .start::<Order>("a", build_purchase(1, 1), Open)
        .await?;
    let Answer::Held(held) = waiter.send(any_visit("a"), OrderEvent::Reject).await? else {
        panic!("`Open` defers `reject`");
    };
    let end_and_reuse = async {
        wait_for_worker().await;
        send_event(&other, "a", "submit", json!({"reviewer": "ada"})).await?;
        start_with(&other, "a", reuse_after_end()).await?;
        // The new run reaches the revision that the waiter last saw.
        send_event(&other, "a", "add", json!({"cents": 1})).await
    };
    let (by_id, ()) = tokio::try_join!(waiter.finished::<Order>("a"), end_and_reuse)?;
    assert!(matches!(by_id.state(), Order::Rejected));

    assert_eq!(held.answer().await?.states, ["Rejected"]);
    assert!(matches!(handle.finished().await?.state(), Order::Rejected));
    assert_eq!(handle.wait_for::<Review>().await?.state().reviewer, "ada");
    Ok(())
}
