//! The suites of the stores and of what they hold.

#[cfg(feature = "programs")]
mod cluster;
#[cfg(feature = "llm")]
mod compatibility;
mod connections;
#[cfg(feature = "programs")]
mod crash;
mod data;
mod store;
mod transactions;
