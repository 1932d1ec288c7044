//! Every cycle that needs no outside event has a bound, or waits for a recurring timer.

use crate::errors::Errors;
use crate::model::{Analysis, Chart, RecurringTimers, StateId, Trigger, list_unbounded_firings};
use crate::parse::Check;

pub fn check(analysis: &Analysis, errors: &mut Errors) {
    check_fallbacks(analysis.chart, errors);
    let recurring_timers = RecurringTimers::find(analysis);
    let mut firings = list_unbounded_firings(analysis);
    firings.retain(|&(index, _)| !recurring_timers.delays_firing(&analysis.firings[index]));
    while let Some(cycle) = find_cycle(analysis, &firings) {
        report_cycle(analysis, &cycle, errors);
        // One bound on the last edge may be all that the cycles through it need.
        let last = cycle
            .last()
            .map(|&(firing, _)| analysis.firings[firing].edge);
        firings.retain(|(firing, _)| Some(analysis.firings[*firing].edge) != last);
    }
}

/// The indexes of the firings of one cycle, each with the state that enables it. The last one leads back
/// to the state that is first in document order.
fn find_cycle(
    analysis: &Analysis,
    firings: &[(usize, Vec<StateId>)],
) -> Option<Vec<(usize, StateId)>> {
    let cyclic: Vec<_> = analysis
        .find_cyclic_firings(firings)
        .into_iter()
        .map(|index| &firings[index])
        .collect();
    let mut entered_by = vec![None; analysis.chart.states.len()];
    for (firing, entered) in &cyclic {
        entered
            .iter()
            .for_each(|&state| entered_by[state] = Some(*firing));
    }
    let (mut path, mut firing) = (Vec::<(usize, StateId)>::new(), cyclic.first()?.0);
    loop {
        if let Some(start) = path.iter().position(|&(seen, _)| seen == firing) {
            let mut cycle = path.split_off(start);
            cycle.reverse();
            let earliest = (0..cycle.len()).min_by_key(|&index| cycle[index].1)?;
            cycle.rotate_left(earliest);
            return Some(cycle);
        }
        let enabling_states = analysis.firings[firing].enabled_by.states();
        if analysis.repeats_itself(firing) {
            return Some(vec![(firing, enabling_states[0])]);
        }
        let (state, predecessor) = enabling_states
            .into_iter()
            .find_map(|state| Some((state, entered_by[state]?)))?;
        path.push((firing, state));
        firing = predecessor;
    }
}

fn report_cycle(analysis: &Analysis, cycle: &[(usize, StateId)], errors: &mut Errors) {
    let chart = analysis.chart;
    let mut path = String::new();
    for &(firing, state) in cycle {
        path += &format!(
            "{} --{}--> ",
            chart.states[state].path,
            chart.format_trigger(analysis.edge(&analysis.firings[firing]).trigger)
        );
    }
    let (Some(&(_, first)), Some(&(last, _))) = (cycle.first(), cycle.last()) else {
        return;
    };
    let edge = analysis.edge(&analysis.firings[last]);
    let ident = edge.ident();
    let message = format!(
        "`{ident}` closes a cycle that can spin with no outside event\npath: {path}{}",
        chart.states[first].path
    );
    let help = "give one of its edges `max = N` or `bounded_by = my_guard`, and add a fallback edge after it";
    errors.add(
        chart.locate_error(edge.action.function.scope, ident),
        message,
        help,
    );
}

/// An edge with a bound needs another edge for when the bound is reached. `choice` checks that for outcomes.
fn check_fallbacks(chart: &Chart, errors: &mut Errors) {
    for edge in chart
        .edges
        .iter()
        .filter(|edge| !edge.is_internal() && !chart.is_waived_on(Check::Loops, edge))
    {
        let (Some(bound), Trigger::Auto | Trigger::Timer(_) | Trigger::Done) =
            (&edge.decl.bound, edge.trigger)
        else {
            continue;
        };
        let source = edge.sources[0];
        let ancestor_limit = if edge.trigger == Trigger::Auto {
            usize::MAX
        } else {
            1
        };
        let list_competing_edges = || {
            (chart.ancestors_inclusive(source).take(ancestor_limit))
                .flat_map(|state| chart.edges_of(state))
                .map(|(_, other)| other)
                .filter(|other| other.trigger == edge.trigger)
        };
        let has_unbounded_join = list_competing_edges().any(|other| {
            other.sources == edge.sources
                && other.decl.bound.is_none()
                && other.decl.guards.is_empty()
        });
        if !has_unbounded_join && !Chart::are_exhaustive(list_competing_edges()) {
            let (label, state) = (
                chart.format_trigger(edge.trigger),
                &chart.states[source].path,
            );
            let message = format!(
                "`{}` has no fallback: once its bound is reached, `{label}` leads nowhere from `{state}`",
                edge.ident()
            );
            errors.add(
                bound,
                message,
                "add a second edge after it, with the same trigger and no bound",
            );
        }
    }
}
