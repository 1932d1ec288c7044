//! Size and depth limits of stored values.

/// The maximum size of a checkpoint, an event or an outcome: 4 MiB.
pub const MAX_VALUE_BYTES: usize = 4 << 20;

/// The maximum size of a blob, a log entry or a secret: 64 MiB.
pub const MAX_ATTACHMENT_BYTES: usize = 64 << 20;

/// The maximum nesting depth of structs, lists, maps and enum variants in a stored value.
pub const MAX_DEPTH: usize = 100;
