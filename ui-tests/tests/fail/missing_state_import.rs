use staterail::*;

#[derive(States, Clone)]
enum Order {
    #[state(initial)] Placed,
    #[state(done)] Paid { cents: u64 },
}

#[workflow]
impl Order {
    #[on] fn pay(_: Placed) -> Paid { Paid { cents: 1 } }
}

fn main() {}
