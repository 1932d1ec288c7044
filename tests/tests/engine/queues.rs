//! Named queues.

use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Location, Queue};
use staterail::{Engine, Failure, Io, Partial, States, workflow};
use staterail_tests::services::MockBehavior::{Hang, Take};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::{Fault, FaultyStore, create_outage_error};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Quiz {
    #[state(initial)]
    Asking { questions: u32 },
    #[state(done)]
    Asked,
    #[state(failed)]
    Unanswered,
}
use self::quiz::*;

#[workflow(name = "quiz", services = MockServices)]
impl Quiz {
    fn questions(state: &Asking) -> Vec<u32> {
        (0..state.questions).collect()
    }
    #[effect(harmless, each = questions, queue = "llm", timeout = "2s")]
    async fn ask(_: &Asking, _question: u32, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "ask").await
    }
    #[on(ask.ok)]
    fn asked(_: Asking, _answers: Vec<u32>) -> Asked {
        Asked
    }
    #[on(ask.err)]
    fn unanswered(_: Asking, _failure: Failure<Partial<u32, MockError>>) -> Unanswered {
        Unanswered
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Crawl {
    #[state(initial)]
    Fetching { page_count: u32 },
    #[state(done)]
    Crawled,
}
use self::crawl::{Crawled, Fetching};

#[workflow(name = "crawl", context = usize, services = MockServices)]
impl Crawl {
    fn get_host(_: &Fetching, ctx: &usize) -> usize {
        *ctx
    }
    #[effect(queue = "llm", partition = get_host)]
    async fn fetch(_: &Fetching, io: Io<MockServices>) -> Result<u32, MockError> {
        MockServices::call(&io, "fetch").await
    }
    #[guard]
    fn has_more_pages(state: &Fetching) -> bool {
        state.page_count > 1
    }
    #[on(fetch.ok, bounded_by = has_more_pages)]
    fn fetch_next(state: Fetching) -> Fetching {
        Fetching {
            page_count: state.page_count - 1,
        }
    }
    #[on(fetch.ok)]
    fn finish(_: Fetching) -> Crawled {
        Crawled
    }
    #[on(fetch.err)]
    fn give_up(_: Fetching) -> Crawled {
        Crawled
    }
}

/// Its poll interval is longer than any test, so nothing that a test sees has waited for a poll.
fn configure_crawler(
    store: impl Into<Location>,
    services: &MockServices,
    queue: &Queue,
) -> Builder {
    Engine::builder(store)
        .register::<Crawl>(services.clone())
        .queue(queue.clone())
        .poll_interval(secs(200))
}

/// Runs `run_count` crawls at once, each of its own host, on the engines in turn.
async fn run_crawls(engines: &[Engine], run_count: usize, page_count: u32) {
    let mut tasks = tokio::task::JoinSet::new();
    for (index, engine) in (0..run_count).zip(engines.iter().cycle().cloned()) {
        tasks.spawn(async move {
            let run = engine.start::<Crawl>(index.to_string(), index, Fetching { page_count });
            with_timeout(run.await.unwrap().finished()).await.unwrap();
        });
    }
    tasks.join_all().await;
}

async fn open(store: impl Into<Location>, services: &MockServices, queue: &Queue) -> Engine {
    Engine::builder(store)
        .register::<Quiz>(services.clone())
        .queue(queue.clone())
        .open()
        .await
        .unwrap()
}

/// Starts the runs on the engines in turn, and waits until all have every answer.
async fn ask_all(engines: &[Engine], runs: usize, questions: u32) {
    for run in 0..runs {
        engines[run % engines.len()]
            .start::<Quiz>(run.to_string(), (), Asking { questions })
            .await
            .unwrap();
    }
    for run in 0..runs {
        assert!(
            with_timeout(engines[0].finished::<Quiz>(&run.to_string()))
                .await
                .unwrap()
                .is::<Asked>()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_holds_across_workers_and_the_timeout_starts_on_admission() {
    for (runs, questions) in [(30, 1), (1, 30), (5, 6)] {
        let (shared, services, queue) = (
            store::paused(),
            MockServices::default(),
            Queue::new("llm").concurrency(3),
        );
        services.script("ask", vec![Take(secs(1)); 30]);
        let engines = [
            open(shared.connect(), &services, &queue).await,
            open(shared.connect(), &services, &queue).await,
        ];
        ask_all(&engines, runs, questions).await;
        let calls = services.calls("ask");
        assert_eq!(
            (
                calls.len(),
                services.peak_concurrency(),
                (calls[29].at - calls[0].at).as_secs()
            ),
            (30, 3, 9)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_holds_across_workers_and_runs_go_in_order() {
    let (shared, services, queue) = (
        store::paused(),
        MockServices::default(),
        Queue::new("llm").rate(2, secs(1)),
    );
    let engines = [
        open(shared.connect(), &services, &queue).await,
        open(shared.connect(), &services, &queue).await,
    ];
    for run in 0..9 {
        engines[run % 2]
            .start::<Quiz>(run.to_string(), (), Asking { questions: 1 })
            .await
            .unwrap();
        tokio::time::sleep(secs(1) / 100).await;
    }
    services.wait_for_calls("ask", 9).await;
    let calls = services.calls("ask");
    assert!(
        calls
            .windows(2)
            .all(|pair| pair[1].at - pair[0].at >= secs(1) / 2)
    );
    assert_eq!((calls[8].at - calls[0].at).as_secs(), 4);
    assert_eq!(
        calls.iter().map(|call| &*call.run).collect::<String>(),
        "012345678"
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_workers_permits_are_freed() {
    let (shared, services, queue) = (
        store::paused(),
        MockServices::default(),
        Queue::new("llm").concurrency(1),
    );
    services.script("ask", [Hang]);
    let engine = open(shared.connect(), &services, &queue).await;
    engine
        .start::<Quiz>("0", (), Asking { questions: 2 })
        .await
        .unwrap();
    services.wait_for_calls("ask", 1).await;
    drop(engine);
    ask_all(&[open(shared.connect(), &services, &queue).await], 2, 2).await;
    assert_eq!(
        (services.order().len(), services.peak_concurrency()),
        (5, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_permit_ends_with_the_lease_that_it_was_granted_under() {
    let (shared, services, queue) = (
        store::paused(),
        MockServices::default(),
        Queue::new("llm").concurrency(1),
    );
    services.script("ask", [Take(secs(1))]);
    let faulty = FaultyStore::new(shared.connect());
    // The run has its permit, and the commit that claims its attempt is held up.
    faulty.script([Fault::Fail(create_outage_error())]);
    let frozen = open(faulty.store(), &services, &queue).await;
    let starter = frozen.clone();
    tokio::spawn(async move {
        starter
            .start::<Quiz>("first", (), Asking { questions: 1 })
            .await
            .is_ok()
    });
    tokio::time::sleep(secs(1) / 1000).await;
    faulty.frozen.send_replace(true);
    assert_eq!(
        (faulty.changes.load(SeqCst), services.order().len()),
        (1, 0)
    );

    let other = open(shared.connect(), &services, &queue).await;
    other
        .start::<Quiz>("second", (), Asking { questions: 1 })
        .await
        .unwrap();
    services.wait_for_calls("ask", 1).await;
    faulty.frozen.send_replace(false);

    services.wait_for_calls("ask", 2).await;
    assert_eq!(services.peak_concurrency(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_queue_drains_on_the_real_store() {
    let (store, services, queue) = (
        store::fresh(),
        MockServices::default(),
        Queue::new("llm").concurrency(4),
    );
    services.script("ask", vec![Take(secs(1) / 500); 60]);
    ask_all(
        &[
            open(store.url(), &services, &queue).await,
            open(store.url(), &services, &queue).await,
        ],
        20,
        3,
    )
    .await;
    assert_eq!(services.order().len(), 60);
    assert!(services.peak_concurrency() <= 4);
}

#[tokio::test]
async fn a_queue_without_limits_is_refused_at_open() {
    let error = Engine::builder("memory:")
        .register::<Quiz>(MockServices::default())
        .open()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("Queue::new(\"llm\")"), "{error}");
}

#[test]
fn the_same_seeds_give_the_same_histories_on_racing_workers() {
    let play = async || {
        let (shared, services) = (store::paused(), MockServices::default());
        services.script("ask", (0..24).map(|call| Take(secs(1) / (1 + call % 3))));
        let mut engines = Vec::new();
        for seed in 0..3 {
            let builder = Engine::builder(shared.connect()).register::<Quiz>(services.clone());
            engines.push(
                builder
                    .queue(Queue::new("llm").concurrency(5))
                    .seed(seed)
                    .open()
                    .await
                    .unwrap(),
            );
        }
        ask_all(&engines, 8, 3).await;
        let mut histories = Vec::new();
        for run in 0..8 {
            histories.push(engines[0].history(&run.to_string(), 0, 100).await.unwrap());
        }
        (
            histories,
            services
                .calls("ask")
                .into_iter()
                .map(|call| call.key)
                .collect::<Vec<_>>(),
        )
    };
    let first = run_with_paused_clock(play());
    assert!((0..5).all(|_| run_with_paused_clock(play()) == first));
}

#[tokio::test(start_paused = true)]
async fn queued_effect_costs_one_commit_while_its_queue_has_capacity() {
    let queue = Queue::new("llm").concurrency(1000);
    // Under a rate, each attempt needs the store for its slot, and again to release its permit.
    for (queue, run_count, max_call_count) in [
        (queue.clone(), 1, 5),
        (queue.clone(), 20, 5),
        (queue.clone().partition_concurrency(1), 20, 5),
        (queue.clone().rate(1000, secs(1)), 1, 12),
        (queue.partition_rate(1000, secs(1)), 20, 30),
    ] {
        let (store, services) = (
            FaultyStore::new(store::paused().connect()),
            MockServices::default(),
        );
        services.script("fetch", vec![Take(secs(1) / 100); run_count * 5]);
        let engine = configure_crawler(store.store(), &services, &queue)
            .open()
            .await
            .unwrap();
        tokio::time::sleep(secs(1)).await;
        store.admit_count.store(0, SeqCst);
        run_crawls(&[engine], run_count, 5).await;
        assert_eq!(store.changes.load(SeqCst), run_count * 6, "{queue:?}");
        let call_count = store.admit_count.load(SeqCst);
        assert!(
            call_count <= max_call_count,
            "{call_count} admissions in {queue:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn saturated_queue_starts_an_attempt_as_soon_as_one_ends() {
    let (shared, services) = (store::paused(), MockServices::default());
    let queue = Queue::new("llm").concurrency(10);
    services.script("fetch", vec![Take(secs(1) / 100); 80]);
    let open_worker = async || {
        configure_crawler(shared.connect(), &services, &queue)
            .open()
            .await
            .unwrap()
    };
    run_crawls(&[open_worker().await, open_worker().await], 40, 2).await;
    let calls = services.calls("fetch");
    assert_eq!(
        (calls[79].at - calls[0].at, services.peak_concurrency()),
        (secs(7) / 100, 10)
    );
}

#[tokio::test(start_paused = true)]
async fn busy_run_does_not_overtake_a_run_that_its_worker_has_not_seen() {
    for queue in [
        Queue::new("llm").concurrency(1),
        Queue::new("llm").partition_concurrency(1),
    ] {
        let (shared, services) = (store::paused(), MockServices::default());
        services.script("fetch", [Take(secs(1)), Take(secs(1))]);
        let faulty = FaultyStore::new(shared.connect());
        let worker = configure_crawler(faulty.store(), &services, &queue).poll_interval(secs(1));
        let worker = worker.open().await.unwrap();
        let client = configure_crawler(shared.connect(), &services, &queue)
            .client()
            .open()
            .await
            .unwrap();
        worker
            .start::<Crawl>("busy", 0, Fetching { page_count: 4 })
            .await
            .unwrap();
        services.wait_for_calls("fetch", 2).await;

        *faulty.broken.lock().unwrap() = "admit";
        client
            .start::<Crawl>("waiting", 0, Fetching { page_count: 1 })
            .await
            .unwrap();
        tokio::time::sleep(secs(2)).await;
        *faulty.broken.lock().unwrap() = "";
        services.wait_for_calls("fetch", 5).await;
        let run_ids = Vec::from_iter(services.calls("fetch").into_iter().map(|call| call.run));
        assert_eq!(
            run_ids,
            ["busy", "busy", "waiting", "busy", "busy"],
            "{queue:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn spare_permit_is_released_on_demand_or_after_100_ms() {
    let (shared, services) = (store::paused(), MockServices::default());
    let queue = Queue::new("llm").concurrency(1);
    let open_worker = async || {
        configure_crawler(shared.connect(), &services, &queue)
            .open()
            .await
            .unwrap()
    };
    let (first, second) = (open_worker().await, open_worker().await);
    let started_at = tokio::time::Instant::now();
    for (index, engine) in [&first, &second, &first].into_iter().enumerate() {
        let run = engine.start::<Crawl>(index.to_string(), index, Fetching { page_count: 1 });
        run.await.unwrap();
        services.wait_for_calls("fetch", index + 1).await;
        tokio::time::sleep(secs(1) / 1000).await;
    }
    assert_eq!(started_at.elapsed(), secs(3) / 1000);
    tokio::time::sleep(secs(1) / 10).await;
    assert_eq!(
        second
            .describe_queue("llm")
            .await
            .unwrap()
            .depth
            .running_count,
        0
    );
}

/// The guard fails for the second submission, and would pass again when the first one arrives.
#[tokio::test(start_paused = true)]
async fn failed_guard_does_not_decide_an_ambiguous_commit() {
    let (shared, services) = (store::paused(), MockServices::default());
    let queue = Queue::new("llm").concurrency(1);
    let faulty = FaultyStore::new(shared.connect());
    faulty.script([Fault::None, Fault::CommitLate(secs(1))]);
    let worker = configure_crawler(faulty.store(), &services, &queue)
        .open()
        .await
        .unwrap();
    let client = configure_crawler(shared.connect(), &services, &queue)
        .client()
        .open()
        .await
        .unwrap();
    worker
        .start::<Crawl>("busy", 0, Fetching { page_count: 2 })
        .await
        .unwrap();
    tokio::time::sleep(secs(1) / 1000).await;
    client
        .start::<Crawl>("waiting", 0, Fetching { page_count: 1 })
        .await
        .unwrap();
    services.wait_for_calls("fetch", 3).await;
    let run_ids = Vec::from_iter(services.calls("fetch").into_iter().map(|call| call.run));
    assert_eq!(run_ids, ["busy", "busy", "waiting"]);
}

#[tokio::test(start_paused = true)]
async fn worker_and_reader_load_the_items_of_a_queued_fan_out_once() {
    let (store, services) = (
        FaultyStore::new(store::paused().connect()),
        MockServices::default(),
    );
    let queue = Queue::new("llm").rate(1, secs(1));
    let worker = open(store.store(), &services, &queue).await;
    let client = Engine::builder(store.store()).register::<Quiz>(services.clone());
    let client = client.queue(queue).client().open().await.unwrap();
    worker
        .start::<Quiz>("0", (), Asking { questions: 100 })
        .await
        .unwrap();
    for call_count in 1..20 {
        services.wait_for_calls("ask", call_count).await;
        client.show("0").await.unwrap();
    }
    assert_eq!(store.chunk_read_count.load(SeqCst), 1);
}
