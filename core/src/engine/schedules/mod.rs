//! Schedules. Each is a run of one built-in workflow, whose effect starts the occurrences.
//!
//! Each schedule registers that workflow under a name of its own, so the store gives its run only
//! to the workers that declare it.

pub(crate) mod api;
pub(crate) mod cron;
pub(crate) mod declaration;
mod plan;
pub(crate) mod spec;
mod workflow;
