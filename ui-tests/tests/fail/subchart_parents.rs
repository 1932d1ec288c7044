use staterail::*;

#[derive(States)]
#[states(subchart)]
enum Approval {
    #[state(initial)] Pending,
    #[state(done, only_via = approve)] Approved,
    #[state(failed)] Declined,
}
use approval::*;

#[subchart]
impl Approval {
    #[on] fn approve(_: Pending) -> Approved { Approved }
    #[on] fn reject(_: Pending) -> Declined { Declined }
}

#[derive(States)]
enum Twice { #[state(initial, nested)] Manager(Approval), #[state(nested)] Finance(Approval) }

#[workflow]
impl Twice {
    #[auto] fn forward(_: Approved) -> twice::Finance { twice::Finance }
    #[auto] fn restart(_: In<Twice, Declined>) -> twice::Manager { twice::Manager }
    #[on] fn manager_reject(_: twice::Finance) -> twice::Manager { twice::Manager }
}

#[derive(States)]
enum Once { #[state(initial, nested, context = policy)] Review(Approval), #[state(done, prefix = last)] Paid }

#[workflow]
impl Once {
    #[auto] fn pay(_: In<once::Review, Approved>) -> once::Paid { once::Paid }
}

#[derive(States)]
enum Unfinished { #[state(initial, nested)] Review(Approval), #[state(done)] Paid }

#[workflow]
impl Unfinished {
    #[auto] fn pay(_: Approved) -> unfinished::Paid { unfinished::Paid }
}

// The parent's `approve` does not open the subchart's gate.
#[derive(States)]
enum Bypass { #[state(initial)] Draft, #[state(nested)] Review(Approval), #[state(done)] Closed }

#[workflow]
impl Bypass {
    #[on] fn approve(_: bypass::Draft) -> Either<Approved, Pending> { Either::A(Approved) }
    #[on(done)] fn close(_: bypass::Review) -> bypass::Closed { bypass::Closed }
}

#[derive(States)]
enum Together { #[state(initial, parallel)] Reviewing(Approval, Approval) }

#[workflow]
impl Together {}

#[derive(States)]
enum Shared { #[state(initial)] Draft, #[state(nested)] Review(Comments) }

#[derive(States)]
#[states(subchart)]
enum Comments { #[state(initial)] Open }

#[subchart]
impl Comments {
    #[on] fn comment(_: &mut comments::Open, _text: String) {}
}

#[workflow]
impl Shared {
    #[on] fn comment(_: shared::Draft, _line: u32) -> shared::Review { shared::Review }
}

fn main() {}
