use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Clone, Serialize, Deserialize)]
enum Job {
    #[state(initial)] Running,
    #[state(done)] Over,
}

#[workflow(name = "job")]
impl Job {
    #[on] fn finished(_: job::Running) -> job::Over { job::Over }
    #[on] fn state(_: &job::Running) {}
    #[on(context)] fn set_context(_: &job::Running) {}
    #[on(allow(shadowing))] fn id(_: &job::Running) {}
}

// Only the handle of a durable run has `token` and `finished`.
#[derive(States, Clone)]
enum Lexer {
    #[state(initial)] Reading,
    #[state(done)] Ended,
}

#[workflow]
impl Lexer {
    #[on] fn token(_: &lexer::Reading) {}
    #[on] fn finished(_: lexer::Reading) -> lexer::Ended { lexer::Ended }
}

fn main() {}
