use staterail::*;

struct Socket;

#[derive(States)]
enum Link {
    #[state(initial, nested)] Up(Phase),
    Down { spare: Socket },
}
#[derive(States)]
enum Phase {
    #[state(initial)] Open { socket: Option<Socket> },
}

#[workflow]
impl Link {
    #[on] fn pause(_: link::Up) -> link::Down { link::Down { spare: Socket } }
    #[on] fn resume(_: link::Down) -> History<link::Up> { History::new() }
}

fn main() {}
