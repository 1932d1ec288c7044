//! Following all runs.

use std::assert_matches;
use std::collections::BTreeMap;
use std::time::Duration;

use staterail::engine::Retention;
use staterail::{Engine, Error};
use staterail_tests::services::*;
use staterail_tests::store;

use crate::engine::workflows::order::{self, Order};
use crate::engine::workflows::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_entry_of_a_workflow_comes_once_and_in_order_from_all_workers() {
    let (store, services) = (store::fresh(), MockServices::default());
    let mut workers = Vec::new();
    for _ in 0..3 {
        let builder = Engine::builder(store.url()).register::<Support>(services.clone());
        workers.push(
            builder
                .register::<Order>(services.clone())
                .open()
                .await
                .unwrap(),
        );
    }
    let reader = Engine::builder(store.url()).client().open().await.unwrap();
    let mut feed = reader.subscribe_all(Some("support")).await.unwrap();
    let mut slow = workers[0].subscribe_all(None).await.unwrap();

    let mut runs = tokio::task::JoinSet::new();
    for n in 0..90 {
        let worker = workers[n % 3].clone();
        runs.spawn(async move {
            order::start(&worker, &format!("order-{n}")).await;
            let run = in_review(&worker, &n.to_string()).await;
            run.approve("ada".into())
                .await
                .unwrap()
                .finished()
                .await
                .unwrap();
        });
    }
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..90 * 4 {
        let next = with_timeout(feed.next()).await.unwrap();
        seen.entry(next.run).or_default().push(next.entry);
    }
    runs.join_all().await;
    assert_eq!(seen.len(), 90);
    for (run, entries) in seen {
        assert_eq!(entries, reader.history(&run, 0, 100).await.unwrap());
    }

    let mut starts = BTreeMap::<_, u32>::new();
    while starts.values().sum::<u32>() < 180 {
        let next = with_timeout(slow.next()).await.unwrap();
        *starts.entry(next.workflow).or_default() += u32::from(next.entry.seq == 0);
    }
    assert_eq!((starts["order"], starts["support"]), (90, 90));

    drop(reader);
    assert_matches!(with_timeout(feed.next()).await, Err(Error::Closed));
}

#[tokio::test]
async fn pruning_the_newest_entries_hides_no_later_one() {
    let (store, services) = (store::fresh(), MockServices::default());
    let engine = open(store.url(), &services).await;
    in_review(&engine, "old").await;
    engine.terminate("old", "done with", "ada").await.unwrap();
    let mut feed = engine.subscribe_all(None).await.unwrap();
    let retention = Retention {
        finished: Some(Duration::ZERO),
        ..Retention::default()
    };
    with_timeout(async { while engine.prune(&retention, |_, _| {}).await.unwrap().runs == 0 {} })
        .await;

    in_review(&engine, "new").await;
    let first = with_timeout(feed.next()).await.unwrap();
    assert_eq!((&*first.run, first.entry.seq), ("new", 0));
}
