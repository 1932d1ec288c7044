//! A start or an event that commits in an application's transaction, and not through the store.

use super::{Change, Name, RunId};

/// A change that applies at most once to its run, and fails its transaction if it cannot apply.
#[derive(Debug, Clone)]
pub struct RunCommand {
    /// The run that `change` creates, or else sends one message to.
    pub run_id: RunId,
    /// The workflow that the run must be of.
    pub workflow: Name,
    /// The key under which `dedup_record` is stored.
    pub dedup_key: String,
    /// Stored together with a message. A change that creates the run already has it.
    pub dedup_record: Vec<u8>,
    /// If the key has a record that starts with these bytes, the command does nothing. Any other
    /// record fails it.
    pub dedup_prefix: Vec<u8>,
    /// It has no fence.
    pub change: Change,
}

/// SQL that has one parameter, and that parameter.
#[derive(Clone)]
pub struct Statement {
    /// The same for every command of a store.
    pub sql: &'static str,
    /// The value of `$1`.
    pub payload: Vec<u8>,
}
