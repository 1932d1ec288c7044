//! The kinds of program that people write with typestate and state machine libraries.

/// An event loop over a hierarchy, with entry and exit actions, history, and a callback as the context.
mod thermostat {
    use std::marker::PhantomData;

    use staterail::{History, Snapshot, States, workflow};

    #[derive(States)]
    enum Thermostat<F> {
        #[state(initial, nested)]
        Regulating(Burner),
        WindowOpen,
        #[expect(dead_code)]
        Marker(!, PhantomData<F>),
    }

    #[derive(States)]
    enum Burner {
        #[state(initial)]
        Off,
        Heating,
    }
    use {burner::*, thermostat::*};

    #[workflow(context = F)]
    #[rustfmt::skip]
    impl<F: FnMut(bool)> Thermostat<F> {
        #[enter] fn open_valve(_: &Heating, ctx: &mut F) { ctx(true) }
        #[exit] fn close_valve(_: &Heating, ctx: &mut F) { ctx(false) }

        #[guard] fn is_cold(celsius: i8) -> bool { celsius < 19 }
        #[on(measure, guard = is_cold)] fn ignite(_: Off, _celsius: i8) -> Heating { Heating }
        #[on(measure, guard = !is_cold)] fn extinguish(_: Heating, _celsius: i8) -> Off { Off }
        #[on(measure)] fn ignore_reading(_: &Regulating) {}
        #[on] fn open_window(_: Regulating) -> WindowOpen { WindowOpen }
        #[on] fn close_window(_: WindowOpen) -> History<Regulating> { History::new() }
    }

    #[test]
    fn event_loop_drives_a_callback_that_borrows_from_the_caller() {
        use ThermostatEvent::{CloseWindow, Measure, OpenWindow};

        let mut valve_positions = Vec::new();
        let set_valve = |is_open| valve_positions.push(is_open);
        let mut thermostat = Snapshot::<Thermostat<_>>::start(set_valve, Off).unwrap();
        let measure = |celsius| Measure { celsius };
        for event in [
            measure(21),
            measure(17),
            measure(18),
            OpenWindow,
            CloseWindow,
            measure(20),
        ] {
            thermostat.step(event).unwrap();
        }
        drop(thermostat);
        assert_eq!(valve_positions, [true, false, true, false]);
    }
}

/// A pipeline whose stages borrow the input, with a failure as a state of its own.
mod pipeline {
    use staterail::{Either, States, workflow};

    #[derive(States)]
    enum Sum<'a> {
        #[state(initial)]
        Source(&'a str),
        Split(Vec<&'a str>),
        #[state(done)]
        Evaluated(i64),
        #[state(failed)]
        Invalid {
            term: &'a str,
        },
    }
    use sum::*;

    #[workflow]
    impl<'a> Sum<'a> {
        #[on]
        fn split(Source(text): Source<'a>) -> Split<'a> {
            Split(text.split('+').map(str::trim).collect())
        }

        #[on]
        fn evaluate(Split(terms): Split<'a>) -> Either<Evaluated, Invalid<'a>> {
            let values = terms
                .into_iter()
                .map(|term| term.parse::<i64>().map_err(|_| term));
            match values.sum() {
                Ok(total) => Either::A(Evaluated(total)),
                Err(term) => Either::B(Invalid { term }),
            }
        }
    }

    fn evaluate(text: &str) -> Result<i64, &str> {
        match SumMachine::new(Source(text)).split().evaluate() {
            SumSplitEvaluate::Evaluated(handle) => Ok(handle.into_state().0),
            SumSplitEvaluate::Invalid(handle) => Err(handle.into_state().term),
        }
    }

    #[test]
    fn result_borrows_the_input_after_the_machine_is_dropped() {
        assert_eq!(evaluate(&String::from("1 + 2 + 4")), Ok(7));
        assert_eq!(evaluate(&String::from("1 + two")), Err("two"));
    }
}

/// A builder whose required steps have an order, and whose product comes out by value.
mod builder {
    use std::fmt::Display;

    use staterail::{States, workflow};

    #[derive(States)]
    enum Request {
        #[state(initial)]
        Empty,
        Headers,
        #[state(done)]
        Complete {
            body: Box<dyn Iterator<Item = u8>>,
        },
    }
    use request::*;

    #[workflow(context = Vec<String>)]
    impl Request {
        #[on]
        fn set_path(_: Empty, ctx: &mut Vec<String>, path: impl AsRef<str>) -> Headers {
            ctx.push(format!("POST {}", path.as_ref()));
            Headers
        }

        #[on]
        fn add_header(_: &Headers, ctx: &mut Vec<String>, name: &str, value: impl Display) {
            ctx.push(format!("{name}: {value}"));
        }

        #[on]
        fn set_body(_: Headers, body: Box<dyn Iterator<Item = u8>>) -> Complete {
            Complete { body }
        }
    }

    #[test]
    fn finished_builder_releases_its_state_and_context() {
        let (Complete { body }, lines) = RequestMachine::new(Vec::new(), Empty)
            .set_path("/orders")
            .add_header("content-length", 3)
            .add_header("accept", "*/*")
            .set_body(Box::new(1..=3))
            .into_parts();
        assert_eq!(lines, ["POST /orders", "content-length: 3", "accept: */*"]);
        assert!(body.eq([1, 2, 3]));
    }
}

/// Many machines in one collection, each lent the same resource for one call.
mod entities {
    use staterail::{Snapshot, States, workflow};

    struct World {
        ore_count: u32,
    }

    #[derive(States)]
    enum Miner {
        #[state(initial)]
        Digging,
        Carrying,
    }
    use miner::*;

    #[workflow]
    #[rustfmt::skip]
    impl Miner {
        #[guard] fn has_ore(world: &World) -> bool { world.ore_count > 0 }
        #[on(tick, guard = has_ore)]
        fn dig(_: Digging, world: &mut World) -> Carrying { world.ore_count -= 1; Carrying }
        #[on(tick)] fn wait(_: &Digging) {}
        #[on(tick)] fn unload(_: Carrying) -> Digging { Digging }
    }

    #[test]
    fn each_step_borrows_a_shared_resource_mutably() {
        let mut world = World { ore_count: 2 };
        let mut miners: [Snapshot<Miner>; 3] =
            std::array::from_fn(|_| MinerMachine::new(Digging).into_snapshot());
        for miner in &mut miners {
            miner.step(MinerEvent::Tick { world: &mut world }).unwrap();
        }
        let is_carrying = miners.each_ref().map(Snapshot::is::<Carrying>);
        assert_eq!((is_carrying, world.ore_count), ([true, true, false], 0));
    }
}

/// A machine that holds another's typed handle as proof, and can roll back to an earlier state.
mod release {
    use std::rc::Rc;

    use staterail::{States, workflow};

    #[derive(States)]
    enum Build {
        #[state(initial)]
        Compiling,
        #[state(done)]
        Passed { artifact: Rc<str> },
    }

    #[workflow]
    #[rustfmt::skip]
    impl Build {
        #[on] fn pass(_: build::Compiling, artifact: Rc<str>) -> build::Passed { build::Passed { artifact } }
    }

    #[derive(States)]
    enum Service {
        #[state(initial)]
        Serving { build: BuildMachine<build::Passed> },
        Canary {
            build: BuildMachine<build::Passed>,
            previous: service::Serving,
        },
    }
    use service::*;

    #[workflow]
    #[rustfmt::skip]
    impl Service {
        #[on] fn deploy(previous: Serving, build: BuildMachine<build::Passed>) -> Canary { Canary { build, previous } }
        #[on] fn promote(state: Canary) -> Serving { Serving { build: state.build } }
        #[on] fn roll_back(state: Canary) -> Serving { state.previous }
    }

    #[test]
    fn rollback_restores_the_earlier_handle_and_drops_the_later_one() {
        let [old, new]: [Rc<str>; 2] = ["1.0".into(), "2.0".into()];
        let pass = |artifact: &Rc<str>| BuildMachine::new(build::Compiling).pass(artifact.clone());
        let canary = ServiceMachine::new(Serving { build: pass(&old) }).deploy(pass(&new));
        assert_eq!(Rc::strong_count(&new), 2);

        let serving = canary.roll_back();
        assert_eq!(serving.state_ref().build.state_ref().artifact, &old);
        assert_eq!(Rc::strong_count(&new), 1);
    }
}

/// A typed handle restored from an application's own storage: a row, or a log of events.
mod persistence {
    use serde::{Deserialize, Serialize};
    use staterail::{Refused, Snapshot, States, workflow};

    #[derive(States, Serialize, Deserialize)]
    enum Invoice {
        #[state(initial)]
        Draft,
        Sent {
            cents: u64,
        },
        #[state(done)]
        Paid {
            cents: u64,
        },
    }
    use invoice::*;

    #[workflow(derive(Serialize, Deserialize))]
    #[rustfmt::skip]
    impl Invoice {
        #[on] fn send(_: Draft, cents: u64) -> Sent { Sent { cents } }
        #[on] fn pay(state: Sent) -> Paid { Paid { cents: state.cents } }
    }

    #[test]
    fn row_restores_only_the_handle_of_its_state() {
        let row = serde_json::to_string(InvoiceMachine::new(Draft).send(900).snapshot()).unwrap();
        let snapshot: Snapshot<Invoice> = serde_json::from_str(&row).unwrap();
        let snapshot = snapshot.at::<Draft>().unwrap_err();
        assert_eq!(snapshot.at::<Sent>().unwrap().pay().state().cents, 900);
    }

    #[test]
    fn event_log_restores_a_handle_or_names_the_illegal_event() {
        let replay = |log: &str| -> Result<_, Refused> {
            let mut snapshot = Snapshot::<Invoice>::start((), Draft)?;
            for event in serde_json::from_str::<Vec<InvoiceEvent>>(log).unwrap() {
                snapshot.step(event)?;
            }
            Ok(snapshot.typed())
        };
        let restored = replay(r#"[{"Send": {"cents": 5}}, "Pay"]"#);
        assert!(matches!(restored, Ok(InvoiceAny::Paid(_))));
        assert_eq!(replay(r#"["Pay"]"#).unwrap_err().accepted(), ["send"]);
    }
}

/// Validation that returns the caller's own error, and an event that answers its sender.
mod vending {
    use staterail::{Output, States, workflow};

    #[derive(Debug, PartialEq)]
    struct Shortfall(u32);

    impl std::fmt::Display for Shortfall {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "insert {} more cents", self.0)
        }
    }

    #[derive(States)]
    enum Vendor {
        #[state(initial)]
        Idle,
        Credited {
            cents: u32,
        },
    }
    use vendor::*;

    #[workflow]
    #[rustfmt::skip]
    impl Vendor {
        #[on] fn insert(_: Idle, cents: u32) -> Credited { Credited { cents } }

        #[on]
        fn buy(state: &Credited, price: u32) -> Result<(Idle, Output<u32>), Shortfall> {
            let change = state.cents.checked_sub(price).ok_or_else(|| Shortfall(price - state.cents))?;
            Ok((Idle, Output(change)))
        }
    }

    #[test]
    fn caller_gets_a_typed_error_or_a_value() {
        let rejected = VendorMachine::new(Idle).insert(100).buy(130).unwrap_err();
        assert_eq!(rejected.error(), Some(&Shortfall(30)));
        let (idle, change) = rejected.handle.buy(80).unwrap();
        assert_eq!((idle.snapshot().states(), change), (vec!["Idle"], 20));
    }
}

/// An async job with a bounded retry and mock services, on an executor of a few lines.
mod job_runner {
    use std::cell::Cell;
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use staterail::{Snapshot, States, workflow};

    struct Mailer {
        failures_left: Cell<u32>,
    }

    #[derive(States)]
    enum Delivery<const MAX_RETRIES: usize> {
        #[state(initial)]
        Sending,
        #[state(done)]
        Delivered,
        #[state(failed)]
        Bounced,
    }
    use delivery::*;

    #[workflow(services = Mailer)]
    #[rustfmt::skip]
    impl<const MAX_RETRIES: usize> Delivery<MAX_RETRIES> {
        #[effect]
        async fn send(_: &Sending, services: &Mailer) -> Result<(), &'static str> {
            let failures_left = services.failures_left.get();
            services.failures_left.set(failures_left.saturating_sub(1));
            if failures_left == 0 { Ok(()) } else { Err("mailbox busy") }
        }

        #[on(send.ok)] fn finish(_: Sending) -> Delivered { Delivered }
        #[on(send.err, max = MAX_RETRIES)] fn retry(_: Sending) -> Sending { Sending }
        #[on(send.err)] fn give_up(_: Sending) -> Bounced { Bounced }
    }

    fn block_on<T>(future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(value) = future
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
            {
                return value;
            }
        }
    }

    async fn deliver<const MAX_RETRIES: usize>(failure_count: u32) -> Vec<&'static str> {
        let mailer = Mailer {
            failures_left: failure_count.into(),
        };
        let mut delivery = Snapshot::<Delivery<MAX_RETRIES>>::start((), Sending).unwrap();
        while delivery.run_effect(&mailer).await.unwrap().is_some() {}
        delivery.states()
    }

    #[test]
    fn const_parameter_bounds_the_retries() {
        assert_eq!(block_on(deliver::<2>(2)), ["Delivered"]);
        assert_eq!(block_on(deliver::<2>(3)), ["Bounced"]);
        assert_eq!(block_on(deliver::<3>(3)), ["Delivered"]);
    }
}
