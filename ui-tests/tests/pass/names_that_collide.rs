//! States that share names with payloads, with each other and with the prelude.
#![deny(warnings)]

use staterail::*;

#[derive(Clone, Debug, PartialEq)]
struct Draft(u8);
#[derive(Clone, Debug, PartialEq)]
struct Review(&'static str);
#[allow(dead_code)]
type Result<T> = std::result::Result<T, String>;
#[allow(dead_code)]
enum Helper {
    Ok,
    Err,
    Some,
    None,
}
#[allow(unused_imports)]
use Helper::*;

#[allow(private_interfaces)]
#[derive(States, Clone)]
pub(crate) enum Paper {
    #[state(initial)]
    Draft { draft: Private<Draft> },
    Review {
        earlier: Private<Vec<Review>>,
        r#type: Option<Box<Self>>,
    },
    #[state(done)]
    Done,
}

#[derive(Clone)]
struct Private<T>(T);

#[workflow]
impl Paper {
    #[on]
    fn submit(s: paper::Draft, review: Review, extra: Draft) -> paper::Review {
        assert_eq!(s.draft.0, extra);
        paper::Review {
            earlier: Private(vec![review]),
            r#type: Option::None,
        }
    }
    #[effect]
    async fn check(_: &paper::Review) -> Result<u8> {
        Result::Ok(1)
    }
    #[on(check.ok)]
    fn checked(_: &mut paper::Review, _mark: u8) {}
    #[on(check.err)]
    fn unchecked(_: &mut paper::Review, _error: Failure<String>) {}
    #[on]
    fn r#move(_: paper::Review, _type: u8) -> paper::Done {
        paper::Done
    }
}

#[derive(States, Clone)]
enum Loop {
    #[state(initial)]
    Draft(u8, u8),
    #[state(done)]
    Done,
}

#[workflow]
impl Loop {
    #[on]
    fn start(loop_states::Draft(a, b): loop_states::Draft, state: u8) -> loop_states::Done {
        assert_eq!(a + b, state);
        loop_states::Done
    }
}

fn main() {
    let start = paper::Draft {
        draft: Private(Draft(1)),
    };
    let paper = PaperMachine::new(start).submit(Review("fine"), Draft(1));
    assert_eq!(paper.state().earlier.0, [Review("fine")]);
    assert_eq!(paper.r#move(0).snapshot().progress(), Progress::Done);
    assert!(
        LoopMachine::new(loop_states::Draft(1, 2))
            .start(3)
            .snapshot()
            .is::<loop_states::Done>()
    );
}
