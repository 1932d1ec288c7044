use staterail::*;

struct Socket;

#[derive(States)]
enum Link {
    #[state(initial, nested)] Up(Phase),
    #[state(done)] Down,
}

#[derive(States)]
enum Phase { #[state(initial)] Open(Socket) }

#[workflow]
impl Link {
    #[on] fn close(_: link::Up) -> link::Down { link::Down }
}

fn abort(_: impl LinkAcceptsClose) {}

fn main() {
    LinkMachine::new(link::Up);
    Snapshot::<Link>::start((), link::Down);
    abort(LinkMachine::new(phase::Open(Socket)).close());
}
