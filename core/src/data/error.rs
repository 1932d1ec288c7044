//! Errors that give the path of the faulty field, and never its value.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::limits::MAX_DEPTH;
use super::path::{DisplayPath, PathSegment};
use crate::machine::{Advice, Retryable};
use crate::store::StoreError;

/// Why a value could not be stored or read.
///
/// A `path` reads like `state.Review.drafts[2].text`, and is empty for the value as a whole. A
/// map's keys are data, so its entries are given by index: `prices{3}`.
// Users' states and effect errors contain this type, so variant and field names are stored data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained above")]
pub enum DataError {
    /// The value exceeds the size limit. The path is that of its largest field.
    #[error(
        "the encoded value exceeds the limit of {limit} bytes, and its largest part is {}: \
         store large data in a `Blob` or a `Log`, or split it across several",
        DisplayPath(path)
    )]
    TooLarge { path: String, limit: usize },

    /// The value nests deeper than [`MAX_DEPTH`].
    #[error("{} nests more than {MAX_DEPTH} levels deep", DisplayPath(path))]
    TooDeep { path: String },

    /// The value would not read back as it was written.
    #[error("{} cannot be stored: {why}", DisplayPath(path))]
    Unstorable { path: String, why: String },

    /// The data does not match the type that it is decoded as.
    #[error("{} cannot be read: {why}", DisplayPath(path))]
    Unreadable { path: String, why: String },

    /// The stored value has a field, a variant or digits that its type cannot represent.
    #[error(
        "{} is stored but this build's type cannot represent it, so it would be lost",
        DisplayPath(path)
    )]
    LostField { path: String },

    /// The stored data is corrupt.
    #[error("the stored data is corrupt: it is not a valid encoded value")]
    Damaged,

    /// A blob, log or secret is not in the store.
    #[error("a blob, log or secret is not in this store: it was pruned, or is from another store")]
    Missing,

    /// A reference that was deserialized from outside names a blob or log that the run does not
    /// hold. The error is the same whether or not another run holds it.
    #[error(
        "a `$blob` or `$log` reference was deserialized from outside, and the run does not hold \
         it: send the plain value, or pass the reference through `Engine::share_from`"
    )]
    ForeignReference,

    /// A secret was to be encrypted or decrypted, and the engine has no key.
    #[error("no encryption key is set: secrets need `secret_key` on the engine's builder")]
    NoKey,

    /// The text is not a valid encryption key.
    #[error(
        "invalid secret key: expected 64 hexadecimal digits, such as `openssl rand -hex 32` prints"
    )]
    BadKey,

    /// A secret was encrypted with a key that the engine does not have.
    #[error("the secret was encrypted with an unknown key: add that key with `old_secret_key`")]
    UnknownKey,

    /// A secret's ciphertext was modified, or swapped with another's.
    #[error("the secret failed authentication: its ciphertext was modified or swapped")]
    Tampered,

    /// A secret was erased.
    #[error("the secret was erased")]
    Erased,

    /// The store or the operating system failed temporarily, and a retry may succeed.
    #[error("{why}")]
    Unavailable { why: String },

    /// The store failed for a reason that a retry does not fix, such as a missing permission.
    #[error("{why}")]
    StoreFailed { why: String },
}

impl DataError {
    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }

    pub(super) fn unstorable(reason: impl Into<String>) -> Self {
        Self::Unstorable {
            path: String::new(),
            why: reason.into(),
        }
    }

    /// Prepends `segment` to the path of an encoding error.
    #[cold]
    pub(super) fn prepend_path(mut self, segment: PathSegment<'_>) -> Self {
        if let Self::TooLarge { path, .. }
        | Self::TooDeep { path }
        | Self::Unstorable { path, .. } = &mut self
        {
            *path = segment.prepend_to(path);
        }
        self
    }
}

impl Retryable for DataError {
    fn advice(&self) -> Advice {
        if self.is_transient() {
            Advice::Retry
        } else {
            Advice::GiveUp
        }
    }
}

impl From<StoreError> for DataError {
    fn from(error: StoreError) -> Self {
        let why = error.to_string();
        match error {
            StoreError::Unavailable(_) | StoreError::Full => Self::Unavailable { why },
            StoreError::Corrupt(_) => Self::Damaged,
            StoreError::MissingAttachment => Self::Missing,
            _ => Self::StoreFailed { why },
        }
    }
}

impl serde::ser::Error for DataError {
    fn custom<T: Display>(message: T) -> Self {
        // Serde's own messages, which name only types. Any other message may quote a value.
        const SAFE_PREFIXES: [&str; 4] = [
            "can only flatten",
            "cannot serialize tagged newtype variant",
            "the enum variant",
            "path contains invalid UTF-8",
        ];
        let message = message.to_string();
        if SAFE_PREFIXES
            .iter()
            .any(|prefix| message.starts_with(prefix))
        {
            Self::unstorable(message)
        } else {
            Self::unstorable("its `Serialize` implementation failed")
        }
    }
}

/// Removes the values that a deserializer's `message` quotes.
///
/// The result can reach a model in a repair message, so rewording it invalidates recordings.
pub(super) fn redact_values(message: &str) -> String {
    const SAFE_PREFIXES: [&str; 6] = [
        "missing field `",
        "duplicate field `",
        "invalid length ",
        "data did not match any variant",
        "i128 is not supported",
        "u128 is not supported",
    ];
    const QUOTING_PREFIXES: [&str; 4] = [
        "invalid type",
        "invalid value",
        "unknown variant",
        "unknown field",
    ];

    let find_prefix = |prefixes: &[&'static str]| {
        let mut prefixes = prefixes.iter().copied();
        prefixes.find(|prefix| message.starts_with(prefix))
    };
    if find_prefix(&SAFE_PREFIXES).is_some() {
        return message.to_owned();
    }
    let Some(prefix) = find_prefix(&QUOTING_PREFIXES) else {
        return "the type's `Deserialize` implementation refused it".to_owned();
    };
    match message.rsplit_once(", expected ") {
        Some((_, expected))
            if !message.ends_with("there are no variants")
                && !message.ends_with("there are no fields") =>
        {
            format!("{prefix}, expected {expected}")
        }
        _ => prefix.to_owned(),
    }
}
