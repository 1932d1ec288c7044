//! A step of a nested or parallel chart does not allocate.

use staterail::{DeepHistory, Snapshot, States, Timestamp, workflow};

#[derive(States, Clone)]
enum Player {
    #[state(initial, nested)]
    On(Mode),
    Off,
}

#[derive(States, Clone)]
enum Mode {
    #[state(initial)]
    Stopped,
    #[state(parallel)]
    Playing(Audio, Video),
    Settling(u8),
}

#[derive(States, Clone)]
enum Audio {
    #[state(initial)]
    Loud(u8),
    #[state(done)]
    Muted,
}

#[derive(States, Clone)]
enum Video {
    #[state(initial)]
    Bright,
    #[state(done)]
    Dark,
}
use {audio::*, mode::*, player::*, video::*};

#[workflow(context = u32, derive(Copy), allow(loops))]
impl Player {
    #[on]
    fn play(_: Stopped) -> (Loud, Bright) {
        (Loud(1), Bright)
    }
    #[guard]
    fn is_below_limit(state: &Loud) -> bool {
        state.0 < 2
    }
    #[on(guard = is_below_limit)]
    fn raise(state: Loud) -> Loud {
        Loud(state.0 + 1)
    }
    #[on(fade, max = 5)]
    fn mute(_: Loud) -> Muted {
        Muted
    }
    #[on(fade)]
    fn dim(_: Bright) -> Dark {
        Dark
    }
    #[on(done)]
    fn finish(_: Playing) -> Settling {
        Settling(3)
    }
    #[guard]
    fn is_settled(state: &Settling) -> bool {
        state.0 == 0
    }
    #[auto(guard = is_settled)]
    fn stop(_: Settling) -> Stopped {
        Stopped
    }
    #[auto]
    fn count_down(state: Settling) -> Settling {
        Settling(state.0 - 1)
    }
    #[enter]
    fn count_entry(_: &Loud, entry_count: &mut u32) {
        *entry_count += 1;
    }
    #[on]
    fn switch_off(_: On) -> Off {
        Off
    }
    #[after("1s")]
    fn wake(_: Off) -> DeepHistory<On> {
        DeepHistory::new()
    }
}

#[test]
fn snapshot_steps_without_allocating() {
    use PlayerEvent::{Fade, Play, Raise, SwitchOff};
    let mut snapshot = Snapshot::<Player>::start(0, Stopped).unwrap();
    let mut is_accepted = [false; 6];
    let allocations = allocation_counter::measure(|| {
        for (index, event) in [Play, Raise, Raise, Play, SwitchOff]
            .into_iter()
            .enumerate()
        {
            is_accepted[index] = snapshot.step(event).is_ok();
        }
        snapshot
            .advance(Timestamp::EPOCH + std::time::Duration::from_secs(1))
            .unwrap();
        is_accepted[5] = snapshot.step(Fade).is_ok();
    });
    assert_eq!(is_accepted, [true, true, false, false, true, true]);
    assert_eq!(
        (snapshot.states(), *snapshot.context()),
        (vec!["On.Stopped"], 3)
    );
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn typed_handle_steps_without_allocating() {
    let stopped = PlayerMachine::new(0, Stopped);
    let mut volume = 0;
    let allocations = allocation_counter::measure(|| {
        let PlayerAudioView::Loud(loud) = stopped.play().region::<Audio>() else {
            return;
        };
        volume = loud
            .raise()
            .unwrap()
            .raise()
            .unwrap_err()
            .handle
            .into_state()
            .0;
    });
    assert_eq!((volume, allocations.count_total), (2, 0));
}
