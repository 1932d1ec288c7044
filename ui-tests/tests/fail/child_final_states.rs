use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Order {
    #[state(initial)] Placed,
    #[state(done)] Shipped,
    #[state(done)] Collected,
    #[state(failed)] Lost,
}

#[workflow(name = "order")]
impl Order {
    #[on] fn ship(_: order::Placed) -> order::Shipped { order::Shipped }
    #[on] fn collect(_: order::Placed) -> order::Collected { order::Collected }
    #[on] fn lose(_: order::Placed) -> order::Lost { order::Lost }
}

#[derive(States, Clone, Serialize, Deserialize)]
enum Purchase { #[state(initial)] Buying, #[state(done)] Over }
use purchase::*;

#[workflow(name = "purchase")]
impl Purchase {
    #[child] fn buy(_: &Buying) -> Child<Order> { Child::new((), order::Placed) }
    #[on(buy.ok)] fn finish(_: Buying, _order: order::Shipped) -> Over { Over }
    #[on(buy.err)] fn fail(_: Buying, _failure: Failure<order::OrderDone>) -> Over { Over }
}

fn main() {}
