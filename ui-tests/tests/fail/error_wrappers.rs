use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Payment {
    #[state(initial)] Charging,
    #[state(done)] Charged,
}
use payment::*;

type FourBoxes<E> = Box<Box<Box<Box<E>>>>;

#[workflow(name = "payment")]
impl Payment {
    #[effect] async fn charge(_: &Charging) -> Result<(), FourBoxes<FourBoxes<u8>>> { Ok(()) }
    #[on(charge.ok)] fn charged(_: Charging) -> Charged { Charged }
    #[on(charge.err)] fn declined(_: Charging) -> Charged { Charged }
}

fn main() {}
