use staterail::*;

mod order {
    pub fn compute_total() -> u64 { 0 }
}

#[derive(States, Clone)]
enum Order {
    #[state(initial)] Placed,
    #[state(done)] Paid { cents: u64 },
}
use order::*;

#[workflow]
impl Order {
    #[on] fn pay(_: Placed) -> Paid { Paid { cents: compute_total() } }
}

fn main() {
    OrderMachine::new(Placed).pay();
}
