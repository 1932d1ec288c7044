//! The stored types, which are all of the engine's compatibility promise.
//!
//! They are MessagePack. Variant names and the order of fields are stored; type and field names
//! are not. A new field goes last and has a default, so that earlier releases' data still decodes.

pub(crate) mod checkpoint;
pub(crate) mod encoding;
pub(crate) mod history;
pub(crate) mod ids;
pub(crate) mod index;
pub(crate) mod invocation;
pub(crate) mod messages;
pub(crate) mod stream;
#[cfg(test)]
mod tests;
pub(crate) mod token;
pub(crate) mod usage;
pub(crate) mod visit;
