use staterail::*;

#[derive(States)]
#[states(subchart)]
enum Approval { #[state(initial)] Pending, #[state(done)] Approved }

#[workflow]
impl Approval {
    #[on] fn approve(_: approval::Pending) -> approval::Approved { approval::Approved }
}

fn main() {}
