//! The suites of the engine's behaviour.

mod effects;
mod engine;
mod finding;
mod guarantees;
mod replies;
#[cfg(feature = "schedules")]
mod schedules;
mod simulation;
mod subcharts;
mod testing;
mod versions;
