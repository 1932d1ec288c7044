//! Typed calls to a run.

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use staterail::{Snapshot, StartState, Stored};
use temporalio_client::errors::{WorkflowQueryError, WorkflowStartError, WorkflowUpdateError};
use temporalio_client::{Client, WorkflowHandle, WorkflowIdReusePolicy, WorkflowStartOptions};
use xxhash_rust::xxh3::xxh3_128;

use crate::host::Host;
use crate::protocol::{
    EventRequest, MAX_KEY_BYTES, MAX_VALUE_BYTES, OutcomeReport, Receipt, Reply, RunState, RunView,
    encode_value,
};
use crate::step::{build_checkpoint, decode_value};

/// Without a worker, Temporal blocks Updates and queries indefinitely.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Why a call failed.
#[derive(Debug)]
pub enum Error {
    /// The call changed nothing, and used up no key.
    Refused(String),
    /// The call may have been applied, or may yet be. Repeat it with the same key or run ID.
    Unconfirmed(String),
}

impl Error {
    fn unconfirmed(cause: impl fmt::Display) -> Self {
        Self::Unconfirmed(cause.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Unconfirmed(cause) => write!(f, "unconfirmed: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

/// A run of `W`. Its ID is the Temporal workflow ID.
pub struct Run<W> {
    client: Client,
    id: String,
    workflow: PhantomData<fn() -> W>,
}

impl<W: Stored> Run<W> {
    /// Refers to the run `id`, which need not exist yet.
    pub fn new(client: Client, id: impl Into<String>) -> Self {
        Self {
            client,
            id: id.into(),
            workflow: PhantomData,
        }
    }

    fn create_handle(&self) -> WorkflowHandle<Client, Host> {
        self.client.get_workflow_handle(&self.id)
    }

    /// Starts the run, unless its ID has been used within the namespace's retention period.
    pub async fn start(&self, context: W::Context, state: impl StartState<W>) -> Result<(), Error> {
        let snapshot = Snapshot::<W>::start_at(SystemTime::now().into(), context, state);
        let snapshot = snapshot.map_err(|refused| Error::Refused(refused.to_string()))?;
        let run = RunState {
            checkpoint: build_checkpoint(&snapshot, 0).map_err(Error::Refused)?,
            parked: None,
            dedup_records: Default::default(),
        };
        let options = WorkflowStartOptions::new(W::graph().name, &self.id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .build();
        match with_timeout(self.client.start_workflow(Host::run, run, options)).await? {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(Error::unconfirmed(error)),
        }
    }

    /// Applies `event` once for `key`. With `expected_step`, it is refused if the run is at another step.
    pub async fn send(
        &self,
        key: &str,
        event: &W::Event,
        expected_step: Option<u64>,
    ) -> Result<Receipt, Error> {
        encode_value("key", &key, MAX_KEY_BYTES).map_err(Error::Refused)?;
        let event = encode_value("event", event, MAX_VALUE_BYTES).map_err(Error::Refused)?;
        let request = EventRequest {
            key: key.into(),
            event_digest: format!("{:032x}", xxh3_128(event.to_string().as_bytes())),
            event,
            expected_step,
        };
        with_timeout(self.retry_request(request))
            .await??
            .map_err(Error::Refused)
    }

    /// Each Update gets a new random ID, since Temporal would replay a refusal for a repeated one.
    async fn retry_request(&self, request: EventRequest) -> Result<Reply, Error> {
        let handle = self.create_handle();
        loop {
            match handle
                .execute_update(Host::send_event, request.clone(), Default::default())
                .await
            {
                Ok(reply) => return Ok(reply),
                Err(WorkflowUpdateError::NotFound(_)) => {
                    let query =
                        handle.query(Host::find_final_reply, request.clone(), Default::default());
                    if let Some(reply) = query
                        .await
                        .map_err(|error| self.convert_query_error(error))?
                    {
                        return Ok(reply);
                    }
                }
                // The execution is closing, it has too many Updates in flight, or the network failed.
                Err(_) => {}
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    fn convert_query_error(&self, error: WorkflowQueryError) -> Error {
        match error {
            WorkflowQueryError::NotFound(_) => {
                Error::Refused(format!("there is no run `{}`", self.id))
            }
            error => Error::unconfirmed(error),
        }
    }

    /// Reads the run's current state. It needs a worker.
    pub async fn describe(&self) -> Result<RunView<Snapshot<W>>, Error> {
        let handle = self.create_handle();
        let view = with_timeout(handle.query(Host::describe_run, (), Default::default())).await?;
        let RunView {
            snapshot,
            step,
            parked,
        } = view.map_err(|error| self.convert_query_error(error))?;
        let snapshot = decode_value("snapshot", &snapshot).map_err(Error::Refused)?;
        Ok(RunView {
            snapshot,
            step,
            parked,
        })
    }

    /// Reports the outcome of the attempt that parked the run, whose key [`describe`](Self::describe)
    /// gives. It returns before the step: the run stays parked if no edge takes `outcome`.
    pub async fn resolve(&self, idempotency_key: &str, outcome: &W::Outcome) -> Result<(), Error> {
        let report = OutcomeReport {
            idempotency_key: idempotency_key.into(),
            outcome: encode_value("outcome", outcome, MAX_VALUE_BYTES).map_err(Error::Refused)?,
        };
        let handle = self.create_handle();
        let result =
            with_timeout(handle.signal(Host::report_outcome, report, Default::default())).await?;
        result.map_err(Error::unconfirmed)
    }
}

async fn with_timeout<T>(call: impl Future<Output = T>) -> Result<T, Error> {
    let result = tokio::time::timeout(CALL_TIMEOUT, call).await;
    result.map_err(|_| Error::Unconfirmed(format!("no result within {CALL_TIMEOUT:?}")))
}
