//! What the inbox lists, in which order, and at what cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use staterail::graph::Sender;
use staterail::store::{Access, Store, StoreResult};
use staterail::{Engine, Graph, Workflow};
use staterail_tests::store::Proxy;

use super::approval_workflows::{Payout, Purchase};
use super::fixture::*;

fn list_ids(page: &Value) -> Vec<String> {
    let runs = page["runs"].as_array().unwrap().iter();
    runs.map(|run| run["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn marks_classify_events_and_leave_the_fingerprint_unchanged() {
    let get_sender = |graph: &Graph, name: &str| {
        graph
            .events
            .iter()
            .find(|event| event.name == name)
            .unwrap()
            .sender
    };
    let marked = Payout::graph();
    assert_eq!(get_sender(&marked, "approve"), Some(Sender::Human));
    assert_eq!(get_sender(&marked, "confirm"), Some(Sender::System));
    assert_eq!(get_sender(&Purchase::graph(), "approve"), None);
    assert!(!Purchase::graph().json().contains("sender"));

    let mut unmarked = marked.clone();
    for event in &mut unmarked.events {
        event.sender = None;
    }
    assert_eq!(marked.facts(), unmarked.facts());
}

struct ReadCounter {
    store: Arc<dyn Store>,
    read_count: AtomicUsize,
}

impl Proxy for ReadCounter {
    fn inner(&self) -> &dyn Store {
        &*self.store
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn intercept<T: Send>(
        &self,
        method: &'static str,
        call: impl Future<Output = StoreResult<T>> + Send,
    ) -> StoreResult<T> {
        if ["scan_runs", "load_search_rows", "load_run"].contains(&method) {
            self.read_count.fetch_add(1, Ordering::Relaxed);
        }
        call.await
    }
}

#[tokio::test]
async fn every_page_takes_the_same_reads_however_many_runs_wait() {
    let site = InspectorFixture::with_approvals().await;
    // The order of waiting is the reverse of that of creation, so no scan by creation can stop early.
    let mut ids = Vec::from_iter((0..120).map(|index| format!("payout-{index}")));
    for id in &ids {
        site.start_payout(id).await;
    }
    ids.reverse();
    for id in &ids {
        // Runs that enter a state in one millisecond are ordered by creation.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        site.send(id, "resubmit", Value::Null).await;
    }

    let store = staterail::store::open(site.store.url(), Access::Existing).await;
    let counter = Arc::new(ReadCounter {
        store: store.unwrap(),
        read_count: AtomicUsize::new(0),
    });
    let engine = Engine::builder(counter.store()).access(Access::ReadOnly);
    let router = inspector(&engine.open().await.unwrap()).router();
    let (mut listed_ids, mut uri) = (Vec::new(), "/api/inbox/runs?limit=5".to_owned());
    loop {
        counter.read_count.store(0, Ordering::Relaxed);
        let page = ask(&router, signed("GET", &uri), ()).await.json();
        listed_ids.extend(list_ids(&page));
        // One batch of at most two scans, and one load for each row.
        let read_count = counter.read_count.load(Ordering::Relaxed);
        assert!(read_count <= 5 + 4, "{read_count} reads for {uri}");
        let Some(cursor) = page["next"].as_str() else {
            break;
        };
        uri = format!("/api/inbox/runs?limit=5&after={cursor}");
    }
    assert_eq!(listed_ids, ids);
}

#[tokio::test]
async fn a_run_is_listed_once_with_the_events_of_all_its_regions() {
    let site = InspectorFixture::new().await;
    site.launch("launch", true).await;
    site.parked("parked").await;
    let page = site.ok("/api/inbox/runs").await.json();
    assert_eq!(list_ids(&page), ["launch", "parked"]);
    assert_eq!(
        page["runs"][0]["events"],
        json!(["accept", "clear", "pause", "rewrite"])
    );
    for (filter, expected) in [("reason=parked", "parked"), ("workflow=launch", "launch")] {
        let page = site.ok(&format!("/api/inbox/runs?{filter}")).await.json();
        assert_eq!(list_ids(&page), [expected]);
    }
    assert_eq!(
        site.get("/api/inbox/runs?after=x").await.problem(),
        "400 invalid"
    );
}
