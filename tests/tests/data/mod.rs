//! Stored data: encoding, references, secrets and changes of its Rust types.

mod blobs;
mod codec;
mod compatible_changes;
mod deploys;
mod error_paths;
mod isolation;
mod json_input;
mod json_numbers;
mod references;
mod secrets;
mod values;
