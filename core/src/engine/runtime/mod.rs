//! The engine's tasks: an actor for each run that has work, group commit, and the worker's loops.
//!
//! So that a seed reproduces a simulation, this code waits only through tokio and the
//! [`Environment`](environment::Environment), takes the time from the store, and never iterates a
//! hash map.

mod actor;
pub(crate) mod attempt;
mod attempt_baseline;
mod attempt_context;
mod attempt_set;
mod cancellation;
pub(crate) mod children;
mod commit;
pub(crate) mod committer;
pub(crate) mod context;
pub(crate) mod dispatch;
pub(crate) mod environment;
mod frame_buffer;
mod frame_writer;
mod health;
mod heartbeat;
mod held_permits;
pub(crate) mod lease;
pub(crate) mod loops;
pub(crate) mod message;
mod notifier;
mod permits;
mod poller;
pub(crate) mod progress;
pub(crate) mod queue;
mod references;
pub(crate) mod registry;
mod remote_writes;
mod reservation;
mod run_cache;
pub(crate) mod run_loader;
mod run_watchers;
mod send_counter;
mod spare_permits;
pub(crate) mod stream_watch;
pub(crate) mod supervisor;
mod sweep;
pub(crate) mod telemetry;
pub(crate) mod usage_reservation;
pub(crate) mod watch;
pub(crate) mod watch_cell;
mod work_listener;
pub(crate) mod worker;
