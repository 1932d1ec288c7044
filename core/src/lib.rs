//! LLM and business workflows that cannot take a wrong turn.
//!
//! [`derive@States`] and [`macro@workflow`] turn an enum and an impl block into a checked
//! statechart, in which an illegal transition does not compile.
//!
//! ```
//! use staterail::{States, workflow};
//!
//! #[derive(States, Clone)]
//! enum Post {
//!     #[state(initial)] Draft { text: String },
//!     Review { text: String },
//!     #[state(done)] Published { text: String },
//! }
//! use post::*;
//!
//! #[workflow]
//! impl Post {
//!     #[on] fn submit(s: Draft) -> Review { Review { text: s.text } }
//!     #[on] fn approve(s: Review) -> Published { Published { text: s.text } }
//! }
//!
//! let draft = PostMachine::new(Draft { text: "Hello".into() });
//! // `draft.approve()` does not compile.
//! assert_eq!(draft.submit().approve().state().text, "Hello");
//! ```
//!
//! | To | Start at | Feature |
//! | --- | --- | --- |
//! | Take events at run time, save and load | [`Snapshot`] | |
//! | Draw or compare graphs | [`Graph`] | |
//! | Run durably | `Engine` | `sqlite` (default) or `postgres` |
//! | Store large or secret values | `data` | the same |
//! | Start runs on a cron schedule | `engine::Schedule` | `schedules` |
//! | Call a model | `llm` | `llm` |
//! | Run an agent with tools | `agent` | `llm` |
//! | Give an agent an MCP server's tools | `mcp` | `mcp` |
//! | Test on a simulated clock | `testing` | `testing` |
//! | Operate | `ops` | `cli`, `web` |
//!
//! The manual is in the package's `docs` directory: start at `README.md` there. `concepts.md`
//! defines the terms, and `workflows.md` lists every attribute.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

#[cfg(feature = "llm")]
pub mod agent;
#[cfg(feature = "engine")]
pub mod data;
#[cfg(feature = "engine")]
pub mod engine;
mod error_conversion;
#[cfg(feature = "llm")]
pub mod llm;
#[cfg(feature = "engine")]
mod lock;
mod machine;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(any(feature = "cli", feature = "web"))]
pub mod ops;
pub mod regression;
#[cfg(feature = "engine")]
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "engine")]
pub use engine::{Engine, Error, ErrorKind, Token, any_visit};
pub use machine::graph;
pub use machine::index::{Index, IndexOperand, IndexValue, Indexable};
pub use machine::{
    Advice, Answer, At, BorrowState, Child, Choice, Data, DeepHistory, Doubt, Driver, EffectError,
    Either, EventOf, Failure, Graph, History, In, Io, Meta, MigrateFrom, ModelUsage, NoError,
    Outcome, OutcomeOf, Output, Partial, Progress, Reason, Refused, Region, Rejected, Retryable,
    Snapshot, StartState, StateOf, States, Stored, Timestamp, TypedRefused, Usage, Workflow,
};
pub use machine::{AttemptCancelled, AttemptError, CancelReason, EffectResult, ResultExt};
/// The version of serde that generated code uses, for crates that do not depend on it themselves.
pub use serde;
pub use staterail_macros::{States, subchart, workflow};

#[doc(hidden)]
pub mod __private;
