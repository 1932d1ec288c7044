//! Reads what a run's attempts stream.

pub(crate) mod frame;
mod open_calls;
pub(crate) mod reader;
