//! A run's usage includes that of its descendants, and of attempts whose process is killed.

use std::io::{BufRead, BufReader};
use std::process::{Child as Process, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Filter, RunView};
use staterail::llm::{Bundle, LlmError, Model, OnText, Provider, Reply, Request};
use staterail::{Child, Engine, Io, Meta, States, any_visit, workflow};
use staterail_tests::provider::{APIS, CACHED_TOKENS, MockResponse, MockServer, REASONING_TOKENS};
use staterail_tests::store::{self, TestStore};
use staterail_tests::wait_until;

use self::agent::*;
use crate::llm::fixture::{Draft, RUN_ID, VALID_REPLY, ask_once};

const TOKENS_PER_REQUEST: u64 = 1000;
const OUTPUT_LIMIT: u32 = 5000;

/// What a run does after its first model call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Behavior {
    Succeed,
    Fail,
    /// Its attempt never ends.
    Hang,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Plan {
    /// The levels of descendants. Each run but the last level's has two children.
    depth: u32,
    leaf_behavior: Behavior,
}

#[derive(States, Clone, Debug, Serialize, Deserialize)]
enum Agent {
    #[state(initial)]
    Asking,
    Delegating,
    Idle,
    #[state(done)]
    Finished {
        seen_tokens: u64,
    },
    #[state(failed)]
    Failed {
        seen_tokens: u64,
    },
}

struct Services {
    model: Model,
    hanging_count: Arc<AtomicU64>,
}

#[workflow(name = "agent", context = Plan, services = Services)]
impl Agent {
    #[effect(harmless, timeout = "1h")]
    async fn ask(_: &Asking, plan: &Plan, io: Io<Services>) -> Result<bool, LlmError> {
        let answer = io.model.ask(&io, Bundle::new("Answer.")).await?;
        match plan.leaf_behavior {
            Behavior::Fail if plan.depth == 0 => Err(LlmError::Truncated),
            Behavior::Hang if plan.depth == 0 => {
                io.hanging_count.fetch_add(1, Relaxed);
                std::future::pending().await
            }
            _ => Ok(answer),
        }
    }
    #[on(ask.ok)]
    fn delegate(_: Asking) -> Delegating {
        Delegating
    }
    #[on(ask.err)]
    fn fail_asking(_: Asking, meta: &Meta) -> Failed {
        Failed {
            seen_tokens: meta.usage.total(),
        }
    }

    fn list_children(_: &Delegating, plan: &Plan) -> Vec<Plan> {
        let depth = plan.depth.checked_sub(1);
        depth.map_or(Vec::new(), |depth| vec![Plan { depth, ..*plan }; 2])
    }
    #[child(each = list_children)]
    fn run_children(_: &Delegating, plan: Plan) -> Child<Agent> {
        Child::new(plan, Asking)
    }
    #[on(run_children.ok)]
    fn finish(_: Delegating, meta: &Meta) -> Finished {
        Finished {
            seen_tokens: meta.usage.total(),
        }
    }
    #[on(run_children.err)]
    fn fail_delegating(_: Delegating, meta: &Meta) -> Failed {
        Failed {
            seen_tokens: meta.usage.total(),
        }
    }

    #[on]
    fn abandon(_: Delegating) -> Idle {
        Idle
    }
    #[on]
    fn close(_: Idle, meta: &Meta) -> Finished {
        Finished {
            seen_tokens: meta.usage.total(),
        }
    }
}

/// A worker and its run.
struct Fixture {
    engine: Engine,
    hanging_count: Arc<AtomicU64>,
}

impl Fixture {
    async fn start(url: &str, model: Model, depth: u32, leaf_behavior: Behavior) -> Self {
        let hanging_count = Arc::new(AtomicU64::new(0));
        let services = Services {
            model: model.max_output_tokens(OUTPUT_LIMIT),
            hanging_count: hanging_count.clone(),
        };
        let builder = Engine::builder(url).poll_interval(Duration::from_millis(20));
        let engine = builder.register::<Agent>(services).open().await.unwrap();
        let plan = Plan {
            depth,
            leaf_behavior,
        };
        engine.start::<Agent>(RUN_ID, plan, Asking).await.unwrap();
        Self {
            engine,
            hanging_count,
        }
    }

    async fn wait_for_hanging_attempts(&self, count: u64) {
        wait_until("the hanging calls", async || {
            self.hanging_count.load(Relaxed) == count
        })
        .await;
    }

    async fn wait_for_total(&self, request_count: u64) {
        let expected = request_count * TOKENS_PER_REQUEST;
        wait_until("the usage", async || {
            self.load_view().await.usage.total() >= expected
        })
        .await;
    }

    async fn load_view(&self) -> RunView {
        self.engine.show(RUN_ID).await.unwrap()
    }

    /// Checks the total that the run's last edge saw, and the one in its view.
    async fn check_totals(&self, request_count: u64) {
        let snapshot = self.engine.finished::<Agent>(RUN_ID).await.unwrap();
        let (Agent::Finished { seen_tokens } | Agent::Failed { seen_tokens }) = snapshot.state()
        else {
            panic!("{:?} is not final", snapshot.state())
        };
        assert_eq!(*seen_tokens, request_count * TOKENS_PER_REQUEST);
        self.check_view(request_count).await;
        assert!(self.engine.replay(RUN_ID).await.unwrap().agrees());
    }

    async fn check_view(&self, request_count: u64) {
        let view = self.load_view().await;
        assert_eq!(view.usage.total(), request_count * TOKENS_PER_REQUEST);
        let by_model = view
            .usage_by_model
            .iter()
            .map(|usage| (&*usage.model, usage.usage()));
        assert_eq!(by_model.collect::<Vec<_>>(), [("metered", view.usage)]);
    }
}

fn build_model(token_count: u64) -> Model {
    Model::from_fn("metered", move |_| {
        Reply::text(r#"{"value": true}"#).costing(token_count - 1, 1)
    })
}

/// Runs each test on SQLite and on PostgreSQL.
macro_rules! test_on_both_stores {
    ($($name:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $name() {
                super::$name(super::store::sqlite).await;
            }
        )+}
        mod postgres {$(
            #[tokio::test]
            #[cfg_attr(not(postgres), ignore = "needs the servers of scripts/postgres")]
            async fn $name() {
                super::$name(super::store::postgres).await;
            }
        )+}
    };
}

test_on_both_stores!(
    descendants_that_succeed_or_fail_count_once,
    terminated_child_counts_once,
    abandoned_descendants_count_once,
    descendants_of_an_ended_run_count_once,
    killed_process_is_charged_an_upper_estimate,
);

async fn descendants_that_succeed_or_fail_count_once(create_store: fn() -> TestStore) {
    for behavior in [Behavior::Succeed, Behavior::Fail] {
        let store = create_store();
        let fixture =
            Fixture::start(store.url(), build_model(TOKENS_PER_REQUEST), 3, behavior).await;
        fixture.check_totals(1 + 2 + 4 + 8).await;
    }
}

async fn terminated_child_counts_once(create_store: fn() -> TestStore) {
    let store = create_store();
    let fixture = Fixture::start(
        store.url(),
        build_model(TOKENS_PER_REQUEST),
        1,
        Behavior::Hang,
    )
    .await;
    fixture.wait_for_hanging_attempts(2).await;
    for run in fixture.engine.list(&Filter::default()).await.unwrap() {
        if *run.id != *RUN_ID {
            fixture
                .engine
                .terminate(&run.id, "test", "operator")
                .await
                .unwrap();
        }
    }
    fixture.wait_for_total(3).await;
    fixture.check_view(3).await;
}

/// The runs between the root and the leaves end while the leaves' attempts are still running.
async fn abandoned_descendants_count_once(create_store: fn() -> TestStore) {
    let store = create_store();
    let fixture = Fixture::start(
        store.url(),
        build_model(TOKENS_PER_REQUEST),
        2,
        Behavior::Hang,
    )
    .await;
    fixture.wait_for_hanging_attempts(4).await;
    fixture
        .engine
        .send(any_visit(RUN_ID), AgentEvent::Abandon)
        .await
        .unwrap();
    fixture.wait_for_total(7).await;
    fixture
        .engine
        .send(any_visit(RUN_ID), AgentEvent::Close)
        .await
        .unwrap();
    fixture.check_totals(7).await;
}

async fn descendants_of_an_ended_run_count_once(create_store: fn() -> TestStore) {
    let store = create_store();
    let fixture = Fixture::start(
        store.url(),
        build_model(TOKENS_PER_REQUEST),
        2,
        Behavior::Hang,
    )
    .await;
    fixture.wait_for_hanging_attempts(4).await;
    fixture
        .engine
        .terminate(RUN_ID, "test", "operator")
        .await
        .unwrap();
    fixture.wait_for_total(7).await;
    fixture.check_view(7).await;
}

/// Turns a copy of this test program into a worker on that store.
const WORKER_STORE: &str = "STATERAIL_TEST_BUDGET_STORE";
/// The tokens that its request costs. Without it, the request never returns.
const WORKER_TOKENS: &str = "STATERAIL_TEST_BUDGET_TOKENS";
const READY_LINE: &str = "ready to be killed";

struct HangingProvider;

#[async_trait::async_trait]
impl Provider for HangingProvider {
    fn name(&self) -> &str {
        "metered"
    }

    async fn complete(&self, _: &Request, _: OnText<'_>) -> Reply {
        println!("{READY_LINE}");
        std::future::pending().await
    }
}

async fn run_worker(url: &str) {
    let token_count = std::env::var(WORKER_TOKENS)
        .ok()
        .map(|text| text.parse().unwrap());
    let model = token_count.map_or_else(|| Model::new(HangingProvider), build_model);
    let hanging_count = Arc::new(AtomicU64::new(0));
    let services = Services {
        model: model.max_output_tokens(OUTPUT_LIMIT),
        hanging_count: hanging_count.clone(),
    };
    let builder = Engine::builder(url).lease(Duration::from_secs(3));
    let engine = builder.register::<Agent>(services).open().await.unwrap();
    let plan = Plan {
        depth: 0,
        leaf_behavior: Behavior::Hang,
    };
    engine.start::<Agent>(RUN_ID, plan, Asking).await.unwrap();
    // Its timeout ends a worker that the test has not killed.
    wait_until("a hanging call", async || hanging_count.load(Relaxed) > 0).await;
    println!("{READY_LINE}");
    wait_until("the test to kill this worker", async || false).await;
}

fn spawn_worker(store: &TestStore, token_count: Option<u64>) -> Process {
    Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--nocapture",
        ])
        .env(WORKER_STORE, store.url())
        .envs(token_count.map(|count| (WORKER_TOKENS, count.to_string())))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

async fn killed_process_is_charged_an_upper_estimate(create_store: fn() -> TestStore) {
    if let Ok(url) = std::env::var(WORKER_STORE) {
        return run_worker(&url).await;
    }
    let estimate = u64::from(OUTPUT_LIMIT) + 1..u64::from(OUTPUT_LIMIT) + 200;
    // Killed during the request, after a cheap one, and after one above its estimate.
    for (token_count, expected) in [
        (None, estimate.clone()),
        (Some(10), estimate),
        (Some(9000), 9000..9001),
    ] {
        let store = create_store();
        let mut worker = spawn_worker(&store, token_count);
        let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
        let is_ready = lines.any(|line| line.unwrap().contains(READY_LINE));
        worker.kill().unwrap();
        worker.wait().unwrap();
        assert!(is_ready);

        // The attempt after the crash is rejected, and costs nothing.
        let rejecting = Model::from_fn("metered", |_| {
            LlmError::RateLimited { retry_after: None }.into()
        });
        let fixture = Fixture::start(store.url(), rejecting, 0, Behavior::Hang).await;
        let failed = fixture
            .engine
            .wait_for::<Agent, Failed>(RUN_ID)
            .await
            .unwrap();
        let seen_tokens = failed.state().seen_tokens;
        assert!(
            expected.contains(&seen_tokens),
            "{token_count:?}: {seen_tokens}"
        );
        let view = fixture.load_view().await;
        assert_eq!(view.usage_by_model[0].usage().total(), seen_tokens);
    }
}

#[tokio::test]
async fn cached_and_reasoning_tokens_are_recorded_with_the_model() {
    for api in APIS {
        let mock = MockServer::start(api, ["invalid", VALID_REPLY].map(MockResponse::text)).await;
        let model = mock.connect();
        let (_, record) = ask_once::<Draft>(&model).await;
        let [usage] = &record.usage_by_model[..] else {
            panic!("{:?}", record.usage_by_model)
        };
        assert_eq!((&*usage.model, usage.usage()), (model.name(), record.usage));
        assert_eq!(
            (usage.cache_read_tokens, usage.reasoning_tokens),
            (2 * CACHED_TOKENS, 2 * REASONING_TOKENS),
            "{api:?}"
        );
    }
}
