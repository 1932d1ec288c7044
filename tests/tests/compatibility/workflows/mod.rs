//! The workflows of the runs in the fixtures.
//!
//! Their graphs, data types and prompts are part of the fixtures, and must not change.

pub mod article;
pub mod assistant;
pub mod batch;
pub mod job;
pub mod order;
pub mod ticket;
