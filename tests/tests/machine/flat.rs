use std::assert_matches;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};
use staterail::{Either, Failure, Meta, Outcome, Progress, Reason, Snapshot, States, workflow};

use crate::machine::{reload, seconds};

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Ticket {
    #[state(initial)]
    Calling,
    FailedTransient {
        error: String,
    },
    Review {
        draft: String,
        comments: u32,
    },
    #[state(done)]
    Sent {
        draft: String,
    },
    #[state(failed)]
    Escalated {
        why: String,
    },
}
use ticket::*;

type Notes = Vec<String>;

#[workflow(context = Notes, derive(Debug))]
impl Ticket {
    #[effect(harmless)]
    async fn tool(_: &Calling) -> Result<String, String> {
        Ok(String::new())
    }
    #[on(tool.ok)]
    fn drafted(_: Calling, draft: String) -> Review {
        Review { draft, comments: 0 }
    }
    #[on(tool.err)]
    fn failed(_: Calling, error: Failure<String>) -> FailedTransient {
        FailedTransient {
            error: error.to_string(),
        }
    }
    #[after("5s", max = 2)]
    fn try_again(_: FailedTransient) -> Calling {
        Calling
    }
    #[after("5s")]
    fn fall_back(s: FailedTransient) -> Escalated {
        Escalated { why: s.error }
    }

    #[enter]
    fn opened(s: &Review, notes: &mut Notes, meta: &Meta) {
        notes.push(format!("opened {} at {}", s.draft, meta.now.as_millis()));
    }
    #[exit]
    fn closed(_: &Review, notes: &mut Notes) {
        notes.push("closed".into());
    }
    #[on]
    fn comment(s: &mut Review) {
        s.comments += 1;
    }
    #[guard]
    fn signed(by: &str) -> Result<(), String> {
        if by.is_empty() {
            Err("nobody signed".into())
        } else {
            Ok(())
        }
    }
    #[on(guard = signed)]
    fn approve(s: Review, notes: &mut Notes, by: String) -> Sent {
        notes.push(by);
        Sent { draft: s.draft }
    }
    #[on(max = 2)]
    fn revise(_: Review) -> Calling {
        Calling
    }
    #[on]
    fn judge(s: Review, fair: bool) -> Either<Sent, Escalated> {
        if fair {
            Either::A(Sent { draft: s.draft })
        } else {
            Either::B(Escalated { why: s.draft })
        }
    }
    #[after("60s")]
    fn expire(_: Review) -> Escalated {
        Escalated {
            why: "expired".into(),
        }
    }
}

fn drafted() -> TicketOutcome {
    TicketOutcome::Tool(Outcome::Ok("hello".into()))
}

fn broken() -> TicketOutcome {
    TicketOutcome::Tool(Err("down".to_owned()).into())
}

fn in_review() -> Snapshot<Ticket> {
    let mut ticket = Snapshot::start(Notes::new(), Calling).unwrap();
    ticket.settle(drafted()).unwrap();
    ticket
}

#[test]
fn a_refused_event_changes_nothing_and_says_what_is_accepted() {
    let mut ticket = in_review();
    ticket.step(TicketEvent::Judge { fair: true }).unwrap();
    let before = ticket.clone();
    let refused = ticket.step(TicketEvent::Comment).unwrap_err();
    assert_eq!(
        refused.to_string(),
        "`comment` is not a transition out of `Sent`, which accepts no event"
    );
    assert_eq!(ticket, before);
    assert_eq!(
        in_review().accepted(),
        ["comment", "approve", "revise", "judge"]
    );
}

#[test]
fn a_guard_gives_its_reason_and_the_handle_comes_back() {
    let TicketAny::Review(review) = in_review().typed() else {
        panic!("not in review")
    };
    let rejected = review.approve(String::new()).unwrap_err();
    assert_eq!(
        rejected.to_string(),
        "the guard `signed` refused `approve` in `Review`: nobody signed"
    );
    assert_eq!(rejected.handle.snapshot(), &in_review());

    let sent: TicketMachine<Sent> = rejected.handle.approve("lead".into()).unwrap();
    assert_eq!(sent.state().draft, "hello");
    assert_eq!(sent.context(), &["opened hello at 0", "closed", "lead"]);
    assert_eq!(sent.into_snapshot().progress(), Progress::Done);
}

#[test]
fn a_handle_exists_only_for_the_active_state() {
    let snapshot = in_review().at::<Sent>().unwrap_err();
    assert_matches!(
        snapshot.at::<Review>().unwrap().judge(false),
        TicketReviewJudge::Escalated(_)
    );
}

#[test]
fn staying_put_keeps_the_timer_and_runs_no_entry_or_exit() {
    let mut ticket = in_review();
    ticket.advance(seconds(59)).unwrap();
    let review = ticket.at::<Review>().unwrap().comment().comment();
    assert_eq!((review.state().comments, review.context().len()), (2, 1));
    assert_eq!(
        review.snapshot().timers().collect::<Vec<_>>(),
        [("expire", seconds(60))]
    );
}

#[test]
fn repeated_tool_errors_pass_through_the_transient_state_and_end_in_the_fallback() {
    let mut ticket = Snapshot::<Ticket>::start(Notes::new(), Calling).unwrap();
    let mut calls = 0;
    while ticket.effects() == ["tool"] {
        calls += 1;
        ticket.settle(broken()).unwrap();
        assert!(ticket.is::<FailedTransient>());
        ticket = reload(&ticket);
        ticket
            .advance(ticket.now() + Duration::from_secs(5))
            .unwrap();
    }
    assert_eq!(
        (calls, ticket.state()),
        (3, &Ticket::Escalated { why: "down".into() })
    );
}

#[test]
fn an_outcome_is_taken_once() {
    assert_eq!(
        in_review().settle(drafted()).unwrap_err().reason(),
        &Reason::NotAwaited
    );
}

#[test]
fn an_event_with_a_max_is_refused_once_it_is_used_up() {
    let mut ticket = in_review();
    for _ in 0..2 {
        ticket.step(TicketEvent::Revise).unwrap();
        ticket.settle(drafted()).unwrap();
    }
    assert_eq!(
        ticket.step(TicketEvent::Revise).unwrap_err().reason(),
        &Reason::Exhausted { max: 2 }
    );
}

#[test]
fn a_restored_timer_keeps_its_deadline() {
    let mut stopped = in_review();
    stopped.advance(seconds(20)).unwrap();

    let mut early = reload(&stopped);
    early.advance(seconds(59)).unwrap();
    assert!(early.is::<Review>());
    early.advance(seconds(60)).unwrap();
    assert!(early.is::<Escalated>());

    let mut late = reload(&stopped);
    late.advance(seconds(90)).unwrap();
    assert_eq!(
        (late.state(), late.context()),
        (early.state(), early.context())
    );
}

#[test]
fn the_timer_of_an_earlier_visit_never_fires() {
    let mut ticket = in_review();
    ticket.advance(seconds(50)).unwrap();
    ticket.step(TicketEvent::Revise).unwrap();
    ticket.settle(drafted()).unwrap();
    ticket.advance(seconds(109)).unwrap();
    assert!(ticket.is::<Review>());
}

#[test]
fn a_snapshot_that_no_run_could_have_written_is_refused_by_name() {
    let json = serde_json::to_string(&in_review())
        .unwrap()
        .replace("expire", "try_again");
    let error = serde_json::from_str::<Snapshot<Ticket>>(&json)
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("`Ticket` has no timer `try_again` in this state"),
        "{error}"
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn saving_and_loading_after_every_input_changes_nothing(inputs in prop::collection::vec(0..12_u8, 0..30)) {
        let apply = |ticket: &mut Snapshot<Ticket>, input| match input {
            0 | 1 => ticket.settle(drafted()),
            2 | 3 => ticket.settle(broken()),
            4 | 5 => ticket.step(TicketEvent::Revise),
            6 => ticket.step(TicketEvent::Comment),
            7 => ticket.step(TicketEvent::Approve { by: String::new() }),
            _ => ticket.advance(ticket.now() + Duration::from_secs(u64::from(input) * 3 - 22)),
        }.map_err(|refused| refused.to_string());
        let mut kept = Snapshot::<Ticket>::start(Notes::new(), Calling).unwrap();
        let mut saved = kept.clone();
        for input in inputs {
            prop_assert_eq!(apply(&mut kept, input), apply(&mut saved, input));
            saved = reload(&saved);
            prop_assert_eq!(&saved, &kept);
        }
    }
}

#[derive(States, Clone, Debug, PartialEq)]
enum Spinner {
    #[state(initial)]
    Idle,
    Ping,
    Pong,
}

#[workflow(context = u32, allow(loops))]
impl Spinner {
    #[on]
    fn spin(_: spinner::Idle, left: &mut u32, turns: u32) -> spinner::Ping {
        *left = turns;
        spinner::Ping
    }
    #[guard]
    fn more(ctx: u32) -> bool {
        ctx > 0
    }
    #[auto(guard = more)]
    fn ping(_: spinner::Ping, left: &mut u32) -> spinner::Pong {
        *left -= 1;
        spinner::Pong
    }
    #[auto]
    fn pong(_: spinner::Pong) -> spinner::Ping {
        spinner::Ping
    }
}

#[test]
fn a_cycle_that_stays_true_stops_at_the_cap_names_itself_and_commits_nothing() {
    let rejected = SpinnerMachine::new(7, spinner::Idle)
        .spin(u32::MAX)
        .unwrap_err();
    assert_matches!(rejected.refused.reason(), Reason::Spinning { cycle } if cycle.len() == 2 && cycle.contains(&"pong"));
    assert_eq!(rejected.handle.context(), &7);

    let rested = rejected.handle.spin(4_000).unwrap().into_snapshot();
    assert_eq!(
        (rested.state(), rested.progress()),
        (&Spinner::Ping, Progress::Stuck)
    );
}

/// One ring twice: with nothing but edges it is stepped directly, and with an entry action on each
/// state it is interpreted. It is longer than the part of the direct step that is unrolled.
macro_rules! ring {
    ($module:ident { $($hooks:tt)* }) => {
        mod $module {
            #[derive(staterail::States, Clone)]
            pub enum Ring { #[state(initial)] A(u8), B, C, D, E, F, G, H, I, J(u8) }
            pub use ring::*;

            #[staterail::workflow(context = u32)]
            impl Ring {
                #[guard] fn even(state: &A, by: u8) -> bool { (state.0 ^ by) % 2 == 0 }
                #[guard] fn small(by: u8) -> bool { by < 5 }
                #[on(go, guard = even)] fn a(_: A, sum: &mut u32, by: u8) -> B { *sum += u32::from(by); B }
                #[on(go, guard = small)] fn skip(_: A) -> I { I }
                #[on(go)] fn b(_: B) -> C { C }
                #[on(go)] fn c(_: C) -> D { D }
                #[on(go)] fn d(_: D) -> E { E }
                #[on(go)] fn e(_: E) -> F { F }
                #[on(go)] fn f(_: F) -> G { G }
                #[on(go)] fn g(_: G) -> H { H }
                #[on(go)] fn h(_: H) -> I { I }
                #[on(go)] fn i(_: I, by: u8) -> J { J(by) }
                #[on] fn bump(s: &mut J) { s.0 = s.0.wrapping_add(1) }
                #[on(go, guard = !small)] fn j(s: J) -> A { A(s.0) }
                $($hooks)*
            }

            pub fn trace(inputs: &[u8]) -> Vec<String> {
                let mut ring = RingMachine::new(0, A(0)).into_snapshot();
                let step = |&by| {
                    let result = ring.step(if by == 0 { RingEvent::Bump } else { RingEvent::Go { by } });
                    format!("{result:?} {ring:?} {} {:?}", ring.context(), ring.get::<A>().map(|a| a.0))
                };
                inputs.iter().map(step).collect()
            }
        }
    };
}
ring!(direct {});
ring!(interpreted {
    #[enter] fn in_a(_: &A) {}
    #[enter] fn in_c(_: &C) {}
    #[enter] fn in_e(_: &E) {}
    #[enter] fn in_g(_: &G) {}
    #[enter] fn in_i(_: &I) {}
});

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_direct_step_agrees_with_the_interpreter(inputs in prop::collection::vec(0..10_u8, 0..60)) {
        prop_assert_eq!(direct::trace(&inputs), interpreted::trace(&inputs));
    }
}
