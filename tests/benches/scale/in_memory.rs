//! A subchart's fallible action with an output, and `run_effect`, through each interface.

use std::hint::black_box;
use std::time::{Duration, Instant};

use staterail::{Engine, Snapshot, States, workflow};
use staterail_tests::bench::open_engine;

use self::billing::{Account, AccountEvent, AccountMachine};
use self::metering::Counting;
use crate::time_call;

mod metering {
    use serde::{Deserialize, Serialize};
    use staterail::{Output, States, subchart};

    #[derive(States, Clone, Serialize, Deserialize)]
    #[states(subchart)]
    pub enum Meter {
        #[state(initial)]
        Counting { total: u64 },
    }
    pub use self::meter::Counting;

    #[subchart]
    impl Meter {
        #[on]
        fn add(state: &mut Counting, amount: u64) -> Result<Output<u64>, &'static str> {
            state.total = state.total.checked_add(amount).ok_or("overflow")?;
            Ok(Output(state.total))
        }
    }
}

mod billing {
    use serde::{Deserialize, Serialize};
    use staterail::{States, workflow};

    use super::metering::Meter;

    #[derive(States, Clone, Serialize, Deserialize)]
    pub enum Account {
        #[state(initial, nested)]
        Active(Meter),
    }

    #[workflow(name = "account", allow(shape))]
    impl Account {}
}

pub async fn send_to_handle(_: &str, event_count: u64) -> Duration {
    let (mut handle, mut total) = (AccountMachine::new(Counting { total: 0 }), 0);
    let started_at = Instant::now();
    for _ in 0..event_count {
        (handle, total) = black_box(handle).add(1).expect("the event is accepted");
    }
    assert_eq!(total, event_count);
    started_at.elapsed()
}

pub async fn send_to_snapshot(_: &str, event_count: u64) -> Duration {
    let snapshot = Snapshot::<Account>::start((), Counting { total: 0 });
    let mut snapshot = snapshot.expect("the machine starts");
    let started_at = Instant::now();
    for _ in 0..event_count {
        let step = black_box(&mut snapshot).step_with_output(AccountEvent::Add { amount: 1 });
        black_box(step.expect("the event is accepted"));
    }
    started_at.elapsed()
}

pub async fn send_to_run(url: &str, event_count: u64) -> Duration {
    let engine = open_engine(Engine::builder(url).register::<Account>(())).await;
    let (duration, total) = time_call(async {
        let start = engine.start::<Account>("account", (), Counting { total: 0 });
        let (mut run, mut total) = (start.await?, 0);
        for _ in 0..event_count {
            (run, total) = run.add(1).await?;
        }
        Ok(total)
    })
    .await;
    assert_eq!(total, event_count);
    duration
}

#[derive(States)]
enum Poller {
    #[state(initial)]
    Polling,
}

/// The context is the number of effects that have run.
#[workflow(context = u64, allow(shape, loops))]
impl Poller {
    #[effect(harmless)]
    async fn poll(_: &poller::Polling) {}
    #[on(poll.ok)]
    fn repeat(_: poller::Polling, effect_count: &mut u64) -> poller::Polling {
        *effect_count += 1;
        poller::Polling
    }
    #[on(poll.err)]
    fn retry(_: poller::Polling) -> poller::Polling {
        poller::Polling
    }
}

pub async fn run_handle_effects(_: &str, effect_count: u64) -> Duration {
    let (mut handle, started_at) = (PollerMachine::new(0, poller::Polling), Instant::now());
    for _ in 0..effect_count {
        let next = black_box(handle).run_effect(&()).await;
        handle = next.expect("an edge takes the outcome");
    }
    assert_eq!(*handle.context(), effect_count);
    started_at.elapsed()
}

pub async fn run_snapshot_effects(_: &str, effect_count: u64) -> Duration {
    let mut snapshot = Snapshot::<Poller>::start(0, poller::Polling).expect("the machine starts");
    let started_at = Instant::now();
    for _ in 0..effect_count {
        let step = black_box(&mut snapshot).run_effect(&()).await;
        step.expect("an edge takes the outcome");
    }
    assert_eq!(*snapshot.context(), effect_count);
    started_at.elapsed()
}
