use std::time::Duration;

use staterail::*;

const NO_ATTEMPTS: u32 = 0;
const NEGATIVE: i32 = -1;
const TOO_LARGE: u64 = 1 << 32;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(States, Clone)]
enum Upload {
    #[state(initial)] Sending,
    #[state(done)] Sent,
}
use upload::*;

#[workflow(graph = TOO_LARGE)]
impl Upload {
    #[effect(retry(attempts = NO_ATTEMPTS), timeout = Duration::ZERO)] async fn send(_: &Sending) {}
    #[on(send.ok)] fn finish(_: Sending) -> Sent { Sent }
    #[on(send.err)] fn give_up(_: Sending) -> Sent { Sent }
    #[on(max = NEGATIVE)] fn restart(_: Sending) -> Sending { Sending }
    #[after("1m")] fn warn(_: &Sending) {}
    #[after(MINUTE)] fn expire(_: Sending) -> Sent { Sent }
}

const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(States, Clone)]
enum Poller { #[state(initial)] Waiting }

#[workflow]
impl Poller {
    #[after(POLL_INTERVAL)] fn poll(_: poller::Waiting) -> poller::Waiting { poller::Waiting }
}

fn main() {}
