use staterail::*;

#[derive(States, Clone)]
enum Mail {
    #[state(initial)] Review { to: String },
    #[state(only_via = approve)] Sending { to: String },
    Reconsidering,
    #[state(done)] Sent,
}
use mail::*;

#[workflow]
impl Mail {
    #[on] fn approve(s: Review) -> Sending { Sending { to: s.to } }
    #[effect] async fn send(_: &Sending) -> Result<(), String> { Ok(()) }
    #[on(send.ok)] fn sent(_: Sending) -> Sent { Sent }
    #[on(send.err)] fn bounced(_: Sending) -> Reconsidering { Reconsidering }

    #[effect(harmless)] async fn decide(_: &Reconsidering) -> Result<Choice<Mail>, String> { Err(String::new()) }
    #[on(model, max = 2)] fn resend(_: Reconsidering, to: String) -> Sending { Sending { to } }
    #[on(decide.err)] fn give_up(_: Reconsidering) -> Review { Review { to: String::new() } }
}

fn main() {}
