//! The table of schedules.

use maud::{Html, html};

use super::components::{build_run_link, format_number, render_relative_time};
use super::table::{build_row_id, render_table};
use super::value::Budget;
use crate::engine::ScheduleView;
use crate::ops::get_schedule_status;

pub(super) fn render_card(schedules: &[ScheduleView]) -> Html {
    let headings = [
        "Schedule", "Status", "Starts", "Cron", "Next", "Started", "Last run",
    ];
    html! {
        section.card #schedules {
            header { h2 { "Schedules" } }
            @if schedules.is_empty() {
                p.empty { "There are no schedules." }
            } @else {
                (render_table("schedules", headings, schedules.iter().map(render_row)))
            }
        }
    }
}

fn render_row(schedule: &ScheduleView) -> (String, [Html; 7]) {
    let status = get_schedule_status(schedule);
    let class = match status {
        "active" => "done",
        "paused" => "waiting",
        "failing" => "failed",
        _ => status,
    };
    let cells = [
        html! { a.id href=(build_run_link(&schedule.run.id)) { (schedule.name) } },
        html! {
            span.status.(class) { (status) }
            @if !schedule.run.served { p.remark { "no compatible worker" } }
            @if let Some(message) = &schedule.last_error { p.remark.sentence { (Budget::for_preview().render_message(message)) } }
        },
        html! { (schedule.workflow) },
        html! { code { (schedule.cron.expression()) } " " span.faint { (schedule.cron.time_zone()) } },
        schedule.next_at.map_or_default(render_relative_time),
        html! { (format_number(schedule.started_count)) },
        html! { @if let Some(id) = &schedule.last_run_id { a.id href=(build_run_link(id)) { (id) } } },
    ];
    (build_row_id("schedule", &schedule.name), cells)
}
