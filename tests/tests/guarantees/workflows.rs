//! The workflows that several modules use.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Builder, Location, Queue};
use staterail::{Either, Engine, Failure, Io, Meta, Partial, States, Timestamp, Token, workflow};

pub use self::{alarm::*, broadcast::*, crawl::*, payout::*, shipment::*};
use crate::guarantees::backend::{Backend, CallError};

pub const CARRIER_QUEUE: &str = "carrier";

/// A payment behind a gate that needs two approvers. Its context is a memo.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Payout {
    #[state(initial)]
    Review { cents: u64, approvers: Vec<String> },
    #[state(defer(approve))]
    Suspended { cents: u64 },
    #[state(only_via = approve)]
    Paying { cents: u64 },
    #[state(done)]
    Paid { cents: u64 },
    #[state(failed)]
    Unpaid,
}

#[workflow(name = "payout", context = String, services = Backend)]
impl Payout {
    #[effect(harmless, retry(attempts = 2, backoff = "1ms"))]
    async fn send_link(_: &Review, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "send_link", 0).await
    }

    #[on(send_link.ok)]
    fn accept_link(_: &mut Review, _receipt: String) {}

    #[on(send_link.err)]
    fn ignore_link_failure(_: &mut Review, _failure: Failure<CallError>) {}

    #[guard]
    fn has_no_approver(state: &Review) -> bool {
        state.approvers.is_empty()
    }

    #[on(approve, guard = has_no_approver)]
    fn add_approver(review: &mut Review, approver: String) {
        assert!(!approver.is_empty(), "confidential panic message");
        review.approvers.push(approver);
    }

    #[on(approve)]
    fn release_payment(review: Review) -> Paying {
        Paying {
            cents: review.cents,
        }
    }

    #[on(set_amount)]
    fn set_review_amount(review: &mut Review, cents: u64) {
        review.cents = cents;
    }

    #[on(set_amount)]
    fn set_suspended_amount(suspended: &mut Suspended, cents: u64) {
        suspended.cents = cents;
    }

    #[on]
    fn set_memo(_: &mut Review, memo: &mut String, text: String) {
        *memo = text;
    }

    #[on]
    fn suspend(review: Review) -> Suspended {
        Suspended {
            cents: review.cents,
        }
    }

    #[on]
    fn resume(suspended: Suspended) -> Review {
        Review {
            cents: suspended.cents,
            approvers: Vec::new(),
        }
    }

    #[effect(retry(attempts = 2, backoff = "1ms"))]
    async fn pay(_: &Paying, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "pay", 0).await
    }

    #[on(pay.ok)]
    fn record_payment(paying: Paying, receipt: String) -> Paid {
        assert!(!receipt.is_empty(), "confidential panic message");
        Paid {
            cents: paying.cents,
        }
    }

    #[on(pay.err)]
    fn fail_payment(_: Paying, _failure: Failure<CallError>) -> Unpaid {
        Unpaid
    }
}

/// A fan-out whose items are each attempted at most once.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Broadcast {
    #[state(initial)]
    Sending { item_count: u32 },
    #[state(done)]
    Sent { receipt_lengths: Vec<usize> },
    #[state(failed)]
    Unsent { failed_items: Vec<usize> },
}

#[workflow(name = "broadcast", services = Backend)]
impl Broadcast {
    fn list_recipients(state: &Sending) -> Vec<u32> {
        (0..state.item_count).collect()
    }

    #[effect(each = list_recipients, timeout = "1h")]
    async fn notify(_: &Sending, item: u32, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "notify", item).await
    }

    #[on(notify.ok)]
    fn record_receipts(_: Sending, receipts: Vec<String>) -> Sent {
        Sent {
            receipt_lengths: receipts.iter().map(String::len).collect(),
        }
    }

    #[on(notify.err)]
    fn record_failures(_: Sending, failure: Failure<Partial<String, CallError>>) -> Unsent {
        let results = failure
            .error()
            .into_iter()
            .flat_map(|partial| &partial.results);
        let failed = results.enumerate().filter(|(_, result)| result.is_err());
        Unsent {
            failed_items: failed.map(|(index, _)| index).collect(),
        }
    }
}

/// A fan-out whose attempts a queue admits.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shipment {
    #[state(initial)]
    Booking { parcel_count: u32 },
    #[state(done)]
    Booked,
    #[state(failed)]
    Unbooked,
}

#[workflow(name = "shipment", services = Backend)]
impl Shipment {
    fn list_parcels(state: &Booking) -> Vec<u32> {
        (0..state.parcel_count).collect()
    }

    #[effect(each = list_parcels, queue = "carrier", timeout = "1h")]
    async fn book(_: &Booking, item: u32, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "book", item).await
    }

    #[on(book.ok)]
    fn record_booking(_: Booking, _receipts: Vec<String>) -> Booked {
        Booked
    }

    #[on(book.err)]
    fn fail_booking(_: Booking, _failure: Failure<Partial<String, CallError>>) -> Unbooked {
        Unbooked
    }
}

/// Goes from one effect to the next without a delay.
#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Crawl {
    #[state(initial)]
    Fetching { page_count: u32 },
    #[state(done)]
    Crawled,
    #[state(failed)]
    Aborted,
}

#[workflow(name = "crawl", services = Backend, allow(loops))]
impl Crawl {
    #[effect(harmless)]
    async fn fetch(_: &Fetching, io: Io<Backend>) -> Result<String, CallError> {
        Backend::call(&io, "fetch", 0).await
    }

    #[on(fetch.ok)]
    fn count_page(fetching: Fetching, _body: String) -> Either<Fetching, Crawled> {
        match fetching.page_count - 1 {
            0 => Either::B(Crawled),
            page_count => Either::A(Fetching { page_count }),
        }
    }

    #[on(fetch.err)]
    fn fail_crawl(_: Fetching, _failure: Failure<CallError>) -> Aborted {
        Aborted
    }

    #[on]
    fn abort(_: Fetching) -> Aborted {
        Aborted
    }
}

/// What the timer of an [`Alarm`] does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AlarmAction {
    /// Ends the run in a state of this many bytes.
    Finish(usize),
    /// Starts a cycle of timers whose deadline stays in the past.
    Repeat,
    KillProcess,
}

/// Set in a subprocess that [`AlarmAction::KillProcess`] may kill, to the URL of its store.
pub const WORKER_STORE_VARIABLE: &str = "STATERAIL_CRASH_LOOP_WORKER";

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Alarm {
    #[state(initial)]
    Armed {
        action: AlarmAction,
    },
    Overdue {
        deadline: Timestamp,
    },
    #[state(done)]
    Finished {
        log: String,
    },
}

#[workflow(name = "alarm", allow(loops))]
impl Alarm {
    #[after("50ms")]
    fn fire(armed: Armed, meta: &Meta) -> Either<Overdue, Finished> {
        match armed.action {
            AlarmAction::Finish(byte_count) => Either::B(Finished {
                log: "x".repeat(byte_count),
            }),
            AlarmAction::Repeat => Either::A(Overdue { deadline: meta.now }),
            AlarmAction::KillProcess => {
                let is_subprocess = std::env::var_os(WORKER_STORE_VARIABLE).is_some();
                assert!(is_subprocess, "the action ran in the test's own process");
                std::process::abort()
            }
        }
    }

    fn get_deadline(state: &Overdue) -> Timestamp {
        state.deadline
    }

    #[after(get_deadline)]
    fn repeat(overdue: Overdue) -> Overdue {
        overdue
    }

    #[on]
    fn dismiss(_: Overdue) -> Finished {
        Finished { log: String::new() }
    }
}

/// A worker for the workflows of this module, whose queue has the limits of `carrier_queue`.
pub fn configure_worker_with_queue(
    store: impl Into<Location>,
    backend: &Backend,
    carrier_queue: Queue,
) -> Builder {
    Engine::builder(store)
        .register::<Payout>(backend.clone())
        .register::<Broadcast>(backend.clone())
        .register::<Shipment>(backend.clone())
        .register::<Crawl>(backend.clone())
        .register::<Alarm>(())
        .queue(carrier_queue)
        .shutdown_grace(Duration::from_hours(1))
}

pub fn configure_worker(store: impl Into<Location>, backend: &Backend) -> Builder {
    configure_worker_with_queue(store, backend, Queue::new(CARRIER_QUEUE).concurrency(1))
}

pub async fn open_worker(store: impl Into<Location>, backend: &Backend) -> Engine {
    configure_worker(store, backend).open().await.unwrap()
}

pub async fn open_client(store: impl Into<Location>) -> Engine {
    let builder = configure_worker(store, &Backend::default());
    builder.client().open().await.unwrap()
}

pub async fn start_payout(engine: &Engine, run_id: &str, cents: u64) -> Token {
    let review = Review {
        cents,
        approvers: Vec::new(),
    };
    engine
        .start::<Payout>(run_id, String::new(), review)
        .await
        .unwrap()
        .token()
}

pub fn build_approval(approver: &str) -> PayoutEvent {
    PayoutEvent::Approve {
        approver: approver.into(),
    }
}

/// Sends both approvals, so that the run enters `Paying`.
pub async fn approve_payout(engine: &Engine, token: &Token) {
    for approver in ["first", "second"] {
        crate::guarantees::helpers::expect_applied(
            engine.send(token, build_approval(approver)).await,
        );
    }
}

pub async fn start_broadcast(engine: &Engine, run_id: &str, item_count: u32) {
    engine
        .start::<Broadcast>(run_id, (), Sending { item_count })
        .await
        .unwrap();
}

pub async fn start_shipment(engine: &Engine, run_id: &str, parcel_count: u32) {
    engine
        .start::<Shipment>(run_id, (), Booking { parcel_count })
        .await
        .unwrap();
}

pub async fn start_crawl(engine: &Engine, run_id: &str, page_count: u32) {
    engine
        .start::<Crawl>(run_id, (), Fetching { page_count })
        .await
        .unwrap();
}

pub async fn start_alarm(engine: &Engine, run_id: &str, action: AlarmAction) {
    engine
        .start::<Alarm>(run_id, (), Armed { action })
        .await
        .unwrap();
}
