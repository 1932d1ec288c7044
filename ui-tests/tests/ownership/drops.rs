//! A resource is moved, and dropped exactly once.

use std::panic::{AssertUnwindSafe, catch_unwind};

use staterail::{DeepHistory, Snapshot, States, workflow};

use crate::{DropLog, Resource};

#[derive(States)]
enum Server {
    #[state(initial)]
    Idle,
    #[state(parallel)]
    Serving(Reader, Writer),
    #[state(nested)]
    Configuring(Wizard),
    Paused {
        lock: Resource,
    },
    #[state(done)]
    Stopped {
        input: Resource,
        output: Resource,
    },
}

#[derive(States)]
enum Reader {
    #[state(initial)]
    Reading(Resource),
    #[state(done)]
    Drained(Resource),
}

#[derive(States)]
enum Writer {
    #[state(initial)]
    Writing { output: Resource, byte_count: usize },
    #[state(done)]
    Flushed { output: Resource },
}

#[derive(States)]
enum Wizard {
    #[state(initial)]
    Editing { text: String },
}
use {reader::*, server::*, wizard::*, writer::*};

#[workflow(context = Resource)]
impl Server {
    #[guard]
    fn is_usable(input: &Resource) -> bool {
        input.name != "broken"
    }
    #[on(guard = is_usable)]
    fn open(_: Idle, input: Resource, output: Resource) -> (Reading, Writing) {
        let byte_count = 0;
        (Reading(input), Writing { output, byte_count })
    }
    #[on]
    fn write(state: &mut Writing, bytes: &[u8]) {
        assert!(!bytes.is_empty(), "an action panics");
        state.byte_count += bytes.len();
    }
    #[on]
    fn drain(Reading(input): Reading) -> Drained {
        Drained(input)
    }
    #[on]
    fn flush(Writing { output, .. }: Writing) -> Flushed {
        Flushed { output }
    }
    #[auto]
    fn stop(Drained(input): Drained, Flushed { output }: Flushed) -> Stopped {
        Stopped { input, output }
    }
    #[on]
    fn abort(_: Serving) -> Idle {
        Idle
    }
    #[on]
    fn configure(_: Idle, text: &str) -> Editing {
        Editing { text: text.into() }
    }
    #[on]
    fn pause(_: Configuring, lock: Resource) -> Paused {
        Paused { lock }
    }
    #[on]
    fn resume(_: Paused) -> DeepHistory<Configuring> {
        DeepHistory::new()
    }
}

fn start_serving(log: &DropLog) -> ServerMachine<Serving> {
    let [context, input, output] = ["context", "input", "output"].map(|n| log.create_resource(n));
    ServerMachine::new(context, Idle)
        .open(input, output)
        .unwrap()
}

#[test]
fn join_moves_resources_of_both_regions() {
    let log = DropLog::default();
    let mut snapshot = start_serving(&log).into_snapshot();
    snapshot
        .step(ServerEvent::Write { bytes: &[1, 2] })
        .unwrap();
    assert_eq!(*snapshot.get_ref::<Writing>().unwrap().byte_count, 2);
    assert_eq!(snapshot.get_ref::<Reading>().unwrap().0.name, "input");
    assert!(snapshot.get_ref::<Flushed>().is_none());
    snapshot.step(ServerEvent::Drain).unwrap();
    snapshot.step(ServerEvent::Flush).unwrap();

    let (stopped, context) = snapshot.at::<Stopped>().unwrap().into_parts();
    assert_eq!(
        (stopped.input.name, stopped.output.name),
        ("input", "output")
    );
    assert_eq!(log.drain(), [""; 0]);
    drop((stopped, context));
    assert_eq!(log.drain(), ["context", "input", "output"]);
}

#[test]
fn edge_of_parent_drops_resources_of_its_leaves() {
    let log = DropLog::default();
    let idle = start_serving(&log).abort();
    assert_eq!(log.drain(), ["input", "output"]);
    drop(idle);
    assert_eq!(log.drain(), ["context"]);
}

#[test]
fn into_state_drops_other_regions_and_context() {
    let log = DropLog::default();
    let writing = start_serving(&log).at::<Writing>().unwrap().into_state();
    assert_eq!(log.drain(), ["context", "input"]);
    assert_eq!(writing.output.name, "output");
}

#[test]
fn refusal_drops_only_the_payload() {
    let log = DropLog::default();
    let [context, input, output] = ["context", "broken", "output"].map(|n| log.create_resource(n));
    let rejected = ServerMachine::new(context, Idle)
        .open(input, output)
        .unwrap_err();
    assert_eq!(log.drain(), ["broken", "output"]);
    drop(rejected);
    assert_eq!(log.drain(), ["context"]);

    let mut snapshot = start_serving(&log).into_snapshot();
    let lock = log.create_resource("lock");
    snapshot.step(ServerEvent::Pause { lock }).unwrap_err();
    assert_eq!(log.drain(), ["lock"]);
    assert_eq!(snapshot.get_ref::<Writing>().unwrap().output.name, "output");
}

#[test]
fn history_clones_only_the_leaves_that_it_records() {
    let log = DropLog::default();
    let editing = ServerMachine::new(log.create_resource("context"), Idle).configure("draft");
    assert_eq!(editing.state().text, "draft");
    let paused = editing.pause(log.create_resource("lock"));
    assert_eq!(log.drain(), [""; 0]);
    assert_eq!(paused.resume().state_ref().text, "draft");
    assert_eq!(log.drain(), ["context", "lock"]);
}

#[test]
fn panic_drops_each_resource_once() {
    let log = DropLog::default();
    let mut snapshot: Snapshot<Server> = start_serving(&log).into_snapshot();
    let step = AssertUnwindSafe(|| snapshot.step(ServerEvent::Write { bytes: &[] }));
    catch_unwind(step).unwrap_err();
    assert_eq!(log.drain(), ["input", "output"]);
    drop(snapshot);
    assert_eq!(log.drain(), ["context"]);
}
