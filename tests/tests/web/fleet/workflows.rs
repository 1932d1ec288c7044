//! A workflow with indexes and a queue, its next version, and one with fan-outs and a log.

use serde::{Deserialize, Serialize};
use staterail::data::Log;
use staterail::{Child, Io, States, Usage, workflow};

/// Skips the panic hook, which may take seconds to print a backtrace.
fn panic_silently() -> ! {
    std::panic::resume_unwind(Box::new("mock panic"))
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum MockBehavior {
    Succeed,
    PanicOnce,
    PanicAlways,
    Hang,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Bill {
    pub customer_id: u64,
    pub behavior: MockBehavior,
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Payout {
    #[state(initial)]
    Review,
    Paying,
    #[state(done)]
    Paid,
    #[state(failed)]
    Declined,
}

#[workflow(name = "payout", context = Bill)]
impl Payout {
    #[index]
    fn customer_id(bill: &Bill) -> u64 {
        bill.customer_id
    }
    #[index]
    fn email(bill: &Bill) -> String {
        format!("c{}@example.com", bill.customer_id)
    }
    fn get_partition(bill: &Bill) -> String {
        format!("customer-{}", bill.customer_id)
    }

    #[on]
    fn approve(_: payout::Review) -> payout::Paying {
        payout::Paying
    }
    #[on]
    fn decline(_: payout::Review) -> payout::Declined {
        payout::Declined
    }
    #[on]
    fn reopen(_: payout::Review) -> payout::Review {
        payout::Review
    }
    #[effect(queue = "bank", partition = get_partition)]
    async fn pay(_: &payout::Paying, bill: &Bill, io: Io) -> Result<(), String> {
        match (bill.behavior, io.attempt()) {
            (MockBehavior::PanicOnce, 1) | (MockBehavior::PanicAlways, _) => panic_silently(),
            (MockBehavior::Hang, _) => std::future::pending().await,
            _ => Ok(()),
        }
    }
    #[on(pay.ok)]
    fn finish(_: payout::Paying) -> payout::Paid {
        payout::Paid
    }
    #[on(pay.err)]
    fn fail(_: payout::Paying) -> payout::Declined {
        payout::Declined
    }
}

/// No worker runs this version.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum NextPayout {
    #[state(initial)]
    Review,
    #[state(done)]
    Paid,
}

#[workflow(name = "payout", graph = 2)]
impl NextPayout {
    #[on]
    fn approve(_: next_payout::Review) -> next_payout::Paid {
        next_payout::Paid
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Batch {
    #[state(initial)]
    Planned,
    Delegating {
        child_count: u64,
    },
    Mailing,
    #[state(done)]
    Closed,
}

#[workflow(name = "batch", context = Log<String>)]
impl Batch {
    fn list_customers(state: &batch::Delegating) -> Vec<u64> {
        (0..state.child_count).collect()
    }
    fn list_addresses() -> Vec<u32> {
        (0..5).collect()
    }

    #[on]
    fn note(_: &mut batch::Planned, log: &mut Log<String>, texts: Vec<String>) {
        log.extend(texts);
    }
    #[on]
    fn delegate(_: batch::Planned, child_count: u64) -> batch::Delegating {
        batch::Delegating { child_count }
    }
    #[child(each = list_customers)]
    fn request(_: &batch::Delegating, customer_id: u64) -> Child<Payout> {
        let behavior = MockBehavior::Succeed;
        Child::new(
            Bill {
                customer_id,
                behavior,
            },
            payout::Review,
        )
        .name(format!("{customer_id:03}"))
    }
    #[on(request.ok)]
    fn close(_: batch::Delegating) -> batch::Closed {
        batch::Closed
    }
    #[on(request.err)]
    fn close_with_failures(_: batch::Delegating) -> batch::Closed {
        batch::Closed
    }

    #[on]
    fn mail(_: batch::Planned) -> batch::Mailing {
        batch::Mailing
    }
    #[effect(each = list_addresses)]
    async fn send(_: &batch::Mailing, address: u32, io: Io) -> Result<(), String> {
        io.record_usage(Usage {
            input_tokens: 100,
            output_tokens: 10,
        });
        match address {
            1 | 4 => Err(format!("address {address} bounced")),
            3 => panic_silently(),
            _ => Ok(()),
        }
    }
    #[on(send.ok)]
    fn finish_mailing(_: batch::Mailing) -> batch::Planned {
        batch::Planned
    }
    #[on(send.err)]
    fn record_bounces(_: batch::Mailing) -> batch::Planned {
        batch::Planned
    }
}
