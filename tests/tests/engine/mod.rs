//! The engine's behaviour, through its public API.
//!
//! Tests that need no clock run on the suite's store. Those about time run on the store in memory,
//! under tokio's paused clock.

mod approvals;
mod cancelling;
mod charts;
mod children;
mod compensation;
mod corruption;
mod costs;
mod data_passing;
mod effects;
mod errors;
mod events;
mod fan_out;
mod feed;
mod handles;
mod in_doubt;
mod loops;
mod operating;
mod queues;
mod sagas;
mod telemetry;
mod timers;
mod versions;
mod wakeups;
mod workers;
mod workflows;
