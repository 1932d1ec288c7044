//! Schedules, delayed starts, recurring timers, calls between runs and `wait_for`.
//!
//! The tests run on tokio's paused clock, on the store that `STATERAIL_TEST_STORE` selects.

mod calls;
mod cron;
mod delayed_start;
mod deploys;
mod fixture;
mod policies;
mod recurring_timers;
mod wait_for;
mod workflows;
