//! Effects that run in memory, with no runtime.

use std::cell::RefCell;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};

use staterail::{Doubt, EffectResult, Failure, Io, Partial, Reason, ResultExt, States, workflow};

use crate::{DropLog, Resource};

/// Polls `future` once, and drops it.
fn poll_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// Neither `Clone` nor `Sync`.
struct Network {
    replies: RefCell<Vec<Result<u8, &'static str>>>,
}

#[derive(States)]
enum Link<T> {
    #[state(initial)]
    Greeting { socket: T, sent_count: usize },
    #[state(done)]
    Ready { socket: T, version: u8 },
    #[state(failed)]
    Broken,
}
use link::*;

#[workflow(services = Network)]
impl<T> Link<T> {
    #[effect]
    async fn greet(state: &mut Greeting<T>, network: &Network) -> Result<u8, &'static str> {
        state.sent_count += 1;
        let reply = network.replies.borrow_mut().pop();
        match reply {
            Some(reply) => reply,
            None => pending().await,
        }
    }
    #[on(greet.ok)]
    fn accept(Greeting { socket, .. }: Greeting<T>, version: u8) -> Ready<T> {
        Ready { socket, version }
    }
    #[on(greet.err)]
    fn give_up(_: Greeting<T>) -> Broken {
        Broken
    }
}

fn start_link(log: &DropLog) -> LinkMachine<Resource, Greeting<Resource>> {
    let socket = log.create_resource("socket");
    LinkMachine::new(Greeting {
        socket,
        sent_count: 0,
    })
}

#[test]
fn handle_takes_the_edge_of_the_outcome() {
    let (log, replies) = (DropLog::default(), RefCell::new(vec![Err("reset"), Ok(3)]));
    let network = Network { replies };
    let next = poll_once(start_link(&log).run_effect(&network)).unwrap();
    let Ok(LinkGreetingRunEffect::Ready(ready)) = next else {
        panic!("expected `Ready`, got {next:?}");
    };
    assert_eq!((*ready.state_ref().version, log.drain()), (3, vec![]));
    let next = poll_once(start_link(&log).run_effect(&network)).unwrap();
    assert!(matches!(next, Ok(LinkGreetingRunEffect::Broken(_))));
    assert_eq!(log.drain(), ["socket"]);
}

#[test]
fn dropped_future_drops_a_handle_and_keeps_a_snapshot() {
    let (log, replies) = (DropLog::default(), RefCell::default());
    let network = Network { replies };
    assert!(poll_once(start_link(&log).run_effect(&network)).is_none());
    assert_eq!(log.drain(), ["socket"]);

    let mut snapshot = start_link(&log).into_snapshot();
    assert!(poll_once(snapshot.run_effect(&network)).is_none());
    assert_eq!(*snapshot.get_ref::<Greeting<_>>().unwrap().sent_count, 1);
    assert_eq!((snapshot.effects(), log.drain()), (vec!["greet"], vec![]));
    network.replies.borrow_mut().push(Ok(1));
    assert_eq!(
        poll_once(snapshot.run_effect(&network)).unwrap().unwrap(),
        Some("greet")
    );
    assert_eq!(
        poll_once(snapshot.run_effect(&network)).unwrap().unwrap(),
        None
    );
}

#[derive(States)]
enum Mailing {
    #[state(initial)]
    Sending { addresses: Vec<&'static str> },
    #[state(done)]
    Sent { keys: Vec<String> },
    #[state(failed)]
    Bounced { failure_count: usize },
}

#[workflow(services = AtomicUsize)]
impl Mailing {
    fn list_addresses(state: &mailing::Sending) -> Vec<String> {
        state.addresses.iter().map(ToString::to_string).collect()
    }
    #[effect(each = list_addresses)]
    async fn send(
        _: &mailing::Sending,
        address: String,
        io: Io<AtomicUsize>,
    ) -> EffectResult<String> {
        io.fetch_add(1, Ordering::Relaxed);
        match &*address {
            "invalid" => address.parse::<u8>().non_retryable()?,
            "lost" => address.parse::<u8>()?,
            _ => 0,
        };
        Ok(io.key().into())
    }
    #[on(send.ok)]
    fn finish(_: mailing::Sending, keys: Vec<String>) -> mailing::Sent {
        mailing::Sent { keys }
    }
    #[on(send.err)]
    fn bounce(
        _: mailing::Sending,
        failure: Failure<Partial<String, staterail::AttemptError>>,
    ) -> mailing::Bounced {
        let results = &failure.error().unwrap().results;
        let failure_count = results.iter().filter(|result| result.is_err()).count();
        mailing::Bounced { failure_count }
    }
    #[on(send.unknown)]
    fn wait(_: &mailing::Sending, doubt: Doubt) {
        assert_eq!(doubt, Doubt::Reported);
    }
}

#[test]
fn each_item_runs_once_and_an_unknown_outcome_is_not_repeated() {
    fn require_send<T: Send>(future: T) -> T {
        future
    }
    let call_count = Arc::new(AtomicUsize::new(0));
    let run = |addresses| {
        let sending = MailingMachine::new(mailing::Sending { addresses });
        poll_once(require_send(sending.run_effect(&call_count)))
            .unwrap()
            .unwrap()
    };
    let MailingSendingRunEffect::Sent(sent) = run(vec!["a", "b"]) else {
        panic!()
    };
    assert_ne!(sent.state_ref().keys[0], sent.state_ref().keys[1]);
    let MailingSendingRunEffect::Bounced(bounced) = run(vec!["invalid", "a"]) else {
        panic!()
    };
    assert_eq!(bounced.state().failure_count, 1);

    let MailingSendingRunEffect::Sending(in_doubt) = run(vec!["lost"]) else {
        panic!()
    };
    let rejected = poll_once(in_doubt.run_effect(&call_count))
        .unwrap()
        .unwrap_err();
    assert_eq!(rejected.refused.reason(), &Reason::NotAwaited);
    assert_eq!(call_count.load(Ordering::Relaxed), 5);
}

/// A stored workflow runs the engine's code for its effects, which has a form for each signature here.
mod stored {
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(States, Clone, Serialize, Deserialize)]
    enum Import {
        #[state(initial)]
        Fetching {
            url: String,
        },
        Parsing {
            rows: Vec<u8>,
        },
        #[state(done)]
        Imported {
            summary: String,
        },
        #[state(failed)]
        Aborted,
    }

    /// Not `Clone`, so no `Io` could own it.
    struct Server(u8);

    #[workflow(name = "import", context = u8, services = Server)]
    impl Import {
        #[effect(harmless)]
        async fn fetch(state: &import::Fetching, ctx: &u8, server: &Server) -> Vec<u8> {
            vec![state.url.len().try_into().unwrap(), *ctx, server.0]
        }
        #[on(fetch.ok)]
        fn start_parsing(_: import::Fetching, rows: Vec<u8>) -> import::Parsing {
            import::Parsing { rows }
        }
        #[on(fetch.err)]
        fn abort_fetch(_: import::Fetching) -> import::Aborted {
            import::Aborted
        }
        #[on(parse.err)]
        fn abort_parse(_: import::Parsing) -> import::Aborted {
            import::Aborted
        }
        fn list_rows(state: &import::Parsing) -> Vec<u8> {
            state.rows.clone()
        }
        #[effect(harmless, each = list_rows)]
        async fn parse(state: &import::Parsing, row: u8) -> Result<String, String> {
            Ok(format!("{row} of {}", state.rows.len()))
        }
        #[on(parse.ok)]
        fn finish(_: import::Parsing, lines: Vec<String>) -> import::Imported {
            let summary = lines.join(", ");
            import::Imported { summary }
        }
    }

    #[test]
    fn effects_borrow_the_state_the_context_and_the_services() {
        let fetching = ImportMachine::new(7, import::Fetching { url: "a/b".into() });
        let mut snapshot = fetching.into_snapshot();
        for expected in ["fetch", "parse"] {
            let effect = poll_once(snapshot.run_effect(&Server(9))).unwrap();
            assert_eq!(effect.unwrap(), Some(expected));
        }
        let imported = snapshot.get::<import::Imported>().unwrap();
        assert_eq!(imported.summary, "3 of 3, 7 of 3, 9 of 3");
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    enum Charge {
        #[state(initial)]
        Charging,
        #[state(done)]
        Charged { key: String },
        #[state(failed)]
        Declined,
        #[state(failed)]
        InDoubt,
    }

    #[workflow(name = "charge", services = AtomicUsize)]
    impl Charge {
        #[effect]
        async fn pay(_: &charge::Charging, io: Io<AtomicUsize>) -> EffectResult<String> {
            if io.fetch_add(1, Ordering::Relaxed) > 0 {
                "lost".parse::<u8>()?;
            }
            Ok(io.key().into())
        }
        #[on(pay.ok)]
        fn finish(_: charge::Charging, key: String) -> charge::Charged {
            charge::Charged { key }
        }
        #[on(pay.err)]
        fn decline(_: charge::Charging) -> charge::Declined {
            charge::Declined
        }
        #[on(pay.unknown)]
        fn stop(_: charge::Charging) -> charge::InDoubt {
            charge::InDoubt
        }
    }

    #[test]
    fn effect_gets_an_io_and_may_end_in_doubt() {
        let call_count = Arc::new(AtomicUsize::new(0));
        let run = || {
            let future = ChargeMachine::new(charge::Charging).run_effect(&call_count);
            poll_once(future).unwrap().unwrap()
        };
        let ChargeChargingRunEffect::Charged(charged) = run() else {
            panic!("expected the first attempt to succeed")
        };
        assert!(charged.state().key.starts_with("local-"));
        assert!(matches!(run(), ChargeChargingRunEffect::InDoubt(_)));
    }
}
