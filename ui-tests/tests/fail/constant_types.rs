use staterail::*;

const RATIO: f64 = 2.5;
const IS_LIMITED: bool = true;
const TIMEOUT_MS: u64 = 500;

#[derive(States, Clone)]
enum Upload {
    #[state(initial)] Sending,
    #[state(done)] Sent,
}
use upload::*;

#[workflow(schema = RATIO)]
impl Upload {
    #[on(max = IS_LIMITED)] fn restart(_: Sending) -> Sending { Sending }
    #[after(TIMEOUT_MS)] fn expire(_: Sending) -> Sent { Sent }
}

fn main() {}
