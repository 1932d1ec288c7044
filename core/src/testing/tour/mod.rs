//! Paths that take every transition.

mod path;
mod search;

use std::fmt;
use std::marker::PhantomData;

use serde_json::Value;

pub use self::path::Path;
use super::coverage::Coverage;
use super::stub::find_effect_id;
use crate::data::{self, DataError, Keyring, SecretKey};
use crate::engine::Error;
use crate::engine::definition::input::{EncodedInput, Payload};
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::format::history::EffectResults;
use crate::machine::table::{EffectId, EffectKind, EventId};
use crate::machine::{Data, Doubt, Failure, Outcome, StartState, Stored};

/// Encrypts the secrets in samples, which never leave a store in memory.
const SAMPLE_SECRET_KEY: [u8; 32] = [0; 32];

/// A path generator: finds paths that cover every transition of `W`, and runs them on the engine.
///
/// The graph says which inputs to try in each state. The real guards and actions say where they
/// lead, so they need samples of their payloads. Timers, events with no fields, effects that
/// succeed with `()`, failures with no error, and unknown outcomes need none.
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use staterail::testing::{Tour, block_on};
/// use staterail::{Either, States, workflow};
///
/// #[derive(States, Clone, Serialize, Deserialize)]
/// enum Claim {
///     #[state(initial)] Filed,
///     #[state(done)] Paid,
///     #[state(done)] Referred,
/// }
/// use claim::*;
///
/// #[workflow(name = "claim")]
/// impl Claim {
///     #[on]
///     fn assess(_: Filed, cents: u64) -> Either<Paid, Referred> {
///         if cents < 10_000 { Either::A(Paid) } else { Either::B(Referred) }
///     }
/// }
///
/// let tour = Tour::<Claim>::new((), Filed)
///     .event(ClaimEvent::Assess { cents: 250 })
///     .event(ClaimEvent::Assess { cents: 90_000 });
/// block_on(tour.walk())?.assert_complete();
/// # Ok::<(), staterail::Error>(())
/// ```
#[must_use]
#[doc(alias = "PathGenerator")]
pub struct Tour<W> {
    starts: Vec<EncodedInput>,
    samples: Vec<Input>,
    keys: Keyring,
    /// Why a sample could not be stored.
    error: Option<DataError>,
    workflow: PhantomData<fn() -> W>,
}

/// The trigger of one step.
#[derive(Clone)]
enum Input {
    Event(EventId, EncodedInput),
    /// With `ok`, `err` or `unknown`.
    Outcome(EffectId, &'static str, Result<Payload, Doubt>),
    /// Time passes until the next deadline.
    Wait,
}

impl<W: Stored> Tour<W> {
    /// A tour of runs that start with `context` in `state`.
    pub fn new(context: W::Context, state: impl StartState<W>) -> Self {
        let mut keys = Keyring::default();
        keys.set_current(SecretKey::from(SAMPLE_SECRET_KEY));
        let tour = Self {
            starts: Vec::new(),
            samples: Vec::new(),
            keys,
            error: None,
            workflow: PhantomData,
        };
        tour.start(context, state)
    }

    /// Adds another way to start.
    pub fn start(mut self, context: W::Context, state: impl StartState<W>) -> Self {
        match EncodedInput::for_start::<W>(context, state.into_start(), &self.keys) {
            Ok(start) => self.starts.push(start),
            Err(error) => self.error = Some(error),
        }
        self
    }

    /// Adds a sample of an event.
    pub fn event(self, event: W::Event) -> Self {
        let input = EncodedInput::new(&event, &self.keys);
        self.add_sample(input.map(|input| Input::Event(W::event_id(&event), input)))
    }

    /// Adds a sample of an effect's or a child run's success. A fan-out's is a list.
    pub fn ok<T: Data, E: Data>(self, effect: fn(Outcome<T, E>) -> W::Outcome, value: T) -> Self {
        self.add_outcome(effect, "ok", &Outcome::Ok(value))
    }

    /// Adds a sample of the error that it fails with, once its attempts are used up.
    pub fn err<T: Data, E: Data>(self, effect: fn(Outcome<T, E>) -> W::Outcome, error: E) -> Self {
        self.add_outcome(effect, "err", &Outcome::Err(Failure::Error(error)))
    }

    fn add_outcome<T: Data, E: Data>(
        self,
        effect: fn(Outcome<T, E>) -> W::Outcome,
        kind: &'static str,
        outcome: &Outcome<T, E>,
    ) -> Self {
        let (effect, encoded) = (
            find_effect_id::<W, T, E>(effect),
            data::encode_input(outcome, &self.keys),
        );
        self.add_sample(encoded.map(|encoded| Input::Outcome(effect, kind, Ok(encoded.into()))))
    }

    fn add_sample(mut self, sample: Result<Input, DataError>) -> Self {
        match sample {
            Ok(sample) => self.samples.push(sample),
            Err(error) => self.error = Some(error),
        }
        self
    }

    /// Paths that take every transition that the samples were found to lead to. The search ends
    /// when none is left, or after 20,000 snapshots.
    ///
    /// # Errors
    /// If a sample or a snapshot cannot be stored, or a guard or an action panics. The message
    /// has the path that led there.
    pub fn paths(&self) -> Result<Vec<Path<W>>, Error> {
        if let Some(error) = &self.error {
            return Err(error.clone().into());
        }
        let definition = WorkflowDefinition::new::<W>();
        let inputs: Vec<_> = (self.samples.iter().cloned())
            .chain(self.list_builtin_samples(&definition))
            .collect();
        let routes = search::find_routes(&definition, &self.starts, &inputs)?;
        Ok(routes.into_iter().map(Path::new).collect())
    }

    /// [Walks](Path::walk) every path, and reports what the engine took.
    ///
    /// # Errors
    /// As [`paths`](Self::paths) and [`Path::walk`].
    #[doc(alias = "run")]
    pub async fn walk(&self) -> Result<Coverage<W>, Error> {
        let mut coverage = Coverage::default();
        for path in self.paths()? {
            coverage += path.run_with_coverage().await?.1;
        }
        Ok(coverage)
    }

    /// The inputs that hold none of the user's data.
    fn list_builtin_samples(&self, definition: &WorkflowDefinition) -> Vec<Input> {
        let mut inputs = vec![Input::Wait];
        for (id, row) in definition.table.events.iter().enumerate() {
            if row.fields.is_empty() {
                let input = definition.encode_json_event(row, &Value::Null, &self.keys);
                inputs.extend(input.map(|input| Input::Event(id, input)));
            }
        }
        for (id, row) in definition.table.effects.iter().enumerate() {
            let failure = match row.kind {
                EffectKind::Harmless => Failure::TimedOut,
                _ => Failure::Operator("a sample".into()),
            };
            for (kind, outcome) in [("ok", Outcome::Ok(())), ("err", Outcome::Err(failure))] {
                let payload = Payload::from_untyped_outcome(&outcome);
                let results = EffectResults::One(payload.bytes.clone());
                if definition.effects[id].code.decode_outcome(&results).is_ok() {
                    inputs.push(Input::Outcome(id, kind, Ok(payload)));
                }
            }
            if row.kind == EffectKind::SideEffecting {
                inputs.push(Input::Outcome(id, "unknown", Err(Doubt::Crashed)));
            }
        }
        inputs
    }
}

impl<W: Stored> fmt::Debug for Tour<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tour({})", W::TABLE.name)
    }
}
