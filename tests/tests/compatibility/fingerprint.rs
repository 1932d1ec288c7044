//! The graph fingerprint. Every checkpoint holds it, so a change to its text or hash parks live runs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use staterail::{
    Child, Choice, DeepHistory, Either, Engine, Graph, History, States, Workflow, workflow,
};
use staterail_tests::store;

use self::{left::*, phase::*, right::*, sample::*};
use crate::compatibility::fixture::{assert_superset, read_fixture};
use crate::compatibility::workflows::batch::{Audit, audit};

/// What release 0.1 stored in each checkpoint of `Sample`.
const FINGERPRINT: u32 = 0xcc3b_5652;

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Sample {
    #[state(initial, defer(pause, resume))]
    Idle,
    #[state(nested)]
    Active(Phase),
    Paused,
    #[state(migrated)]
    Imported,
    Undoing,
    #[state(done)]
    Succeeded,
    #[state(failed)]
    Failed,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Phase {
    #[state(initial)]
    Planning,
    #[state(parallel)]
    Working(Left, Right),
    #[state(only_via = approve)]
    Paying,
    Auditing,
    #[state(done)]
    Finished,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Left {
    #[state(initial)]
    Sending,
    #[state(done)]
    Sent,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Right {
    #[state(initial)]
    Delegating,
    #[state(done)]
    Delegated,
}

/// Uses every feature of a graph in release 0.1.
#[rustfmt::skip]
#[workflow(name = "sample", graph = 3, schema = 2, context = u32, allow(loops), allow(sagas))]
impl Sample {
    #[guard] fn is_small(ctx: &u32) -> bool { *ctx < 10 }
    #[guard] fn is_even(ctx: &u32) -> bool { ctx.is_multiple_of(2) }
    fn get_delay() -> Duration { Duration::from_secs(60) }
    fn list_items() -> Vec<u32> { vec![1, 2] }

    #[enter] fn enter_idle(_: &Idle) {}
    #[exit] fn exit_idle(_: &Idle) {}
    #[on] fn add(_: &mut Idle, total: &mut u32, amount: u32) { *total += amount }
    #[on(guard = is_small && !is_even, max = 2)] fn begin(_: Idle) -> Active { Active }
    #[on(begin)] fn decide(_: Idle) -> Either<Succeeded, Failed> { Either::B(Failed) }
    #[after("90m")] fn expire(_: Idle) -> Failed { Failed }
    #[after(get_delay, bounded_by = is_small)] fn restart(_: Idle) -> Idle { Idle }
    #[after(get_delay)] fn stop_restarting(_: Idle) -> Failed { Failed }
    #[auto] fn import(_: Imported) -> Idle { Idle }

    #[effect(harmless, retry(attempts = 2))]
    async fn plan(_: &Planning) -> Result<Choice<Sample>, String> { Err("no model".into()) }
    #[on(model)] fn split(_: Planning, _reason: String) -> (Sending, Delegating) { (Sending, Delegating) }
    #[effect(harmless, after = "4h")] async fn remind(_: &Planning) {}
    #[on(remind.ok)] fn reminded(_: &mut Planning) {}

    #[effect(retry(attempts = 2), each = list_items, queue = "mail", timeout = "1s")]
    async fn send(_: &Sending, _item: u32) {}
    #[on(send.ok)] fn sent(_: Sending) -> Sent { Sent }
    #[child(each = list_items)]
    fn delegate(_: &Delegating, _item: u32) -> Child<Audit> { Child::new((), audit::Requested) }
    #[on(delegate.ok)] fn delegated(_: Delegating) -> Delegated { Delegated }
    #[on] fn approve(_: Sent, _: Delegating) -> Paying { Paying }
    #[on(done)] fn worked(_: Working) -> Auditing { Auditing }

    #[effect(undo = Undoing)] async fn pay(_: &Paying) {}
    #[on(pay.ok, settles = pay)] fn paid(_: Paying) -> Auditing { Auditing }
    #[on(pay.err, guard = is_even)] fn declined(_: Paying) -> Failed { Failed }
    #[on(err)] fn catch_payment_error(_: Paying) -> Undoing { Undoing }
    #[on(pay.unknown)] fn possibly_paid(_: Paying) -> Undoing { Undoing }
    #[on] fn confirm_undo(_: Undoing) -> Failed { Failed }

    #[child] fn audit(_: &Auditing) -> Child<Audit> { Child::new((), audit::Requested) }
    #[on(audit.ok)] fn audited(_: Auditing) -> Finished { Finished }

    #[on(done)] fn succeed(_: Active) -> Succeeded { Succeeded }
    #[on(err)] fn catch_error(_: Active) -> Failed { Failed }
    #[on] fn pause(_: Active) -> Paused { Paused }
    #[on] fn resume(_: Paused) -> DeepHistory<Active> { DeepHistory::new() }
    #[on] fn resume_phase(_: Paused) -> History<Active> { History::new() }
}

#[test]
fn facts_are_unchanged() {
    let facts = Vec::from_iter(Sample::graph().facts());
    assert_eq!(
        facts,
        Vec::from_iter(read_fixture("graph/facts.txt").lines())
    );
}

#[test]
fn graph_json_is_compatible_in_both_directions() {
    let (graph, stored_json) = (Sample::graph(), read_fixture("graph/graph.json"));
    let stored_graph: Graph = serde_json::from_str(&stored_json).unwrap();
    assert_eq!(stored_graph.differences(&graph), [""; 0]);
    let expected: Value = serde_json::from_str(&stored_json).unwrap();
    assert_superset(&json!(graph), &expected, &[], "graph");
}

#[tokio::test]
async fn new_checkpoint_holds_the_same_hash() {
    let store = store::sqlite();
    let engine = Engine::builder(store.url())
        .register_remote::<Sample>()
        .client()
        .open()
        .await
        .unwrap();
    engine.start::<Sample>("sample", 0, Idle).await.unwrap();

    let database = rusqlite::Connection::open(store.url().trim_prefix("sqlite://")).unwrap();
    let checkpoint: Vec<u8> = database
        .query_row("SELECT checkpoint FROM runs", [], |row| row.get(0))
        .unwrap();
    let expected = FINGERPRINT.to_be_bytes();
    assert!(
        checkpoint.array_windows().any(|bytes| *bytes == expected),
        "{checkpoint:02x?}"
    );
}
