//! Tools for the people who operate workflows.

#[cfg(feature = "cli")]
pub mod cli;
mod outcome;
#[cfg(feature = "web")]
pub mod web;

use crate::engine::{Accepted, RunView};

/// One word for the status of a schedule.
#[cfg(feature = "schedules")]
fn get_schedule_status(view: &crate::engine::ScheduleView) -> &'static str {
    match view.run.status {
        status if !status.is_live() || status == crate::engine::Status::Parked => status.name(),
        _ if view.last_error.is_some() => "failing",
        _ if view.is_paused => "paused",
        _ => "active",
    }
}

/// The state that accepts an event, if another region accepts an event of the same name.
fn find_distinguishing_state<'a>(view: &RunView, accepted: &'a Accepted) -> Option<&'a str> {
    let same_name = view
        .accepted
        .iter()
        .filter(|other| other.event == accepted.event);
    (same_name.count() > 1).then_some(&accepted.state)
}
