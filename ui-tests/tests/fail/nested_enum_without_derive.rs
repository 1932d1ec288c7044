use staterail::*;

#[derive(States)]
enum Job {
    #[state(initial, nested)] Running(Phase),
    #[state(done)] Over,
}

enum Phase { Searching }

#[workflow]
impl Job {
    #[on] fn stop(_: job::Running) -> job::Over { job::Over }
}

fn main() {
    JobMachine::new(phase::Searching).stop();
}
