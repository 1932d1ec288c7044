//! Computes all that one commit does to one run. It does no I/O and reads no clock.
//!
//! Every change to a run's state or history comes from [`process`]. It works on a copy: if the
//! resulting change conflicts, the caller discards it and calls again with a fresh run.
//! [`build_backfill_write`] only adds index entries.

mod admin;
mod advance;
mod attempts;
mod children;
pub(crate) mod command;
mod compatibility;
mod compensation;
mod corrupt;
mod create;
mod events;
mod fan_out;
mod finish;
pub(crate) mod id_reuse;
pub(crate) mod input;
mod invocations;
mod isolation;
mod messages;
mod migrate;
pub(crate) mod output;
mod placement;
mod process;
mod retry;
mod schedule;
mod search;
pub(crate) mod start_options;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod timer_burst;
mod tokens;
mod usage;
mod writes;

pub(crate) use self::process::process;
pub(crate) use self::search::build_backfill_write;
