use staterail::*;

#[derive(States)]
enum Unmarked { #[state(initial)] Only }

#[subchart]
impl Unmarked {}

#[derive(States)]
#[states(subchart)]
enum Named { #[state(initial)] Only { id: u64 } }

#[subchart(name = "named")]
impl Named {
    #[index] fn id(state: &named::Only) -> u64 { state.id }
    #[on] fn report(_: &mut named::Only, _text: impl std::fmt::Display) {}
}

#[derive(States)]
#[states(subchart)]
enum Poll { #[state(initial)] Asking, Waiting }

// The cycle is reported here, and not again for each instance.
#[subchart]
impl Poll {
    #[after("1ms")] fn wait(_: poll::Asking) -> poll::Waiting { poll::Waiting }
    #[auto] fn ask(_: poll::Waiting) -> poll::Asking { poll::Asking }
}

#[derive(States)]
enum Monitor { #[state(initial, nested)] Fast(Poll), #[state(nested)] Slow(Poll) }

#[workflow]
impl Monitor {
    #[on] fn slow_down(_: monitor::Fast) -> monitor::Slow { monitor::Slow }
}

#[derive(States)]
#[states(subchart)]
enum Escaping { #[state(initial)] Inside }

#[subchart]
impl Escaping {
    #[on] fn leave(_: escaping::Inside) -> monitor::Slow { monitor::Slow }
}

#[derive(States)]
enum Wrapper<S> { #[state(initial, nested)] Running(S) }

// A workflow's edges do not apply where its enum is nested.
#[derive(States)]
enum Approval { #[state(initial)] Pending, #[state(done)] Approved, #[state(failed)] Rejected }

#[workflow]
impl Approval {
    #[on] fn approve(_: approval::Pending) -> approval::Approved { approval::Approved }
    #[on] fn reject(_: approval::Pending) -> approval::Rejected { approval::Rejected }
}

#[derive(States)]
enum Expense { #[state(initial, nested)] Review(Approval), #[state(done)] Closed }

#[workflow]
impl Expense {
    #[on(done)] fn close(_: expense::Review) -> expense::Closed { expense::Closed }
}

fn main() {}
