//! The public calls. Each file adds one group of methods to [`Engine`](engine::Engine).

pub(crate) mod admin;
#[cfg(feature = "llm")]
mod attempt_baseline;
mod duplicates;
pub(crate) mod effect_calls;
pub(crate) mod engine;
pub(crate) mod feed;
pub(crate) mod handle;
pub(crate) mod history;
#[cfg(feature = "web")]
mod inspect;
mod io;
pub(crate) mod list;
mod long_effects;
pub(crate) mod prepare;
pub(crate) mod queues;
pub(crate) mod receipt;
mod removal;
#[cfg(feature = "web")]
mod schemas;
pub(crate) mod search;
pub(crate) mod secrets;
pub(crate) mod send;
pub(crate) mod start;
pub(crate) mod stream;
pub(crate) mod subscribe;
pub(crate) mod view;
mod wait;
pub(crate) mod workers;
