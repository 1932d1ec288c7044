//! Exit codes, and the error of a command.

use std::fmt::Display;
use std::io;

use crate::store::StoreError;
use crate::{Error, ErrorKind};

pub(super) type CommandResult<T = Exit> = Result<T, CommandError>;

/// The exit codes, which scripts rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Done = 0,
    /// The command worked, and the condition that it checks is false.
    CheckFailed = 1,
    /// Also clap's code for a wrong argument.
    BadInput = 2,
    NotFound = 3,
    /// By the run, or because it was not confirmed.
    Refused = 4,
    /// The store, a file or the system failed.
    SystemError = 5,
    /// As a shell reports a process that SIGINT or SIGPIPE ended.
    Interrupted = 130,
    PipeClosed = 141,
}

impl Exit {
    pub fn from_check(has_passed: bool) -> Self {
        if has_passed {
            Self::Done
        } else {
            Self::CheckFailed
        }
    }
}

/// Why a command stopped, and what to do about it.
#[derive(Debug)]
pub(super) struct CommandError {
    pub exit: Exit,
    pub message: String,
    pub hints: Vec<String>,
}

impl CommandError {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self {
            exit,
            message: message.to_string(),
            hints: Vec::new(),
        }
    }

    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hints.push(hint.to_string());
        self
    }
}

impl From<io::Error> for CommandError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::new(Exit::PipeClosed, error),
            _ => Self::new(Exit::SystemError, error),
        }
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        let converted = Self::new(get_exit_code(error.kind()), &error);
        match error {
            Error::Store(StoreError::Missing(_)) => converted
                .hint("name it with --store or STATERAIL_STORE; `start` and `worker` make one"),
            Error::Stale { .. } => converted.hint("`show` tells where it is, and gives new tokens"),
            Error::Io(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Self {
                exit: Exit::PipeClosed,
                ..converted
            },
            Error::Parked { .. } => converted.hint("`show` tells what can be done"),
            // Its differences are a line each. In any other message, a line break is the user's.
            Error::GraphChanged { .. } => {
                let mut lines = converted.message.lines();
                let first = Self::new(converted.exit, lines.next().unwrap_or_default());
                lines.fold(first, Self::hint)
            }
            _ => converted,
        }
    }
}

fn get_exit_code(kind: ErrorKind) -> Exit {
    match kind {
        ErrorKind::InvalidInput | ErrorKind::InvalidConfiguration => Exit::BadInput,
        ErrorKind::NotFound | ErrorKind::NotConfigured => Exit::NotFound,
        ErrorKind::Stale | ErrorKind::Refused | ErrorKind::Conflict => Exit::Refused,
        ErrorKind::ReadOnly | ErrorKind::Internal | ErrorKind::Unavailable => Exit::SystemError,
    }
}
