//! A `max` on an automatic edge limits one stay in its loop.

use serde::{Deserialize, Serialize};
use staterail::{Choice, DeepHistory, Outcome, Snapshot, States, Workflow, workflow};

use crate::machine::reload;

/// Fires the next timer.
fn fire_timer<W: Workflow>(snapshot: &mut Snapshot<W>) {
    let deadline = snapshot.timers().map(|(_, deadline)| deadline).min();
    snapshot.advance(deadline.unwrap()).unwrap();
}

/// A retry loop inside a monthly cycle, with the given options on the workflow and the monthly edge.
macro_rules! subscription_tests {
    ($($module:ident: workflow($($options:tt)*), after($($monthly:tt)*);)*) => {$(
        mod $module {
            use super::*;

            #[derive(States, Clone, Serialize, Deserialize)]
            enum Plan {
                #[state(initial)] Active,
                Charging,
                Dunning,
                #[state(failed)] Suspended,
            }
            use plan::*;

            #[workflow($($options)*)]
            impl Plan {
                #[guard] fn is_subscribed() -> bool { true }
                #[after($($monthly)*)] fn bill(_: Active) -> Charging { Charging }
                #[after("30d")] fn expire(_: Active) -> Suspended { Suspended }
                #[effect] async fn charge(_: &Charging) -> Result<(), String> { Ok(()) }
                #[on(charge.ok)] fn renew(_: Charging) -> Active { Active }
                #[on(charge.err)] fn dun(_: Charging) -> Dunning { Dunning }
                #[after("1d", max = 3)] fn retry(_: Dunning) -> Charging { Charging }
                #[after("1d")] fn suspend(_: Dunning) -> Suspended { Suspended }
            }

            #[test]
            fn retry_counter_resets_each_month_and_limits_each() {
                let mut plan = Snapshot::<Plan>::start((), Active).unwrap();
                for failure_count in [3, 3, 0, 3, 4] {
                    assert!(plan.is::<Active>());
                    fire_timer(&mut plan);
                    for _ in 0..failure_count {
                        plan.settle(PlanOutcome::Charge(Err("declined".to_owned()).into())).unwrap();
                        plan = reload(&plan);
                        fire_timer(&mut plan);
                    }
                    if plan.is::<Charging>() {
                        plan.settle(PlanOutcome::Charge(Outcome::Ok(()))).unwrap();
                    }
                }
                assert!(plan.is::<Suspended>());
            }
        }
    )*};
}

subscription_tests! {
    recurring_timer: workflow(), after("30d", guard = is_subscribed);
    waived_edge: workflow(), after("30d", guard = is_subscribed, allow(loops));
    waived_workflow: workflow(allow(loops)), after("30d", guard = is_subscribed);
    bounded_by_guard: workflow(), after("30d", bounded_by = is_subscribed);
    outer_max: workflow(), after("30d", guard = is_subscribed, max = 12);
}

mod tool_calls {
    use super::*;

    #[derive(States, Clone, Serialize, Deserialize)]
    enum Agent {
        #[state(initial)]
        Idle,
        Queued,
        #[state(nested)]
        Turn(Step),
        Paused,
    }

    #[derive(States, Clone, Serialize, Deserialize)]
    enum Step {
        #[state(initial)]
        Thinking,
        Searching,
        Reading,
        Backoff,
    }
    use {agent::*, step::*};

    #[workflow]
    impl Agent {
        #[on]
        fn ask(_: Idle) -> Queued {
            Queued
        }
        #[on]
        fn begin(_: Queued) -> Turn {
            Turn
        }
        #[on]
        fn interrupt(_: Turn) -> Idle {
            Idle
        }
        #[on]
        fn pause(_: Turn) -> Paused {
            Paused
        }
        #[on]
        fn resume(_: Paused) -> DeepHistory<Turn> {
            DeepHistory::new()
        }

        #[effect(harmless)]
        async fn think(_: &Thinking) -> Result<Choice<Agent>, String> {
            Err(String::new())
        }
        #[on(model, max = 2)]
        fn search(_: Thinking) -> Searching {
            Searching
        }
        #[on(model, max = 2)]
        fn read(_: Thinking) -> Reading {
            Reading
        }
        #[after("1s")]
        fn finish_search(_: Searching) -> Thinking {
            Thinking
        }
        #[after("1s")]
        fn finish_read(_: Reading) -> Thinking {
            Thinking
        }

        #[on(think.err)]
        fn back_off(_: Thinking) -> Backoff {
            Backoff
        }
        #[after("1s", max = 1)]
        fn retry(_: Backoff) -> Thinking {
            Thinking
        }
        #[after("1s")]
        fn give_up(_: Backoff) -> Idle {
            Idle
        }
    }

    fn begin_turn(agent: &mut Snapshot<Agent>) {
        agent.step(AgentEvent::Ask).unwrap();
        agent.step(AgentEvent::Begin).unwrap();
    }

    fn start_agent() -> Snapshot<Agent> {
        let mut agent = Snapshot::start((), Idle).unwrap();
        begin_turn(&mut agent);
        agent
    }

    /// Has the model choose `tool`, and fires the timer that follows. Returns whether it ran.
    fn try_tool(agent: &mut Snapshot<Agent>, tool: AgentEvent) -> bool {
        let choice = Outcome::Ok(Choice::new(tool).unwrap());
        agent.settle(AgentOutcome::Think(choice)).unwrap();
        let is_taken = !agent.is::<Backoff>();
        fire_timer(agent);
        is_taken
    }

    fn fail_model_call(agent: &mut Snapshot<Agent>) {
        agent
            .settle(AgentOutcome::Think(Err("down".to_owned()).into()))
            .unwrap();
        fire_timer(agent);
    }

    #[test]
    fn tool_limits_hold_for_a_turn_and_reset_for_the_next() {
        use AgentEvent::{Read, Search};
        let mut agent = start_agent();
        for _ in 0..3 {
            let results =
                [Search, Read, Search, Read, Search].map(|tool| try_tool(&mut agent, tool));
            assert_eq!(results, [true, true, true, true, false]);
            agent.step(AgentEvent::Interrupt).unwrap();
            begin_turn(&mut agent);
        }
    }

    #[test]
    fn tool_call_resets_the_retry_counter_but_a_retry_resets_no_tool_counter() {
        let mut agent = start_agent();
        for _ in 0..2 {
            fail_model_call(&mut agent);
            assert!(try_tool(&mut agent, AgentEvent::Search));
        }
        assert!(!try_tool(&mut agent, AgentEvent::Search));
        assert!(agent.is::<Thinking>());
        assert!(!try_tool(&mut agent, AgentEvent::Search));
        assert!(agent.is::<Idle>());
    }

    #[test]
    fn return_through_history_continues_the_count() {
        let mut agent = start_agent();
        for is_taken in [true, true, false] {
            assert_eq!(try_tool(&mut agent, AgentEvent::Search), is_taken);
            agent.step(AgentEvent::Pause).unwrap();
            agent.step(AgentEvent::Resume).unwrap();
        }
    }
}

mod reviews {
    use super::*;

    /// The loop needs an outside event. `Published` and `Planning` have nothing but edges, so their
    /// steps could skip the interpreter.
    #[derive(States, Clone, Serialize, Deserialize)]
    enum Essay {
        #[state(initial)]
        Planning,
        Outlining,
        Drafting,
        Review,
        Published,
    }
    use essay::*;

    #[workflow]
    impl Essay {
        #[on]
        fn plan(_: Planning) -> Outlining {
            Outlining
        }
        #[on]
        fn draft(_: Outlining) -> Drafting {
            Drafting
        }
        #[auto(max = 2)]
        fn submit(_: Drafting) -> Review {
            Review
        }
        #[auto]
        fn publish(_: Drafting) -> Published {
            Published
        }
        #[on]
        fn comment(_: Review) -> Review {
            Review
        }
        #[on]
        fn revise(_: Review) -> Outlining {
            Outlining
        }
        #[on]
        fn abandon(_: Outlining) -> Planning {
            Planning
        }
        #[on]
        fn reopen(_: Published) -> Planning {
            Planning
        }
    }

    /// Revises until the limit publishes the essay, and returns the number of reviews.
    fn count_reviews(essay: &mut Snapshot<Essay>) -> usize {
        essay.step(EssayEvent::Plan).unwrap();
        let reviews = (0..10).take_while(|_| {
            essay.step(EssayEvent::Draft).unwrap();
            essay.step(EssayEvent::Comment).is_ok() && essay.step(EssayEvent::Revise).is_ok()
        });
        reviews.count()
    }

    #[test]
    fn outside_events_within_the_loop_continue_the_count_and_others_reset_it() {
        let mut essay = Snapshot::<Essay>::start((), Planning).unwrap();
        assert_eq!(count_reviews(&mut essay), 2);
        essay.step(EssayEvent::Reopen).unwrap();
        for event in [
            EssayEvent::Plan,
            EssayEvent::Draft,
            EssayEvent::Revise,
            EssayEvent::Abandon,
        ] {
            essay.step(event).unwrap();
        }
        assert_eq!(serde_json::to_value(&essay).unwrap().get("counts"), None);
        assert_eq!(count_reviews(&mut essay), 2);
    }

    #[test]
    fn counter_that_format_2_kept_outside_its_loop_resets_on_entry() {
        let stored = r#"{"state":"Planning","context":null,"counts":{"submit":2}}"#;
        assert_eq!(count_reviews(&mut serde_json::from_str(stored).unwrap()), 2);
    }
}

mod format_2 {
    use staterail::engine::Workflows;
    use staterail::testing::assert_replays;

    use super::*;

    #[derive(States, Clone, Serialize, Deserialize)]
    enum Plan {
        #[state(initial)]
        Active,
        Charging,
        Dunning,
        #[state(failed)]
        Suspended,
    }
    use plan::*;

    #[workflow(name = "plan")]
    impl Plan {
        #[after("30d", allow(loops))]
        fn bill(_: Active) -> Charging {
            Charging
        }
        #[effect]
        async fn charge(_: &Charging) -> Result<(), String> {
            Ok(())
        }
        #[on(charge.ok)]
        fn renew(_: Charging) -> Active {
            Active
        }
        #[on(charge.err)]
        fn dun(_: Charging) -> Dunning {
            Dunning
        }
        #[after("1d", max = 1)]
        fn retry(_: Dunning) -> Charging {
            Charging
        }
        #[after("1d")]
        fn suspend(_: Dunning) -> Suspended {
            Suspended
        }
    }

    /// Release 0.1 wrote the history. It kept the count of `retry` after a success, and so took
    /// `suspend` on the first failure of the second month.
    #[test]
    fn history_replays_under_the_rule_that_wrote_it() {
        let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/machine/histories");
        assert_replays(&Workflows::new().register::<Plan>(), directory);
    }
}
