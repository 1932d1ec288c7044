//! Fallible actions, outputs and effects in memory, in a subchart that is nested twice.
#![deny(warnings)]

mod gates {
    use std::num::ParseIntError as CodeError;
    use staterail::{Either, Io, Output, States, subchart};

    #[derive(Debug, PartialEq)]
    pub struct Ticket(pub u8);

    #[derive(Clone)]
    pub struct Motor { pub speed: u8 }

    #[derive(States)]
    #[states(subchart)]
    pub enum Gate {
        #[state(initial)] Locked { attempt_count: u8 },
        Opening { angle: u8 },
        Closing,
        #[state(done)] Passed,
    }
    pub use gate::*;

    #[subchart(services = Motor)]
    impl Gate {
        #[on] fn take_ticket(state: &mut Locked) -> Output<Ticket> {
            state.attempt_count += 1;
            Output(Ticket(state.attempt_count))
        }
        #[on] fn unlock(state: Locked, code: &str) -> Result<Either<Opening, Passed>, (Locked, CodeError)> {
            code.parse().map(|angle| Either::A(Opening { angle })).map_err(|error| (state, error))
        }
        #[effect] async fn open(state: &mut Opening, services: &Motor) { state.angle += services.speed }
        #[on(open.ok)] fn start_closing(state: Opening) -> Closing { assert_eq!(state.angle, 12); Closing }
        #[effect] async fn close(_: &Closing, io: Io<Motor>) -> u8 { io.speed }
        #[on(close.ok)] fn finish(_: Closing) -> Passed { Passed }
    }
}

use std::task::{Context, Poll, Waker};

use gates::{Gate, Locked, Motor, Ticket};
use staterail::{In, States, workflow};

#[derive(Clone)]
struct Hardware { motor: Motor }

#[derive(States)]
enum Airlock {
    #[state(initial, nested, services = motor)] Outer(Gate),
    #[state(nested, services = motor)] Inner(Gate),
    #[state(done)] Inside,
    #[state(failed)] Jammed,
}
use airlock::*;

#[workflow(services = Hardware)]
impl Airlock {
    #[on(done)] fn enter_chamber(_: Outer) -> Inner { Inner }
    #[on(done)] fn enter_station(_: Inner) -> Inside { Inside }
    #[on(err)] fn jam_outer(_: Outer) -> Jammed { Jammed }
    #[on(err)] fn jam_inner(_: Inner) -> Jammed { Jammed }
}

fn poll_once<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => panic!("the effect does not wait"),
    }
}

fn main() {
    let (locked, ticket) = AirlockMachine::new(Outer).outer_take_ticket();
    assert_eq!(ticket, Ticket(1));
    let rejected = locked.outer_unlock("ten").unwrap_err();
    assert_eq!(rejected.error(), "ten".parse::<u8>().err().as_ref());
    assert_eq!(rejected.handle.state().attempt_count, 1);

    let mut airlock = rejected.handle.outer_unlock("10").unwrap().into_snapshot();
    let hardware = Hardware { motor: Motor { speed: 2 } };
    for expected in ["Outer.Closing", "Inner.Locked"] {
        poll_once(airlock.run_effect(&hardware)).unwrap();
        assert_eq!(airlock.states(), [expected]);
    }
    assert_eq!(*airlock.get_ref::<In<Inner, Locked>>().unwrap().attempt_count, 0);
}
