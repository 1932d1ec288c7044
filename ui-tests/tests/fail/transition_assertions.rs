use staterail::*;

#[derive(States, Clone)]
enum Post {
    #[state(initial)] Draft,
    Review,
    #[state(done)] Published,
}
use post::*;

#[workflow]
impl Post {
    #[on] fn submit(_: Draft) -> Review { Review }
    #[on] fn approve(_: Review) -> Published { Published }
}

assert_transition!(Post, Draft, approve);
assert_transition!(Post, Draft, submit => Published);
assert_no_transition!(Post, Review, approve);
assert_no_transition!(Post, Review, _ => Published);

// A typo must not satisfy a negative assertion.
assert_no_transition!(Post, Darft, approve);
assert_no_transition!(Post, Draft, aprove);
assert_no_transition!(Post, Draft, _ => lished);

fn main() {}
