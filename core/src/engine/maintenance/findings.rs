//! The runs that a check or a migration has found a problem with.

use std::fmt;

use serde::Serialize;

use crate::data::DataError;
use crate::engine::error::{Error, ErrorKind};
use crate::store::{RunId, RunSummaryRow, StoreError, Version};

/// The most findings that a report lists.
const MAX_FINDINGS: usize = 1000;

/// A problem with one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The run.
    pub run: RunId,
    /// The definition that it is pinned to.
    pub version: Version,
    /// The kind of problem.
    pub problem: Problem,
    /// The details, for people.
    pub why: String,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[doc(alias = "FindingKind")]
pub enum Problem {
    /// This build lacks the run's version.
    Unregistered,
    /// The run's stored data does not fit this build's types.
    Unreadable,
    /// It fits, except for a field that would be lost.
    LosesField,
    /// This build takes some step of its history differently.
    ReplaysDifferently,
    /// This build cannot read enough of its history to tell.
    CannotVerify,
    /// Its migration is refused.
    Unmigratable,
    /// Its migration waits for an effect or a child run. Try again later.
    InFlight,
}

/// The runs that have a problem.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Findings {
    /// How many there are.
    pub count: u64,
    /// The first thousand.
    pub listed: Vec<Finding>,
}

impl Findings {
    /// Records the `error` that processing `run` gave, and returns it if it concerns every run.
    pub(super) fn add_error(&mut self, run: &RunSummaryRow, error: Error) -> Result<(), Error> {
        let problem = match error {
            // The run has ended, or another process has migrated it.
            Error::UnknownRun { .. } | Error::Ended { .. } | Error::NothingToDo { .. } => {
                return Ok(());
            }
            Error::Unmigratable { why, .. } => {
                self.add(run, Problem::Unmigratable, why);
                return Ok(());
            }
            Error::Unregistered { .. } => Problem::Unregistered,
            Error::Unreadable {
                cause: DataError::LostField { .. },
                ..
            } => Problem::LosesField,
            Error::Store(StoreError::TooLarge { .. } | StoreError::MissingAttachment) => {
                Problem::Unmigratable
            }
            Error::Store(_) => return Err(error),
            _ if error.kind() == ErrorKind::Unavailable => return Err(error),
            _ => Problem::Unreadable,
        };
        self.add(run, problem, error.to_string());
        Ok(())
    }

    pub(super) fn add(&mut self, run: &RunSummaryRow, problem: Problem, why: String) {
        self.count += 1;
        if self.listed.len() < MAX_FINDINGS {
            self.listed.push(Finding {
                run: run.id.clone(),
                version: run.metadata.version.clone(),
                problem,
                why,
            });
        }
    }
}

/// Starts a line for each.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { run, why, .. } in &self.listed {
            write!(f, "\n`{run}`: {why}")?;
        }
        match self.count - self.listed.len() as u64 {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}
