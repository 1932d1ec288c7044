use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Import {
    #[state(initial)] Reading,
    #[state(done)] Over,
}
use import::*;

#[workflow(name = "import")]
impl Import {
    #[effect(harmless)] async fn read(_: &Reading) -> std::io::Result<String> { std::fs::read_to_string("rows") }
    #[on(read.ok)] fn finish(_: Reading) -> Over { Over }
    #[on(read.err)] fn give_up(_: Reading, _failure: Failure<std::io::Error>) -> Over { Over }
}

fn register<W: Stored>() {}

fn main() {
    register::<Import>();
}
