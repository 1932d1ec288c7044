//! Child runs can be deeply nested, and large.

use std::assert_matches;

use serde::{Deserialize, Serialize};
use staterail::engine::{Filter, Location, Park, Status};
use staterail::{Child, Engine, Failure, Partial, States, workflow};
use staterail_tests::on_both_stores;
use staterail_tests::store::{Proxy, TestStore};

use self::tree::*;
use crate::guarantees::helpers::*;
use crate::guarantees::link::Link;

on_both_stores!(
    chain_deeper_than_the_longest_run_id_finishes,
    large_children_start_in_several_commits,
);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shape {
    /// The number of levels below this run.
    depth: u32,
    child_count: u32,
    child_context_bytes: usize,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Tree {
    #[state(initial)]
    Expanding { shape: Shape },
    #[state(done)]
    Counted { run_count: u32 },
    #[state(failed)]
    Incomplete,
}

#[workflow(name = "tree", context = String)]
impl Tree {
    fn list_subtrees(state: &Expanding) -> Vec<Shape> {
        let shape = state.shape;
        let subtree = shape
            .depth
            .checked_sub(1)
            .map(|depth| Shape { depth, ..shape });
        (0..shape.child_count).filter_map(|_| subtree).collect()
    }

    #[child(each = list_subtrees)]
    fn expand(_: &Expanding, shape: Shape) -> Child<Tree> {
        Child::new("x".repeat(shape.child_context_bytes), Expanding { shape })
    }

    #[on(expand.ok)]
    fn count_runs(_: Expanding, subtrees: Vec<Tree>) -> Counted {
        let counts = subtrees.iter().map(|subtree| match subtree {
            Tree::Counted { run_count } => *run_count,
            _ => 0,
        });
        Counted {
            run_count: 1 + counts.sum::<u32>(),
        }
    }

    #[on(expand.err)]
    fn fail_count(_: Expanding, _failure: Failure<Partial<Tree, Tree>>) -> Incomplete {
        Incomplete
    }
}

const CHAIN: Shape = Shape {
    depth: 0,
    child_count: 1,
    child_context_bytes: 0,
};

async fn start_tree(store: impl Into<Location>, run_id: &str, shape: Shape) -> Engine {
    let engine = Engine::builder(store)
        .register::<Tree>(())
        .open()
        .await
        .unwrap();
    engine
        .start::<Tree>(run_id, String::new(), Expanding { shape })
        .await
        .unwrap();
    engine
}

async fn chain_deeper_than_the_longest_run_id_finishes(store: TestStore) {
    // The longest ID of a root leaves room for the suffixes of about 40 levels.
    let run_id = "r".repeat(512);
    let engine = start_tree(store.url(), &run_id, Shape { depth: 60, ..CHAIN }).await;
    assert_eq!(
        wait_until_done(&engine, &run_id).await.state["Counted"]["run_count"],
        61
    );
}

#[tokio::test]
async fn endless_chain_parks_at_the_depth_limit() {
    let engine = start_tree(
        "memory:",
        "root",
        Shape {
            depth: u32::MAX,
            ..CHAIN
        },
    )
    .await;
    let filter = Filter {
        status: Some(Status::Parked),
        ..Filter::default()
    };
    let deepest = with_timeout(async {
        loop {
            if let Some(run) = engine.list(&filter).await.unwrap().pop() {
                return engine.show(&run.id).await.unwrap();
            }
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    })
    .await;
    assert_eq!(
        deepest.state["Expanding"]["shape"]["depth"],
        u32::MAX - 1000
    );
    assert_matches!(deepest.parked, Some(Park::StepFailed { why, .. }) if why.contains("more than 1000 levels"));
}

async fn large_children_start_in_several_commits(store: TestStore) {
    let link = Link::open(&store).await;
    let shape = Shape {
        depth: 1,
        child_count: 12,
        child_context_bytes: 1 << 20,
    };
    let engine = start_tree(link.store(), "root", shape).await;
    assert_eq!(
        wait_until_done(&engine, "root").await.state["Counted"]["run_count"],
        13
    );

    // A child's first write has its context twice, and the last child may exceed the 16 MiB target.
    let mut commits = link.list_commits();
    commits.retain(|commit| commit.run_count > 1);
    assert!(commits.len() > 1, "{commits:?}");
    assert!(
        commits.iter().all(|commit| commit.byte_count < 19 << 20),
        "{commits:?}"
    );
}
