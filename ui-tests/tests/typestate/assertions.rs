//! Assertions on the transitions of a statechart. This module passes if it compiles.

use staterail::{assert_no_transition, assert_transition};
use staterail_ui_tests::Job;

// States by their whole path, or by a unique end of it.
assert_transition!(Job, Running.Preparing.Writing.Typing, finish => Writing.Ready);
assert_transition!(Job, Typing, key);
assert_no_transition!(Job, Typing, key => Typing);
assert_no_transition!(Job, Checking, finish);

// An ancestor's edges are inherited, and a descendant's are not.
assert_transition!(Job, Scoring, pause => Paused);
assert_no_transition!(Job, Running, again);

// Triggers other than events.
assert_transition!(Job, Scoring, score.ok => Delegating);
assert_transition!(Job, Thinking, err => Broken);
assert_transition!(Job, Paused, after => Over);
assert_no_transition!(Job, Paused, _ => Broken);

// Each source of a join, each branch, and the ancestors of a target.
assert_transition!(Job, Legal.Ready, auto => Scoring);
assert_transition!(Job, Writing.Ready, auto => Thinking);
assert_transition!(Job, Scoring, score.ok => Running);
assert_no_transition!(Job, Scoring, score.ok => Typing);

// Deep history may restore any descendant.
assert_transition!(Job, Paused, resume => Legal.Ready);

mod overriding {
    use staterail::{States, assert_no_transition, assert_transition, workflow};

    #[derive(States, Clone)]
    enum Call {
        #[state(initial)]
        Idle,
        #[state(nested)]
        Active(Leg),
    }

    #[derive(States, Clone)]
    enum Leg {
        #[state(initial)]
        Talking,
        Held,
    }
    use {call::*, leg::*};

    #[workflow]
    #[rustfmt::skip]
    impl Call {
        #[on] fn dial(_: Idle) -> Active { Active }
        #[on] fn hold(_: Talking) -> Held { Held }
        #[on] fn hang_up(_: Active) -> Idle { Idle }
        #[on(hang_up)] fn resume(_: Held) -> Talking { Talking }
    }

    assert_transition!(Call, Idle, dial => Talking);
    assert_no_transition!(Call, Idle, dial => Held);
    assert_transition!(Call, Talking, hang_up => Idle);
    assert_no_transition!(Call, Held, hang_up => Idle);
}
