use staterail::*;

struct Socket;

#[derive(States)]
enum Link {
    #[state(initial)] Open { socket: Socket },
    #[state(done)] Closed,
}

#[workflow]
impl Link {
    #[on] fn close(_: link::Open) -> Result<link::Closed, String> { Ok(link::Closed) }
}

#[derive(States)]
enum Door {
    #[state(initial)] Open,
    #[state(done)] Closed,
}

#[workflow]
impl Door {
    #[exit] fn log(_: &door::Open) {}
    #[on] fn close(_: &door::Open) -> Result<door::Closed, String> { Ok(door::Closed) }
}

#[derive(States)]
enum Countdown {
    #[state(initial)] Running(u8),
    #[state(done)] Zero,
}

#[workflow]
impl Countdown {
    #[guard] fn is_positive(state: &countdown::Running) -> bool { state.0 > 0 }
    #[auto(guard = is_positive, bounded_by = is_positive)]
    fn decrement(state: countdown::Running) -> countdown::Running { countdown::Running(state.0 - 1) }
    #[auto] fn finish(_: countdown::Running) -> countdown::Zero { countdown::Zero }
}

fn main() {}
