//! Links and markup that several pages share.

use maud::{Html, html};

use crate::Timestamp;
use crate::engine::Status;
use crate::engine::format::visit::filter_leaves;
use crate::store::Name;

/// A relative URL with those of the parameters that are given.
pub(super) fn build_link(page: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let pairs = parameters
        .iter()
        .filter_map(|&(name, value)| Some((name, value?)));
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs)
        .finish();
    match &*query {
        "" => page.to_owned(),
        _ => format!("{page}?{query}"),
    }
}

pub(super) fn build_run_link(id: &str) -> String {
    build_link("run", &[("id", Some(id))])
}

pub(super) fn build_entry_link(id: &str, at: u64) -> String {
    format!("{}&at={at}", build_run_link(id))
}

/// With a comma between thousands.
pub(super) fn format_number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", format_number(number / 1000), number % 1000),
    }
}

/// The script writes it in the reader's time zone, as in "3 minutes ago".
pub(super) fn render_relative_time(time: Timestamp) -> Html {
    html! { time data-millis=(time.as_millis()) {} }
}

/// As [`render_relative_time`], but as a date and a time of day.
pub(super) fn render_absolute_time(time: Timestamp) -> Html {
    html! { time.absolute data-millis=(time.as_millis()) {} }
}

/// As [`render_relative_time`], but as the duration since then, such as "3 minutes".
pub(super) fn render_elapsed_time(time: Timestamp) -> Html {
    html! { time.elapsed data-millis=(time.as_millis()) {} }
}

pub(super) fn render_status(status: Status) -> Html {
    html! { span class={ "status " (status.name()) } { (status.name()) } }
}

/// The innermost of the states.
pub(super) fn render_leaves(states: &[Name]) -> Html {
    html! {
        span.chips {
            @for path in filter_leaves(states) {
                @let mut names = path.rsplit('.');
                @let (name, parent) = (names.next(), names.next());
                span.chip title=(path) {
                    @if let Some(parent) = parent { span.faint { (parent) "." } }
                    (name.unwrap_or_default())
                }
            }
        }
    }
}

/// Fits the card's width until the box is ticked.
pub(super) fn render_chart_card(heading: Html, chart: Html) -> Html {
    html! {
        section.card.drawing #chart-card {
            header { (heading) label.zoom { input type="checkbox"; "Full size" } }
            .canvas tabindex="0" role="group" aria-label="Chart" { #chart { (chart) } }
        }
    }
}
