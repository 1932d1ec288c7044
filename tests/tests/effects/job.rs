//! A workflow with one effect of each kind, all of which run a test's closure.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use staterail::engine::{AttemptEnd, AttemptView, Builder, Happened, Queue};
use staterail::{AttemptError, EffectResult, Engine, Failure, Io, States, any_visit, workflow};
use staterail_tests::store::{Paused, paused};

pub use self::job::*;

type EffectFuture = Pin<Box<dyn Future<Output = EffectResult<u64>> + Send>>;

#[derive(Clone)]
pub struct Script(Arc<dyn Fn(Io<Script>) -> EffectFuture + Send + Sync>);

impl Script {
    pub fn new<F: Future<Output = EffectResult<u64>> + Send + 'static>(
        effect: impl Fn(Io<Script>) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |io| Box::pin(effect(io))))
    }
}

#[derive(States, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    #[state(initial)]
    Idle,
    Importing,
    Charging,
    Fetching,
    Reserving,
    Releasing,
    #[state(done)]
    Done {
        count: u64,
    },
    #[state(done)]
    Aborted,
    #[state(failed)]
    Failed {
        message: String,
    },
}

fn fail(failure: Failure<AttemptError>) -> Failed {
    Failed {
        message: failure.to_string(),
    }
}

#[workflow(name = "job", services = Script)]
#[rustfmt::skip]
impl Job {
    #[on] fn start_import(_: Idle) -> Importing { Importing }
    #[effect(retry(attempts = 2, backoff = "1s"), heartbeat_timeout = "30s")]
    async fn import(_: &Importing, io: Io<Script>) -> EffectResult<u64> { io.0(io.clone()).await }
    #[on(import.ok)] fn finish_import(_: Importing, count: u64) -> Done { Done { count } }
    #[on(import.err)] fn fail_import(_: Importing, failure: Failure<AttemptError>) -> Failed { fail(failure) }
    #[on(abort)] fn abort_import(_: Importing) -> Aborted { Aborted }
    #[after("2h")] fn expire_import(_: Importing) -> Aborted { Aborted }

    #[on] fn start_charge(_: Idle) -> Charging { Charging }
    #[effect]
    async fn charge(_: &Charging, io: Io<Script>) -> EffectResult<u64> { io.0(io.clone()).await }
    #[on(charge.ok)] fn finish_charge(_: Charging, count: u64) -> Done { Done { count } }
    #[on(charge.err)] fn fail_charge(_: Charging, failure: Failure<AttemptError>) -> Failed { fail(failure) }
    #[on(abort)] fn abort_charge(_: Charging) -> Aborted { Aborted }

    #[on] fn start_fetch(_: Idle) -> Fetching { Fetching }
    #[effect(harmless, queue = "fetch")]
    async fn fetch(_: &Fetching, io: Io<Script>) -> EffectResult<u64> { io.0(io.clone()).await }
    #[on(fetch.ok)] fn finish_fetch(_: Fetching, count: u64) -> Done { Done { count } }
    #[on(fetch.err)] fn fail_fetch(_: Fetching, failure: Failure<AttemptError>) -> Failed { fail(failure) }
    #[on(abort)] fn abort_fetch(_: Fetching) -> Aborted { Aborted }

    #[on] fn start_reservation(_: Idle) -> Reserving { Reserving }
    #[effect(retry(attempts = 2), undo = Releasing)]
    async fn reserve(_: &Reserving, io: Io<Script>) -> EffectResult<u64> { io.0(io.clone()).await }
    #[on(reserve.ok)] fn finish_reservation(_: Reserving, _count: u64) -> Releasing { Releasing }
    #[on(reserve.err)] fn fail_reservation(_: Reserving, failure: Failure<AttemptError>) -> Failed { fail(failure) }
    #[on(abort)] fn abort_reservation(_: Reserving) -> Aborted { Aborted }
    #[on] fn release(_: Releasing) -> Aborted { Aborted }
}

pub const RUN_ID: &str = "job-1";

/// A worker on a store whose clock is tokio's, with one run of [`Job`].
pub struct JobFixture {
    pub engine: Engine,
    pub store: Paused,
    script: Script,
}

impl JobFixture {
    pub async fn start(event: JobEvent, script: Script) -> Self {
        Self::start_with(event, script, |builder| builder).await
    }

    pub async fn start_with(
        event: JobEvent,
        script: Script,
        configure: impl FnOnce(Builder) -> Builder,
    ) -> Self {
        let store = paused();
        let builder = configure(create_builder(&store, &script));
        let engine = Box::pin(builder.open()).await.unwrap();
        engine.start::<Job>(RUN_ID, (), Idle).await.unwrap();
        engine.send(any_visit(RUN_ID), event).await.unwrap();
        Self {
            engine,
            store,
            script,
        }
    }

    /// Drops the worker, as a kill would, and opens another.
    pub async fn restart(self) -> Self {
        let Self {
            engine,
            store,
            script,
        } = self;
        drop(engine);
        sleep_ms(1).await;
        let engine = Box::pin(create_builder(&store, &script).open())
            .await
            .unwrap();
        Self {
            engine,
            store,
            script,
        }
    }

    pub async fn wait_until_finished(&self) -> Job {
        self.engine
            .finished::<Job>(RUN_ID)
            .await
            .unwrap()
            .state()
            .clone()
    }

    pub async fn describe_attempt(&self) -> AttemptView {
        self.engine.show(RUN_ID).await.unwrap().effects[0].attempts[0].clone()
    }

    /// How each attempt in the history ended, except a success that a step took.
    pub async fn list_attempt_ends(&self) -> Vec<AttemptEnd> {
        let entries = self.engine.history(RUN_ID, 0, 100).await.unwrap();
        let ends = entries.into_iter().filter_map(|entry| match entry.what {
            Happened::Attempt { end, .. } => Some(end),
            _ => None,
        });
        ends.collect()
    }
}

pub fn create_builder(store: &Paused, script: &Script) -> Builder {
    let builder = Engine::builder(store.connect()).register::<Job>(script.clone());
    builder
        .queue(Queue::new("fetch"))
        .poll_interval(Duration::from_secs(600))
        .lease(Duration::from_secs(3600))
}

pub async fn sleep_ms(duration_ms: u64) {
    tokio::time::sleep(Duration::from_millis(duration_ms)).await;
}
