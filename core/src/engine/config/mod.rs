//! The settings that a program may read from a configuration file.

mod duration;
pub(crate) mod policy;
pub(crate) mod queue;
