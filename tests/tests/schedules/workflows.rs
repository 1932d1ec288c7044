//! The workflows that the tests share.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::{Child, Error, Io, States, Timestamp, workflow};

type CallFuture = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;
type Call = Arc<dyn Fn(Io<Script>) -> CallFuture + Send + Sync>;

/// What the effects do, and what they have done.
#[derive(Clone, Default)]
pub struct Script {
    call: Arc<Mutex<Option<Call>>>,
    attempted_run_ids: Arc<Mutex<Vec<String>>>,
}

impl Script {
    /// Sets the body of `Caller`'s effect.
    pub fn set_call<F>(&self, call: impl Fn(Io<Script>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        *self.call.lock().unwrap() = Some(Arc::new(move |io| Box::pin(call(io))));
    }

    pub fn list_attempts(&self) -> Vec<String> {
        self.attempted_run_ids.lock().unwrap().clone()
    }

    fn record_attempt(&self, run_id: &str) {
        self.attempted_run_ids.lock().unwrap().push(run_id.into());
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Job {
    #[state(initial)]
    Working,
    Open,
    #[state(done)]
    Closed,
    #[state(failed)]
    Expired,
}

#[workflow(name = "job", context = Timestamp, services = Script)]
impl Job {
    #[effect]
    async fn work(_: &job::Working, io: Io<Script>) {
        io.record_attempt(io.run_id());
    }

    #[on(work.ok)]
    fn open(_: job::Working) -> job::Open {
        job::Open
    }

    #[on(work.err)]
    fn fail(_: job::Working) -> job::Expired {
        job::Expired
    }

    #[after("10m")]
    fn expire(_: job::Working) -> job::Expired {
        job::Expired
    }

    #[on]
    fn cancel(_: job::Working) -> job::Closed {
        job::Closed
    }

    #[on]
    fn restart(_: job::Working) -> job::Working {
        job::Working
    }

    #[on]
    fn close(_: job::Open) -> job::Closed {
        job::Closed
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Caller {
    #[state(initial)]
    Calling,
    Returned,
    Failed {
        message: String,
    },
    #[state(done)]
    Interrupted,
}

#[workflow(name = "caller", services = Script)]
impl Caller {
    #[effect(retry(attempts = 2))]
    async fn call(_: &caller::Calling, io: Io<Script>) -> Result<(), String> {
        let call = io.call.lock().unwrap().clone().unwrap();
        call(io).await.map_err(|error| error.to_string())
    }

    #[on(call.ok)]
    fn succeed(_: caller::Calling) -> caller::Returned {
        caller::Returned
    }

    #[on(call.err)]
    fn fail(_: caller::Calling, failure: staterail::Failure<String>) -> caller::Failed {
        let message = failure.to_string();
        caller::Failed { message }
    }

    #[on(interrupt)]
    fn interrupt_call(_: caller::Calling) -> caller::Interrupted {
        caller::Interrupted
    }

    #[on(interrupt)]
    fn interrupt_returned(_: caller::Returned) -> caller::Interrupted {
        caller::Interrupted
    }

    #[on]
    fn repeat(_: caller::Failed) -> caller::Calling {
        caller::Calling
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Counter {
    #[state(initial)]
    Counting,
    Locked {
        total: u32,
    },
    #[state(done)]
    Stopped,
}

#[workflow(name = "counter", context = u32)]
impl Counter {
    #[guard]
    fn is_positive(amount: &u32) -> bool {
        *amount > 0
    }

    #[on(guard = is_positive)]
    fn add(_: &mut counter::Counting, total: &mut u32, amount: u32) {
        *total += amount;
    }

    #[on]
    fn reset(_: counter::Counting, total: &mut u32) -> counter::Counting {
        *total = 0;
        counter::Counting
    }

    #[on]
    fn lock(_: counter::Counting, total: &u32) -> counter::Locked {
        counter::Locked { total: *total }
    }

    #[on]
    fn unlock(_: counter::Locked) -> counter::Counting {
        counter::Counting
    }

    #[on]
    fn stop(_: counter::Counting) -> counter::Stopped {
        counter::Stopped
    }
}

/// A cycle through a computed timer and an effect, with no bound. The context is its interval.
#[derive(States, Clone, Serialize, Deserialize)]
pub enum Ticker {
    #[state(initial)]
    Sleeping {
        until: Timestamp,
    },
    Ticking {
        due_at: Timestamp,
    },
}

#[workflow(name = "ticker", context = Duration, services = Script)]
impl Ticker {
    fn get_deadline(state: &ticker::Sleeping) -> Timestamp {
        state.until
    }

    #[after(get_deadline)]
    fn wake(state: ticker::Sleeping) -> ticker::Ticking {
        ticker::Ticking {
            due_at: state.until,
        }
    }

    #[effect]
    async fn tick(_: &ticker::Ticking, io: Io<Script>) {
        io.record_attempt(io.run_id());
    }

    #[on(tick.ok)]
    fn sleep(state: ticker::Ticking, interval: &Duration) -> ticker::Sleeping {
        ticker::Sleeping {
            until: state.due_at + *interval,
        }
    }

    #[on(tick.err)]
    fn sleep_after_failure(state: ticker::Ticking, interval: &Duration) -> ticker::Sleeping {
        ticker::Sleeping {
            until: state.due_at + *interval,
        }
    }
}

#[derive(States, Clone, Serialize, Deserialize)]
pub enum Parent {
    #[state(initial)]
    Delegating,
    #[state(done)]
    Finished,
}

#[workflow(name = "parent")]
impl Parent {
    #[child]
    fn delegate(_: &parent::Delegating) -> Child<Job> {
        Child::new(Timestamp::EPOCH, job::Working)
    }

    #[on(delegate.ok)]
    fn finish(_: parent::Delegating) -> parent::Finished {
        parent::Finished
    }

    #[on(delegate.err)]
    fn finish_after_failure(_: parent::Delegating) -> parent::Finished {
        parent::Finished
    }
}
