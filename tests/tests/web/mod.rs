//! The web inspector, through its router and in a real browser.

mod api;
mod approval_workflows;
mod approvals;
mod browser;
mod fixture;
mod fleet;
mod fuzz;
mod guards;
mod inbox;
mod pages;
mod scale;
#[cfg(feature = "schedules")]
mod schedules;
mod session;
#[cfg(feature = "llm")]
mod tool_calls;
#[cfg(feature = "schedules")]
mod transactions;
mod workflows;
