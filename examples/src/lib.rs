//! The example workflows.

pub mod assistant;
pub mod batch_eval;
pub mod billing;
pub mod code_agent;
pub mod connection;
mod exit;
pub mod model;
pub mod order;
mod printable;
pub mod rag;
pub mod support;
mod words;

pub use self::exit::exit;
pub use self::printable::printable;
