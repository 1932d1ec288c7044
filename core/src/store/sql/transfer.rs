//! What an export sends to an import during a copy.

use super::row::Value;
use crate::store::StoreResult;

/// The progress of a [`copy`](crate::store::copy).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias = "CopyProgress")]
pub struct Copied {
    /// How many runs have been copied with their histories.
    pub runs: u64,
    /// How many runs the source has.
    pub total_runs: u64,
    /// How many history entries have been copied.
    pub entries: u64,
}

pub enum CopyMessage {
    /// The rows that follow belong in these columns of this table.
    Table {
        name: &'static str,
        columns: &'static str,
    },
    Row(Vec<Value>),
    Progress(Copied),
    /// The last message. It is `Ok` if those before it are the whole store.
    End(StoreResult<Copied>),
}
