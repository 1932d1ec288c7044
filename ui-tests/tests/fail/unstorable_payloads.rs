use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Lease {
    #[state(initial)] Held,
    #[state(done)] Released,
}

#[workflow(name = "lease")]
impl Lease {
    #[on] fn release(_: lease::Held, _time: std::time::Instant) -> lease::Released { lease::Released }
}

// The enum lacks serde's derives.
#[derive(States, Clone)]
enum Lock { #[state(initial, done)] Free }

#[workflow(name = "lock")]
impl Lock {}

fn main() {}
