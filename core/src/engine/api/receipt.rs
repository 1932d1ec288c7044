//! The answers to an event: applied, or held.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

use super::engine::Engine;
use crate::data;
use crate::engine::definition::panic::catch_user_panic;
use crate::engine::error::Error;
use crate::engine::format::encoding::unpack;
use crate::engine::format::ids::{parse_run_id, validate_name};
use crate::engine::format::messages::DedupRecord;
use crate::engine::format::token::Token;
use crate::engine::format::visit::list_leaves;
use crate::engine::run::LoadedRun;
use crate::engine::runtime::context::EngineContext;
use crate::engine::runtime::watch::Watch;
use crate::engine::transaction::command::{SendOutcome, StepResult};
use crate::machine::Data;
use crate::store::{Name, RunId, RunNumber};

/// Proof that a step is on disk. A repeat with the same deduplication key gets an equal receipt.
#[derive(Clone, Debug, Eq, Serialize)]
#[doc(alias = "StepReceipt")]
#[non_exhaustive]
pub struct Receipt {
    /// The step's sequence number in the run's history.
    pub step: u64,
    /// The active leaves after it.
    pub states: Vec<Name>,
    /// The token of the top-level state that it led to.
    pub token: Token,
    /// Whether the step had been taken before this call.
    pub repeated: bool,
    /// The value of the action's [`Output`](crate::Output) as JSON, with secrets redacted.
    /// [`decode_output`](Self::decode_output) gives it with its type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    #[serde(skip)]
    encoded_output: Option<Bytes>,
}

impl PartialEq for Receipt {
    fn eq(&self, other: &Self) -> bool {
        (self.step, &self.token) == (other.step, &other.token)
    }
}

impl Receipt {
    pub(crate) fn new(run_id: &RunId, result: &StepResult) -> Self {
        Self {
            step: result.seq,
            states: list_leaves(&result.visits),
            token: Token::for_run(run_id, result.run_number, &result.visits),
            repeated: result.snapshot.is_none(),
            output: result.output.as_deref().and_then(convert_output_to_json),
            encoded_output: result.output.clone(),
        }
    }

    /// The value of the action's [`Output<T>`](crate::Output), or `None` if it returned none.
    ///
    /// # Errors
    /// If the value is not a `T`.
    pub fn decode_output<T: Data>(&self) -> Result<Option<T>, Error> {
        let Some(bytes) = &self.encoded_output else {
            return Ok(None);
        };
        let by_event: BTreeMap<String, T> = catch_user_panic(|| Ok(data::decode(bytes)?))?;
        Ok(by_event.into_values().next())
    }
}

/// An output is a variant of the workflow's enum, and so a map from its event's name to the value.
fn convert_output_to_json(bytes: &[u8]) -> Option<Value> {
    match data::to_json(bytes).ok()? {
        Value::Object(by_event) => by_event.into_values().next(),
        _ => None,
    }
}

/// A pending event: it is on disk, and has not been applied yet.
#[derive(Clone)]
#[doc(alias = "PendingEvent")]
pub struct Held {
    context: Weak<EngineContext>,
    run_id: RunId,
    /// `None` stands for whichever run has the ID when the wait begins.
    run_number: Option<RunNumber>,
    dedup_key: String,
}

impl Held {
    pub(super) fn new(
        context: &Arc<EngineContext>,
        run_id: RunId,
        run_number: Option<RunNumber>,
        dedup_key: String,
    ) -> Self {
        Self {
            context: Arc::downgrade(context),
            run_id,
            run_number,
            dedup_key,
        }
    }

    /// The deduplication key that its answer is stored under: the sender's, or a generated one.
    #[must_use]
    pub fn key(&self) -> &str {
        &self.dedup_key
    }

    /// Waits until the event is applied.
    ///
    /// # Errors
    /// [`Error::RefusedLater`] if it is refused.
    #[doc(alias = "wait")]
    pub async fn answer(&self) -> Result<Receipt, Error> {
        Ok(Receipt {
            repeated: false,
            ..Receipt::new(&self.run_id, &self.wait_until_applied().await?)
        })
    }

    pub(super) async fn wait_until_applied(&self) -> Result<StepResult, Error> {
        let (context, key) = (
            self.context.upgrade().ok_or(Error::Closed)?,
            &self.dedup_key,
        );
        let mut watch = Watch::new(context.clone(), self.run_id.clone())?;
        watch.run_number = self.run_number;
        let is_held = |run: &LoadedRun| {
            run.checkpoint
                .held_events
                .iter()
                .any(|held| held.dedup_key == *key)
        };
        // An event from an application's transaction is in the inbox before it is in the checkpoint.
        let mut min_revision = 0;
        loop {
            let select = |run: &Arc<LoadedRun>| {
                (run.revision >= min_revision && !is_held(run))
                    .then_some((run.number, run.revision))
            };
            let (run_number, revision) = watch.wait_until(select).await?;
            min_revision = revision + 1;
            let Some(bytes) = context.store.get_dedup_record(run_number, key).await? else {
                let (run, key) = (self.run_id.clone(), key.clone());
                return Err(Error::UnknownKey { run, key });
            };
            let record: DedupRecord = unpack(&bytes)?;
            if let SendOutcome::Applied(result) =
                SendOutcome::from_dedup_outcome(record.outcome, run_number, key)?
            {
                return Ok(result);
            }
        }
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        (&self.run_id, &self.dedup_key) == (&other.run_id, &other.dedup_key)
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("run", &self.run_id)
            .field("key", &self.dedup_key)
            .finish()
    }
}

impl Engine {
    /// Waits for the final answer to the event that was acknowledged under the deduplication `key`.
    ///
    /// ```
    /// # use staterail::{Engine, Error};
    /// async fn wait_for_ticket_number(engine: &Engine) -> Result<Option<u32>, Error> {
    ///     engine.answer("counter-1", "request-9").await?.decode_output::<u32>()
    /// }
    /// ```
    ///
    /// # Errors
    /// [`Error::RefusedLater`] if it is refused, and [`Error::UnknownKey`] if there is none.
    pub async fn answer(&self, run: &str, key: &str) -> Result<Receipt, Error> {
        validate_name("the key", key)?;
        Held::new(&self.context, parse_run_id(run)?, None, key.to_owned())
            .answer()
            .await
    }
}
