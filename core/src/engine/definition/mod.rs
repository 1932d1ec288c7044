//! Workflows with their types erased.
//!
//! Only this directory and the typed handles are generic, so the rest of the engine is compiled
//! once, and not again in each user's crate.

pub(crate) mod effect;
pub(crate) mod index;
pub(crate) mod input;
pub(crate) mod instantiation;
pub(crate) mod migration;
pub(crate) mod panic;
pub(crate) mod policies;
pub(crate) mod projection;
pub(crate) mod registry;
pub(crate) mod snapshot;
pub(crate) mod workflow;
