//! Actions that fail or return an output, and guards with typed reasons.

use std::io;
use std::num::ParseIntError;
use std::rc::Rc;

use staterail::{Output, Reason, Refused, Snapshot, States, workflow};

use crate::{DropLog, Resource};

#[derive(Debug, PartialEq)]
enum Denial {
    Short { missing: u32 },
}

/// Neither `Display`, `Debug` nor `Send`.
struct Opaque(Rc<u8>);

#[derive(States)]
enum Till {
    #[state(initial)]
    Open {
        cents: u32,
    },
    Locked {
        key: Resource,
    },
    #[state(done)]
    Closed,
}
use till::*;

#[workflow(context = Vec<u32>)]
impl Till {
    #[on]
    fn deposit(
        state: &mut Open,
        text: &str,
        entries: &mut Vec<u32>,
    ) -> Result<Output<u32>, ParseIntError> {
        for word in text.split(' ') {
            entries.push(word.parse()?);
            state.cents += entries[entries.len() - 1];
        }
        Ok(Output(state.cents))
    }
    #[guard]
    fn has_funds(state: &Open, cents: u32) -> Result<(), Denial> {
        let missing = cents.saturating_sub(state.cents);
        if missing == 0 {
            Ok(())
        } else {
            Err(Denial::Short { missing })
        }
    }
    #[guard]
    fn is_positive(cents: u32) -> bool {
        cents > 0
    }
    #[on(guard = is_positive && has_funds)]
    fn withdraw(state: &mut Open, cents: u32) {
        state.cents -= cents;
    }
    #[on]
    fn lock(state: Open, key: Resource) -> io::Result<Locked> {
        if state.cents == 0 {
            Ok(Locked { key })
        } else {
            Err(io::Error::other("not empty"))
        }
    }
    #[on]
    fn unlock(state: Locked, name: &str) -> Result<(Closed, Output<Resource>), (Locked, Opaque)> {
        if state.key.name == name {
            Ok((Closed, Output(state.key)))
        } else {
            Err((state, Opaque(Rc::new(7))))
        }
    }
    #[on]
    fn check(_: &Locked, text: &str) -> Result<(), &'static str> {
        text.is_empty().then_some(()).ok_or("not blank")
    }
}

fn start_till(cents: u32) -> TillMachine<Open> {
    TillMachine::new(Vec::new(), Open { cents })
}

#[test]
fn error_restores_the_state_and_the_context() {
    let (open, total) = start_till(1).deposit("2 3").unwrap();
    assert_eq!(total, 6);
    let rejected = open.deposit("4 five").unwrap_err();
    assert_eq!(rejected.error(), Some(&"five".parse::<u32>().unwrap_err()));
    assert_eq!(
        rejected.to_string(),
        "the action `deposit` refused `deposit` in `Open`: invalid digit found in string"
    );
    assert_eq!(
        (rejected.handle.state().cents, &**rejected.handle.context()),
        (6, &[2, 3][..])
    );
}

#[test]
fn snapshot_returns_the_output_and_the_error_value() {
    let mut snapshot = start_till(0).into_snapshot();
    let output = snapshot.step_with_output(TillEvent::Deposit { text: "5" });
    assert!(matches!(output, Ok(Some(TillOutput::Deposit(5)))));
    assert!(matches!(
        snapshot.step_with_output(TillEvent::Withdraw { cents: 1 }),
        Ok(None)
    ));

    let refused = snapshot.step(TillEvent::Deposit { text: "" }).unwrap_err();
    assert!(matches!(
        refused.reason(),
        Reason::Action {
            action: "deposit",
            ..
        }
    ));
    assert!(refused.clone().downcast_error::<ParseIntError>().is_some());
    assert!(refused.downcast_error::<Denial>().is_none());
    let refused = snapshot.step(TillEvent::Withdraw { cents: 6 }).unwrap_err();
    assert_eq!(
        refused.downcast_error(),
        Some(&Denial::Short { missing: 2 })
    );
}

#[test]
fn guard_reason_is_typed_only_if_that_guard_refused() {
    let rejected = start_till(1).withdraw(3).unwrap_err();
    assert_eq!(rejected.error(), Some(&Denial::Short { missing: 2 }));
    assert!(rejected.refused.downcast_error::<Denial>().is_some());
    assert!(rejected.refused.downcast_error::<ParseIntError>().is_none());
    assert!(rejected.to_string().ends_with("Short { missing: 2 }"));
    let rejected = rejected.handle.withdraw(0).unwrap_err();
    assert_eq!(rejected.error(), None);
    assert!(matches!(
        Refused::from(rejected).reason(),
        Reason::Guard {
            guard: "is_positive",
            ..
        }
    ));
}

#[test]
fn state_returned_with_the_error_is_not_dropped() {
    let log = DropLog::default();
    let rejected = start_till(1)
        .lock(log.create_resource("spare"))
        .unwrap_err();
    assert_eq!(rejected.error().unwrap().kind(), io::ErrorKind::Other);
    assert_eq!(
        (rejected.handle.state().cents, log.drain()),
        (1, vec!["spare"])
    );

    let locked = start_till(0).lock(log.create_resource("key")).unwrap();
    let rejected = locked
        .check("text")
        .unwrap_err()
        .handle
        .unlock("wrong")
        .err()
        .unwrap();
    assert!(rejected.to_string().ends_with("Opaque"));
    assert_eq!(*rejected.error().unwrap().0, 7);
    let (_closed, key) = rejected.handle.unlock("key").unwrap();
    assert_eq!((key.name, log.drain()), ("key", vec![]));
}

#[derive(States, Clone, PartialEq)]
enum Sync {
    #[state(initial, parallel)]
    Running(Left, Right),
    #[state(nested)]
    Waiting(Wait),
    #[state(done)]
    Finished,
}
#[derive(States, Clone, PartialEq)]
enum Left {
    #[state(initial)]
    First(u8),
}
#[derive(States, Clone, PartialEq)]
enum Right {
    #[state(initial)]
    Second(u8),
}
#[derive(States, Clone, PartialEq)]
enum Wait {
    #[state(initial)]
    Timed,
}

#[workflow(context = Vec<&'static str>)]
impl Sync {
    #[on(add)]
    fn add_left(state: left::First, amount: u8) -> left::First {
        left::First(state.0.saturating_add(amount))
    }
    #[on(add)]
    fn add_right(state: &right::Second, amount: u8) -> Result<right::Second, &'static str> {
        state
            .0
            .checked_add(amount)
            .map(right::Second)
            .ok_or("overflow")
    }
    #[exit]
    fn log_exit(_: &left::First, ctx: &mut Vec<&'static str>) {
        ctx.push("exit");
    }
    #[on]
    fn pause(_: sync::Running) -> sync::Waiting {
        sync::Waiting
    }
    #[after("1h")]
    fn expire(_: wait::Timed) -> sync::Finished {
        sync::Finished
    }
    #[on]
    fn finish(_: &sync::Waiting, is_allowed: bool) -> Result<sync::Finished, &'static str> {
        is_allowed.then_some(sync::Finished).ok_or("denied")
    }
}

#[test]
fn error_undoes_exit_actions_and_other_regions() {
    let mut snapshot = Snapshot::<Sync>::start(Vec::new(), sync::Running).unwrap();
    snapshot.step(SyncEvent::Add { amount: 200 }).unwrap();
    let before = snapshot.clone();
    let refused = snapshot.step(SyncEvent::Add { amount: 100 }).unwrap_err();
    assert_eq!(refused.downcast_error(), Some(&"overflow"));
    assert_eq!(snapshot, before);
    assert_eq!(snapshot.context(), &["exit"]);
}

#[test]
fn error_keeps_the_timers_of_the_states_that_it_would_exit() {
    let waiting = SyncMachine::new(Vec::new(), sync::Running).pause();
    let waiting = waiting.finish(false).unwrap_err().handle;
    assert_eq!(waiting.snapshot().timers().count(), 1);
    assert_eq!(waiting.finish(true).unwrap().snapshot().timers().count(), 0);
}

#[derive(States)]
enum Stack<'a, T> {
    #[state(initial)]
    Filled { items: &'a mut Vec<T> },
}

#[workflow]
impl<'a, T> Stack<'a, T> {
    #[on(allow(rollback))]
    fn push(state: &mut stack::Filled<'a, T>, item: T) -> Result<(), T> {
        if !state.items.is_empty() {
            return Err(item);
        }
        state.items.push(item);
        Ok(())
    }
    #[on]
    fn pop(state: &mut stack::Filled<'a, T>) -> Output<Option<T>> {
        Output(state.items.pop())
    }
}

#[test]
fn error_and_output_may_be_generic() {
    let (mut items, word) = (Vec::new(), String::from("ab"));
    let stack = StackMachine::new(stack::Filled { items: &mut items });
    let rejected = stack
        .push(&word[..1])
        .unwrap()
        .push(&word[1..])
        .unwrap_err();
    assert_eq!(rejected.refused.into_error(), Some("b"));
    assert_eq!(rejected.handle.pop().1, Some("a"));
}

/// A state without fields is passed as a constant, and stays in the machine until the step succeeds.
mod without_fields {
    use staterail::{States, workflow};

    #[derive(States)]
    enum Lock {
        #[state(initial)]
        Locked,
        #[state(done)]
        Open(u8, Option<String>),
    }

    #[workflow]
    impl Lock {
        #[on]
        fn unlock(_: lock::Locked, code: u8) -> Result<lock::Open, &'static str> {
            (code == 4)
                .then_some(lock::Open(code, None))
                .ok_or("wrong code")
        }
    }

    #[test]
    fn failed_action_leaves_the_state_active() {
        let rejected = LockMachine::new(lock::Locked).unlock(1).unwrap_err();
        assert_eq!(format!("{:?}", rejected.handle.state()), "Locked");
        let open = rejected.handle.unlock(4).unwrap();
        assert_eq!(format!("{:?}", open.state()), "Open(4, None)");
    }
}
