//! Scripted replies that replace an effect's code.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use super::clock::{Clock, MAX_ELAPSED};
use crate::data;
use crate::engine::Error;
use crate::engine::definition::effect::{AttemptFuture, AttemptResult};
use crate::engine::definition::input::Payload;
use crate::engine::definition::snapshot::get_version;
use crate::engine::runtime::attempt::{Attempt, TERMINATION_GRACE};
use crate::engine::time::{duration_to_millis, millis_to_timestamp};
use crate::lock::lock;
use crate::machine::io::Host;
use crate::machine::table::{EffectKind, EffectRow};
use crate::machine::{Advice, Data, Doubt, Outcome, Stored, Timestamp};
use crate::store::Version;

/// One attempt of an effect, stubbed or not.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The run's ID.
    pub run: String,
    /// The item's index, in a fan-out.
    pub item: Option<u32>,
    /// Which attempt it is, from 1.
    pub attempt: u32,
    /// Its idempotency key.
    pub key: String,
    /// The keys of what it compensates for.
    pub undoes: Vec<String>,
    /// When it started.
    pub at: Timestamp,
    /// The progress of the last heartbeat of an earlier attempt.
    pub last_heartbeat: Option<Value>,
}

/// A mock of one effect. Each attempt takes the next reply, and the last is repeated.
///
/// An error goes through the effect's own `retry`, as a real one would. Replies are counted
/// separately for each run and item.
///
/// ```
/// use std::time::Duration;
/// use staterail::testing::Stub;
///
/// // Pass `kit.stub(OrderOutcome::Charge)`.
/// fn fail_once_then_succeed(stub: Stub<u32, String>) {
///     stub.err("busy".into()).after(Duration::from_secs(5)).ok(7);
/// }
/// ```
#[doc(alias = "Mock")]
pub struct Stub<T, E> {
    replies_by_item: Arc<Mutex<RepliesByItem>>,
    row: &'static EffectRow,
    item: Option<u32>,
    /// For the next reply.
    options: ReplyOptions,
    result: PhantomData<fn(T, E)>,
}

// Only the heartbeat's closure prevents the automatic impls, and it only reads its value.
impl<T, E> UnwindSafe for Stub<T, E> {}
impl<T, E> RefUnwindSafe for Stub<T, E> {}

/// The key `None` has the default, for items with no replies of their own.
type RepliesByItem = BTreeMap<Option<u32>, ReplySequence>;

#[derive(Default)]
struct ReplySequence {
    replies: Vec<(ReplyOptions, Reply)>,
    reply_counts: BTreeMap<(String, Option<u32>), usize>,
}

/// What an attempt does before its reply.
#[derive(Clone, Default)]
struct ReplyOptions {
    record_heartbeat: Option<Arc<HeartbeatSource>>,
    delay: Duration,
}

type HeartbeatSource = dyn Fn(&Attempt) -> Result<(), Error> + Send + Sync;

#[derive(Clone)]
enum Reply {
    /// Makes a `Result` of the effect's types.
    Typed(Arc<ResultFactory>),
    Untyped(AttemptResult),
    /// None, until a timeout.
    Hang,
    /// None, until it is cancelled or its `timeout` ends it.
    UntilCancelled,
}

type ResultFactory = dyn Fn(&Call) -> Box<dyn Any> + Send + Sync;

impl<T: Data, E: Data> Stub<T, E> {
    /// Succeeds with this value.
    pub fn ok(self, value: T) -> Self
    where
        T: Clone,
    {
        self.with(move |_| Ok(value.clone()))
    }

    /// Returns this error.
    pub fn err(self, error: E) -> Self
    where
        E: Clone,
    {
        self.with(move |_| Err(error.clone()))
    }

    /// Returns the result of calling `reply` with the attempt.
    pub fn with(self, reply: impl Fn(&Call) -> Result<T, E> + Send + Sync + 'static) -> Self {
        self.push_reply(Reply::Typed(Arc::new(move |call| Box::new(reply(call)))))
    }

    /// Sends no reply and no heartbeat, so the attempt times out. A child run never ends.
    pub fn hang(self) -> Self {
        self.after(MAX_ELAPSED).push_reply(Reply::Hang)
    }

    /// Runs until it is [cancelled](crate::Io::check_cancelled), and then stops.
    pub fn until_cancelled(self) -> Self {
        self.after(MAX_ELAPSED).push_reply(Reply::UntilCancelled)
    }

    /// Makes the next attempt begin with a [heartbeat](crate::Io::heartbeat) of `progress`.
    #[must_use = "it applies to the reply that follows"]
    pub fn heartbeat(mut self, progress: impl Data) -> Self {
        let record = move |attempt: &Attempt| attempt.record_heartbeat(&progress);
        self.options.record_heartbeat = Some(Arc::new(record));
        self
    }

    /// Crashes, as by a panic.
    pub fn crash(self) -> Self {
        self.push_reply(Reply::Untyped(AttemptResult::Crashed))
    }

    /// Reports an unknown outcome, as with [`Advice::Unknown`].
    ///
    /// # Panics
    /// If it is `harmless` or a child run.
    #[track_caller]
    #[doc(alias = "unknown")]
    pub fn doubt(self) -> Self {
        let EffectRow { name, kind, .. } = self.row;
        assert!(
            *kind == EffectKind::SideEffecting,
            "`{name}` has no side effects, so it is never in doubt"
        );
        let payload = Payload::from_untyped_outcome(&Outcome::Unknown(Doubt::Reported));
        self.push_reply(Reply::Untyped(AttemptResult::Uncertain(
            payload,
            Advice::Unknown,
        )))
    }

    /// Makes the next reply take this long on the kit's clock. No `heartbeat_timeout` applies.
    #[must_use = "it applies to the reply that follows"]
    pub fn after(mut self, delay: Duration) -> Self {
        self.options.delay = delay;
        self
    }

    /// Gives the replies that follow to this item of a fan-out, in place of those before.
    #[must_use = "it applies to the replies that follow"]
    pub fn item(mut self, index: u32) -> Self {
        self.item = Some(index);
        self
    }

    fn push_reply(mut self, reply: Reply) -> Self {
        let reply = (std::mem::take(&mut self.options), reply);
        (lock(&self.replies_by_item)
            .entry(self.item)
            .or_default()
            .replies)
            .push(reply);
        self
    }
}

impl<T, E> fmt::Debug for Stub<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stub({})", self.row.name)
    }
}

/// The effect that a variant of the outcome enum stands for.
pub(super) fn find_effect_id<W: Stored, T, E>(variant: fn(Outcome<T, E>) -> W::Outcome) -> usize {
    W::outcome_id(&variant(Outcome::Unknown(Doubt::Crashed))).0
}

/// The stubs and the calls of all effects.
#[derive(Default)]
pub(super) struct StubRegistry(Mutex<BTreeMap<(Version, &'static str), EffectRecord>>);

#[derive(Default)]
struct EffectRecord {
    replies_by_item: Arc<Mutex<RepliesByItem>>,
    calls: Vec<Call>,
}

impl StubRegistry {
    /// Replaces the effect's stub with an empty one.
    pub fn replace<W: Stored, T, E>(&self, row: &'static EffectRow) -> Stub<T, E> {
        let replies_by_item = Arc::<Mutex<RepliesByItem>>::default();
        let mut effects = lock(&self.0);
        effects
            .entry((get_version(W::TABLE), row.name))
            .or_default()
            .replies_by_item = replies_by_item.clone();
        Stub {
            replies_by_item,
            row,
            item: None,
            options: ReplyOptions::default(),
            result: PhantomData,
        }
    }

    pub fn contains(&self, version: &Version, effect: &'static str) -> bool {
        let effects = lock(&self.0);
        let effect = effects.get(&(version.clone(), effect));
        effect.is_some_and(|effect| !lock(&effect.replies_by_item).is_empty())
    }

    pub fn list_calls(&self, version: Version, effect: &'static str) -> Vec<Call> {
        let effects = lock(&self.0);
        let effect = effects.get(&(version, effect));
        effect
            .map(|effect| effect.calls.clone())
            .unwrap_or_default()
    }

    /// Records an attempt, and returns its reply if it is stubbed.
    pub fn start_attempt(
        &self,
        attempt: &Arc<Attempt>,
        clock: &Arc<Clock>,
    ) -> Option<AttemptFuture> {
        let (row, now) = (attempt.row, clock.now());
        let call = Call {
            run: attempt.run_id().into(),
            item: attempt.item_index(),
            attempt: attempt.id.attempt_number,
            key: attempt.key().into(),
            undoes: attempt.undoes(),
            at: millis_to_timestamp(now),
            last_heartbeat: (attempt.heartbeats.get_last())
                .and_then(|heartbeat| data::to_json(&heartbeat.progress).ok()),
        };
        let (options, reply) = {
            let mut effects = lock(&self.0);
            let effect = effects
                .entry((attempt.definition.version.clone(), row.name))
                .or_default();
            effect.calls.push(call.clone());
            take_next_reply(&mut lock(&effect.replies_by_item), &call)?
        };
        let settings = attempt.settings();
        let timeout = match (&reply, settings.heartbeat_timeout) {
            _ if row.kind == EffectKind::Child => Duration::MAX,
            (Reply::Hang, Some(heartbeat_timeout)) => heartbeat_timeout.min(settings.timeout),
            _ => settings.timeout,
        };
        let (attempt, clock) = (attempt.clone(), clock.clone());
        Some(Box::pin(async move {
            if let Some(Err(error)) = options.record_heartbeat.map(|record| record(&attempt)) {
                return AttemptResult::Unstorable(error.to_string());
            }
            let termination = async {
                attempt.wait_until_terminated().await;
                clock
                    .sleep_until(clock.now() + duration_to_millis(TERMINATION_GRACE))
                    .await;
            };
            tokio::select! {
                biased;
                () = clock.sleep_until(now + duration_to_millis(options.delay.min(timeout))) => {}
                cancelled = attempt.cancellation.wait_until_cancelled(), if matches!(reply, Reply::UntilCancelled) => {
                    return AttemptResult::Stopped(cancelled.reason);
                }
                () = termination => return AttemptResult::Terminated,
            }
            match reply {
                _ if options.delay > timeout => AttemptResult::TimedOut,
                Reply::Hang | Reply::UntilCancelled => AttemptResult::TimedOut,
                Reply::Untyped(result) => result,
                Reply::Typed(build_result) => {
                    let effect = &attempt.definition.effects[attempt.effect];
                    effect.code.encode_result(build_result(&call), &*attempt)
                }
            }
        }))
    }
}

fn take_next_reply(
    replies_by_item: &mut RepliesByItem,
    call: &Call,
) -> Option<(ReplyOptions, Reply)> {
    let item = call
        .item
        .filter(|_| replies_by_item.contains_key(&call.item));
    let ReplySequence {
        replies,
        reply_counts,
    } = replies_by_item.get_mut(&item)?;
    let reply_count = reply_counts
        .entry((call.run.clone(), call.item))
        .or_default();
    *reply_count += 1;
    replies.get(*reply_count - 1).or(replies.last()).cloned()
}
