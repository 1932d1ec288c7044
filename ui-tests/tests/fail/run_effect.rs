use staterail::*;

struct Network;

#[derive(States)]
enum Link {
    #[state(initial)] Dialing,
    #[state(done)] Open,
}
use link::*;

#[workflow(services = Network)]
impl Link {
    #[effect(harmless)] async fn dial(_: &Dialing, _io: Io<Network>) {}
    #[on(dial.ok)] fn open(_: Dialing) -> Open { Open }
    #[on(dial.err)] fn wait(_: &Dialing) {}
}

fn run_without_arc(dialing: LinkMachine<Dialing>) {
    let _ = dialing.run_effect(&Network);
}

fn run_without_effect(open: LinkMachine<Open>) {
    let _ = open.run_effect(&std::sync::Arc::new(Network));
}

fn main() {}
