//! Compares data across a compatible change of its Rust types, such as a new field with
//! `#[serde(default)]` or a rename with `#[serde(alias)]`.
//!
//! Serde does not describe a type, so these modules observe it: they decode modified bytes, encode
//! the result, and compare. None of that runs while the bytes are equal.

mod candidates;
mod edit;
mod lossless;
mod request;
mod search;

pub use lossless::decode_lossless;
pub use request::compare_requests;
pub use search::DigestSearch;
