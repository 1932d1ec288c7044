//! The pure half of staterail: graphs, snapshots and steps.
//!
//! Nothing here does I/O, reads a clock or needs an async runtime. Time and the outcomes of
//! effects come in as arguments, so the same code serves a machine in memory, the engine and
//! replay.

pub(crate) mod advice;
pub(crate) mod attempt_error;
pub(crate) mod bounds;
pub(crate) mod call;
mod cancellation;
pub(crate) mod child;
mod choice;
pub(crate) mod constant;
pub(crate) mod driver;
pub(crate) mod effect;
pub(crate) mod error_probe;
mod fast_path;
pub mod graph;
pub(crate) mod handle;
pub(crate) mod hints;
mod history;
mod id_map;
pub(crate) mod index;
pub(crate) mod io;
pub(crate) mod local_effect;
mod macrostep;
mod meta;
#[cfg_attr(not(feature = "engine"), allow(dead_code))]
pub(crate) mod migrate;
pub(crate) mod refusal;
pub(crate) mod reply;
mod runtime_state;
mod serialization;
pub(crate) mod shared_state;
pub(crate) mod slots;
pub(crate) mod snapshot;
pub(crate) mod start;
pub(crate) mod state;
mod step;
pub(crate) mod subchart;
pub(crate) mod table;
pub(crate) mod table_builder;
pub(crate) mod target;
pub(crate) mod time;
pub(crate) mod visitor;
pub(crate) mod workflow;

pub use attempt_error::{AttemptError, EffectResult, ResultExt};
pub use cancellation::{AttemptCancelled, CancelReason};
pub use child::Child;
pub use choice::Choice;
pub use driver::{Answer, Driver};
pub use effect::{
    Advice, Doubt, EffectError, Failure, ModelUsage, NoError, Outcome, Partial, Retryable, Usage,
};
pub use graph::Graph;
pub use handle::{At, Rejected};
pub use io::Io;
#[cfg(feature = "engine")]
pub(crate) use macrostep::Trace;
#[cfg(feature = "engine")]
pub(crate) use meta::CountRule;
pub use meta::Meta;
pub use migrate::MigrateFrom;
pub use refusal::{Reason, Refused, TypedRefused};
pub use reply::Output;
pub use snapshot::{Progress, Snapshot};
pub use start::StartState;
pub use state::{BorrowState, Region, StateOf, States};
pub use subchart::In;
pub use target::{DeepHistory, Either, History};
pub use time::Timestamp;
pub use visitor::{Data, Stored};
pub use workflow::{EventOf, OutcomeOf, Workflow};
