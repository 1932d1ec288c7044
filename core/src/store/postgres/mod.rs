//! The store for many workers: one schema of a PostgreSQL database.

mod args;
mod batch;
mod change_poller;
mod claim_window;
mod class_cache;
mod client;
mod command;
mod connection;
mod database;
mod error;
#[cfg(feature = "sqlite")]
mod import;
mod notifier;
mod pool;
mod routines;
mod search;
mod setup;
mod step;

pub(super) use self::database::open;
#[cfg(feature = "sqlite")]
pub(super) use self::import::import;
