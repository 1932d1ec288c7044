//! The embedded store: one SQLite database, in a file or in memory.

mod attachments;
mod commit;
mod database;
mod executor;
#[cfg(feature = "postgres")]
mod export;
mod frames;
mod history;
mod liveness;
mod memory;
mod notifier;
mod open;
mod queue;
mod rate;
mod retention;
mod scheduling;
mod search;
mod session;
mod setup;
mod subqueues;
mod surplus;
#[cfg(test)]
mod tests;
mod threads;

#[cfg(feature = "postgres")]
pub(super) use self::export::{export, mark_copied};
pub use self::memory::Memory;
pub(super) use self::open::{open, open_in_memory};
