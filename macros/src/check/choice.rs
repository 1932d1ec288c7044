//! Every edge can be chosen, and every outcome has an edge.

use crate::errors::Errors;
use crate::model::{Chart, Edge, EffectId, Kind, ROOT_ENUM, StateId, Trigger};
use crate::parse::{Check, OutcomeKind};

/// Reports the edges that can never be taken.
pub fn check_edges(chart: &Chart, errors: &mut Errors) {
    for (id, edge) in chart.edges.iter().enumerate() {
        let earlier = &chart.edges[chart.states[edge.sources[0]].edges.start..id];
        if !chart.is_waived_on(Check::Choice, edge)
            && let Some((message, help)) = explain_shadowing(chart, edge, earlier)
                .or_else(|| explain_impossible_trigger(chart, edge))
        {
            errors.add(edge.ident(), format!("`{}` {message}", edge.ident()), help);
        }
    }
}

/// Reports the outcomes that may find no enabled edge.
pub fn check_outcomes(chart: &Chart, errors: &mut Errors) {
    for (id, effect) in chart.effects.iter().enumerate() {
        let ends_run =
            chart.states[effect.state].is_final() && chart.states[effect.state].parent == 0;
        if !ends_run
            && !effect.decl.allowed_checks.allow(Check::Choice)
            && !chart.is_waived_at(Check::Choice, effect.state)
        {
            check_effect_outcomes(chart, id, errors);
        }
    }
}

/// The message and the help, if an `earlier` edge or an `#[auto]` edge always preempts `edge`.
fn explain_shadowing(chart: &Chart, edge: &Edge, earlier: &[Edge]) -> Option<(String, String)> {
    let state = &chart.states[edge.sources[0]].path;
    let competing_edges: Vec<_> = earlier
        .iter()
        .filter(|other| chart.matches_trigger(other, edge.trigger))
        .collect();
    let is_duplicate = |other: &Edge| {
        other.sources == edge.sources
            && other.action.function.scope == edge.action.function.scope
            && other.decl.max.is_none()
            && other.condition() == edge.condition()
    };
    let winner = (0..competing_edges.len()).find(|&index| {
        is_duplicate(competing_edges[index])
            || Chart::are_exhaustive(competing_edges[..=index].iter().copied())
    });
    if let Some(winner) = winner.map(|index| competing_edges[index].ident()) {
        let message = format!(
            "can never be taken: `{winner}` comes first, and takes every `{}` in `{state}` that it would",
            chart.format_trigger(edge.trigger)
        );
        return Some((
            message,
            format!("give `{winner}` a guard of its own, or put the guarded edge first"),
        ));
    }
    let always_exits = |(_, other): &(_, &Edge)| {
        other.trigger == Trigger::Auto && other.is_unconditional() && !other.is_internal()
    };
    let (_, auto) = chart
        .edges_of(edge.sources[0])
        .find(always_exits)
        .filter(|_| edge.trigger != Trigger::Auto && edge.sources.len() == 1)?;
    let message = format!(
        "can never be taken: `{}` leaves `{state}` as soon as it is entered",
        auto.ident()
    );
    Some((message, format!("give `{}` a guard", auto.ident())))
}

/// The message and the help, if the trigger of `edge` can never occur.
fn explain_impossible_trigger(chart: &Chart, edge: &Edge) -> Option<(String, String)> {
    let (source, state) = (edge.sources[0], &chart.states[edge.sources[0]].path);
    let (message, help) = match edge.trigger {
        Trigger::Outcome(effect, OutcomeKind::Unknown)
            if !chart.effects[effect].has_side_effects() =>
        {
            (
                format!(
                    "can never be taken: `{}` is never in doubt",
                    chart.effects[effect].name()
                ),
                "only an effect with side effects can be; remove this edge",
            )
        }
        Trigger::Outcome(effect, OutcomeKind::Ok) if chart.effects[effect].chooses => (
            format!(
                "can never be taken: `{}` succeeds with a `Choice`",
                chart.effects[effect].name()
            ),
            "the chosen `#[on(model)]` event is taken in its place; remove this edge",
        ),
        Trigger::AnyErr
            if !chart
                .effects
                .iter()
                .any(|effect| chart.contains(source, effect.state)) =>
        {
            (
                format!("can never be taken: no effect runs within `{state}`"),
                "remove it, or move it to a state that has effects",
            )
        }
        Trigger::Event(event) if chart.events[event].model && edge.is_internal() => (
            "is an internal transition, so nothing would ask the model for its next choice".into(),
            "return the state to enter it again",
        ),
        _ => return None,
    };
    Some((message, help.into()))
}

fn check_effect_outcomes(chart: &Chart, id: EffectId, errors: &mut Errors) {
    let effect = &chart.effects[id];
    let (ident, state) = (&effect.call.function.ident, &chart.states[effect.state]);
    if chart.is_transient(effect.state) && state.edges.len() == 1 {
        let message = format!(
            "`{ident}` never starts: an `#[auto]` edge leaves `{}` as soon as it is entered",
            state.path
        );
        return errors.add(ident, message, format!("use `#[on({ident}.ok)]` instead"));
    }
    let required_outcomes = if effect.chooses {
        &[OutcomeKind::Err][..]
    } else {
        &[OutcomeKind::Ok, OutcomeKind::Err]
    };
    for &outcome_kind in required_outcomes {
        let trigger = Trigger::Outcome(id, outcome_kind);
        let list_ancestor_edges = || {
            chart
                .ancestors_inclusive(effect.state)
                .flat_map(|state| chart.edges_of(state))
                .map(|(_, edge)| edge)
                .filter(|edge| chart.matches_trigger(edge, trigger))
        };
        if Chart::are_exhaustive(list_ancestor_edges())
            || is_handled_by_descendants(chart, effect.state, trigger)
        {
            continue;
        }
        let label = chart.format_trigger(trigger);
        let scope = effect.call.function.scope;
        let source = match scope {
            ROOT_ENUM => state.ident.to_string(),
            _ => chart.format_type(effect.state),
        };
        let help =
            format!("add `#[on({label})]` on an action of `{source}`, with no `guard` or `max`");
        match list_ancestor_edges().last() {
            Some(last) if chart.is_waived_on(Check::Choice, last) => {}
            Some(last) => errors.add(
                chart.locate_error(last.action.function.scope, last.ident()),
                format!(
                    "`{label}` has no edge in `{}` when `{}` is not taken",
                    state.path,
                    last.ident()
                ),
                help,
            ),
            None => errors.add(
                chart.locate_error(scope, ident),
                format!("`{label}` has no edge in `{}`", state.path),
                help,
            ),
        }
    }
}

/// Whether, in every configuration of `state`, some descendant has an enabled edge for `trigger`.
fn is_handled_by_descendants(chart: &Chart, state: StateId, trigger: Trigger) -> bool {
    let takes = |&child: &StateId| {
        chart.always_takes(child, trigger) || is_handled_by_descendants(chart, child, trigger)
    };
    let children = &chart.states[state].children;
    match chart.states[state].kind {
        Kind::Parallel => children.iter().any(takes),
        Kind::Compound(_) => children.iter().all(takes),
        _ => false,
    }
}
