//! Durable tool turns a second, with a model that answers at once and default settings.
//!
//! A run is one user message, ten tool turns and an answer. In a tool turn the model calls one
//! tool, which returns 200 bytes. The call is on disk before the tool starts, and its result before
//! the next model request. The mode `serial` has one run at a time, `conc` has 200, and `long` has
//! one of 100 turns. Each measurement prints one JSON line. Words after `--` select the
//! measurements whose names contain them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use staterail::agent::states::Answered;
use staterail::agent::{Agent, AgentLoop, toolset};
use staterail::llm::{Conversation, Message, Model, Reply, Request};
use staterail::store::internal::{Change, CommitOutcome};
use staterail::store::{self, Access, Store, StoreResult};
use staterail::{Engine, States, workflow};
use staterail_tests::bench;
use staterail_tests::store::Proxy;
use tokio::task::JoinSet;

const MEASUREMENTS: [&str; 6] = [
    "sqlite serial",
    "sqlite conc",
    "sqlite long",
    "postgres serial",
    "postgres conc",
    "postgres long",
];
const RESULT_BYTES: usize = 200;
const MIN_DURATION: Duration = Duration::from_secs(2);

struct ReportTools;

#[toolset]
impl ReportTools {
    /// Read one page of the report.
    #[tool]
    fn read_page(page_index: usize) -> String {
        format!("{page_index:x<RESULT_BYTES$}")
    }
}

fn generate_reply(request: &Request, turns_per_run: usize) -> Reply {
    let turn_index = request.messages.len() / 2;
    let results = request.messages.iter().flat_map(Message::tool_results);
    assert_eq!(
        results.filter(|result| !result.is_error).count(),
        turn_index
    );
    let reply = match turn_index == turns_per_run {
        true => Reply::text("Done."),
        false => Reply::tool_call("read_page", json!({ "page_index": turn_index })),
    };
    reply.costing(100, 10)
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Task {
    #[state(initial, nested)]
    Working(AgentLoop<ReportTools>),
    #[state(done)]
    Finished,
    #[state(failed)]
    Stopped,
}
use task::{Finished, Stopped, Working};

#[workflow(name = "turns", context = Conversation, services = Agent<ReportTools>)]
impl Task {
    #[auto]
    fn finish(_: Answered) -> Finished {
        Finished
    }

    #[on(done)]
    fn stop(_: Working) -> Stopped {
        Stopped
    }
}

/// Counts the runs' commits. Several may share one transaction.
struct CommitCounter {
    store: Arc<dyn Store>,
    commit_count: AtomicU64,
}

impl Proxy for CommitCounter {
    fn inner(&self) -> &dyn Store {
        &*self.store
    }

    async fn around<T: Send>(&self, call: impl Future<Output = T> + Send) -> T {
        call.await
    }

    async fn commit(&self, batch: Vec<Arc<Change>>) -> Vec<StoreResult<CommitOutcome>> {
        self.commit_count.fetch_add(batch.len() as u64, Relaxed);
        self.store.commit(batch).await
    }
}

fn main() {
    match bench::get_task() {
        Some(name) => run_measurement(&name),
        None => bench::run_selected(MEASUREMENTS.map(String::from)),
    }
}

#[tokio::main]
async fn run_measurement(name: &str) {
    let (store_kind, mode) = name.split_once(' ').expect("two words");
    let test_store = bench::create_store(store_kind);
    let store = store::open(test_store.url(), Access::Create).await;
    let counter = Arc::new(CommitCounter {
        store: store.expect("the store opens"),
        commit_count: AtomicU64::new(0),
    });
    let turns_per_run = if mode == "long" { 100 } else { 10 };
    let model = Model::from_fn("instant", move |request| {
        generate_reply(request, turns_per_run)
    });
    let agent = Agent::new(model, ReportTools, ()).max_turns(101);
    let builder = Engine::builder(counter.store()).register::<Task>(agent);
    let engine = builder.open().await.expect("the engine opens");
    complete_run(&engine, "warm").await;
    counter.commit_count.store(0, Relaxed);
    let empty_size = bench::measure_store_bytes(&test_store, store_kind);

    let concurrency = if mode == "conc" { 200 } else { 1 };
    let (started_at, mut tasks) = (Instant::now(), JoinSet::new());
    for task_index in 0..concurrency {
        let engine = engine.clone();
        tasks.spawn(async move {
            let mut run_count = 0;
            while run_count < 2 || started_at.elapsed() < MIN_DURATION {
                complete_run(&engine, &format!("run-{task_index}-{run_count}")).await;
                run_count += 1;
            }
            run_count
        });
    }
    let run_count: usize = tasks.join_all().await.into_iter().sum();
    let seconds = started_at.elapsed().as_secs_f64();
    engine.shutdown().await.expect("the engine stops");

    let turn_count = (run_count * turns_per_run) as u64;
    let byte_count = bench::measure_store_bytes(&test_store, store_kind) - empty_size;
    let commit_count = counter.commit_count.load(Relaxed);
    let line = json!({
        "peer": "staterail",
        "store": store_kind,
        "mode": mode,
        "turns_per_s": bench::round_figure(turn_count as f64 / seconds),
        "turns": turn_count,
        "commits_per_turn": bench::round_figure(commit_count as f64 / turn_count as f64),
        "bytes_per_turn": byte_count / turn_count,
    });
    println!("{line}");
}

async fn complete_run(engine: &Engine, run_id: &str) {
    let conversation = Conversation::from_iter([Message::user("Read the report.")]);
    let run = engine.start::<Task>(run_id, conversation, Working).await;
    let end = run.expect("it starts").finished().await.expect("it ends");
    assert!(matches!(end.state(), Task::Finished));
}
