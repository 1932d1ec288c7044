//! Mock services, and what the tests share to look at runs.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{Happened, Held, Park, Receipt};
use staterail::{Advice, Answer, Engine, Io, Retryable};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MockError {
    Busy,
    Wait(u64),
    Denied,
    Unsure,
}

impl Retryable for MockError {
    fn advice(&self) -> Advice {
        match self {
            Self::Busy => Advice::Retry,
            Self::Wait(seconds) => Advice::RetryAfter(Duration::from_secs(*seconds)),
            Self::Denied => Advice::GiveUp,
            Self::Unsure => Advice::Unknown,
        }
    }
}

impl fmt::Display for MockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

/// What one call does. With no script, it succeeds.
#[derive(Clone)]
pub enum MockBehavior {
    Succeed,
    Fail(MockError),
    Take(Duration),
    /// Waits for [`MockServices::release`], and then does this.
    Wait(Box<MockBehavior>),
    Hang,
    Panic,
}

pub fn succeed_on_release() -> MockBehavior {
    MockBehavior::Wait(Box::new(MockBehavior::Succeed))
}

#[derive(Clone, Debug)]
pub struct Call {
    pub effect: &'static str,
    pub run: String,
    pub key: String,
    pub undoes: Vec<String>,
    pub at: Instant,
}

#[derive(Default)]
struct Log {
    calls: Vec<Call>,
    running: usize,
    peak_concurrency: usize,
}

#[derive(Clone, Default)]
pub struct MockServices(Arc<Inner>);

#[derive(Default)]
struct Inner {
    scripts: Mutex<BTreeMap<&'static str, VecDeque<MockBehavior>>>,
    gates: Mutex<BTreeMap<&'static str, Arc<Semaphore>>>,
    log: watch::Sender<Log>,
}

struct Running<'a>(&'a MockServices);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.0.log.send_modify(|log| log.running -= 1);
    }
}

impl MockServices {
    pub fn script(&self, effect: &'static str, calls: impl IntoIterator<Item = MockBehavior>) {
        self.0
            .scripts
            .lock()
            .unwrap()
            .entry(effect)
            .or_default()
            .extend(calls);
    }

    fn gate(&self, effect: &'static str) -> Arc<Semaphore> {
        let mut gates = self.0.gates.lock().unwrap();
        gates
            .entry(effect)
            .or_insert_with(|| Arc::new(Semaphore::new(0)))
            .clone()
    }

    pub fn release(&self, effect: &'static str) {
        self.gate(effect).add_permits(1);
    }

    /// Succeeds with the number of its attempt.
    pub async fn call(io: &Io<Self>, effect: &'static str) -> Result<u32, MockError> {
        let (run, key, undoes) = (io.run_id().into(), io.key().into(), io.undoes());
        io.0.log.send_modify(|log| {
            log.calls.push(Call {
                effect,
                run,
                key,
                undoes,
                at: Instant::now(),
            });
            log.running += 1;
            log.peak_concurrency = log.peak_concurrency.max(log.running);
        });
        let _running = Running(io);
        let next =
            io.0.scripts
                .lock()
                .unwrap()
                .get_mut(effect)
                .and_then(VecDeque::pop_front);
        let mut behavior = next.unwrap_or(MockBehavior::Succeed);
        loop {
            behavior = match behavior {
                MockBehavior::Succeed => return Ok(io.attempt()),
                MockBehavior::Fail(error) => return Err(error),
                MockBehavior::Take(time) => {
                    tokio::time::sleep(time).await;
                    MockBehavior::Succeed
                }
                MockBehavior::Wait(then) => {
                    io.gate(effect).acquire().await.unwrap().forget();
                    *then
                }
                MockBehavior::Hang => std::future::pending().await,
                MockBehavior::Panic => panic!("scripted"),
            }
        }
    }

    pub fn calls(&self, effect: &str) -> Vec<Call> {
        self.0
            .log
            .borrow()
            .calls
            .iter()
            .filter(|call| call.effect == effect)
            .cloned()
            .collect()
    }

    pub fn order(&self) -> Vec<&'static str> {
        self.0
            .log
            .borrow()
            .calls
            .iter()
            .map(|call| call.effect)
            .collect()
    }

    pub fn peak_concurrency(&self) -> usize {
        self.0.log.borrow().peak_concurrency
    }

    pub async fn wait_for_calls(&self, effect: &str, times: usize) {
        let has = |log: &Log| {
            log.calls
                .iter()
                .filter(|call| call.effect == effect)
                .count()
                >= times
        };
        with_timeout(self.0.log.subscribe().wait_for(has))
            .await
            .unwrap();
    }

    pub async fn wait_until_idle(&self) {
        with_timeout(self.0.log.subscribe().wait_for(|log| log.running == 0))
            .await
            .unwrap();
    }
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Turns a wait that would never end into a failure.
pub async fn with_timeout<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(secs(300), future)
        .await
        .expect("it never happened")
}

pub fn expect_applied(answer: Answer<Receipt, Held>) -> Receipt {
    match answer {
        Answer::Applied(receipt) => receipt,
        Answer::Held(held) => panic!("{held:?} was held"),
    }
}

pub fn expect_held(answer: Answer<Receipt, Held>) -> Held {
    match answer {
        Answer::Held(held) => held,
        Answer::Applied(receipt) => panic!("{receipt:?} was applied"),
    }
}

pub async fn load_history(engine: &Engine, run: &str) -> Vec<Happened> {
    let history = engine.history(run, 0, u32::MAX).await.unwrap();
    assert!(
        history
            .iter()
            .map(|entry| entry.seq)
            .eq(0..history.len() as u64),
        "a gap in the history"
    );
    history.into_iter().map(|entry| entry.what).collect()
}

/// The edges that a run has taken. Its history must also replay.
pub async fn load_taken_edges(engine: &Engine, run: &str) -> Vec<String> {
    let replay = engine.replay(run).await.unwrap();
    assert!(replay.agrees(), "{replay}");
    let edges = load_history(engine, run)
        .await
        .into_iter()
        .flat_map(|what| match what {
            Happened::Step { edges, .. } => edges,
            _ => Vec::new(),
        });
    edges.map(String::from).collect()
}

/// Waits until a run's history has an entry that `pick` takes.
pub async fn wait_for_entry<T>(
    engine: &Engine,
    run: &str,
    pick: impl Fn(Happened) -> Option<T>,
) -> T {
    let mut updates = engine.subscribe(run, 0).unwrap();
    loop {
        let update = with_timeout(updates.next())
            .await
            .unwrap()
            .expect("the run ended first");
        if let staterail::engine::Update::Entry(entry) = update
            && let Some(found) = pick(entry.what)
        {
            return found;
        }
    }
}

pub async fn wait_until_parked(engine: &Engine, run: &str) -> Park {
    wait_for_entry(engine, run, |what| {
        if let Happened::Parked { why } = what {
            Some(why)
        } else {
            None
        }
    })
    .await
}

/// Runs a future on a runtime of its own, with the clock paused.
pub fn run_with_paused_clock<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(future)
}
