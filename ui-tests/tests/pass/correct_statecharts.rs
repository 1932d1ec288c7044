//! Workflows that a careless check would refuse.
#![deny(warnings)]

use std::assert_matches;

use staterail::*;

/// Pausing after the charge cannot resume into a step before it, so `declined` needs no refund.
/// The children that have been paid for override the parent's `cancel`.
#[derive(States, Clone)]
enum Order {
    #[state(initial, nested)]
    Open(Step),
    Paused,
    Reconciling,
    Refunding,
    #[state(done)]
    Shipped,
    #[state(failed)]
    Cancelled,
}
#[derive(States, Clone)]
enum Step {
    #[state(initial)]
    Review,
    #[state(only_via = approve)]
    Charging,
    Packing,
}

#[workflow]
impl Order {
    #[on]
    fn approve(_: step::Review) -> step::Charging {
        step::Charging
    }
    #[on]
    fn decline(_: step::Review) -> order::Cancelled {
        order::Cancelled
    }
    #[effect(undo = order::Refunding)]
    async fn charge(_: &step::Charging) -> Result<(), String> {
        Ok(())
    }
    #[on(charge.ok)]
    fn charged(_: step::Charging) -> step::Packing {
        step::Packing
    }
    #[on(charge.err)]
    fn refused(_: step::Charging) -> order::Cancelled {
        order::Cancelled
    }
    #[on(charge.unknown)]
    fn doubted(_: step::Charging) -> order::Reconciling {
        order::Reconciling
    }
    #[on(settles = charge)]
    fn not_charged(_: order::Reconciling) -> order::Cancelled {
        order::Cancelled
    }
    #[on]
    fn was_charged(_: order::Reconciling) -> step::Packing {
        step::Packing
    }
    #[on]
    fn cancel(_: order::Open) -> order::Cancelled {
        order::Cancelled
    }
    #[on(cancel)]
    fn cancel_paid(_: step::Packing) -> order::Refunding {
        order::Refunding
    }
    #[on]
    fn pause(_: order::Open) -> order::Paused {
        order::Paused
    }
    #[on]
    fn resume(_: order::Paused) -> History<order::Open> {
        History::new()
    }
    #[on]
    fn ship(_: step::Packing) -> order::Shipped {
        order::Shipped
    }
    #[on]
    fn refunded(_: order::Refunding) -> order::Cancelled {
        order::Cancelled
    }
}

/// Both approvals gate the payout through a join. The automatic way back from `Fetching` can only
/// restore `Waiting`, which needs a person, so nothing spins.
#[derive(States, Clone)]
enum Payout {
    #[state(initial, parallel)]
    Approving(Manager, Finance),
    #[state(nested, only_via = sign)]
    Paying(Transfer),
    Fetching,
    #[state(done)]
    Paid,
}
#[derive(States, Clone)]
enum Manager {
    #[state(initial)]
    Asked,
    #[state(done)]
    Agreed,
}
#[derive(States, Clone)]
enum Finance {
    #[state(initial)]
    Asked,
    #[state(done)]
    Agreed,
}
#[derive(States, Clone)]
enum Transfer {
    #[state(initial)]
    Preparing,
    Waiting,
}

#[workflow]
impl Payout {
    #[on]
    fn sign(_: manager::Asked) -> manager::Agreed {
        manager::Agreed
    }
    #[after("1d")]
    fn silence(_: finance::Asked) -> finance::Agreed {
        finance::Agreed
    }
    #[on(done)]
    fn both(_: payout::Approving) -> payout::Paying {
        payout::Paying
    }
    #[effect(harmless)]
    async fn prepare(_: &transfer::Preparing) -> Result<bool, String> {
        Ok(true)
    }
    #[guard]
    fn small(amount: bool) -> bool {
        amount
    }
    #[on(prepare.ok, guard = small)]
    fn at_once(_: transfer::Preparing) -> payout::Paid {
        payout::Paid
    }
    #[on(prepare.ok, guard = !small)]
    fn prepared(_: transfer::Preparing) -> transfer::Waiting {
        transfer::Waiting
    }
    #[on(err)]
    fn trouble(_: payout::Paying) -> transfer::Waiting {
        transfer::Waiting
    }
    #[on]
    fn look_up(_: transfer::Waiting) -> payout::Fetching {
        payout::Fetching
    }
    #[after("1s")]
    fn back(_: payout::Fetching) -> History<payout::Paying> {
        History::new()
    }
    #[on]
    fn confirm(_: transfer::Waiting) -> payout::Paid {
        payout::Paid
    }
}

fn main() {
    let resumed = OrderMachine::new(step::Review).approve().pause().resume();
    assert_matches!(resumed, OrderPausedResume::Charging(_));
    let approving = PayoutMachine::new(payout::Approving);
    let PayoutManagerView::ManagerAsked(asked) = approving.region::<Manager>() else {
        unreachable!()
    };
    assert_matches!(asked.sign(), PayoutManagerAskedSign::ManagerAgreed(_));
}
