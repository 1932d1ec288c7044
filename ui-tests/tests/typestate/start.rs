//! Starting in an initial state that has substates.

use staterail::{Child, Snapshot, States, workflow};
use staterail_ui_tests::{Job, JobMachine, job};

#[derive(States)]
enum Scanner<T> {
    #[state(initial, nested)]
    Online(Session<T>),
    #[state(done)]
    Offline,
}

#[derive(States)]
enum Session<T> {
    #[state(initial, nested)]
    Scanning(Batch<T>),
}

#[derive(States)]
enum Batch<T> {
    #[state(initial)]
    Collecting { items: Vec<T> },
}
use {batch::*, scanner::*, session::*};

#[workflow]
impl<T> Scanner<T> {
    #[on]
    fn disconnect(_: Online) -> Offline {
        Offline
    }
}

#[test]
fn each_initial_state_on_the_path_starts_the_machine() {
    let from_top = ScannerMachine::<u8, _>::new(Online);
    assert!(from_top.state_ref().items.is_empty());

    let from_middle = Snapshot::<Scanner<u8>>::start((), Scanning).unwrap();
    assert_eq!(from_middle.states(), ["Online.Scanning.Collecting"]);

    let from_leaf = ScannerMachine::new(Collecting { items: vec![7] });
    assert_eq!(from_leaf.into_state().items, [7]);
}

#[test]
fn parent_of_a_parallel_state_starts_a_machine_and_a_child() {
    let machine = JobMachine::new(0, job::Running);
    assert_eq!(
        (machine.snapshot().states().len(), *machine.context()),
        (2, 1)
    );
    assert_eq!(Child::<Job>::new(3, job::Running).context, 3);
}
