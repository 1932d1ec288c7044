//! Finding runs, the fleet, bulk actions and the reasons for a run's steps, in a browser.

mod bulk;
#[cfg(feature = "llm")]
mod conversation;
pub mod fixture;
mod history;
mod search;
mod workers;
pub mod workflows;
