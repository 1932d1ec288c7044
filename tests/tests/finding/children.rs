//! Listing and naming children.

use serde_json::Value;
use staterail::engine::{IdReuse, Query, Retention, StartOptions, Status};
use staterail::{Engine, Error};
use staterail_tests::on_both_stores;
use staterail_tests::store::Paused;

use crate::finding::helpers::*;
use crate::finding::workflows::indexed::Order;
use crate::finding::workflows::{Batch, Growing, Placing, Tree};

on_both_stores![
    paused:
    children_are_paged_with_their_status_after_the_parent_ends,
    named_child_is_stopped_and_archived_when_its_state_is_entered_again,
    bad_or_duplicate_name_parks_the_parent,
    reused_parent_id_has_its_own_children,
    run_does_not_inherit_the_children_of_a_pruned_one,
    only_direct_children_are_listed_at_any_depth,
    deletion_takes_descendants_and_spares_children_of_a_live_parent,
];

async fn open_worker(store: &Paused) -> Engine {
    let builder = configure::<Batch>(store.connect()).register::<Order>(());
    builder.open().await.unwrap()
}

async fn start_batch(engine: &Engine, id: &str, names: &[&str]) -> TestResult {
    let names = names.iter().map(|&name| name.to_owned()).collect();
    let options = StartOptions::new().id_reuse(IdReuse::AfterEnd);
    engine
        .start_with::<Batch>(id, names, Placing, options)
        .await?;
    wait_for_worker().await;
    Ok(())
}

async fn find_children(engine: &Engine, parent_id: &str, status: Status) -> Vec<String> {
    find_ids(
        engine,
        Query::new().parent(parent_id).status(status).limit(7),
    )
    .await
}

async fn children_are_paged_with_their_status_after_the_parent_ends(store: Paused) -> TestResult {
    let engine = open_worker(&store).await;
    let names = [["north", "süd", "é"].as_slice(), &[""; 17]].concat();
    start_batch(&engine, "b", &names).await?;
    start_batch(&engine, "b2", &["north"]).await?;
    finish_order(&engine, "b~north", "ship").await?;
    assert_eq!(find_children(&engine, "b", Status::Waiting).await.len(), 19);
    assert_eq!(engine.show("b").await?.effects[0].children.len(), 20);

    engine.terminate("b", "a test", "ada").await?;
    wait_for_worker().await;
    assert_eq!(find_children(&engine, "b", Status::Done).await, ["b~north"]);
    assert_eq!(
        find_children(&engine, "b", Status::Terminated).await.len(),
        19
    );
    assert_eq!(
        find_children(&engine, "b2", Status::Waiting).await,
        ["b2~north"]
    );
    Ok(())
}

async fn named_child_is_stopped_and_archived_when_its_state_is_entered_again(
    store: Paused,
) -> TestResult {
    let engine = open_worker(&store).await;
    start_batch(&engine, "b", &["x", "y"]).await?;
    finish_order(&engine, "b~y", "ship").await?;
    let first_number = engine.show("b~x").await?.summary.number.0;

    send_event(&engine, "b", "restart", Value::Null).await?;
    wait_for_worker().await;
    assert_eq!(
        find_children(&engine, "b", Status::Waiting).await,
        ["b~x", "b~y"]
    );
    let terminated = find_children(&engine, "b", Status::Terminated).await;
    assert_eq!(terminated, [format!("b~x~~{first_number}")]);

    for id in ["b~x", "b~y"] {
        finish_order(&engine, id, "ship").await?;
    }
    assert!(matches!(
        engine.finished::<Batch>("b").await?.state(),
        Batch::Placed
    ));
    Ok(())
}

async fn bad_or_duplicate_name_parks_the_parent(store: Paused) -> TestResult {
    let engine = open_worker(&store).await;
    // The last name is in another commit than the first.
    let long_list = [["x"].as_slice(), &[""; 256], &["x"]].concat();
    for (id, names, expected) in [
        ("a", &["x", "x"][..], "`a~x` is given to two children"),
        ("b", &["x~y"], r#""x~y" contains `~`"#),
        ("c", &long_list, "`c~x` is given to two children"),
    ] {
        start_batch(&engine, id, names).await?;
        let reason = engine.show(id).await?.parked.unwrap().to_string();
        assert!(reason.contains(expected), "{reason}");
    }
    Ok(())
}

async fn reused_parent_id_has_its_own_children(store: Paused) -> TestResult {
    let engine = open_worker(&store).await;
    start_batch(&engine, "b", &["x", ""]).await?;
    let archived_id = format!("b~~{}", engine.show("b").await?.summary.number.0);
    engine.terminate("b", "a test", "ada").await?;

    start_batch(&engine, "b", &["x"]).await?;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(find_ids(&engine, Query::new().parent("b")).await, ["b~x"]);
    assert_eq!(engine.show("b").await?.summary.status, Status::Running);
    assert_eq!(
        find_children(&engine, &archived_id, Status::Terminated)
            .await
            .len(),
        2
    );

    assert_eq!(engine.delete(&archived_id).await?, 3);
    assert_eq!(
        find_ids(&engine, Query::new().id_prefix("b")).await,
        ["b", "b~x"]
    );
    Ok(())
}

async fn deletion_takes_descendants_and_spares_children_of_a_live_parent(
    store: Paused,
) -> TestResult {
    let worker = open_worker(&store).await;
    start_batch(&worker, "b", &["x", "y"]).await?;
    finish_order(&worker, "b~x", "ship").await?;
    let error = worker.delete("b~x").await.unwrap_err();
    assert!(
        error.to_string().ends_with("its parent `b` has not ended"),
        "{error}"
    );
    worker.shutdown().await?;

    // Without a worker, nothing stops the other child.
    let client = open_client::<Batch>(store.connect()).await;
    client.terminate("b", "a test", "ada").await?;
    let error = client.delete("b").await.unwrap_err();
    assert!(
        matches!(&error, Error::InUse { why, .. } if why.contains("`b~y`")),
        "{error}"
    );
    assert_eq!(find_ids(&client, Query::new()).await.len(), 3);

    let _worker = open_worker(&store).await;
    wait_for_worker().await;
    assert_eq!(client.delete("b").await?, 3);
    Ok(())
}

async fn only_direct_children_are_listed_at_any_depth(store: Paused) -> TestResult {
    let engine = configure::<Tree>(store.connect()).open().await?;
    // Each child of the first has more than a batch of descendants. The second's IDs get so long
    // that they are abbreviated.
    for (root_id, shape, run_count) in [
        ("wide".into(), vec![3, 20], 64),
        ("x".repeat(512), vec![1; 45], 46),
    ] {
        let root = engine
            .start::<Tree>(&root_id, shape.clone(), Growing)
            .await?;
        root.finished().await?;
        let mut parent_id: String = root_id.clone();
        for child_count in shape {
            let mut ids = find_ids(&engine, Query::new().parent(parent_id).limit(2)).await;
            assert_eq!(ids.len(), usize::from(child_count));
            parent_id = ids.remove(0);
        }
        assert_eq!(engine.delete(&root_id).await?, run_count);
    }
    assert!(engine.counts().await?.is_empty());
    Ok(())
}

async fn run_does_not_inherit_the_children_of_a_pruned_one(store: Paused) -> TestResult {
    // Without a worker, the children outlive their parent.
    let client = open_client::<Batch>(store.connect()).await;
    start_batch(&client, "b", &["x", "é"]).await?;
    let archived_id = format!("b~~{}", client.show("b").await?.summary.number.0);
    client.terminate("b", "a test", "ada").await?;
    let retention = Retention {
        finished: Some(std::time::Duration::ZERO),
        ..Retention::default()
    };
    assert_eq!(client.prune(&retention, |_, _| {}).await?.runs, 1);

    start_batch(&client, "b", &["y"]).await?;
    assert_eq!(find_ids(&client, Query::new().parent("b")).await, ["b~y"]);
    assert_eq!(
        find_ids(&client, Query::new().parent(archived_id)).await,
        ["b~x", "b~é"]
    );
    Ok(())
}
