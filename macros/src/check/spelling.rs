//! Names and units that compile, but do not mean what they seem to.
//!
//! Both are part of the graph's fingerprint. They have waivers so that a version whose runs are
//! still live can keep them.

use crate::errors::Errors;
use crate::model::{Chart, Trigger};
use crate::parse::{Check, Delay, refuse_calendar_units};

/// The methods of a handle that an event's method would take precedence over.
const HANDLE_METHODS: &[&str] = &[
    "context",
    "into_parts",
    "into_state",
    "run_effect",
    "snapshot",
    "state",
    "state_ref",
];
/// Those that only the handle of a durable run has.
const RUN_METHODS: &[&str] = &["finished", "id", "token", "wait_for"];

pub fn check(chart: &Chart, errors: &mut Errors) {
    check_event_names(chart, errors);
    check_delay_units(chart, errors);
}

fn check_event_names(chart: &Chart, errors: &mut Errors) {
    let is_stored = chart.decl.options.name.is_some();
    for (id, event) in chart.events.iter().enumerate() {
        let name = event.name();
        let is_method =
            HANDLE_METHODS.contains(&&*name) || is_stored && RUN_METHODS.contains(&&*name);
        let is_waived = || {
            (chart.edges.iter()).any(|edge| {
                edge.trigger == Trigger::Event(id) && chart.is_waived_on(Check::Shadowing, edge)
            })
        };
        if is_method && !is_waived() {
            errors.add(
                &event.ident,
                format!("the event `{name}` would shadow the handle's method `{name}()`"),
                "rename the event, as in `#[on(other_name)]`; if stored runs use it, add `allow(shadowing)`",
            );
        }
    }
}

fn check_delay_units(chart: &Chart, errors: &mut Errors) {
    let edges = (chart.edges.iter())
        .filter(|edge| !chart.is_waived_on(Check::CalendarUnits, edge))
        .map(|edge| edge.action.function);
    let effects = (chart.effects.iter())
        .filter(|effect| !effect.decl.allowed_checks.allow(Check::CalendarUnits))
        .filter(|effect| !chart.is_waived_at(Check::CalendarUnits, effect.state))
        .map(|effect| effect.call.function);
    for function in edges.chain(effects) {
        if let Some(Delay::Fixed(literal, _)) = function.kind.get_delay() {
            errors.record(refuse_calendar_units(literal));
        }
    }
}
