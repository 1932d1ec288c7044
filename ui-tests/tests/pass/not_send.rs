//! A machine in memory needs neither `Send` nor serde.
#![deny(warnings)]

use staterail::*;

use std::{cell::Cell, rc::Rc};

#[derive(States, Clone)]
enum Counter {
    #[state(initial)]
    Counting { seen: Rc<Cell<u8>> },
}

#[workflow(context = Rc<str>)]
impl Counter {
    #[on]
    fn add(s: &mut counter::Counting, more: Rc<u8>) {
        s.seen.set(s.seen.get() + *more)
    }
}

fn main() {
    let seen = Rc::new(Cell::new(1));
    CounterMachine::new("a".into(), counter::Counting { seen: seen.clone() }).add(Rc::new(2));
    assert_eq!(seen.get(), 3);
}
