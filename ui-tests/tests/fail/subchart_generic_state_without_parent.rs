use staterail::*;

#[derive(States)]
#[states(subchart)]
enum Vote<T> { #[state(initial)] Open { motion: T }, #[state(done)] Passed { motion: T } }

#[subchart]
impl<T> Vote<T> {
    #[on] fn pass(state: vote::Open<T>) -> vote::Passed<T> { vote::Passed { motion: state.motion } }
}

#[derive(States)]
enum Bill { #[state(initial, nested)] House(Vote<u32>), #[state(nested)] Senate(Vote<u32>), #[state(done)] Law }

#[workflow]
impl Bill {
    #[on(done)] fn forward(_: bill::House) -> bill::Senate { bill::Senate }
    #[auto] fn sign(_: vote::Passed<u32>) -> bill::Law { bill::Law }
}

fn main() {}
