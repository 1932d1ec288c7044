//! The durable engine: it stores each step, runs effects and fires timers.
//!
//! Start with [`Engine`]. The manual's page of guarantees states what it promises.

// The layers, from the bottom up. Each imports only from those before it; see `ARCHITECTURE.md`.
pub(crate) mod error;
pub(crate) mod random;
pub(crate) mod text;
pub(crate) mod time;

pub(crate) mod format;

pub(crate) mod config;

pub(crate) mod definition;

pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod transaction;

mod fan_out_cache;

pub(crate) mod reader;

pub(crate) mod runtime;

pub(crate) mod api;

mod maintenance;
#[cfg(feature = "schedules")]
mod schedules;

mod location;

mod builder;

pub use self::api::admin::AdminCall;
pub use self::api::effect_calls::EffectDispatch;
pub use self::api::engine::Engine;
pub use self::api::feed::{Feed, RunEntry};
pub use self::api::handle::{Declined, Run, Transition};
pub use self::api::history::{AttemptEnd, Cause, Crash, Frame, Happened, HistoryEntry, Spent};
pub use self::api::list::RunSummary;
pub use self::api::prepare::PreparedCommand;
pub use self::api::queues::{PartitionView, QueueDepth, QueueView};
pub use self::api::receipt::{Held, Receipt};
pub use self::api::search::page::{FoundRun, RunPage};
pub use self::api::search::query::Query;
pub use self::api::search::sort::{Cursor, Sort};
pub use self::api::secrets::Rotation;
pub use self::api::send::{Address, Dispatch, any_visit};
pub use self::api::stream::frame::{StreamCursor, StreamFrame};
pub use self::api::stream::reader::StreamReader;
pub use self::api::subscribe::{Subscription, Update};
pub use self::api::view::{
    Accepted, ActiveState, AttemptView, EffectView, HeartbeatView, HeldEvent, RunView, Stage,
    TimerView,
};
pub use self::api::workers::WorkerView;
pub use self::builder::Builder;
pub use self::config::policy::EffectPolicy;
pub use self::config::queue::Queue;
pub use self::definition::registry::Workflows;
pub use self::error::{Error, ErrorKind, Park};
pub use self::format::stream::{CallOutcome, Delta, OmissionReason, Retraction};
pub use self::format::token::Token;
pub use self::location::Location;
pub use self::maintenance::backfill::BackfillReport;
pub use self::maintenance::check::{Check, Checked};
pub use self::maintenance::findings::{Finding, Findings, Problem};
pub use self::maintenance::fork::{Fork, Forked};
pub use self::maintenance::migrate::{Migrate, Migrated, Move};
pub use self::maintenance::prune::{Pruned, Retention};
pub use self::replay::{Replay, Verdict};
pub use self::runtime::progress::Emitted;
#[cfg(feature = "schedules")]
pub use self::schedules::{
    api::ScheduleView,
    cron::Cron,
    declaration::Schedule,
    spec::{CatchUpPolicy, OverlapPolicy},
};
pub use self::transaction::command::Resolution;
pub use self::transaction::id_reuse::IdReuse;
pub use self::transaction::start_options::StartOptions;
pub use crate::store::{Access, Count, Filter, RunNumber, Status, Version};
