use staterail::*;

#[derive(States, Clone)]
enum Mail {
    #[state(initial)] Sending,
    #[state(done)] Sent,
}
use mail::*;

type SendFailure = Failure<String>;

#[workflow]
impl Mail {
    #[effect] async fn send(_: &Sending) -> Result<u64, String> { Ok(1) }
    #[on(send.ok)] fn finish(_: Sending, _message_id: u32) -> Sent { Sent }
    #[on(send.err, max = 2)] fn retry(_: Sending, _failure: SendFailure) -> Sending { Sending }
    #[on(send.err)] fn give_up(_: Sending, _error: String) -> Sent { Sent }
    #[on(send.unknown)] fn assume_sent(_: Sending, _error: String) -> Sent { Sent }

    #[effect(harmless)] async fn log(_: &Sending) {}
    #[on(log.ok)] fn record(_: &Sending) {}
    #[on(err)] fn ignore(_: &Sending, _error: String) {}
}

fn main() {}
