//! Nested and parallel charts, each with the cycle of events that is legal in it.

pub mod nested {
    use staterail::{Snapshot, States, workflow};

    #[derive(States)]
    pub enum Player {
        #[state(initial, nested)]
        On(Mode),
        Off,
    }

    #[derive(States)]
    pub enum Mode {
        #[state(initial)]
        Stopped,
        #[state(nested)]
        Active(Playback),
    }

    #[derive(States)]
    pub enum Playback {
        #[state(initial)]
        Playing,
        Paused,
    }
    use {mode::*, playback::*, player::*};

    /// The context counts transitions, and entries and exits of `Active`.
    #[workflow(context = u64, derive(Copy))]
    impl Player {
        #[guard]
        fn is_below_limit(ctx: &u64) -> bool {
            *ctx < u64::MAX
        }
        #[on(guard = is_below_limit)]
        fn play(_: Stopped, ctx: &mut u64) -> Playing {
            *ctx += 1;
            Playing
        }
        #[on]
        fn pause(_: Playing, ctx: &mut u64) -> Paused {
            *ctx += 1;
            Paused
        }
        #[on]
        fn resume(_: Paused, ctx: &mut u64) -> Playing {
            *ctx += 1;
            Playing
        }
        #[on]
        fn stop(_: Active, ctx: &mut u64) -> Stopped {
            *ctx += 1;
            Stopped
        }
        #[on]
        fn switch_off(_: On, ctx: &mut u64) -> Off {
            *ctx += 1;
            Off
        }
        #[on]
        fn switch_on(_: Off, ctx: &mut u64) -> On {
            *ctx += 1;
            On
        }
        #[enter]
        fn count_entry(_: &Active, ctx: &mut u64) {
            *ctx += 1;
        }
        #[exit]
        fn count_exit(_: &Active, ctx: &mut u64) {
            *ctx += 1;
        }
    }

    pub fn start() -> Snapshot<Player> {
        PlayerMachine::new(0, Stopped).into_snapshot()
    }

    pub const CYCLE: &[PlayerEvent] = {
        use PlayerEvent::*;
        &[Play, Pause, Resume, Stop, Play, SwitchOff, SwitchOn]
    };
}

pub mod parallel {
    use staterail::{Snapshot, States, workflow};

    #[derive(States)]
    pub enum Keyboard {
        #[state(initial, parallel)]
        Plugged(Caps, Digits),
        Unplugged,
    }

    #[derive(States)]
    pub enum Caps {
        #[state(initial)]
        Lower,
        Upper,
    }

    #[derive(States)]
    pub enum Digits {
        #[state(initial)]
        Arrows,
        Numbers,
    }
    use {caps::*, digits::*, keyboard::*};

    /// The context counts transitions. `reset` moves both regions.
    #[workflow(context = u64, derive(Copy))]
    impl Keyboard {
        #[on]
        fn lock_caps(_: Lower, ctx: &mut u64) -> Upper {
            *ctx += 1;
            Upper
        }
        #[on(reset)]
        fn reset_caps(_: Upper, ctx: &mut u64) -> Lower {
            *ctx += 1;
            Lower
        }
        #[on]
        fn lock_digits(_: Arrows, ctx: &mut u64) -> Numbers {
            *ctx += 1;
            Numbers
        }
        #[on(reset)]
        fn reset_digits(_: Numbers, ctx: &mut u64) -> Arrows {
            *ctx += 1;
            Arrows
        }
        #[on]
        fn unplug(_: Plugged, ctx: &mut u64) -> Unplugged {
            *ctx += 1;
            Unplugged
        }
        #[on]
        fn plug(_: Unplugged, ctx: &mut u64) -> Plugged {
            *ctx += 1;
            Plugged
        }
    }

    pub fn start() -> Snapshot<Keyboard> {
        KeyboardMachine::new(0, Plugged).into_snapshot()
    }

    /// Transitions within the regions.
    pub const REGION_CYCLE: &[KeyboardEvent] = {
        use KeyboardEvent::*;
        &[LockCaps, LockDigits, Reset]
    };

    /// Two of its five transitions exit or enter the parallel state.
    pub const EXIT_CYCLE: &[KeyboardEvent] = {
        use KeyboardEvent::*;
        &[LockCaps, LockDigits, Reset, Unplug, Plug]
    };
}

pub mod job {
    use staterail::{History, Snapshot, States, workflow};

    #[derive(States)]
    pub enum Job {
        #[state(initial)]
        Idle,
        #[state(nested)]
        Running(Stage),
        Paused,
    }

    #[derive(States)]
    pub enum Stage {
        #[state(initial)]
        Fetching,
        Parsing,
        #[state(done)]
        Parsed,
    }
    use {job::*, stage::*};

    /// The context counts events. `finish` completes `Running`, and `resume` returns to its history.
    #[workflow(context = u64, derive(Copy))]
    impl Job {
        #[on]
        fn submit(_: Idle, ctx: &mut u64) -> Running {
            *ctx += 1;
            Running
        }
        #[on]
        fn parse(_: Fetching, ctx: &mut u64) -> Parsing {
            *ctx += 1;
            Parsing
        }
        #[on]
        fn finish(_: Parsing, ctx: &mut u64) -> Parsed {
            *ctx += 1;
            Parsed
        }
        #[on(done)]
        fn release(_: Running) -> Idle {
            Idle
        }
        #[on]
        fn pause(_: Running, ctx: &mut u64) -> Paused {
            *ctx += 1;
            Paused
        }
        #[on]
        fn resume(_: Paused, ctx: &mut u64) -> History<Running> {
            *ctx += 1;
            History::new()
        }
    }

    pub fn start() -> Snapshot<Job> {
        JobMachine::new(0, Idle).into_snapshot()
    }

    pub const CYCLE: &[JobEvent] = {
        use JobEvent::*;
        &[Submit, Parse, Pause, Resume, Finish]
    };
}

/// About a million events that repeat `cycle`. One in ten is a random one of them, and usually illegal.
pub fn generate_events<E: Copy>(cycle: &[E]) -> Vec<E> {
    let (mut random, mut index) = (fastrand::Rng::with_seed(1), 0);
    let generate = |_| {
        if random.u8(..10) == 0 {
            return cycle[random.usize(..cycle.len())];
        }
        index += 1;
        cycle[(index - 1) % cycle.len()]
    };
    (0..1_000_000).map(generate).collect()
}
