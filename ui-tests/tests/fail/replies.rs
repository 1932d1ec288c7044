use staterail::*;

#[derive(States)]
enum Desk {
    #[state(initial)] Open,
    Paused,
    #[state(done)] Closed,
}
use desk::*;

#[workflow]
impl Desk {
    #[after("1h")] fn expire(_: Open) -> Result<Closed, String> { Ok(Closed) }
    #[on(model)] fn pause(_: Open) -> Result<Paused, String> { Ok(Paused) }
    #[on(count)] fn count_open(_: &Open) -> Output<u8> { Output(1) }
    #[on(count)] fn count_paused(_: &Paused) -> Output<String> { Output(String::new()) }
    #[on] fn close(_: Paused) -> Option<Closed> { None }
}

fn main() {}
