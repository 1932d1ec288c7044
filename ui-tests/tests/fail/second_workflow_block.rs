use staterail::*;

#[derive(States)]
enum Order {
    #[state(initial)] Placed,
    Paid,
    #[state(done)] Shipped,
}
use order::*;

#[workflow]
impl Order {
    #[on] fn pay(_: Placed) -> Paid { Paid }
}

mod shipping {
    use super::{Order, order::*};

    #[staterail::workflow]
    impl Order {
        #[on] fn ship(_: Paid) -> Shipped { Shipped }
    }
}

fn main() {
    OrderMachine::new(Placed).pay();
}
