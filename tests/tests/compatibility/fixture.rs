//! Copies of the stores that release 0.1 wrote, and what it reported about them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use staterail::engine::{Builder, Queue};
use staterail::llm::Model;
use staterail::{Engine, Token};
use staterail_tests::store::{self, TestStore};

use crate::compatibility::services::{Call, MockServices};
use crate::compatibility::workflows::article::Article;
use crate::compatibility::workflows::assistant::Assistant;
use crate::compatibility::workflows::batch::{Audit, Batch, Task};
use crate::compatibility::workflows::job::Job;
use crate::compatibility::workflows::order::Order;
use crate::compatibility::workflows::ticket::{v1, v2};

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures/0.1")
        .join(name)
}

pub fn read_fixture(name: &str) -> String {
    fs::read_to_string(get_fixture_path(name)).unwrap()
}

/// Registers every workflow of the fixtures. The model plays back the recording.
pub fn create_builder(url: &str, services: &MockServices) -> Builder {
    let model = Model::playback(get_fixture_path("recording.jsonl")).unwrap();
    Engine::builder(url)
        .register::<Order>(services.clone())
        .register::<Article>(services.clone())
        .register::<Batch>(services.clone())
        .register::<Task>(services.clone())
        .register::<Audit>(())
        .register::<Job>(services.clone())
        .register::<Assistant>(model.repairs(4))
        .register::<v1::Ticket>(())
        .register::<v2::Ticket>(())
        .migration::<v1::Ticket, v2::Ticket>()
        .queue(Queue::new("carrier").concurrency(1))
        .secret_key("5e".repeat(32).parse().unwrap())
        .lease(Duration::from_secs(10))
}

/// One run, as release 0.1 reported it.
#[derive(Deserialize)]
pub struct RecordedRun {
    pub id: String,
    pub view: Value,
    pub history: Value,
    pub calls: Vec<Call>,
}

/// A copy of a store of format 2 that no later build has opened.
pub struct Fixture {
    pub store: TestStore,
    pub services: MockServices,
    pub runs: Vec<RecordedRun>,
    pub tokens: BTreeMap<String, Token>,
}

impl Fixture {
    pub fn sqlite() -> Self {
        let store = store::sqlite();
        let bytes = fs::read(get_fixture_path("sqlite/store.sqlite")).unwrap();
        fs::write(store.url().trim_prefix("sqlite://"), bytes).unwrap();
        Self::new(store, "sqlite")
    }

    pub async fn postgres() -> Self {
        let store = store::postgres();
        let (server_url, schema) = store.server_and_schema();
        let (client, connection) = tokio_postgres::connect(server_url, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(connection);
        let dump = read_fixture("postgres/dump.sql").replace("staterail_fixture", schema);
        client.batch_execute(&dump).await.unwrap();
        Self::new(store, "postgres")
    }

    fn new(store: TestStore, directory: &str) -> Self {
        let runs = read_fixture(&format!("{directory}/runs.jsonl"));
        let tokens = read_fixture(&format!("{directory}/tokens.json"));
        Self {
            store,
            services: MockServices::default(),
            runs: runs
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            tokens: serde_json::from_str(&tokens).unwrap(),
        }
    }

    pub fn create_builder(&self) -> Builder {
        create_builder(self.store.url(), &self.services)
    }

    pub fn get_run(&self, run_id: &str) -> &RecordedRun {
        self.runs.iter().find(|run| run.id == run_id).unwrap()
    }
}

/// Asserts that `actual` equals `expected`, except that its objects may have more fields.
/// The fields named in `ignored_fields` are skipped at any depth.
#[track_caller]
pub fn assert_superset(actual: &Value, expected: &Value, ignored_fields: &[&str], path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (name, expected) in expected {
                let path = format!("{path}.{name}");
                let Some(actual) = actual.get(name) else {
                    panic!("{path} is missing");
                };
                if !ignored_fields.contains(&name.as_str()) {
                    assert_superset(actual, expected, ignored_fields, &path);
                }
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_superset(
                    actual,
                    expected,
                    ignored_fields,
                    &format!("{path}[{index}]"),
                );
            }
        }
        _ => assert_eq!(actual, expected, "at {path}"),
    }
}
