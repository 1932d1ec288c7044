//! The mode in which a store is opened.

/// The open mode: what opening a store may do to it.
///
/// Opening for writing upgrades a store that an earlier release wrote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(alias = "OpenMode")]
pub enum Access {
    /// Read and write the store, creating it if it does not exist.
    Create,
    /// Read and write a store that exists.
    Existing,
    /// Read a store that exists, without upgrading it. Every write fails.
    ReadOnly,
}
