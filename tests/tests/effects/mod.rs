//! Errors in effects, policies, heartbeats, cancellation and fair queues.

mod cancellation;
mod composition;
mod errors;
mod fairness;
mod heartbeats;
#[cfg(all(feature = "programs", feature = "web"))]
mod interfaces;
mod job;
mod policies;
mod secrets;
