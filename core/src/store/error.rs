//! Store errors.

/// The result of a store operation.
pub type StoreResult<T> = Result<T, StoreError>;

/// Why a store operation failed.
///
/// After any of these but [`Unavailable`](Self::Unavailable), nothing was written. No message
/// holds a password or a run's data.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The URL names no store that this build can open.
    #[error("bad store URL: {0}")]
    BadUrl(String),
    /// No store is at the location, and it was not to be created or could not be.
    #[error("there is no store: {0}")]
    Missing(String),
    /// The file or schema holds something else, and was left untouched.
    #[error("{0} is not a staterail store, so it was left untouched")]
    #[doc(alias = "NotAStore")]
    Foreign(String),
    /// This build can neither read nor upgrade the store's format, and it was left untouched.
    #[error("the store has format {found}, but this build of staterail reads format {supported}")]
    Format {
        /// The store's format.
        found: i64,
        /// The format of this build.
        supported: i64,
    },
    /// Credentials, permissions or a certificate were not accepted.
    #[error("access to the store was denied: {0}")]
    Denied(String),
    /// The store can be read but not written.
    #[error("the store is read-only: {0}")]
    ReadOnly(String),
    /// The disk has no free space.
    #[error("the store's disk is full")]
    Full,
    /// A write refers to an attachment that the store does not hold.
    #[error("a blob, log or secret is not in this store: it was pruned, or is from another store")]
    MissingAttachment,
    /// The stored data is corrupt.
    #[error("the store is corrupt: {0}")]
    Corrupt(String),
    /// There was no response. A write may or may not have committed, and a retry may succeed.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// A statement or a wait for a lock exceeded the database's timeout, and was rolled back.
    #[error("the store timed out and rolled back: {0}")]
    TimedOut(String),
    /// A single commit exceeds the size limit.
    #[error("a commit of {byte_count} bytes exceeds the store's limit of {} MiB", limit >> 20)]
    TooLarge {
        /// The approximate size of the commit.
        byte_count: usize,
        /// The limit, in bytes.
        limit: usize,
    },
    /// The store refused for another reason.
    #[error("the store failed: {0}")]
    Failed(String),
}
