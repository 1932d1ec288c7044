//! What a run stores, and how.
//!
//! State should hold only what the next transition needs. The rest is kept beside the run, by
//! reference: large values in a [`Blob`], a conversation in a [`Log`], a source in a [`Span`], and
//! anything private in a [`Secret`].
//!
//! Values are stored as MessagePack. [`encode`] refuses one that would not read back as it was
//! written, and no [`DataError`] quotes a value.

// Each module imports only from its own group and the groups above it, and never in a cycle.

// Stored bytes, without Rust types.
mod digest;
mod error;
mod json_text;
mod keys;
mod limits;
mod node;
mod opened;
mod path;

// Attachments that are not committed yet.
mod chain;
mod erased;
mod scope;
mod source;

// Rust values to bytes, and back.
mod codec;
mod deserializer;
mod diagnose;
#[cfg(feature = "llm")]
mod inline;
mod json;
mod reference;
#[cfg(feature = "web")]
pub(crate) mod schema;
mod serializer;

// The reference types.
mod blob;
mod loader;
mod log;
mod secret;
mod span;

// Data that a build with other types wrote.
mod compat;

pub use blob::Blob;
pub use codec::{Encoded, decode, digest, encode};
pub use digest::Digest;
pub use error::DataError;
#[cfg(feature = "llm")]
pub(crate) use inline::{DeferredJson, InlineError};
pub use keys::SecretKey;
pub use limits::{MAX_ATTACHMENT_BYTES, MAX_DEPTH, MAX_VALUE_BYTES};
pub use loader::Loader;
pub use log::Log;
pub(crate) use node::read_variant_name;
pub(crate) use opened::OpenedSecrets;
pub use secret::Secret;
pub use span::{Citation, Span};
// The engine's side of the codec. It is not an API, and is public only for the tests.
#[doc(hidden)]
pub use {
    codec::{encode_input, erase_type, mark_verified},
    compat::{DigestSearch, compare_requests, decode_lossless},
    digest::{DigestMatch, RequestDigest},
    erased::ErasedType,
    json::{from_json, to_json},
    keys::Keyring,
    source::ValueSource,
};
