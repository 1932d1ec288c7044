//! What a step costs, counted in writes and bytes.

use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};
use staterail::{Engine, Failure, Io, States, workflow};
use staterail_tests::services::*;
use staterail_tests::store;
use staterail_tests::store::FaultyStore;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Steps {
    #[state(initial)]
    Working { done: u32, text: String },
    #[state(done)]
    Finished { text: String },
    #[state(failed)]
    Broken,
}
use self::steps::*;

#[workflow(name = "steps", context = u32)]
impl Steps {
    #[effect]
    async fn work(working: &Working, _: Io) -> Result<(u32, String), ()> {
        Ok((working.done + 1, "x".repeat(200)))
    }
    #[guard]
    fn more(state: &Working, ctx: &u32) -> bool {
        state.done + 1 < *ctx
    }
    #[on(work.ok, bounded_by = more)]
    fn next(_: Working, result: (u32, String)) -> Working {
        Working {
            done: result.0,
            text: result.1,
        }
    }
    #[on(work.ok)]
    fn finish(_: Working, result: (u32, String)) -> Finished {
        Finished { text: result.1 }
    }
    #[on(work.err)]
    fn fail(_: Working, _failure: Failure<()>) -> Broken {
        Broken
    }
}

async fn run(engine: Engine, id: String, steps: u32) {
    let run = engine
        .start::<Steps>(
            id,
            steps,
            Working {
                done: 0,
                text: String::new(),
            },
        )
        .await
        .unwrap();
    assert!(with_timeout(run.finished()).await.unwrap().is::<Finished>());
}

#[tokio::test(start_paused = true)]
async fn a_busy_run_writes_once_a_step_and_reads_nothing() {
    let store = FaultyStore::new(store::paused().connect());
    let engine = Engine::builder(store.store())
        .register::<Steps>(())
        .open()
        .await
        .unwrap();
    run(engine, "r".into(), 500).await;
    assert_eq!(store.changes.load(SeqCst), 501);
    assert!(
        store.other_calls.load(SeqCst) <= 10,
        "only opening and waiting read the store"
    );
}

#[tokio::test]
async fn a_step_with_a_200_byte_outcome_takes_under_400_bytes_at_rest() {
    let store = store::sqlite();
    let engine = Engine::builder(store.url())
        .register::<Steps>(())
        .open()
        .await
        .unwrap();
    let file = rusqlite::Connection::open(store.directory().join("runs.db")).unwrap();
    let size = || {
        let pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        file.query_row(pages, [], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    let empty = size();
    let runs: tokio::task::JoinSet<_> = (0..400)
        .map(|n| run(engine.clone(), format!("run-{n}"), 10))
        .collect();
    runs.join_all().await;
    let per_step = (size() - empty) / 4000;
    assert!(per_step < 400, "{per_step}");
}
