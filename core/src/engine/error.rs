//! The engine's error, its classification, and the reasons for parking a run.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::text::{DisplayNames, format_count};
use crate::data::DataError;
use crate::machine::{Advice, Doubt, Reason, Refused, Retryable};
use crate::store::{Name, RunId, Status, StoreError, Version};

/// Why a call to the engine failed. [`kind`](Self::kind) classifies it.
///
/// After any of these except [`Applied`](Self::Applied), [`Unconfirmed`](Self::Unconfirmed) and
/// [`Closed`](Self::Closed), a start or an event has changed nothing.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Error {
    /// No edge takes the event.
    #[error("{0}")]
    Refused(#[from] Refused),

    /// The run has changed since the sender read its token, handle or step.
    #[error(
        "stale token or step: run `{run}` has changed since it was read (current states: {})",
        DisplayNames(states)
    )]
    #[doc(alias = "StaleToken")]
    Stale { run: RunId, states: Vec<Name> },

    /// Only a parallel region other than the token's has an edge for the event.
    #[error("the token is for `{state}` of run `{run}`, but only another region accepts `{event}`")]
    WrongRegion {
        run: RunId,
        state: Name,
        event: Name,
    },

    /// The event was held, and was refused when it was tried again.
    #[error("the event was held, and then refused: {why}")]
    RefusedLater { why: String },

    /// The deduplication key was used before, for another event or payload.
    #[error("the deduplication key `{key}` was already used for a different event")]
    KeyReused { key: String },

    /// No event was acknowledged under this deduplication key.
    #[error("run `{run}` has no event with the deduplication key `{key}`")]
    UnknownKey { run: RunId, key: String },

    /// The workflow has no event of this name.
    #[error(
        "there is no event `{event}`; the run now accepts {}",
        DisplayNames(accepted)
    )]
    UnknownEvent { event: String, accepted: Vec<Name> },

    /// The run is at the limit of held events.
    #[error("run `{run}` cannot hold more than {events} events or {bytes} bytes of them")]
    TooManyHeld {
        run: RunId,
        events: usize,
        bytes: usize,
    },

    /// No run has this ID.
    #[error("there is no run `{run}`")]
    UnknownRun { run: RunId },

    /// A filter names a workflow, a state or an index that neither this engine nor the store knows.
    #[error("there is no {what} {name:?}; expected one of {}", DisplayNames(known))]
    UnknownName {
        what: &'static str,
        name: String,
        known: Vec<Name>,
    },

    /// A query could miss a run, because an index has no current entry for it.
    #[error("the index `{index}` of {version} is incomplete: {why}")]
    IndexIncomplete {
        index: Name,
        version: Box<Version>,
        why: String,
    },

    /// The run cannot be deleted, or give up its ID, yet.
    #[error("run `{run}` is in use: {why}")]
    InUse { run: RunId, why: String },

    /// The ID belongs to a run that was started differently.
    #[error("run `{run}` exists, and was started with another workflow or input")]
    RunExists { run: RunId },

    /// The run has ended.
    #[error("run `{run}` has ended: it is {status}")]
    Ended { run: RunId, status: Status },

    /// The run needs an operator first.
    #[error("run `{run}` is parked: {why}")]
    Parked {
        run: RunId,
        #[source]
        why: Park,
    },

    /// The run can no longer reach the state that was awaited.
    #[error(
        "run `{run}` is in {}, from where it cannot reach `{state}`",
        DisplayNames(states)
    )]
    OutOfReach {
        run: RunId,
        state: &'static str,
        states: Vec<Name>,
    },

    /// An operator's call does not apply to the run.
    #[error("run `{run}` has {lacks}")]
    NothingToDo { run: RunId, lacks: String },

    /// A guard, an action or a serde implementation panicked.
    #[error("the workflow's code panicked: {message}")]
    Panicked { message: String },

    /// The run is of another workflow, or another version, than the type used for it.
    #[error("run `{run}` is of {found}, not {expected}: `show` reads a run of any version")]
    WrongWorkflow {
        run: RunId,
        found: Box<Version>,
        expected: Box<Version>,
    },

    /// This engine lacks the definition that the call needs.
    #[error("{workflow} is not registered with this engine")]
    Unregistered { workflow: String },

    /// A graph was changed under live runs without incrementing its number.
    #[error(
        "the graph of {version} has changed under {}: \
         increment `graph` and register the old definition too\n{}",
        format_count(*live, "live run"),
        differences.join("\n")
    )]
    GraphChanged {
        version: Box<Version>,
        live: u64,
        differences: Vec<String>,
    },

    /// The run was started by a build with another graph under the same number.
    #[error(
        "graph fingerprint mismatch: run `{run}` follows another graph than this build's \
         {version}; increment `#[workflow(graph = N)]` with each change"
    )]
    OtherGraph { run: RunId, version: Box<Version> },

    /// The run's stored data does not fit this build's types. It was not modified.
    #[error("run `{run}` of {version} is unreadable: {cause}")]
    Unreadable {
        run: RunId,
        version: Box<Version>,
        #[source]
        cause: DataError,
    },

    /// A past step could not be rebuilt from the history.
    #[error("step {step} of run `{run}` cannot be rebuilt: {why}")]
    NoSuchStep { run: RunId, step: u64, why: String },

    /// The run keeps its version.
    #[error("run `{run}` cannot be migrated: {why}")]
    Unmigratable { run: RunId, why: String },

    /// The run can be migrated only once an effect or a child run has an outcome.
    #[error("run `{run}` cannot be migrated until `{effect}` has an outcome")]
    InFlight { run: RunId, effect: Name },

    /// A fork needs [`Fork::repeat_effects`](crate::engine::Fork::repeat_effects).
    #[error(
        "a fork of run `{run}` may repeat the side effects of {}",
        DisplayNames(effects)
    )]
    #[doc(alias = "ForkRepeatsEffects")]
    WouldRepeat { run: RunId, effects: Vec<Name> },

    /// An ID, key, name, token, file or setting is not valid.
    #[error("{what} {why}")]
    Invalid { what: &'static str, why: String },

    /// A value cannot be stored or read.
    #[error("{0}")]
    Data(#[from] DataError),

    /// The store failed.
    #[error("{0}")]
    Store(#[from] StoreError),

    /// A history file could not be written.
    #[error("cannot write the history file: {0}")]
    Io(#[source] Arc<io::Error>),

    /// A typed call took its step, but has no handle to return: the event was held and applied in
    /// another state, or it is a repeat whose step cannot be rebuilt.
    /// [`Engine::run`](crate::Engine::run) returns one.
    #[error(
        "step {step} of run `{run}` was taken and led to {}, but the call has no handle for it",
        DisplayNames(states)
    )]
    #[doc(alias = "HandleUnavailable")]
    Applied {
        run: RunId,
        step: u64,
        states: Vec<Name>,
    },

    /// So many calls are waiting for the store that this one was not accepted in time.
    #[error("the call to run `{run}` was not accepted: too many calls are waiting for the store")]
    Overloaded { run: RunId },

    /// The store has not answered. The engine keeps trying, so the call may still take effect.
    #[error(
        "the commit was not confirmed and may still succeed; \
         retry with the same deduplication key or run ID"
    )]
    #[doc(alias = "CommitUnconfirmed")]
    Unconfirmed,

    /// The engine was shut down or dropped, before the call or during it.
    #[error("the engine was shut down or dropped")]
    Closed,
}

/// Prints the message, because `unwrap` and a `main` that returns the error use `Debug`.
// Only `io::Error` prevents the automatic impls, and nothing mutates it through its `Arc`.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The class of an [`Error`], from which HTTP statuses and the command line's exit codes follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An ID, token, key, event or value is malformed. HTTP 400.
    InvalidInput,
    /// The store is open for reading only. HTTP 403.
    ReadOnly,
    /// There is no such run, step, key, name or attachment. HTTP 404.
    NotFound,
    /// The token or step does not describe the run as it is now. HTTP 409.
    Stale,
    /// The workflow has no edge for the event, or a guard refused it. HTTP 409.
    Refused,
    /// The run's status or history does not allow the call. HTTP 409.
    Conflict,
    /// The program lacks the store or the workflow definition that the call needs. HTTP 500.
    NotConfigured,
    /// The store's URL or an encryption key is wrong. HTTP 500.
    InvalidConfiguration,
    /// The workflow's code, the stored data or the store failed. HTTP 500.
    Internal,
    /// The store did not answer. Repeat the call with its deduplication key. HTTP 503.
    Unavailable,
}

impl ErrorKind {
    /// The HTTP status with which a request handler should respond.
    #[must_use]
    pub fn http_status(self) -> u16 {
        match self {
            Self::InvalidInput => 400,
            Self::ReadOnly => 403,
            Self::NotFound => 404,
            Self::Stale | Self::Refused | Self::Conflict => 409,
            Self::NotConfigured | Self::InvalidConfiguration | Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }
}

/// For an effect that calls the engine.
impl Retryable for Error {
    fn advice(&self) -> Advice {
        match self {
            Self::Applied { .. } | Self::Unconfirmed | Self::Closed => Advice::Unknown,
            Self::Parked { .. } | Self::TooManyHeld { .. } | Self::InFlight { .. } => Advice::Retry,
            // A full disk, or a read-only store during a failover, may recover.
            Self::Store(_) if self.kind() != ErrorKind::InvalidInput => Advice::Retry,
            _ if self.kind() == ErrorKind::Unavailable => Advice::Retry,
            _ => Advice::GiveUp,
        }
    }
}

impl Error {
    /// Classifies the error.
    ///
    /// ```
    /// use staterail::{Error, ErrorKind};
    ///
    /// let error = Error::UnknownRun { run: "order-7".into() };
    /// assert_eq!((error.kind(), error.http_status()), (ErrorKind::NotFound, 404));
    /// ```
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid { .. } | Self::UnknownEvent { .. } => ErrorKind::InvalidInput,
            Self::UnknownRun { .. }
            | Self::UnknownKey { .. }
            | Self::UnknownName { .. }
            | Self::NoSuchStep { .. } => ErrorKind::NotFound,
            Self::Stale { .. } | Self::WrongRegion { .. } => ErrorKind::Stale,
            Self::Refused(refused) if matches!(refused.reason(), Reason::Spinning { .. }) => {
                ErrorKind::Internal
            }
            Self::Refused(_) | Self::RefusedLater { .. } => ErrorKind::Refused,
            Self::Parked { why, .. } if why.is_failure() => ErrorKind::Internal,
            Self::Parked { .. }
            | Self::KeyReused { .. }
            | Self::TooManyHeld { .. }
            | Self::IndexIncomplete { .. }
            | Self::InUse { .. }
            | Self::RunExists { .. }
            | Self::Ended { .. }
            | Self::OutOfReach { .. }
            | Self::NothingToDo { .. }
            | Self::WrongWorkflow { .. }
            | Self::GraphChanged { .. }
            | Self::InFlight { .. }
            | Self::WouldRepeat { .. }
            | Self::Applied { .. } => ErrorKind::Conflict,
            Self::Unregistered { .. } => ErrorKind::NotConfigured,
            Self::Panicked { .. }
            | Self::OtherGraph { .. }
            | Self::Unreadable { .. }
            | Self::Unmigratable { .. }
            | Self::Io(_) => ErrorKind::Internal,
            Self::Overloaded { .. } | Self::Unconfirmed | Self::Closed => ErrorKind::Unavailable,
            Self::Data(error) => classify_data_error(error),
            Self::Store(error) => classify_store_error(error),
        }
    }

    /// The HTTP status with which a request handler should respond. See [`ErrorKind`].
    #[must_use]
    pub fn http_status(&self) -> u16 {
        self.kind().http_status()
    }

    /// The message for a response's body. That of a status 500 or a failed store may quote a panic
    /// or name a server, so it is replaced by a fixed text: log the error itself.
    #[must_use]
    pub fn public_message(&self) -> String {
        match self.http_status() {
            500 => "internal error".to_owned(),
            _ if matches!(
                self,
                Self::Store(_) | Self::Data(DataError::Unavailable { .. })
            ) =>
            {
                "the store did not accept the call".to_owned()
            }
            _ => self.to_string(),
        }
    }

    pub(crate) fn invalid(what: &'static str, why: impl Into<String>) -> Self {
        let why = why.into();
        Self::Invalid { what, why }
    }

    pub(crate) fn unregistered(version: &Version) -> Self {
        let workflow = version.to_string();
        Self::Unregistered { workflow }
    }

    pub(crate) fn unreadable(run_id: &RunId, version: &Version, cause: DataError) -> Self {
        Self::Unreadable {
            run: run_id.clone(),
            version: version.clone().into(),
            cause,
        }
    }
}

fn classify_data_error(error: &DataError) -> ErrorKind {
    match error {
        DataError::TooLarge { .. }
        | DataError::TooDeep { .. }
        | DataError::Unreadable { .. }
        | DataError::ForeignReference => ErrorKind::InvalidInput,
        DataError::Missing | DataError::Erased => ErrorKind::NotFound,
        DataError::NoKey | DataError::BadKey | DataError::UnknownKey => {
            ErrorKind::InvalidConfiguration
        }
        DataError::Unavailable { .. } => ErrorKind::Unavailable,
        _ => ErrorKind::Internal,
    }
}

fn classify_store_error(error: &StoreError) -> ErrorKind {
    match error {
        StoreError::MissingAttachment | StoreError::TooLarge { .. } => ErrorKind::InvalidInput,
        StoreError::ReadOnly(_) => ErrorKind::ReadOnly,
        StoreError::Missing(_) => ErrorKind::NotConfigured,
        StoreError::BadUrl(_) => ErrorKind::InvalidConfiguration,
        StoreError::Unavailable(_) | StoreError::TimedOut(_) => ErrorKind::Unavailable,
        _ => ErrorKind::Internal,
    }
}

/// The reason why a run is parked, that is, suspended until an operator acts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[doc(alias = "ParkReason")]
#[non_exhaustive]
pub enum Park {
    /// It is unknown whether an effect acted, and the effect has no `unknown` edge.
    #[error("it is unknown whether `{effect}` acted: {doubt}")]
    InDoubt {
        /// The effect's name.
        effect: Name,
        /// How the attempt ended.
        doubt: Doubt,
    },
    /// An effect returned a value that cannot be stored.
    #[error("the outcome of `{effect}` was lost: {why}")]
    Unstorable {
        /// The effect's name.
        effect: Name,
        /// What is wrong with the value.
        why: String,
    },
    /// A step that has no sender panicked, was refused, or produced what cannot be stored.
    #[error("the step for `{input}` failed: {why}")]
    StepFailed {
        /// The name of the effect or timer.
        input: Name,
        /// The error.
        why: String,
    },
    /// A child run accepts no `cancel`, and terminating it would skip a compensation.
    #[error("its parent no longer waits for it, and `{effect}` is not undone")]
    Abandoned {
        /// The effect that has an `undo`.
        effect: Name,
    },
    /// The checkpoint fits the types or graph of no live worker. The run resumes by itself when a
    /// worker that can read it opens.
    #[error("{0}")]
    Unreadable(String),
    /// The run is not in a final state, yet nothing can move it.
    #[error("it is not in a final state, and no event, timer or effect can move it")]
    Stuck,
    /// Worker processes repeatedly died while they computed the run's next step.
    #[error("its next step repeatedly killed the worker's process, as a stack overflow would")]
    CrashLoop,
}

impl Park {
    /// Whether [`Engine::retry`](crate::Engine::retry) would run the effects in doubt again.
    pub(crate) fn is_caused_by_effect(&self) -> bool {
        matches!(self, Self::InDoubt { .. } | Self::Unstorable { .. })
    }

    /// Whether the cause is a defect of the program, whose details are not for its clients.
    fn is_failure(&self) -> bool {
        !matches!(self, Self::InDoubt { .. } | Self::Abandoned { .. })
    }
}
