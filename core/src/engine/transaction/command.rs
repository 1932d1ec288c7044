//! What callers ask of a run. Each request has a reply type of its own.

use std::sync::Arc;

use serde_json::Value;

use super::start_options::StartOptions;
use crate::engine::definition::input::EncodedInput;
use crate::engine::definition::snapshot::SharedSnapshot;
use crate::engine::definition::workflow::WorkflowDefinition;
use crate::engine::error::Error;
use crate::engine::format::history::RequestMetadata;
use crate::engine::format::invocation::{AttemptId, StoredHeartbeat};
use crate::engine::format::messages::DedupOutcome;
use crate::engine::format::token::Token;
use crate::engine::format::usage::UsageCounts;
use crate::engine::format::visit::Visit;
use crate::machine::Usage;
use crate::store::{Millis, Name, RunId, RunNumber, Version};

/// Creates the run, or repeats the answer to the start that created it.
#[derive(Clone)]
pub(crate) struct StartRequest {
    pub definition: Arc<WorkflowDefinition>,
    pub input: EncodedInput,
    pub options: StartOptions,
}

/// Creates the run as a copy of another after its step `source_seq`.
pub(crate) struct ForkRequest {
    pub definition: Arc<WorkflowDefinition>,
    pub source_id: RunId,
    pub source_number: RunNumber,
    pub source_seq: u64,
    /// The time of that step. Each timer keeps the delay that remained then.
    pub source_timestamp: Millis,
    pub snapshot: SharedSnapshot,
    pub usage: Usage,
    pub sender: RequestMetadata,
}

/// An event, from the public API to the transaction.
#[derive(Clone)]
pub(crate) struct EventRequest {
    pub name: Name,
    pub input: EncodedInput,
    /// The version whose types encoded `input`.
    pub version: Version,
    /// Whether the run must be of exactly `version`, as for a typed handle.
    pub requires_version: bool,
    pub token: Option<Token>,
    /// The last entry of the history that the sender saw.
    pub seen_seq: Option<u64>,
    pub sender: RequestMetadata,
    /// Creates the run in the same commit, if it does not exist.
    pub start: Option<Box<StartRequest>>,
}

impl EventRequest {
    /// An event for any visit, from an unnamed sender.
    pub fn new(name: &'static str, input: EncodedInput, version: Version) -> Self {
        Self {
            name: name.into(),
            input,
            version,
            requires_version: false,
            token: None,
            seen_seq: None,
            sender: RequestMetadata::default(),
            start: None,
        }
    }
}

pub(crate) struct AdminRequest {
    pub command: AdminCommand,
    /// The last entry of the history that the operator saw.
    pub seen_seq: Option<u64>,
    pub sender: RequestMetadata,
}

pub(crate) enum AdminCommand {
    /// `effect` is a name or an idempotency key.
    Resolve {
        effect: String,
        resolution: Resolution,
    },
    Retry {
        reason: Option<String>,
    },
    Terminate {
        reason: String,
    },
    /// Gives an effect that is never attempted its outcome.
    #[cfg(feature = "testing")]
    InjectOutcome {
        effect_name: &'static str,
        outcome: Result<crate::engine::definition::input::Payload, crate::machine::Doubt>,
    },
}

/// What an operator has found out about an effect in doubt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Resolution {
    /// It acted, and would have returned this.
    Succeeded(Value),
    /// It did not act. Its `err` edge gets [`Failure::Operator`](crate::Failure::Operator) with
    /// this reason.
    Failed(String),
}

pub(crate) struct MigrateRequest {
    /// The versions to migrate through, in order.
    pub targets: Vec<Arc<WorkflowDefinition>>,
    /// Whether the caller will try again, so that a run with an effect in flight starts no other.
    pub will_retry: bool,
    pub sender: RequestMetadata,
}

/// Raises the usage that is charged if the attempt `id` is orphaned.
pub(crate) struct UsageReservationRequest {
    pub id: AttemptId,
    pub usage: UsageCounts,
}

/// Stores the progress of the attempt `id`, if it is still claimed.
pub(crate) struct HeartbeatRequest {
    pub id: AttemptId,
    pub heartbeat: StoredHeartbeat,
}

/// The run after a step.
pub(crate) struct StepResult {
    pub run_number: RunNumber,
    pub seq: u64,
    pub visits: Vec<Visit>,
    /// `None` in the reply to a repeated request.
    pub snapshot: Option<SharedSnapshot>,
    /// The encoded `Workflow::Output`, if the step's action returned one.
    pub output: Option<bytes::Bytes>,
}

impl StepResult {
    pub fn to_dedup_outcome(&self) -> DedupOutcome {
        DedupOutcome::Applied {
            seq: self.seq,
            visits: self.visits.clone(),
            output: self.output.clone(),
        }
    }
}

pub(crate) enum SendOutcome {
    Applied(StepResult),
    Held {
        run_number: RunNumber,
        dedup_key: String,
    },
}

impl SendOutcome {
    /// The reply to a repeat of the event that `outcome` is stored for.
    pub fn from_dedup_outcome(
        outcome: DedupOutcome,
        run_number: RunNumber,
        dedup_key: &str,
    ) -> Result<Self, Error> {
        match outcome {
            DedupOutcome::Applied {
                seq,
                visits,
                output,
            } => Ok(Self::Applied(StepResult {
                run_number,
                seq,
                visits,
                snapshot: None,
                output,
            })),
            DedupOutcome::Held => Ok(Self::Held {
                run_number,
                dedup_key: dedup_key.to_owned(),
            }),
            DedupOutcome::Refused(why) => Err(Error::RefusedLater { why }),
        }
    }
}

pub(crate) trait Request: Sized {
    type Reply: Send + 'static;

    fn into_command(call: Call<Self>) -> Command;

    /// The size of the user's data in it.
    fn byte_count(&self) -> usize {
        0
    }

    /// Whether it terminates the run, and so precedes other requests and is exempt from their limits.
    fn is_terminate(&self) -> bool {
        false
    }
}

type Responder<T> = Box<dyn FnOnce(Result<T, Error>) + Send + Sync>;

/// A request, its reply from the latest transaction, and where to send that once it is committed.
pub(crate) struct Call<R: Request> {
    pub request: R,
    pub(super) reply: Result<R::Reply, Error>,
    responder: Responder<R::Reply>,
}

pub(crate) enum Command {
    Start(Call<StartRequest>),
    Fork(Call<ForkRequest>),
    Event(Call<EventRequest>),
    Admin(Call<AdminRequest>),
    Migrate(Call<MigrateRequest>),
    ReserveUsage(Call<UsageReservationRequest>),
    Heartbeat(Call<HeartbeatRequest>),
}

/// Evaluates `$body` with `$call` bound to the [`Call`] in `$command`, whatever its type.
macro_rules! with_call {
    ($command:expr, $call:ident => $body:expr) => {
        match $command {
            Command::Start($call) => $body,
            Command::Fork($call) => $body,
            Command::Event($call) => $body,
            Command::Admin($call) => $body,
            Command::Migrate($call) => $body,
            Command::ReserveUsage($call) => $body,
            Command::Heartbeat($call) => $body,
        }
    };
}

impl Command {
    pub fn new<R: Request>(
        request: R,
        responder: impl FnOnce(Result<R::Reply, Error>) + Send + Sync + 'static,
    ) -> Self {
        R::into_command(Call {
            request,
            reply: Err(Error::Unconfirmed),
            responder: Box::new(responder),
        })
    }

    pub fn creates_run(&self) -> bool {
        matches!(self, Self::Start(_) | Self::Fork(_))
    }

    pub fn is_retry(&self) -> bool {
        matches!(self, Self::Admin(call) if matches!(call.request.command, AdminCommand::Retry { .. }))
    }

    pub fn is_admin(&self) -> bool {
        matches!(self, Self::Admin(_))
    }

    pub fn is_terminate(&self) -> bool {
        with_call!(self, call => call.request.is_terminate())
    }

    pub fn dedup_key(&self) -> Option<&String> {
        let Self::Event(call) = self else {
            return None;
        };
        call.request.sender.dedup_key.as_ref()
    }

    pub fn byte_count(&self) -> usize {
        with_call!(self, call => call.request.byte_count())
    }

    pub fn set_error(&mut self, error: Error) {
        with_call!(self, call => call.reply = Err(error));
    }

    pub fn send_reply(self) {
        with_call!(self, call => (call.responder)(call.reply));
    }
}

impl Request for StartRequest {
    type Reply = StepResult;

    fn into_command(call: Call<Self>) -> Command {
        Command::Start(call)
    }

    fn byte_count(&self) -> usize {
        self.input.payload.byte_count()
    }
}

impl Request for ForkRequest {
    type Reply = StepResult;

    fn into_command(call: Call<Self>) -> Command {
        Command::Fork(call)
    }
}

impl Request for EventRequest {
    type Reply = SendOutcome;

    fn into_command(call: Call<Self>) -> Command {
        Command::Event(call)
    }

    fn byte_count(&self) -> usize {
        self.input.payload.byte_count() + self.start.as_deref().map_or(0, Request::byte_count)
    }
}

impl Request for AdminRequest {
    type Reply = ();

    fn into_command(call: Call<Self>) -> Command {
        Command::Admin(call)
    }

    fn is_terminate(&self) -> bool {
        matches!(self.command, AdminCommand::Terminate { .. })
    }
}

impl Request for MigrateRequest {
    type Reply = StepResult;

    fn into_command(call: Call<Self>) -> Command {
        Command::Migrate(call)
    }
}

impl Request for HeartbeatRequest {
    type Reply = ();

    fn into_command(call: Call<Self>) -> Command {
        Command::Heartbeat(call)
    }
}

impl Request for UsageReservationRequest {
    /// Whether the reservation is stored.
    type Reply = bool;

    fn into_command(call: Call<Self>) -> Command {
        Command::ReserveUsage(call)
    }
}
