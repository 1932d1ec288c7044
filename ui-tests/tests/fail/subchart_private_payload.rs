use staterail::*;

struct Comment;

#[derive(States)]
#[states(subchart)]
pub enum Review { #[state(initial)] Open }

#[subchart]
impl Review {
    #[on] fn comment(_: &mut review::Open, _comment: Comment) {}
}

fn main() {}
