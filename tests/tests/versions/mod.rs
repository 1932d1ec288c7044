//! Deploying a change: migrations, the check beforehand, history files, forks and retention.

mod batch;
mod check;
#[cfg(feature = "programs")]
mod deploy;
mod files;
mod fork;
mod in_flight;
mod migrate;
mod orders;
mod regions;
mod retention;
mod wrapped;
