//! The fast path and the interpreter agree on each kind of step that the former takes.

use staterail::{Snapshot, Workflow};

/// Defines one chart, with `$hooks` as more functions. Its context is a digest of the calls so far.
macro_rules! define_chart {
    ($($hooks:tt)*) => {
        use staterail::{DeepHistory, Either, History, States, workflow};

        #[derive(States, Clone, PartialEq)]
        pub enum Device {
            #[state(initial)] Off,
            #[state(parallel)] Busy(Input, Output),
            #[state(nested)] Setup(Page),
            Deciding,
        }
        #[derive(States, Clone, PartialEq)]
        pub enum Input { #[state(initial)] Reading(u64), Buffered, #[state(done)] Drained }
        #[derive(States, Clone, PartialEq)]
        pub enum Output {
            #[state(initial)] Writing,
            #[state(parallel)] Mirroring(Disk, Network),
            #[state(done)] Flushed,
        }
        #[derive(States, Clone, PartialEq)]
        pub enum Disk { #[state(initial)] Seeking, Synced(u64) }
        #[derive(States, Clone, PartialEq)]
        pub enum Network { #[state(initial)] Sending, Acknowledged(u64) }
        #[derive(States, Clone, PartialEq)]
        pub enum Page { #[state(initial)] Overview(u64), #[state(nested)] Details(Tab), #[state(done)] Saved }
        #[derive(States, Clone, PartialEq)]
        pub enum Tab { #[state(initial)] General, Advanced(u64) }
        use {device::*, disk::*, input::*, network::*, output::*, page::*, tab::*};

        fn record(ctx: &mut u64, call_id: u64) -> u64 {
            *ctx = (*ctx ^ call_id).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17);
            *ctx
        }

        #[workflow(context = u64, derive(Copy))]
        impl Device {
            #[guard] fn is_even(ctx: &u64) -> bool { ctx.is_multiple_of(2) }
            // Entering and exiting a parallel state: by default, by a fork, and by one of two branches.
            #[on] fn start(_: Off, ctx: &mut u64) -> Busy { record(ctx, 1); Busy }
            #[on] fn fork(_: Off, ctx: &mut u64) -> (Acknowledged, Buffered) { (Acknowledged(record(ctx, 2)), Buffered) }
            #[on(guard = is_even)] fn stop(_: Busy, ctx: &mut u64) -> Deciding { record(ctx, 3); Deciding }
            #[on] fn poll(_: &mut Busy, ctx: &mut u64) { record(ctx, 4); }
            #[on] fn read(state: Reading, ctx: &mut u64) -> Either<Buffered, Off> {
                if record(ctx, state.0).is_multiple_of(3) { Either::B(Off) } else { Either::A(Buffered) }
            }
            #[on] fn mirror(_: Writing, ctx: &mut u64) -> Synced { Synced(record(ctx, 5)) }
            // One event in up to three regions, with and without a guard.
            #[on(advance)] fn refill(_: Buffered, ctx: &mut u64) -> Reading { Reading(record(ctx, 6)) }
            #[on(advance, guard = is_even)] fn sync(_: Seeking, ctx: &mut u64) -> Synced { Synced(record(ctx, 7)) }
            #[on(advance)] fn acknowledge(_: Sending, ctx: &mut u64) -> Acknowledged { Acknowledged(record(ctx, 8)) }
            // A join, and final states that complete the parallel state.
            #[on] fn flush(disk: Synced, network: Acknowledged, ctx: &mut u64) -> Flushed { record(ctx, disk.0 ^ network.0); Flushed }
            #[on] fn drain(_: Buffered, ctx: &mut u64) -> Drained { record(ctx, 9); Drained }
            #[on(done)] fn finish(_: Busy, ctx: &mut u64) -> Deciding { record(ctx, 10); Deciding }
            // Automatic edges, and history.
            #[auto(guard = is_even)] fn configure(_: Deciding, ctx: &mut u64) -> Setup { record(ctx, 11); Setup }
            #[auto] fn idle(_: Deciding, ctx: &mut u64) -> Off { record(ctx, 12); Off }
            #[on] fn expand(_: Overview, ctx: &mut u64) -> Advanced { Advanced(record(ctx, 13)) }
            #[on] fn save(_: Details, ctx: &mut u64) -> Saved { record(ctx, 14); Saved }
            #[on(done, guard = is_even)] fn close(_: Setup, ctx: &mut u64) -> Off { record(ctx, 15); Off }
            #[on] fn reset(_: Setup, ctx: &mut u64) -> Overview { Overview(record(ctx, 16)) }
            #[on(stop)] fn suspend(_: Setup, ctx: &mut u64) -> Off { record(ctx, 17); Off }
            #[on] fn reopen(_: Off) -> History<Setup> { History::new() }
            #[on] fn restore(_: Off) -> DeepHistory<Setup> { DeepHistory::new() }
            $($hooks)*
        }

        #[test]
        fn fast_path_takes_every_step_as_the_interpreter_does() {
            use DeviceEvent::*;
            let events = [Start, Fork, Stop, Poll, Read, Mirror, Advance, Flush, Drain, Expand, Save, Reset, Reopen, Restore];
            super::compare_steps(DeviceMachine::new(0, Off).into_snapshot(), &events);
        }
    };
}

mod without_hooks {
    define_chart!();
}

mod with_hooks {
    define_chart! {
        #[enter] fn enter_busy(_: &Busy, ctx: &mut u64) { record(ctx, 20); }
        #[exit] fn exit_busy(_: &Busy, ctx: &mut u64) { record(ctx, 21); }
        #[enter] fn enter_reading(state: &Reading, ctx: &mut u64) { record(ctx, state.0); }
        #[exit] fn exit_reading(state: &Reading, ctx: &mut u64) { record(ctx, !state.0); }
        #[enter] fn enter_mirroring(_: &Mirroring, ctx: &mut u64) { record(ctx, 22); }
        #[exit] fn exit_mirroring(_: &Mirroring, ctx: &mut u64) { record(ctx, 23); }
        #[enter] fn enter_acknowledged(_: &Acknowledged, ctx: &mut u64) { record(ctx, 24); }
        #[exit] fn exit_sending(_: &Sending, ctx: &mut u64) { record(ctx, 25); }
        #[enter] fn enter_details(_: &Details, ctx: &mut u64) { record(ctx, 26); }
        #[exit] fn exit_advanced(state: &mut Advanced, ctx: &mut u64) { state.0 = record(ctx, 27); }
    }
}

/// Sends the same pseudorandom `events` to `snapshot` and to a copy that only interprets them.
fn compare_steps<W>(mut snapshot: Snapshot<W>, events: &[W::Event])
where
    W: Workflow<Context = u64, Event: Copy> + Clone + PartialEq,
{
    assert!(!W::TABLE.direct.needs_interpreter);
    let (mut expected, mut seed) = (snapshot.clone(), 1_u32);
    let mut is_accepted = vec![false; events.len()];
    for _ in 0..20_000 {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let index = (seed >> 16) as usize % events.len();
        let results = [
            snapshot.step(events[index]),
            expected.step_in_interpreter(events[index]),
        ];
        let [result, expected_result] =
            results.map(|result| result.map_err(|refused| refused.reason().clone()));
        assert_eq!((&result, &snapshot), (&expected_result, &expected));
        is_accepted[index] |= result.is_ok();
    }
    assert_eq!(is_accepted, vec![true; events.len()]);
}
