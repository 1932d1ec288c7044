//! An inspector on a client, and a worker beside it.

use std::ops::Deref;

use serde_json::Value;
use staterail::Engine;
use staterail::engine::{Builder, Queue, Status};
use staterail_tests::store;

use super::super::fixture::{InspectorFixture, inspector};
pub use super::super::session::BrowserSession;
use super::workflows::*;

pub struct FleetFixture {
    inspector: InspectorFixture,
    pub worker: Engine,
}

pub fn register_workflows(builder: Builder) -> Builder {
    builder
        .register::<Payout>(())
        .register::<Batch>(())
        .register_remote::<NextPayout>()
        .queue(Queue::new("bank").concurrency(2))
}

impl FleetFixture {
    pub async fn new() -> Self {
        Self::with_setup(register_workflows).await
    }

    pub async fn with_setup(setup: impl Fn(Builder) -> Builder) -> Self {
        let store = store::fresh();
        let create_builder = || setup(Engine::builder(store.url()));
        let worker = create_builder().name("worker-a").open().await.unwrap();
        let engine = create_builder().client().open().await.unwrap();
        let router = inspector(&engine).router();
        let inspector = InspectorFixture {
            engine,
            router,
            store,
        };
        Self { inspector, worker }
    }

    /// Drops the worker without a shutdown, so that its attempts never report.
    pub fn kill_worker(self) -> InspectorFixture {
        self.inspector
    }

    pub async fn start_payout(&self, id: &str, customer_id: u64, behavior: MockBehavior) {
        let bill = Bill {
            customer_id,
            behavior,
        };
        let start = self.worker.start::<Payout>(id, bill, payout::Review);
        drop(start.await.unwrap());
    }

    pub async fn park_payout(&self, id: &str, behavior: MockBehavior) {
        self.start_payout(id, 9, behavior).await;
        self.send(id, "approve", Value::Null).await;
        self.wait_for_status(id, Status::Parked).await;
    }

    pub async fn get_status(&self, id: &str) -> Status {
        self.engine.show(id).await.unwrap().summary.status
    }

    pub async fn open_browser(&self, page: &str) -> BrowserSession {
        BrowserSession::open(&self.router, page).await
    }
}

impl Deref for FleetFixture {
    type Target = InspectorFixture;

    fn deref(&self) -> &InspectorFixture {
        &self.inspector
    }
}

impl BrowserSession {
    /// Waits until the list of runs or of children has exactly these IDs, in this order.
    pub async fn wait_for_runs(&self, expected_ids: &[impl AsRef<str>]) {
        let ids = Vec::from_iter(expected_ids.iter().map(AsRef::as_ref)).join(" ");
        let links = "[...document.querySelectorAll('.found-runs a.id')]";
        let expression = format!("{links}.map(link => link.textContent).join(' ') === {ids:?}");
        self.wait_for_expression(&expression).await;
    }
}
