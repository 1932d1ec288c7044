//! A [`Snapshot`] of any workflow.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::input::Payload;
use crate::data::{self, DataError, Digest, ValueSource};
use crate::engine::error::Error;
use crate::machine::call::Input;
use crate::machine::table::{EffectId, Ids, ROOT, StateId, Table, TimerId};
use crate::machine::{Meta, Outcome, Progress, Snapshot, Stored, Timestamp, Trace};
use crate::store::Version;

pub(crate) type SharedSnapshot = Arc<dyn ErasedSnapshot>;

pub(crate) enum ErasedInput<'a> {
    /// An encoded event, and the state whose region may take it.
    Event(&'a [u8], StateId),
    /// A value of the workflow's outcome enum.
    Outcome(Box<dyn Any>),
    Timer(TimerId),
}

pub(crate) struct EncodedSnapshot {
    pub payload: Payload,
    /// The snapshot as it decodes from `payload`.
    pub snapshot: SharedSnapshot,
    pub digest: Digest,
    pub source: ValueSource,
}

pub(crate) trait ErasedSnapshot: Any + Send + Sync {
    /// Applies `input` to a copy.
    fn step(
        &self,
        input: ErasedInput<'_>,
        meta: &Meta,
        trace: &mut Trace,
    ) -> Result<SharedSnapshot, Error>;
    fn encode(&self) -> Result<EncodedSnapshot, DataError>;
    /// Encodes the final state as the `Outcome` that the run's parent receives.
    fn encode_outcome(&self) -> Result<Payload, DataError>;
    /// Encodes the [`Trace::output`] of a step of this workflow.
    fn encode_output(&self, output: &dyn Any) -> Result<Payload, DataError>;
    fn compute_state_digest(&self) -> Result<Digest, DataError>;
    fn compute_context_digest(&self) -> Result<Digest, DataError>;
    fn table(&self) -> &'static Table;
    fn leaves(&self) -> Ids;
    fn deadlines(&self) -> Vec<(TimerId, Timestamp)>;
    fn awaited(&self) -> &[EffectId];
    fn progress(&self) -> Progress;
    /// Returns a copy whose deadlines are later by `delay`.
    fn postpone_timers(&self, delay: Duration) -> SharedSnapshot;
}

impl<W: Stored> ErasedSnapshot for Snapshot<W> {
    fn step(
        &self,
        input: ErasedInput<'_>,
        meta: &Meta,
        trace: &mut Trace,
    ) -> Result<SharedSnapshot, Error> {
        let (input, scope) = match input {
            ErasedInput::Event(bytes, scope) => (Input::Event(data::decode(bytes)?), scope),
            ErasedInput::Outcome(outcome) => {
                let outcome = outcome.downcast().map_err(|_| DataError::Damaged)?;
                (Input::Outcome(*outcome), ROOT)
            }
            ErasedInput::Timer(timer) => (Input::Timer(timer), ROOT),
        };
        let mut next = self.clone();
        let output = next.apply(input, scope, meta, Some(trace))?;
        trace.output = output.map(|output| Arc::new(output) as _);
        Ok(Arc::new(next))
    }

    fn encode(&self) -> Result<EncodedSnapshot, DataError> {
        let encoded = data::encode(self)?;
        Ok(EncodedSnapshot {
            digest: encoded.digest(),
            payload: Payload {
                bytes: encoded.bytes.into(),
                attachments: encoded.attachments,
            },
            snapshot: Arc::new(encoded.value),
            source: encoded.source,
        })
    }

    fn encode_outcome(&self) -> Result<Payload, DataError> {
        let state = self.state().clone();
        let result = match self.progress() {
            Progress::Done => Ok(state),
            _ => Err(state),
        };
        data::encode(&Outcome::from(result)).map(Payload::from)
    }

    fn encode_output(&self, output: &dyn Any) -> Result<Payload, DataError> {
        let output: &W::Output = output.downcast_ref().ok_or(DataError::Damaged)?;
        data::encode(output).map(Payload::from)
    }

    fn compute_state_digest(&self) -> Result<Digest, DataError> {
        data::digest(self.state())
    }

    fn compute_context_digest(&self) -> Result<Digest, DataError> {
        data::digest(self.context())
    }

    fn table(&self) -> &'static Table {
        W::TABLE
    }

    fn leaves(&self) -> Ids {
        self.leaves()
    }

    fn deadlines(&self) -> Vec<(TimerId, Timestamp)> {
        self.deadlines().collect()
    }

    fn awaited(&self) -> &[EffectId] {
        self.awaited()
    }

    fn progress(&self) -> Progress {
        self.progress()
    }

    fn postpone_timers(&self, delay: Duration) -> SharedSnapshot {
        let mut copy = self.clone();
        copy.postpone(delay);
        Arc::new(copy)
    }
}

/// `None` if `snapshot` is not of `W`.
pub(crate) fn downcast_snapshot<W: Stored>(snapshot: &SharedSnapshot) -> Option<Arc<Snapshot<W>>> {
    let snapshot: Arc<dyn Any + Send + Sync> = snapshot.clone();
    snapshot.downcast().ok()
}

pub(crate) fn get_version(table: &'static Table) -> Version {
    Version {
        workflow: table.name.into(),
        graph: table.graph,
        schema: table.schema,
    }
}
