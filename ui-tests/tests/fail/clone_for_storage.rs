use serde::{Deserialize, Serialize};
use staterail::*;

#[derive(States, Serialize, Deserialize)]
enum Doc {
    #[state(initial)] Sending { text: String },
    #[state(done)] Sent,
}

#[workflow(name = "doc")]
impl Doc {
    #[effect(harmless)] async fn send(_: &doc::Sending) {}
    #[on(send.ok)] fn finish(_: doc::Sending) -> doc::Sent { doc::Sent }
    #[on(send.err)] fn fail(_: doc::Sending) -> doc::Sent { doc::Sent }
}

fn main() {}
